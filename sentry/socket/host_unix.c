// Unix sockets on a volume whose other end is outside the sandbox, for --host-uds.
//
// The guest's socket is an ordinary one. Its peer is a hidden socket that stands in for the far
// end, and a pump copies between that and a flow of the gofer's (base/relay_protocol.h). A listener
// has a pump too, which takes flows from the gofer and connects a stand-in for each.
//
// Datagrams only go out. Their stand-in is bound at the host's node, so that all senders share one
// flow and their order holds. It goes when nobody has used it for a while.
//
// Locking: every pump runs on the timers' thread, so none needs a lock, and all stop for a
// snapshot.
#include <sys/epoll.h>

#include "base/host_epoch.h"
#include "base/log.h"
#include "base/poller.h"
#include "base/relay_protocol.h"
#include "fs/goferfs/goferfs.h"
#include "fs/vfs/path.h"
#include "net/unix/unix.h"
#include "sentry/socket/socket.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/sleep.h"

enum { STEPS_PER_TURN = 16, PATH_AT = offsetof(struct sockaddr_un, sun_path) };
#define RETRY_INTERVAL (10 * MILLISECOND)
#define IDLE_INTERVAL SECOND
#define FLUSH_PATIENCE (2 * SECOND)

struct pump {
	struct poller_watch flow;
	struct timer turn, idle;
	struct wait_entry events;
	struct socket_caller outsider; // is nobody, so that no server takes it for one of its users
	struct net_ns *ns;
	struct unix_socket *listener; // held; NULL for a connection's pump
	struct socket *stand_in;      // NULL for a listener's pump
	struct list_node node;
	bool has_sent_end, is_done_sending;
	size_t in_len, in_done; // of the frame from the gofer that the guest has not taken
	uint8_t *in;
};

static struct mutex pumps_lock = MUTEX_INIT(RANK_WAITQ);
static struct list pumps;
static uint8_t frame[1 + RELAY_FRAME_MAX];

static void on_flow_event(struct poller_watch *watch, uint32_t events)
{
	timer_set(&container_of(watch, struct pump, flow)->turn, 0);
}

static void on_socket_event(struct wait_entry *entry, uint32_t events)
{
	timer_set(&container_of(entry, struct pump, events)->turn, 0);
}

static bool is_for_datagrams(const struct pump *pump)
{
	return pump->stand_in && pump->stand_in->type == SOCK_DGRAM;
}

static void drop_listener(struct pump *pump)
{
	GUARD(&unix_lock);
	if (pump->listener)
		unix_drop_locked(MOVE(pump->listener));
}

static void pump_put(struct pump *pump)
{
	waitq_remove(&pump->events);
	poller_remove(&pump->flow);
	timer_cancel(&pump->turn);
	hostfd_close(&pump->flow.fd);
	drop_listener(pump);
	socket_putp(&pump->stand_in);
	cred_putp(&pump->outsider.cred);
	net_ns_put(pump->ns);
	mem_free(pump->in);
	mutex_lock(&pumps_lock);
	list_remove(&pumps, &pump->node);
	mutex_unlock(&pumps_lock);
	timer_cancel(&pump->idle); // which a flush may have set until now
	mem_free(pump);
}
DEFINE_OWNED(pump)

// Each step gives 0 if there may be more to do, -EAGAIN if not, and otherwise ends the pump.
static long step_inward(struct pump *pump)
{
	if (!pump->in) {
		struct iovec parts[] = { { frame, 1 }, { frame + 1, RELAY_FRAME_MAX } };
		size_t len = (size_t)TRY(relay_receive_frame(pump->flow.fd, parts) ?: -EPIPE) - 1;
		host_epoch_end();
		if (frame[0] != RELAY_DATA)
			return socket_shutdown(pump->stand_in, SHUT_WR);
		if (!(pump->in = mem_dup(&kernel_account, frame + 1, len ?: 1)))
			return -ENOMEM;
		pump->in_len = len;
		pump->in_done = 0;
	}
	struct iobuf data = iobuf_of(pump->in + pump->in_done, pump->in_len - pump->in_done);
	long sent = socket_send(pump->stand_in, &pump->outsider, &(struct message){ &data });
	pump->in_done = sent == -EPIPE ? pump->in_len : pump->in_done + (size_t)TRY(sent);
	if (pump->in_done == pump->in_len)
		mem_free(MOVE(pump->in));
	return 0;
}

