#include "runtime/changes/show.h"

#include <stdlib.h>

#include "base/log.h"
#include "runtime/changes/patch.h"
#include "runtime/changes/visible.h"
#include "runtime/support/host_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum { JSON_VERSION = 1 };

// A directory that comes or goes with what it holds needs no mention.
static bool is_implied(const struct changeset *set, const struct change *at)
{
	return !git_mode_of(at->mode) && !git_mode_of(at->old.st_mode) &&
	       at + 1 < set->changes + set->count && path_is_below(at[1].path, at->path);
}

static const char *status_of(const struct change *change)
{
	return !change->old.st_mode ? "added" : change->mode ? "modified" : "deleted";
}

static const char *mode_text(mode_t mode)
{
	return mode ? lasting_printf("%06o", git_mode_of(mode) ?: mode & S_IFMT) : NULL;
}

static void put_stat_line(FILE *out, const struct change *change, const struct patch *patch)
{
	mode_t mode = change->mode ?: change->old.st_mode;
	const char *amount = patch->is_binary ? "binary"
					      : lasting_printf("+%zu -%zu", patch->lines.added,
							       patch->lines.removed);
	fprintf(out, "%-8s %13s  %s%s%s%s\n", status_of(change), S_ISDIR(mode) ? "" : amount,
		name_quoted("", change->name),
		S_ISDIR(mode)	? "/"
		: S_ISLNK(mode) ? " (symlink)"
				: "",
		S_ISREG(change->mode) && change->mode & ~change->old.st_mode & S_IXUSR
			? " (executable)"
			: "",
		change->is_conflict ? " (conflict)" : "");
}

static void put_json_item(FILE *out, const struct change *change, const struct patch *patch,
			  const char *text)
{
	json_object *item = json_object_new_object();
	put_string(item, "path", name_escaped(change->name));
	put_string(item, "sandbox_path", name_escaped(change->sandbox_path));
	put_string(item, "status", status_of(change));
	put_string(item, "old_mode", mode_text(change->old.st_mode));
	put_string(item, "mode", mode_text(change->mode));
	put_integer(item, "size", (int64_t)change->size);
	put_boolean(item, "binary", patch->is_binary);
	put_integer(item, "added", (int64_t)patch->lines.added);
	put_integer(item, "removed", (int64_t)patch->lines.removed);
	put_boolean(item, "conflict", change->is_conflict);
	put_string(item, "patch", text);
	fputs(json_object_to_json_string_ext(item, JSON_C_TO_STRING_NOSLASHESCAPE), out);
	json_object_put(item);
}

// For the forms that do not print the patch as it comes.
static long put_summary(const struct change *change, enum show_form form, FILE *out)
{
	char *text = NULL;
	size_t len;
	struct patch patch = { open_memstream(&text, &len), form == SHOW_STAT };
	long result = patch.out ? patch_put(&patch, change) : 0;
	if (!patch.out || ferror(patch.out) | fclose(patch.out))
		result = log_failure(-ENOMEM, "%s", name_escaped(change->name));
	if (result == 0 && form == SHOW_STAT)
		put_stat_line(out, change, &patch);
	else if (result == 0)
		put_json_item(out, change, &patch, text);
	free(text);
	return result;
}

long changeset_show(const struct changeset *set, enum show_form form, FILE *out)
{
	if (form == SHOW_JSON)
		fprintf(out,
			"{\"version\":%d,\"digest\":\"%s\",\"left_out\":{\"git\":%zu,\"hidden\":%"
			"zu},"
			"\"changes\":[",
			JSON_VERSION, changeset_digest(set), set->left_to_git, set->left_hidden);
	size_t shown = 0;
	for (const struct change *at = set->changes; at < set->changes + set->count; at++) {
		if (is_implied(set, at))
			continue;
		if (form == SHOW_JSON)
			fputs(shown++ ? ",\n" : "\n", out);
		TRY(form == SHOW_STAT || form == SHOW_JSON
			    ? put_summary(at, form, out)
			    : patch_put(&(struct patch){ out, form == SHOW_READABLE }, at));
	}
	if (form == SHOW_JSON)
		fputs("]}\n", out);
	return fflush(out) || ferror(out) ? log_failure(-errno ?: -EIO, "cannot write the diff")
					  : 0;
}
