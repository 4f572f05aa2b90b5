#include "runtime/do/places.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

char *path_as_name(const char *path)
{
	const char *cwd = path[0] == '/' ? "" : getcwd(NULL, 0) ?: "";
	char *name = lasting_printf("%s%s%s", cwd, strlen(cwd) > 1 ? "/" : "", path);
	for (size_t len = strlen(name);
	     len > 1 && (name[len - 1] == '/' || !strcmp(name + len - 2, "/."));)
		name[--len] = '\0';
	return name;
}

bool is_kernel_path(const char *path)
{
	return path_is_within(path, "/proc") || path_is_within(path, "/sys") ||
	       (path_is_within(path, "/dev") && !path_is_within(path, "/dev/shm"));
}

struct place *place_holding(struct view *view, const char *path)
{
	struct place *found = NULL;
	PLACE_FOR_EACH(at, view)
		if (path_is_within(path, at->mount.destination) &&
		    (!found || strlen(at->mount.destination) > strlen(found->mount.destination)))
			found = at;
	return found;
}

struct place *place_at(struct view *view, const char *path)
{
	struct place *place = place_holding(view, path);
	return place && strcmp(place->mount.destination, path) == 0 ? place : NULL;
}

bool place_mirrors_host(const struct place *place)
{
	return place && place->host_path && strcmp(place->host_path, place->mount.destination) == 0;
}

bool place_is_moved(const struct place *place)
{
	return place && place->host_path && place->mount.destination[1] &&
	       !place_mirrors_host(place);
}

const char *cow_moved_to(struct view *view, const char *host_path)
{
	PLACE_FOR_EACH(place, view)
		if (place->is_cow && place_is_moved(place) && !strcmp(place->host_path, host_path))
			return place->mount.destination;
	return NULL;
}

const char *place_host_path(const struct place *place, const char *path)
{
	if (!place_is_moved(place))
		return path;
	const char *rest = path + strlen(place->mount.destination);
	return lasting_printf("%s%s", *rest && !place->host_path[1] ? "" : place->host_path, rest);
}

const char *path_parent(const char *path)
{
	return lasting_printf("%.*s", (int)(strrchr(path, '/') - path), path);
}

const char *hidden_holding(const struct view *view, const char *path)
{
	const char *found = NULL;
	for (char *const *at = view->hidden; *at; at++)
		if (path_is_within(path, *at) && (!found || strlen(*at) > strlen(found)))
			found = *at;
	return found;
}

const struct place *view_place_of(struct view *view, const char *path)
{
	const struct place *place = place_holding(view, path);
	const char *hidden = hidden_holding(view, path);
	return place_mirrors_host(place) && !(hidden && path_is_below(hidden, place->host_path))
		       ? place
		       : NULL;
}

bool view_has_directory(struct view *view, const char *path)
{
	PLACE_FOR_EACH(place, view)
		if (path_is_within(place->mount.destination, path))
			return true;
	for (size_t i = 0; i < view->name_count; i++)
		if (path_is_within(view->names[i].path, path))
			return true;
	const char *hidden = hidden_holding(view, path);
	return view_place_of(view, path) || is_kernel_path(path) ||
	       place_is_moved(place_holding(view, path)) || (hidden && !strcmp(hidden, path));
}

bool view_has_root(struct view *view)
{
	return place_at(view, "/");
}

bool view_is_given(struct view *view, const char *path)
{
	const struct place *holder = place_holding(view, path);
	return place_mirrors_host(holder) || place_is_moved(holder);
}

const char *view_own_root(struct view *view)
{
	const struct place *root = place_at(view, "/");
	return root && !place_mirrors_host(root) ? root->host_path : NULL;
}

void view_set_place(struct view *view, struct place place)
{
	*(place_at(view, place.mount.destination) ?: &view->places[view->place_count++]) = place;
}

struct place place_of_overlay(const char *host_path, const char *destination)
{
	return (struct place){ { destination, .host = HOST_OVERLAY }, host_path };
}

void view_add_name(struct view *view, struct name_spec name)
{
	view->names[view->name_count++] = name;
}

long view_add_hidden(struct view *view, char *path)
{
	if (view->hidden_count == VIEW_HIDDEN_MAX) {
		log_error("cannot hide more than %d paths: run picket from another directory",
			  VIEW_HIDDEN_MAX);
		return -E2BIG;
	}
	view->hidden[view->hidden_count++] = path;
	return 0;
}

long refuse_path(const char *flag, const char *path, const char *cause)
{
	log_error("%s %s: %s", flag, path, cause);
	return -EINVAL;
}

bool view_is_home(const struct view *view, const char *path)
{
	for (const char *const *home = view->homes; *home; home++)
		if (strcmp(*home, path) == 0)
			return true;
	return false;
}
