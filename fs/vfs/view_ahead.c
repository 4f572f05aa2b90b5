// Adding to a name view what has not been asked for yet.
//
// A search along a path asks each directory for other names every time, a scan asks for each name
// once, and what is known of the host's files holds only for an epoch. None of these gains from
// what was asked before. So:
//
// - A directory with a few misses gets its listing, which answers every miss.
// - In a scan of attributes, the names that follow in the listing get theirs.
// - The use of a file adds those that were used after it last time, and in a scan an open adds
//   those that follow in the listing. Each takes from a credit, which grows with the files that the
//   stub uses alone.
#include "base/text.h"
#include "fs/vfs/view_internal.h"

enum {
	BYTES_PER_NAME = 32, // of a directory's size or its listing, to guess their length
	// How many cost as much to add as one crossing.
	NAMES_PER_CROSSING = 256,
	STATUSES_PER_CROSSING = 8,
	USES_PER_CROSSING = 2,

	SCAN_STREAK = 8,
	STATUS_STREAK = 3,
	STATUSES_AHEAD_MAX = 256,
	USES_AHEAD_MAX = 32,
};

static size_t likely_length_locked(const struct shown *dir)
{
	size_t size = dir->entry->data.size ?: (size_t)READ_ONCE(dir->own.inode->attr.size);
	return size / BYTES_PER_NAME;
}

static bool count_miss(const struct lesson *lesson, view_ref ref)
{
	GUARD(&views_lock);
	struct shown *dir = shown_of(lesson->view, ref);
	if (!dir || dir->is_too_long ||
	    ++dir->misses < (2 + likely_length_locked(dir) / NAMES_PER_CROSSING) << dir->backoff)
		return false;
	dir->misses = 0;
	return true;
}

void view_after_miss(const struct lesson *lesson, view_ref dir)
{
	if (count_miss(lesson, dir))
		IGNORE(view_add_listing(lesson, dir));
}

// `names` each have their NUL.
static void add_each(const struct lesson *lesson, view_ref dir, const struct text *names,
		     long (*add)(const struct lesson *lesson, view_ref ref))
{
	for (size_t at = 0; !names->failed && at < names->len; at += strlen(names->data + at) + 1) {
		struct view_name name = { names->data + at, strlen(names->data + at) };
		view_ref ref;
		if (view_add_entry(lesson, dir, name, &ref) == 0)
			IGNORE(add(lesson, ref));
		if (lesson->view->expires && host_epoch_was_ended(lesson->epoch))
			return;
	}
}

// Gives how many to add ahead.
static size_t count_status(const struct lesson *lesson, view_ref ref)
{
	unsigned streak = ++lesson->question->habits->streak;
	GUARD(&views_lock);
	struct shown *dir = shown_of(lesson->view, ref);
	if (!dir || dir->is_too_long)
		return 0;
	// A few names that are asked for again in each epoch, as in /usr/bin, make no scan.
	if (dir->statuses_epoch != lesson->epoch)
		dir->statuses = 0;
	dir->statuses_epoch = lesson->epoch;
	// Whoever lists a directory and then asks about a name tends to ask about more.
	size_t earned = ++dir->statuses * (size_t)STATUSES_PER_CROSSING * (dir->was_listed ? 4 : 1);
	// A scan of a tree goes on in each directory. But a shell that searches its path has long
	// streaks too, and a wrong guess costs most in a long directory.
	size_t length = likely_length_locked(dir);
	if (streak >= SCAN_STREAK && (dir->was_listed || length <= STATUSES_AHEAD_MAX))
		earned = MAX(earned, (size_t)streak * STATUSES_PER_CROSSING);
	earned >>= dir->entry->data.at ? 0 : dir->backoff;
	if (earned < MIN(length, (size_t)STATUSES_AHEAD_MAX))
		return 0;
	dir->statuses = 0;
	return MIN(earned, (size_t)STATUSES_AHEAD_MAX);
}

static bool lacks_status(const struct lesson *lesson, const struct shown *last,
			 const struct view_entry *entry, mode_t type)
{
	return !entry || MIN(entry->until, entry->status.until) < lesson->epoch;
}

void view_after_status(const struct lesson *lesson, view_ref dir, view_ref last)
{
	size_t count = count_status(lesson, dir);
	if (!count || view_add_listing(lesson, dir) < 0)
		return;
	TEXT(names, lesson->view->account);
	view_next_names(lesson, last, count, lacks_status, &names);
	add_each(lesson, dir, &names, view_add_status);
}

void view_count_uses(struct view_habits *habits, uint64_t count)
{
	habits->credit = (unsigned)MIN(habits->credit + MIN(count, (uint64_t)USES_AHEAD_MAX) *
								USES_PER_CROSSING,
				       (uint64_t)USES_AHEAD_MAX);
}

