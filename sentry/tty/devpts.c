// devpts: a directory of numbered terminals, and the ptmx that makes more.
//
// Locking: devpts.lock covers its nodes, and their pointers to terminals.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <linux/magic.h>

#include "base/text.h"
#include "fs/vfs/device.h"
#include "fs/vfs/snapshot.h"
#include "sentry/tty/terminal.h"
#include "sentry/uaccess/path.h"

enum { PTS_MAJOR = 136, ALIAS_MAJOR = 5, PTMX_MINOR = 2, PTYS_MAX = 4096 };
enum { ROOT_INO = 1, PTMX_INO, FIRST_NODE_INO };

struct devpts {
	struct filesystem fs;
	uint32_t uid, gid; // of new nodes; ID_NONE for their opener's
	uint32_t mode, ptmx_mode, limit;
	struct mutex lock; // RANK_INODE
	struct tree nodes; // by number
};

struct root {
	struct inode inode;
	struct inode *ptmx;
};

struct node {
	struct inode inode;
	struct tree_node entry;
	struct tty *tty; // weak; NULL once unlinked
};

static const struct filesystem_ops devpts_ops;
static const struct snapshot_kind devpts_kind;

static struct devpts *devpts_of(const struct inode *inode)
{
	return container_of(inode->fs, struct devpts, fs);
}

static struct node *node_of(const struct tty *tty)
{
	return container_of(tty->node, struct node, inode);
}

unsigned devpts_number(const struct tty *tty)
{
	return minor(tty->node->attr.rdev);
}

static struct tty *tty_at(struct inode *inode)
{
	GUARD(&devpts_of(inode)->lock);
	struct tty *tty = container_of(inode, struct node, inode)->tty;
	return tty && ref_tryget(&tty->ref) ? tty : NULL;
}

static long node_open(struct inode *inode, struct file *file)
{
	OWNED(tty) tty = tty_at(inode);
	return tty ? tty_open(tty, file) : -EIO;
}

static const struct inode_ops node_ops = { .open = node_open, .saved_as = &devpts_node_kind };

static struct node *node_new(struct devpts *devpts, const struct attr *attr)
{
	struct node *node = NEW(devpts->fs.account, struct node);
	if (node) {
		inode_init(&node->inode, &devpts->fs, &node_ops, attr);
		node->inode.opens_itself = true;
	}
	return node;
}

static long insert(struct devpts *devpts, struct tty *tty, const struct cred *owner)
{
	GUARD(&devpts->lock);
	unsigned number = 0;
	for (struct tree_node *at = tree_at_least(&devpts->nodes, 0); at && at->key == number;
	     at = tree_next(at))
		number++;
	if (number >= devpts->limit)
		return -ENOSPC;
	struct attr attr = attr_of_new(
		S_IFCHR | devpts->mode, devpts->uid == ID_NONE ? owner->fsuid : devpts->uid,
		devpts->gid == ID_NONE ? owner->fsgid : devpts->gid, FIRST_NODE_INO + number);
	attr.rdev = makedev(PTS_MAJOR, number);
	struct node *node = node_new(devpts, &attr);
	if (!node)
		return -ENOMEM;
	node->tty = tty;
	tty->node = &node->inode;
	tree_insert(&devpts->nodes, &node->entry, number);
	return number;
}

long devpts_add(const struct path *ptmx, struct tty *tty, const struct cred *owner,
		struct path *out)
{
	char name[16];
	(void)snprintf(name, sizeof name, "%ld",
		       TRY(insert(devpts_of(path_inode(ptmx)), tty, owner)));
	struct lookup lookup = { name, "", -1 };
	struct dentry *dentry;
	TRY(dentry_lookup(ptmx->mount->root, &lookup, &dentry));
	*out = (struct path){ mount_get(ptmx->mount), dentry };
	return 0;
}

void devpts_unlink(struct tty *tty)
{
	GUARD(&devpts_of(tty->node)->lock);
	node_of(tty)->tty = NULL;
	GUARD(&tty->node->attr_lock);
	tty->node->attr.nlink = 0;
}

