// What picket-probed adds to picket, through the linker's --wrap: edge counters that the fuzzer can
// read, failing allocations, jitter around locks, and a last look at the container's account.

#include <fcntl.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/filter.h"
#include "base/log.h"
#include "runtime/core/sandbox.h"
#include "sentry/layer/layer.h"
#include "sentry/lifecycle/launch.h"
#include "sentry/syscall/dispatch.h"
#include "tests/fuzz/probe.h"

#define WRAP(function) __typeof__(function) __wrap_##function, __real_##function

WRAP(check_failed);
WRAP(filter_install);
WRAP(fork);
WRAP(mutex_lock);
WRAP(overlays_watch);
WRAP(process_launch);
WRAP(sandbox_end);
WRAP(syscall_dispatch);
WRAP(_exit);

enum { NAP_NS = 30000, SETTLING_NAPS = 5000, SETTLING_NAP_NS = 2000000, PIN_BYTES = 1 };

static struct account *guest_account; // set only in the Sentry
static _Atomic unsigned jitter;

#define SCATTER 0x9e3779b97f4a7c15
#define RACES_ARE_WATCHED __has_feature(thread_sanitizer)

#if RACES_ARE_WATCHED
// READ_ONCE and WRITE_ONCE race on purpose.
#define UNWATCHED(access)                    \
	void __tsan_##access(void *address); \
	void __tsan_##access(void *address)  \
	{                                    \
	}
#define UNWATCHED_OF(size) UNWATCHED(volatile_read##size) UNWATCHED(volatile_write##size)
UNWATCHED_OF(1)
UNWATCHED_OF(2)
UNWATCHED_OF(4)
UNWATCHED_OF(8)
#else
// Whole pages; see probe.lds.
extern char __start___sancov_cntrs[], __stop___sancov_cntrs[];

// Before the Sentry and the gofer are forked and confined.
__attribute__((constructor)) static void share_counters(void)
{
	const char *path = getenv("PICKET_EDGE_COUNTERS");
	if (!path)
		return;
	size_t size = (size_t)(__stop___sancov_cntrs - __start___sancov_cntrs);
	OWNED_FD file = { open(path, O_RDWR) };
	CHECK(ftruncate(file.raw, (off_t)size) == 0);
	CHECK(mmap(__start___sancov_cntrs, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		   file.raw, 0) != MAP_FAILED);
}
#endif

#if __has_feature(address_sanitizer)
// The heap's live blocks, so that a leak which no replay shows is still traced to its source.
enum { BLOCK_BITS = 17, BLOCK_PROBES = 16, LEAKS_SHOWN = 12 };
static const volatile void *_Atomic blocks[(1 << BLOCK_BITS) + BLOCK_PROBES];

static void replace_block(const volatile void *key, const volatile void *old,
			  const volatile void *fresh)
{
	size_t first = (uintptr_t)key * SCATTER >> (64 - BLOCK_BITS);
	for (size_t i = first; i < first + BLOCK_PROBES; i++)
		if (atomic_compare_exchange_strong(&blocks[i], &(const volatile void *){ old },
						   fresh))
			return;
}

void __sanitizer_malloc_hook(const volatile void *block, size_t size)
{
	if (guest_account && size >= sizeof(void *))
		replace_block(block, NULL, block);
}

void __sanitizer_free_hook(const volatile void *block)
{
	if (guest_account)
		replace_block(block, block, NULL);
}

// A block begins with the account that paid for it.
static void show_leaks(void)
{
	for (size_t i = 0, shown = 0; i < ARRAY_SIZE(blocks) && shown < LEAKS_SHOWN; i++) {
		struct account **block = (struct account **)blocks[i];
		if (block && *block == guest_account) {
			__asan_describe_address(block);
			shown++;
		}
	}
}
#else
static void show_leaks(void)
{
}
#endif

void __wrap_check_failed(const char *file, int line, const char *condition)
{
	__sanitizer_print_stack_trace();
	__real_check_failed(file, line, condition);
}

// TSan keeps a thread of its own, whose host calls no filter allows.
long __wrap_filter_install(const struct filter_program *program)
{
	return RACES_ARE_WATCHED ? 0 : __real_filter_install(program);
}

// It would also start that thread in a child that has yet to enter a user namespace.
pid_t __wrap_fork(void)
{
	return RACES_ARE_WATCHED ? (pid_t)syscall(SYS_fork) : __real_fork();
}

static void nap(int64_t nanoseconds)
{
	_Atomic uint32_t never = 0;
	host_futex_wait(&never, 0, clock_now() + nanoseconds, false);
}

struct mutex *__wrap_mutex_lock(struct mutex *mutex)
{
	unsigned odds = atomic_load_explicit(&jitter, memory_order_relaxed);
	if (odds && (__builtin_ia32_rdtsc() * SCATTER >> 40) % odds == 0)
		nap(NAP_NS);
	return __real_mutex_lock(mutex);
}

long __wrap_syscall_dispatch(struct task *t)
{
	static _Thread_local long failing;
	if (t->syscall_nr == PROBE_FAIL_ALLOCATION)
		return failing = (long)t->regs.rdi;
	if (t->syscall_nr == PROBE_JITTER || t->syscall_nr == SYS_setsid)
		atomic_store_explicit(&jitter, t->syscall_nr == PROBE_JITTER ? t->regs.rdi : 0,
				      memory_order_relaxed);
	if (!failing)
		return __real_syscall_dispatch(t);
	guest_account->fail_after = failing;
	long result = __real_syscall_dispatch(t);
	guest_account->fail_after = failing = 0;
	return result;
}

// The idle pid 1 of `picket do` never exits, and would keep the container's mounts alive.
long __wrap_process_launch(const struct launch *launch, struct process **out)
{
	struct launch as_init = *launch;
	as_init.under_init = false;
	guest_account = launch->account;
	TRY(account_charge(guest_account, PIN_BYTES)); // or the account is freed once it is empty
	return __real_process_launch(&as_init, out);
}

// So would the watch for changes, which lasts as long as the Sentry.
long __wrap_overlays_watch(struct overlays *overlays, struct fs_context *fs)
{
	return 0;
}

// Lets the Sentry end by itself.
void __wrap_sandbox_end(struct sandbox *sandbox)
{
	hostfd_close(&sandbox->rpc);
	siginfo_t info;
	if (sandbox->sentry)
		waitid(P_PID, sandbox->sentry, &info, WEXITED | WNOWAIT);
	__real_sandbox_end(sandbox);
}

void __wrap__exit(int status)
{
	if (status == 0 && guest_account) {
		for (int i = 0; i < SETTLING_NAPS && guest_account->used != PIN_BYTES; i++)
			nap(SETTLING_NAP_NS);
		log_error("the account ends at %zu bytes", guest_account->used - PIN_BYTES);
		if (guest_account->used != PIN_BYTES)
			show_leaks();
	}
	__real__exit(status);
}
