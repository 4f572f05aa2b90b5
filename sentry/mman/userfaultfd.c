#include "sentry/mman/userfaultfd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "sentry/mm/userfault.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

#define FEATURES                                                                         \
	(UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_SIGBUS | UFFD_FEATURE_THREAD_ID | \
	 UFFD_FEATURE_EXACT_ADDRESS)
#define IOCTL_BIT(name) (UINT64_C(1) << _UFFDIO_##name)

enum { COPY_STEP = 1 << 20 };

// On the stack of the thread that waits.
struct fault {
	struct list_node node;
	struct waiter *waiter;
	uint64_t page;
	struct uffd_msg message;
	bool is_read;
};

static void wake(struct userfault *userfault, uint64_t start, uint64_t end)
{
	GUARD(&userfault->lock);
	LIST_FOR_EACH(fault, &userfault->faults, struct fault, node) {
		if (fault->page < start || fault->page >= end)
			continue;
		list_remove(&userfault->faults, &fault->node);
		waiter_wake(fault->waiter);
	}
}

// Gives the signal, or 0. If the thread is to wait, sets *out.
static int post_fault(struct task *t, uint64_t address, bool is_write, struct fault *fault,
		      struct userfault **out)
{
	MMAP_LOCK_GUARD(mm);
	if (mmap_lock_killable(MM_CALLER(t), &mm) < 0 || userfaults_catch_up(MM_CALLER(t)) < 0)
		return 0;
	const struct vma *vma = vma_at(mm, address);
	if (!vma)
		return 0;
	int withheld = vma->userfault ? userfault_withheld(mm, address) : 0;
	// Another thread was first, or else the stub has closed the page by itself.
	struct change open = { CHANGE_PROTECT, fault->page, ABI_PAGE,
			       host_prot(vma_host_prot(vma)) & ~withheld };
	if (!(withheld & (is_write ? PROT_WRITE : PROT_READ)))
		return guest_thread_change(t->thread, &open, 1) < 0 ? SIGBUS : 0;
	struct userfault *userfault = vma->userfault;
	GUARD(&userfault->lock);
	if (userfault->is_closed || userfault->features & UFFD_FEATURE_SIGBUS)
		return userfault->is_closed ? 0 : SIGBUS;
	fault->message.event = UFFD_EVENT_PAGEFAULT;
	fault->message.arg.pagefault.flags = (is_write ? UFFD_PAGEFAULT_FLAG_WRITE : 0) |
					     (withheld == PROT_WRITE ? UFFD_PAGEFAULT_FLAG_WP : 0);
	fault->message.arg.pagefault.address =
		userfault->features & UFFD_FEATURE_EXACT_ADDRESS ? address : fault->page;
	if (userfault->features & UFFD_FEATURE_THREAD_ID)
		fault->message.arg.pagefault.feat.ptid =
			(uint32_t)pid_number(t->pid, task_pid_ns(t));
	list_append(&userfault->faults, &fault->node);
	waitq_wake(&userfault->readable, POLLIN);
	*out = userfault_get(userfault);
	return 0;
}

int userfaultfd_take_fault(struct task *t, uint64_t address, bool is_write)
{
	struct fault fault = { .waiter = &t->waiter, .page = ALIGN_DOWN(address, ABI_PAGE) };
	OWNED(userfault) userfault = NULL;
	int signal = post_fault(t, address, is_write, &fault, &userfault);
	if (!userfault)
		return signal;
	while (READ_ONCE(fault.node.linked) && task_sleep(NEVER) == 0)
		continue;
	GUARD(&userfault->lock);
	list_remove(&userfault->faults, &fault.node);
	return 0;
}

static struct fault *first_unread_locked(struct userfault *userfault)
{
	LIST_FOR_EACH(fault, &userfault->faults, struct fault, node)
		if (!fault->is_read)
			return fault;
	return NULL;
}

static long take_message(struct userfault *userfault, struct uffd_msg *out)
{
	GUARD(&userfault->lock);
	struct fault *fault = first_unread_locked(userfault);
	if (!fault)
		return userfault->has_api ? -EAGAIN : -EINVAL;
	fault->is_read = true;
	*out = fault->message;
	return 0;
}

static long userfaultfd_read(struct file *file, struct iobuf *buf)
{
	struct uffd_msg message;
	long done = 0, result = -EINVAL;
	while (buf->left >= sizeof message &&
	       !(result = take_message(file->private, &message)
				  ?: ioctl_put(buf, &message, sizeof message)))
		done += sizeof message;
	return done ?: result;
}

