// One epoll holds the two listening sockets, their connections, the owner's pipe and a timer. A
// connection to the Sentry is kept here only to see it close, for --idle-timeout.
#include "runtime/do/callers.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "gofer/steering.h"
#include "runtime/core/pause.h"
#include "runtime/do/ask_launcher.h"
#include "runtime/do/explain.h"
#include "runtime/do/heritage.h"
#include "runtime/flags/words.h"
#include "runtime/support/lasting.h"

struct source {
	hostfd fd;
	void (*ready)(struct source *source);
	struct list_node awaiting_node;
	uint32_t watched_origin; // or 0
};

static struct {
	struct do_options *options;
	struct state *state;
	struct stand_in *stand_in;
	struct watchdog *watchdog;
	struct source for_sentry, for_launcher, owner, timer, room;
	size_t connection_count;
	struct list awaiting_end;
	int64_t gives_up_at; // 0 until it is going down
	hostfd answering;
} self;

static long watch(struct source *source, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = source } };
	return HOST(epoll_ctl(self.stand_in->callers.raw, EPOLL_CTL_ADD, source->fd.raw, &event));
}

// The Sentry or the watchdog may have the same file, so a close is not enough.
static void unwatch(struct source *source)
{
	epoll_ctl(self.stand_in->callers.raw, EPOLL_CTL_DEL, source->fd.raw, NULL);
	hostfd_close(&source->fd);
}

static void set_timer(void)
{
	int64_t idle = self.connection_count ? 0 : self.options->idle_timeout;
	int64_t deadline = self.gives_up_at ?: idle ? deadline_after(idle) : 0;
	timerfd_settime(self.timer.fd.raw, TFD_TIMER_ABSTIME,
			&(struct itimerspec){ .it_value = timespec_of(deadline) }, NULL);
}

static void go_down(int grace_milliseconds)
{
	const struct sandbox *sandbox = &self.stand_in->sandbox;
	int64_t patience =
		(int64_t)grace_milliseconds + sandbox_grace_milliseconds(sandbox->has_relay);
	int64_t deadline = deadline_after(patience * MILLISECOND);
	if (self.gives_up_at && self.gives_up_at <= deadline)
		return;
	self.gives_up_at = deadline;
	set_timer();
	sandbox_resume(self.state->sentry);
	rpc_send(sandbox->rpc, RPC_END, grace_milliseconds);
}

static void timer_ready(struct source *timer)
{
	if (read(timer->fd.raw, &(uint64_t){ 0 }, sizeof(uint64_t)) < 0)
		return;
	if (!self.gives_up_at) {
		go_down(DEFAULT_GRACE_MILLISECONDS);
		return;
	}
	log_error("the sandbox did not end when it was told to");
	stand_in_end_broken(self.stand_in);
}

static void owner_ready(struct source *owner)
{
	char ignored[512];
	long len = HOST(read(owner->fd.raw, ignored, sizeof ignored));
	if (len > 0 || len == -EAGAIN)
		return;
	unwatch(owner);
	go_down(DEFAULT_GRACE_MILLISECONDS);
}

static void take_signal(int signal)
{
	if (signal == SIGTERM || signal == SIGINT || signal == SIGHUP)
		go_down(DEFAULT_GRACE_MILLISECONDS);
}

static void drop_connection(struct source *connection)
{
	if (connection->watched_origin)
		IGNORE(steering_ask(self.stand_in->sandbox.steering, STEERING_UNWATCH,
				    connection->watched_origin, "", HOSTFD_NONE));
	unwatch(connection);
	list_remove(&self.awaiting_end, &connection->awaiting_node);
	mem_free(connection);
	self.connection_count--;
	set_timer();
}

static void keep_connection(hostfd *fd, void (*ready)(struct source *), uint32_t events)
{
	SCRATCH struct source *connection = NEW(&kernel_account, struct source);
	if (!connection)
		return;
	*connection = (struct source){ *fd, ready };
	if (watch(connection, events) < 0)
		return;
	hostfd_move(fd);
	IGNORE(MOVE(connection));
	self.connection_count++;
	set_timer();
}

