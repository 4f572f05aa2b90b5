#include "sentry/boot/snapshot.h"

#include <signal.h>

#include "base/log.h"
#include "fs/host/host.h"
#include "sentry/boot/handlers.h"
#include "sentry/boot/host_terminal.h"
#include "sentry/fd/fdtable.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/snapshot/snapshot.h"
#include "sentry/task/freeze.h"

static struct sandbox_parts parts_of(struct container *container, struct namespaces *ns)
{
	return (struct sandbox_parts){ &container->account,	 &container->cgroup,
				       container->fork_server,	 syscall_handlers,
				       container->root->user_ns, ns };
}

long container_save(struct container *container, hostfd socket)
{
	OWNED(launched) init = container_init(container);
	OWNED(namespaces) ns = init ? container_namespaces(container) : NULL;
	if (!ns)
		return log_failure(-ESRCH, "container not running");
	if (container->is_in_pod) {
		log_error("cannot save a container of a pod");
		return -ENOTSUP;
	}
	struct sandbox_parts parts = parts_of(container, ns);
	parts.main = init->is_idle ? NULL : init->process;
	parts.terminal = init->terminal;
	if (TRY(sandbox_save(&parts, socket))) {
		launched_signal(init, RPC_SIGNAL_ALL, SIGKILL);
		tasks_thaw();
	}
	return 0;
}

static long check_restored(const struct sandbox_parts *parts, bool resumes)
{
	if (resumes && (!parts->main || parts->main->zombie || parts->main->leader->is_idle))
		log_error("the snapshot has no command to go on with; give one");
	else if (!resumes && !parts->ns->pid_for_children->init->leader->is_idle)
		log_error("the snapshot is of a container; use picket restore");
	else
		return 0;
	return -EINVAL;
}

struct restoration {
	struct sandbox_parts parts;
	struct container *container;
	struct host_file *rpc;
};

static long adopt_terminal(struct sandbox_parts *parts)
{
	const struct restoration *r = container_of(parts, struct restoration, parts);
	OWNED(fdtable) fds = fdtable_new(parts->account);
	if (!fds)
		return -ENOMEM;
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		TRY(parts->stdio[fd] ? fd_install_at(fds, fd, parts->stdio[fd], false) : 0);
	struct pathname context = { parts->account, r->container->root, r->container->fs };
	TRY(host_terminal_adopt(&context, fds, r->rpc, &parts->terminal));
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		file_putp(&parts->stdio[fd]);
		parts->stdio[fd] = fd_get(fds, fd);
	}
	return 0;
}

long container_restore(struct container *container, hostfd socket, hostfd stdio[STDIO_COUNT],
		       struct host_file *rpc, struct launched **out)
{
	OWNED(namespaces) ns = container ? container_namespaces(container) : NULL;
	if (!ns || ns->pid_for_children->init)
		return log_failure(-EPROTO, "cannot restore the snapshot");
	struct restoration r = { parts_of(container, ns), container, rpc };
	struct sandbox_parts *parts = &r.parts;
	parts->adopt_terminal = out ? adopt_terminal : NULL;
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		if (stdio[fd].raw < 0)
			continue;
		TRY(log_failure(host_file_adopt(parts->account, container->root,
						hostfd_move(&stdio[fd]), &parts->stdio[fd]),
				"cannot pass on descriptor %d", fd));
		host_file_set_number(parts->stdio[fd], fd);
	}
	TRY(sandbox_restore(parts, socket));
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		file_putp(&parts->stdio[fd]);
	container->is_restored = true;
	TRY(check_restored(parts, out));
	return out ? launched_adopt(container, parts->main, parts->terminal, rpc, out) : 0;
}
