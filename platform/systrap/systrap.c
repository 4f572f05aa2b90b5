// The systrap platform: the Sentry's side of a slot.
//
// Trust: all of the slot is the guest's, at every moment. Each field is read once, and a stub that
//        breaks the protocol is killed. Waits also watch the waiter, which no stub can reach.

#include <linux/futex.h>
#include <string.h>
#include <unistd.h>

#include "platform/thread.h"

// How long a killed task's stub has to come back and release its robust futexes.
#define GRACE_WHEN_KILLED (500 * MILLISECOND)

static bool owns_slot(const struct slot *slot)
{
	return !(atomic_load_explicit(&slot->owner, memory_order_acquire) & OWNER_STUB);
}

static void spin_for_slot(const struct slot *slot, uint32_t cycles)
{
	uint64_t start = __builtin_ia32_rdtsc();
	while (!owns_slot(slot) && __builtin_ia32_rdtsc() - start < cycles)
		__builtin_ia32_pause();
}

static bool sleep_for_slot(struct guest_thread *thread)
{
	struct slot *slot = thread->slot;
	struct slot_state *state = &thread->state;
	while (!thread->dead) {
		// Once we own the slot, PEER_SLEEPS is the stub's and must be left alone.
		uint32_t owner = OWNER_STUB;
		if (!atomic_compare_exchange_strong(&slot->owner, &owner,
						    OWNER_STUB | PEER_SLEEPS) &&
		    !(owner & OWNER_STUB))
			return true;
		// With any other bit set, the wait below would never sleep.
		if (owner & ~(uint32_t)(OWNER_STUB | PEER_SLEEPS))
			guest_thread_condemn(thread);
		if (thread->waiter->killed && !thread->unhurried && !state->give_up_at)
			state->give_up_at = deadline_after(GRACE_WHEN_KILLED);
		int64_t unpin_at = placement_deadline(&state->placement);
		long slept = wait_on_shared_word(&slot->owner, OWNER_STUB | PEER_SLEEPS,
						 MIN(unpin_at, state->give_up_at ?: NEVER));
		if (slept == -ETIMEDOUT && unpin_at != NEVER)
			placement_unpin(thread);
		else if (slept == -ETIMEDOUT)
			guest_thread_condemn(thread);
		else if (owns_slot(slot))
			return true;
	}
	return false;
}

// Lets the stub run, and waits for it. False if it is dead.
static bool round_trip(struct guest_thread *thread, bool may_spin)
{
	struct slot *slot = thread->slot;
	crossing_note();
	uint32_t spin_cycles = may_spin ? placement_spin_cycles(&thread->state.placement) : 0;
	if (slot->spin_cycles != STUB_SPIN_FACTOR * spin_cycles)
		atomic_store_explicit(&slot->spin_cycles, STUB_SPIN_FACTOR * spin_cycles,
				      memory_order_relaxed);
	if (thread->birth) // a clone would inherit the pin
		placement_unpin(thread);
	if (atomic_exchange(&slot->owner, OWNER_STUB) & PEER_SLEEPS)
		host_futex_wake(&slot->owner, true);
	placement_after_pass(thread);
	if (spin_cycles)
		spin_for_slot(slot, spin_cycles);
	if (!owns_slot(slot) && !sleep_for_slot(thread))
		return false;
	slot_claim_cache_lines(slot);
	placement_after_return(thread);
	return true;
}

static void post_orders(struct guest_thread *thread, const struct order *orders, size_t count,
			bool resume)
{
	struct slot *slot = thread->slot;
	struct slot_state *state = &thread->state;
	memcpy(slot->orders, state->later, state->later_count * sizeof *orders);
	if (count)
		memcpy(&slot->orders[state->later_count], orders, count * sizeof *orders);
	count += state->later_count;
	slot->order_count = (uint16_t)count;
	slot->resume = resume;
	state->later_count = state->data_used = state->bounce_used = 0;
	memset(state->prefetches, 0, sizeof state->prefetches);
}

// From here on an interrupt reaches the stub. False if one has come already.
static bool start_running(struct guest_thread *thread)
{
	thread->running = true;
	if (thread->slot->interrupt)
		thread->slot->interrupt = 0;
	if (thread->waiter->interrupted ||
	    (thread->recalled && atomic_exchange(&thread->recalled, false)))
		thread->running = false;
	return thread->running;
}

static void stop_running(struct guest_thread *thread)
{
	atomic_store_explicit(&thread->running, false, memory_order_relaxed);
}

