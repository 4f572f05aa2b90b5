// Listings. An open directory reads from a snapshot, so a scan skips no name that stays.
//
// A cached directory also uses listings to save requests. Once its failed lookups have cost as much
// as a listing would, it fetches all the names and answers misses itself. Once its successful ones
// have cost as much as a listing with attributes would, it fetches that too.
#include <dirent.h>

#include "base/text.h"
#include "fs/goferfs/node.h"

enum {
	NAMES_PER_REQUEST = 64, // how many cost the host as much as one round trip
	ATTRS_PER_REQUEST = 8,
	BYTES_PER_NAME = 32, // of a directory's size, to guess its length
	FOLLOWED_LENGTH = 1024,
	PREFETCH_MAX = DCACHE_MAX / 8,
	KNOWN_NAMES_MAX = 1 << 20,
	BACKOFF_STEP = 4,
	BACKOFF_MAX = 12,
};

struct listing {
	struct ref ref;
	size_t count;
	struct text entries; // of struct listed
	struct text names;
};

struct listed {
	uint64_t ino;
	size_t name_at;
	mode_t type;
};

// The hashes of every name that the directory may have, in an open-addressed table.
struct name_set {
	size_t mask, count;
	uint32_t slots[];
};

struct directory_cache {
	uint64_t ticket; // from before the rest was learnt
	struct listing *listing;
	struct name_set *known;
	unsigned hits, misses;
	unsigned backoff; // shifts the count of lookups that it takes to fetch a listing
	bool prefetched, was_changed;
};

static void listing_put(struct listing *listing)
{
	if (!ref_put(&listing->ref))
		return;
	text_free(&listing->entries);
	text_free(&listing->names);
	mem_free(listing);
}
DEFINE_OWNED(listing)

static struct listed listed_at(const struct listing *listing, size_t index)
{
	struct listed listed;
	memcpy(&listed, listing->entries.data + index * sizeof listed, sizeof listed);
	return listed;
}

typedef long entry_visitor(void *context, struct node *dir, const struct gofer_entry *entry,
			   uint64_t ticket);

static long visit_entries(struct node *dir, uint32_t flags, entry_visitor *visit, void *context)
{
	SCRATCH void *buffer = mem_alloc_raw(dir->inode.fs->account, GOFER_DATA_MAX);
	if (!buffer)
		return -ENOMEM;
	struct gofer_request request = { .op = GOFER_LIST, .flags = flags };
	for (bool more = true; more;) {
		GOFER_REPLY(reply, buffer, GOFER_DATA_MAX);
		uint64_t ticket = lookup_serial();
		more = TRY(directory_call(dir, NULL, &request, &reply));
		while (reply.body.left) {
			struct gofer_entry entry;
			TRY(gofer_parse_entry(&reply.body, &entry));
			TRY(visit(context, dir, &entry, ticket));
			request.number = entry.next;
		}
	}
	return 0;
}

static long listing_add(void *context, struct node *dir, const struct gofer_entry *entry,
			uint64_t ticket)
{
	struct listing *listing = context;
	struct listed listed = { entry->ino, listing->names.len, DTTOIF(entry->type) };
	text_append(&listing->entries, &listed, sizeof listed);
	text_append(&listing->names, entry->name, strlen(entry->name) + 1);
	listing->count++;
	return listing->entries.failed || listing->names.failed ? -ENOMEM : 0;
}

static long listing_fetch(struct node *dir, struct listing **out)
{
	struct account *account = dir->inode.fs->account;
	OWNED(listing) listing = NEW(account, struct listing);
	if (!listing)
		return -ENOMEM;
	ref_init(&listing->ref);
	listing->entries.account = listing->names.account = account;
	TRY(visit_entries(dir, 0, listing_add, listing));
	*out = MOVE(listing);
	return 0;
}

// The host may find a name under another spelling.
static uint32_t name_hash(const char *name)
{
	return (uint32_t)name_loose_hash(name, strlen(name), 0) | UINT32_C(1) << 31;
}

