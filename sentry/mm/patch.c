#include "sentry/mm/patch.h"

#include "platform/arch.h"
#include "platform/shortcuts.h"
#include "sentry/mm/map.h"

// A patch costs about as much as this many traps.
enum { TRAPS_BEFORE_PATCH = 12 };
enum { SITES_STEP = 32, SITES_MAX = 1024 };

// Under mm.lock. Only the holder of the mmap lock removes a site or gives it a trampoline.
struct patches {
	size_t count;
	struct site {
		uint64_t address, trampoline; // 0 until it is patched
		unsigned traps;
		uint16_t jump; // what replaced SYSCALL_BYTES; 0 once that code is unmapped
	} sites[];
};

static size_t patches_size(size_t count)
{
	return sizeof(struct patches) + ALIGN_UP(count, SITES_STEP) * sizeof(struct site);
}

#define SITES_OF(mm) ((mm)->patches ? (mm)->patches->count : 0)

static bool overlaps(uint64_t start, uint64_t len, uint64_t other_start, uint64_t other_end)
{
	return start < other_end && other_start < start + len;
}

static struct site *site_find_locked(struct mm *mm, uint64_t address)
{
	for (size_t i = 0; i < SITES_OF(mm); i++)
		if (mm->patches->sites[i].address == address)
			return &mm->patches->sites[i];
	return NULL;
}

static struct site *site_add_locked(struct mm *mm, uint64_t address)
{
	size_t count = SITES_OF(mm);
	if (count % SITES_STEP == 0) {
		struct patches *grown = count < SITES_MAX ? mem_resize(mm->account, mm->patches,
								       patches_size(count + 1))
							  : NULL;
		if (!grown)
			return NULL;
		mm->patches = grown;
	}
	mm->patches->sites[mm->patches->count++] = (struct site){ .address = address };
	return &mm->patches->sites[count];
}

// Gives the first free place in the window, or 0; also if the site is too near another patch.
static uint64_t choose_trampoline(struct mm *mm, uint64_t address, uint64_t window)
{
	GUARD(&mm->lock);
	for (uint64_t place = window; place < window + TRAMPOLINE_CHOICES;) {
		uint64_t after = place;
		for (size_t i = 0; i < SITES_OF(mm); i++) {
			const struct site *other = &mm->patches->sites[i];
			if (other->jump &&
			    overlaps(other->address, JUMP_SIZE, address, address + JUMP_SIZE))
				return 0;
			if (overlaps(other->trampoline, TRAMPOLINE_SIZE, place,
				     place + TRAMPOLINE_SIZE))
				after = MAX(after, other->trampoline + TRAMPOLINE_SIZE);
		}
		if (after == place)
			return place;
		place = after;
	}
	return 0;
}

static long map_trampoline_page(const struct mm_caller *caller, uint64_t page)
{
	const struct vma *there = vma_from_locked(caller->mm, page);
	if (there->start <= page)
		return there->kind == VMA_TRAMPOLINES ? 0 : -EEXIST;
	int prot = PROT_READ | PROT_WRITE | PROT_EXEC;
	OWNED(vma)
	vma = vma_new(caller->mm, &(struct vma){ .start = page,
						 .end = page + ABI_PAGE,
						 .prot = prot,
						 .kind = VMA_TRAMPOLINES });
	return vma ? mm_do_map(caller, &vma, 0, AT_ONCE) : -ENOMEM;
}

// The whole mapping is made writable for a moment, so that the host does not split it.
static long rewrite_site(const struct mm_caller *caller, uint64_t address, uint16_t from,
			 uint16_t to)
{
	const struct vma *text = vma_at(caller->mm, address);
	if (!text)
		return -EFAULT;
	uint64_t len = text->end - text->start;
	const struct change changes[] = {
		{ CHANGE_PROTECT, text->start, len, text->prot | PROT_WRITE },
		{ CHANGE_EXCHANGE, address, sizeof from, .expected = from, .desired = to },
		{ CHANGE_PROTECT, text->start, len, text->prot },
	};
	long result = guest_thread_change(caller->thread, changes, ARRAY_SIZE(changes));
	if (result < 0)
		IGNORE(guest_thread_change(caller->thread, &changes[2], 1));
	return result;
}

static void site_set_trampoline(struct mm *mm, uint64_t address, uint64_t trampoline, uint16_t jump)
{
	GUARD(&mm->lock);
	struct site *site = site_find_locked(mm, address);
	if (site)
		*site = (struct site){ address, trampoline, site->traps, jump };
	if (jump) {
		mm->patched_start = MIN(mm->patched_start ?: address, address);
		mm->patched_end = MAX(mm->patched_end, address + sizeof jump);
	}
}

static bool site_is_known(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	return site_find_locked(mm, address);
}

