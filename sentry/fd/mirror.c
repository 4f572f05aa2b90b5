// A mirror's life, and the words of its descriptors.

#include "sentry/fd/mirror_state.h"

_Thread_local bool mirror_is_settling;

static struct mutex mirrors_lock = MUTEX_INIT(RANK_LEAF);
static struct tree mirrors; // by when they were started
static _Atomic uint64_t mirrors_started;

struct mirror *mirror_get(struct mirror *mirror)
{
	ref_get(&mirror->ref);
	return mirror;
}

void mirror_put(struct mirror *mirror)
{
	if (!ref_put(&mirror->ref))
		return;
	mem_free(mirror->buffers);
	mem_free(mirror);
}

bool mirror_is_on(const struct mirror *mirror)
{
	return mirror && mirror->state == MIRROR_ON;
}

void note_recalled_locked(struct mirror *mirror, int fd)
{
	int count = mirror->recalled_count;
	struct fd_slot *slot = &mirror->table->slots[fd];
	if (count == RECALLED_MAX || slot->is_recalled ||
	    !(may_be_delegated(slot->file) || is_stream_or_epoll(slot->file)))
		return;
	slot->is_recalled = true;
	mirror->recalled[count] = fd;
	atomic_store_explicit(&mirror->recalled_count, count + 1, memory_order_relaxed);
}

void mirror_note_readable(struct mirror *mirror, int fd)
{
	if (!mirror_is_on(mirror))
		return;
	GUARD(&mirror->table->lock);
	if (word_of(mirror, fd) && mirror->table->slots[fd].file)
		note_recalled_locked(mirror, fd);
}

static int take_recalled_locked(struct mirror *mirror)
{
	if (!mirror->recalled_count)
		return -1;
	int fd = mirror->recalled[--mirror->recalled_count];
	mirror->table->slots[fd].is_recalled = false;
	return fd;
}

int mirror_take_recalled(struct mirror *mirror, bool *is_stream)
{
	if (!mirror->recalled_count)
		return -1;
	GUARD(&mirror->table->lock);
	int fd = take_recalled_locked(mirror);
	const struct file *file = fd >= 0 ? mirror->table->slots[fd].file : NULL;
	*is_stream = file && is_stream_or_epoll(file);
	return fd;
}

// Only this table refers to the file, so its position needs no lock of its own.
static void recall_position_locked(struct mirror *mirror, struct delegation *delegation)
{
	if (!delegation->has_position)
		return;
	delegation->has_position = false;
	struct file *file = mirror->table->slots[delegation->fd].file;
	uint64_t word = atomic_fetch_and(word_of(mirror, delegation->fd), ~(uint64_t)FD_MAY_MOVE);
	if ((word & FD_STATE) != FD_HELD)
		word = delegation->shared->closed_word;
	file_take_position(file, fd_position(word));
	take_nonblock(file, word);
}

static struct delegation *position_holder_locked(struct mirror *mirror, const struct file *file)
{
	for (struct delegation *d = mirror->delegations; d < mirror->delegations + DELEGATIONS; d++)
		if (d->has_position && mirror->table->slots[d->fd].file == file)
			return d;
	return NULL;
}

int recall_file_locked(struct mirror *mirror, const struct file *file)
{
	int count = 0;
	for (struct delegation *d = mirror->delegations; d < mirror->delegations + DELEGATIONS;
	     d++) {
		if (d->fd < 0 || mirror->table->slots[d->fd].file != file)
			continue;
		recall_position_locked(mirror, d);
		count++;
	}
	return count;
}

void drop_window_locked(struct mirror *mirror, struct delegation *delegation)
{
	if (delegation->window >= 0)
		mirror->windows_taken &= ~(1U << delegation->window);
	delegation->window = -1;
}

void end_delegation_locked(struct mirror *mirror, struct delegation *delegation)
{
	int fd = delegation->fd;
	struct fdtable *table = mirror->table;
	delegation_end(delegation);
	recall_position_locked(mirror, delegation);
	drop_window_locked(mirror, delegation);
	table->slots[fd].delegation = 0;
	delegation->fd = -1;
	if (delegation->close != CLOSE_DONE) {
		*word_of(mirror, fd) &= ~(uint64_t)(FD_DELEGATED | FD_INDEX);
		return;
	}
	delegation->closed = MOVE(table->slots[fd].file);
	mirror->unreleased |= 1U << index_of(mirror, delegation);
	table->lowest_free = MIN(table->lowest_free, fd);
}

