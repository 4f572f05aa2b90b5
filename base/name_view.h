// The format of a name view, and the walk through one. A stub walks it to answer a syscall, and the
// Sentry to find what that stub lacked. fs/vfs/view.h has the theory of operation.
//
// Locking: only the Sentry writes, and `sequence` is odd while it does. A reader takes no lock, so
//          what it finds may be torn, and counts only if the sequence has not changed since. Until
//          then every offset is kept in bounds and every loop is limited.
#pragma once

#include <sys/stat.h>

#include "base/abi.h"
#include "base/status.h"

enum {
	VIEW_SIZE = 32 << 20,
	VIEW_BLOCK_MAX = 256 << 10,
	// The file is this much longer than what is in use, so that a torn offset cannot fault.
	VIEW_MARGIN = 2 * VIEW_BLOCK_MAX,
	VIEW_MAPPED_SIZE = VIEW_SIZE + VIEW_MARGIN,
	VIEW_CHAIN_MAX = 16,
	VIEW_PROBES_MAX = 64,
	VIEW_DEPTH_MAX = 128,
};

// After this only the mapping that the Sentry already has can write.
#define VIEW_SEALS (F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK)

// What has an `until` holds while the header's epoch is not above it. 0 never holds.
#define VIEW_FOR_EVER INT64_MAX
// Until the host reports a change. Reports are read before each new epoch is shown.
#define VIEW_UNTIL_REPORTED (INT64_MAX - 2)

struct view_header {
	_Atomic uint64_t sequence;
	_Atomic int64_t epoch; // above VIEW_UNTIL_REPORTED once it has ended
	// Changes when a thread moves a working directory that others share.
	_Atomic uint64_t cwd_generation;
	_Atomic uint32_t size; // in use; it only grows
	uint32_t root;	       // 0 if there is none yet, or the view is retired
	uint32_t seed;
	_Atomic uint8_t unusable; // the flags of entries that tell nothing just now
	bool real_ids_differ;	  // so `rights` are no answer to access(2)
};

struct view_part {
	int64_t until;
	uint32_t at, size;
};

enum {
	VIEW_MISSING = 1 << 0,
	VIEW_OPAQUE = 1 << 1, // nothing is known of what the name leads to
	VIEW_WALKABLE =
		1 << 2, // a directory whose names are published, or a link that may be followed
	VIEW_OPENABLE = 1 << 3, // a stub may open it for reading, while `data` holds
	VIEW_WHOLE = 1 << 4,	// `data` is all of the file, and not only its start
	VIEW_ON_VOLUME = 1 << 5,
};

// Other offsets are 0 for none.
struct view_entry {
	uint32_t id; // never 0, and new for each entry
	uint32_t parent, next;
	uint32_t buckets; // the first entry of each chain of children
	int64_t until;	  // for the name, and all down to `rights`
	uint32_t name;
	uint8_t name_len;
	uint8_t bucket_bits : 4, type : 4; // as in struct dirent
	uint8_t flags;
	uint8_t rights;		 // bit n is set if access(2) with the mode n succeeds
	struct view_part status; // a struct file_status
	struct view_part data;	 // a link's target, a struct view_listing, or a file's contents
};

// Then come the records of getdents64, and the hashes of their names in an open-addressed table.
struct view_listing {
	uint32_t records_size;
	uint32_t slot_count; // 0 if the table cannot tell which names are missing
	uint64_t end;	     // the position after the last record
};

// In the position of a directory that a stub has listed. Nothing follows, whatever the directory
// has at that position by now.
#define VIEW_LISTED_TO_END (UINT32_C(1) << 31)

// Names an entry for longer than one walk. 0 is none.
typedef uint64_t view_ref;

static inline const void *view_at(const struct view_header *view, uint32_t offset)
{
	return (const char *)view +
	       (offset < view->size ? ALIGN_DOWN(offset, sizeof(uint64_t)) : 0);
}

static inline view_ref view_ref_of(const struct view_header *view, const struct view_entry *entry)
{
	return (uint64_t)entry->id << 32 | (uint64_t)((const char *)entry - (const char *)view);
}

// NULL if the entry has gone.
static inline const struct view_entry *view_entry_of(const struct view_header *view, view_ref ref)
{
	const struct view_entry *entry = view_at(view, (uint32_t)ref);
	return ref && entry->id == ref >> 32 ? entry : NULL;
}

static inline uint64_t view_read_begin(const struct view_header *view)
{
	return ALIGN_DOWN(atomic_load_explicit(&view->sequence, memory_order_acquire), 2);
}

static inline bool view_read_is_good(const struct view_header *view, uint64_t sequence)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&view->sequence, memory_order_relaxed) == sequence;
}

static inline mode_t view_type(const struct view_entry *entry)
{
	return (mode_t)entry->type << 12;
}

struct view_name {
	const char *text;
	size_t len;
};

static inline struct view_name view_name_of(const struct view_header *view,
					    const struct view_entry *entry)
{
	return (struct view_name){ view_at(view, entry->name), entry->name_len };
}

// FNV-1a, blind to the case of ASCII letters.
static inline uint32_t view_hash(const struct view_header *view, struct view_name name)
{
	uint32_t hash = view->seed;
	for (size_t i = 0; i < name.len; i++)
		hash = (hash ^ ((uint8_t)name.text[i] | 0x20U)) * 16777619;
	return (hash ^ hash >> 15) | UINT32_C(1) << 31;
}

// Whether the hash covers every spelling under which a host may find it (base/letter_case.h).
static inline bool view_name_is_plain(struct view_name name)
{
	for (size_t i = 0; i < name.len; i++)
		if ((uint8_t)name.text[i] >= 0x80)
			return false;
	return name.text[name.len - 1] != '.' && name.text[name.len - 1] != ' ';
}

