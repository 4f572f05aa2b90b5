// Limits, priorities, scheduling, prctl, and what the kernel tells about itself.
#include <fcntl.h>
#include <linux/ioprio.h>
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/klog.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/in_child.h"

enum { NOBODY = 65534, NO_SUCH_PID = INT32_MAX };

static void drop_root(void)
{
	if (geteuid() == 0)
		assert_ok(setuid(NOBODY));
}

IN_CHILD(uname_follows_the_personality)
{
	struct utsname names;
	assert_ok(uname(&names));
	assert_string_equal(names.sysname, "Linux");
	assert_string_equal(names.machine, "x86_64");
	assert_true(strtol(names.release, NULL, 10) >= 6);
	assert_int_equal(personality(PER_LINUX32 | UNAME26), PER_LINUX);
	assert_int_equal(personality(0xffffffff), PER_LINUX32 | UNAME26);
	assert_ok(uname(&names));
	assert_string_equal(names.machine, "i686");
	assert_memory_equal(names.release, "2.6.", 4);
}

static void sysinfo_is_plausible(void **state)
{
	struct sysinfo info;
	struct timespec boot;
	assert_ok(clock_gettime(CLOCK_BOOTTIME, &boot));
	assert_ok(sysinfo(&info));
	assert_in_range(info.uptime, boot.tv_sec, boot.tv_sec + 60);
	assert_in_range(info.freeram, 1, info.totalram - 1);
	assert_true(info.procs >= 1);
	assert_errno(sysinfo(NULL), EFAULT);
}

static void getrandom_fills_up_to_a_fault(void **state)
{
	char *pages =
		mmap(NULL, 3 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(munmap(pages + (2 << 12), 1 << 12));
	assert_int_equal(syscall(SYS_getrandom, pages, 3 << 12, 0), 2 << 12);
	assert_memory_not_equal(pages, pages + (1 << 12), 32);
	assert_errno(syscall(SYS_getrandom, pages + (2 << 12), 8, 0), EFAULT);
	assert_errno(syscall(SYS_getrandom, pages, 8, GRND_RANDOM | GRND_INSECURE), EINVAL);
	assert_errno(syscall(SYS_getrandom, pages, 8, 8), EINVAL);
}

IN_CHILD(a_user_cannot_clear_the_kernel_log)
{
	enum { CLEAR = 5 };
	drop_root();
	assert_errno(klogctl(CLEAR, NULL, 0), EPERM);
}

IN_CHILD(limits_are_kept_and_enforced)
{
	struct rlimit limit = { 8, 16 }, old;
	assert_ok(syscall(SYS_setrlimit, RLIMIT_NOFILE, &limit));
	assert_errno(dup2(0, 8), EBADF);
	assert_ok(syscall(SYS_getrlimit, RLIMIT_NOFILE, &old));
	assert_memory_equal(&old, &limit, sizeof old);
	assert_errno(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 9, 8 }), EINVAL);
	assert_errno(getrlimit(RLIM_NLIMITS, &old), EINVAL);
	assert_errno(prlimit(NO_SUCH_PID, RLIMIT_NOFILE, NULL, &old), ESRCH);
	assert_ok(prlimit(getppid(), RLIMIT_NOFILE, NULL, &old));
	assert_true(old.rlim_cur > 16);
	drop_root();
	assert_errno(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 8, 17 }), EPERM);
}

static long cpu_microseconds(int who)
{
	struct rusage usage;
	assert_ok(getrusage(who, &usage));
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
	       usage.ru_stime.tv_usec;
}

static void spin_for_30_ms(void)
{
	while (cpu_microseconds(RUSAGE_THREAD) < 30000)
		for (volatile int i = 0; i < 100000; i++)
			continue;
	assert_true(cpu_microseconds(RUSAGE_SELF) >= 29000);
}

