// execve: programs, scripts, and what survives.

#include <elf.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define SELF "/proc/self/exe"

enum { CLOSED_FD = 40, KEPT_FD = 41, NOBODY = 65534 };

// This program, run again.
static int check_what_survived(void)
{
	sigset_t blocked;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	bool right = fcntl(CLOSED_FD, F_GETFD) < 0 && fcntl(KEPT_FD, F_GETFD) == 0 &&
		     signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN &&
		     sigismember(&blocked, SIGHUP) && gettid() == getpid() &&
		     !strcmp(getenv("ONLY") ?: "", "one") &&
		     !strcmp((char *)getauxval(AT_EXECFN), SELF);
	return right ? 42 : 1;
}

static void *run_self(void *unused)
{
	execle(SELF, "self", "again", NULL, (char *[]){ "ONLY=one", NULL });
	_exit(2);
}

static void exec_from_a_thread(void)
{
	sigset_t hang_up;
	sigemptyset(&hang_up);
	sigaddset(&hang_up, SIGHUP);
	assert_ok(sigprocmask(SIG_BLOCK, &hang_up, NULL));
	signal(SIGUSR1, _exit);
	signal(SIGUSR2, SIG_IGN);
	assert_ok(dup3(2, CLOSED_FD, O_CLOEXEC));
	assert_ok(dup2(2, KEPT_FD));
	pthread_t thread;
	pthread_create(&thread, NULL, run_self, NULL);
	pause();
}

static void a_thread_that_execs_becomes_the_process(void **state)
{
	assert_exits(start_child(exec_from_a_thread), 42);
}

static void write_program(const char *path, const void *bytes, size_t len)
{
	unlink(path);
	int fd = (int)assert_ok(open(path, O_CREAT | O_WRONLY, 0755));
	assert_int_equal(write(fd, bytes, len), len);
	assert_ok(close(fd));
}

static void write_script(const char *path, const char *text)
{
	write_program(path, text, strlen(text));
}

// Gives the program's output, or "" after asserting that exec fails with `error`.
static const char *run(const char *path, int error)
{
	pid_t child = fork_child();
	if (child == 0) {
		assert_ok(dup2(open("out", O_CREAT | O_TRUNC | O_WRONLY, 0644), 1));
		execl(path, "ignored", "last", NULL);
		_exit(errno);
	}
	assert_exits(child, error);
	return read_file("out");
}

static void a_script_line_has_one_argument(void **state)
{
	write_script("plain", "#!/bin/echo");
	assert_string_equal(run("./plain", 0), "./plain last\n");
	write_script("spaced", "#! \t/bin/echo  a  b \t\nrest");
	assert_string_equal(run("./spaced", 0), "a  b ./spaced last\n");
	write_script("nested", "#!./spaced c\n");
	assert_string_equal(run("./nested", 0), "a  b ./spaced c ./nested last\n");
}

static void bad_programs_are_refused(void **state)
{
	write_script("loop", "#!./loop\n");
	run("./loop", ELOOP);
	write_script("windows", "#!/bin/sh\r\n");
	run("./windows", ENOENT);
	write_script("empty", "#!\n");
	run("./empty", ENOEXEC);
	write_script("text", "echo\n");
	run("./text", ENOEXEC);
	int writer = (int)assert_ok(open("text", O_WRONLY));
	run("./text", ETXTBSY);
	assert_ok(close(writer));
	assert_ok(chmod("text", 0644));
	run("./text", EACCES);
	run(".", EACCES);
	assert_errno(syscall(SYS_execve, SELF, 8, NULL), EFAULT);
	static char huge[200 << 10];
	memset(huge, 'x', sizeof huge - 1);
	assert_errno(execl(SELF, huge, NULL), E2BIG);
}

// Only shared memory passes the word, so no syscall of the writer's need come in between.
static void a_file_is_not_busy_once_its_writer_has_closed_it(void **state)
{
	enum { ROUNDS = 2000 };
	write_script("text", "echo\n");
	_Atomic int *turn =
		mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(turn, MAP_FAILED);
	pid_t writer = (pid_t)assert_ok(fork());
	int busy = 0;
	for (int round = 0; round < ROUNDS; round++) {
		while (*turn != !!writer)
			sched_yield();
		if (writer)
			busy += execl("./text", "text", NULL) < 0 && errno != ENOEXEC;
		else
			close(open("text", O_WRONLY));
		*turn = !writer;
	}
	if (!writer)
		_exit(0);
	assert_ok(waitpid(writer, NULL, 0));
	assert_int_equal(busy, 0);
}

struct tiny_program {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	unsigned char code[16];
	unsigned char beyond; // in the file, but in the bss once loaded
};

