// Attributes, plain and extended.
#include <linux/limits.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/goferfs/node.h"

static long ask_gofer(struct node *node)
{
	uint8_t buffer[GOFER_ATTRS_SIZE + 4 + ABI_PATH_MAX];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	uint64_t ticket = lookup_serial();
	TRY(node_call(node, &(struct gofer_request){ .op = GOFER_WALK }, &reply));
	struct gofer_step step;
	TRY(gofer_parse_step(&reply.body, &step));
	TRY(step.error);
	node_update(node, &step.attrs, ticket);
	return 0;
}

// fstat does not show us the host's ids. A write would have left the two times equal.
static bool may_have_new_owner(struct node *node)
{
	GUARD(node_lock(node));
	GUARD(&node->inode.attr_lock);
	const struct attr *attr = &node->inode.attr;
	return !goferfs_of(node)->exclusive && !timespec_equal(attr->ctime, node->told.ctime) &&
	       !timespec_equal(attr->ctime, attr->mtime);
}

// A node that cannot be reached any more keeps what we last knew of it.
static long revalidate(struct node *node)
{
	OWNED(host_file) host = node_descriptor(node);
	long result = host ? node_refresh(node, host) : 0;
	if (!host || (result == 0 && may_have_new_owner(node)))
		result = ask_gofer(node);
	return result == -ESTALE ? 0 : result;
}

static bool file_is_outdated(struct node *node, bool fresh)
{
	const struct goferfs *fs = goferfs_of(node);
	if (node->stale || !fs->cached)
		return node->stale || !fresh;
	// A read could show a change before the epoch ends, and the size must not lag behind it.
	bool is_open = READ_ONCE(node->reader) || READ_ONCE(node->writer);
	return READ_ONCE(node->writer_count) || (is_open && !fresh && !fs->exclusive) ||
	       !ticket_is_current(fs, READ_ONCE(node->ticket));
}

static bool directory_is_outdated(struct node *dir, bool fresh)
{
	const struct goferfs *fs = goferfs_of(dir);
	uint64_t ticket = READ_ONCE(dir->ticket);
	bool is_recent = fs->cached ? ticket_is_current(fs, ticket)
				    : fresh && ticket > READ_ONCE(following_of(dir)->passed_at);
	return dir->stale || !(is_recent || directory_is_unchanged(dir, ticket));
}

// Whoever asks about a directory again is likely to list it too, and one request does both.
static long revalidate_directory(struct node *dir)
{
	uint64_t before = lookup_serial();
	if (!dir->stale && directory_note_use(dir, USE_STATUS))
		directory_follow(dir);
	return READ_ONCE(dir->told.ticket) > before ? 0 : revalidate(dir);
}

long goferfs_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	struct node *node = node_of(inode);
	if (inode_is_dir(inode) ? directory_is_outdated(node, fresh)
				: file_is_outdated(node, fresh))
		TRY(inode_is_dir(inode) ? revalidate_directory(node) : revalidate(node));
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	return 0;
}

static struct timespec time_to_set(const struct attr_change *change, unsigned bit,
				   struct timespec time)
{
	if (!(change->mask & bit))
		return (struct timespec){ .tv_nsec = UTIME_OMIT };
	return change->mask & ATTR_TIMES_NOW ? (struct timespec){ .tv_nsec = UTIME_NOW } : time;
}

long goferfs_setattr(struct inode *inode, const struct attr_change *change)
{
	struct node *node = node_of(inode);
	unsigned mask = change->mask;
	OWNED(host_file) writer = mask & ATTR_SIZE ? node_writer(node) : NULL;
	if (writer) {
		KEEP_SETID(node, writer->fd);
		TRY(after_host(goferfs_of(node), HOST(ftruncate(writer->fd.raw, change->size))));
		node->stale = true;
		mask &= ~ATTR_SIZE;
		if (!mask)
			return 0;
	}
	struct gofer_request request = {
		.op = GOFER_SETATTR,
		.flags = (mask & ATTR_MODE ? GOFER_SET_MODE : 0) |
			 (mask & ATTR_UID ? GOFER_SET_UID : 0) |
			 (mask & ATTR_GID ? GOFER_SET_GID : 0) |
			 (mask & ATTR_SIZE ? GOFER_SET_SIZE : 0) |
			 (mask & ATTR_FLAGS ? GOFER_SET_NODUMP : 0) |
			 (mask & (ATTR_ATIME | ATTR_MTIME) ? GOFER_SET_TIMES : 0),
		.mode = change->mode,
		.uid = change->uid,
		.gid = change->gid,
		.number = mask & ATTR_FLAGS ? change->flags & INODE_NODUMP : (uint64_t)change->size,
		.times = { time_to_set(change, ATTR_ATIME, change->atime),
			   time_to_set(change, ATTR_MTIME, change->mtime) },
	};
	// A chown to -1 and -1 changes only the ctime.
	if (!request.flags) {
		request.flags = GOFER_SET_UID;
		request.uid = ID_NONE;
	}
	long result = node_call_for_attrs(node, &request, NULL);
	goferfs_of(node)->unsynced = true;
	GUARD(&inode->attr_lock);
	if (result >= 0 && mask & ATTR_ATIME &&
	    !(mask & ATTR_TIMES_NOW)) // even within a tick of the ctime
		inode->attr.atime = change->atime;
	if (result != -ESTALE || inode->attr.nlink)
		return result;
	attr_apply(&inode->attr, change);
	return 0;
}

