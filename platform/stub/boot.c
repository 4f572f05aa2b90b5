// Where stubs come from: the template's start, its endless forking, and a new stub's first steps.

#include <elf.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>

#include "platform/stub/stub.h"
#include "platform/x86_64/fpu.h"

#define SLOTS (STUB_IMAGE - STUB_SLOTS_SIZE)
#define SA_RESTORER 0x04000000
#define HOST_USER_TOP 0x7ffffffff000
#define HOST_STACK_ROOM (64UL << 20) // the host's vDSO lies at least twice as far down

_Static_assert(STUB_IMAGE + STUB_HEADER_OFFSET + sizeof(struct stub_header) <= STUB_TEXT,
	       "the header fits");

static long must(long result)
{
	if (result < 0)
		for (;;)
			HOST_CALL(exit, -result);
	return result;
}

static void set_signal_stack(struct stub_thread *t)
{
	stack_t stack = { .ss_sp = (void *)area_of(index_of(t)),
			  .ss_size = STUB_SIGNAL_STACK_SIZE };
	must(HOST_CALL(sigaltstack, &stack, 0));
}

void stub_begin(struct stub_thread *t)
{
	t->self = t;
	t->slot = (struct slot *)(SLOTS + slot_offset(index_of(t)));
	t->interrupt = &t->slot->interrupt;
	t->lost_flags = 0;
	t->write_faulted = false;
	stub_obey(t);
}

void stub_born(struct stub_thread *t, uint64_t flags)
{
	if (stub_header.traced)
		park();
	if (flags & CLONE_VM)
		set_signal_stack(t);
	must(HOST_CALL(getpid, NOTIFY_HELLO));
	if (!(flags & CLONE_VM)) {
		must(HOST_CALL(mmap, SLOTS, STUB_SLOTS_SIZE, PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_FIXED, STUB_FD_SLOTS));
		must(HOST_CALL(madvise, SLOTS, STUB_SLOTS_SIZE, MADV_DONTFORK));
		HOST_CALL(close, STUB_FD_SLOTS);
		HOST_CALL(close, STUB_FD_FILE); // the parent's; this child may give up its rights
	}
	stub_begin(t);
}

// Those that no order carries.
static void reset_registers(void)
{
	const uint64_t pkru = 1UL << FEATURE_PKRU;
	struct {
		_Alignas(64) uint8_t x87[offsetof(struct fpu, mxcsr)];
		uint32_t mxcsr, rest[FPU_HEADER_END / 4];
	} nothing_present = { .mxcsr = DEFAULT_MXCSR };
	must(guarded_xrstor(&nothing_present, stub_header.fpu_features));
	if (stub_header.fpu_features & pkru)
		__asm__ volatile("wrpkru" : : "a"(DEFAULT_PKRU), "c"(0), "d"(0));
	__asm__ volatile("mov %0, %%ds; mov %0, %%es; mov %0, %%fs; mov %0, %%gs" : : "r"(0));
}

// The Sentry has wiped what it shares with us.
void stub_restart(struct stub_thread *t, uint64_t areas)
{
	must(HOST_CALL(munmap, 0, GUEST_TOP));
	HOST_CALL(close, STUB_FD_FILE);
	reset_registers();
	wipe_areas(t, areas * STUB_AREA_SIZE);
}

static void catch_signals(struct stub_thread *t)
{
	static const int caught[] = {
		SIGSYS, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, STUB_INTERRUPT_SIGNAL
	};
	uint64_t action[4] = { (uint64_t)signal_entry,
			       SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART | SA_RESTORER,
			       (uint64_t)signal_return, 0 };
	set_signal_stack(t);
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
		must(HOST_CALL(rt_sigaction, caught[i], action, 0, sizeof(uint64_t)));
}

// While the last byte is not a NUL, the host shows the text up to the first. A host without
// checkpoint support refuses, and then shows none.
static void place_title(void)
{
	((volatile char *)STUB_TITLE)[STUB_TITLE_SIZE - 1] = ' ';
	for (const char *from = "picket-stub", *at = from; *at; at++)
		((volatile char *)STUB_TITLE)[at - from] = *at;
	uint64_t end = STUB_TITLE + STUB_TITLE_SIZE;
	struct prctl_mm_map map = { STUB_TEXT, STUB_TEXT_END, end, end, end, end,
				    end,       STUB_TITLE,    end, end, end, .exe_fd = ~0U };
	HOST_CALL(prctl, PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map);
}

// Forks once for each interrupt from the Sentry.
static _Noreturn void run_template(struct stub_thread *t, long unused)
{
	must(HOST_CALL(munmap, HOST_USER_TOP - HOST_STACK_ROOM, HOST_STACK_ROOM));
	must(HOST_CALL(close_range, TEMPLATE_FD_LISTENER, ~0U));
	catch_signals(t);
	place_title();
	struct sock_fprog filter = { stub_header.filter.len,
				     (struct sock_filter *)stub_header.filter.code };
	must(HOST_CALL(prctl, PR_SET_NO_NEW_PRIVS, 1));
	must(HOST_CALL(seccomp, SECCOMP_SET_MODE_FILTER, stub_header.filter_flags, &filter));
	HOST_CALL(close, TEMPLATE_FD_READY);
	must(HOST_CALL(getpid, NOTIFY_HELLO)); // answered once the Sentry has the listener
	must(HOST_CALL(close, TEMPLATE_FD_LISTENER));
	for (;;) {
		while (!atomic_exchange(&t->fork_wanted, 0))
			HOST_CALL(futex, &t->fork_wanted, FUTEX_WAIT_PRIVATE, 0);
		if (host_clone(STUB_CLONE_PROCESS, t) < 0)
			must(HOST_CALL(getpid, NOTIFY_CLONE_FAILED));
	}
}

void stub_start(const uint64_t *initial_stack)
{
	uint64_t *host_vdso = (uint64_t *)must(HOST_CALL(
		mmap, STUB_GLOBALS, area_of(STUB_AREAS_AT_ONCE) - STUB_GLOBALS,
		PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1));
	// A child starts on an empty stack, so a fork need not copy any.
	must(HOST_CALL(madvise, STUB_AREAS, area_of(STUB_AREAS_AT_ONCE) - STUB_AREAS,
		       MADV_WIPEONFORK));
	// Past argc, argv and an empty environment.
	for (const uint64_t *aux = initial_stack + initial_stack[0] + 3; aux[0] != AT_NULL;
	     aux += 2)
		for (int i = 0; aux[0] == AT_SYSINFO_EHDR && i < VDSO_FUNCTIONS; i++)
			if (stub_header.host_vdso_offsets[i])
				host_vdso[i] = aux[1] + stub_header.host_vdso_offsets[i];
	call_on_stack(thread_of(0), 0, run_template);
}
