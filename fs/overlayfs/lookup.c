// Finding a name in the layers.
#include <stdio.h>
#include <unistd.h>

#include "fs/overlayfs/merged.h"

long layer_lookup(const struct overlayfs *overlay, struct dentry *dir, const char *name,
		  struct dentry **out)
{
	TRY(inode_permission(dir->inode, overlay->cred, X_OK));
	long result = dentry_lookup(dir, &(struct lookup){ name, "", -1 }, out);
	return result == -ENOENT ? 0 : result;
}

// Only a mounter who could have set the attribute goes by it.
static long is_opaque(const struct overlayfs *overlay, struct inode *dir)
{
	if (!overlay->has_user_xattrs && !cred_capable(overlay->cred, CAP_SYS_ADMIN))
		return false;
	char name[32], value = 0;
	(void)snprintf(name, sizeof name, "%sopaque", overlayfs_xattr_prefix(overlay));
	long len = inode_getxattr(dir, name, &value, 1);
	if (len < 0 && len != -ENODATA && len != -EOPNOTSUPP && len != -ERANGE)
		return len;
	return len == 1 && value == 'y';
}

// The upper layer may lie within a lower one, but must not be reached through it.
static bool is_own_directory(const struct overlayfs *overlay, const struct dentry *dir)
{
	return overlay->work && (dir == overlay->upper.mount->root || dir == overlay->work);
}

struct stack {
	struct real *lowers;
	size_t count;
};

static void stack_free(struct stack *stack)
{
	while (stack->count)
		dentry_put(stack->lowers[--stack->count].dentry);
	mem_free(stack->lowers);
}

// Collects one non-directory, or directories down to the first that is opaque.
static long stack_fill(struct stack *stack, const struct merged *dir, const char *name,
		       struct dentry *upper)
{
	const struct overlayfs *overlay = overlayfs_of(dir);
	size_t count = merged_lower_count(dir);
	struct dentry *above = upper;
	for (const struct real *layer = dir->lowers; layer < dir->lowers + count; layer++) {
		OWNED(dentry) found = NULL;
		TRY(layer_lookup(overlay, layer->dentry, name, &found));
		if (!found)
			continue;
		if (is_whiteout(found->inode) || (above && (!inode_is_dir(found->inode) ||
							    TRY(is_opaque(overlay, above->inode)))))
			break;
		if (is_own_directory(overlay, found))
			return -ELOOP;
		stack->lowers = stack->lowers ?: NEW_ARRAY(overlay->fs.account, struct real, count);
		if (!stack->lowers)
			return -ENOMEM;
		above = found;
		stack->lowers[stack->count++] = (struct real){ layer->layer, MOVE(found) };
		if (!inode_is_dir(above->inode))
			break;
	}
	return 0;
}

long merged_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	struct merged *dir = merged_of(inode);
	struct overlayfs *overlay = overlayfs_of(dir);
	OWNED(dentry) upper = NULL;
	if (dir->upper)
		TRY(layer_lookup(overlay, dir->upper, lookup->name, &upper));
	CLEANUP(stack_free) struct stack stack = { NULL };
	if (!upper || inode_is_dir(upper->inode))
		TRY(stack_fill(&stack, dir, lookup->name, upper));
	if (upper ? is_whiteout(upper->inode) : !stack.count)
		return -ENOENT;
	return merged_get(overlay,
			  &(struct found){ dir, lookup->name, upper, stack.lowers, stack.count },
			  out);
}

long merged_has_lower(const struct merged *dir, const char *name)
{
	for (size_t i = 0; i < merged_lower_count(dir); i++) {
		OWNED(dentry) found = NULL;
		TRY(layer_lookup(overlayfs_of(dir), dir->lowers[i].dentry, name, &found));
		if (found)
			return !is_whiteout(found->inode);
	}
	return false;
}
