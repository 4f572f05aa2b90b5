#include "runtime/snapshot/restore.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/snapshot.h"
#include "runtime/snapshot/files.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "sentry/boot/rpc.h"

// Well below the most that the host lets a clock be set to.
#define CLOCK_MAX (INT64_C(1) << 61)

long saved_sandbox_open(const char *flag, const char *path, struct saved_sandbox *out)
{
	char *real;
	TRY(given_path_resolve(flag, path, &real));
	OWNED_FD directory = { (int)TRY(log_failure(
		open_without_symlinks(real, O_RDONLY | O_DIRECTORY), "%s %s", flag, path)) };
	long opened = HOST(openat(directory.raw, SNAPSHOT_STATE_NAME,
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
	OWNED_FD state = { (int)opened };
	if (opened != -ENOENT)
		TRY(log_failure(opened, "%s %s", flag, path));
	struct snapshot_header h;
	if (pread(state.raw, &h, sizeof h, 0) != sizeof h ||
	    memcmp(h.magic, SNAPSHOT_MAGIC, sizeof h.magic) != 0)
		log_error("%s %s: it is not a snapshot", flag, path);
	else if (h.version > SNAPSHOT_VERSION)
		log_error("%s %s: a later version of picket made it", flag, path);
	else if (!h.version || (uint64_t)(h.monotonic | h.raw | h.boottime) >= CLOCK_MAX)
		log_error("%s %s: it is damaged", flag, path);
	else
		*out = (struct saved_sandbox){ real,
					       hostfd_move(&directory),
					       { h.monotonic, h.raw, h.boottime } };
	return directory.raw < 0 ? 0 : -EINVAL;
}

long saved_sandbox_restore(struct saved_sandbox *saved, struct sandbox *sandbox, bool resumes)
{
	OWNED_FD directory = hostfd_move(&saved->directory);
	OWNED_FD null = { (int)TRY(log_failure(HOST(open("/dev/null", O_RDWR | O_CLOEXEC)),
					       "cannot open /dev/null")) };
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		rpc_send_descriptor(sandbox->rpc, RPC_DESCRIPTOR, fd,
				    resumes ? (hostfd){ fd } : null);
	OWNED_FD ours = HOSTFD_NONE;
	OWNED_FD theirs = HOSTFD_NONE;
	TRY(snapshot_socket_pair(&ours, &theirs));
	rpc_send_descriptor(sandbox->rpc, RPC_RESTORE, resumes, theirs);
	hostfd_close(&theirs);
	struct snapshot_files files = { saved->path, directory, .signals = HOSTFD_NONE };
	long result = snapshot_serve(&files, ours);
	if (result == 0)
		snapshot_answer_end(ours, false);
	return result == -EPIPE ? 0 : result;
}
