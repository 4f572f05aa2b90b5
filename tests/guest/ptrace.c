// Tracing: stops, registers, breakpoints, steps, syscalls, threads, forks and job control.
#include <elf.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/in_child.h"

#define EVENT(name) (PTRACE_EVENT_##name << 8 | SIGTRAP)
enum { SYSCALL_STOP = SIGTRAP | 0x80, BREAKPOINT = 0xcc };

static volatile long cell = 1;

static int next_status(pid_t tracee)
{
	int status;
	assert_int_equal(waitpid(tracee, &status, __WALL), tracee);
	return status;
}

#define assert_stops(tracee, code) assert_int_equal(next_status(tracee), (code) << 8 | 0x7f)
#define go(request, tracee, signal) assert_ok(ptrace(request, tracee, 0, (long)(signal)))

// The child is stopped, about to run `body` and exit with its result.
static pid_t start_tracee(int (*body)(void), long options)
{
	pid_t child = fork_child();
	if (!child) {
		assert_ok(ptrace(PTRACE_TRACEME, 0, 0, 0));
		kill(getpid(), SIGSTOP);
		_exit(body());
	}
	assert_stops(child, SIGSTOP);
	go(PTRACE_SETOPTIONS, child, options | PTRACE_O_EXITKILL);
	return child;
}

static struct user_regs_struct registers_of(pid_t tracee)
{
	struct user_regs_struct regs;
	assert_ok(ptrace(PTRACE_GETREGS, tracee, 0, &regs));
	return regs;
}

static long message_of(pid_t tracee)
{
	long message;
	assert_ok(ptrace(PTRACE_GETEVENTMSG, tracee, 0, &message));
	return message;
}

static int raise_twice(void)
{
	signal(SIGUSR2, SIG_IGN);
	raise(SIGUSR2);
	raise(SIGUSR1);
	return 0;
}

IN_CHILD(signals_can_be_dropped_or_replaced)
{
	pid_t child = start_tracee(raise_twice, 0);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGUSR2);
	siginfo_t info;
	assert_ok(ptrace(PTRACE_GETSIGINFO, child, 0, &info));
	assert_int_equal(info.si_code, SI_TKILL);
	assert_errno(ptrace(PTRACE_CONT, child, 0, 65L), EIO);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGUSR1);
	go(PTRACE_CONT, child, SIGTERM);
	assert_killed(child, SIGTERM);
}

static int identity(int value)
{
	return value;
}

static int (*volatile target)(int) = identity;

static int call_target(void)
{
	return target(3) + (int)cell;
}

IN_CHILD(a_breakpoint_stops_and_a_step_passes_it)
{
	pid_t child = start_tracee(call_target, 0);
	long text = ptrace(PTRACE_PEEKTEXT, child, target, 0);
	assert_ok(ptrace(PTRACE_POKETEXT, child, target, (text & ~0xffL) | BREAKPOINT));
	assert_ok(ptrace(PTRACE_POKEDATA, child, &cell, 20L));
	assert_errno(ptrace(PTRACE_POKEDATA, child, 0, 0), EIO);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGTRAP);
	struct user_regs_struct regs = registers_of(child);
	assert_int_equal(regs.rip, (long)target + 1);
	assert_int_equal(regs.rdi, 3);
	assert_int_equal(regs.orig_rax, -1);

	char path[64];
	snprintf(path, sizeof path, "/proc/%d/mem", child);
	assert_int_equal(pwrite((int)assert_ok(open(path, O_RDWR)), &text, 1, (off_t)target), 1);
	regs.rip--;
	regs.rdi = 7;
	assert_ok(ptrace(PTRACE_SETREGS, child, 0, &regs));
	go(PTRACE_SINGLESTEP, child, 0);
	assert_stops(child, SIGTRAP);
	assert_in_range(registers_of(child).rip, (long)target + 1, (long)target + 15);
	assert_int_equal(registers_of(child).eflags & 0x100, 0);
	go(PTRACE_DETACH, child, 0);
	assert_exits(child, 27);
}

