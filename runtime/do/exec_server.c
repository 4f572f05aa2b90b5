#include "runtime/do/exec_server.h"

#include <fcntl.h>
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
// What `exec` allocates lasts until the process ends, so a server ends after so much.
enum { ALLOWANCE = 4 << 20, REQUEST_COST = 16 << 10 };

static struct {
	hostfd socket, link; // the second is none between requests
	const struct outcome *outcome;
	size_t spent;
	bool is_changed; // by the request, in a way that the next one would notice
} server;

static void tell(json_object *what)
{
	char *line;
	const char *text = json_object_to_json_string_ext(what, JSON_C_TO_STRING_PLAIN);
	int len = asprintf(&line, "%s\n", text);
	if (len > 0) {
		send(server.link.raw, line, (size_t)len, MSG_NOSIGNAL);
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

static void tell_end(int status, bool takes_more)
{
	struct outcome outcome = { .reason = "picket_failed" };
	if (server.outcome && server.outcome->reason)
		outcome = *server.outcome;
	outcome.status = status;
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		close(fd); // so that their readers find the end at once
	json_object *ending = outcome_describe(&outcome);
	put_boolean(ending, "takes_more", takes_more);
	tell(ending);
	hostfd_close(&server.link);
}

static void tell_exit(int status, void *unused)
{
	if (server.link.raw >= 0)
		tell_end(status, false);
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

static long take_request(char ***argv)
{
	int fds[DESCRIPTORS_MAX], count = (int)TRY(receive(server.socket, fds));
	if (!count)
		_exit(0);
	TRY(move_above(&server.socket.raw, count - AT_STDIO));
	for (int i = 0; i < count; i++)
		TRY(move_above(&fds[i], count - AT_STDIO));
	server.link.raw = fds[AT_LINK];
	log_set_sink(tell_notice);
	for (int i = AT_STDIO; i < count; i++) {
		OWNED_FD given = { fds[i] };
		TRY(HOST(dup2(given.raw, i - AT_STDIO)));
	}
	server.is_changed = count > AT_STDIO + STDIO_COUNT;
	// A terminal that no session has yet sends the signals of its keys here.
	if (isatty(STDIN_FILENO))
		server.is_changed |= ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0;
	OWNED_FD file = { fds[AT_WORDS] };
	char **words = words_read("the request", file.raw);
	server.spent += REQUEST_COST + (size_t)lseek(file.raw, 0, SEEK_END);
	size_t word_count = strings_count(words);
	*argv = lasting_array(word_count + 2, sizeof *words);
	**argv = "exec";
	memcpy(*argv + 1, words, word_count * sizeof *words);
	return server.link.raw;
}

long exec_server_begin(hostfd socket, const struct outcome *outcome)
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
		signal(number, SIG_DFL);
	server.socket = socket;
	server.link = HOSTFD_NONE;
	server.outcome = outcome;
	on_exit(tell_exit, NULL);
	return 0;
}

long exec_server_take(char ***argv)
{
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	return log_failure(take_request(argv), "cannot take a request");
}

bool exec_server_goes_on(int status)
{
	sigset_t pending;
	sigpending(&pending);
	if (server.is_changed || server.spent > ALLOWANCE || !sigisemptyset(&pending))
		return false;
	tell_end(status, true);
	return true;
}
