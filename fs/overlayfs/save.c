// An overlay in a snapshot: its layers, which hold all that it has changed. Of its inodes only the
// root and those without a name are listed, since the others are looked up again.
#include "fs/overlayfs/merged.h"
#include "fs/vfs/snapshot.h"

enum { SHOWN_OPTIONS_MAX = 2 << 20 };

static long code_layer(struct snapshot *s, struct layer *layer, uint8_t depth_max)
{
	struct mount *mount = layer->mount;
	TRY(snapshot_object(s, &mount_kind, &mount, NULL));
	TRY(SNAP_CHECK(s, inode_is_dir(mount->root->inode) && mount->fs->stack_depth <= depth_max &&
				  (mount->fs->tells_changes || mount->fs->stack_depth)));
	layer->mount = layer->mount ?: mount_get(mount);
	return 0;
}

static long code_origins(struct snapshot *s, struct overlayfs *overlay)
{
	for (struct tree_node *node = tree_at_least(&overlay->origins, 0);
	     TRY(snapshot_flag(s, node)); node = s->loading ? NULL : tree_next(node)) {
		struct origin *origin = s->loading ? NEW(s->account, struct origin)
						   : container_of(node, struct origin, node);
		if (!origin)
			return -ENOMEM;
		TRY(SNAP(s, origin->node.key, origin->ino));
		if (s->loading)
			tree_insert(&overlay->origins, &origin->node, origin->node.key);
	}
	return 0;
}

static long code_overlay(struct snapshot *s, struct overlayfs *overlay)
{
	const char *options = overlay->options;
	TRY(SNAP(s, overlay->has_user_xattrs));
	TRY(snapshot_string(s, &options, SHOWN_OPTIONS_MAX));
	if (!(overlay->options = overlay->options ?: mem_strdup(s->account, options)))
		return -ENOMEM;
	for (size_t i = 0; i < overlay->lower_count; i++)
		TRY(code_layer(s, &overlay->lowers[i], STACK_DEPTH_MAX - 1));
	if (TRY(snapshot_flag(s, overlay->work))) {
		struct dentry *work = overlay->work;
		TRY(code_layer(s, &overlay->upper, 0));
		TRY(snapshot_dentry(s, &work));
		TRY(SNAP_CHECK(s, work->inode->fs == overlay->upper.mount->fs &&
					  inode_is_dir(work->inode)));
		overlay->work = overlay->work ?: dentry_get(work);
	}
	return code_origins(s, overlay);
}

static long code_root(struct snapshot *s, struct inode **root)
{
	struct overlayfs *overlay = *root ? overlayfs_of(merged_of(*root)) : NULL;
	struct cred *cred = overlay ? overlay->cred : NULL;
	size_t lower_count = overlay ? overlay->lower_count : 0;
	TRY(snapshot_object(s, &cred_kind, &cred, NULL));
	TRY(SNAP(s, lower_count));
	TRY(SNAP_CHECK(s, lower_count && lower_count <= LOWERS_MAX));
	if (overlay)
		return code_overlay(s, overlay);
	if (!(overlay = overlayfs_new(s->account, cred, lower_count)))
		return -ENOMEM;
	OWNED(filesystem) ours = &overlay->fs;
	return code_overlay(s, overlay) ?: overlayfs_make_root(overlay, root);
}

static long code_nameless(struct snapshot *s, struct inode **inode, struct overlayfs *overlay)
{
	struct merged *merged = *inode ? merged_of(*inode) : NULL;
	struct real top = merged ? merged_top(merged) : (struct real){ &overlay->upper };
	size_t depth = top.layer == &overlay->upper ? 0 : (size_t)(top.layer - overlay->lowers) + 1;
	TRY(SNAP(s, depth));
	TRY(SNAP_CHECK(s, depth <= overlay->lower_count && (depth || overlay->work)));
	TRY(snapshot_dentry(s, &top.dentry));
	top.layer = depth ? &overlay->lowers[depth - 1] : &overlay->upper;
	TRY(SNAP_CHECK(s, top.dentry->inode->fs == top.layer->mount->fs));
	struct found found = { NULL, "", depth ? NULL : top.dentry, &top, !!depth };
	TRY(merged ? 0 : merged_get(overlay, &found, inode));
	merged = merged_of(*inode);
	TRY(SNAP(s, merged->has_no_name, merged->inode.attr.ino));
	merged->has_no_name = merged->has_no_name || !(merged->upper || merged->parent);
	merged_refresh(merged);
	return 0;
}

static long code_merged(struct snapshot *s, void **object, void *context)
{
	const struct inode *dir = context;
	if (!dir)
		return code_root(s, (struct inode **)object);
	TRY(SNAP_CHECK(s, dir->ops->saved_as == &merged_kind));
	return code_nameless(s, (struct inode **)object, overlayfs_of(merged_of(dir)));
}

const struct snapshot_kind merged_kind = { "overlayfs", &inode_kind, code_merged };
