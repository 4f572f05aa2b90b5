// For how long what a name view has learnt holds, which depends on what the host reports.
#include "fs/vfs/view_internal.h"

struct inode *view_host_inode(struct inode *inode)
{
	if (inode && inode_type(inode) == S_IFREG)
		inode = inode_real(inode);
	if (inode && inode->fs->is_volume)
		return inode_get(inode);
	OWNED(inode) at = inode && inode->expires ? inode_get(inode) : NULL;
	while (at && at->ops->lower_for_locks) {
		OWNED(inode) above = at;
		at = above->ops->lower_for_locks(above);
	}
	return at && at->expires && at->ops->reports_on ? MOVE(at) : NULL;
}

// Where a layer alone has a directory, the host may come to have one below it.
static bool may_change(const struct inode *inode, const struct inode *host)
{
	return host || (inode && inode->expires && inode_is_dir(inode));
}

// Outside volumes, what the VFS gives is true of some time in this epoch.
static bool is_reported(struct inode *host_dir, const char *name, struct inode *found,
			uint64_t since)
{
	return host_dir &&
	       host_dir->ops->reports_on(host_dir, name, found,
					 host_dir->fs->is_volume ? since : lookup_horizon());
}

struct term term_of_inode(const struct lesson *lesson, struct inode *inode, uint64_t since)
{
	OWNED(inode) host = view_host_inode(inode);
	if (!may_change(inode, host))
		return (struct term){ VIEW_FOR_EVER };
	if (!inode_is_dir(inode)) // on a volume, a report takes the whole entry
		return (struct term){ lesson->epoch };
	if (is_reported(host, NULL, NULL, since))
		return (struct term){ VIEW_UNTIL_REPORTED, host->fs };
	return (struct term){ inode->fs->is_volume ? 0 : lesson->epoch };
}

struct term term_of_name(const struct lesson *lesson, struct inode *dir, const char *name,
			 struct inode *found, uint64_t since)
{
	OWNED(inode) host_dir = view_host_inode(dir);
	OWNED(inode) host = view_host_inode(found);
	if (!may_change(dir, host_dir) && !may_change(found, host))
		return (struct term){ VIEW_FOR_EVER };
	// The host does not report a change to a file through a new link.
	bool is_lasting =
		host ? inode_is_dir(host) || inode_type(host) == S_IFLNK : !may_change(found, NULL);
	if ((is_lasting || dir->fs->is_volume) && is_reported(host_dir, name, host, since))
		return (struct term){ is_lasting ? VIEW_UNTIL_REPORTED : lesson->epoch,
				      host_dir->fs };
	return (struct term){ dir->fs->is_volume ? 0 : lesson->epoch };
}

int64_t term_accept_locked(const struct lesson *lesson, struct term term)
{
	if (term.until != VIEW_FOR_EVER && !lesson->view->expires)
		lesson->view->expires = true;
	if (!term.reporter)
		return term.until;
	// If another epoch has begun, its reports may have been read before the entry was linked.
	if (view_add_host_locked(lesson->view, term.reporter) &&
	    !host_epoch_was_ended(lesson->epoch))
		return term.until;
	return term.reporter->is_volume ? 0 : lesson->epoch;
}
