// The guest's own seccomp filters.
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "tests/support/answered.h"
#include "tests/support/timing.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define INSTALL(flags, ...)                                   \
	install(flags, (struct sock_filter[]){ __VA_ARGS__ }, \
		sizeof((struct sock_filter[]){ __VA_ARGS__ }) / sizeof(struct sock_filter))
// What follows is for this call only.
#define ONLY(nr_) \
	LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr_, 1, 0), RETURN(SECCOMP_RET_ALLOW)

static long install(unsigned flags, struct sock_filter *code, size_t len)
{
	assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
		       &(struct sock_fprog){ (unsigned short)len, code });
}

static void install_bad_programs(void)
{
	assert_errno(install(0, NULL, 0), EINVAL);
	assert_errno(install(0, (void *)8, 1), EFAULT);
	assert_errno(INSTALL(1 << 20, RETURN(0)), EINVAL);
	assert_errno(INSTALL(0, LOAD(nr)), EINVAL);
	const struct sock_filter bad[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, sizeof(struct seccomp_data)),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 2),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
		BPF_STMT(BPF_LD | BPF_MEM, 0),
		BPF_STMT(BPF_ST, BPF_MEMWORDS),
		BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, 0),
		BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 32),
		BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, 2),
		BPF_STMT(BPF_JMP | BPF_JA, UINT32_MAX),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
	};
	for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++)
		assert_errno(INSTALL(0, bad[i], RETURN(SECCOMP_RET_ALLOW)), EINVAL);
	assert_errno(INSTALL(0, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0), BPF_STMT(BPF_ST, 0),
			     BPF_STMT(BPF_LD | BPF_MEM, 0), RETURN(SECCOMP_RET_ALLOW)),
		     EINVAL);
	assert_ok(syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(int){ SECCOMP_RET_TRAP }));
	assert_errno(syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(int){ 1 }), EOPNOTSUPP);
}

static void bad_programs_are_refused(void **state)
{
	assert_in_child(install_bad_programs);
}

static void compute_an_errno(void)
{
	// Often enough for the call's site to be patched, and answered in the stub.
	for (int i = 0; i < 1000; i++)
		assert_ok(syscall(SYS_getppid));
	assert_ok(INSTALL(0, ONLY(SYS_getppid), LOAD(args[1]), BPF_STMT(BPF_ST, 3), LOAD(args[0]),
			  BPF_STMT(BPF_LDX | BPF_MEM, 3), BPF_STMT(BPF_ALU | BPF_DIV | BPF_X, 0),
			  BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 1), BPF_STMT(BPF_MISC | BPF_TAX, 0),
			  BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
			  BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
			  BPF_STMT(BPF_ALU | BPF_OR | BPF_K, SECCOMP_RET_ERRNO),
			  BPF_STMT(BPF_RET | BPF_A, 0)));
	assert_int_equal(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
	assert_non_null(strstr(read_file("/proc/self/status"), "Seccomp:\t2\n"));
	assert_errno(syscall(SYS_getppid, 12, 4), 70);
	assert_errno(syscall(SYS_getppid, 224, 1), 512); // not a request to restart
	syscall(SYS_getppid, 1, 0);
}

static void a_filter_computes_its_verdict(void **state)
{
	assert_killed(start_child(compute_an_errno), SIGSYS);
}

static void stack_filters(void)
{
	assert_ok(INSTALL(0, ONLY(SYS_sync), RETURN(SECCOMP_RET_ERRNO | EIO)));
	assert_ok(INSTALL(0, ONLY(SYS_sync), RETURN(SECCOMP_RET_ERRNO | EDOM)));
	assert_ok(INSTALL(0, ONLY(SYS_sync), RETURN(SECCOMP_RET_TRACE)));
	assert_errno(syscall(SYS_sync), EDOM);
	assert_errno(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), EINVAL);
	assert_ok(INSTALL(0, ONLY(SYS_uname), RETURN(SECCOMP_RET_KILL_PROCESS)));
	pid_t child = fork_child();
	if (!child)
		execl("/bin/uname", "uname", NULL);
	assert_killed(child, SIGSYS);
}

static void filters_stack_and_outlast_fork_and_exec(void **state)
{
	assert_in_child(stack_filters);
}

static void emulate(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	assert_int_equal(info->si_arch, AUDIT_ARCH_X86_64);
	assert_int_equal(info->si_syscall, registers[REG_RAX]);
	assert_int_equal((uintptr_t)info->si_call_addr, registers[REG_RIP]);
	registers[REG_RAX] = info->si_errno + registers[REG_RDI];
}

