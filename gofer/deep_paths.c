#include "gofer/deep_paths.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/mutex.h"

enum { STEP = 32, SEGMENTS_MAX = GOFER_PATH_MAX / 2 / STEP };

// STEP components of the path.
struct segment {
	size_t end; // in `known`, after the slash
	hostfd last;
	size_t watch_count;
	int watches[STEP];
};

static struct mutex lock = MUTEX_INIT(RANK_GOFER); // covers the rest
static hostfd moves = { -1 };			   // an inotify instance
static uint32_t known_export;
static char known[GOFER_PATH_MAX];
static struct segment segments[SEGMENTS_MAX];
static size_t segment_count;
static bool was_used;

static void pop_locked(void)
{
	struct segment *segment = &segments[--segment_count];
	hostfd_close(&segment->last);
	while (segment->watch_count)
		inotify_rm_watch(moves.raw, segment->watches[--segment->watch_count]);
}

static void forget_locked(void)
{
	while (segment_count)
		pop_locked();
}

void deep_paths_forget(void)
{
	GUARD(&lock);
	forget_locked();
}

void deep_paths_sweep(void)
{
	GUARD(&lock);
	if (!was_used)
		forget_locked();
	was_used = false;
}

static bool has_any_moved_locked(void)
{
	bool has_moved = false;
	UNZEROED struct inotify_event events[STEP]; // none has a name
	long len;
	while ((len = HOST(read(moves.raw, events, sizeof events))) > 0)
		for (size_t i = 0; i < (size_t)len / sizeof events[0]; i++)
			has_moved |= events[i].mask != IN_IGNORED;
	return has_moved || len != -EAGAIN;
}

// Moves `at` into `name`, which must still be there once it is watched.
static long watch_child_locked(struct segment *segment, struct target *at, const char *name)
{
	TARGET(child);
	TRY(target_of_child(at, name, &child));
	if (!target_is_local(&child))
		return -EOPNOTSUPP;
	long watch = TRY(HOST(inotify_add_watch(moves.raw, link_to(child.fd).path,
						IN_MOVE_SELF | IN_ONLYDIR | IN_MASK_CREATE)));
	segment->watches[segment->watch_count++] = (int)watch;
	struct statx now;
	TRY(status_at(at->fd, name, &now));
	// A mount point can be moved too, but no watch on the mount's root hears of that.
	if (now.stx_ino != child.status.stx_ino || now.stx_mnt_id != at->status.stx_mnt_id ||
	    now.stx_dev_minor != child.status.stx_dev_minor)
		return -ESTALE;
	SWAP(*at, child);
	return 0;
}

// Adds the STEP components of `known` that begin at `start`.
static long push_locked(size_t start)
{
	TARGET(at);
	at.fd = segment_count ? segments[segment_count - 1].last : server.roots[known_export];
	at.borrowed = true;
	struct segment *segment = &segments[segment_count++];
	*segment = (struct segment){ start, HOSTFD_NONE };
	TRY(target_refresh(&at));
	for (int i = 0; i < STEP; i++) {
		char name[ABI_NAME_MAX + 1];
		size_t len = strcspn(known + segment->end, "/");
		if (len >= sizeof name)
			return -ENAMETOOLONG;
		*(char *)mempcpy(name, known + segment->end, len) = '\0';
		TRY(watch_child_locked(segment, &at, name));
		segment->end += len + 1;
	}
	segment->last = hostfd_move(&at.fd);
	return 0;
}

// Whether a component follows the next STEP.
static bool has_whole_step(const char *path, size_t len)
{
	int slashes = 0;
	for (size_t i = 0; i < len && slashes < STEP; i++)
		slashes += path[i] == '/';
	return slashes == STEP;
}

static size_t end_locked(size_t count)
{
	return count ? segments[count - 1].end : 0;
}

static size_t segments_shared_locked(uint32_t export, const char *path, size_t len)
{
	size_t count = 0;
	for (; export == known_export && count < segment_count; count++) {
		size_t start = end_locked(count), end = segments[count].end;
		if (end >= len || memcmp(path + start, known + start, end - start) != 0)
			break;
	}
	return count;
}

size_t deep_path_start(uint32_t export, const char *path, size_t len, hostfd *out)
{
	if (len < 2 * STEP || !has_whole_step(path, len))
		return 0;
	GUARD(&lock);
	was_used = true;
	if (moves.raw < 0 && (moves.raw = (int)MAX(notify_spare_instance(), -1L)) < 0)
		return 0;
	if (has_any_moved_locked())
		forget_locked();
	size_t count = segments_shared_locked(export, path, len), start = end_locked(count);
	if (has_whole_step(path + start, len - start)) {
		while (segment_count > count)
			pop_locked();
		known_export = export;
		*(char *)mempcpy(known + start, path + start, len - start) = '\0';
		if (push_locked(start) < 0)
			pop_locked();
		count = segment_count;
	}
	long fd = count ? fcntl(segments[count - 1].last.raw, F_DUPFD_CLOEXEC, 0) : -1;
	if (fd < 0)
		return 0;
	out->raw = (int)fd;
	return end_locked(count);
}
