// The life of a request: it is held by a drain, issued, woken and completed, and its chain goes on.
#include "sentry/uring/request.h"

#include "platform/shortcuts.h"
#include "sentry/notify/sigio.h"
#include "sentry/task/freeze.h"
#include "sentry/task/life.h"
#include "sentry/uaccess/timespec.h"
#include "sentry/uring/uring.h"

enum { WAKES_PER_RUN = 256 };

static void give_locked(struct issuer *issuer, struct task *t)
{
	issuer->next = t->issuers;
	t->issuers = issuer;
	GUARD(&issuer->lock);
	issuer->task = t;
	issuer->is_serving = false;
	if (issuer->woken_count)
		task_nudge(t);
}

struct issuer *issuer_of(struct task *t)
{
	if (!t->issuer && (t->issuer = NEW(t->account, struct issuer))) {
		mutex_init(&t->issuer->lock, RANK_LEAF);
		GUARD(&tasks_lock);
		give_locked(t->issuer, t);
	}
	return t->issuer;
}

static bool defers(const struct ring *ring)
{
	return ring->flags & IORING_SETUP_DEFER_TASKRUN && !ring->is_closed;
}

static void unwake_locked(struct request *r)
{
	struct issuer *issuer = r->issuer;
	issuer->woken_count -= r->woken_node.linked && !r->is_deferred;
	list_remove(r->is_deferred ? &r->ring->deferred : &issuer->woken, &r->woken_node);
	r->is_deferred = false;
}

static void wake_locked(struct request *r)
{
	if (r->woken_node.linked && !r->is_deferred)
		return;
	unwake_locked(r);
	list_append(&r->issuer->woken, &r->woken_node);
	r->issuer->woken_count++;
}

static void defer_locked(struct request *r)
{
	unwake_locked(r);
	r->is_deferred = true;
	list_append(&r->ring->deferred, &r->woken_node);
}

// The first that a ring defers is news to those who watch it, which only its issuer may tell them.
void request_wake(struct request *r)
{
	struct issuer *issuer = r->issuer;
	struct ring *ring = r->ring;
	GUARD(&issuer->lock);
	bool is_urgent = !defers(ring) || (!atomic_exchange(&ring->has_deferred, true) &&
					   ring->is_watched && ring_being_announced != ring);
	if (defers(ring) && ring->flags & IORING_SETUP_TASKRUN_FLAG)
		ring->queues->sq_flags |= IORING_SQ_TASKRUN;
	if (is_urgent)
		wake_locked(r);
	else if (!r->woken_node.linked)
		defer_locked(r);
	if (issuer->is_serving)
		waiter_wake(&issuer->task->waiter);
	else if (is_urgent)
		task_nudge(issuer->task);
}

static void file_changed(struct wait_entry *entry, uint32_t events)
{
	struct request *r = container_of(entry, struct request, entry);
	if (ring_being_announced && r->sqe.opcode == IORING_OP_POLL_ADD)
		r->is_last_shot = true;
	request_wake(r);
}

static void source_changed(struct wait_entry *entry, uint32_t events)
{
	request_wake(container_of(entry, struct source_entry, entry)->request);
}

static void timer_fired(struct timer *timer)
{
	request_wake(container_of(timer, struct request, timer));
}

static bool join(struct wait_entry *entry, struct waitq *queue, uint32_t events)
{
	events |= POLLERR | POLLHUP | POLLRDHUP;
	if (!queue || (entry->queue && entry->events == events))
		return false;
	waitq_remove(entry);
	entry->events = events;
	waitq_add(queue, entry);
	return true;
}

bool request_join(struct request *r, struct waitq *queue, uint32_t events)
{
	return join(&r->entry, queue, events);
}

bool request_join_source(struct request *r, struct waitq *queue)
{
	return join(&r->source.entry, queue, POLLIN);
}

struct request *request_new(struct ring *ring, struct issuer *issuer)
{
	struct request *r = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *r);
	if (!r)
		return NULL;
	r->ring = ring_get(ring);
	r->issuer = issuer;
	r->staged = r->few;
	r->staged_len = SCRATCH_SIZE;
	r->entry.notify = file_changed;
	r->source = (struct source_entry){ { .notify = source_changed }, r };
	r->timer.fire = timer_fired;
	return r;
}

