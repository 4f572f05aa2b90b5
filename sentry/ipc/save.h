// IPC namespaces in a snapshot (base/snapshot.h). Only tasks change them, so a save needs no lock.
#pragma once

#include "base/snapshot.h"
#include "sentry/ipc/object.h"

extern const struct snapshot_kind ipc_ns_kind;
// Objects of System V. Their context is their namespace, and its table has their only reference.
extern const struct snapshot_kind semaphore_set_kind, message_queue_kind, segment_kind;
// A file, and two inodes.
extern const struct snapshot_kind attachment_kind, mqueue_kind, mqueue_directory_kind;

// A load enters the object, which has its `release` and `units`, in the table.
MUST_USE long ipc_object_snapshot(struct snapshot *s, struct ipc_ns *ns, enum ipc_kind kind,
				  struct ipc_object *object);
// The directory of its POSIX message queues, if it has one.
MUST_USE long mqueues_snapshot(struct snapshot *s, struct ipc_ns *ns);
