// After a syscall, offers the stub what it is likely to need next for the descriptors that the
// call used. Most files are opened, asked for their size, read to the end and closed.

#include "sentry/published/descriptors.h"

#include <sys/syscall.h>

#include "fs/vfs/notify.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/published/published.h"
#include "sentry/published/view.h"
#include "sentry/task/fds.h"

static struct published *published_of(const struct task *t)
{
	return space_published(guest_thread_space(t->thread));
}

static long open_for_stub(struct mirror_user *user, uint64_t view, int flags, off_t position,
			  struct file **out)
{
	return view_open(container_of(user, struct task, published.table_user), view, flags,
			 position, out);
}

// An address space has room for one table. A vfork child has a table of its own, but not for long.
void descriptors_join(struct task *t)
{
	const void *owner = NULL;
	if (t->vfork_parent ||
	    (!atomic_compare_exchange_strong(&t->mm->published_table, &owner, t->fds) &&
	     owner != t->fds))
		return;
	if (!task_uses_mirror(t)) {
		t->published.table_user.limit = &t->process->limits[RLIMIT_NOFILE];
		t->published.table_user.open = open_for_stub;
	}
	t->published.uses_mirror = mirror_join(t->fds, published_of(t), &t->published.table_user);
	guest_thread_answers(t->thread)->has_table = t->published.uses_mirror;
}

void descriptors_before_run(struct task *t)
{
	if (!published_is_on(t))
		task_leave_mirror(t);
	else if (!task_uses_mirror(t) && t->mm->published_table == t->fds &&
		 mirror_is_on(t->fds->mirror))
		descriptors_join(t);
}

// Whether nobody could tell a late close from a prompt one, until the inode next changes.
static bool may_close_late(const struct file *file)
{
	const struct dentry *dentry = file->path.dentry;
	// The host can tell when its file has no more writers.
	bool is_stored = file->layer->is_delegable || (file->ops->map && !file->writable);
	if ((inode_type(file->inode) == S_IFREG && !is_stored) || file->close_may_fail ||
	    file->inode->locks ||
	    notify_is_heard(file, file->writable ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE))
		return false;
	// Otherwise the close may be what frees the file, or its filesystem, or ends an F_NOTIFY.
	DCACHE_READ();
	return dentry->cached && file->path.mount->ns &&
	       !(inode_is_dir(file->inode) && file->inode->watches);
}

static bool may_read_ahead(struct file *file)
{
	return file->readable && !(file->flags & O_DIRECT) && !notify_is_heard(file, IN_ACCESS) &&
	       !file_read_sets_atime(file);
}

// A syscall's read, or nothing at the start for an open.
struct last_read {
	uint64_t end, len;
};

// How much to read ahead. After an open, that is as much as the stub used of the last file. It
// doubles while reads go on in order, shrinks to what was used if the rest was revoked, and is one
// page after a small read elsewhere.
static uint64_t readahead_len(struct task *t, struct readahead before, struct last_read read)
{
	uint64_t start = read.end - read.len, len = ABI_PAGE;
	if (!read.end)
		len = MAX(len, (uint64_t)atomic_exchange(&published_of(t)->read_hint, 0));
	else if (read.len > WINDOW_SIZE / 2)
		return 0;
	else if (start >= before.start && read.end <= before.end)
		len = start - before.start;
	else if (start >= before.start && start <= before.end)
		len = MAX(len, 2 * (read.len + before.end - before.start));
	else if (read.len >= ABI_PAGE)
		return 0;
	// A page of a window costs as much as a crossing the first time, so each has to be earned.
	uint32_t *limit = &t->published.readahead_limit;
	*limit = MIN(*limit + ABI_PAGE, (uint32_t)WINDOW_SIZE);
	return MIN(len, (uint64_t)*limit);
}

