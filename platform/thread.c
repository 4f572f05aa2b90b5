// The life of a stub, from clone to reaping, and the calls that both platforms serve alike.
//
// Each known stub leads a process group of its own. A clone is born into its parent's group and
// leaves it by saying hello, so one that never does is a stray, and a signal to that group finds
// it.

#include "platform/thread.h"

#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/unlocked.h"

#define HELLO_TIMEOUT (20 * SECOND)
#define CPU_READING_LIFETIME (500 * MILLISECOND)

struct mutex stubs_lock = MUTEX_INIT(RANK_PLATFORM);
const struct platform_ops *platform;
static struct tree stubs_by_pid;

static struct guest_thread *thread_new_locked(struct space *space, unsigned index)
{
	struct guest_thread *thread = NEW(&kernel_account, struct guest_thread);
	if (!thread)
		return NULL;
	ref_init(&thread->ref);
	mutex_init(&thread->affinity_lock, RANK_LEAF);
	thread->space = space_get(space);
	thread->index = index;
	thread->death.fd = HOSTFD_NONE;
	thread->answers = &thread->unused_answers;
	space->indices[index / 64] |= 1UL << index % 64;
	if (space->slots) {
		thread->slot = (struct slot *)((char *)space->slots + slot_offset(index));
		thread->answers = &thread->slot->answers;
	}
	return thread;
}

static long thread_new(struct space *space, long index, struct guest_thread **out)
{
	struct guest_thread *thread;
	{
		GUARD(&stubs_lock);
		thread = thread_new_locked(
			space,
			(unsigned)(index >= 0 ? index : TRY(space_free_index_locked(space))));
	}
	if (!thread)
		return -ENOMEM;
	if (thread->slot)
		memset(thread->slot, 0, offsetof(struct slot, orders));
	*out = thread;
	return 0;
}

long guest_thread_new_in_new_space(unsigned index, hostfd *slots, struct guest_thread **out)
{
	OWNED(space) space = NULL;
	TRY(space_new(slots, &space));
	return thread_new(space, index, out);
}

static void reap_strays(struct guest_thread *thread)
{
	siginfo_t info;
	while (thread->may_have_strays &&
	       waitid(P_PGID, (id_t)thread->pid, &info, WEXITED | __WALL) == 0)
		;
	thread->may_have_strays = false;
}

static void reap(struct guest_thread *thread)
{
	siginfo_t info;
	waitid(P_PID, (id_t)thread->pid, &info, WEXITED | __WALL);
	reap_strays(thread);
}

void guest_thread_unref(struct guest_thread *thread)
{
	if (!ref_put(&thread->ref))
		return;
	space_release_mappings(thread->space, thread->index);
	{
		GUARD(&stubs_lock);
		tree_remove(&stubs_by_pid, &thread->by_pid);
		thread->space->indices[thread->index / 64] &= ~(1UL << thread->index % 64);
	}
	if (thread->pid)
		reap(thread);
	hostfd_close(&thread->death.fd);
	space_put(thread->space);
	mem_free(thread);
}

static void mark_dead_locked(struct guest_thread *thread)
{
	thread->dead = true;
	if (thread->waiter) {
		// In this order, or a task that is clearing `interrupted` could miss both.
		thread->waiter->killed = true;
		thread->waiter->interrupted = true;
		waiter_wake(thread->waiter);
	}
}

static void on_death(struct poller_watch *watch, uint32_t events)
{
	struct guest_thread *thread = container_of(watch, struct guest_thread, death);
	struct stub_counts totals;
	int change = stub_peek(thread, WEXITED, &totals);
	if (!change || change == CLD_TRAPPED) // under ptrace it also reports stops
		return;
	poller_remove(watch);
	{
		GUARD(&stubs_lock);
		mark_dead_locked(thread);
		thread->last_counts = totals;
		thread->has_last_counts = true;
	}
	guest_thread_pass_counts(thread, totals);
	guest_thread_unref(thread);
}

long guest_thread_bind_locked(struct guest_thread *thread, pid_t pid)
{
	OWNED_FD pidfd = { (int)TRY(HOST(syscall(SYS_pidfd_open, pid, 0))) };
	TRY(HOST(setpgid(pid, pid)));
	thread->pid = pid;
	thread->death = (struct poller_watch){ .fd = pidfd, .ready = on_death };
	ref_get(&thread->ref); // until it dies
	long result = poller_add(&thread->death, EPOLLIN);
	if (result < 0) {
		thread->pid = 0;
		thread->death.fd = HOSTFD_NONE;
		CHECK(!ref_put(&thread->ref));
		return result;
	}
	hostfd_move(&pidfd);
	tree_insert(&stubs_by_pid, &thread->by_pid, (uint64_t)pid);
	list_append(&thread->space->threads, &thread->space_node);
	return 0;
}

