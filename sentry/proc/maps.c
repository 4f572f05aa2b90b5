// The files of /proc/PID that list an address space's mappings.
#include <linux/magic.h>
#include <linux/mempolicy.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "sentry/mm/pages.h"
#include "sentry/mm/resident.h"
#include "sentry/proc/tables.h"
#include "sentry/uaccess/copy.h"

enum { MAPS_NAME_COLUMN = 73 };

// Mappings above the guest's part of the address space, which it can use but not change.
static const struct vma vdso_data = { .start = STUB_GLOBALS,
				      .end = STUB_GLOBALS + ABI_PAGE,
				      .prot = PROT_READ,
				      .max_prot = PROT_READ },
			vsyscall = { .start = ARCH_VSYSCALL_PAGE,
				     .end = ARCH_VSYSCALL_PAGE + ABI_PAGE,
				     .prot = PROT_EXEC };

struct identity {
	dev_t dev;
	uint64_t ino, offset;
};

static struct identity identity_of(const struct vma *vma)
{
	if (vma->file)
		return (struct identity){ vma->file->inode->attr.dev, vma->file->inode->attr.ino,
					  vma->offset };
	return vma->shared ? (struct identity){ makedev(0, 1), vma->shared_id, vma->offset }
			   : (struct identity){ 0 };
}

// Gives the length. `name` has room for ABI_PATH_MAX bytes.
static long name_of(const struct vma *vma, struct fs_context *fs, char *name)
{
	if (vma->file)
		return path_to_text(&vma->file->path, fs, name);
	if (vma->name && vma->kind == VMA_ORDINARY)
		return snprintf(name, ABI_PATH_MAX, "[anon%s:%s]", vma->shared ? "_shmem" : "",
				vma->name->text);
	return snprintf(name, ABI_PATH_MAX, "%s",
			vma->shared			? "/dev/zero (deleted)"
			: vma->kind == VMA_HEAP		? "[heap]"
			: vma->kind == VMA_STACK	? "[stack]"
			: vma->kind == VMA_VDSO		? "[vdso]"
			: vma->start == vdso_data.start ? "[vvar]"
			: vma->start == vsyscall.start	? "[vsyscall]"
							: "");
}

static void show_escaped(struct text *out, const char *name, long len, const char *special)
{
	for (long at = 0, plain = 0; at <= len; at++) {
		if (at < len && !strchr(special, name[at]))
			continue;
		text_append(out, name + plain, (size_t)(at - plain));
		if (at < len)
			text_printf(out, "\\%03o", name[at]);
		plain = at + 1;
	}
}

static void show_heading(struct text *out, const struct vma *vma, const char *name, long len)
{
	struct identity identity = identity_of(vma);
	size_t line_start = out->len;
	text_printf(out, "%08lx-%08lx %c%c%c%c %08lx %02x:%02x %lu ", vma->start, vma->end,
		    vma->prot & PROT_READ ? 'r' : '-', vma->prot & PROT_WRITE ? 'w' : '-',
		    vma->prot & PROT_EXEC ? 'x' : '-', vma->shared ? 's' : 'p', identity.offset,
		    major(identity.dev), minor(identity.dev), identity.ino);
	if (len > 0)
		text_printf(out, "%*s", MAX(MAPS_NAME_COLUMN - (int)(out->len - line_start), 1),
			    "");
	show_escaped(out, name, len, "\n");
	text_printf(out, "\n");
}

// One pass over the mappings.
struct listing {
	struct text *out;
	struct fs_context *fs; // the reader's
	struct mm *mm;
	struct smaps *smaps;	     // NULL if it is not wanted, or the host refuses it
	struct memory_policy policy; // the task's
	// For smaps_rollup.
	struct vma all;
	struct page_sums sums;
	uint64_t locked, anonymous_pss, file_pss, shared_pss;
};

static void show_line(struct listing *l, const struct vma *vma)
{
	UNZEROED char name[ABI_PATH_MAX];
	show_heading(l->out, vma, name, name_of(vma, l->fs, name));
}

