// Reads programs from stdin and writes a trace of each to stdout; a NUL ends both. A program starts
// with a line that gives the watchdog's patience in milliseconds, and whether to name the objects
// of its calls.
//
// Each runs as pid 2 of new namespaces, chrooted in a directory of its own. It has capabilities
// only if the executor is told so, which tests/run-fuzz does only inside picket.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { DESCRIPTORS_MAX = 64, FIRST_PORT = 2000, LAST_PORT = 32000, TICKS_WHEN_STUCK = 40 };

struct shared *shared;
int first_port;

static bool privileged;

struct job {
	char directory[16];
	const char *text;
	long patience_ms;
};

void check_failed(const char *file, int line, const char *condition)
{
	dprintf(STDERR_FILENO, "executor: %s:%d: %s: %m\n", file, line, condition);
	_exit(1);
}

static void write_to(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	CHECK(write(fd, text, strlen(text)) >= 0);
	close(fd);
}

static void enter_user_namespace(void)
{
	char uids[32], gids[32];
	sprintf(uids, "1000 %u 1", geteuid());
	sprintf(gids, "1000 %u 1", getegid());
	CHECK(unshare(CLONE_NEWUSER) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	write_to("/proc/self/setgroups", "deny");
	write_to("/proc/self/uid_map", uids);
	write_to("/proc/self/gid_map", gids);
}

// Programs reach what lies outside their directory only through these.
static void open_landmarks(const char *own_path)
{
	const char *const landmarks[][2] = {
		{ "dev", "/dev" }, { "proc", "/proc" }, { "program", own_path }, { "top", "/" }
	};
	for (size_t i = 0; i < ARRAY_SIZE(landmarks) - !privileged; i++) {
		int fd = open(landmarks[i][1], O_PATH);
		*variable_named(landmarks[i][0]) = dup2(fd, DESCRIPTORS_MAX + (int)i);
		close(fd);
	}
	struct stat errors;
	if (fstat(STDERR_FILENO, &errors) == 0 && S_ISSOCK(errors.st_mode))
		host_socket = dup2(STDERR_FILENO, DESCRIPTORS_MAX + (int)ARRAY_SIZE(landmarks));
}

static void set_limits(void)
{
	static const struct {
		int resource;
		rlim_t most, lifted;
	} limits[] = {
		{ RLIMIT_AS, 256 << 20 },
		{ RLIMIT_CORE, 0 },
		{ RLIMIT_FSIZE, FILE_SIZE_MAX },
		{ RLIMIT_NOFILE, DESCRIPTORS_MAX },
		{ RLIMIT_MEMLOCK, 4 * PAGE, 8 << 20 },
		{ RLIMIT_NICE, 0 },
		{ RLIMIT_RTPRIO, 0 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		struct rlimit limit;
		CHECK(getrlimit(limits[i].resource, &limit) == 0);
		limit = (struct rlimit){ limits[i].most, MAX(limits[i].most, MIN(limits[i].lifted,
										 limit.rlim_max)) };
		CHECK(setrlimit(limits[i].resource, &limit) == 0);
	}
}

static _Noreturn void become_program(const struct job *job)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	uint32_t kept = isolate(job->text);
	struct __user_cap_data_struct capabilities[2] = { { kept, kept } };
	CHECK(privileged || syscall(SYS_capset, &header, capabilities) == 0);
	CALL(rt_sigprocmask, SIG_SETMASK, (long)&(uint64_t){ 0 }, 0, sizeof(uint64_t));
	close_range(0, STDERR_FILENO, 0);
	program_run(job->text);
}

// Interrupts calls that sleep. Gives the program's wait status, or -1 if it makes no progress.
static int watch(const struct job *job, pid_t program, const sigset_t *child)
{
	struct timespec patience = { 0, job->patience_ms * 1000000 };
	for (unsigned seen = 0, ticks = 0; ticks < TICKS_WHEN_STUCK;) {
		int status;
		if (sigtimedwait(child, NULL, &patience) > 0) {
			if (waitpid(program, &status, WNOHANG | WUNTRACED | __WALL) > 0)
				return status;
			continue;
		}
		ticks = seen == shared->calls_made ? ticks + 1 : 0;
		seen = shared->calls_made;
		for (unsigned i = 0; ticks && i <= shared->tasks_started; i++)
			CALL(tkill, program + i, WATCHDOG);
	}
	return -1;
}

// As pid 1, whose exit ends whatever the program leaves running.
static int run_init(void *argument)
{
	const struct job *job = argument;
	sigset_t all, child;
	sigfillset(&all);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_SETMASK, &all, NULL);
	CHECK(setsid() == 1);
	if (chdir(job->directory) < 0 || chroot(".") < 0)
		return 1;
	pid_t program = (pid_t)CALL(fork);
	if (program == 0)
		become_program(job);
	struct note note = { 0 };
	note_add(&note, "status %#x", program < 0 ? program : watch(job, program, &child));
	note_send(&note, PROGRAM_MAX);
	return 0;
}

