#include "sentry/boot/layers.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "fs/disk/disk.h"
#include "fs/goferfs/goferfs.h"
#include "fs/index/indexfs.h"
#include "fs/tmpfs/tmpfs.h"

static long open_index(struct container *container, uint32_t export, const char *name,
		       struct index **out)
{
	struct goferfs_spec spec = { &container->account, container->gofer, export, .cached = true,
				     .exclusive = true };
	OWNED(inode) directory = NULL;
	long result = goferfs_make(&spec, &directory);
	if (result == 0)
		result = index_open(&container->account, container->root, directory, out);
	if (result == 0 && container->disk)
		(*out)->disk = disk_get(container->disk);
	if (result == -EBADMSG || result == -ENOENT || result == -EIO)
		log_error("%s: its index in picket's store is damaged", name);
	else if (result != -ENOTCONN) // else the gofer has said why
		log_failure(result, "%s", name);
	return result;
}

long layers_open_image(struct container *container, uint32_t export, struct inode **root)
{
	OWNED(index) index = NULL;
	TRY(open_index(container, export, "the image", &index));
	return indexfs_make(index, INDEX_ROOT, 0, 0, root);
}

static long push_decoys(struct container *container, const struct container_spec *spec,
			struct stack *stack)
{
	OWNED(file) file = NULL;
	OWNED(index) index = NULL;
	TRY(tmpfs_file_new(&container->account, container->root, "decoys", 0, false, &file));
	for (struct iobuf buf = iobuf_of(spec->decoys, spec->decoys_len); buf.left;)
		TRY(file_pwrite(file, &buf, (off_t)buf.done));
	TRY(index_of_file(file, &index));
	return stack_push(stack, index, "the blank /etc/shadow");
}

long layers_open(struct container *container, const struct container_spec *spec,
		 struct stack *stack)
{
	stack->cred = container->root;
	if (spec->decoys_len)
		TRY(log_failure(push_decoys(container, spec, stack), "cannot blank /etc/shadow"));
	for (const struct layer_spec *at = spec->layers; at < spec->layers + spec->layer_count;
	     at++) {
		OWNED(index) index = NULL;
		TRY(open_index(container, at->export, at->name, &index));
		TRY(log_failure(stack_push(stack, index, at->name), "%s", at->name));
	}
	return 0;
}

long layers_follow_links(const struct container_spec *spec, struct stack *stack, struct inode *root)
{
	if (!spec->layer_count)
		return 0;
	TRY(stack_follow_links(stack, root));
	for (const struct name_spec *at = spec->names; at < spec->names + spec->name_count; at++)
		if (at->target)
			TRY(stack_follow_link(stack, at->path, at->target));
	return 0;
}

static bool is_within(const char *path, const char *top)
{
	size_t len = top[1] ? strlen(top) : 0;
	return strncmp(path, top, len) == 0 && (!path[len] || path[len] == '/');
}

static bool leads_to_a_mount(const void *context, const char *path)
{
	const struct container_spec *spec = context;
	for (size_t i = 0; i < spec->mount_count; i++)
		if (is_within(spec->mounts[i].destination, path))
			return true;
	return false;
}

static bool is_on_an_overlay(const struct container_spec *spec, const char *path)
{
	const struct mount_spec *mount = &spec->mounts[spec->mount_count - 1];
	while (mount > spec->mounts && !is_within(path, mount->destination))
		mount--;
	return mount->host ? mount->host == HOST_OVERLAY
			   : strcmp(mount->type, "empty-overlay") == 0;
}

long layers_check(const struct container_spec *spec, struct stack *stack)
{
	for (size_t i = 0; i < spec->mount_count && spec->layer_count; i++) {
		char path[ABI_PATH_MAX];
		snprintf(path, sizeof path, "%s", spec->mounts[i].destination);
		for (char *slash = path + strlen(path); slash > path || (slash && !path[1]);) {
			if (!is_on_an_overlay(spec, path))
				TRY(log_failure(stack_warn_of(stack, path, leads_to_a_mount, spec),
						"cannot read the layers at %s", path));
			slash = path[1] ? strrchr(path, '/') : NULL;
			if (slash > path)
				*slash = '\0';
		}
	}
	return 0;
}
