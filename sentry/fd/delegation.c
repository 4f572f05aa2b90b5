#include "sentry/fd/delegation.h"

#include <string.h>

#include "base/host_epoch.h"

_Thread_local bool quiesce_is_due;

static struct mutex delegations_lock = MUTEX_INIT(RANK_LEAF);
static struct list all, expiring;

static void raise_version_locked(struct delegation *delegation, uint64_t has)
{
	uint64_t version = (delegation->version | (VERSION_ONE - 1)) + 1 + has;
	atomic_store_explicit(&delegation->version, version, memory_order_relaxed);
	delegation->shared->version = version;
}

static void expire_locked(struct delegation *delegation)
{
	raise_version_locked(delegation, 0);
	list_remove(&expiring, &delegation->expiring_node);
}

// Gives whether this has found the descriptor closed.
static bool revoke_locked(struct delegation *delegation)
{
	expire_locked(delegation);
	delegation->is_examined = false;
	if (delegation->close != CLOSE_GRANTED)
		return false;
	uint64_t word = atomic_fetch_and(&delegation->descriptor->word, ~(uint64_t)FD_MAY_CLOSE);
	delegation->close = (word & FD_STATE) == FD_HELD ? CLOSE_WITHHELD : CLOSE_DONE;
	return delegation->close == CLOSE_DONE;
}

static void revoke_inode(struct inode *inode, bool only_status)
{
	GUARD(&delegations_lock);
	inode->status_is_delegated = false;
	LIST_FOR_EACH(delegation, &inode->delegations, struct delegation, inode_node)
		if (only_status)
			expire_locked(delegation);
		else
			quiesce_is_due |= revoke_locked(delegation);
}

void delegations_revoke_all(void)
{
	GUARD(&delegations_lock);
	LIST_FOR_EACH(delegation, &all, struct delegation, node)
		quiesce_is_due |= revoke_locked(delegation);
}

void delegation_begin(struct delegation *delegation, struct inode *inode,
		      struct descriptor *descriptor, struct delegated *shared)
{
	GUARD(&delegations_lock);
	delegation->inode = inode;
	delegation->descriptor = descriptor;
	delegation->shared = shared;
	delegation->close = CLOSE_WITHHELD;
	list_append(&all, &delegation->node);
	list_append(&inode->delegations, &delegation->inode_node);
	inode->revoke_delegations = revoke_inode;
	raise_version_locked(delegation, 0);
}

void delegation_end(struct delegation *delegation)
{
	GUARD(&delegations_lock);
	struct inode *inode = delegation->inode;
	revoke_locked(delegation);
	list_remove(&all, &delegation->node);
	list_remove(&inode->delegations, &delegation->inode_node);
	if (list_is_empty(&inode->delegations))
		inode->revoke_delegations = NULL;
}

void delegation_drop_data(struct delegation *delegation)
{
	GUARD(&delegations_lock);
	if (delegation->version & HAS_DATA)
		raise_version_locked(delegation, delegation->version & HAS_STATUS);
}

void delegation_expire(struct delegation *delegation)
{
	GUARD(&delegations_lock);
	expire_locked(delegation);
}

static void expire_all(struct epoch_watch *watch)
{
	GUARD(&delegations_lock);
	LIST_FOR_EACH(delegation, &expiring, struct delegation, expiring_node)
		expire_locked(delegation);
}

void delegation_let_expire(struct delegation *delegation)
{
	static struct epoch_watch watch = { .ended = expire_all };
	{
		GUARD(&delegations_lock);
		if (!delegation->expiring_node.linked)
			list_append(&expiring, &delegation->expiring_node);
	}
	host_epoch_watch(&watch, host_epoch());
}

bool delegation_grant(struct delegation *delegation, uint64_t version, const struct grant *grant)
{
	GUARD(&delegations_lock);
	if (delegation->version != version)
		return false;
	uint64_t has = version & (HAS_STATUS | HAS_DATA);
	if (grant->status)
		memcpy(delegation->shared->status, grant->status, STATX_USED);
	if (grant->data) {
		struct extent *data = &delegation->shared->data; // by field, to leave out padding
		data->start = grant->data->start;
		data->len = grant->data->len;
		data->window = grant->data->window;
		data->reaches_end = grant->data->reaches_end;
	}
	if (grant->status || grant->data)
		raise_version_locked(delegation, has | (grant->status ? HAS_STATUS : 0) |
							 (grant->data ? HAS_DATA : 0));
	if (grant->may_close && delegation->close == CLOSE_WITHHELD) {
		delegation->close = CLOSE_GRANTED;
		delegation->descriptor->word |= FD_MAY_CLOSE;
	}
	delegation->is_examined = true;
	return true;
}
