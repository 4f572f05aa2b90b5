// Core files, laid out as Linux does.
//
// The thread that takes the signal marks the process as exiting and interrupts the others
// (signal_die_locked). Each of those leaves its registers in the dump and sleeps, so that its exit
// changes no memory. The first writes the file with its own rights, and then kills them all.
//
// Pages that were never touched, or hold only zeros, become holes. The host's pagemap finds the
// others, so the time follows the memory in use, not the size of the address space.
#include <elf.h>
#include <string.h>
#include <sys/procfs.h>
#include <unistd.h>

#include "base/snapshot_store.h"
#include "fs/vfs/path.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/restored.h"
#include "sentry/signal/deliver.h"
#include "sentry/system/core_pattern.h"
#include "sentry/task/life.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/path.h"
#include "sentry/uaccess/timespec.h"

// For a thread that is in a wait which only a kill can end. It is then left out.
#define PATIENCE (10 * SECOND)

enum { CHUNK = 256 << 10 };

// On its thread's stack.
struct dumped_thread {
	struct list_node node;
	struct elf_prstatus status;
	struct fpu fpu;
};

struct core {
	struct task *t;
	struct file *file;
	uint64_t room; // under RLIMIT_CORE, which does not count holes
	char *chunk;
};

static void describe_thread(struct task *t, int signal, struct dumped_thread *out)
{
	struct elf_prstatus *status = &out->status;
	struct regs regs = t->regs;
	patches_leave_trampoline(t->mm, &regs);
	regs_set_syscall_nr(&regs, (int)t->syscall_nr);
	_Static_assert(sizeof regs == sizeof status->pr_reg, "both are user_regs_struct");
	memcpy(&status->pr_reg, &regs, sizeof regs);
	status->pr_fpvalid = guest_thread_get_fpu(t->thread, &out->fpu) == 0;
	fpu_describe(&out->fpu);
	const struct process *process = t->process;
	const struct pid_ns *ns = task_pid_ns(t);
	GUARD(&tasks_lock);
	struct usage usage =
		t == process->leader ? process_usage_locked(process) : task_usage_locked(t);
	status->pr_cursig = (short)(status->pr_info.si_signo = signal);
	status->pr_sigpend = t->signals.queue.pending;
	status->pr_sighold = signal_blocked_locked(t);
	status->pr_pid = pid_number(t->pid, ns);
	status->pr_ppid = process->parent ? pid_number(process->parent->pid, ns) : 0;
	status->pr_pgrp = pid_number(process->group, ns);
	status->pr_sid = pid_number(process->session, ns);
	status->pr_utime = timeval_of(usage.user_ns);
	status->pr_stime = timeval_of(usage.system_ns);
	status->pr_cutime = timeval_of(process->children_usage.user_ns);
	status->pr_cstime = timeval_of(process->children_usage.system_ns);
}

static void add_padded(struct text *out, const void *bytes, size_t len)
{
	text_append(out, bytes, len);
	text_append(out, "\0\0\0", -len % 4);
}

static void add_note(struct text *out, const char *name, unsigned type, const void *bytes,
		     size_t len)
{
	Elf64_Nhdr header = { (Elf64_Word)strlen(name) + 1, (Elf64_Word)len, type };
	text_append(out, &header, sizeof header);
	add_padded(out, name, header.n_namesz);
	add_padded(out, bytes, len);
}

static void add_vector_notes(struct text *out, const struct dumped_thread *thread)
{
	if (!thread->status.pr_fpvalid)
		return;
	add_note(out, "CORE", NT_PRFPREG, &thread->fpu, sizeof(elf_fpregset_t));
	add_note(out, "LINUX", ARCH_VECTOR_NOTE, &thread->fpu, fpu_size());
}

