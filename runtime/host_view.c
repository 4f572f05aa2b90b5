#include "runtime/host_view.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const char *const system_paths[] = {
	"/usr", "/etc",	  "/opt",   "/bin",    "/sbin",
	"/lib", "/lib32", "/lib64", "/libx32", "/var/lib/dpkg",
};

static const struct mount_spec own_mounts[] = {
	{ "/", .type = "tmpfs", .options = "mode=755" },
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

static bool path_is_within(const char *path, const char *top)
{
	size_t len = strlen(top);
	return len == 1 || (strncmp(path, top, len) == 0 && (path[len] == '/' || !path[len]));
}

// The host's would show its processes and devices.
static bool is_kernel_path(const char *path)
{
	return path_is_within(path, "/proc") || path_is_within(path, "/sys") ||
	       (path_is_within(path, "/dev") && !path_is_within(path, "/dev/shm"));
}

// The innermost mount that holds `path`, or NULL.
static struct mount_spec *mount_holding(struct host_view *view, const char *path)
{
	struct mount_spec *found = NULL;
	for (struct mount_spec *at = view->mounts; at < view->mounts + view->mount_count; at++)
		if (path_is_within(path, at->destination) &&
		    (!found || strlen(at->destination) > strlen(found->destination)))
			found = at;
	return found;
}

static struct mount_spec *mount_at(struct host_view *view, const char *path)
{
	struct mount_spec *mount = mount_holding(view, path);
	return mount && strcmp(mount->destination, path) == 0 ? mount : NULL;
}

static void show_path(struct host_view *view, const char *path, enum host_access access,
		      bool writable)
{
	struct mount_spec *mount = mount_at(view, path);
	uint32_t export = mount && mount->host ? mount->export : (uint32_t)view->export_count++;
	if (!mount)
		mount = &view->mounts[view->mount_count++];
	// An overlay takes device nodes, as a container's root does. They open the Sentry's
	// devices.
	unsigned flags = access == HOST_OVERLAY ? 0 : MS_NODEV | (writable ? 0 : MS_RDONLY);
	*mount = (struct mount_spec){ path, flags, access, export, writable };
	view->exports[export] = (struct gofer_export){ path, path, writable };
}

static long add_symlink(struct host_view *view, const char *path, const char *target)
{
	char *copy = mem_strdup(&kernel_account, target);
	if (!copy)
		return log_failure(-ENOMEM, "%s", path);
	view->names[view->name_count++] = (struct name_spec){ path, copy };
	return 0;
}

// Absolute, and without a final "/" or "/.", which would name a directory behind the last name.
static char *as_name(const char *path)
{
	char *name;
	if (asprintf(&name, "%s%s%s", path[0] == '/' ? "" : getcwd(NULL, 0) ?: "",
		     path[0] == '/' ? "" : "/", path) < 0)
		return NULL;
	for (size_t len = strlen(name);
	     len > 1 && (name[len - 1] == '/' || !strcmp(name + len - 2, "/."));)
		name[--len] = '\0';
	return name;
}

long host_view_add(struct host_view *view, const char *path, bool writable)
{
	const char *flag = writable ? "--rw" : "--ro";
	if (MAX(view->mount_count, view->name_count) == VIEW_PATHS_MAX) {
		log_error("--ro and --rw can name at most %d paths", VIEW_PATHS_MAX);
		return -E2BIG;
	}
	char *real = realpath(path, NULL);
	struct stat status;
	if (!real || stat(real, &status) < 0)
		return log_failure(-errno, "%s %s", flag, path);
	if (is_kernel_path(real)) {
		log_error("%s %s: the host's /dev, /proc and /sys cannot be shown", flag, path);
		return -EINVAL;
	}
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
		log_error("%s %s: neither a directory nor a regular file", flag, path);
		return -EINVAL;
	}
	show_path(view, real, HOST_SHARED, writable);
	// The name that the user knows may lead through symlinks that the guest does not see.
	char *name = as_name(path);
	if (!name)
		return log_failure(-ENOMEM, "%s %s", flag, path);
	return strcmp(name, real) != 0 ? add_symlink(view, name, real) : 0;
}

static void show_under_overlay(struct host_view *view, const char *path)
{
	if (!mount_holding(view, path)->host)
		show_path(view, path, HOST_OVERLAY, false);
}

static long add_system_path(struct host_view *view, const char *path)
{
	char target[PATH_MAX];
	long len = HOST(readlink(path, target, sizeof target - 1));
	if (len == -EINVAL) // it is there, and no symlink
		show_under_overlay(view, path);
	if (len < 0)
		return 0;
	target[len] = '\0';
	bool into_usr = path_is_within(target, "usr") || path_is_within(target, "/usr");
	if (into_usr)
		return add_symlink(view, path, target);
	if (access(path, F_OK) == 0)
		show_under_overlay(view, path);
	return 0;
}

static int parents_first(const void *a, const void *b)
{
	return strcmp(((const struct mount_spec *)a)->destination,
		      ((const struct mount_spec *)b)->destination);
}

long host_view_finish(struct host_view *view, const struct process_spec *process, const char *home)
{
	const char *cwd = process->cwd;
	for (size_t i = 0; i < ARRAY_SIZE(own_mounts); i++)
		if (!mount_at(view, own_mounts[i].destination))
			view->mounts[view->mount_count++] = own_mounts[i];
	for (size_t i = 0; i < ARRAY_SIZE(system_paths); i++)
		TRY(add_system_path(view, system_paths[i]));
	// Showing / as the working directory would show everything.
	if (strcmp(cwd, "/") != 0 && !is_kernel_path(cwd))
		show_under_overlay(view, cwd);
	qsort(view->mounts, view->mount_count, sizeof view->mounts[0], parents_first);

	for (size_t i = 0; i < ARRAY_SIZE(own_names); i++)
		view->names[view->name_count++] = own_names[i];
	const char *home_name = home && home[0] == '/' ? as_name(home) : NULL;
	if (home_name)
		view->names[view->name_count++] =
			(struct name_spec){ home_name, NULL, 0755, process->uid, process->gid };
	return 0;
}
