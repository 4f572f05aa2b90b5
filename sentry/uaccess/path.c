#include "sentry/uaccess/path.h"

#include "sentry/fd/fdtable.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

struct pathname pathname_of(struct task *t, const char *text)
{
	return (struct pathname){ .account = t->account,
				  .cred = t->cred,
				  .fs = t->fs,
				  .text = text,
				  .ns = t->ns ? t->ns->mount : NULL };
}

long guest_path_start_at(struct task *t, int dirfd, struct guest_path *path)
{
	if (dirfd == AT_FDCWD || path->directory)
		return 0;
	path->directory = fd_get_any(t->fds, dirfd, NULL);
	if (!path->directory)
		return -EBADF;
	path->name.start = &path->directory->path;
	return 0;
}

long guest_path_fetch(struct task *t, int dirfd, gaddr text, unsigned at_flags,
		      struct guest_path *out)
{
	if (TRY(copy_string_in(t, out->text, text, sizeof out->text)) == 0 &&
	    !(at_flags & AT_EMPTY_PATH))
		return -ENOENT;
	out->name = pathname_of(t, out->text);
	return out->text[0] == '/' ? 0 : guest_path_start_at(t, dirfd, out);
}

void guest_path_free(struct guest_path *path)
{
	file_putp(&path->directory);
}

unsigned walk_flags_of(unsigned at_flags)
{
	return (at_flags & AT_SYMLINK_NOFOLLOW ? 0 : WALK_FOLLOW) |
	       (at_flags & AT_EMPTY_PATH ? WALK_EMPTY : 0);
}

long guest_path_resolve(struct task *t, int dirfd, gaddr text, unsigned at_flags, struct path *out)
{
	GUEST_PATH(path);
	TRY(guest_path_fetch(t, dirfd, text, at_flags, &path));
	return path_resolve(&path.name, walk_flags_of(at_flags), out);
}

long fd_resolve(struct task *t, int fd, struct path *out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	*out = path_get(&file->path);
	return 0;
}
