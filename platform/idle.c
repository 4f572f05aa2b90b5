// Stubs whose guest thread has ended, while others of their space go on.
//
// Such a stub is not killed at once, for two reasons. The space's next thread or vfork child can
// have it, which saves a clone and an exit. And the host walks every mapping of the space whenever
// one of its processes exits, which is far cheaper once the threads' stacks have been unmapped.
//
// Trust: an idle stub is stopped by the host, so it runs nothing that no task pays for. It stays in
//        its space, so it carries nothing to anyone who does not share its memory already. Few
//        outlast the next host clone, so they add nothing to what a limit on tasks allows.

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/timer.h"
#include "platform/thread.h"

// They all end once their number has stopped growing for this long.
#define IDLE_TIME_MAX SECOND

enum { IDLE_STUBS_FEW = 4 };

static void end_all(struct timer *timer);

// Under stubs_lock.
static struct list idle_stubs; // oldest first
static struct list uncounted;  // those of them that may have an heir
static size_t idle_count, idle_peak;

static struct timer expiry = { .fire = end_all };

static void unlink_locked(struct guest_thread *thread)
{
	list_remove(&idle_stubs, &thread->spare_node);
	list_remove(&uncounted, &thread->uncounted_node);
	list_remove(&thread->space->idle, &thread->space_node);
	thread->space->idle_count--;
	idle_count--;
}

static struct guest_thread *take_oldest(size_t kept)
{
	GUARD(&stubs_lock);
	struct guest_thread *oldest = LIST_FIRST_ITEM(&idle_stubs, struct guest_thread, spare_node);
	idle_peak = MIN(idle_peak, idle_count);
	if (idle_count <= kept)
		return NULL;
	unlink_locked(oldest);
	return oldest;
}

static void end_all(struct timer *timer)
{
	for (struct guest_thread *idle; (idle = take_oldest(0));)
		guest_thread_kill(idle);
}

void idle_stubs_trim(void)
{
	for (struct guest_thread *idle; (idle = take_oldest(IDLE_STUBS_FEW));)
		guest_thread_kill(idle);
}

static struct guest_thread *take_of_space(struct space *space)
{
	GUARD(&stubs_lock);
	struct guest_thread *thread =
		LIST_FIRST_ITEM(&space->idle, struct guest_thread, space_node);
	if (thread)
		unlink_locked(thread);
	return thread;
}

void idle_stubs_end(struct guest_thread *last)
{
	struct space *space = last->space;
	last->unhurried = false;
	if (last->waiter && READ_ONCE(space->idle_count) > IDLE_STUBS_FEW)
		platform->order(last, &(struct order){ SYS_munmap, { 0, GUEST_TOP } }, 1);
	for (struct guest_thread *idle; (idle = take_of_space(space));)
		guest_thread_kill(idle);
}

bool guest_thread_go_idle(struct guest_thread *thread)
{
	if (!thread->slot || thread->dead || thread->has_priority || kill(thread->pid, SIGSTOP) < 0)
		return false;
	GUARD(&stubs_lock);
	if (!thread->space->threads.first) // the last has gone meanwhile
		return false;
	list_prepend(&thread->space->idle, &thread->space_node);
	list_append(&idle_stubs, &thread->spare_node);
	list_append(&uncounted, &thread->uncounted_node);
	thread->space->idle_count++;
	if (++idle_count > idle_peak) {
		idle_peak = idle_count;
		timer_set(&expiry, deadline_after(IDLE_TIME_MAX));
	}
	return true;
}

// The host tells the counts of a stub that has stopped.
static struct guest_thread *next_with_heir(struct stub_counts *totals)
{
	GUARD(&stubs_lock);
	for (struct guest_thread *thread;
	     (thread = LIST_FIRST_ITEM(&uncounted, struct guest_thread, uncounted_node));) {
		if (thread->heir && stub_peek(thread, WSTOPPED, totals) != CLD_STOPPED)
			break;
		list_remove(&uncounted, &thread->uncounted_node);
		if (thread->heir) {
			ref_get(&thread->ref);
			return thread;
		}
	}
	return NULL;
}

void idle_stubs_pass_counts(void)
{
	struct stub_counts totals;
	for (struct guest_thread *idle; (idle = next_with_heir(&totals)); guest_thread_unref(idle))
		guest_thread_pass_counts(idle, totals);
}

// Leaves it as a clone of `parent` would be.
static long renew(struct guest_thread *thread, struct guest_thread *parent)
{
	UNZEROED struct fpu fpu;
	TRY(guest_thread_get_fpu(parent, &fpu));
	TRY(fpu_sanitise(&fpu));
	memset(thread->answers, 0, sizeof *thread->answers);
	thread->state = (struct slot_state){ .later = { { ORDER_RENEW } }, .later_count = 1 };
	thread->recalled = thread->unhurried = false;
	thread->slot->parked = 0;
	guest_thread_zero_cpu_time(thread);
	// If it has yet to stop, its next guest thread gets the rest.
	struct stub_counts totals;
	stub_peek(thread, WSTOPPED, &totals);
	guest_thread_pass_counts(thread, totals);
	TRY(guest_thread_set_fpu(thread, &fpu));
	return HOST(kill(thread->pid, SIGCONT));
}

struct guest_thread *idle_stub_reuse(struct guest_thread *parent)
{
	struct guest_thread *thread = take_of_space(parent->space);
	if (!thread)
		return NULL;
	if (thread->dead || renew(thread, parent) < 0) {
		guest_thread_kill(thread);
		return NULL;
	}
	GUARD(&stubs_lock);
	list_append(&thread->space->threads, &thread->space_node);
	return thread;
}
