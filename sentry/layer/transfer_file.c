#include "sentry/layer/transfer_file.h"

long transfer_put_regular(struct transfer *t, const char *path, struct inode *inode,
			  struct file *file)
{
	struct attr attr;
	TRY(inode_getattr(inode, false, &attr));
	TRY(transfer_put(t, (struct item){ ITEM_FILE, 0, attr.mode, attr.size, .path = path }));
	// No further than its size, or a guest that goes on writing would hold us for ever.
	long len = 1;
	for (off_t pos = 0; len > 0 && pos < attr.size; pos += len) {
		struct iobuf room =
			iobuf_of(t->piece, (size_t)MIN(attr.size - pos, (off_t)TRANSFER_PIECE));
		len = file->ops->pread(file, &room, pos);
		TRY(transfer_put_piece(t, t->piece, (size_t)MAX(len, 0L)));
	}
	return transfer_end_pieces(t, MIN(len, 0L));
}

long transfer_put_symlink(struct transfer *t, const char *path, struct inode *inode)
{
	char target[ABI_PATH_MAX];
	TRY(inode_readlink(inode, target));
	TRY(transfer_put(t, (struct item){ ITEM_FILE, 0, S_IFLNK | ACCESSPERMS, .path = path }));
	return transfer_put_contents(t, target, strlen(target));
}
