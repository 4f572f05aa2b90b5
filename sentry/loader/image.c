// Laying out a new address space, and then having a stub map it.

#include <sys/personality.h>

#include "sentry/loader/program.h"
#include "sentry/mm/map.h"
#include "sentry/task/task.h"

#define PIE_BASE 0x555555554000UL
#define LIBRARY_TOP 0x7ff000000000UL
// Room for the library arena, and for trampolines up to 2 GiB beyond it.
#define LIBRARY_ROOM (6UL << 30)
// Past where a small program's own trampolines land.
#define HEAP_DISTANCE (32UL << 20)
#define STACK_AT_FIRST (8UL << 20)

enum { BATCH_MAX = 16 };
// How many bits of each page number are random.
enum { RANDOM_STACK = 20, RANDOM_LIBRARIES = 26, RANDOM_PIE = 28, RANDOM_HEAP = 18 };

static long add_mapping(struct mm *mm, struct map_request request)
{
	request.flags |= MAP_PRIVATE | MAP_FIXED;
	OWNED(vma) vma = NULL;
	TRY(mm_place(mm, &request));
	TRY(vma_from_request(mm, &request, &vma));
	vma->start = request.address;
	vma->end = vma->start + request.len;
	TRY(range_isolate(mm, vma->start, vma->end));
	vma_install(mm, MOVE(vma));
	return 0;
}

static long map_segments(struct mm *mm, const struct elf *elf, uint64_t bias)
{
	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->segment_count;
	     s++) {
		uint64_t address = bias + s->address, start = ALIGN_DOWN(address, ABI_PAGE);
		uint64_t file_end =
			s->file_size ? ALIGN_UP(address + s->file_size, ABI_PAGE) : start;
		uint64_t end = ALIGN_UP(address + s->memory_size, ABI_PAGE);
		if (file_end > start)
			TRY(add_mapping(mm, (struct map_request){ start, file_end - start, s->prot,
								  .file = elf->file,
								  .offset = s->offset -
									    (address - start) }));
		if (end > file_end)
			TRY(add_mapping(mm,
					(struct map_request){ file_end, end - file_end, s->prot }));
	}
	mm_remember_file(mm, bias + elf->start, bias + elf->end); // for its relocations
	return 0;
}

// The part of the bss that shares a page with the file's data.
static long clear_tails(struct mm *mm, const struct elf *elf, uint64_t bias)
{
	static char zeros[ABI_PAGE];
	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->segment_count;
	     s++) {
		uint64_t tail = bias + s->address + s->file_size,
			 len = ALIGN_UP(tail, ABI_PAGE) - tail;
		if (s->file_size && s->memory_size > s->file_size && (s->prot & PROT_WRITE) &&
		    mm_access(mm, tail, zeros, len, true) != len)
			return -ENOEXEC;
	}
	return 0;
}

// Gives the bias of a file that goes where libraries do.
static long place_as_library(struct mm *mm, const struct elf *elf, uint64_t *bias)
{
	*bias = 0;
	if (!elf->relocatable)
		return 0;
	struct map_request room = { .len = elf->end - elf->start + elf->alignment - ABI_PAGE,
				    .flags = MAP_DENYWRITE,
				    .file = elf->file };
	*bias = ALIGN_UP((uint64_t)TRY(mm_place(mm, &room)), elf->alignment) - elf->start;
	return 0;
}

static void record_segments(struct mm_layout *layout, const struct elf *elf, uint64_t bias)
{
	layout->code_start = UINT64_MAX;
	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->segment_count;
	     s++) {
		uint64_t start = bias + s->address, end = start + s->file_size;
		if (s->prot & PROT_EXEC) {
			layout->code_start = MIN(layout->code_start, start);
			layout->code_end = MAX(layout->code_end, end);
		}
		layout->data_start = MAX(layout->data_start, start);
		layout->data_end = MAX(layout->data_end, end);
	}
}

struct dice {
	uint64_t stack, libraries, pie, heap;
};

static uint64_t random_pages(uint64_t die, int bits)
{
	return (die & ((1UL << bits) - 1)) * ABI_PAGE;
}

static uint64_t place_heap(uint64_t above, uint64_t die)
{
	return ALIGN_UP(above, ABI_PAGE) + HEAP_DISTANCE + random_pages(die, RANDOM_HEAP);
}

