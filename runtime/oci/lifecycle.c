// start, kill, delete, pause and resume.
#include "runtime/oci/lifecycle.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>

#include "base/log.h"
#include "runtime/cgroup/scope.h"
#include "runtime/core/hand_over.h"
#include "runtime/core/pause.h"
#include "runtime/core/request.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/pod.h"
#include "runtime/oci/rules.h"
#include "runtime/support/host_process.h"

enum { GRACE_MILLISECONDS = 1000, PATIENCE_MILLISECONDS = 20000 };

const char *container_id_operand(int argc, char **argv)
{
	if (argc - optind != 1)
		usage_error("%s needs one container ID", argv[0]);
	return argv[optind];
}

static long find_operand(int argc, char **argv, struct state *out)
{
	settings_next_flag(argc, argv, NULL, true);
	return state_find(container_id_operand(argc, argv), true, out);
}

long container_expect(const struct state *state, enum status wanted, const char *verb)
{
	enum status status = state_status(state);
	if (status == wanted)
		return 0;
	log_error("cannot %s container %s: it is %s%s", verb, state->id, status_names[status],
		  status == STATUS_STOPPED ? " (container not running)" : "");
	return -EINVAL;
}

static bool has_gone(hostfd pidfd, int milliseconds)
{
	return pidfd.raw < 0 || pidfd_wait(pidfd, milliseconds);
}

// From the host's side, whatever the Sentry does. Waits until its processes have gone.
static long container_kill(const struct state *state)
{
	if (state_is_of_do(state) && state->progress == STATUS_RUNNING &&
	    container_end_guest(state))
		return 0;
	OWNED_FD stand_in = host_process_open(state->stand_in);
	OWNED_FD gofer = host_process_open(state->gofer);
	OWNED_FD sentry = state->is_member ? HOSTFD_NONE : host_process_open(state->sentry);
	// Asked first, since a version 2 cgroup does not count as frozen while its processes die.
	bool is_frozen = cgroup_is_frozen(&state->cgroup);
	// A stand-in that loses its Sentry reaps its children before it exits. One that is killed
	// takes its gofer and its guest with it.
	pidfd_send_signal(sentry.raw >= 0 ? sentry.raw : stand_in.raw, SIGKILL, NULL, 0);
	if (is_frozen)
		TRY(cgroup_freeze(&state->cgroup, false));
	if (!has_gone(stand_in, GRACE_MILLISECONDS))
		pidfd_send_signal(stand_in.raw, SIGKILL, NULL, 0);
	if (has_gone(stand_in, PATIENCE_MILLISECONDS) && has_gone(gofer, PATIENCE_MILLISECONDS) &&
	    has_gone(sentry, PATIENCE_MILLISECONDS))
		return 0;
	return log_failure(-ETIMEDOUT, "cannot kill container %s", state->id);
}

long container_start(struct state *state)
{
	TRY(container_expect(state, STATUS_CREATED, "start"));
	TRY(rules_refuse_beside(state->stand_in.pid));
	if (hooks_run(state, HOOK_START_CONTAINER) < 0) {
		IGNORE(container_kill(state));
		return -ECANCELED;
	}
	state->progress = STATUS_RUNNING;
	TRY(state_save(state));
	TRY(container_request(state, RPC_START, 0));
	IGNORE(hooks_run(state, HOOK_POSTSTART));
	return 0;
}

long command_start(int argc, char **argv)
{
	struct state state;
	TRY(find_operand(argc, argv, &state));
	return container_start(&state);
}

static int parse_signal(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);
	if (!*end && number >= 1 && number <= ABI_NSIG)
		return (int)number;
	const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
	for (int signal = 1; signal < NSIG; signal++)
		if (sigabbrev_np(signal) && strcasecmp(name, sigabbrev_np(signal)) == 0)
			return signal;
	usage_error("unknown signal '%s'", text);
}

long command_kill(int argc, char **argv)
{
	static const struct option flags[] = { { "all", no_argument, NULL, 'a' }, { 0 } };
	bool all = false;
	while (settings_next_flag(argc, argv, flags, true) != -1)
		all = true;
	int signal = argc - optind == 2 ? parse_signal(argv[--argc]) : SIGTERM;
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), false, &state));
	enum status status = state_status(&state);
	if (status == STATUS_STOPPED)
		return all ? 0 : container_expect(&state, STATUS_RUNNING, "signal");
	// Nothing has run that could catch a signal, so it ends a created container.
	if (signal == SIGKILL ||
	    (status == STATUS_CREATED && (signal == SIGTERM || signal == SIGINT)))
		return container_kill(&state);
	enum rpc_kind kind = all ? RPC_SIGNAL_ALL : RPC_SIGNAL;
	if (status != STATUS_PAUSED)
		return container_request(&state, kind, signal);
	OWNED_FD rpc = HOSTFD_NONE;
	TRY(container_connect(&state, &rpc));
	rpc_send(rpc, kind, signal); // it is read once the container resumes
	return 0;
}

long container_destroy(struct state *state)
{
	TRY(container_kill(state));
	pod_take_threads_back(state);
	TRY(cgroup_remove(&state->cgroup));
	if (state->scope)
		TRY(scope_remove(state->scope, state->cgroup));
	TRY(pod_leave(state));
	TRY(state_remove(state));
	IGNORE(hooks_run(state, HOOK_POSTSTOP));
	return 0;
}

long command_delete(int argc, char **argv)
{
	static const struct option flags[] = { { "force", no_argument, NULL, 'f' }, { 0 } };
	bool force = false;
	while (settings_next_flag(argc, argv, flags, true) != -1)
		force = true;
	const char *id = container_id_operand(argc, argv);
	hand_over(id);
	struct state state;
	// A `create` or `start` that is stuck holds the lock until its container is killed.
	if (force && state_open(id, false, &state) == 0)
		TRY(container_kill(&state));
	long found = (force ? state_open : state_find)(id, true, &state);
	if (found < 0)
		return force && found == -ENOENT ? 0 : found;
	if (!force && state_status(&state) != STATUS_CREATED)
		TRY(container_expect(&state, STATUS_STOPPED, "delete"));
	return container_destroy(&state);
}

long command_pause(int argc, char **argv)
{
	struct state state;
	TRY(find_operand(argc, argv, &state));
	TRY(container_expect(&state, STATUS_RUNNING, "pause"));
	return state_is_of_do(&state) ? sandbox_pause(state.sentry)
				      : cgroup_freeze(&state.cgroup, true);
}

long command_resume(int argc, char **argv)
{
	struct state state;
	TRY(find_operand(argc, argv, &state));
	TRY(container_expect(&state, STATUS_PAUSED, "resume"));
	if (state_is_of_do(&state))
		sandbox_resume(state.sentry);
	return state_is_of_do(&state) ? 0 : cgroup_freeze(&state.cgroup, false);
}
