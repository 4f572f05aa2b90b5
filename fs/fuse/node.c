// Nodes, their attributes and the rights to them.
#include "fs/fuse/node.h"

#include <unistd.h>

#include "fs/vfs/snapshot.h"

static const struct inode_ops node_ops;

long fuse_call(struct inode *inode, uint32_t opcode, struct message message, struct reply *out)
{
	const struct fusefs *fs = fusefs_of(inode);
	pid_t pid;
	const struct cred *cred = fs->tasks->identify(fs->pid_ns, &pid);
	if (!cred)
		return -EACCES;
	message.header =
		(struct fuse_in_header){ .opcode = opcode,
					 .nodeid = fuse_node_of(inode)->id,
					 .uid = id_to_inside(&fs->fs.owner->uids, cred->fsuid),
					 .gid = id_to_inside(&fs->fs.owner->gids, cred->fsgid),
					 .pid = (uint32_t)pid };
	if (message.header.uid == ID_NONE || message.header.gid == ID_NONE)
		return -EOVERFLOW;
	return connection_call(fs->connection, &message, out);
}

long fuse_ask(struct inode *inode, uint32_t opcode, struct message message, void *out, size_t size)
{
	REPLY(reply);
	message.reply_max = size;
	TRY(fuse_call(inode, opcode, message, &reply));
	return cur_bytes(&reply.body, out, size) < 0 ? -EIO : 0;
}

static long check_cred(const struct fusefs *fs, const struct cred *cred)
{
	const struct user_ns *ns = cred->user_ns;
	while (ns && ns != fs->fs.owner)
		ns = ns->parent;
	bool is_mounter = cred->uid == fs->user && cred->euid == fs->user &&
			  cred->suid == fs->user && cred->gid == fs->group &&
			  cred->egid == fs->group && cred->sgid == fs->group;
	return (fs->allows_others ? ns != NULL : is_mounter) ? 0 : -EACCES;
}

long fuse_check_caller(const struct fusefs *fs)
{
	const struct cred *cred = fs->tasks->identify(fs->pid_ns, &(pid_t){ 0 });
	return cred ? check_cred(fs, cred) : -EACCES;
}

static struct lease lease_of(int64_t from, uint64_t seconds, uint32_t ns)
{
	enum { YEAR = 365 * 24 * 60 * 60 };
	return (struct lease){ from, from + (int64_t)MIN(seconds, (uint64_t)YEAR) * SECOND + ns };
}

static bool lease_holds(struct inode *inode, const struct lease *lease)
{
	int64_t now = clock_now();
	GUARD(&inode->attr_lock);
	return now < lease->until && lease->from > fusefs_of(inode)->connection->doubted_at;
}

bool fuse_name_holds(struct inode *inode)
{
	return lease_holds(inode, &fuse_node_of(inode)->name_lease);
}

void fuse_node_changed(struct inode *inode)
{
	GUARD(&inode->attr_lock);
	fuse_node_of(inode)->attr_lease.until = 0;
	fuse_node_of(inode)->changed_at = clock_now();
}

static struct timespec time_of(uint64_t seconds, uint32_t ns)
{
	return (struct timespec){ (time_t)seconds, MIN((long)ns, SECOND - 1) };
}

static long attr_parse(const struct fusefs *fs, const struct fuse_attr *given, struct attr *out)
{
	mode_t mode = given->mode & (S_IFMT | ALLPERMS);
	if (given->size > INT64_MAX ||
	    !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
	      S_ISFIFO(mode) || S_ISSOCK(mode)))
		return -EIO;
	*out = (struct attr){ mode,
			      id_to_global(&fs->fs.owner->uids, given->uid),
			      id_to_global(&fs->fs.owner->gids, given->gid),
			      given->nlink,
			      fs->fs.dev,
			      S_ISCHR(mode) || S_ISBLK(mode) ? given->rdev : 0,
			      given->ino,
			      (int64_t)given->size,
			      (int64_t)(given->blocks & INT64_MAX),
			      time_of(given->atime, given->atimensec),
			      time_of(given->mtime, given->mtimensec),
			      time_of(given->ctime, given->ctimensec) };
	return 0;
}

static void take_attr(struct inode *inode, const struct attr *now, struct lease lease)
{
	struct attr *attr = &inode->attr;
	GUARD(&inode->attr_lock);
	WRITE_ONCE(attr->mode, now->mode);
	WRITE_ONCE(attr->uid, now->uid);
	WRITE_ONCE(attr->gid, now->gid);
	WRITE_ONCE(attr->nlink, now->nlink);
	WRITE_ONCE(attr->ino, now->ino);
	attr->size = now->size;
	attr->blocks = now->blocks;
	attr->atime = now->atime;
	attr->mtime = now->mtime;
	attr->ctime = now->ctime;
	// An answer that has crossed a change may not show it.
	fuse_node_of(inode)->attr_lease =
		lease.from > fuse_node_of(inode)->changed_at ? lease : (struct lease){ 0 };
}