static long send_frame(struct pump *pump, enum relay_frame kind, size_t len)
{
	frame[0] = kind;
	long sent = gofer_send(pump->flow.fd, &(struct iovec){ frame, 1 + len }, 1, HOSTFD_NONE);
	// What the gofer sent before it closed the flow must still arrive.
	pump->is_done_sending = sent == -EPIPE || sent == -ECONNRESET;
	if (pump->is_done_sending && !is_for_datagrams(pump))
		return socket_shutdown(pump->stand_in, SHUT_RD) ?: -EAGAIN;
	return MIN(sent, 0L);
}

static long read_guest(struct pump *pump, size_t len, int flags)
{
	struct iobuf data = iobuf_of(frame + 1, len);
	CLEANUP(message_clear) struct message message = { &data, flags };
	long result = socket_receive(pump->stand_in, &message);
	// A reset is told once, and may come ahead of the last messages.
	return result == -ECONNRESET ? socket_receive(pump->stand_in, &message) : result;
}

static bool guest_has_closed(struct pump *pump)
{
	GUARD(&unix_lock);
	return unix_of(pump->stand_in)->peer->closed;
}

static bool has_message(struct pump *pump)
{
	GUARD(&unix_lock);
	return pump->stand_in->type != SOCK_STREAM && unix_of(pump->stand_in)->message_count;
}

// The gofer answers RELAY_CLOSE by closing the flow, once it has passed on all that came before.
static long step_outward(struct pump *pump)
{
	if (pump->is_done_sending)
		return -EAGAIN;
	size_t len = (size_t)TRY(read_guest(pump, RELAY_FRAME_MAX, MSG_PEEK));
	if (len || has_message(pump)) {
		TRY(send_frame(pump, RELAY_DATA, len));
		return MIN(read_guest(pump, len, 0), 0L);
	}
	if (!pump->has_sent_end)
		TRY(send_frame(pump, RELAY_END, 0));
	pump->has_sent_end = true;
	if (guest_has_closed(pump)) {
		TRY(send_frame(pump, RELAY_CLOSE, 0));
		pump->is_done_sending = true;
	}
	return -EAGAIN;
}

static void retire_if_unused(struct timer *idle)
{
	struct pump *pump = container_of(idle, struct pump, idle);
	struct unix_socket *u = unix_of(pump->stand_in);
	GUARD(&unix_lock);
	if (u->users > 1 || u->message_count) {
		timer_set(idle, deadline_after(IDLE_INTERVAL));
		return;
	}
	unix_unbind_locked(u);
	timer_set(&pump->turn, 0);
}

static long step_datagrams(struct pump *pump)
{
	struct iovec parts[] = { { frame, 1 }, { frame + 1, RELAY_FRAME_MAX } };
	if (relay_receive_frame(pump->flow.fd, parts) != -EAGAIN) // the gofer has closed it
		return -EPIPE;
	if (pump->is_done_sending)
		return -EAGAIN;
	if (!READ_ONCE(unix_of(pump->stand_in)->named_here)) {
		TRY(send_frame(pump, RELAY_CLOSE, 0));
		pump->is_done_sending = true;
		return 0;
	}
	TRY(step_outward(pump));
	timer_set(&pump->idle, deadline_after(IDLE_INTERVAL));
	return 0;
}

static long step_connection(struct pump *pump)
{
	if (is_for_datagrams(pump))
		return step_datagrams(pump);
	long outward = step_outward(pump);
	if (outward < 0 && outward != -EAGAIN)
		return outward;
	long inward = step_inward(pump);
	return inward == -EAGAIN ? outward : inward;
}

static void take_turn(struct timer *turn);

