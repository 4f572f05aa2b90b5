#include "sentry/mm/secret.h"

#include <unistd.h>

#include "fs/host/shared_memory.h"

struct secret {
	struct inode inode;
	struct host_file *memory;
};

static struct host_file *memory_of(struct inode *inode)
{
	return container_of(inode, struct secret, inode)->memory;
}

// The size can be set once.
static long secret_setattr(struct inode *inode, const struct attr_change *change)
{
	GUARD(&inode->attr_lock);
	if (change->mask & ATTR_SIZE)
		TRY(inode->attr.size ? -EINVAL
				     : HOST(ftruncate(memory_of(inode)->fd.raw, change->size)));
	attr_apply(&inode->attr, change);
	return 0;
}

static long secret_open(struct inode *inode, struct file *file)
{
	return -ENXIO;
}

static void secret_release(struct inode *inode)
{
	host_file_put(memory_of(inode));
	mem_free(inode);
}

static long secret_map(struct file *file, bool may_write, struct host_file **out)
{
	*out = host_file_get(memory_of(file->inode));
	return 0;
}

const struct file_ops secret_file_ops = { .map = secret_map };

long secret_file_new(struct account *account, struct cred *cred, struct file **out)
{
	static const struct inode_ops ops = { .open = secret_open,
					      .setattr = secret_setattr,
					      .release = secret_release };
	SCRATCH struct secret *secret = NEW(account, struct secret);
	if (!secret)
		return -ENOMEM;
	TRY(shared_memory_new(account, "secret", 0, &secret->memory));
	struct attr attr =
		attr_of_new(S_IFREG | S_IRUSR | S_IWUSR, cred->fsuid, cred->fsgid, anonymous_ino());
	inode_init(&secret->inode, anonymous_filesystem(S_IFREG), &ops, &attr);
	OWNED(inode) inode = &MOVE(secret)->inode;
	return file_new_anonymous(&(struct anonymous_file){ account, cred, &secret_file_ops, NULL,
							    O_RDWR | ABI_O_LARGEFILE,
							    "/secretmem (deleted)", inode },
				  out);
}

long vma_keep_secret(struct vma *vma)
{
	vma->locked = vma->dont_dump = true;
	vma->max_prot &= ~PROT_EXEC;
	return vma->prot & PROT_EXEC ? -EPERM : vma->shared ? 0 : -EINVAL;
}
