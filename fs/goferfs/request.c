// Naming a node to the gofer.
#include "fs/goferfs/node.h"

#define GATE_CLOSED (UINT32_C(1) << 31)

// Polls, because a wake is put off until its sender holds no lock, and the sender may be waiting
// for a directory's lock that we hold.
static long gate_wait(void)
{
	return wait_killable(deadline_after(10 * MILLISECOND)) == -EINTR ? -EINTR : 0;
}

static bool gate_try(struct goferfs *fs, bool alone)
{
	uint32_t state = fs->gate;
	while (!(state & GATE_CLOSED))
		if (atomic_compare_exchange_weak(&fs->gate, &state,
						 alone ? state | GATE_CLOSED : state + 1))
			return true;
	return false;
}

long gate_enter(struct goferfs *fs, bool alone, struct passage *out)
{
	if (!alone && gate_try(fs, false)) {
		*out = (struct passage){ fs, false };
		return 0;
	}
	WAITING_ON(&fs->gate_changed, WAIT_ANY_EVENT);
	while (!gate_try(fs, alone))
		TRY(gate_wait());
	*out = (struct passage){ fs, alone };
	while (alone && fs->gate != GATE_CLOSED)
		TRY(gate_wait());
	return 0;
}

void gate_leave(struct passage *passage)
{
	struct goferfs *fs = passage->fs;
	if (fs && atomic_fetch_sub(&fs->gate, passage->alone ? GATE_CLOSED : 1) & GATE_CLOSED)
		waitq_wake(&fs->gate_changed, WAIT_ANY_EVENT);
}

// Puts `name` before *path, which ends at the end of `buffer`.
static long prepend(const char *buffer, char **path, const char *name)
{
	size_t len = strlen(name);
	if ((size_t)(*path - buffer) <= len)
		return -ENAMETOOLONG;
	if (**path)
		*--*path = '/';
	*path = memcpy(*path - len, name, len);
	return 0;
}

long node_path(struct node *node, const char *name, char buffer[static GOFER_PATH_MAX],
	       const char **out, struct gofer_handle *handle)
{
	char *path = buffer + GOFER_PATH_MAX - 1;
	*path = 0;
	if (name)
		TRY(prepend(buffer, &path, name));
	GUARD(&goferfs_of(node)->lock);
	const struct place *place = LIST_FIRST_ITEM(&node->places, struct place, node);
	if (!place)
		return -ENOENT;
	if (!inode_is_dir(&node->inode) && place->parent) {
		TRY(prepend(buffer, &path, place->name));
		place = place->parent;
	}
	const char *directory_end = *path ? path - 1 : path;
	uint64_t value = place->parent ? place->handle : 0; // the gofer holds the root itself
	for (; place->parent; place = place->parent)
		TRY(prepend(buffer, &path, place->name));
	*out = path;
	*handle = (struct gofer_handle){ value, value ? (uint32_t)(directory_end - path) : 0 };
	return 0;
}

static long call(struct goferfs *fs, struct gofer_request *request, struct gofer_reply *reply)
{
	request->export = fs->export;
	long result = gofer_call(fs->client, request, reply);
	// A file that was created, and whose descriptor we had no room for, cannot be made again.
	if (result == -EMFILE && close_idle_descriptors() && request->op != GOFER_CREATE)
		result = gofer_call(fs->client, request, reply);
	if (reply)
		idle_give_way_to(reply->spares.count ? reply->spares.fds[reply->spares.count - 1]
						     : reply->fd);
	return after_host(fs, result == -EMFILE ? -ENFILE : result);
}

static long call_by_path(struct node *node, const char *name, struct gofer_request request,
			 struct gofer_reply *reply)
{
	UNZEROED char buffer[GOFER_PATH_MAX];
	TRY(node_path(node, name, buffer, &request.path, &request.handle));
	return call(goferfs_of(node), &request, reply);
}

long directory_call(struct node *dir, const char *name, struct gofer_request *request,
		    struct gofer_reply *reply)
{
	PASSAGE(passage);
	TRY(gate_enter(goferfs_of(dir), false, &passage));
	return call_by_path(dir, name, *request, reply);
}

long node_call_locked(struct node *node, struct gofer_request *request, struct gofer_reply *reply)
{
	OWNED(host_file) host = node_descriptor(node);
	if (host) {
		node_flush_early(node);
		struct gofer_request by_descriptor = *request;
		by_descriptor.fd = &host->fd;
		return call(goferfs_of(node), &by_descriptor, reply);
	}
	request->ino = node->inode.attr.ino;
	for (;;) {
		long result = call_by_path(node, NULL, *request, reply);
		if (result != -ENOENT && result != -ENOTDIR && result != -ELOOP &&
		    result != -ESTALE)
			return result;
		if (!node_drop_first_place(node))
			return -ESTALE;
	}
}

long node_call(struct node *node, struct gofer_request *request, struct gofer_reply *reply)
{
	GUARD(&node->busy);
	PASSAGE(passage);
	TRY(gate_enter(goferfs_of(node), false, &passage));
	return node_call_locked(node, request, reply);
}

long node_call_for_attrs(struct node *node, struct gofer_request *request, hostfd *fd)
{
	uint8_t buffer[GOFER_ATTRS_SIZE];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	uint64_t ticket = lookup_serial();
	TRY(node_call(node, request, &reply));
	struct gofer_attrs attrs;
	TRY(gofer_parse_attrs(&reply.body, &attrs));
	node_update(node, &attrs, ticket);
	if (fd)
		*fd = hostfd_move(&reply.fd);
	return 0;
}
