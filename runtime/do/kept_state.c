#include "runtime/do/kept_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/hidden_list.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

static long refuse(const char *path, const char *cause)
{
	log_error("--state %s: %s", path, cause);
	return -EINVAL;
}

// The root of a new volume counts as empty.
static bool is_empty(hostfd directory)
{
	DIR *listing = fdopendir(openat(directory.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (!listing)
		return false;
	const struct dirent *entry;
	while ((entry = readdir(listing)) &&
	       (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		!strcmp(entry->d_name, "lost+found")))
		continue;
	closedir(listing);
	return !entry;
}

static long find_or_make_files(const char *path, hostfd directory)
{
	struct stat status;
	if (fstatat(directory.raw, KEPT_STATE_FILES, &status, AT_SYMLINK_NOFOLLOW) == 0) {
		if (!S_ISDIR(status.st_mode))
			return refuse(path, KEPT_STATE_FILES " in it is not a directory");
		return log_failure(HOST(faccessat(directory.raw, KEPT_STATE_FILES,
						  R_OK | W_OK | X_OK, AT_EACCESS)),
				   "--state %s", path);
	}
	if (!is_empty(directory))
		return refuse(path, "it holds other files; name a new or empty directory");
	return log_failure(HOST(mkdirat(directory.raw, KEPT_STATE_FILES, S_IRWXU))
				   ?: HOST(fsync(directory.raw)),
			   "--state %s", path);
}

long kept_state_claim(const char *path, struct view *view, const char **out)
{
	char *real;
	TRY(given_path_check_new("--state", path));
	TRY(given_path_resolve("--state", path, &real));
	hostfd directory = { (int)TRY(
		log_failure(make_without_symlinks(real), "--state %s", path)) };
	if (flock(directory.raw, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return refuse(path, "another sandbox is using it");
	struct statvfs filesystem;
	if (fstatvfs(directory.raw, &filesystem) == 0 && filesystem.f_flag & ST_NOEXEC)
		return refuse(path, "it is mounted noexec, so no program that it kept could run");
	TRY(find_or_make_files(path, directory));
	*out = lasting_printf("%s/" KEPT_STATE_FILES, real);
	return view_protect_all(view, *out)
		       ?: view_protect_all(view, lasting_printf("%s/" HIDDEN_LIST, real));
}
