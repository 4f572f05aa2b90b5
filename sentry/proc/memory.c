// The files of /proc/PID that show an address space.
#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "sentry/mm/mm.h"
#include "sentry/proc/tables.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/uaccess/copy.h"

enum { MAPS_NAME_COLUMN = 73 };

static const char *const kind_names[VMA_TRAMPOLINES] = {
	[VMA_HEAP] = "[heap]",
	[VMA_STACK] = "[stack]",
	[VMA_VDSO] = "[vdso]",
};

static struct mm *mm_if_allowed(const struct proc_view *view)
{
	GUARD(&tasks_lock);
	struct mm *mm = view->task->mm;
	return mm && proc_check_access_locked(view) == 0 ? mm_get(mm) : NULL;
}

struct mm *proc_mm_of(const struct proc_view *view)
{
	struct mm *mm = mm_if_allowed(view);
	if (mm)
		mm_catch_up(mm);
	return mm;
}

static void show_path(struct text *out, const struct path *path, struct fs_context *fs)
{
	char name[ABI_PATH_MAX];
	long len = path_to_text(path, fs, name);
	for (long at = 0; at < len; at++) {
		long plain = (char *)(memchr(name + at, '\n', (size_t)(len - at)) ?: name + len) -
			     (name + at);
		text_append(out, name + at, (size_t)plain);
		at += plain;
		if (at < len)
			text_printf(out, "\\012");
	}
}

static void show_mapping_locked(struct text *out, const struct vma *vma, struct fs_context *fs)
{
	const struct attr none = { 0 }, *attr = vma->file ? &vma->file->inode->attr : &none;
	size_t line_start = out->len;
	text_printf(out, "%08lx-%08lx %c%c%c%c %08lx %02x:%02x %lu ", vma->start, vma->end,
		    vma->prot & PROT_READ ? 'r' : '-', vma->prot & PROT_WRITE ? 'w' : '-',
		    vma->prot & PROT_EXEC ? 'x' : '-', vma->shared ? 's' : 'p',
		    vma->file ? vma->offset : 0, major(attr->dev), minor(attr->dev), attr->ino);
	const char *name = kind_names[vma->kind];
	if (name || vma->file)
		text_printf(out, "%*s%s", MAX(MAPS_NAME_COLUMN - (int)(out->len - line_start), 1),
			    "", name ? name : "");
	if (vma->file && !name)
		show_path(out, &vma->file->path, fs);
	text_printf(out, "\n");
}

// The host pages the guest, and tells only totals: see smaps_rollup.
static void show_details_locked(struct text *out, const struct vma *vma)
{
	uint64_t size = kib(vma->end - vma->start);
	text_printf(out, "Size:           %8lu kB\n", size);
	text_printf(out, "KernelPageSize: %8lu kB\nMMUPageSize:    %8lu kB\n", kib(ABI_PAGE),
		    kib(ABI_PAGE));
	if (vma->locked)
		text_printf(out, "Rss:            %8lu kB\n", size);
	text_printf(out, "Locked:         %8lu kB\n", vma->locked ? size : 0);
	const struct {
		bool set;
		const char *name;
	} flags[] = {
		{ vma->prot & PROT_READ, "rd" },
		{ vma->prot & PROT_WRITE, "wr" },
		{ vma->prot & PROT_EXEC, "ex" },
		{ vma->shared, "sh" },
		{ vma->max_prot & PROT_READ, "mr" },
		{ vma->max_prot & PROT_WRITE, "mw" },
		{ vma->max_prot & PROT_EXEC, "me" },
		{ vma->shared, "ms" },
		{ vma->grows_down, "gd" },
		{ vma->locked, "lo" },
		{ vma->dont_fork, "dc" },
		{ vma->wipe_on_fork, "wf" },
	};
	text_printf(out, "VmFlags: ");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].set)
			text_printf(out, "%s ", flags[i].name);
	text_printf(out, "\n");
}

static long show_mappings(const struct proc_view *view, bool with_details, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return 0;
	GUARD(&mm->lock);
	struct proc_part *part = view->part;
	for (const struct vma *vma; (vma = vma_from_locked(mm, part->next));
	     part->next = vma->end) {
		part->is_unfinished = out->len >= MAX(part->wanted, (size_t)ABI_PAGE);
		if (part->is_unfinished)
			break;
		if (vma_is_hidden(vma))
			continue;
		show_mapping_locked(out, vma, view->reader->fs);
		if (with_details)
			show_details_locked(out, vma);
	}
	return 0;
}

