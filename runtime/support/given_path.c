#include "runtime/support/given_path.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum { LINKS_MAX = 40, READER_WAIT_MS = 1000 };

enum area_kind { DISTRUSTED, HIDDEN, HOME };

static struct area {
	struct area *next;
	const char *path;
	enum area_kind kind;
} * areas;

struct walk {
	bool is_for_output;
	char *real;
	size_t link_count;
	struct passed_link {
		const char *path, *directory;
		bool is_last;
	} links[LINKS_MAX];
};

static void add_area(const char *path, enum area_kind kind)
{
	struct area *area = lasting_array(1, sizeof *area);
	*area = (struct area){ areas, path, kind };
	areas = area;
}

void given_paths_distrust(const char *directory)
{
	add_area(directory, DISTRUSTED);
}

void given_paths_keep_out_of(const char *path, bool is_home)
{
	add_area(path, is_home ? HOME : HIDDEN);
}

// Takes the next name off `rest`. A symlink puts its target in front of what is left.
static long step(struct walk *walk, char **rest)
{
	const char *name = strsep(rest, "/");
	if (!*name || strcmp(name, ".") == 0)
		return 0;
	char *next = lasting_printf("%s/%s", walk->real, name), target[PATH_MAX];
	long len = HOST(readlink(next, target, sizeof target - 1));
	if (strcmp(name, "..") == 0 && len == -EINVAL) {
		*(strrchr(walk->real, '/') ?: walk->real) = '\0';
		return 0;
	}
	// The text of /proc/PID/fd/N need not be a path.
	if (len == -EINVAL || (len == -ENOENT && strcmp(name, "..") != 0) ||
	    (walk->is_for_output && !*rest && path_is_within(next, "/proc"))) {
		walk->real = next;
		return 0;
	}
	TRY(len);
	if (walk->link_count == LINKS_MAX)
		return -ELOOP;
	struct stat status;
	if (stat(next, &status) < 0 && errno == EACCES) // as fs.protected_symlinks may say
		return -EACCES;
	walk->links[walk->link_count++] =
		(struct passed_link){ next, *walk->real ? walk->real : "/", !*rest };
	walk->real = lasting_printf("%s", target[0] == '/' ? "" : walk->real);
	*rest = lasting_printf("%.*s%s%s", (int)len, target, *rest ? "/" : "", *rest ?: "");
	return 0;
}

static long walk_path(struct walk *walk, const char *path)
{
	char *start = path[0] == '/' ? "/" : getcwd(NULL, 0);
	if (!start || !*path)
		return -ENOENT;
	walk->real = lasting_printf("%s", start[1] ? start : "");
	for (char *rest = lasting_printf("%s", path); rest;)
		TRY(step(walk, &rest));
	if (!*walk->real)
		walk->real = lasting_printf("/");
	return 0;
}

long resolve_path(const char *path, char **real)
{
	struct walk walk = { 0 };
	TRY(walk_path(&walk, path));
	*real = walk.real;
	return 0;
}

// The dot name in `home` that is or holds `path`, or NULL.
static const char *dot_name_holding(const char *path, const char *home)
{
	const char *below = path_is_below(path, home) ? path + strlen(home) + 1 : "";
	return *below == '.' ? lasting_printf("%s/%.*s", home, (int)strcspn(below, "/"), below)
			     : NULL;
}

// No guest can make these.
static bool is_dot_name_in_home(const struct passed_link *link)
{
	for (const struct area *area = areas; area; area = area->next)
		if (area->kind == HOME && strcmp(area->path, link->directory) == 0 &&
		    dot_name_holding(link->path, area->path))
			return true;
	return false;
}

static bool is_on_way_to(const struct passed_link *link, const char *variable)
{
	struct walk walk = { 0 };
	IGNORE(walk_path(&walk, getenv(variable) ?: "/"));
	for (size_t i = 0; i < walk.link_count; i++)
		if (strcmp(walk.links[i].path, link->path) == 0)
			return true;
	return false;
}

// Any directory may once have been --rw, but not every link can be a guest's.
static bool may_be_planted(const struct passed_link *link)
{
	struct stat status;
	if (geteuid() != 0 && lstat(link->path, &status) == 0 && status.st_uid != geteuid())
		return false;
	return link->directory[1] && !is_system_directory(link->directory) &&
	       !path_is_within(link->path, "/proc") && strcmp(link->directory, "/dev") != 0 &&
	       !is_dot_name_in_home(link) && !is_on_way_to(link, "HOME") &&
	       !is_on_way_to(link, "PWD");
}

