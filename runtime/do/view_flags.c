// The flags that name paths. Each shows or hides one, and the later of two holds.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/places.h"
#include "runtime/flags/accounts.h"
#include "runtime/flags/settings.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

static const char *const flag_names[] = {
	[VIEW_RO] = "--ro",	[VIEW_RW] = "--rw",	  [VIEW_COW] = "--cow",
	[VIEW_HIDE] = "--hide", [VIEW_TMPFS] = "--tmpfs", [VIEW_ROOTFS] = "--rootfs",
};

// Gives the file's type, or 0 if it is not there.
static long type_on_host(const char *flag, const char *path, const char *real)
{
	if (is_kernel_path(real))
		return refuse_path(flag, path, "/dev, /proc and /sys are always the sandbox's own");
	struct stat status;
	if (lstat(real, &status) == 0)
		return status.st_mode & S_IFMT;
	if (errno != ENOENT)
		return log_failure(-errno, "%s %s", flag, path);
	TRY(given_path_check_new(flag, path));
	if (strpbrk(path, ":,*?"))
		return refuse_path(flag, path,
				   "no such file; give one path, with no options or wildcard");
	return 0;
}

// A guess that could be wrong is refused: a slip in a long path, or a name that looks like a
// file's.
static long check_new_directory(const char *path, const char *real)
{
	const char *name = strrchr(real, '/') + 1;
	if (!path_is_within(real, getcwd(NULL, 0) ?: real) &&
	    access(lasting_printf("%.*s", (int)(name - real), real), F_OK) < 0)
		return log_failure(-errno, "--rw %s", path);
	if (strchr(name + 1, '.') && path[strlen(path) - 1] != '/')
		return refuse_path(
			"--rw", path,
			"no such file; make it first, or end it with / to make a directory");
	return 0;
}

static bool is_named(const struct view *view, enum view_flag flag, const char *real)
{
	for (size_t i = 0; i < view->flag_count; i++)
		if (view->flags[i].flag == flag && strcmp(view->flags[i].path, real) == 0)
			return true;
	return false;
}

static struct place place_shown_by(enum view_flag flag, const char *real, const char *destination)
{
	if (flag == VIEW_COW) {
		struct place place = place_of_overlay(real, destination);
		place.public_only = is_system_directory(real);
		place.is_cow = true;
		return place;
	}
	bool writable = flag == VIEW_RW;
	return (struct place){ { destination, MS_NODEV | (writable ? 0 : MS_RDONLY), HOST_SHARED,
				 .writable = writable },
			       real };
}

static long show(struct view *view, const struct path_flag *given)
{
	const char *flag = flag_names[given->flag], *path = given->path;
	char *real;
	if (resolve_path(path, &real) < 0 || !is_named(view, given->flag, real))
		TRY(given_path_resolve(flag, path, &real));
	long type = TRY(type_on_host(flag, path, real));
	if (!type)
		TRY(given->flag == VIEW_RW ? check_new_directory(path, real)
					   : log_failure(-ENOENT, "%s %s", flag, path));
	else if (!S_ISDIR(type) && !S_ISREG(type))
		return refuse_path(flag, path, "neither a directory nor a regular file");
	struct place place = place_shown_by(given->flag, real, given->destination ?: real);
	place.is_to_be_made = !type;
	view_set_place(view, place);
	if (place_is_moved(&place)) // at its own path it stays hidden, if it was
		return 0;
	for (size_t i = view->hidden_count; i-- > 0;) {
		if (strcmp(view->hidden[i], real) == 0) {
			view->hidden[i] = view->hidden[--view->hidden_count];
			view->hidden[view->hidden_count] = NULL;
		}
	}
	// The name that the user knows may lead through symlinks that the guest does not see.
	char *name = path_as_name(path);
	if (strcmp(name, real) != 0)
		view_add_name(view, (struct name_spec){ name, real });
	return 0;
}

// No symlink can do harm here: it only hides more.
static long hide(struct view *view, const char *path)
{
	char *real;
	TRY(log_failure(resolve_path(path, &real), "--hide %s", path));
	TRY(type_on_host("--hide", path, real));
	if (strcmp(real, "/") == 0)
		return refuse_path("--hide", path, "for another root, use --rootfs");
	for (size_t i = view->place_count; i-- > 0;) {
		struct place *shown = &view->places[i];
		if (strcmp(shown->mount.destination, real) == 0 ||
		    (place_is_moved(shown) && strcmp(shown->host_path, real) == 0))
			*shown = view->places[--view->place_count];
	}
	return view_add_hidden(view, real);
}

static long add_tmpfs(struct view *view, const char *path)
{
	char *real;
	long found = resolve_path(path, &real);
	if (found == -EACCES) // which need not hold in the sandbox
		real = path_as_name(path);
	else
		TRY(log_failure(found, "--tmpfs %s", path));
	if (is_kernel_path(real) || strcmp(real, "/") == 0)
		return refuse_path("--tmpfs", path, "/, /dev, /proc and /sys cannot be covered");
	long type = found < 0 ? 0 : TRY(type_on_host("--tmpfs", path, real));
	if (type && !S_ISDIR(type))
		return refuse_path("--tmpfs", path, "not a directory; --hide takes a file");
	// A new name, or an image's, need not follow the host's symlinks, which the guest may not
	// see.
	bool is_hosts = type && (!view->has_image || view_is_given(view, real));
	bool is_real = is_hosts || path[0] != '/' || strcmp(real, path_as_name(path)) == 0;
	view_set_place(view,
		       (struct place){ SCRATCH_AT(is_real ? real : path_as_name(path), "1777"),
				       .is_to_be_made = !type && is_real });
	return type ? view_add_hidden(view, real) : 0;
}

