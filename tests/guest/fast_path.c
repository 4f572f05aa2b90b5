// A syscall looks the same whether it traps, runs through a patched site, or is answered in the
// stub.

#include <asm/prctl.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/in_child.h"

// Enough for any site to be patched.
enum { HOT = 200, PAGE = 4096, CARRY_AND_DIRECTION = 0x401 };
enum { TRAMPOLINE_DISTANCE = 0x3d4800 };

// Ends as glibc's sites do, which is what lets it be patched.
static const unsigned char site[] = {
	0x48, 0x89, 0xf8,		    // mov %rdi, %rax
	0x0f, 0x05,			    // syscall
	0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff, // cmp $-4096, %rax
	0xc3,				    // ret
};

// Gives a page of code with free room above it.
static unsigned char *map_site(void)
{
	size_t room = 8 << 20;
	unsigned char *code =
		mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(munmap(code + PAGE, room - PAGE));
	memcpy(code, site, sizeof site);
	assert_ok(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
	return code;
}

static void heat(const unsigned char *code)
{
	for (int i = 0; i < HOT; i++)
		assert_int_equal(((long (*)(long))code)(SYS_getpid), getpid());
}

static void check_registers(long nr, long expected)
{
	long result = nr, flags, red_zone, vector = 77, rcx, r11, after;
	register long r8 __asm__("r8") = 8, r9 __asm__("r9") = 9, r10 __asm__("r10") = 10;
	long rdi = 1, rsi = 2, rdx = 3;
	// The move after the call is what the patch jumps by.
	__asm__ volatile(
		"sub $256, %%rsp; movq $42, -8(%%rsp); movq %[vector], %%xmm5; stc; std; syscall\n"
		"1: .byte 0x48, 0x89, 0xc0; mov -8(%%rsp), %[red_zone]; pushfq; pop %[flags]; cld\n"
		"movq %%xmm5, %[vector]; mov %%r11, %[r11]; lea 1b(%%rip), %[after]; add $256, "
		"%%rsp"
		: "+a"(result), "=c"(rcx), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r8), "+r"(r9),
		  "+r"(r10), [vector] "+r"(vector), [flags] "=&r"(flags),
		  [red_zone] "=&r"(red_zone), [r11] "=&r"(r11), [after] "=&r"(after)
		:
		: "r11", "xmm5", "cc", "memory");
	bool kept = rdi == 1 && rsi == 2 && rdx == 3 && r8 == 8 && r9 == 9 && r10 == 10;
	assert_true(kept);
	assert_int_equal(result, expected);
	assert_int_equal(flags & CARRY_AND_DIRECTION, CARRY_AND_DIRECTION);
	assert_int_equal(r11, flags);
	assert_int_equal(rcx, after);
	assert_int_equal(red_zone, 42);
	assert_int_equal(vector, 77);
}

IN_CHILD(a_call_keeps_registers_flags_and_the_red_zone)
{
	for (int i = 0; i < HOT; i++) {
		check_registers(SYS_getpid, getpid());
		check_registers(SYS_getpgrp, getpgrp());
	}
}

IN_CHILD(ids_follow_forks_and_reparenting)
{
	pid_t parent = getpid();
	for (int i = 0; i < HOT; i++)
		assert_int_not_equal(getppid(), getpid());
	int verdict[2];
	assert_ok(pipe(verdict));
	pid_t child = fork_child();
	if (child == 0) {
		assert_int_equal(getppid(), parent);
		pid_t middle = getpid();
		if (fork_child() == 0) {
			while (getppid() == middle)
				sleep_ms(1);
			assert_ok(write(verdict[1], "y", 1));
		}
		_exit(0);
	}
	char byte;
	assert_exits(child, 0);
	assert_int_equal(read(verdict[0], &byte, 1), 1);
}

