// Unix sockets in a snapshot. They are here and not in net/, since they refer to files, names and
// processes. Only tasks change them, so a save needs no lock.
//
// A socket that has been closed is saved too, for as long as a peer or a message refers to it.
#include "fs/vfs/snapshot.h"
#include "net/core/save.h"
#include "net/save.h"
#include "net/unix/unix.h"
#include "sentry/socket/socket.h"
#include "sentry/task/save.h"

static long code_process(struct snapshot *s, struct handle *process)
{
	TRY(snapshot_optional(s, &pid_kind, &process->object, NULL));
	if (s->loading)
		*process = handle_copy(handle_of_pid(process->object));
	return 0;
}

static long code_name(struct snapshot *s, struct unix_socket *u)
{
	UNIX_TARGET(name);
	name.address = u->name;
	TRY(SNAP(s, name.address.len));
	TRY(SNAP_CHECK(s, name.address.len <= sizeof name.address.un + 1)); // a NUL may be added
	TRY(snapshot_bytes(s, name.address.bytes, name.address.len));
	TRY(SNAP_CHECK(s, !name.address.len || name.address.len > sizeof(sa_family_t)));
	if (!TRY(snapshot_flag(s, u->named_here))) {
		u->name = name.address;
		return 0;
	}
	struct dentry *node = u->node.object;
	TRY(name.address.un.sun_path[0] ? snapshot_dentry(s, &node) : 0);
	if (!s->loading)
		return 0;
	name.node = node ? handle_of_node(node) : name.node;
	GUARD(&unix_lock);
	return SNAP_CHECK(s, name.address.len && (!node || inode_type(node->inode) == S_IFSOCK) &&
				     unix_take_name_locked(u, &name) == 0);
}

// `context` is any namespace, for a socket that is closed and has none.
static long code_unix(struct snapshot *s, void **object, void *context)
{
	struct socket *socket = *object;
	if (socket && unix_of(socket)->is_relayed && !unix_of(socket)->closed)
		return snapshot_refuse(s, "a Unix socket that reaches the host");
	struct net_ns *ns = socket && !unix_of(socket)->closed ? socket->ns : NULL;
	struct socket_kind kind = { AF_UNIX, socket ? socket->type : 0 };
	TRY(snapshot_optional(s, &net_ns_kind, &ns, NULL));
	TRY(SNAP(s, kind.type));
	if (s->loading) {
		struct socket_caller caller = { .account = s->account };
		TRY(SNAP_CHECK(s, (ns || context) &&
					  !unix_new(ns ?: context, &caller, kind, &socket)));
		*object = socket;
		GUARD(&unix_lock);
		unix_hold_locked(unix_of(socket)); // the load's
	}
	struct unix_socket *u = unix_of(socket);
	TRY(code_name(s, u));
	if (!ns) {
		if (s->loading)
			socket_put(socket);
		return 0;
	}
	TRY(snapshot_socket_fields(s, socket));
	TRY(snapshot_optional(s, &cred_kind, &socket->peer_cred, NULL));
	if (s->loading && socket->peer_cred)
		cred_get(socket->peer_cred);
	TRY(code_process(s, &socket->peer_process));
	TRY(snapshot_domain(s, &u->domain));
	bool is_stalled = u->stalled_node.linked;
	TRY(SNAP(s, socket->listening, u->connected, u->backlog, is_stalled));
	GUARD(&unix_lock);
	if (is_stalled)
		unix_stall_locked(u);
	return SNAP_CHECK(s, (unsigned)u->backlog <= SOCKET_BACKLOG_MAX &&
				     (!socket->listening || (socket->type != SOCK_DGRAM &&
							     !u->connected && socket->peer_cred)));
}

// Another socket of the same type, or NULL.
static long code_other(struct snapshot *s, struct unix_socket *u, struct unix_socket **other)
{
	struct socket *socket = *other ? &(*other)->socket : NULL;
	TRY(snapshot_optional(s, &unix_socket_kind, &socket, u->socket.ns));
	TRY(SNAP_CHECK(s, !socket || socket->type == u->socket.type));
	*other = socket ? unix_of(socket) : NULL;
	return 0;
}

