#include "sentry/task/origin.h"

struct origin *origin_new(struct account *account, uint32_t id)
{
	struct origin *origin = NEW(account, struct origin);
	if (origin) {
		ref_init(&origin->ref);
		origin->id = id;
	}
	return origin;
}

void origin_put(struct origin *origin)
{
	if (ref_put(&origin->ref))
		mem_free(origin);
}

struct origin *origin_of(const struct task *t)
{
	static struct origin none;
	return t->process->origin ?: &none;
}
