// Core files.
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/procfs.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L
#define GIB (1L << 30)

// Mapped by the parent, and written only by the child.
static char *memory;

static void map_memory(long len)
{
	memory = mmap(NULL, len, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	assert_ptr_not_equal(memory, MAP_FAILED);
}

// Gives the wait status of a child that runs `prepare` and then faults.
static int crash(rlim_t limit, void (*prepare)(void))
{
	struct rlimit core;
	getrlimit(RLIMIT_CORE, &core);
	if (strcmp(read_file("/proc/sys/kernel/core_pattern"), "core\n") != 0 ||
	    *read_file("/proc/sys/kernel/core_uses_pid") != '0' || core.rlim_max != RLIM_INFINITY)
		skip_because("cores are not plain files here");
	pid_t child = fork_child();
	if (!child) {
		assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){ limit, RLIM_INFINITY }));
		prepare();
		*(volatile char *)PAGE = 1;
		_exit(1);
	}
	return wait_status_of(child);
}

static Elf64_Phdr segment_of(int core, unsigned type, const void *address)
{
	Elf64_Ehdr header;
	assert_int_equal(pread(core, &header, sizeof header, 0), sizeof header);
	assert_int_equal(header.e_type, ET_CORE);
	for (size_t i = 0; i < header.e_phnum; i++) {
		Elf64_Phdr s;
		assert_int_equal(pread(core, &s, sizeof s, header.e_phoff + i * sizeof s),
				 sizeof s);
		if (s.p_type == type && (!address || (uintptr_t)address - s.p_vaddr < s.p_memsz))
			return s;
	}
	fail();
	return (Elf64_Phdr){ 0 };
}

// -1 if the file leaves it out.
static int byte_at(int core, const char *address)
{
	Elf64_Phdr s = segment_of(core, PT_LOAD, address);
	uint64_t offset = (uintptr_t)address - s.p_vaddr;
	char byte;
	return offset < s.p_filesz && pread(core, &byte, 1, s.p_offset + offset) == 1 ? byte : -1;
}

// Gives how many there are, and copies the first.
static int find_notes(int core, unsigned type, void *first, size_t size)
{
	Elf64_Phdr s = segment_of(core, PT_NOTE, NULL);
	int count = 0;
	for (uint64_t at = s.p_offset; at < s.p_offset + s.p_filesz;) {
		Elf64_Nhdr note;
		assert_int_equal(pread(core, &note, sizeof note, at), sizeof note);
		at += sizeof note + (note.n_namesz + 3) / 4 * 4;
		if (note.n_type == type && !count++)
			assert_int_equal(pread(core, first, size, at), size);
		at += (note.n_descsz + 3) / 4 * 4;
	}
	return count;
}

static pthread_barrier_t started;

static void *spin_or_sleep(void *spins)
{
	pthread_barrier_wait(&started);
	for (;;)
		if (!spins)
			pthread_barrier_wait(&started);
	return NULL;
}

static void start_threads(void)
{
	*memory = 42;
	pthread_barrier_init(&started, NULL, 3);
	for (long spins = 0; spins < 2; spins++)
		assert_int_equal(
			pthread_create(&(pthread_t){ 0 }, NULL, spin_or_sleep, (void *)spins), 0);
	pthread_barrier_wait(&started);
}

static void a_core_has_the_threads_the_signal_and_the_memory(void **state)
{
	map_memory(PAGE);
	assert_int_equal(crash(RLIM_INFINITY, start_threads), SIGSEGV | WCOREFLAG);
	int core = assert_ok(open("core", O_RDONLY));
	struct elf_prstatus status;
	siginfo_t info;
	uint64_t words[2];
	assert_int_equal(find_notes(core, NT_PRSTATUS, &status, sizeof status), 3);
	assert_int_equal(status.pr_cursig, SIGSEGV);
	assert_int_equal(status.pr_ppid, getpid());
	assert_int_equal(find_notes(core, NT_PRFPREG, words, 0), 3);
	assert_int_equal(find_notes(core, NT_SIGINFO, &info, sizeof info), 1);
	assert_ptr_equal(info.si_addr, PAGE);
	assert_int_equal(find_notes(core, NT_AUXV, words, 0), 1);
	assert_int_equal(find_notes(core, NT_FILE, words, sizeof words), 1);
	assert_true(words[0] > 0 && words[1] == PAGE);
	assert_int_equal(byte_at(core, memory), 42);
	struct stat file;
	assert_ok(fstat(core, &file));
	assert_int_equal(file.st_mode & 0177, 0);
	close(core);
}

