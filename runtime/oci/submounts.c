#include "runtime/oci/submounts.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "gofer/gofer.h"
#include "runtime/core/state.h"
#include "runtime/flags/words.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

static bool has_any_within(char **paths, const char *top)
{
	while (*paths && !path_is_within(*paths, top))
		paths++;
	return *paths;
}

static bool is_file_or_directory(hostfd file)
{
	struct stat status;
	return fstat(file.raw, &status) == 0 &&
	       (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
}

// The table also lists mounts that others cover, so the path itself is asked.
static void sort_out(const struct mntent *mount, char ***writable, char ***guarded)
{
	OWNED_FD root = { (int)open_without_symlinks(mount->mnt_dir, O_PATH) };
	if (root.raw == -ENOENT)
		return;
	struct statfs filesystem;
	char *path = lasting_printf("%s", mount->mnt_dir);
	if (root.raw < 0 || fstatfs(root.raw, &filesystem) < 0 ||
	    is_kernel_filesystem((uint32_t)filesystem.f_type) ||
	    strcmp(mount->mnt_type, "devtmpfs") == 0)
		*guarded = words_append(*guarded, path);
	else if (!(filesystem.f_flags & ST_RDONLY) && filesystem.f_type != AUTOFS_SUPER_MAGIC &&
		 is_mount_root(root) && is_file_or_directory(root))
		*writable = words_append(*writable, path);
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

char **submounts_writable(const char *top)
{
	char **chosen = lasting_array(1, sizeof *chosen), **writable = chosen;
	char **guarded = words_append(chosen, realpath(state_root(), NULL) ?: (char *)state_root());
	FILE *table = setmntent("/proc/self/mounts", "re");
	if (!table)
		return chosen;
	char line[4 * PATH_MAX];
	for (struct mntent mount; getmntent_r(table, &mount, line, sizeof line);)
		if (path_is_below(mount.mnt_dir, top))
			sort_out(&mount, &writable, &guarded);
	endmntent(table);
	qsort(writable, strings_count(writable), sizeof *writable, compare_paths);
	for (; *writable; writable++)
		if (!has_any_within(guarded, *writable) &&
		    !path_is_within_any(*writable, guarded) &&
		    !path_is_within_any(*writable, chosen))
			chosen = words_append(chosen, *writable);
	return chosen;
}
