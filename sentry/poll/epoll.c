// epoll.
//
// An instance has an item for each watched file, which sits in that file's wait queue. A wake-up
// puts the item on the ready list, and wakes one sleeper. Only that list is ever polled, so idle
// descriptors cost nothing.
//
// Being on the list means only that an item is worth a look. epoll_wait takes each off, polls its
// file, and reports what is true then. A level-triggered item that had events goes back to the end
// of the list; an edge-triggered one waits for the next wake-up. The item leaves the list before
// the poll, so a wake-up that races with it is not lost.
//
// An instance is itself a file that others can watch, so a wake-up cascades outward. Each cascade
// has a number, by which an instance that is reached by two paths passes it on only once.
//
// Trust:   the guest chooses the graph. It has no loop and at most NESTING_MAX levels, and one
//          wake-up or one check visits each instance once.
// Locking: graph_lock, then epoll.lock (outer instances first), then a file's own locks and its
//          queue's, then epoll.ready_lock. Adding or removing an item takes the first two.
//          An item holds no reference to its file, whose release removes it.
#include <inttypes.h>
#include <limits.h>
#include <sys/epoll.h>

#include "base/text.h"
#include "fs/pipe/pipe.h"
#include "sentry/fd/fdtable.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"

#define MODE_BITS (EPOLLWAKEUP | EPOLLONESHOT | EPOLLET | EPOLLEXCLUSIVE)
#define EXCLUSIVE_BITS \
	(EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

enum { NESTING_MAX = 4, BATCH = 128, SPARES_MAX = 2 * OUTBOX_SIZE, CONTROLS_WORTH_SPARES = 8 };
enum direction { INWARD, OUTWARD };

struct epoll {
	struct waitq pollers; // those who poll the instance itself

	// Under graph_lock.
	struct file *file;  // weak; set with the first item
	struct list nested; // of item.nested_node: the items that are instances
	struct {
		uint64_t check;
		int levels;
	} depth[OUTWARD + 1];

	struct mutex lock;  // RANK_EPOLL
	struct tree items;  // by descriptor
	struct list spares; // of item.file_node: for additions that a stub has answered
	size_t spare_count;
	_Atomic unsigned controls; // calls of epoll_ctl, until there are CONTROLS_WORTH_SPARES
	uint32_t id;		   // not 0

	struct mutex ready_lock; // RANK_WAITQ; covers the rest
	struct list ready;	 // of item.ready_node
	size_t ready_count;
	struct list sleepers; // of struct sleeper
	uint64_t last_cascade;
};

struct item {
	struct tree_node node;
	struct epoll *epoll;
	struct file *file;
	struct list_node file_node, nested_node, ready_node;
	struct wait_entry entry;
	_Atomic uint32_t events;
	uint64_t data;
};

// A thread in epoll_wait. Each event wakes one, which wakes the next if it leaves any.
struct sleeper {
	struct list_node node;
	struct waiter *waiter;
};

static struct mutex graph_lock = MUTEX_INIT(RANK_EPOLL);
static const struct file_ops epoll_ops;

// NULL if it is not one.
static struct epoll *epoll_of(const struct file *file)
{
	return file->ops == &epoll_ops ? file->private : NULL;
}

static bool wake_sleeper_locked(struct epoll *epoll)
{
	struct sleeper *sleeper = LIST_FIRST_ITEM(&epoll->sleepers, struct sleeper, node);
	if (!sleeper)
		return false;
	list_remove(&epoll->sleepers, &sleeper->node);
	waiter_wake(sleeper->waiter);
	return true;
}

static void enqueue_locked(struct item *item, bool at_front)
{
	struct epoll *epoll = item->epoll;
	if (item->ready_node.linked)
		return;
	list_insert(&epoll->ready, at_front ? epoll->ready.first : NULL, &item->ready_node);
	epoll->ready_count++;
}

static void enqueue(struct item *item, bool at_front)
{
	GUARD(&item->epoll->ready_lock);
	enqueue_locked(item, at_front);
}

static void dequeue_locked(struct item *item)
{
	item->epoll->ready_count -= item->ready_node.linked;
	list_remove(&item->epoll->ready, &item->ready_node);
}

// Marks the item as worth polling, and tells those who wait. True if a sleeper was woken.
static bool announce(struct item *item)
{
	static _Atomic uint64_t cascades;
	static _Thread_local uint64_t cascade; // the one that this thread is passing outward, or 0
	struct epoll *epoll = item->epoll;
	uint64_t outer = cascade;
	if (!outer)
		cascade = atomic_fetch_add_explicit(&cascades, 1, memory_order_relaxed) + 1;

	mutex_lock(&epoll->ready_lock);
	enqueue_locked(item, false);
	bool woke = wake_sleeper_locked(epoll);
	bool told_already = epoll->last_cascade == cascade;
	epoll->last_cascade = cascade;
	mutex_unlock(&epoll->ready_lock);

	if (!told_already)
		waitq_wake(&epoll->pollers, EPOLLIN | EPOLLRDNORM);
	cascade = outer;
	return woke;
}

static void file_changed(struct wait_entry *entry, uint32_t events)
{
	struct item *item = container_of(entry, struct item, entry);
	uint32_t wanted = item->events;
	bool exclusive = wanted & EPOLLEXCLUSIVE;
	if (file_is_pipe(item->file)) // whose ends share one queue
		events &= ~((item->file->readable ? 0 : EPOLLIN | EPOLLRDNORM) |
			    (item->file->writable ? 0 : EPOLLOUT | EPOLLWRNORM));
	if (!(events & wanted & ~MODE_BITS) || (exclusive && entry->queue->wake_taken))
		return;
	bool ended = events & (EPOLLHUP | EPOLLERR);
	if (announce(item) && exclusive && !ended)
		entry->queue->wake_taken = true;
}

static uint32_t item_poll(const struct item *item)
{
	uint32_t wanted = item->events & ~MODE_BITS;
	return wanted ? file_poll(item->file) & wanted : 0;
}

static size_t count_ready(struct epoll *epoll)
{
	GUARD(&epoll->ready_lock);
	return epoll->ready_count;
}

// Takes items off the ready list, at most *budget of them, until one has events. An item leaves
// the list before it is polled, so that a wake-up meanwhile puts it back.
static struct item *next_ready_locked(struct epoll *epoll, size_t *budget, uint32_t *events)
{
	while (*budget) {
		--*budget;
		mutex_lock(&epoll->ready_lock);
		struct item *item = LIST_FIRST_ITEM(&epoll->ready, struct item, ready_node);
		dequeue_locked(item);
		mutex_unlock(&epoll->ready_lock);
		*events = item_poll(item);
		if (*events)
			return item;
	}
	return NULL;
}

static uint32_t epoll_poll(struct file *file)
{
	struct epoll *epoll = file->private;
	GUARD(&epoll->lock);
	size_t budget = count_ready(epoll);
	uint32_t events;
	struct item *item = next_ready_locked(epoll, &budget, &events);
	if (!item)
		return 0;
	enqueue(item, true);
	return EPOLLIN | EPOLLRDNORM;
}

// Gives the guest up to `limit` events. Those that it cannot take stay ready.
static long deliver_batch_locked(struct task *t, struct epoll *epoll, size_t *budget, gaddr out,
				 size_t limit)
{
	UNZEROED struct epoll_event events[BATCH];
	UNZEROED struct item *items[BATCH];
	size_t count = 0;
	for (uint32_t ready; count < limit; count++) {
		items[count] = next_ready_locked(epoll, budget, &ready);
		if (!items[count])
			break;
		events[count] = (struct epoll_event){ ready, { .u64 = items[count]->data } };
	}
	if (!count)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (events[i].events & EPOLLIN && items[i]->file->ops->peek)
			mirror_note_readable(t->fds->mirror, (int)items[i]->node.key);
	long fault = copy_out(t, out, events, count * sizeof *events);
	GUARD(&epoll->ready_lock);
	for (size_t i = count; fault && i--;)
		enqueue_locked(items[i], true);
	TRY(fault);
	for (size_t i = 0; i < count; i++) {
		if (!(items[i]->events & (EPOLLONESHOT | EPOLLET)))
			enqueue_locked(items[i], false);
		else if (items[i]->events & EPOLLONESHOT)
			items[i]->events &= MODE_BITS;
	}
	return (long)count;
}

static long deliver(struct task *t, struct epoll *epoll, gaddr out, size_t limit)
{
	GUARD(&epoll->lock);
	size_t total = 0;
	for (size_t budget = count_ready(epoll); budget && total < limit;) {
		long count = deliver_batch_locked(
			t, epoll, &budget, gaddr_add(out, total * sizeof(struct epoll_event)),
			MIN(limit - total, (size_t)BATCH));
		if (count < 0)
			return total ? (long)total : count;
		total += (size_t)count;
	}
	return (long)total;
}

static long wait_for_events(struct task *t, struct epoll *epoll, struct sleeper *sleeper, gaddr out,
			    size_t limit, int64_t deadline)
{
	for (long woken = 0;;) {
		long count = deliver(t, epoll, out, limit);
		if (count || !deadline || woken == -ETIMEDOUT)
			return count;
		mutex_lock(&epoll->ready_lock);
		bool idle = !epoll->ready_count;
		if (idle && !sleeper->node.linked)
			list_prepend(&epoll->sleepers, &sleeper->node);
		mutex_unlock(&epoll->ready_lock);
		// With a deadline that has passed, this only looks for a signal.
		woken = task_sleep(idle ? deadline : 0);
		if (woken == -ERESTARTSYS)
			return -EINTR;
		if (!idle && clock_now() < deadline)
			woken = 0;
	}
}

static long epoll_wait_until(struct task *t, int fd, gaddr out, int limit, int64_t deadline)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (limit <= 0 || (size_t)limit > INT_MAX / sizeof(struct epoll_event))
		return -EINVAL;
	if (!guest_range_is_valid(out, (size_t)limit * sizeof(struct epoll_event)))
		return -EFAULT;
	struct epoll *epoll = epoll_of(file);
	if (!epoll)
		return -EINVAL;
	struct sleeper sleeper = { .waiter = &t->waiter };
	long result = wait_for_events(t, epoll, &sleeper, out, (size_t)limit, deadline);
	GUARD(&epoll->ready_lock);
	list_remove(&epoll->sleepers, &sleeper.node);
	if (epoll->ready_count)
		wake_sleeper_locked(epoll);
	return result;
}

