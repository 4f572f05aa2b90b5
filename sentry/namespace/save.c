#include "sentry/namespace/save.h"

#include "fs/vfs/snapshot.h"
#include "net/unix/unix.h"
#include "sentry/namespace/cgroup.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/namespace/uts.h"
#include "sentry/task/save.h"

static long code_uts_ns(struct snapshot *s, void **object, void *context)
{
	struct uts_ns *ns = *object;
	struct user_ns *owner = ns ? ns->owner : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	return (*object = ns ?: uts_ns_new(s->account, owner, NULL)) ? 0 : -ENOMEM;
}

static long finish_uts_ns(struct snapshot *s, void *object)
{
	struct uts_ns *ns = object;
	GUARD(&ns->lock);
	for (int field = 0; field < UTS_FIELDS; field++)
		TRY(snapshot_bytes(s, ns->names[field].text, UTS_NAME_MAX));
	return 0;
}

DEFINE_SNAPSHOT_KIND(uts_ns, .code = code_uts_ns, .finish = finish_uts_ns);

static long code_cgroup_ns(struct snapshot *s, void **object, void *context)
{
	struct cgroup_ns *ns = *object;
	struct user_ns *owner = ns ? ns->owner : NULL;
	struct inode *dir = ns ? ns->dir : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	TRY(snapshot_inode(s, &dir));
	TRY(SNAP_CHECK(s, cgroup_of_inode(dir)));
	return (*object = ns ?: cgroup_ns_new(s->account, owner, dir)) ? 0 : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(cgroup_ns, .code = code_cgroup_ns);

static long code_namespaces(struct snapshot *s, void **object, void *context)
{
	const struct namespaces *saved = *object;
	struct namespaces ns = { .mount = saved ? saved->mount : NULL,
				 .uts = saved ? saved->uts : NULL,
				 .ipc = saved ? saved->ipc : NULL,
				 .net = saved ? saved->net : NULL,
				 .pid_for_children = saved ? saved->pid_for_children : NULL,
				 .cgroup = saved ? saved->cgroup : s->first_cgroups };
	TRY(snapshot_object(s, &mount_ns_kind, &ns.mount, NULL));
	TRY(snapshot_object(s, &uts_ns_kind, &ns.uts, NULL));
	TRY(snapshot_object(s, &ipc_ns_kind, &ns.ipc, NULL));
	TRY(snapshot_object(s, &net_ns_kind, &ns.net, NULL));
	TRY(snapshot_object(s, &pid_ns_kind, &ns.pid_for_children, NULL));
	if (s->version >= 2)
		TRY(snapshot_object(s, &cgroup_ns_kind, &ns.cgroup, NULL));
	return (*object = *object ?: namespaces_copy(s->account, &ns)) ? 0 : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(namespaces, .code = code_namespaces);

long snapshot_give_namespaces(struct snapshot *s, struct namespaces *ns)
{
	unix_collect_garbage(); // what no descriptor leads to would have no owner in a copy
	TRY(snapshot_give(s, &mount_ns_kind, ns->mount));
	TRY(snapshot_give(s, &uts_ns_kind, ns->uts));
	TRY(snapshot_give(s, &ipc_ns_kind, ns->ipc));
	TRY(snapshot_give(s, &net_ns_kind, ns->net));
	return snapshot_give(s, &pid_ns_kind, ns->pid_for_children);
}
