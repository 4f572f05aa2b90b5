// The Sentry's side of a slot, against a stub that writes what it likes there whenever it owns it.
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "platform/thread.h"
#include "tests/fuzz/parsers/input.h"

enum step {
	RUN,
	READ,
	WRITE,
	WRITE_LATER,
	FLUSH,
	GET_FPU,
	SET_FPU,
	EXCHANGE,
	WAIT,
	MAP,
	MAP_AND_RUN,
	GET_BOUNCE,
	STEPS
};

static struct slot *slot;   // on the heap, where ASan knows its end
static struct cursor input; // whoever owns the slot reads it
static uint8_t bytes[UINT16_MAX], bounce[STUB_BOUNCE_SIZE];

// These three stand in for libc's, since the stub is no process.
int kill(pid_t pid, int signal)
{
	return 0;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long count,
			 const struct iovec *there, unsigned long there_count, unsigned long flags)
{
	memset(here->iov_base, 0, here->iov_len);
	return (ssize_t)here->iov_len;
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *here, unsigned long count,
			  const struct iovec *there, unsigned long there_count, unsigned long flags)
{
	static uint8_t guest[sizeof bounce];
	REQUIRE((uintptr_t)there->iov_base + there->iov_len <= GUEST_TOP);
	memcpy(guest, here->iov_base, here->iov_len);
	return (ssize_t)here->iov_len;
}

// Each report is the event, then twice an offset in the slot, a length, and the bytes to put there.
static void *play_stub(void *unused)
{
	for (;;) {
		for (uint32_t owner = OWNER_SENTRY; !(owner & OWNER_STUB); owner = slot->owner)
			if (atomic_compare_exchange_strong(&slot->owner, &owner, PEER_SLEEPS) ||
			    owner == PEER_SLEEPS)
				host_futex_wait(&slot->owner, PEER_SLEEPS, NEVER, true);
		REQUIRE(slot->order_count <= SLOT_ORDERS_MAX);
		slot->event = TAKE(&input, uint8_t);
		slot->result = 0;
		for (int i = 0; i < 2; i++) {
			size_t at = sizeof slot->owner +
				    TAKE(&input, uint16_t) % (sizeof *slot - sizeof slot->owner);
			take_into(&input, (char *)slot + at,
				  MIN(take_below(&input, 64), sizeof *slot - at));
		}
		if (atomic_exchange(&slot->owner, OWNER_SENTRY) & PEER_SLEEPS)
			host_futex_wake(&slot->owner, true);
	}
	return NULL;
}

static void take_step(struct guest_thread *thread)
{
	struct regs regs = { 0 };
	struct fpu fpu;
	enum step step = take_below(&input, STEPS);
	uint64_t address = TAKE(&input, uint64_t);
	size_t len = TAKE(&input, uint16_t);
	if (step == RUN) {
		guest_thread_run(thread, &regs);
	} else if (step == READ) {
		REQUIRE(guest_thread_read(thread, address, bytes + sizeof bytes - len, len) <= len);
	} else if (step == WRITE) {
		REQUIRE(guest_thread_write(thread, address, bytes, len) <= len);
	} else if (step == WRITE_LATER) {
		guest_thread_write_later(thread, address % (GUEST_TOP - len), bytes, len);
	} else if (step == FLUSH) {
		guest_thread_flush(thread);
	} else if (step == GET_FPU) {
		if (guest_thread_get_fpu(thread, &fpu) == 0)
			IGNORE(fpu_sanitise(&fpu));
	} else if (step == SET_FPU) {
		fpu_reset(&fpu);
		IGNORE(guest_thread_set_fpu(thread, &fpu));
	} else if (step == EXCHANGE) {
		REQUIRE(guest_thread_exchange(thread, address, 4, 0, 1) <= UINT32_MAX);
	} else if (step == GET_BOUNCE) {
		thread->state.bounce = bounce;
	} else if (step == MAP_AND_RUN) {
		struct change map = { CHANGE_MAP, address, len };
		struct event event = guest_thread_run_after(thread, &map, &regs);
		REQUIRE(event.kind != EVENT_REFUSAL ||
			(event.code < 0 && event.code > -ERESTARTSYS));
	} else if (step == WAIT) {
		struct host_futex futex = { address, .operation = FUTEX_WAIT_BITSET,
					    .deadline = NEVER };
		long result = guest_thread_futex(thread, &futex);
		REQUIRE(result > -ERESTARTSYS && result <= INT32_MAX);
	} else {
		long result = guest_thread_change(thread,
						  &(struct change){ CHANGE_MAP, address, len }, 1);
		REQUIRE(result > -ERESTARTSYS && result <= 0);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	platform = &systrap_ops;
	slot = aligned_alloc(_Alignof(struct slot), sizeof *slot);
	memset(slot, 0, sizeof *slot);
	REQUIRE(fpu_init() && host_thread_start(play_stub, NULL) == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct waiter waiter = { 0 };
	struct space space = { 0 };
	struct guest_thread thread = {
		.space = &space, .slot = slot, .answers = &slot->answers, .waiter = &waiter
	};
	memset((char *)slot + sizeof slot->owner, 0, sizeof *slot - sizeof slot->owner);
	input = cursor_of(data, size);
	for (int i = 0; input.left && i < STEPS_MAX; i++)
		take_step(&thread);
	placement_unpin(&thread);
	return 0;
}
