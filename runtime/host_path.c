#include "runtime/host_path.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "runtime/lasting.h"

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