long sys_epoll_wait(struct task *t, int fd, gaddr out, int limit, int timeout_ms)
{
	return epoll_wait_until(t, fd, out, limit, deadline_of_poll(timeout_ms));
}

long sys_epoll_pwait(struct task *t, int fd, gaddr out, int limit, int timeout_ms, gaddr mask,
		     size_t mask_size)
{
	TRY(signal_mask_for_call(t, mask, mask_size));
	return sys_epoll_wait(t, fd, out, limit, timeout_ms);
}

long sys_epoll_pwait2(struct task *t, int fd, gaddr out, int limit, gaddr timeout, gaddr mask,
		      size_t mask_size)
{
	int64_t deadline;
	TRY(timeout_fetch(t, timeout, &deadline));
	TRY(signal_mask_for_call(t, mask, mask_size));
	return epoll_wait_until(t, fd, out, limit, deadline);
}

static void note_watcher_locked(struct file *file)
{
	const struct item *item = LIST_FIRST_ITEM(&file->epoll_items, struct item, file_node);
	bool is_plain = item && !item->file_node.next && !(item->events & EPOLLEXCLUSIVE);
	file->epoll_watcher = is_plain ? item->node.key << 32 | item->epoll->id
			      : item   ? UINT64_MAX
				       : 0;
}