bool mirror_update_locked(struct mirror *mirror, int fd)
{
	_Atomic uint64_t *at = word_of(mirror, fd);
	if (!at)
		return false;
	struct fd_slot *slot = &mirror->table->slots[fd];
	struct delegation *delegation = delegation_of(mirror, fd);
	uint64_t word = *at;
	bool is_held = (word & FD_STATE) == FD_HELD;
	if (delegation && (!is_held || delegation->close == CLOSE_DONE))
		end_delegation_locked(mirror, delegation);
	if (slot->file && is_held)
		slot->close_on_exec = word & FD_CLOSE_ON_EXEC;
	return !slot->file && !slot->reserved && (word & FD_STATE) == FD_OWN;
}

void mirror_update_closed_locked(struct mirror *mirror)
{
	if (!mirror_is_on(mirror) || !(mirror->shared->closed || mirror->is_settling))
		return;
	for (size_t i = 0; i < DELEGATIONS; i++)
		if (mirror->delegations[i].fd >= 0)
			mirror_update_locked(mirror, mirror->delegations[i].fd);
}

bool mirror_recall_locked(struct mirror *mirror, int fd)
{
	if (!word_of(mirror, fd))
		return false;
	struct delegation *delegation = delegation_of(mirror, fd);
	const struct file *file = mirror->table->slots[fd].file;
	struct delegation *holder = delegation && delegation->has_position ? delegation
				    : file && file->ref.count > 1
					    ? position_holder_locked(mirror, file)
					    : NULL;
	if (holder)
		recall_position_locked(mirror, holder);
	bool is_stubs = mirror_update_locked(mirror, fd);
	// Of duplicates, the first to be noted is offered last, and so gets the position.
	if (mirror->table->slots[fd].file)
		note_recalled_locked(mirror, fd);
	if (holder && holder != delegation)
		note_recalled_locked(mirror, holder->fd);
	return stream_recall_locked(mirror, fd) || is_stubs;
}

void mirror_withdraw_locked(struct mirror *mirror, int fd)
{
	if (!word_of(mirror, fd))
		return;
	stream_recall_locked(mirror, fd);
	if (delegation_of(mirror, fd))
		end_delegation_locked(mirror, delegation_of(mirror, fd));
}

static void publish_locked(struct mirror *mirror, int fd, uint64_t serial)
{
	_Atomic uint64_t *at = word_of(mirror, fd);
	const struct fd_slot *slot = &mirror->table->slots[fd];
	uint64_t word = serial | (mirror->state == MIRROR_ON ? 0 : FD_FROZEN);
	if (!slot->file) {
		*at = word | (slot->reserved ? FD_RESERVED : FD_FREE);
		return;
	}
	*at = word | FD_RESERVED; // so that the stub cannot open it, and set the view again
	atomic_store_explicit(&mirror->shared->fds[fd].view, 0, memory_order_relaxed);
	word |= FD_HELD | kind_of(slot->file) | (slot->close_on_exec ? FD_CLOSE_ON_EXEC : 0);
	atomic_store_explicit(at, word, memory_order_release);
	note_recalled_locked(mirror, fd);
}

void mirror_publish_locked(struct mirror *mirror, int fd)
{
	if (word_of(mirror, fd))
		publish_locked(mirror, fd, fd_next_serial(*word_of(mirror, fd)));
}

// The descriptor has no delegation, so the stub cannot put another file in its place.
void mirror_set_close_on_exec_locked(struct mirror *mirror, int fd)
{
	_Atomic uint64_t *at = word_of(mirror, fd);
	if (at && mirror->table->slots[fd].close_on_exec)
		*at |= FD_CLOSE_ON_EXEC;
	else if (at)
		*at &= ~(uint64_t)FD_CLOSE_ON_EXEC;
}

bool mirror_reserve_locked(struct mirror *mirror, int fd)
{
	_Atomic uint64_t *at = word_of(mirror, fd);
	uint64_t word = at ? *at : 0;
	return !at || ((word & FD_STATE) == FD_FREE &&
		       atomic_compare_exchange_strong(at, &word, word | FD_RESERVED));
}

void mirror_grow_locked(struct mirror *mirror)
{
	if (!mirror_is_on(mirror))
		return;
	int fd = mirror->fd_count;
	mirror->fd_count = MIN(mirror->table->capacity, (int)PUBLISHED_FDS);
	for (; fd < mirror->fd_count; fd++)
		mirror_publish_locked(mirror, fd);
	mirror->shared->fd_count = (uint32_t)mirror->fd_count;
}

