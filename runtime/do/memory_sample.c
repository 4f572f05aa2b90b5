#include "runtime/do/memory_sample.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.h"
#include "runtime/support/host_path.h"
#include "runtime/support/host_process.h"
#include "sentry/task/task.h"

enum { PROCESSES_MAX = 2 * TASKS_MAX, KCMP_EQUAL = 0, KCMP_LESS = 1, FILES_MAX = 1 << 20 };
// Less shared memory than this is a stub's own slots, and is not worth reading smaps for.
enum { FEW_SHARED_BYTES = 256 << 10 };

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

// Each guest thread is a host process, so this keeps one stub for each address space.
static size_t list_spaces(pid_t sentry, pid_t out[PROCESSES_MAX], pid_t *template)
{
	size_t count = 0, kept = 0;
	FILE *children = host_children_open(sentry);
	for (char word[16];
	     children && count < PROCESSES_MAX && fscanf(children, "%15s", word) == 1;)
		out[count++] = (pid_t)strtol(word, NULL, 10);
	if (children)
		fclose(children);
	*template = count ? out[0] : 0; // the list starts with the oldest
	qsort(out, count, sizeof out[0], by_space);
	for (size_t i = 0; i < count; i++)
		if (!kept || compare_spaces(out[kept - 1], out[i]) != KCMP_EQUAL)
			out[kept++] = out[i];
	return kept;
}

// The sum of the numbers after some labels. Each label starts with a newline, which /proc escapes
// in any text that a process chooses.
static int64_t sum_of(const char *text, const char *const *labels)
{
	int64_t sum = 0;
	for (const char *found; *labels; labels++)
		if ((found = strstr(text, *labels)))
			sum += strtoll(found + strlen(*labels), NULL, 10);
	return sum;
}

#define SUM_OF(text, ...) sum_of(text, (const char *const[]){ __VA_ARGS__, NULL })
#define KIB_OF(text, ...) (SUM_OF(text, __VA_ARGS__) << 10)

struct memfd {
	ino_t inode;
	int64_t bytes;
};

static int by_inode(const void *a, const void *b)
{
	ino_t x = ((const struct memfd *)a)->inode, y = ((const struct memfd *)b)->inode;
	return (x > y) - (x < y);
}

// Mapped tmpfs files, System V segments and shared mappings are memfds that the Sentry holds, some
// of them twice. Their pages are counted here, whether or not any process has them mapped.
static int64_t held_in_memfds(pid_t sentry)
{
	static struct memfd found[FILES_MAX];
	char path[32], target[sizeof "/memfd:" - 1];
	snprintf(path, sizeof path, "/proc/%d/fd", sentry);
	DIR *listing = opendir(path);
	if (!listing)
		return 0;
	size_t count = 0;
	struct stat status;
	// The link is read first, since a stat of a host file could stall.
	for (const struct dirent *fd; count < FILES_MAX && (fd = readdir(listing));)
		if (readlinkat(dirfd(listing), fd->d_name, target, sizeof target) ==
			    sizeof target &&
		    memcmp(target, "/memfd:", sizeof target) == 0 &&
		    fstatat(dirfd(listing), fd->d_name, &status, 0) == 0)
			found[count++] =
				(struct memfd){ status.st_ino, status.st_blocks * S_BLKSIZE };
	closedir(listing);
	qsort(found, count, sizeof found[0], by_inode);
	int64_t bytes = 0;
	for (size_t i = 0; i < count; i++)
		bytes += i && found[i].inode == found[i - 1].inode ? 0 : found[i].bytes;
	return bytes;
}

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// The process's part of the shared memory for which the Sentry holds no descriptor.
static int64_t share_outside_memfds(pid_t pid)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/smaps", pid);
	FILE *smaps = fopen(path, "re");
	if (!smaps)
		return 0;
	int64_t kib = 0;
	bool counts = false;
	char *line = NULL;
	for (size_t capacity = 0; getline(&line, &capacity, smaps) > 0;) {
		if (counts && strncmp(line, "Pss:", strlen("Pss:")) == 0) {
			kib += strtoll(line + strlen("Pss:"), NULL, 10);
			counts = false;
		}
		counts |= ends_with(line, " /dev/zero (deleted)\n") ||
			  ends_with(line, " /memfd:slots (deleted)\n");
	}
	free(line);
	fclose(smaps);
	return kib << 10;
}