IN_CHILD(the_gs_base_belongs_to_the_program)
{
	static long cell = 1234;
	long base = 1, seen;
	for (int i = 0; i < HOT; i++)
		assert_ok(syscall(SYS_arch_prctl, ARCH_GET_GS, &base));
	assert_int_equal(base, 0);
	assert_ok(syscall(SYS_arch_prctl, ARCH_SET_GS, &cell));
	signal(SIGUSR1, (void (*)(int))(void (*)(void))getpid);
	for (int i = 0; i < HOT; i++) {
		check_registers(SYS_getpid, getpid());
		assert_ok(raise(SIGUSR1));
		__asm__ volatile("mov %%gs:0, %0" : "=r"(seen));
		assert_int_equal(seen, cell);
	}
	assert_ok(syscall(SYS_arch_prctl, ARCH_GET_GS, &base));
	assert_ptr_equal(base, &cell);
}

IN_CHILD(code_that_becomes_writable_has_its_own_bytes)
{
	unsigned char *code = map_site();
	heat(code);
	assert_ok(mprotect(code, PAGE, PROT_READ | PROT_WRITE));
	assert_memory_equal(code, site, sizeof site);
}

IN_CHILD(hot_code_can_be_moved)
{
	unsigned char *code = map_site(), *elsewhere = map_site();
	heat(code);
	assert_ptr_equal(mremap(code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere),
			 elsewhere);
	heat(elsewhere);
}

static void assert_syscalls_read_the_site(unsigned char *code)
{
	unsigned char got[sizeof site];
	int memory = (int)assert_ok(open("/proc/self/mem", O_RDONLY)), ends[2];
	int file = (int)assert_ok(memfd_create("copy", 0));
	assert_ok(pipe(ends));
	for (int i = 0; i < HOT; i++) {
		// Some pieces hold only one byte of the instruction.
		size_t from = i % 2 ? 4 : 0, len = i % 3 ? sizeof site - from : 4;
		assert_int_equal(pread(memory, got, len, (off_t)(code + from)), len);
		assert_memory_equal(got, site + from, len);
		struct iovec here = { got, len }, there = { code + from, len };
		assert_int_equal(process_vm_readv(getpid(), &here, 1, &there, 1, 0), len);
		assert_memory_equal(got, site + from, len);
		assert_int_equal(write(ends[1], code + from, len), len);
		assert_int_equal(read(ends[0], got, len), len);
		assert_memory_equal(got, site + from, len);
		off_t at = assert_ok(lseek(file, 0, SEEK_CUR));
		assert_int_equal(write(file, code + from, len), len);
		assert_int_equal(pread(file, got, len, at), len);
		assert_memory_equal(got, site + from, len);
	}
}

IN_CHILD(syscalls_read_hot_code_as_it_was_written)
{
	unsigned char *code = map_site();
	heat(code);
	assert_syscalls_read_the_site(code);
	pid_t child = fork_child();
	if (child == 0) {
		assert_syscalls_read_the_site(code);
		_exit(0);
	}
	assert_exits(child, 0);
}