static struct file *take_closed(struct mirror *mirror, unsigned index)
{
	struct delegation *delegation = &mirror->delegations[index];
	GUARD(&mirror->table->lock);
	if (delegation->fd >= 0)
		mirror_update_locked(mirror, delegation->fd);
	mirror->unreleased &= ~(1U << index);
	return MOVE(delegation->closed);
}

static void release_closed(struct mirror *mirror, uint32_t candidates)
{
	for (candidates &= (1U << DELEGATIONS) - 1; candidates; candidates &= candidates - 1) {
		OWNED(file) file = take_closed(mirror, (unsigned)__builtin_ctz(candidates));
		// No watch would have heard of the close when the stub made it.
		if (file && file->ref.count == 1)
			file->closes_unheard = true;
	}
}

static void expire_brief(struct mirror *mirror)
{
	GUARD(&mirror->table->lock);
	for (uint32_t brief = mirror->brief; brief; brief &= brief - 1)
		if (mirror->delegations[__builtin_ctz(brief)].fd >= 0)
			delegation_expire(&mirror->delegations[__builtin_ctz(brief)]);
	mirror->brief = 0;
}

// `closed` adds to the delegations that the stub says it has closed.
static void settle(struct mirror *mirror, uint32_t closed)
{
	mirror->is_settling = true; // so that no other thread finds the hints gone, and goes on
	mirror_is_settling = true;
	streams_settle(mirror);
	mirror_is_settling = false;
	if (mirror->shared->closed)
		closed |= atomic_exchange(&mirror->shared->closed, 0);
	release_closed(mirror, closed | mirror->unreleased);
	atomic_store_explicit(&mirror->is_settling, false, memory_order_release);
}

static void settle_unless_off(struct mirror *mirror)
{
	GUARD(&mirror->settle_lock);
	if (mirror->state != MIRROR_OFF)
		settle(mirror, 0);
}

void mirror_settle(struct mirror *mirror)
{
	if (mirror->brief)
		expire_brief(mirror);
	if (mirror->shared->closed || mirror->unreleased || !streams_are_settled(mirror) ||
	    mirror->is_settling)
		settle_unless_off(mirror);
}

// False unless the stub has the descriptor open.
static bool freeze_own(struct mirror *mirror, int fd, uint64_t *word, uint64_t *view)
{
	GUARD(&mirror->table->lock);
	if (!mirror_update_locked(mirror, fd))
		return false;
	*word = atomic_fetch_or(word_of(mirror, fd), FD_FROZEN);
	*view = mirror->shared->fds[fd].view;
	if ((*word & FD_STATE) != FD_OWN)
		mirror_publish_locked(mirror, fd);
	mirror->table->slots[fd].is_being_adopted = (*word & FD_STATE) == FD_OWN;
	return (*word & FD_STATE) == FD_OWN;
}

static int open_flags_of(uint64_t word)
{
	return O_RDONLY | ABI_O_LARGEFILE | (word & FD_NONBLOCK ? O_NONBLOCK : 0) |
	       (word & FD_OPENED_NOFOLLOW ? O_NOFOLLOW : 0) |
	       (word & FD_OPENED_DIRECTORY ? O_DIRECTORY : 0);
}

static void adopt(struct mirror *mirror, int fd)
{
	uint64_t word, view;
	if (!freeze_own(mirror, fd, &word, &view))
		return;
	struct mirror_user *user = LIST_FIRST_ITEM(&mirror->users, struct mirror_user, node);
	OWNED(file) file = NULL;
	if (fd < mirror->open_limit)
		IGNORE(user->open(user, view, open_flags_of(word), fd_position(word), &file));
	GUARD(&mirror->table->lock);
	struct fd_slot *slot = &mirror->table->slots[fd];
	if (!slot->is_being_adopted || slot->reserved) // another thread has replaced it
		return;
	*slot = (struct fd_slot){ MOVE(file), .close_on_exec = word & FD_CLOSE_ON_EXEC };
	publish_locked(mirror, fd, slot->file ? fd_serial(word) : fd_next_serial(word));
}

void mirror_catch_up_locked(struct mirror *mirror, int fd)
{
	mirror->catching_up++;
	mutex_unlock(&mirror->table->lock);
	{
		GUARD(&mirror->settle_lock);
		if (mirror->state != MIRROR_OFF) {
			settle(mirror, 0);
			adopt(mirror, fd);
		}
	}
	mutex_lock(&mirror->table->lock);
	mirror->catching_up--;
	mirror_recall_locked(mirror, fd);
}

