// System V shared memory. A segment is a nameless tmpfs file. Each shmat maps it through an open
// file of its own, which only the mappings hold: forks, splits and exits count themselves.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/snapshot.h"
#include "sentry/ipc/hooks.h"
#include "sentry/ipc/save.h"
#include "sentry/machine.h"
#include "sentry/mm/map.h"
#include "sentry/mm/mm.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"

enum { CREATOR, LAST_USER };

struct segment {
	struct ipc_object object; // its units are pages
	size_t size;
	struct file *_Atomic memory; // from the first shmat on
	struct list attachments;
	time_t attached_at, detached_at;
};

struct attachment {
	struct list_node node;
	struct ipc_ns *ns;
	struct ipc_object *segment;
	const struct file *file; // weak
};

static struct segment *segment_of(struct ipc_object *object)
{
	return container_of(object, struct segment, object);
}

static void segment_release(struct ipc_object *object)
{
	struct file *memory = segment_of(object)->memory;
	file_putp(&memory);
	mem_free(segment_of(object));
}

static uint64_t mapping_count_locked(const struct segment *segment)
{
	uint64_t count = 0;
	LIST_FOR_EACH(attachment, &segment->attachments, struct attachment, node)
		count += (uint64_t)attachment->file->ref.count;
	return count;
}

long sys_shmget(struct task *t, int key, size_t size, unsigned flags)
{
	struct ipc_ns *ns = t->ns->ipc;
	GUARD(&ns->lock);
	struct ipc_object *object;
	TRY(ipc_find_key_locked(t, IPC_MEMORY, key, (int)flags, &object));
	if (object && size <= segment_of(object)->size)
		return ipc_permission(t, object, (int)flags) ?: object->id;
	if (object || !size || size > ns->limits[LIMIT_SHMMAX] || size > INT64_MAX)
		return -EINVAL;
	uint64_t pages = ALIGN_UP(size, ABI_PAGE) / ABI_PAGE, total;
	if (add_overflows(ns->tables[IPC_MEMORY].units, pages, &total) ||
	    total > ns->limits[LIMIT_SHMALL])
		return -ENOSPC;
	if (flags & SHM_HUGETLB)
		return cred_capable(t->cred, CAP_IPC_LOCK) ? -ENOMEM : -EPERM;
	if (size > machine.memory && !(flags & SHM_NORESERVE))
		return -ENOMEM;
	struct segment *segment = NEW(t->account, struct segment);
	if (!segment)
		return -ENOMEM;
	segment->object.release = segment_release;
	segment->object.units = pages;
	segment->size = size;
	long id = ipc_add_locked(t, IPC_MEMORY, key, (int)flags, &segment->object);
	if (id < 0)
		mem_free(segment);
	else
		ipc_note_user(&segment->object.last_users[CREATOR], t);
	return id;
}

// Gives the table's reference if the segment is due to go, or else NULL.
static struct ipc_object *segment_reap_locked(struct ipc_ns *ns, struct ipc_object *object)
{
	if (object->removed || !(object->mode & SHM_DEST || ns->limits[LIMIT_SHM_RMID_FORCED]) ||
	    !list_is_empty(&segment_of(object)->attachments))
		return NULL;
	ipc_remove_locked(ns, IPC_MEMORY, object);
	return object;
}

// Gives the first from *index on that the process made and nobody has attached, and removes it.
static struct ipc_object *reap_next_of(struct ipc_ns *ns, const struct pid *creator,
				       uint64_t *index)
{
	GUARD(&ns->lock);
	for (struct tree_node *node = tree_at_least(&ns->tables[IPC_MEMORY].by_index, *index); node;
	     node = tree_next(node)) {
		struct ipc_object *object = container_of(node, struct ipc_object, index_node);
		*index = node->key;
		if (object->last_users[CREATOR] == creator && segment_reap_locked(ns, object))
			return object;
	}
	return NULL;
}

void shm_release_unattached(struct task *t)
{
	struct ipc_ns *ns = t->ns ? t->ns->ipc : NULL;
	if (!ns || !ns->limits[LIMIT_SHM_RMID_FORCED] || t->pid != t->process->pid)
		return;
	uint64_t index = 0;
	for (struct ipc_object *object; (object = reap_next_of(ns, t->pid, &index));)
		ipc_object_put(object);
}

static long attachment_map(struct file *file, bool may_write, struct host_file **out)
{
	struct attachment *attachment = file->private;
	return file_mmap(segment_of(attachment->segment)->memory, may_write, out);
}

