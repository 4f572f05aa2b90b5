// The requests that leave an export as it is.
#include <dirent.h>
#include <fcntl.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "gofer/device.h"
#include "gofer/handles.h"
#include "gofer/overmounts.h"
#include "gofer/secrets.h"
#include "gofer/spelling.h"

enum { LIST_BATCH = 8 << 10, LIST_MIN = 1 << 10 };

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
static bool step_and_open(const struct gofer_request *request, const struct target *at,
			  const char *name, struct gofer_step *out, hostfd *opened)
{
	if (request->fd || server.exports[request->export].public_only)
		return false;
	TARGET(file);
	long result = target_of_regular_child(at, name, &file);
	if (result == -ENOENT)
		*out = (struct gofer_step){ .error = -ENOENT };
	if (result < 0)
		return result == -ENOENT;
	*out = (struct gofer_step){ .attrs = attrs_of(&file.status, file.fd, ""), .target = "" };
	*opened = hostfd_move(&file.fd);
	return true;
}

// Puts the steps of a GOFER_WALK that come after `at`, and moves that on.
static long walk_from(struct target *at, const struct gofer_request *request, struct writer *steps,
		      hostfd *opened)
{
	const char *rest = request->other;
	bool opens = request->flags & GOFER_WALK_OPEN;
	UNZEROED char target[ABI_PATH_MAX], name[ABI_NAME_MAX + 1];
	for (int count = 0; *rest && count < GOFER_WALK_STEPS_MAX; count++) {
		size_t len = strcspn(rest, "/");
		if (len >= sizeof name)
			return gofer_put_step(steps, &(struct gofer_step){ -ENAMETOOLONG });
		if (is_kept_absent(request, request->other, (size_t)(rest - request->other) + len))
			return gofer_put_step(steps, &(struct gofer_step){ -ENOENT });
		*(char *)mempcpy(name, rest, len) = 0;
		rest += len + (rest[len] == '/');
		struct gofer_step step;
		if (opens && !*rest && step_and_open(request, at, name, &step, opened))
			return gofer_put_step(steps, &step);
		bool in_secret = is_secret(request->export, at->status.stx_mode);
		step = step_into(request->export, at, name, *rest || opens, target);
		if (in_secret || (!step.error && is_withheld(request->export, step.attrs.mode)))
			step.error = -ENOENT;
		TRY(gofer_put_step(steps, &step));
		if (step.error || (*rest && !S_ISDIR(step.attrs.mode)))
			return 0;
	}
	if (!*rest && opens)
		IGNORE(target_open(at, O_RDONLY, opened));
	return 0;
}

long serve_walk(struct exchange *x)
{
	if (!gofer_path_is_valid(x->request.other))
		return -EINVAL;
	TARGET(at);
	TRY(target_of_request(&x->request, &at));
	UNZEROED char target[ABI_PATH_MAX];
	struct gofer_step step = step_of(x->request.export, &at.status, at.fd, "", target);
	TRY(gofer_put_step(&x->reply, &step));
	if (x->request.flags & GOFER_WALK_ASKS_CASE)
		return directory_ignores_case(at.fd);
	return walk_from(&at, &x->request, &x->reply, &x->reply_fd);
}

// Makes the checks that gofer/channel.c makes around a GOFER_WALK.
static long walk_one(struct gofer_request walk, struct found_paths *room, struct writer *steps,
		     hostfd *out)
{
	TRY(spelling_correct(&walk, room));
	TARGET(at);
	TRY(target_of_request(&walk, &at));
	OWNED_FD opened = HOSTFD_NONE;
	TRY(walk_from(&at, &walk, steps, &opened));
	TRY(overmounts_check_lookup(&walk));
	TRY(put_u8(steps, opened.raw >= 0));
	*out = hostfd_move(&opened);
	return 0;
}

