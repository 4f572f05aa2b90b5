// Spaces: the memory that some stubs share.

#include "platform/stub/published.h"
#include "platform/thread.h"

long space_new(hostfd *slots, struct space **out)
{
	OWNED(space) space = NEW(&kernel_account, struct space);
	if (!space)
		return -ENOMEM;
	ref_init(&space->ref);
	mutex_init(&space->signal_stack_lock, RANK_LEAF);
	space->areas_mapped = STUB_AREAS_AT_ONCE;
	space->slots_file = HOSTFD_NONE;
	if (platform->has_slots)
		TRY(slots_open(space, slots));
	*out = MOVE(space);
	return 0;
}

struct space *space_get(struct space *space)
{
	ref_get(&space->ref);
	return space;
}

void space_put(struct space *space)
{
	if (!ref_put(&space->ref))
		return;
	if (space->slots)
		slots_close(space);
	bounce_buffers_release(space);
	host_file_putp(&space->held);
	mem_free(space);
}

void space_release_mappings(struct space *space, unsigned index)
{
	struct published *published = space_published(space);
	// Alone, it holds up nobody, and the page may never have been touched.
	if (!published || space->ref.count == 1)
		return;
	_Atomic uint32_t *lock = &published->mappings.lock;
	if ((*lock & ~(uint32_t)MAP_WANTED) == MAP_HELD + index * MAP_HOLDER_ONE) {
		*lock = MAP_CLOSED;
		host_futex_wake(lock, true);
	}
}

long space_free_index_locked(struct space *space)
{
	for (size_t word = 0; word < ARRAY_SIZE(space->indices); word++)
		if (~space->indices[word])
			return (long)word * 64 + __builtin_ctzl(~space->indices[word]);
	return -EAGAIN;
}

static struct guest_thread *space_live_thread(struct space *space)
{
	GUARD(&stubs_lock);
	LIST_FOR_EACH(thread, &space->threads, struct guest_thread, space_node)
		if (!thread->dead && ref_tryget(&thread->ref))
			return thread;
	return NULL;
}

size_t space_access(struct space *space, uint64_t address, void *local, size_t len, bool write)
{
	struct guest_thread *thread = space_live_thread(space);
	if (!thread)
		return 0;
	size_t done = guest_thread_access(thread, address, local, len, write);
	guest_thread_unref(thread);
	return done;
}

pid_t space_host_pid(struct space *space)
{
	struct guest_thread *thread = space_live_thread(space);
	if (!thread)
		return 0;
	pid_t pid = thread->pid;
	guest_thread_unref(thread);
	return pid;
}

void space_recall(struct space *space)
{
	GUARD(&stubs_lock);
	LIST_FOR_EACH(thread, &space->threads, struct guest_thread, space_node)
		if (!thread->waits_by_order)
			guest_thread_recall(thread);
}

bool space_is_past_barrier(struct space *space, bool asks)
{
	bool all = true;
	GUARD(&stubs_lock);
	LIST_FOR_EACH(thread, &space->threads, struct guest_thread, space_node)
		all &= guest_thread_is_past_barrier(thread, asks);
	return all;
}