static void show_kib(struct text *out, const char *label, uint64_t kib)
{
	text_printf(out, "%s:%*lu kB\n", label, 23 - (int)strlen(label), kib);
}

static void show_sums(struct text *out, const struct page_sums *sums, int first, int end)
{
	for (int i = first; i < end; i++)
		show_kib(out, page_sum_labels[i], sums->kib[i]);
}

static bool may_have_huge_pages(const struct mm *mm, const struct vma *vma)
{
	const uint64_t huge_page = 2 << 20;
	return vma_is_private_anonymous(vma) && !mm->refuses_huge_pages &&
	       ALIGN_UP(vma->start, huge_page) < ALIGN_DOWN(vma->end, huge_page) &&
	       vma->page_advice != MADV_NOHUGEPAGE &&
	       (strstr(machine.huge_pages, "[always]") ||
		(vma->page_advice && strstr(machine.huge_pages, "[madvise]")));
}

static void show_flags(struct text *out, const struct vma *vma)
{
	const struct {
		bool set;
		const char *name;
	} flags[] = {
		{ vma->prot & PROT_READ, "rd" },
		{ vma->prot & PROT_WRITE, "wr" },
		{ vma->prot & PROT_EXEC, "ex" },
		{ vma->shared && vma->max_prot & PROT_WRITE, "sh" },
		{ vma->max_prot & PROT_READ, "mr" },
		{ vma->max_prot & PROT_WRITE, "mw" },
		{ vma->max_prot & PROT_EXEC, "me" },
		{ vma->shared, "ms" },
		{ vma->grows_down, "gd" },
		{ vma->userfault_modes & UFFDIO_REGISTER_MODE_MISSING, "um" },
		{ vma->userfault_modes & UFFDIO_REGISTER_MODE_WP, "uw" },
		{ vma->locked, "lo" },
		{ vma->access_advice == MADV_SEQUENTIAL, "sr" },
		{ vma->access_advice == MADV_RANDOM, "rr" },
		{ vma->dont_fork, "dc" },
		{ vma->locked_on_fault, "lf" },
		{ !vma->shared && (vma->prot & PROT_WRITE || vma->was_writable) &&
			  (!vma->no_reserve || vma->grows_down),
		  "ac" },
		{ vma->no_reserve && !vma->grows_down, "nr" },
		{ vma->wipe_on_fork, "wf" },
		{ vma->dont_dump || vma->start == vdso_data.start, "dd" },
		{ vma->page_advice == MADV_HUGEPAGE, "hg" },
		{ vma->page_advice == MADV_NOHUGEPAGE && !vma->grows_down, "nh" },
		{ vma->mergeable, "mg" },
		{ vma->sealed, "sl" },
		{ vma->is_guard, "gu" },
	};
	text_printf(out, "VmFlags: ");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].set)
			text_printf(out, "%s ", flags[i].name);
	text_printf(out, "\n");
}

static struct page_sums sums_of(struct listing *l, const struct vma *vma)
{
	return l->smaps ? smaps_sum(l->smaps, vma) : (struct page_sums){ 0 };
}

static void show_details(struct listing *l, const struct vma *vma)
{
	struct page_sums sums = sums_of(l, vma);
	show_line(l, vma);
	show_kib(l->out, "Size", kib(vma->end - vma->start));
	show_kib(l->out, "KernelPageSize", kib(ABI_PAGE));
	show_kib(l->out, "MMUPageSize", kib(ABI_PAGE));
	show_sums(l->out, &sums, 0, l->smaps ? SUM_COUNT : 0);
	show_kib(l->out, "Locked", vma->locked ? sums.kib[SUM_PSS] : 0);
	text_printf(l->out, "THPeligible:    %8d\n", may_have_huge_pages(l->mm, vma));
	show_flags(l->out, vma);
}

static void show_pages(struct text *out, const char *label, uint64_t sum)
{
	if (sum)
		text_printf(out, " %s=%lu", label, sum / kib(ABI_PAGE));
}