static void usage_counts_reaped_children(void **state)
{
	long before = cpu_microseconds(RUSAGE_CHILDREN);
	assert_in_child(spin_for_30_ms);
	assert_true(cpu_microseconds(RUSAGE_CHILDREN) - before >= 20000);
	struct rusage usage;
	assert_errno(getrusage(2, &usage), EINVAL);
	assert_ok(getrusage(RUSAGE_SELF, &usage));
	assert_true(usage.ru_maxrss > 100);
}

IN_CHILD(a_user_can_only_become_nicer)
{
	assert_ok(setpgid(0, 0));
	assert_ok(setrlimit(RLIMIT_NICE, &(struct rlimit){ 0, 0 }));
	drop_root();
	assert_ok(setpriority(PRIO_PGRP, 0, 100));
	assert_int_equal(getpriority(PRIO_PROCESS, 0), 19);
	assert_int_equal(getpriority(PRIO_PGRP, 0), 19);
	assert_errno(setpriority(PRIO_PROCESS, 0, 18), EACCES);
	assert_errno(setpriority(PRIO_PROCESS, NO_SUCH_PID, 0), ESRCH);
	assert_errno(syscall(SYS_getpriority, 3, 0), EINVAL);
}

IN_CHILD(io_priority_is_kept)
{
	const int lowest = IOPRIO_CLASS_BE << IOPRIO_CLASS_SHIFT | 7;
	drop_root();
	assert_ok(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, lowest));
	assert_int_equal(syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0), lowest);
	assert_errno(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0,
			     IOPRIO_CLASS_RT << IOPRIO_CLASS_SHIFT),
		     EPERM);
	assert_errno(syscall(SYS_ioprio_get, 0, 0), EINVAL);
}

IN_CHILD(policies_are_checked_and_kept)
{
	assert_ok(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){ 0, 0 }));
	drop_root();
	struct sched_param none = { 0 }, one = { 1 };
	assert_int_equal(sched_get_priority_min(SCHED_FIFO), 1);
	assert_int_equal(sched_get_priority_max(SCHED_RR), 99);
	assert_errno(sched_get_priority_max(4), EINVAL);
	assert_errno(sched_setscheduler(0, SCHED_FIFO, &none), EINVAL);
	assert_errno(sched_setscheduler(0, SCHED_FIFO, &one), EPERM);
	assert_errno(sched_setparam(0, &one), EINVAL);
	assert_ok(sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &none));
	assert_int_equal(sched_getscheduler(0), SCHED_BATCH | SCHED_RESET_ON_FORK);
	assert_ok(sched_getparam(0, &one));
	assert_int_equal(one.sched_priority, 0);
	struct timespec slice;
	assert_ok(sched_rr_get_interval(0, &slice));
	assert_int_equal(slice.tv_sec, 0);
	assert_ok(sched_yield());
}

IN_CHILD(attributes_carry_the_nice_value)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t times[3];
	} wanted = { sizeof wanted, SCHED_BATCH, .nice = 19 }, found;
	assert_ok(syscall(SYS_sched_setattr, 0, &wanted, 0));
	assert_ok(syscall(SYS_sched_getattr, 0, &found, sizeof found, 0));
	assert_memory_equal(&found, &wanted, offsetof(__typeof__(found), times));
	wanted.size = 8;
	assert_errno(syscall(SYS_sched_setattr, 0, &wanted, 0), E2BIG);
	assert_true(wanted.size >= sizeof wanted);
}

IN_CHILD(a_task_runs_where_its_affinity_allows)
{
	cpu_set_t allowed, chosen;
	assert_ok(sched_getaffinity(0, sizeof allowed, &allowed));
	for (unsigned cpu = 0, found; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		CPU_ZERO(&chosen);
		CPU_SET(cpu, &chosen);
		assert_ok(sched_setaffinity(0, sizeof chosen, &chosen));
		assert_ok(syscall(SYS_getcpu, &found, NULL, NULL));
		assert_int_equal(found, cpu);
		assert_int_equal(sched_getcpu(), cpu);
	}
	CPU_ZERO(&chosen);
	assert_errno(sched_setaffinity(0, sizeof chosen, &chosen), EINVAL);
	assert_errno(syscall(SYS_sched_getaffinity, 0, 4, &chosen), EINVAL);
}

