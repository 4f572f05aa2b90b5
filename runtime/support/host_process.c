#include "runtime/support/host_process.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/support/host_path.h"

enum { STAT_PARENT = 4, STAT_START_TIME = 22 };

// A field of /proc/PID/stat, or -1 if the process has gone.
static int64_t stat_field(pid_t pid, int wanted)
{
	char text[1024];
	read_small_file(text, sizeof text, "/proc/%d/stat", pid);
	const char *at = strrchr(text, ')');
	for (int field = 2; at && field < wanted; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoll(at, NULL, 10) : -1;
}

struct host_process host_process_of(pid_t pid)
{
	int64_t started = stat_field(pid, STAT_START_TIME);
	return started < 0 ? (struct host_process){ 0 } : (struct host_process){ pid, started };
}

hostfd host_child_open(pid_t parent, pid_t pid)
{
	OWNED_FD pidfd = { pidfd_open(pid, 0) };
	return stat_field(pid, STAT_PARENT) == parent ? hostfd_move(&pidfd) : HOSTFD_NONE;
}

hostfd host_process_open(struct host_process process)
{
	OWNED_FD pidfd = { process.pid ? pidfd_open(process.pid, 0) : -1 };
	bool runs = pidfd.raw >= 0 && host_process_of(process.pid).started == process.started &&
		    !pidfd_wait(pidfd, 0);
	return runs ? hostfd_move(&pidfd) : HOSTFD_NONE;
}

bool pidfd_wait(hostfd pidfd, int milliseconds)
{
	return poll(&(struct pollfd){ pidfd.raw, POLLIN }, 1, milliseconds) > 0;
}

FILE *host_children_open(pid_t pid)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, pid);
	return fopen(path, "re");
}

int exit_status_of(int wait_status)
{
	return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
				      : EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

bool is_rootless(void)
{
	return access("/run", W_OK) < 0;
}