static void keep_spare_locked(struct epoll *epoll, struct item *item)
{
	*item = (struct item){ 0 };
	list_append(&epoll->spares, &item->file_node);
	epoll->spare_count++;
}

static struct item *take_spare_locked(struct epoll *epoll)
{
	struct item *item = LIST_FIRST_ITEM(&epoll->spares, struct item, file_node);
	if (item) {
		list_remove(&epoll->spares, &item->file_node);
		epoll->spare_count--;
	}
	return item;
}

static void remove_locked(struct item *item)
{
	struct epoll *epoll = item->epoll;
	waitq_remove(&item->entry);
	tree_remove(&epoll->items, &item->node);
	list_remove(&epoll->nested, &item->nested_node);
	list_remove(&item->file->epoll_items, &item->file_node);
	mutex_lock(&epoll->ready_lock);
	dequeue_locked(item);
	mutex_unlock(&epoll->ready_lock);
	note_watcher_locked(item->file);
	if (epoll->spare_count && epoll->spare_count < SPARES_MAX)
		keep_spare_locked(epoll, item);
	else
		mem_free(item);
}

static void forget_file(struct file *file)
{
	GUARD(&graph_lock);
	LIST_FOR_EACH(item, &file->epoll_items, struct item, file_node) {
		GUARD(&item->epoll->lock);
		remove_locked(item);
	}
}