struct guest_thread *guest_thread_find_locked(pid_t pid)
{
	return ITEM_OF(tree_find(&stubs_by_pid, (uint64_t)pid), struct guest_thread, by_pid);
}

long guest_thread_attach(struct guest_thread *thread, struct waiter *waiter)
{
	{
		GUARD(&stubs_lock);
		if (thread->dead)
			return -EAGAIN;
		thread->waiter = waiter;
	}
	return platform->attach ? platform->attach(thread) : 0;
}

void guest_thread_condemn(struct guest_thread *thread)
{
	kill(-thread->pid, SIGKILL);
	GUARD(&stubs_lock);
	mark_dead_locked(thread);
}

void guest_thread_kill(struct guest_thread *thread)
{
	if (thread->pid)
		kill(-thread->pid, SIGKILL);
	guest_thread_unref(thread);
}

// Gives whether it was the last.
static bool leave_space(struct guest_thread *thread)
{
	GUARD(&stubs_lock);
	list_remove(&thread->space->threads, &thread->space_node);
	return !thread->space->threads.first;
}

void guest_thread_put(struct guest_thread *thread)
{
	bool was_attached = thread->waiter, was_last = leave_space(thread);
	if (was_last)
		idle_stubs_end(thread);
	if (was_attached && platform->detach)
		platform->detach(thread);
	bool has_died;
	{
		GUARD(&stubs_lock);
		thread->waiter = NULL;
		has_died = thread->has_last_counts;
	}
	if (has_died)
		guest_thread_pass_counts(thread, thread->last_counts);
	if (was_last || !was_attached || !guest_thread_go_idle(thread))
		guest_thread_kill(thread);
}

// Areas are mapped in order, a few at a time. A fork inherits them empty.
static long map_areas_up_to(struct guest_thread *parent, unsigned index)
{
	struct space *space = parent->space;
	if (!platform->has_slots || index < space->areas_mapped)
		return 0;
	unsigned wanted = ALIGN_UP(index + 1, STUB_AREAS_AT_ONCE);
	uint64_t start = STUB_AREAS + (uint64_t)space->areas_mapped * STUB_AREA_SIZE;
	uint64_t len = (uint64_t)(wanted - space->areas_mapped) * STUB_AREA_SIZE;
	struct order orders[] = {
		{ SYS_mmap,
		  { start, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		    -1 } },
		{ SYS_madvise, { start, len, MADV_WIPEONFORK } },
	};
	TRY(platform->order(parent, orders, ARRAY_SIZE(orders)));
	space->areas_mapped = wanted;
	return 0;
}

static bool has_arrived(const struct birth *birth)
{
	GUARD(&stubs_lock);
	return birth->arrived;
}

static void set_birth(struct guest_thread *parent, struct birth *birth)
{
	GUARD(&stubs_lock);
	if (parent->birth && parent->birth->approved && !parent->birth->arrived)
		parent->may_have_strays = true;
	parent->birth = birth;
	parent->space->has_cloned = true;
	listener_expect_locked(parent, birth);
}

// A stub may lie that its clone failed, to hide a child that no limit would count. So its process
// group is killed while the parent is moved out of it. That is safe only once the parent's clone
// has returned; otherwise the parent is killed too.
static void kill_strays(struct guest_thread *parent, const struct birth *birth)
{
	if (!birth->returned || setpgid(parent->pid, getpgid(0)) < 0) {
		guest_thread_condemn(parent);
		return;
	}
	kill(-parent->pid, SIGKILL);
	reap_strays(parent);
	CHECK(setpgid(parent->pid, parent->pid) == 0);
}

static long give_birth(struct guest_thread *parent, const struct birth *birth)
{
	struct order clone = { ORDER_CLONE, { birth->flags, birth->child->index } };
	long result = platform->order(parent, &clone, 1);
	// A late interrupt makes the host restart clone, and the listener refuses the second try.
	if (result < 0)
		return result == -EINTR ? -ERESTARTNOINTR : result == -ENOMEM ? result : -EAGAIN;
	int64_t deadline = deadline_after(HELLO_TIMEOUT);
	while (!has_arrived(birth))
		if (wait_killable(deadline) < 0)
			return -EAGAIN;
	return birth->child->pid ? 0 : -EAGAIN;
}

