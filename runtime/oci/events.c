// events and stats: a container's use of resources, and its deaths for memory, in runc's JSON.
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/do/usage.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/figures.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

#define OOM_CHECK_PERIOD (100 * MILLISECOND)

enum { FLAG_STATS = FLAG_OWN, FLAG_INTERVAL };

static void put_at(json_object *object, const char *path, int64_t value)
{
	char keys[64], *rest = keys, *key;
	snprintf(keys, sizeof keys, "%s", path);
	while ((key = strsep(&rest, ".")) && rest)
		object = put_object(object, key);
	put_integer(object, key, value);
}

static long print_event(const struct state *state, bool is_oom)
{
	json_object *event = json_object_new_object();
	put_string(event, "type", is_oom ? "oom" : "stats");
	put_string(event, "id", state->id);
	if (state_is_of_do(state))
		TRY(usage_describe(state, put_object(event, "data")));
	for (size_t i = 0; !is_oom && figures[i].path; i++) {
		int64_t value = figure_measure(&state->cgroup, &figures[i]);
		if (value >= 0)
			put_at(put_object(event, "data"), figures[i].path, value);
	}
	puts(json_object_to_json_string_ext(event, JSON_C_TO_STRING_PLAIN));
	json_object_put(event);
	return log_failure(HOST(fflush(stdout)), "cannot print an event");
}

static long follow(const struct state *state, hostfd stand_in, int64_t interval)
{
	// Only version 2 has this. It tells of a kill before systemd can remove the emptied cgroup.
	const char *directory = state->cgroup.directories[CONTROLLER_MEMORY];
	OWNED_FD changes = { directory ? open(lasting_printf("%s/memory.events", directory),
					      O_RDONLY | O_CLOEXEC)
				       : -1 };
	int64_t kills = figure_measure(&state->cgroup, &oom_kills), due = deadline_after(interval);
	for (bool has_stopped = false; !has_stopped;) {
		int64_t wait = MIN(MAX(due - clock_now(), 0), OOM_CHECK_PERIOD);
		struct pollfd watched[] = { { stand_in.raw, POLLIN }, { changes.raw, POLLPRI } };
		poll(watched, ARRAY_SIZE(watched), (int)(wait / MILLISECOND) + 1);
		has_stopped = watched[0].revents;
		if (watched[1].revents && pread(changes.raw, &(char){ 0 }, 1, 0) < 0) // rearms it
			hostfd_close(&changes);
		for (int64_t now = figure_measure(&state->cgroup, &oom_kills); kills < now; kills++)
			TRY(print_event(state, true));
		if (!has_stopped && clock_now() >= due) {
			TRY(print_event(state, false));
			due = deadline_after(interval);
		}
	}
	return 0;
}

long command_events(int argc, char **argv)
{
	static const struct option flags[] = { { "stats", no_argument, NULL, FLAG_STATS },
					       { "interval", required_argument, NULL,
						 FLAG_INTERVAL },
					       { 0 } };
	static const struct quantity quantity = { "--interval", "a time such as 500ms or 5s", 0.001,
						  1e9, time_units };
	bool once = strcmp(argv[0], "stats") == 0;
	int64_t interval = 5 * SECOND;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		once |= flag == FLAG_STATS;
		if (flag == FLAG_INTERVAL)
			interval = (int64_t)(parse_quantity(&quantity, optarg) * SECOND);
	}
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), false, &state));
	OWNED_FD stand_in = host_process_open(state.stand_in);
	if (stand_in.raw < 0)
		return container_expect(&state, STATUS_RUNNING, "watch");
	if (!state.cgroup.directories[CONTROLLER_MEMORY] && !state_is_of_do(&state))
		return log_failure(-ENOTSUP, "events needs the container's cgroup");
	return once ? print_event(&state, false) : follow(&state, stand_in, interval);
}
