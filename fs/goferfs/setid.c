// Keeping set-id bits through a write. The host clears them whenever we write, since we have no
// CAP_FSETID and are in no group. The VFS has by then cleared those that the guest must lose.
#include "fs/goferfs/node.h"
#include "fs/host/io.h"

enum { SETID_BITS = S_ISUID | S_ISGID };

// Only the bits that the host still has, so that we undo no chmod of its own.
struct setid_keeper setid_keep(struct node *node, hostfd fd)
{
	mode_t bits = READ_ONCE(node->inode.attr.mode) & SETID_BITS;
	struct stat status;
	bits &= unlikely(bits) && host_status(fd, &status) == 0 ? status.st_mode : 0;
	return (struct setid_keeper){ node, fd, bits };
}

void setid_restore(struct setid_keeper *keeper)
{
	struct stat status;
	if (likely(!keeper->bits) || host_status(keeper->fd, &status) < 0 ||
	    (status.st_mode & keeper->bits) == keeper->bits)
		return;
	struct attr_change change = { ATTR_MODE, (status.st_mode & ALLPERMS) | keeper->bits };
	IGNORE(goferfs_setattr(&keeper->node->inode, &change));
}
