#include "sentry/ipc/save.h"

#include <sys/shm.h>

#include "sentry/task/save.h"

long ipc_object_snapshot(struct snapshot *s, struct ipc_ns *ns, enum ipc_kind kind,
			 struct ipc_object *object)
{
	TRY(SNAP(s, object->id, object->key, object->owner, object->creator, object->group,
		 object->creator_group, object->mode, object->changed_at));
	for (size_t i = 0; i < ARRAY_SIZE(object->last_users); i++)
		TRY(snapshot_held_pid(s, &object->last_users[i]));
	if (!s->loading)
		return SNAP_CHECK(s, !object->removed);
	struct ipc_table *table = &ns->tables[kind];
	GUARD(&ns->lock);
	TRY(SNAP_CHECK(
		s, object->id >= 0 && !(object->mode & ~(ACCESSPERMS | SHM_DEST | SHM_LOCKED)) &&
			   !tree_find(&table->by_index, (uint64_t)object->id % IPC_OBJECTS_MAX) &&
			   !tree_find(&table->by_key, (uint32_t)object->key)));
	ipc_table_insert_locked(table, object);
	return 0;
}

static long code_ipc_ns(struct snapshot *s, void **object, void *context)
{
	struct ipc_ns *ns = *object;
	struct user_ns *owner = ns ? ns->owner : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	return (*object = ns ?: ipc_ns_new(s->account, owner)) ? 0 : -ENOMEM;
}

static long code_table(struct snapshot *s, struct ipc_ns *ns, struct ipc_table *table,
		       const struct snapshot_kind *kind)
{
	TRY(SNAP(s, table->next_index, table->sequence));
	TRY(SNAP_CHECK(s, (unsigned)table->next_index <= IPC_OBJECTS_MAX &&
				  (unsigned)table->sequence < INT32_MAX / IPC_OBJECTS_MAX));
	struct tree_node *node = s->loading ? NULL : tree_at_least(&table->by_index, 0);
	for (;; node = node ? tree_next(node) : NULL) {
		struct ipc_object *object = ITEM_OF(node, struct ipc_object, index_node);
		TRY(snapshot_optional(s, kind, &object, ns));
		if (!object)
			return 0;
	}
}

static long finish_ipc_ns(struct snapshot *s, void *object)
{
	struct ipc_ns *ns = object;
	for (int i = 0; TRY(snapshot_flag(s, i < IPC_LIMITS)); i++) {
		TRY(SNAP_CHECK(s, i < IPC_LIMITS) ?: SNAP(s, ns->limits[i]));
		TRY(SNAP_CHECK(s, ns->limits[i] <= INT32_MAX || i == LIMIT_SHMMAX ||
					  i == LIMIT_SHMALL));
	}
	TRY(code_table(s, ns, &ns->tables[IPC_SEMAPHORES], &semaphore_set_kind));
	TRY(code_table(s, ns, &ns->tables[IPC_MESSAGES], &message_queue_kind));
	TRY(code_table(s, ns, &ns->tables[IPC_MEMORY], &segment_kind));
	return mqueues_snapshot(s, ns);
}

DEFINE_SNAPSHOT_KIND(ipc_ns, .code = code_ipc_ns, .finish = finish_ipc_ns);
