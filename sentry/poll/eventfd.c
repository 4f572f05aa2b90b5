#include "sentry/poll/eventfd.h"

#include <inttypes.h>
#include <sys/eventfd.h>

#include "base/text.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

#define COUNT_MAX (UINT64_MAX - 1)

struct counter {
	struct waitq changed;
	bool is_semaphore;
	_Atomic uint64_t count;
};

static long counter_read(struct file *file, struct iobuf *buf)
{
	struct counter *counter = file->private;
	if (buf->left < sizeof(uint64_t))
		return -EINVAL;
	uint64_t count = counter->count;
	uint64_t taken;
	do {
		if (!count)
			return -EAGAIN;
		taken = counter->is_semaphore ? 1 : count;
	} while (!atomic_compare_exchange_weak(&counter->count, &count, count - taken));
	waitq_wake(&counter->changed, POLLOUT);
	TRY(ioctl_put(buf, &taken, sizeof taken));
	return sizeof taken;
}

// Every write is a new edge, even one that adds nothing or finds the last unread.
static long counter_add(struct counter *counter, uint64_t amount, uint64_t limit)
{
	uint64_t count = counter->count;
	do {
		if (count > limit || amount > limit - count)
			return -EAGAIN;
	} while (!atomic_compare_exchange_weak(&counter->count, &count, count + amount));
	waitq_wake(&counter->changed, POLLIN);
	return 0;
}

static long counter_write(struct file *file, struct iobuf *buf)
{
	uint64_t amount;
	if (buf->left != sizeof amount)
		return -EINVAL;
	TRY(ioctl_get(buf, &amount, sizeof amount));
	long result = amount > COUNT_MAX ? -EINVAL : counter_add(file->private, amount, COUNT_MAX);
	if (result) {
		iobuf_rewind(buf, sizeof amount);
		return result;
	}
	return sizeof amount;
}

static uint32_t counter_poll(struct file *file)
{
	uint64_t count = ((struct counter *)file->private)->count;
	return (count ? POLLIN : 0) | (count < COUNT_MAX ? POLLOUT : 0) |
	       (count > COUNT_MAX ? POLLERR : 0);
}

static struct waitq *counter_waitq(struct file *file)
{
	return &((struct counter *)file->private)->changed;
}

static void counter_show(struct file *file, struct text *out)
{
	const struct counter *counter = file->private;
	text_printf(out, "eventfd-count: %16" PRIx64 "\neventfd-id: %d\neventfd-semaphore: %d\n",
		    (uint64_t)counter->count, (int)file->inode->attr.ino, counter->is_semaphore);
}

static void counter_release(struct file *file)
{
	mem_free(file->private);
}

static const struct file_ops eventfd_ops = {
	.read = counter_read,
	.write = counter_write,
	.seek = event_file_seek,
	.poll = counter_poll,
	.waitq = counter_waitq,
	.exclusive_waits = POLLIN,
	.show_fdinfo = counter_show,
	.release = counter_release,
	.saved_as = &eventfd_kind,
	.writes_singly = true,
};

bool file_is_eventfd(const struct file *file)
{
	return file->ops == &eventfd_ops;
}

void eventfd_signal(struct file *file)
{
	counter_add(file->private, 1, UINT64_MAX);
}

long sys_eventfd2(struct task *t, unsigned count, unsigned flags)
{
	if (flags & ~(EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE))
		return -EINVAL;
	struct counter *counter = NEW(t->account, struct counter);
	if (!counter)
		return -ENOMEM;
	waitq_init(&counter->changed);
	counter->is_semaphore = flags & EFD_SEMAPHORE;
	counter->count = count;
	return event_file_install(t, "anon_inode:[eventfd]", &eventfd_ops, counter, flags);
}

long sys_eventfd(struct task *t, unsigned count)
{
	return sys_eventfd2(t, count, 0);
}

static long code_eventfd(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &eventfd_ops, sizeof(struct counter)));
	struct counter *counter = ((struct file *)*object)->private;
	if (s->loading)
		waitq_init(&counter->changed);
	return SNAP(s, counter->is_semaphore, counter->count);
}

const struct snapshot_kind eventfd_kind = { "eventfd", &file_kind, code_eventfd };
