// IPC namespaces.
//
// Locking: ipc_ns.lock covers the namespace and every System V object in it.
#pragma once

#include "base/cred.h"
#include "base/tree.h"
#include "base/wait.h"

enum ipc_kind { IPC_SEMAPHORES, IPC_MESSAGES, IPC_MEMORY, IPC_KINDS };

// Those that /proc/sys can change.
enum ipc_limit {
	LIMIT_SEMMSL,
	LIMIT_SEMMNS,
	LIMIT_SEMOPM,
	LIMIT_SEMMNI,
	LIMIT_MSGMAX,
	LIMIT_MSGMNB,
	LIMIT_MSGMNI,
	LIMIT_SHMMAX,
	LIMIT_SHMALL,
	LIMIT_SHMMNI,
	LIMIT_MQ_QUEUES,
	LIMIT_MQ_MESSAGES,
	LIMIT_MQ_SIZE,
	LIMIT_MQ_DEFAULT_MESSAGES,
	LIMIT_MQ_DEFAULT_SIZE,
	LIMIT_SHM_RMID_FORCED,
	IPC_LIMITS,
};

struct ipc_table {
	struct tree by_index, by_key;
	size_t count;
	uint64_t units; // semaphores, or pages of memory
	int next_index, sequence;
};

struct ipc_ns {
	struct ref ref;
	struct user_ns *owner;
	_Atomic uint64_t limits[IPC_LIMITS];
	struct mount *_Atomic queues; // of POSIX message queues, from their first use on
	struct mutex lock;	      // RANK_IPC; covers the rest
	struct ipc_table tables[IPC_KINDS];
};
struct ipc_ns *ipc_ns_new(struct account *account, struct user_ns *owner);
// Hold no lock.
DECLARE_REF(ipc_ns)
