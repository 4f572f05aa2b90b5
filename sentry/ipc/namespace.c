#include "sentry/ipc/namespace.h"

#include "fs/vfs/mount.h"
#include "sentry/ipc/object.h"

// Linux's.
static const uint64_t default_limits[IPC_LIMITS] = {
	[LIMIT_SEMMSL] = 32000,
	[LIMIT_SEMMNS] = 1024000000,
	[LIMIT_SEMOPM] = 500,
	[LIMIT_SEMMNI] = 32000,
	[LIMIT_MSGMAX] = 8192,
	[LIMIT_MSGMNB] = 16384,
	[LIMIT_MSGMNI] = 32000,
	[LIMIT_SHMMAX] = UINT64_MAX - (1 << 24),
	[LIMIT_SHMALL] = UINT64_MAX - (1 << 24),
	[LIMIT_SHMMNI] = 4096,
	[LIMIT_MQ_QUEUES] = 256,
	[LIMIT_MQ_MESSAGES] = 10,
	[LIMIT_MQ_SIZE] = 8192,
	[LIMIT_MQ_DEFAULT_MESSAGES] = 10,
	[LIMIT_MQ_DEFAULT_SIZE] = 8192,
};

struct ipc_ns *ipc_ns_new(struct account *account, struct user_ns *owner)
{
	struct ipc_ns *ns = NEW(account, struct ipc_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	mutex_init(&ns->lock, RANK_IPC);
	ns->owner = user_ns_get(owner);
	for (int i = 0; i < IPC_LIMITS; i++)
		ns->limits[i] = default_limits[i];
	return ns;
}

void ipc_ns_put(struct ipc_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	for (int kind = 0; kind < IPC_KINDS; kind++)
		TREE_FOR_EACH(object, &ns->tables[kind].by_index, struct ipc_object, index_node) {
			tree_remove(&ns->tables[kind].by_index, &object->index_node);
			ipc_object_put(object);
		}
	if (ns->queues)
		mount_put(ns->queues);
	user_ns_put(ns->owner);
	mem_free(ns);
}
