#include "runtime/do/memory_sample.h"

#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.h"
#include "runtime/host_path.h"
#include "runtime/host_process.h"
#include "sentry/task/task.h"

enum { PROCESSES_MAX = 2 * TASKS_MAX, KCMP_EQUAL = 0, KCMP_LESS = 1 };

static long compare_spaces(pid_t a, pid_t b)
{
	return syscall(SYS_kcmp, a, b, KCMP_VM, 0, 0);
}

const char *memory_sample_obstacle(void)
{
	FILE *children = host_children_open(getpid());
	if (!children)
		return "the host's /proc does not list a process's children";
	fclose(children);
	return compare_spaces(getpid(), getpid()) == KCMP_EQUAL ? NULL : "the host refuses kcmp";
}

static int by_space(const void *a, const void *b)
{
	long order = compare_spaces(*(const pid_t *)a, *(const pid_t *)b);
	return order == KCMP_EQUAL ? 0 : order == KCMP_LESS ? -1 : 1;
}

// Each guest thread is a host process, so this keeps one for each address space.
static size_t list_spaces(pid_t sentry, pid_t out[PROCESSES_MAX])
{
	size_t count = 0, kept = 0;
	out[count++] = sentry;
	FILE *children = host_children_open(sentry);
	for (char word[16];
	     children && count < PROCESSES_MAX && fscanf(children, "%15s", word) == 1;)
		out[count++] = (pid_t)strtol(word, NULL, 10);
	if (children)
		fclose(children);
	qsort(out, count, sizeof out[0], by_space);
	for (size_t i = 0; i < count; i++)
		if (!kept || compare_spaces(out[kept - 1], out[i]) != KCMP_EQUAL)
			out[kept++] = out[i];
	return kept;
}

// The sum of some lines of a file in /proc/PID, or -1 if it cannot be read. Each label starts with
// a newline, which /proc escapes in any text that a process chooses.
static int64_t sum_of(pid_t pid, const char *file, const char *const *labels)
{
	char text[8192];
	if (read_small_file(text, sizeof text, "/proc/%d/%s", pid, file) < 0)
		return -1;
	int64_t kib = 0;
	for (const char *found; *labels; labels++)
		if ((found = strstr(text, *labels)))
			kib += strtoll(found + strlen(*labels), NULL, 10);
	return kib << 10;
}

#define SUM_OF(pid, file, ...) sum_of(pid, file, (const char *const[]){ __VA_ARGS__, NULL })

static int64_t held_by(pid_t pid, bool exact)
{
	int64_t share =
		exact ? SUM_OF(pid, "smaps_rollup", "\nPss_Anon:", "\nPss_Shmem:", "\nSwapPss:")
		      : -1;
	if (share >= 0)
		return share + MAX(SUM_OF(pid, "status", "\nVmPTE:"), 0);
	return MAX(SUM_OF(pid, "status", "\nRssAnon:", "\nRssShmem:", "\nVmSwap:", "\nVmPTE:"), 0);
}

int64_t memory_sample(pid_t sentry, int64_t exact_above)
{
	static pid_t spaces[PROCESSES_MAX];
	size_t count = list_spaces(sentry, spaces);
	int64_t rough = 0, exact = 0;
	for (size_t i = 0; i < count; i++)
		rough += held_by(spaces[i], false);
	for (size_t i = 0; i < count && rough > exact_above; i++)
		exact += held_by(spaces[i], true);
	return rough > exact_above ? exact : rough;
}
