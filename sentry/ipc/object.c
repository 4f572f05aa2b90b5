#include "sentry/ipc/object.h"

// An id is a sequence number and an index. Indexes are used in rotation, so that the id of a
// removed object does not soon name a new one.
enum { SEQUENCE_MAX = INT32_MAX / IPC_OBJECTS_MAX, INDEX_CYCLE_MIN = 64 };

void ipc_object_put(struct ipc_object *object)
{
	if (!ref_put(&object->ref))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(object->last_users); i++)
		pid_putp(&object->last_users[i]);
	object->release(object);
}

time_t ipc_now(void)
{
	return clock_read(CLOCK_REALTIME_COARSE) / SECOND;
}

void ipc_note_user(struct pid **slot, const struct task *t)
{
	OWNED(pid) old = *slot;
	*slot = pid_get(t->process->pid);
}

long ipc_find_key_locked(struct task *t, enum ipc_kind kind, key_t key, int flags,
			 struct ipc_object **out)
{
	struct ipc_object *object =
		ITEM_OF(tree_find(&t->ns->ipc->tables[kind].by_key, (uint32_t)key),
			struct ipc_object, key_node);
	if (!object && key != IPC_PRIVATE && !(flags & IPC_CREAT))
		return -ENOENT;
	if (object && (flags & IPC_CREAT) && (flags & IPC_EXCL))
		return -EEXIST;
	*out = object;
	return 0;
}

void ipc_table_insert_locked(struct ipc_table *table, struct ipc_object *object)
{
	ref_init(&object->ref);
	tree_insert(&table->by_index, &object->index_node, (uint64_t)object->id % IPC_OBJECTS_MAX);
	if (object->key != IPC_PRIVATE)
		tree_insert(&table->by_key, &object->key_node, (uint32_t)object->key);
	table->count++;
	table->units += object->units;
}

long ipc_add_locked(struct task *t, enum ipc_kind kind, key_t key, int flags,
		    struct ipc_object *object)
{
	static const enum ipc_limit count_limits[IPC_KINDS] = {
		[IPC_SEMAPHORES] = LIMIT_SEMMNI,
		[IPC_MESSAGES] = LIMIT_MSGMNI,
		[IPC_MEMORY] = LIMIT_SHMMNI,
	};
	struct ipc_table *table = &t->ns->ipc->tables[kind];
	if (table->count >= t->ns->ipc->limits[count_limits[kind]] ||
	    table->count >= IPC_OBJECTS_MAX)
		return -ENOSPC;
	int cycle = MIN(MAX((int)table->count * 3 / 2, INDEX_CYCLE_MIN), IPC_OBJECTS_MAX);
	int index;
	do {
		if (table->next_index >= cycle) {
			table->next_index = 0;
			table->sequence = (table->sequence + 1) % SEQUENCE_MAX;
		}
		index = table->next_index++;
	} while (tree_find(&table->by_index, (uint64_t)index));

	object->id = table->sequence * IPC_OBJECTS_MAX + index;
	object->key = key;
	object->owner = object->creator = t->cred->euid;
	object->group = object->creator_group = t->cred->egid;
	object->mode = flags & 0777;
	object->changed_at = ipc_now();
	ipc_table_insert_locked(table, object);
	return object->id;
}

void ipc_remove_locked(struct ipc_ns *ns, enum ipc_kind kind, struct ipc_object *object)
{
	struct ipc_table *table = &ns->tables[kind];
	tree_remove(&table->by_index, &object->index_node);
	tree_remove(&table->by_key, &object->key_node);
	table->count--;
	table->units -= object->units;
	object->removed = true;
}

static struct ipc_object *object_at(struct ipc_ns *ns, enum ipc_kind kind, int id)
{
	return ITEM_OF(tree_find(&ns->tables[kind].by_index, (uint64_t)(id % IPC_OBJECTS_MAX)),
		       struct ipc_object, index_node);
}

