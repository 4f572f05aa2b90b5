#include "gofer/new_repository.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/mutex.h"
#include "gofer/owner.h"

// Past REMEMBERED_MAX new repositories the oldest is forgotten, and its config becomes read-only.
enum { REMEMBERED_MAX = 4096, CONFIG_SIZE_MAX = 256 << 10 };

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static struct mutex made_lock = MUTEX_INIT(RANK_LEAF);
static size_t made_count;
static struct file_id {
	uint64_t ino;
	uint32_t major, minor;
} made[REMEMBERED_MAX];

// The settings of a partial clone are left out, because with them git fetches without being asked.
static const char harmless_settings[] =
	" advice.detachedhead branch.merge branch.rebase branch.remote commit.gpgsign core.autocrlf"
	" core.bare core.eol core.filemode core.ignorecase core.logallrefupdates"
	" core.precomposeunicode core.repositoryformatversion core.sparsecheckout core.symlinks"
	" extensions.objectformat extensions.refstorage gc.auto init.defaultbranch pull.ff"
	" pull.rebase push.default remote.fetch remote.mirror"
	" remote.tagopt remote.url submodule.active user.email user.name ";

static struct file_id id_of(const struct statx *status)
{
	return (struct file_id){ status->stx_ino, status->stx_dev_major, status->stx_dev_minor };
}

void repository_note_new(const struct target *directory)
{
	GUARD(&made_lock);
	made[made_count++ % REMEMBERED_MAX] = id_of(&directory->status);
}

bool repository_is_new(struct target *directory)
{
	if (target_refresh(directory) < 0)
		return false;
	struct file_id id = id_of(&directory->status);
	GUARD(&made_lock);
	for (size_t i = 0; i < MIN(made_count, (size_t)REMEMBERED_MAX); i++)
		if (memcmp(&made[i], &id, sizeof id) == 0)
			return true;
	return false;
}

// What follows the name in a line [name] or [name "subsection"].
static bool ends_header(const char *rest, const char *end)
{
	if (strncmp(rest, " \"", 2) == 0) {
		rest += 2 + strcspn(rest + 2, "\"\n");
		if (*rest++ != '"')
			return false;
	}
	return rest + 1 == end && *rest == ']';
}

// Only the plain form that git itself writes passes, so that we cannot read it otherwise than git
// does. A URL with :: names a program.
static bool is_harmless(const char *text, size_t size)
{
	if (strlen(text) != size || strpbrk(text, "\\\r") || strstr(text, "::"))
		return false;
	const char *section = "";
	for (const char *line = text, *end; *line; line = end + (*end == '\n')) {
		end = strchrnul(line, '\n');
		size_t len = strspn(line + 1, LETTERS);
		if (*line == '[' && ends_header(line + 1 + len, end)) {
			section = line + 1;
			continue;
		}
		char setting[64];
		if (*line != '\t' || strncmp(line + 1 + len, " = ", 3) != 0 ||
		    (size_t)snprintf(setting, sizeof setting, " %.*s.%.*s ",
				     (int)strspn(section, LETTERS), section, (int)len,
				     line + 1) >= sizeof setting ||
		    !strcasestr(harmless_settings, setting))
			return false;
	}
	return true;
}

static long find_new(const struct gofer_request *request, struct target *directory)
{
	const char *name;
	TRY(target_of_parent(request->export, request->path, &name, directory));
	return repository_is_new(directory) ? 0 : -EROFS;
}

// We copy the lock file and do not rename it, because the Sentry could still write to it.
static long write_copy(hostfd directory, const struct target *lock, const char *text, size_t size)
{
	long fd = TRY(
		HOST(openat(directory.raw, CHECKED_CONFIG, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			    lock->status.stx_mode & ACCESSPERMS)));
	TARGET(copy);
	TRY(target_of_new_file((hostfd){ (int)fd }, &copy));
	struct owner wanted = owner_of(&lock->status, lock->fd, ""),
		     got = owner_of(&copy.status, copy.fd, "");
	if (wanted.uid != got.uid || wanted.gid != got.gid)
		IGNORE(owner_set(&copy, wanted));
	if ((size_t)TRY(HOST(write(copy.fd.raw, text, size))) != size)
		return -ENOSPC;
	return HOST(renameat(directory.raw, CHECKED_CONFIG, directory.raw, "config"));
}

long repository_install_config(const struct gofer_request *request)
{
	size_t len = strlen(request->other);
	if (request->flags || strncmp(request->path, request->other, len) != 0 ||
	    strcmp(request->path + len, ".lock") != 0)
		return -EROFS;
	TARGET(directory);
	TARGET(lock);
	OWNED_FD source = HOSTFD_NONE;
	TRY(find_new(request, &directory));
	TRY(target_of_child(&directory, "config.lock", &lock));
	TRY(target_open(&lock, O_RDONLY, &source));
	size_t size = lock.status.stx_size;
	if (size > CONFIG_SIZE_MAX)
		return -EROFS;
	SCRATCH char *text = NEW_ARRAY(&kernel_account, char, size + 1);
	if (!text)
		return -ENOMEM;
	TRY(HOST(read(source.raw, text, size)));
	if (!is_harmless(text, size))
		return -EROFS;
	long result = write_copy(directory.fd, &lock, text, size);
	unlinkat(directory.fd.raw, result < 0 ? CHECKED_CONFIG : "config.lock", 0);
	return result;
}

long repository_remove_config(const struct gofer_request *request)
{
	TARGET(directory);
	TRY(find_new(request, &directory));
	return HOST(unlinkat(directory.fd.raw, "config", (int)request->flags));
}