void request_put(struct request *r)
{
	while (r) {
		SCRATCH struct request *dead = r;
		r = dead->next;
		for (int i = 0; i < 2; i++) {
			file_putp(&dead->files[i]);
			resource_putp(&dead->resources[i]);
		}
		cred_putp(&dead->cred);
		if (dead->staged != dead->few)
			mem_free(dead->staged);
		ring_put(dead->ring);
	}
}

static struct request *linked_timeout(const struct request *r)
{
	return r->next && r->next->sqe.opcode == IORING_OP_LINK_TIMEOUT ? r->next : NULL;
}

static void hide_locked(struct request *r)
{
	tree_remove(&r->ring->by_user_data, &r->user_data_node);
	tree_remove(&r->ring->counting, &r->counting_node);
}

void request_decide_locked(struct request *r, int verdict)
{
	hide_locked(r);
	r->verdict = verdict;
	r->is_decided = true;
	request_wake(r);
}

int64_t timeout_deadline(const struct request *r)
{
	uint32_t flags = r->sqe.timeout_flags;
	clockid_t clock = flags & IORING_TIMEOUT_BOOTTIME   ? CLOCK_BOOTTIME
			  : flags & IORING_TIMEOUT_REALTIME ? CLOCK_REALTIME
							    : CLOCK_MONOTONIC;
	int64_t deadline =
		flags & IORING_TIMEOUT_ABS ? deadline_at(clock, r->time) : deadline_after(r->time);
	return MAX(deadline, INT64_C(1));
}

static void enlist_locked(struct request *r)
{
	struct ring *ring = r->ring;
	if (!r->ring_node.linked) {
		list_append(r->is_held ? &ring->held : &ring->waiting, &r->ring_node);
		list_append(&r->issuer->requests, &r->issuer_node);
	}
	if (ring->is_closed)
		request_wake(r);
}

static void begin_waiting(struct request *r)
{
	struct ring *ring = r->ring;
	struct request *timeout = linked_timeout(r);
	if (!r->has_waited) {
		GUARD(&ring->lock);
		r->has_waited = true;
		enlist_locked(r);
		if (!r->is_decided)
			tree_insert(&ring->by_user_data, &r->user_data_node, r->sqe.user_data);
		if (timeout) {
			timeout->guarded = r;
			timeout->deadline = timeout->deadline ?: timeout_deadline(timeout);
			tree_insert(&ring->by_user_data, &timeout->user_data_node,
				    timeout->sqe.user_data);
		}
	}
	if (r->deadline || timeout)
		timer_set(&r->timer,
			  MIN(r->deadline ?: NEVER, timeout ? +timeout->deadline : NEVER));
}

// Afterwards nothing can find it or wake it.
static void end_waiting(struct request *r)
{
	struct ring *ring = r->ring;
	if (!r->issuer_node.linked && !r->entry.queue && !r->source.entry.queue &&
	    !r->woken_node.linked)
		return;
	waitq_remove(&r->entry);
	waitq_remove(&r->source.entry);
	if (r->deadline || linked_timeout(r))
		timer_cancel(&r->timer);
	list_remove(&r->issuer->requests, &r->issuer_node);
	GUARD(&ring->lock);
	list_remove(r->is_held ? &ring->held : &ring->waiting, &r->ring_node);
	hide_locked(r);
	if (linked_timeout(r))
		hide_locked(r->next);
	GUARD(&r->issuer->lock);
	unwake_locked(r);
}

static bool may_begin_locked(const struct ring *ring, const struct request *r)
{
	return !ring->chains || (!ring->is_draining && !r->drains);
}

static void begin_chain_locked(struct ring *ring, const struct request *r)
{
	if (!ring->chains++)
		ring->is_draining = r->drains;
}

static void end_chain(struct ring *ring, bool had_begun)
{
	GUARD(&ring->lock);
	ring->chains -= had_begun;
	LIST_FOR_EACH(r, &ring->held, struct request, ring_node) {
		if (!may_begin_locked(ring, r))
			break;
		begin_chain_locked(ring, r);
		list_remove(&ring->held, &r->ring_node);
		list_append(&ring->waiting, &r->ring_node);
		r->is_held = false;
		request_wake(r);
	}
}