static inline const uint32_t *view_bucket(const struct view_header *view,
					  const struct view_entry *dir, uint32_t hash)
{
	return (const uint32_t *)view_at(view, dir->buckets) +
	       (hash & ((1U << dir->bucket_bits) - 1));
}

static inline const struct view_entry *
view_find(const struct view_header *view, const struct view_entry *dir, struct view_name name)
{
	uint32_t at = dir->buckets ? *view_bucket(view, dir, view_hash(view, name)) : 0;
	for (int i = 0; at && i < VIEW_CHAIN_MAX; i++) {
		const struct view_entry *entry = view_at(view, at);
		const char *text = view_at(view, entry->name);
		size_t same = 0;
		while (entry->name_len == name.len && same < name.len &&
		       text[same] == name.text[same])
			same++;
		if (same == name.len)
			return entry;
		at = entry->next;
	}
	return NULL;
}

// The slot that has the hash, or the free one where it belongs. NULL if that is too far.
static inline const uint32_t *view_listing_slot(const struct view_listing *listing, uint32_t hash)
{
	const char *records = (const char *)(listing + 1);
	const uint32_t *slots =
		(const uint32_t *)(records + ALIGN_DOWN(listing->records_size % VIEW_BLOCK_MAX,
							sizeof(uint64_t)));
	uint32_t count = listing->slot_count;
	for (uint32_t i = 0; count && i < VIEW_PROBES_MAX; i++) {
		const uint32_t *slot = &slots[(hash + i) & (count - 1) % (VIEW_BLOCK_MAX / 8)];
		if (!*slot || *slot == hash)
			return slot;
	}
	return NULL;
}

// The text has room before it, for the targets of links.
enum { VIEW_PATH_MAX = 1024, VIEW_LINK_ROOM = 512, VIEW_LINKS_MAX = 16 };

struct view_walk {
	const struct view_header *view;
	int64_t epoch;
	uint8_t unusable;
	bool follows; // a link at the end
	const struct view_entry *at;
	char *rest;
	struct view_name name; // the last that was looked for
	int links;
	char text[VIEW_LINK_ROOM + VIEW_PATH_MAX];
};

// What a walk may give besides -ENOENT and -ENOTDIR.
enum {
	VIEW_FOUND,
	VIEW_LACKS_NAME, // in the directory `at`; the walk can go on once that is there
	VIEW_CANNOT_TELL,
};

static inline bool view_listing_lacks(const struct view_walk *walk)
{
	if (walk->at->data.until < walk->epoch || !view_name_is_plain(walk->name))
		return false;
	const uint32_t *slot = view_listing_slot(view_at(walk->view, walk->at->data.at),
						 view_hash(walk->view, walk->name));
	return slot && !*slot;
}

// Puts a link's target in front of what is left.
static inline bool view_walk_follow(struct view_walk *walk, const struct view_entry *link)
{
	struct view_part target = link->data;
	if (!(link->flags & VIEW_WALKABLE) || ++walk->links > VIEW_LINKS_MAX ||
	    target.until < walk->epoch || target.size > (size_t)(walk->rest - walk->text))
		return false;
	walk->rest -= target.size;
	for (size_t i = 0; i < target.size; i++)
		walk->rest[i] = ((const volatile char *)view_at(walk->view, target.at))[i];
	if (*walk->rest == '/')
		walk->at = view_at(walk->view, walk->view->root);
	return true;
}

// Takes one component, of which `after` is the end.
static inline long view_walk_step(struct view_walk *walk, char *after)
{
	const struct view_entry *dir = walk->at;
	struct view_name name = walk->name = (struct view_name){ walk->rest, after - walk->rest };
	if (view_type(dir) != S_IFDIR)
		return -ENOTDIR;
	if (!(dir->flags & VIEW_WALKABLE) || name.len > ABI_NAME_MAX)
		return VIEW_CANNOT_TELL;
	if (name.text[0] == '.' && (name.len == 1 || (name.len == 2 && name.text[1] == '.'))) {
		walk->rest = after;
		walk->at = name.len == 1 ? dir : view_at(walk->view, dir->parent);
		return name.len == 1 || dir->parent ? VIEW_FOUND : VIEW_CANNOT_TELL;
	}
	const struct view_entry *found = view_find(walk->view, dir, name);
	if (!found || found->until < walk->epoch)
		return view_listing_lacks(walk) ? -ENOENT : VIEW_LACKS_NAME;
	if (found->flags & VIEW_MISSING)
		return -ENOENT;
	walk->rest = after;
	if (view_type(found) == S_IFLNK && (*after || walk->follows))
		return view_walk_follow(walk, found) ? VIEW_FOUND : VIEW_CANNOT_TELL;
	walk->at = found;
	return VIEW_FOUND;
}

// From `at`, which is the root if the text begins with a slash.
static inline long view_walk(struct view_walk *walk)
{
	for (;;) {
		if (walk->at->until < walk->epoch || walk->at->flags & walk->unusable)
			return VIEW_CANNOT_TELL;
		bool wants_directory = *walk->rest == '/';
		while (*walk->rest == '/')
			walk->rest++;
		if (!*walk->rest)
			return wants_directory && view_type(walk->at) != S_IFDIR ? -ENOTDIR
										 : VIEW_FOUND;
		char *after = walk->rest;
		while (*after && *after != '/')
			after++;
		long result = view_walk_step(walk, after);
		if (result != VIEW_FOUND)
			return result;
	}
}
