// Guessing which names of a directory will be asked for next.
//
// Theory of operation
//
// Programs go through a directory in the order of its listing, by name, or by inode number. Each
// name that a request has covered in this epoch is marked. If the name that is wanted now follows
// a run of marked ones in one of those orders, the request takes a few times as many of those that
// come after it. So a scan soon reaches full batches, several threads can scan at once, and what
// is fetched in vain stays in proportion to what was used.
//
// Most directories are too short for that. But in a scan of a tree each is begun at its start, so
// a run earns the export some credit, and a start spends it.
//
// The listing may be outdated. It only suggests names, and the gofer says what they are.
#include "fs/goferfs/node.h"

enum {
	GROWTH = 4,
	GAP_MAX = 2, // names that a run may skip
	ATTRS_MAX = 128,
	RUN_AT_START = 8,
	CREDIT_PER_RUN = 8,
	CREDIT_MAX = 32,
	REPEATS_MAX = 4,	 // of marked names in an epoch: what we fetch does not last
	NAMES_PER_REQUEST = 256, // how many can be sorted for the cost of one
	PASSED_OVER_MAX = 1024,
};

enum order { AS_LISTED, SORTED_BY_NAME, SORTED_BY_INODE, ORDERS };

struct scan {
	struct listing *listing;
	size_t requests;
	uint32_t *by_name, *by_inode;
	uint32_t (*marks)[SCAN_KINDS]; // the last round that covered each name
	uint32_t round;
	uint64_t horizon; // of the epoch that this round is in
	unsigned repeats;
};

// Where a name stands in one order, and what kind of file the scan takes.
struct position {
	const struct scan *scan;
	enum scan_kind kind;
	bool takes_files, takes_directories;
	const uint32_t *sorted; // NULL as listed
	size_t rank;
};

void scan_free(struct scan *scan)
{
	if (!scan)
		return;
	listing_put(scan->listing);
	mem_free(scan->by_name);
	mem_free(scan->by_inode);
	mem_free(scan->marks);
	mem_free(scan);
}

static struct listing *latest_listing(struct node *dir)
{
	GUARD(node_lock(dir));
	return as_directory(dir)->listing ? listing_get(as_directory(dir)->listing) : NULL;
}

// NULL if the directory has none, or it is too early to pay for one.
static struct scan *scan_of(struct node *dir)
{
	struct account *account = dir->inode.fs->account;
	struct scan **slot = &as_directory(dir)->scan;
	OWNED(listing) listing = latest_listing(dir);
	if (listing && (!*slot || (*slot)->listing != listing)) {
		scan_free(*slot);
		if ((*slot = NEW(account, struct scan)))
			(*slot)->listing = MOVE(listing);
	}
	struct scan *scan = *slot;
	if (!scan || scan->requests++ < scan->listing->count / NAMES_PER_REQUEST)
		return NULL;
	scan->by_name = scan->by_name ?: listing_sort(scan->listing, BY_NAME);
	scan->by_inode = scan->by_inode ?: listing_sort(scan->listing, BY_INODE);
	scan->marks = scan->marks ?: mem_alloc(account, scan->listing->count * sizeof *scan->marks);
	uint64_t horizon = lookup_horizon();
	if (scan->horizon != horizon) {
		scan->horizon = horizon;
		scan->round++;
		scan->repeats = 0;
	}
	return scan->by_name && scan->by_inode && scan->marks ? scan : NULL;
}

static uint32_t index_at(const struct position *at, size_t rank)
{
	return at->sorted ? at->sorted[rank] : (uint32_t)rank;
}

static bool is_taken(const struct position *at, uint32_t index)
{
	mode_t type = listed_at(at->scan->listing, index)->type;
	if (at->kind == SCAN_OPENS)
		return type == S_IFREG;
	return type == S_IFDIR ? at->takes_directories : at->takes_files;
}

static bool is_marked(const struct position *at, uint32_t index)
{
	return at->scan->marks[index][at->kind] == at->scan->round;
}

