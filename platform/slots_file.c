// The file of slots that a space shares with the Sentry: making it, wiping it and using it again.
//
// To make one, map it, fault its pages in and undo all that costs about as much as the host's fork.
// Most processes are brief and never clone, so a few of their files are wiped and kept for the
// next.
//
// Trust: a stub keeps what it is given, and can pass it on only to its clones. So a file is used
//        again only if its one stub never cloned and has been reaped. The Sentry wipes it.

#include <string.h>
#include <sys/mman.h>

#include "base/abi.h"
#include "platform/thread.h"

// Only the newest spaces keep their file's descriptor, since the older ones may last for ever.
enum { KEPT_OPEN_MAX = 16, SPARES_MAX = 4 };

// Every process touches some of these pages, so a wipe leaves them in place.
#define BUSY_START slot_offset(0)
#define BUSY_END                                                           \
	ALIGN_UP(PUBLISHED_OFFSET + offsetof(struct published, mappings) + \
			 sizeof(struct mappings),                          \
		 ABI_PAGE)

// Under stubs_lock.
static struct space *kept_open[KEPT_OPEN_MAX];
static size_t next_kept;
static struct spare {
	void *slots;
	hostfd file;
} spares[SPARES_MAX];
static size_t spare_count;

long slots_wipe(void *slots, size_t kept)
{
	char *start = slots;
	TRY(HOST(madvise(start, BUSY_START, MADV_REMOVE)));
	memset(start + BUSY_START + kept, 0, BUSY_END - BUSY_START - kept);
	return HOST(madvise(start + BUSY_END, STUB_SLOTS_SIZE - BUSY_END, MADV_REMOVE));
}

static bool take_spare(struct space *space, hostfd *out)
{
	GUARD(&stubs_lock);
	if (!spare_count)
		return false;
	space->slots = spares[--spare_count].slots;
	*out = spares[spare_count].file;
	return true;
}

static bool add_spare(void *slots, hostfd *file)
{
	GUARD(&stubs_lock);
	if (spare_count == SPARES_MAX)
		return false;
	spares[spare_count++] = (struct spare){ slots, hostfd_move(file) };
	return true;
}

long slots_open(struct space *space, hostfd *out)
{
	if (take_spare(space, out))
		return 0;
	OWNED_FD file = HOSTFD_NONE;
	TRY(host_memfd("slots", STUB_SLOTS_SIZE, &file));
	space->slots = (void *)TRY(
		HOST(mmap(NULL, STUB_SLOTS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file.raw, 0)));
	*out = hostfd_move(&file);
	return 0;
}

void slots_keep_open(struct space *space, hostfd *file)
{
	GUARD(&stubs_lock);
	struct space **place = &kept_open[next_kept++ % KEPT_OPEN_MAX];
	space->slots_file = hostfd_move(file);
	if (*place)
		*file = hostfd_move(&(*place)->slots_file);
	*place = space;
}

static hostfd take_kept_open(struct space *space)
{
	GUARD(&stubs_lock);
	for (size_t i = 0; i < KEPT_OPEN_MAX; i++)
		if (kept_open[i] == space)
			kept_open[i] = NULL;
	return hostfd_move(&space->slots_file);
}

void slots_close(struct space *space)
{
	OWNED_FD file = take_kept_open(space);
	bool is_wanted = file.raw >= 0 && !space->has_cloned && READ_ONCE(spare_count) < SPARES_MAX;
	if (!is_wanted || slots_wipe(space->slots, 0) < 0 || !add_spare(space->slots, &file))
		munmap(space->slots, STUB_SLOTS_SIZE);
}
