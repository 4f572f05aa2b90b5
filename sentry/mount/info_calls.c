// Syscalls that describe mounts.
#include <string.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "fs/vfs/path.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

#define LIST_FROM_ROOT UINT64_MAX
enum { LIST_REVERSE = 1, LIST_COUNT_MAX = 1000000, QUERY_SIZE_MIN = 24 };

// The STATMOUNT_ bits.
enum {
	ASK_FILESYSTEM = 1 << 0,
	ASK_MOUNT = 1 << 1,
	ASK_PROPAGATION = 1 << 2,
	ASK_ROOT = 1 << 3,
	ASK_POINT = 1 << 4,
	ASK_TYPE = 1 << 5,
	ASK_NAMESPACE = 1 << 6,
	ASK_OPTIONS = 1 << 7,
	ASK_SUBTYPE = 1 << 8,
	ASK_SOURCE = 1 << 9,
};

// The kernel's struct mnt_id_req.
struct mount_query {
	uint32_t size, spare;
	uint64_t id, parameter, namespace_id;
};

// The kernel's struct statmount. Strings follow it, and are given by their offsets.
struct mount_status {
	uint32_t size, options;
	uint64_t mask;
	uint32_t major, minor;
	uint64_t magic;
	uint32_t filesystem_flags, type;
	uint64_t id, parent_id;
	uint32_t old_id, old_parent_id;
	uint64_t attributes, propagation, peer_group, master, propagate_from;
	uint32_t root, point;
	uint64_t namespace_id;
	uint32_t subtype, source;
	uint64_t spare[48];
};
_Static_assert(sizeof(struct mount_status) == 512, "the kernel's layout");

static long query_fetch(struct task *t, gaddr at, struct mount_query *out)
{
	uint32_t size;
	TRY(copy_in(t, &size, at, sizeof size));
	if (size < QUERY_SIZE_MIN || size > ABI_PAGE)
		return size > ABI_PAGE ? -E2BIG : -EINVAL;
	TRY(copy_struct_in(t, out, sizeof *out, at, size));
	return out->spare || out->id <= MOUNT_UNIQUE_ID_BASE ? -EINVAL : 0;
}

// The namespace that a query is about, and the root from which it is seen.
struct standpoint {
	struct mount_ns *ns;
	const struct fs_context *fs; // NULL for the namespace's own root
	bool is_privileged;
};

static void standpoint_free(struct standpoint *standpoint)
{
	mount_ns_putp(&standpoint->ns);
}
#define STANDPOINT(name) CLEANUP(standpoint_free) struct standpoint name = { NULL }

static long standpoint_find(struct task *t, uint64_t id, long refusal, struct standpoint *out)
{
	out->ns = id ? mount_ns_find(id) : mount_ns_get(t->ns->mount);
	if (!out->ns)
		return -ENOENT;
	out->fs = out->ns == t->ns->mount ? t->fs : NULL;
	out->is_privileged = cred_capable_in(t->cred, out->ns->owner, CAP_SYS_ADMIN);
	return out->fs || out->is_privileged ? 0 : refusal;
}

static struct path root_locked(const struct standpoint *standpoint)
{
	return standpoint->fs ? standpoint->fs->root : mount_root(standpoint->ns->root);
}

// Borrowed. A chroot hides the mounts outside it from the unprivileged.
static long mount_find_locked(const struct standpoint *from, uint64_t id, struct mount **out)
{
	struct mount *mount = ITEM_OF(tree_find(&from->ns->mounts, id - MOUNT_UNIQUE_ID_BASE),
				      struct mount, ns_node);
	if (!mount)
		return -ENOENT;
	if (!from->is_privileged && !path_is_within_locked(mount_root(mount), &from->fs->root))
		return -EPERM;
	*out = mount;
	return 0;
}

static uint64_t attributes_of(unsigned flags)
{
	uint64_t atime = flags & MS_RELATIME ? MOUNT_ATTR_RELATIME : MOUNT_ATTR_STRICTATIME;
	// The first four have the same values in both sets.
	return (flags & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)) |
	       (flags & MS_NOATIME ? MOUNT_ATTR_NOATIME : atime) |
	       (flags & MS_NODIRATIME ? MOUNT_ATTR_NODIRATIME : 0) |
	       (flags & MS_NOSYMFOLLOW ? MOUNT_ATTR_NOSYMFOLLOW : 0);
}

// Gives its offset, or 0 if `bit` is 0 or the string is empty.
static uint32_t add_string(struct mount_status *status, struct text *strings, uint64_t bit,
			   const char *string)
{
	if (!bit || !*string)
		return 0;
	uint32_t offset = (uint32_t)strings->len;
	text_append(strings, string, strlen(string) + 1);
	status->mask |= bit;
	return offset;
}