struct ipc_object *ipc_find_locked(struct ipc_ns *ns, enum ipc_kind kind, int id)
{
	struct ipc_object *object = object_at(ns, kind, id);
	return object && object->id == id ? object : NULL;
}

static bool is_owner(const struct cred *cred, const struct ipc_object *object)
{
	return cred->euid == object->owner || cred->euid == object->creator;
}

long ipc_permission(const struct task *t, const struct ipc_object *object, int wanted)
{
	mode_t granted = object->mode;
	if (is_owner(t->cred, object))
		granted >>= 6;
	else if (cred_in_group(t->cred, object->group) ||
		 cred_in_group(t->cred, object->creator_group))
		granted >>= 3;
	bool allowed = !((wanted >> 6 | wanted >> 3 | wanted) & ~granted & 07);
	return allowed || cred_capable_in(t->cred, t->ns->ipc->owner, CAP_IPC_OWNER) ? 0 : -EACCES;
}

long ipc_open_locked(struct task *t, enum ipc_kind kind, int id, int wanted,
		     struct ipc_object **out)
{
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, kind, id);
	TRY(object ? ipc_permission(t, object, wanted) : -EINVAL);
	*out = object;
	return 0;
}

long ipc_own_locked(struct task *t, enum ipc_kind kind, int id, struct ipc_object **out)
{
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, kind, id);
	if (!object)
		return -EINVAL;
	if (!is_owner(t->cred, object) &&
	    !cred_capable_in(t->cred, t->ns->ipc->owner, CAP_SYS_ADMIN))
		return -EPERM;
	*out = object;
	return 0;
}

long ipc_stat_locked(struct task *t, enum ipc_kind kind, enum ipc_stat how, int id,
		     struct ipc_perm *perm, struct ipc_object **out)
{
	struct ipc_object *object = object_at(t->ns->ipc, kind, id);
	if (!object || (how == STAT_BY_ID && object->id != id))
		return -EINVAL;
	if (how != STAT_ANY_BY_INDEX)
		TRY(ipc_permission(t, object, IPC_MAY_READ));
	perm->__key = object->key;
	perm->uid = cred_show_uid(t->cred, object->owner);
	perm->gid = cred_show_gid(t->cred, object->group);
	perm->cuid = cred_show_uid(t->cred, object->creator);
	perm->cgid = cred_show_gid(t->cred, object->creator_group);
	perm->mode = object->mode;
	perm->__seq = (unsigned short)(object->id / IPC_OBJECTS_MAX);
	*out = object;
	return how == STAT_BY_ID ? 0 : object->id;
}

long ipc_set_owner_locked(struct task *t, struct ipc_object *object, const struct ipc_perm *perm)
{
	uid_t owner = id_to_global(&t->cred->user_ns->uids, perm->uid);
	gid_t group = id_to_global(&t->cred->user_ns->gids, perm->gid);
	if (owner == ID_NONE || group == ID_NONE)
		return -EINVAL;
	object->owner = owner;
	object->group = group;
	object->mode = (object->mode & ~0777U) | (perm->mode & 0777);
	object->changed_at = ipc_now();
	return 0;
}

int ipc_highest_index_locked(const struct ipc_table *table)
{
	const struct tree_node *last = tree_at_most(&table->by_index, UINT64_MAX);
	return last ? (int)last->key : 0;
}

void ipc_show_name(const struct ipc_object *object, struct text *out)
{
	text_printf(out, "%10d %10d  %4o ", object->key, object->id, object->mode);
}

void ipc_show_owners(const struct task *t, const struct ipc_object *object, struct text *out)
{
	text_printf(out, " %5u %5u %5u %5u ", cred_show_uid(t->cred, object->owner),
		    cred_show_gid(t->cred, object->group), cred_show_uid(t->cred, object->creator),
		    cred_show_gid(t->cred, object->creator_group));
}
