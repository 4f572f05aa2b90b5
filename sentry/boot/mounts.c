#include "sentry/boot/mounts.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "fs/changelog/changelog.h"
#include "fs/dev/dev.h"
#include "fs/fuse/fuse.h"
#include "fs/goferfs/goferfs.h"
#include "fs/index/indexfs.h"
#include "fs/overlay/changes.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/path.h"
#include "sentry/boot/copy.h"
#include "sentry/boot/layers.h"
#include "sentry/ipc/mqueue.h"
#include "sentry/namespace/cgroup.h"
#include "sentry/proc/proc.h"
#include "sentry/socket/socket.h"
#include "sentry/tty/tty.h"

enum { LINKS_MAX = 8 };

struct builder {
	struct container *container;
	const struct container_spec *spec;
	int links_followed;
};

static struct pathname pathname_of(const struct builder *b, const char *text)
{
	struct container *container = b->container;
	return (struct pathname){ &container->account, container->root, container->fs,
				  .text = text };
}

// What the spec says of a name, or else root's directory.
static struct name_spec describe(const struct builder *b, const char *path)
{
	for (size_t i = 0; i < b->spec->name_count; i++)
		if (!b->spec->names[i].target && strcmp(b->spec->names[i].path, path) == 0)
			return b->spec->names[i];
	return (struct name_spec){ path, .mode = 0755 };
}

// If a symlink has the name, writes where it leads.
static bool find_link_target(const struct pathname *name, char out[ABI_PATH_MAX])
{
	OWNED_PATH(link);
	char target[ABI_PATH_MAX];
	if (path_resolve(name, 0, &link) < 0 || inode_readlink(path_inode(&link), target) < 0)
		return false;
	int kept = target[0] == '/' ? 0 : (int)(strrchr(name->text, '/') + 1 - name->text);
	return snprintf(out, ABI_PATH_MAX, "%.*s%s", kept, name->text, target) < ABI_PATH_MAX;
}

static long make_name(const struct builder *b, const struct name_spec *wanted, mode_t type,
		      struct path *out);

// A layer need not list the directories on its way, and then does not decide whose they are.
static long adopt_if_implied(const struct builder *b, const struct name_spec *wanted,
			     struct inode *found)
{
	struct attr_change change = { ATTR_MODE | ATTR_UID | ATTR_GID, wanted->mode, wanted->uid,
				      wanted->gid };
	bool is_as_made_up =
		found->attr.mode == (S_IFDIR | 0755) && !found->attr.uid && !found->attr.gid;
	bool is_implied = !wanted->target && is_as_made_up &&
			  indexfs_is_of_a_layer(found->attr.ino) &&
			  TRY(stack_word_on(&b->container->layers, wanted->path)) == STACK_IMPLIED;
	return is_implied ? inode_setattr(found, &change) : 0;
}

static long find_or_create(const struct builder *b, const struct name_spec *wanted, mode_t type,
			   struct path *out)
{
	struct pathname name = pathname_of(b, wanted->path);
	OWNED_PATH(made);
	long found = path_resolve(&name, WALK_FOLLOW, &made);
	if (found != -ENOENT) {
		TRY(found < 0 ? found : adopt_if_implied(b, wanted, path_inode(&made)));
		*out = path_move(&made);
		return 0;
	}
	long result = path_create(&name, type | wanted->mode, 0, wanted->target, &made);
	// Images have symlinks to what is not there yet. Making that comes back here.
	char target[ABI_PATH_MAX];
	if (result == -EEXIST && b->links_followed < LINKS_MAX && find_link_target(&name, target)) {
		struct builder deeper = { b->container, b->spec, b->links_followed + 1 };
		struct name_spec beyond = *wanted;
		beyond.path = target;
		return make_name(&deeper, &beyond, type, out);
	}
	TRY(result);
	struct attr_change owner = { ATTR_UID | ATTR_GID, .uid = wanted->uid, .gid = wanted->gid };
	if (wanted->uid || wanted->gid)
		TRY(path_setattr(&made, name.cred, &owner));
	*out = path_move(&made);
	return 0;
}