static struct tiny_program tiny(int type)
{
	uint64_t base = type == ET_EXEC ? 0x400000 : 0;
	return (struct tiny_program){
		{ "\177ELF\2\1\1", type, EM_X86_64, 1, base + offsetof(struct tiny_program, code),
		  sizeof(Elf64_Ehdr), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 1 },
		{ PT_LOAD, PF_R | PF_W | PF_X, 0, base, base, offsetof(struct tiny_program, beyond),
		  0x2000, 0x1000 },
		// exit(beyond)
		{ 0x0f, 0xb6, 0x3d, 9, 0, 0, 0, 0xb8, 60, 0, 0, 0, 0x0f, 0x05 },
		.beyond = 99,
	};
}

static void static_programs_load_with_a_clean_bss(void **state)
{
	for (int type = ET_EXEC; type <= ET_DYN; type++) {
		struct tiny_program program = tiny(type);
		write_program("tiny", &program, sizeof program);
		run("./tiny", 0);
		write_program("tiny", &program, sizeof program.header + 10);
		pid_t child = fork_child();
		if (child == 0)
			_exit(execl("./tiny", "tiny", NULL) < 0 &&
			      (errno == ENOEXEC || errno == EIO));
		assert_exits(child, 1);
		program.header.e_machine = EM_ARM;
		write_program("tiny", &program, sizeof program);
		run("./tiny", ENOEXEC);
	}
}

static void segment_with_no_file_bytes_is_writable(void **state)
{
	struct two_segments {
		Elf64_Ehdr header;
		Elf64_Phdr text, bss;
		unsigned char code[24];
	} program = {
		tiny(ET_EXEC).header,
		{ PT_LOAD, PF_R | PF_X, 0, 0x400000, 0, sizeof program, sizeof program, 0x1000 },
		{ PT_LOAD, PF_R | PF_W, 0x120, 0x401120, 0, 0, 8, 0x1000 },
		// exit(*(char *)0x401120 = 0)
		{ 0x31, 0xff, 0x40, 0x88, 0x3c, 0x25, 0x20, 0x11, 0x40, 0, 0xb8, 60, 0, 0, 0, 0x0f,
		  0x05 },
	};
	program.header.e_entry = 0x400000 + offsetof(struct two_segments, code);
	program.header.e_phnum = 2;
	write_program("tiny", &program, sizeof program);
	run("./tiny", 0);
}

static void an_unreadable_interpreter_hides_the_programs_memory(void **state)
{
	struct interpreted {
		Elf64_Ehdr header;
		Elf64_Phdr interpreter, segment;
		char path[8];
	} program = {
		tiny(ET_EXEC).header,
		{ PT_INTERP, PF_R, offsetof(struct interpreted, path), .p_filesz = 8 },
		{ PT_LOAD, PF_R, 0, 0x400000, 0, sizeof program, sizeof program, 0x1000 },
		"./tiny",
	};
	program.header.e_phnum = 2;
	struct tiny_program interpreter = tiny(ET_DYN);
	// exit(prctl(PR_GET_DUMPABLE))
	memcpy(interpreter.code, "\x6a\3\x5f\xb8\x9d\0\0\0\x0f\5\x97\x6a\x3c\x58\x0f\5", 16);
	write_program("program", &program, sizeof program);
	write_program("tiny", &interpreter, sizeof interpreter);
	assert_ok(chmod(".", 0755) | chmod("program", 0755));
	for (int is_readable = 0; is_readable <= 1; is_readable++) {
		assert_ok(chmod("tiny", is_readable ? 0555 : 0111));
		pid_t child = fork_child();
		if (child == 0) {
			assert_ok(getuid() ? 0 : setuid(NOBODY));
			_exit(execl("./program", "program", NULL));
		}
		assert_int_equal(wait_status_of(child) == 1 << 8, is_readable);
	}
}

static void a_segment_beyond_the_file_ends_the_process(void **state)
{
	skip_on_linux_before("6.12", "run such a program");
	struct tiny_program program = tiny(ET_EXEC);
	program.segment.p_filesz += 0x1000;
	write_program("tiny", &program, sizeof program);
	pid_t child = fork_child();
	if (child == 0)
		_exit(execl("./tiny", "tiny", NULL));
	int status;
	assert_ok(waitpid(child, &status, 0));
	assert_int_equal(status & 0x7f, SIGSEGV);
}

#define OLD_PAGE ((volatile char *)0x10000000)

static void exit_with_success(int signal)
{
	_exit(0);
}