static bool post(struct request *r, long result, uint32_t flags, bool may_overflow)
{
	struct ring *ring = r->ring;
	if (r->sqe.opcode != IORING_OP_TIMEOUT)
		return ring_post(ring, r->sqe.user_data, result, flags, may_overflow);
	GUARD(&ring->lock);
	ring->timeouts_fired++;
	return ring_post_locked(ring, r->sqe.user_data, result, flags, may_overflow);
}

bool request_post_more(struct request *r, long result)
{
	if (r->is_last_shot || !post(r, result, r->flags | IORING_CQE_F_MORE, false))
		return false;
	r->flags = 0;
	return true;
}

// Gives the rest of its chain.
static struct request *retire(struct request *r, long result, bool is_silent)
{
	OWNED(request) done = r;
	if (r->done && result < 0)
		result = (long)r->done;
	// The data of a zero-copy send was copied, so its buffer is free again at once.
	bool notifies = r->sqe.opcode == IORING_OP_SEND_ZC || r->sqe.opcode == IORING_OP_SENDMSG_ZC;
	if (!is_silent)
		post(r, result, r->flags | (notifies ? IORING_CQE_F_MORE : 0), true);
	if (!is_silent && notifies)
		post(r,
		     result >= 0 && r->sqe.ioprio & ABI_SEND_ZC_REPORT_USAGE
			     ? ABI_NOTIF_USAGE_ZC_COPIED
			     : 0,
		     IORING_CQE_F_NOTIF, true);
	return MOVE(r->next);
}

static bool skips_success(const struct request *r)
{
	return r->sqe.flags & IOSQE_CQE_SKIP_SUCCESS;
}

// A chain that has failed ends with its next request. That says whether the rest are posted.
static void break_off(struct request *r, bool is_quiet)
{
	r->is_broken_off = true;
	r->sqe.flags = is_quiet ? IOSQE_CQE_SKIP_SUCCESS : 0;
}

static void end_broken_off(struct request *r)
{
	for (bool is_quiet = skips_success(r); r;)
		r = retire(r, r->is_decided ? r->verdict : -ECANCELED, is_quiet);
}

// Gives the request that follows it, or NULL.
static struct request *complete(struct request *r, long result, bool has_timed_out)
{
	bool has_timeout = linked_timeout(r), is_quiet = skips_success(r);
	bool breaks_chain = r->has_failed && !(r->sqe.flags & IOSQE_IO_HARDLINK);
	if (has_timed_out)
		r->next = retire(r->next, -ETIME, skips_success(r->next));
	r = retire(r, result, is_quiet && !r->has_failed);
	if (has_timeout && !has_timed_out)
		r = retire(r, r->is_decided ? r->verdict : -ECANCELED, skips_success(r));
	if (r && breaks_chain)
		break_off(r, is_quiet);
	return r;
}

long request_find_file(struct task *t, struct ring *ring, int fd, bool is_fixed, struct file **out,
		       struct resource **resource)
{
	OWNED(resource) fixed = is_fixed ? table_get(ring, &ring->files, (uint32_t)fd) : NULL;
	*out = fixed ? file_get(fixed->file) : is_fixed ? NULL : fd_get(t->fds, fd);
	if (resource)
		*resource = MOVE(fixed);
	return *out ? 0 : -EBADF;
}

// The task may be in the middle of a syscall of its own, whose state the handler must not see.
static long issue(struct task *t, struct request *r)
{
	const struct operation *operation = operation_of(r->sqe.opcode);
	if (operation->traits & NEEDS_FILE && !r->files[0]) {
		r->has_failed = true;
		TRY(request_find_file(t, r->ring, r->sqe.fd, r->sqe.flags & IOSQE_FIXED_FILE,
				      &r->files[0], &r->resources[0]));
		r->has_failed = false;
	}
	struct call_progress call = t->waiter.call;
	t->waiter.call = (struct call_progress){ 0 };
	t->deferred.allowed = false;
	// Data can land after its completion is posted only if no other thread can look.
	bool may_write_later = r->issuer->is_entered && t->mm->ref.count == 1;
	staged_arguments = (struct staged_arguments){ r->staged, r->staged_len, !may_write_later };
	fixed_files = (struct fixed_files){ .files = r->files };
	bool borrows_cred = r->cred && r->cred != t->cred && !r->is_orphan;
	if (borrows_cred)
		task_act_as(t, r->cred);
	long result = operation->issue(t, r);
	if (borrows_cred)
		task_act_as(t, NULL);
	fixed_files = (struct fixed_files){ 0 };
	staged_arguments = (struct staged_arguments){ 0 };
	t->waiter.call = call;
	if (result == REQUEST_WAITS)
		return result;
	r->has_failed |= result < 0 && !(operation->traits & NEVER_FAILS);
	return is_restart(result) ? -EINTR : result;
}