static long systrap_order(struct guest_thread *thread, const struct order *orders, size_t count)
{
	CHECK(count <= ORDERS_AT_ONCE);
	bool waits = orders->nr == ORDER_WAIT;
	if (thread->dead || (waits && !start_running(thread)))
		return -EINTR;
	post_orders(thread, orders, count, false);
	bool alive = round_trip(thread, !waits);
	stop_running(thread);
	long result = READ_ONCE(thread->slot->result);
	// The Sentry's own restart codes are no errno that the host gives.
	if (alive && READ_ONCE(thread->slot->event) == SLOT_DONE && result > -ERESTARTSYS)
		return result;
	guest_thread_condemn(thread);
	return -EINTR;
}

static struct event take_event(struct guest_thread *thread)
{
	const struct slot *slot = thread->slot;
	uint32_t event = READ_ONCE(slot->event);
	switch (event) {
	case SLOT_TRAP:
	case SLOT_HOT_TRAP:
	case SLOT_CALL:
		prefetches_accept(thread);
		return (struct event){ .kind = EVENT_SYSCALL,
				       .patchable = event != SLOT_CALL,
				       .hot = event == SLOT_HOT_TRAP };
	case SLOT_FOREIGN_TRAP:
		return (struct event){ .kind = EVENT_FOREIGN_SYSCALL };
	case SLOT_FAULT:
		return (struct event){ .kind = EVENT_FAULT,
				       .signal = READ_ONCE(slot->fault.signal),
				       .code = READ_ONCE(slot->fault.code),
				       .address = READ_ONCE(slot->fault.address),
				       .trap = READ_ONCE(slot->fault.trap),
				       .error = READ_ONCE(slot->fault.error) };
	case SLOT_INTERRUPT:
		break;
	default:
		guest_thread_condemn(thread);
	}
	return (struct event){ .kind = EVENT_INTERRUPT };
}

static struct event take_refusal(struct guest_thread *thread)
{
	long result = READ_ONCE(thread->slot->result);
	if (result < 0 && result > -ERESTARTSYS)
		return (struct event){ .kind = EVENT_REFUSAL, .code = (int)result };
	guest_thread_condemn(thread);
	return (struct event){ .kind = EVENT_INTERRUPT };
}

static struct event systrap_run(struct guest_thread *thread, const struct order *orders,
				size_t count, struct regs *regs)
{
	enum { SHARED = offsetof(struct regs, ds) };
	struct slot *slot = thread->slot;
	bool interrupted = thread->dead || !start_running(thread);
	if (interrupted && (thread->dead || !count))
		return (struct event){ .kind = EVENT_INTERRUPT };
	if (interrupted) // so the stub comes straight back from the orders
		slot->interrupt = 1;
	memcpy(&slot->regs, regs, SHARED);
	memset(slot->prefetches, 0, sizeof slot->prefetches);
	post_orders(thread, orders, count, true);
	bool alive = round_trip(thread, true);
	stop_running(thread);
	if (!alive)
		return (struct event){ .kind = EVENT_INTERRUPT };
	if (count && READ_ONCE(slot->event) == SLOT_DONE)
		return take_refusal(thread);
	memcpy(regs, &slot->regs, SHARED);
	atomic_signal_fence(memory_order_seq_cst);
	return take_event(thread);
}

static size_t fpu_offset(const struct guest_thread *thread)
{
	return ALIGN_UP(thread->state.data_used, XSAVE_ALIGNMENT);
}

static long systrap_get_fpu(struct guest_thread *thread, struct fpu *out)
{
	size_t offset = fpu_offset(thread);
	memset(thread->slot->data + offset, 0, fpu_size()); // XSAVE skips some bytes
	TRY(systrap_order(thread, &(struct order){ ORDER_SAVE_FPU, { offset } }, 1));
	memcpy(out, thread->slot->data + offset, fpu_size());
	return 0;
}

// Sanitised state cannot fail to load, so the order can wait for the reply.
static long systrap_set_fpu(struct guest_thread *thread, const struct fpu *fpu)
{
	struct slot_state *state = &thread->state;
	struct order load = { ORDER_LOAD_FPU, { fpu_offset(thread) } };
	memcpy(thread->slot->data + load.arguments[0], fpu, fpu_size());
	if (!slot_has_room(state, XSAVE_ALIGNMENT + fpu_size()))
		return systrap_order(thread, &load, 1);
	state->later[state->later_count++] = load;
	state->data_used = load.arguments[0] + fpu_size();
	return 0;
}

const struct platform_ops systrap_ops = {
	.has_slots = true,
	.detach = placement_unpin,
	.run = systrap_run,
	.order = systrap_order,
	.get_fpu = systrap_get_fpu,
	.set_fpu = systrap_set_fpu,
};
