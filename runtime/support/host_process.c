#include "runtime/support/host_process.h"

#include <dirent.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "runtime/support/host_path.h"

enum { STAT_PARENT = 4, STAT_USER = 14, STAT_SYSTEM, STAT_REAPED_USER, STAT_REAPED_SYSTEM };
enum { STAT_START_TIME = 22, STAT_SIZE = 1024 };

// A field of /proc/PID/stat, or -1 if the text is empty.
static int64_t field_in(const char *text, int wanted)
{
	const char *at = strrchr(text, ')');
	for (int field = 2; at && field < wanted; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoll(at, NULL, 10) : -1;
}

static int64_t stat_field(pid_t pid, int wanted)
{
	char text[STAT_SIZE];
	read_small_file(text, sizeof text, "/proc/%d/stat", pid);
	return field_in(text, wanted);
}

char host_process_state(pid_t pid)
{
	char text[STAT_SIZE];
	read_small_file(text, sizeof text, "/proc/%d/stat", pid);
	const char *at = strrchr(text, ')');
	return (char)(at && at[1] ? at[2] : '\0');
}

int64_t host_process_cpu(pid_t pid)
{
	clockid_t clock;
	return pid && clock_getcpuclockid(pid, &clock) == 0 ? clock_read(clock) : 0;
}

void host_process_add_cpu(pid_t pid, int64_t *user_ns, int64_t *system_ns)
{
	char text[STAT_SIZE];
	if (read_small_file(text, sizeof text, "/proc/%d/stat", pid) <= 0)
		return;
	int64_t tick = SECOND / sysconf(_SC_CLK_TCK);
	*user_ns += tick * (field_in(text, STAT_USER) + field_in(text, STAT_REAPED_USER));
	*system_ns += tick * (field_in(text, STAT_SYSTEM) + field_in(text, STAT_REAPED_SYSTEM));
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

static pid_t *list_of(struct text *pids)
{
	text_append(pids, &(pid_t){ 0 }, sizeof(pid_t));
	return pids->failed ? NULL : mem_dup(&kernel_account, pids->data, pids->len);
}

static void add_pid(struct text *pids, const char *word)
{
	pid_t pid = (pid_t)strtol(word, NULL, 10);
	if (pid)
		text_append(pids, &pid, sizeof pid);
}

pid_t *host_list_children(pid_t pid)
{
	FILE *children = host_children_open(pid);
	if (!children)
		return NULL;
	TEXT(pids, &kernel_account);
	for (char word[16]; fscanf(children, "%15s", word) == 1;)
		add_pid(&pids, word);
	fclose(children);
	return list_of(&pids);
}

pid_t *host_list_threads(pid_t pid)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/task", pid);
	DIR *listing = opendir(path);
	if (!listing)
		return NULL;
	TEXT(pids, &kernel_account);
	for (const struct dirent *entry; (entry = readdir(listing));)
		add_pid(&pids, entry->d_name);
	closedir(listing);
	return list_of(&pids);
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
