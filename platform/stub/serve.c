// The stub's side of the slot: report an event, wait for the reply, run the orders, resume.

#include <linux/futex.h>

#include "platform/stub/stub.h"

#define READ_BASE(segment)                                              \
	({                                                              \
		uint64_t base_;                                         \
		__asm__ volatile("rd" segment "base %0" : "=r"(base_)); \
		base_;                                                  \
	})
#define WRITE_BASE(segment, base) __asm__ volatile("wr" segment "base %0" : : "r"(base))

enum { NS_PER_SECOND = 1000000000 };

static void copy_regs(struct regs *to, const struct regs *from)
{
	for (size_t i = 0; i < offsetof(struct regs, ds) / sizeof(uint64_t); i++)
		((volatile uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

static void pass_slot(struct stub_thread *t, uint32_t event)
{
	struct slot *slot = t->slot;
	slot->event = (uint16_t)event;
	slot->event_cpu = current_cpu();
	if (atomic_exchange(&slot->owner, OWNER_SENTRY) & PEER_SLEEPS)
		HOST_CALL(futex, &slot->owner, FUTEX_WAKE, 1);
}

static void count_nap(struct slot *slot)
{
	atomic_store_explicit(&slot->naps, slot->naps + 1, memory_order_relaxed);
}

static void await_slot(struct stub_thread *t)
{
	struct slot *slot = t->slot;
	uint64_t start = __builtin_ia32_rdtsc();
	uint32_t owner;
	while (!((owner = slot->owner) & OWNER_STUB)) {
		if (__builtin_ia32_rdtsc() - start < slot->spin_cycles) {
			__builtin_ia32_pause();
		} else if (atomic_compare_exchange_strong(&slot->owner, &owner, PEER_SLEEPS)) {
			count_nap(slot);
			HOST_CALL(futex, &slot->owner, FUTEX_WAIT, PEER_SLEEPS);
			count_nap(slot);
		}
	}
	slot_claim_cache_lines(slot);
}

long stub_wait(struct stub_thread *t, const uint64_t arguments[6])
{
	t->slot->parked++;
	count_nap(t->slot);
	long result = host_wait(arguments, t->interrupt);
	count_nap(t->slot);
	t->slot->parked++; // also the barrier on which membarrier relies
	if (result == -ETIMEDOUT)
		t->slot->answers.has_slept = true;
	return result;
}

static long wait_until(struct stub_thread *t, const uint64_t *a)
{
	uint64_t until[2] = { a[3] / NS_PER_SECOND, a[3] % NS_PER_SECOND };
	uint64_t arguments[6] = { a[0], a[1], a[2], a[3] == INT64_MAX ? 0 : (uint64_t)until,
				  a[4], a[5] };
	return stub_wait(t, arguments);
}

static long run_order(struct stub_thread *t, const struct order *order)
{
	const uint64_t *a = order->arguments;
	switch (order->nr) {
	case ORDER_WRITE:
		t->write_faulted |=
			guarded_copy((void *)a[0], t->slot->data + (long)a[1], a[2]) < 0;
		return 0;
	case ORDER_EXCHANGE:
		return guarded_exchange((void *)a[0], a[1], (uint32_t)a[2], (uint32_t)a[3]);
	case ORDER_SAVE_FPU:
		__asm__ volatile("xsave64 (%0)"
				 :
				 : "r"(t->slot->data + a[0]), "a"(stub_header.fpu_features), "d"(0)
				 : "memory");
		return 0;
	case ORDER_LOAD_FPU:
		return guarded_xrstor(t->slot->data + a[0], stub_header.fpu_features);
	case ORDER_CLONE:
		return host_clone(a[0], thread_of(a[1]));
	case ORDER_RENEW:
		t->write_faulted = false;
		return 0;
	case ORDER_RESTART:
		t->slot->orders->nr = ORDER_RENEW; // the orders are then run from the first again
		stub_restart(t, a[0]);
	case ORDER_WAIT:
		return wait_until(t, a);
	default:
		return host_call(order->nr, a[0], a[1], a[2], a[3], a[4], a[5]);
	}
}

bool stub_may_leave_quickly(struct stub_thread *t)
{
	t->regs.ss = USER_SS;
	return t->regs.rcx == t->regs.rip && t->regs.cs == USER_CS && !(t->regs.rflags & RFLAGS_TF);
}

void stub_obey(struct stub_thread *t)
{
	struct slot *slot = t->slot;
	for (;;) {
		await_slot(t);
		long result = 0;
		for (unsigned i = 0, count = slot->order_count; i < count && result >= 0; i++)
			result = run_order(t, &slot->orders[i]);
		if (slot->resume && result >= 0)
			break;
		slot->result = result;
		pass_slot(t, SLOT_DONE);
	}
	copy_regs(&t->regs, &slot->regs);
	if (t->write_faulted)
		t->regs.rax = -EFAULT;
	t->write_faulted = false;
	uint64_t gs_base = t->regs.gs_base ? t->regs.gs_base : (uint64_t)t;
	if (READ_BASE("fs") != t->regs.fs_base)
		WRITE_BASE("fs", t->regs.fs_base);
	if (READ_BASE("gs") != gs_base)
		WRITE_BASE("gs", gs_base);
}

void stub_report(struct stub_thread *t, long event)
{
	uint64_t gs_base = READ_BASE("gs");
	t->regs.fs_base = READ_BASE("fs");
	t->regs.gs_base = gs_base == (uint64_t)t ? 0 : gs_base;
	t->regs.ss = USER_SS;
	copy_regs(&t->slot->regs, &t->regs);
	pass_slot(t, (uint32_t)event);
	stub_obey(t);
}

// A site that keeps trapping is reported, so that the Sentry can patch it. If that cannot be done,
// the reports become ever rarer.
static bool is_hot_trap(struct stub_thread *t)
{
	enum { FIRST_REPORT = 16 };
	uint32_t count = ++t->traps[t->regs.rip % TRAP_COUNTS];
	return count >= FIRST_REPORT && !(count & (count - 1));
}

void stub_syscall(struct stub_thread *t, long event)
{
	if (event == SLOT_TRAP && is_hot_trap(t))
		event = SLOT_HOT_TRAP;
	else if (stub_answer(t))
		return;
	WRITE_ONCE(t->slot->knock, 0);
	stub_prefetch(t);
	stub_report(t, event);
}

void stub_patched_call(struct stub_thread *t)
{
	t->regs.r11 = t->regs.rflags |= t->lost_flags;
	t->lost_flags = 0;
	stub_syscall(t, SLOT_CALL);
}
