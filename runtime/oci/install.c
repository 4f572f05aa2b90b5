// install: what an engine's configuration needs in order to use picket.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/oci/field.h"
#include "runtime/settings.h"

// The binary's path goes between the two parts, if there is a second.
static const struct entry {
	const char *engine, *before, *after;
} entries[] = {
	{ "containerd",
	  "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.picket]\n"
	  "runtime_type = \"io.containerd.runc.v2\"\n"
	  "options = { BinaryName = ",
	  ", Root = \"/run/picket\" }\n" },
	{ "docker", "{ \"runtimes\": { \"picket\": { \"path\": ", " } } }\n" },
	{ "podman", "[engine.runtimes]\npicket = [", "]\n" },
	{ "kubernetes", "apiVersion: node.k8s.io/v1\n"
			"kind: RuntimeClass\n"
			"metadata:\n"
			"  name: picket\n"
			"handler: picket\n"
			"scheduling:\n"
			"  nodeSelector:\n"
			"    picket/runtime: \"true\"\n" },
};

long command_install(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	const char *path = realpath("/proc/self/exe", NULL);
	if (!path)
		return log_failure(-errno, "cannot find picket's own path");
	// TOML quotes as JSON does.
	const char *quoted = json_object_to_json_string_ext(json_object_new_string(path),
							    JSON_C_TO_STRING_NOSLASHESCAPE);
	for (const struct entry *at = entries; at < entries + ARRAY_SIZE(entries); at++)
		if (argc - optind == 1 && strcmp(argv[optind], at->engine) == 0) {
			printf("%s%s%s", at->before, at->after ? quoted : "", at->after ?: "");
			return 0;
		}
	usage_error("install needs one of containerd, docker, podman and kubernetes");
}
