// Trust: a guest may have written any of these files. They can only protect more, or be
//        named in a hint.
#include "runtime/do/git.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

enum { FOUND_FOR_EACH = 3 };

// Where the file `name` in `directory` points, by a path after `prefix`. Or NULL.
static char *follow_file(const char *directory, const char *name, const char *prefix)
{
	char text[PATH_MAX] = "", *real;
	const char *path = lasting_printf("%s/%s", directory, name);
	struct stat status;
	if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return NULL;
	OWNED_FD file = { (int)open_without_symlinks(path, O_RDONLY | O_NONBLOCK) };
	if (read(file.raw, text, sizeof text - 1) <= 0 ||
	    strncmp(text, prefix, strlen(prefix)) != 0)
		return NULL;
	text[strcspn(text, "\r\n")] = '\0';
	const char *target = text + strlen(prefix);
	return resolve_path(*target == '/' ? target : lasting_printf("%s/%s", directory, target),
			    &real) == 0
		       ? real
		       : NULL;
}

static bool has(const char *directory, const char *name)
{
	return access(lasting_printf("%s/%s", directory, name), F_OK) == 0;
}

static void add(const char ***end, const char *directory)
{
	if (directory && !strstr(lasting_printf("%s/", directory), "/.git/"))
		*(*end)++ = directory;
}

static void add_those_of(const char ***end, const char *top)
{
	if (has(top, "config") && has(top, "objects") && (has(top, "HEAD") || has(top, "refs")))
		add(end, top);
	const char *directory = follow_file(top, ".git", "gitdir: ")
					?: realpath(lasting_printf("%s/.git", top), NULL);
	if (directory) {
		add(end, directory);
		add(end, follow_file(directory, "commondir", ""));
	}
}

const char *const *git_directories_of(const char *const *tops)
{
	size_t count = 0;
	while (tops[count])
		count++;
	const char **list = lasting_array(FOUND_FOR_EACH * count + 1, sizeof *list), **end = list;
	for (; *tops; tops++)
		add_those_of(&end, *tops);
	return list;
}

const char *const *git_directories_find(const struct view *view)
{
	const char **tops = lasting_array(view->place_count + 2, sizeof *tops), **end = tops;
	for (size_t i = 0; i < view->place_count; i++)
		if (view->places[i].mount.writable)
			*end++ = view->places[i].host_path;
	if (end > tops)
		*end = getcwd(NULL, 0) ?: "/";
	return git_directories_of(tops);
}

struct repository git_repository_holding(const char *directory)
{
	for (char *top = lasting_printf("%s", directory); top[1]; top = dirname(top)) {
		if (!has(top, ".git"))
			continue;
		const char *own = follow_file(top, ".git", "gitdir: ");
		const char *common = own ? follow_file(own, "commondir", "") ?: own : NULL;
		// The user may be told to show it, so it must be what it claims to be.
		bool is_real = common && has(common, "objects") && has(common, "HEAD");
		return (struct repository){ top, is_real ? common : top };
	}
	return (struct repository){ 0 };
}