// The longest chain of instances from this one, or more than NESTING_MAX if it leads to `avoid`.
// The graph has no longer chain than NESTING_MAX, which bounds the recursion.
// NOLINTNEXTLINE(misc-no-recursion)
static int levels_from(struct epoll *epoll, enum direction direction, const struct epoll *avoid,
		       uint64_t check)
{
	if (epoll == avoid)
		return NESTING_MAX + 1;
	if (epoll->depth[direction].check == check)
		return epoll->depth[direction].levels;
	int levels = 0;
	if (direction == INWARD) {
		LIST_FOR_EACH(item, &epoll->nested, struct item, nested_node)
			levels = MAX(levels,
				     1 + levels_from(item->file->private, INWARD, avoid, check));
	} else {
		LIST_FOR_EACH(item, &epoll->file->epoll_items, struct item, file_node)
			levels = MAX(levels, 1 + levels_from(item->epoll, OUTWARD, avoid, check));
	}
	epoll->depth[direction].check = check;
	epoll->depth[direction].levels = levels;
	return levels;
}

static bool may_nest_locked(struct epoll *outer, struct epoll *inner)
{
	static uint64_t checks;
	checks++;
	return levels_from(outer, OUTWARD, NULL, checks) + 1 +
		       levels_from(inner, INWARD, outer, checks) <=
	       NESTING_MAX;
}

static struct item *find_locked(const struct epoll *epoll, const struct file *file, int fd)
{
	for (struct tree_node *node = tree_at_least(&epoll->items, (uint64_t)fd);
	     node && node->key == (uint64_t)fd; node = tree_next(node))
		if (container_of(node, struct item, node)->file == file)
			return container_of(node, struct item, node);
	return NULL;
}

static void configure_locked(struct item *item, struct epoll_event event)
{
	item->data = event.data.u64;
	item->events = (event.events & ~EPOLLWAKEUP) | EPOLLERR | EPOLLHUP;
	if (item_poll(item))
		announce(item);
}

// Without an account, it takes a spare item.
static long add(struct account *account, struct file *instance, struct file *file, int fd,
		struct epoll_event event)
{
	struct epoll *epoll = instance->private;
	struct epoll *inner = epoll_of(file);
	struct waitq *queue = file_waitq(file);
	GUARD(&graph_lock);
	epoll->file = instance;
	if (inner && !may_nest_locked(epoll, inner))
		return -ELOOP;
	GUARD(&epoll->lock);
	if (find_locked(epoll, file, fd))
		return -EEXIST;
	struct item *item = account ? NEW(account, struct item) : take_spare_locked(epoll);
	if (!item)
		return -ENOMEM;
	item->epoll = epoll;
	item->file = file;
	item->entry = (struct wait_entry){ .events = WAIT_ANY_EVENT, .notify = file_changed };
	tree_insert(&epoll->items, &item->node, (uint64_t)fd);
	list_append(&file->epoll_items, &item->file_node);
	file->on_release = forget_file;
	if (inner)
		list_append(&epoll->nested, &item->nested_node);
	// As on Linux, the latest to watch a file hears of it first, but exclusive ones queue up.
	if (queue)
		(event.events & EPOLLEXCLUSIVE ? waitq_add : waitq_add_first)(queue, &item->entry);
	configure_locked(item, event);
	note_watcher_locked(file);
	return 0;
}

