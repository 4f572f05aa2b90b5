// exec: one more process in a container.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/flags/accounts.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/seccomp.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum { FLAG_CWD = FLAG_AFTER_ATTACHMENT, FLAG_NO_NEW_PRIVS, FLAG_LABEL };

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
	{ 0 },
};

// A flag that changes the container's own process. They apply once that has been read.
struct change {
	int flag;
	const char *value;
};

struct execution {
	struct attachment attachment;
	const char *process_file;
	struct change *changes; // ends with a zeroed one
};

static void parse_flags(int argc, char **argv, struct execution *e)
{
	size_t room = 1; // one word can hold many letters
	for (int i = 0; i < argc; i++)
		room += strlen(argv[i]);
	struct change *next = e->changes = lasting_array(room, sizeof *next);
	for (int flag; (flag = settings_next_flag(argc, argv, flags, false)) != -1;) {
		attachment_take_flag(&e->attachment, flag);
		if (flag == 'p')
			e->process_file = optarg;
		*next++ = (struct change){ flag, optarg };
	}
	if (argc - optind < (e->process_file ? 1 : 2))
		usage_error("exec needs a container ID, and a command or --process FILE");
}

static void change_user(json_object *user, const char *root, const char *text)
{
	struct identity who = accounts_parse_user(root, "--user", text);
	put_integer(user, "uid", who.uid);
	if (who.has_gid)
		put_integer(user, "gid", who.gid);
	for (size_t i = 0; i < who.group_count; i++)
		put_item(user, "additionalGids", json_object_new_int64(who.groups[i]));
}

static void apply_change(json_object *process, const char *root, struct change change)
{
	static const char *const sets[] = { "bounding", "effective", "permitted" };
	if (change.flag == 't' || change.flag == FLAG_NO_NEW_PRIVS)
		put_boolean(process, change.flag == 't' ? "terminal" : "noNewPrivileges", true);
	if (change.flag == 'e')
		put_item(process, "env", json_object_new_string(change.value));
	if (change.flag == 'u')
		change_user(put_object(process, "user"), root, change.value);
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

static struct field process_from_flags(const struct execution *e, const struct state *state,
				       char **command)
{
	struct field process = field_required(field_at(state_config(state), "process"));
	json_object_object_del(process.value, "terminal");
	json_object_object_del(process.value, "args");
	for (command += strcmp(*command, "--") == 0; *command; command++)
		put_item(process.value, "args", json_object_new_string(*command));
	for (const struct change *change = e->changes; change->flag; change++)
		apply_change(process.value, *state->root ? state->root : "/", *change);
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

static long run_stand_in(struct execution *e, struct oci_process *process, struct state *state)
{
	struct stand_in stand_in;
	TRY(container_execute(state, &process->spec, e->attachment.preserved, &stand_in));
	hostfd_close(&state->directory);
	TRY(attachment_ready(&e->attachment));
	return stand_in_wait(&stand_in);
}

long command_exec(int argc, char **argv)
{
	struct execution e = { 0 };
	parse_flags(argc, argv, &e);
	struct state state;
	TRY(state_find(argv[optind], false, &state));
	struct oci_process process = oci_process_read(
		e.process_file ? process_from_file(e.process_file, &state)
			       : process_from_flags(&e, &state, argv + optind + 1));
	attachment_check(&e.attachment, &process);
	enum status status = state_status(&state);
	if (status != STATUS_RUNNING && status != STATUS_CREATED) {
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
	return e.attachment.detached ? 0 : attachment_wait(&e.attachment, pid);
}
