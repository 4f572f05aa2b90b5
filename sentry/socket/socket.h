// Sockets as a task sees them: their files, their addresses, and the sleeping that net/ leaves out.
#pragma once

#include "fs/vfs/file.h"
#include "net/family.h"

struct pid;
struct task;

// file.c
// Takes the socket, also on failure. `flags` may hold SOCK_NONBLOCK.
MUST_USE long socket_file_new(struct task *t, struct socket *socket, int flags, struct file **out);
// NULL if the file is not a socket.
struct socket *socket_of(const struct file *file);
// -EBADF or -ENOTSOCK.
MUST_USE long socket_file_get(struct task *t, int fd, struct file **out);

extern const struct snapshot_kind socket_file_kind;

// save_unix.c
extern const struct snapshot_kind unix_socket_kind;
// Whether a socket that has been loaded has yet to be given to a file or a listener.
bool socket_is_unowned(struct socket *socket);

// caller.c
struct socket_caller socket_caller_of(struct task *t);
MUST_USE long socket_send_as(struct task *t, struct socket *socket, struct message *message);
struct handle handle_of_pid(struct pid *pid);
struct handle handle_of_file(struct file *file);
// With a reference.
struct handle handle_of_node(struct dentry *dentry);
// As `t` sees it.
struct ucred sender_show(struct task *t, struct sender sender);
MUST_USE long socket_address_fetch(struct task *t, gaddr address, int len,
				   struct socket_address *out);
// Into a buffer of `room` bytes. The whole length goes to `len`.
MUST_USE long socket_address_store(struct task *t, const struct socket_address *address,
				   gaddr buffer, int room, gaddr len);

// One call's waiting on a socket. Declare it with SOCKET_WAIT, and try again while socket_wait
// gives 0.
struct socket_wait {
	struct wait_entry entry;
	struct socket *socket;
	int64_t timeout, deadline;
};
struct socket_wait socket_wait_of(struct file *file, int flags, uint32_t events);
// -EAGAIN at the timeout or if the call must not sleep, or what a signal makes of the call.
MUST_USE long socket_wait(struct socket_wait *wait);
void socket_wait_end(struct socket_wait *wait);
#define SOCKET_WAIT(name, file, flags, events) \
	CLEANUP(socket_wait_end) struct socket_wait name = socket_wait_of(file, flags, events)

// interface_ioctl.c
MUST_USE long interface_ioctl(struct task *t, struct net_ns *ns, unsigned request, gaddr argument);

// ethtool.c
MUST_USE long ethtool_ioctl(struct task *t, struct net_ns *ns, const char *name, gaddr argument);

// tun.c
void tun_device_register(void);
extern const struct snapshot_kind tun_file_kind;

// control.c
// Takes the files and the credentials that message->control_in names.
MUST_USE long control_import(struct task *t, const struct socket *socket, struct message *message);
// Adds the message's credentials and files to control_out, and installs the files.
void control_export(struct task *t, const struct socket *socket, struct message *message);

// Set before any guest runs, if its user could have given it a network and did not.
extern bool socket_explains_no_network;
// After a connect or a send to an address, which may be NULL.
void socket_explain(struct task *t, const struct socket *socket, const struct socket_address *to,
		    long result);
// Likewise, for the audit log. `kind` is its word for the call.
void socket_notice(struct task *t, const char *kind, const struct socket_address *to, long result);

// host_listeners.c
// Before a namespace's TCP sockets are listed, or a port is bound. Hold no lock.
void host_listeners_refresh(struct net_ns *ns);

// host_unix.c
// After a connect was refused: tries for a listener outside the sandbox, and gives the new result.
MUST_USE long host_unix_connect(struct task *t, struct file *file, const struct socket_address *to);
// After a send to an address was refused: gives 0 if it can now reach a socket outside.
MUST_USE long host_unix_reach(struct task *t, struct socket *socket,
			      const struct socket_address *to);
// After a listen: takes clients from outside too, where that is allowed.
void host_unix_listen(struct task *t, struct socket *socket);
// For a container whose processes were killed: waits a while for the host to get what they sent.
void host_unix_flush(const struct account *account);
