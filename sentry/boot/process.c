#include "sentry/boot/process.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "base/poller.h"
#include "fs/host/host.h"
#include "fs/vfs/path.h"
#include "sentry/boot/tether.h"
#include "sentry/file/fdtable.h"
#include "sentry/signal/signal.h"
#include "sentry/system/machine.h"
#include "sentry/task/launch.h"

struct tethered_process {
	struct launch_observer observer;
	struct poller_watch tether;
	struct process *process;
};

static void tell_executed(struct launch_observer *observer, long result)
{
	struct tethered_process *p = container_of(observer, struct tethered_process, observer);
	if (result < 0)
		tether_send(p->tether.fd, TETHER_EXECUTED, (int)result);
}

static void tell_exited(struct launch_observer *observer, int wait_status)
{
	struct tethered_process *p = container_of(observer, struct tethered_process, observer);
	tether_send(p->tether.fd, TETHER_EXITED, wait_status);
}

static void pass_signal(struct process *process, const struct tether_message *message)
{
	if (message->value < 1 || message->value > ABI_NSIG)
		return;
	siginfo_t info = siginfo_from_kernel(message->value);
	GUARD(&tasks_lock);
	if (process->zombie)
		return;
	if (message->kind == TETHER_SIGNAL_JOB) {
		signal_send_group_locked(process->group, &info);
		return;
	}
	info.si_code = SI_USER; // from outside its pid namespace, so with no sender
	signal_send_process_locked(process, &info);
}

static void take_messages(struct poller_watch *watch, uint32_t events)
{
	struct tethered_process *p = container_of(watch, struct tethered_process, tether);
	struct tether_message message;
	long result;
	while ((result = tether_receive(watch->fd, &message)) == 0)
		pass_signal(p->process, &message);
	if (result != -EAGAIN)
		_exit(0);
}

static int compare_ids(const void *a, const void *b)
{
	gid_t first = *(const gid_t *)a, second = *(const gid_t *)b;
	return (first > second) - (first < second);
}

static struct cred *cred_of(struct account *account, const struct process_spec *spec)
{
	OWNED(cred) cred = cred_new(account, spec->uid, spec->gid, 0);
	if (!cred)
		return NULL;
	cred->effective = spec->capabilities.effective;
	cred->permitted = spec->capabilities.permitted;
	cred->inheritable = spec->capabilities.inheritable;
	cred->bounding = spec->capabilities.bounding;
	cred->ambient = spec->capabilities.ambient;
	if (spec->group_count) {
		cred->groups = groups_new(account, spec->group_count);
		if (!cred->groups)
			return NULL;
		for (size_t i = 0; i < spec->group_count; i++)
			cred->groups->ids[i] = spec->groups[i];
		qsort(cred->groups->ids, spec->group_count, sizeof(gid_t), compare_ids);
	}
	return MOVE(cred);
}

static long enter_directory(struct container *container, struct fs_context *fs, const char *path)
{
	struct pathname name = { &container->account, container->root, fs, .text = path };
	OWNED_PATH(cwd);
	TRY(path_resolve(&name, WALK_FOLLOW | WALK_DIRECTORY, &cwd));
	fs_context_set_cwd(fs, &cwd);
	return 0;
}

static long import_stdio(const struct launch *launch, const hostfd stdio[STDIO_COUNT])
{
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		OWNED(file) file = NULL;
		TRY(host_file_adopt(launch->account, launch->cred, stdio[fd], &file));
		TRY(fd_install_at(launch->fds, fd, file, false));
	}
	return 0;
}

long tethered_process_start(struct container *container, const struct process_spec *spec,
			    const struct process_ends *ends)
{
	struct account *account = &container->account;
	struct tethered_process *p = NEW(&kernel_account, struct tethered_process);
	OWNED(cred) cred = cred_of(account, spec);
	OWNED(fdtable) fds = fdtable_new(account);
	OWNED(fs_context) fs = fs_context_copy(account, container->fs);
	if (!p || !cred || !fds || !fs)
		return log_failure(-ENOMEM, "cannot start %s", spec->argv[0]);
	p->observer = (struct launch_observer){ tell_executed, tell_exited };
	p->tether = (struct poller_watch){ ends->tether, take_messages };
	fs->umask = spec->umask;
	TRY(log_failure(enter_directory(container, fs, spec->cwd), "cannot enter %s", spec->cwd));

	struct launch launch = {
		.argv = spec->argv,
		.envp = spec->envp,
		.account = account,
		.cred = cred,
		.fds = fds,
		.fs = fs,
		.ns = container->ns,
		.ignored_signals = spec->ignored_signals,
		.no_new_privs = spec->no_new_privs,
		.under_init = spec->under_init,
		.observer = &p->observer,
	};
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		launch.limits[resource] = spec->limits[resource];
	scheduling_init(&launch.scheduling);
	TRY(log_failure(import_stdio(&launch, ends->stdio),
			"cannot pass on stdin, stdout and stderr"));
	TRY(log_failure(process_launch(&launch, &p->process), "cannot start %s", spec->argv[0]));
	TRY(log_failure(poller_add(&p->tether, EPOLLIN), "cannot watch the launcher"));
	return log_failure(process_start(p->process), "cannot start %s", spec->argv[0]);
}
