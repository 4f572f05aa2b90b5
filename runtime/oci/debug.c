// debug: where a sandbox waits. What the host knows comes first, since the Sentry may not answer.
//
// Trust: the guest chooses its tasks' names, and a fallen Sentry all that it sends.
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"
#include "sentry/task/task.h"

enum { PATIENCE_SECONDS = 5 };

static void print_host_threads(const char *name, struct host_process process)
{
	OWNED_FD running = host_process_open(process);
	printf("%s, host pid %d%s\n", name, process.pid, running.raw < 0 ? ", has gone" : ":");
	glob_t threads;
	if (running.raw < 0 ||
	    glob(lasting_printf("/proc/%d/task/*", process.pid), 0, NULL, &threads))
		return;
	for (char **path = threads.gl_pathv; *path; path++) {
		char place[128];
		read_small_file(place, sizeof place, "%s/wchan", *path);
		pid_t thread = (pid_t)strtol(basename(*path), NULL, 10);
		printf("%7d %c %s\n", thread, host_process_state(thread) ?: 'X', place);
	}
	globfree(&threads);
}

static long print_tasks(const struct state *state)
{
	OWNED_FD rpc = HOSTFD_NONE;
	TRY(container_connect(state, &rpc));
	const struct timeval patience = { PATIENCE_SECONDS };
	TRY(HOST(setsockopt(rpc.raw, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience)));
	rpc_send(rpc, RPC_LIST_WAITS, 0);
	rpc_send(rpc, RPC_SYNC, 0);
	struct rpc_message message;
	for (int i = 0; i <= TASKS_MAX; i++) {
		if (rpc_receive(rpc, &message, NULL) < 0)
			break;
		if (message.kind != RPC_LISTED)
			return 0;
		char line[ESCAPED_BYTE_MAX * RPC_TEXT_MAX];
		log_escape(line, message.text);
		puts(line);
	}
	return log_failure(-ETIMEDOUT, "%s does not list its tasks", state->id);
}

long command_debug(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), false, &state));
	enum status status = state_status(&state);
	printf("%s is %s\n", state.id, status_names[status]);
	print_host_threads("launcher", state.stand_in);
	print_host_threads("file server", state.gofer);
	print_host_threads("kernel", state.sentry);
	if (status != STATUS_RUNNING && status != STATUS_CREATED)
		return 0;
	puts("tasks:");
	fflush(stdout);
	return print_tasks(&state);
}
