// The files of /proc/PID that show what an address space holds.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sentry/loader/arguments.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/stub_files.h"
#include "sentry/proc/tables.h"
#include "sentry/ptrace/ptrace.h"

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

static struct mm_layout layout_of(struct mm *mm)
{
	GUARD(&mm->lock);
	return mm->layout;
}

// PR_SET_MM lets any process choose the range, and any user may read its cmdline.
static void show_range(struct text *out, struct mm *mm, uint64_t start, uint64_t end)
{
	char chunk[ABI_PAGE];
	end = MIN(end, start + ARGUMENTS_MAX);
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
	text_append(out, layout.auxv, mm_auxv_size(&layout));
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
			moved = (long)mm_access_remote(mm, address + (uint64_t)done, chunk, len,
						       false);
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

// No entry has a frame number or a place in swap, as for a reader without CAP_SYS_ADMIN.
long proc_read_pagemap(const struct proc_view *view, struct iobuf *buf, off_t pos)
{
	UNZEROED uint64_t entries[PAGEMAP_BATCH];
	if (((size_t)pos | buf->left) % sizeof *entries)
		return -EINVAL;
	OWNED(mm) mm = proc_mm_of(view);
	long done = 0;
	for (uint64_t page = (uint64_t)pos / sizeof *entries, count;
	     mm && buf->left && page < ABI_USER_TOP / ABI_PAGE && !view->reader->waiter.killed;
	     page += count, done += (long)(count * sizeof *entries)) {
		count = MIN(MIN(buf->left / sizeof *entries, ARRAY_SIZE(entries)),
			    ABI_USER_TOP / ABI_PAGE - page);
		TRY(mm_read_pagemap(mm, page * ABI_PAGE, entries, count));
		if (iobuf_write(buf, entries, count * sizeof *entries) !=
		    (long)(count * sizeof *entries))
			return -EFAULT;
	}
	return done;
}

long proc_clear_refs(const struct proc_view *view, const char *text)
{
	enum { RESET_PEAK = 5 };
	long type;
	TRY(proc_parse_number(text, &type));
	if (type < 1 || type > RESET_PEAK)
		return -EINVAL;
	OWNED(mm) mm = proc_mm_of(view);
	OWNED_FD file = HOSTFD_NONE;
	if (!mm)
		return 0;
	TRY(stub_file_open(mm_host_pid(mm), STUB_CLEAR_REFS, &file));
	TRY(HOST(write(file.raw, &(char){ (char)('0' + type) }, 1)));
	if (type == RESET_PEAK)
		mm->peak.is_in_doubt = false;
	return 0;
}

long proc_show_dump_filter(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (mm)
		text_printf(out, "%08x\n", mm->dump_filter);
	return 0;
}

long proc_store_dump_filter(const struct proc_view *view, const char *text)
{
	char *end;
	unsigned long filter = strtoul(text, &end, 0);
	if (end == text || end[*end == '\n'] || *text == '-')
		return -EINVAL;
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return -ESRCH;
	mm->dump_filter = filter & DUMP_FILTER_ALL;
	return 0;
}