static bool has_timed_out(const struct request *r)
{
	const struct request *timeout = linked_timeout(r);
	return timeout && timeout->deadline && timeout->deadline <= clock_now();
}

static long find_result(struct request *r, bool is_abandoned)
{
	if (!r->is_decided && !r->is_broken_off && !is_abandoned &&
	    (!r->is_orphan || r->sqe.opcode == IORING_OP_TIMEOUT))
		return issue(r->issuer->task, r);
	long result = r->is_decided ? r->verdict : -ECANCELED;
	r->has_failed = result < 0;
	return result;
}

// As on Linux, the next in its chain is woken, and so comes after what was woken before.
static void run(struct request *r, bool is_abandoned)
{
	OWNED(ring) ring = ring_get(r->ring);
	bool had_begun = !r->is_held;
	is_abandoned |= ring->is_closed;
	long result = find_result(r, is_abandoned);
	bool is_late = result == REQUEST_WAITS && has_timed_out(r);
	if (result == REQUEST_WAITS && !is_late) {
		begin_waiting(r);
		return;
	}
	end_waiting(r);
	r->has_failed |= is_late;
	if (!r->is_broken_off)
		r = complete(r, is_late ? -ECANCELED : result, is_late);
	else
		end_broken_off(MOVE(r));
	if (r && !is_abandoned) {
		GUARD(&ring->lock);
		enlist_locked(r);
		request_wake(r);
		return;
	}
	if (r)
		end_broken_off(r);
	end_chain(ring, had_begun);
}

static bool hold(struct request *r)
{
	struct ring *ring = r->ring;
	GUARD(&ring->lock);
	// A chain with a bad entry ends at once.
	r->is_held = !r->is_decided && (!list_is_empty(&ring->held) || !may_begin_locked(ring, r));
	if (r->is_held)
		enlist_locked(r);
	else
		begin_chain_locked(ring, r);
	return r->is_held;
}

void request_start(struct request *r)
{
	if (r->is_decided)
		r->sqe.flags &= ~IOSQE_IO_HARDLINK;
	if (!hold(r))
		run(r, false);
}

void request_restore(struct request *r)
{
	bool had_waited = r->has_waited;
	{
		GUARD(&r->ring->lock);
		r->ring->chains += !r->is_held;
		enlist_locked(r);
	}
	r->has_waited = false;
	if (r->is_held)
		return;
	if (had_waited)
		begin_waiting(r);
	request_wake(r);
}

void issuer_set_serving(struct issuer *issuer, bool is_serving)
{
	GUARD(&issuer->lock);
	issuer->is_serving = is_serving;
	if (!is_serving && issuer->woken_count)
		task_nudge(issuer->task);
}

// Gives the first, and whether it is to wait until its ring is entered.
static struct request *take_woken(struct issuer *issuer, const struct ring *entered,
				  bool *is_deferred)
{
	GUARD(&issuer->lock);
	struct request *r = LIST_FIRST_ITEM(&issuer->woken, struct request, woken_node);
	if ((*is_deferred = defers(r->ring) && r->ring != entered))
		defer_locked(r);
	else
		unwake_locked(r);
	return r;
}

static void take_deferred(struct issuer *issuer, struct ring *ring)
{
	GUARD(&issuer->lock);
	ring->has_deferred = false;
	ring->queues->sq_flags &= ~IORING_SQ_TASKRUN;
	LIST_FOR_EACH(r, &ring->deferred, struct request, woken_node)
		wake_locked(r);
}

