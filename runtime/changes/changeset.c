#include "runtime/changes/changeset.h"

#include <dirent.h>
#include <fcntl.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/changes/on_host.h"
#include "runtime/changes/visible.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum { CONFLICTS_NAMED = 20, REREAD_BYTES_MAX = 64 << 20 };

static void add(struct changeset *set, struct change change)
{
	if (set->count_with_made == set->capacity) {
		struct change *old = set->changes;
		set->changes = lasting_array(set->capacity *= 2, sizeof change);
		memcpy(set->changes, old, set->count_with_made * sizeof change);
		mem_free(old);
	}
	change.name = scope_name_of(&set->scope, change.path);
	set->changes[set->count_with_made++] = change;
	set->count += !change.is_made;
	set->conflicts += change.is_conflict;
}

enum verdict { AS_IT_WAS, CHANGED_ON_HOST, ADDED_ON_HOST };

static bool has_digest(const struct change *change, uint64_t digest)
{
	SCRATCH char *old = NULL;
	return digest && git_mode_of(change->old.st_mode) &&
	       change->old.st_size <= REREAD_BYTES_MAX &&
	       on_host_read(change->path, &change->old, &old) == 0 &&
	       base_digest(change->old.st_mode, old, (size_t)change->old.st_size) == digest;
}

// Of a file that the host has. `at` is its own record, or that of the nearest directory with one.
static enum verdict judge(const struct received_path *at, const struct change *change)
{
	if (at->has_base && strcmp(at->path, change->sandbox_path) == 0) {
		if (!at->base.ctime)
			return ADDED_ON_HOST;
		return S_ISDIR(change->old.st_mode) ||
				       base_ctime(change->old.st_ctim) == at->base.ctime ||
				       has_digest(change, at->base.digest)
			       ? AS_IT_WAS
			       : CHANGED_ON_HOST;
	}
	while (at && !at->has_base)
		at = at->parent;
	return at ? ADDED_ON_HOST : CHANGED_ON_HOST;
}

static long remove_unlisted(struct changeset *set, const struct received_path *at,
			    const struct change *directory);

// For a file that the host has and the sandbox lacks. Gives 1 if it stays all the same.
static long remove_from_host(struct changeset *set, const struct received_path *at,
			     struct change change)
{
	bool is_dir = S_ISDIR(change.old.st_mode);
	enum verdict verdict = judge(at, &change);
	if ((is_dir && TRY(remove_unlisted(set, at, &change))) || verdict == ADDED_ON_HOST ||
	    !(is_dir || git_mode_of(change.old.st_mode)) ||
	    !scope_wants(&set->scope, change.sandbox_path))
		return 1;
	change.is_conflict = verdict == CHANGED_ON_HOST;
	add(set, change);
	return 0;
}

static long remove_if_unlisted(struct changeset *set, const struct received_path *at,
			       const struct change *directory, const char *name)
{
	struct change change = { lasting_printf("%s/%s", directory->sandbox_path, name),
				 lasting_printf("%s/%s", directory->path, name) };
	const struct received_path *own = received_find(&set->received, change.sandbox_path);
	const struct scope_place *place = scope_place_of(&set->scope, change.sandbox_path);
	if ((own && own->kind) || place != scope_place_of(&set->scope, directory->sandbox_path) ||
	    !scope_wants_some_of(&set->scope, change.sandbox_path))
		return 1;
	enum protection protection = scope_protection(&set->scope, place, change.path);
	if (protection)
		return 1;
	long result = on_host_status(change.path, &change.old);
	if (result == -ENOENT)
		return 0;
	TRY(log_failure(result, "%s", name_escaped(change.path)));
	return remove_from_host(set, own ?: at, change);
}

// Gives 1 if anything stays in the host's directory. The length of a path bounds the depth.
static long remove_unlisted(struct changeset *set, const struct received_path *at,
			    const struct change *directory)
{
	struct dirent **names;
	long count;
	{
		OWNED_FD opened = { (int)open_without_symlinks(directory->path, O_PATH) };
		count = opened.raw < 0 ? opened.raw
				       : HOST(scandirat(opened.raw, ".", &names, NULL, NULL));
	}
	TRY(log_failure(count, "%s", name_escaped(directory->path)));
	long stays = 0;
	for (long i = 0; i < count; i++) {
		const char *name = names[i]->d_name;
		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			stays |= TRY(remove_if_unlisted(set, at, directory, name));
		free(names[i]);
	}
	free(names);
	return stays;
}

static long is_made(const struct change *change)
{
	if (git_mode_of(change->mode) != git_mode_of(change->old.st_mode) ||
	    (off_t)change->size != change->old.st_size)
		return false;
	SCRATCH char *old = NULL;
	TRY(log_failure(on_host_read(change->path, &change->old, &old), "%s",
			name_escaped(change->path)));
	return memcmp(old, change->data, change->size) == 0;
}

static bool is_in_whole_directory(const struct received_path *at)
{
	while (at && !at->is_whole)
		at = at->parent;
	return at;
}

