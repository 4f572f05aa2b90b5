#include "sentry/mm/stub_files.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/wait.h"

static hostfd launcher = { -1 };

void stub_files_set_socket(hostfd socket)
{
	launcher = socket;
}

long stub_file_open(pid_t stub, enum stub_file which, hostfd *out)
{
	static struct mutex lock = MUTEX_INIT(RANK_GOFER);
	static uint32_t serial; // tells our reply from one that a killed caller left
	OWNED_FD pidfd = { (int)TRY(stub ? HOST(syscall(SYS_pidfd_open, stub, 0)) : -ESRCH) };
	GUARD(&lock);
	struct stub_file_message message = { ++serial, which };
	struct iovec whole = { &message, sizeof message };
	TRY(gofer_send(launcher, &whole, 1, pidfd));
	while (!waiter_current()->killed) {
		OWNED_FD file = HOSTFD_NONE;
		long len = gofer_receive(launcher, &whole, 1, &file);
		if (len == -EAGAIN || len == -EINTR || (len > 0 && message.serial != serial))
			continue;
		TRY(len > 0 ? message.value : len ?: -ENOTCONN);
		*out = hostfd_move(&file);
		return 0;
	}
	return -EINTR;
}
