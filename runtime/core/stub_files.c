// The gofer is kept from these files, since the right to open them also opens /proc/PID/mem.
//
// Trust: the Sentry may have fallen. It chooses one of a few names, and one of its own children,
//        whose memory it can reach anyway.
#include "runtime/core/stub_files.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cred.h"
#include "base/gofer_protocol.h"
#include "runtime/support/host_path.h"
#include "runtime/support/host_process.h"
#include "sentry/mm/stub_files.h"

// A pagemap shows physical addresses if its opener has that capability.
static long open_without_sys_admin(const char *path, int flags, hostfd *out)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
	TRY(HOST(syscall(SYS_capget, &header, held)));
	struct __user_cap_data_struct fewer[] = { held[0], held[1] };
	fewer[0].effective &= ~(uint32_t)CAP_BIT(CAP_SYS_ADMIN);
	TRY(HOST(syscall(SYS_capset, &header, fewer)));
	long opened = HOST(open(path, flags | O_CLOEXEC));
	out->raw = (int)MAX(opened, -1L);
	return HOST(syscall(SYS_capset, &header, held)) ?: MIN(opened, 0L);
}

static long open_file(pid_t sentry, hostfd pidfd, uint32_t which, hostfd *out)
{
	static const char *const names[STUB_FILES] = {
		[STUB_PAGEMAP] = "pagemap",
		[STUB_SMAPS] = "smaps",
		[STUB_CLEAR_REFS] = "clear_refs",
	};
	char text[512], path[48];
	if (which >= STUB_FILES ||
	    read_small_file(text, sizeof text, "/proc/self/fdinfo/%d", pidfd.raw) <= 0)
		return -EINVAL;
	const char *line = strstr(text, "\nPid:");
	pid_t pid = line ? (pid_t)strtol(line + strlen("\nPid:"), NULL, 10) : 0;
	OWNED_FD stub = pid > 0 && sentry ? host_child_open(sentry, pid) : HOSTFD_NONE;
	if (stub.raw < 0)
		return -ESRCH;
	snprintf(path, sizeof path, "/proc/%d/%s", pid, names[which]);
	TRY(open_without_sys_admin(path, which == STUB_CLEAR_REFS ? O_WRONLY : O_RDONLY, out));
	return pidfd_wait(stub, 0) ? -ESRCH : 0; // for then the pid may be another's
}

void stub_files_serve(struct sandbox *sandbox)
{
	struct stub_file_message message = { 0 };
	struct iovec whole = { &message, sizeof message };
	OWNED_FD pidfd = HOSTFD_NONE;
	OWNED_FD file = HOSTFD_NONE;
	if (gofer_receive(sandbox->stub_files, &whole, 1, &pidfd) == 0) {
		hostfd_close(&sandbox->stub_files);
		return;
	}
	message.value = (int32_t)open_file(sandbox->sentry, pidfd, (uint32_t)message.value, &file);
	IGNORE(gofer_send(sandbox->stub_files, &whole, 1, message.value < 0 ? HOSTFD_NONE : file));
}