static bool read_ahead(struct task *t, struct offer *offer, struct last_read read,
		       struct extent *out)
{
	uint64_t size = (uint64_t)offer->size;
	// A size of 0 may hide a special file of the host's, which a read would change.
	if (offer->window < 0 || !size || read.end > size || read.end > UINT32_MAX - WINDOW_SIZE ||
	    !may_read_ahead(offer->file) || (!read.len && read_ahead_sets_host_atime(offer->file)))
		return false;
	uint64_t len = MIN(size - read.end, readahead_len(t, offer->readahead, read));
	*out = (struct extent){ (uint32_t)read.end, (uint32_t)len, (uint8_t)offer->window,
				read.end + len == size };
	offer->readahead = (struct readahead){ out->start, out->start + out->len };
	if (!len)
		return out->reaches_end;
	// The host may have more to give than its size says.
	struct iobuf buf = iobuf_of(published_of(t)->windows[offer->window],
				    MIN(len + out->reaches_end, (uint64_t)WINDOW_SIZE));
	return offer->file->ops->pread(offer->file, &buf, (off_t)read.end) == (long)len;
}

// `read.end` is UINT64_MAX if the read ended at the file's position.
static void offer_descriptor(struct task *t, int fd, enum offer_kind kind, struct last_read read)
{
	struct offer offer;
	if (!mirror_offer_begin(t->fds->mirror, fd, kind, &offer))
		return;
	struct file *file = offer.file;
	struct grant grant = { .may_close = may_close_late(file) };
	struct statx status;
	struct extent data;
	struct attr attr;
	bool has_status = offer.version & HAS_STATUS;
	if (offer.kind != OFFER_RIGHTS && !has_status && file_getattr(file, &attr) == 0) {
		struct file_status shown = file_status_of(t->cred, &attr, &file->path);
		status = statx_of(&shown, 0);
		grant.status = &status;
		offer.size = attr.size;
	}
	if (read.end == UINT64_MAX)
		read.end = (uint64_t)READ_ONCE(file->pos);
	if (offer.kind == OFFER_DATA && (has_status || grant.status) &&
	    read_ahead(t, &offer, read, &data))
		grant.data = &data;
	mirror_offer_end(t->fds->mirror, &offer, &grant, offer.is_new ? view_of_file(t, file) : 0);
}

static bool starts_mirror(long nr)
{
	return nr == SYS_openat || nr == SYS_open || nr == SYS_read || nr == SYS_fcntl ||
	       nr == SYS_lseek || nr == SYS_recvfrom || nr == SYS_epoll_ctl || nr == SYS_ioctl;
}

void descriptors_after_syscall(struct task *t, long result)
{
	if (!published_is_on(t))
		return;
	// Not sooner, since many a child of fork only moves descriptors about and calls exec.
	if (starts_mirror(t->syscall_nr) && !(task_uses_mirror(t) && mirror_is_on(t->fds->mirror)))
		descriptors_join(t);
	if (!task_uses_mirror(t))
		return;
	const __auto_type arguments = regs_arguments(&t->regs, false);
	uint64_t count = (uint64_t)result;
	int first = (int)arguments.of[0];
	switch (result < 0 ? -1 : t->syscall_nr) {
	case SYS_open:
	case SYS_openat:
	case SYS_openat2:
		offer_descriptor(t, (int)result, OFFER_DATA, (struct last_read){ 0 });
		break;
	case SYS_read:
		offer_descriptor(t, first, OFFER_DATA, (struct last_read){ UINT64_MAX, count });
		break;
	case SYS_pread64:
		offer_descriptor(t, first, OFFER_DATA,
				 (struct last_read){ arguments.of[3] + count, count });
		break;
	case SYS_lseek:
		if (arguments.of[2] == SEEK_END)
			offer_descriptor(t, first, OFFER_STATUS, (struct last_read){ 0 });
		break;
	case SYS_fstat:
	case SYS_newfstatat:
	case SYS_statx:
		offer_descriptor(t, first, OFFER_STATUS, (struct last_read){ 0 });
		break;
	default:
		break;
	}
	// Bounded, since other threads add to them.
	struct mirror *mirror = t->fds->mirror;
	bool is_stream;
	for (int i = 0, fd;
	     i < STREAM_BUFFERS && (fd = mirror_take_recalled(mirror, &is_stream)) >= 0; i++)
		if (is_stream)
			mirror_offer_stream(mirror, fd);
		else
			offer_descriptor(t, fd, OFFER_RIGHTS, (struct last_read){ 0 });
}