long guest_thread_clone(struct guest_thread *parent, bool share_space, struct guest_thread **out)
{
	OWNED(guest_thread) child = share_space ? idle_stub_reuse(parent) : NULL;
	if (child) {
		*out = MOVE(child);
		return 0;
	}
	idle_stubs_trim();
	OWNED_FD slots = HOSTFD_NONE;
	if (share_space) {
		TRY(thread_new(parent->space, -1, &child));
		TRY(map_areas_up_to(parent, child->index));
	} else {
		TRY(guest_thread_new_in_new_space(parent->index, &slots, &child));
		child->space->areas_mapped = parent->space->areas_mapped;
	}
	struct birth birth = { share_space ? STUB_CLONE_THREAD : STUB_CLONE_PROCESS, child, slots };
	set_birth(parent, &birth);
	long result = give_birth(parent, &birth);
	if (result < 0)
		platform->order(parent, &(struct order){ SYS_getpid, { NOTIFY_CLONE_FAILED } }, 1);
	set_birth(parent, NULL);
	if (parent->may_have_strays)
		kill_strays(parent, &birth);
	if (birth.slots.raw != slots.raw)
		hostfd_move(&slots); // the listener took it
	TRY(result);
	child->has_priority = parent->has_priority;
	child->is_bound = parent->is_bound;
	*out = MOVE(child);
	return 0;
}

bool guest_thread_may_restart(struct guest_thread *thread)
{
	GUARD(&stubs_lock);
	const uint64_t first_alone[ARRAY_SIZE(thread->space->indices)] = { 1 };
	return thread->slot && !memcmp(thread->space->indices, first_alone, sizeof first_alone);
}

void guest_thread_restart(struct guest_thread *thread)
{
	memset(&thread->slot->fault, 0, sizeof thread->slot->fault);
	if (slots_wipe(thread->space->slots, offsetof(struct slot, orders)) < 0)
		guest_thread_condemn(thread);
	thread->state = (struct slot_state){
		.later = { { ORDER_RESTART, { thread->space->areas_mapped } } },
		.later_count = 1,
		.placement = thread->state.placement,
	};
	host_file_putp(&thread->space->held);
	thread->space->held = NULL;
}

static bool counts_crossings;
static _Atomic uint64_t crossings;

void platform_count_crossings(void)
{
	counts_crossings = true;
}

uint64_t platform_crossings(void)
{
	return crossings;
}

void crossing_note(void)
{
	if (unlikely(counts_crossings))
		crossings++;
}

struct event guest_thread_run(struct guest_thread *thread, struct regs *regs)
{
	return platform->run(thread, NULL, 0, regs);
}

static void send_interrupt(void *argument)
{
	struct guest_thread *thread = argument;
	kill(thread->pid, STUB_INTERRUPT_SIGNAL);
	guest_thread_unref(thread);
}

void guest_thread_interrupt(struct guest_thread *thread)
{
	bool told = thread->slot && atomic_exchange(&thread->slot->interrupt, 1);
	if (told || !thread->running)
		return;
	ref_get(&thread->ref);
	run_when_unlocked(send_interrupt, thread);
}

void guest_thread_recall(struct guest_thread *thread)
{
	thread->recalled = true;
	guest_thread_interrupt(thread);
}

bool guest_thread_is_past_barrier(struct guest_thread *thread, bool asks)
{
	if (!thread->running || thread->dead || guest_thread_is_parked(thread))
		return true;
	if (asks)
		guest_thread_recall(thread);
	return !thread->recalled;
}

void guest_thread_set_unhurried(struct guest_thread *thread, bool unhurried)
{
	thread->unhurried = unhurried;
}

long guest_thread_get_fpu(struct guest_thread *thread, struct fpu *out)
{
	return platform->get_fpu(thread, out);
}

long guest_thread_set_fpu(struct guest_thread *thread, const struct fpu *fpu)
{
	return platform->set_fpu(thread, fpu);
}

struct space *guest_thread_space(struct guest_thread *thread)
{
	return thread->space;
}

static uint32_t parked_of(const struct guest_thread *thread)
{
	return thread->slot ? thread->slot->parked : thread->parked;
}

bool guest_thread_is_parked(struct guest_thread *thread)
{
	return parked_of(thread) % 2;
}

uint32_t guest_thread_parkings(struct guest_thread *thread)
{
	return (parked_of(thread) + 1) / 2;
}

pid_t guest_thread_host_pid(struct guest_thread *thread)
{
	return thread->pid;
}