static long make_name(const struct builder *b, const struct name_spec *wanted, mode_t type,
		      struct path *out)
{
	char prefix[ABI_PATH_MAX];
	if (strlen(wanted->path) >= sizeof prefix)
		return -ENAMETOOLONG;
	for (const char *slash = wanted->path; (slash = strchr(slash + 1, '/'));) {
		*(char *)mempcpy(prefix, wanted->path, (size_t)(slash - wanted->path)) = '\0';
		struct name_spec parent = describe(b, prefix);
		OWNED_PATH(made);
		TRY(find_or_create(b, &parent, S_IFDIR, &made));
	}
	return find_or_create(b, wanted, type, out);
}

static long overlay_on(const struct builder *b, const struct mount_spec *spec,
		       const struct mount_request *upper, struct inode *base, struct inode **root)
{
	struct stack *layers = &b->container->layers;
	OWNED(inode) lower = NULL;
	if (!b->container->fs)
		TRY(layers_follow_links(b->spec, layers, base));
	TRY(stack_make_way(layers, spec->destination, inode_is_dir(base)));
	TRY(stack_cover(layers, spec->destination, base, &lower));
	return overlay_make(upper, lower, root);
}

static long open_host_path(const struct builder *b, const struct mount_spec *spec,
			   struct inode **root)
{
	struct container *container = b->container;
	struct goferfs_spec export = {
		.account = &container->account,
		.client = container->gofer,
		.export = spec->export,
		.writable = spec->writable,
		.cached = spec->host != HOST_SHARED,
	};
	OWNED(inode) lower = NULL;
	TRY(spec->is_unpacked ? layers_open_image(container, spec->export, &lower)
			      : goferfs_make(&export, &lower));
	if (spec->host != HOST_OVERLAY) {
		*root = MOVE(lower);
		return 0;
	}
	struct mount_request upper = { &container->account, container->root, spec->options ?: "",
				       container->disk };
	return overlay_on(b, spec, &upper, lower, root);
}

// A tmpfs whose changes a layer can record.
static long overlay_on_nothing(const struct builder *b, const struct mount_spec *spec,
			       const struct mount_request *request, struct inode **root)
{
	OWNED(inode) nothing = NULL;
	TRY(tmpfs_make(request, &nothing));
	return overlay_on(b, spec, request, nothing, root);
}

static long make_device(struct container *container, struct device_spec device, struct inode **out)
{
	OWNED(inode) directory = NULL;
	TRY(tmpfs_make(&(struct mount_request){ &container->account, container->root, "" },
		       &directory));
	const struct user_ns *ns = container->root->user_ns;
	struct new_inode node = { .mode = device.mode,
				  .uid = id_to_global(&ns->uids, device.uid),
				  .gid = id_to_global(&ns->gids, device.gid),
				  .rdev = device.number,
				  .open_flags = -1 };
	if (node.uid == ID_NONE || node.gid == ID_NONE)
		return -EINVAL;
	return directory->ops->create(directory, "node", &node, out);
}

static long make_filesystem(const struct builder *b, const struct mount_spec *spec,
			    struct inode **root)
{
	struct container *container = b->container;
	static const struct {
		const char *type;
		filesystem_maker *make;
	} makers[] = {
		{ "tmpfs", tmpfs_make },
		{ "sysfs", sysfs_make },
		{ "devpts", devpts_make },
		{ TMPFS_WITH_COVERED_MODE, tmpfs_make },
	};
	if (spec->host)
		return open_host_path(b, spec, root);
	if (strcmp(spec->type, DEVICE_NODE) == 0)
		return make_device(container, spec->device, root);
	if (strcmp(spec->type, "mqueue") == 0)
		return mqueuefs_root(&container->account, container->ns->ipc, root);
	if (strcmp(spec->type, "cgroup2") == 0) {
		*root = inode_get(container->ns->cgroup->dir);
		return 0;
	}
	struct mount_request request = { &container->account, container->root, spec->options,
					 spec->is_on_disk ? container->disk : NULL };
	if (strcmp(spec->type, "proc") == 0)
		return procfs_new(&request, container->pids, root);
	if (strcmp(spec->type, "empty-overlay") == 0)
		return overlay_on_nothing(b, spec, &request, root);
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		if (strcmp(spec->type, makers[i].type) == 0)
			return makers[i].make(&request, root);
	return -ENODEV;
}

