#include "runtime/host_process.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>

#include "runtime/host_path.h"

enum { STAT_START_TIME = 22 };

struct host_process host_process_of(pid_t pid)
{
	char text[1024];
	read_small_file(text, sizeof text, "/proc/%d/stat", pid);
	const char *at = strrchr(text, ')');
	for (int field = 2; at && field < STAT_START_TIME; field++)
		at = strchr(at + 1, ' ');
	return at ? (struct host_process){ pid, strtoll(at, NULL, 10) }
		  : (struct host_process){ 0 };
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