void callers_count(hostfd socket)
{
	OWNED_FD owned = socket;
	if (self.options->idle_timeout)
		keep_connection(&owned, drop_connection, EPOLLRDHUP);
}

static void rewatch(struct source *source, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = source } };
	epoll_ctl(self.stand_in->callers.raw, EPOLL_CTL_MOD, source->fd.raw, &event);
}

static void room_ready(struct source *room)
{
	rewatch(&self.for_sentry, EPOLLIN);
}

// While the Sentry does not read, callers stay in the listener's queue. Otherwise a send would
// block at last, and nothing could take the sandbox down.
static void pass_to_sentry(struct source *listener)
{
	if (poll(&(struct pollfd){ self.room.fd.raw, POLLOUT }, 1, 0) == 0) {
		rewatch(listener, 0);
		rewatch(&self.room, EPOLLOUT | EPOLLONESHOT);
		return;
	}
	OWNED_FD caller = { accept4(listener->fd.raw, NULL, NULL, SOCK_CLOEXEC) };
	if (caller.raw < 0)
		return;
	rpc_send_descriptor(self.stand_in->sandbox.rpc, RPC_ATTACH, 0, caller);
	callers_count(hostfd_move(&caller));
}

static long change_caps(char *text)
{
	struct caps changes = { 0 }, *caps = &self.options->caps;
	changes.memory = strtoll(text, &text, 10);
	changes.tasks = strtoll(text, &text, 10);
	changes.cpus = strtod(text, NULL);
	long moves = TRY(caps_change(caps, &changes));
	if (changes.memory) {
		if (watchdog_restart(self.watchdog) < 0)
			stand_in_end_broken(self.stand_in);
		self.stand_in->changes = self.watchdog->pidfd;
	}
	struct limits to = caps->limits;
	TRY(log_failure(
		sandbox_change_limits(&self.stand_in->sandbox,
				      (struct limits){ to.memory ?: -1, to.tasks,
						       to.cpu_quota_us ?: -1, to.cpu_period_us }),
		"cannot tell the program its limits"));
	put_member(self.state->config, "limits", caps_describe(caps));
	TRY(state_save(self.state));
	return moves;
}

static long change_rules(bool allows_public, hostfd list)
{
	// One that has only ports was given no resolver.
	if (!self.options->network.resolver_count) {
		log_error(
			"the sandbox was started without a network; one of picket up can be given "
			"one later, unless it has --network none");
		return -ENOTSUP;
	}
	SCRATCH char *rules = lasting_array(STEERING_TEXT_MAX + 2, 1);
	TRY(log_failure(HOST(pread(list.raw, rules, STEERING_TEXT_MAX + 1, 0)), "--allow-net"));
	OWNED_FD hosts = { open("/etc/hosts", O_RDONLY | O_CLOEXEC) };
	TRY(log_failure(steering_ask(self.stand_in->sandbox.steering, STEERING_RULES, allows_public,
				     rules, hosts),
			"cannot change the network's rules"));
	char **flags = words_append(NULL, allows_public ? "--net" : NULL);
	self.options->network_flags =
		words_append(flags, *rules ? lasting_printf("--allow-net=%s", rules) : NULL);
	return 0;
}

static long discard(hostfd socket)
{
	if (socket.raw >= 0 && self.owner.fd.raw >= 0)
		rpc_send_descriptor(socket, RPC_DESCRIPTOR, 0, self.owner.fd);
	self.options->is_discarded = true;
	rpc_send(self.stand_in->sandbox.rpc, RPC_SIGNAL_ALL, SIGKILL);
	go_down(0);
	return 0;
}