// How many marked names lead up to it. Sets *is_first if no name comes before it at all.
static size_t run_before(const struct position *at, bool *is_first)
{
	size_t run = 0, gap = 0, rank = at->rank, last = rank - MIN(rank, (size_t)PASSED_OVER_MAX);
	while (rank > last && gap <= GAP_MAX && run * GROWTH < ATTRS_MAX) {
		uint32_t index = index_at(at, --rank);
		if (!is_taken(at, index))
			continue;
		gap = is_marked(at, index) ? 0 : gap + 1;
		run += !gap;
	}
	*is_first = !rank && !run && !gap;
	return run;
}

// Moves `at` into the order with the longest run, and gives that.
static size_t choose_order(struct position *at, uint32_t index, _Atomic int *credit)
{
	const struct scan *scan = at->scan;
	struct position orders[ORDERS] = { *at, *at, *at };
	orders[AS_LISTED].rank = index;
	orders[SORTED_BY_NAME].sorted = scan->by_name;
	orders[SORTED_BY_NAME].rank = listing_rank(scan->listing, BY_NAME, scan->by_name, index);
	orders[SORTED_BY_INODE].sorted = scan->by_inode;
	orders[SORTED_BY_INODE].rank = listing_rank(scan->listing, BY_INODE, scan->by_inode, index);
	size_t longest = 0;
	const struct position *started = NULL;
	for (const struct position *order = orders; order < orders + ORDERS; order++) {
		bool is_first;
		size_t run = run_before(order, &is_first);
		if (run > longest)
			*at = *order;
		longest = MAX(longest, run);
		started = !started && is_first ? order : started;
	}
	if (longest > GROWTH)
		*credit = MIN(*credit + CREDIT_PER_RUN, CREDIT_MAX);
	if (longest || !started || *credit <= 0)
		return longest;
	--*credit;
	*at = *started;
	return RUN_AT_START;
}

static void take(struct scan *scan, enum scan_kind kind, uint32_t index, struct text *names)
{
	const char *name = listed_name(scan->listing, index);
	text_append(names, name, strlen(name) + 1);
	scan->marks[index][kind] = scan->marks[index][SCAN_ATTRS] = scan->round;
}

bool scan_plan(struct node *dir, const char *name, enum scan_kind kind, bool has_dentries,
	       struct text *names)
{
	struct goferfs *fs = goferfs_of(dir);
	if (!READ_ONCE(as_directory(dir)->listing) || (!fs->cached && !node_is_followed(dir)))
		return false;
	GUARD(&dir->busy);
	struct scan *scan = scan_of(dir);
	long found = scan ? listing_find(scan->listing, scan->by_name, name) : -ENOENT;
	if (found < 0)
		return false;
	uint32_t index = (uint32_t)found;
	// No report in this directory tells of the times of one below it.
	struct position at = { scan, kind, listed_at(scan->listing, index)->type != S_IFDIR,
			       fs->cached };
	if (!is_taken(&at, index))
		return false;
	bool is_repeated = is_marked(&at, index);
	scan->repeats += is_repeated;
	take(scan, kind, index, names);
	if (is_repeated || scan->repeats > REPEATS_MAX)
		return false;
	size_t most = kind == SCAN_OPENS ? MIN(idle_room(), (size_t)GOFER_SPARES_MAX) : ATTRS_MAX;
	size_t wanted = MIN(GROWTH * choose_order(&at, index, &fs->scan_credit[kind]), most);
	size_t taken = 0, end = MIN(at.rank + PASSED_OVER_MAX, (size_t)scan->listing->count);
	for (size_t rank = at.rank + 1; rank < end && taken < wanted; rank++) {
		uint32_t next = index_at(&at, rank);
		if (!is_taken(&at, next) || is_marked(&at, next))
			continue;
		if (!has_dentries && !scan->marks[next][SCAN_ATTRS]) // it may have no node
			break;
		take(scan, kind, next, names);
		taken++;
	}
	return taken && !names->failed;
}