static long patch(const struct mm_caller *caller, uint64_t address)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	const struct vma *text = address < GUEST_TOP ? vma_at(mm, address) : NULL;
	uint8_t code[JUMP_SIZE], trampoline[TRAMPOLINE_SIZE];
	if (!text || text->shared || text->dont_fork || text->prot != (PROT_READ | PROT_EXEC) ||
	    address + JUMP_SIZE > text->end || !site_is_known(mm, address) ||
	    guest_thread_read(caller->thread, address, code, sizeof code) != sizeof code ||
	    !trampoline_can_patch(address, code))
		return -EPERM;
	uint64_t window = trampoline_window(address, code);
	if (window < GUEST_BOTTOM || window >= GUEST_TOP - ABI_PAGE)
		return -EPERM;
	uint64_t place = choose_trampoline(mm, address, window);
	if (!place)
		return -ENOSPC;
	mm_forget_range(mm, text->start, text->end);
	TRY(map_trampoline_page(caller, ALIGN_DOWN(place, ABI_PAGE)));
	TRY(map_trampoline_page(caller, ALIGN_DOWN(place + TRAMPOLINE_SIZE - 1, ABI_PAGE)));
	trampoline_write(trampoline, place, address, platform_fast_entry());
	if (!guest_thread_write_later(caller->thread, place, trampoline, sizeof trampoline) &&
	    guest_thread_write(caller->thread, place, trampoline, sizeof trampoline) !=
		    sizeof trampoline)
		return -EFAULT;
	uint16_t jump = trampoline_jump((unsigned)(place - window));
	site_set_trampoline(mm, address, place, jump);
	long result = rewrite_site(caller, address, SYSCALL_BYTES, jump);
	if (result < 0)
		site_set_trampoline(mm, address, 0, 0);
	return result;
}

bool patches_count_trap(struct mm *mm, uint64_t pc, bool hot)
{
	uint64_t address = pc - SYSCALL_INSTRUCTION_SIZE;
	GUARD(&mm->lock);
	struct site *site = site_find_locked(mm, address) ?: site_add_locked(mm, address);
	if (site && !site->jump) // so the code that is there now needs no old trampoline
		site->trampoline = 0;
	if (site && hot && site->traps < TRAPS_BEFORE_PATCH)
		site->traps = TRAPS_BEFORE_PATCH - 1;
	return site && site->traps <= TRAPS_BEFORE_PATCH && ++site->traps == TRAPS_BEFORE_PATCH;
}

void patches_add(const struct mm_caller *caller, uint64_t pc)
{
	patch(caller, pc - SYSCALL_INSTRUCTION_SIZE);
}

void patches_leave_trampoline(struct mm *mm, struct regs *regs)
{
	GUARD(&mm->lock);
	for (size_t i = 0; i < SITES_OF(mm); i++) {
		const struct site *site = &mm->patches->sites[i];
		if (site->trampoline && regs_pc(regs) - site->trampoline < TRAMPOLINE_SIZE)
			regs_set_pc(regs, site->address);
	}
}

void patches_hide(struct mm *mm, uint64_t address, void *copy, size_t len)
{
	if (likely(!overlaps(address, len, mm->patched_start, mm->patched_end)))
		return;
	uint8_t *bytes = copy;
	GUARD(&mm->lock);
	for (size_t i = 0; i < SITES_OF(mm); i++) {
		const struct site *site = &mm->patches->sites[i];
		for (unsigned k = 0; site->jump && k < sizeof site->jump; k++) {
			uint64_t at = site->address + k - address;
			if (at < len && bytes[at] == (uint8_t)(site->jump >> 8 * k))
				bytes[at] = (uint8_t)(SYSCALL_BYTES >> 8 * k);
		}
	}
}

void patches_hide_copied(struct mm *mm, uint64_t address, void *copy, size_t len)
{
	GUARD(&mm->lock);
	for (size_t i = 0; i < SITES_OF(mm); i++) {
		const struct site *site = &mm->patches->sites[i];
		uint64_t at = site->address - address;
		if (!site->trampoline || at >= len || len - at < JUMP_SIZE)
			continue;
		uint8_t *code = (uint8_t *)copy + at;
		uint64_t choice = site->trampoline - trampoline_window(site->address, code);
		uint16_t jump = trampoline_jump((unsigned)choice);
		if (choice < TRAMPOLINE_CHOICES && memcmp(code, &jump, sizeof jump) == 0)
			memcpy(code, &(uint16_t){ SYSCALL_BYTES }, sizeof jump);
	}
}

bool patches_depend_on(struct mm *mm, uint64_t start, uint64_t end)
{
	GUARD(&mm->lock);
	for (size_t i = 0; i < SITES_OF(mm); i++) {
		const struct site *site = &mm->patches->sites[i];
		if (site->jump && overlaps(site->address, JUMP_SIZE, start, end))
			return true;
	}
	return false;
}

// Gives a site that depends on the range, and forgets it. One whose code is discarded keeps its
// trampoline: a program may map a copy in its place, jump and all, as those do that move their code
// to huge pages.
static bool take_site_in(struct mm *mm, uint64_t start, uint64_t end, bool discarded,
			 struct site *out)
{
	GUARD(&mm->lock);
	for (size_t i = 0; i < SITES_OF(mm); i++) {
		struct site *site = &mm->patches->sites[i];
		if (discarded && site->trampoline && site->address >= start && site->address < end)
			*site = (struct site){ site->address, site->trampoline };
		bool is_discarded = site->trampoline && !site->jump;
		if ((!is_discarded && overlaps(site->address, JUMP_SIZE, start, end)) ||
		    (site->trampoline && overlaps(site->trampoline, TRAMPOLINE_SIZE, start, end))) {
			*out = *site;
			*site = mm->patches->sites[--mm->patches->count];
			return true;
		}
	}
	return false;
}

void patches_forget(const struct mm_caller *caller, uint64_t start, uint64_t end, bool discarded)
{
	for (struct site site; take_site_in(caller->mm, start, end, discarded, &site);)
		if (site.jump)
			rewrite_site(caller, site.address, site.jump, SYSCALL_BYTES);
}

long patches_copy_locked(struct mm *to, const struct mm *from)
{
	if (!SITES_OF(from))
		return 0;
	to->patched_start = from->patched_start;
	to->patched_end = from->patched_end;
	to->patches = mem_dup(to->account, from->patches, patches_size(from->patches->count));
	return to->patches ? 0 : -ENOMEM;
}
