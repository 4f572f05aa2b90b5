// The part of a mirror that hands out its delegations, and their windows for data.

#include "sentry/fd/mirror_state.h"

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

// `own` counts the caller's references. Each of the others must be a delegated descriptor.
static void lend_position_locked(struct mirror *mirror, struct delegation *delegation,
				 struct file *file, int own)
{
	uint64_t kind = kind_of(file), word = delegation->descriptor->word;
	if (delegation->has_position || kind == FD_OTHER ||
	    (file->ref.count != own + 1 &&
	     file->ref.count != own + recall_file_locked(mirror, file)) ||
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

// As much of `kind` as would stay true until something revokes it.
static enum offer_kind kind_allowed(const struct file *file, enum offer_kind kind)
{
	const struct inode *inode = file->inode, *layer = file->layer;
	if (kind_of(file) != FD_REGULAR || !(layer->is_delegable || layer->is_shared_with_host))
		return OFFER_RIGHTS;
	if (inode->writers <= 0)
		return kind;
	bool sees_writes =
		layer->keeps_times && !inode->writes && !inode->may_be_written_by_mapping;
	return sees_writes ? MIN(kind, (enum offer_kind)OFFER_STATUS) : OFFER_RIGHTS;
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
	kind = kind_allowed(file, kind);
	if (kind == OFFER_STATUS && delegation->version & HAS_STATUS)
		kind = OFFER_RIGHTS;
	if (kind == OFFER_RIGHTS && delegation->is_examined) {
		lend_position_locked(mirror, delegation, file, 0);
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
	if (kind == OFFER_RIGHTS)
		return true;
	file->inode->status_is_delegated = true;
	out->kind = kind_allowed(file, kind); // a writer may have come before the version was read
	bool is_brief = file->layer->is_shared_with_host;
	if (is_brief)
		mirror->brief |= 1U << index_of(mirror, delegation);
	if ((is_brief || file->inode->expires) && !(out->version & HAS_STATUS))
		delegation_let_expire(delegation);
	return true;
}

void mirror_set_view(struct mirror *mirror, int fd, const struct file *file, uint64_t view)
{
	GUARD(&mirror->table->lock);
	if (!word_of(mirror, fd) || is_stream_or_epoll(file) ||
	    mirror->shared->fds[fd].view == view)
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
	lend_position_locked(mirror, delegation, file, 1);
}
