#include "runtime/do/view.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/git.h"
#include "runtime/do/places.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define DISK_AT(path)                                                                  \
	((struct mount_spec){ path, MS_NODEV, .type = "tmpfs", .options = "mode=1777", \
			      .is_on_disk = true })

static const char *const system_paths[] = {
	"/usr", "/etc",	  "/opt",   "/bin",    "/sbin",
	"/lib", "/lib32", "/lib64", "/libx32", "/var/lib/dpkg",
};

// What apt and the scripts of packages keep, and the directories that they expect.
static const char *const package_paths[] = { "/var/lib/apt", "/var/cache/debconf" };
static const char *const package_directories[] = { "/var/cache/apt/archives/partial",
						   "/var/log/apt" };

static const struct mount_spec own_mounts[] = {
	{ "/proc", INERT, .type = "proc", .options = "" },
	{ "/sys", INERT | MS_RDONLY, .type = "sysfs", .options = "" },
	{ "/dev", MS_NOSUID, .type = "tmpfs", .options = "mode=755" },
	{ "/dev/fuse", .type = DEVICE_NODE, .device = { S_IFCHR | 0666, .number = FUSE_DEVICE } },
	{ "/dev/net/tun", .type = DEVICE_NODE, .device = { S_IFCHR | 0666, .number = TUN_DEVICE } },
	{ "/dev/pts", MS_NOSUID | MS_NOEXEC, .type = "devpts", .options = "mode=620,ptmxmode=666" },
	{ "/dev/shm", MS_NOSUID | MS_NODEV, .type = "tmpfs", .options = "mode=1777" },
};

static const struct mount_spec own_cgroups = { "/sys/fs/cgroup", INERT, .type = "cgroup2",
					       .options = "" };

static const struct name_spec own_names[] = {
	{ "/mnt", .mode = 0755 },	{ "/run", .mode = 0755 },
	{ "/run/lock", .mode = 01777 }, { "/var/run", .target = "/run" },
	{ "/var/tmp", .mode = 01777 },
};

// What the sandbox's `path` is on the host, if it lies below a --rw path. Or NULL.
static const char *host_path_below_writable(struct view *view, const char *path)
{
	const struct place *outer = place_holding(view, path_parent(path));
	if (!place_is_moved(outer))
		outer = view_place_of(view, path_parent(path));
	return outer && outer->mount.writable ? place_host_path(outer, path) : NULL;
}

// For --rw, and as the mount point of a --tmpfs, which the gofer might refuse to make. A new
// directory is the guest's to write, whoever that runs as.
static long make_missing(struct view *view, const struct process_spec *process)
{
	PLACE_FOR_EACH(place, view) {
		if (!place->is_to_be_made)
			continue;
		const char *path =
			place->host_path
				?: host_path_below_writable(view, place->mount.destination);
		if (!path)
			continue;
		OWNED_FD made = { (int)TRY(
			log_failure(make_without_symlinks(path), "cannot make %s", path)) };
		if (geteuid() == 0 && process->uid != 0)
			IGNORE(fchown(made.raw, process->uid, process->gid));
	}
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
		view_add_name(view, (struct name_spec){ path, lasting_printf("%s", target) });
		return;
	}
	// Hidden paths have no symlinks, so that is the form to compare them with.
	const char *real = len >= 0 || view->hidden_count ? realpath(path, NULL) : path;
	if (!real || place_holding(view, path)->host_path || hidden_holding(view, path) ||
	    hidden_holding(view, real))
		return;
	struct place place = place_of_overlay(view->hidden_count ? real : path, path);
	place.public_only = true;
	view_set_place(view, place);
}

// Under /tmp, what the program writes there would be neither counted nor kept.
static void add_empty_home(struct view *view, const struct process_spec *process)
{
	const char *options = lasting_printf("mode=755,uid=%u,gid=%u", process->uid, process->gid);
	view_set_place(view, (struct place){ { process->cwd, .type = "empty-overlay",
					       .options = options, .is_on_disk = true } });
}