static void add_process_note(struct task *t, const struct elf_prstatus *status, struct text *out)
{
	struct elf_prpsinfo info = { .pr_sname = 'R',
				     .pr_uid = cred_show_uid(t->cred, t->cred->uid),
				     .pr_gid = cred_show_gid(t->cred, t->cred->gid),
				     .pr_ppid = status->pr_ppid,
				     .pr_pgrp = status->pr_pgrp,
				     .pr_sid = status->pr_sid };
	const struct mm_layout *layout = &t->mm->layout;
	size_t len = mm_access(t->mm, layout->arg_start, info.pr_psargs,
			       MIN(layout->arg_end - layout->arg_start, sizeof info.pr_psargs - 1),
			       false);
	for (char *at = info.pr_psargs; (at = memchr(at, 0, (size_t)(info.pr_psargs + len - at)));)
		*at = ' ';
	GUARD(&tasks_lock);
	info.pr_pid = pid_number(t->process->pid, task_pid_ns(t));
	info.pr_nice = (char)t->scheduling.nice;
	memcpy(info.pr_fname, t->process->leader->name, sizeof info.pr_fname);
	add_note(out, "CORE", NT_PRPSINFO, &info, sizeof info);
}

static void add_files_note(struct task *t, struct text *out)
{
	TEXT(note, t->account);
	TEXT(names, t->account);
	uint64_t header[] = { 0, ABI_PAGE };
	text_append(&note, header, sizeof header);
	VMA_FOR_EACH(vma, t->mm, 0, GUEST_TOP) {
		char name[ABI_PATH_MAX];
		long len = vma->file ? path_to_text(&vma->file->path, t->fs, name) : -1;
		if (len < 0)
			continue;
		text_append(&note, (uint64_t[]){ vma->start, vma->end, vma->offset / ABI_PAGE },
			    3 * sizeof(uint64_t));
		text_append(&names, name, (size_t)len);
		text_append(&names, "", 1);
		header[0]++;
	}
	text_append(&note, names.data, names.len);
	if (note.failed || names.failed)
		return;
	memcpy(note.data, header, sizeof header);
	add_note(out, "CORE", NT_FILE, note.data, note.len);
}

static void add_notes(struct task *t, const struct dumped_thread *own, struct text *out)
{
	const struct core_dump *dump = t->process->signals.dump;
	add_note(out, "CORE", NT_PRSTATUS, &own->status, sizeof own->status);
	add_process_note(t, &own->status, out);
	add_note(out, "CORE", NT_SIGINFO, &dump->info, sizeof dump->info);
	add_note(out, "CORE", NT_AUXV, t->mm->layout.auxv, mm_auxv_size(&t->mm->layout));
	add_files_note(t, out);
	add_vector_notes(out, own);
	GUARD(&tasks_lock);
	LIST_FOR_EACH(other, &dump->threads, struct dumped_thread, node) {
		add_note(out, "CORE", NT_PRSTATUS, &other->status, sizeof other->status);
		add_vector_notes(out, other);
	}
}

// The first page from `at` on that is the process's own, or the mapping's end. If the host will not
// tell, any page that can be written may be.
static uint64_t next_own_page(struct mm *mm, const struct vma *vma, uint64_t at)
{
	UNZEROED uint64_t entries[PAGEMAP_BATCH];
	while ((at = mm_skip_untouched(mm, at, vma->end)) < vma->end && !waiter_current()->killed) {
		size_t count = MIN((vma->end - at) / ABI_PAGE, ARRAY_SIZE(entries));
		if (mm_read_pagemap(mm, at, entries, count) < 0)
			return vma->prot & PROT_WRITE ? at : vma->end;
		for (size_t i = 0; i < count; i++, at += ABI_PAGE)
			if (page_is_own(entries[i]))
				return at;
	}
	return vma->end;
}

static bool is_nameless(const struct vma *vma)
{
	return !vma->file || !vma->file->inode->attr.nlink;
}