static void announce_deferred(struct ring *ring)
{
	mutex_lock(&ring->lock);
	ring->has_news = true;
	mutex_unlock(&ring->lock);
	ring_announce(ring, false);
}

// Only so many more than are there now, so that one that wakes itself cannot keep the task.
void issuer_run_woken(struct issuer *issuer, struct ring *entered)
{
	if (entered && entered->has_deferred)
		take_deferred(issuer, entered);
	RING_TURN(turn);
	for (size_t left = issuer->woken_count + WAKES_PER_RUN; left && issuer->woken_count;
	     left--) {
		bool is_deferred;
		struct request *r = take_woken(issuer, entered, &is_deferred);
		if (is_deferred) {
			announce_deferred(r->ring);
			continue;
		}
		if (turn != r->ring) {
			ring_end_turn(&turn);
			if (ring_take_turn(r->ring, &turn) < 0)
				return;
		}
		run(r, false);
	}
}

static void take_away(struct task *t, struct issuer *issuer)
{
	GUARD(&tasks_lock);
	if (t->issuers == issuer)
		t->issuers = issuer->next;
	for (struct issuer *before = t->issuers; before; before = before->next)
		if (before->next == issuer)
			before->next = issuer->next;
}

bool uring_run_woken(struct task *t)
{
	bool has_run = false;
	for (struct issuer *issuer = t->issuers, *next; issuer; issuer = next) {
		next = issuer->next;
		if (!issuer->woken_count)
			continue;
		has_run = true;
		issuer_set_serving(issuer, true);
		guest_thread_forget_prefetched(t->thread);
		issuer_run_woken(issuer, NULL);
		issuer_set_serving(issuer, false);
		sigio_flush();
		if (issuer != t->issuer && list_is_empty(&issuer->requests)) {
			take_away(t, issuer);
			mem_free(issuer);
		}
	}
	return has_run;
}

// Gives them to a thread of the process. A ring's own thread would have submitted them on Linux, if
// it has one, and then they go on in the same process.
static bool bequeath(struct task *t, struct issuer *issuer, const struct pid *process)
{
	LIST_FOR_EACH(first, &issuer->requests, struct request, issuer_node)
		for (struct request *r = first; r; r = r->next)
			r->is_orphan |= !(r->ring->flags & IORING_SETUP_SQPOLL) ||
					process != t->process->pid;
	GUARD(&tasks_lock);
	struct task *heir =
		process->task ? process_live_thread_locked(process->task->process) : NULL;
	if (list_is_empty(&issuer->requests) || !heir || heir == t || !heir->thread)
		return false;
	give_locked(issuer, heir);
	return true;
}

// A timeout needs nothing of its process, so it can outlast that in the one that made its ring.
static struct pid *keeper_of(const struct request *r)
{
	return r->sqe.opcode == IORING_OP_TIMEOUT && !defers(r->ring) ? r->ring->creator : NULL;
}

// All, but for those of that keeper.
static void cancel_requests(struct issuer *issuer, const struct pid *keeper)
{
	LIST_FOR_EACH(r, &issuer->requests, struct request, issuer_node) {
		if (keeper && keeper_of(r) == keeper)
			continue;
		OWNED(ring) ring = ring_get(r->ring);
		run(r, true);
		ring_announce(ring, false);
	}
}

static bool bequeath_timeouts(struct task *t, struct issuer *issuer)
{
	const struct pid *keeper = NULL;
	LIST_FOR_EACH(r, &issuer->requests, struct request, issuer_node)
		if (!keeper && keeper_of(r) != t->process->pid)
			keeper = keeper_of(r);
	cancel_requests(issuer, keeper);
	return keeper && bequeath(t, issuer, keeper);
}

void uring_leave(struct task *t)
{
	t->issuer = NULL;
	for (struct issuer *issuer; (issuer = t->issuers);) {
		issuer_set_serving(issuer, true);
		take_away(t, issuer);
		for (int i = 0; i < REGISTERED_RINGS; i++) {
			OWNED(file) ring = MOVE(issuer->rings[i]);
		}
		if (bequeath(t, issuer, t->process->pid) ||
		    (t->waiter.killed && bequeath_timeouts(t, issuer)))
			continue;
		cancel_requests(issuer, NULL);
		mem_free(issuer);
	}
}
