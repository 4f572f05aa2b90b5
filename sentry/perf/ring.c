// The ring of records that a profiler maps. Several events may write to one.
#include <poll.h>
#include <string.h>

#include "fs/host/shared_memory.h"
#include "sentry/perf/internal.h"

void perf_ring_free(struct perf_ring *ring)
{
	if (ring)
		host_file_putp(&ring->file);
	mem_free(ring);
}

struct perf_ring *perf_ring_exchange_locked(struct perf_event *event, struct perf_ring *ring)
{
	struct perf_ring *former = event->ring;
	if (former)
		list_remove(&former->events, &event->ring_node);
	if (ring)
		list_append(&ring->events, &event->ring_node);
	event->ring = ring;
	return former && list_is_empty(&former->events) ? former : NULL;
}

// Takes *fresh if the event has no ring yet, and gives the size of the one that it has then.
static uint64_t ring_offer(struct perf_event *event, struct perf_ring **fresh)
{
	GUARD(&tasks_lock);
	if (!event->ring && *fresh)
		perf_ring_exchange_locked(event, MOVE(*fresh));
	return event->ring ? ABI_PAGE + event->ring->size : 0;
}

static void ring_putp(struct perf_ring **ring)
{
	perf_ring_free(*ring);
}

long perf_ring_new(struct account *account, uint64_t room, struct perf_ring **out)
{
	if (room & (room - 1) || room % ABI_PAGE)
		return -EINVAL;
	if (room > PERF_RING_MAX)
		return -EPERM;
	CLEANUP(ring_putp) struct perf_ring *ring = NEW(account, struct perf_ring);
	if (!ring)
		return -ENOMEM;
	TRY(shared_ring_new(account, "perf", ABI_PAGE + room, &ring->file, (void **)&ring->header));
	ring->size = ring->header->data_size = room;
	ring->header->data_offset = ABI_PAGE;
	ring->header->cap_bit0_is_deprecated = true;
	*out = MOVE(ring);
	return 0;
}

long perf_ring_provide(struct perf_event *event, struct account *account, uint64_t size)
{
	uint64_t room = size - ABI_PAGE;
	if (event->attr.inherit && event->cpu < 0)
		return -EINVAL;
	CLEANUP(ring_putp) struct perf_ring *ring = NULL;
	if (!ring_offer(event, &ring)) {
		TRY(perf_ring_new(account, room, &ring));
		uint32_t asked = event->attr.watermark ? event->attr.wakeup_watermark : 0;
		ring->watermark = asked ? MIN(asked, room) : room / 2;
	}
	return ring_offer(event, &ring) == size ? 0 : -EINVAL;
}

static uint64_t unread(const struct perf_ring *ring)
{
	uint64_t tail = __atomic_load_n(&ring->header->data_tail, __ATOMIC_ACQUIRE);
	return MIN(ring->head - tail, ring->size);
}

bool perf_ring_is_readable_locked(const struct perf_ring *ring)
{
	return unread(ring) > ring->head - ring->head_at_wake;
}

void perf_ring_wake_locked(struct perf_ring *ring)
{
	ring->head_at_wake = ring->head;
	ring->samples_since_wake = 0;
	LIST_FOR_EACH(event, &ring->events, struct perf_event, ring_node)
		waitq_wake(&event->readable, POLLIN);
}

bool perf_ring_append_locked(struct perf_ring *ring, const void *record, size_t len)
{
	if (ring->is_paused || len >= ring->size - unread(ring))
		return false;
	char *data = (char *)ring->header + ABI_PAGE;
	size_t at = ring->head & (ring->size - 1), first = MIN(len, ring->size - at);
	memcpy(data + at, record, first);
	memcpy(data, (const char *)record + first, len - first);
	ring->head += len;
	__atomic_store_n(&ring->header->data_head, ring->head, __ATOMIC_RELEASE);
	if (ring->head - ring->head_at_wake > ring->watermark)
		perf_ring_wake_locked(ring);
	return true;
}
