#include "runtime/changes/on_host.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/clock.h"
#include "runtime/support/host_path.h"

static const char *name_of(const char *path)
{
	return path[1] ? strrchr(path, '/') + 1 : ".";
}

static long open_parent(const char *path, hostfd *out)
{
	char parent[ABI_PATH_MAX];
	if (strlen(path) >= sizeof parent)
		return -ENAMETOOLONG;
	*(char *)mempcpy(parent, path, (size_t)(strrchr(path, '/') + 1 - path)) = '\0';
	long fd = open_without_symlinks(parent, O_PATH | O_DIRECTORY);
	out->raw = (int)TRY(fd == -ELOOP ? -ENOTDIR : fd);
	return 0;
}

long on_host_status(const char *path, struct stat *out)
{
	OWNED_FD parent = HOSTFD_NONE;
	TRY(open_parent(path, &parent));
	return HOST(fstatat(parent.raw, name_of(path), out, AT_SYMLINK_NOFOLLOW));
}

bool on_host_is_same(const struct stat *a, const struct stat *b)
{
	return a->st_mode == b->st_mode && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       timespec_equal(a->st_mtim, b->st_mtim);
}

long on_host_read(const char *path, const struct stat *status, char **out)
{
	OWNED_FD found = { (int)TRY(open_without_symlinks(path, O_PATH | O_NOFOLLOW)) };
	struct stat now;
	TRY(HOST(fstat(found.raw, &now)));
	if (!on_host_is_same(status, &now))
		return -ESTALE;
	size_t size = (size_t)now.st_size, done = 0;
	SCRATCH char *data = mem_alloc_raw(&kernel_account, size + 1);
	if (!data)
		return -ENOMEM;
	if (S_ISLNK(now.st_mode)) {
		done = (size_t)TRY(HOST(readlinkat(found.raw, "", data, size + 1)));
	} else {
		OWNED_FD file = { (int)TRY(
			open_without_symlinks(path, O_RDONLY | O_NONBLOCK | O_NOCTTY)) };
		for (long len = 1; len && done <= size; done += (size_t)len)
			len = TRY(HOST(read(file.raw, data + done, size + 1 - done)));
	}
	if (done != size)
		return -ESTALE;
	*out = MOVE(data);
	return 0;
}

long on_host_remove(const char *path, bool is_directory)
{
	OWNED_FD parent = HOSTFD_NONE;
	TRY(open_parent(path, &parent));
	return HOST(unlinkat(parent.raw, name_of(path), is_directory ? AT_REMOVEDIR : 0));
}

long on_host_make_directory(const char *path, mode_t mode)
{
	OWNED_FD parent = HOSTFD_NONE;
	TRY(open_parent(path, &parent));
	long result = HOST(mkdirat(parent.raw, name_of(path), (mode & ACCESSPERMS) | S_IRWXU));
	struct stat status;
	if (result == -EEXIST && on_host_status(path, &status) == 0)
		return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
	return result;
}

long write_all(hostfd file, const void *data, size_t len)
{
	for (size_t done = 0; done < len;)
		done += (size_t)TRY(HOST(write(file.raw, (const char *)data + done, len - done)));
	return 0;
}

// Whoever may read it may run it, as in git.
static mode_t mode_after(mode_t old, mode_t wanted)
{
	old &= ACCESSPERMS;
	if ((old & S_IXUSR) == (wanted & S_IXUSR))
		return old;
	return wanted & S_IXUSR ? old | S_IXUSR | (old & 0444) >> 2 : old & 0666;
}

static long make_draft(const struct new_file *file, const struct stat *old, hostfd parent,
		       const char *name)
{
	if (S_ISLNK(file->mode))
		return HOST(symlinkat(file->target, parent.raw, name));
	bool replaces = S_ISREG(old->st_mode);
	// The owner's bits are the ones that a diff shows.
	mode_t mode = file->mode & (file->mode & S_IXUSR ? ACCESSPERMS : 0666);
	OWNED_FD draft = { (int)TRY(
		HOST(openat(parent.raw, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			    replaces ? 0600 : mode | S_IRUSR))) };
	TRY(file->fill(draft, file->context));
	if (!replaces)
		return 0;
	IGNORE(fchown(draft.raw, old->st_uid, old->st_gid)); // as far as the caller may
	TRY(HOST(fchmod(draft.raw, mode_after(old->st_mode, file->mode))));
	return HOST(fdatasync(draft.raw));
}

static long check_old(const struct new_file *file, hostfd parent, struct stat *out)
{
	*out = (struct stat){ 0 };
	long result = HOST(fstatat(parent.raw, name_of(file->path), out, AT_SYMLINK_NOFOLLOW));
	TRY(result == -ENOENT ? 0 : result);
	if (file->expected && !on_host_is_same(file->expected, out))
		return -ESTALE;
	if (out->st_mode && !S_ISREG(out->st_mode) && !S_ISLNK(out->st_mode))
		return S_ISDIR(out->st_mode) ? -EISDIR : -EEXIST;
	return 0;
}

static struct {
	hostfd parent;
	char name[32]; // "" while there is none
} draft;

static void remove_draft_and_die(int number)
{
	unlinkat(draft.parent.raw, draft.name, 0);
	signal(number, SIG_DFL);
	raise(number);
}

static void choose_draft(hostfd parent)
{
	static const int endings[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ };
	static uint64_t number;
	for (size_t i = 0; !number && i < ARRAY_SIZE(endings); i++)
		if (signal(endings[i], remove_draft_and_die) == SIG_IGN)
			signal(endings[i], SIG_IGN);
	host_random(&number, sizeof number);
	draft.parent = parent;
	snprintf(draft.name, sizeof draft.name, ".picket-%016lx", number);
}

long on_host_put(const struct new_file *file)
{
	OWNED_FD parent = HOSTFD_NONE;
	TRY(open_parent(file->path, &parent));
	struct stat old;
	TRY(check_old(file, parent, &old));
	choose_draft(parent);
	long result = make_draft(file, &old, parent, draft.name) ?: check_old(file, parent, &old);
	if (result == 0)
		result = HOST(renameat(parent.raw, draft.name, parent.raw, name_of(file->path)));
	if (result < 0)
		unlinkat(parent.raw, draft.name, 0);
	draft.name[0] = '\0';
	return result;
}