static void touch_sparsely(void)
{
	memory[0] = 1;
	memory[3 * GIB] = 2;
	memory[5 * GIB] = 3;
	memory[6 * GIB] = 4;
	assert_ok(madvise(memory + 5 * GIB, PAGE, MADV_DONTDUMP));
	assert_ok(mprotect(memory + 6 * GIB, PAGE, PROT_NONE));
}

static void untouched_memory_takes_no_room(void **state)
{
	map_memory(8 * GIB);
	assert_int_equal(crash(RLIM_INFINITY, touch_sparsely), SIGSEGV | WCOREFLAG);
	int core = assert_ok(open("core", O_RDONLY));
	assert_int_equal(byte_at(core, memory + 3 * GIB), 2);
	assert_int_equal(byte_at(core, memory + 2 * GIB), 0);
	assert_int_equal(byte_at(core, memory + 5 * GIB), -1);
	assert_int_equal(byte_at(core, memory + 6 * GIB), 4);
	struct stat file;
	assert_ok(fstat(core, &file));
	assert_true(file.st_blocks * 512 < 64 << 20);
	close(core);
	munmap(memory, 8 * GIB);
}

static void do_nothing(void)
{
}

static void refuse_to_dump(void)
{
	assert_ok(prctl(PR_SET_DUMPABLE, 0));
}

static void there_is_no_core_without_a_limit_or_leave(void **state)
{
	assert_int_equal(crash(0, do_nothing), SIGSEGV);
	assert_int_equal(crash(RLIM_INFINITY, refuse_to_dump), SIGSEGV);
	assert_errno(access("core", F_OK), ENOENT);
	assert_ok(mkdir("core", 0700));
	assert_int_equal(crash(RLIM_INFINITY, do_nothing), SIGSEGV);
}

static void fill_memory(void)
{
	memset(memory, 1, 1024 * PAGE);
}

static void the_limit_cuts_a_core_short(void **state)
{
	map_memory(1024 * PAGE);
	assert_int_equal(crash(64 * PAGE, fill_memory), SIGSEGV | WCOREFLAG);
	struct stat file;
	assert_ok(stat("core", &file));
	assert_in_range(file.st_blocks * 512, 1, 128 * PAGE);
}

static void filter_all_out(void)
{
	*memory = 1;
	assert_string_equal(read_file("/proc/self/coredump_filter"), "00000033\n");
	write_file("/proc/self/coredump_filter", "0x0");
}

static void the_filter_leaves_memory_out(void **state)
{
	map_memory(PAGE);
	assert_ok(symlink("elsewhere", "core"));
	assert_int_equal(crash(RLIM_INFINITY, filter_all_out), SIGSEGV | WCOREFLAG);
	assert_errno(access("elsewhere", F_OK), ENOENT);
	int core = assert_ok(open("core", O_RDONLY));
	assert_int_equal(byte_at(core, memory), -1);
	close(core);
}

static void a_signal_from_outside_dumps_too(void **state)
{
	crash(0, do_nothing);
	int ready[2];
	assert_ok(pipe(ready));
	pid_t child = fork_child();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
		signal(SIGQUIT, SIG_DFL);
		for (close(ready[1]);;)
			pause();
	}
	close(ready[1]);
	assert_int_equal(read(ready[0], &(char){ 0 }, 1), 0);
	kill(child, SIGQUIT);
	siginfo_t info;
	assert_ok(waitid(P_PID, child, &info, WEXITED));
	assert_int_equal(info.si_code, CLD_DUMPED);
	assert_int_equal(info.si_status, SIGQUIT);
	close(ready[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(a_core_has_the_threads_the_signal_and_the_memory),
		TEST_IN_TMP(untouched_memory_takes_no_room),
		TEST_IN_TMP(there_is_no_core_without_a_limit_or_leave),
		TEST_IN_TMP(the_limit_cuts_a_core_short),
		TEST_IN_TMP(the_filter_leaves_memory_out),
		TEST_IN_TMP(a_signal_from_outside_dumps_too),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