static uint32_t userfaultfd_poll(struct file *file)
{
	struct userfault *userfault = file->private;
	GUARD(&userfault->lock);
	if (!userfault->has_api || !(file->flags & O_NONBLOCK))
		return POLLERR;
	return first_unread_locked(userfault) ? POLLIN : 0;
}

static struct waitq *userfaultfd_waitq(struct file *file)
{
	return &((struct userfault *)file->private)->readable;
}

static long agree_on_api(struct userfault *userfault, struct uffdio_api *api)
{
	struct uffdio_api asked = *api;
	*api = (struct uffdio_api){ 0 };
	GUARD(&userfault->lock);
	if (asked.api != UFFD_API || asked.features & ~(uint64_t)FEATURES || userfault->has_api)
		return -EINVAL;
	userfault->has_api = true;
	userfault->features = asked.features;
	*api = (struct uffdio_api){ UFFD_API, FEATURES,
				    IOCTL_BIT(API) | IOCTL_BIT(REGISTER) | IOCTL_BIT(UNREGISTER) };
	return 0;
}

// Gives its end.
static long check_range(uint64_t start, uint64_t len)
{
	return len && !((start | len) % ABI_PAGE) && start >= GUEST_BOTTOM && start < GUEST_TOP &&
			       len <= GUEST_TOP - start
		       ? (long)(start + len)
		       : -EINVAL;
}

// The address space of a userfaultfd, with its mmap lock.
struct target {
	struct mm_caller caller;
	struct mm *locked;
};

static void target_close(struct target *target)
{
	mmap_unlock(&target->locked);
	mm_putp(&target->caller.mm);
}

#define TARGET(name) CLEANUP(target_close) struct target name = { { NULL } }

static long target_open(struct userfault *userfault, struct target *out)
{
	struct task *t = task_current();
	struct mm *mm = userfault_mm(userfault);
	out->caller = mm && mm == t->mm ? *MM_CALLER(t) : (struct mm_caller){ mm };
	return mm ? mmap_lock_killable(&out->caller, &out->locked) : -ESRCH;
}

// A mode of 0 unregisters.
static long set_modes(struct userfault *userfault, struct uffdio_range range, uint64_t modes)
{
	uint64_t end = (uint64_t)TRY(check_range(range.start, range.len));
	TARGET(target);
	TRY(target_open(userfault, &target));
	TRY(userfault_register(&target.caller, userfault, range.start, end, (uint8_t)modes));
	if (!modes)
		wake(userfault, range.start, end);
	return 0;
}

static long register_range(struct userfault *userfault, struct uffdio_register *request)
{
	if (!request->mode ||
	    request->mode & ~(UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP))
		return -EINVAL;
	TRY(set_modes(userfault, request->range, request->mode));
	request->ioctls = IOCTL_BIT(WAKE) | IOCTL_BIT(COPY) | IOCTL_BIT(ZEROPAGE) |
			  (request->mode & UFFDIO_REGISTER_MODE_WP ? IOCTL_BIT(WRITEPROTECT) : 0);
	return 0;
}

static long fill_step(struct userfault *userfault, const struct uffdio_copy *copy, uint64_t done,
		      bool has_data)
{
	size_t len = has_data ? MIN(copy->len - done, (__u64)COPY_STEP) : copy->len - done;
	struct task *t = task_current();
	SCRATCH char *data = has_data ? mem_alloc_raw(t->account, len) : NULL;
	if (has_data)
		TRY(data ? copy_in(t, data, gaddr_of(copy->src + done), len) : -ENOMEM);
	TARGET(target);
	TRY(target_open(userfault, &target));
	return userfault_fill(&target.caller, userfault, copy->dst + done, len, data,
			      copy->mode & UFFDIO_COPY_MODE_WP);
}

// Sets copy->copy to the bytes that it filled, or else to the errno.
static long fill(struct userfault *userfault, struct uffdio_copy *copy, bool has_data)
{
	TRY(check_range(copy->dst, copy->len));
	if (copy->mode & ~(UFFDIO_COPY_MODE_DONTWAKE | (has_data ? UFFDIO_COPY_MODE_WP : 0)))
		return -EINVAL;
	uint64_t done = 0;
	long result = 0;
	while (done < copy->len && (result = fill_step(userfault, copy, done, has_data)) > 0)
		done += (uint64_t)result;
	copy->copy = (long)done ?: result;
	if (!(copy->mode & UFFDIO_COPY_MODE_DONTWAKE))
		wake(userfault, copy->dst, copy->dst + done);
	return done == copy->len ? 0 : done ? -EAGAIN : result;
}

