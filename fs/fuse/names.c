// Looking up, making, removing and renaming names.
#include <stdio.h>

#include "fs/fuse/node.h"

long fuse_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	if (lookup->cached && fuse_name_holds(lookup->cached)) {
		*out = inode_get(lookup->cached);
		return 0;
	}
	int64_t now = clock_now();
	struct fuse_entry_out entry;
	TRY(fuse_ask(dir, FUSE_LOOKUP, (struct message){ .parts = { name_part(lookup->name) } },
		     &entry, sizeof entry));
	return entry.nodeid ? fuse_node_get(fusefs_of(dir), &entry, now, lookup->cached, out)
			    : -ENOENT;
}

// What a request that makes a name gives. Only FUSE_CREATE has the second part.
struct made {
	struct fuse_entry_out entry;
	struct fuse_open_out open;
};

static long make(struct inode *dir, uint32_t opcode, struct message message, mode_t mode,
		 struct made *made, struct inode **out)
{
	int64_t now = clock_now();
	long result = fuse_ask(dir, opcode, message, made,
			       opcode == FUSE_CREATE ? sizeof *made : sizeof made->entry);
	fuse_node_changed(dir);
	TRY(result);
	if ((made->entry.attr.mode ^ mode) & S_IFMT)
		return -EIO;
	return fuse_node_get(fusefs_of(dir), &made->entry, now, NULL, out);
}

static long create_and_open(struct inode *dir, const char *name, const struct new_inode *spec,
			    struct inode **out)
{
	struct fuse_create_in in = { (uint32_t)(spec->open_flags & ~(O_NOCTTY | O_CLOEXEC)),
				     spec->mode };
	struct made made;
	TRY(make(dir, FUSE_CREATE, (struct message){ .parts = { PART(in), name_part(name) } },
		 spec->mode, &made, out));
	struct fuse_node *node = fuse_node_of(*out);
	mutex_lock(&node->inode.attr_lock);
	bool is_kept = !node->maker;
	if (is_kept) {
		node->maker = waiter_current();
		node->made = made.open;
		node->made_flags = spec->open_flags;
	}
	mutex_unlock(&node->inode.attr_lock);
	if (!is_kept)
		fuse_release_handle(fusefs_of(dir), node->id, FUSE_RELEASE, made.open.fh,
				    spec->open_flags);
	return 0;
}

long fuse_create(struct inode *dir, const char *name, const struct new_inode *spec,
		 struct inode **out)
{
	if (!name)
		return -EOPNOTSUPP;
	long result = S_ISREG(spec->mode) && spec->open_flags != -1
			      ? create_and_open(dir, name, spec, out)
			      : -ENOSYS;
	if (result != -ENOSYS)
		return result;
	// The umask has been applied already.
	struct fuse_mkdir_in directory = { spec->mode & ALLPERMS };
	struct fuse_mknod_in other = { spec->mode, (uint32_t)spec->rdev };
	struct message message = { .parts = { S_ISDIR(spec->mode) ? PART(directory) : PART(other),
					      name_part(name) } };
	if (S_ISLNK(spec->mode))
		message = (struct message){ .parts = { name_part(name), name_part(spec->target) } };
	uint32_t opcode = S_ISDIR(spec->mode)	? FUSE_MKDIR
			  : S_ISLNK(spec->mode) ? FUSE_SYMLINK
						: FUSE_MKNOD;
	return make(dir, opcode, message, spec->mode, &(struct made){ 0 }, out);
}

long fuse_link(struct inode *dir, const char *name, struct inode *target)
{
	struct fuse_link_in in = { fuse_node_of(target)->id };
	OWNED(inode) linked = NULL;
	long result =
		make(dir, FUSE_LINK, (struct message){ .parts = { PART(in), name_part(name) } },
		     inode_type(target), &(struct made){ 0 }, &linked);
	fuse_node_changed(target);
	return result == -ENOSYS ? -EPERM : result;
}

static void count_name_lost(struct inode *victim)
{
	fuse_node_changed(victim);
	GUARD(&victim->attr_lock);
	uint32_t links = victim->attr.nlink;
	WRITE_ONCE(victim->attr.nlink, links && !inode_is_dir(victim) ? links - 1 : 0);
}

long fuse_remove(struct inode *dir, const char *name, struct inode *victim)
{
	long result = fuse_call(dir, inode_is_dir(victim) ? FUSE_RMDIR : FUSE_UNLINK,
				(struct message){ .parts = { name_part(name) } }, NULL);
	fuse_node_changed(dir);
	if (result == 0)
		count_name_lost(victim);
	return result;
}

long fuse_rename(const struct rename *rename)
{
	struct fuse_rename2_in in = { fuse_node_of(rename->new_dir)->id, rename->flags };
	struct message message = {
		.parts = { cursor_of(&in, in.flags ? sizeof in : sizeof(struct fuse_rename_in)),
			   name_part(rename->old_name), name_part(rename->new_name) }
	};
	long result =
		fuse_call(rename->old_dir, in.flags ? FUSE_RENAME2 : FUSE_RENAME, message, NULL);
	fuse_node_changed(rename->old_dir);
	fuse_node_changed(rename->new_dir);
	fuse_node_changed(rename->moved);
	if (result == 0 && rename->replaced)
		(in.flags & RENAME_EXCHANGE ? fuse_node_changed
					    : count_name_lost)(rename->replaced);
	return result == -ENOSYS && in.flags ? -EINVAL : result;
}
