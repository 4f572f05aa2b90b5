// What the rest of the Sentry needs of keyrings. key.h has the theory. Hold no lock.
#pragma once

#include "base/snapshot.h"
#include "sentry/task/task.h"

enum {
	KEYS_MAX = 200,
	KEY_BYTES_MAX = 20000,
	ROOT_KEYS_MAX = 1000000,
	ROOT_KEY_BYTES_MAX = 25000000,
	KEY_COLLECTION_DELAY = 300, // seconds after it has expired or been revoked
	KEY_DESCRIPTION_SIZE = 4096,
	KEY_PAYLOAD_MAX = 32767,
};

// For a new task. Only a thread shares its parent's process keyring.
MUST_USE long keys_inherit(struct task *parent, struct task *child, bool is_thread);
// Keeps only the session keyring.
void keys_exec(struct task *t);
void keys_release(struct task *t);
// At a container's end: drops every key that it pays for.
void keys_forget(const struct account *account);

// /proc/keys and /proc/key-users.
void keys_show(struct task *reader, const struct cred *opener, struct text *out);
void keys_show_users(const struct cred *opener, struct text *out);

// After every task, which is of the kind `tasks`.
MUST_USE long keys_snapshot(struct snapshot *s, const struct snapshot_kind *tasks);
