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
#include "runtime/flags/accounts.h"
#include "runtime/flags/settings.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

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

const char *view_own_root(struct view *view)
{
	const struct place *root = place_at(view, "/");
	return root && !mirrors_host(root) ? root->host_path : NULL;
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

static long refuse(const char *flag, const char *path, const char *cause)
{
	log_error("%s %s: %s", flag, path, cause);
	return -EINVAL;
}

// Gives the file's type, or 0 if it is not there.
static long type_on_host(const char *flag, const char *path, const char *real)
{
	if (is_kernel_path(real))
		return refuse(flag, path, "/dev, /proc and /sys are always the sandbox's own");
	struct stat status;
	if (lstat(real, &status) == 0)
		return status.st_mode & S_IFMT;
	if (errno != ENOENT)
		return log_failure(-errno, "%s %s", flag, path);
	TRY(given_path_check_new(flag, path));
	if (strpbrk(path, ":,*?"))
		return refuse(
			flag, path,
			"no such file; give one path, with no options, second path or wildcard");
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
		return refuse("--rw", path,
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

static long show(struct view *view, const char *path, bool writable)
{
	const char *flag = writable ? "--rw" : "--ro";
	char *real;
	if (resolve_path(path, &real) < 0 || !is_named(view, writable ? VIEW_RW : VIEW_RO, real))
		TRY(given_path_resolve(flag, path, &real));
	long type = TRY(type_on_host(flag, path, real));
	if (!type)
		TRY(writable ? check_new_directory(path, real)
			     : log_failure(-ENOENT, "--ro %s", path));
	else if (!S_ISDIR(type) && !S_ISREG(type))
		return refuse(flag, path, "neither a directory nor a regular file");
	struct mount_spec mount = { real, MS_NODEV | (writable ? 0 : MS_RDONLY), HOST_SHARED,
				    .writable = writable };
	set_place(view, (struct place){ mount, real, .is_to_be_made = !type });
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

// No symlink can do harm here: it only hides more.
static long hide(struct view *view, const char *path)
{
	char *real;
	TRY(log_failure(resolve_path(path, &real), "--hide %s", path));
	TRY(type_on_host("--hide", path, real));
	if (strcmp(real, "/") == 0)
		return refuse("--hide", path, "for another root, use --rootfs");
	struct place *shown = place_at(view, real);
	if (shown)
		*shown = view->places[--view->place_count];
	return add_hidden(view, real);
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
		return refuse("--tmpfs", path, "/, /dev, /proc and /sys cannot be covered");
	long type = found < 0 ? 0 : TRY(type_on_host("--tmpfs", path, real));
	if (type && !S_ISDIR(type))
		return refuse("--tmpfs", path, "not a directory; --hide takes a file");
	// A new name need not follow the host's symlinks, which the guest may not see.
	bool is_real = type || path[0] != '/' || strcmp(real, path_as_name(path)) == 0;
	set_place(view, (struct place){ SCRATCH_AT(is_real ? real : path_as_name(path), "1777"),
					.is_to_be_made = !type && is_real });
	return type ? add_hidden(view, real) : 0;
}

static long set_root(struct view *view, const char *path)
{
	char *real;
	TRY(given_path_resolve("--rootfs", path, &real));
	if (access(real, F_OK) < 0 || !S_ISDIR(TRY(type_on_host("--rootfs", path, real))))
		return refuse("--rootfs", path, "not a directory; unpack the image first");
	if (strcmp(real, "/") == 0)
		return refuse("--rootfs", path, "to show all of the host, use --ro /");
	set_place(view, overlay_of(real, "/"));
	return 0;
}

void view_add_flag(struct view *view, enum view_flag flag, const char *path)
{
	if (view->flag_count == VIEW_PATHS_MAX)
		usage_error("--ro, --rw, --hide and --tmpfs can name at most %d paths",
			    VIEW_PATHS_MAX);
	view->flags[view->flag_count].flag = flag;
	view->flags[view->flag_count++].path = path;
}

static bool is_home(const struct view *view, const char *path)
{
	for (const char *const *home = view->homes; *home; home++)
		if (strcmp(*home, path) == 0)
			return true;
	return false;
}

static void find_homes(struct view *view, const char *cwd)
{
	bool is_someones = strcmp(cwd, "/root") == 0 ||
			   (path_is_below(cwd, "/home") && !strchr(cwd + strlen("/home/"), '/'));
	const char *named[VIEW_HOMES_MAX] = { getenv("HOME"), accounts_home_of("/", geteuid()),
					      is_someones ? cwd : NULL };
	for (size_t i = 0, count = 0; i < VIEW_HOMES_MAX; i++) {
		char *home = named[i] && named[i][0] == '/' ? realpath(named[i], NULL) : NULL;
		if (home && home[1] && !is_home(view, home)) {
			view->homes[count++] = home;
			given_paths_keep_out_of(home, true);
		}
	}
}

static long apply_flag(struct view *view, enum view_flag flag, const char *path)
{
	switch (flag) {
	case VIEW_HIDE:
		return hide(view, path);
	case VIEW_TMPFS:
		return add_tmpfs(view, path);
	case VIEW_ROOTFS:
		return set_root(view, path);
	default:
		return show(view, path, flag == VIEW_RW);
	}
}

long view_apply_flags(struct view *view, const char *cwd)
{
	find_homes(view, cwd);
	for (size_t i = 0; i < view->flag_count; i++) {
		enum view_flag flag = view->flags[i].flag;
		char *real;
		if (flag == VIEW_RO || flag == VIEW_ROOTFS ||
		    resolve_path(view->flags[i].path, &real) < 0 || !real[1])
			continue;
		if (flag == VIEW_RW)
			given_paths_distrust(real);
		else
			given_paths_keep_out_of(real, false);
	}
	for (size_t i = 0; i < view->flag_count; i++)
		TRY(apply_flag(view, view->flags[i].flag, view->flags[i].path));
	return 0;
}

static bool is_below_writable(struct view *view, const char *path)
{
	const struct place *outer =
		view_place_of(view, lasting_printf("%.*s", (int)(strrchr(path, '/') - path), path));
	return outer && outer->mount.writable;
}

// For --rw, and as the mount point of a --tmpfs, which the gofer might refuse to make. A new
// directory is the guest's to write, whoever that runs as.
static long make_missing(struct view *view, const struct process_spec *process)
{
	PLACE_FOR_EACH(place, view) {
		const char *path = place->mount.destination;
		if (!place->is_to_be_made || !(place->host_path || is_below_writable(view, path)))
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

// Under /tmp, what the program writes there would be neither counted nor kept.
static void add_empty_home(struct view *view, const struct process_spec *process)
{
	const char *options = lasting_printf("mode=755,uid=%u,gid=%u", process->uid, process->gid);
	set_place(view,
		  (struct place){ { process->cwd, .type = "empty-overlay", .options = options } });
}

static void add_working_directory(struct view *view, const struct process_spec *process)
{
	const char *cwd = process->cwd;
	const struct place *holder = place_holding(view, cwd);
	// A system account's home, such as /usr/sbin, is none.
	bool is_withheld = is_home(view, cwd) && !is_system_directory(cwd);
	// Showing / would show everything, and /home everyone's home.
	bool is_empty = strcmp(cwd, "/") == 0 || strcmp(cwd, "/home") == 0 || is_kernel_path(cwd) ||
			hidden_holding(view, cwd);
	if (is_withheld && !is_empty && !holder->host_path && holder->mount.destination[1] &&
	    !place_at(view, cwd)) {
		add_empty_home(view, process);
	} else if (is_empty || is_withheld) {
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
		char *real;
		if (entry->d_name[0] == '.' &&
		    resolve_path(lasting_printf("%s/%s", home, entry->d_name), &real) == 0 &&
		    path_is_below(real, home) && !path_is_within(cwd, real) &&
		    !place_at(view, real))
			result = add_hidden(view, real);
	}
	closedir(listing);
	return result;
}

static long hide_home(struct view *view, const char *home, const char *cwd)
{
	const struct place *place = view_place_of(view, home);
	if (!place || place->public_only)
		return 0;
	if (place->mount.host == HOST_OVERLAY && path_is_below(home, cwd))
		return add_hidden(view, lasting_printf("%s", home));
	// The gofer lets nothing below a dot name be written, unless it is a place of its own.
	if (place->mount.writable && view_place_of(view, cwd) == place &&
	    path_is_below(cwd, home) && cwd[strlen(home) + 1] == '.') {
		struct place own = { place->mount, cwd };
		own.mount.destination = cwd;
		set_place(view, own);
	}
	return hide_dot_files(view, home, cwd);
}

bool view_withholds_home(struct view *view, const char *path)
{
	PLACE_FOR_EACH(place, view)
		if (place->host_path && path_is_within(place->host_path, path))
			return false;
	return is_home(view, path) && !view_place_of(view, path) && !hidden_holding(view, path);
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
	for (size_t i = 0; i < ARRAY_SIZE(system_paths) && !view_own_root(view); i++)
		add_system_path(view, system_paths[i]);
	add_working_directory(view, process);

	for (size_t i = 0; i < ARRAY_SIZE(own_names); i++)
		add_name(view, own_names[i]);
	if (home && home[0] == '/')
		add_name(view, (struct name_spec){ path_as_name(home), NULL, 0755, process->uid,
						   process->gid });
	for (const char *const *at = view->homes; *at; at++)
		TRY(hide_home(view, *at, process->cwd));
	return make_missing(view, process);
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

// git replaces it by a rename, which a mount point would refuse. The export tells the gofer enough.
static bool is_named_git_config(struct view *view, const struct place *place)
{
	const char *path = place->mount.destination;
	return place->mount.writable && strcmp(strrchr(path, '/'), "/config") == 0 &&
	       strstr(path, "/.git/") && is_below_writable(view, path);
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
