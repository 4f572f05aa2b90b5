// A stub's page faults, preemptions and peak size.
//
// waitid tells them for nothing, but only once the stub has died or stopped, and an exit that
// waited for that would be slower. So a guest thread that ends names an heir, which gets them
// later.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/thread.h"

int stub_peek(const struct guest_thread *thread, int options, struct stub_counts *totals)
{
	siginfo_t info = { 0 };
	struct rusage used = { 0 };
	syscall(SYS_waitid, P_PID, thread->pid, &info, options | WNOHANG | WNOWAIT | __WALL, &used);
	*totals = (struct stub_counts){ used.ru_minflt, used.ru_majflt, used.ru_nivcsw,
					(uint64_t)used.ru_maxrss << 10 };
	return info.si_pid ? info.si_code : 0;
}

static uint64_t advance(uint64_t *counted, uint64_t total)
{
	uint64_t more = total - MIN(total, *counted);
	*counted += more;
	return more;
}

struct stub_counts guest_thread_count(struct guest_thread *thread, struct stub_counts totals)
{
	GUARD(&stubs_lock);
	struct stub_counts *counted = &thread->counted;
	return (struct stub_counts){ advance(&counted->minor_faults, totals.minor_faults),
				     advance(&counted->major_faults, totals.major_faults),
				     advance(&counted->preemptions, totals.preemptions),
				     totals.peak_rss };
}

void guest_thread_bequeath_counts(struct guest_thread *thread, counts_heir *heir, void *argument)
{
	GUARD(&stubs_lock);
	thread->heir = heir;
	thread->heir_argument = argument;
}

void guest_thread_pass_counts(struct guest_thread *thread, struct stub_counts totals)
{
	counts_heir *heir;
	void *argument;
	{
		GUARD(&stubs_lock);
		heir = MOVE(thread->heir);
		argument = thread->heir_argument;
	}
	if (heir)
		heir(argument, guest_thread_count(thread, totals));
}