static long fetch_bytes(struct node *node, struct gofer_request *request, void *into, size_t size)
{
	SCRATCH void *buffer = mem_alloc_raw(node->inode.fs->account, GOFER_DATA_MAX);
	if (!buffer)
		return -ENOMEM;
	GOFER_REPLY(reply, buffer, GOFER_DATA_MAX);
	TRY(node_call(node, request, &reply));
	size_t len = reply.body.left;
	if (size && len > size)
		return -ERANGE;
	if (size)
		memcpy(into, buffer, len);
	return (long)len;
}

// The host would act on a real trusted attribute, so it gets one of these.
#define TRUSTED_HOLDER "user.picket."
enum { HOST_NAME_ROOM = sizeof TRUSTED_HOLDER + XATTR_NAME_MAX };

static bool starts_with(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

// NULL for those that the gofer does not serve, which `ls -l` asks for on every file.
static const char *host_name_of(const char *name, char buffer[HOST_NAME_ROOM])
{
	if (starts_with(name, "trusted."))
		return snprintf(buffer, HOST_NAME_ROOM, TRUSTED_HOLDER "%s", name) <= XATTR_NAME_MAX
			       ? buffer
			       : NULL;
	bool is_served = starts_with(name, "user.") ? !starts_with(name, TRUSTED_HOLDER "trusted.")
						    : gofer_xattr_bit(name);
	return is_served ? name : NULL;
}

// A file that has been removed and is not open is out of the gofer's reach, with its attributes.
static long unless_removed(struct inode *inode, long result, long instead)
{
	return result == -ESTALE && !READ_ONCE(inode->attr.nlink) ? instead : result;
}

long goferfs_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	char buffer[HOST_NAME_ROOM];
	struct gofer_request request = { .op = GOFER_XATTR_GET,
					 .other = host_name_of(name, buffer) };
	if (!request.other || node_of(inode)->lacks & gofer_xattr_bit(name))
		return -ENODATA;
	return unless_removed(inode, fetch_bytes(node_of(inode), &request, value, size), -ENODATA);
}

long goferfs_listxattr(struct inode *inode, char *names, size_t size)
{
	struct gofer_request request = { .op = GOFER_XATTR_LIST };
	long result = fetch_bytes(node_of(inode), &request, names, size);
	if (result <= 0 || !size)
		return result == -EOPNOTSUPP || result == -ESTALE ? 0 : result;
	if (names[result - 1])
		return -EIO;
	char *kept = names;
	for (const char *name = names, *next; name < names + result; name = next) {
		next = name + strlen(name) + 1;
		if (starts_with(name, TRUSTED_HOLDER "trusted."))
			name += strlen(TRUSTED_HOLDER);
		kept = (char *)memmove(kept, name, (size_t)(next - name)) + (next - name);
	}
	return kept - names;
}

long goferfs_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		      int flags)
{
	char buffer[HOST_NAME_ROOM];
	if (!(name = host_name_of(name, buffer)))
		return value ? -EOPNOTSUPP : -ENODATA;
	struct gofer_request request = { .op = value ? GOFER_XATTR_SET : GOFER_XATTR_REMOVE,
					 .flags = (uint32_t)flags,
					 .other = name,
					 .data = cursor_of(value, value ? size : 0) };
	long result = node_call(node_of(inode), &request, NULL);
	TRY(unless_removed(inode, result, value ? -ENOENT : -ENODATA));
	struct node *node = node_of(inode);
	GUARD(node_lock(node));
	node_changed_locked(node);
	node->lacks &= (uint8_t)~gofer_xattr_bit(name);
	goferfs_of(node)->unsynced = true;
	return 0;
}
