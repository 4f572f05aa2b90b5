#include "sentry/boot/observe.h"

#include <stdio.h>

#include "base/journal.h"
#include "base/log.h"
#include "fs/goferfs/goferfs.h"
#include "sentry/layer/layer.h"
#include "sentry/mm/mm.h"
#include "sentry/socket/socket.h"
#include "sentry/syscall/profile.h"
#include "sentry/syscall/table.h"
#include "sentry/system/usage.h"
#include "sentry/task/origin.h"

#define QUIET_PATIENCE (2 * SECOND)

enum { COMMAND_SHOWN = 200 };

static struct overlays watched;

static void note_usage(uint32_t origin, const struct usage *shared)
{
	struct usage usage = usage_when_counted(shared);
	journal_note_in(origin, JOURNAL_USAGE, "%ld %ld %lu", usage.user_ns, usage.system_ns,
			usage.counts.peak_rss);
}

// The command's exit has killed the others, which may still be on their way out.
static void await_quiet(struct container *container)
{
	log_set_patience(SECOND);
	container_await_exits(container, NULL, deadline_after(QUIET_PATIENCE));
}

static long debrief(struct container *container, hostfd archive)
{
	await_quiet(container);
	profile_log();
	note_usage(0, &container->cgroup.exited_usage);
	return overlays_save(&watched, container->root, archive);
}

static long send_count(hostfd rpc, long count)
{
	rpc_send(rpc, RPC_COUNTED, (int)MIN(TRY(count), (long)INT32_MAX));
	return 0;
}

static void read_command(struct mm *mm, char out[COMMAND_SHOWN])
{
	struct mm_layout layout;
	{
		GUARD(&mm->lock);
		layout = mm->layout;
	}
	size_t len = MIN(layout.arg_end - layout.arg_start, (uint64_t)COMMAND_SHOWN - 1);
	len = mm_access(mm, layout.arg_start, out, len, false);
	for (size_t i = 0; i + 1 < len; i++)
		if (!out[i])
			out[i] = ' ';
	out[len] = '\0';
}

// Of the first process from `number` up. Gives its number, or 0 if there is none.
static pid_t send_process(struct pid_ns *ns, pid_t number, hostfd rpc)
{
	char line[64 + COMMAND_SHOWN], command[COMMAND_SHOWN];
	int len, threads;
	OWNED(mm) mm = NULL;
	{
		GUARD(&tasks_lock);
		struct task *task;
		while ((task = task_from_locked(ns, number)) && task != task->process->leader)
			number = pid_number(task->pid, ns) + 1;
		if (!task)
			return 0;
		number = pid_number(task->pid, ns);
		const struct process *parent = task->process->parent;
		struct usage usage = process_usage_locked(task->process);
		len = snprintf(line, sizeof line, "%7d %7d %10u %c %9.2f ", number,
			       parent ? pid_number(parent->pid, ns) : 0, task->cred->euid,
			       task_state_locked(task),
			       (double)(usage.user_ns + usage.system_ns) / SECOND);
		snprintf(command, sizeof command, "[%s]", task->name);
		threads = (int)task->process->thread_count;
		mm = task->mm ? mm_get(task->mm) : NULL;
	}
	if (mm)
		read_command(mm, command);
	snprintf(line + len, sizeof line - (size_t)len, "%s", command);
	rpc_send_text(rpc, RPC_LISTED, threads, line);
	return number;
}

// Of the first task from `number` up. Gives its number, or 0 if there is none. The registers are
// the task's own, and hold still only while it sleeps.
static pid_t send_wait(struct pid_ns *ns, pid_t number, hostfd rpc)
{
	TEXT(line, &kernel_account);
	{
		GUARD(&tasks_lock);
		struct task *task = task_from_locked(ns, number);
		if (!task)
			return 0;
		number = pid_number(task->pid, ns);
		text_printf(&line, "%7d %c %s", number, task_state_locked(task), task->name);
		long nr = READ_ONCE(task->syscall_nr);
		if (!task->exited && task->waiter.asleep && nr >= 0 && nr < SYSCALLS_MAX) {
			struct syscall_arguments given = regs_arguments(&task->regs, false);
			text_printf(&line, " in %s(%#lx, %#lx, %#lx) at", syscalls[nr].name ?: "?",
				    given.of[0], given.of[1], given.of[2]);
			waiter_show_stack(&task->waiter, &line);
		}
	}
	rpc_send_text(rpc, RPC_LISTED, 1, line.failed ? "?" : line.data);
	return number;
}

long observe_origin(const struct origin *origin, enum rpc_kind kind, hostfd *passed)
{
	if (kind == RPC_WATCH)
		TRY(log_failure(journal_start(origin->id, hostfd_move(passed)),
				"cannot keep a journal"));
	else
		note_usage(origin->id, &origin->exited_usage);
	overlays_note(&watched, origin->id, kind == RPC_WATCH ? JOURNAL_BEFORE : JOURNAL_AFTER);
	return 0;
}

long observe_obey(struct container *container, hostfd rpc, const struct rpc_message *message,
		  hostfd *passed)
{
	if (!container || (message->kind == RPC_WATCH && (!container->fs || container->init)))
		return log_failure(-EPROTO, "request %u", message->kind);
	switch (message->kind) {
	case RPC_WATCH:
		TRY(log_failure(journal_start(0, hostfd_move(passed)), "cannot keep a journal"));
		socket_explains_no_network = message->value;
		return overlays_watch(&watched, container->fs);
	case RPC_DEBRIEF:
		return debrief(container, *passed);
	case RPC_COUNT_CHANGES:
		await_quiet(container);
		return send_count(rpc, overlays_count_changes(&watched, message->text));
	case RPC_CHANGES:
		if (!READ_ONCE(container->init))
			await_quiet(container);
		overlays_send_changes(&watched, container->root,
				      (enum changes_request)message->value, *passed);
		return 0;
	case RPC_COUNT_REMOVALS:
		return send_count(rpc, goferfs_removal_count());
	default:
		for (pid_t number = 0;
		     (number = (message->kind == RPC_LIST ? send_process : send_wait)(
			      container->pids, number + 1, rpc));)
			continue;
		return 0;
	}
}
