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
#define DISK_AT(path)                                                                              \
	((struct mount_spec){ path, MS_NOSUID | MS_NODEV, .type = "tmpfs", .options = "mode=1777", \
			      .is_on_disk = true })

static const char *const system_paths[] = {
	"/usr", "/etc",	  "/opt",   "/bin",    "/sbin",
	"/lib", "/lib32", "/lib64", "/libx32", "/var/lib/dpkg",
};

static const char *const flag_names[] = {
	[VIEW_RO] = "--ro",	[VIEW_RW] = "--rw",	  [VIEW_COW] = "--cow",
	[VIEW_HIDE] = "--hide", [VIEW_TMPFS] = "--tmpfs", [VIEW_ROOTFS] = "--rootfs",
};

static const struct mount_spec own_mounts[] = {
	{ "/proc", INERT, .type = "proc", .options = "" },
	{ "/sys", INERT | MS_RDONLY, .type = "sysfs", .options = "" },
	{ "/dev", MS_NOSUID, .type = "tmpfs", .options = "mode=755" },
	{ "/dev/pts", MS_NOSUID | MS_NOEXEC, .type = "devpts", .options = "mode=620,ptmxmode=666" },
	{ "/dev/shm", MS_NOSUID | MS_NODEV, .type = "tmpfs", .options = "mode=1777" },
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

// Whether it was given as SRC:DST.
static bool is_moved(const struct place *place)
{
	return place && place->host_path && place->mount.destination[1] && !mirrors_host(place);
}

// What the sandbox's `path`, which `place` holds, is on the host.
static const char *host_path_in(const struct place *place, const char *path)
{
	if (!is_moved(place))
		return path;
	const char *rest = path + strlen(place->mount.destination);
	return lasting_printf("%s%s", *rest && !place->host_path[1] ? "" : place->host_path, rest);
}

static const char *parent_of(const char *path)
{
	return lasting_printf("%.*s", (int)(strrchr(path, '/') - path), path);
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
	       is_moved(place_holding(view, path)) || (hidden && !strcmp(hidden, path));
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
		return refuse(flag, path,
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

static struct place place_shown_by(enum view_flag flag, const char *real, const char *destination)
{
	if (flag == VIEW_COW) {
		struct place place = overlay_of(real, destination);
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
		return refuse(flag, path, "neither a directory nor a regular file");
	else if (!S_ISDIR(type) && given->flag == VIEW_COW)
		return refuse(flag, path, "not a directory; name the one that holds it");
	struct place place = place_shown_by(given->flag, real, given->destination ?: real);
	place.is_to_be_made = !type;
	set_place(view, place);
	if (is_moved(&place)) // at its own path it stays hidden, if it was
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
	for (size_t i = view->place_count; i-- > 0;) {
		struct place *shown = &view->places[i];
		if (strcmp(shown->mount.destination, real) == 0 ||
		    (is_moved(shown) && strcmp(shown->host_path, real) == 0))
			*shown = view->places[--view->place_count];
	}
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
	const struct place *place = place_holding(view, parent_of(path));
	char *real;
	if (!is_moved(place))
		return 0;
	TRY(log_failure(resolve_path(host_path_in(place, path), &real), "%s %s",
			flag_names[given->flag], given->path));
	return given->flag == VIEW_HIDE || access(real, F_OK) == 0 ? add_hidden(view, real) : 0;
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

// What the sandbox's `path` is on the host, if it lies below a --rw path. Or NULL.
static const char *host_path_below_writable(struct view *view, const char *path)
{
	const struct place *outer = place_holding(view, parent_of(path));
	if (!is_moved(outer))
		outer = view_place_of(view, parent_of(path));
	return outer && outer->mount.writable ? host_path_in(outer, path) : NULL;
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
	set_place(view, (struct place){ { process->cwd, .type = "empty-overlay", .options = options,
					  .is_on_disk = true } });
}

static void add_working_directory(struct view *view, const struct process_spec *process)
{
	const char *cwd = process->cwd;
	const struct place *holder = place_holding(view, cwd);
	if (is_moved(holder))
		return;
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
		    !mirrors_host(place_at(view, real)))
			result = add_hidden(view, real);
	}
	closedir(listing);
	return result;
}

// Any place that shows the host's `path` somewhere else, or NULL.
static const struct place *moved_place_of(struct view *view, const char *path)
{
	PLACE_FOR_EACH(place, view)
		if (is_moved(place) && path_is_within(path, place->host_path))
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
		TRY(add_hidden(view, lasting_printf("%s", home)));
	if (place->mount.host == HOST_OVERLAY && !place->is_cow && !moved_place_of(view, home))
		return 0;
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

// Not in a directory of the user's, where it would be made on the host.
static void add_own_name(struct view *view, struct name_spec name)
{
	if (!is_moved(place_holding(view, name.path)))
		add_name(view, name);
}

static void add_scratch_unless_shown(struct view *view, struct mount_spec scratch)
{
	const struct place *holder = place_holding(view, scratch.destination);
	if (view->has_layers && !mirrors_host(holder) && !is_moved(holder))
		add_unless_taken(view, scratch);
}

long view_finish(struct view *view, const struct process_spec *process, const char *home)
{
	add_unless_taken(view, (struct mount_spec){
				       "/", .type = view->has_layers ? "empty-overlay" : "tmpfs",
				       .options = "mode=755", .is_on_disk = true });
	for (size_t i = 0; i < ARRAY_SIZE(own_mounts); i++)
		add_unless_taken(view, own_mounts[i]);
	add_unless_taken(view, DISK_AT("/tmp"));
	add_scratch_unless_shown(view, SCRATCH_AT("/run", "755"));
	add_scratch_unless_shown(view, DISK_AT("/var/tmp"));
	for (size_t i = 0; i < ARRAY_SIZE(system_paths) && !view_own_root(view); i++)
		add_system_path(view, system_paths[i]);
	add_working_directory(view, process);

	for (size_t i = 0; i < ARRAY_SIZE(own_names); i++)
		add_own_name(view, own_names[i]);
	if (home && home[0] == '/')
		add_own_name(view, (struct name_spec){ path_as_name(home), NULL, 0755, process->uid,
						       process->gid });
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
		    !(place == mirror || is_moved(place)))
			continue;
		if (strcmp(place->host_path, real) == 0)
			return refuse("--rw", path,
				      "the program could then change a layer, a report or picket's "
				      "state");
		is_exposed = true;
	}
	return is_exposed ? add_hidden(view, real) : 0;
}

// It is hidden from a reader too, who could hold its locks.
long view_protect_all(struct view *view, const char *real)
{
	bool is_exposed = false;
	PLACE_FOR_EACH(place, view) {
		if (place->mount.writable && path_is_within(place->host_path, real))
			return refuse("--rw", place->host_path,
				      "the program could then change picket's store");
		is_exposed |= place->host_path && path_is_below(real, place->host_path);
	}
	return is_exposed ? add_hidden(view, lasting_printf("%s", real)) : 0;
}

// Where the sandbox has the hidden path that holds its `path`, or NULL.
static const char *blank_holding(struct view *view, const char *path)
{
	const struct place *outer = place_holding(view, parent_of(path));
	if (!is_moved(outer))
		return hidden_holding(view, path);
	const char *on_host = host_path_in(outer, path), *hidden = hidden_holding(view, on_host);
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
