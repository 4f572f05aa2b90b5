#include "runtime/do/named.h"

#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/changes.h"
#include "runtime/do/ports.h"
#include "runtime/flags/log_file.h"
#include "runtime/support/given_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

// As much of a config.json as `exec` reads.
static json_object *config_of(const struct process_spec *spec)
{
	json_object *config = json_tokener_parse(lasting_printf(
		"{'process': {'user': {'uid': %u, 'gid': %u, 'umask': %u, 'additionalGids': []}}}",
		spec->uid, spec->gid, spec->umask));
	struct field process = field_at((struct field){ config, "--name:" }, "process");
	put_string(process.value, "cwd", spec->cwd);
	put_strings(process.value, "env", (const char *const *)spec->envp);
	for (size_t i = 0; i < spec->group_count; i++)
		json_object_array_add(field_at(process, "user.additionalGids").value,
				      json_object_new_int64(spec->groups[i]));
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
	log_error("the name %s: it is taken; choose another, or end that one with picket down %s",
		  name, name);
	return -EEXIST;
}

long name_claim(struct do_options *options, struct state *out)
{
	const char *name = options->name;
	static char now[TIMESTAMP_SIZE];
	TRY(clear_name(name));
	long result = state_create(name, out);
	if (result < 0 && result != -EEXIST)
		log_error(
			"a name needs a directory for state: set XDG_RUNTIME_DIR, or give --root");
	TRY(result);
	timestamp_now(now);
	out->created = now;
	out->config = config_of(&options->process);
	struct scope scope = scope_of_view(&options->view);
	put_member(out->config, "changes", scope_to_json(&scope));
	put_member(out->config, "ports", ports_describe(&options->network));
	for (size_t i = 0; i < options->view.place_count; i++)
		if (options->view.places[i].mount.writable)
			put_item(out->config, "writable",
				 json_object_new_string(options->view.places[i].host_path));
	out->stand_in = host_process_of(getpid());
	return state_save(out);
}

long name_publish(struct state *state, const struct sandbox *sandbox, const struct caps *caps)
{
	put_member(state->config, "limits", caps_describe(caps));
	state->gofer = host_process_of(sandbox->gofer);
	state->sentry = host_process_of(sandbox->sentry);
	state->progress = STATUS_RUNNING;
	TRY(state_save(state));
	state_unlock(state);
	return 0;
}

void name_distrust_paths(const struct state *state)
{
	for (char **at = field_strings(field_at(state_config(state), "writable")); *at; at++)
		if ((*at)[1])
			given_paths_distrust(*at);
	const char *home = realpath(getenv("HOME") ?: "/", NULL);
	if (home && home[1])
		given_paths_keep_out_of(home, true);
}

// `delete` holds the lock while it waits for us to exit, and then removes the state itself.
void name_release(struct state *state)
{
	if (flock(state->directory.raw, LOCK_EX | LOCK_NB) == 0)
		IGNORE(state_remove(state));
	hostfd_close(&state->directory);
}
