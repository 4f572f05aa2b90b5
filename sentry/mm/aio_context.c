#include "sentry/mm/aio_context.h"

_Atomic unsigned aio_events_asked;

void aio_context_put(struct aio_context *context)
{
	if (!ref_put(&context->ref))
		return;
	aio_events_asked -= context->asked;
	mem_free(context);
}

struct aio_context *aio_context_find(struct mm *mm, uint64_t id, bool take_out)
{
	GUARD(&mm->lock);
	struct tree_node *node = tree_at_least(&mm->aio_contexts, id);
	if (!node || node->key != id)
		return NULL;
	struct aio_context *context = container_of(node, struct aio_context, node);
	if (!take_out)
		return aio_context_get(context);
	tree_remove(&mm->aio_contexts, node);
	return context;
}
