// The requests that leave an export as it is.
#include <dirent.h>
#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "gofer/covers.h"
#include "gofer/device.h"
#include "gofer/handles.h"
#include "gofer/secrets.h"
#include "gofer/spelling.h"

enum { LIST_BATCH = 8 << 10 };

// `target` has room for ABI_PATH_MAX bytes.
static struct gofer_step step_of(uint32_t export, const struct statx *status, hostfd at,
				 const char *name, char *target)
{
	long len = S_ISLNK(status->stx_mode)
			   ? HOST(readlinkat(at.raw, name, target, ABI_PATH_MAX - 1))
			   : 0;
	if (len < 0)
		return (struct gofer_step){ .error = (int)len };
	target[len] = 0;
	handle_keep(export, status, at, name);
	return (struct gofer_step){ .attrs = attrs_of(status, at, name), .target = target };
}

// Gives the step for `name` in `at`. If the file will be needed, moves `at` on to it.
static struct gofer_step step_into(uint32_t export, struct target *at, const char *name, bool moves,
				   char *target)
{
	TARGET(child);
	long result = moves ? target_of_child(at, name, &child) : target_admit(at);
	if (!moves && result == 0)
		result = status_at(at->fd, name, &child.status);
	if (result < 0)
		return (struct gofer_step){ .error = (int)result };
	if (!moves)
		return step_of(export, &child.status, at->fd, name, target);
	SWAP(*at, child);
	return step_of(export, &at->status, at->fd, "", target);
}

// The last step and the open in one, if `name` is a regular file or missing.
static bool step_and_open(struct exchange *x, const struct target *at, const char *name,
			  struct gofer_step *out)
{
	if (x->request.fd || server.exports[x->request.export].public_only)
		return false;
	TARGET(file);
	long result = target_of_regular_child(at, name, &file);
	if (result == -ENOENT)
		*out = (struct gofer_step){ .error = -ENOENT };
	if (result < 0)
		return result == -ENOENT;
	*out = (struct gofer_step){ .attrs = attrs_of(&file.status, file.fd, ""), .target = "" };
	x->reply_fd = hostfd_move(&file.fd);
	return true;
}

long serve_walk(struct exchange *x)
{
	const char *rest = x->request.other;
	if (!gofer_path_is_valid(rest))
		return -EINVAL;
	bool opens = x->request.flags & GOFER_WALK_OPEN;
	TARGET(at);
	TRY(target_of_request(&x->request, &at));
	char target[ABI_PATH_MAX], name[ABI_NAME_MAX + 1];
	struct gofer_step step = step_of(x->request.export, &at.status, at.fd, "", target);
	TRY(gofer_put_step(&x->reply, &step));
	if (x->request.flags & GOFER_WALK_ASKS_CASE)
		return directory_ignores_case(at.fd);
	for (int steps = 0; *rest && steps < GOFER_WALK_STEPS_MAX; steps++) {
		size_t len = strcspn(rest, "/");
		if (len >= sizeof name)
			return gofer_put_step(&x->reply, &(struct gofer_step){ -ENAMETOOLONG });
		if (is_kept_absent(&x->request, x->request.other,
				   (size_t)(rest - x->request.other) + len))
			return gofer_put_step(&x->reply, &(struct gofer_step){ -ENOENT });
		*(char *)mempcpy(name, rest, len) = 0;
		rest += len + (rest[len] == '/');
		if (opens && !*rest && step_and_open(x, &at, name, &step))
			return gofer_put_step(&x->reply, &step);
		bool in_secret = is_secret(x->request.export, at.status.stx_mode);
		step = step_into(x->request.export, &at, name, *rest || opens, target);
		if (in_secret || (!step.error && is_withheld(x->request.export, step.attrs.mode)))
			step.error = -ENOENT;
		TRY(gofer_put_step(&x->reply, &step));
		if (step.error || (*rest && !S_ISDIR(step.attrs.mode)))
			return 0;
	}
	if (!*rest && opens)
		IGNORE(target_open(&at, O_RDONLY, &x->reply_fd));
	return 0;
}

long serve_locate(struct exchange *x)
{
	if (!x->request.handle.value)
		return -EINVAL;
	return put_bytes(&x->reply, x->request.path, strlen(x->request.path));
}