static uint32_t *name_slot(struct name_set *set, uint32_t hash)
{
	size_t at = hash & set->mask;
	while (set->slots[at] && set->slots[at] != hash)
		at = (at + 1) & set->mask;
	return &set->slots[at];
}

static void name_set_insert(struct name_set *set, uint32_t hash)
{
	uint32_t *slot = name_slot(set, hash);
	set->count += !*slot;
	*slot = hash;
}

static struct name_set *name_set_new(struct node *dir, size_t room)
{
	size_t size = 8;
	while (size < 2 * room)
		size *= 2;
	struct name_set *set = room <= KNOWN_NAMES_MAX ? NEW_FLEX(dir->inode.fs->account,
								  struct name_set, slots, size)
						       : NULL;
	if (set)
		set->mask = size - 1;
	return set;
}

// Without room for the name, the directory no longer knows what it lacks.
static void remember_name(struct node *dir, const char *name)
{
	struct name_set **known = &as_directory(dir)->cache->known;
	if (*known && (*known)->count * 2 > (*known)->mask) {
		SCRATCH struct name_set *old = *known;
		*known = name_set_new(dir, old->count * 2);
		for (size_t i = 0; *known && i <= old->mask; i++)
			if (old->slots[i])
				name_set_insert(*known, old->slots[i]);
	}
	if (*known)
		name_set_insert(*known, name_hash(name));
}

// NULL if the filesystem keeps none.
static struct directory_cache *cache_of(struct node *dir)
{
	struct goferfs *fs = goferfs_of(dir);
	if (!fs->cached)
		return NULL;
	struct directory_cache **cache = &as_directory(dir)->cache;
	if (*cache && (ticket_is_current(fs, (*cache)->ticket) ||
		       ((*cache)->known && directory_is_unchanged(dir, (*cache)->ticket))))
		return *cache;
	// What has been counted towards a listing is not out of date.
	struct directory_cache next = { 0 };
	if (*cache && !(*cache)->known)
		next = (struct directory_cache){ .hits = (*cache)->hits, (*cache)->misses };
	// The host reports the guest's own changes too, so while those go on no listing lasts.
	if (*cache)
		next.backoff = (*cache)->backoff +
			       ((*cache)->known && (*cache)->was_changed ? BACKOFF_STEP : 0);
	next.backoff = MIN(next.backoff, (unsigned)BACKOFF_MAX);
	directory_cache_free(*cache);
	*cache = NEW(dir->inode.fs->account, struct directory_cache);
	if (!*cache)
		return NULL;
	bool is_empty = atomic_exchange(&as_directory(dir)->is_new, false) &&
			ticket_is_current(fs, dir->made_at);
	next.ticket = is_empty ? dir->made_at : lookup_serial();
	next.known = is_empty ? name_set_new(dir, 0) : NULL;
	**cache = next;
	return *cache;
}

static long cache_fill(struct node *dir, struct directory_cache *cache)
{
	if (cache->listing)
		return 0;
	uint64_t ticket = lookup_serial();
	TRY(listing_fetch(dir, &cache->listing));
	cache->ticket = ticket;
	const struct listing *listing = cache->listing;
	mem_free(cache->known);
	cache->known = name_set_new(dir, listing->count);
	for (size_t i = 0; cache->known && i < listing->count; i++)
		name_set_insert(cache->known,
				name_hash(listing->names.data + listed_at(listing, i).name_at));
	return 0;
}

void directory_cache_free(struct directory_cache *cache)
{
	if (!cache)
		return;
	listing_putp(&cache->listing);
	mem_free(cache->known);
	mem_free(cache);
}

static size_t likely_length(struct node *dir)
{
	if (as_directory(dir)->cache->listing)
		return as_directory(dir)->cache->listing->count;
	return (size_t)READ_ONCE(dir->inode.attr.size) / BYTES_PER_NAME;
}

bool directory_lacks(struct node *dir, const char *name)
{
	struct directory_cache *cache = cache_of(dir);
	return cache && cache->known && !*name_slot(cache->known, name_hash(name));
}

