// Adding to a name view what has not been asked for yet.
//
// A search along a path asks each directory for other names every time, a scan asks for each name
// once, and the contents of the host's files hold only for an epoch. None of these gains from what
// was asked before. So:
//
// - A directory with a few misses gets its listing, which answers every miss.
// - In a scan of attributes, the names that follow in the listing get theirs.
// - An open makes more files openable: those that followed it last time, or in the listing.
//   Each takes from a credit, which grows with the opens that the stub then makes alone.
#include "base/text.h"
#include "fs/vfs/view_internal.h"

enum {
	BYTES_PER_NAME = 32, // of a directory's size or its listing, to guess their length
	// How many cost as much to add as one crossing.
	NAMES_PER_CROSSING = 256,
	STATUSES_PER_CROSSING = 8,
	OPENS_PER_CROSSING = 2,

	SCAN_STREAK = 8,
	STATUSES_AHEAD_MAX = 256,
	OPENS_AHEAD_MAX = 32,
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
	// Whoever lists a directory and then asks about a name tends to ask about more.
	size_t earned = ++dir->statuses * (size_t)STATUSES_PER_CROSSING * (dir->was_listed ? 4 : 1);
	if (streak >= SCAN_STREAK)
		earned = MAX(earned, (size_t)streak * STATUSES_PER_CROSSING);
	earned >>= dir->entry->data.at ? 0 : dir->backoff;
	if (earned < MIN(likely_length_locked(dir), (size_t)STATUSES_AHEAD_MAX))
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

void view_count_opens(struct view_habits *habits, uint64_t count)
{
	habits->credit = (unsigned)MIN(habits->credit + MIN(count, (uint64_t)OPENS_AHEAD_MAX) *
								OPENS_PER_CROSSING,
				       (uint64_t)OPENS_AHEAD_MAX);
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

// An entry that followed another last time.
struct successor {
	view_ref ref, dir;
	bool is_openable;
	size_t name_len;
	char name[ABI_NAME_MAX];
};

static bool find_successor(const struct lesson *lesson, view_ref ref, struct successor *out)
{
	GUARD(&views_lock);
	const struct shown *shown = shown_of(lesson->view, ref);
	const struct shown *next = shown ? shown_of(lesson->view, shown->next_opened) : NULL;
	if (!next || !next->parent)
		return false;
	out->ref = shown_ref(next);
	out->dir = shown_ref(next->parent);
	out->is_openable = is_openable(lesson, next->entry) || next->is_too_long;
	out->name_len = next->entry->name_len;
	memcpy(out->name, view_at(lesson->view->header, next->entry->name), out->name_len);
	return true;
}

static void open_successors(const struct lesson *lesson, view_ref ref)
{
	struct successor next;
	for (int i = 0; i < OPENS_AHEAD_MAX && lesson->question->habits->credit &&
			find_successor(lesson, ref, &next);
	     i++) {
		ref = next.ref;
		if (!next.is_openable &&
		    view_add_entry(lesson, next.dir, (struct view_name){ next.name, next.name_len },
				   &ref) == 0)
			IGNORE(open_ahead(lesson, ref));
	}
}

// A search opens files, and a walk of a tree only directories.
static bool is_unopened_peer(const struct lesson *lesson, const struct shown *last,
			     const struct view_entry *entry, mode_t type)
{
	return type == view_type(last->entry) &&
	       (!entry || (entry != last->entry && !is_openable(lesson, entry)));
}

// What an open of one entry calls for.
struct opening {
	bool is_worth_adding, has_listed_dir;
};

static struct opening count_open(const struct lesson *lesson, view_ref ref)
{
	struct view_habits *habits = lesson->question->habits;
	GUARD(&views_lock);
	struct shown *shown = shown_of(lesson->view, ref);
	struct shown *last = shown_of(lesson->view, habits->last_opened);
	if (!shown)
		return (struct opening){ 0 };
	if (last && last != shown)
		last->next_opened = ref;
	habits->last_opened = ref;
	// A directory is listed next, but a file may never be opened again.
	bool is_dir = view_type(shown->entry) == S_IFDIR;
	bool is_worth_adding = ++shown->opens >= (is_dir ? 1U : 2U) << shown->backoff &&
			       !shown->is_too_long && !is_openable(lesson, shown->entry) &&
			       (!is_dir || lesson->question->open_flags & O_DIRECTORY);
	if (is_worth_adding && shown->backoff)
		shown->opens = 0;
	return (struct opening){ is_worth_adding, shown->parent && shown->parent->was_listed };
}

void view_after_open(const struct lesson *lesson, view_ref dir, view_ref opened)
{
	struct opening opening = count_open(lesson, opened);
	if (opening.is_worth_adding)
		IGNORE(view_add_opening(lesson, opened));
	view_count_opens(lesson->question->habits, 1);
	struct lesson ahead = *lesson;
	ahead.open_flags = O_RDONLY;
	open_successors(&ahead, opened);
	if (!opening.has_listed_dir)
		return;
	TEXT(names, lesson->view->account);
	view_next_names(lesson, opened, lesson->question->habits->credit, is_unopened_peer, &names);
	add_each(&ahead, dir, &names, open_ahead);
}
