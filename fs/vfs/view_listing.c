// The listings in a name view, which serve getdents64 and tell which names are missing.
#include <dirent.h>

#include "base/text.h"
#include "fs/vfs/view_internal.h"

enum { RECORDS_MAX = VIEW_BLOCK_MAX / 2 };

struct listing_sink {
	struct dir_sink sink;
	struct text block; // a struct view_listing and its records
	uint32_t count;
	bool is_too_long;
};

static bool take_record(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
			off_t next)
{
	struct listing_sink *listing = container_of(sink, struct listing_sink, sink);
	struct dirent64 record;
	text_append(&listing->block, &record, dirent_fill(&record, name, ino, type, next));
	listing->count++;
	listing->is_too_long = listing->block.len > RECORDS_MAX;
	return !listing->is_too_long;
}

static const struct dirent64 *record_at(const struct view_listing *listing, size_t offset)
{
	return (const struct dirent64 *)((const char *)(listing + 1) + offset);
}

static struct view_name name_of(const struct dirent64 *record)
{
	return (struct view_name){ record->d_name, strlen(record->d_name) };
}

static bool is_dots(const struct dirent64 *record)
{
	return strcmp(record->d_name, ".") == 0 || strcmp(record->d_name, "..") == 0;
}

// False if the table cannot tell every miss.
static bool fill_slots(const struct view_header *header, struct view_listing *listing)
{
	for (size_t at = 0; at < listing->records_size; at += record_at(listing, at)->d_reclen) {
		const struct dirent64 *record = record_at(listing, at);
		if (is_dots(record))
			continue;
		uint32_t hash = view_hash(header, name_of(record));
		uint32_t *slot = (uint32_t *)view_listing_slot(listing, hash);
		if (!slot || !view_name_is_plain(name_of(record)))
			return false;
		*slot = hash;
	}
	return true;
}

static void listing_sink_free(struct listing_sink *listing)
{
	text_free(&listing->block);
}

static long refuse_for_good(const struct lesson *lesson, view_ref ref)
{
	GUARD(&views_lock);
	struct shown *dir = shown_of(lesson->view, ref);
	if (dir)
		dir->is_too_long = true;
	return -EFBIG;
}

long view_add_listing(const struct lesson *lesson, view_ref dir)
{
	static const uint32_t free_slots[8];
	INQUIRY(inquiry);
	TRY(inquiry_begin(lesson, dir, true, &inquiry));
	if (inquiry.has_data || !inquiry.may_read)
		return inquiry.has_data ? 0 : -EACCES;
	struct name_view *view = lesson->view;
	OWNED(file) file = NULL;
	TRY(file_open_unseen(view->account, view->cred, &inquiry.path, &file));
	CLEANUP(listing_sink_free)
	struct listing_sink sink = { { .take = take_record }, { .account = view->account } };
	struct view_listing head = { 0 };
	text_append(&sink.block, &head, sizeof head);
	TRY(file_readdir(file, &sink.sink));
	if (sink.is_too_long || sink.sink.pos >= VIEW_LISTED_TO_END)
		return refuse_for_good(lesson, dir);
	head = (struct view_listing){ (uint32_t)(sink.block.len - sizeof head),
				      ARRAY_SIZE(free_slots), (uint64_t)sink.sink.pos };
	while (head.slot_count < 2 * sink.count)
		head.slot_count *= 2;
	for (size_t i = 0; i < head.slot_count; i += ARRAY_SIZE(free_slots))
		text_append(&sink.block, free_slots, sizeof free_slots);
	if (sink.block.failed)
		return -ENOMEM;
	struct view_listing *listing = memcpy(sink.block.data, &head, sizeof head);
	if (!fill_slots(view->header, listing))
		listing->slot_count = 0;
	return inquiry_commit(lesson, &inquiry, offsetof(struct view_entry, data), listing,
			      sink.block.len);
}

// The offset of the record, or the end.
static size_t find_record(const struct view_listing *listing, const char *name, size_t len)
{
	size_t at = 0;
	while (at < listing->records_size &&
	       (strncmp(record_at(listing, at)->d_name, name, len) != 0 ||
		record_at(listing, at)->d_name[len]))
		at += record_at(listing, at)->d_reclen;
	return at;
}

void view_next_names(const struct lesson *lesson, view_ref last_ref, size_t count,
		     bool (*is_wanted)(const struct lesson *lesson, const struct shown *last,
				       const struct view_entry *entry, mode_t type),
		     struct text *out)
{
	const struct view_header *header = lesson->view->header;
	GUARD(&views_lock);
	const struct shown *last = shown_of(lesson->view, last_ref);
	const struct view_entry *dir = last && last->parent ? last->parent->entry : NULL;
	if (!dir || !dir->data.at) // one that has expired is as good for a guess
		return;
	const struct view_listing *listing = view_at(header, dir->data.at);
	size_t start =
		find_record(listing, view_at(header, last->entry->name), last->entry->name_len);
	for (size_t done = 0; count && done < listing->records_size;) {
		const struct dirent64 *record =
			record_at(listing, (start + done) % listing->records_size);
		done += record->d_reclen;
		if (is_dots(record) ||
		    !is_wanted(lesson, last, view_find(header, dir, name_of(record)),
			       DTTOIF(record->d_type)))
			continue;
		text_append(out, record->d_name, strlen(record->d_name) + 1);
		count--;
	}
}
