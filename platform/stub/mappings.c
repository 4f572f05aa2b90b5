// mmap, munmap, mprotect, madvise and brk, within the rights that the Sentry has delegated.
//
// Each makes the host call that the Sentry would have ordered, and logs it. If the host refuses,
// the call crosses: the Sentry then repeats it, which does no harm, and gives the errno.

#include <linux/futex.h>

#include "base/abi.h"
#include "platform/stub/stub.h"

#define HUGE_PAGE (2UL << 20)
// Those that the host must hear of, and those that Linux ignores.
#define FLAGS_PASSED (MAP_NORESERVE | MAP_STACK)
#define FLAGS_IGNORED (MAP_DENYWRITE | MAP_EXECUTABLE)

static struct mappings *const mappings = &published->mappings;
static struct map_rights *const rights = &published->mappings.rights;

static void log_change(struct logged_change change)
{
	uint32_t count = mappings->logged;
	mappings->log[count] = change;
	atomic_store_explicit(&mappings->logged, count + 1, memory_order_release);
}

static bool is_protection(uint64_t prot)
{
	return !(prot & ~(uint64_t)(PROT_READ | PROT_WRITE | PROT_EXEC));
}

// Gives the length in whole pages, or CROSS.
static long page_length(uint64_t address, uint64_t len)
{
	return len && len < GUEST_TOP && !(address % ABI_PAGE) ? (long)ALIGN_UP(len, ABI_PAGE)
							       : CROSS;
}

static long covered_length(uint64_t address, uint64_t len)
{
	len = (uint64_t)TRY(page_length(address, len));
	return map_rights_cover(rights, address, len) ? (long)len : CROSS;
}

static long map_fixed(struct logged_change c)
{
	bool is_file = c.kind == LOGGED_FILE;
	if (HOST_CALL(mmap, c.address, c.len, host_prot(c.prot),
		      c.flags | MAP_PRIVATE | MAP_FIXED | (is_file ? 0 : MAP_ANONYMOUS),
		      is_file ? STUB_FD_FILE : -1, c.offset) < 0)
		return CROSS;
	log_change(c);
	return (long)c.address;
}

static long map_anywhere(struct logged_change c)
{
	for (struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++) {
		c.address = ALIGN_DOWN(gap->used - c.len, c.len % HUGE_PAGE ? ABI_PAGE : HUGE_PAGE);
		if (gap->used - gap->start >= c.len && c.address >= gap->start) {
			gap->used = (uint64_t)TRY(map_fixed(c));
			return (long)c.address;
		}
	}
	return CROSS;
}

// A range's holes may be on offer as gaps too.
static bool touches_free_space(uint64_t address, uint64_t len)
{
	for (const struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++)
		if (address < gap->used && gap->start < address + len)
			return true;
	return false;
}

static bool is_held_file(struct stub_thread *t, uint64_t fd)
{
	struct descriptor_ref found;
	return fd == rights->fd && descriptor_find(t, fd, &found) &&
	       fd_serial(found.word) == rights->fd_serial;
}

static long serve_mmap(struct stub_thread *t, const uint64_t *a)
{
	uint64_t kind = a[3] & ~(uint64_t)(FLAGS_PASSED | FLAGS_IGNORED);
	struct logged_change c = { a[0], (uint64_t)TRY(page_length(a[0], a[1])),
				   .flags = a[3] & FLAGS_PASSED, .prot = (uint16_t)a[2] };
	if (!is_protection(a[2]) || a[5] % ABI_PAGE || a[5] >= GUEST_TOP)
		return CROSS;
	if (kind == (MAP_PRIVATE | MAP_ANONYMOUS) && !c.address)
		return map_anywhere(c);
	if (!map_rights_cover(rights, c.address, c.len) || touches_free_space(c.address, c.len))
		return CROSS;
	bool is_loading = map_range_holds(rights->file_range, c.address, c.len);
	if (kind == (MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS))
		return rights->may_drop || is_loading ? map_fixed(c) : CROSS;
	if (kind != (MAP_PRIVATE | MAP_FIXED) || !is_loading || !is_held_file(t, a[4]))
		return CROSS;
	c.kind = LOGGED_FILE;
	c.offset = a[5];
	return map_fixed(c);
}

static long serve_munmap(const uint64_t *a)
{
	uint64_t len = (uint64_t)TRY(covered_length(a[0], a[1]));
	if (!rights->may_drop || HOST_CALL(munmap, a[0], len) < 0)
		return CROSS;
	log_change((struct logged_change){ a[0], len, .kind = LOGGED_UNMAP });
	for (struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++)
		if (gap->used == a[0])
			gap->used = MIN(a[0] + len, gap->end);
	return 0;
}

static long serve_mprotect(const uint64_t *a)
{
	uint64_t len = (uint64_t)TRY(covered_length(a[0], a[1]));
	if (!is_protection(a[2]) || HOST_CALL(mprotect, a[0], len, host_prot((int)a[2])) < 0)
		return CROSS;
	log_change((struct logged_change){ a[0], len, .prot = (uint16_t)a[2],
					   .kind = LOGGED_PROTECT });
	return 0;
}

static long serve_brk(uint64_t wanted)
{
	if (!wanted)
		return (long)rights->brk;
	if (!map_range_holds(rights->heap, wanted, 0))
		return CROSS;
	uint64_t old_end = ALIGN_UP(rights->brk, ABI_PAGE), end = ALIGN_UP(wanted, ABI_PAGE);
	if (end > old_end && HOST_CALL(mmap, old_end, end - old_end, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1) < 0)
		return CROSS;
	if (end < old_end && (!rights->may_drop || HOST_CALL(munmap, end, old_end - end) < 0))
		return CROSS;
	log_change((struct logged_change){ wanted, .kind = LOGGED_BREAK });
	return (long)(rights->brk = wanted);
}

static long serve(struct stub_thread *t, const uint64_t *a)
{
	switch (t->regs.orig_rax) {
	case SYS_mmap:
		return serve_mmap(t, a);
	case SYS_munmap:
		return serve_munmap(a);
	case SYS_mprotect:
		return serve_mprotect(a);
	default:
		return serve_brk(a[0]);
	}
}

// These two leave the map as it is, so they need no lock. Threads often make them all at once.
long answer_madvise(struct stub_thread *t, const uint64_t *a)
{
	uint32_t version = mappings->version;
	uint64_t len = (uint64_t)TRY(covered_length(a[0], a[1]));
	atomic_thread_fence(memory_order_acquire);
	if (version % 2 == 0 || mappings->version != version || !rights->may_drop ||
	    (a[2] != MADV_DONTNEED && a[2] != MADV_FREE))
		return CROSS;
	return HOST_CALL(madvise, a[0], len, a[2]) < 0 ? CROSS : 0;
}

long answer_mapping(struct stub_thread *t, const uint64_t *a)
{
	uint32_t open = MAP_OPEN, held = MAP_HELD + index_of(t) * MAP_HOLDER_ONE;
	if (!t->slot->answers.may_map ||
	    !atomic_compare_exchange_strong(&mappings->lock, &open, held))
		return CROSS;
	long result = mappings->logged < MAP_LOG_SIZE ? serve(t, a) : CROSS;
	if (!atomic_compare_exchange_strong(&mappings->lock, &held, MAP_OPEN)) {
		mappings->lock = MAP_CLOSED;
		HOST_CALL(futex, &mappings->lock, FUTEX_WAKE, 1);
	}
	return result;
}