static long set_root(struct view *view, const char *path)
{
	char *real;
	TRY(given_path_resolve("--rootfs", path, &real));
	if (access(real, F_OK) < 0 || !S_ISDIR(TRY(type_on_host("--rootfs", path, real))))
		return refuse_path("--rootfs", path, "not a directory; unpack the image first");
	if (strcmp(real, "/") == 0)
		return refuse_path("--rootfs", path, "to show all of the host, use --ro /");
	view_set_place(view, place_of_overlay(real, "/"));
	return 0;
}

static const char *parse_destination(const char *flag, const char *text, const char *destination)
{
	const char *path = "";
	for (char *rest = lasting_printf("%s", destination), *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0 || strchr(name, ':'))
			usage_error("%s %s: give SRC:DST, with no options and no .. in DST", flag,
				    text);
		if (*name && strcmp(name, ".") != 0)
			path = lasting_printf("%s/%s", path, name);
	}
	if (!*path || is_kernel_path(path))
		usage_error("%s %s: /, /dev, /proc and /sys cannot be covered", flag, text);
	return path;
}

// A text that names a file as it stands is one path, whatever colons it has.
static void split_at_colon(struct path_flag *given)
{
	const char *flag = flag_names[given->flag], *text = given->path, *colon = NULL;
	struct stat status;
	if (!strchr(text, ':') || lstat(text, &status) == 0)
		return;
	for (const char *at = text; (at = strstr(at, ":/")); at++)
		colon = at;
	if (!colon || colon == text)
		usage_error("%s %s: no such file; give PATH or SRC:DST, where DST is absolute",
			    flag, text);
	given->path = lasting_printf("%.*s", (int)(colon - text), text);
	given->destination = parse_destination(flag, text, colon + 1);
}

void view_add_flag(struct view *view, enum view_flag flag, const char *text)
{
	if (view->flag_count == VIEW_PATHS_MAX)
		usage_error("--ro, --rw, --cow, --hide and --tmpfs can name at most %d paths",
			    VIEW_PATHS_MAX);
	struct path_flag *given = &view->flags[view->flag_count++];
	*given = (struct path_flag){ flag, text };
	if (flag == VIEW_RO || flag == VIEW_RW || flag == VIEW_COW)
		split_at_colon(given);
}

static void find_homes(struct view *view, const char *cwd)
{
	bool is_someones = strcmp(cwd, "/root") == 0 ||
			   (path_is_below(cwd, "/home") && !strchr(cwd + strlen("/home/"), '/'));
	const char *named[VIEW_HOMES_MAX] = { getenv("HOME"), accounts_home_of("/", geteuid()),
					      is_someones ? cwd : NULL };
	for (size_t i = 0, count = 0; i < VIEW_HOMES_MAX; i++) {
		char *home = named[i] && named[i][0] == '/' ? realpath(named[i], NULL) : NULL;
		if (home && home[1] && !view_is_home(view, home)) {
			view->homes[count++] = home;
			given_paths_keep_out_of(home, true);
		}
	}
}

static long apply_flag(struct view *view, const struct path_flag *given)
{
	switch (given->flag) {
	case VIEW_HIDE:
		return hide(view, given->path);
	case VIEW_TMPFS:
		return add_tmpfs(view, given->path);
	case VIEW_ROOTFS:
		return set_root(view, given->path);
	default:
		return show(view, given);
	}
}

// The user may as well name a path by where the program sees it.
static long hide_below_destination(struct view *view, const struct path_flag *given)
{
	const char *path = path_as_name(given->path);
	const struct place *place = place_holding(view, path_parent(path));
	char *real;
	if (!place_is_moved(place))
		return 0;
	TRY(log_failure(resolve_path(place_host_path(place, path), &real), "%s %s",
			flag_names[given->flag], given->path));
	return given->flag == VIEW_HIDE || access(real, F_OK) == 0 ? view_add_hidden(view, real)
								   : 0;
}

long view_apply_flags(struct view *view, const char *cwd)
{
	find_homes(view, cwd);
	for (size_t i = 0; i < view->flag_count; i++) {
		enum view_flag flag = view->flags[i].flag;
		char *real;
		if (flag == VIEW_RO || flag == VIEW_COW || flag == VIEW_ROOTFS ||
		    resolve_path(view->flags[i].path, &real) < 0 || !real[1])
			continue;
		if (flag == VIEW_RW)
			given_paths_distrust(real);
		else
			given_paths_keep_out_of(real, false);
	}
	for (size_t i = 0; i < view->flag_count; i++)
		TRY(apply_flag(view, &view->flags[i]));
	for (size_t i = 0; i < view->flag_count; i++)
		if (view->flags[i].flag == VIEW_HIDE || view->flags[i].flag == VIEW_TMPFS)
			TRY(hide_below_destination(view, &view->flags[i]));
	return 0;
}
