#include "gofer/handles.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/mutex.h"
#include "gofer/deep_paths.h"
#include "gofer/overmounts.h"

enum { KEPT_MAX = 4096, SHARE_OF_LIMIT = 4 };
// How often the host may move a directory again while we look for it.
enum { FIND_ATTEMPTS = 16 };
enum { SWEPT_AT_ONCE = 128 };
#define SWEEP_INTERVAL SECOND
#define HURRIED_SWEEP_INTERVAL (40 * MILLISECOND)

struct kept {
	struct ref ref;
	uint64_t handle;
	uint32_t export;
	hostfd fd;

	// Under `lock`.
	struct hash_node hash_node;
	struct list_node use_node, sweep_node;
};

static struct mutex lock = MUTEX_INIT(RANK_LEAF);
static struct hash_table table;
static struct list by_use, by_sweep; // the longest ago first
static size_t kept_max;
static _Atomic uint32_t is_hurried;

static void kept_put(struct kept *kept)
{
	if (!ref_put(&kept->ref))
		return;
	hostfd_close(&kept->fd);
	mem_free(kept);
}
DEFINE_OWNED(kept)

void handles_set_up(void)
{
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		return;
	kept_max = MIN(files.rlim_cur / SHARE_OF_LIMIT, (rlim_t)KEPT_MAX);
	// Once there are threads, each growth of the descriptor table takes milliseconds.
	OWNED_FD highest = { fcntl(server.roots[0].raw, F_DUPFD_CLOEXEC, (int)kept_max) };
}

// A new file may get the number of a removed one, so its time of birth counts too. That is
// left out where it can change, as when overlayfs copies a file up.
uint64_t handle_of(const struct statx *status, hostfd at, const char *name)
{
	uint64_t identity[5] = { status->stx_dev_major, status->stx_dev_minor, status->stx_ino };
	if (is_local_filesystem(filesystem_type(status, at, name))) {
		identity[3] = (uint64_t)status->stx_btime.tv_sec;
		identity[4] = status->stx_btime.tv_nsec;
	}
	return hash_bytes(identity, sizeof identity, 0) ?: 1;
}

static struct kept *use_locked(uint32_t export, uint64_t handle)
{
	HASH_FOR_EACH(kept, &table, handle, struct kept, hash_node) {
		if (kept->export == export) {
			list_remove(&by_use, &kept->use_node);
			list_append(&by_use, &kept->use_node);
			return kept;
		}
	}
	return NULL;
}

static struct kept *kept_get(uint32_t export, uint64_t handle)
{
	GUARD(&lock);
	struct kept *kept = use_locked(export, handle);
	if (kept)
		ref_get(&kept->ref);
	return kept;
}

// Gives the table's reference, to be dropped outside the lock: a close can stall.
static struct kept *take_out_locked(struct kept *kept)
{
	if (!kept || !kept->use_node.linked)
		return NULL;
	hash_remove(&table, &kept->hash_node);
	list_remove(&by_use, &kept->use_node);
	list_remove(&by_sweep, &kept->sweep_node);
	return kept;
}

static struct kept *next_to_sweep(size_t swept)
{
	GUARD(&lock);
	if (swept >= MIN(table.count, (size_t)SWEPT_AT_ONCE))
		return NULL;
	struct kept *kept = LIST_FIRST_ITEM(&by_sweep, struct kept, sweep_node);
	list_remove(&by_sweep, &kept->sweep_node);
	list_append(&by_sweep, &kept->sweep_node);
	ref_get(&kept->ref);
	return kept;
}

static void drop_if_removed(struct kept *kept)
{
	struct statx status;
	if (statx(kept->fd.raw, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &status) < 0 ||
	    status.stx_nlink)
		return;
	OWNED(kept) removed = NULL;
	GUARD(&lock);
	removed = take_out_locked(kept);
}

// Lets go of directories that the host has removed, for the sake of those who watch them.
static void *sweep(void *unused)
{
	for (;;) {
		uint32_t hurries = is_hurried;
		host_futex_wait(&is_hurried, hurries,
				deadline_after(hurries ? HURRIED_SWEEP_INTERVAL : SWEEP_INTERVAL),
				false);
		struct kept *kept;
		for (size_t swept = 0; (kept = next_to_sweep(swept)); swept++) {
			drop_if_removed(kept);
			kept_put(kept);
		}
		deep_paths_sweep();
	}
	return NULL;
}

void handles_hurry(void)
{
	if (!atomic_exchange(&is_hurried, 1))
		host_futex_wake(&is_hurried, false);
}

