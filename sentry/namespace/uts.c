#include "sentry/namespace/uts.h"

#include <string.h>

struct change_count uts_changes[UTS_FIELDS] = { { 0, WAITQ_INIT }, { 0, WAITQ_INIT } };

struct uts_ns *uts_ns_new(struct account *account, struct user_ns *owner, struct uts_ns *model)
{
	struct uts_ns *ns = NEW(account, struct uts_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	mutex_init(&ns->lock, RANK_LEAF);
	ns->owner = user_ns_get(owner);
	for (enum uts_field field = 0; field < UTS_FIELDS; field++)
		ns->names[field] =
			model ? uts_ns_name(model, field) : (struct uts_name){ "(none)" };
	return ns;
}

void uts_ns_put(struct uts_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	user_ns_put(ns->owner);
	mem_free(ns);
}

struct uts_name uts_ns_name(struct uts_ns *ns, enum uts_field field)
{
	GUARD(&ns->lock);
	return ns->names[field];
}

void uts_ns_set_name(struct uts_ns *ns, enum uts_field field, const char *name, size_t len)
{
	struct uts_name padded = { "" };
	memcpy(padded.text, name, MIN(len, (size_t)UTS_NAME_MAX));
	{
		GUARD(&ns->lock);
		ns->names[field] = padded;
	}
	uts_changes[field].count++;
	waitq_wake(&uts_changes[field].waiters, WAIT_ANY_EVENT);
}
