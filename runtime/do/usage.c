// Trust: the guest chooses its command lines, and a fallen Sentry the whole list.
#include "runtime/do/usage.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/do/caps.h"
#include "runtime/do/memory_sample.h"
#include "sentry/task/task.h"

// Gives the number of threads in all. `take` may be NULL.
static long list(const struct state *state, void (*take)(json_object *all, char *line),
		 json_object *all)
{
	OWNED_FD rpc = HOSTFD_NONE;
	TRY(container_connect(state, &rpc));
	rpc_send(rpc, RPC_LIST, 0);
	rpc_send(rpc, RPC_SYNC, 0);
	long threads = 0;
	struct rpc_message message;
	for (int i = 0;
	     i < TASKS_MAX && rpc_receive(rpc, &message, NULL) == 0 && message.kind == RPC_LISTED;
	     i++) {
		char line[ESCAPED_BYTE_MAX * RPC_TEXT_MAX];
		log_escape(line, message.text);
		threads += MAX(message.value, 0);
		if (take)
			take(all, line);
	}
	return threads;
}

static void print_row(json_object *all, char *line)
{
	puts(line);
}

static void add_row(json_object *all, char *line)
{
	json_object *process = json_object_new_object();
	json_object_array_add(all, process);
	put_integer(process, "pid", strtoll(line, &line, 10));
	put_integer(process, "ppid", strtoll(line, &line, 10));
	put_integer(process, "uid", strtoll(line, &line, 10));
	line += strspn(line, " ");
	put_string(process, "state", strsep(&line, " "));
	line = line ?: "";
	put_member(process, "cpu_seconds", new_decimal(strtod(line, &line)));
	put_string(process, "command", line + (*line == ' '));
}

long usage_list_processes(const struct state *state, bool as_json)
{
	if (state_status(state) == STATUS_PAUSED) {
		log_error("cannot list the processes of %s: it is paused", state->id);
		return -EAGAIN;
	}
	json_object *all = json_object_new_array();
	if (!as_json)
		printf("%7s %7s %10s S %9s COMMAND\n", "PID", "PPID", "UID", "CPU");
	TRY(list(state, as_json ? add_row : print_row, all));
	if (as_json)
		puts(json_readable(all));
	return 0;
}

static void describe_cpu(const struct state *state, json_object *usage)
{
	int64_t user_ns = 0, system_ns = 0;
	host_process_add_cpu(state->gofer.pid, &user_ns, &system_ns);
	host_process_add_cpu(state->sentry.pid, &user_ns, &system_ns);
	SCRATCH pid_t *stubs = host_list_children(state->sentry.pid);
	for (const pid_t *at = stubs; at && *at; at++)
		host_process_add_cpu(*at, &user_ns, &system_ns);
	put_integer(usage, "total", user_ns + system_ns);
	put_integer(usage, "user", user_ns);
	put_integer(usage, "kernel", system_ns);
}

long usage_describe(const struct state *state, json_object *data)
{
	const char *obstacle = memory_sample_obstacle();
	if (obstacle) {
		log_error("cannot measure %s: %s", state->id, obstacle);
		return -ENOTSUP;
	}
	struct caps caps = caps_read(field_at(state_config(state), "limits"));
	describe_cpu(state, put_object(put_object(data, "cpu"), "usage"));
	json_object *memory = put_object(put_object(data, "memory"), "usage");
	put_integer(memory, "usage", memory_sample_processes(state->sentry.pid, 0).held);
	if (caps.memory)
		put_integer(memory, "limit", caps.memory);
	json_object *pids = put_object(data, "pids");
	if (state_status(state) == STATUS_RUNNING) // but for the idle pid 1, as --pids counts
		put_integer(pids, "current", MAX(TRY(list(state, NULL, NULL)) - 1, 0L));
	put_integer(pids, "limit", caps.tasks ?: DEFAULT_TASKS);
	return 0;
}
