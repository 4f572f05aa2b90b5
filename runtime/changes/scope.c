#include "runtime/changes/scope.h"

#include <string.h>
#include <sys/stat.h>

#include "base/letter_case.h"
#include "base/log.h"
#include "runtime/support/host_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

json_object *scope_to_json(const struct scope *scope)
{
	json_object *all = json_object_new_object();
	for (size_t i = 0; i < scope->place_count; i++) {
		json_object *place = json_object_new_object();
		put_string(place, "path", scope->places[i].path);
		put_string(place, "host", scope->places[i].host_path);
		put_item(all, "places", place);
	}
	put_string(all, "top", scope->top);
	put_strings(all, "hidden", scope->hidden);
	put_strings(all, "homes", scope->homes);
	put_strings(all, "git", scope->git_directories);
	return all;
}

struct scope scope_from_json(struct field field)
{
	struct field places = field_at(field, "places");
	struct scope scope = {
		lasting_array(field_count(places), sizeof *scope.places),
		field_count(places),
		field_string(field_at(field, "top"), "/"),
		(const char *const *)field_strings(field_at(field, "hidden")),
		(const char *const *)field_strings(field_at(field, "homes")),
		(const char *const *)field_strings(field_at(field, "git")),
	};
	for (size_t i = 0; i < scope.place_count; i++) {
		struct field place = field_item(places, i);
		scope.places[i] =
			(struct scope_place){ field_absolute_path(field_at(place, "path")),
					      field_string(field_at(place, "host"), NULL) };
	}
	return scope;
}

// By its text alone, since it need not exist, and a symlink stands for itself.
static char *plain_path(const char *top, const char *path)
{
	char *rest = lasting_printf("%s/%s", *path == '/' ? "" : top, path);
	char *plain = lasting_array(strlen(rest) + 1, 1), *end = plain;
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			*(end = strrchr(plain, '/') ?: plain) = '\0';
		else if (*name && strcmp(name, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), name);
	}
	return *plain ? plain : strcpy(plain, "/");
}

// What the user's absolute `path` selects of a place, or NULL.
static const char *selected_in(const struct scope_place *place, const char *path)
{
	if (!place->host_path)
		return NULL;
	if (path_is_within(place->host_path, path))
		return place->path;
	if (path_is_within(path, place->host_path))
		return lasting_printf("%s%s", place->path, path + strlen(place->host_path));
	return path_is_within(path, place->path) ? path : NULL;
}

long scope_select(struct scope *scope, char **paths)
{
	size_t count = 0;
	while (paths && paths[count])
		count++;
	const char **end = lasting_array((count + 1) * scope->place_count + 1, sizeof *end);
	scope->wanted = end;
	for (size_t i = 0; i < MAX(count, (size_t)1); i++) {
		const char *path = count ? plain_path(scope->top, paths[i]) : "/", **first = end;
		for (size_t j = 0; j < scope->place_count; j++)
			end += (*end = selected_in(&scope->places[j], path)) != NULL;
		if (count && end == first) {
			log_error("%s is not under the working directory or a --cow path",
				  paths[i]);
			return -EINVAL;
		}
	}
	return 0;
}

const struct scope_place *scope_place_of(const struct scope *scope, const char *path)
{
	const struct scope_place *found = NULL;
	for (const struct scope_place *at = scope->places; at < scope->places + scope->place_count;
	     at++)
		if (path_is_within(path, at->path) &&
		    (!found || strlen(at->path) > strlen(found->path)))
			found = at;
	return found && found->host_path ? found : NULL;
}

bool scope_wants(const struct scope *scope, const char *path)
{
	for (const char **at = scope->wanted; *at; at++)
		if (path_is_within(path, *at))
			return true;
	return false;
}

bool scope_wants_some_of(const struct scope *scope, const char *directory)
{
	for (const char **at = scope->wanted; *at; at++)
		if (path_is_within(*at, directory))
			return true;
	return scope_wants(scope, directory);
}

// As path_is_within, for a host that may ignore letter case.
static bool may_be_within(const char *path, const char *top)
{
	for (size_t len, top_len; *top; path += len + 1, top += top_len + 1) {
		if (!*path)
			return false;
		len = strcspn(path + 1, "/");
		top_len = strcspn(top + 1, "/");
		if (!names_may_match(path + 1, len, top + 1, top_len))
			return false;
	}
	return true;
}

// Git runs what a repository's hooks and configuration say, and much else in it can lead to those.
static bool is_gits(const struct scope *scope, const char *path)
{
	for (const char *const *at = scope->git_directories; *at; at++)
		if (may_be_within(path, *at))
			return true;
	for (const char *at = path; at; at = strchr(at + 1, '/'))
		if (may_be_within(at, "/.git"))
			return true;
	// With a HEAD beside its .git, git can be made to take a work tree for a repository.
	const char *name = strrchr(path, '/');
	struct stat status;
	return may_be_within(name, "/HEAD") &&
	       lstat(lasting_printf("%.*s/.git", (int)(name - path), path), &status) == 0;
}

static bool is_dot_name_in(const char *path, const char *home)
{
	return path_is_below(path, home) && path[strlen(home) + 1] == '.';
}

enum protection scope_protection(const struct scope *scope, const struct scope_place *place,
				 const char *host_path)
{
	for (const char *const *at = scope->hidden; *at; at++)
		if (path_is_below(*at, place->host_path) && may_be_within(host_path, *at))
			return PROTECTED_HIDDEN;
	for (const char *const *at = scope->homes; *at; at++)
		if (is_dot_name_in(host_path, *at) && !is_dot_name_in(place->host_path, *at))
			return PROTECTED_HIDDEN;
	return !scope->writes_git && is_gits(scope, host_path) ? PROTECTED_GIT : UNPROTECTED;
}

const char *scope_name_of(const struct scope *scope, const char *host_path)
{
	char *top = lasting_printf("%s", scope->top[1] ? scope->top : "");
	const char *up = "";
	for (; *top && !path_is_below(host_path, top); *strrchr(top, '/') = '\0')
		up = lasting_printf("../%s", up);
	return lasting_printf("%s%s", up, host_path + strlen(top) + 1);
}
