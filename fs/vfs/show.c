// Paths and mount tables as text.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "fs/vfs/internal.h"

// Text that grows to the left from the end of a buffer of ABI_PATH_MAX bytes.
struct backwards {
	char *buffer;
	size_t len;
	bool overflowed;
};

static void prepend(struct backwards *text, const char *piece, size_t len)
{
	if (len >= ABI_PATH_MAX - text->len) {
		text->overflowed = true;
		return;
	}
	text->len += len;
	memcpy(text->buffer + ABI_PATH_MAX - text->len, piece, len);
}

// Moves it to the start, and gives its length.
static long backwards_finish(struct backwards *text)
{
	if (text->overflowed)
		return -ENAMETOOLONG;
	memmove(text->buffer, text->buffer + ABI_PATH_MAX - text->len, text->len);
	text->buffer[text->len] = '\0';
	return (long)text->len;
}

// Goes up to `root`, or with no mount to the top of the filesystem. False if it never meets it.
static bool prepend_path_locked(struct backwards *text, struct path at, const struct path *root)
{
	size_t start = text->len;
	while (!path_equal(&at, root) && !text->overflowed) {
		bool is_top = at.mount && at.dentry == at.mount->root;
		if (is_top ? !at.mount->parent : !at.dentry->parent)
			break;
		if (is_top) {
			at = (struct path){ at.mount->parent, at.mount->point };
			continue;
		}
		prepend(text, at.dentry->name, at.dentry->name_len);
		prepend(text, "/", 1);
		at.dentry = at.dentry->parent;
	}
	if (text->len == start)
		prepend(text, "/", 1);
	return path_equal(&at, root);
}

static bool is_unlinked_locked(const struct dentry *dentry)
{
	return dentry->parent && !dentry->cached;
}

static const struct path no_root;

long path_to_text(const struct path *path, struct fs_context *fs, char *buffer)
{
	static const char deleted[] = " (deleted)";
	DCACHE_READ();
	const struct dentry *dentry = path->dentry;
	if (!path->mount->root) {
		if (dentry->name_len && dentry->name[dentry->name_len - 1] == ':')
			return snprintf(buffer, ABI_PATH_MAX, "%s[%" PRIu64 "]", dentry->name,
					dentry->inode->attr.ino);
		return snprintf(buffer, ABI_PATH_MAX, "%s", dentry->name);
	}
	struct backwards text = { buffer };
	if (is_unlinked_locked(dentry))
		prepend(&text, deleted, strlen(deleted));
	prepend_path_locked(&text, *path, fs ? &fs->root : &no_root);
	return backwards_finish(&text);
}

long fs_context_cwd_text(struct fs_context *fs, char *buffer)
{
	static const char unreachable[] = "(unreachable)";
	fs_context_relocate_cwd(fs);
	DCACHE_READ();
	if (is_unlinked_locked(fs->cwd.dentry))
		return -ENOENT;
	struct backwards text = { buffer };
	if (!prepend_path_locked(&text, fs->cwd, &fs->root))
		prepend(&text, unreachable, strlen(unreachable));
	return backwards_finish(&text);
}

long mount_point_text_locked(struct mount *mount, const struct path *root, char *buffer)
{
	struct backwards text = { buffer };
	bool is_reached = prepend_path_locked(&text, mount_root(mount), root);
	long len = TRY(backwards_finish(&text));
	return is_reached ? len : -ENOENT;
}

long mount_root_text_locked(struct mount *mount, char *buffer)
{
	static const char deleted[] = "//deleted";
	if (!mount->root->parent && mount->root->name_len) // a namespace's file
		return snprintf(buffer, ABI_PATH_MAX, "%s", mount->root->name);
	struct backwards text = { buffer };
	if (is_unlinked_locked(mount->root))
		prepend(&text, deleted, strlen(deleted));
	prepend_path_locked(&text, (struct path){ NULL, mount->root }, &no_root);
	return backwards_finish(&text);
}

// With a space after it.
static void show_field(struct text *out, const char *field)
{
	for (; *field; field++)
		if (strchr(" \t\n\\", *field))
			text_printf(out, "\\%03o", *field);
		else
			text_append(out, field, 1);
	text_append(out, " ", 1);
}

static void show_flags(struct text *out, unsigned flags)
{
	static const struct {
		unsigned flag;
		const char *name;
	} names[] = { { MS_NOSUID, "nosuid" },		{ MS_NODEV, "nodev" },
		      { MS_NOEXEC, "noexec" },		{ MS_NOATIME, "noatime" },
		      { MS_NODIRATIME, "nodiratime" },	{ MS_RELATIME, "relatime" },
		      { MS_NOSYMFOLLOW, "nosymfollow" } };
	text_printf(out, "%s", flags & MS_RDONLY ? "ro" : "rw");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (flags & names[i].flag)
			text_printf(out, ",%s", names[i].name);
}

static void show_propagation(struct text *out, struct propagation propagation)
{
	if (propagation.peer_group)
		text_printf(out, " shared:%d", propagation.peer_group);
	if (propagation.master)
		text_printf(out, " master:%d", propagation.master);
	if (propagation.propagate_from && propagation.propagate_from != propagation.master)
		text_printf(out, " propagate_from:%d", propagation.propagate_from);
	if (propagation.flags & MS_UNBINDABLE)
		text_printf(out, " unbindable");
}

static void show_mount_locked(struct mount *mount, const struct path *from,
			      enum mount_format format, struct text *out)
{
	UNZEROED char point[ABI_PATH_MAX];
	if (mount_point_text_locked(mount, from, point) < 0)
		return;
	struct filesystem *fs = mount->fs;
	const char *source = mount->source[0] ? mount->source : "none";
	unsigned fs_flags = fs->read_only ? MS_RDONLY : 0;
	if (format == MOUNT_FORMAT_MOUNTSTATS) {
		text_printf(out, "device ");
		show_field(out, source);
		text_printf(out, "mounted on ");
		show_field(out, point);
		text_printf(out, "with fstype ");
		show_field(out, filesystem_name(fs));
		if (!out->failed)
			out->data[out->len - 1] = '\n';
		return;
	}
	if (format == MOUNT_FORMAT_MOUNTS) {
		show_field(out, source);
		show_field(out, point);
		show_field(out, filesystem_name(fs));
		show_flags(out, mount->flags | fs_flags);
	} else {
		char root[ABI_PATH_MAX];
		if (mount_root_text_locked(mount, root) < 0)
			return;
		text_printf(out, "%d %d %u:%u ", mount->id,
			    (mount->parent ? mount->parent : mount)->id, major(fs->dev),
			    minor(fs->dev));
		show_field(out, root);
		show_field(out, point);
		show_flags(out, mount->flags);
		show_propagation(out, mount_propagation_locked(mount, from));
		text_printf(out, " - ");
		show_field(out, filesystem_name(fs));
		show_field(out, source);
		show_flags(out, fs_flags);
	}
	if (fs->ops->show_options)
		fs->ops->show_options(fs, out);
	text_printf(out, "%s\n", format == MOUNT_FORMAT_MOUNTS ? " 0 0" : "");
}

void mount_ns_show(struct mount_ns *ns, struct fs_context *fs, enum mount_format format,
		   struct text *out)
{
	GUARD(&dcache_lock);
	TREE_FOR_EACH(mount, &ns->mounts, struct mount, ns_node)
		show_mount_locked(mount, &fs->root, format, out);
}
