#include "sentry/boot/container.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/timer.h"
#include "fs/changelog/changelog.h"
#include "fs/goferfs/client.h"
#include "fs/vfs/snapshot.h"
#include "net/link/relay.h"
#include "net/namespace.h"
#include "net/unix/unix.h"
#include "sentry/boot/mounts.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/ipc/namespace.h"
#include "sentry/keys/keys.h"
#include "sentry/lifecycle/fork_server.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/namespace/user.h"
#include "sentry/namespace/uts.h"
#include "sentry/proc/proc.h"

static struct mutex retired_lock = MUTEX_INIT(RANK_LEAF);
static struct list retired;

static struct container *take_unused(void)
{
	GUARD(&retired_lock);
	LIST_FOR_EACH(container, &retired, struct container, retired_node) {
		if (container->account.used == 0) {
			list_remove(&retired, &container->retired_node);
			return container;
		}
	}
	return NULL;
}

static void free_unused(void)
{
	for (struct container *container; (container = take_unused());) {
		if (container->gofer)
			gofer_client_free(container->gofer);
		if (container->fork_server)
			fork_server_put(container->fork_server);
		mem_free(container);
	}
}

static void retire(struct container *container)
{
	GUARD(&retired_lock);
	list_append(&retired, &container->retired_node);
}

void container_put(struct container *container)
{
	if (!ref_put(&container->ref))
		return;
	if (container->fork_server)
		fork_server_close(container->fork_server);
	if (container->log) {
		changelog_abandon(container->log);
		changelog_put(MOVE(container->log));
	}
	fs_context_putp(&container->fs);
	namespaces_putp(&container->ns);
	stack_free(&container->layers);
	cgroup_tree_remove(&container->cgroup);
	pid_ns_putp(&container->pids);
	cred_putp(&container->root);
	disk_putp(&container->disk);
	unix_collect_garbage();
	keys_forget(&container->account);
	retire(container);
	free_unused();
}

static long out_of_memory(void)
{
	return log_failure(-ENOMEM, "cannot create the container");
}

struct namespaces *container_namespaces(struct container *container)
{
	GUARD(&container->lock);
	return container->ns ? namespaces_get(container->ns) : NULL;
}

static void share_namespaces(struct namespaces *ns, const struct namespaces *with, unsigned kinds)
{
	if (kinds & CLONE_NEWUTS) {
		uts_ns_put(ns->uts);
		ns->uts = uts_ns_get(with->uts);
	}
	if (kinds & CLONE_NEWIPC) {
		ipc_ns_put(ns->ipc);
		ns->ipc = ipc_ns_get(with->ipc);
	}
}

static long set_sysctls(struct namespaces *ns, char **assignments)
{
	for (; *assignments; assignments++) {
		char *value = *assignments, *name = strsep(&value, "=");
		long result = proc_sysctl_set(ns, name, value ?: "");
		TRY(log_failure(result == -ENOENT ? -ENOTSUP : result, "cannot set the sysctl %s",
				name));
	}
	return 0;
}

static long attach_relay(struct container *container, enum relay_kind kind)
{
	hostfd control;
	TRY(gofer_open_relay(container->gofer, &control));
	container->ns->net->exposes_listeners = kind == RELAY_EXPOSED || kind == RELAY_ON_HOST;
	container->ns->net->is_hosts = kind == RELAY_ON_HOST;
	return (kind != RELAY_BESIDE_HOST ? relay_attach
					  : relay_attach_beside_host)(container->ns->net, control);
}

static void change_limit(int64_t *limit, int64_t change)
{
	if (change)
		*limit = MAX(change, 0);
}

// The host does not know for whom the Sentry holds a pipe or a file, so at the cgroup's limit it
// would kill some other process. The guest must get its errno first, whatever the heap wastes.
static uint64_t share_for_sentry(uint64_t memory)
{
	enum { UNACCOUNTED_BYTES = 6 << 20 };
	return memory - MIN(memory / 2, memory / 8 + UNACCOUNTED_BYTES);
}

void container_change_limits(struct container *container, struct limits changes)
{
	GUARD(&tasks_lock);
	struct limits *limits = &container->cgroup.limits;
	change_limit(&limits->memory, changes.memory);
	change_limit(&limits->tasks, changes.tasks);
	change_limit(&limits->cpu_quota_us, changes.cpu_quota_us);
	change_limit(&limits->cpu_period_us, changes.cpu_period_us);
	container->cgroup.memory_expires = 0;
	WRITE_ONCE(container->account.limit, share_for_sentry(machine_memory_within(*limits)));
}