static struct inode *node_new(struct fusefs *fs, uint64_t id, uint64_t generation,
			      const struct attr *attr)
{
	struct fuse_node *node = NEW(fs->fs.account, struct fuse_node);
	if (!node)
		return NULL;
	inode_init(&node->inode, &fs->fs, &node_ops, attr);
	node->id = id;
	node->generation = generation;
	node->inode.is_volatile = S_ISDIR(attr->mode);
	// No device opens on a filesystem that was mounted in another user namespace.
	node->inode.opens_itself =
		(S_ISCHR(attr->mode) || S_ISBLK(attr->mode)) && fs->fs.owner->parent;
	return &node->inode;
}

long fuse_root_new(struct fusefs *fs, mode_t mode, struct inode **out)
{
	struct attr attr;
	if (attr_parse(fs, &(struct fuse_attr){ FUSE_ROOT_ID, .mode = mode & S_IFMT, .nlink = 1 },
		       &attr) < 0 ||
	    S_ISLNK(mode))
		return -EINVAL;
	return (*out = node_new(fs, FUSE_ROOT_ID, 0, &attr)) ? 0 : -ENOMEM;
}

static bool is_described_by(const struct inode *inode, const struct fuse_entry_out *entry)
{
	const struct fuse_node *node = fuse_node_of(inode);
	return node->id == entry->nodeid && node->generation == entry->generation &&
	       inode_type(inode) == (entry->attr.mode & S_IFMT);
}

static struct inode *find_or_add(struct fusefs *fs, const struct fuse_entry_out *entry,
				 const struct attr *attr)
{
	GUARD(&fs->lock);
	struct fuse_node *node =
		ITEM_OF(tree_find(&fs->nodes, entry->nodeid), struct fuse_node, id_node);
	if (node && is_described_by(&node->inode, entry) && ref_tryget(&node->inode.ref))
		return &node->inode;
	if (node)
		tree_remove(&fs->nodes, &node->id_node);
	struct inode *fresh = node_new(fs, entry->nodeid, entry->generation, attr);
	if (fresh && !inode_is_dir(fresh))
		tree_insert(&fs->nodes, &fuse_node_of(fresh)->id_node, entry->nodeid);
	return fresh;
}

static void forget(struct fusefs *fs, uint64_t id, uint64_t count)
{
	struct fuse_forget_in in = { count };
	connection_post(fs->connection,
			&(struct message){ { .opcode = FUSE_FORGET, .nodeid = id }, { PART(in) } });
}

long fuse_node_get(struct fusefs *fs, const struct fuse_entry_out *entry, int64_t asked_at,
		   struct inode *known, struct inode **out)
{
	struct attr attr;
	TRY(entry->nodeid <= FUSE_ROOT_ID ? -EIO : attr_parse(fs, &entry->attr, &attr));
	struct inode *inode = known && is_described_by(known, entry)
				      ? inode_get(known)
				      : find_or_add(fs, entry, &attr);
	if (!inode) {
		forget(fs, entry->nodeid, 1);
		return -ENOMEM;
	}
	fuse_node_of(inode)->lookups++;
	take_attr(inode, &attr, lease_of(asked_at, entry->attr_valid, entry->attr_valid_nsec));
	GUARD(&inode->attr_lock);
	fuse_node_of(inode)->name_lease =
		lease_of(asked_at, entry->entry_valid, entry->entry_valid_nsec);
	*out = inode;
	return 0;
}

static void node_release(struct inode *inode)
{
	SCRATCH struct fuse_node *node = fuse_node_of(inode);
	struct fusefs *fs = fusefs_of(inode);
	if (node->maker)
		fuse_release_handle(fs, node->id, FUSE_RELEASE, node->made.fh, node->made_flags);
	if (node->lookups)
		forget(fs, node->id, node->lookups);
	GUARD(&fs->lock);
	tree_remove(&fs->nodes, &node->id_node);
}

static long ask_for_attr(struct inode *inode, uint32_t opcode, struct cursor argument)
{
	int64_t now = clock_now();
	struct fuse_attr_out out;
	struct attr attr;
	TRY(fuse_ask(inode, opcode, (struct message){ .parts = { argument } }, &out, sizeof out));
	TRY(attr_parse(fusefs_of(inode), &out.attr, &attr));
	if ((attr.mode & S_IFMT) != inode_type(inode))
		return -EIO;
	take_attr(inode, &attr, lease_of(now, out.attr_valid, out.attr_valid_nsec));
	return 0;
}

