// Fetching listings, and reading a directory.
//
// An open directory reads from a listing, so a scan skips no name that stays. A reader may want
// only the first names of a long one, so that listing begins as one piece. If it wants more, all
// is fetched anew and the names of that piece are passed over: on some filesystems a position does
// not outlast the removal of the names before it.
//
// A directory is also listed unasked, once its lookups have cost as much as that would.
#include <dirent.h>

#include "fs/goferfs/node.h"

enum {
	NAMES_PER_REQUEST = 64, // how many cost the host as much as one round trip
	BYTES_PER_NAME = 32,	// of a directory's size, to guess its length
	// A lookup that no listing would have answered, in a directory that has had one, counts so
	// much less.
	WORTH_OF_REQUEST = 4,
};

enum { WHOLE = 0, UNASKED_ROOM = 8 << 10 };

// Gives 1 if more follows.
static long fetch_piece(struct node *dir, struct gofer_request *request, void *buffer,
			struct listing *listing)
{
	GOFER_REPLY(reply, buffer, GOFER_LIST_MAX);
	long more = TRY(directory_call(dir, NULL, request, &reply));
	uint32_t watch;
	struct gofer_attrs attrs;
	TRY(cur_le32(&reply.body, &watch));
	TRY(gofer_parse_attrs(&reply.body, &attrs));
	if (!node_is(dir, &attrs))
		directory_unfollow(dir);
	else if (request->flags)
		follow_begin(dir, watch, &reply.fd, listing->ticket);
	node_update(dir, &attrs, listing->ticket);
	request->flags = 0;
	while (reply.body.left) {
		struct gofer_entry entry;
		TRY(gofer_parse_entry(&reply.body, &entry));
		TRY(listing_add(listing, entry.name, entry.ino, DTTOIF(entry.type)));
		request->number = entry.next;
	}
	return more > 0;
}

static void keep_listing(struct node *dir, struct listing *listing)
{
	misses_learn(dir, listing, listing->ticket);
	as_directory(dir)->listing_worth = 0;
	OWNED(listing) other = listing_get(listing);
	GUARD(node_lock(dir));
	SWAP(as_directory(dir)->listing, other);
}

// Gives enough for a reader with `room`, as in struct dir_sink, or with WHOLE all.
static long fetch(struct node *dir, size_t room, bool follows, struct listing **out)
{
	struct account *account = dir->inode.fs->account;
	// Or the reports of the guest's earlier changes would seem to come after this.
	if (goferfs_of(dir)->writable)
		directory_catch_up(dir, lookup_serial());
	lookup_horizon(); // so that the ticket is of this epoch
	OWNED(listing) listing = listing_new(account, lookup_serial());
	SCRATCH void *buffer = mem_alloc_raw(account, GOFER_LIST_MAX);
	if (!listing || !buffer)
		return -ENOMEM;
	struct gofer_request request = { GOFER_LIST, .flags = follows ? follow_flags(dir) : 0,
					 (uint32_t)MIN(room, (size_t)GOFER_LIST_MAX) };
	do
		listing->is_whole = !TRY(fetch_piece(dir, &request, buffer, listing));
	while (room == WHOLE && !listing->is_whole);
	if (listing->is_whole)
		keep_listing(dir, listing);
	*out = MOVE(listing);
	return 0;
}

void directory_follow(struct node *dir)
{
	OWNED(listing) unused = NULL;
	IGNORE(fetch(dir, UNASKED_ROOM, true, &unused));
}

// NULL unless it is still true.
static struct listing *kept_listing(struct node *dir)
{
	const struct goferfs *fs = goferfs_of(dir);
	if (!READ_ONCE(as_directory(dir)->listing))
		return NULL;
	directory_catch_up(dir, 0);
	GUARD(node_lock(dir));
	struct listing *listing = as_directory(dir)->listing;
	const uint64_t *since = following_of(dir)->since, ticket = listing->ticket;
	bool holds = ticket > MAX(since[NAME_ADDED], since[NAME_ALTERED]) &&
		     (directory_is_heard_locked(dir, ticket) ||
		      (fs->cached && ticket_is_current(fs, ticket)));
	return holds ? listing_get(listing) : NULL;
}

static size_t likely_length(struct node *dir)
{
	GUARD(node_lock(dir));
	const struct listing *last = as_directory(dir)->listing;
	return MAX((size_t)READ_ONCE(dir->inode.attr.size) / BYTES_PER_NAME,
		   last ? (size_t)last->count : 0);
}

static bool is_worth_listing(struct node *dir)
{
	_Atomic size_t *worth = &as_directory(dir)->listing_worth;
	if (*worth <= WORTH_OF_REQUEST * (1 + likely_length(dir) / NAMES_PER_REQUEST))
		return false;
	*worth = 0;
	OWNED(listing) kept = kept_listing(dir);
	return !kept;
}

