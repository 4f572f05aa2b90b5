#include "sentry/boot/process.h"

#include <sys/wait.h>

#include "base/log.h"
#include "fs/host/host.h"
#include "fs/vfs/path.h"
#include "net/namespace.h"
#include "sentry/boot/handlers.h"
#include "sentry/boot/host_terminal.h"
#include "sentry/boot/link.h"
#include "sentry/fd/fdtable.h"
#include "sentry/machine.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/socket/socket.h"
#include "sentry/system/priority.h"
#include "sentry/task/freeze.h"
#include "sentry/task/life.h"
#include "sentry/task/origin.h"
#include "sentry/task/signal.h"

#define TIME_TO_DIE (2 * SECOND)

void launched_put(struct launched *launched)
{
	if (!ref_put(&launched->ref))
		return;
	if (launched->process)
		process_put(launched->process);
	if (launched->terminal)
		host_terminal_put(launched->terminal);
	host_file_put(launched->rpc);
	container_put(launched->container);
	mem_free(launched);
}

struct launched *container_init(struct container *container)
{
	if (!container)
		return NULL;
	GUARD(&container->lock);
	return container->init ? launched_get(container->init) : NULL;
}

// Others may share its pid namespace.
static void signal_all_locked(struct container *container, const siginfo_t *info)
{
	struct pid_ns *ns = container->pids;
	for (struct pid *pid = pid_from_locked(ns, 1); pid;
	     pid = pid_from_locked(ns, pid_number(pid, ns) + 1))
		if (pid->task && pid->task->process->pid == pid &&
		    pid->task->account == &container->account)
			signal_send_process_locked(pid->task->process, info);
}

static void kill_all(struct container *container)
{
	siginfo_t info = siginfo_from_kernel(SIGKILL);
	GUARD(&tasks_lock);
	signal_all_locked(container, &info);
}

static void kill_origin_locked(struct launched *launched)
{
	TASK_FOR_EACH_LOCKED(task, launched->container->pids)
		if (task->process->origin == launched->process->origin)
			process_kill_locked(task->process, SIGKILL);
}

// pid 1 runs nothing, and never ends.
static bool have_exited(struct container *container, const struct origin *origin)
{
	GUARD(&tasks_lock);
	TASK_FOR_EACH_LOCKED(task, container->pids)
		if (!task->exited && task->process != container->pids->init &&
		    (!origin || task->process->origin == origin))
			return false;
	return true;
}

void container_await_exits(struct container *container, const struct origin *origin,
			   int64_t deadline)
{
	for (int64_t pause = 20 * MICROSECOND;
	     !have_exited(container, origin) && clock_now() < deadline;
	     pause = MIN(2 * pause, 10 * MILLISECOND))
		wait_uninterruptible(deadline_after(pause));
}

static void time_out(struct timer *timer)
{
	struct launched *launched = container_of(timer, struct launched, timeout);
	GUARD(&tasks_lock);
	launched->timed_out = !launched->process->exiting;
	if (launched->timed_out)
		kill_origin_locked(launched);
}

static void finish_origin(struct launched *launched, int wait_status)
{
	const struct origin *origin = launched->process->origin;
	timer_cancel(&launched->timeout);
	bool takes_all, host_killed_one;
	{
		GUARD(&tasks_lock);
		takes_all = launched->timed_out ||
			    (WIFSIGNALED(wait_status) &&
			     launched->signals_passed & SIGBIT(WTERMSIG(wait_status)));
		host_killed_one = origin->host_killed_one;
		if (takes_all)
			kill_origin_locked(launched);
	}
	if (takes_all)
		container_await_exits(launched->container, origin, deadline_after(TIME_TO_DIE));
	if (launched->timed_out)
		rpc_send(launched->rpc->fd, RPC_TIMED_OUT, 0);
	if (host_killed_one)
		rpc_send(launched->rpc->fd, RPC_HOST_KILLED, 0);
}

static void stop_container_if_init(struct launched *launched)
{
	struct container *container = launched->container;
	OWNED(namespaces) ns = NULL;
	OWNED(fs_context) fs = NULL;
	{
		GUARD(&container->lock);
		if (container->init != launched)
			return;
		container->init = NULL;
		SWAP(ns, container->ns);
		SWAP(fs, container->fs);
	}
	kill_all(container);
	container_remove_links(container, ns->net);
}

static struct net_ns *network_if_init(struct launched *launched)
{
	struct container *container = launched->container;
	GUARD(&container->lock);
	return container->init == launched ? net_ns_get(container->ns->net) : NULL;
}