static void insert(struct kept *fresh)
{
	OWNED(kept) evicted = NULL;
	GUARD(&lock);
	if (use_locked(fresh->export, fresh->handle))
		return;
	ref_get(&fresh->ref);
	hash_insert(&table, &fresh->hash_node, fresh->handle);
	list_append(&by_use, &fresh->use_node);
	list_prepend(&by_sweep, &fresh->sweep_node);
	if (table.count > kept_max)
		evicted = take_out_locked(LIST_FIRST_ITEM(&by_use, struct kept, use_node));
}

// A descriptor there would keep the host from unmounting it.
static bool is_in_propagated_mount(uint32_t export, const struct statx *status)
{
	struct statx top;
	return server.exports[export].is_slave && status_at(server.roots[export], "", &top) == 0 &&
	       top.stx_mnt_id != status->stx_mnt_id;
}

// If `name` has changed since `status`, the wrong directory is kept, and handles_find rejects it.
void handle_keep(uint32_t export, const struct statx *status, hostfd at, const char *name)
{
	static atomic_bool is_swept;
	uint64_t handle = kept_max && S_ISDIR(status->stx_mode) ? handle_of(status, at, name) : 0;
	if (!handle || export >= server.export_count ||
	    (!*name && at.raw == server.roots[export].raw) ||
	    is_in_propagated_mount(export, status))
		return;
	OWNED(kept) kept = kept_get(export, handle);
	if (kept || !(kept = NEW(&kernel_account, struct kept)))
		return;
	long fd = *name ? open_beneath(at, name) : fcntl(at.raw, F_DUPFD_CLOEXEC, 0);
	*kept = (struct kept){ .handle = handle, export, { (int)MAX(fd, -1L) } };
	ref_init(&kept->ref);
	if (fd < 0)
		return;
	insert(kept);
	if (!atomic_exchange(&is_swept, true))
		is_swept = host_thread_start(sweep, NULL) == 0;
}

static bool drop_one(uint64_t handle)
{
	OWNED(kept) dropped = NULL;
	GUARD(&lock);
	dropped = take_out_locked(ITEM_OF(hash_first(&table, handle), struct kept, hash_node));
	return dropped;
}

void handle_forget(uint64_t handle)
{
	while (handle && drop_one(handle))
		continue;
}

// Where in the export the host has the directory now. For one that has left, the host says "/".
static long ask_path(uint32_t export, uint64_t handle, char out[static GOFER_PATH_MAX])
{
	OWNED(kept) kept = kept_get(export, handle);
	char top[ABI_PATH_MAX], path[ABI_PATH_MAX];
	if (!kept || own_path_of(server.roots[export], top) < 0 || own_path_of(kept->fd, path) < 0)
		return -ENOENT;
	const char *place = place_within(path, top);
	if (!place || !gofer_path_is_valid(place))
		return -ENOENT;
	return stpcpy(out, place) - out;
}

static long anchor_if_same(uint32_t export, uint64_t handle, const char *path, size_t len)
{
	TARGET(directory);
	long result = target_of_path(export, path, len, &directory);
	if (result == -ENOTDIR || result == -ELOOP ||
	    (result == 0 && handle_of(&directory.status, directory.fd, "") != handle))
		return -ENOENT;
	TRY(result);
	if (!S_ISDIR(directory.status.stx_mode))
		return -ENOTDIR;
	handle_keep(export, &directory.status, directory.fd, "");
	target_anchor(export, path, len, &directory);
	return 0;
}

static long find(uint32_t export, struct gofer_handle handle, const char **path,
		 char room[static GOFER_PATH_MAX])
{
	if (!handle.value)
		return 0;
	if (!handle.len || handle.len > strlen(*path) || !gofer_path_is_valid(*path))
		return -EINVAL;
	const char *rest = *path + handle.len;
	if (*rest && *rest != '/')
		return -EINVAL;
	long result = anchor_if_same(export, handle.value, *path, handle.len);
	for (int i = 0; (result == -ENOENT || result == -EACCES) && i < FIND_ATTEMPTS; i++) {
		long len = ask_path(export, handle.value, room);
		if (len < 0)
			break;
		if ((size_t)len + strlen(rest) >= GOFER_PATH_MAX)
			return -ENAMETOOLONG;
		stpcpy(room + len, rest);
		*path = room;
		result = anchor_if_same(export, handle.value, room, (size_t)len);
	}
	return result;
}

long handles_find(struct gofer_request *request, struct found_paths *room)
{
	TRY(find(request->export, request->handle, &request->path, room->path));
	return find(request->export, request->other_handle, &request->other, room->other);
}
