#include "runtime/support/host_path.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.h"
#include "runtime/support/lasting.h"

long read_small_file(char *out, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	va_start(arguments, path_format);
	vsnprintf(path, sizeof path, path_format, arguments);
	va_end(arguments);

	out[0] = '\0';
	OWNED_FD file = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	long len = TRY(HOST(read(file.raw, out, size - 1)));
	out[len] = '\0';
	return len;
}

void make_parents(const char *path, mode_t mode)
{
	for (const char *end = path; *end && (end = strchr(end + 1, '/'));)
		mkdir(lasting_printf("%.*s", (int)(end - path), path), mode);
}

long open_without_symlinks(const char *path, int flags)
{
	struct open_how how = { (unsigned)flags | O_CLOEXEC, flags & O_CREAT ? 0666 : 0,
				RESOLVE_NO_SYMLINKS };
	return HOST(syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how));
}

long make_without_symlinks(const char *path)
{
	OWNED_FD at = { (int)TRY(open_without_symlinks("/", O_PATH)) };
	for (char *rest = lasting_printf("%s", path + 1), *name; (name = strsep(&rest, "/"));) {
		long made = HOST(mkdirat(at.raw, name, 0777));
		long next =
			HOST(openat(at.raw, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
		TRY(next == -ENOENT && made < 0 ? made : next);
		hostfd_close(&at);
		at.raw = (int)next;
	}
	return HOST(openat(at.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

bool path_is_within(const char *path, const char *top)
{
	size_t len = strlen(top);
	return len == 1 || (strncmp(path, top, len) == 0 && (path[len] == '/' || !path[len]));
}

bool path_is_within_any(const char *path, char **tops)
{
	while (*tops && !path_is_within(path, *tops))
		tops++;
	return *tops;
}

bool path_is_below(const char *path, const char *top)
{
	return path_is_within(path, top) && strcmp(path, top) != 0;
}

bool is_system_directory(const char *path)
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

char *after_byte_order_mark(char *text)
{
	static const char mark[] = "\xef\xbb\xbf";
	return text + (strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0);
}
