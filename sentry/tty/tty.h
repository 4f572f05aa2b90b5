// Terminals, as the rest of the Sentry sees them.
//
// process.terminal is weak: a terminal clears it, under tasks_lock, before it goes. So fork copies
// it as the child joins its session, and setsid clears it.
#pragma once

#include "base/snapshot.h"
#include "fs/vfs/path.h"
#include "sentry/task/task.h"

struct tty;

// Takes uid, gid, mode, ptmxmode, max and newinstance. Every mount is a new instance.
MUST_USE long devpts_make(const struct mount_request *request, struct inode **root);

// By a process's last thread. If it led a session, the foreground job gets SIGHUP.
void terminal_exit_locked(struct process *process);

// For /proc: 0 and NULL if the process has no controlling terminal.
dev_t terminal_device_locked(const struct process *process);
struct pid *terminal_foreground_locked(const struct process *process);

// Two files and two inodes.
extern const struct snapshot_kind tty_file_kind, pty_master_kind, devpts_root_kind,
	devpts_node_kind;
// What the guest made of s->terminal, which a load may lack.
MUST_USE long host_terminal_snapshot(struct snapshot *s);
// Its controlling terminal, once every process has been listed.
MUST_USE long terminal_snapshot(struct snapshot *s, struct process *process);