static void show_policy(struct text *out, struct memory_policy policy)
{
	static const char *const modes[] = { "default",
					     "prefer",
					     "bind",
					     "interleave",
					     "local",
					     "prefer (many)",
					     "weighted interleave" };
	size_t mode = policy.mode & ~MPOL_MODE_FLAGS;
	text_printf(out, "%s%s%s", mode < ARRAY_SIZE(modes) ? modes[mode] : "unknown",
		    policy.mode & MPOL_F_STATIC_NODES	  ? "=static"
		    : policy.mode & MPOL_F_RELATIVE_NODES ? "=relative"
							  : "",
		    policy.nodes ? ":0" : "");
}

static void show_placement(struct listing *l, const struct vma *vma)
{
	if (vma->start == vsyscall.start)
		return;
	text_printf(l->out, "%08lx ", vma->start);
	show_policy(l->out, vma->memory_policy.mode ? vma->memory_policy : l->policy);
	if (vma->file || vma->shared) {
		UNZEROED char name[ABI_PATH_MAX];
		text_printf(l->out, " file=");
		show_escaped(l->out, name, name_of(vma, l->fs, name), "\n\t= ");
	} else if (vma->kind == VMA_HEAP || vma->kind == VMA_STACK) {
		text_printf(l->out, vma->kind == VMA_HEAP ? " heap" : " stack");
	}
	struct page_sums sums = sums_of(l, vma);
	uint64_t all = sums.kib[SUM_RSS], anonymous = sums.kib[SUM_ANONYMOUS],
		 dirty = sums.kib[SUM_SHARED_DIRTY] + sums.kib[SUM_PRIVATE_DIRTY];
	show_pages(l->out, "anon", anonymous);
	show_pages(l->out, "dirty", dirty);
	show_pages(l->out, "mapped", all != anonymous && all != dirty ? all : 0);
	show_pages(l->out, "N0", all);
	text_printf(l->out, all ? " kernelpagesize_kB=%lu\n" : "\n", kib(ABI_PAGE));
}

static void add_up(struct listing *l, const struct vma *vma)
{
	struct page_sums sums = sums_of(l, vma);
	for (int i = 0; i < SUM_COUNT; i++)
		l->sums.kib[i] += sums.kib[i];
	uint64_t pss = sums.kib[SUM_PSS];
	// A private mapping's dirty pages are mostly its own.
	uint64_t own = vma->shared ? 0
		       : vma->file ? MIN(sums.kib[SUM_PSS_DIRTY], sums.kib[SUM_ANONYMOUS])
				   : pss;
	bool is_in_memory = !vma->file || vma->file->inode->fs->ops->magic == TMPFS_MAGIC;
	l->anonymous_pss += own;
	*(is_in_memory ? &l->shared_pss : &l->file_pss) += pss - own;
	l->locked += vma->locked ? pss : 0;
	l->all.start = l->all.start ?: vma->start;
	l->all.end = vma->start < GUEST_TOP ? vma->end : l->all.end;
}

// Goes on from view->part, until the text has `wanted` bytes. Gives whether the task has memory.
static long list_mappings(const struct proc_view *view, struct listing *l, size_t wanted,
			  void (*visit)(struct listing *l, const struct vma *vma))
{
	OWNED(mm) mm = l->mm = proc_mm_of(view);
	if (!mm)
		return false;
	OWNED(smaps) smaps = NULL;
	if (visit != show_line && smaps_open(view->reader->account, mm, &smaps) == -ENOMEM)
		return -ENOMEM;
	l->smaps = smaps;
	l->fs = view->reader->fs;
	struct proc_part *part = view->part;
	while (!(part->is_unfinished = l->out->len >= wanted) && !l->out->failed) {
		OWNED(vma) copy = NULL;
		TRY(view->reader->waiter.killed ? -EINTR : vma_copy_from(mm, part->next, &copy));
		const struct vma *vma = copy			     ? copy
					: part->next < vdso_data.end ? &vdso_data
								     : &vsyscall;
		if (vma == &vsyscall && (!machine.has_vsyscall_page || part->next == vma->end))
			break;
		visit(l, vma);
		part->next = vma->end;
	}
	return true;
}

