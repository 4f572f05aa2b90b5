#include "sentry/fd/mirror.h"

#include "base/tree.h"
#include "sentry/fd/fdtable.h"

enum mirror_state { MIRROR_OFF, MIRROR_ON, MIRROR_STOPPING };
enum { RECALLED_MAX = 4 };

struct mirror {
	struct ref ref;
	struct mutex settle_lock; // RANK_SETTLE
	struct fdtable *table;	  // weak; it lasts while there are users
	struct tree_node node;	  // in `mirrors`, unless it is off

	// Changed under both locks.
	struct list users;
	struct published *shared;
	_Atomic enum mirror_state state;
	int open_limit;

	// Under the table's lock.
	int fd_count;
	_Atomic uint32_t unreleased; // a bit for each delegation with a closed file
	_Atomic int recalled_count;
	int recalled[RECALLED_MAX];
	unsigned windows_taken; // a bit for each
	uint64_t clock;
	struct delegation delegations[DELEGATIONS];
};

static struct mutex mirrors_lock = MUTEX_INIT(RANK_LEAF);
static struct tree mirrors; // by when they were started
static uint64_t mirrors_started;

struct mirror *mirror_get(struct mirror *mirror)
{
	ref_get(&mirror->ref);
	return mirror;
}

void mirror_put(struct mirror *mirror)
{
	if (ref_put(&mirror->ref))
		mem_free(mirror);
}

bool mirror_is_on(const struct mirror *mirror)
{
	return mirror && mirror->state == MIRROR_ON;
}

// NULL if the descriptor is not mirrored.
static _Atomic uint64_t *word_of(struct mirror *mirror, int fd)
{
	return mirror && fd < mirror->fd_count ? &mirror->shared->fds[fd].word : NULL;
}

static struct delegation *delegation_of(struct mirror *mirror, int fd)
{
	unsigned number = mirror->table->slots[fd].delegation;
	return number ? &mirror->delegations[number - 1] : NULL;
}

static unsigned index_of(const struct mirror *mirror, const struct delegation *delegation)
{
	return (unsigned)(delegation - mirror->delegations);
}

static uint64_t kind_of(const struct file *file)
{
	const struct file_ops *ops = file->ops;
	if (file->flags & O_PATH)
		return FD_PATH;
	switch (inode_type(file->inode)) {
	case S_IFREG:
		return ops->pread && !ops->read && !ops->poll ? FD_REGULAR : FD_OTHER;
	case S_IFDIR:
		return FD_DIRECTORY;
	case S_IFIFO:
	case S_IFSOCK:
		return !ops->seek && !file_has_position(file) ? FD_STREAM : FD_OTHER;
	default:
		return FD_OTHER;
	}
}

static bool may_be_delegated(const struct file *file)
{
	uint64_t kind = kind_of(file);
	return kind == FD_REGULAR || kind == FD_DIRECTORY ||
	       (kind == FD_OTHER && inode_type(file->inode) == S_IFCHR && !file->ops->release);
}

static void note_recalled_locked(struct mirror *mirror, int fd)
{
	int count = mirror->recalled_count;
	if (count < RECALLED_MAX && (!count || mirror->recalled[count - 1] != fd) &&
	    may_be_delegated(mirror->table->slots[fd].file)) {
		mirror->recalled[count] = fd;
		atomic_store_explicit(&mirror->recalled_count, count + 1, memory_order_relaxed);
	}
}

int mirror_take_recalled(struct mirror *mirror)
{
	if (!mirror->recalled_count)
		return -1;
	GUARD(&mirror->table->lock);
	return mirror->recalled_count ? mirror->recalled[--mirror->recalled_count] : -1;
}

// Nothing else refers to the file, so its position needs no lock of its own.
static void recall_position_locked(struct mirror *mirror, struct delegation *delegation)
{
	if (!delegation->has_position)
		return;
	delegation->has_position = false;
	struct file *file = mirror->table->slots[delegation->fd].file;
	uint64_t word = atomic_fetch_and(word_of(mirror, delegation->fd), ~(uint64_t)FD_MAY_MOVE);
	file_take_position(file, fd_position(word));
	if (!(word & FD_NONBLOCK) != !(file->flags & O_NONBLOCK))
		file->flags ^= O_NONBLOCK;
}

static void drop_window_locked(struct mirror *mirror, struct delegation *delegation)
{
	if (delegation->window >= 0)
		mirror->windows_taken &= ~(1U << delegation->window);
	delegation->window = -1;
}

