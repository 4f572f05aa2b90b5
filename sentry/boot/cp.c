// Trust: the guest may change the tree meanwhile. All is done by path and with its user's rights,
//        so it gains nothing by that.
#include "sentry/boot/cp.h"

#include <linux/magic.h>
#include <stdio.h>

#include "fs/vfs/path.h"
#include "sentry/boot/copy.h"
#include "sentry/boot/process.h"
#include "sentry/layer/transfer_file.h"

struct copying {
	struct transfer *t;
	struct pathname name; // whose text is `path`
	char path[ABI_PATH_MAX];
	size_t top_len;
	unsigned flags;
};

static long move_to(struct copying *c, const char *below)
{
	size_t room = sizeof c->path - c->top_len;
	return (size_t)snprintf(c->path + c->top_len, room, "%s", below) < room ? 0 : -ENAMETOOLONG;
}

// Devices, FIFOs and the kernel's own files may wait, or ask which task is calling.
static long check_ordinary(const struct inode *inode)
{
	long magic = inode->fs->ops->magic;
	if (magic != OVERLAYFS_SUPER_MAGIC && magic != TMPFS_MAGIC && magic != V9FS_MAGIC)
		return -EOPNOTSUPP;
	mode_t type = inode_type(inode);
	return S_ISREG(type) || S_ISDIR(type) || S_ISLNK(type) ? 0 : -EOPNOTSUPP;
}

// Opens the very file that was checked, whatever has its name by now.
static long open_found(struct copying *c, const struct path *found, int flags, struct file **out)
{
	TRY(check_ordinary(path_inode(found)));
	return path_open_found(&c->name, found, flags | O_NONBLOCK | ABI_O_LARGEFILE, out);
}

static long send_one(struct copying *c, struct text *queue)
{
	const char *below = c->path + c->top_len;
	OWNED_PATH(found);
	TRY(path_resolve(&c->name, *below ? 0 : WALK_FOLLOW, &found));
	struct inode *inode = path_inode(&found);
	if (*below && check_ordinary(inode) < 0) // for the runtime to mention
		return transfer_put(c->t, (struct item){ ITEM_REMOVED, .path = below });
	TRY(check_ordinary(inode));
	if (S_ISLNK(inode_type(inode)))
		return transfer_put_symlink(c->t, below, inode);
	if (inode_is_dir(inode) && c->flags & ITEM_IS_ONE_FILE)
		return -EISDIR;
	OWNED(file) file = NULL;
	TRY(open_found(c, &found, O_RDONLY, &file));
	if (!inode_is_dir(inode))
		return transfer_put_regular(c->t, below, inode, file);
	TRY(transfer_put(c->t, (struct item){ ITEM_FILE, 0, inode->attr.mode, .path = below }));
	return directory_enqueue(file, below, queue);
}

static long send_tree(struct copying *c)
{
	TEXT(queue, c->name.account);
	TRY(AGAIN_IF_STALE(send_one(c, &queue)));
	for (size_t at = 0; at < queue.len; at += strlen(queue.data + at) + 1) {
		TRY(move_to(c, queue.data + at));
		long result = send_one(c, &queue);
		TRY(result == -ENOENT ? 0 : result); // it has gone since it was listed
	}
	return 0;
}

static long make_directory(struct copying *c, mode_t mode)
{
	OWNED_PATH(found);
	if (path_resolve(&c->name, WALK_FOLLOW | WALK_DIRECTORY, &found) == 0)
		return 0;
	long result =
		path_create(&c->name, S_IFDIR | S_IRWXU | (mode & ACCESSPERMS), 0, NULL, NULL);
	return result == -EEXIST ? path_resolve(&c->name, WALK_FOLLOW | WALK_DIRECTORY, &found)
				 : result;
}

static long make_parents(struct copying *c)
{
	for (char *slash = c->path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		TRY(make_directory(c, ACCESSPERMS));
	}
	return 0;
}

static long open_to_write(struct copying *c, mode_t mode, struct file **out)
{
	long result = path_open(&c->name, O_WRONLY | O_CREAT | O_EXCL | ABI_O_LARGEFILE,
				mode & ACCESSPERMS, out);
	if (result != -EEXIST)
		return result;
	OWNED_PATH(found);
	TRY(path_resolve(&c->name, WALK_FOLLOW, &found));
	return open_found(c, &found, O_WRONLY | O_TRUNC, out);
}

static long receive_one(struct copying *c, mode_t mode)
{
	if (S_ISDIR(mode))
		return make_directory(c, mode);
	if (S_ISLNK(mode)) {
		char target[ABI_PATH_MAX];
		TRY(transfer_take_target(c->t, target));
		long result = path_unlink(&c->name);
		TRY(result == -ENOENT ? 0 : result);
		return path_create(&c->name, S_IFLNK | ACCESSPERMS, 0, target, NULL);
	}
	OWNED(file) file = NULL;
	TRY(AGAIN_IF_STALE(open_to_write(c, mode, &file)));
	off_t pos = 0;
	for (long len; (len = TRY(transfer_take_piece(c->t))); pos += len)
		for (struct iobuf buf = iobuf_of(c->t->piece, (size_t)len); buf.left;)
			TRY(file_pwrite(file, &buf, pos + (off_t)buf.done));
	return file->ops->flush ? file->ops->flush(file) : 0;
}

static long receive_tree(struct copying *c)
{
	struct item item;
	TRY(transfer_take(c->t, &item));
	if (c->flags & ITEM_WITH_PARENTS)
		TRY(make_parents(c));
	OWNED_PATH(found);
	if (*item.path && path_resolve(&c->name, WALK_FOLLOW | WALK_DIRECTORY, &found) == 0) {
		TRY(move_to(c, item.path));
		c->top_len = strlen(c->path);
	}
	while (TRY(transfer_take(c->t, &item)) == ITEM_FILE) {
		TRY(move_to(c, item.path));
		TRY(receive_one(c, item.mode));
	}
	return 0;
}

static long copy(struct container *container, enum cp_direction direction, struct copying *c)
{
	SPEC_BYTES(bytes);
	struct process_spec spec;
	struct item item;
	TRY(transfer_take(c->t, &item));
	for (long len; (len = TRY(transfer_take_piece(c->t)));)
		text_append(&bytes.text, c->t->piece, (size_t)len);
	TRY(bytes.text.len ? process_spec_code(&bytes, &spec) : -EINVAL);
	TRY(transfer_take(c->t, &item));
	TRY(move_to(c, item.path));
	c->top_len = strlen(c->path);
	c->flags = item.flags;

	OWNED(cred) cred = NULL;
	OWNED(fs_context) fs = NULL;
	TRY(container_act_as(container, &spec, &cred, &fs));
	c->name = (struct pathname){ &container->account, cred, fs, .text = c->path };
	return direction == CP_IN ? receive_tree(c) : send_tree(c);
}

void cp_serve(struct container *container, enum cp_direction direction, hostfd stream)
{
	SCRATCH struct transfer *t = transfer_new(stream);
	if (!t || !container)
		return;
	struct copying c = { t };
	long result = copy(container, direction, &c);
	IGNORE(transfer_put(t, (struct item){ result < 0 ? ITEM_FAILED : ITEM_END,
					      .mode = (uint32_t)-result, .path = c.path }));
}