static long fill_with_zeros(struct userfault *userfault, struct uffdio_zeropage *request)
{
	struct uffdio_copy copy = { request->range.start, 0, request->range.len, request->mode,
				    request->zeropage };
	long result = fill(userfault, &copy, false);
	request->zeropage = copy.copy;
	return result;
}

static long write_protect(struct userfault *userfault, const struct uffdio_writeprotect *request)
{
	uint64_t end = (uint64_t)TRY(check_range(request->range.start, request->range.len));
	if (request->mode > UFFDIO_WRITEPROTECT_MODE_DONTWAKE) // so not both, either
		return -EINVAL;
	TARGET(target);
	TRY(target_open(userfault, &target));
	TRY(userfault_protect(&target.caller, userfault, request->range.start, end,
			      request->mode == UFFDIO_WRITEPROTECT_MODE_WP));
	if (!request->mode)
		wake(userfault, request->range.start, end);
	return 0;
}

union argument {
	struct uffdio_api api;
	struct uffdio_range range;
	struct uffdio_register registration;
	struct uffdio_copy copy;
	struct uffdio_zeropage zeros;
	struct uffdio_writeprotect protection;
};

static long obey(struct userfault *userfault, unsigned request, union argument *argument)
{
	switch (request) {
	case UFFDIO_API:
		return agree_on_api(userfault, &argument->api);
	case UFFDIO_REGISTER:
		return register_range(userfault, &argument->registration);
	case UFFDIO_UNREGISTER:
		return set_modes(userfault, argument->range, 0);
	case UFFDIO_WAKE:
		wake(userfault, argument->range.start,
		     (uint64_t)TRY(check_range(argument->range.start, argument->range.len)));
		return 0;
	case UFFDIO_COPY:
		return fill(userfault, &argument->copy, true);
	case UFFDIO_ZEROPAGE:
		return fill_with_zeros(userfault, &argument->zeros);
	case UFFDIO_WRITEPROTECT:
		return write_protect(userfault, &argument->protection);
	default:
		return -EINVAL;
	}
}

static long userfaultfd_ioctl(struct file *file, unsigned request, uint64_t value,
			      struct iobuf *memory)
{
	struct userfault *userfault = file->private;
	union argument given = { 0 }, argument;
	size_t size = _IOC_SIZE(request);
	if (_IOC_TYPE(request) != UFFDIO || size > sizeof given ||
	    (request != UFFDIO_API && !READ_ONCE(userfault->has_api)))
		return -EINVAL;
	TRY(ioctl_get(memory, &given, size));
	memcpy(&argument, &given, sizeof given);
	long result = obey(userfault, request, &argument);
	if (memcmp(&argument, &given, size) != 0) // or else it may be read-only
		TRY(copy_out_now(task_current(), gaddr_of(value), &argument, size));
	return result;
}

static void userfaultfd_release(struct file *file)
{
	OWNED(userfault) userfault = file->private;
	userfault_close(userfault);
	wake(userfault, 0, UINT64_MAX);
}

static const struct file_ops userfaultfd_ops = {
	.read = userfaultfd_read,
	.seek = event_file_seek,
	.poll = userfaultfd_poll,
	.waitq = userfaultfd_waitq,
	.ioctl = userfaultfd_ioctl,
	.release = userfaultfd_release,
	.saved_as = &userfaultfd_kind,
};

long sys_userfaultfd(struct task *t, unsigned flags)
{
	if (!(flags & UFFD_USER_MODE_ONLY))
		return -EPERM;
	if (flags & ~(UFFD_USER_MODE_ONLY | O_CLOEXEC | O_NONBLOCK))
		return -EINVAL;
	struct anonymous_file spec = { t->account, t->cred, &userfaultfd_ops,
				       .flags = O_RDONLY | (int)(flags & O_NONBLOCK),
				       .name = "anon_inode:[userfaultfd]" };
	OWNED(userfault) userfault = NULL;
	TRY(userfault_new(MM_CALLER(t), &userfault));
	spec.private = userfault;
	OWNED(file) file = NULL;
	long result = file_new_anonymous(&spec, &file);
	if (result < 0) {
		userfault_close(userfault);
		return result;
	}
	userfault_get(userfault);
	return fd_install(t, file, flags & O_CLOEXEC);
}

static long code_userfaultfd(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &userfaultfd_ops, 0));
	struct file *file = *object;
	TRY(snapshot_object(s, &userfault_kind, &file->private, NULL));
	if (s->loading)
		userfault_get(file->private);
	return 0;
}

const struct snapshot_kind userfaultfd_kind = { "userfaultfd", &file_kind, code_userfaultfd };