static long modify(struct epoll *epoll, const struct file *file, int fd, struct epoll_event event)
{
	GUARD(&epoll->lock);
	struct item *item = find_locked(epoll, file, fd);
	if (!item)
		return -ENOENT;
	if (item->events & EPOLLEXCLUSIVE)
		return -EINVAL;
	configure_locked(item, event);
	return 0;
}

static long withdraw(struct epoll *epoll, const struct file *file, int fd)
{
	GUARD(&graph_lock);
	GUARD(&epoll->lock);
	struct item *item = find_locked(epoll, file, fd);
	if (!item)
		return -ENOENT;
	remove_locked(item);
	return 0;
}

static long control(struct account *account, struct file *instance, int operation,
		    struct file *file, int fd, struct epoll_event event)
{
	if (!file->ops->poll)
		return -EPERM;
	struct epoll *epoll = epoll_of(instance);
	if (!epoll || file == instance)
		return -EINVAL;
	if ((event.events & EPOLLEXCLUSIVE) &&
	    (operation != EPOLL_CTL_ADD || epoll_of(file) || (event.events & ~EXCLUSIVE_BITS)))
		return -EINVAL;
	switch (operation) {
	case EPOLL_CTL_ADD:
		return add(account, instance, file, fd, event);
	case EPOLL_CTL_MOD:
		return modify(epoll, file, fd, event);
	case EPOLL_CTL_DEL:
		return withdraw(epoll, file, fd);
	default:
		return -EINVAL;
	}
}

long sys_epoll_ctl(struct task *t, int epoll_fd, int operation, int fd, gaddr event_in)
{
	struct epoll_event event = { 0 };
	if (operation != EPOLL_CTL_DEL)
		TRY(copy_in(t, &event, event_in, sizeof event));
	OWNED(file) instance = fd_get(t->fds, epoll_fd);
	OWNED(file) file = fd_get(t->fds, fd);
	if (!instance || !file)
		return -EBADF;
	struct epoll *epoll = epoll_of(instance);
	if (epoll && epoll->controls < CONTROLS_WORTH_SPARES)
		epoll->controls++;
	return control(t->account, instance, operation, file, fd, event);
}

static void replay_control(struct file *instance, int operation, struct file *file, int fd,
			   uint32_t events, uint64_t data)
{
	IGNORE(control(NULL, instance, operation, file, fd,
		       (struct epoll_event){ events, { .u64 = data } }));
}

static uint32_t prepare_controls(struct file *file, size_t count)
{
	struct epoll *epoll = file->private;
	if (epoll->controls < CONTROLS_WORTH_SPARES)
		return 0;
	GUARD(&epoll->lock);
	while (epoll->spare_count < count) {
		struct item *item = NEW(file->account, struct item);
		if (!item)
			return 0;
		keep_spare_locked(epoll, item);
	}
	return epoll->id;
}

static struct waitq *epoll_waitq(struct file *file)
{
	return &epoll_of(file)->pollers;
}

static void epoll_show(struct file *file, struct text *out)
{
	struct epoll *epoll = file->private;
	GUARD(&epoll->lock);
	TREE_FOR_EACH(item, &epoll->items, struct item, node) {
		const struct attr *attr = &item->file->inode->attr;
		text_printf(out,
			    "tfd: %8d events: %8x data: %16" PRIx64 "  pos:%ld ino:%lx sdev:%lx\n",
			    (int)item->node.key, (uint32_t)item->events, item->data,
			    READ_ONCE(item->file->pos), attr->ino, attr->dev);
	}
}

long epoll_find_watched(struct file *instance, int fd, size_t skipped, const void **out)
{
	struct epoll *epoll = epoll_of(instance);
	if (!epoll)
		return -EINVAL;
	GUARD(&epoll->lock);
	TREE_FOR_EACH(item, &epoll->items, struct item, node)
		if ((int)item->node.key == fd && !skipped--) {
			*out = item->file;
			return 0;
		}
	return -ENOENT;
}