static long code_rights(struct snapshot *s, struct rights **rights)
{
	size_t count = *rights ? (*rights)->count : 0;
	TRY(SNAP(s, count) ?: SNAP_CHECK(s, count <= PASSED_FILES_MAX));
	if (s->loading && count && !(*rights = NEW_FLEX(s->account, struct rights, files, count)))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		struct file *file = (*rights)->files[i].file.object;
		TRY(snapshot_file(s, &file));
		if (s->loading)
			(*rights)->files[(*rights)->count++] =
				(struct passed_file){ handle_of_file(file_get(file)),
						      socket_of(file) };
	}
	return 0;
}

static long code_message(struct snapshot *s, struct unix_socket *u, struct unix_message *message)
{
	const void *data = message ? message->data : NULL;
	size_t len = message ? message->len : 0;
	TRY(snapshot_span(s, &data, &len, INT32_MAX));
	if (s->loading) {
		if (!(message = mem_alloc_data(s->account, USE_SOCKETS, sizeof *message + len)))
			return -ENOMEM;
		*message = (struct unix_message){ .len = len };
		memcpy(message->data, data, len);
	}
	TRY(SNAP(s, message->consumed, message->sent_at, message->sender.uid, message->sender.gid));
	if (s->version >= 2)
		TRY(SNAP(s, message->urgency)
			    ?: SNAP_CHECK(s, !message->urgency ||
						     (message->urgency <= UNIX_MARK && len == 1 &&
						      u->socket.type == SOCK_STREAM)));
	TRY(code_process(s, &message->sender.process));
	TRY(code_other(s, u, &message->from));
	TRY(SNAP_CHECK(s, message->from && message->sent_at >= 0 &&
				  (message->urgency == UNIX_MARK   ? message->consumed == len
				   : u->socket.type == SOCK_STREAM ? message->consumed < len
								   : !message->consumed)));
	TRY(code_rights(s, &message->rights));
	TRY(SNAP_CHECK(s, !message->rights || !message->urgency));
	if (!s->loading)
		return 0;
	GUARD(&unix_lock);
	TRY(SNAP_CHECK(s, !message->rights || rights_depart_locked(message->rights) == 0));
	unix_append_locked(u, message->from, message);
	return 0;
}

// As connect leaves it: with no file, and no reference to the namespace.
static long load_pending(struct snapshot *s, struct unix_socket *listener, struct unix_socket *u)
{
	TRY(SNAP_CHECK(s, listener->socket.listening && u->connected &&
				  socket_is_unowned(&u->socket) &&
				  u->socket.ns == listener->socket.ns));
	net_ns_put(u->socket.ns);
	GUARD(&unix_lock);
	list_append(&listener->pending, &u->pending_node);
	listener->pending_count++;
	return 0;
}

static long finish_unix(struct snapshot *s, void *object)
{
	struct unix_socket *u = unix_of(object);
	if (u->closed)
		return 0;
	TRY(code_other(s, u, &u->peer));
	if (s->loading && u->peer) {
		GUARD(&unix_lock);
		unix_hold_locked(u->peer);
	}
	TRY(SNAP_CHECK(s, u->connected == !!u->peer));
	for (struct list_node *node = u->messages.first; TRY(snapshot_flag(s, node));
	     node = node ? node->next : NULL)
		TRY(code_message(s, u, ITEM_OF(node, struct unix_message, node)));
	for (struct list_node *node = u->pending.first;; node = node ? node->next : NULL) {
		struct unix_socket *pending = ITEM_OF(node, struct unix_socket, pending_node);
		TRY(code_other(s, u, &pending));
		if (!pending)
			return 0;
		TRY(s->loading ? load_pending(s, u, pending) : 0);
	}
}

static void put_unix(void *socket)
{
	GUARD(&unix_lock);
	unix_drop_locked(unix_of(socket));
}

const struct snapshot_kind unix_socket_kind = { "unix_socket", NULL, code_unix, finish_unix,
						put_unix };

bool socket_is_unowned(struct socket *socket)
{
	const struct unix_socket *u = socket->family == AF_UNIX ? unix_of(socket) : NULL;
	return !socket->inode && !(u && (u->closed || u->pending_node.linked));
}