long serve_walk_each(struct exchange *x)
{
	const struct gofer_request *request = &x->request;
	TARGET(directory);
	TRY(target_of_request(request, &directory));
	if (!S_ISDIR(directory.status.stx_mode))
		return -ENOTDIR;
	TRY(target_put_attrs(&directory, &x->reply));
	// Elsewhere an open that nobody wants may be costly: some filesystems fetch the whole file.
	bool opens_ahead = target_is_local(&directory);
	target_anchor(request->export, request->path, strlen(request->path), &directory);
	struct gofer_request walk = { GOFER_WALK, request->export, request->flags & GOFER_WALK_OPEN,
				      .path = request->path };
	UNZEROED struct found_paths room;
	struct gofer_spares *spares = &x->reply_spares;
	struct cursor names = request->data;
	for (size_t done = 0; names.left && spares->count < GOFER_SPARES_MAX; done++) {
		TRY(gofer_parse_name(&names, &walk.other));
		struct writer longer = x->reply;
		hostfd opened = HOSTFD_NONE;
		long result = walk_one(walk, &room, &longer, &opened);
		if (result < 0)
			return done ? 0 : result;
		x->reply = longer;
		if (x->reply_fd.raw < 0)
			x->reply_fd = opened;
		else if (opened.raw >= 0)
			spares->fds[spares->count++] = opened;
		if (walk.flags && !opens_ahead)
			break;
	}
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
static long open_directory(uint32_t export, const struct target *directory, hostfd *out)
{
	if (!is_secret(export, directory->status.stx_mode))
		out->raw = (int)TRY(
			HOST(openat(directory->fd.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
	return 0;
}

static long put_entry_of(struct exchange *x, hostfd directory, const struct dirent64 *found,
			 bool has_devices)
{
	if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0 ||
	    spelling_is_kept_absent(&x->request, found->d_name))
		return 0;
	struct gofer_entry entry = { found->d_name, found->d_ino, (uint64_t)found->d_off,
				     found->d_type };
	struct statx status;
	bool may_be_device = has_devices && entry.type == DT_REG;
	bool has_status = (may_be_device || server.exports[x->request.export].public_only) &&
			  status_at(directory, entry.name, &status) == 0;
	if (has_status && is_withheld(x->request.export, status.stx_mode))
		return 0;
	if (has_status && may_be_device)
		entry.type = IFTODT(attrs_of(&status, directory, entry.name).mode);
	struct writer longer = x->reply;
	TRY(gofer_put_entry(&longer, &entry));
	x->reply = longer;
	return 0;
}

// Gives 1 if they did not all fit.
static long put_entries(struct exchange *x, hostfd directory)
{
	if (x->request.number)
		TRY(HOST(lseek(directory.raw, (off_t)x->request.number, SEEK_SET)));
	bool has_devices = export_may_have_devices(x->request.export);
	size_t wanted = x->request.mode ? x->request.mode + (size_t)LIST_MIN : GOFER_LIST_MAX;
	x->reply.capacity = MIN(wanted, (size_t)GOFER_LIST_MAX);
	for (;;) {
		_Alignas(struct dirent64) UNZEROED char batch[LIST_BATCH];
		long len = TRY(HOST(getdents64(directory.raw, batch, MIN(sizeof batch, wanted))));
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

long serve_list(struct exchange *x)
{
	TARGET(directory);
	TRY(target_of_request(&x->request, &directory));
	OWNED_FD opened = HOSTFD_NONE;
	TRY(open_directory(x->request.export, &directory, &opened));
	bool follows = opened.raw >= 0 && x->request.flags & GOFER_LIST_FOLLOW;
	long watch = follows ? notify_follow(x, &directory) : 0;
	if (watch > 0) // all that we say must be from after the watch began
		TRY(target_refresh(&directory));
	TRY(put_le32(&x->reply, (uint32_t)MAX(watch, 0L)));
	TRY(target_put_attrs(&directory, &x->reply));
	return opened.raw < 0 ? 0 : put_entries(x, opened);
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
					.is_noatime = !!(host.f_flags & ST_NOATIME),
					.is_system =
						x->request.export < server.export_count &&
						server.exports[x->request.export].public_only };
	return put_bytes(&x->reply, &figures, sizeof figures);
}

long serve_sync(struct exchange *x)
{
	TARGET(directory);
	TRY(target_of_request(&x->request, &directory));
	OWNED_FD opened = HOSTFD_NONE;
	TRY(open_directory(x->request.export, &directory, &opened));
	return HOST(fsync(opened.raw));
}

long serve_syncfs(struct exchange *x)
{
	TARGET(root);
	TRY(target_of_request(&x->request, &root));
	OWNED_FD opened = HOSTFD_NONE;
	if (S_ISDIR(root.status.stx_mode)) {
		TRY(open_directory(x->request.export, &root, &opened));
		return HOST(syncfs(opened.raw));
	}
	TRY(target_open(&root, O_RDONLY, &opened));
	return HOST(fsync(opened.raw));
}