static struct cpu_reading read_cpu_time(const struct guest_thread *thread, uint32_t nap)
{
	// The host counts the total exactly, but splits it only by sampling at ticks.
	enum { TICKED, TICKED_USER, EXACT };
	clockid_t clocks = (clockid_t)(~(unsigned)thread->pid << 3);
	int64_t total = clock_read(clocks | EXACT);
	int64_t ticked = total >= 10 * MILLISECOND ? clock_read(clocks | TICKED) : 0;
	int64_t system = ticked ? MAX(ticked - clock_read(clocks | TICKED_USER), (int64_t)0) : 0;
	total -= thread->former_user_ns + thread->former_system_ns;
	system = MIN(MAX(system - thread->former_system_ns, (int64_t)0), total);
	return (struct cpu_reading){ total - system, system, clock_now(), nap };
}

// A stub that is still in the same wait has used no more, so idle threads cost no host call. It may
// lie about that, so no reading is trusted for long.
void guest_thread_cpu_time(struct guest_thread *thread, int64_t *user_ns, int64_t *system_ns)
{
	struct cpu_reading *last = &thread->cpu;
	uint32_t nap = thread->slot ? thread->slot->naps : 0;
	if (nap % 2 == 0 || nap != last->nap || thread->dead ||
	    clock_now() - last->taken_at > CPU_READING_LIFETIME)
		*last = read_cpu_time(thread, nap);
	*user_ns = last->user_ns;
	*system_ns = last->system_ns;
}

void guest_thread_zero_cpu_time(struct guest_thread *thread)
{
	struct cpu_reading used = read_cpu_time(thread, 0);
	thread->former_user_ns += used.user_ns;
	thread->former_system_ns += used.system_ns;
	thread->cpu = (struct cpu_reading){ 0 };
}

size_t guest_thread_access(struct guest_thread *thread, uint64_t address, void *local, size_t len,
			   bool write)
{
	// The stub's own memory is out of reach, but for the vDSO.
	bool in_vdso = !write && address >= STUB_VDSO && address < STUB_VDSO + STUB_VDSO_SIZE;
	uint64_t end = in_vdso ? STUB_VDSO + STUB_VDSO_SIZE : GUEST_TOP;
	if (address >= end)
		return 0;
	len = MIN(len, end - address);
	struct iovec here = { local, len }, there = { (void *)address, len };
	ssize_t done =
		(write ? process_vm_writev : process_vm_readv)(thread->pid, &here, 1, &there, 1, 0);
	if (done < 0 && errno == ESRCH) // the host killed it, and the poller may not know yet
		guest_thread_condemn(thread);
	return done < 0 ? 0 : (size_t)done;
}

void guest_thread_set_title(struct guest_thread *thread, const char *words, size_t count)
{
	char title[STUB_TITLE_SIZE - 1] = "";
	size_t len = 0;
	for (; count && len < sizeof title - 1; words++) {
		count -= !*words;
		if (count) // a terminal may get it as it is
			title[len++] = !*words				? ' '
				       : *words >= ' ' && *words <= '~' ? *words
									: '?';
	}
	struct iovec here = { title, sizeof title }, there = { (void *)STUB_TITLE, sizeof title };
	process_vm_writev(thread->pid, &here, 1, &there, 1, 0);
}

size_t guest_thread_read(struct guest_thread *thread, uint64_t address, void *dst, size_t len)
{
	size_t done = guest_thread_read_prefetched(thread, address, dst, len);
	if (done == len)
		return done;
	guest_thread_flush(thread);
	guest_thread_note_bulk(thread, len);
	return done +
	       guest_thread_access(thread, address + done, (char *)dst + done, len - done, false);
}

size_t guest_thread_write(struct guest_thread *thread, uint64_t address, const void *src,
			  size_t len)
{
	guest_thread_flush(thread);
	guest_thread_note_bulk(thread, len);
	prefetches_invalidate(thread, address, len);
	return guest_thread_access(thread, address, (void *)src, len, true);
}

long guest_thread_exchange(struct guest_thread *thread, uint64_t address, size_t width,
			   uint32_t expected, uint32_t desired)
{
	if (address >= GUEST_TOP)
		return -EFAULT;
	struct order order = { ORDER_EXCHANGE, { address, width, expected, desired } };
	long found = platform->order(thread, &order, 1);
	return found < 0 ? -EFAULT : (long)(uint32_t)found;
}

long guest_thread_futex(struct guest_thread *thread, const struct host_futex *futex)
{
	if (futex->address >= GUEST_TOP || futex->address2 >= GUEST_TOP)
		return -EFAULT;
	bool waits = (futex->operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
	struct order order = { waits ? ORDER_WAIT : SYS_futex,
			       { futex->address, (uint64_t)futex->operation, futex->value,
				 waits ? (uint64_t)futex->deadline : futex->value2, futex->address2,
				 futex->value3 } };
	thread->waits_by_order = waits;
	long result = platform->order(thread, &order, 1);
	thread->waits_by_order = false;
	return MIN(result, (long)INT32_MAX);
}