long serve_open(struct exchange *x)
{
	if (x->request.flags > O_RDWR)
		return -EINVAL;
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	TRY(target_open(&file, (int)x->request.flags, &x->reply_fd));
	if (x->request.flags != O_RDONLY)
		TRY(target_disarm(&file));
	return target_put_attrs(&file, &x->reply);
}

// Leaves `out` alone if the directory is secret.
static long open_directory(const struct gofer_request *request, hostfd *out)
{
	TARGET(directory);
	TRY(target_of_request(request, &directory));
	if (is_secret(request->export, directory.status.stx_mode))
		return 0;
	out->raw =
		(int)TRY(HOST(openat(directory.fd.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
	return 0;
}

static long put_entry_of(struct exchange *x, hostfd directory, const struct dirent64 *found,
			 bool has_devices)
{
	enum entry_cover cover = spelling_check_entry(&x->request, found->d_name);
	if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0 ||
	    cover == ENTRY_ABSENT)
		return 0;
	struct gofer_entry entry = { .name = found->d_name,
				     .ino = found->d_ino,
				     .next = (uint64_t)found->d_off,
				     .type = found->d_type,
				     .step.error = -ENODATA };
	char target[ABI_PATH_MAX];
	struct statx status;
	// Under this spelling they could be those of the file beneath the cover.
	bool wants_attrs = x->request.flags & GOFER_LIST_ATTRS && cover == ENTRY_PLAIN;
	bool may_be_device = has_devices && entry.type == DT_REG;
	bool has_status =
		(wants_attrs || may_be_device || server.exports[x->request.export].public_only) &&
		status_at(directory, entry.name, &status) == 0;
	if (has_status && is_withheld(x->request.export, status.stx_mode))
		return 0;
	if (has_status && may_be_device)
		entry.type = IFTODT(attrs_of(&status, directory, entry.name).mode);
	if (has_status && wants_attrs)
		entry.step = step_of(x->request.export, &status, directory, entry.name, target);
	struct writer longer = x->reply;
	TRY(gofer_put_entry(&longer, &entry));
	x->reply = longer;
	return 0;
}

long serve_list(struct exchange *x)
{
	OWNED_FD directory = HOSTFD_NONE;
	TRY(open_directory(&x->request, &directory));
	if (directory.raw < 0)
		return 0;
	if (x->request.number)
		TRY(HOST(lseek(directory.raw, (off_t)x->request.number, SEEK_SET)));
	bool has_devices = export_may_have_devices(x->request.export);
	for (;;) {
		_Alignas(struct dirent64) char batch[LIST_BATCH];
		long len = TRY(HOST(getdents64(directory.raw, batch, sizeof batch)));
		if (!len)
			return 0;
		for (long at = 0; at < len;) {
			const struct dirent64 *found = (const void *)(batch + at);
			if (put_entry_of(x, directory, found, has_devices) == -EMSGSIZE)
				return 1;
			at += found->d_reclen;
		}
	}
}

long serve_statfs(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	struct statfs host;
	TRY(HOST(fstatfs(file.fd.raw, &host)));
	struct gofer_statfs figures = { .type = (uint64_t)host.f_type,
					.block_size = (uint64_t)host.f_frsize,
					.blocks = host.f_blocks,
					.blocks_free = host.f_bfree,
					.blocks_available = host.f_bavail,
					.files = host.f_files,
					.files_free = host.f_ffree,
					.is_system =
						x->request.export < server.export_count &&
						server.exports[x->request.export].public_only };
	return put_bytes(&x->reply, &figures, sizeof figures);
}

long serve_sync(struct exchange *x)
{
	OWNED_FD directory = HOSTFD_NONE;
	TRY(open_directory(&x->request, &directory));
	return HOST(fsync(directory.raw));
}

long serve_syncfs(struct exchange *x)
{
	TARGET(root);
	TRY(target_of_request(&x->request, &root));
	OWNED_FD opened = HOSTFD_NONE;
	if (S_ISDIR(root.status.stx_mode)) {
		TRY(open_directory(&x->request, &opened));
		return HOST(syncfs(opened.raw));
	}
	TRY(target_open(&root, O_RDONLY, &opened));
	return HOST(fsync(opened.raw));
}