static long obey(struct source *connection, struct rpc_message *request, hostfd passed)
{
	switch ((enum launcher_request)request->kind) {
	case ASK_EXPLAIN:
		explain_exec_failure(self.options, request->text, request->value);
		return 0;
	case ASK_PASSED_MEMORY:
		return watchdog_has_killed(self.watchdog) ||
		       caps_memory_was_passed(&self.options->caps);
	case ASK_WATCH:
		connection->watched_origin = (uint32_t)request->value;
		return log_failure(steering_ask(self.stand_in->sandbox.steering, STEERING_WATCH,
						connection->watched_origin, "", passed),
				   "cannot keep a journal");
	case ASK_CAPS:
		return change_caps(request->text);
	case ASK_RULES:
		return change_rules(request->value, passed);
	case ASK_HERITAGE:
		return log_failure(heritage_write(self.options, passed), "cannot tell the flags");
	case ASK_DISCARD:
		return discard(passed);
	default:
		return log_failure(-EPROTO, "request %u", request->kind);
	}
}

static void log_to_caller(enum log_level level, const char *message)
{
	rpc_send_text(self.answering, RPC_LOG, (int)level, message);
}

static void take_request(struct source *connection)
{
	struct rpc_message request;
	OWNED_FD passed = HOSTFD_NONE;
	if (rpc_receive(connection->fd, &request, &passed) < 0) {
		drop_connection(connection);
	} else if (request.kind == ASK_END) {
		list_remove(&self.awaiting_end, &connection->awaiting_node);
		list_append(&self.awaiting_end, &connection->awaiting_node);
		go_down(request.value);
	} else {
		self.answering = connection->fd;
		log_set_thread_sink(log_to_caller);
		long result = obey(connection, &request, passed);
		log_set_thread_sink(NULL);
		rpc_send(connection->fd, RPC_DONE, (int)result);
	}
}

static void accept_requests(struct source *listener)
{
	OWNED_FD caller = { accept4(listener->fd.raw, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) };
	if (caller.raw >= 0)
		keep_connection(&caller, take_request, EPOLLIN);
}

static void serve_one(struct stand_in *stand_in)
{
	struct epoll_event event;
	if (epoll_wait(stand_in->callers.raw, &event, 1, 0) == 1) {
		struct source *source = event.data.ptr;
		source->ready(source);
	}
}

static long open_sources(void)
{
	self.stand_in->callers.raw = (int)TRY(HOST(epoll_create1(EPOLL_CLOEXEC)));
	self.timer.fd.raw =
		(int)TRY(HOST(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)));
	TRY(state_listen(self.state, CONTROL_SOCKET, &self.for_sentry.fd));
	TRY(state_listen(self.state, LAUNCHER_SOCKET, &self.for_launcher.fd));
	TRY(watch(&self.timer, EPOLLIN));
	TRY(watch(&self.room, EPOLLONESHOT));
	TRY(watch(&self.for_sentry, EPOLLIN));
	return watch(&self.for_launcher, EPOLLIN);
}

long callers_listen(struct do_options *options, struct state *state, struct stand_in *stand_in,
		    struct watchdog *watchdog)
{
	self = (__typeof__(self)){ options,
				   state,
				   stand_in,
				   watchdog,
				   { HOSTFD_NONE, pass_to_sentry },
				   { HOSTFD_NONE, accept_requests },
				   { options->owner, owner_ready },
				   { HOSTFD_NONE, timer_ready },
				   { stand_in->sandbox.rpc, room_ready } };
	struct rlimit files; // one for each caller
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	TRY(log_failure(open_sources(), "cannot take commands"));
	if (options->owner.raw >= 0)
		TRY(log_failure(watch(&self.owner, EPOLLIN), "--owner-fd"));
	set_timer();
	stand_in->take_callers = serve_one;
	stand_in->take_signal = options->is_up ? take_signal : NULL;
	return 0;
}

void callers_stop(void)
{
	if (!self.state)
		return;
	unwatch(&self.for_sentry);
	unwatch(&self.for_launcher);
}

void callers_tell_end(int status)
{
	LIST_FOR_EACH(connection, &self.awaiting_end, struct source, awaiting_node)
		rpc_send(connection->fd, RPC_DONE, status);
}
