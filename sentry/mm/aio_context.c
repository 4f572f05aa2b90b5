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

long aio_context_new(struct account *account, unsigned count, struct aio_context **out)
{
	enum { EVENTS_PER_PAGE = ABI_PAGE / sizeof(struct io_event) };
	// Linux too gives twice what was asked, and programs count on it.
	size_t capacity = ALIGN_UP(2 * (size_t)count, EVENTS_PER_PAGE);
	OWNED(aio_context) context = NEW_FLEX(account, struct aio_context, events, capacity);
	if (!context)
		return -ENOMEM;
	*context = (struct aio_context){ .asked = count, .capacity = capacity };
	ref_init(&context->ref);
	waitq_init(&context->completed);
	mutex_init(&context->lock, RANK_IPC);
	if (atomic_fetch_add(&aio_events_asked, count) + count > AIO_EVENTS_MAX)
		return -EAGAIN;
	*out = MOVE(context);
	return 0;
}