static uint64_t next_data(struct mm *mm, const struct vma *vma, uint64_t at)
{
	if (vma->kind != VMA_VDSO && vma_is_private_anonymous(vma))
		return next_own_page(mm, vma, at);
	if (!vma->shared || !vma->backing || !is_nameless(vma))
		return at;
	// Reading shared memory would fill its holes.
	off_t data =
		lseek(vma->backing->fd.raw, (off_t)(vma->offset + (at - vma->start)), SEEK_DATA);
	return data < 0 ? vma->end
			: vma->start + (ALIGN_DOWN((uint64_t)data, ABI_PAGE) - vma->offset);
}

static uint64_t dumped_size(struct mm *mm, const struct vma *vma)
{
	uint64_t whole = vma->end - vma->start;
	unsigned filter = mm->dump_filter;
	if (vma->kind == VMA_VDSO || vma->dont_dump)
		return vma->kind == VMA_VDSO ? whole : 0;
	if (vma->shared)
		return filter & (is_nameless(vma) ? DUMP_ANONYMOUS_SHARED : DUMP_FILE_SHARED)
			       ? whole
			       : 0;
	// The own pages of a program's code are our patches.
	bool is_code = vma->file && (vma->prot & (PROT_EXEC | PROT_WRITE)) == PROT_EXEC;
	if (filter & DUMP_ANONYMOUS_PRIVATE && !is_code &&
	    next_own_page(mm, vma, vma->start) < vma->end)
		return whole;
	if (!vma->file || filter & DUMP_FILE_PRIVATE)
		return vma->file ? whole : 0;
	char magic[SELFMAG];
	return filter & DUMP_ELF_HEADERS && !vma->offset &&
			       mm_access(mm, vma->start, magic, SELFMAG, false) == SELFMAG &&
			       memcmp(magic, ELFMAG, SELFMAG) == 0
		       ? ABI_PAGE
		       : 0;
}

static long emit(struct core *core, uint64_t offset, const void *bytes, size_t len)
{
	if (len > core->room || core->t->waiter.killed)
		return -EFBIG;
	core->room -= len;
	struct iobuf buf = iobuf_of((void *)bytes, len);
	struct file_io io = { &buf, &(off_t){ (off_t)offset },
			      .size_limit = task_limit(core->t, RLIMIT_FSIZE) };
	return file_write(core->file, &io) == (long)len ? 0 : -EIO;
}

static long emit_segment(struct core *core, const Elf64_Phdr *segment)
{
	struct mm *mm = core->t->mm;
	const struct vma *vma = vma_at(mm, segment->p_vaddr);
	uint64_t end = vma->start + segment->p_filesz;
	TRY(vma_open_up(MM_CALLER(core->t), vma, PROT_READ));
	long result = 0;
	for (uint64_t at = vma->start, got = 1; got && result == 0 && !core->t->waiter.killed &&
						at < end && (at = next_data(mm, vma, at)) < end;
	     at += got) {
		got = mm_access(mm, at, core->chunk, MIN(end - at, (uint64_t)CHUNK), false);
		for (size_t run = 0, len;
		     result == 0 && (len = next_nonzero_run(core->chunk, got, &run)); run += len)
			result = emit(core, segment->p_offset + (at - vma->start) + run,
				      core->chunk + run, len);
		if (!got && vma->userfault) // it is missing; any other mapping ends here
			got = ABI_PAGE;
	}
	return vma_close_up(MM_CALLER(core->t), vma, PROT_READ) ?: result;
}