static long explain_state(long result)
{
	if (result == -EBADMSG)
		log_error("--state: its files are damaged; remove the directory to start afresh");
	else if (result == -EPROTO)
		log_error("--state: another version of picket made it");
	else if (result == -EBUSY)
		log_error("--state: another sandbox is using it");
	else if (result == -ENOMEM)
		log_error("--state: the names of its files need more --memory");
	else if (result != -ENOTCONN)
		log_failure(result, "--state");
	return result;
}

static long make_mount(const struct builder *b, const struct mount_spec *spec, struct mount **out)
{
	OWNED(inode) root = NULL;
	TRY(make_filesystem(b, spec, &root));
	if (b->container->log && overlay_holds(root))
		TRY(explain_state(overlay_restore(root, b->container->log, spec->destination)));
	if (!spec->host && strcmp(spec->destination, "/dev") == 0) {
		tun_device_register();
		fuse_device_register();
		TRY(dev_populate(root));
	}
	return mount_new(root, spec->source ?: root->fs->ops->name, mount_flags_kept(spec->flags),
			 out);
}

static long take_covered_mode(const struct builder *b, const char *destination, struct mount *mount)
{
	struct pathname name = pathname_of(b, destination);
	OWNED_PATH(covered);
	if (path_resolve(&name, WALK_FOLLOW | WALK_DIRECTORY, &covered) < 0)
		return 0;
	struct attr attr;
	TRY(inode_getattr(path_inode(&covered), false, &attr));
	return inode_setattr(mount->root->inode,
			     &(struct attr_change){ ATTR_MODE, attr.mode & ALLPERMS });
}

static long add_mount(const struct builder *b, const struct mount_spec *spec)
{
	OWNED(mount) mount = NULL;
	TRY(make_mount(b, spec, &mount));
	if (!spec->host && strcmp(spec->type, TMPFS_WITH_COVERED_MODE) == 0)
		TRY(take_covered_mode(b, spec->destination, mount));
	struct name_spec wanted = describe(b, spec->destination);
	OWNED_PATH(point);
	TRY(stack_make_way(&b->container->layers, spec->destination,
			   inode_is_dir(mount->root->inode)));
	TRY(make_name(b, &wanted, inode_is_dir(mount->root->inode) ? S_IFDIR : S_IFREG, &point));
	TRY(mount_attach(mount, &point));
	if (!spec->copies_up)
		return 0;
	struct pathname context = pathname_of(b, "");
	struct path top = mount_root(mount);
	TRY(mount_set_flags(mount, mount_flags_kept(spec->flags & ~MS_RDONLY)));
	TRY(tree_copy(&context, &point, &top));
	return mount_set_flags(mount, mount_flags_kept(spec->flags));
}

static long explain(long result, const struct mount_spec *spec)
{
	// A gofer that could not start has said why.
	if (result == -ENOTCONN)
		return result;
	if (result == -EINVAL && spec->options && *spec->options)
		return log_failure(result, "cannot mount %s with the options '%s'",
				   spec->destination, spec->options);
	return log_failure(result, "cannot mount %s", spec->destination);
}

// Covers a directory with an empty one, and any other file with /dev/null.
static long mask(const struct builder *b, const struct path *path)
{
	if (inode_is_dir(path_inode(path))) {
		struct mount_spec empty = { "", MS_RDONLY, .type = "tmpfs", .options = "" };
		OWNED(mount) mount = NULL;
		TRY(make_mount(b, &empty, &mount));
		return mount_attach(mount, path);
	}
	struct pathname name = pathname_of(b, "/dev/null");
	OWNED_PATH(null);
	TRY(path_resolve(&name, 0, &null));
	return mount_bind(&(struct mounter){ name.account }, &null, path, false, 0);
}

static long make_read_only(const struct builder *b, const struct path *path)
{
	return mount_bind(&(struct mounter){ &b->container->account }, path, path, true, MS_RDONLY);
}

static long cover_each(const struct builder *b, char **paths,
		       long (*cover)(const struct builder *b, const struct path *path))
{
	for (; *paths; paths++) {
		struct pathname name = pathname_of(b, *paths);
		OWNED_PATH(path);
		long found = path_resolve(&name, WALK_FOLLOW, &path);
		if (found != -ENOENT && found != -ENOTDIR)
			TRY(log_failure(found < 0 ? found : cover(b, &path), "cannot cover %s",
					*paths));
	}
	return 0;
}

