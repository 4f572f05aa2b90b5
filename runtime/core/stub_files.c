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
#include "sentry/mm/stub_files.h"

// A pagemap shows physical addresses if its opener has that capability.
static long open_without_sys_admin(hostfd directory, const char *name, int flags, hostfd *out)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
	TRY(HOST(syscall(SYS_capget, &header, held)));
	struct __user_cap_data_struct fewer[] = { held[0], held[1] };
	fewer[0].effective &= ~(uint32_t)CAP_BIT(CAP_SYS_ADMIN);
	TRY(HOST(syscall(SYS_capset, &header, fewer)));
	long opened = HOST(openat(directory.raw, name, flags | O_CLOEXEC));
	out->raw = (int)MAX(opened, -1L);
	return HOST(syscall(SYS_capset, &header, held)) ?: MIN(opened, 0L);
}

// `label` begins with a newline, which /proc escapes in any text that a process chooses.
static long read_pid(hostfd directory, const char *name, const char *label)
{
	char text[512];
	OWNED_FD file = { (int)TRY(HOST(openat(directory.raw, name, O_RDONLY | O_CLOEXEC))) };
	text[TRY(HOST(read(file.raw, text, sizeof text - 1)))] = 0;
	const char *line = strstr(text, label);
	long pid = line ? strtol(line + strlen(label), NULL, 10) : 0;
	return pid > 0 ? pid : -ESRCH;
}

static long open_file(const struct sandbox *sandbox, hostfd pidfd, uint32_t which, hostfd *out)
{
	static const char *const names[STUB_FILES] = {
		[STUB_PAGEMAP] = "pagemap",
		[STUB_SMAPS] = "smaps",
		[STUB_CLEAR_REFS] = "clear_refs",
		[STUB_MEM] = "mem",
	};
	if (which >= STUB_FILES || pidfd.raw < 0)
		return -EINVAL;
	char path[32];
	snprintf(path, sizeof path, "self/fdinfo/%d", pidfd.raw);
	snprintf(path, sizeof path, "%ld", TRY(read_pid(sandbox->proc, path, "\nPid:")));
	// The directory stays that process's, even if its pid is used again.
	OWNED_FD stub = { (int)TRY(HOST(openat(sandbox->proc.raw, path, O_PATH | O_CLOEXEC))) };
	if (TRY(read_pid(stub, "status", "\nPPid:")) != sandbox->sentry)
		return -ESRCH;
	return open_without_sys_admin(stub, names[which],
				      which == STUB_CLEAR_REFS ? O_WRONLY : O_RDONLY, out);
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
	message.value = (int32_t)open_file(sandbox, pidfd, (uint32_t)message.value, &file);
	IGNORE(gofer_send(sandbox->stub_files, &whole, 1, message.value < 0 ? HOSTFD_NONE : file));
}
