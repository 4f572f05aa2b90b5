// The Sentry's side of platform/shortcuts.h: what travels in a slot besides registers.
//
// Trust: the slot and the bounce buffer are the guest's at every moment. Offsets and lengths are
//        checked on a copy in slot_state, which the stub cannot reach.

#include <string.h>
#include <sys/uio.h>

#include "platform/thread.h"

// Faulting in a bounce buffer's pages takes as long as it saves on BOUNCE_WORTH bytes, so a thread
// gets one only after it has copied that much. It lasts as long as the space.
enum { BOUNCE_WORTH = 4 << 20, BOUNCE_BUFFERS_MAX = 256 };

static _Atomic int bounce_buffers_used;

struct answers *guest_thread_answers(struct guest_thread *thread)
{
	return thread->answers;
}

struct published *space_published(struct space *space)
{
	return space->slots ? (struct published *)((char *)space->slots + PUBLISHED_OFFSET) : NULL;
}

static void reserve_prefetched(struct slot_state *state)
{
	for (int i = 0; i < PREFETCHES_MAX; i++) {
		const struct prefetch *prefetch = &state->prefetches[i];
		if (prefetch->len > PREFETCH_BYTES_MAX)
			state->bounce_used = MAX(state->bounce_used, (size_t)prefetch->len);
		else
			state->data_used =
				MAX(state->data_used, (size_t)prefetch->offset + prefetch->len);
	}
}

void prefetches_accept(struct guest_thread *thread)
{
	struct slot_state *state = &thread->state;
	memcpy(state->prefetches, thread->slot->prefetches, sizeof state->prefetches);
	atomic_signal_fence(memory_order_seq_cst);
	for (int i = 0; i < PREFETCHES_MAX; i++) {
		struct prefetch *prefetch = &state->prefetches[i];
		bool in_bounce = prefetch->len > PREFETCH_BYTES_MAX;
		bool fits = in_bounce ? state->bounce != NULL
				      : prefetch->offset + prefetch->len <= PREFETCH_BYTES_MAX;
		if (!fits || prefetch->address >= GUEST_TOP)
			*prefetch = (struct prefetch){ 0 };
	}
	reserve_prefetched(state);
}

void prefetches_invalidate(struct guest_thread *thread, uint64_t address, size_t len)
{
	for (int i = 0; i < PREFETCHES_MAX; i++) {
		struct prefetch *prefetch = &thread->state.prefetches[i];
		if (address < prefetch->address + prefetch->len &&
		    prefetch->address < address + len)
			prefetch->len = 0;
	}
}

void guest_thread_forget_prefetched(struct guest_thread *thread)
{
	memset(thread->state.prefetches, 0, sizeof thread->state.prefetches);
}

size_t guest_thread_read_prefetched(struct guest_thread *thread, uint64_t address, void *dst,
				    size_t len)
{
	for (int i = 0; i < PREFETCHES_MAX; i++) {
		const struct prefetch *prefetch = &thread->state.prefetches[i];
		uint64_t skip = address - prefetch->address;
		if (skip >= prefetch->len)
			continue;
		len = MIN(len, prefetch->len - skip);
		const unsigned char *start = prefetch->len > PREFETCH_BYTES_MAX
						     ? thread->state.bounce
						     : thread->slot->data + prefetch->offset;
		memcpy(dst, start + skip, len);
		atomic_signal_fence(memory_order_seq_cst);
		return len;
	}
	return 0;
}

void guest_thread_note_bulk(struct guest_thread *thread, size_t len)
{
	struct space *space = thread->space;
	struct slot_state *state = &thread->state;
	if (!thread->slot || state->bounce || thread->index >= STUB_BOUNCE_BUFFERS ||
	    len <= PREFETCH_BYTES_MAX)
		return;
	state->bulk_copied += len;
	if (!(space->bounce_buffers & 1UL << thread->index)) {
		if (state->bulk_copied < BOUNCE_WORTH || bounce_buffers_used >= BOUNCE_BUFFERS_MAX)
			return;
		bounce_buffers_used++;
		space->bounce_buffers |= 1UL << thread->index;
	}
	state->bounce = (unsigned char *)space->slots + bounce_offset(thread->index);
	thread->answers->has_bounce = true;
}

void bounce_buffers_release(struct space *space)
{
	bounce_buffers_used -= __builtin_popcountl(space->bounce_buffers);
}

