// Making, removing and renaming names, with the whiteouts and opaque directories that this takes.
#include <stdio.h>

#include "fs/overlayfs/merged.h"

// Copies the directory up. Gives 1 if a whiteout has the name there.
static long prepare_name(struct merged *dir, const char *name)
{
	TRY(merged_copy_up(dir, 0));
	OWNED(dentry) found = NULL;
	TRY(layer_lookup(overlayfs_of(dir), dir->upper, name, &found));
	return found && is_whiteout(found->inode);
}

static long create_over_whiteout(struct overlayfs *overlay, struct upper_name name,
				 const struct new_inode *spec, struct dentry **out)
{
	TEMPORARY(temporary, overlay);
	TRY(upper_create(overlay, temporary.name, spec, out));
	if (!S_ISDIR(spec->mode))
		return temporary_install(&temporary, name, 0);
	long result = upper_set_opaque(overlay, *out);
	TRY(result == -EPERM || result == -EOPNOTSUPP ? -EIO : result);
	return temporary_install(&temporary, name, RENAME_EXCHANGE);
}

long merged_create(struct inode *inode, const char *name, const struct new_inode *spec,
		   struct inode **out)
{
	struct merged *dir = merged_of(inode);
	struct overlayfs *overlay = overlayfs_of(dir);
	if (S_ISCHR(spec->mode) && !spec->rdev)
		return -EPERM;
	bool covers = TRY(name ? prepare_name(dir, name) : merged_copy_up(dir, 0));
	OWNED(dentry) made = NULL;
	TRY((covers ? create_over_whiteout
		    : upper_create)(overlay, (struct upper_name){ dir->upper, name }, spec, &made));
	made->inode->linkable = !name;
	overlayfs_forget_origin(overlay, made->inode->attr.ino); // a host gives numbers out again
	long result = merged_get(overlay, &(struct found){ .upper = made }, out);
	if (result < 0 && name && !covers)
		IGNORE(upper_remove(overlay, (struct upper_name){ dir->upper, name }));
	return result;
}

long merged_link(struct inode *inode, const char *text, struct inode *target)
{
	struct merged *dir = merged_of(inode), *file = merged_of(target);
	struct overlayfs *overlay = overlayfs_of(dir);
	TRY(merged_copy_up(file, INT64_MAX));
	bool covers = TRY(prepare_name(dir, text));
	struct upper_name name = { dir->upper, text };
	if (covers) {
		TEMPORARY(temporary, overlay);
		TRY(upper_link(overlay, temporary.name, file->upper));
		TRY(temporary_install(&temporary, name, 0));
	} else {
		TRY(upper_link(overlay, name, file->upper));
	}
	merged_refresh(file);
	return 0;
}

// With its copy_lock held.
static void note_name_lost(struct merged *victim)
{
	struct dentry *upper = victim->upper;
	struct attr attr = { 0 };
	if (upper && !inode_is_dir(upper->inode))
		IGNORE(inode_getattr(upper->inode, true, &attr));
	victim->has_no_name = !attr.nlink;
	if (upper && !attr.nlink)
		overlayfs_forget_origin(overlayfs_of(victim), upper->inode->attr.ino);
	merged_refresh(victim);
}

static long replace_with_whiteout(struct overlayfs *overlay, struct upper_name name, bool is_dir)
{
	TEMPORARY(temporary, overlay);
	TRY(upper_create_whiteout(overlay, temporary.name));
	return temporary_install(&temporary, name, is_dir ? RENAME_EXCHANGE : 0);
}

long merged_remove(struct inode *inode, const char *text, struct inode *removed)
{
	struct merged *dir = merged_of(inode), *victim = merged_of(removed);
	struct overlayfs *overlay = overlayfs_of(dir);
	TRY(inode_is_dir(removed) ? merged_check_empty(victim) : 0);
	TRY(merged_copy_up(dir, 0));
	struct upper_name name = { dir->upper, text };
	GUARD(&victim->copy_lock);
	if (!victim->upper)
		TRY(upper_create_whiteout(overlay, name));
	else if (TRY(merged_has_lower(dir, text)))
		TRY(replace_with_whiteout(overlay, name, inode_is_dir(removed)));
	else
		TRY(upper_remove(overlay, name));
	note_name_lost(victim);
	return 0;
}

// A directory moves only if it has nothing below, and must not merge with what it finds there.
static long prepare_move(struct inode *inode, struct merged *to)
{
	struct merged *moved = merged_of(inode);
	TRY(merged_copy_up(moved, INT64_MAX));
	if (!inode_is_dir(inode) || !to->lower_count)
		return 0;
	long result = upper_set_opaque(overlayfs_of(to), moved->upper);
	return result == -EPERM || result == -EOPNOTSUPP ? -EXDEV : result;
}

// Makes a directory that looks empty really so, in the upper layer.
static long prepare_replacement(struct merged *dir)
{
	if (!dir->upper || !inode_is_dir(&dir->inode))
		return 0;
	if (merged_lower_count(dir))
		TRY(upper_set_opaque(overlayfs_of(dir), dir->upper));
	dir->is_opaque = true;
	return upper_clear_whiteouts(overlayfs_of(dir), dir->upper);
}

static bool is_merged_directory(const struct inode *inode)
{
	return inode_is_dir(inode) && merged_lower_count(merged_of(inode));
}

long merged_rename(const struct rename *rename)
{
	struct merged *old_dir = merged_of(rename->old_dir), *new_dir = merged_of(rename->new_dir);
	struct overlayfs *overlay = overlayfs_of(old_dir);
	bool exchange = rename->flags & RENAME_EXCHANGE;
	if (is_merged_directory(rename->moved) ||
	    (exchange && is_merged_directory(rename->replaced)))
		return -EXDEV;
	struct merged *victim = rename->replaced && !exchange ? merged_of(rename->replaced) : NULL;
	TRY(victim && inode_is_dir(&victim->inode) ? merged_check_empty(victim) : 0);
	bool covers = TRY(prepare_name(new_dir, rename->new_name));
	TRY(prepare_move(rename->moved, new_dir));
	struct upper_name from = { old_dir->upper, rename->old_name };
	struct upper_name to = { new_dir->upper, rename->new_name };
	if (exchange)
		return prepare_move(rename->replaced, old_dir)
			       ?: upper_rename(overlay, from, to, RENAME_EXCHANGE);
	unsigned flags = TRY(merged_has_lower(old_dir, from.text)) ? RENAME_WHITEOUT : 0;
	if (covers) {
		TRY(upper_rename(overlay, from, to, RENAME_EXCHANGE));
		if (!flags) // then the whiteout hides nothing
			IGNORE(upper_remove(overlay, from));
		return 0;
	}
	if (!victim)
		return upper_rename(overlay, from, to, flags);
	GUARD(&victim->copy_lock);
	TRY(prepare_replacement(victim));
	TRY(upper_rename(overlay, from, to, flags));
	note_name_lost(victim);
	return 0;
}
