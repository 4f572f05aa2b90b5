// The threads that answer the stubs' seccomp notifications: they approve clones, adopt new stubs,
// hand over files, and keep a fresh stub ready for the next exec.
//
// Theory of operation
//
// All stubs share one filter, which sends two syscalls here: clone, and getpid, which serves as a
// message whose first argument is an `enum notification`.
//
// To clone, a Sentry thread records a `struct birth` in the parent and orders the clone. The
// listener lets exactly one clone with those flags continue. The child's first call is
// NOTIFY_HELLO. Its pid is new to us, but it is still in its parent's process group, which no stub
// can leave by itself, and that proves whose child it is. It is then given a group of its own and,
// unless it shares its parent's memory, a file of slots. Any other unknown process is killed.
//
// To map a file, a Sentry thread lists it in the stub's `grants` while the orders run. The stub
// sends NOTIFY_GRANT, and the reply installs the descriptor. A stub has no other way to get one.
//
// For an exec, the template forks a stub that has never run guest code. One such spare is kept
// ready.
//
// Handing over a file blocks until the stub has had a CPU, so one thread would make stubs queue.
// But the host wakes every thread that listens. So only as many listen as there are stubs with an
// order to notify, and at least one.
//
// Trust: a notification's pid and arguments come from the host kernel, but any stub can make any
//        notification at any time. Each is checked against what the Sentry has asked for.

#include <linux/seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/newer_linux.h"
#include "platform/thread.h"

#define SPARE_TIMEOUT (20 * SECOND)

enum { SPARES_AHEAD = 1, LISTENERS_MAX = 4 };

static hostfd listener;

// Under stubs_lock.
static struct {
	pid_t pid;
	bool busy; // starting, or forking
	size_t ready, wanted;
	uint64_t failures;
	struct list spares;
	struct waitq changed;
} template = { .busy = true, .changed = WAITQ_INIT };

// Under stubs_lock.
static struct {
	size_t expected; // stubs
	size_t active, resting, recalled, most;
	struct waitq wanted;
} listeners = { .active = 1, .wanted = WAITQ_INIT };

static long respond(uint64_t id, int error, unsigned flags)
{
	struct seccomp_notif_resp response = { .id = id, .error = error, .flags = flags };
	return HOST(ioctl(listener.raw, SECCOMP_IOCTL_NOTIF_SEND, &response));
}