void devpts_forget(struct tty *tty)
{
	if (!tty->node)
		return;
	devpts_unlink(tty);
	OWNED(inode) inode = tty->node;
	GUARD(&devpts_of(inode)->lock);
	tree_remove(&devpts_of(inode)->nodes, &node_of(tty)->entry);
}

long devpts_find(const struct pathname *context, struct path *out)
{
	struct pathname name = *context;
	name.text = "/dev/pts/ptmx";
	OWNED_PATH(ptmx);
	if (path_resolve(&name, WALK_FOLLOW, &ptmx) || ptmx.mount->fs->ops != &devpts_ops ||
	    !inode_is_dir(ptmx.mount->root->inode))
		return -ENODEV;
	*out = path_move(&ptmx);
	return 0;
}

// For a ptmx that is in no mount of a whole devpts: a device node, or a bind mount of the file.
static long open_stray_ptmx(struct file *file)
{
	struct task *t = task_current();
	if (!t)
		return -ENODEV;
	struct pathname context = pathname_of(t, NULL);
	OWNED_PATH(ptmx);
	TRY(devpts_find(&context, &ptmx));
	return pty_open_master(&ptmx, file);
}

static long ptmx_open(struct inode *inode, struct file *file)
{
	const struct mount *mount = file->path.mount;
	bool is_at_home = mount && mount->fs == inode->fs && inode_is_dir(mount->root->inode);
	return is_at_home ? pty_open_master(&file->path, file) : open_stray_ptmx(file);
}

static const struct inode_ops ptmx_ops = { .open = ptmx_open };

static long root_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	if (strcmp(lookup->name, "ptmx") == 0) {
		*out = inode_get(container_of(dir, struct root, inode)->ptmx);
		return 0;
	}
	const char *name = lookup->name;
	if (name[strspn(name, "0123456789")] || (name[0] == '0' && name[1]))
		return -ENOENT;
	struct devpts *devpts = devpts_of(dir);
	GUARD(&devpts->lock);
	struct node *node =
		ITEM_OF(tree_find(&devpts->nodes, strtoul(name, NULL, 10)), struct node, entry);
	if (!node || !node->tty)
		return -ENOENT;
	*out = inode_get(&node->inode);
	return 0;
}

// Position 0 is ptmx, and n + 1 is terminal n.
static long root_readdir(struct file *file, struct dir_sink *sink)
{
	struct devpts *devpts = devpts_of(file->layer);
	if (sink->pos == 0 && !dir_emit(sink, "ptmx", PTMX_INO, S_IFCHR, 1))
		return 0;
	GUARD(&devpts->lock);
	for (struct tree_node *at = tree_at_least(&devpts->nodes, (uint64_t)sink->pos - 1); at;
	     at = tree_next(at)) {
		char name[24];
		(void)snprintf(name, sizeof name, "%lu", at->key);
		if (container_of(at, struct node, entry)->tty &&
		    !dir_emit(sink, name, FIRST_NODE_INO + at->key, S_IFCHR, (off_t)at->key + 2))
			break;
	}
	return 0;
}

static long root_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .readdir = root_readdir };
	file->ops = &ops;
	return 0;
}

static void root_release(struct inode *inode)
{
	SCRATCH struct root *root = container_of(inode, struct root, inode);
	inode_put(root->ptmx);
}

static const struct inode_ops root_ops = {
	.lookup = root_lookup,
	.open = root_open,
	.release = root_release,
	.saved_as = &devpts_root_kind,
};

static void show_options(struct filesystem *fs, struct text *out)
{
	const struct devpts *devpts = container_of(fs, struct devpts, fs);
	if (devpts->uid != ID_NONE)
		text_printf(out, ",uid=%u", devpts->uid);
	if (devpts->gid != ID_NONE)
		text_printf(out, ",gid=%u", devpts->gid);
	text_printf(out, ",mode=%03o,ptmxmode=%03o", devpts->mode, devpts->ptmx_mode);
	if (devpts->limit < PTYS_MAX)
		text_printf(out, ",max=%u", devpts->limit);
}

