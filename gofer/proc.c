// The two things that the Sentry needs from the host's /proc. Each request is for a descriptor that
// it already holds, so it cannot name anything of anyone else's.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "gofer/confine.h"
#include "gofer/target.h"

enum { PROC_TEXT_MAX = 8192, STAT_MINOR_FAULTS = 10, STAT_MAJOR_FAULTS = 12 };

long serve_reopen_memfd(struct exchange *x)
{
	if (!x->request.fd)
		return -EBADF;
	struct statx status;
	TRY(status_at(*x->request.fd, "", &status));
	long flags = TRY(HOST(fcntl(x->request.fd->raw, F_GETFL)));
	if (makedev(status.stx_dev_major, status.stx_dev_minor) != server.memfd_dev ||
	    (flags & (O_ACCMODE | O_PATH)) != O_RDWR)
		return -EBADF;
	x->reply_fd.raw = (int)TRY(
		HOST(openat(AT_FDCWD, link_to(*x->request.fd).path, O_RDONLY | O_CLOEXEC)));
	return 0;
}

static long read_text(const char *path, char text[static PROC_TEXT_MAX])
{
	OWNED_FD fd = { (int)TRY(HOST(openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC))) };
	text[TRY(HOST(read(fd.raw, text, PROC_TEXT_MAX - 1)))] = 0;
	return 0;
}

// `label` begins with a newline, which /proc escapes in any text that a process chooses.
static long number_after(const char *text, const char *label)
{
	const char *found = strstr(text, label);
	return found ? MAX(strtol(found + strlen(label), NULL, 10), 0L) : 0;
}

// Of a pidfd's fdinfo: the process's number in its own pid namespace.
static long innermost_pid(const char *text)
{
	const char *line = strstr(text, "\nNSpid:\t");
	if (!line)
		return 0;
	return number_after(memrchr(line, '\t', 1 + strcspn(line + 1, "\n")), "\t");
}

// The second field is a name in brackets, which may hold anything.
static uint64_t stat_field(const char *text, int wanted)
{
	const char *at = strrchr(text, ')');
	for (int field = 2; at && field < wanted; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoull(at, NULL, 10) : 0;
}

long serve_resident(struct exchange *x)
{
	if (!x->request.fd)
		return -EBADF;
	char path[48], text[PROC_TEXT_MAX];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", x->request.fd->raw);
	TRY(read_text(path, text));
	long pid = server.has_hosts_proc ? number_after(text, "\nPid:") : innermost_pid(text);
	if (!pid)
		return -ESRCH;
	snprintf(path, sizeof path, "/" PROC_OF_STUBS "/%ld/status", pid);
	TRY(read_text(path, text));
	struct gofer_resident figures = {
		.anonymous = (uint64_t)number_after(text, "\nRssAnon:") << 10,
		.file = (uint64_t)number_after(text, "\nRssFile:") << 10,
		.shared = (uint64_t)number_after(text, "\nRssShmem:") << 10,
		.swapped = (uint64_t)number_after(text, "\nVmSwap:") << 10,
		.peak = (uint64_t)number_after(text, "\nVmHWM:") << 10,
		.page_tables = (uint64_t)number_after(text, "\nVmPTE:") << 10,
		.preemptions = (uint64_t)number_after(text, "\nnonvoluntary_ctxt_switches:"),
	};
	if (x->request.flags & GOFER_RESIDENT_FAULTS) {
		snprintf(path, sizeof path, "/" PROC_OF_STUBS "/%ld/stat", pid);
		TRY(read_text(path, text));
		figures.minor_faults = stat_field(text, STAT_MINOR_FAULTS);
		figures.major_faults = stat_field(text, STAT_MAJOR_FAULTS);
	}
	if (x->request.flags & GOFER_RESIDENT_DELAY) {
		snprintf(path, sizeof path, "/" PROC_OF_STUBS "/%ld/schedstat", pid);
		TRY(read_text(path, text));
		figures.run_delay_ns = (uint64_t)number_after(text, " ");
	}
	return put_bytes(&x->reply, &figures, sizeof figures);
}
