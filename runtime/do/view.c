#include "runtime/do/view.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/lasting.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define SCRATCH_AT(path, mode)                                             \
	((struct mount_spec){ path, MS_NOSUID | MS_NODEV, .type = "tmpfs", \
			      .options = "mode=" mode })

static const char *const system_paths[] = {
	"/usr", "/etc",	  "/opt",   "/bin",    "/sbin",
	"/lib", "/lib32", "/lib64", "/libx32", "/var/lib/dpkg",
};

static const struct mount_spec own_mounts[] = {
	{ "/proc", INERT, .type = "proc", .options = "" },
	{ "/sys", INERT | MS_RDONLY, .type = "sysfs", .options = "" },
	{ "/dev", MS_NOSUID, .type = "tmpfs", .options = "mode=755" },
	{ "/dev/pts", MS_NOSUID | MS_NOEXEC, .type = "devpts", .options = "mode=620,ptmxmode=666" },
	{ "/dev/shm", MS_NOSUID | MS_NODEV, .type = "tmpfs", .options = "mode=1777" },
	{ "/tmp", MS_NOSUID | MS_NODEV, .type = "tmpfs", .options = "mode=1777" },
};

static const struct name_spec own_names[] = {
	{ "/run", .mode = 0755 },
	{ "/run/lock", .mode = 01777 },
	{ "/var/run", .target = "/run" },
	{ "/var/tmp", .mode = 01777 },
};

bool path_is_within(const char *path, const char *top)
{
	size_t len = strlen(top);
	return len == 1 || (strncmp(path, top, len) == 0 && (path[len] == '/' || !path[len]));
}

static bool path_is_below(const char *path, const char *top)
{
	return path_is_within(path, top) && strcmp(path, top) != 0;
}

char *path_as_name(const char *path)
{
	const char *cwd = path[0] == '/' ? "" : getcwd(NULL, 0) ?: "";
	char *name = lasting_printf("%s%s%s", cwd, strlen(cwd) > 1 ? "/" : "", path);
	for (size_t len = strlen(name);
	     len > 1 && (name[len - 1] == '/' || !strcmp(name + len - 2, "/."));)
		name[--len] = '\0';
	return name;
}

// The host's would show its processes and devices.
static bool is_kernel_path(const char *path)
{
	return path_is_within(path, "/proc") || path_is_within(path, "/sys") ||
	       (path_is_within(path, "/dev") && !path_is_within(path, "/dev/shm"));
}

#define PLACE_FOR_EACH(item, view)                                                             \
	for (struct place *item = (view)->places; item < (view)->places + (view)->place_count; \
	     item++)

// The innermost place that holds `path`, or NULL.
static struct place *place_holding(struct view *view, const char *path)
{
	struct place *found = NULL;
	PLACE_FOR_EACH(at, view)
		if (path_is_within(path, at->mount.destination) &&
		    (!found || strlen(at->mount.destination) > strlen(found->mount.destination)))
			found = at;
	return found;
}

static struct place *place_at(struct view *view, const char *path)
{
	struct place *place = place_holding(view, path);
	return place && strcmp(place->mount.destination, path) == 0 ? place : NULL;
}

static bool mirrors_host(const struct place *place)
{
	return place && place->host_path && strcmp(place->host_path, place->mount.destination) == 0;
}

// The innermost hidden path that holds `path`, or NULL.
static const char *hidden_holding(const struct view *view, const char *path)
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
	return mirrors_host(place) && !(hidden && path_is_below(hidden, place->host_path)) ? place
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
	       (hidden && !strcmp(hidden, path));
}

bool view_has_own_root(struct view *view)
{
	const struct place *root = place_at(view, "/");
	return root && root->host_path && !mirrors_host(root);
}

static void set_place(struct view *view, struct place place)
{
	*(place_at(view, place.mount.destination) ?: &view->places[view->place_count++]) = place;
}

// An overlay takes device nodes, as a container's root does. They open the Sentry's devices.
static struct place overlay_of(const char *host_path, const char *destination)
{
	return (struct place){ { destination, .host = HOST_OVERLAY }, host_path };
}

static void add_name(struct view *view, struct name_spec name)
{
	view->names[view->name_count++] = name;
}

static long add_hidden(struct view *view, char *path)
{
	if (view->hidden_count == VIEW_HIDDEN_MAX) {
		log_error("cannot hide more than %d paths: run picket from another directory",
			  VIEW_HIDDEN_MAX);
		return -E2BIG;
	}
	view->hidden[view->hidden_count++] = path;
	return 0;
}

static long count_flag(struct view *view)
{
	if (view->flag_count++ < VIEW_PATHS_MAX)
		return 0;
	log_error("--ro, --rw, --hide and --tmpfs can name at most %d paths", VIEW_PATHS_MAX);
	return -E2BIG;
}

static long refuse(const char *flag, const char *path, const char *cause)
{
	log_error("%s %s: %s", flag, path, cause);
	return -EINVAL;
}

