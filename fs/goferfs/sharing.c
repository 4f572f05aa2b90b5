// What the host must hear of a guest's locks, closes and sockets, which it would not see otherwise.
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>

#include "fs/goferfs/node.h"
#include "fs/host/io.h"

// A guest may not hold up the host's own programs by locking the system's files.
bool node_repeats_locks(struct node *node)
{
	struct goferfs *fs = goferfs_of(node);
	if (fs->locks == LOCKS_UNDECIDED) {
		struct gofer_statfs figures;
		GOFER_REPLY(reply, &figures, sizeof figures);
		if (gofer_call(fs->client, &(struct gofer_request){ GOFER_STATFS, fs->export },
			       &reply) < 0)
			return fs->writable;
		fs->locks = figures.is_system ? LOCKS_INSIDE : LOCKS_REPEATED;
	}
	return fs->locks == LOCKS_REPEATED;
}

long goferfs_flock(struct inode *dir, uint64_t holder, int type)
{
	struct goferfs *fs = goferfs_of(node_of(dir));
	if (!node_repeats_locks(node_of(dir)))
		return 0;
	struct gofer_request request = { GOFER_FLOCK, fs->export, LOCK_UN, .number = holder };
	if (type == F_UNLCK)
		return gofer_call(fs->client, &request, NULL);
	request.flags = type == F_WRLCK ? LOCK_EX : LOCK_SH;
	long result = node_call(node_of(dir), &request, NULL);
	// Nobody else can reach a directory that has been removed.
	return result == -ESTALE ? 0 : result == -ENFILE ? -ENOLCK : result;
}

long goferfs_open_socket(struct inode *inode, enum gofer_op op, int type, hostfd *out)
{
	if (strcmp(inode->fs->ops->name, "goferfs") != 0 || inode_type(inode) != S_IFSOCK ||
	    goferfs_of(node_of(inode))->cached)
		return -EOPNOTSUPP;
	GOFER_REPLY(reply, NULL, 0);
	long result =
		node_call(node_of(inode),
			  &(struct gofer_request){ .op = op, .number = (uint64_t)type }, &reply);
	TRY(result == -ESTALE ? -ECONNREFUSED : result);
	*out = hostfd_move(&reply.fd);
	return 0;
}

static bool reports_at_once(uint64_t type)
{
	return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
	       type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

// Any other filesystem is asked each time. That also lets the gofer close its copy of the new
// descriptor before anything is written, or before a close that the host must report at once.
bool node_check_close_may_fail(struct node *node, bool is_close_heard)
{
	struct goferfs *fs = goferfs_of(node);
	bool is_local = fs->local_dev == node->inode.attr.dev;
	if (is_local && !is_close_heard)
		return false;
	struct gofer_statfs figures;
	GOFER_REPLY(reply, &figures, sizeof figures);
	long result = node_call(node, &(struct gofer_request){ .op = GOFER_STATFS }, &reply);
	if (result == 0 && reports_at_once(figures.type))
		fs->local_dev = node->inode.attr.dev;
	else if (!is_local)
		node->close_may_fail = true;
	return node->close_may_fail;
}

void node_flush_early(struct node *node)
{
	if (likely(!node->close_may_fail))
		return;
	OWNED(host_file) writer = node_writer(node);
	long result = writer ? host_flush(writer->fd) : 0;
	if (result < 0)
		node->flush_error = (int)result;
}

long node_flush(struct node *node, hostfd fd)
{
	long result = host_flush(fd);
	return atomic_exchange(&node->flush_error, 0) ?: result;
}
