// The commands that only tell: state, list and ps.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/usage.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/describe.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_IDS };

static long print_json(json_object *value)
{
	puts(json_readable(value));
	return 0;
}

static enum format parse_format(int argc, char **argv)
{
	static const struct option flags[] = { { "format", required_argument, NULL, 'f' },
					       { "quiet", no_argument, NULL, 'q' },
					       { 0 } };
	enum format format = FORMAT_TABLE;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		if (flag == 'f' && strcmp(optarg, "json") != 0 && strcmp(optarg, "table") != 0)
			usage_error("--format is table or json, not '%s'", optarg);
		format = flag == 'q' ? FORMAT_IDS : optarg[0] == 'j' ? FORMAT_JSON : FORMAT_TABLE;
	}
	return format;
}

long command_state(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), false, &state));
	return print_json(state_describe(&state, state_status(&state)));
}

static long list_containers(enum format format)
{
	if (format == FORMAT_TABLE)
		printf("%-24s %-8s %-8s %s\n", "ID", "PID", "STATUS", "BUNDLE");
	json_object *all = json_object_new_array();
	for (char **id = state_list(); *id; id++) {
		struct state state;
		if (state_open(*id, false, &state) < 0)
			continue;
		hostfd_close(&state.directory);
		enum status status = state_status(&state);
		json_object_array_add(all, state_describe(&state, status));
		if (format == FORMAT_IDS)
			puts(*id);
		if (format == FORMAT_TABLE)
			printf("%-24s %-8d %-8s %s\n", *id,
			       status == STATUS_STOPPED ? 0 : state.stand_in.pid,
			       status_names[status], state.bundle);
	}
	return format == FORMAT_JSON ? print_json(all) : 0;
}

long command_list(int argc, char **argv)
{
	return list_containers(parse_format(argc, argv));
}

// Engines look these up on the host, so a guest's own numbers would name strangers.
long command_ps(int argc, char **argv)
{
	enum format format = parse_format(argc, argv);
	if (optind == argc)
		return list_containers(format);
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), false, &state));
	if (state_is_of_do(&state))
		return usage_list_processes(&state, format == FORMAT_JSON);
	const char *cgroup = state.cgroup.directories[CONTROLLER_FREEZER];
	FILE *members = cgroup ? fopen(lasting_printf("%s/cgroup.procs", cgroup), "re") : NULL;
	if (!members)
		return log_failure(cgroup ? -errno : -ENOTSUP, "ps needs the container's cgroup");
	json_object *pids = json_object_new_array();
	if (format == FORMAT_TABLE)
		puts("PID");
	for (char line[32]; fgets(line, sizeof line, members);) {
		json_object_array_add(pids, json_object_new_int64(strtol(line, NULL, 10)));
		if (format != FORMAT_JSON)
			fputs(line, stdout);
	}
	fclose(members);
	return format == FORMAT_JSON ? print_json(pids) : 0;
}