// Gives the file's type.
static long find_on_host(struct view *view, const char *flag, const char *path, char **real)
{
	TRY(count_flag(view));
	*real = realpath(path, NULL);
	struct stat status;
	if (!*real || stat(*real, &status) < 0)
		return log_failure(-errno, "%s %s", flag, path);
	if (is_kernel_path(*real))
		return refuse(flag, path, "/dev, /proc and /sys are always the sandbox's own");
	return status.st_mode & S_IFMT;
}

long view_show(struct view *view, const char *path, bool writable)
{
	const char *flag = writable ? "--rw" : "--ro";
	char *real;
	long type = TRY(find_on_host(view, flag, path, &real));
	if (!S_ISDIR(type) && !S_ISREG(type))
		return refuse(flag, path, "neither a directory nor a regular file");
	struct mount_spec mount = { real, MS_NODEV | (writable ? 0 : MS_RDONLY), HOST_SHARED,
				    .writable = writable };
	set_place(view, (struct place){ mount, real });
	for (size_t i = view->hidden_count; i-- > 0;) {
		if (strcmp(view->hidden[i], real) == 0) {
			view->hidden[i] = view->hidden[--view->hidden_count];
			view->hidden[view->hidden_count] = NULL;
		}
	}
	// The name that the user knows may lead through symlinks that the guest does not see.
	char *name = path_as_name(path);
	if (strcmp(name, real) != 0)
		add_name(view, (struct name_spec){ name, real });
	return 0;
}

long view_hide(struct view *view, const char *path)
{
	char *real;
	TRY(find_on_host(view, "--hide", path, &real));
	if (strcmp(real, "/") == 0)
		return refuse("--hide", path, "for another root, use --rootfs");
	struct place *shown = place_at(view, real);
	if (shown)
		*shown = view->places[--view->place_count];
	return add_hidden(view, real);
}

long view_add_tmpfs(struct view *view, const char *path)
{
	TRY(count_flag(view));
	char *real = realpath(path, NULL), *name = real ?: path_as_name(path);
	struct stat status;
	if (real && (stat(real, &status) < 0 || !S_ISDIR(status.st_mode)))
		return refuse("--tmpfs", path, "not a directory; --hide takes a file");
	if (!*path || strstr(lasting_printf("%s/", name), "/../"))
		return log_failure(-ENOENT, "--tmpfs %s", path);
	if (is_kernel_path(name) || strcmp(name, "/") == 0)
		return refuse("--tmpfs", path, "/, /dev, /proc and /sys cannot be covered");
	set_place(view, (struct place){ SCRATCH_AT(name, "1777") });
	return real ? add_hidden(view, real) : 0;
}

long view_set_root(struct view *view, const char *path)
{
	char *real;
	if (!S_ISDIR(TRY(find_on_host(view, "--rootfs", path, &real))))
		return refuse("--rootfs", path, "not a directory; unpack the image first");
	if (strcmp(real, "/") == 0)
		return refuse("--rootfs", path, "to show all of the host, use --ro /");
	set_place(view, overlay_of(real, "/"));
	return 0;
}

static void add_system_path(struct view *view, const char *path)
{
	char target[PATH_MAX];
	long len = HOST(readlink(path, target, sizeof target - 1));
	if (len < 0 && len != -EINVAL) // which says that it is there, and no symlink
		return;
	target[MAX(len, 0)] = '\0';
	if (path_is_within(target, "usr") || path_is_within(target, "/usr")) {
		add_name(view, (struct name_spec){ path, lasting_printf("%s", target) });
		return;
	}
	// Hidden paths have no symlinks, so that is the form to compare them with.
	const char *real = len >= 0 || view->hidden_count ? realpath(path, NULL) : path;
	if (!real || place_holding(view, path)->host_path || hidden_holding(view, path) ||
	    hidden_holding(view, real))
		return;
	struct place place = overlay_of(view->hidden_count ? real : path, path);
	place.public_only = true;
	set_place(view, place);
}

// Nobody's project lies in these, and root can read the system's secrets there.
static bool is_system_directory(const char *path)
{
	static const char *const tops[] = {
		"/usr", "/opt", "/run", "/var", "/var/lib", "/var/log"
	};
	for (size_t i = 0; i < ARRAY_SIZE(tops); i++)
		if (strcmp(path, tops[i]) == 0)
			return true;
	return path_is_within(path, "/etc") || path_is_within(path, "/boot") ||
	       path_is_within(path, "/var/backups");
}

static void add_working_directory(struct view *view, const struct process_spec *process)
{
	const char *cwd = process->cwd;
	const struct place *holder = place_holding(view, cwd);
	// Showing / would show everything, and /home everyone's home.
	if (strcmp(cwd, "/") == 0 || strcmp(cwd, "/home") == 0 || is_kernel_path(cwd) ||
	    hidden_holding(view, cwd)) {
		add_name(view, (struct name_spec){ cwd, NULL, 0755, process->uid, process->gid });
	} else if (!mirrors_host(holder) || (holder->public_only && !is_system_directory(cwd))) {
		struct place place = overlay_of(cwd, cwd);
		place.public_only = is_system_directory(cwd);
		set_place(view, place);
	}
}

