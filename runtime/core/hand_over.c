// Trust: the state names the process whose binary is run, so both must be the caller's own.
#include "runtime/core/hand_over.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/state.h"
#include "runtime/flags/settings.h"
#include "runtime/support/lasting.h"

static char **command_line;

void hand_over_prepare(int argc, char **argv)
{
	command_line = lasting_array((size_t)argc + 2, sizeof *command_line);
	command_line[0] = argv[0];
	memcpy(command_line + 2, argv + 1, (size_t)MAX(argc - 1, 0) * sizeof *argv);
}

void hand_over_forbid(void)
{
	command_line = NULL;
}

static bool is_callers(const char *path)
{
	struct stat status;
	return stat(path, &status) == 0 && status.st_uid == geteuid();
}

// No descriptor if it is our own, or the container has stopped.
static hostfd open_other_binary(const char *id)
{
	struct host_process stand_in = state_peek(id).stand_in;
	const char *process = lasting_printf("/proc/%d", stand_in.pid);
	OWNED_FD binary = { open(lasting_printf("%s/exe", process), O_PATH | O_CLOEXEC) };
	struct stat ours, theirs;
	if (fstat(binary.raw, &theirs) < 0 || stat("/proc/self/exe", &ours) < 0 ||
	    (ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino) ||
	    !is_callers(state_path(id)) || !is_callers(process))
		return HOSTFD_NONE;
	OWNED_FD running = host_process_open(stand_in); // so the pid was not a stranger's
	return running.raw >= 0 ? hostfd_move(&binary) : HOSTFD_NONE;
}

static long run_again(hostfd binary)
{
	// The settings may by now have a flag that it does not know. Only a new container needs
	// them.
	if (strcmp(settings.command, "create") != 0 && strcmp(settings.command, "run") != 0)
		TRY(HOST(setenv("PICKET_CONFIG", "/dev/null", true)));
	command_line[1] = lasting_printf("--root=%s", state_root());
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (settings.closed_stdio & 1U << fd)
			TRY(HOST(fcntl(fd, F_SETFD, FD_CLOEXEC)));
	return HOST(fexecve(binary.raw, command_line, environ));
}

void hand_over(const char *id)
{
	OWNED_FD binary = open_other_binary(id);
	if (binary.raw < 0)
		return;
	if (command_line)
		log_failure(run_again(binary), "cannot run the picket that started %s", id);
	else
		log_error("%s was started by another binary of picket than this server's", id);
	exit(EXIT_PICKET_FAILED);
}