static long add_stack(struct task *t, struct mm *mm, const struct image_request *request,
		      uint64_t top)
{
	uint64_t size = MAX(MIN(task_limit(t, RLIMIT_STACK), STACK_AT_FIRST),
			    stack_size_needed(request) + ABI_PAGE);
	size = ALIGN_UP(size, ABI_PAGE);
	int prot =
		PROT_READ | PROT_WRITE | (request->program->elf.executable_stack ? PROT_EXEC : 0);
	return add_mapping(mm, (struct map_request){ top - size, size, prot,
						     MAP_GROWSDOWN | MAP_NORESERVE | MAP_STACK,
						     .kind = VMA_STACK });
}

static long lay_out(struct task *t, struct mm *mm, const struct image_request *request,
		    struct image_addresses *at)
{
	const struct program *program = request->program;
	const struct elf *elf = &program->elf;
	struct mm_layout *layout = &mm->layout;
	struct dice dice = { 0 };
	if (request->secure || !(t->personality & ADDR_NO_RANDOMIZE))
		host_random(&dice, sizeof dice);
	at->stack_top = GUEST_TOP - ABI_PAGE - random_pages(dice.stack, RANDOM_STACK);
	layout->library_top = LIBRARY_TOP - random_pages(dice.libraries, RANDOM_LIBRARIES);
	layout->mmap_top = layout->library_top - LIBRARY_ROOM;
	TRY(mm_add_vdso(mm));
	TRY(add_stack(t, mm, request, at->stack_top));

	// A static PIE may be a loader run by hand, so it leaves the usual place free.
	uint64_t pie_base = PIE_BASE + random_pages(dice.pie, RANDOM_PIE);
	bool as_library = elf->relocatable && !program->interpreter_file;
	if (as_library)
		TRY(place_as_library(mm, elf, &at->bias));
	else if (elf->relocatable)
		at->bias = ALIGN_DOWN(pie_base, elf->alignment) - elf->start;
	TRY(map_segments(mm, elf, at->bias));
	record_segments(layout, elf, at->bias);
	layout->brk = layout->brk_start =
		place_heap(as_library ? pie_base : at->bias + elf->end, dice.heap);
	if (program->interpreter_file) {
		TRY(place_as_library(mm, &program->interpreter, &at->interpreter_bias));
		TRY(map_segments(mm, &program->interpreter, at->interpreter_bias));
	}
	at->entry = program->interpreter_file ? at->interpreter_bias + program->interpreter.entry
					      : at->bias + elf->entry;
	return at->entry < GUEST_TOP ? 0 : -ENOEXEC;
}

long image_plan(struct task *t, const struct image_request *request, struct image_addresses *at,
		struct mm **out)
{
	// Anyone can be root in a user namespace of their own. That must not let them inspect a
	// program that they cannot read.
	struct user_ns *user_ns = request->readable ? t->cred->user_ns : user_ns_first();
	OWNED(mm) mm = mm_new(t->account, NULL, user_ns);
	if (!mm)
		return -ENOMEM;
	mm->executable = file_get(request->program->file);
	if (t->mm) {
		mm->dump_filter = t->mm->dump_filter;
		mm->mdwe = mm_inherited_mdwe(t->mm);
		mm->refuses_huge_pages = t->mm->refuses_huge_pages;
	}
	mm->is_bottom_up = !request->secure && t->personality & ADDR_COMPAT_LAYOUT;
	TRY(lay_out(t, mm, request, at));
	*out = MOVE(mm);
	return 0;
}

static long map_in_stub(struct mm *mm, struct guest_thread *thread)
{
	struct change changes[BATCH_MAX];
	size_t count = 0;
	VMA_FOR_EACH(vma, mm, 0, GUEST_TOP) {
		if (count == BATCH_MAX) {
			TRY(guest_thread_change(thread, changes, count));
			count = 0;
		}
		changes[count++] = change_for_vma(vma, mm->refuses_huge_pages ? MAP_STACK : 0);
	}
	return guest_thread_change(thread, changes, count);
}

long image_load(struct mm *mm, struct guest_thread *thread, const struct image_request *request,
		const struct image_addresses *at)
{
	mm->space = space_get(guest_thread_space(thread));
	TRY(map_in_stub(mm, thread));
	TRY(clear_tails(mm, &request->program->elf, at->bias));
	TRY(clear_tails(mm, &request->program->interpreter, at->interpreter_bias));
	return stack_build(mm, request, at);
}