// If the stub has closed the descriptor, this empties the slot.
static void end_delegation_locked(struct mirror *mirror, struct delegation *delegation)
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

bool mirror_recall_locked(struct mirror *mirror, int fd)
{
	if (!word_of(mirror, fd))
		return false;
	// In this order, since a position that is taken from a closed descriptor is no position.
	struct delegation *delegation = delegation_of(mirror, fd);
	if (delegation)
		recall_position_locked(mirror, delegation);
	bool is_stubs = mirror_update_locked(mirror, fd);
	if (mirror->table->slots[fd].file)
		note_recalled_locked(mirror, fd);
	return is_stubs;
}

void mirror_withdraw_locked(struct mirror *mirror, int fd)
{
	if (word_of(mirror, fd) && delegation_of(mirror, fd))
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

void mirror_settle(struct mirror *mirror)
{
	if (!mirror->shared->closed && !mirror->unreleased)
		return;
	GUARD(&mirror->settle_lock);
	release_closed(mirror, atomic_exchange(&mirror->shared->closed, 0) | mirror->unreleased);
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

void mirror_adopt(struct mirror *mirror, int fd)
{
	GUARD(&mirror->settle_lock);
	if (mirror->state != MIRROR_OFF)
		adopt(mirror, fd);
}

static void adopt_all(struct mirror *mirror)
{
	for (int fd = 0; fd < READ_ONCE(mirror->fd_count); fd++)
		if ((mirror->shared->fds[fd].word & FD_STATE) == FD_OWN)
			adopt(mirror, fd);
}

void mirror_quiesce(struct mirror *mirror)
{
	GUARD(&mirror->settle_lock);
	if (mirror->state == MIRROR_OFF)
		return;
	release_closed(mirror, UINT32_MAX);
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
	for (uint64_t serial = 0, last = READ_ONCE(mirrors_started);;) {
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
	release_closed(mirror, mirror->unreleased);
	adopt_all(mirror);
	GUARD(&mirror->table->lock);
	mirror->state = MIRROR_OFF;
	mirror->shared->fd_count = 0;
	mirror->fd_count = mirror->recalled_count = 0;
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
	return table->mirror = mirror;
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
	mirror->shared = shared;
	mirror->state = MIRROR_ON;
	shared->open_limit = mirror->open_limit =
		(int)MIN(READ_ONCE(user->limit->rlim_cur), (rlim_t)PUBLISHED_FDS);
	mirror_grow_locked(mirror);
	mirror->recalled_count = 0;
	GUARD(&mirrors_lock);
	tree_insert(&mirrors, &mirror->node, ++mirrors_started);
	return true;
}

// An unused one, or else the one that has been idle longest. NULL if all await release.
static struct delegation *find_unused_locked(struct mirror *mirror)
{
	struct delegation *oldest = NULL;
	for (struct delegation *d = mirror->delegations; d < mirror->delegations + DELEGATIONS;
	     d++) {
		if (d->fd < 0 && !d->closed)
			return d;
		if (d->fd >= 0 && (!oldest || d->used_at < oldest->used_at))
			oldest = d;
	}
	if (oldest)
		end_delegation_locked(mirror, oldest);
	return oldest && !oldest->closed ? oldest : NULL;
}

static struct delegation *delegate_locked(struct mirror *mirror, int fd)
{
	struct delegation *delegation = find_unused_locked(mirror);
	if (!delegation)
		return NULL;
	struct fd_slot *slot = &mirror->table->slots[fd];
	unsigned index = index_of(mirror, delegation);
	delegation->fd = fd;
	delegation->readahead = (struct readahead){ 0 };
	slot->delegation = (uint8_t)(index + 1);
	delegation_begin(delegation, slot->file->inode, &mirror->shared->fds[fd],
			 &mirror->shared->delegated[index]);
	*word_of(mirror, fd) |= FD_DELEGATED | index << FD_INDEX_SHIFT;
	return delegation;
}

// `holders` counts the references that will not use the position.
static void lend_position_locked(struct delegation *delegation, struct file *file, int holders)
{
	uint64_t kind = kind_of(file), word = delegation->descriptor->word;
	if (delegation->has_position || file->ref.count != holders || kind == FD_OTHER ||
	    (uint64_t)file->pos > (kind == FD_REGULAR ? UINT32_MAX : 0) ||
	    (word & FD_STATE) != FD_HELD)
		return;
	int flags = file->flags;
	WRITE_ONCE(delegation->shared->flags, flags & ~O_NONBLOCK);
	uint64_t lent = (word & ~(uint64_t)FD_NONBLOCK) | (flags & O_NONBLOCK ? FD_NONBLOCK : 0);
	delegation->has_position = atomic_compare_exchange_strong(
		&delegation->descriptor->word, &word,
		fd_with_position(lent | FD_MAY_MOVE, (uint32_t)file->pos));
}

// The lowest that is free, since its pages are the likeliest to be there. Or -1.
static int take_window_locked(struct mirror *mirror)
{
	struct delegation *oldest = NULL;
	for (struct delegation *d = mirror->delegations;
	     mirror->windows_taken == (1U << WINDOWS) - 1 && d < mirror->delegations + DELEGATIONS;
	     d++)
		if (d->window >= 0 && (!oldest || d->used_at < oldest->used_at))
			oldest = d;
	if (oldest) {
		delegation_drop_data(oldest);
		drop_window_locked(mirror, oldest);
	}
	int window = __builtin_ctz(~mirror->windows_taken);
	if (window == WINDOWS)
		return -1;
	mirror->windows_taken |= 1U << window;
	return window;
}

// Only writers that the VFS counts change such a file, and the first of them revokes.
static bool is_steady(const struct file *file)
{
	return kind_of(file) == FD_REGULAR && file->layer->is_delegable &&
	       file->inode->writers <= 0;
}

bool mirror_offer_begin(struct mirror *mirror, int fd, enum offer_kind kind, struct offer *out)
{
	GUARD(&mirror->table->lock);
	if (mirror->state != MIRROR_ON || fd < 0 || fd >= mirror->fd_count)
		return false;
	mirror_update_locked(mirror, fd);
	struct file *file = mirror->table->slots[fd].file;
	if (!file || !may_be_delegated(file))
		return false;
	struct delegation *known = delegation_of(mirror, fd);
	struct delegation *delegation = known ?: delegate_locked(mirror, fd);
	if (!delegation)
		return false;
	delegation->used_at = ++mirror->clock;
	if (!is_steady(file) || (kind == OFFER_STATUS && delegation->version & HAS_STATUS))
		kind = OFFER_RIGHTS;
	if (kind == OFFER_RIGHTS && delegation->is_examined) {
		lend_position_locked(delegation, file, 1);
		return false;
	}
	*out = (struct offer){ file_get(file),
			       fd,
			       delegation,
			       .kind = kind,
			       .is_new = !known,
			       .size = delegation->size,
			       .readahead = delegation->readahead,
			       .window = -1 };
	if (kind == OFFER_DATA) {
		delegation_drop_data(delegation);
		drop_window_locked(mirror, delegation);
		out->window = take_window_locked(mirror);
	}
	out->version = delegation->version;
	if (!is_steady(file)) // a writer that came before the version was read
		out->kind = OFFER_RIGHTS;
	if (out->kind != OFFER_RIGHTS && file->inode->expires && !(out->version & HAS_STATUS))
		delegation_let_expire(delegation);
	return true;
}

void mirror_set_view(struct mirror *mirror, int fd, const struct file *file, uint64_t view)
{
	GUARD(&mirror->table->lock);
	if (!word_of(mirror, fd) || mirror->shared->fds[fd].view == view)
		return;
	mirror_withdraw_locked(mirror, fd); // so that the stub cannot put another file in its place
	if (mirror->table->slots[fd].file != file)
		return;
	mirror->shared->fds[fd].view = view;
	note_recalled_locked(mirror, fd);
}

void mirror_offer_end(struct mirror *mirror, struct offer *offer, const struct grant *grant,
		      uint64_t view)
{
	OWNED(file) file = MOVE(offer->file);
	GUARD(&mirror->table->lock);
	struct delegation *delegation = offer->delegation;
	if (offer->window >= 0)
		mirror->windows_taken &= ~(1U << offer->window);
	if (delegation->fd != offer->fd || mirror->table->slots[offer->fd].file != file)
		return;
	// The stub cannot close it yet, so the descriptor is still this file's.
	if (view && delegation->close == CLOSE_WITHHELD)
		delegation->descriptor->view = view;
	if (delegation_grant(delegation, offer->version, grant)) {
		if (grant->status)
			delegation->size = (int64_t)grant->status->stx_size;
		if (offer->kind == OFFER_DATA)
			delegation->readahead = offer->readahead;
		if (grant->data && grant->data->len) {
			delegation->window = offer->window;
			mirror->windows_taken |= 1U << offer->window;
		}
	}
	lend_position_locked(delegation, file, 2);
}
