// poll, select and their variants with a signal mask.
//
// Linux:   descriptors are looked up once, so closing one does not affect a call that is waiting.
#include <string.h>
#include <sys/personality.h>

#include "sentry/fd/fdtable.h"
#include "sentry/poll/poll.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"

enum { FEW = 32, SET_COUNT = 3, WORD_BITS = 64 };

struct watch {
	int fd;
	uint32_t wanted, ready;
	struct file *file; // NULL if `fd` is negative or not open
	struct wait_entry entry;
};

// Declare it with WATCH_LIST.
struct watch_list {
	size_t count;
	struct watch *items, few[FEW];
};

static void watch_list_free(struct watch_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		waitq_remove(&list->items[i].entry);
		file_putp(&list->items[i].file);
	}
	if (list->items != list->few)
		mem_free(list->items);
}

#define WATCH_LIST(name)                  \
	UNZEROED CLEANUP(watch_list_free) \
	struct watch_list name;           \
	(name).count = 0;                 \
	(name).items = (name).few

static long watch_list_reserve(struct task *t, struct watch_list *list, size_t count)
{
	if (count > FEW)
		list->items = NEW_ARRAY(t->account, struct watch, count);
	return list->items ? 0 : -ENOMEM;
}

static struct watch *watch_list_add(struct task *t, struct watch_list *list, int fd,
				    uint32_t wanted)
{
	struct watch *watch = &list->items[list->count++];
	*watch = (struct watch){ .fd = fd, .wanted = wanted, .file = fd_get(t->fds, fd) };
	return watch;
}

static long count_ready(struct watch_list *list)
{
	long count = 0;
	for (struct watch *watch = list->items; watch < list->items + list->count; watch++) {
		if (watch->file)
			watch->ready = file_poll(watch->file) & watch->wanted;
		else if (watch->fd >= 0)
			watch->ready = POLLNVAL;
		count += watch->ready != 0;
	}
	return count;
}

static void join_queues(struct task *t, struct watch_list *list)
{
	for (struct watch *watch = list->items; watch < list->items + list->count; watch++) {
		struct waitq *queue = watch->file ? file_waitq(watch->file) : NULL;
		watch->entry = (struct wait_entry){ .events = watch->wanted, .waiter = &t->waiter };
		if (queue)
			waitq_add(queue, &watch->entry);
	}
}

// Gives how many are ready, or -ERESTARTNOHAND.
static long await_any(struct task *t, struct watch_list *list, int64_t deadline)
{
	long count = count_ready(list);
	if (count)
		return count;
	if (deadline != NEVER && deadline <= clock_now())
		return t->waiter.interrupted ? -ERESTARTNOHAND : 0;
	join_queues(t, list);
	for (long woken = 0; !(count = count_ready(list)) && woken != -ETIMEDOUT;) {
		woken = task_sleep(deadline);
		if (woken == -ERESTARTSYS)
			return -ERESTARTNOHAND;
	}
	return count;
}

// Another thread may be changing `events` meanwhile, so it writes nothing but `revents`.
static long poll_until(struct task *t, gaddr array, unsigned count, int64_t deadline)
{
	if (count > task_limit(t, RLIMIT_NOFILE))
		return -EINVAL;
	struct pollfd few[FEW];
	SCRATCH struct pollfd *many =
		count > FEW ? NEW_ARRAY(t->account, struct pollfd, count) : NULL;
	struct pollfd *fds = count > FEW ? many : few;
	if (!fds)
		return -ENOMEM;
	TRY(copy_in(t, fds, array, count * sizeof *fds));
	WATCH_LIST(list);
	TRY(watch_list_reserve(t, &list, count));
	for (unsigned i = 0; i < count; i++)
		watch_list_add(t, &list, fds[i].fd, (uint16_t)fds[i].events | POLLERR | POLLHUP);
	long result = await_any(t, &list, deadline);
	for (unsigned i = 0; i < count; i++) {
		short ready = (short)list.items[i].ready;
		gaddr revents =
			gaddr_add(array, i * sizeof *fds + offsetof(struct pollfd, revents));
		if (ready != fds[i].revents)
			TRY(copy_out(t, revents, &ready, sizeof ready));
	}
	return result;
}

long resume_poll(struct task *t, const struct restart *restart)
{
	struct restart same = *restart;
	long result = poll_until(t, same.address, (unsigned)same.values[0], same.deadline);
	if (result != -ERESTARTNOHAND)
		return result;
	t->restart = same;
	return -ERESTART_RESTARTBLOCK;
}

long sys_poll(struct task *t, gaddr array, unsigned count, int timeout_ms)
{
	struct restart poll = { .resume = resume_poll,
				.deadline = deadline_of_poll(timeout_ms),
				.address = array,
				.values = { count } };
	return resume_poll(t, &poll);
}

enum timeout_format { AS_TIMESPEC, AS_TIMEVAL };

// Writes the remaining time to the guest's timeout. If that fails, a restart would wait too long,
// so the call is not restarted.
static long finish(struct task *t, long result, gaddr timeout, enum timeout_format format,
		   int64_t deadline)
{
	if (gaddr_is_null(timeout) || deadline == NEVER || !deadline)
		return result;
	int64_t left = MAX(deadline - clock_now(), (int64_t)0);
	struct timeval as_timeval = timeval_of(left);
	bool stored =
		!(t->personality & STICKY_TIMEOUTS) &&
		!(format == AS_TIMESPEC ? timespec_store(t, timeout, left)
					: copy_out(t, timeout, &as_timeval, sizeof as_timeval));
	return result == -ERESTARTNOHAND && !stored ? -EINTR : result;
}

