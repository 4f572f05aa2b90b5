// spec: a config.json to start from.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/config.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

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
		put_member(linux_part, keys[i],
			   json_tokener_parse(
				   lasting_printf("[{'containerID': 0, 'hostID': %u, 'size': 1}]",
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
	const char *text = json_readable(config);
	if (fd.raw < 0 || dprintf(fd.raw, "%s\n", text) < 0)
		return log_failure(-errno, "cannot write %s", path);
	return 0;
}
