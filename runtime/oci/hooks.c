#include "runtime/oci/hooks.h"

#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/oci/describe.h"
#include "runtime/oci/outside.h"
#include "runtime/oci/process.h"
#include "runtime/oci/seccomp.h"
#include "runtime/support/child.h"
#include "runtime/support/host_path.h"
#include "runtime/support/host_process.h"
#include "runtime/support/lasting.h"

enum { TIMEOUT_SECONDS_MAX = INT32_MAX / 1000 };

const char *const hook_names[] = {
	"prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop",
	NULL
};

struct hook {
	const char *path;
	char **argv;
	char **envp; // NULL if it is inherited
	int timeout_seconds;
	const struct state *state;
};

static struct hook read_hook(struct field field)
{
	struct hook hook = {
		field_absolute_path(field_at(field, "path")),
		field_strings(field_at(field, "args")),
		field_at(field, "env").value ? field_strings(field_at(field, "env")) : NULL,
		(int)field_integer(field_at(field, "timeout"), 1, TIMEOUT_SECONDS_MAX, 0),
	};
	if (!hook.argv[0])
		hook.argv[0] = (char *)hook.path;
	return hook;
}

void hooks_check(struct field config)
{
	for (const char *const *name = hook_names; *name; name++) {
		struct field list = field_at(field_at(config, "hooks"), *name);
		for (size_t i = 0; i < field_count(list); i++)
			read_hook(field_item(list, i));
	}
}

static long run_on_host(const void *argument)
{
	const struct hook *hook = argument;
	return HOST(execve(hook->path, hook->argv, hook->envp ?: environ));
}

// Lists those at or below `root`, each as its place and its options.
static long list_mounts(const char *root, struct text *out)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	if (!table)
		return -errno;
	text_printf(out, "%s", "");
	for (const struct mntent *mount; (mount = getmntent(table));)
		if (path_is_within(mount->mnt_dir, root))
			text_printf(out, "%s %s\n", mount->mnt_dir, mount->mnt_opts);
	endmntent(table);
	return out->failed ? -ENOMEM : 0;
}

// The container's mounts were made from the config, so it would not see the hook's.
static long run_refusing_mounts(const struct hook *hook)
{
	TEXT(before, &kernel_account);
	TEXT(after, &kernel_account);
	TRY(list_mounts(hook->state->root, &before));
	pid_t pid = (pid_t)TRY(HOST(fork()));
	if (pid == 0) {
		TRY(HOST(prctl(PR_SET_PDEATHSIG, SIGKILL))); // the timeout kills only its parent
		return run_on_host(hook);
	}
	int status;
	TRY(HOST(waitpid(pid, &status, 0)));
	TRY(list_mounts(hook->state->root, &after));
	if (status || strcmp(before.data, after.data) == 0)
		return exit_status_of(status);
	dprintf(STDERR_FILENO, "it changed the mounts in the container's root, which picket cannot "
			       "honour; list them in the config's mounts");
	return -ECANCELED;
}

// The container's other namespaces are the Sentry's, where no host program can go. Like runc's, the
// hook finds the root by its host path, and starts there.
static long run_beside_container(const void *argument)
{
	const struct state *state = ((const struct hook *)argument)->state;
	const char *path = lasting_printf("/proc/%d/ns/net", state->stand_in.pid);
	OWNED_FD ns = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	TRY(HOST(chdir(state->root)));
	if (geteuid() != 0) // an ordinary user's container has no such namespace, and cannot mount
		return run_on_host(argument);
	TRY(HOST(setns(ns.raw, CLONE_NEWNET)));
	TRY(outside_unshare_mounts());
	return run_refusing_mounts(argument);
}

// With the user, capabilities and seccomp profile of the container's own process.
static long run_in_container(const void *argument)
{
	const struct hook *hook = argument;
	struct field config = state_config(hook->state);
	struct process_spec process = oci_process_read(field_at(config, "process")).spec;
	oci_seccomp_compile(field_at(config, "linux.seccomp"), &process);
	process.program = hook->path;
	process.argv = hook->argv;
	if (hook->envp)
		process.envp = hook->envp;
	struct stand_in stand_in;
	if (container_execute(hook->state, &process, 0, &stand_in) < 0)
		return -ECANCELED;
	return stand_in_wait(&stand_in);
}

long hooks_run(const struct state *state, enum hook_kind kind)
{
	static const struct {
		long (*run)(const void *hook);
		enum status status;
	} kinds[] = {
		[HOOK_PRESTART] = { run_on_host, STATUS_CREATING },
		[HOOK_CREATE_RUNTIME] = { run_on_host, STATUS_CREATING },
		[HOOK_CREATE_CONTAINER] = { run_beside_container, STATUS_CREATING },
		[HOOK_START_CONTAINER] = { run_in_container, STATUS_CREATED },
		[HOOK_POSTSTART] = { run_on_host, STATUS_RUNNING },
		[HOOK_POSTSTOP] = { run_on_host, STATUS_STOPPED },
	};
	struct field list = field_at(field_at(state_config(state), "hooks"), hook_names[kind]);
	size_t count = field_count(list);
	for (size_t i = 0; i < count; i++) {
		struct hook hook = read_hook(field_item(list, i));
		hook.state = state;
		long result = child_run(&(struct child){
			lasting_printf("the %s hook %s", hook_names[kind], hook.path),
			kinds[kind].run, &hook,
			json_object_to_json_string_ext(state_describe(state, kinds[kind].status),
						       JSON_C_TO_STRING_NOSLASHESCAPE),
			hook.timeout_seconds });
		if (kind < HOOK_POSTSTART)
			TRY(result);
	}
	return 0;
}