long sys_ppoll(struct task *t, gaddr array, unsigned count, gaddr timeout, gaddr mask,
	       size_t mask_size)
{
	int64_t deadline;
	TRY(timeout_fetch(t, timeout, &deadline));
	TRY(signal_mask_for_call(t, mask, mask_size));
	return finish(t, poll_until(t, array, count, deadline), timeout, AS_TIMESPEC, deadline);
}

// What puts a descriptor in the read, write and exception sets. The first bit of each is in no
// other, and so tells whether that set asked.
static const struct {
	uint32_t own, shared;
} set_events[SET_COUNT] = {
	{ POLLIN, POLLRDNORM | POLLRDBAND | POLLHUP | POLLERR | POLLNVAL },
	{ POLLOUT, POLLWRNORM | POLLWRBAND | POLLERR | POLLNVAL },
	{ POLLPRI, POLLNVAL },
};

// `bits` holds the three sets, of `words` words each.
static long watch_sets(struct task *t, struct watch_list *list, const uint64_t *bits, size_t words)
{
	size_t total = 0;
	for (size_t i = 0; i < words; i++)
		total += (size_t)__builtin_popcountl(bits[i] | bits[words + i] |
						     bits[2 * words + i]);
	TRY(watch_list_reserve(t, list, total));
	for (size_t i = 0; i < words; i++) {
		for (uint64_t any = bits[i] | bits[words + i] | bits[2 * words + i]; any;
		     any &= any - 1) {
			int bit = __builtin_ctzl(any);
			uint32_t wanted = 0;
			for (size_t set = 0; set < SET_COUNT; set++)
				if (bits[set * words + i] >> bit & 1)
					wanted |= set_events[set].own | set_events[set].shared;
			int fd = (int)i * WORD_BITS + bit;
			if (!watch_list_add(t, list, fd, wanted)->file && fd_next(t->fds, fd) != fd)
				return -EBADF;
		}
	}
	return 0;
}

static long fill_sets(const struct watch_list *list, uint64_t *bits, size_t words)
{
	long count = 0;
	memset(bits, 0, SET_COUNT * words * sizeof *bits);
	for (const struct watch *watch = list->items; watch < list->items + list->count; watch++) {
		for (size_t set = 0; set < SET_COUNT; set++) {
			if (!(watch->wanted & set_events[set].own) ||
			    !(watch->ready & (set_events[set].own | set_events[set].shared)))
				continue;
			bits[set * words + watch->fd / WORD_BITS] |= 1UL << watch->fd % WORD_BITS;
			count++;
		}
	}
	return count;
}

static long select_until(struct task *t, int limit, const gaddr sets[SET_COUNT], int64_t deadline)
{
	if (limit < 0)
		return -EINVAL;
	// Programs pass a limit that is larger than their sets, and rely on Linux stopping at the
	// table's size.
	limit = MIN(limit, MAX(READ_ONCE(t->fds->capacity), (int)WORD_BITS));
	size_t words = ((size_t)limit + WORD_BITS - 1) / WORD_BITS;
	SCRATCH uint64_t *bits = NEW_ARRAY(t->account, uint64_t, SET_COUNT * words);
	if (!bits)
		return -ENOMEM;
	for (size_t set = 0; set < SET_COUNT; set++) {
		if (!gaddr_is_null(sets[set]))
			TRY(copy_in(t, bits + set * words, sets[set], words * sizeof *bits));
		if (limit % WORD_BITS)
			bits[set * words + words - 1] &= (1UL << limit % WORD_BITS) - 1;
	}
	WATCH_LIST(list);
	TRY(watch_sets(t, &list, bits, words));
	TRY(await_any(t, &list, deadline));
	long count = fill_sets(&list, bits, words);
	for (size_t set = 0; set < SET_COUNT; set++)
		if (!gaddr_is_null(sets[set]))
			TRY(copy_out(t, sets[set], bits + set * words, words * sizeof *bits));
	return count;
}

long sys_select(struct task *t, int limit, gaddr reads, gaddr writes, gaddr exceptions,
		gaddr timeout)
{
	int64_t deadline = NEVER;
	if (!gaddr_is_null(timeout)) {
		struct timeval time;
		TRY(copy_in(t, &time, timeout, sizeof time));
		// Unlike other calls, it takes more than a second's worth of microseconds.
		const long per_second = SECOND / MICROSECOND;
		if (add_overflows(time.tv_sec, time.tv_usec / per_second, &time.tv_sec))
			return -EINVAL;
		time.tv_usec %= per_second;
		if (!timeval_is_valid(time))
			return -EINVAL;
		deadline = timerisset(&time) ? call_deadline_after(timeval_to_ns(time)) : 0;
	}
	long result = select_until(t, limit, (gaddr[]){ reads, writes, exceptions }, deadline);
	return finish(t, result, timeout, AS_TIMEVAL, deadline);
}

long sys_pselect6(struct task *t, int limit, gaddr reads, gaddr writes, gaddr exceptions,
		  gaddr timeout, gaddr mask_and_size)
{
	struct {
		gaddr address;
		size_t size;
	} mask = { 0 };
	if (!gaddr_is_null(mask_and_size))
		TRY(copy_in(t, &mask, mask_and_size, sizeof mask));
	int64_t deadline;
	TRY(timeout_fetch(t, timeout, &deadline));
	TRY(signal_mask_for_call(t, mask.address, mask.size));
	long result = select_until(t, limit, (gaddr[]){ reads, writes, exceptions }, deadline);
	return finish(t, result, timeout, AS_TIMESPEC, deadline);
}
