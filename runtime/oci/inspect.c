// The commands that only tell: state, list, ps, features and spec.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/do/named.h"
#include "runtime/oci/config.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/oci/mounts.h"
#include "runtime/settings.h"

#define READABLE \
	(JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE)

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_IDS };

static long print_json(json_object *value)
{
	puts(json_object_to_json_string_ext(value, READABLE));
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
	if (state_is_of_do(&state) && format == FORMAT_TABLE)
		return name_list_processes(&state);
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

static json_object *array_of(const char *const *strings)
{
	json_object *array = json_object_new_array();
	for (; *strings; strings++)
		json_object_array_add(array, json_object_new_string(*strings));
	return array;
}

long command_features(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	json_object *features = json_tokener_parse(
		"{'ociVersionMin': '1.0.0', 'ociVersionMax': '" OCI_VERSION "', 'linux': {"
		" 'namespaces': ['cgroup', 'ipc', 'mount', 'network', 'pid', 'user', 'uts'],"
		" 'cgroup': {'v1': true, 'v2': true, 'systemd': true, 'systemdUser': true},"
		" 'mountExtensions': {'idmap': {'enabled': true}},"
		" 'seccomp': {'enabled': true}, 'apparmor': {'enabled': false},"
		" 'selinux': {'enabled': false}}}");
	json_object_object_add(features, "hooks", array_of(hook_names));
	json_object_object_add(features, "mountOptions", oci_mount_options());
	json_object_object_add(json_object_object_get(features, "linux"), "capabilities",
			       array_of(capability_names));
	return print_json(features);
}

static const char example_config[] =
	"{'ociVersion': '" OCI_VERSION "',"
	" 'process': {'terminal': true, 'user': {'uid': 0, 'gid': 0}, 'args': ['sh'], 'cwd': '/',"
	"  'env': ['PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin',"
	"   'TERM=xterm'],"
	"  'capabilities': {"
	"   'bounding': ['CAP_AUDIT_WRITE', 'CAP_KILL', 'CAP_NET_BIND_SERVICE'],"
	"   'effective': ['CAP_AUDIT_WRITE', 'CAP_KILL', 'CAP_NET_BIND_SERVICE'],"
	"   'permitted': ['CAP_AUDIT_WRITE', 'CAP_KILL', 'CAP_NET_BIND_SERVICE']},"
	"  'rlimits': [{'type': 'RLIMIT_NOFILE', 'hard': 1024, 'soft': 1024}],"
	"  'noNewPrivileges': true},"
	" 'root': {'path': 'rootfs', 'readonly': true},"
	" 'hostname': 'picket',"
	" 'mounts': ["
	"  {'destination': '/proc', 'type': 'proc', 'source': 'proc'},"
	"  {'destination': '/dev', 'type': 'tmpfs', 'source': 'tmpfs',"
	"   'options': ['nosuid', 'mode=755', 'size=65536k']},"
	"  {'destination': '/dev/pts', 'type': 'devpts', 'source': 'devpts',"
	"   'options': ['nosuid', 'noexec', 'newinstance', 'ptmxmode=0666', 'mode=0620']},"
	"  {'destination': '/dev/shm', 'type': 'tmpfs', 'source': 'shm',"
	"   'options': ['nosuid', 'noexec', 'nodev', 'mode=1777', 'size=65536k']},"
	"  {'destination': '/sys', 'type': 'sysfs', 'source': 'sysfs',"
	"   'options': ['nosuid', 'noexec', 'nodev', 'ro']}],"
	" 'linux': {'namespaces': [{'type': 'pid'}, {'type': 'network'}, {'type': 'ipc'},"
	"  {'type': 'uts'}, {'type': 'mount'}]}}";

static void map_root_to_caller(json_object *linux_part)
{
	const char *keys[] = { "uidMappings", "gidMappings" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_object_object_add(linux_part, keys[i],
				       json_tokener_parse(lasting_printf(
					       "[{'containerID': 0, 'hostID': %u, 'size': 1}]",
					       i ? getegid() : geteuid())));
	json_object_array_add(json_object_object_get(linux_part, "namespaces"),
			      json_tokener_parse("{'type': 'user'}"));
}

long command_spec(int argc, char **argv)
{
	static const struct option flags[] = { { "bundle", required_argument, NULL, 'b' }, { 0 } };
	const char *bundle = ".";
	while (settings_next_flag(argc, argv, flags, true) != -1)
		bundle = optarg;
	const char *path = lasting_printf("%s/config.json", bundle);
	OWNED_FD fd = { open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) };
	json_object *config = json_tokener_parse(example_config);
	if (settings.rootless)
		map_root_to_caller(put_object(config, "linux"));
	const char *text = json_object_to_json_string_ext(config, READABLE);
	if (fd.raw < 0 || dprintf(fd.raw, "%s\n", text) < 0)
		return log_failure(-errno, "cannot write %s", path);
	return 0;
}
