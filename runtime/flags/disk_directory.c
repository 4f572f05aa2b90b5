#include "runtime/flags/disk_directory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

// Gives what is wrong with `parent`, which has no symlinks, or NULL.
static const char *try_parent(const char *parent, bool may_be_memory, const char **out)
{
	struct statfs filesystem;
	if (statfs(parent, &filesystem) < 0)
		return strerror(errno);
	if (!may_be_memory &&
	    (filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == RAMFS_MAGIC))
		return "it is in memory";
	if (filesystem.f_flags & ST_NOEXEC)
		return "it is mounted noexec, so no program that was written there could run";
	if (filesystem.f_flags & ST_RDONLY)
		return strerror(EROFS);
	const char *path = lasting_printf("%s/picket-disk-%u", parent[1] ? parent : "", geteuid());
	if (mkdir(path, S_IRWXU) < 0 && errno != EEXIST)
		return strerror(errno);
	struct stat status;
	if (lstat(path, &status) < 0)
		return strerror(errno);
	if (status.st_mode != (S_IFDIR | S_IRWXU | (status.st_mode & S_ISGID)) ||
	    status.st_uid != geteuid())
		return lasting_printf("%s is not a directory of this user's with mode 700", path);
	// So that whatever clears out old temporary files takes it for new.
	if (utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW) < 0)
		return strerror(errno);
	*out = path;
	return NULL;
}

long disk_directory_in(const char *flag, const char *parent, const char **out)
{
	char *real;
	TRY(given_path_resolve(flag, parent, &real));
	const char *complaint = try_parent(real, true, out);
	if (complaint)
		log_error("%s %s: %s", flag, parent, complaint);
	return complaint ? -EINVAL : 0;
}

const char *disk_directory_default(void)
{
	const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	if (!cache || cache[0] != '/')
		cache = home && home[0] == '/' ? lasting_printf("%s/.cache", home) : "";
	const char *parents[] = { "/var/tmp", cache, "/tmp" }, *found = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(parents) && !found; i++) {
		char *real = realpath(parents[i], NULL);
		const char *complaint = real ? try_parent(real, false, &found) : strerror(errno);
		if (complaint)
			log_debug("%s cannot hold what is written: %s", parents[i], complaint);
		free(real);
	}
	return found;
}