static int change_cell_then_call_target(void)
{
	cell = 5;
	cell = target(6);
	return 0;
}

#define DEBUG_REGISTER(index) (offsetof(struct user, u_debugreg) + sizeof(long) * (index))

IN_CHILD(debug_registers_catch_writes_and_execution)
{
	const long write_8_at_first = 0x90001, execute_second = 0x4;
	pid_t child = start_tracee(change_cell_then_call_target, 0);
	assert_ok(ptrace(PTRACE_POKEUSER, child, DEBUG_REGISTER(0), &cell));
	assert_ok(ptrace(PTRACE_POKEUSER, child, DEBUG_REGISTER(1), target));
	if (ptrace(PTRACE_POKEUSER, child, DEBUG_REGISTER(7), write_8_at_first | execute_second) <
	    0)
		skip_because("this machine lends no debug registers");
	const struct {
		long hits, value;
	} stops[] = { { 1, 5 }, { 2, 5 }, { 1, 6 } };
	for (int i = 0; i < 3; i++) {
		go(PTRACE_CONT, child, 0);
		assert_stops(child, SIGTRAP);
		assert_int_equal(ptrace(PTRACE_PEEKUSER, child, DEBUG_REGISTER(6), 0) & 0xf,
				 stops[i].hits);
		assert_int_equal(ptrace(PTRACE_PEEKDATA, child, &cell, 0), stops[i].value);
	}
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 0);
}

static int getpid_between_marks(void)
{
	__asm__ volatile("int3; mov $39, %%eax; syscall; nop; nop" ::: "rax", "rcx", "r11");
	return 0;
}

IN_CHILD(a_syscall_is_one_step)
{
	pid_t child = start_tracee(getpid_between_marks, 0);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGTRAP);
	uint64_t at = registers_of(child).rip;
	const int lengths[] = { 5, 2, 1, 1 };
	for (int i = 0; i < 4; i++) {
		go(PTRACE_SINGLESTEP, child, 0);
		assert_stops(child, SIGTRAP);
		assert_int_equal(registers_of(child).rip, at += lengths[i]);
	}
	assert_int_equal(registers_of(child).rax, child);
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 0);
}

static int return_xmm7(void)
{
	long value = 5;
	__asm__ volatile("movq %0, %%xmm7; int3; movq %%xmm7, %0" : "+r"(value)::"xmm7");
	return (int)value;
}

IN_CHILD(vector_registers_can_be_read_and_written)
{
	pid_t child = start_tracee(return_xmm7, 0);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGTRAP);
	static char extended[16 << 10];
	struct iovec area = { extended, sizeof extended };
	assert_ok(ptrace(PTRACE_GETREGSET, child, (long)NT_X86_XSTATE, &area));
	assert_int_equal(extended[160 + 7 * 16], 5);
	assert_ok(ptrace(PTRACE_SETREGSET, child, (long)NT_X86_XSTATE, &area));
	struct user_fpregs_struct legacy;
	assert_ok(ptrace(PTRACE_GETFPREGS, child, 0, &legacy));
	legacy.xmm_space[28]++;
	assert_ok(ptrace(PTRACE_SETFPREGS, child, 0, &legacy));
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 6);
}

static char probed_path[16] = "/no/such";

static int make_two_calls(void)
{
	return syscall(SYS_getppid) == 4242 && syscall(SYS_access, probed_path, F_OK) == 0 ? 0 : 1;
}

static struct __ptrace_syscall_info next_syscall_stop(pid_t tracee)
{
	struct __ptrace_syscall_info info;
	go(PTRACE_SYSCALL, tracee, 0);
	assert_stops(tracee, SYSCALL_STOP);
	assert_ok(ptrace(PTRACE_GET_SYSCALL_INFO, tracee, sizeof info, &info));
	return info;
}

