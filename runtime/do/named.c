#include "runtime/do/named.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/do/watchdog.h"
#include "runtime/json.h"
#include "runtime/lasting.h"
#include "runtime/log_file.h"
#include "runtime/oci/process.h"
#include "runtime/oci/request.h"

enum { RETRY_MILLISECONDS = 500 };

bool state_is_of_do(const struct state *state)
{
	return state->config && !*state->bundle;
}

// As much of a config.json as `exec` reads.
static json_object *config_of(const struct process_spec *spec)
{
	json_object *config = json_tokener_parse(lasting_printf(
		"{'process': {'user': {'uid': %u, 'gid': %u, 'umask': %u, 'additionalGids': []},"
		" 'capabilities': {}}}",
		spec->uid, spec->gid, spec->umask));
	struct field process = field_at((struct field){ config, "--name:" }, "process");
	put_string(process.value, "cwd", spec->cwd);
	put_strings(process.value, "env", (const char *const *)spec->envp);
	for (size_t i = 0; i < spec->group_count; i++)
		json_object_array_add(field_at(process, "user.additionalGids").value,
				      json_object_new_int64(spec->groups[i]));
	json_object *sets = field_at(process, "capabilities").value;
	put_strings(sets, "bounding", capability_names);
	if (spec->capabilities.permitted) {
		put_strings(sets, "permitted", capability_names);
		put_strings(sets, "effective", capability_names);
	}
	return config;
}

// A launcher that was killed leaves its state.
static long clear_name(const char *name)
{
	struct state old;
	if (state_open(name, true, &old) < 0)
		return 0;
	OWNED_FD directory = old.directory;
	if (state_is_of_do(&old) && state_status(&old) == STATUS_STOPPED)
		return state_remove(&old);
	log_error("--name %s: it is taken; choose another, or end that one with picket delete "
		  "--force %s",
		  name, name);
	return -EEXIST;
}

long name_claim(const char *name, const struct process_spec *process, struct state *out)
{
	static char now[TIMESTAMP_SIZE];
	TRY(clear_name(name));
	long result = state_create(name, out);
	if (result < 0 && result != -EEXIST)
		log_error(
			"--name needs a directory for state: set XDG_RUNTIME_DIR, or give --root");
	TRY(result);
	timestamp_now(now);
	out->created = now;
	out->config = config_of(process);
	out->stand_in = host_process_of(getpid());
	return state_save(out);
}

long name_publish(struct state *state, struct stand_in *stand_in)
{
	TRY(log_failure(state_listen(state, &stand_in->control), "cannot take commands"));
	state->gofer = host_process_of(stand_in->sandbox.gofer);
	state->sentry = host_process_of(stand_in->sandbox.sentry);
	state->progress = STATUS_RUNNING;
	TRY(state_save(state));
	state_unlock(state);
	return 0;
}

// `delete` holds the lock while it waits for us to exit, and then removes the state itself.
void name_release(struct state *state)
{
	if (flock(state->directory.raw, LOCK_EX | LOCK_NB) == 0)
		IGNORE(state_remove(state));
	hostfd_close(&state->directory);
}

// The launcher stops listening once the guest has gone.
static long ask_to_end(const struct state *state)
{
	struct sockaddr_un address = state_control_address(state);
	OWNED_FD tether = { socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) };
	TRY(HOST(connect(tether.raw, (struct sockaddr *)&address, sizeof address)));
	tether_send(tether, TETHER_SIGNAL_ALL, SIGKILL);
	return 0;
}

bool name_end(const struct state *state)
{
	OWNED_FD launcher = host_process_open(state->stand_in);
	int64_t deadline = deadline_after(watchdog_grace_milliseconds(true) * MILLISECOND);
	if (launcher.raw < 0)
		return false;
	do {
		pidfd_send_signal(launcher.raw, SIGCONT, NULL, 0);
		long asked = ask_to_end(state);
		if (asked == -ECONNREFUSED || asked == -ENOENT)
			return pidfd_wait(launcher, -1); // it bounds the saving itself
	} while (!pidfd_wait(launcher, RETRY_MILLISECONDS) && clock_now() < deadline);
	return pidfd_wait(launcher, 0);
}

long name_list_processes(const struct state *state)
{
	OWNED_FD tether = HOSTFD_NONE;
	TRY(container_connect(state, &tether));
	tether_send(tether, TETHER_LIST, 0);
	tether_send(tether, TETHER_SYNC, 0);
	printf("%7s %7s %10s S %9s COMMAND\n", "PID", "PPID", "UID", "CPU");
	struct tether_message message;
	while (tether_receive(tether, &message, NULL) == 0 && message.kind == TETHER_LISTED) {
		char line[ESCAPED_BYTE_MAX * TETHER_TEXT_MAX];
		log_escape(line, message.text);
		puts(line);
	}
	return 0;
}