static bool is_openable(const struct lesson *lesson, const struct view_entry *entry)
{
	return entry->flags & VIEW_OPENABLE &&
	       MIN(entry->until, MIN(entry->status.until, entry->data.until)) >= lesson->epoch;
}

static long open_ahead(const struct lesson *lesson, view_ref ref)
{
	unsigned *credit = &lesson->question->habits->credit;
	*credit -= *credit > 0;
	return view_add_opening(lesson, ref);
}

// An entry that was used after another last time.
struct successor {
	view_ref ref, dir;
	bool was_opened, is_ready;
	size_t name_len;
	char name[ABI_NAME_MAX];
};

static bool find_successor(const struct lesson *lesson, view_ref ref, struct successor *out)
{
	GUARD(&views_lock);
	const struct shown *shown = shown_of(lesson->view, ref);
	const struct shown *next = shown ? shown_of(lesson->view, shown->next_used) : NULL;
	if (!next || !next->parent)
		return false;
	const struct view_entry *entry = next->entry;
	out->ref = shown_ref(next);
	out->dir = shown_ref(next->parent);
	// A scan of attributes, as by git or make, passes many files that were once opened.
	out->was_opened = next->was_opened && lesson->question->habits->streak < STATUS_STREAK;
	out->is_ready = out->was_opened ? is_openable(lesson, entry) || next->is_too_long
					: !lacks_status(lesson, NULL, entry, 0);
	out->name_len = entry->name_len;
	memcpy(out->name, view_at(lesson->view->header, entry->name), out->name_len);
	return true;
}

static void add_successors(const struct lesson *lesson, view_ref ref)
{
	unsigned *credit = &lesson->question->habits->credit;
	struct lesson ahead = *lesson;
	struct successor next;
	for (int i = 0; i < USES_AHEAD_MAX && *credit && find_successor(lesson, ref, &next); i++) {
		ref = next.ref;
		if (next.is_ready)
			continue;
		--*credit;
		ahead.open_flags = next.was_opened ? O_RDONLY : -1;
		struct view_name name = { next.name, next.name_len };
		if (view_add_entry(&ahead, next.dir, name, &ref) == 0)
			IGNORE((next.was_opened ? view_add_opening : view_add_status)(&ahead, ref));
	}
}

// A search opens files, and a walk of a tree only directories.
static bool is_unopened_peer(const struct lesson *lesson, const struct shown *last,
			     const struct view_entry *entry, mode_t type)
{
	return type == view_type(last->entry) &&
	       (!entry || (entry != last->entry && !is_openable(lesson, entry)));
}

// A directory is listed next, but a file may never be opened again.
static bool count_open_locked(const struct lesson *lesson, struct shown *shown)
{
	const struct view_entry *entry = shown->entry;
	bool is_dir = view_type(entry) == S_IFDIR;
	unsigned patience = is_dir ? 1 : 2;
	shown->was_opened = true;
	if (++shown->opens < patience << shown->backoff || shown->is_too_long ||
	    is_openable(lesson, entry) || (is_dir && !(lesson->question->open_flags & O_DIRECTORY)))
		return false;
	if (shown->backoff)
		shown->opens = 0;
	return true;
}

// What a use of one entry calls for.
struct calls_for {
	bool opening, peers;
};

static struct calls_for count_use(const struct lesson *lesson, view_ref ref)
{
	struct view_habits *habits = lesson->question->habits;
	GUARD(&views_lock);
	struct shown *shown = shown_of(lesson->view, ref);
	struct shown *last = shown_of(lesson->view, habits->last_used);
	if (shown && last && last != shown)
		last->next_used = ref;
	habits->last_used = ref;
	if (!shown || lesson->question->asks != ASKS_OPEN)
		return (struct calls_for){ 0 };
	bool is_listed = shown->parent && shown->parent->was_listed;
	habits->open_streak = is_listed ? habits->open_streak + 1 : 0;
	return (struct calls_for){ count_open_locked(lesson, shown),
				   habits->open_streak >= SCAN_STREAK };
}

void view_after_use(const struct lesson *lesson, view_ref dir, view_ref used)
{
	struct calls_for calls_for = count_use(lesson, used);
	if (calls_for.opening)
		IGNORE(view_add_opening(lesson, used));
	view_count_uses(lesson->question->habits, 1);
	add_successors(lesson, used);
	if (!calls_for.peers)
		return;
	struct lesson ahead = *lesson;
	ahead.open_flags = O_RDONLY;
	TEXT(names, lesson->view->account);
	view_next_names(lesson, used, lesson->question->habits->credit, is_unopened_peer, &names);
	add_each(&ahead, dir, &names, open_ahead);
}