// Takes the flow.
static long pump_new(const struct socket *guests, struct net_ns *ns, hostfd *flow,
		     bool is_connection, struct pump **out)
{
	OWNED(pump) pump = NEW(guests->account, struct pump);
	if (!pump)
		return -ENOMEM;
	*pump = (struct pump){
		.flow = { hostfd_move(flow), on_flow_event },
		.turn.fire = take_turn,
		.idle.fire = retire_if_unused,
		.events = { .events = WAIT_ANY_EVENT, .notify = on_socket_event },
		.outsider = { guests->account, cred_new(guests->account, ID_NONE, ID_NONE, 0) },
		.ns = net_ns_get(ns),
	};
	if (!pump->outsider.cred)
		return -ENOMEM;
	if (is_connection) {
		TRY(socket_new(ns, &pump->outsider, (struct socket_kind){ AF_UNIX, guests->type },
			       &pump->stand_in));
		unix_of(pump->stand_in)->is_relayed = true;
	}
	*out = MOVE(pump);
	return 0;
}

// Takes the pump. Its first turn does the rest, since from then on it may end at any time.
static void pump_start(struct pump *pump, struct unix_socket *listener)
{
	GUARD(&unix_lock);
	GUARD(&pumps_lock);
	if (pump->stand_in)
		list_append(&pumps, &pump->node);
	if (listener) {
		pump->listener = unix_hold_locked(listener);
		listener->is_relayed = true;
	}
	timer_set(&pump->turn, 0);
}

// Clients wait outside until there is room, so that they are accepted in the order they came.
static long await_room(struct unix_socket *listener)
{
	GUARD(&unix_lock);
	if (listener->closed)
		return -EPIPE;
	if (listener->pending_count <= listener->backlog)
		return 0;
	unix_stall_locked(listener);
	return -EAGAIN;
}

static long step_listener(struct pump *pump)
{
	TRY(await_room(pump->listener));
	OWNED_FD flow = HOSTFD_NONE;
	long len = gofer_receive(pump->flow.fd, &(struct iovec){ frame, 1 }, 1, &flow);
	TRY(len == -EMFILE ? 0 : len ?: -EPIPE);
	host_epoch_end();
	OWNED(pump) client = NULL;
	if (flow.raw >= 0 &&
	    pump_new(&pump->listener->socket, pump->ns, &flow, true, &client) == 0 &&
	    unix_connect_to(unix_of(client->stand_in), &client->outsider, pump->listener) == 0)
		pump_start(MOVE(client), NULL);
	return 0;
}

static long run_steps(struct pump *pump)
{
	if (!pump->events.queue) {
		waitq_add(&(pump->stand_in ?: &pump->listener->socket)->events, &pump->events);
		TRY(poller_add(&pump->flow, EPOLLIN | EPOLLOUT | EPOLLET));
		if (is_for_datagrams(pump))
			timer_set(&pump->idle, deadline_after(IDLE_INTERVAL));
	}
	for (int i = 0; i < STEPS_PER_TURN; i++)
		TRY((pump->stand_in ? step_connection : step_listener)(pump));
	timer_set(&pump->turn, clock_now()); // behind the timers that are due
	return 0;
}

static void take_turn(struct timer *turn)
{
	struct pump *pump = container_of(turn, struct pump, turn);
	long result = run_steps(pump);
	if (result < 0 && result != -EAGAIN)
		pump_put(pump);
}

static void tell_once(struct task *t, const char *path, const char *what)
{
	if (!atomic_exchange(&t->container->told_of_host_socket, true))
		log_warning("the socket %s %s", path, what);
}

static bool may_lead_outside(struct task *t, const struct socket *socket)
{
	return *t->container->container_id && socket->family == AF_UNIX;
}