static void slack_returns_to_the_inherited_value(void)
{
	assert_ok(prctl(PR_SET_TIMERSLACK, 1));
	assert_ok(prctl(PR_SET_TIMERSLACK, 0));
	assert_int_equal(prctl(PR_GET_TIMERSLACK), 70000);
}

IN_CHILD(prctl_keeps_its_settings)
{
	char name[16];
	int value;
	assert_ok(prctl(PR_SET_NAME, "a name that is too long"));
	assert_ok(prctl(PR_GET_NAME, name));
	assert_string_equal(name, "a name that is ");
	assert_errno(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
	assert_ok(prctl(PR_SET_PDEATHSIG, SIGUSR1));
	assert_ok(prctl(PR_GET_PDEATHSIG, &value));
	assert_int_equal(value, SIGUSR1);
	assert_ok(prctl(PR_SET_CHILD_SUBREAPER, 1));
	assert_ok(prctl(PR_GET_CHILD_SUBREAPER, &value));
	assert_int_equal(value, 1);
	assert_errno(prctl(PR_SET_DUMPABLE, 2), EINVAL);
	assert_errno(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
	assert_errno(prctl(9999, 0, 0, 0, 0), EINVAL);
	assert_ok(prctl(PR_SET_TIMERSLACK, 70000));
	assert_in_child(slack_returns_to_the_inherited_value);
}

IN_CHILD(kcmp_tells_shared_from_copied)
{
	pid_t me = getpid(), parent = getppid();
	if (syscall(SYS_kcmp, me, me, KCMP_VM, 0, 0) < 0)
		skip_because("this kernel has no kcmp");
	int first = (int)assert_ok(open("/dev/null", O_RDONLY)), copy = dup(first);
	int second = (int)assert_ok(open("/dev/null", O_RDONLY));
	assert_int_equal(syscall(SYS_kcmp, me, me, KCMP_FILE, first, copy), 0);
	assert_int_equal(syscall(SYS_kcmp, me, me, KCMP_FILE, first, second) +
				 syscall(SYS_kcmp, me, me, KCMP_FILE, second, first),
			 3);
	assert_in_range(syscall(SYS_kcmp, me, parent, KCMP_FILES, 0, 0), 1, 2);
	assert_errno(syscall(SYS_kcmp, me, me, KCMP_FILE, first, 999), EBADF);
}

IN_CHILD(kcmp_finds_what_epoll_watches)
{
	int ends[2], instance = (int)assert_ok(epoll_create1(0)), self = getpid();
	assert_ok(pipe(ends));
	assert_ok(epoll_ctl(instance, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ EPOLLIN }));
	struct kcmp_epoll_slot slot = { (unsigned)instance, (unsigned)ends[0] };
	long same = syscall(SYS_kcmp, self, self, KCMP_EPOLL_TFD, dup(ends[0]), &slot);
	if (same < 0 && errno == ENOSYS)
		skip_because("this kernel has no kcmp");
	assert_int_equal(same, 0);
	assert_in_range(syscall(SYS_kcmp, self, self, KCMP_EPOLL_TFD, ends[1], &slot), 1, 2);
	slot.toff = 1;
	assert_errno(syscall(SYS_kcmp, self, self, KCMP_EPOLL_TFD, ends[0], &slot), ENOENT);
}

IN_CHILD(a_pidfd_signals_a_group)
{
	enum { TO_GROUP = 4 };
	pid_t both[2];
	for (int i = 0; i < 2; i++) {
		if (!(both[i] = fork_child()))
			_exit(pause());
		assert_ok(setpgid(both[i], both[0]));
	}
	long member = assert_ok(syscall(SYS_pidfd_open, both[1], 0));
	long leader = assert_ok(syscall(SYS_pidfd_open, both[0], 0));
	int error = syscall(SYS_pidfd_send_signal, member, 0, NULL, TO_GROUP) < 0 ? errno : 0;
	if (error == EINVAL) {
		kill(-both[0], SIGKILL);
		skip_because("needs Linux 6.9");
	}
	assert_int_equal(error, ESRCH);
	assert_ok(syscall(SYS_pidfd_send_signal, leader, SIGTERM, NULL, TO_GROUP));
	assert_killed(both[0], SIGTERM);
	assert_killed(both[1], SIGTERM);
}

static long fork_as(pid_t number)
{
	struct clone_args wanted = { .exit_signal = SIGCHLD,
				     .set_tid = (uintptr_t)&number,
				     .set_tid_size = 1 };
	return syscall(SYS_clone3, &wanted, sizeof wanted);
}

IN_CHILD(a_child_gets_the_chosen_pid)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWPID) < 0)
		skip_because("needs user namespaces");
	assert_errno(fork_as(7), EINVAL);
	pid_t init = (pid_t)assert_ok(fork_as(1));
	if (!init) {
		assert_errno(fork_as(1), EEXIST);
		assert_errno(fork_as(0), EINVAL);
		if (!assert_ok(fork_as(77)))
			_exit(getpid());
		assert_exits(77, 77);
		_exit(0);
	}
	assert_exits(init, 0);
}