long proc_show_maps(const struct proc_view *view, struct text *out)
{
	return list_mappings(view, &(struct listing){ out },
			     MAX(view->part->wanted, (size_t)ABI_PAGE), show_line);
}

// The host's smaps is read from its start for each part, so the parts grow.
static size_t part_with_sums(const struct proc_view *view)
{
	return 8 * MAX(MIN(view->part->wanted, SIZE_MAX / 8), (size_t)ABI_PAGE);
}

long proc_show_smaps(const struct proc_view *view, struct text *out)
{
	return list_mappings(view, &(struct listing){ out }, part_with_sums(view), show_details);
}

long proc_show_numa_maps(const struct proc_view *view, struct text *out)
{
	struct listing listing = { out, .policy = view->task->memory_policy };
	return list_mappings(view, &listing, part_with_sums(view), show_placement);
}

// What the host tells even those who may not read its smaps.
static long show_totals(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return -ESRCH;
	struct gofer_resident resident = resident_of(mm);
	show_kib(out, "Rss", kib(resident.anonymous + resident.file + resident.shared));
	show_kib(out, "Anonymous", kib(resident.anonymous));
	show_kib(out, "Swap", kib(resident.swapped));
	return 0;
}

long proc_show_smaps_rollup(const struct proc_view *view, struct text *out)
{
	struct listing l = { out };
	if (!TRY(list_mappings(view, &l, SIZE_MAX, add_up)))
		return -ESRCH;
	show_heading(out, &l.all, "[rollup]", strlen("[rollup]"));
	if (!l.smaps)
		return show_totals(view, out);
	show_sums(out, &l.sums, 0, SUM_SHARED_CLEAN);
	show_kib(out, "Pss_Anon", l.anonymous_pss);
	show_kib(out, "Pss_File", l.file_pss);
	show_kib(out, "Pss_Shmem", l.shared_pss);
	show_sums(out, &l.sums, SUM_SHARED_CLEAN, SUM_COUNT);
	show_kib(out, "Locked", l.locked);
	return 0;
}

// Linux's struct procmap_query.
struct maps_query {
	uint64_t size, flags, address;
	uint64_t start, end, mapping_flags, page_size, offset, ino;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

// The lowest three bits are PROT_ bits.
enum { QUERY_SHARED = 0x08, QUERY_OR_NEXT = 0x10, QUERY_FILE = 0x20, QUERY_ALL = 0x3f };
#define MAPS_QUERY _IOWR('f', 17, struct maps_query)

static uint64_t query_flags_of(const struct vma *vma)
{
	return (uint64_t)vma->prot | (vma->shared ? QUERY_SHARED : 0) |
	       (vma->file ? QUERY_FILE : 0);
}

// Gives the length of the name, which has room for ABI_PATH_MAX bytes.
static long query_answer(struct mm *mm, struct maps_query *query, struct fs_context *fs, char *name)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_from_locked(mm, query->address);
	while (vma &&
	       (vma_is_hidden(vma) || (query->flags & ~QUERY_OR_NEXT & ~query_flags_of(vma))))
		vma = vma_from_locked(mm, vma->end);
	if (!vma || (vma->start > query->address && !(query->flags & QUERY_OR_NEXT)))
		return -ENOENT;
	struct identity identity = identity_of(vma);
	query->start = vma->start;
	query->end = vma->end;
	query->mapping_flags = query_flags_of(vma) & ~QUERY_FILE;
	query->page_size = ABI_PAGE;
	query->offset = identity.offset;
	query->ino = identity.ino;
	query->major = major(identity.dev);
	query->minor = minor(identity.dev);
	query->build_id_size = 0; // as for a file whose first page is not in memory
	return name_of(vma, fs, name);
}