static void trap_a_call(void)
{
	struct sigaction action = { .sa_sigaction = emulate, .sa_flags = SA_SIGINFO };
	assert_ok(sigaction(SIGSYS, &action, NULL));
	assert_ok(INSTALL(0, ONLY(SYS_getppid), RETURN(SECCOMP_RET_TRAP | 100)));
	for (int i = 0; i < 300; i++)
		assert_int_equal(syscall(SYS_getppid, i), 100 + i);
}

static void a_handler_can_emulate_a_trapped_call(void **state)
{
	assert_in_child(trap_a_call);
}

static pthread_barrier_t barrier;

static void *call_when_told(void *unused)
{
	pthread_barrier_wait(&barrier);
	assert_errno(syscall(SYS_getppid), EDOM);
	assert_ok(INSTALL(0, ONLY(SYS_getppid), RETURN(SECCOMP_RET_KILL_THREAD)));
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	syscall(SYS_getppid);
	_exit(1);
}

static void synchronise_threads(void)
{
	pthread_t thread;
	pthread_barrier_init(&barrier, NULL, 2);
	assert_int_equal(pthread_create(&thread, NULL, call_when_told, NULL), 0);
	assert_int_equal(INSTALL(SECCOMP_FILTER_FLAG_TSYNC, ONLY(SYS_getppid),
				 RETURN(SECCOMP_RET_ERRNO | EDOM)),
			 0);
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	assert_true(INSTALL(SECCOMP_FILTER_FLAG_TSYNC, RETURN(SECCOMP_RET_ALLOW)) > 0);
	pthread_barrier_wait(&barrier);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void threads_share_filters_and_die_alone(void **state)
{
	assert_in_child(synchronise_threads);
}

static void strict_mode_leaves_reading_and_writing(void **state)
{
	if (prctl(PR_GET_SECCOMP) != SECCOMP_MODE_DISABLED)
		skip_because("a filter is already in place");
	int fds[2];
	assert_ok(pipe(fds));
	pid_t child = fork_child();
	if (!child) {
		assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
		put_text(fds[1], "still");
		syscall(SYS_getpid);
		syscall(SYS_exit, 0);
	}
	expect_text(fds[0], "still");
	assert_killed(child, SIGKILL);
}

static void refuse_answered_calls(void)
{
	bool was_on = fast_path_is_on();
	assert_ok(INSTALL(0, ONLY(SYS_getppid), RETURN(SECCOMP_RET_ERRNO | EDOM)));
	assert_ok(INSTALL(0, ONLY(SYS_reboot), RETURN(SECCOMP_RET_ERRNO | EDOM)));
	assert_int_equal(fast_path_is_on(), was_on);
	assert_ok(ANSWERED(syscall(SYS_getpid)));
	pid_t child = (pid_t)assert_ok(fork());
	assert_errno(syscall(SYS_getppid), EDOM);
	if (!child)
		_exit(0);
	assert_exits(child, 0);
	assert_ok(INSTALL(0, ONLY(SYS_getdents64), RETURN(SECCOMP_RET_ERRNO | EDOM)));
	assert_false(fast_path_is_on());
}

static void a_filter_costs_only_the_answers_that_it_may_refuse(void **state)
{
	assert_in_child(refuse_answered_calls);
}

static volatile char selector;

static void answer_dispatched(int signal, siginfo_t *info, void *context)
{
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = info->si_syscall * 10 + info->si_code;
}

static long dispatch_by(const volatile char *where)
{
	return prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, where);
}

TEST_IN_CHILD(a_thread_can_dispatch_its_own_calls)
{
	sigaction(SIGSYS,
		  &(struct sigaction){ .sa_sigaction = answer_dispatched, .sa_flags = SA_SIGINFO },
		  NULL);
	pid_t pid = getpid();
	assert_errno(prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 1, 0, 0), EINVAL);
	assert_ok(dispatch_by(&selector));
	for (int i = 0; i < 100; i++) {
		assert_int_equal(getpid(), pid);
		selector = SYSCALL_DISPATCH_FILTER_BLOCK;
		assert_int_equal(getpid(), SYS_getpid * 10 + 2);
	}
	pid_t child = fork_child();
	if (!child) {
		selector = 7;
		assert_int_equal(getppid(), pid); // it has not inherited it
		dispatch_by(&selector);
		_exit(0);
	}
	assert_killed(child, SIGSYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bad_programs_are_refused),
		cmocka_unit_test(a_filter_computes_its_verdict),
		cmocka_unit_test(filters_stack_and_outlast_fork_and_exec),
		cmocka_unit_test(a_handler_can_emulate_a_trapped_call),
		cmocka_unit_test(threads_share_filters_and_die_alone),
		cmocka_unit_test(a_filter_costs_only_the_answers_that_it_may_refuse),
		cmocka_unit_test(strict_mode_leaves_reading_and_writing),
		cmocka_unit_test(a_thread_can_dispatch_its_own_calls),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
