// Affinity and priority take effect, and follow a thread through fork and exec.
#include <cpuid.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/in_child.h"

// Which processor this is, by asking it.
static int processor(void)
{
	unsigned unused, id;
	__cpuid(1, unused, id, unused, unused);
	return (int)(id >> 24);
}

static void bind_to_nth(pid_t who, const cpu_set_t *allowed, int skipped)
{
	cpu_set_t one = { 0 };
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, allowed) && !skipped--)
			CPU_SET(cpu, &one);
	assert_ok(sched_setaffinity(who, sizeof one, &one));
}

// Through many syscalls and a few sleeps. Gives the processor, or 255 if it changed.
static int processor_throughout(void)
{
	int first = processor();
	for (int i = 0; i < 300; i++) {
		syscall(SYS_getpriority, PRIO_PROCESS, 0);
		if (i % 100 == 0)
			sleep_ms(6);
		if (processor() != first)
			return 255;
	}
	return first;
}

static void *check_processor(void *expected)
{
	assert_int_equal(processor_throughout(), (intptr_t)expected);
	return NULL;
}

IN_CHILD(affinity_binds_threads_and_programs)
{
	cpu_set_t allowed;
	assert_ok(sched_getaffinity(0, sizeof allowed, &allowed));
	if (CPU_COUNT(&allowed) < 2)
		skip_because("needs two CPUs");
	int seen[2];
	for (int nth = 0; nth < 2; nth++) {
		bind_to_nth(0, &allowed, nth);
		seen[nth] = processor_throughout();
		assert_int_not_equal(seen[nth], 255);
		pthread_t thread;
		assert_int_equal(
			pthread_create(&thread, NULL, check_processor, (void *)(intptr_t)seen[nth]),
			0);
		pthread_join(thread, NULL);
		pid_t child = fork_child();
		if (!child)
			_exit(execl("/proc/self/exe", "scheduling", "--processor", NULL));
		assert_exits(child, seen[nth]);
	}
	assert_int_not_equal(seen[0], seen[1]);
	int go[2];
	assert_ok(pipe(go));
	pid_t child = fork_child();
	if (!child)
		_exit(read(go[0], &(char){ 0 }, 1) == 1 ? processor_throughout() : 255);
	bind_to_nth(child, &allowed, 0);
	assert_ok(write(go[1], "", 1));
	assert_exits(child, seen[0]);
}

static long cpu_ms(pid_t pid)
{
	clockid_t clock;
	struct timespec used;
	assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
	assert_ok(clock_gettime(clock, &used));
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static pid_t start_spinner(bool is_idle)
{
	pid_t child = fork_child();
	if (child)
		return child;
	if (is_idle)
		assert_ok(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 }));
	_exit(execl("/proc/self/exe", "scheduling", "--spin", NULL));
}

// The weights are 3 and at least 15, and both wait for one CPU, however loaded that is.
IN_CHILD(an_idle_program_yields_to_another)
{
	cpu_set_t allowed;
	int status;
	assert_ok(sched_getaffinity(0, sizeof allowed, &allowed));
	pid_t both[] = { start_spinner(true), start_spinner(false) };
	for (int i = 0; i < 2; i++) {
		assert_ok(waitpid(both[i], &status, WUNTRACED));
		bind_to_nth(both[i], &allowed, 0);
	}
	long idle = cpu_ms(both[0]), other = cpu_ms(both[1]);
	for (int i = 0; i < 2; i++)
		assert_ok(kill(both[i], SIGCONT));
	while (cpu_ms(both[1]) - other < 100)
		sleep_ms(10);
	idle = cpu_ms(both[0]) - idle;
	other = cpu_ms(both[1]) - other;
	for (int i = 0; i < 2; i++)
		assert_ok(kill(both[i], SIGKILL));
	assert_in_range(idle, 0, other / 2);
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "--processor"))
		return processor_throughout();
	if (argc > 1 && !strcmp(argv[1], "--spin"))
		for (alarm(300), raise(SIGSTOP);;)
			continue;
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(affinity_binds_threads_and_programs),
		cmocka_unit_test(an_idle_program_yields_to_another),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
