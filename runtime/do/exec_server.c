#include "runtime/do/exec_server.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/flags/words.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum { VERSION = 1, AT_LINK = 0, AT_WORDS, AT_STDIO, DESCRIPTORS_MAX = AT_STDIO + 32 };

static struct {
	hostfd link, waiting; // the server forks again when the second is closed
	const struct outcome *outcome;
} child;

static void tell(json_object *what)
{
	char *line;
	const char *text = json_object_to_json_string_ext(what, JSON_C_TO_STRING_PLAIN);
	int len = asprintf(&line, "%s\n", text);
	if (len > 0) {
		send(child.link.raw, line, (size_t)len, MSG_NOSIGNAL);
		free(line);
	}
	json_object_put(what);
}

// Apart from the command's stderr, which a library may have to parse.
static void tell_notice(enum log_level level, const char *message)
{
	json_object *notice = json_object_new_object();
	put_string(notice, "notice", message);
	tell(notice);
}

static void tell_end(int status, void *unused)
{
	struct outcome outcome = { .reason = "picket_failed" };
	if (child.outcome && child.outcome->reason)
		outcome = *child.outcome;
	outcome.status = status;
	close(STDERR_FILENO); // so that its reader finds the end at once
	tell(outcome_describe(&outcome));
}

// Gives how many descriptors came, or 0 at the end.
static long receive(hostfd socket, int fds[DESCRIPTORS_MAX])
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
	} control = { 0 };
	uint8_t version = 0;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &version, 1 }, 1, &control, sizeof control
	};
	if (!TRY(HOST(TEMP_FAILURE_RETRY(recvmsg(socket.raw, &message, MSG_CMSG_CLOEXEC)))))
		return 0;
	size_t size =
		control.header.cmsg_type == SCM_RIGHTS ? control.header.cmsg_len - CMSG_LEN(0) : 0;
	memcpy(fds, CMSG_DATA(&control.header), size);
	bool is_whole = !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
	return version == VERSION && is_whole && size >= (AT_STDIO + STDIO_COUNT) * sizeof(int)
		       ? (long)(size / sizeof(int))
		       : -EPROTO;
}

static long move_above(int *fd, int least)
{
	if (*fd >= least)
		return 0;
	OWNED_FD old = { *fd };
	*fd = (int)TRY(HOST(fcntl(old.raw, F_DUPFD_CLOEXEC, least)));
	return 0;
}

static long take_request(hostfd *socket, char ***argv)
{
	int fds[DESCRIPTORS_MAX], count = (int)TRY(receive(*socket, fds));
	if (!count)
		_exit(0);
	hostfd_close(socket);
	TRY(move_above(&child.waiting.raw, count - AT_STDIO));
	for (int i = 0; i < count; i++)
		TRY(move_above(&fds[i], count - AT_STDIO));
	child.link.raw = fds[AT_LINK];
	on_exit(tell_end, NULL);
	log_set_sink(tell_notice);
	for (int i = AT_STDIO; i < count; i++) {
		OWNED_FD given = { fds[i] };
		TRY(HOST(dup2(given.raw, i - AT_STDIO)));
	}
	// A terminal that no session has yet sends the signals of its keys here.
	if (isatty(STDIN_FILENO) && setsid() > 0)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	OWNED_FD file = { fds[AT_WORDS] };
	char **words = words_read("the request", file.raw);
	size_t word_count = strings_count(words);
	*argv = lasting_array(word_count + 2, sizeof *words);
	**argv = "exec";
	memcpy(*argv + 1, words, word_count * sizeof *words);
	return child.link.raw;
}

long exec_server_run(hostfd socket, char ***argv)
{
	int type = 0;
	getsockopt(socket.raw, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type });
	struct sockaddr peer;
	if (type != SOCK_SEQPACKET ||
	    getpeername(socket.raw, &peer, &(socklen_t){ sizeof peer }) < 0)
		return log_failure(-EPROTOTYPE, "--serve needs a connected SOCK_SEQPACKET socket");
	fcntl(socket.raw, F_SETFL, 0);
	setsid(); // the keys of the caller's terminal are for the caller
	for (int number = 1; number < NSIG; number++) // and so is what the caller ignores
		signal(number, number == SIGCHLD ? SIG_IGN : SIG_DFL);
	// Until its caller has gone, and left no request.
	while (poll(&(struct pollfd){ socket.raw, POLLRDHUP }, 1, 0) == 0 ||
	       recv(socket.raw, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) > 0) {
		int ends[2];
		TRY(log_failure(HOST(pipe2(ends, O_CLOEXEC)), "cannot create a pipe"));
		OWNED_FD taken = { ends[0] };
		child.waiting.raw = ends[1];
		if (TRY(log_failure(HOST(fork()), "cannot fork")) == 0) {
			hostfd_close(&taken);
			signal(SIGCHLD, SIG_DFL); // or the command would inherit that
			return log_failure(take_request(&socket, argv), "cannot take a request");
		}
		hostfd_close(&child.waiting);
		IGNORE(read(taken.raw, &(char){ 0 }, 1));
	}
	exit(0);
}

void exec_server_started(const struct outcome *outcome)
{
	child.outcome = outcome;
	hostfd_close(&child.waiting);
}
