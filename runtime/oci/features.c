// features: what a config.json may ask for.
#include <stdio.h>

#include "runtime/core/capabilities.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/config.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/mounts.h"
#include "runtime/support/json.h"

long command_features(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	json_object *features = json_tokener_parse(
		"{'ociVersionMin': '1.0.0', 'ociVersionMax': '" OCI_VERSION "', 'linux': {"
		" 'namespaces': ['cgroup', 'ipc', 'mount', 'network', 'pid', 'time', 'user', "
		"'uts'],"
		" 'cgroup': {'v1': true, 'v2': true, 'systemd': true, 'systemdUser': true},"
		" 'mountExtensions': {'idmap': {'enabled': true}},"
		" 'seccomp': {'enabled': true}, 'apparmor': {'enabled': false},"
		" 'selinux': {'enabled': false}}}");
	put_strings(features, "hooks", hook_names);
	put_member(features, "mountOptions", oci_mount_options());
	put_strings(put_object(features, "linux"), "capabilities", capability_names);
	puts(json_readable(features));
	return 0;
}