bool slot_has_room(const struct slot_state *state, size_t len)
{
	return state->later_count + 1 < ARRAY_SIZE(state->later) &&
	       state->data_used + len + sizeof(struct fpu) + XSAVE_ALIGNMENT <= SLOT_DATA_SIZE;
}

// Where `len` bytes can wait for the reply, or NULL.
static unsigned char *take_room(struct guest_thread *thread, size_t len)
{
	struct slot_state *state = &thread->state;
	if (!thread->slot)
		return NULL;
	if (len <= PREFETCH_BYTES_MAX && slot_has_room(state, len)) {
		state->data_used += len;
		return thread->slot->data + state->data_used - len;
	}
	if (!state->bounce || len > STUB_BOUNCE_SIZE - state->bounce_used ||
	    !slot_has_room(state, 0))
		return NULL;
	state->bounce_used += len;
	return state->bounce + state->bounce_used - len;
}

bool guest_thread_write_later(struct guest_thread *thread, uint64_t address, const void *src,
			      size_t len)
{
	struct slot_state *state = &thread->state;
	unsigned char *room = take_room(thread, len);
	if (!room && len <= PREFETCH_BYTES_MAX) { // many small writes share a host call
		guest_thread_flush(thread);
		room = take_room(thread, len);
	}
	if (!room)
		return false;
	uint64_t offset = (uintptr_t)room - (uintptr_t)thread->slot->data;
	struct order *last = state->later_count ? &state->later[state->later_count - 1] : NULL;
	if (last && last->nr == ORDER_WRITE && last->arguments[0] + last->arguments[2] == address &&
	    last->arguments[1] + last->arguments[2] == offset)
		last->arguments[2] += len;
	else
		state->later[state->later_count++] =
			(struct order){ ORDER_WRITE, { address, offset, len } };
	prefetches_invalidate(thread, address, len);
	memcpy(room, src, len);
	return true;
}

// Gives how many bytes of them landed.
static size_t land_writes(struct guest_thread *thread)
{
	const struct slot_state *state = &thread->state;
	uintptr_t data = (uintptr_t)thread->slot->data; // a bounce buffer lies outside that array
	struct iovec here[ARRAY_SIZE(state->later)], there[ARRAY_SIZE(state->later)];
	size_t count = 0;
	for (size_t i = 0; i < state->later_count; i++) {
		const uint64_t *a = state->later[i].arguments;
		if (state->later[i].nr != ORDER_WRITE)
			continue;
		here[count] = (struct iovec){ (void *)(data + a[1]), a[2] };
		there[count++] = (struct iovec){ (void *)a[0], a[2] };
	}
	return count ? (size_t)MAX(process_vm_writev(thread->pid, here, count, there, count, 0), 0L)
		     : 0;
}

void guest_thread_flush(struct guest_thread *thread)
{
	struct slot_state *state = &thread->state;
	if (!state->later_count)
		return;
	size_t landed = land_writes(thread), kept = 0;
	guest_thread_note_bulk(thread, landed);
	for (size_t i = 0; i < state->later_count; i++) {
		const struct order *order = &state->later[i];
		size_t len = order->arguments[2];
		// A write that fails is left for the stub with those after it, and makes its call
		// give EFAULT.
		if (order->nr != ORDER_WRITE || len > landed)
			state->later[kept++] = *order;
		landed -= order->nr == ORDER_WRITE ? MIN(len, landed) : 0;
	}
	state->later_count = kept;
	if (kept)
		return;
	state->data_used = state->bounce_used = 0;
	reserve_prefetched(state);
}

bool guest_thread_begin_wait(struct guest_thread *thread)
{
	if (!thread->slot)
		return false;
	const struct placement *placement = &thread->state.placement;
	if (thread->slot->spin_cycles) // whoever will end the wait needs a CPU
		thread->slot->spin_cycles =
			placement->spare_cpus < 1 ? 0 : placement_spin_cycles(placement);
	return placement_may_spin_alone(placement);
}

int64_t guest_thread_pinned_until(struct guest_thread *thread)
{
	return placement_deadline(&thread->state.placement);
}

void guest_thread_unpin(struct guest_thread *thread)
{
	placement_unpin(thread);
}

void guest_thread_set_polling(struct guest_thread *thread, bool polls)
{
	if (thread->state.polls != polls)
		thread->answers->reports_waits = thread->state.polls = polls;
}