static void run_job(struct job *job, unsigned number)
{
	static _Alignas(16) char stack[1 << 18];
	sprintf(job->directory, "%u", number);
	program_directory = job->directory;
	first_port = FIRST_PORT + number * PORTS % (LAST_PORT - FIRST_PORT);
	shared->calls_made = shared->tasks_started = shared->racing = shared->object_count = 0;
	shared->trace_len = 0;
	tree_plant(job->directory);
	int flags = CLONE_VM | CLONE_NEWPID | CLONE_NEWIPC | SIGCHLD;
	flags |= privileged ? CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS : 0;
	pid_t init = clone(run_init, stack + sizeof stack, flags, job);
	CHECK(init > 0 && TEMP_FAILURE_RETRY(waitpid(init, NULL, 0)) == init);
	if (!privileged)
		tree_show(AT_FDCWD, job->directory, "");
}

static void serve(void)
{
	static char input[PROGRAM_MAX];
	size_t len = 0;
	for (unsigned number = 0;; number++) {
		while (!memchr(input, '\0', len)) {
			ssize_t got = read(STDIN_FILENO, input + len, sizeof input - len);
			if (got <= 0)
				return;
			len += (size_t)got;
		}
		char *rest;
		struct job job = { .patience_ms = strtol(input, &rest, 10) };
		naming_objects = strtol(rest, &rest, 10);
		job.text = rest + 1;
		run_job(&job, number);

		size_t traced = strnlen(shared->trace,
					MIN((size_t)shared->trace_len, sizeof shared->trace));
		struct iovec reply[] = { { shared->trace, traced }, { "", 1 } };
		CHECK(writev(STDOUT_FILENO, reply, ARRAY_SIZE(reply)) == (ssize_t)traced + 1);
		size_t used = strlen(input) + 1;
		memmove(input, input + used, len -= used);
	}
}

// `in DIRECTORY` runs programs there, and `privileged DIRECTORY` leaves them root's capabilities.
// `plant COUNT` only makes the directories of that many, and `host COMMAND...` is for host.c. With
// any other arguments, as when a program runs it, it does nothing.
int main(int argc, char **argv)
{
	umask(022);
	if (argc > 2 && !strcmp(argv[1], "host"))
		return host_serve(argv + 2);
	if (argc == 3 && !strcmp(argv[1], "plant"))
		for (long number = strtol(argv[2], NULL, 10); number--;) {
			char name[24];
			sprintf(name, "%ld", number);
			tree_plant(name);
		}
	privileged = argc == 3 && !strcmp(argv[1], "privileged");
	if (argc != 3 || (!privileged && strcmp(argv[1], "in")))
		return 0;
	struct stat home;
	CHECK(chdir(argv[2]) == 0 && stat(".", &home) == 0);
	home_device = home.st_dev;
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	CHECK(shared != MAP_FAILED);
	if (!privileged)
		enter_user_namespace();
	open_landmarks(argv[0]);
	set_limits();
	program_prepare();
	serve();
	return 0;
}