static long let_continue(uint64_t id)
{
	return respond(id, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
}

static void respond_with_file(uint64_t id, hostfd file, unsigned as)
{
	struct seccomp_notif_addfd add = { .id = id,
					   .flags = SECCOMP_ADDFD_FLAG_SETFD |
						    SECCOMP_ADDFD_FLAG_SEND,
					   .srcfd = (unsigned)file.raw,
					   .newfd = as };
	if (file.raw < 0)
		respond(id, 0, 0);
	else if (ioctl(listener.raw, SECCOMP_IOCTL_NOTIF_ADDFD, &add) < 0)
		respond(id, -ENOMEM, 0);
}

// Signals do not queue, so the template is asked for one stub at a time.
static void restock_locked(void)
{
	if (template.busy || template.ready >= template.wanted + SPARES_AHEAD)
		return;
	template.busy = true;
	kill(template.pid, STUB_INTERRUPT_SIGNAL);
}

// `spare` is NULL if the fork came to nothing.
static void spare_arrived(struct guest_thread *spare)
{
	GUARD(&stubs_lock);
	template.busy = false;
	if (spare) {
		list_append(&template.spares, &spare->spare_node);
		template.ready++;
		restock_locked();
	} else {
		template.failures++;
	}
	waitq_wake(&template.changed, WAIT_ANY_EVENT);
}

static long await_spare_locked(struct guest_thread **out)
{
	WAITING_ON(&template.changed, WAIT_ANY_EVENT);
	uint64_t failures = template.failures;
	int64_t deadline = deadline_after(SPARE_TIMEOUT);
	long slept = 0;
	while (!template.ready) {
		if (slept == -ETIMEDOUT)
			template.busy = false; // it was killed before it said hello
		if (slept < 0 || template.failures != failures)
			return -EAGAIN;
		restock_locked();
		mutex_unlock(&stubs_lock);
		slept = wait_killable(deadline);
		mutex_lock(&stubs_lock);
	}
	*out = LIST_FIRST_ITEM(&template.spares, struct guest_thread, spare_node);
	list_remove(&template.spares, &(*out)->spare_node);
	template.ready--;
	return 0;
}

static long take_spare(struct guest_thread **out)
{
	GUARD(&stubs_lock);
	template.wanted++;
	long result = await_spare_locked(out);
	template.wanted--;
	if (result == 0)
		restock_locked();
	return result;
}

long guest_thread_fresh(struct guest_thread **out)
{
	for (;;) {
		OWNED(guest_thread) spare = NULL;
		TRY(take_spare(&spare));
		if (!spare->dead) {
			*out = MOVE(spare);
			return 0;
		}
	}
}

static void serve_template(const struct seccomp_notif *request)
{
	if (request->data.nr == SYS_clone) {
		let_continue(request->id);
		return;
	}
	respond(request->id, 0, 0);
	if (request->data.args[0] == NOTIFY_CLONE_FAILED) {
		spare_arrived(NULL);
		return;
	}
	GUARD(&stubs_lock);
	template.busy = false;
	restock_locked();
}

// No other thread knows this pid, so only a sweep of its parent's group can have reaped it.
static void kill_unknown(pid_t pid)
{
	siginfo_t info;
	if (kill(pid, SIGKILL) == 0)
		waitid(P_PID, (id_t)pid, &info, WEXITED | __WALL);
}

static long adopt_spare(pid_t pid, hostfd *slots, struct space **space, struct guest_thread **out)
{
	OWNED(guest_thread) spare = NULL;
	TRY(guest_thread_new_in_new_space(0, slots, &spare));
	*space = space_get(spare->space);
	GUARD(&stubs_lock);
	TRY(guest_thread_bind_locked(spare, pid));
	*out = MOVE(spare);
	return 0;
}

static long adopt_child(pid_t pid, pid_t parent_pid, hostfd *slots, struct space **space)
{
	GUARD(&stubs_lock);
	struct guest_thread *parent = guest_thread_find_locked(parent_pid);
	struct birth *birth = parent ? parent->birth : NULL;
	if (!birth || !birth->approved || birth->arrived)
		return -EPERM;
	birth->arrived = true;
	listener_expect_locked(parent, false);
	waiter_wake(parent->waiter);
	*slots = hostfd_move(&birth->slots);
	*space = space_get(birth->child->space);
	return guest_thread_bind_locked(birth->child, pid);
}

// Its process group names its parent, and no stub can change that.
static void serve_stranger(const struct seccomp_notif *request)
{
	pid_t pid = (pid_t)request->pid, parent = getpgid(pid);
	OWNED(space) space = NULL;
	OWNED_FD slots = HOSTFD_NONE;
	long result;
	if (parent == template.pid) {
		struct guest_thread *spare = NULL;
		result = adopt_spare(pid, &slots, &space, &spare);
		spare_arrived(spare);
	} else {
		bool hello =
			request->data.nr == SYS_getpid && request->data.args[0] == NOTIFY_HELLO;
		result = hello ? adopt_child(pid, parent, &slots, &space) : -EPERM;
	}
	// A stray is reaped later, with its parent's group. Waiting here for a large one to die
	// would hold up every stub.
	if (result == -EPERM)
		kill(pid, SIGKILL);
	else if (result < 0)
		kill_unknown(pid);
	else
		respond_with_file(request->id, slots, STUB_FD_SLOTS);
	if (result == 0 && slots.raw >= 0)
		slots_keep_open(space, &slots);
}

enum verdict { VERDICT_STRANGER, VERDICT_REFUSE, VERDICT_CONTINUE, VERDICT_GRANT };

static enum verdict judge(const struct seccomp_notif *request, struct host_file **grant)
{
	GUARD(&stubs_lock);
	struct guest_thread *thread = guest_thread_find_locked((pid_t)request->pid);
	const __u64 *arguments = request->data.args;
	if (!thread)
		return VERDICT_STRANGER;
	if (request->data.nr == SYS_clone) {
		struct birth *birth = thread->birth;
		if (!birth || birth->approved || birth->flags != arguments[0])
			return VERDICT_REFUSE;
		birth->approved = true;
		return VERDICT_CONTINUE;
	}
	if (arguments[0] == NOTIFY_CLONE_FAILED && thread->birth)
		thread->birth->returned = thread->birth->approved;
	if (arguments[0] != NOTIFY_GRANT || arguments[1] >= ARRAY_SIZE(thread->grants) ||
	    !thread->grants[arguments[1]])
		return VERDICT_REFUSE;
	listener_expect_locked(thread, false);
	// Borrowed, so that the file does not seem to be in use if the stub has unmapped it again
	// before this thread next runs.
	*grant = host_file_borrow(thread->grants[arguments[1]]);
	return VERDICT_GRANT;
}

static void serve_stub(const struct seccomp_notif *request)
{
	struct host_file *grant = NULL;
	switch (judge(request, &grant)) {
	case VERDICT_STRANGER:
		serve_stranger(request);
		break;
	case VERDICT_REFUSE:
		respond(request->id, -EINTR, 0);
		break;
	case VERDICT_CONTINUE:
		let_continue(request->id);
		break;
	case VERDICT_GRANT:
		respond_with_file(request->id, grant->fd, STUB_FD_FILE);
		host_file_give_back(grant);
		break;
	}
}

static void rest_while_needless(void)
{
	GUARD(&stubs_lock);
	if (listeners.active <= MAX(listeners.expected, 1UL))
		return;
	WAITING_ON(&listeners.wanted, WAIT_ANY_EVENT);
	listeners.active--;
	listeners.resting++;
	while (!listeners.recalled) {
		mutex_unlock(&stubs_lock);
		wait_uninterruptible(NEVER);
		mutex_lock(&stubs_lock);
	}
	listeners.recalled--;
}

static void *listen_for_ever(void *unused)
{
	for (;; rest_while_needless()) {
		struct seccomp_notif request = { 0 };
		if (ioctl(listener.raw, SECCOMP_IOCTL_NOTIF_RECV, &request) < 0 || !request.pid)
			continue; // its sender was killed
		if ((pid_t)request.pid == template.pid)
			serve_template(&request);
		else
			serve_stub(&request);
	}
	return NULL;
}

void listener_expect_locked(struct guest_thread *thread, bool is_expected)
{
	listeners.expected += is_expected - thread->is_expected;
	thread->is_expected = is_expected;
	if (!is_expected || listeners.active >= MIN(listeners.expected, listeners.most))
		return;
	if (listeners.resting) {
		listeners.resting--;
		listeners.recalled++;
		waitq_wake(&listeners.wanted, WAIT_ANY_EVENT);
	} else if (host_thread_start(listen_for_ever, NULL) < 0) {
		return;
	}
	listeners.active++;
}

long listener_start(hostfd fd, pid_t template_pid, int cpus)
{
	// A tracer's stop makes a stub repeat a notification, and two threads must not both serve
	// it.
	listeners.most = platform->has_slots ? MIN((size_t)cpus, (size_t)LISTENERS_MAX) : 1;
	listener = fd;
	template.pid = template_pid;
	// Hands the CPU straight over, which halves a round trip. Hosts before 6.6 refuse it.
	ioctl(listener.raw, NOTIF_SET_FLAGS, NOTIF_SYNC_WAKE_UP);
	return host_thread_start(listen_for_ever, NULL);
}