static long prime_entry(void *context, struct node *dir, const struct gofer_entry *entry,
			uint64_t ticket)
{
	const struct lookup *lookup = context;
	if (entry->step.error)
		return 0;
	struct sighting seen = { dir, entry->name, &entry->step, ticket, .dir_is_locked = true };
	OWNED(inode) inode = NULL;
	TRY(node_get(goferfs_of(dir), &seen, &inode));
	OWNED(dentry) primed = dentry_prime(lookup->parent, entry->name, inode, lookup);
	return primed ? 0 : -ESTALE;
}

void directory_count_answer(struct node *dir, const struct lookup *lookup, bool found)
{
	struct directory_cache *cache = cache_of(dir);
	if (!cache)
		return;
	if (!found) {
		if (!cache->known && ++cache->misses > (1 + likely_length(dir) / NAMES_PER_REQUEST)
							       << cache->backoff) {
			cache->misses = 0;
			IGNORE(cache_fill(dir, cache));
		}
		return;
	}
	// Whoever lists a directory and then asks about a name tends to ask about more.
	size_t patience = cache->listing && !cache->prefetched
				  ? likely_length(dir) / ATTRS_PER_REQUEST / 4
				  : 1 + likely_length(dir) / ATTRS_PER_REQUEST;
	// A walk that goes further, or opens, needs its request anyway.
	if (!lookup->parent || *lookup->rest || lookup->open_flags != -1 ||
	    ++cache->hits <= (patience + !!cache->backoff) << cache->backoff)
		return;
	cache->prefetched = true;
	cache->hits = 0;
	// Working through a long listing takes more than one epoch.
	if (likely_length(dir) >= FOLLOWED_LENGTH)
		directory_note_use(dir, likely_length(dir) / ATTRS_PER_REQUEST);
	if (cache_fill(dir, cache) == 0 && cache->listing->count <= PREFETCH_MAX)
		IGNORE(visit_entries(dir, GOFER_LIST_ATTRS, prime_entry, (void *)lookup));
}

static void mark_stale(struct node *dir)
{
	GUARD(&nodes_lock);
	dir->ticket = lookup_serial();
	dir->stale = true;
}

void directory_changed(struct node *dir, const char *added)
{
	mark_stale(dir);
	goferfs_of(dir)->unsynced = true;
	if (!cache_of(dir))
		return;
	as_directory(dir)->cache->was_changed = true;
	OWNED(listing) outdated = MOVE(as_directory(dir)->cache->listing);
	if (added)
		remember_name(dir, added);
}

static long listing_get(struct node *dir, struct listing **out)
{
	if (!goferfs_of(dir)->cached)
		return listing_fetch(dir, out);
	GUARD(&dir->inode.lock);
	struct directory_cache *cache = cache_of(dir);
	TRY(cache ? cache_fill(dir, cache) : -ENOMEM);
	ref_get(&cache->listing->ref);
	*out = cache->listing;
	return 0;
}

static void directory_release(struct file *file)
{
	OWNED(listing) snapshot = MOVE(file->private);
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	if (!file->private || sink->pos == 0) {
		struct listing *fresh;
		TRY(listing_get(node_of(file->layer), &fresh));
		directory_release(file);
		file->private = fresh;
	}
	const struct listing *listing = file->private;
	for (size_t i = (size_t)sink->pos; i < listing->count; i++) {
		struct listed listed = listed_at(listing, i);
		if (!dir_emit(sink, listing->names.data + listed.name_at, listed.ino, listed.type,
			      (off_t)i + 1))
			break;
	}
	return 0;
}

static long directory_sync(struct file *file, bool data_only)
{
	struct node *dir = node_of(file->layer);
	if (!goferfs_of(dir)->writable)
		return 0;
	long result = directory_call(dir, NULL, &(struct gofer_request){ .op = GOFER_SYNC }, NULL);
	return result == -ENOENT ? 0 : result;
}

long directory_open(struct node *dir, struct file *file)
{
	static const struct file_ops ops = {
		.readdir = directory_readdir,
		.sync = directory_sync,
		.release = directory_release,
	};
	file->ops = &ops;
	return 0;
}