// Gives a pump that has not started, with a stand-in for the host's socket at `to`.
static long open_far_end(struct task *t, const struct socket *socket,
			 const struct socket_address *to, struct unix_target *far,
			 struct pump **out)
{
	if (!may_lead_outside(t, socket) || to->len <= PATH_AT || !to->un.sun_path[0])
		return -ECONNREFUSED;
	// The name may lead elsewhere than when the guest was refused, so its rights are checked
	// again.
	struct socket_caller caller = socket_caller_of(t);
	TRY(unix_target_resolve(&caller, to, far));
	OWNED_FD flow = HOSTFD_NONE;
	long result = goferfs_open_socket(((struct dentry *)far->node.object)->inode, GOFER_CONNECT,
					  socket->type, &flow);
	if (result == -EPERM)
		tell_once(t, (const char *)far->address.bytes + PATH_AT,
			  "has no listener in the sandbox; --host-uds=open reaches the host's");
	TRY(result == -EPERM || result == -EOPNOTSUPP ? -ECONNREFUSED : result);
	return pump_new(socket, socket->ns, &flow, true, out);
}

long host_unix_reach(struct task *t, struct socket *socket, const struct socket_address *to)
{
	if (socket->type != SOCK_DGRAM)
		return -ECONNREFUSED;
	UNIX_TARGET(far);
	OWNED(pump) pump = NULL;
	TRY(open_far_end(t, socket, to, &far, &pump));
	mutex_lock(&unix_lock);
	bool is_first = unix_take_name_locked(unix_of(pump->stand_in), &far) == 0;
	mutex_unlock(&unix_lock);
	if (is_first)
		pump_start(MOVE(pump), NULL);
	return 0;
}

static long connect_once(struct task *t, struct socket *socket, const struct socket_address *to)
{
	UNIX_TARGET(far);
	OWNED(pump) pump = NULL;
	TRY(open_far_end(t, socket, to, &far, &pump));
	unix_of(pump->stand_in)->name = far.address;
	TRY(unix_join(unix_of(socket), unix_of(pump->stand_in), &pump->outsider));
	pump_start(MOVE(pump), NULL);
	return 0;
}

long host_unix_connect(struct task *t, struct file *file, const struct socket_address *to)
{
	struct socket *socket = socket_of(file);
	struct socket_caller caller = socket_caller_of(t);
	if (socket->type == SOCK_DGRAM)
		return host_unix_reach(t, socket, to) ?: socket_connect(socket, &caller, to);
	long result;
	// Nothing tells when the far backlog has room.
	int64_t deadline = socket->options.send_timeout == NEVER
				   ? NEVER
				   : deadline_after(socket->options.send_timeout);
	while ((result = connect_once(t, socket, to)) == -EAGAIN && !(file->flags & O_NONBLOCK) &&
	       clock_now() < deadline)
		if (task_sleep(deadline_after(RETRY_INTERVAL)) == -ERESTARTSYS)
			return -ERESTARTSYS;
	return result;
}

void host_unix_listen(struct task *t, struct socket *socket)
{
	struct unix_socket *u = unix_of(socket);
	if (!may_lead_outside(t, socket) || !u->node.object || READ_ONCE(u->is_relayed))
		return;
	OWNED_FD clients = HOSTFD_NONE;
	struct pump *pump;
	long result = goferfs_open_socket(((struct dentry *)u->node.object)->inode, GOFER_LISTEN,
					  socket->type, &clients)
			      ?: pump_new(socket, socket->ns, &clients, false, &pump);
	const char *path = (const char *)u->name.bytes + PATH_AT;
	if (result == 0)
		pump_start(pump, u);
	else if (result == -EPERM)
		tell_once(t, path, "serves only this sandbox; --host-uds=create lets the host in");
	else if (result != -EOPNOTSUPP)
		tell_once(t, path, "serves only this sandbox, since the host cannot listen there");
}

// Gives whether the account has any.
static bool hurry_connections(const struct account *account)
{
	bool found = false;
	GUARD(&pumps_lock);
	LIST_FOR_EACH(pump, &pumps, struct pump, node) {
		found |= pump->outsider.account == account;
		if (pump->outsider.account == account && is_for_datagrams(pump))
			timer_set(&pump->idle, 0);
	}
	return found;
}

void host_unix_flush(const struct account *account)
{
	for (int64_t deadline = deadline_after(FLUSH_PATIENCE); hurry_connections(account);) {
		if (clock_now() > deadline) {
			log_warning("a Unix socket's peer on the host may lack the program's last "
				    "data");
			return;
		}
		wait_uninterruptible(deadline_after(MILLISECOND));
	}
}