// On Linux the kernel outlives the program, and sends what it wrote last.
static void flush_network_if_init(struct launched *launched, bool was_killed)
{
	OWNED(net_ns) net = network_if_init(launched);
	if (!net)
		return;
	kill_all(launched->container); // whose processes may share its sockets
	launched->hurried = was_killed;
	host_unix_flush(&launched->container->account);
	size_t left = net_ns_flush(net, &launched->hurried);
	if (left && !launched->container->fork_server) // a member's sockets outlast it
		log_warning("dropped %zu bytes that the program sent and its peers did not take",
			    left);
}

static void tell_executed(struct launch_observer *observer, long result)
{
	struct launched *launched = container_of(observer, struct launched, observer);
	if (result < 0 || launched->is_disowned)
		rpc_send(launched->rpc->fd, RPC_EXECUTED, (int)MIN(result, 0L));
}

static void tell_exited(struct launch_observer *observer, int wait_status)
{
	OWNED(launched) launched = container_of(observer, struct launched, observer);
	if (launched->process->origin)
		finish_origin(launched, wait_status);
	flush_network_if_init(launched, WIFSIGNALED(wait_status) || launched->is_idle);
	rpc_send(launched->rpc->fd, RPC_EXITED, wait_status);
	if (launched->terminal)
		host_terminal_unplug(launched->terminal);
	stop_container_if_init(launched);
}

static void end_idle(struct launched *launched, int wait_status)
{
	if (!atomic_exchange(&launched->idle_has_ended, true))
		tell_exited(&launched->observer, wait_status);
}

// One report at a time, so that the guest cannot fill the RPC socket.
static void tell_stopped_locked(struct launch_observer *observer, int signal)
{
	struct launched *launched = container_of(observer, struct launched, observer);
	if (!atomic_exchange(&launched->stop_reported, true))
		rpc_send(launched->rpc->fd, RPC_STOPPED, signal);
}

void launched_set_foreground(struct launched *launched, bool in_foreground)
{
	launched->stop_reported = false;
	if (launched->terminal)
		host_terminal_withhold(launched->terminal, !in_foreground);
}

void launched_signal(struct launched *launched, enum rpc_kind kind, int signal)
{
	if (signal < 1 || signal > ABI_NSIG)
		return;
	if (launched->is_idle)
		kind = RPC_SIGNAL_ALL;
	if (signal == SIGINT || signal == SIGTERM || signal == SIGKILL)
		launched->hurried = true;
	if (kind == RPC_SIGNAL_ALL && signal == SIGKILL) // a task may be waiting to log
		log_set_patience(SECOND);
	if (launched->is_idle && signal == SIGKILL)
		end_idle(launched, SIGKILL);
	{
		GUARD(&tasks_lock);
		launched->signals_passed |= SIGBIT(signal);
		// At once, since a descendant that traces it could hold up its exit.
		if (signal == SIGKILL && launched->process->origin && !launched->process->exiting)
			kill_origin_locked(launched);
	}
	if (kind == RPC_SIGNAL_JOB && launched->terminal &&
	    host_terminal_signal(launched->terminal, signal))
		return;
	struct process *process = launched->process;
	siginfo_t info = siginfo_from_kernel(signal);
	if (kind != RPC_SIGNAL_JOB && !(SIGBIT(signal) & SIGNALS_UNBLOCKABLE))
		info.si_code = SI_USER; // from outside its pid namespace, so with no sender
	GUARD(&tasks_lock);
	if (process->zombie)
		return;
	if (kind == RPC_SIGNAL_ALL)
		signal_all_locked(launched->container, &info);
	else if (kind == RPC_SIGNAL_JOB)
		signal_send_group_locked(process->group, &info);
	else
		signal_send_process_locked(process, &info);
}

static void *end_after_grace(void *argument)
{
	OWNED(launched) launched = argument;
	container_await_exits(launched->container, NULL, launched->grace_ends);
	if (launched->is_idle)
		end_idle(launched, 0);
	else
		launched_signal(launched, RPC_SIGNAL_ALL, SIGKILL);
	return NULL;
}

long launched_end_all(struct launched *launched, int64_t grace)
{
	if (!launched->grace_ends) {
		launched_signal(launched, RPC_SIGNAL_ALL, SIGTERM);
		launched_signal(launched, RPC_SIGNAL_ALL, SIGCONT);
	}
	launched->grace_ends = deadline_after(grace);
	long result = host_thread_start(end_after_grace, launched_get(launched));
	if (result < 0)
		launched_put(launched);
	return log_failure(result, "cannot end the sandbox");
}

