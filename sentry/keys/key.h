// Keys and keyrings, as keyrings(7).
//
// A key lives while a task, a user or a keyring refers to it. A task *possesses* what it can find
// by a search from its own three keyrings, which gives it the rights in the top byte of a key's
// permissions. Keys never reach the host.
//
// Trust:   the guest chooses the graph. It has no loop, a search goes NESTING_MAX keyrings deep and
//          enters each at most that often, and freeing does not recurse.
// Locking: keys_lock covers all of it, and task.keyrings.
// Linux:   only the types "keyring", "user" and "logon". No program is called to make a key that is
//          missing, so none is ever under construction.
#pragma once

#include <linux/keyctl.h>

#include "sentry/keys/keys.h"

extern struct mutex keys_lock; // RANK_IPC

// One byte each for the possessor, the owner, the group and others.
enum {
	MAY_VIEW = 1,
	MAY_READ = 2,
	MAY_WRITE = 4,
	MAY_SEARCH = 8,
	MAY_LINK = 16,
	MAY_SETATTR = 32,
	MAY_ALL = 63,
};
#define POSSESSOR(rights) ((uint32_t)(rights) << 24)
#define OWNER(rights) ((uint32_t)(rights) << 16)

enum key_type { KEY_RING, KEY_USER, KEY_LOGON, KEY_TYPES };
extern const char *const key_type_names[KEY_TYPES];

// What a user's keys take.
struct quota {
	struct tree_node node; // by uid
	size_t keys, bytes;
};

struct key {
	struct tree_node node; // by serial number
	int64_t users;
	struct account *account;
	enum key_type type;
	uid_t uid;
	gid_t gid; // ID_NONE if it has none
	uint32_t permissions;
	struct quota *quota;
	int64_t expires; // seconds on CLOCK_REALTIME, or 0
	struct tree_node expiry_node;
	bool is_revoked, is_invalid;
	bool is_negative;   // it stands for one that was asked for in vain
	bool is_restricted; // a keyring that takes no more links
	char *payload;
	size_t payload_len;
	struct list holders; // of link.holder_node
	struct list_node dead_node;

	// Of a keyring.
	struct tree links; // by name, keyrings first
	size_t link_count;
	struct user_ns *ns;	    // where it can be joined by name; a reference
	struct tree_node name_node; // in the tree of those
	struct list_node
		users_node; // in users_rings, which holds it, if it is "_uid.N" or "_uid_ses.N"
	uint64_t visit;	    // the last search that entered it, and how deep
	int visit_depth;

	char description[];
};

struct link {
	struct tree_node node;
	struct list_node holder_node;
	struct key *ring, *key;
};

// A key as a task has come by it. It is borrowed, for as long as the lock is held.
struct found_key {
	struct key *key;
	bool is_possessed;
};

// Declares `item`, and visits the links of a keyring.
#define LINK_FOR_EACH(item, ring) TREE_FOR_EACH(item, &(ring)->links, struct link, node)

// key.c. Everything from here on needs the lock.
extern struct tree all_keys, quotas;
extern struct tree named_rings; // by key_name_hash
extern struct list users_rings;

struct key_spec {
	enum key_type type;
	const char *description;
	uid_t uid;
	gid_t gid;
	uint32_t permissions;
	struct user_ns *ns; // for a keyring
	bool may_overrun;   // its quota
	int32_t serial;	    // 0 for any
};
MUST_USE long key_new(struct account *account, const struct key_spec *spec, struct key **out);
// Both take NULL.
struct key *key_get(struct key *key);
void key_put(struct key *key);
DEFINE_OWNED(key)
struct key *key_by_serial(int32_t serial);
MUST_USE long key_set_payload(struct key *key, const void *payload, size_t len);
MUST_USE long key_set_owner(struct key *key, uid_t uid);
void key_set_expiry(struct key *key, int64_t expires);
void key_revoke(struct key *key);
// Takes it out of every keyring.
void key_invalidate(struct key *key);
// Does so for those that ended long enough ago, and for the users' keyrings of unused namespaces.
void keys_collect(void);
// 0, -ENOKEY, -EKEYREVOKED or -EKEYEXPIRED.
MUST_USE long key_check_state(const struct key *key);
MUST_USE long key_permission(struct found_key found, const struct cred *cred, unsigned rights);
size_t quota_limit(uid_t uid, bool of_bytes);
// These two count a link, and charge or refund it.
MUST_USE long key_add_link(struct key *ring, bool may_overrun);
void key_drop_link(struct key *ring);
int64_t key_time_now(void);

// ring.c
uint64_t key_name_hash(enum key_type type, const char *description);
struct link *ring_find(struct key *ring, enum key_type type, const char *description);
// In place of any key with the same name.
MUST_USE long ring_link(struct key *ring, struct key *key);
// The same with no check but the quota's.
MUST_USE long ring_attach(struct key *ring, struct key *key, bool may_overrun);
void ring_unlink(struct link *link);
void ring_clear(struct key *ring);

struct key_search {
	const struct cred *cred;
	const struct key *key; // this very one, in whatever state; or else one with this name
	enum key_type type;
	const char *description;
	long error; // starts as -ENOKEY, and becomes the reason why a match was passed over
};
// NULL if there is none.
struct key *ring_search(struct found_key ring, struct key_search *search);

// task.c
enum own_ring { THREAD_RING, PROCESS_RING, SESSION_RING, OWN_RINGS };
struct keyrings {
	struct key *rings[OWN_RINGS]; // references, or NULL
	int for_requests;	      // a KEY_REQKEY_DEFL_ value
};
// Made at first use. NULL without memory.
struct keyrings *keyrings_of(struct task *t);

enum { LOOKUP_CREATES = 1 << 8, LOOKUP_ANY_STATE = 1 << 9 };
// By a serial number or a KEY_SPEC_ value. `needs` has MAY_ and LOOKUP_ bits.
MUST_USE long key_lookup(struct task *t, int32_t id, unsigned needs, struct found_key *out);
// Through the task's own keyrings.
struct key *task_search(struct task *t, struct key_search *search);
bool task_possesses(struct task *t, const struct key *key);
// `name` may be NULL. Gives the serial number, or 0 if it is the task's already.
MUST_USE long session_join(struct task *t, const char *name);
MUST_USE long session_give_to_parent(struct task *t);