static void epoll_release(struct file *file)
{
	SCRATCH struct epoll *epoll = file->private;
	GUARD(&graph_lock);
	GUARD(&epoll->lock);
	TREE_FOR_EACH(item, &epoll->items, struct item, node)
		remove_locked(item);
	while (epoll->spare_count)
		mem_free(take_spare_locked(epoll));
}

static long epoll_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	return -EINVAL;
}

static const struct file_ops epoll_ops = {
	.ioctl = epoll_ioctl,
	.seek = event_file_seek,
	.prepare_controls = prepare_controls,
	.control = replay_control,
	.poll = epoll_poll,
	.waitq = epoll_waitq,
	.show_fdinfo = epoll_show,
	.release = epoll_release,
	.saved_as = &epoll_kind,
};

static void epoll_init(struct epoll *epoll)
{
	static _Atomic uint64_t created;
	epoll->id = (uint32_t)(created++ % (WATCHED_BY_UNKNOWN - 1)) + 1;
	waitq_init(&epoll->pollers);
	mutex_init(&epoll->lock, RANK_EPOLL);
	mutex_init(&epoll->ready_lock, RANK_WAITQ);
}

long sys_epoll_create1(struct task *t, unsigned flags)
{
	if (flags & ~EPOLL_CLOEXEC)
		return -EINVAL;
	struct epoll *epoll = NEW(t->account, struct epoll);
	if (!epoll)
		return -ENOMEM;
	epoll_init(epoll);
	return event_file_install(t, "anon_inode:[eventpoll]", &epoll_ops, epoll, flags);
}

long sys_epoll_create(struct task *t, int size)
{
	return size > 0 ? sys_epoll_create1(t, 0) : -EINVAL;
}

static long code_epoll(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &epoll_ops, sizeof(struct epoll)));
	if (s->loading)
		epoll_init(((struct file *)*object)->private);
	return 0;
}

// A loaded item is ready if it was, or if its file has events that it lacked, as a connection does
// that the restore has reset.
static long code_item(struct snapshot *s, struct file *instance, struct item *item)
{
	struct epoll *epoll = instance->private;
	struct file *file = item ? item->file : NULL;
	int fd = item ? (int)item->node.key : 0;
	uint32_t wanted = item ? item->events : 0,
		 had = item && !epoll_of(file) ? item_poll(item) : 0;
	uint64_t data = item ? item->data : 0;
	bool is_ready = item && item->ready_node.linked;
	TRY(snapshot_file(s, &file));
	TRY(SNAP(s, fd, wanted, data, had, is_ready));
	if (item)
		return 0;
	long result = add(s->account, instance, file, fd,
			  (struct epoll_event){ wanted, { .u64 = data } });
	TRY(result == -EEXIST ? 0 : result);
	GUARD(&epoll->lock);
	item = find_locked(epoll, file, fd);
	item->events = wanted;
	is_ready |= (item_poll(item) & ~had) != 0;
	GUARD(&epoll->ready_lock);
	is_ready ? enqueue_locked(item, false) : dequeue_locked(item);
	return 0;
}

// Those that are ready come first, in their order, and then again among all.
static long finish_epoll(struct snapshot *s, void *object)
{
	struct file *instance = object;
	struct epoll *epoll = instance->private;
	// The host's events may still add to the end of the ready list, but nothing takes from it.
	struct list_node *node = NULL;
	for (size_t left = count_ready(epoll); left--;) {
		node = node ? node->next : epoll->ready.first;
		TRY(snapshot_flag(s, true));
		TRY(code_item(s, instance, container_of(node, struct item, ready_node)));
	}
	TREE_FOR_EACH(item, &epoll->items, struct item, node) {
		TRY(snapshot_flag(s, true));
		TRY(code_item(s, instance, item));
	}
	while (TRY(snapshot_flag(s, false)))
		TRY(code_item(s, instance, NULL));
	return 0;
}

const struct snapshot_kind epoll_kind = { "epoll", &file_kind, code_epoll, finish_epoll };