// A terminal of the host's may come or go meanwhile, but no other.
static struct tty *next_saved(struct devpts *devpts, uint64_t *number)
{
	GUARD(&devpts->lock);
	for (struct tree_node *at = tree_at_least(&devpts->nodes, *number); at;
	     at = tree_next(at)) {
		struct tty *tty = container_of(at, struct node, entry)->tty;
		*number = at->key;
		if (tty && tty->driver->saved_as)
			return tty;
	}
	return NULL;
}

// The terminals that have names must be there before a path leads to one.
static long code_contents(struct snapshot *s, struct inode *root)
{
	struct devpts *devpts = devpts_of(root);
	TRY(snapshot_give(s, &devpts_kind, devpts));
	struct inode *ptmx = container_of(root, struct root, inode)->ptmx;
	TRY(snapshot_attr(s, &root->attr) ?: snapshot_attr(s, &ptmx->attr));
	TRY(SNAP_CHECK(s, inode_is_dir(root) && inode_type(ptmx) == S_IFCHR));
	for (uint64_t number = 0;; number++) {
		struct tty *tty = s->loading ? NULL : next_saved(devpts, &number);
		TRY(snapshot_optional(s, &pty_kind, &tty, NULL));
		if (!tty)
			return 0;
	}
}

static const struct filesystem_ops devpts_ops = {
	.name = "devpts",
	.magic = DEVPTS_SUPER_MAGIC,
	.show_options = show_options,
	.snapshot = code_contents,
};

// `option` ends at a comma or a NUL.
static long parse_option(struct devpts *devpts, const char *option, const struct user_ns *ns)
{
	const struct {
		const char *prefix;
		uint32_t *value;
		int base;
		const struct id_map *ids;
	} known[] = {
		{ "uid=", &devpts->uid, 10, &ns->uids }, { "gid=", &devpts->gid, 10, &ns->gids },
		{ "mode=", &devpts->mode, 8 },		 { "ptmxmode=", &devpts->ptmx_mode, 8 },
		{ "max=", &devpts->limit, 10 },
	};
	size_t len = strcspn(option, ",");
	if (!len || (len == strlen("newinstance") && !strncmp(option, "newinstance", len)))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		size_t prefix_len = strlen(known[i].prefix);
		if (strncmp(option, known[i].prefix, prefix_len) != 0)
			continue;
		char *end;
		unsigned long value = strtoul(option + prefix_len, &end, known[i].base);
		if (end != option + len || len == prefix_len || value >= ID_NONE)
			return -EINVAL;
		*known[i].value = known[i].ids ? id_to_global(known[i].ids, (uint32_t)value)
					       : (uint32_t)value;
		return *known[i].value == ID_NONE ? -EINVAL : 0;
	}
	return -EINVAL;
}

static struct devpts *devpts_new(struct account *account)
{
	static struct char_device stray_ptmx = { ALIAS_MAJOR, PTMX_MINOR, 1, open_stray_ptmx };
	char_device_register(&stray_ptmx);
	tty_register_alias();

	struct devpts *devpts = NEW(account, struct devpts);
	if (!devpts)
		return NULL;
	*devpts =
		(struct devpts){ .uid = ID_NONE, .gid = ID_NONE, .mode = 0600, .limit = PTYS_MAX };
	filesystem_init(&devpts->fs, &devpts_ops, account);
	mutex_init(&devpts->lock, RANK_INODE);
	return devpts;
}

static struct inode *root_new(struct devpts *devpts, uid_t owner, gid_t group)
{
	SCRATCH struct root *root = NEW(devpts->fs.account, struct root);
	SCRATCH struct inode *ptmx = NEW(devpts->fs.account, struct inode);
	if (!root || !ptmx)
		return NULL;
	struct attr attr = attr_of_new(S_IFCHR | devpts->ptmx_mode, owner, group, PTMX_INO);
	attr.rdev = makedev(ALIAS_MAJOR, PTMX_MINOR);
	inode_init(ptmx, &devpts->fs, &ptmx_ops, &attr);
	ptmx->opens_itself = true;
	attr = attr_of_new(S_IFDIR | 0755, owner, group, ROOT_INO);
	attr.nlink = 2;
	inode_init(&root->inode, &devpts->fs, &root_ops, &attr);
	root->inode.is_volatile = true;
	root->ptmx = MOVE(ptmx);
	return &MOVE(root)->inode;
}

