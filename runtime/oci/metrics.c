// metrics: every running container and sandbox, in Prometheus's text format. It asks only the host,
// so a sandbox that is stuck, hostile or of another version cannot hold it up.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/core/state.h"
#include "runtime/flags/settings.h"
#include "runtime/flags/words.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/figures.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

struct row {
	struct state state;
	const char *labels;
};

static const char *add_label(const char *labels, const char *name, const char *value)
{
	char *printable = lasting_array(strlen(value) + 1, ESCAPED_BYTE_MAX);
	char *escaped = lasting_array(log_escape(printable, value) + 1, 2), *end = escaped;
	for (const char *at = printable; *at; *end++ = *at++)
		if (*at == '"' || *at == '\\')
			*end++ = '\\';
	return lasting_printf("%s%s%s=\"%s\"", labels, *labels ? "," : "", name, escaped);
}

static const char *labels_of(const struct state *state)
{
	static const char *const names[][3] = {
		// containerd's annotation, and CRI-O's
		{ "namespace", "io.kubernetes.cri.sandbox-namespace",
		  "io.kubernetes.pod.namespace" },
		{ "pod", "io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name" },
		{ "container", "io.kubernetes.cri.container-name", "io.kubernetes.container.name" },
	};
	json_object *annotations = field_at(state_config(state), "annotations").value, *value;
	const char *labels = add_label("", "id", state->id);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if ((value = json_object_object_get(annotations, names[i][1])
				     ?: json_object_object_get(annotations, names[i][2])))
			labels = add_label(labels, names[i][0], json_object_get_string(value));
	return labels;
}

static int64_t in_cgroup(const struct state *state, const struct figure *figure)
{
	int64_t value = figure_measure(&state->cgroup, figure);
	return (double)value < CGROUP_LIMIT_MOST ? value : -1;
}

// A sandbox's own figures stand with its first container.
static int64_t kernel_cpu(const struct state *state, const struct figure *figure)
{
	return state->is_member ? -1 : host_process_cpu(state->sentry.pid);
}

static int64_t kernel_memory(const struct state *state, const struct figure *figure)
{
	char pages[128];
	if (state->is_member ||
	    read_small_file(pages, sizeof pages, "/proc/%d/statm", state->sentry.pid) <= 0)
		return -1;
	return strtoll(strchrnul(pages, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int64_t gofer_cpu(const struct state *state, const struct figure *figure)
{
	return host_process_cpu(state->gofer.pid);
}

static void print_metric(const struct row *rows, const struct figure *figure,
			 int64_t (*measure)(const struct state *, const struct figure *))
{
	const char *name = figure->metric;
	printf("# TYPE picket_%s %s\n", name, strstr(name, "_total") ? "counter" : "gauge");
	for (; rows->labels; rows++) {
		int64_t value = measure(&rows->state, figure);
		if (value >= 0 && strstr(name, "_seconds"))
			printf("picket_%s{%s} %.6f\n", name, rows->labels, (double)value / SECOND);
		else if (value >= 0)
			printf("picket_%s{%s} %ld\n", name, rows->labels, value);
	}
}

long command_metrics(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	if (optind < argc)
		usage_error("metrics takes no argument");
	char **ids = state_list();
	struct row *rows = lasting_array(strings_count(ids) + 1, sizeof *rows), *next = rows;
	for (; *ids; ids++) {
		if (state_open(*ids, false, &next->state) < 0)
			continue;
		hostfd_close(&next->state.directory);
		enum status status = state_status(&next->state);
		if (status == STATUS_STOPPED || status == STATUS_CREATING)
			continue;
		next->labels = labels_of(&next->state);
		next++;
	}
	for (const struct figure *figure = figures; figure->path; figure++)
		print_metric(rows, figure, in_cgroup);
	print_metric(rows, &oom_kills, in_cgroup);
	print_metric(rows, &(struct figure){ .metric = "kernel_cpu_seconds_total" }, kernel_cpu);
	print_metric(rows, &(struct figure){ .metric = "kernel_resident_bytes" }, kernel_memory);
	print_metric(rows, &(struct figure){ .metric = "file_server_cpu_seconds_total" },
		     gofer_cpu);
	return log_failure(HOST(fflush(stdout)), "cannot print the metrics");
}
