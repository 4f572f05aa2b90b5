// The syscalls that a stub answers from the name view (base/name_view.h).
//
// Each notes the view's sequence, finds its answer, and gives it only if the sequence still holds.
// Any failure but a name that is missing, or is no directory, is left to the Sentry.

#include <fcntl.h>
#include <unistd.h>

#include "base/name_view.h"
#include "platform/stub/stub.h"

static const struct view_header *const view = (const struct view_header *)STUB_VIEW;

struct reading {
	uint64_t sequence;
	int64_t epoch;
	uint8_t unusable;
};

static bool reading_begin(const struct stub_thread *t, struct reading *out)
{
	if (!t->slot->answers.has_view || t->slot->answers.has_slept)
		return false;
	*out = (struct reading){ view_read_begin(view), view->epoch, view->unusable };
	return true;
}

static long reading_end(const struct reading *reading, long result)
{
	return view_read_is_good(view, reading->sequence) ? result : CROSS;
}

static const struct view_entry *working_directory(const struct stub_thread *t)
{
	const struct answers *answers = &t->slot->answers;
	return answers->cwd_generation == view->cwd_generation ? view_entry_of(view, answers->cwd)
							       : NULL;
}

static const struct view_entry *start_of(struct stub_thread *t, int dirfd, const char *text)
{
	struct descriptor_ref dir;
	if (*text == '/')
		return view->root ? view_at(view, view->root) : NULL;
	if (dirfd == AT_FDCWD)
		return working_directory(t);
	return descriptor_find(t, (uint32_t)dirfd, &dir) ? view_entry_of(view, dir.view) : NULL;
}

// Tells the Sentry that what it has published ahead is of use, and in which order.
static void note_use(struct stub_thread *t, view_ref ref)
{
	struct answers *answers = &t->slot->answers;
	answers->uses += answers->last_used != ref;
	answers->last_used = ref;
}

// A path, and where it has led.
struct search {
	struct reading reading;
	const struct view_entry *found;
	view_ref ref;
};

// Gives 0, CROSS, or an error that is final.
static long search(struct stub_thread *t, uint64_t dirfd, uint64_t path, bool follows,
		   struct search *out)
{
	struct view_walk walk;
	walk.rest = walk.text + VIEW_LINK_ROOM;
	if (!reading_begin(t, &out->reading) || !is_guest_range(path, VIEW_PATH_MAX))
		return CROSS;
	long size = guarded_string(walk.rest, (const void *)path, VIEW_PATH_MAX);
	if (size < 2 || walk.rest[size - 1] || !(walk.at = start_of(t, (int)dirfd, walk.rest)))
		return CROSS;
	walk.view = view;
	walk.epoch = out->reading.epoch;
	walk.unusable = out->reading.unusable;
	walk.follows = follows;
	walk.links = 0;
	long result = view_walk(&walk);
	out->found = walk.at;
	out->ref = view_ref_of(view, walk.at);
	return result == VIEW_FOUND ? 0 : result < 0 ? reading_end(&out->reading, result) : CROSS;
}

static long fetch_status(const struct reading *reading, const struct view_entry *entry,
			 struct file_status *out)
{
	if (!entry || entry->flags & reading->unusable || entry->status.until < reading->epoch)
		return CROSS;
	*out = *(const struct file_status *)view_at(view, entry->status.at);
	return reading_end(reading, 0);
}

static long search_status(struct stub_thread *t, const uint64_t *a, uint64_t flags,
			  struct file_status *out)
{
	struct search at;
	if ((uint32_t)flags & ~(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH))
		return CROSS;
	TRY(search(t, a[0], a[1], !(flags & AT_SYMLINK_NOFOLLOW), &at));
	TRY(fetch_status(&at.reading, at.found, out));
	if (S_ISREG(out->stat.st_mode))
		note_use(t, at.ref);
	return 0;
}

long answer_fstatat(struct stub_thread *t, const uint64_t *a)
{
	struct file_status status;
	TRY(search_status(t, a, a[3], &status));
	return copy_to_guest(a[2], &status.stat, sizeof status.stat);
}

long answer_statx(struct stub_thread *t, const uint64_t *a)
{
	struct file_status status;
	if (a[3] & STATX__RESERVED || a[2] & AT_STATX_FORCE_SYNC)
		return CROSS;
	TRY(search_status(t, a, a[2] & ~(uint64_t)AT_STATX_DONT_SYNC, &status));
	struct statx extended = statx_of(&status, (unsigned)a[3]);
	return copy_to_guest(a[4], &extended, sizeof extended);
}

long answer_faccessat(struct stub_thread *t, const uint64_t *a)
{
	uint32_t access = (uint32_t)a[2], flags = (uint32_t)a[3];
	struct search at;
	if (access & ~(R_OK | W_OK | X_OK) || flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW) ||
	    !t->slot->answers.has_view || (view->real_ids_differ && !(flags & AT_EACCESS)))
		return CROSS;
	TRY(search(t, a[0], a[1], !(flags & AT_SYMLINK_NOFOLLOW), &at));
	return at.found->rights >> access & 1 ? reading_end(&at.reading, 0) : CROSS;
}

