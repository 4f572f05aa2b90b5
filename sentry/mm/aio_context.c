#include "sentry/mm/aio_context.h"

#include "fs/host/shared_memory.h"

#define RING_MAGIC 0xa10a10a1

_Atomic unsigned aio_events_asked;

void aio_context_put(struct aio_context *context)
{
	if (!ref_put(&context->ref))
		return;
	aio_events_asked -= context->asked;
	host_file_putp(&context->memory);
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

size_t aio_ring_size(const struct aio_context *context)
{
	return ALIGN_UP(sizeof(struct aio_ring) + (context->capacity + 1) * sizeof(struct io_event),
			ABI_PAGE);
}

long aio_context_new(struct account *account, unsigned count, struct aio_context **out)
{
	enum { EVENTS_PER_PAGE = ABI_PAGE / sizeof(struct io_event) };
	OWNED(aio_context) context = NEW(account, struct aio_context);
	if (!context)
		return -ENOMEM;
	// Linux too gives twice what was asked, and programs count on it.
	*context = (struct aio_context){ .account = account,
					 .asked = count,
					 .capacity = ALIGN_UP(2 * count, EVENTS_PER_PAGE) };
	ref_init(&context->ref);
	waitq_init(&context->completed);
	mutex_init(&context->polls_lock, RANK_FILE_POS);
	mutex_init(&context->woken_lock, RANK_WAITQ);
	mutex_init(&context->lock, RANK_IPC);
	if (atomic_fetch_add(&aio_events_asked, count) + count > AIO_EVENTS_MAX)
		return -EAGAIN;
	void *ring;
	TRY(shared_ring_new(account, "aio", aio_ring_size(context), &context->memory, &ring));
	*(context->ring = ring) = (struct aio_ring){ .slots = context->capacity + 1,
						     .magic = RING_MAGIC,
						     .compatible_features = 1,
						     .header_length = sizeof(struct aio_ring) };
	*out = MOVE(context);
	return 0;
}

void aio_context_destroy(struct aio_context *context)
{
	context->destroyed = true;
	if (context->cancel_polls)
		context->cancel_polls(context);
	waitq_wake(&context->completed, WAIT_ANY_EVENT);
}

uint32_t aio_count_locked(const struct aio_context *context, uint32_t *head)
{
	uint32_t slots = context->capacity + 1;
	*head = context->ring->head % slots;
	return (context->tail + slots - *head) % slots;
}

long aio_reserve(struct aio_context *context)
{
	uint32_t head;
	GUARD(&context->lock);
	if (aio_count_locked(context, &head) + context->reserved >= context->capacity)
		return -EAGAIN;
	context->reserved++;
	return 0;
}

void aio_complete(struct aio_context *context, const struct io_event *event)
{
	GUARD(&context->lock);
	context->reserved--;
	if (!event)
		return;
	context->ring->events[context->tail] = *event;
	context->ring->tail = context->tail = (context->tail + 1) % (context->capacity + 1);
	waitq_wake(&context->completed, WAIT_ANY_EVENT);
}

static long code_context(struct snapshot *s, void **object, void *unused)
{
	struct aio_context *context = *object;
	uint32_t head = 0, asked = context ? context->asked : 0;
	TRY(SNAP(s, asked) ?: SNAP_CHECK(s, asked && asked <= AIO_EVENTS_MAX));
	TRY(context ? 0 : aio_context_new(s->account, asked, &context));
	*object = context;
	GUARD(&context->lock);
	uint32_t count = aio_count_locked(context, &head);
	TRY(SNAP(s, count) ?: s->version >= 2 ? SNAP(s, head, context->destroyed) : 0);
	TRY(SNAP_CHECK(s, count <= context->capacity && head <= context->capacity));
	for (uint32_t i = 0; i < count; i++)
		TRY(snapshot_bytes(s, &context->ring->events[(head + i) % (context->capacity + 1)],
				   sizeof(struct io_event)));
	context->ring->head = head;
	context->ring->tail = context->tail = (head + count) % (context->capacity + 1);
	return 0;
}

DEFINE_SNAPSHOT_KIND(aio_context, .code = code_context);