// A symlink there is covered itself, since it often leads to a directory that the guest lacks.
static long cover_with_text(const struct builder *b, const char *path, const char *text)
{
	struct pathname name = pathname_of(b, path);
	OWNED(file) file = NULL;
	TRY(tmpfs_file_new(name.account, name.cred, "text", 0644, false, &file));
	struct iobuf bytes = iobuf_of(text, strlen(text));
	TRY(file_pwrite(file, &bytes, 0));
	OWNED(mount) mount = NULL;
	TRY(mount_new(file->inode, "tmpfs", 0, &mount));
	OWNED_PATH(point);
	if (path_resolve(&name, 0, &point) < 0)
		TRY(make_name(b, &(struct name_spec){ path, .mode = 0644 }, S_IFREG, &point));
	return mount_attach(mount, &point);
}

// Runtimes size their heaps and thread pools by the limits there.
static long add_cgroups_if_missing(const struct builder *b)
{
	struct pathname name = pathname_of(b, "/sys/fs/cgroup");
	OWNED_PATH(point);
	if (path_resolve(&name, 0, &point) < 0 || point.mount->fs->ops->magic != SYSFS_MAGIC)
		return 0;
	const struct mount_spec spec = { name.text, point.mount->flags, .type = "cgroup2" };
	return explain(add_mount(b, &spec), &spec);
}

long mounts_make_root(struct container *container, const struct container_spec *spec,
		      struct mount_ns **out)
{
	if (spec->disk_is_kept && container->disk)
		TRY(explain_state(changelog_open(container->disk, &container->log)));
	struct mount_spec writable_root = spec->mounts[0]; // until the mount points are made
	writable_root.flags &= ~MS_RDONLY;
	OWNED(mount) root = NULL;
	TRY(layers_open(container, spec, &container->layers));
	TRY(explain(make_mount(&(struct builder){ container, spec }, &writable_root, &root),
		    &writable_root));
	OWNED(mount_ns) ns = mount_ns_new(&container->account, root, container->root->user_ns);
	struct path top = mount_root(root);
	container->fs = ns ? fs_context_new(&container->account, &top) : NULL;
	if (!container->fs)
		return explain(-ENOMEM, &spec->mounts[0]);
	container->fs->umask = 0;
	*out = MOVE(ns);
	return 0;
}

long mounts_add_all(struct container *container, const struct container_spec *spec)
{
	struct builder b = { container, spec };
	for (size_t i = 1; i < spec->mount_count; i++)
		TRY(explain(add_mount(&b, &spec->mounts[i]), &spec->mounts[i]));
	TRY(add_cgroups_if_missing(&b));
	for (const struct name_spec *name = spec->names; name < spec->names + spec->name_count;
	     name++) {
		OWNED_PATH(made);
		if (stack_word_on(&container->layers, name->path) != STACK_REMOVED &&
		    make_name(&b, name, name->target ? S_IFLNK : S_IFDIR, &made) < 0)
			log_debug("the mounts leave no room for %s", name->path);
	}
	TRY(layers_check(spec, &container->layers));
	if (spec->resolv_conf)
		TRY(log_failure(cover_with_text(&b, "/etc/resolv.conf", spec->resolv_conf),
				"cannot provide /etc/resolv.conf"));
	if (spec->hosts)
		TRY(log_failure(cover_with_text(&b, "/etc/hosts", spec->hosts),
				"cannot provide /etc/hosts"));
	if (spec->git_config)
		TRY(log_failure(cover_with_text(&b, GIT_CONFIG_PATH, spec->git_config),
				"cannot provide " GIT_CONFIG_PATH));
	TRY(cover_each(&b, spec->read_only_paths, make_read_only));
	TRY(cover_each(&b, spec->masked_paths, mask));
	OWNED(changelog) log = MOVE(container->log);
	if (log)
		changelog_start(log);
	return explain(mount_set_flags(container->ns->mount->root,
				       mount_flags_kept(spec->mounts[0].flags)),
		       &spec->mounts[0]);
}