long launched_find_program(struct launched *launched, const char *program)
{
	long result = process_find_program(launched->process);
	// Engines choose between 126 and 127 by these words.
	if (result == -ENOENT && !strchr(program, '/'))
		log_error("exec: \"%s\": executable file not found in $PATH", program);
	else if (result == -ENOENT || result == -EACCES)
		log_error("exec: \"%s\": %s", program,
			  result == -ENOENT ? "no such file or directory" : "permission denied");
	else
		log_failure(result, "exec: \"%s\"", program);
	return result;
}

long launched_start(struct launched *launched)
{
	if (atomic_exchange(&launched->started, true)) {
		log_error("cannot start an already running container");
		return -EBUSY;
	}
	if (launched->time_allowed)
		timer_set(&launched->timeout, deadline_after(launched->time_allowed));
	if (atomic_exchange(&launched->container->is_restored, false))
		tasks_thaw();
	return !launched->process->first_program
		       ? 0
		       : log_failure(process_start(launched->process), "cannot start the process");
}

void launched_abandon(struct launched *launched)
{
	if (launched->is_disowned && launched->started)
		return;
	launched_signal(launched, RPC_SIGNAL, SIGKILL);
	if (!launched->started) // only its own thread can end it
		IGNORE(launched_start(launched));
}

static long map_id(const struct id_map *map, uint32_t inside, uint32_t *out)
{
	*out = id_to_global(map, inside);
	if (*out != ID_NONE)
		return 0;
	log_error("process.user has the id %u, which the user namespace does not map", inside);
	return -EINVAL;
}

static const char *name_of(const struct process_spec *spec)
{
	return spec->argv[0] ?: "the sandbox";
}

static long cred_of(struct container *container, const struct process_spec *spec, struct cred **out)
{
	const struct user_ns *ns = container->root->user_ns;
	OWNED(cred) cred = cred_copy(&container->account, container->root);
	if (cred && spec->group_count)
		cred->groups = groups_new(&container->account, spec->group_count);
	if (!cred || (spec->group_count && !cred->groups))
		return log_failure(-ENOMEM, "cannot start %s", name_of(spec));
	TRY(map_id(&ns->uids, spec->uid, &cred->uid));
	TRY(map_id(&ns->gids, spec->gid, &cred->gid));
	cred->euid = cred->suid = cred->fsuid = cred->uid;
	cred->egid = cred->sgid = cred->fsgid = cred->gid;
	uint64_t kept = ~container->dropped_capabilities;
	cred->effective = spec->capabilities.effective & kept;
	cred->permitted = spec->capabilities.permitted & kept;
	cred->inheritable = spec->capabilities.inheritable & kept;
	cred->bounding = spec->capabilities.bounding & kept;
	cred->ambient = spec->capabilities.ambient & kept;
	for (size_t i = 0; i < spec->group_count; i++)
		TRY(map_id(&ns->gids, spec->groups[i], &cred->groups->ids[i]));
	if (spec->group_count)
		groups_sort(cred->groups);
	*out = MOVE(cred);
	return 0;
}

static long enter_directory(struct container *container, struct fs_context *fs, const char *path)
{
	struct pathname name = { &container->account, container->root, fs, .text = path };
	OWNED_PATH(cwd);
	TRY(path_resolve(&name, WALK_FOLLOW | WALK_DIRECTORY, &cwd));
	fs_context_set_cwd(fs, &cwd);
	return 0;
}

static long adopt(struct account *account, struct cred *cred, struct fdtable *fds, int fd,
		  hostfd passed)
{
	OWNED(file) file = NULL;
	TRY(log_failure(host_file_adopt(account, cred, passed, &file),
			"cannot pass on descriptor %d", fd));
	host_file_set_number(file, fd);
	return log_failure(fd_install_at(fds, fd, file, false), "cannot pass on descriptor %d", fd);
}

long launched_preserve(struct launched *launched, int fd, hostfd *passed)
{
	if (!launched || launched->started || fd < STDIO_COUNT)
		return log_failure(-EPROTO, "cannot pass on descriptor %d", fd);
	struct task *t = launched->process->leader;
	return adopt(t->account, t->cred, t->fds, fd, hostfd_move(passed));
}

static long adopt_stdio(struct launched *launched, const struct launch *launch,
			hostfd stdio[STDIO_COUNT])
{
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (stdio[fd].raw >= 0) // else the caller has it closed
			TRY(adopt(launch->account, launch->cred, launch->fds, fd,
				  hostfd_move(&stdio[fd])));
	struct pathname context = { launch->account, launch->cred, launch->fs };
	return log_failure(
		host_terminal_adopt(&context, launch->fds, launched->rpc, &launched->terminal),
		"cannot pass on the terminal");
}

