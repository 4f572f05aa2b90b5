#include "runtime/do/up.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/pause.h"
#include "runtime/core/request.h"
#include "runtime/do/ask_launcher.h"
#include "runtime/do/callers.h"
#include "runtime/do/do.h"
#include "runtime/do/execution.h"
#include "runtime/do/messages.h"
#include "runtime/flags/settings.h"

// Between the two. The launcher sends its log, to be read, and then RPC_DONE if it is ready.
static hostfd channel;

long up_fork(void)
{
	int ends[2];
	TRY(log_failure(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)),
			"cannot create a socket"));
	signal(SIGCHLD, SIG_DFL);
	pid_t pid = (pid_t)TRY(log_failure(HOST(fork()), "cannot start the sandbox"));
	channel.raw = ends[pid == 0];
	close(ends[pid != 0]);
	if (pid == 0)
		setsid();
	return pid;
}

// Our own are all close-on-exec.
static long close_inherited(void)
{
	DIR *listing = opendir("/proc/self/fd");
	if (!listing)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(listing));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		if (fd >= STDIO_COUNT && fcntl(fd, F_GETFD) == 0)
			close(fd);
	}
	closedir(listing);
	return 0;
}

long up_leave_caller(const struct state *state)
{
	TRY(log_failure(close_inherited(), "cannot close the caller's descriptors"));
	OWNED_FD null = { (int)TRY(open_null()) };
	dup2(null.raw, STDIN_FILENO);
	dup2(null.raw, STDOUT_FILENO);
	TRY(messages_begin(state));
	OWNED_FD log = messages_follow(state, 0).file;
	rpc_send_descriptor(channel, RPC_DESCRIPTOR, 0, log);
	return 0;
}

long up_tell_ready(void)
{
	OWNED_FD command = hostfd_move(&channel);
	if (poll(&(struct pollfd){ command.raw }, 1, 0) > 0)
		return -EPIPE;
	rpc_send(command, RPC_DONE, 0);
	callers_count(hostfd_move(&command));
	return 0;
}

static long await_ready(pid_t launcher)
{
	struct messages messages = { HOSTFD_NONE };
	struct rpc_message message;
	bool is_ready = rpc_receive(channel, &message, &messages.file) == 0 &&
			rpc_receive(channel, &message, NULL) == 0;
	int status = 0;
	if (!is_ready)
		waitpid(launcher, &status, 0);
	messages_print(&messages);
	if (WIFSIGNALED(status))
		log_error("the sandbox was killed by signal %d as it started", WTERMSIG(status));
	return is_ready ? 0 : -ECANCELED;
}

static long take_down(const struct state *state, int grace_milliseconds)
{
	OWNED_FD launcher = host_process_open(state->stand_in);
	pidfd_send_signal(launcher.raw, SIGCONT, NULL, 0);
	sandbox_resume(state->sentry); // the launcher may be waiting to send to it
	struct messages messages = messages_follow(state, 0);
	long status = launcher_ask(state, ASK_END, grace_milliseconds, "");
	if (launcher.raw >= 0)
		pidfd_wait(launcher, -1);
	messages_print(&messages);
	return status;
}

long up_await(pid_t launcher, const struct do_options *options)
{
	TRY(await_ready(launcher));
	if (!*options->first_command && !options->prints_json)
		return 0;
	struct state state;
	TRY(state_find(options->name, false, &state));
	struct process_spec first = options->process;
	first.argv = options->first_command;
	first.under_init = false;
	long status = *first.argv ? execution_start_disowned(&state, &first) : 0;
	if (status) {
		IGNORE(take_down(&state, 0));
		return status;
	}
	if (options->prints_json) {
		json_object *out = json_object_new_object();
		put_string(out, "name", options->name);
		put_member(out, "ports", field_at(state_config(&state), "ports").value);
		put_string(out, "cwd", options->process.cwd);
		puts(json_readable(out));
	}
	return 0;
}

long command_down(int argc, char **argv)
{
	static const struct option flags[] = { { "grace", required_argument, NULL, FLAG_OWN },
					       { 0 } };
	static const struct quantity quantity = { "--grace",
						  "a time of up to 24h, such as 0, 10 or 2m", 0,
						  24 * 3600, time_units };
	int grace = DEFAULT_GRACE_MILLISECONDS;
	while (settings_next_flag(argc, argv, flags, true) != -1)
		grace = (int)(parse_quantity(&quantity, optarg) * 1000);
	if (argc - optind != 1)
		usage_error("down needs the name of one sandbox");
	struct state state;
	TRY(state_find(argv[optind], true, &state)); // which waits for one that is starting
	if (state.config && !state_is_of_do(&state))
		usage_error("%s is a container; end it with picket delete --force", state.id);
	if (state_status(&state) == STATUS_STOPPED) {
		log_warning("%s had been killed, so nothing was saved", state.id);
		return state_remove(&state);
	}
	state_unlock(&state);
	return take_down(&state, grace);
}
