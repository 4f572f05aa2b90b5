// Making and entering user namespaces, and writing their id maps.
#pragma once

#include "base/text.h"
#include "sentry/task/task.h"

// The task's cred as it would be in a new namespace below its own.
MUST_USE long cred_in_new_user_ns(struct task *t, struct cred **out);
// `cred` with every capability, in `ns`.
struct cred *cred_in_user_ns(struct account *account, const struct cred *cred, struct user_ns *ns);

enum id_map_kind { UID_MAP, GID_MAP };

// The text of /proc/PID/uid_map or gid_map.
void id_map_show(struct user_ns *ns, enum id_map_kind kind, const struct cred *opener,
		 struct text *out);
MUST_USE long id_map_write(struct task *t, const struct cred *opener, struct user_ns *ns,
			   enum id_map_kind kind, const char *text);
// For /proc/PID/setgroups.
MUST_USE long user_ns_allow_setgroups(struct user_ns *ns, bool allow);
