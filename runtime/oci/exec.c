// exec: one more process in a container, or in a sandbox of `up` or `do`, where
// runtime/do/execution.h takes over once the flags are read.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/core/hand_over.h"
#include "runtime/core/request.h"
#include "runtime/do/exec_server.h"
#include "runtime/do/execution.h"
#include "runtime/do/options.h"
#include "runtime/flags/accounts.h"
#include "runtime/flags/words.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/inside.h"
#include "runtime/oci/seccomp.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum {
	FLAG_CWD = FLAG_AFTER_ATTACHMENT,
	FLAG_NO_NEW_PRIVS,
	FLAG_LABEL,
	FLAG_TIMEOUT,
	FLAG_REPORT,
	FLAG_ENV_FD,
	FLAG_SERVE
};

static const struct option flags[] = {
	ATTACHMENT_FLAGS,
	{ "process", required_argument, NULL, 'p' },
	{ "tty", no_argument, NULL, 't' },
	{ "env", required_argument, NULL, 'e' },
	{ "user", required_argument, NULL, 'u' },
	{ "additional-gids", required_argument, NULL, 'g' },
	{ "cap", required_argument, NULL, 'c' },
	{ "cwd", required_argument, NULL, FLAG_CWD },
	{ "no-new-privs", no_argument, NULL, FLAG_NO_NEW_PRIVS },
	{ "apparmor", required_argument, NULL, FLAG_LABEL },
	{ "process-label", required_argument, NULL, FLAG_LABEL },
	{ "interactive", no_argument, NULL, 'i' },
	{ "timeout", required_argument, NULL, FLAG_TIMEOUT },
	{ "report", required_argument, NULL, FLAG_REPORT },
	{ "env-fd", required_argument, NULL, FLAG_ENV_FD },
	{ "serve", required_argument, NULL, FLAG_SERVE },
	{ 0 },
};

// A flag that changes the container's own process. They apply once that has been read.
struct change {
	int flag;
	const char *value;
};

struct exec_flags {
	struct attachment attachment;
	const char *process_file, *server_socket;
	struct execution command;
	struct change *changes; // ends with a zeroed one
};

static void parse_flags(int argc, char **argv, struct exec_flags *e)
{
	size_t room = 1; // one word can hold many letters
	for (int i = 0; i < argc; i++)
		room += argv[i][0] == '-' ? strlen(argv[i]) : 0;
	struct change *next = e->changes = lasting_array(room, sizeof *next);
	for (int flag; (flag = settings_next_flag(argc, argv, flags, false)) != -1;) {
		attachment_take_flag(&e->attachment, flag);
		if (flag == 'p')
			e->process_file = optarg;
		if (flag == FLAG_TIMEOUT)
			e->command.timeout_text = optarg;
		if (flag == FLAG_REPORT)
			e->command.report_path = optarg;
		if (flag == FLAG_SERVE)
			e->server_socket = optarg;
		*next++ = (struct change){ flag, optarg };
	}
	if (e->server_socket && (optind < argc || next > e->changes + 1 || e->command.link.raw))
		usage_error("--serve takes no other flag of exec, and no operand");
	if (!e->server_socket && argc - optind < (e->process_file ? 1 : 2))
		usage_error("exec needs a name or ID, and a command or --process FILE");
}

static void change_user(json_object *user, const struct state *state, const char *text)
{
	struct identity who = inside_parse_user(state, text);
	put_integer(user, "uid", who.uid);
	if (who.has_gid)
		put_integer(user, "gid", who.gid);
	for (size_t i = 0; i < who.group_count; i++)
		put_item(user, "additionalGids", json_object_new_int64(who.groups[i]));
}

static void apply_change(json_object *process, const struct state *state, struct change change)
{
	const char *root = *state->root ? state->root : "/";
	static const char *const sets[] = { "bounding", "effective", "permitted" };
	if (change.flag == 't' || change.flag == FLAG_NO_NEW_PRIVS)
		put_boolean(process, change.flag == 't' ? "terminal" : "noNewPrivileges", true);
	if (change.flag == 'e')
		put_item(process, "env", json_object_new_string(change.value));
	if (change.flag == FLAG_ENV_FD)
		for (char **at = words_from_descriptor("--env-fd", change.value); *at; at++)
			put_item(process, "env", json_object_new_string(*at));
	if (change.flag == 'u')
		change_user(put_object(process, "user"), state, change.value);
	if (change.flag == 'g')
		put_item(put_object(process, "user"), "additionalGids",
			 json_object_new_int64(
				 accounts_parse_group(root, "--additional-gids", change.value)));
	for (size_t i = 0; change.flag == 'c' && i < ARRAY_SIZE(sets); i++)
		put_item(put_object(process, "capabilities"), sets[i],
			 json_object_new_string(change.value));
	if (change.flag == FLAG_CWD)
		put_string(process, "cwd", change.value);
	if (change.flag == FLAG_LABEL)
		log_warning("the label %s is not applied", change.value);
}

// What `do` would make of it. The flag is 0 if that is nothing.
static struct change as_for_do(json_object *process, struct change change)
{
	if (change.flag == 't') {
		put_boolean(process, "terminal", true);
		change = (struct change){ 'e', "TERM" };
	}
	if (change.flag == 'e' && *change.value && !strchr(change.value, '=')) {
		const char *value = getenv(change.value);
		return (struct change){ value ? 'e' : 0,
					lasting_printf("%s=%s", change.value, value ?: "") };
	}
	if (change.flag == FLAG_CWD && change.value[0] != '/')
		change.value = lasting_printf(
			"%s/%s", json_object_get_string(json_object_object_get(process, "cwd")),
			change.value);
	return change;
}

