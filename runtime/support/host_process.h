// Watching processes of the host.
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/host.h"

// A pid with its start time, which together never name another process. Zeroed, it names none.
struct host_process {
	pid_t pid;
	int64_t started;
};
struct host_process host_process_of(pid_t pid);
// A pidfd, or HOSTFD_NONE if it has exited.
hostfd host_process_open(struct host_process process);

// The same for a pid that was read from the list of `parent`'s children, and may be stale.
hostfd host_child_open(pid_t parent, pid_t pid);

// Its letter in /proc/PID/stat, such as R or T, or 0 if it has gone.
char host_process_state(pid_t pid);
// The CPU time that its own threads have used, or 0 for the pid 0.
int64_t host_process_cpu(pid_t pid);
// The CPU time that it and its reaped children have used.
void host_process_add_cpu(pid_t pid, int64_t *user_ns, int64_t *system_ns);

// Waits for the process to exit; -1 is for ever.
bool pidfd_wait(hostfd pidfd, int milliseconds);
// The pids of its first thread's children, with spaces between. NULL if /proc does not list them.
FILE *host_children_open(pid_t pid);
// Those, or the ids of its threads, and then 0. Give the list to mem_free. NULL as above.
pid_t *host_list_children(pid_t pid);
pid_t *host_list_threads(pid_t pid);
// As a shell has it: EXIT_SIGNAL_BASE + n for signal n.
enum { EXIT_SIGNAL_BASE = 128 };
int exit_status_of(int wait_status);

// Rootless engines run us as root of a user namespace, so our id does not tell.
bool is_rootless(void);
