#include "runtime/oci/config.h"

#include <linux/sched.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/cgroup/oom.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/limits.h"
#include "runtime/oci/mounts.h"
#include "runtime/oci/rules.h"
#include "runtime/oci/seccomp.h"
#include "runtime/support/lasting.h"

// Engines name a container's namespace by the pid that we gave them, which is its stand-in's.
static bool find_owner(const char *path, struct state *out)
{
	if (strncmp(path, "/proc/", 6) != 0)
		return false;
	long pid = strtol(path + 6, NULL, 10);
	if (out->id && out->stand_in.pid == pid) // which saves a search
		return true;
	for (char **id = state_list(); *id; id++) {
		struct host_process stand_in = state_peek(*id).stand_in;
		OWNED_FD running = stand_in.pid == pid ? host_process_open(stand_in) : HOSTFD_NONE;
		if (running.raw >= 0 && state_open(*id, false, out) == 0) {
			hostfd_close(&out->directory);
			return true;
		}
	}
	return false;
}

struct joining {
	struct state with; // has no id until a namespace is shared
	unsigned kinds;
};

static void join(struct joining *joining, struct field path, unsigned kind)
{
	struct state owner = joining->with;
	if (!find_owner(field_string(path, NULL), &owner)) {
		if (kind == CLONE_NEWNET) // one of the host's
			return;
		field_refuse(path, "is not the namespace of a running picket container");
	}
	if (kind == CLONE_NEWTIME) // none has offsets, so all are alike
		return;
	if (joining->with.id && owner.sentry.pid != joining->with.sentry.pid)
		field_refuse(path, "is in another sandbox than the container's other namespaces");
	if (!joining->with.id || kind == CLONE_NEWPID) // the others are the same throughout a pod
		joining->with = owner;
	joining->kinds |= kind;
}

static bool maps_root(const struct id_map_spec *map)
{
	for (size_t i = 0; i < map->count; i++)
		if (map->extents[i].inside == 0)
			return true;
	return false;
}

static void read_user_namespace(struct field linux_part, struct container_spec *container)
{
	struct id_maps maps = id_maps_read(linux_part);
	if (!maps_root(&maps.uids) || !maps_root(&maps.gids))
		field_refuse(
			field_at(linux_part, maps_root(&maps.uids) ? "gidMappings" : "uidMappings"),
			"must map the id 0, since there is a user namespace");
	if (geteuid() == 0) {
		container->uids = maps.uids;
		container->gids = maps.gids;
	} else if (maps.uids.count > 1 || maps.uids.extents[0].global != geteuid()) {
		// That one mapping is what the gofer does for such a user anyway.
		field_refuse(field_at(linux_part, "uidMappings"),
			     "may map only the caller, unless that is root");
	}
}

// A kind that is left out stands for the host's namespace. A private one only shows less.
static void warn_of_the_hosts(unsigned listed)
{
	if (!(listed & CLONE_NEWPID))
		log_warning("the host's pid namespace is never shared: the container has its own");
	if (!(listed & CLONE_NEWIPC))
		log_warning("the host's ipc namespace is never shared: the container has its own");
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
		      { "time", CLONE_NEWTIME },
		      { "user", CLONE_NEWUSER } };
	struct joining joining = { 0 };
	unsigned listed = 0, listed_kinds = 0;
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
		if (kinds[k].joinable == CLONE_NEWUSER && !*field_string(path, ""))
			read_user_namespace(linux_part, &config->container);
		if (listed & 1U << k)
			field_refuse(field_at(entry, "type"), "is '%s' for the second time", type);
		listed |= 1U << k;
		listed_kinds |= kinds[k].joinable;
		if (kinds[k].joinable == CLONE_NEWNET)
			config->network = field_string(path, "");
		if (!kinds[k].joinable)
			field_refuse_if_set(path);
		else if (*field_string(path, ""))
			join(&joining, path, kinds[k].joinable);
	}
	if (id_maps_read(linux_part).uids.count && !(listed_kinds & CLONE_NEWUSER))
		field_refuse(list, "has no user namespace, which linux.uidMappings needs");
	if (joining.kinds && !(config->network && *config->network))
		field_refuse(list, "shares namespaces with a container, but not its network");
	warn_of_the_hosts(listed_kinds);
	if (joining.with.id && rules_refuse_beside(joining.with.stand_in.pid) < 0)
		exit(EXIT_PICKET_FAILED);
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
						   "process.selinuxLabel", "linux.mountLabel" };
	for (size_t i = 0; i < ARRAY_SIZE(not_applied); i++)
		if (field_at(json, not_applied[i]).value)
			log_warning("%s is not applied", field_at(json, not_applied[i]).name);
	struct field propagation = field_at(json, "linux.rootfsPropagation");
	const char *kind = field_string(propagation, "");
	if (strstr(kind, "shared") || strstr(kind, "slave"))
		log_warning("%s is not applied: every mount is private", propagation.name);
}

static char **read_sysctls(struct field object)
{
	char **list = field_keys(object);
	for (char **at = list; *at; at++)
		*at = lasting_printf("%s=%s", *at, field_string(field_member(object, *at), ""));
	return list;
}

static void read_cgroup(struct field linux_part, const char *id, struct oci_config *config)
{
	struct field path = field_at(linux_part, "cgroupsPath");
	if (settings.no_cgroups)
		return;
	config->resources = resources_read(field_at(linux_part, "resources"));
	const char *given = field_string(path, "");
	// Engines that take no flags for us still say which driver they use.
	if (settings.systemd_cgroup || (strstr(given, ".slice:") && !strchr(given, '/')))
		config->scope = scope_read(path, id);
	else if (strstr(lasting_printf("/%s/", given), "/../"))
		field_refuse(path, "may not hold '..'");
	else
		config->cgroup_path = *given ? given : lasting_printf("picket-%s", id);
}

struct oci_config oci_config_read(const char *bundle, const char *id)
{
	struct oci_config config = { .bundle = realpath(bundle, NULL) };
	config.json = field_read_file(lasting_printf("%s/config.json", config.bundle ?: bundle));
	struct field json = config.json, linux_part = field_at(json, "linux");
	check_the_rest(json);
	config.process = oci_process_read(field_at(json, "process"));
	oci_seccomp_compile(field_at(linux_part, "seccomp"), &config.process.spec);
	config.oom_score = (int)field_integer(field_at(json, "process.oomScoreAdj"), -OOM_SCORE_MAX,
					      OOM_SCORE_MAX, OOM_SCORE_INHERITED);
	read_cgroup(linux_part, id, &config);
	struct field manager = field_member(field_at(json, "annotations"), "io.container.manager");
	config.is_podmans = strcmp(field_string(manager, ""), "libpod") == 0;

	struct container_spec *container = &config.container;
	read_namespaces(linux_part, &config);
	oci_mounts_read(&config);
	container->names = lasting_array(1, sizeof *container->names);
	container->names[container->name_count++] =
		(struct name_spec){ config.process.spec.cwd, .mode = 0755 };
	container->masked_paths = field_strings(field_at(linux_part, "maskedPaths"));
	container->read_only_paths = field_strings(field_at(linux_part, "readonlyPaths"));
	container->sysctls = read_sysctls(field_at(linux_part, "sysctl"));
	container->host_name = field_string(field_at(json, "hostname"), "");
	if (!*container->host_name)
		container->host_name = "picket";
	container->domain_name = field_string(field_at(json, "domainname"), NULL);
	oci_process_find_home(&config.process, config.gofer.exports[0].host_path);
	return config;
}