static void attachment_release(struct file *file)
{
	SCRATCH struct attachment *attachment = file->private;
	OWNED(ipc_ns) ns = attachment->ns;
	OWNED(ipc_object) object = attachment->segment;
	OWNED(ipc_object) reaped = NULL;
	GUARD(&ns->lock);
	list_remove(&segment_of(object)->attachments, &attachment->node);
	segment_of(object)->detached_at = ipc_now();
	reaped = segment_reap_locked(ns, object);
}

static long attachment_sync(struct file *file, bool data_only)
{
	return 0;
}

static const struct file_ops attachment_ops = {
	.map = attachment_map,
	.sync = attachment_sync,
	.release = attachment_release,
	.saved_as = &attachment_kind,
};

static long segment_ensure_memory(struct task *t, struct segment *segment)
{
	if (segment->memory)
		return 0;
	OWNED(file) memory = NULL;
	TRY(tmpfs_file_new(t->account, t->cred, "SYSV", 0600, false, &memory));
	struct attr_change change = { ATTR_SIZE, .size = (int64_t)segment->size };
	TRY(inode_setattr(memory->inode, &change));
	struct file *none = NULL;
	if (atomic_compare_exchange_strong(&segment->memory, &none, memory))
		file_get(memory);
	return 0;
}

static long attachment_open(struct task *t, struct ipc_object *object, bool writes,
			    struct file **out)
{
	struct segment *segment = segment_of(object);
	TRY(segment_ensure_memory(t, segment));
	char name[32];
	snprintf(name, sizeof name, "/SYSV%08x (deleted)", READ_ONCE(object->key));
	SCRATCH struct attachment *attachment = NEW(t->account, struct attachment);
	if (!attachment)
		return -ENOMEM;
	struct anonymous_file spec = {
		.account = t->account,
		.cred = t->cred,
		.ops = &attachment_ops,
		.private = attachment,
		.flags = writes ? O_RDWR : O_RDONLY,
		.name = name,
		.inode = segment->memory->inode,
	};
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&spec, &file));
	*attachment = (struct attachment){ .ns = ipc_ns_get(t->ns->ipc),
					   .segment = ipc_object_get(object),
					   .file = file };
	GUARD(&t->ns->ipc->lock);
	list_append(&segment->attachments, &MOVE(attachment)->node);
	if (object->removed)
		return -EIDRM;
	*out = MOVE(file);
	return 0;
}

static long segment_open(struct task *t, int id, int wanted, struct ipc_object **out)
{
	GUARD(&t->ns->ipc->lock);
	TRY(ipc_open_locked(t, IPC_MEMORY, id, wanted, out));
	ipc_object_get(*out);
	return 0;
}

long sys_shmat(struct task *t, int id, gaddr address, unsigned flags)
{
	struct map_request request = {
		.address = flags & SHM_RND ? ALIGN_DOWN(address.raw, ABI_PAGE) : address.raw,
		.prot = PROT_READ | (flags & SHM_RDONLY ? 0 : PROT_WRITE) |
			(flags & SHM_EXEC ? PROT_EXEC : 0),
		.flags = MAP_SHARED,
	};
	if (request.address % ABI_PAGE || (!request.address && (flags & SHM_REMAP)))
		return -EINVAL;
	if (!gaddr_is_null(address))
		request.flags |= flags & SHM_REMAP ? MAP_FIXED : MAP_FIXED_NOREPLACE;
	int wanted = IPC_MAY_READ | (flags & SHM_RDONLY ? 0 : IPC_MAY_WRITE) |
		     (flags & SHM_EXEC ? IPC_MAY_EXECUTE : 0);
	OWNED(ipc_object) object = NULL;
	TRY(segment_open(t, id, wanted, &object));
	OWNED(file) file = NULL;
	TRY(attachment_open(t, object, !(flags & SHM_RDONLY), &file));
	request.file = file;
	request.prot = prot_for_personality((unsigned)request.prot, t->personality);
	request.len = object->units * ABI_PAGE;
	long result = mm_map(MM_CALLER(t), &request);
	if (result < 0)
		return result == -EEXIST ? -EINVAL : result;
	GUARD(&t->ns->ipc->lock);
	segment_of(object)->attached_at = ipc_now();
	ipc_note_user(&object->last_users[LAST_USER], t);
	return result;
}