IN_CHILD(syscalls_can_be_cancelled_and_rewritten)
{
	for (int i = 0; i < 100; i++) // so that the site is a hot one
		syscall(SYS_getppid);
	pid_t child = start_tracee(make_two_calls, PTRACE_O_TRACESYSGOOD);
	assert_int_equal(next_syscall_stop(child).entry.nr, SYS_getppid);
	assert_int_equal(registers_of(child).rax, -ENOSYS);
	assert_ok(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.orig_rax), -1L));
	assert_int_equal(next_syscall_stop(child).exit.rval, -ENOSYS);
	assert_ok(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.rax), 4242L));
	assert_int_equal(next_syscall_stop(child).entry.args[0], probed_path);
	assert_ok(ptrace(PTRACE_POKEDATA, child, probed_path, (long)'/'));
	assert_false(next_syscall_stop(child).exit.is_error);
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 0);
}

static int filter_getppid(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | 9),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code }));
	return getppid() == getpid();
}

IN_CHILD(a_filter_can_call_the_tracer)
{
	pid_t child = start_tracee(filter_getppid, PTRACE_O_TRACESECCOMP);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, EVENT(SECCOMP));
	assert_int_equal(message_of(child), 9);
	assert_ok(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.orig_rax),
			 (long)SYS_getpid));
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 1);
}

static int fork_and_exec(void)
{
	pid_t child = fork();
	if (!child)
		execl("/bin/false", "false", NULL);
	return WEXITSTATUS(wait_status_of(child)) + 10;
}

IN_CHILD(forks_execs_and_exits_are_reported)
{
	pid_t child = start_tracee(fork_and_exec,
				   PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, EVENT(FORK));
	pid_t grandchild = (pid_t)message_of(child);
	go(PTRACE_DETACH, child, 0);
	assert_stops(grandchild, SIGSTOP);
	go(PTRACE_CONT, grandchild, 0);
	assert_stops(grandchild, EVENT(EXEC));
	assert_int_equal(registers_of(grandchild).orig_rax, SYS_execve);
	go(PTRACE_CONT, grandchild, 0);
	assert_stops(grandchild, EVENT(EXIT));
	assert_int_equal(message_of(grandchild), 1 << 8);
	go(PTRACE_CONT, grandchild, 0);
	sleep_ms(20);
	assert_int_equal(waitpid(child, NULL, WNOHANG),
			 0); // its parent hears only after its tracer
	assert_int_equal(next_status(grandchild), 1 << 8);
	assert_exits(child, 11);
}

static void *do_nothing(void *unused)
{
	return NULL;
}

static int run_a_thread(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, do_nothing, NULL);
	return pthread_join(thread, NULL);
}

IN_CHILD(threads_are_waited_for_one_by_one)
{
	pid_t child = start_tracee(run_a_thread, PTRACE_O_TRACECLONE);
	go(PTRACE_CONT, child, 0);
	assert_stops(child, EVENT(CLONE));
	pid_t thread = (pid_t)message_of(child);
	assert_stops(thread, SIGSTOP);
	go(PTRACE_CONT, thread, 0);
	sleep_ms(20);
	assert_int_equal(next_status(thread), 0);
	go(PTRACE_CONT, child, 0);
	assert_exits(child, 0);
}

static void sleep_for_ever(void)
{
	for (;;)
		pause();
}

