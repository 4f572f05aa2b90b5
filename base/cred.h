// Credentials and user namespaces. A published cred never changes: a task that wants others
// copies it. Ids are kept as the first user namespace sees them, and mapped at the syscall's edge.
#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include "base/account.h"
#include "base/ref.h"

#define ID_NONE UINT32_MAX
#define ID_OVERFLOW 65534
#define CAP_BIT(capability) (UINT64_C(1) << (capability))
#define CAP_ALL (CAP_BIT(CAP_LAST_CAP + 1) - 1)
#define CAPABILITY_XATTR "security.capability"

enum { ID_MAP_EXTENTS_MAX = 340, USER_NS_DEPTH_MAX = 32 };

struct id_map {
	_Atomic unsigned count; // set once, after the extents
	struct id_extent {
		uint32_t inside, global, len;
	} extents[ID_MAP_EXTENTS_MAX];
};

struct user_ns {
	struct ref ref;
	struct user_ns *parent; // NULL for the first
	int level;
	uid_t owner;
	gid_t group;
	atomic_bool denies_setgroups;
	struct id_map uids, gids;
	int64_t keyring_count; // how many of its references are keyrings'; see sentry/keys
};
DECLARE_REF(user_ns)

// The first namespace, in which every id maps to itself.
struct user_ns *user_ns_first(void);

// Whether two could not stand in one map.
bool id_extents_overlap(const struct id_extent *a, const struct id_extent *b);
// Each gives ID_NONE if the id has no mapping.
uint32_t id_to_global(const struct id_map *map, uint32_t inside);
uint32_t id_to_inside(const struct id_map *map, uint32_t global);
// Whether a global id is user 0 in that namespace or in one around it.
bool is_root_of_an_ancestor(const struct user_ns *ns, uid_t uid);

struct groups {
	struct ref ref;
	size_t count;
	gid_t ids[]; // sorted
};
struct groups *groups_new(struct account *account, size_t count);
void groups_sort(struct groups *groups);
DECLARE_REF(groups)

struct cred {
	struct ref ref;
	struct user_ns *user_ns;
	struct groups *groups; // NULL if none
	uid_t uid, euid, suid, fsuid;
	gid_t gid, egid, sgid, fsgid;
	uint64_t effective, permitted, inheritable, bounding, ambient;
	unsigned securebits;
	struct domain *domain; // Landlock's (domain.h), or NULL
};

// In the first user namespace; `capabilities` are effective, permitted and the bound.
struct cred *cred_new(struct account *account, uid_t uid, gid_t gid, uint64_t capabilities);
// Its values, without the count, which other threads change.
struct cred cred_model(const struct cred *cred);
// The same, as access(2) goes by it.
struct cred cred_model_for_access(const struct cred *cred);
struct cred *cred_copy(struct account *account, const struct cred *cred);
DECLARE_REF(cred)

bool cred_in_group(const struct cred *cred, gid_t gid);
// Linux's ns_capable, capable and capable_wrt_inode_uidgid.
bool cred_capable_in(const struct cred *cred, const struct user_ns *ns, int capability);
bool cred_capable(const struct cred *cred, int capability);
bool cred_capable_over(const struct cred *cred, uid_t owner, gid_t group, int capability);

// An id as the holder of `cred` sees it: ID_OVERFLOW if it has no mapping.
uid_t cred_show_uid(const struct cred *cred, uid_t global);
gid_t cred_show_gid(const struct cred *cred, gid_t global);