static struct field process_from_flags(const struct exec_flags *e, const struct state *state,
				       char **command)
{
	struct field process = field_required(field_at(state_config(state), "process"));
	json_object_object_del(process.value, "terminal");
	json_object_object_del(process.value, "args");
	for (command += strcmp(*command, "--") == 0; *command; command++)
		put_item(process.value, "args", json_object_new_string(*command));
	for (const struct change *change = e->changes; change->flag; change++)
		apply_change(process.value, state,
			     state_is_of_do(state) ? as_for_do(process.value, *change) : *change);
	return process;
}

static struct field process_from_file(const char *path, const struct state *state)
{
	struct field process = field_read_file(path);
	if (!field_at(process, "capabilities").value) // as in runc
		put_member(process.value, "capabilities",
			   field_at(state_config(state), "process.capabilities").value);
	return process;
}

static long run_stand_in(struct exec_flags *e, struct oci_process *process, struct state *state)
{
	if (state_is_of_do(state)) {
		TRY(execution_start(&e->command));
		TRY(stand_in_sync(&e->command.stand_in));
		TRY(attachment_ready(&e->attachment));
		return execution_finish(&e->command);
	}
	struct stand_in stand_in;
	TRY(container_execute(state, &process->spec, e->attachment.preserved, &stand_in));
	hostfd_close(&state->directory);
	TRY(attachment_ready(&e->attachment));
	return stand_in_wait(&stand_in);
}

static void describe_command(struct exec_flags *e, struct process_spec *process,
			     const struct state *state)
{
	struct execution *command = &e->command;
	if (!state_is_of_do(state) && (command->timeout_text || command->report_path))
		usage_error("--timeout and --report are for the sandboxes of up and do");
	if (state_is_of_do(state) && !settings.log && !settings.debug_log && !command->link.raw)
		log_set_sink(NULL);
	if (command->link.raw && (!state_is_of_do(state) || e->attachment.detached))
		usage_error("--serve is for the sandboxes of up and do, and without --detach");
	if (state_is_of_do(state) && !(e->process_file && process->capabilities.bounding)) {
		struct capability_sets *sets = &process->capabilities; // as `do` gives them
		sets->bounding = CAP_ALL;
		if (process->uid == 0)
			sets->effective = sets->permitted = CAP_ALL;
	}
	command->state = state;
	command->process = process;
	command->preserved = e->attachment.preserved;
	command->is_detached = e->attachment.detached;
	if (command->timeout_text)
		process->timeout =
			(int64_t)(parse_quantity(&timeout_quantity, command->timeout_text) *
				  SECOND);
}

static long execute(struct exec_flags *e, char **argv)
{
	static struct state state;
	TRY(state_find(argv[optind], false, &state));
	static struct oci_process process;
	process = oci_process_read(e->process_file
					   ? process_from_file(e->process_file, &state)
					   : process_from_flags(e, &state, argv + optind + 1));
	attachment_check(&e->attachment, &process);
	describe_command(e, &process.spec, &state);
	enum status status = state_status(&state);
	if (status != STATUS_RUNNING && status != STATUS_CREATED) {
		log_error("cannot exec in a %s container", status_names[status]);
		return -EINVAL;
	}
	oci_seccomp_compile(field_at(state_config(&state), "linux.seccomp"), &process.spec);
	oci_process_find_home(&process, state.root);
	if (state_is_of_do(&state) && !e->attachment.detached) {
		TRY(attachment_write_pid(&e->attachment, getpid()));
		TRY(execution_start(&e->command));
		int exit_status = execution_finish(&e->command);
		hostfd_close(&state.directory);
		return exit_status;
	}

	pid_t pid = (pid_t)TRY(attachment_fork(&e->attachment, &process, &state));
	if (pid == 0)
		return run_stand_in(e, &process, &state);
	if (attachment_write_pid(&e->attachment, pid) < 0) {
		kill(pid, SIGKILL);
		return -ECANCELED;
	}
	return e->attachment.detached ? 0 : attachment_wait(&e->attachment, pid);
}

static long serve(struct exec_flags *e)
{
	hostfd socket = { parse_descriptor("--serve", e->server_socket) };
	TRY(exec_server_begin(socket, &e->command.outcome));
	settings.closed_stdio = 0;
	settings.serves_engine = false; // its messages go to the link
	hand_over_forbid();
	for (const struct settings ours = settings;; settings = ours) {
		char **argv;
		*e = (struct exec_flags){ .command.link = { (int)TRY(exec_server_take(&argv)) } };
		optind = 0;
		parse_flags((int)strings_count(argv), argv, e);
		long status = TRY(execute(e, argv));
		// A report leaves its sandbox's paths distrusted.
		if (e->command.report_path || !exec_server_goes_on((int)status))
			return status;
	}
}

long command_exec(int argc, char **argv)
{
	static struct exec_flags e; // a server reads the outcome as it exits
	parse_flags(argc, argv, &e);
	return e.server_socket ? serve(&e) : execute(&e, argv);
}