// The next piece of what was attached at `base`, which must be of *file unless that is NULL.
static bool piece_find(struct mm *mm, uint64_t base, struct file **file, struct span *out)
{
	GUARD(&mm->lock);
	for (struct vma *vma = vma_from_locked(mm, base); vma;
	     vma = vma_from_locked(mm, vma->end)) {
		if (!vma->file || vma->file->ops != &attachment_ops ||
		    vma->start - base != vma->offset || (*file && vma->file != *file))
			continue;
		*file = *file ?: file_get(vma->file);
		*out = (struct span){ vma->start, vma->end - vma->start };
		return true;
	}
	return false;
}

long sys_shmdt(struct task *t, gaddr address)
{
	OWNED(file) file = NULL;
	for (struct span piece; piece_find(t->mm, address.raw, &file, &piece);)
		TRY(mm_unmap(MM_CALLER(t), piece.address, piece.address + piece.len, AT_ONCE));
	if (!file)
		return -EINVAL;
	struct attachment *attachment = file->private;
	GUARD(&attachment->ns->lock);
	segment_of(attachment->segment)->detached_at = ipc_now();
	ipc_note_user(&attachment->segment->last_users[LAST_USER], t);
	return 0;
}

static uint64_t resident_pages(const struct segment *segment)
{
	return segment->memory ? tmpfs_count_pages(segment->memory->inode) : 0;
}

static long limits_locked(struct task *t, gaddr to)
{
	struct ipc_ns *ns = t->ns->ipc;
	struct shminfo info = {
		.shmmax = ns->limits[LIMIT_SHMMAX],
		.shmmin = 1,
		.shmmni = ns->limits[LIMIT_SHMMNI],
		.shmseg = ns->limits[LIMIT_SHMMNI],
		.shmall = ns->limits[LIMIT_SHMALL],
	};
	return copy_out(t, to, &info, sizeof info)
		       ?: ipc_highest_index_locked(&ns->tables[IPC_MEMORY]);
}

static long use_locked(struct task *t, gaddr to)
{
	const struct ipc_table *table = &t->ns->ipc->tables[IPC_MEMORY];
	struct shm_info info;
	memset(&info, 0, sizeof info); // it has padding
	info.used_ids = (int)table->count;
	info.shm_tot = table->units;
	TREE_FOR_EACH(object, &table->by_index, struct ipc_object, index_node)
		info.shm_rss += resident_pages(segment_of(object));
	return copy_out(t, to, &info, sizeof info) ?: ipc_highest_index_locked(table);
}

static long stat_locked(struct task *t, enum ipc_stat how, int id, gaddr to)
{
	struct shmid_ds status;
	memset(&status, 0, sizeof status); // it has padding
	struct ipc_object *object;
	long result = TRY(ipc_stat_locked(t, IPC_MEMORY, how, id, &status.shm_perm, &object));
	const struct segment *segment = segment_of(object);
	status.shm_segsz = segment->size;
	status.shm_atime = segment->attached_at;
	status.shm_dtime = segment->detached_at;
	status.shm_ctime = object->changed_at;
	status.shm_cpid = pid_number(object->last_users[CREATOR], task_pid_ns(t));
	status.shm_lpid = pid_number(object->last_users[LAST_USER], task_pid_ns(t));
	status.shm_nattch = mapping_count_locked(segment);
	return copy_out(t, to, &status, sizeof status) ?: result;
}

static long set_owner_locked(struct task *t, int id, gaddr from)
{
	struct shmid_ds wanted;
	TRY(copy_in(t, &wanted, from, sizeof wanted));
	struct ipc_object *object;
	TRY(ipc_own_locked(t, IPC_MEMORY, id, &object));
	return ipc_set_owner_locked(t, object, &wanted.shm_perm);
}

static long mark_for_removal_locked(struct task *t, int id, struct ipc_object **reaped)
{
	struct ipc_object *object;
	TRY(ipc_own_locked(t, IPC_MEMORY, id, &object));
	object->mode |= SHM_DEST;
	object->key = IPC_PRIVATE;
	tree_remove(&t->ns->ipc->tables[IPC_MEMORY].by_key, &object->key_node);
	*reaped = segment_reap_locked(t->ns->ipc, object);
	return 0;
}

static long set_locking_locked(struct task *t, int id, bool locks)
{
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, IPC_MEMORY, id);
	if (!object)
		return -EINVAL;
	if (!cred_capable_in(t->cred, t->ns->ipc->owner, CAP_IPC_LOCK)) {
		uint64_t limit = task_limit(t, RLIMIT_MEMLOCK);
		if ((t->cred->euid != object->owner && t->cred->euid != object->creator) ||
		    (locks && !limit))
			return -EPERM;
		if (locks && object->units > limit / ABI_PAGE)
			return -ENOMEM;
	}
	object->mode = locks ? object->mode | SHM_LOCKED : object->mode & ~(mode_t)SHM_LOCKED;
	return 0;
}