static long describe(struct task *t, const struct mount_query *query, struct mount_status *out,
		     struct text *strings)
{
	STANDPOINT(from);
	TRY(standpoint_find(t, query->namespace_id, -EPERM, &from));
	GUARD(&dcache_lock);
	struct mount *mount;
	TRY(mount_find_locked(&from, query->id, &mount));
	struct path root = root_locked(&from);
	struct propagation propagation = mount_propagation_locked(mount, &root);
	const struct mount *parent = mount->parent ? mount->parent : mount;
	struct filesystem *fs = mount->fs;
	uint64_t asked = query->parameter;
	*out = (struct mount_status){
		.mask = asked & (ASK_FILESYSTEM | ASK_MOUNT | ASK_PROPAGATION | ASK_NAMESPACE),
		.major = major(fs->dev),
		.minor = minor(fs->dev),
		.magic = (uint64_t)fs->ops->magic,
		.filesystem_flags = fs->read_only ? MS_RDONLY : 0,
		.id = mount_unique_id(mount),
		.parent_id = mount_unique_id(parent),
		.old_id = (uint32_t)mount->id,
		.old_parent_id = (uint32_t)parent->id,
		.attributes = attributes_of(mount->flags),
		.propagation = propagation.flags,
		.peer_group = (uint64_t)propagation.peer_group,
		.master = (uint64_t)propagation.master,
		.propagate_from = (uint64_t)propagation.propagate_from,
		.namespace_id = from.ns->id,
	};
	text_append(strings, "", 1);
	char path[ABI_PATH_MAX];
	if (mount_root_text_locked(mount, path) >= 0)
		out->root = add_string(out, strings, asked & ASK_ROOT, path);
	if (mount_point_text_locked(mount, &root, path) >= 0)
		out->point = add_string(out, strings, asked & ASK_POINT, path);
	out->type = add_string(out, strings, asked & ASK_TYPE, fs->ops->name);
	if (fs->name)
		out->subtype =
			add_string(out, strings, asked & ASK_SUBTYPE, strchr(fs->name, '.') + 1);
	out->source = add_string(out, strings, asked & ASK_SOURCE, mount->source);
	TEXT(options, t->account);
	if (fs->ops->show_options)
		fs->ops->show_options(fs, &options);
	if (options.len)
		out->options = add_string(out, strings, asked & ASK_OPTIONS, options.data + 1);
	return strings->failed ? -ENOMEM : 0;
}

long sys_statmount(struct task *t, gaddr query_at, gaddr out, size_t size, unsigned flags)
{
	if (flags)
		return -EINVAL;
	struct mount_query query;
	TRY(query_fetch(t, query_at, &query));
	struct mount_status status;
	TEXT(strings, t->account);
	TRY(describe(t, &query, &status, &strings));
	size_t strings_len = strings.len > 1 ? strings.len : 0;
	if (strings_len && size < sizeof status + strings_len)
		return -EOVERFLOW;
	size = MIN(size, sizeof status);
	status.size = (uint32_t)(size + strings_len);
	TRY(copy_out(t, gaddr_add(out, size), strings.data, strings_len));
	return copy_out(t, out, &status, size);
}

// Gives how many mounts below the one asked for come after the last that the caller has seen.
static long collect_ids(struct task *t, const struct mount_query *query, bool is_reversed,
			uint64_t *ids, size_t room)
{
	STANDPOINT(from);
	TRY(standpoint_find(t, query->namespace_id, -ENOENT, &from));
	GUARD(&dcache_lock);
	struct mount *named = NULL;
	if (query->id != LIST_FROM_ROOT)
		TRY(mount_find_locked(&from, query->id, &named));
	struct path top = named ? mount_root(named) : root_locked(&from);
	uint64_t last = query->parameter ? query->parameter - MOUNT_UNIQUE_ID_BASE : 0;
	size_t count = 0;
	for (struct tree_node *node = is_reversed ? tree_at_most(&from.ns->mounts, last - 1)
						  : tree_at_least(&from.ns->mounts, last + 1);
	     node && count < room; node = is_reversed ? tree_prev(node) : tree_next(node)) {
		struct mount *mount = container_of(node, struct mount, ns_node);
		if (mount != named && path_is_within_locked(mount_root(mount), &top))
			ids[count++] = mount_unique_id(mount);
	}
	return (long)count;
}

long sys_listmount(struct task *t, gaddr query_at, gaddr out, size_t room, unsigned flags)
{
	if (flags & ~LIST_REVERSE)
		return -EINVAL;
	if (room > LIST_COUNT_MAX)
		return -EOVERFLOW;
	struct mount_query query;
	TRY(query_fetch(t, query_at, &query));
	uint64_t last = query.parameter;
	if (last && last <= MOUNT_UNIQUE_ID_BASE)
		return -EINVAL;
	room = MIN(room, (size_t)MOUNTS_MAX);
	SCRATCH uint64_t *ids = mem_alloc_raw(t->account, room * sizeof *ids);
	if (!ids)
		return -ENOMEM;
	size_t count = (size_t)TRY(collect_ids(t, &query, flags, ids, room));
	TRY(copy_out(t, out, ids, count * sizeof *ids));
	return (long)count;
}

long sys_ustat(struct task *t, unsigned dev, gaddr out)
{
	for (int64_t id = 0;;) {
		OWNED(mount) mount = mount_ns_find_from(t->ns->mount, id);
		if (!mount)
			return -EINVAL;
		id = mount->id + 1L;
		if (mount->root->inode->attr.dev != dev)
			continue;
		struct statfs status;
		struct path root = mount_root(mount);
		TRY(path_statfs(&root, &status));
		// A struct ustat: an int of free blocks, free inodes, and two empty names.
		uint64_t words[4] = { (uint32_t)status.f_bfree, status.f_ffree };
		return copy_out(t, out, words, sizeof words);
	}
}
