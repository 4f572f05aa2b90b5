// checkpoint. restore is in create.c.
#include "runtime/oci/checkpoint.h"

#include "base/log.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/snapshot/save.h"

enum { FLAG_IMAGE_PATH = FLAG_OWN, FLAG_LEAVE_RUNNING, FLAG_NEEDLESS, FLAG_LACKING };

long command_checkpoint(int argc, char **argv)
{
	static const struct option flags[] = {
		CHECKPOINT_FLAGS(FLAG_IMAGE_PATH, FLAG_NEEDLESS),
		{ "leave-running", no_argument, NULL, FLAG_LEAVE_RUNNING },
		{ "parent-path", required_argument, NULL, FLAG_NEEDLESS },
		{ "pre-dump", no_argument, NULL, FLAG_LACKING },
		{ "lazy-pages", no_argument, NULL, FLAG_LACKING },
		{ "page-server", required_argument, NULL, FLAG_LACKING },
		{ "status-fd", required_argument, NULL, FLAG_LACKING },
		{ 0 },
	};
	struct save_request request = { CHECKPOINT_PATH, .ends_sandbox = true, .for_engine = true };
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		if (flag == FLAG_LACKING)
			usage_error("a checkpoint is written whole: there is no --pre-dump, "
				    "--lazy-pages, --page-server or --status-fd");
		request.path = flag == FLAG_IMAGE_PATH ? optarg : request.path;
		request.ends_sandbox &= flag != FLAG_LEAVE_RUNNING;
	}
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), true, &state));
	if (state_is_of_do(&state))
		usage_error("%s is not a container; use picket snapshot", state.id);
	request.is_paused = state_status(&state) == STATUS_PAUSED;
	TRY(request.is_paused ? cgroup_freeze(&state.cgroup, false)
			      : container_expect(&state, STATUS_RUNNING, "checkpoint"));
	long result = snapshot_save(&state, &request);
	if (result < 0 && request.is_paused)
		IGNORE(cgroup_freeze(&state.cgroup, true));
	TRY(result);
	return request.ends_sandbox ? container_destroy(&state) : 0;
}