static void add_working_directory(struct view *view, const struct process_spec *process)
{
	const char *cwd = process->cwd;
	const struct place *holder = place_holding(view, cwd);
	if (place_is_moved(holder) || cow_moved_to(view, cwd))
		return;
	// A system account's home, such as /usr/sbin, is none.
	bool is_withheld = view_is_home(view, cwd) && !is_system_directory(cwd);
	// Showing / would show everything, and /home everyone's home.
	bool is_empty = strcmp(cwd, "/") == 0 || strcmp(cwd, "/home") == 0 || is_kernel_path(cwd) ||
			hidden_holding(view, cwd);
	if (is_withheld && !is_empty && !holder->host_path && holder->mount.destination[1] &&
	    !place_at(view, cwd)) {
		add_empty_home(view, process);
	} else if (is_empty || is_withheld) {
		view_add_name(view,
			      (struct name_spec){ cwd, NULL, 0755, process->uid, process->gid });
	} else if (!place_mirrors_host(holder) ||
		   (holder->public_only && !is_system_directory(cwd))) {
		struct place place = place_of_overlay(cwd, cwd);
		place.public_only = is_system_directory(cwd);
		view_set_place(view, place);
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
		char *real;
		if (entry->d_name[0] == '.' &&
		    resolve_path(lasting_printf("%s/%s", home, entry->d_name), &real) == 0 &&
		    path_is_below(real, home) && !path_is_within(cwd, real) &&
		    !place_mirrors_host(place_at(view, real)))
			result = view_add_hidden(view, real);
	}
	closedir(listing);
	return result;
}

// Any place that shows the host's `path` somewhere else, or NULL.
static const struct place *moved_place_of(struct view *view, const char *path)
{
	PLACE_FOR_EACH(place, view)
		if (place_is_moved(place) && path_is_within(path, place->host_path))
			return place;
	return NULL;
}

static long hide_home(struct view *view, const char *home, const char *cwd)
{
	const struct place *place = view_place_of(view, home);
	if (!place || place->public_only)
		place = moved_place_of(view, home);
	if (!place)
		return 0;
	if (place->mount.host == HOST_OVERLAY && path_is_below(home, place->host_path))
		TRY(view_add_hidden(view, lasting_printf("%s", home)));
	if (place->mount.host == HOST_OVERLAY && !place->is_cow && !moved_place_of(view, home))
		return 0;
	// The gofer lets nothing below a dot name be written, unless it is a place of its own.
	if (place->mount.writable && view_place_of(view, cwd) == place &&
	    path_is_below(cwd, home) && cwd[strlen(home) + 1] == '.') {
		struct place own = { place->mount, cwd };
		own.mount.destination = cwd;
		view_set_place(view, own);
	}
	return hide_dot_files(view, home, cwd);
}

bool view_withholds_home(struct view *view, const char *path)
{
	PLACE_FOR_EACH(place, view)
		if (place->host_path && path_is_within(place->host_path, path))
			return false;
	return view_is_home(view, path) && !view_place_of(view, path) &&
	       !hidden_holding(view, path);
}

static void add_unless_taken(struct view *view, struct mount_spec mount)
{
	if (!place_at(view, mount.destination))
		view_set_place(view, (struct place){ mount });
}

// Not in a directory of the user's, where it would be made on the host.
static void add_own_name(struct view *view, struct name_spec name)
{
	if (!place_is_moved(place_holding(view, name.path)))
		view_add_name(view, name);
}

static void add_scratch_unless_shown(struct view *view, struct mount_spec scratch)
{
	if (!view_is_given(view, scratch.destination))
		add_unless_taken(view, scratch);
}

void view_set_image(struct view *view, const char *directory, const char *cwd)
{
	struct place root = place_of_overlay(directory, "/");
	root.mount.is_unpacked = true;
	view_set_place(view, root);
	add_own_name(view, (struct name_spec){ "/tmp", .mode = 01777 });
	add_own_name(view, (struct name_spec){ cwd, .mode = 0755 });
}

static void add_host_defaults(struct view *view, const struct process_spec *process,
			      const char *home)
{
	add_unless_taken(view, DISK_AT("/tmp"));
	add_scratch_unless_shown(view, SCRATCH_AT("/run", "755"));
	add_scratch_unless_shown(view, DISK_AT("/var/tmp"));
	for (size_t i = 0; i < ARRAY_SIZE(system_paths) && !view_own_root(view); i++)
		add_system_path(view, system_paths[i]);
	bool has_apt =
		view->may_have_root && !view_own_root(view) && access(package_paths[0], F_OK) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(package_paths) && has_apt; i++)
		add_system_path(view, package_paths[i]);
	add_working_directory(view, process);

	for (size_t i = 0; i < ARRAY_SIZE(package_directories) && has_apt; i++)
		if (!view_is_given(view, package_directories[i]))
			view_add_name(view,
				      (struct name_spec){ package_directories[i], .mode = 0755 });
	for (size_t i = 0; i < ARRAY_SIZE(own_names); i++)
		add_own_name(view, own_names[i]);
	if (home && home[0] == '/')
		add_own_name(view, (struct name_spec){ path_as_name(home), NULL, 0755, process->uid,
						       process->gid });
}