// As programs do that move their code to huge pages.
IN_CHILD(a_copy_of_hot_code_can_take_its_place)
{
	// A second site lies just before the first, and would have the same place for its jump.
	enum { FIRST = 16 };
	static const unsigned char give_seven[] = { 0x6a, 7, 0x58, 0xc3 }; // push, pop %rax, ret
	unsigned char *code = map_site(), copy[PAGE];
	assert_ok(mprotect(code, PAGE, PROT_READ | PROT_WRITE));
	memcpy(code + sizeof site - 1, give_seven, sizeof give_seven);
	memcpy(code + FIRST, site, sizeof site);
	assert_ok(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
	heat(code + FIRST);
	memcpy(copy, code, PAGE);
	assert_ok(munmap(code, PAGE));
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	assert_ptr_equal(mmap(code, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0), code);
	memcpy(code, copy, PAGE);
	assert_ok(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
	for (int i = 0; i < HOT; i++)
		assert_int_equal(((long (*)(long))code)(SYS_getpid), 7);
	heat(code + FIRST);
}

IN_CHILD(free_addresses_stay_free)
{
	unsigned char *code = map_site();
	heat(code);
	unsigned char *landing = code + (TRAMPOLINE_DISTANCE & -PAGE);
	assert_errno(mprotect(landing, PAGE, PROT_READ), ENOMEM);
	assert_ptr_equal(mmap(landing, PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
			 landing);
	memset(landing, 0xcc, PAGE);
	heat(code);
}

static atomic_int strange_pcs, interruptions;
static unsigned char *hot_code;

static void check_pc(int signal, siginfo_t *info, void *context)
{
	unsigned long pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	extern char __executable_start, etext; // NOLINT(bugprone-reserved-identifier)
	strange_pcs += pc - (unsigned long)hot_code >= PAGE &&
		       (pc < (unsigned long)&__executable_start || pc >= (unsigned long)&etext);
	interruptions++;
}

IN_CHILD(signals_see_the_programs_own_pc)
{
	hot_code = map_site();
	long pid = getpid(), group = getpgrp(), wrong = 0;
	assert_ok(sigaction(SIGALRM,
			    &(struct sigaction){ .sa_sigaction = check_pc, .sa_flags = SA_SIGINFO },
			    NULL));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL));
	int strange_before = strange_pcs;
	for (int i = 0, until = interruptions + 400; interruptions < until; i++)
		wrong += ((long (*)(long))hot_code)(i % 64 ? SYS_getpid : SYS_getpgrp) !=
			 (i % 64 ? pid : group);
	int strange = strange_pcs - strange_before;
	assert_int_equal(strange, 0);
	assert_int_equal(wrong, 0);
}

static void *call_often(void *code)
{
	for (int i = 0; i < 5 * HOT; i++)
		if (((long (*)(long))code)(SYS_gettid) != gettid())
			return code;
	return NULL;
}

IN_CHILD(a_site_is_patched_safely_under_other_threads)
{
	unsigned char *code = map_site();
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, call_often, code), 0);
	for (int i = 0; i < 4; i++) {
		void *failed;
		assert_int_equal(pthread_join(threads[i], &failed), 0);
		assert_null(failed);
	}
}

IN_CHILD(bad_pointers_give_efault_on_every_path)
{
	char *pages =
		mmap(NULL, 2L * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(pages, 'a', PAGE);
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_NONE));
	for (int i = 0; i < HOT; i++) {
		assert_errno(syscall(SYS_access, pages + PAGE - 10, F_OK), EFAULT);
		assert_errno(syscall(SYS_uname, pages + PAGE), EFAULT);
		assert_errno(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, pages + PAGE, 8), EFAULT);
		assert_errno(syscall(1000), ENOSYS);
	}
}

IN_CHILD(memory_beyond_its_file_gives_efault_also_as_a_site_is_patched)
{
	int fd = (int)assert_ok(memfd_create("short", 0));
	assert_ok(ftruncate(fd, 8));
	char *beyond = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, PAGE);
	for (int i = 0; i < HOT; i++)
		assert_errno(pread(fd, beyond, 8, 0), EFAULT);
}

IN_CHILD(memory_that_is_only_writable_can_be_sent)
{
	enum { LARGE = 16 * PAGE };
	int fd = (int)assert_ok(memfd_create("sink", 0));
	char *pages = mmap(NULL, LARGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_int_equal(write(fd, pages, LARGE), LARGE);
}

IN_CHILD(the_vdso_and_the_syscall_read_one_clock)
{
	assert_memory_equal((char *)getauxval(AT_SYSINFO_EHDR), "\177ELF", 4);
	long previous = 0;
	for (int i = 0; i < HOT; i++) {
		struct timespec now;
		assert_ok(i % 2 ? clock_gettime(CLOCK_MONOTONIC, &now)
				: syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now));
		assert_true(now.tv_sec * 1000000000 + now.tv_nsec >= previous);
		previous = now.tv_sec * 1000000000 + now.tv_nsec;
	}
}

IN_CHILD(a_vsyscall_is_served)
{
	long (*legacy_time)(long *) = (long (*)(long *))0xffffffffff600400;
	pid_t probe = fork_child();
	if (probe == 0)
		_exit(legacy_time(NULL) < 0);
	if ((wait_status_of(probe) & 0x7f) == SIGSEGV)
		skip_because("this host has no vsyscall page");
	assert_in_range(legacy_time(NULL), time(NULL) - 5, time(NULL) + 5);
	assert_errno(syscall(SYS_time, 1), EFAULT);
	if ((probe = fork_child()) == 0)
		_exit(legacy_time((long *)1) < 0);
	assert_killed(probe, SIGSEGV);
}

