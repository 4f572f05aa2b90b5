// reboot. Every task is in a pid namespace, so it ends that, and its init seems to die of a signal.
#include <linux/reboot.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/life.h"

long sys_reboot(struct task *t, unsigned magic, unsigned magic2, unsigned command, gaddr argument)
{
	struct pid_ns *ns = task_pid_ns(t);
	if (!cred_capable_in(t->cred, ns->owner, CAP_SYS_BOOT))
		return -EPERM;
	if (magic != LINUX_REBOOT_MAGIC1 ||
	    (magic2 != LINUX_REBOOT_MAGIC2 && magic2 != LINUX_REBOOT_MAGIC2A &&
	     magic2 != LINUX_REBOOT_MAGIC2B && magic2 != LINUX_REBOOT_MAGIC2C))
		return -EINVAL;
	bool restarts = command == LINUX_REBOOT_CMD_RESTART || command == LINUX_REBOOT_CMD_RESTART2;
	if (!restarts && command != LINUX_REBOOT_CMD_POWER_OFF && command != LINUX_REBOOT_CMD_HALT)
		return -EINVAL;
	GUARD(&tasks_lock);
	if (ns->init && ns->init->leader->is_idle) // the sandbox is its owner's to end
		return -EPERM;
	if (ns->init)
		process_kill_locked(ns->init, restarts ? SIGHUP : SIGINT);
	task_leave_locked(t, 0);
	return 0;
}
