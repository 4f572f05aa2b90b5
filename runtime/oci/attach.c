#include "runtime/oci/attach.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/log.h"
#include "runtime/flags/log_file.h"
#include "runtime/support/lasting.h"

void attachment_take_flag(struct attachment *attachment, int flag)
{
	if (flag == 'd')
		attachment->detached = true;
	if (flag == FLAG_CONSOLE_SOCKET)
		attachment->console_socket = optarg;
	if (flag == FLAG_PID_FILE)
		attachment->pid_file = optarg;
	if (flag == FLAG_PRESERVE_FDS) {
		char *end;
		long count = strtol(optarg, &end, 10);
		if (*end || count < 0 || count > INT16_MAX)
			usage_error("--preserve-fds takes a count, not '%s'", optarg);
		attachment->preserved = (int)count;
	}
}

void attachment_check(const struct attachment *attachment, const struct oci_process *process)
{
	for (int fd = STDIO_COUNT; fd < STDIO_COUNT + attachment->preserved; fd++)
		if (fcntl(fd, F_GETFD) != 0) // our own are close-on-exec
			usage_error("--preserve-fds includes descriptor %d, which is not open", fd);
	if (process->terminal && attachment->detached && !attachment->console_socket)
		usage_error("a detached process with a terminal needs --console-socket");
	if (attachment->console_socket && !(process->terminal && attachment->detached))
		usage_error("--console-socket is only for a detached process with a terminal");
}

static long send_master(const char *path, hostfd master)
{
	struct sockaddr_un address = { AF_UNIX };
	if (strlen(path) >= sizeof address.sun_path)
		return -ENAMETOOLONG;
	memcpy(address.sun_path, path, strlen(path));
	OWNED_FD console = { (int)TRY(HOST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0))) };
	TRY(HOST(connect(console.raw, (struct sockaddr *)&address, sizeof address)));
	char name[] = "/dev/ptmx";
	return gofer_send(console, &(struct iovec){ name, strlen(name) }, 1, master);
}

// It becomes the stand-in's controlling terminal, whose signals the stand-in then passes on.
static long open_console(const char *socket_path, const struct winsize *size)
{
	OWNED_FD master = { (int)TRY(HOST(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC))) };
	TRY(HOST(unlockpt(master.raw)));
	TRY(HOST(ioctl(master.raw, TIOCSWINSZ, size)));
	OWNED_FD slave = { (int)TRY(HOST(ioctl(master.raw, TIOCGPTPEER, O_RDWR | O_NOCTTY))) };
	TRY(HOST(ioctl(slave.raw, TIOCSCTTY, 0)));
	TRY(send_master(socket_path, master));
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		TRY(HOST(dup2(slave.raw, fd)));
	return 0;
}

static long become_stand_in(struct attachment *attachment, const struct oci_process *process,
			    const struct state *state)
{
	hostfd kept[] = { attachment->ready, state->directory, log_file_descriptor(),
			  log_file_debug_descriptor() };
	hostfd_close_others(STDIO_COUNT + (unsigned)attachment->preserved, kept, ARRAY_SIZE(kept));
	long copy = HOST(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDIO_COUNT));
	attachment->callers_stderr.raw = (int)TRY(log_failure(copy, "cannot copy stderr"));
	log_file_set_stderr(attachment->callers_stderr);
	if (attachment->detached)
		TRY(log_failure(HOST(setsid()), "cannot start a session"));
	if (attachment->console_socket)
		TRY(log_failure(open_console(attachment->console_socket, &process->console_size),
				"cannot send a terminal to %s", attachment->console_socket));
	return HOST(chdir("/")); // so that the bundle can be unmounted
}

long attachment_fork(struct attachment *attachment, const struct oci_process *process,
		     const struct state *state)
{
	int ends[2];
	TRY(log_failure(HOST(pipe2(ends, O_CLOEXEC)), "cannot create a pipe"));
	signal(SIGCHLD, SIG_DFL);
	pid_t pid = (pid_t)TRY(log_failure(HOST(fork()), "cannot start the stand-in"));
	if (pid == 0) {
		attachment->ready.raw = ends[1];
		if (become_stand_in(attachment, process, state) < 0)
			_exit(EXIT_PICKET_FAILED);
		return 0;
	}
	close(ends[1]);
	OWNED_FD ready = { ends[0] };
	char byte;
	if (read(ready.raw, &byte, 1) == 1)
		return pid;
	int status = 0;
	waitpid(pid, &status, 0);
	if (WIFSIGNALED(status)) // else it has said why
		log_error("the stand-in was killed by signal %d", WTERMSIG(status));
	return -ECANCELED;
}

long attachment_ready(struct attachment *attachment)
{
	log_file_set_stderr((hostfd){ STDERR_FILENO });
	hostfd_close(&attachment->callers_stderr);
	OWNED_FD ready = hostfd_move(&attachment->ready);
	return HOST(write(ready.raw, "", 1)); // fails if the command was killed
}

long attachment_write_pid(const struct attachment *attachment, pid_t stand_in)
{
	const char *path = attachment->pid_file;
	if (!path)
		return 0;
	const char *next = lasting_printf("%s.next", path);
	OWNED_FD fd = { open(next, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644) };
	if (fd.raw >= 0 && dprintf(fd.raw, "%d", stand_in) > 0 && rename(next, path) == 0)
		return 0;
	log_failure(-errno, "cannot write %s", path);
	unlink(next);
	return -ECANCELED;
}

int attachment_wait(const struct attachment *attachment, pid_t stand_in)
{
	for (int fd = 0; fd < attachment->preserved; fd++)
		close(STDIO_COUNT + fd);
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	int status = 0;
	while (waitpid(stand_in, &status, WNOHANG) == 0) {
		siginfo_t info;
		// A terminal's signals reach the stand-in by themselves.
		if (sigwaitinfo(&all, &info) > 0 && info.si_code <= SI_USER)
			kill(stand_in, info.si_signo);
	}
	return exit_status_of(status);
}