// Some pieces are prefetched to the slot, and the rest are too many or too large.
static void gathered_data_arrives_whole(void **state)
{
	static char sent[40000], received[sizeof sent];
	static const size_t layouts[][5] = {
		{ 1, 2, 3, 4, 5 }, { 0, 7, 0, 9, 0 }, { 20000, 3, 16000, 1, 1 }, { 16300, 99, 5 }
	};
	int ends[2];
	assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	for (size_t round = 0; round < HOT; round++) {
		struct iovec pieces[5];
		size_t total = 0;
		for (size_t i = 0; i < 5; total += pieces[i++].iov_len)
			pieces[i] = (struct iovec){ sent + total, layouts[round / 2 % 4][i] };
		for (size_t i = 0; i < total; i++)
			sent[i] = (char)(i * 7 + round);
		struct msghdr message = { .msg_iov = pieces, .msg_iovlen = 5 };
		assert_int_equal(round % 2 ? writev(ends[0], pieces, 5)
					   : sendmsg(ends[0], &message, 0),
				 total);
		assert_int_equal(read(ends[1], received, sizeof received), total);
		assert_memory_equal(received, sent, total);
		pieces[1].iov_base = (void *)8;
		assert_errno(sendmsg(ends[0], &message, 0), EFAULT);
	}
}

// After a few megabytes, large buffers are copied by another way.
static void large_reads_and_writes_stay_exact(void **state)
{
	enum { SIZE = 400 << 10 };
	static unsigned char sent[SIZE + HOT];
	for (size_t i = 0; i < sizeof sent; i++)
		sent[i] = (unsigned char)(i * i >> 5);
	int fd = memfd_create("large", 0), copy = memfd_create("copy", 0);
	assert_int_equal(write(fd, sent, sizeof sent), sizeof sent);
	unsigned char *received =
		mmap(NULL, SIZE + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(received + SIZE, PAGE, PROT_READ));
	for (size_t round = 0; round < HOT; round++) {
		size_t len = SIZE / HOT * (round + 1), first = round % 2 ? 100 : len / 2;
		struct iovec pieces[] = { { received, first }, { received + first, len - first } };
		assert_int_equal(preadv(fd, pieces, 2, (off_t)round), len);
		assert_memory_equal(received, sent + round, len);
		assert_int_equal(pwrite(copy, received, len, 0), len);
		memset(received, 0, len);
		assert_int_equal(pread(copy, received, len, 0), len);
		assert_memory_equal(received, sent + round, len);
	}
	size_t fits = (size_t)16 * PAGE;
	assert_int_equal(pread(fd, received + SIZE - fits, 2 * fits, 0), fits);
	assert_memory_equal(received + SIZE - fits, sent, fits);
	assert_ok(mprotect(received + SIZE, PAGE, PROT_NONE));
	assert_int_equal(pwrite(copy, received + SIZE - fits, 2 * fits, 0), fits);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_call_keeps_registers_flags_and_the_red_zone),
		cmocka_unit_test(ids_follow_forks_and_reparenting),
		cmocka_unit_test(the_gs_base_belongs_to_the_program),
		cmocka_unit_test(code_that_becomes_writable_has_its_own_bytes),
		cmocka_unit_test(hot_code_can_be_moved),
		cmocka_unit_test(syscalls_read_hot_code_as_it_was_written),
		cmocka_unit_test(a_copy_of_hot_code_can_take_its_place),
		cmocka_unit_test(free_addresses_stay_free),
		cmocka_unit_test(signals_see_the_programs_own_pc),
		cmocka_unit_test(a_site_is_patched_safely_under_other_threads),
		cmocka_unit_test(bad_pointers_give_efault_on_every_path),
		cmocka_unit_test(memory_beyond_its_file_gives_efault_also_as_a_site_is_patched),
		cmocka_unit_test(memory_that_is_only_writable_can_be_sent),
		cmocka_unit_test(gathered_data_arrives_whole),
		cmocka_unit_test(large_reads_and_writes_stay_exact),
		cmocka_unit_test(the_vdso_and_the_syscall_read_one_clock),
		cmocka_unit_test(a_vsyscall_is_served),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