bool directory_prepare(struct node *dir, const struct lookup *lookup)
{
	bool is_cached = goferfs_of(dir)->cached;
	bool follows = (!is_cached || lookup->is_cached) && directory_note_use(dir, USE_LOOKUP);
	bool lists = (is_cached || follows || node_is_followed(dir)) && is_worth_listing(dir);
	OWNED(listing) unused = NULL;
	return (lists || follows) &&
	       fetch(dir, lists ? WHOLE : UNASKED_ROOM,
		     follows || directory_note_use(dir, USE_LISTING), &unused) == 0;
}

void directory_note_answer(struct node *dir, bool found)
{
	struct directory_node *directory = as_directory(dir);
	directory->listing_worth += found && READ_ONCE(directory->listing) ? 1 : WORTH_OF_REQUEST;
}

void directory_changed(struct node *dir, const char *added, const char *removed, uint64_t ticket)
{
	goferfs_of(dir)->unsynced = true;
	GUARD(node_lock(dir));
	node_changed_locked(dir);
	following_of(dir)->since[added ? NAME_ADDED : NAME_ALTERED] = dir->ticket;
	if (added || removed)
		as_directory(dir)->removed = (struct name_at){ removed ? name_key(dir, removed) : 0,
							       removed ? ticket : 0 };
	if (added)
		misses_add_name_locked(dir, added);
}

void directory_release(struct node *dir)
{
	struct directory_node *directory = as_directory(dir);
	listing_putp(&directory->listing);
	mem_free(directory->known);
	scan_free(directory->scan);
}

// Positions count through `first` and then through `rest`.
struct open_listing {
	struct listing *first;
	struct listing *rest; // with the names of `first` again
	uint32_t *first_by_name;
};

static void open_listing_clear(struct open_listing *listed)
{
	listing_putp(&listed->first);
	listing_putp(&listed->rest);
	mem_free(listed->first_by_name);
	*listed = (struct open_listing){ NULL };
}

static long listing_for_reader(struct node *dir, size_t room, struct listing **out)
{
	*out = kept_listing(dir);
	if (*out)
		return 0;
	// In a shared export, a scan can fetch nothing ahead without reports.
	enum use use = goferfs_of(dir)->cached ? USE_LISTING : USE_LISTING + USE_STATUS;
	return fetch(dir, room, directory_note_use(dir, use), out);
}

static bool emit(struct dir_sink *sink, const struct listing *listing, size_t index, size_t start)
{
	const struct listed *listed = listed_at(listing, index);
	return dir_emit(sink, listed_name(listing, index), listed->ino, listed->type,
			(off_t)(start + index + 1));
}

static long read_rest(struct node *dir, struct open_listing *listed, struct dir_sink *sink)
{
	const struct listing *first = listed->first;
	if (!listed->first_by_name && !(listed->first_by_name = listing_sort(first, BY_NAME)))
		return -ENOMEM;
	if (!listed->rest)
		TRY(listing_for_reader(dir, WHOLE, &listed->rest));
	const struct listing *rest = listed->rest;
	for (size_t i = (size_t)sink->pos - first->count; i < rest->count; i++)
		if (listing_find(first, listed->first_by_name, listed_name(rest, i)) < 0 &&
		    !emit(sink, rest, i, first->count))
			break;
	return 0;
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	struct node *dir = node_of(file->layer);
	struct open_listing *listed = file->private;
	if (sink->pos == 0)
		open_listing_clear(listed);
	if (!listed->first)
		TRY(listing_for_reader(dir, sink->pos ? WHOLE : sink->room, &listed->first));
	for (size_t i = (size_t)sink->pos; i < listed->first->count; i++)
		if (!emit(sink, listed->first, i, 0))
			return 0;
	return listed->first->is_whole ? 0 : read_rest(dir, listed, sink);
}

static long directory_sync(struct file *file, bool data_only)
{
	struct node *dir = node_of(file->layer);
	if (!goferfs_of(dir)->writable)
		return 0;
	long result = directory_call(dir, NULL, &(struct gofer_request){ .op = GOFER_SYNC }, NULL);
	return result == -ENOENT ? 0 : result;
}

// A position counts in the names as they were listed, and some may have gone since.
static long directory_code_position(struct snapshot *s, struct file *file)
{
	struct open_listing *listed = file->private;
	return listing_snapshot(s, &listed->first) ?: listing_snapshot(s, &listed->rest);
}

static void directory_close(struct file *file)
{
	open_listing_clear(file->private);
	mem_free(file->private);
}

long directory_open(struct node *dir, struct file *file)
{
	static const struct file_ops ops = {
		.readdir = directory_readdir,
		.sync = directory_sync,
		.release = directory_close,
		.code_position = directory_code_position,
	};
	file->private = NEW(file->account, struct open_listing);
	if (!file->private)
		return -ENOMEM;
	file->ops = &ops;
	return 0;
}