long devpts_make(const struct mount_request *request, struct inode **root_out)
{
	struct devpts *devpts = devpts_new(request->account);
	if (!devpts)
		return -ENOMEM;
	OWNED(filesystem) fs = &devpts->fs;
	for (const char *at = request->options; *at; at += strspn(at, ",")) {
		TRY(parse_option(devpts, at, request->cred->user_ns));
		at += strcspn(at, ",");
	}
	devpts->mode &= ALLPERMS;
	devpts->ptmx_mode &= ALLPERMS;
	devpts->limit = MIN(devpts->limit, (uint32_t)PTYS_MAX);
	return (*root_out = root_new(devpts, request->cred->fsuid, request->cred->fsgid)) ? 0
											  : -ENOMEM;
}

static long code_devpts(struct snapshot *s, void **object, void *context)
{
	struct devpts *devpts = *object = *object ?: devpts_new(s->account);
	if (!devpts)
		return -ENOMEM;
	TRY(SNAP(s, devpts->uid, devpts->gid, devpts->mode, devpts->ptmx_mode, devpts->limit));
	return SNAP_CHECK(s, !((devpts->mode | devpts->ptmx_mode) & ~ALLPERMS) &&
				     devpts->limit <= PTYS_MAX);
}

static void put_devpts(void *devpts)
{
	filesystem_put(&((struct devpts *)devpts)->fs);
}

static const struct snapshot_kind devpts_kind = { "devpts", .code = code_devpts,
						  .put = put_devpts };

static long code_root(struct snapshot *s, void **object, void *context)
{
	struct devpts *devpts = *object ? devpts_of(*object) : NULL;
	TRY(snapshot_object(s, &devpts_kind, &devpts, NULL));
	return (*object = *object ?: root_new(devpts, 0, 0)) ? 0 : -ENOMEM;
}

const struct snapshot_kind devpts_root_kind = { "devpts_root", &inode_kind, code_root };

static long code_node(struct snapshot *s, void **object, void *context)
{
	struct inode *inode = *object;
	struct devpts *devpts = inode ? devpts_of(inode) : NULL;
	struct attr attr = inode ? inode->attr : (struct attr){ .nlink = 0 };
	TRY(snapshot_object(s, &devpts_kind, &devpts, NULL));
	TRY(snapshot_attr(s, &attr) ?: SNAP(s, attr.nlink));
	TRY(SNAP_CHECK(s, S_ISCHR(attr.mode) && attr.nlink <= 1 && major(attr.rdev) == PTS_MAJOR &&
				  minor(attr.rdev) < PTYS_MAX));
	return (*object = *object ?: node_new(devpts, &attr)) ? 0 : -ENOMEM;
}

const struct snapshot_kind devpts_node_kind = { "devpts_node", &inode_kind, code_node };

long devpts_name_snapshot(struct snapshot *s, struct tty *tty)
{
	struct inode *inode = tty->node;
	TRY(snapshot_inode(s, &inode) ?: SNAP_CHECK(s, inode->ops == &node_ops));
	if (!s->loading)
		return 0;
	struct devpts *devpts = devpts_of(inode);
	unsigned number = minor(inode->attr.rdev);
	GUARD(&devpts->lock);
	if (tree_find(&devpts->nodes, number))
		return snapshot_refuse(s, "it needs /dev/pts/%u, which is taken", number);
	tty->node = inode_get(inode);
	node_of(tty)->tty = inode->attr.nlink ? tty : NULL;
	tree_insert(&devpts->nodes, &node_of(tty)->entry, number);
	return 0;
}
