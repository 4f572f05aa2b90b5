// Answering for names that a directory does not have. It knows the hashes of all that it may have:
// those of a listing, and each that the guest or a report has added since. None is ever taken out,
// so it does not matter whose change a report tells of.
#include "fs/goferfs/node.h"

// Once so many more have been added than were listed, most are likely to have gone again.
enum { ADDED_MIN = 4096, ADDED_PER_LISTED = 2 };

// An open-addressed table.
struct name_set {
	uint64_t ticket;
	size_t mask, count, count_max;
	uint32_t slots[];
};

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

static struct name_set *name_set_new(struct node *dir, size_t room, size_t count_max,
				     uint64_t ticket)
{
	size_t size = 8;
	while (size < 2 * room)
		size *= 2;
	struct name_set *set = NEW_FLEX(dir->inode.fs->account, struct name_set, slots, size);
	if (set)
		*set = (struct name_set){ ticket, .mask = size - 1, .count_max = count_max };
	return set;
}

void misses_learn(struct node *dir, const struct listing *listing, uint64_t ticket)
{
	if (!goferfs_of(dir)->cached && !node_is_followed(dir))
		return;
	size_t count = listing ? listing->count : 0;
	SCRATCH struct name_set *set =
		name_set_new(dir, count, count * (1 + ADDED_PER_LISTED) + ADDED_MIN, ticket);
	for (size_t i = 0; set && i < count; i++)
		name_set_insert(set, name_hash(listed_name(listing, i)));
	GUARD(node_lock(dir));
	if (ticket > following_of(dir)->since[NAME_ADDED])
		SWAP(as_directory(dir)->known, set);
}

// Without room for the name, the directory no longer knows what it lacks.
void misses_add_name_locked(struct node *dir, const char *name)
{
	struct name_set **known = &as_directory(dir)->known;
	if (*known && (*known)->count >= (*known)->count_max)
		mem_free(MOVE(*known));
	if (*known && (*known)->count * 2 > (*known)->mask) {
		SCRATCH struct name_set *old = *known;
		*known = name_set_new(dir, old->count * 2, old->count_max, old->ticket);
		for (size_t i = 0; *known && i <= old->mask; i++)
			if (old->slots[i])
				name_set_insert(*known, old->slots[i]);
	}
	if (*known)
		name_set_insert(*known, name_hash(name));
}

bool directory_lacks(struct node *dir, const struct lookup *lookup)
{
	const struct directory_node *directory = as_directory(dir);
	if (!directory_catch_up(dir, lookup_point(dir, lookup)) && !goferfs_of(dir)->cached)
		return false;
	GUARD(node_lock(dir));
	struct name_set *known = directory->known;
	if (known && !*name_slot(known, name_hash(lookup->name)))
		return directory_is_heard_locked(dir, known->ticket) ||
		       directory_goes_by_epoch(dir, known->ticket);
	// A journal or a lock file is looked for again as soon as it has gone.
	struct name_at removed = directory->removed;
	return removed.ticket && removed.key == name_key(dir, lookup->name) &&
	       (name_is_unchanged_locked(dir, lookup->name, NAME_ADDED, removed.ticket) ||
		directory_goes_by_epoch(dir, removed.ticket));
}