long proc_show_maps(const struct proc_view *view, struct text *out)
{
	return show_mappings(view, false, out);
}

long proc_show_smaps(const struct proc_view *view, struct text *out)
{
	return show_mappings(view, true, out);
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
	const struct attr none = { 0 }, *attr = vma->file ? &vma->file->inode->attr : &none;
	query->start = vma->start;
	query->end = vma->end;
	query->mapping_flags = query_flags_of(vma) & ~QUERY_FILE;
	query->page_size = ABI_PAGE;
	query->offset = vma->file ? vma->offset : 0;
	query->ino = attr->ino;
	query->major = major(attr->dev);
	query->minor = minor(attr->dev);
	query->build_id_size = 0; // as for a file whose first page is not in memory
	if (vma->file)
		return path_to_text(&vma->file->path, fs, name);
	return snprintf(name, ABI_PATH_MAX, "%s", kind_names[vma->kind] ?: "");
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

static struct mm_layout layout_of(struct mm *mm)
{
	GUARD(&mm->lock);
	return mm->layout;
}

static void show_range(struct text *out, struct mm *mm, uint64_t start, uint64_t end)
{
	char chunk[ABI_PAGE];
	for (size_t got = 1; start < end && got && !out->failed; start += got) {
		got = mm_access(mm, start, chunk, MIN(end - start, sizeof chunk), false);
		text_append(out, chunk, got);
	}
}

long proc_show_cmdline(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return 0;
	struct mm_layout layout = layout_of(mm);
	show_range(out, mm, layout.arg_start, layout.arg_end);
	if (!out->len || !out->data[out->len - 1])
		return 0;
	// setproctitle has overwritten the last NUL: the title is one string, and may run on.
	if (layout.env_start == layout.arg_end)
		show_range(out, mm, layout.env_start,
			   MIN(layout.env_end, layout.env_start + ABI_PAGE));
	out->len = MIN(strlen(out->data) + 1, out->len);
	return 0;
}

long proc_show_environ(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (mm) {
		struct mm_layout layout = layout_of(mm);
		show_range(out, mm, layout.env_start, layout.env_end);
	}
	return 0;
}

long proc_show_auxv(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return 0;
	struct mm_layout layout = layout_of(mm);
	size_t words = 2;
	while (words < AUXV_WORDS_MAX && layout.auxv[words - 2] != AT_NULL)
		words += 2;
	text_append(out, layout.auxv, words * sizeof layout.auxv[0]);
	return 0;
}

static long mem_transfer(struct mm *mm, struct iobuf *buf, uint64_t address, bool write)
{
	char chunk[ABI_PAGE];
	long done = 0;
	while (mm && buf->left) {
		size_t len = MIN(buf->left, sizeof chunk);
		long moved = write ? iobuf_read(buf, chunk, len) : (long)len;
		if (moved > 0 && write)
			moved = (long)ptrace_force_write(
				task_current(), mm, address + (uint64_t)done, chunk, (size_t)moved);
		else if (moved > 0)
			moved = (long)mm_access(mm, address + (uint64_t)done, chunk, len, false);
		if (moved > 0 && !write)
			moved = iobuf_write(buf, chunk, (size_t)moved);
		if (moved <= 0)
			return done ? done : moved ? moved : -EIO;
		done += moved;
		if ((size_t)moved < len)
			break;
	}
	return done;
}

static long mem_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	return mem_transfer(file->private, buf, (uint64_t)pos, false);
}

static long mem_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	return mem_transfer(file->private, buf, (uint64_t)*pos, true);
}

static void mem_release(struct file *file)
{
	if (file->private)
		mm_put(file->private);
}

// It keeps the address space that was there when it was opened, so an exec gains it nothing.
long proc_open_mem(const struct proc_view *view, struct file *file)
{
	static const struct file_ops ops = {
		.pread = mem_pread,
		.pwrite = mem_pwrite,
		.seek = proc_seek,
		.release = mem_release,
	};
	GUARD(&tasks_lock);
	if (!task_may_inspect_locked(view->reader, view->task, true))
		return -EACCES;
	file->ops = &ops;
	file->private = view->task->mm ? mm_get(view->task->mm) : NULL;
	return 0;
}