// Gives `len`. After CROSS the guest's buffer may hold other bytes of the view.
static long copy_part(const struct reading *reading, uint64_t address, const char *from, size_t len)
{
	if (len > VIEW_BLOCK_MAX || reading_end(reading, 0) < 0)
		return CROSS;
	TRY(copy_to_guest(address, from, len));
	return reading_end(reading, (long)len);
}

long answer_readlinkat(struct stub_thread *t, const uint64_t *a)
{
	struct search at;
	if ((int)a[3] <= 0)
		return CROSS;
	TRY(search(t, a[0], a[1], false, &at));
	if (view_type(at.found) != S_IFLNK)
		return reading_end(&at.reading, -EINVAL);
	struct view_part target = at.found->data;
	return target.at ? copy_part(&at.reading, a[2], view_at(view, target.at),
				     MIN(target.size, (uint32_t)a[3]))
			 : CROSS;
}

long answer_getcwd(struct stub_thread *t, const uint64_t *a)
{
	struct reading reading;
	char text[VIEW_PATH_MAX], *end = text + sizeof text, *start = end;
	const struct view_entry *at = reading_begin(t, &reading) ? working_directory(t) : NULL;
	*--start = '\0';
	for (; at && at->parent; at = view_at(view, at->parent)) {
		uint8_t len = at->name_len;
		if (at->until < reading.epoch || at->flags & reading.unusable ||
		    len >= start - text)
			return CROSS;
		guarded_copy(start -= len, view_at(view, at->name), len);
		*--start = '/';
	}
	if (!*start)
		*--start = '/';
	if (!at || (uint64_t)(end - start) > a[1] || reading_end(&reading, 0) < 0)
		return CROSS;
	TRY(copy_to_guest(a[0], start, (size_t)(end - start)));
	return end - start;
}

static bool is_openable(const struct reading *reading, const struct view_entry *entry)
{
	return entry && (entry->flags & (VIEW_OPENABLE | reading->unusable)) == VIEW_OPENABLE &&
	       entry->data.until >= reading->epoch;
}

long answer_openat(struct stub_thread *t, const uint64_t *a)
{
	int flags = (int)a[2];
	struct search at;
	if (flags & (O_CREAT | (O_TMPFILE & ~O_DIRECTORY)))
		return CROSS;
	long result = search(t, a[0], a[1], !(flags & O_NOFOLLOW), &at);
	if (result < 0) // a full table comes before any error of the path's
		return result != CROSS && descriptor_is_free(t) ? result : CROSS;
	bool is_directory = view_type(at.found) == S_IFDIR;
	if (!is_openable(&at.reading, at.found) || (flags & O_DIRECTORY && !is_directory) ||
	    reading_end(&at.reading, 0) < 0)
		return CROSS;
	long fd = TRY(descriptor_open(t, at.ref, flags, is_directory));
	// The Sentry revokes and then looks for descriptors, so one of us sees the other.
	if (reading_end(&at.reading, 0) < 0 && descriptor_abandon(t, (int)fd))
		return CROSS;
	note_use(t, at.ref);
	return fd;
}

// Only a whole listing, since a position in one means nothing in the next.
long answer_getdents64(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref dir;
	struct reading reading;
	if (!reading_begin(t, &reading) || !descriptor_find(t, a[0], &dir) || !dir.has_position)
		return CROSS;
	const struct view_entry *entry = view_entry_of(view, dir.view);
	if (!is_openable(&reading, entry) || view_type(entry) != S_IFDIR)
		return CROSS;
	if (dir.position)
		return dir.position & VIEW_LISTED_TO_END ? reading_end(&reading, 0) : CROSS;
	uint32_t at = entry->data.at;
	struct view_listing listing = *(const struct view_listing *)view_at(view, at);
	if (listing.records_size > (uint32_t)a[2])
		return CROSS;
	long size = TRY(copy_part(&reading, a[1], (const char *)view_at(view, at) + sizeof listing,
				  listing.records_size));
	return descriptor_move(&dir, listing.end | VIEW_LISTED_TO_END) ? size : CROSS;
}

long view_status(struct stub_thread *t, uint64_t ref, struct file_status *out)
{
	struct reading reading;
	return reading_begin(t, &reading) ? fetch_status(&reading, view_entry_of(view, ref), out)
					  : CROSS;
}

long view_read(struct stub_thread *t, uint64_t ref, uint64_t address, uint64_t len,
	       uint64_t position)
{
	struct reading reading;
	const struct view_entry *entry =
		reading_begin(t, &reading) ? view_entry_of(view, ref) : NULL;
	if (!is_openable(&reading, entry) || view_type(entry) != S_IFREG)
		return CROSS;
	struct view_part data = entry->data;
	uint64_t left = data.size - MIN(position, (uint64_t)data.size);
	if (len > left && !(entry->flags & VIEW_WHOLE))
		return CROSS;
	return copy_part(&reading, address,
			 (const char *)view_at(view, data.at) + (data.size - left), MIN(len, left));
}