static long refresh(struct inode *inode)
{
	struct fuse_getattr_in in = { 0 };
	return lease_holds(inode, &fuse_node_of(inode)->attr_lease)
		       ? 0
		       : ask_for_attr(inode, FUSE_GETATTR, PART(in));
}

static long node_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	TRY(fuse_check_caller(fusefs_of(inode)));
	TRY(refresh(inode));
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	return 0;
}

static long node_setattr(struct inode *inode, const struct attr_change *change)
{
	const struct fusefs *fs = fusefs_of(inode);
	TRY(fuse_check_caller(fs));
	unsigned mask = change->mask, now = mask & ATTR_TIMES_NOW ? UINT32_MAX : 0;
	struct fuse_setattr_in in = {
		.valid = (mask & ATTR_MODE ? FATTR_MODE : 0) | (mask & ATTR_UID ? FATTR_UID : 0) |
			 (mask & ATTR_GID ? FATTR_GID : 0) | (mask & ATTR_SIZE ? FATTR_SIZE : 0) |
			 (mask & ATTR_ATIME ? FATTR_ATIME | (FATTR_ATIME_NOW & now) : 0) |
			 (mask & ATTR_MTIME ? FATTR_MTIME | (FATTR_MTIME_NOW & now) : 0) |
			 (change->file ? FATTR_FH : 0),
		.fh = change->file ? fuse_handle_of(change->file) : 0,
		.size = (uint64_t)change->size,
		.atime = (uint64_t)change->atime.tv_sec,
		.mtime = (uint64_t)change->mtime.tv_sec,
		.atimensec = (uint32_t)change->atime.tv_nsec,
		.mtimensec = (uint32_t)change->mtime.tv_nsec,
		.mode = inode_type(inode) | change->mode,
		.uid = mask & ATTR_UID ? id_to_inside(&fs->fs.owner->uids, change->uid) : 0,
		.gid = mask & ATTR_GID ? id_to_inside(&fs->fs.owner->gids, change->gid) : 0,
	};
	if (in.uid == ID_NONE || in.gid == ID_NONE)
		return -EOVERFLOW;
	long result = ask_for_attr(inode, FUSE_SETATTR, PART(in));
	fuse_node_changed(inode);
	if (result == 0 && mask & ATTR_SIZE)
		fuse_resize_copy(inode, change->size);
	return result;
}

// Unless it was mounted with default_permissions, the daemon refuses each request itself.
static long node_permission(struct inode *inode, const struct cred *cred, int access)
{
	TRY(check_cred(fusefs_of(inode), cred));
	bool executes = access & X_OK && inode_type(inode) == S_IFREG;
	if (inode->fs->checks_rights && !executes)
		return 0;
	TRY(refresh(inode));
	if (!inode->fs->checks_rights)
		return inode_permission_by_mode(inode, cred, access);
	return READ_ONCE(inode->attr.mode) & (S_IXUSR | S_IXGRP | S_IXOTH) ? 0 : -EACCES;
}

static long node_access(struct inode *inode, int access)
{
	struct fuse_access_in in = { (uint32_t)access };
	long result = inode->fs->checks_rights
			      ? fuse_call(inode, FUSE_ACCESS,
					  (struct message){ .parts = { PART(in) } }, NULL)
			      : 0;
	return result == -ENOSYS ? 0 : result;
}

static long node_readlink(struct inode *inode, char *buffer)
{
	REPLY(reply);
	TRY(fuse_call(inode, FUSE_READLINK, (struct message){ .reply_max = ABI_PATH_MAX - 1 },
		      &reply));
	size_t len = reply.body.left;
	TRY(cur_bytes(&reply.body, buffer, len));
	return (long)strnlen(buffer, len);
}

// A load would have to look names up before the daemon runs.
static long refuse_to_save(struct snapshot *s, void **object, void *context)
{
	return snapshot_refuse(s, "a FUSE filesystem is mounted; unmount it first");
}

const struct snapshot_kind fuse_node_kind = { "fuse", &inode_kind, refuse_to_save };

static const struct inode_ops node_ops = {
	.lookup = fuse_lookup,
	.create = fuse_create,
	.link = fuse_link,
	.remove = fuse_remove,
	.rename = fuse_rename,
	.readlink = node_readlink,
	.open = fuse_open,
	.getattr = node_getattr,
	.setattr = node_setattr,
	.permission = node_permission,
	.access = node_access,
	.getxattr = fuse_getxattr,
	.setxattr = fuse_setxattr,
	.listxattr = fuse_listxattr,
	.release = node_release,
	.saved_as = &fuse_node_kind,
};