// `is_blocked` says that the host has another kind of file where a directory would have to be.
static long compare_file(struct changeset *set, const struct received_path *at,
			 struct change change, bool is_blocked)
{
	mode_t old = change.old.st_mode;
	if (S_ISDIR(at->mode) && S_ISDIR(old)) {
		change.is_made = true;
		if (is_in_whole_directory(at))
			TRY(remove_unlisted(set, at, &change));
	} else if (!scope_wants(&set->scope, at->path) ||
		   (!S_ISDIR(at->mode) &&
		    at->base.digest == base_digest(at->mode, change.data, change.size))) {
		return 0; // it is still its base, so whatever the host has done since holds
	} else if (!S_ISDIR(at->mode) && TRY(is_made(&change))) {
		change.is_made = true;
	} else if (!old) {
		change.is_conflict = (is_blocked && !S_ISDIR(at->parent->mode)) ||
				     (at->base.ctime && !S_ISDIR(at->mode));
	} else {
		change.is_conflict = judge(at, &change) != AS_IT_WAS;
		if (S_ISDIR(old))
			change.is_conflict |= TRY(remove_unlisted(set, at, &change));
	}
	if (scope_wants(&set->scope, at->path))
		add(set, change);
	return 0;
}

static long check_parents(const struct received_path *at)
{
	for (const struct received_path *dir = at->parent; dir; dir = dir->parent)
		if (dir->kind && !S_ISDIR(dir->mode))
			return log_failure(-EBADMSG, "%s lies in what is no directory",
					   name_escaped(at->path));
	return 0;
}

static long compare_path(struct changeset *set, const struct received_path *at)
{
	const struct scope_place *place = scope_place_of(&set->scope, at->path);
	if (!at->kind || !place || !scope_wants_some_of(&set->scope, at->path))
		return 0;
	TRY(check_parents(at));
	const char *below = at->path + strlen(place->path);
	struct change change = { at->path, lasting_printf("%s%s", place->host_path, below),
				 .mode = at->mode, set->received.contents + at->offset, at->size };
	enum protection protection = scope_protection(&set->scope, place, change.path);
	if (protection) {
		*(protection == PROTECTED_GIT ? &set->left_to_git : &set->left_hidden) +=
			!S_ISDIR(at->mode);
		return 0;
	}
	long found = on_host_status(change.path, &change.old);
	if (found != -ENOENT && found != -ENOTDIR)
		TRY(log_failure(found, "%s", name_escaped(change.path)));
	if (!*below && (!at->mode || (at->mode & S_IFMT) != (change.old.st_mode & S_IFMT)))
		return 0; // a mount point, which no sandbox can remove or replace
	if (at->kind == ITEM_FILE)
		return compare_file(set, at, change, found == -ENOTDIR);
	if (found == 0)
		return remove_from_host(set, at, change);
	change.is_made = true;
	if (scope_wants(&set->scope, at->path))
		add(set, change);
	return 0;
}

// What a directory holds comes right after it.
static int by_path(const void *first, const void *second)
{
	const struct change *a = first, *b = second;
	const unsigned char *x = (const unsigned char *)a->path,
			    *y = (const unsigned char *)b->path;
	while (*x && *x == *y)
		x++, y++;
	return a->is_made - b->is_made ?: (*x == '/' ? 1 : 2 * *x) - (*y == '/' ? 1 : 2 * *y);
}

long changeset_compare(struct changeset *set)
{
	set->changes = lasting_array(set->capacity = 64, sizeof *set->changes);
	LIST_FOR_EACH(at, &set->received.paths, struct received_path, node)
		TRY(compare_path(set, at));
	qsort(set->changes, set->count_with_made, sizeof *set->changes, by_path);
	for (size_t i = 1; i < set->count; i++) {
		const struct change *a = &set->changes[i - 1], *b = &set->changes[i];
		if (strcmp(a->path, b->path) == 0 && !(S_ISDIR(a->mode) && a->mode == b->mode)) {
			log_error("%s was changed both as %s and as %s; name the one that you want",
				  name_escaped(a->name), name_escaped(a->sandbox_path),
				  name_escaped(b->sandbox_path));
			return -EEXIST;
		}
	}
	return 0;
}

void changeset_warn(const struct changeset *set)
{
	size_t named = 0;
	for (const struct change *at = set->changes; at < set->changes + set->count; at++)
		if (at->is_conflict && named++ < CONFLICTS_NAMED)
			log_warning("%s: the host's file is not the one that the sandbox changed",
				    name_escaped(at->name));
	if (named > CONFLICTS_NAMED)
		log_warning("nor are %zu more", named - CONFLICTS_NAMED);
	if (set->left_to_git)
		log_warning("left out %zu of git's own files; --rw-git takes them too",
			    set->left_to_git);
	if (set->left_hidden)
		log_warning("left out %zu of the files, whose paths are hidden", set->left_hidden);
}

const char *changeset_digest(const struct changeset *set)
{
	SHA2_CTX sum;
	SHA256Init(&sum);
	for (const struct change *at = set->changes; at < set->changes + set->count; at++) {
		uint64_t numbers[] = { at->mode, at->size, at->old.st_mode,
				       S_ISDIR(at->old.st_mode) ? 0
								: timespec_to_ns(at->old.st_ctim) };
		SHA256Update(&sum, (const uint8_t *)at->path, strlen(at->path) + 1);
		SHA256Update(&sum, (const uint8_t *)numbers, sizeof numbers);
		SHA256Update(&sum, (const uint8_t *)at->data, at->size);
	}
	return SHA256End(&sum, lasting_array(SHA256_DIGEST_STRING_LENGTH, 1));
}
