// A host that changes a program's files when the program asks it to. It runs outside picket, whose
// stderr is its socket. So the program has had word of each change, and must see it.

#include <stdio.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { NAME_SIZE = 16 };

struct request {
	char mark; // a NUL, which no message of picket's starts with
	char directory[NAME_SIZE], change[NAME_SIZE], name[NAME_SIZE], other[NAME_SIZE];
};

const char *program_directory;
int host_socket = -1;

long host_ask(const long *arguments)
{
	struct request request = { 0 };
	char *const fields[] = { request.change, request.name, request.other };
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (arguments[i] < PAGE)
			return -EFAULT;
		strncpy(fields[i], (const char *)arguments[i], NAME_SIZE - 1);
	}
	strncpy(request.directory, program_directory, NAME_SIZE - 1);
	uint64_t blocked;
	CALL(rt_sigprocmask, SIG_BLOCK, (long)&(uint64_t){ UINT64_MAX }, (long)&blocked,
	     sizeof blocked);
	long result = CALL(write, host_socket, (long)&request, sizeof request);
	if (result > 0)
		CALL(read, host_socket, (long)&result, sizeof result);
	CALL(rt_sigprocmask, SIG_SETMASK, (long)&blocked, 0, sizeof blocked);
	return result;
}

static long write_to(long directory, const char *name, int flags)
{
	long fd = CALL(openat, directory, (long)name,
		       flags | O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0644);
	long result = fd < 0 ? fd : CALL(write, fd, (long)"from the host", 13);
	close((int)fd);
	return result;
}

static long change(long directory, const struct request *r)
{
	long name = (long)r->name;
	if (!strcmp(r->change, "append") || !strcmp(r->change, "truncate"))
		return write_to(directory, r->name, r->change[0] == 'a' ? O_APPEND : O_TRUNC);
	if (!strcmp(r->change, "replace") && write_to(directory, "new", O_TRUNC) > 0)
		return CALL(renameat, directory, (long)"new", directory, name);
	if (!strcmp(r->change, "rename"))
		return CALL(renameat, directory, name, directory, (long)r->other);
	if (!strcmp(r->change, "unlink"))
		return CALL(unlinkat, directory, name);
	if (!strcmp(r->change, "mkdir"))
		return CALL(mkdirat, directory, name, 0755);
	return fchmodat((int)directory, r->name, 0700, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

int host_serve(char **command)
{
	int ends[2], status;
	CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	pid_t child = fork();
	if (child == 0)
		CHECK(dup2(ends[1], STDERR_FILENO) >= 0 && execv(command[0], command) == 0);
	close(ends[1]);
	close_range(STDIN_FILENO, STDOUT_FILENO, 0);
	for (struct request request; read(ends[0], &request.mark, 1) == 1;) {
		if (request.mark) {
			CHECK(write(STDERR_FILENO, &request.mark, 1) == 1);
			continue;
		}
		CHECK(recv(ends[0], request.directory, sizeof request - 1, MSG_WAITALL) > 0);
		int directory = open(request.directory, O_PATH | O_DIRECTORY | O_NOFOLLOW);
		long result = change(directory, &request);
		close(directory);
		send(ends[0], &result, sizeof result, MSG_NOSIGNAL);
	}
	CHECK(waitpid(child, &status, 0) == child);
	return status != 0;
}