IN_CHILD(a_seized_task_keeps_its_job_control)
{
	pid_t child = start_child(sleep_for_ever);
	go(PTRACE_SEIZE, child, PTRACE_O_EXITKILL);
	assert_errno(ptrace(PTRACE_SEIZE, child, 0, 0), EPERM);
	assert_errno(ptrace(PTRACE_CONT, child, 0, 0), ESRCH);
	go(PTRACE_INTERRUPT, child, 0);
	assert_stops(child, EVENT(STOP));
	char path[64], line[64];
	snprintf(path, sizeof path, "/proc/%d/status", child);
	snprintf(line, sizeof line, "TracerPid:\t%d\n", getpid());
	assert_non_null(strstr(read_file(path), line));
	assert_non_null(strstr(read_file(path), "t (tracing stop)"));
	go(PTRACE_CONT, child, 0);

	assert_ok(kill(child, SIGSTOP));
	assert_stops(child, SIGSTOP);
	go(PTRACE_CONT, child, SIGSTOP);
	assert_stops(child, PTRACE_EVENT_STOP << 8 | SIGSTOP);
	go(PTRACE_LISTEN, child, 0);
	assert_ok(kill(child, SIGCONT));
	assert_stops(child, EVENT(STOP));
	go(PTRACE_CONT, child, 0);
	assert_stops(child, SIGCONT);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

static pid_t victim;

static void attach_and_leave(void)
{
	go(PTRACE_ATTACH, victim, 0);
	assert_stops(victim, SIGSTOP);
}

static void be_refused(void)
{
	assert_ok(setuid(1));
	assert_errno(ptrace(PTRACE_ATTACH, victim, 0, 0), EPERM);
	assert_errno(ptrace(PTRACE_ATTACH, getpid(), 0, 0), EPERM);
	assert_errno(ptrace(PTRACE_KILL, victim, 0, 0), ESRCH);
}

AS_ROOT_IN_CHILD(only_the_owner_attaches_and_its_exit_detaches)
{
	victim = start_child(sleep_for_ever);
	assert_in_child(be_refused);
	assert_in_child(attach_and_leave);
	assert_ok(kill(victim, SIGTERM));
	assert_killed(victim, SIGTERM);
}

static int exit_with_parents_pid(void)
{
	return (int)syscall(SYS_getppid);
}

static void sysemu_skips_the_call(void **state)
{
	pid_t child = start_tracee(exit_with_parents_pid, PTRACE_O_TRACESYSGOOD);
	go(PTRACE_SYSEMU, child, 0);
	assert_stops(child, SYSCALL_STOP);
	struct user_regs_struct regs = registers_of(child);
	assert_int_equal(regs.orig_rax, SYS_getppid);
	regs.rax = 42;
	assert_ok(ptrace(PTRACE_SETREGS, child, 0, &regs));
	go(PTRACE_SYSEMU_SINGLESTEP, child, 0);
	assert_stops(child, SIGTRAP);
	assert_int_not_equal(registers_of(child).rip, regs.rip);
	go(PTRACE_SYSEMU, child, 0);
	assert_stops(child, SYSCALL_STOP);
	assert_int_equal(registers_of(child).orig_rax, SYS_exit_group);
	assert_int_equal(registers_of(child).rdi, 42);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

static void pending_signals_can_be_peeked_at(void **state)
{
	pid_t child = start_tracee(exit_with_parents_pid, 0);
	for (int i = 0; i < 3; i++)
		assert_ok(sigqueue(child, SIGRTMIN, (union sigval){ i }));
	siginfo_t infos[4];
	struct __ptrace_peeksiginfo_args asked = { 1, PTRACE_PEEKSIGINFO_SHARED, 4 };
	assert_int_equal(ptrace(PTRACE_PEEKSIGINFO, child, &asked, infos), 2);
	assert_int_equal(infos[1].si_int, 2);
	assert_errno(ptrace(PTRACE_PEEKSIGINFO, child, &asked, 8), EFAULT);
	asked.flags = 0;
	assert_int_equal(ptrace(PTRACE_PEEKSIGINFO, child, &asked, infos), 0);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(signals_can_be_dropped_or_replaced),
		cmocka_unit_test(a_breakpoint_stops_and_a_step_passes_it),
		cmocka_unit_test(debug_registers_catch_writes_and_execution),
		cmocka_unit_test(a_syscall_is_one_step),
		cmocka_unit_test(vector_registers_can_be_read_and_written),
		cmocka_unit_test(syscalls_can_be_cancelled_and_rewritten),
		cmocka_unit_test(a_filter_can_call_the_tracer),
		cmocka_unit_test(forks_execs_and_exits_are_reported),
		cmocka_unit_test(threads_are_waited_for_one_by_one),
		cmocka_unit_test(a_seized_task_keeps_its_job_control),
		cmocka_unit_test(only_the_owner_attaches_and_its_exit_detaches),
		cmocka_unit_test(sysemu_skips_the_call),
		cmocka_unit_test(pending_signals_can_be_peeked_at),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