long sys_shmctl(struct task *t, int id, int command, gaddr buffer)
{
	if (id < 0)
		return -EINVAL;
	OWNED(ipc_object) reaped = NULL;
	GUARD(&t->ns->ipc->lock);
	switch (command) {
	case IPC_INFO:
		return limits_locked(t, buffer);
	case SHM_INFO:
		return use_locked(t, buffer);
	case IPC_STAT:
		return stat_locked(t, STAT_BY_ID, id, buffer);
	case SHM_STAT:
		return stat_locked(t, STAT_BY_INDEX, id, buffer);
	case SHM_STAT_ANY:
		return stat_locked(t, STAT_ANY_BY_INDEX, id, buffer);
	case IPC_SET:
		return set_owner_locked(t, id, buffer);
	case IPC_RMID:
		return mark_for_removal_locked(t, id, &reaped);
	case SHM_LOCK:
	case SHM_UNLOCK:
		return set_locking_locked(t, id, command == SHM_LOCK);
	default:
		return -EINVAL;
	}
}

void shm_show_all(struct task *t, struct text *out)
{
	text_printf(out,
		    "       key      shmid perms                  size  cpid  lpid nattch   uid"
		    "   gid  cuid  cgid      atime      dtime      ctime                   rss"
		    "                  swap\n");
	GUARD(&t->ns->ipc->lock);
	TREE_FOR_EACH(object, &t->ns->ipc->tables[IPC_MEMORY].by_index, struct ipc_object,
		      index_node) {
		const struct segment *segment = segment_of(object);
		ipc_show_name(object, out);
		text_printf(out, "%21zu %5d %5d  %5lu", segment->size,
			    pid_number(object->last_users[CREATOR], task_pid_ns(t)),
			    pid_number(object->last_users[LAST_USER], task_pid_ns(t)),
			    mapping_count_locked(segment));
		ipc_show_owners(t, object, out);
		text_printf(out, "%10ld %10ld %10ld %21lu %21d\n", segment->attached_at,
			    segment->detached_at, object->changed_at,
			    resident_pages(segment) * ABI_PAGE, 0);
	}
}

static long code_segment(struct snapshot *s, void **object, void *ns)
{
	struct segment *segment = *object = *object ?: NEW(s->account, struct segment);
	if (!segment)
		return -ENOMEM;
	TRY(SNAP(s, segment->size, segment->attached_at, segment->detached_at));
	TRY(SNAP_CHECK(s, segment->size && segment->size <= INT64_MAX));
	segment->object.release = segment_release;
	segment->object.units = ALIGN_UP(segment->size, ABI_PAGE) / ABI_PAGE;
	TRY(ipc_object_snapshot(s, ns, IPC_MEMORY, &segment->object));
	struct file *memory = segment->memory;
	if (!TRY(snapshot_flag(s, memory)))
		return 0;
	TRY(snapshot_file(s, &memory));
	TRY(SNAP_CHECK(s, inode_type(memory->inode) == S_IFREG &&
				  memory->inode->ops->saved_as == &tmpfs_node_kind &&
				  memory->ops != &attachment_ops && memory->readable &&
				  memory->writable));
	if (s->loading)
		segment->memory = file_get(memory);
	return 0;
}

const struct snapshot_kind segment_kind = { "segment", .code = code_segment };

static long code_attachment(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct attachment *attachment = file->private ?: NEW(s->account, struct attachment);
	if (!attachment)
		return -ENOMEM;
	TRY(snapshot_object(s, &ipc_ns_kind, &attachment->ns, NULL));
	TRY(snapshot_object(s, &segment_kind, &attachment->segment, attachment->ns));
	if (!s->loading)
		return 0;
	struct segment *segment = segment_of(attachment->segment);
	GUARD(&attachment->ns->lock);
	TRY(SNAP_CHECK(s, segment->memory && segment->memory->inode == file->inode &&
				  ipc_find_locked(attachment->ns, IPC_MEMORY, segment->object.id) ==
					  &segment->object));
	ipc_ns_get(attachment->ns);
	ipc_object_get(attachment->segment);
	attachment->file = file;
	list_append(&segment->attachments, &attachment->node);
	file->private = attachment;
	file->ops = &attachment_ops;
	return 0;
}

const struct snapshot_kind attachment_kind = { "shm_attachment", &file_kind, code_attachment };