long view_finish(struct view *view, const struct process_spec *process, const char *home)
{
	add_unless_taken(view, (struct mount_spec){ "/", .type = "empty-overlay",
						    .options = "mode=755", .is_on_disk = true });
	if (!place_holding(view, own_cgroups.destination)->mount.destination[1])
		view_set_place(view, (struct place){ own_cgroups });
	for (size_t i = 0; i < ARRAY_SIZE(own_mounts); i++)
		add_unless_taken(view, own_mounts[i]);
	if (!view->has_image)
		add_host_defaults(view, process, home);
	for (const char *const *at = view->homes; *at; at++)
		TRY(hide_home(view, *at, process->cwd));
	return make_missing(view, process);
}

long view_protect(struct view *view, const char *path)
{
	char *real = realpath(path, NULL);
	if (!real)
		return 0;
	const struct place *mirror = view_place_of(view, real);
	bool is_exposed = false;
	PLACE_FOR_EACH(place, view) {
		if (!place->mount.writable || !path_is_within(real, place->host_path) ||
		    !(place == mirror || place_is_moved(place)))
			continue;
		if (strcmp(place->host_path, real) == 0)
			return refuse_path(
				"--rw", path,
				"the program could then change a layer, a report or picket's "
				"state");
		is_exposed = true;
	}
	return is_exposed ? view_add_hidden(view, real) : 0;
}

// It is hidden from a reader too, who could hold its locks.
long view_protect_all(struct view *view, const char *real)
{
	bool is_exposed = false;
	PLACE_FOR_EACH(place, view) {
		if (place->mount.writable && path_is_within(place->host_path, real))
			return refuse_path("--rw", place->host_path,
					   "the program could then change picket's store, its "
					   "--root or a --state");
		is_exposed |= place->host_path && path_is_below(real, place->host_path);
	}
	return is_exposed ? view_add_hidden(view, lasting_printf("%s", real)) : 0;
}

long view_keep_read_only(struct view *view, const char *real)
{
	for (size_t i = 0, count = view->place_count; i < count; i++) {
		const struct place *place = &view->places[i];
		if (!place->mount.writable || !path_is_within(real, place->host_path))
			continue;
		const char *rest = real + (place->host_path[1] ? strlen(place->host_path) : 0);
		const char *top = place->mount.destination;
		const char *seen_at = lasting_printf("%s%s", top[1] ? top : "", rest);
		if (place_holding(view, seen_at) != place || hidden_holding(view, real))
			continue;
		if (view->place_count >= VIEW_PATHS_MAX)
			return refuse_path("--flags", real, "too many paths are shown to guard it");
		view_set_place(view, (struct place){ { seen_at, MS_NODEV | MS_RDONLY, HOST_SHARED },
						     real });
	}
	return 0;
}

// Where the sandbox has the hidden path that holds its `path`, or NULL.
static const char *blank_holding(struct view *view, const char *path)
{
	const struct place *outer = place_holding(view, path_parent(path));
	if (!place_is_moved(outer))
		return hidden_holding(view, path);
	const char *on_host = place_host_path(outer, path), *hidden = hidden_holding(view, on_host);
	if (!hidden || !path_is_below(hidden, outer->host_path))
		return NULL;
	return lasting_printf("%.*s", (int)(strlen(path) - strlen(on_host + strlen(hidden))), path);
}

// The gofer's blank is read-only, so it has no room for the mount point of a path named below it.
static void make_room_below_hidden(struct view *view)
{
	PLACE_FOR_EACH(place, view) {
		const char *hidden = blank_holding(view, place->mount.destination);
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

// git replaces it by a rename, which a mount point would refuse. The export tells the gofer enough.
static bool is_named_git_config(struct view *view, const struct place *place)
{
	const char *path = place->host_path;
	return place->mount.writable && strcmp(strrchr(path, '/'), "/config") == 0 &&
	       strstr(path, "/.git/") &&
	       strcmp(host_path_below_writable(view, place->mount.destination) ?: "", path) == 0;
}

void view_describe(struct view *view, struct container_spec *container, struct gofer_config *gofer)
{
	make_room_below_hidden(view);
	qsort(view->places, view->place_count, sizeof view->places[0], parents_first);
	struct gofer_export *exports = lasting_array(view->place_count, sizeof *exports);
	container->mounts = lasting_array(view->place_count, sizeof *container->mounts);
	PLACE_FOR_EACH(place, view) {
		place->mount.export = (uint32_t)gofer->export_count;
		if (!is_named_git_config(view, place))
			container->mounts[container->mount_count++] = place->mount;
		if (place->host_path)
			exports[gofer->export_count++] =
				(struct gofer_export){ place->host_path, place->mount.destination,
						       place->mount.writable, place->public_only };
	}
	gofer->exports = exports;
	gofer->hidden = view->hidden;
	gofer->protection = (struct gofer_protection){
		!view->writes_git, view->writes_git ? NULL : git_directories_find(view), view->homes
	};
	container->names = view->names;
	container->name_count = view->name_count;
}
