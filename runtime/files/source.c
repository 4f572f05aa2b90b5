// Trust: a directory may come from anyone. So it can only narrow the scope, which is the caller's
//        working directory and flags, and only a Sentry or the unpacker parses its changes.
#include "runtime/files/source.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/from_layer.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/core/request.h"
#include "runtime/do/changes.h"
#include "runtime/do/hidden_list.h"
#include "runtime/do/kept_state.h"
#include "runtime/do/layers.h"
#include "runtime/do/named.h"
#include "runtime/do/places.h"
#include "runtime/flags/settings.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

long sandbox_reach(const char *name, struct state *state, hostfd *out)
{
	TRY(state_find(name, false, state));
	if (state_status(state) == STATUS_PAUSED) {
		log_error("%s is paused; picket resume lets it answer", name);
		return -EBUSY;
	}
	name_distrust_paths(state);
	return container_connect(state, out);
}

static bool is_name(const char *operand)
{
	for (char **name = state_list(); *name; name++)
		if (strcmp(*name, operand) == 0)
			return true;
	return false;
}

static long open_running(struct change_source *source, const char *name, struct scope *scope)
{
	if (source->view.flag_count)
		usage_error("--cow and --hide are for a directory; %s has its own", name);
	struct state state;
	TRY(sandbox_reach(name, &state, &source->sandbox.rpc));
	struct field kept = field_at(state_config(&state), "changes");
	if (!state_is_of_do(&state) || !kept.value) {
		log_error("%s is a container, or an older picket started it", name);
		return -EINVAL;
	}
	*scope = scope_from_json(kept);
	scope->writes_git = source->view.writes_git;
	return 0;
}

// Only the overlays of the scope are mounted, so the records of all others stay as they are.
static long start_on_state(struct change_source *source, const struct scope *scope,
			   const char *disk_path)
{
	struct view *view = &source->view;
	size_t kept = 0;
	PLACE_FOR_EACH(place, view)
		if (!place->mount.destination[1])
			view->places[kept++] = (struct place){ SCRATCH_AT("/", "755") };
		else if (place->mount.host == HOST_OVERLAY &&
			 scope_wants_some_of(scope, place->mount.destination))
			view->places[kept++] = *place;
	view->place_count = kept;
	view->name_count = 0;
	struct container_spec container = { .has_disk = true,
					    .disk_is_kept = true,
					    .host_name = "" };
	struct gofer_config gofer = { .guest_uid = geteuid(),
				      .guest_gid = getegid(),
				      .disk_path = disk_path,
				      .disk_is_kept = true };
	view_describe(view, &container, &gofer);
	struct stand_in caller = { .for_engine = true, .sandbox = source->sandbox };
	signal(SIGCHLD, SIG_DFL);
	machine_probe();
	caller.sandbox.limits = limits_of_own_cgroup();
	caller.sandbox.oom_scores = (struct oom_scores){ oom_score_of(0), oom_score_of(0) };
	long result = sandbox_start_sentry(&caller.sandbox, true)
			      ?: sandbox_create(&caller.sandbox, gofer, &container);
	if (result == 0) {
		rpc_send(caller.sandbox.rpc, RPC_WATCH, 0);
		result = stand_in_sync(&caller);
	}
	source->sandbox = caller.sandbox;
	return result;
}

static bool has(const char *directory, const char *name)
{
	return access(lasting_printf("%s/%s", directory, name), F_OK) == 0;
}

static long open_directory(struct change_source *source, const char *path, char **paths,
			   struct changeset *set)
{
	struct view *view = &source->view;
	bool is_state = has(path, KEPT_STATE_FILES);
	if (!is_state && !has(path, LAYER_MANIFEST)) {
		log_error(
			"%s: no sandbox has that name, and it is no directory of --state or --keep",
			path);
		return -ENOENT;
	}
	struct process_spec process = { .cwd = getcwd(NULL, 0), geteuid(), getegid() };
	if (!process.cwd)
		return log_failure(-errno, "cannot find the working directory");
	TRY(view_apply_flags(view, process.cwd));
	TRY(view_finish(view, &process, NULL));
	const char *disk_path;
	if (is_state)
		TRY(kept_state_claim(path, view, &disk_path));
	char *real;
	TRY(given_path_resolve(is_state ? "--state" : "--layer", path, &real));
	TRY(hidden_list_apply(real, view));
	set->scope = scope_of_view(view);
	if (is_state)
		return start_on_state(source, &set->scope, disk_path)
			       ?: scope_select(&set->scope, paths);
	TRY(scope_select(&set->scope, paths));
	struct archive archive;
	OWNED_FD bases = HOSTFD_NONE;
	TRY(layer_open_parts(path, &archive, &bases));
	return changes_read_layer(&archive, bases, set);
}

long source_read(struct change_source *source, const char *operand, char **paths,
		 enum changes_request request, struct changeset *set)
{
	source->sandbox.rpc = HOSTFD_NONE;
	bool is_running = is_name(operand);
	TRY(is_running
		    ? open_running(source, operand, &set->scope) ?: scope_select(&set->scope, paths)
		    : open_directory(source, operand, paths, set));
	if (source->sandbox.rpc.raw >= 0)
		TRY(changes_fetch(source->sandbox.rpc, request, set));
	if (!is_running && !*paths && list_is_empty(&set->received.paths))
		log_warning(
			"%s has no changes here; give the working directory and the --cow flags "
			"of the run that made it",
			operand);
	return changeset_compare(set);
}

void source_close(struct change_source *source)
{
	sandbox_end(&source->sandbox);
}