// A section header holds the count of segments, if that is too large for the file's header.
static long emit_header(struct core *core, size_t count, uint64_t *size)
{
	Elf64_Ehdr header = {
		{ ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		ET_CORE,
		ARCH_ELF_MACHINE,
		EV_CURRENT,
		.e_phoff = sizeof header,
		.e_ehsize = sizeof header,
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = (Elf64_Half)MIN(count, (size_t)PN_XNUM),
	};
	if (count >= PN_XNUM) {
		Elf64_Shdr section = { .sh_size = 1, .sh_info = (Elf64_Word)count };
		header.e_shoff = *size;
		header.e_shentsize = sizeof section;
		header.e_shnum = 1;
		TRY(emit(core, *size, &section, sizeof section));
		*size += sizeof section;
	}
	return emit(core, 0, &header, sizeof header);
}

// Gives the size of the file.
static long emit_all(struct core *core, const struct dumped_thread *own)
{
	struct task *t = core->t;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	SCRATCH Elf64_Phdr *segments = NEW_ARRAY(t->account, Elf64_Phdr, mm->vma_count + 1);
	SCRATCH char *chunk = core->chunk = mem_alloc_raw(t->account, CHUNK);
	TEXT(notes, t->account);
	add_notes(t, own, &notes);
	if (!segments || !chunk || notes.failed)
		return -ENOMEM;
	segments[0] = (Elf64_Phdr){ PT_NOTE, .p_filesz = notes.len, .p_align = 4,
				    .p_offset = sizeof(Elf64_Ehdr) +
						(mm->vma_count + 1) * sizeof *segments };
	uint64_t size = ALIGN_UP(segments[0].p_offset + notes.len, ABI_PAGE);
	size_t count = 1;
	VMA_FOR_EACH(vma, mm, 0, UINT64_MAX) {
		if (vma_is_hidden(vma))
			continue;
		segments[count] = (Elf64_Phdr){ PT_LOAD,
						(vma->prot & PROT_READ ? PF_R : 0) |
							(vma->prot & PROT_WRITE ? PF_W : 0) |
							(vma->prot & PROT_EXEC ? PF_X : 0),
						size,
						vma->start,
						0,
						dumped_size(mm, vma),
						vma->end - vma->start,
						ABI_PAGE };
		size += segments[count++].p_filesz;
	}
	TRY(emit_header(core, count, &size));
	TRY(emit(core, sizeof(Elf64_Ehdr), segments, count * sizeof *segments));
	TRY(emit(core, segments[0].p_offset, notes.data, notes.len));
	for (size_t i = 1; i < count; i++)
		if (segments[i].p_filesz)
			TRY(emit_segment(core, &segments[i]));
	return (long)size;
}

// Gives whether there is a file, which a limit may have cut short.
static bool write_core(struct task *t, const struct dumped_thread *own)
{
	TEXT(text, t->account);
	core_pattern_expand(t, own->status.pr_cursig, &text);
	if (!text.len || text.failed)
		return false;
	struct pathname name = pathname_of(t, text.data);
	OWNED(file) file = NULL;
	IGNORE(path_unlink(&name));
	if (path_open(&name, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | ABI_O_LARGEFILE, 0600,
		      &file) < 0)
		return false;
	long size = emit_all(&(struct core){ t, file, task_limit(t, RLIMIT_CORE) }, own);
	if (size > 0 && (uint64_t)size <= task_limit(t, RLIMIT_FSIZE))
		IGNORE(path_setattr(&file->path, t->cred,
				    &(struct attr_change){ ATTR_SIZE, .size = size }));
	return !t->waiter.killed;
}

void core_dump_join(struct task *t)
{
	struct process *process = t->process;
	struct core_dump *dump = process->signals.dump;
	struct dumped_thread own = { 0 };
	describe_thread(t, dump->info.si_signo, &own);
	if (t != dump->dumper) {
		GUARD(&tasks_lock);
		if (!dump->is_closed && !t->waiter.killed) {
			list_append(&dump->threads, &own.node);
			dump->thread_count++;
			waiter_wake(&dump->dumper->waiter);
		}
		TASK_SLEEP_WHILE_LOCKED(true, NEVER);
		list_remove(&dump->threads, &own.node);
		return;
	}
	{
		GUARD(&tasks_lock);
		int64_t deadline = deadline_after(PATIENCE);
		TASK_SLEEP_WHILE_LOCKED(dump->thread_count + 1 < process->thread_count, deadline);
		dump->is_closed = true;
		t->waiter.interrupted = t->waiter.killed;
	}
	bool is_written = !t->waiter.killed && write_core(t, &own);
	GUARD(&tasks_lock);
	process->wait_status |= is_written ? WCOREFLAG : 0;
	process_kill_locked(process, SIGKILL);
}
