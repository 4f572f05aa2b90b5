// Before the guest's changes are written to the lower tree, the overlay must stop depending on
// what that will alter: a moved file's old name will go, and a new name will appear below.
#include <string.h>

#include "base/clock.h"
#include "fs/overlay/changes.h"
#include "fs/overlay/layered.h"

static long copy_regular(struct layered *file)
{
	GUARD(&file->inode.lock);
	if (file->has_data)
		return 0;
	CLEANUP(layered_end_write) struct layered *written = NULL;
	TRY(layered_begin_write(file, LOG_TO_ALTER, &written));
	return layered_copy_data(file, INT64_MAX);
}

static long copy_symlink(struct inode *link, struct inode **out)
{
	char target[ABI_PATH_MAX];
	TRY(inode_readlink(link, target));
	struct new_inode spec = { link->attr.mode, link->attr.uid, link->attr.gid, 0, target, -1 };
	return layered_new(overlay_of(layered_of(link)), &spec, out);
}

static long detach_change(struct change_visitor *visitor, const struct overlay_change *change)
{
	if (!change->inode || !change->is_new)
		return 0;
	struct layered *file = layered_of(change->inode), *dir = layered_of(change->directory);
	struct overlay *overlay = overlay_of(dir);
	const char *name = strrchr(change->path, '/') + 1;
	OWNED(inode) copy = NULL;
	OWNED(inode) present = NULL;
	mode_t type = file->lower ? inode_type(&file->inode) : 0;
	long copied = S_ISREG(type)   ? copy_regular(file)
		      : S_ISLNK(type) ? copy_symlink(&file->inode, &copy)
				      : 0;
	if (copied < 0) // of a file that the host has removed, nothing is left to lose
		return copied == -ENOENT || copied == -ESTALE ? 0 : copied;

	GUARD(&dir->inode.lock);
	if (overlay_lookup(&dir->inode, &(struct lookup){ name, "", -1 }, &present) < 0 ||
	    present != &file->inode)
		return 0; // the guest has changed it meanwhile
	if (copy)
		TRY(overlay_link(&dir->inode, name, copy));
	TRY(layered_reserve(dir, LOG_TO_ALTER));
	struct entry *entry = entry_find(dir, name);
	if (entry && entry->covers_lower && !entry->is_settled && !copy)
		return 0;
	if (!(entry = entry_prepare(dir, name, present)))
		return -ENOMEM;
	CHANGELOG_BATCH(overlay->log);
	entry->hides_lower = entry->covers_lower = true;
	entry->is_settled = false;
	entry_record_locked(dir, entry);
	return bases_record_locked(overlay, change->path, (struct base){ 0 }, false);
}

long overlay_detach(struct inode *root)
{
	overlay_of(layered_of(root))->detached_at = clock_read(CLOCK_REALTIME_COARSE);
	return overlay_visit_changes(
		root, &(struct change_visitor){ detach_change, .sees_earlier_runs = true });
}
