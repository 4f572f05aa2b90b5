// The names of Unix sockets. A path is known by its node, and an abstract name by its bytes, its
// namespace and the socket's type.
#include <stdio.h>

#include "base/host.h"
#include "net/unix/unix.h"

enum { PATH_AT = offsetof(struct sockaddr_un, sun_path) };
enum { AUTOMATIC_DIGITS = 5, AUTOMATIC_NAMES = 1 << (4 * AUTOMATIC_DIGITS) };

static struct hash_table names; // under unix_lock

static const void *identity_of(struct handle node)
{
	return node.object ? node.ops->identity(node.object) : NULL;
}

static uint64_t name_hash(const struct socket_address *name, const void *node)
{
	return node ? hash_bytes(&node, sizeof node, 0) : hash_bytes(name->bytes, name->len, 1);
}

static struct unix_socket *find(const struct socket *asker, const struct socket_address *name,
				const void *node)
{
	HASH_FOR_EACH(u, &names, name_hash(name, node), struct unix_socket, name_node) {
		if (identity_of(u->node) != node)
			continue;
		// Each container reaches the host through its own gofer.
		if (u->is_relayed && u->socket.type == SOCK_DGRAM &&
		    u->socket.account != asker->account)
			continue;
		if (node ||
		    (u->socket.ns == asker->ns && u->socket.type == asker->type &&
		     u->name.len == name->len && !memcmp(u->name.bytes, name->bytes, name->len)))
			return u;
	}
	return NULL;
}

long unix_address_check(const struct socket_address *address)
{
	bool fits = address->len > PATH_AT && address->len <= sizeof address->un;
	return fits && address->family == AF_UNIX ? 0 : -EINVAL;
}

// A path ends at its first NUL, and gets one if it has none.
static long normalise(const struct socket_address *address, struct socket_address *out)
{
	TRY(unix_address_check(address));
	*out = (struct socket_address){ .len = address->len };
	memcpy(out->bytes, address->bytes, address->len);
	if (out->un.sun_path[0])
		out->len = PATH_AT + strlen((char *)out->bytes + PATH_AT) + 1;
	return 0;
}

long unix_target_resolve(const struct socket_caller *caller, const struct socket_address *address,
			 struct unix_target *out)
{
	TRY(normalise(address, &out->address));
	out->domain = caller->cred->domain;
	const char *path = (char *)out->address.bytes + PATH_AT;
	return *path ? caller->paths->find(caller, path, &out->node) : 0;
}

void unix_target_free(struct unix_target *target)
{
	handle_drop(&target->node);
}

long unix_find_locked(const struct unix_socket *from, const struct unix_target *target,
		      struct unix_socket **out)
{
	struct unix_socket *found =
		find(&from->socket, &target->address, identity_of(target->node));
	if (!found)
		return -ECONNREFUSED;
	if (found->socket.type != from->socket.type)
		return -EPROTOTYPE;
	if (!target->node.object && found != from->peer &&
	    !domain_reaches(target->domain, found->domain, SCOPE_ABSTRACT_UNIX_SOCKET))
		return -EPERM;
	*out = found;
	return 0;
}

long unix_take_name_locked(struct unix_socket *u, struct unix_target *name)
{
	if (u->name.len)
		return -EINVAL;
	if (find(&u->socket, &name->address, identity_of(name->node)))
		return -EADDRINUSE;
	u->name = name->address;
	SWAP(u->node, name->node);
	u->named_here = true;
	hash_insert(&names, &u->name_node, name_hash(&u->name, identity_of(u->node)));
	return 0;
}

static long take_any_name_locked(struct unix_socket *u)
{
	if (u->name.len)
		return 0;
	unsigned start;
	host_random(&start, sizeof start);
	struct unix_target name = { .address = { .len = PATH_AT + 1 + AUTOMATIC_DIGITS,
						 .family = AF_UNIX } };
	for (unsigned i = 0; i < AUTOMATIC_NAMES; i++) {
		snprintf(name.address.un.sun_path + 1, AUTOMATIC_DIGITS + 1, "%05x",
			 (start + i) % AUTOMATIC_NAMES);
		if (unix_take_name_locked(u, &name) == 0)
			return 0;
	}
	return -ENOSPC;
}

long unix_name_if_needed_locked(struct unix_socket *u)
{
	return options_want_sender(&u->socket.options) ? take_any_name_locked(u) : 0;
}

long unix_bind(struct socket *socket, const struct socket_caller *caller,
	       const struct socket_address *address)
{
	struct unix_socket *u = unix_of(socket);
	if (address->len == PATH_AT && address->family == AF_UNIX) {
		GUARD(&unix_lock);
		return take_any_name_locked(u);
	}
	UNIX_TARGET(name);
	TRY(normalise(address, &name.address));
	const char *path = (char *)name.address.bytes + PATH_AT;
	if (*path) {
		long made = caller->paths->create(caller, path, &name.node);
		TRY(made == -EEXIST ? -EADDRINUSE : made);
	}
	mutex_lock(&unix_lock);
	long result = unix_take_name_locked(u, &name);
	mutex_unlock(&unix_lock);
	if (result < 0 && *path)
		caller->paths->remove(caller, path);
	return result;
}

void unix_unbind_locked(struct unix_socket *u)
{
	if (u->named_here)
		hash_remove(&names, &u->name_node);
	u->named_here = false;
}
