#include "runtime/changes/apply.h"

#include <string.h>

#include "base/log.h"
#include "runtime/changes/on_host.h"
#include "runtime/changes/visible.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

// Any other is replaced in one step.
static bool is_removed_first(const struct change *change)
{
	mode_t old = change->old.st_mode;
	return old && (!change->mode || S_ISDIR(old) || S_ISDIR(change->mode));
}

static long remove_old(struct change *change)
{
	bool is_dir = S_ISDIR(change->old.st_mode);
	struct stat now;
	TRY(on_host_status(change->path, &now));
	if (!is_dir && !on_host_is_same(&change->old, &now))
		return -ESTALE;
	TRY(on_host_remove(change->path, is_dir));
	change->old = (struct stat){ 0 };
	return 0;
}

static long fill(hostfd file, void *context)
{
	const struct change *change = context;
	return write_all(file, change->data, change->size);
}

static long put_new(struct change *change)
{
	if (S_ISDIR(change->mode))
		return on_host_make_directory(change->path, change->mode);
	const char *target = S_ISLNK(change->mode)
				     ? lasting_printf("%.*s", (int)change->size, change->data)
				     : NULL;
	return on_host_put(&(struct new_file){ change->path, change->mode, target, fill, change,
					       &change->old });
}

static long apply_change(struct change *change)
{
	long result = put_new(change);
	if (result == -ENOENT) { // its directory was not selected, or the host has removed that
		const char *path = change->path;
		OWNED_FD parent = { (int)TRY(make_without_symlinks(
			lasting_printf("%.*s", (int)(strrchr(path, '/') - path), path))) };
		result = put_new(change);
	}
	TRY(result);
	change->is_made = true;
	return on_host_status(change->path, &change->old);
}

static long explain(long result, const struct change *change)
{
	if (result == -ESTALE)
		log_error("%s: the host has changed it just now", name_escaped(change->name));
	else
		log_failure(result, "%s", name_escaped(change->name));
	return result;
}

static long remove_and_note(struct change *change)
{
	TRY(explain(remove_old(change), change));
	change->is_made = !change->mode;
	return 0;
}

// What is in no file's way goes last, so that a move that is cut short leaves two copies.
long changeset_apply(struct changeset *set)
{
	struct change *first = set->changes, *end = first + set->count;
	for (struct change *at = first; at < end; at++) {
		if (!at->mode)
			continue;
		struct change *gone = at + 1;
		while (S_ISDIR(at->old.st_mode) && gone < end &&
		       path_is_below(gone->path, at->path))
			gone++;
		while (gone-- > at)
			if (is_removed_first(gone))
				TRY(remove_and_note(gone));
		TRY(explain(apply_change(at), at));
	}
	for (struct change *at = end; at > first; at--)
		if (!at[-1].is_made)
			TRY(remove_and_note(at - 1));
	return 0;
}