IN_CHILD(a_timer_is_not_cancelled_while_the_clock_is_left_alone)
{
	skip_if_restored("a restore sets the clock");
	int fd = (int)assert_ok(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
	struct itimerspec never = { .it_value = { time(NULL) + 9999 } };
	assert_ok(timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL));
	for (int i = 0; i < 1000; i++)
		assert_errno(read(fd, &(uint64_t){ 0 }, sizeof(uint64_t)), EAGAIN);
}

IN_CHILD(the_policy_for_memory_errors_is_kept)
{
	assert_ok(prctl(PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_EARLY, 0, 0));
	assert_int_equal(prctl(PR_MCE_KILL_GET, 0, 0, 0, 0), PR_MCE_KILL_EARLY);
	assert_errno(prctl(PR_MCE_KILL, PR_MCE_KILL_SET, 3, 0, 0), EINVAL);
	assert_ok(prctl(PR_MCE_KILL, PR_MCE_KILL_CLEAR, 0, 0, 0));
	assert_int_equal(prctl(PR_MCE_KILL_GET, 0, 0, 0, 0), PR_MCE_KILL_DEFAULT);
	assert_errno(prctl(PR_GET_SPECULATION_CTRL, 9, 0, 0, 0), ENODEV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(uname_follows_the_personality),
		cmocka_unit_test(sysinfo_is_plausible),
		cmocka_unit_test(getrandom_fills_up_to_a_fault),
		cmocka_unit_test(a_user_cannot_clear_the_kernel_log),
		cmocka_unit_test(limits_are_kept_and_enforced),
		cmocka_unit_test(usage_counts_reaped_children),
		cmocka_unit_test(a_user_can_only_become_nicer),
		cmocka_unit_test(io_priority_is_kept),
		cmocka_unit_test(policies_are_checked_and_kept),
		cmocka_unit_test(attributes_carry_the_nice_value),
		cmocka_unit_test(a_task_runs_where_its_affinity_allows),
		cmocka_unit_test(prctl_keeps_its_settings),
		cmocka_unit_test(kcmp_tells_shared_from_copied),
		cmocka_unit_test(kcmp_finds_what_epoll_watches),
		cmocka_unit_test(a_pidfd_signals_a_group),
		cmocka_unit_test(a_child_gets_the_chosen_pid),
		cmocka_unit_test(a_timer_is_not_cancelled_while_the_clock_is_left_alone),
		cmocka_unit_test(the_policy_for_memory_errors_is_kept),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