// Keys and tokens live there. One that is named, or that the user works in, stays.
static long hide_dot_files(struct view *view, const char *home, const char *cwd)
{
	DIR *listing = opendir(home);
	if (!listing)
		return errno == EACCES ? 0 : log_failure(-errno, "cannot list %s", home);
	long result = 0;
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
		char *real = entry->d_name[0] == '.'
				     ? realpath(lasting_printf("%s/%s", home, entry->d_name), NULL)
				     : NULL;
		if (real && path_is_below(real, home) && !path_is_within(cwd, real) &&
		    !place_at(view, real))
			result = add_hidden(view, real);
	}
	closedir(listing);
	return result;
}

static bool is_someones_home(const char *path)
{
	return strcmp(path, "/root") == 0 ||
	       (path_is_below(path, "/home") && !strchr(path + strlen("/home/"), '/'));
}

static long hide_homes(struct view *view, const char *cwd)
{
	const char *named = getenv("HOME");
	char *home = named && named[0] == '/' ? realpath(named, NULL) : NULL;
	const struct place *place = home && home[1] ? view_place_of(view, home) : NULL;
	// A system account's home, such as /usr/sbin, is none.
	if (place && !place->public_only)
		TRY(place->mount.host == HOST_OVERLAY && path_is_below(home, cwd)
			    ? add_hidden(view, home)
			    : hide_dot_files(view, home, cwd));
	if (is_someones_home(cwd) && view_place_of(view, cwd) && !(home && strcmp(home, cwd) == 0))
		TRY(hide_dot_files(view, cwd, cwd));
	return 0;
}

static void add_unless_taken(struct view *view, struct mount_spec mount)
{
	if (!place_at(view, mount.destination))
		set_place(view, (struct place){ mount });
}

long view_finish(struct view *view, const struct process_spec *process, const char *home)
{
	add_unless_taken(view, (struct mount_spec){
				       "/", .type = view->has_layers ? "empty-overlay" : "tmpfs",
				       .options = "mode=755" });
	for (size_t i = 0; i < ARRAY_SIZE(own_mounts); i++)
		add_unless_taken(view, own_mounts[i]);
	if (view->has_layers && !mirrors_host(place_holding(view, "/run")))
		add_unless_taken(view, SCRATCH_AT("/run", "755"));
	if (view->has_layers && !mirrors_host(place_holding(view, "/var/tmp")))
		add_unless_taken(view, SCRATCH_AT("/var/tmp", "1777"));
	for (size_t i = 0; i < ARRAY_SIZE(system_paths) && !view_has_own_root(view); i++)
		add_system_path(view, system_paths[i]);
	add_working_directory(view, process);

	for (size_t i = 0; i < ARRAY_SIZE(own_names); i++)
		add_name(view, own_names[i]);
	if (home && home[0] == '/')
		add_name(view, (struct name_spec){ path_as_name(home), NULL, 0755, process->uid,
						   process->gid });
	return hide_homes(view, process->cwd);
}

long view_protect(struct view *view, const char *path)
{
	char *real = realpath(path, NULL);
	const struct place *place = real ? view_place_of(view, real) : NULL;
	if (!place || !place->mount.writable)
		return 0;
	if (strcmp(place->host_path, real) != 0)
		return add_hidden(view, real);
	log_error("--rw %s: the program could then change a layer, a report or picket's state",
		  path);
	return -EINVAL;
}

// The gofer's blank is read-only, so it has no room for the mount point of a path named below it.
static void make_room_below_hidden(struct view *view)
{
	PLACE_FOR_EACH(place, view) {
		const char *hidden = hidden_holding(view, place->mount.destination);
		if (hidden && view->place_count < VIEW_ENTRIES_MAX &&
		    place_holding(view, hidden)->mount.host == HOST_SHARED)
			add_unless_taken(view, SCRATCH_AT(hidden, "755"));
	}
}

static int parents_first(const void *a, const void *b)
{
	return strcmp(((const struct place *)a)->mount.destination,
		      ((const struct place *)b)->mount.destination);
}

void view_describe(struct view *view, struct container_spec *container, struct gofer_config *gofer)
{
	make_room_below_hidden(view);
	qsort(view->places, view->place_count, sizeof view->places[0], parents_first);
	struct gofer_export *exports = lasting_array(view->place_count, sizeof *exports);
	container->mounts = lasting_array(view->place_count, sizeof *container->mounts);
	PLACE_FOR_EACH(place, view) {
		place->mount.export = (uint32_t)gofer->export_count;
		container->mounts[container->mount_count++] = place->mount;
		if (place->host_path)
			exports[gofer->export_count++] =
				(struct gofer_export){ place->host_path, place->mount.destination,
						       place->mount.writable, place->public_only };
	}
	gofer->exports = exports;
	gofer->hidden = view->hidden;
	container->names = view->names;
	container->name_count = view->name_count;
}
