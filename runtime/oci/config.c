#include "runtime/oci/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/cgroup/oom.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/annotations.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/limits.h"
#include "runtime/oci/mounts.h"
#include "runtime/oci/namespaces.h"
#include "runtime/oci/seccomp.h"
#include "runtime/support/lasting.h"

static void check_the_rest(struct field json)
{
	struct field version = field_required(field_at(json, "ociVersion"));
	if (strncmp(field_string(version, NULL), "1.", 2) != 0)
		field_refuse(version, "must be 1.x");
	static const char *const unsupported[] = { "linux.netDevices", "linux.intelRdt",
						   "linux.personality", "linux.timeOffsets",
						   "linux.memoryPolicy" };
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
		field_refuse_if_set(field_at(json, unsupported[i]));
	hooks_check(json);
	annotations_apply(field_at(json, "annotations"));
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
	container->id = id;
	container->oom_score_adj = config.oom_score == OOM_SCORE_INHERITED ? 0 : config.oom_score;
	oci_namespaces_read(&config);
	container->masked_paths = field_strings(field_at(linux_part, "maskedPaths"));
	container->read_only_paths = field_strings(field_at(linux_part, "readonlyPaths"));
	oci_mounts_read(&config);
	container->names = lasting_array(1, sizeof *container->names);
	container->names[container->name_count++] =
		(struct name_spec){ config.process.spec.cwd, .mode = 0755 };
	container->sysctls = read_sysctls(field_at(linux_part, "sysctl"));
	container->host_name = field_string(field_at(json, "hostname"), "");
	if (!*container->host_name)
		container->host_name = "picket";
	container->domain_name = field_string(field_at(json, "domainname"), NULL);
	oci_process_find_home(&config.process, config.gofer.exports[0].host_path);
	return config;
}