static void adopt_all(struct mirror *mirror)
{
	for (int fd = 0; fd < mirror->fd_count; fd++)
		if ((mirror->shared->fds[fd].word & FD_STATE) == FD_OWN)
			adopt(mirror, fd);
}

void mirror_quiesce(struct mirror *mirror)
{
	GUARD(&mirror->settle_lock);
	if (mirror->state == MIRROR_OFF)
		return;
	settle(mirror, UINT32_MAX);
	adopt_all(mirror);
}

// The first that was started from *serial to `last`. It moves *serial past that one.
static struct mirror *next_mirror(uint64_t *serial, uint64_t last)
{
	GUARD(&mirrors_lock);
	struct tree_node *node = tree_at_least(&mirrors, *serial);
	if (!node || node->key > last)
		return NULL;
	*serial = node->key + 1;
	return mirror_get(container_of(node, struct mirror, node));
}

void mirrors_quiesce_all(void)
{
	for (uint64_t serial = 0, last = mirrors_started;;) {
		OWNED(mirror) mirror = next_mirror(&serial, last);
		if (!mirror)
			return;
		mirror_quiesce(mirror);
	}
}

static void freeze(struct mirror *mirror)
{
	GUARD(&mirror->table->lock);
	mirror->state = MIRROR_STOPPING;
	mirror->shared->streams.written |= OUTBOX_CLOSED;
	for (int fd = 0; fd < mirror->fd_count; fd++) {
		*word_of(mirror, fd) |= FD_FROZEN;
		mirror_withdraw_locked(mirror, fd);
		mirror_update_locked(mirror, fd);
	}
}

static void stop(struct mirror *mirror)
{
	if (mirror->state == MIRROR_OFF)
		return;
	freeze(mirror);
	settle(mirror, 0);
	adopt_all(mirror);
	GUARD(&mirror->table->lock);
	mirror->state = MIRROR_OFF;
	mirror->shared->fd_count = 0;
	mirror->fd_count = 0;
	GUARD(&mirrors_lock);
	tree_remove(&mirrors, &mirror->node);
}

void mirror_stop(struct mirror *mirror)
{
	GUARD(&mirror->settle_lock);
	stop(mirror);
}

void mirror_leave(struct mirror *mirror, struct mirror_user *user)
{
	GUARD(&mirror->settle_lock);
	if (mirror->users.first == mirror->users.last)
		stop(mirror);
	list_remove(&mirror->users, &user->node);
}

static struct mirror *mirror_of(struct fdtable *table)
{
	GUARD(&table->lock);
	struct mirror *mirror = table->mirror;
	if (mirror || !(mirror = NEW(table->account, struct mirror)))
		return mirror;
	ref_init(&mirror->ref);
	mutex_init(&mirror->settle_lock, RANK_SETTLE);
	mirror->table = table;
	for (size_t i = 0; i < DELEGATIONS; i++)
		mirror->delegations[i].fd = mirror->delegations[i].window = -1;
	table->mirror = mirror;
	return mirror;
}

bool mirror_join(struct fdtable *table, struct published *shared, struct mirror_user *user)
{
	struct mirror *mirror = mirror_of(table);
	if (!mirror)
		return false;
	GUARD(&mirror->settle_lock);
	const struct mirror_user *other = LIST_FIRST_ITEM(&mirror->users, struct mirror_user, node);
	if (!user->is_allowed || (other && other->limit != user->limit))
		return user->node.linked;
	if (!user->node.linked)
		list_append(&mirror->users, &user->node);
	if (mirror->state == MIRROR_ON)
		return true;
	GUARD(&table->lock);
	if (mirror->shared != shared) // users read it without a lock
		mirror->shared = shared;
	mirror->state = MIRROR_ON;
	mirror->open_limit = (int)MIN(READ_ONCE(user->limit->rlim_cur), (rlim_t)PUBLISHED_FDS);
	shared->open_limit = (uint32_t)mirror->open_limit;
	mirror_grow_locked(mirror);
	streams_start_locked(mirror);
	while (take_recalled_locked(mirror) >= 0)
		continue;
	GUARD(&mirrors_lock);
	tree_insert(&mirrors, &mirror->node, ++mirrors_started);
	return true;
}