// This program, run again.
static int check_that_nothing_is_left(void)
{
	uint16_t control_word, segment;
	__asm__("fnstcw %0; mov %%es, %1" : "=m"(control_word), "=r"(segment));
	if (control_word != 0x37f || segment || __builtin_ia32_stmxcsr() != 0x1f80)
		return 1;
	signal(SIGSEGV, exit_with_success);
	return 2 + *OLD_PAGE;
}

static void exec_with_odd_state(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	assert_ptr_equal(mmap((void *)OLD_PAGE, 1, PROT_READ, flags, -1, 0), OLD_PAGE);
	__asm__ volatile("fldcw %0; mov %%ss, %%eax; mov %%eax, %%es"
			 :
			 : "m"((uint16_t){ 0xf7f })
			 : "eax");
	__builtin_ia32_ldmxcsr(0x7f80);
	execl(SELF, "self", "afresh", NULL);
}

static void no_register_or_mapping_outlives_an_exec(void **state)
{
	assert_exits(start_child(exec_with_odd_state), 0);
}

static void a_descriptor_can_be_run(void **state)
{
	write_script("script", "#!/bin/true\n");
	pid_t child = fork_child();
	if (child == 0) {
		char *argv[] = { "true", NULL };
		assert_errno(execveat(open("script", O_RDONLY | O_CLOEXEC), "", argv, argv + 1,
				      AT_EMPTY_PATH),
			     ENOENT);
		execveat(open("/bin/true", O_PATH | O_CLOEXEC), "", argv, argv + 1, AT_EMPTY_PATH);
		_exit(1);
	}
	assert_exits(child, 0);
}

// Or a child could send any signal to the set-uid program that its parent has become.
static void after_exec_a_childs_exit_signal_is_sigchld(void **state)
{
	pid_t parent = fork_child();
	if (parent == 0) {
		int ends[2];
		char byte;
		assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
		if (assert_ok(syscall(SYS_clone, SIGUSR1, 0, 0, 0, 0)) == 0)
			_exit(read(ends[1], &byte, 1) != 1);
		assert_ok(close(ends[1]));
		assert_ok(dup2(ends[0], 0));
		execl("/bin/sh", "sh", "-c", "echo >&0; cat; sleep 0.1", NULL);
		_exit(1);
	}
	assert_exits(parent, 0);
}

static void *filter_all_threads_after(void *microseconds)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	usleep((useconds_t)(uintptr_t)microseconds);
	syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		&(struct sock_fprog){ 1, &allow });
	return NULL;
}

static void no_filter_gets_into_a_set_uid_program_during_exec(void **state)
{
	skip_unless_root();
	int self = (int)assert_ok(open(SELF, O_RDONLY));
	int copy = (int)assert_ok(open("set-uid", O_CREAT | O_WRONLY, 0700));
	assert_ok(sendfile(copy, self, NULL, INT32_MAX));
	assert_ok(fchmod(copy, S_ISUID | 0755) | close(copy) | close(self));
	int program = (int)assert_ok(open("set-uid", O_PATH));
	for (uintptr_t delay = 0; delay < 1000; delay += 20) {
		pid_t child = fork_child();
		if (child == 0) {
			pthread_t thread;
			char *argv[] = { "self", "filtered-root", NULL };
			assert_ok(setuid(NOBODY));
			pthread_create(&thread, NULL, filter_all_threads_after, (void *)delay);
			execveat(program, "", argv, argv + 2, AT_EMPTY_PATH);
			_exit(2);
		}
		assert_exits(child, 0);
	}
	assert_ok(close(program));
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "filtered-root"))
		return geteuid() == 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
	if (argc == 2 && !strcmp(argv[1], "again"))
		return check_what_survived();
	if (argc == 2 && !strcmp(argv[1], "afresh"))
		return check_that_nothing_is_left();
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_thread_that_execs_becomes_the_process),
		TEST_IN_TMP(a_script_line_has_one_argument),
		TEST_ON_EACH_FS(bad_programs_are_refused),
		TEST_ON_EACH_FS(a_file_is_not_busy_once_its_writer_has_closed_it),
		TEST_ON_EACH_FS(static_programs_load_with_a_clean_bss),
		TEST_ON_EACH_FS(segment_with_no_file_bytes_is_writable),
		TEST_IN_TMP(an_unreadable_interpreter_hides_the_programs_memory),
		TEST_IN_TMP(a_segment_beyond_the_file_ends_the_process),
		cmocka_unit_test(no_register_or_mapping_outlives_an_exec),
		TEST_IN_TMP(a_descriptor_can_be_run),
		cmocka_unit_test(after_exec_a_childs_exit_signal_is_sigchld),
		TEST_ON_(no_filter_gets_into_a_set_uid_program_during_exec, overlay),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
