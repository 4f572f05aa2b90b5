// UTS namespaces: the host and domain names.
#pragma once

#include "base/cred.h"
#include "base/wait.h"

#define KERNEL_RELEASE "6.12.0-picket"
#define KERNEL_VERSION "#1 SMP picket " PICKET_VERSION

enum { UTS_NAME_MAX = 64 };
enum uts_field { UTS_HOST, UTS_DOMAIN, UTS_FIELDS };

struct uts_name {
	char text[UTS_NAME_MAX + 1]; // padded with NULs
};

struct uts_ns {
	struct ref ref;
	struct user_ns *owner;
	struct mutex lock; // RANK_LEAF; covers the rest
	struct uts_name names[UTS_FIELDS];
};

// For poll on /proc/sys/kernel. As on Linux, all namespaces share these.
extern struct change_count {
	_Atomic uint64_t count;
	struct waitq waiters;
} uts_changes[UTS_FIELDS];

// With the names of `model`, or "(none)" if that is NULL.
struct uts_ns *uts_ns_new(struct account *account, struct user_ns *owner, struct uts_ns *model);
DECLARE_REF(uts_ns)

struct uts_name uts_ns_name(struct uts_ns *ns, enum uts_field field);
// Keeps at most UTS_NAME_MAX bytes.
void uts_ns_set_name(struct uts_ns *ns, enum uts_field field, const char *name, size_t len);
