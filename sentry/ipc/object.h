// What System V's three kinds of object have in common: keys, ids, owners and permissions.
//
// Locking: ipc_ns.lock covers every object in the namespace.
#pragma once

#include <sys/ipc.h>

#include "base/text.h"
#include "sentry/ipc/namespace.h"
#include "sentry/task/task.h"

enum { IPC_OBJECTS_MAX = 32768, IPC_MAY_READ = 0444, IPC_MAY_WRITE = 0222, IPC_MAY_EXECUTE = 0111 };

struct ipc_object {
	struct ref ref;				    // its table holds one
	void (*release)(struct ipc_object *object); // frees it
	struct tree_node index_node, key_node;
	int id;
	key_t key;
	uid_t owner, creator;
	gid_t group, creator_group;
	mode_t mode;
	uint64_t units; // see ipc_table
	time_t changed_at;
	struct pid *last_users[2]; // as each kind defines them
	bool removed;
};
// The last reference to a memory segment releases a file, so hold no lock around that one.
DECLARE_REF(ipc_object)

// The first half of semget and its kind. Gives 0 and the object that has the key, or NULL if one is
// to be made.
MUST_USE long ipc_find_key_locked(struct task *t, enum ipc_kind kind, key_t key, int flags,
				  struct ipc_object **out);
// Enters a zeroed object with its `release` and `units` set, and gives its id. After a failure it
// is still the caller's.
MUST_USE long ipc_add_locked(struct task *t, enum ipc_kind kind, key_t key, int flags,
			     struct ipc_object *object);
// The last step of that, for an object whose id and key are free.
void ipc_table_insert_locked(struct ipc_table *table, struct ipc_object *object);
// The table's reference passes to the caller.
void ipc_remove_locked(struct ipc_ns *ns, enum ipc_kind kind, struct ipc_object *object);

// NULL if there is none.
struct ipc_object *ipc_find_locked(struct ipc_ns *ns, enum ipc_kind kind, int id);
// `wanted` is a mask of IPC_MAY_ bits. Gives 0 or -EACCES.
MUST_USE long ipc_permission(const struct task *t, const struct ipc_object *object, int wanted);
// -EINVAL or -EACCES.
MUST_USE long ipc_open_locked(struct task *t, enum ipc_kind kind, int id, int wanted,
			      struct ipc_object **out);
// For IPC_SET and IPC_RMID: -EINVAL or -EPERM.
MUST_USE long ipc_own_locked(struct task *t, enum ipc_kind kind, int id, struct ipc_object **out);

enum ipc_stat { STAT_BY_ID, STAT_BY_INDEX, STAT_ANY_BY_INDEX };
// For IPC_STAT, SEM_STAT, SEM_STAT_ANY and their kind. Gives the syscall's result.
MUST_USE long ipc_stat_locked(struct task *t, enum ipc_kind kind, enum ipc_stat how, int id,
			      struct ipc_perm *perm, struct ipc_object **out);
MUST_USE long ipc_set_owner_locked(struct task *t, struct ipc_object *object,
				   const struct ipc_perm *perm);
// What IPC_INFO gives.
int ipc_highest_index_locked(const struct ipc_table *table);

// Makes *slot the task's process.
void ipc_note_user(struct pid **slot, const struct task *t);
time_t ipc_now(void);

// The columns that every file of /proc/sysvipc has.
void ipc_show_name(const struct ipc_object *object, struct text *out);
void ipc_show_owners(const struct task *t, const struct ipc_object *object, struct text *out);
// Those files.
void sem_show_all(struct task *t, struct text *out);
void msg_show_all(struct task *t, struct text *out);
void shm_show_all(struct task *t, struct text *out);