static long enter_container(struct container *container, struct namespaces **ns,
			    struct fs_context **fs)
{
	GUARD(&container->lock);
	if (!container->ns)
		return -ESRCH;
	*ns = namespaces_get(container->ns);
	*fs = fs_context_get(container->fs);
	return 0;
}

long container_act_as(struct container *container, const struct process_spec *spec,
		      struct cred **cred, struct fs_context **fs)
{
	OWNED(namespaces) ns = NULL;
	OWNED(fs_context) at_root = NULL;
	TRY(enter_container(container, &ns, &at_root));
	TRY(cred_of(container, spec, cred));
	if (!(*fs = fs_context_copy(&container->account, at_root)))
		return -ENOMEM;
	(*fs)->umask = spec->umask;
	return enter_directory(container, *fs, spec->cwd);
}

static long launch_process(struct launched *launched, const struct process_spec *spec,
			   hostfd stdio[STDIO_COUNT])
{
	struct container *container = launched->container;
	OWNED(namespaces) ns = NULL;
	OWNED(fs_context) at_root = NULL;
	TRY(log_failure(enter_container(container, &ns, &at_root), "container not running"));
	struct account *account = &container->account;
	OWNED(cred) cred = NULL;
	TRY(cred_of(container, spec, &cred));
	OWNED(fdtable) fds = fdtable_new(account);
	OWNED(fs_context) fs = fs_context_copy(account, at_root);
	OWNED(origin) origin = spec->origin ? origin_new(account, spec->origin) : NULL;
	if (!fds || !fs || (spec->origin && !origin))
		return log_failure(-ENOMEM, "cannot start %s", name_of(spec));
	fs->umask = spec->umask;
	TRY(log_failure(enter_directory(container, fs, spec->cwd), "cannot enter %s", spec->cwd));

	struct launch launch = {
		.program = spec->program,
		.argv = spec->argv,
		.envp = spec->envp,
		.account = account,
		.fork_server = container->fork_server,
		.cgroup = &container->cgroup,
		.handlers = syscall_handlers,
		.cred = cred,
		.fds = fds,
		.fs = fs,
		.ns = ns,
		.ignored_signals = spec->ignored_signals,
		.no_new_privs = spec->no_new_privs,
		.under_init = spec->under_init,
		.origin = origin,
		.observer = &launched->observer,
	};
	memcpy(launch.limits, spec->limits, sizeof launch.limits);
	scheduling_init(&launch.scheduling);
	TRY(adopt_stdio(launched, &launch, stdio));
	long result = process_launch(&launch, &launched->process);
	return log_failure(result, "cannot start %s%s", name_of(spec),
			   result == -EAGAIN && origin ? " within --pids" : "");
}

static struct launched *launched_alloc(struct container *container, struct host_file *rpc)
{
	struct launched *launched = NEW(&kernel_account, struct launched);
	if (!launched)
		return NULL;
	ref_init(&launched->ref);
	launched->container = container_get(container);
	launched->rpc = host_file_get(rpc);
	launched->observer =
		(struct launch_observer){ tell_executed, tell_exited, tell_stopped_locked };
	launched->timeout.fire = time_out;
	return launched;
}

// Takes a reference for its process, and gives another.
static struct launched *launched_publish(struct launched *launched)
{
	struct container *container = launched->container;
	GUARD(&container->lock);
	if (container->ns && !container->init)
		container->init = launched;
	return launched_get(launched);
}

long launched_new(struct container *container, const struct process_spec *spec,
		  hostfd stdio[STDIO_COUNT], struct host_file *rpc, struct launched **out)
{
	OWNED(launched) launched = launched_alloc(container, rpc);
	if (!launched)
		return log_failure(-ENOMEM, "cannot start %s", name_of(spec));
	launched->is_idle = !spec->argv[0];
	launched->time_allowed = spec->origin ? spec->timeout : 0;
	TRY(launch_process(launched, spec, stdio));
	if (launched->terminal)
		host_terminal_control(launched->terminal, launched->process);
	*out = launched_publish(MOVE(launched));
	return 0;
}

long launched_adopt(struct container *container, struct process *process, struct tty *terminal,
		    struct host_file *rpc, struct launched **out)
{
	struct launched *launched = launched_alloc(container, rpc);
	if (!launched)
		return log_failure(-ENOMEM, "cannot restore the snapshot");
	launched->terminal = terminal;
	launched->process = process_get(process);
	process->observer = &launched->observer;
	*out = launched_publish(launched);
	return 0;
}
