// exec: one more process in a container.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/seccomp.h"
#include "runtime/settings.h"

enum { FLAG_CONSOLE_SOCKET = FLAG_OWN, FLAG_PID_FILE, FLAG_CWD };

struct execution {
	struct attachment attachment;
	const char *process_file;
	json_object *changes, *added_env; // to the container's own process
};

static json_object *user_object(const char *text)
{
	uid_t uid;
	gid_t gid = 0;
	parse_user(text, &uid, &gid);
	return json_tokener_parse(lasting_printf("{'uid': %u, 'gid': %u}", uid, gid));
}

static void parse_flags(int argc, char **argv, struct execution *e)
{
	static const struct option flags[] = {
		{ "process", required_argument, NULL, 'p' },
		{ "detach", no_argument, NULL, 'd' },
		{ "tty", no_argument, NULL, 't' },
		{ "env", required_argument, NULL, 'e' },
		{ "user", required_argument, NULL, 'u' },
		{ "cwd", required_argument, NULL, FLAG_CWD },
		{ "console-socket", required_argument, NULL, FLAG_CONSOLE_SOCKET },
		{ "pid-file", required_argument, NULL, FLAG_PID_FILE },
		{ 0 },
	};
	json_object_object_add(e->changes, "terminal", NULL);
	for (int flag; (flag = settings_next_flag(argc, argv, flags, false)) != -1;) {
		if (flag == 'p')
			e->process_file = optarg;
		if (flag == 'd')
			e->attachment.detached = true;
		if (flag == 't')
			json_object_object_add(e->changes, "terminal",
					       json_object_new_boolean(true));
		if (flag == 'e')
			json_object_array_add(e->added_env, json_object_new_string(optarg));
		if (flag == 'u')
			json_object_object_add(e->changes, "user", user_object(optarg));
		if (flag == FLAG_CWD)
			json_object_object_add(e->changes, "cwd", json_object_new_string(optarg));
		if (flag == FLAG_CONSOLE_SOCKET)
			e->attachment.console_socket = optarg;
		if (flag == FLAG_PID_FILE)
			e->attachment.pid_file = optarg;
	}
	if (argc - optind < (e->process_file ? 1 : 2))
		usage_error("exec needs a container ID, and a command or --process FILE");
}

static struct field process_from_flags(const struct execution *e, const struct state *state,
				       char **command)
{
	struct field process = field_required(field_at(state_config(state), "process"));
	json_object *args = json_object_new_array(), *env = json_object_new_array();
	for (command += strcmp(*command, "--") == 0; *command; command++)
		json_object_array_add(args, json_object_new_string(*command));
	for (char **variable = field_strings(field_at(process, "env")); *variable; variable++)
		json_object_array_add(env, json_object_new_string(*variable));
	for (size_t i = 0; i < json_object_array_length(e->added_env); i++)
		json_object_array_add(env,
				      json_object_get(json_object_array_get_idx(e->added_env, i)));
	json_object_object_add(process.value, "args", args);
	json_object_object_add(process.value, "env", env);
	json_object_object_foreach(e->changes, key, value)
	{
		json_object_object_add(process.value, key, json_object_get(value));
	}
	return process;
}

static long run_stand_in(struct execution *e, struct oci_process *process, struct state *state)
{
	struct stand_in stand_in;
	TRY(stand_in_init(&stand_in, process->spec.argv[0], true));
	TRY(container_connect(state, &stand_in.sandbox.tether));
	hostfd_close(&state->directory);
	// Engines copy files into a running container's root, and then exec what uses them.
	tether_send(stand_in.sandbox.tether, TETHER_REFRESH, 0);
	TRY(sandbox_launch(&stand_in.sandbox, &process->spec));
	tether_send(stand_in.sandbox.tether, TETHER_START, 0);
	long result = stand_in_sync(&stand_in);
	if (result == -EPIPE)
		log_error("container not running");
	TRY(result);
	TRY(attachment_ready(&e->attachment));
	return stand_in_wait(&stand_in);
}

long command_exec(int argc, char **argv)
{
	struct execution e = { .changes = json_object_new_object(),
			       .added_env = json_object_new_array() };
	parse_flags(argc, argv, &e);
	struct state state;
	TRY(state_find(argv[optind], false, &state));
	struct oci_process process = oci_process_read(
		e.process_file ? field_read_file(e.process_file)
			       : process_from_flags(&e, &state, argv + optind + 1));
	attachment_check(&e.attachment, &process);
	enum status status = state_status(&state);
	if (status != STATUS_RUNNING) {
		log_error("cannot exec in a %s container", status_names[status]);
		return -EINVAL;
	}
	oci_seccomp_compile(field_at(state_config(&state), "linux.seccomp"), &process.spec);
	oci_process_find_home(&process, state.root);

	pid_t pid = (pid_t)TRY(attachment_fork(&e.attachment, &process, &state));
	if (pid == 0)
		return run_stand_in(&e, &process, &state);
	if (attachment_write_pid(&e.attachment, pid) < 0) {
		kill(pid, SIGKILL);
		return -ECANCELED;
	}
	return e.attachment.detached ? 0 : attachment_wait(pid);
}