// The innermost directory around the link that a guest may have written, or NULL.
static const char *tree_around(const struct passed_link *link)
{
	const char *cwd = getcwd(NULL, 0) ?: "/";
	const char *tree =
		cwd[1] && !is_system_directory(cwd) && path_is_below(link->path, cwd) ? cwd : NULL;
	for (const struct area *area = areas; area; area = area->next)
		if (area->kind == DISTRUSTED && path_is_below(link->path, area->path) &&
		    (!tree || path_is_below(area->path, tree)))
			tree = area->path;
	return is_dot_name_in_home(link) ? NULL : tree;
}

// Whether the link leads to something that is safe from a guest unless a flag names it.
static bool enters_guarded(const char *link, const char *real)
{
	for (const struct area *area = areas; area; area = area->next) {
		if (area->kind == DISTRUSTED || !path_is_within(real, area->path))
			continue;
		const char *dot_name =
			area->kind == HOME ? dot_name_holding(real, area->path) : NULL;
		if (strcmp(real, area->path) == 0 || !path_is_within(link, dot_name ?: area->path))
			return true;
	}
	return (is_system_directory(real) && !is_system_directory(link)) ||
	       strcasestr(lasting_printf("%s/", real), "/.git/");
}

static long walk_judged(const char *flag, const char *path, struct walk *walk)
{
	TRY(log_failure(walk_path(walk, path), "%s %s", flag, path));
	for (const struct passed_link *link = walk->links; link < walk->links + walk->link_count;
	     link++) {
		const char *tree = tree_around(link);
		// The file is about to be overwritten, and any directory may once have been --rw.
		if (!tree && walk->is_for_output && link->is_last &&
		    !path_is_within(link->path, "/dev"))
			tree = link->directory;
		bool leaves = tree && !path_is_within(walk->real, tree);
		if (leaves ||
		    (enters_guarded(link->path, walk->real) && (tree || may_be_planted(link)))) {
			log_error(
				"%s %s: the symlink %s leads %s%s, and a program may have left it "
				"there; if you mean its target, give %s %s",
				flag, path, link->path, leaves ? "out of " : "to a protected path",
				leaves ? tree : "", flag, walk->real);
			return -ELOOP;
		}
	}
	return 0;
}

long given_path_resolve(const char *flag, const char *path, char **real)
{
	struct walk walk = { 0 };
	TRY(walk_judged(flag, path, &walk));
	*real = walk.real;
	return 0;
}

long given_path_check_new(const char *flag, const char *path)
{
	const char *cause = NULL;
	if (path[0] == '~')
		cause = "the shell did not expand the ~, so write $HOME";
	else if (path[0] == '-')
		cause = "a path is needed here; write ./ before one that starts with -";
	if (!cause || access(path, F_OK) == 0)
		return 0;
	log_error("%s %s: %s", flag, path, cause);
	return -ENOENT;
}

static long open_output(const char *real)
{
	int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_CLOEXEC;
	if (path_is_within(real, "/proc")) // one of our own descriptors
		return HOST(open(real, flags, 0666));
	long fd = open_without_symlinks(real, flags | O_NONBLOCK);
	// A FIFO's reader may have been started along with us.
	for (int waited = 0; fd == -ENXIO && waited < READER_WAIT_MS; waited += 10) {
		usleep(10 * 1000);
		fd = open_without_symlinks(real, flags | O_NONBLOCK);
	}
	return fd;
}

static long open_prepared(const char *real, int flags)
{
	OWNED_FD file = { (int)TRY(open_output(real)) };
	struct stat status;
	TRY(HOST(fstat(file.raw, &status)));
	if (S_ISREG(status.st_mode) && status.st_nlink > 1 && !path_is_within(real, "/proc"))
		return -EMLINK;
	if (S_ISREG(status.st_mode) && flags & O_TRUNC)
		TRY(HOST(ftruncate(file.raw, 0)));
	TRY(HOST(fcntl(file.raw, F_SETFL, O_APPEND)));
	return hostfd_move(&file).raw;
}

long given_path_open_output(const char *flag, const char *path, int flags)
{
	struct walk walk = { .is_for_output = true };
	TRY(given_path_check_new(flag, path));
	TRY(walk_judged(flag, path, &walk));
	long fd = path[strlen(path) - 1] == '/' ? -EISDIR : open_prepared(walk.real, flags);
	if (fd != -ENXIO && fd != -EMLINK)
		return log_failure(fd, "%s %s", flag, path);
	log_error("%s %s: it is %s; remove it, or name another file", flag, path,
		  fd == -ENXIO ? "a FIFO that nobody reads, or a socket"
			       : "a hard link, so another file would be overwritten");
	return fd;
}
