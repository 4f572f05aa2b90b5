#include "runtime/snapshot/files.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/log.h"
#include "base/snapshot_protocol.h"
#include "runtime/support/lasting.h"

enum { BUFFER_SIZE = 256 << 10, SENTRY_PATIENCE_SECONDS = 600 };

struct server {
	const struct snapshot_files *files;
	hostfd socket, slots[SNAPSHOT_SLOTS];
	char *buffer;
};

struct file_name {
	char text[24];
};

static struct file_name name_of(uint64_t number)
{
	struct file_name name = { SNAPSHOT_STATE_NAME };
	if (number != SNAPSHOT_STATE_FILE)
		snprintf(name.text, sizeof name.text, "%016lx", number);
	return name;
}

long snapshot_socket_pair(hostfd *ours, hostfd *theirs)
{
	int ends[2];
	TRY(log_failure(HOST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)),
			"cannot create a socket"));
	// If we are stopped, the sandbox does not stay frozen for ever.
	struct timeval patience = { SENTRY_PATIENCE_SECONDS };
	setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
	setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ 4 * BUFFER_SIZE }, sizeof(int));
	ours->raw = ends[0];
	theirs->raw = ends[1];
	return 0;
}

static long receive(struct server *server, void *bytes, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct pollfd watched[] = { { server->socket.raw, POLLIN },
					    { server->files->signals.raw, POLLIN } };
		if (poll(watched, ARRAY_SIZE(watched), -1) < 0)
			continue;
		if (watched[1].revents)
			return -EINTR;
		ssize_t got = read(server->socket.raw, (char *)bytes + done, len - done);
		if (got <= 0)
			return -EPIPE;
		done += (size_t)got;
	}
	return 0;
}

static void answer(hostfd socket, long result, hostfd passed)
{
	int32_t number = (int32_t)result;
	IGNORE(gofer_send(socket, &(struct iovec){ &number, sizeof number }, 1, passed));
}

void snapshot_answer_end(hostfd socket, bool ends_sandbox)
{
	answer(socket, ends_sandbox, HOSTFD_NONE);
}

static long write_file(struct server *server, hostfd file, uint64_t offset, uint64_t len)
{
	if (!len)
		return HOST(ftruncate(file.raw, (off_t)offset));
	for (size_t step; len; offset += step, len -= step) {
		step = MIN(len, (uint64_t)BUFFER_SIZE);
		TRY(receive(server, server->buffer, step));
		for (size_t done = 0; done < step;)
			done += (size_t)TRY(HOST(pwrite(file.raw, server->buffer + done,
							step - done, (off_t)(offset + done))));
	}
	return 0;
}

static long open_file(const struct snapshot_files *files, uint64_t number, hostfd *out)
{
	struct file_name name = name_of(number);
	// It may be gone, on another filesystem, or have too many links.
	if (files->is_new &&
	    (number == SNAPSHOT_STATE_FILE ||
	     linkat(files->former.raw, name.text, files->directory.raw, name.text, 0) < 0))
		return -ENOENT;
	OWNED_FD file = { (int)TRY(
		HOST(openat(files->directory.raw, name.text,
			    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC))) };
	struct stat status;
	struct statvfs mount;
	TRY(HOST(fstat(file.raw, &status)) ?: HOST(fstatvfs(file.raw, &mount)));
	if (!S_ISREG(status.st_mode))
		return -ENOENT;
	*out = hostfd_move(&file);
	return !(mount.f_flag & ST_NOEXEC);
}

static long obey(struct server *server, const struct snapshot_request *request)
{
	const struct snapshot_files *files = server->files;
	if (request->slot >= SNAPSHOT_SLOTS || (!files->is_new && request->verb != SNAPSHOT_OPEN))
		return -EPROTO;
	hostfd *slot = &server->slots[request->slot];
	OWNED_FD opened = HOSTFD_NONE;
	long result;
	switch (request->verb) {
	case SNAPSHOT_CREATE:
		hostfd_close(slot);
		slot->raw =
			(int)TRY(HOST(openat(files->directory.raw, name_of(request->number).text,
					     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400)));
		return 0;
	case SNAPSHOT_WRITE:
		return write_file(server, *slot, request->number, request->len);
	case SNAPSHOT_REMOVE:
		return HOST(unlinkat(files->directory.raw, name_of(request->number).text, 0));
	case SNAPSHOT_OPEN:
		result = open_file(files, request->number, &opened);
		break;
	default:
		return -EPROTO;
	}
	answer(server->socket, result, opened);
	return 0;
}

long snapshot_serve(const struct snapshot_files *files, hostfd socket)
{
	struct server server = { files,
				 socket,
				 { HOSTFD_NONE, HOSTFD_NONE },
				 files->is_new ? lasting_array(BUFFER_SIZE, 1) : NULL };
	struct snapshot_request request;
	long result;
	while (!(result = receive(&server, &request, sizeof request)) &&
	       request.verb != SNAPSHOT_END && !(result = obey(&server, &request)))
		continue;
	for (size_t i = 0; i < ARRAY_SIZE(server.slots); i++)
		hostfd_close(&server.slots[i]);
	if (result == -EINTR)
		log_error("%s: interrupted", files->path);
	else if (result != -EPIPE)
		log_failure(result, "%s", files->path);
	return result;
}
