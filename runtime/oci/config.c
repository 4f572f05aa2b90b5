#include "runtime/oci/config.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/seccomp.h"

// Engines name a container's namespace by the pid that we gave them, which is its stand-in's.
static bool find_owner(const char *path, struct state *out)
{
	if (strncmp(path, "/proc/", 6) != 0)
		return false;
	long pid = strtol(path + 6, NULL, 10);
	for (char **id = state_list(); *id; id++) {
		if (state_open(*id, false, out) < 0)
			continue;
		hostfd_close(&out->directory);
		if (out->stand_in.pid == pid && state_status(out) != STATUS_STOPPED)
			return true;
	}
	return false;
}

struct joining {
	struct state with; // has no id until a namespace is shared
	unsigned kinds;
};

static void join(struct joining *joining, struct field path, unsigned kind)
{
	struct state owner;
	if (!find_owner(field_string(path, NULL), &owner)) {
		if (kind == CLONE_NEWNET) // one of the host's
			return;
		field_refuse(path, "is not the namespace of a running picket container");
	}
	if (joining->with.id && owner.sentry.pid != joining->with.sentry.pid)
		field_refuse(path, "is in another sandbox than the container's other namespaces");
	if (!joining->with.id || kind == CLONE_NEWPID) // the others are the same throughout a pod
		joining->with = owner;
	joining->kinds |= kind;
}

// The one mapping that an ordinary user can have is what picket does for such a user anyway.
static void check_user_namespace(struct field linux_part, struct field entry)
{
	struct field map = field_at(linux_part, "uidMappings");
	bool is_own_id = geteuid() != 0 && field_count(map) == 1 &&
			 field_unsigned(field_at(field_item(map, 0), "containerID"), 1) == 0 &&
			 field_unsigned(field_at(field_item(map, 0), "hostID"), 0) == geteuid();
	if (!is_own_id)
		field_refuse(entry,
			     "is a user namespace, which is supported only if it maps root to "
			     "the ordinary user who runs picket");
}

static void read_namespaces(struct field linux_part, struct oci_config *config)
{
	static const struct {
		const char *type;
		unsigned joinable;
	} kinds[] = { { "network", CLONE_NEWNET },
		      { "ipc", CLONE_NEWIPC },
		      { "uts", CLONE_NEWUTS },
		      { "pid", CLONE_NEWPID },
		      { "mount" },
		      { "cgroup" },
		      { "user" } };
	struct joining joining = { 0 };
	struct field list = field_at(linux_part, "namespaces");
	for (size_t i = 0; i < field_count(list); i++) {
		struct field entry = field_item(list, i), path = field_at(entry, "path");
		const char *type = field_string(field_required(field_at(entry, "type")), NULL);
		size_t k = 0;
		while (k < ARRAY_SIZE(kinds) && strcmp(type, kinds[k].type) != 0)
			k++;
		if (k == ARRAY_SIZE(kinds))
			field_refuse(field_at(entry, "type"), "is '%s', which is not supported",
				     type);
		if (strcmp(type, "user") == 0)
			check_user_namespace(linux_part, entry);
		if (kinds[k].joinable == CLONE_NEWNET)
			config->network = field_string(path, "");
		if (!kinds[k].joinable)
			field_refuse_if_set(path);
		else if (*field_string(path, ""))
			join(&joining, path, kinds[k].joinable);
	}
	if (joining.kinds && !(config->network && *config->network))
		field_refuse(list, "shares namespaces with a container, but not its network");
	config->joins = joining.with.id;
	config->container.shared_namespaces = joining.kinds;
}

static void check_the_rest(struct field json)
{
	struct field version = field_required(field_at(json, "ociVersion"));
	if (strncmp(field_string(version, NULL), "1.", 2) != 0)
		field_refuse(version, "must be 1.x");
	static const char *const unsupported[] = { "linux.devices",	"linux.netDevices",
						   "linux.intelRdt",	"linux.personality",
						   "linux.timeOffsets", "linux.memoryPolicy" };
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
		field_refuse_if_set(field_at(json, unsupported[i]));
	hooks_check(json);
	field_keys(field_at(json, "annotations")); // checks its type
	// Engines send these by default. They guard the host's kernel, which the guest never calls.
	static const char *const not_applied[] = { "process.apparmorProfile",
						   "process.selinuxLabel" };
	for (size_t i = 0; i < ARRAY_SIZE(not_applied); i++)
		if (field_at(json, not_applied[i]).value)
			log_warning("%s is not applied", field_at(json, not_applied[i]).name);
}

static char **read_sysctls(struct field object)
{
	char **list = field_keys(object);
	for (char **at = list; *at; at++)
		*at = lasting_printf("%s=%s", *at, field_string(field_member(object, *at), ""));
	return list;
}

struct oci_config oci_config_read(const char *bundle)
{
	struct oci_config config = { .bundle = realpath(bundle, NULL) };
	config.json = field_read_file(lasting_printf("%s/config.json", config.bundle ?: bundle));
	struct field json = config.json, linux_part = field_at(json, "linux");
	check_the_rest(json);
	config.process = oci_process_read(field_at(json, "process"));
	oci_seccomp_compile(field_at(linux_part, "seccomp"), &config.process.spec);
	config.oom_score_adj = field_at(json, "process.oomScoreAdj");
	field_integer(config.oom_score_adj, -1000, 1000, 0);
	config.resources = resources_read(field_at(linux_part, "resources"));
	struct field cgroup_path = field_at(linux_part, "cgroupsPath");
	config.cgroup_path = *field_string(cgroup_path, "") ? field_string(cgroup_path, "") : NULL;
	if (config.cgroup_path && strstr(lasting_printf("/%s/", config.cgroup_path), "/../"))
		field_refuse(cgroup_path, "may not hold '..'");

	struct container_spec *container = &config.container;
	oci_mounts_read(json, config.bundle, container, &config.gofer);
	container->masked_paths = field_strings(field_at(linux_part, "maskedPaths"));
	container->read_only_paths = field_strings(field_at(linux_part, "readonlyPaths"));
	container->sysctls = read_sysctls(field_at(linux_part, "sysctl"));
	container->host_name = field_string(field_at(json, "hostname"), "picket");
	container->domain_name = field_string(field_at(json, "domainname"), NULL);
	read_namespaces(linux_part, &config);
	oci_process_find_home(&config.process, config.gofer.exports[0].host_path);
	return config;
}