// A page that several processes have is split among them. Leaves out the Sentry's memfds.
static int64_t share_of(pid_t pid)
{
	char status[8192], rollup[2048];
	read_small_file(status, sizeof status, "/proc/%d/status", pid);
	if (read_small_file(rollup, sizeof rollup, "/proc/%d/smaps_rollup", pid) < 0)
		return KIB_OF(status, "\nRssAnon:", "\nVmSwap:", "\nVmPTE:");
	int64_t shared = KIB_OF(rollup, "\nPss_Shmem:");
	return KIB_OF(rollup, "\nPss_Anon:", "\nSwapPss:") + KIB_OF(status, "\nVmPTE:") +
	       (shared > FEW_SHARED_BYTES ? share_outside_memfds(pid) : shared);
}

// Gives the size by which the host's OOM killer would rank it, but for the pages of files.
static int64_t add_roughly(pid_t pid, struct memory_sample *sample)
{
	char status[8192];
	read_small_file(status, sizeof status, "/proc/%d/status", pid);
	int64_t size = KIB_OF(status, "\nRssAnon:", "\nRssShmem:", "\nVmSwap:", "\nVmPTE:");
	sample->held += size;
	sample->cache = MAX(sample->cache, KIB_OF(status, "\nRssFile:"));
	return size;
}

static int largest_first(const void *a, const void *b)
{
	const struct process_size *x = a, *y = b;
	return (x->bytes < y->bytes) - (x->bytes > y->bytes);
}

struct memory_sample memory_sample_processes(pid_t sentry, int64_t exact_above)
{
	static pid_t spaces[PROCESSES_MAX];
	static struct process_size sizes[PROCESSES_MAX];
	pid_t template;
	size_t count = list_spaces(sentry, spaces, &template);
	int64_t in_memfds = held_in_memfds(sentry);
	struct memory_sample sample = { in_memfds, .in_memfds = in_memfds, .processes = sizes };
	add_roughly(sentry, &sample);
	for (size_t i = 0; i < count; i++) {
		int64_t size = add_roughly(spaces[i], &sample);
		if (size && spaces[i] != template)
			sizes[sample.process_count++] = (struct process_size){ spaces[i], size };
	}
	qsort(sizes, sample.process_count, sizeof sizes[0], largest_first);
	sample.is_exact = sample.held > exact_above;
	if (!sample.is_exact)
		return sample;
	// Pages move from the Sentry's heap to memfds, so in this order none is counted twice.
	sample.held = in_memfds + share_of(sentry);
	for (size_t i = 0; i < count; i++)
		sample.held += share_of(spaces[i]);
	return sample;
}

static int64_t read_number(const struct cgroup *cgroup, const char *file)
{
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_MEMORY, file, text);
	return strtoll(text, NULL, 10);
}

static int64_t read_cache(const struct cgroup *cgroup)
{
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_MEMORY, "memory.stat", text);
	return SUM_OF(text, "\nactive_file ", "\ninactive_file ");
}

struct memory_sample memory_sample_cgroup(const struct cgroup *cgroup)
{
	int64_t before = read_cache(cgroup);
	int64_t used =
		read_number(cgroup, cgroup->unified ? "memory.current" : "memory.usage_in_bytes");
	int64_t cache = MAX(before, read_cache(cgroup)); // which may be growing or shrinking
	return (struct memory_sample){ used - cache, true, cache };
}

int64_t memory_high_water(const struct cgroup *cgroup)
{
	return read_number(cgroup, cgroup->unified ? "memory.peak" : "memory.max_usage_in_bytes");
}
