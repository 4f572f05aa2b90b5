// The systrap platform: the Sentry's side of a slot.
//
// Trust: all of the slot is the guest's, at every moment. Each field is read once, and a stub that
//        breaks the protocol is killed. Waits also watch the waiter, which no stub can reach.

#include <linux/futex.h>
#include <string.h>
#include <unistd.h>

#include "platform/systrap/spin.h"
#include "platform/thread.h"

// How long a killed task's stub has to come back and release its robust futexes.
#define GRACE_WHEN_KILLED (500 * MILLISECOND)

enum { LONG_TRIPS_MAX = 3 };

static long systrap_attach(struct guest_thread *thread)
{
	spin_count_awake(1);
	return 0;
}

static void systrap_detach(struct guest_thread *thread)
{
	spin_count_awake(-1);
	placement_leave(thread);
}

static bool owns_slot(const struct slot *slot)
{
	return !(atomic_load_explicit(&slot->owner, memory_order_acquire) & OWNER_STUB);
}

static void spin_for_slot(const struct slot *slot, struct moment start)
{
	while (!owns_slot(slot) && spin_may_go_on() &&
	       spinning_may_pay(start.cpu, slot->stub_cpu, __builtin_ia32_rdtsc() - start.cycles,
				SENTRY_SPIN_CYCLES))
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
		int64_t held_until = state->placement.held_until;
		long slept = wait_on_shared_word(&slot->owner, OWNER_STUB | PEER_SLEEPS,
						 held_until ?: state->give_up_at ?: NEVER);
		if (slept == -ETIMEDOUT && held_until)
			placement_release(thread);
		else if (slept == -ETIMEDOUT)
			guest_thread_condemn(thread);
		else if (owns_slot(slot))
			return true;
	}
	return false;
}

// A request to the gofer often outlasts the usual spin. If the stub slept, the host would place it,
// its Sentry thread and the gofer on the CPUs anew, mostly for the worse. So it spins for longer.
static uint32_t stub_spin_cycles(const struct slot_state *state, uint64_t now)
{
	enum { LONG_SPIN = 3 * STUB_SPIN_CYCLES };
	return now - state->slow_syscall_at < LONG_SPIN ? LONG_SPIN : STUB_SPIN_CYCLES;
}

// Lets the stub run, and waits for it. False if it is dead.
static bool round_trip(struct guest_thread *thread, bool may_spin)
{
	struct slot *slot = thread->slot;
	crossing_note();
	struct moment start = here_and_now();
	unsigned *long_trips = &thread->state.long_trips;
	bool spinning = may_spin && !placement_is_shared(&thread->state.placement) &&
			spin_begin(start.cycles);
	uint32_t spin_cycles = spinning ? stub_spin_cycles(&thread->state, start.cycles) : 0;
	slot->passed_at = (uint32_t)start.cycles;
	slot_set_cpu(&slot->sentry_cpu, start.cpu);
	if (slot->spin_cycles != spin_cycles)
		atomic_store_explicit(&slot->spin_cycles, spin_cycles, memory_order_relaxed);
	bool is_pinned = placement_prepare(thread, start.cpu);
	if (atomic_exchange(&slot->owner, OWNER_STUB) & PEER_SLEEPS)
		host_futex_wake(&slot->owner, true);
	if (is_pinned)
		host_unpin(thread->pid);
	if (spinning) {
		// A guest that is computing would most likely outlast the spin again.
		if (*long_trips < LONG_TRIPS_MAX)
			spin_for_slot(slot, start);
		spin_end();
	}
	if (!owns_slot(slot)) {
		slot_set_cpu(&slot->sentry_cpu, CPU_ASLEEP);
		if (!sleep_for_slot(thread))
			return false;
	}
	slot_claim_cache_lines(slot);
	struct moment end = here_and_now();
	slot_set_cpu(&slot->sentry_cpu, end.cpu);
	bool was_long = READ_ONCE(slot->passed_at) - (uint32_t)start.cycles > SENTRY_SPIN_CYCLES;
	*long_trips = was_long ? MIN(*long_trips + 1, (unsigned)LONG_TRIPS_MAX) : 0;
	placement_review(thread, end);
	if (spinning)
		spin_note_delay(MAX((int32_t)((uint32_t)end.cycles - READ_ONCE(slot->passed_at)),
				    (int32_t)READ_ONCE(slot->stub_delay)));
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
	slot->ahead = state->ahead;
	state->ahead.len = 0;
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
	case SLOT_CALL:
		prefetches_accept(thread);
		return (struct event){ .kind = EVENT_SYSCALL, .patchable = event == SLOT_TRAP };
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
	// A thread that copies a stream gains little by spinning, and the stream's other end may be
	// on this host and need the CPU.
	if (thread->state.bounce_used && thread->state.polls)
		spin_make_way();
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
	.attach = systrap_attach,
	.detach = systrap_detach,
	.run = systrap_run,
	.order = systrap_order,
	.get_fpu = systrap_get_fpu,
	.set_fpu = systrap_set_fpu,
};