static void fill_id_map(struct id_map *map, const struct id_map_spec *spec)
{
	memcpy(map->extents, spec->extents, spec->count * sizeof map->extents[0]);
	map->count = (unsigned)spec->count;
}

// The host's ids are those of the first namespace, so files keep their meaning.
static struct user_ns *user_ns_of(struct account *account, const struct container_spec *spec)
{
	if (!spec->uids.count)
		return user_ns_get(user_ns_first());
	struct user_ns *ns = NEW(account, struct user_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	ns->parent = user_ns_get(user_ns_first());
	ns->level = 1;
	fill_id_map(&ns->uids, &spec->uids);
	fill_id_map(&ns->gids, &spec->gids);
	return ns;
}

static struct cred *root_of(struct account *account, struct user_ns *ns)
{
	OWNED(cred)
	root = cred_new(account, id_to_global(&ns->uids, 0), id_to_global(&ns->gids, 0), 0);
	return root ? cred_in_user_ns(account, root, ns) : NULL;
}

static void do_nothing(struct timer *timer)
{
}

static void join_pod(struct container *container, struct container *beside)
{
	container->is_in_pod = beside->is_in_pod = true;
	container->cgroup.throttle.is_on = beside->cgroup.throttle.is_on = true;
	// The filter has no gettid, but a thread's clock is named by its id.
	clockid_t clock;
	pthread_getcpuclockid(pthread_self(), &clock);
	container->first_thread = ~(clock >> 3);
	// The timers' thread serves the whole pod, so it must not be born in a member's cgroup.
	static struct timer starter = { .fire = do_nothing };
	timer_set(&starter, 0);
}

long container_new(const struct container_spec *spec, hostfd gofer, struct container *beside,
		   struct container **out)
{
	OWNED_FD socket = gofer;
	OWNED(namespaces) shared = beside ? container_namespaces(beside) : NULL;
	if (beside && !shared)
		return log_failure(-ESRCH, "the container to share namespaces with has stopped");
	OWNED(container) container = NEW(&kernel_account, struct container);
	if (!container)
		return out_of_memory();
	struct account *account = &container->account;
	ref_init(&container->ref);
	container_change_limits(container, spec->limits);
	mutex_init(&container->lock, RANK_LEAF);
	container->dropped_capabilities = spec->dropped_capabilities;
	container->cgroup.oom_score_adj = spec->oom_score_adj;
	snprintf(container->cgroup.container_id, sizeof container->cgroup.container_id, "%s",
		 spec->id ?: "");
	OWNED(user_ns)
	users = shared && spec->shared_namespaces & CLONE_NEWUSER
			? user_ns_get(beside->root->user_ns)
			: user_ns_of(account, spec);
	if (!users)
		return out_of_memory();
	container->root = root_of(account, users);
	container->pids = shared && spec->shared_namespaces & CLONE_NEWPID
				  ? pid_ns_get(beside->pids)
				  : pid_ns_new(account, NULL, users);
	container->gofer = gofer_client_new(&kernel_account, hostfd_move(&socket));
	OWNED(net_ns)
	net = shared && spec->shared_namespaces & CLONE_NEWNET ? net_ns_get(shared->net)
							       : net_ns_new(account, users, true);
	if (!container->root || !container->pids || !container->gofer || !net)
		return out_of_memory();
	if (spec->has_disk) {
		container->disk = disk_new(account, container->gofer, spec->disk_limit);
		if (!container->disk)
			return out_of_memory();
	}

	OWNED(cgroup_ns) cgroups = NULL;
	if (cgroup_tree_new(account, &container->cgroup, container->root, &cgroups) < 0)
		return out_of_memory();
	OWNED(mount_ns) mounts = NULL;
	TRY(mounts_make_root(container, spec, &mounts));
	container->ns = namespaces_new(account, mounts, net, container->pids, cgroups,
				       spec->host_name, spec->domain_name);
	if (!container->ns)
		return out_of_memory();
	container->cgroup.throttle.gofer = container->gofer;
	if (beside)
		join_pod(container, beside);
	if (shared)
		share_namespaces(container->ns, shared, spec->shared_namespaces);
	TRY(set_sysctls(container->ns, spec->sysctls));
	TRY(mounts_add_all(container, spec));
	if (mount_ns_mark_given(mounts) < 0)
		return out_of_memory();
	if (hints_add(spec->hints, spec->hint_count) < 0)
		return out_of_memory();
	if (spec->relay != RELAY_NONE)
		TRY(log_failure(attach_relay(container, spec->relay),
				"cannot start the network relay"));
	if (beside)
		TRY(log_failure(fork_server_new(&container->fork_server), "cannot start a stub"));
	*out = MOVE(container);
	return 0;
}
