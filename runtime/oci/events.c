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
#include "runtime/oci/lifecycle.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

#define OOM_CHECK_PERIOD (100 * MILLISECOND)

enum { FLAG_STATS = FLAG_OWN, FLAG_INTERVAL, TICK = SECOND / 100 };

// A file that holds one number, or the line of one that starts with `key`.
struct source {
	const char *file, *key;
	int64_t unit; // in nanoseconds, if it is not one
};

// clang-format off
static const struct figure {
	const char *path;
	enum controller controller;
	struct source by_version[2];
} figures[] = {
	{ "cpu.usage.total", CONTROLLER_CPUACCT,
	  { { "cpuacct.usage" }, { "cpu.stat", "usage_usec", MICROSECOND } } },
	{ "cpu.usage.user", CONTROLLER_CPUACCT,
	  { { "cpuacct.stat", "user", TICK }, { "cpu.stat", "user_usec", MICROSECOND } } },
	{ "cpu.usage.kernel", CONTROLLER_CPUACCT,
	  { { "cpuacct.stat", "system", TICK }, { "cpu.stat", "system_usec", MICROSECOND } } },
	{ "cpu.throttling.periods", CONTROLLER_CPU,
	  { { "cpu.stat", "nr_periods" }, { "cpu.stat", "nr_periods" } } },
	{ "cpu.throttling.throttledPeriods", CONTROLLER_CPU,
	  { { "cpu.stat", "nr_throttled" }, { "cpu.stat", "nr_throttled" } } },
	{ "cpu.throttling.throttledTime", CONTROLLER_CPU,
	  { { "cpu.stat", "throttled_time" }, { "cpu.stat", "throttled_usec", MICROSECOND } } },
	{ "memory.usage.usage", CONTROLLER_MEMORY,
	  { { "memory.usage_in_bytes" }, { "memory.current" } } },
	{ "memory.usage.max", CONTROLLER_MEMORY,
	  { { "memory.max_usage_in_bytes" }, { "memory.peak" } } },
	{ "memory.usage.limit", CONTROLLER_MEMORY,
	  { { "memory.limit_in_bytes" }, { "memory.max" } } },
	{ "memory.usage.failcnt", CONTROLLER_MEMORY,
	  { { "memory.failcnt" }, { "memory.events", "max" } } },
	{ "memory.cache", CONTROLLER_MEMORY,
	  { { "memory.stat", "total_cache" }, { "memory.stat", "file" } } },
	{ "pids.current", CONTROLLER_PIDS, { { "pids.current" }, { "pids.current" } } },
	{ "pids.limit", CONTROLLER_PIDS, { { "pids.max" }, { "pids.max" } } },
}, oom_kills = {
	"", CONTROLLER_MEMORY, { { "memory.oom_control", "oom_kill" }, { "memory.events", "oom_kill" } },
};
// clang-format on

// -1 if the host does not tell it, or it is "max".
static int64_t measure(const struct cgroup *cgroup, const struct figure *figure)
{
	const struct source *source = &figure->by_version[cgroup->unified];
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, figure->controller, source->file, text);
	for (char *rest = text, *line, *end; (line = strsep(&rest, "\n"));) {
		if (source->key && (strcmp(strsep(&line, " "), source->key) != 0 || !line))
			continue;
		int64_t value = strtoll(line, &end, 10);
		return end == line ? -1 : value * (source->unit ?: 1);
	}
	return -1;
}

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
	for (size_t i = 0; !is_oom && i < ARRAY_SIZE(figures); i++) {
		int64_t value = measure(&state->cgroup, &figures[i]);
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
	int64_t kills = measure(&state->cgroup, &oom_kills), due = deadline_after(interval);
	for (bool has_stopped = false; !has_stopped;) {
		int64_t wait = MIN(MAX(due - clock_now(), 0), OOM_CHECK_PERIOD);
		struct pollfd watched[] = { { stand_in.raw, POLLIN }, { changes.raw, POLLPRI } };
		poll(watched, ARRAY_SIZE(watched), (int)(wait / MILLISECOND) + 1);
		has_stopped = watched[0].revents;
		if (watched[1].revents && pread(changes.raw, &(char){ 0 }, 1, 0) < 0) // rearms it
			hostfd_close(&changes);
		for (int64_t now = measure(&state->cgroup, &oom_kills); kills < now; kills++)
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
