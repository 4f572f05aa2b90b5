#include "runtime/oci/hooks.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

enum { TIMEOUT_SECONDS_MAX = INT32_MAX / 1000 };

const char *const hook_kinds[] = { "prestart", "createRuntime", "poststart", "poststop", NULL };

struct hook {
	const char *path;
	char **argv, **envp;
	int timeout_seconds; // -1 if there is none
};

static struct hook read_hook(struct field field)
{
	struct hook hook = {
		field_absolute_path(field_at(field, "path")),
		field_strings(field_at(field, "args")),
		field_strings(field_at(field, "env")),
		(int)field_integer(field_at(field, "timeout"), 1, TIMEOUT_SECONDS_MAX, -1),
	};
	if (!hook.argv[0])
		hook.argv[0] = (char *)hook.path;
	if (!hook.envp[0])
		hook.envp = environ;
	return hook;
}

void hooks_check(struct field config)
{
	struct field hooks = field_at(config, "hooks");
	// These two run in the container's namespaces, which the host cannot enter.
	field_refuse_if_set(field_at(hooks, "createContainer"));
	field_refuse_if_set(field_at(hooks, "startContainer"));
	for (const char *const *kind = hook_kinds; *kind; kind++) {
		struct field list = field_at(hooks, *kind);
		for (size_t i = 0; i < field_count(list); i++)
			read_hook(field_item(list, i));
	}
}

static long spawn(const struct hook *hook, hostfd input, hostfd output)
{
	posix_spawn_file_actions_t files;
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, input.raw, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&files, output.raw, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&files, output.raw, STDERR_FILENO);
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes); // with an empty mask
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	pid_t pid;
	int error = posix_spawn(&pid, hook->path, &files, &attributes, hook->argv, hook->envp);
	posix_spawn_file_actions_destroy(&files);
	return error ? -error : pid;
}

// Gives its wait status.
static long run(const struct hook *hook, json_object *state, hostfd output)
{
	OWNED_FD input = HOSTFD_NONE;
	TRY(host_memfd("state", 0, &input));
	TRY(HOST(json_object_to_fd(input.raw, state, JSON_C_TO_STRING_NOSLASHESCAPE)));
	TRY(HOST(lseek(input.raw, 0, SEEK_SET)));
	pid_t pid = (pid_t)TRY(spawn(hook, input, output));
	OWNED_FD pidfd = { pidfd_open(pid, 0) };
	bool ended =
		poll(&(struct pollfd){ pidfd.raw, POLLIN }, 1, hook->timeout_seconds * 1000) > 0;
	if (!ended)
		kill(pid, SIGKILL);
	int status;
	TRY(HOST(waitpid(pid, &status, 0)));
	return ended ? status : -ETIMEDOUT;
}

long hooks_run(const struct state *state, const char *kind, enum status status)
{
	struct field list = field_at(field_at(state_config(state), "hooks"), kind);
	for (size_t i = 0; i < field_count(list); i++) {
		struct hook hook = read_hook(field_item(list, i));
		OWNED_FD output = HOSTFD_NONE;
		TRY(log_failure(host_memfd("output", 0, &output), "cannot run hooks"));
		long result = run(&hook, state_describe(state, status), output);
		if (TRY(log_failure(result, "the %s hook %s failed", kind, hook.path)) == 0)
			continue;
		char said[1024] = "";
		IGNORE(pread(output.raw, said, sizeof said - 1, 0));
		log_error("the %s hook %s failed: %s", kind, hook.path, said);
		return -ECANCELED;
	}
	return 0;
}