long proc_query_maps(const struct proc_view *view, unsigned request, gaddr argument)
{
	struct task *t = view->reader;
	struct maps_query query;
	uint64_t size;
	if (request != MAPS_QUERY)
		return -ENOTTY;
	TRY(copy_in(t, &size, argument, sizeof size));
	if (size < offsetof(struct maps_query, start))
		return -EINVAL;
	TRY(copy_struct_in(t, &query, sizeof query, argument, size));
	if ((query.flags & ~QUERY_ALL) || !query.name != !query.name_size ||
	    !query.build_id != !query.build_id_size)
		return -EINVAL;
	OWNED(mm) mm = proc_mm_of(view);
	char name[ABI_PATH_MAX];
	size_t len = (size_t)TRY(mm ? query_answer(mm, &query, t->fs, name) : -ESRCH);
	name[len] = 0;
	if (query.name_size && len >= query.name_size)
		return -ENAMETOOLONG;
	query.name_size = query.name_size && len ? (uint32_t)len + 1 : 0;
	TRY(copy_out(t, gaddr_of(query.name), name, query.name_size));
	return copy_out(t, argument, &query, MIN(size, sizeof query));
}

// A link in map_files is numbered by its mapping's first page.
static const struct vma *linked_from_locked(struct mm *mm, long page)
{
	VMA_FOR_EACH(vma, mm, (uint64_t)page * ABI_PAGE, GUEST_TOP)
		if (vma->file && vma->start >= (uint64_t)page * ABI_PAGE)
			return vma;
	return NULL;
}

static long next_link(const struct proc_view *directory, long from)
{
	OWNED(mm) mm = proc_mm_of(directory);
	if (!mm)
		return -1;
	GUARD(&mm->lock);
	const struct vma *vma = linked_from_locked(mm, from);
	return vma ? (long)(vma->start / ABI_PAGE) : -1;
}

static const struct vma *linked_at_locked(struct mm *mm, long page)
{
	const struct vma *vma = vma_at(mm, (uint64_t)page * ABI_PAGE);
	return vma && vma->file && vma->start == (uint64_t)page * ABI_PAGE ? vma : NULL;
}

static long describe_link(const struct proc_view *directory, long page, char *name)
{
	OWNED(mm) mm = proc_mm_of(directory);
	if (!mm)
		return -ENOENT;
	GUARD(&mm->lock);
	const struct vma *vma = linked_at_locked(mm, page);
	if (!vma)
		return -ENOENT;
	snprintf(name, PROC_NAME_SIZE, "%lx-%lx", vma->start, vma->end);
	return (vma->file->readable ? S_IRUSR : 0) | (vma->file->writable ? S_IWUSR : 0);
}

static long link_mode(const struct proc_view *directory, long page)
{
	return describe_link(directory, page, (char[PROC_NAME_SIZE]){ 0 });
}

static void link_name(const struct proc_view *directory, long page, char *name)
{
	if (describe_link(directory, page, name) < 0)
		*name = 0;
}

static long link_number(const struct proc_view *directory, const char *name)
{
	char exact[PROC_NAME_SIZE];
	long page = (long)(strtoull(name, NULL, 16) / ABI_PAGE);
	TRY(describe_link(directory, page, exact));
	return strcmp(name, exact) == 0 ? page : -ENOENT;
}

static long linked_path(const struct proc_view *view, struct path *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return -ENOENT;
	GUARD(&mm->lock);
	const struct vma *vma = linked_at_locked(mm, view->number);
	if (!vma)
		return -ENOENT;
	*out = path_get(&vma->file->path);
	return 0;
}

static long show_link(const struct proc_view *view, struct text *out)
{
	OWNED_PATH(path);
	TRY(linked_path(view, &path));
	char name[ABI_PATH_MAX];
	text_append(out, name, (size_t)TRY(path_to_text(&path, view->reader->fs, name)));
	return 0;
}

// It would pass the permissions of the directories above the file.
static long follow_link(const struct proc_view *view, struct path *out)
{
	const struct cred *cred = view->reader->cred;
	return cred_capable(cred, CAP_CHECKPOINT_RESTORE) || cred_capable(cred, CAP_SYS_ADMIN)
		       ? linked_path(view, out)
		       : -EPERM;
}

const struct proc_series proc_mapped_files = {
	&(const struct proc_entry)PROC_LINK("", .inspects = true, .show = show_link,
					    .jump = follow_link),
	next_link,
	link_mode,
	.name = link_name,
	.find = link_number,
};
