#include "runtime/oci/mounts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/submounts.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

// Flags that no caller of mount(2) has.
enum {
	WANTS_ALL_READ_ONLY = 1 << 27,
	WANTS_ID_MAPS = 1 << 28,
	WANTS_COPY = 1 << 29,
	WANTS_PROPAGATION = 1 << 30
};

// A mount's flags hold for its submounts too, apart from `ro`.
static const struct mount_option {
	const char *name;
	unsigned set, clear;
	bool is_final; // runc applies it last, so no other option undoes it
} mount_options[] = {
	{ "ro", MS_RDONLY },
	{ "rro", MS_RDONLY | WANTS_ALL_READ_ONLY, .is_final = true },
	{ "rw", .clear = MS_RDONLY },
	{ "nosuid", MS_NOSUID },
	{ "suid", .clear = MS_NOSUID },
	{ "rnosuid", MS_NOSUID, .is_final = true },
	{ "nodev", MS_NODEV },
	{ "rnodev", MS_NODEV, .is_final = true },
	{ "dev", .clear = MS_NODEV },
	{ "noexec", MS_NOEXEC },
	{ "rnoexec", MS_NOEXEC, .is_final = true },
	{ "exec", .clear = MS_NOEXEC },
	{ "noatime", MS_NOATIME },
	{ "atime", .clear = MS_NOATIME },
	{ "nodiratime", MS_NODIRATIME },
	{ "diratime", .clear = MS_NODIRATIME },
	{ "relatime", MS_RELATIME },
	{ "norelatime", .clear = MS_RELATIME },
	{ "strictatime", MS_STRICTATIME },
	{ "nosymfollow", MS_NOSYMFOLLOW },
	{ "rnosymfollow", MS_NOSYMFOLLOW },
	{ "bind", MS_BIND },
	{ "rbind", MS_BIND | MS_REC },
	{ "idmap", WANTS_ID_MAPS },
	{ "ridmap", WANTS_ID_MAPS },
	{ "private" },
	{ "rprivate" },
	{ "slave", WANTS_PROPAGATION },
	{ "rslave", WANTS_PROPAGATION },
	{ "defaults" },
	{ "async" },
	{ "iversion" },
	{ "noiversion" },
	{ "lazytime" },
	{ "nolazytime" },
	{ "nostrictatime" },
	{ "loud" },
	{ "silent" },
	{ "tmpcopyup", WANTS_COPY },
};

json_object *oci_mount_options(void)
{
	json_object *names = json_object_new_array();
	for (size_t i = 0; i < ARRAY_SIZE(mount_options); i++)
		json_object_array_add(names, json_object_new_string(mount_options[i].name));
	return names;
}

static const struct mount_option *find_option(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(mount_options); i++)
		if (strcmp(name, mount_options[i].name) == 0)
			return &mount_options[i];
	return NULL;
}

static void read_options(struct field list, struct mount_spec *mount)
{
	mount->options = "";
	unsigned final = 0;
	for (char **name = field_strings(list); *name; name++) {
		const struct mount_option *option = find_option(*name);
		if (option && option->is_final)
			final |= option->set;
		else if (option)
			mount->flags = (mount->flags & ~option->clear) | option->set;
		else // the filesystem's own
			mount->options = lasting_printf("%s%s%s", mount->options,
							*mount->options ? "," : "", *name);
	}
	mount->flags |= final;
}

// A device is refused, unless there is a `device` to describe it in.
static const char *read_host_path(struct field field, const char *bundle, struct stat *device)
{
	const char *path = field_string(field_required(field), NULL);
	const char *real =
		realpath(path[0] == '/' ? path : lasting_printf("%s/%s", bundle, path), NULL);
	struct stat status;
	if (!real || stat(real, &status) < 0)
		field_refuse(field, "is %s: %s", path, strerror(errno));
	if (device && (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
		*device = status;
	else if (device && S_ISSOCK(status.st_mode) && !(settings.host_sockets & HOST_SOCKETS_OPEN))
		field_refuse(field, "is the socket %s, which needs --host-uds=open", path);
	else if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) &&
		 !(device && S_ISSOCK(status.st_mode)))
		field_refuse(field, "is %s, which is neither a directory nor a regular file", path);
	return real;
}

static struct gofer_export *add_export(struct gofer_config *gofer, struct mount_spec *mount,
				       const char *host_path)
{
	struct gofer_export *exports = (struct gofer_export *)gofer->exports;
	mount->export = (uint32_t)gofer->export_count++;
	mount->writable = mount->host != HOST_OVERLAY && !(mount->flags & MS_RDONLY);
	exports[mount->export] =
		(struct gofer_export){ host_path, mount->destination, mount->writable };
	exports[mount->export].without_submounts = !(mount->flags & MS_REC);
	mount->flags &= ~MS_REC;
	return &exports[mount->export];
}

// Paths are resolved inside the container, so here they only need tidying.
static const char *read_destination(struct field field)
{
	const char *given = field_string(field_required(field), NULL);
	char *path = lasting_printf("%s%s", given[0] == '/' ? "" : "/", given);
	for (size_t len = strlen(path); len && path[len - 1] == '/';)
		path[--len] = '\0';
	if (!path[0])
		field_refuse(field, "is the root");
	return path;
}

static struct id_maps read_id_maps(struct field entry, const struct container_spec *container,
				   struct mount_spec *mount)
{
	struct id_maps maps = id_maps_read(entry);
	if (!maps.uids.count && mount->flags & WANTS_ID_MAPS) {
		maps = (struct id_maps){ container->uids, container->gids };
		if (!maps.uids.count)
			field_refuse(field_at(entry, "uidMappings"), "is missing");
	}
	mount->flags &= ~WANTS_ID_MAPS;
	return maps;
}

// The sandbox has null, zero, full, random, urandom, tty, tun and fuse of its own, and none of the
// host's.
static bool has_driver(struct device_spec device)
{
	const dev_t own[] = { makedev(1, 3), makedev(1, 5), makedev(1, 7), makedev(1, 8),
			      makedev(1, 9), makedev(5, 0), TUN_DEVICE,	   FUSE_DEVICE };
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		if (S_ISCHR(device.mode) && device.number == own[i])
			return true;
	return false;
}

static struct mount_spec read_device(struct field entry)
{
	const char *type = field_string(field_required(field_at(entry, "type")), NULL);
	if (strlen(type) != 1 || !strchr("cub", *type))
		field_refuse(field_at(entry, "type"), "is '%s', which is not supported", type);
	mode_t mode = (mode_t)field_integer(field_at(entry, "fileMode"), 0, UINT32_MAX, 0666);
	return (struct mount_spec){
		read_destination(field_at(entry, "path")),
		.type = DEVICE_NODE,
		.device = { (*type == 'b' ? S_IFBLK : S_IFCHR) | (mode & ACCESSPERMS),
			    (uid_t)field_integer(field_at(entry, "uid"), 0, ID_NONE - 1, 0),
			    (gid_t)field_integer(field_at(entry, "gid"), 0, ID_NONE - 1, 0),
			    makedev(field_integer(field_at(entry, "major"), 0, UINT32_MAX, 0),
				    field_integer(field_at(entry, "minor"), 0, UINT32_MAX, 0)) },
	};
}

// --privileged lists every device of the host. A node that cannot be opened would only mislead.
static void leave_out_host_devices(struct container_spec *container)
{
	size_t kept = 0;
	const char *first = NULL;
	for (size_t i = 0; i < container->mount_count; i++) {
		const struct mount_spec *mount = &container->mounts[i];
		if (!mount->device.mode || has_driver(mount->device))
			container->mounts[kept++] = *mount;
		else
			first = first ?: mount->destination;
	}
	if (first)
		log_warning("the host's devices are never shared: %zu left out, such as %s",
			    container->mount_count - kept, first);
	container->mount_count = kept;
}

// Whether the config puts something else there, after the mount that is being read.
static bool is_covered_later(const struct oci_config *config, const char *path)
{
	struct field list = field_at(config->json, "mounts");
	// Each entry that has been read has made one mount, as have the root and each submount.
	size_t next = config->container.mount_count - config->submount_count - 1;
	for (size_t i = next; i < field_count(list); i++)
		if (path_is_within(path,
				   read_destination(field_at(field_item(list, i), "destination"))))
			return true;
	return path_is_within_any(path, config->container.read_only_paths) ||
	       path_is_within_any(path, config->container.masked_paths);
}

// Each is an export of its own, so that all of the read-only one is so on the host.
static void add_writable_submounts(struct oci_config *config, const struct mount_spec *top,
				   const char *source)
{
	struct container_spec *container = &config->container;
	size_t room = GOFER_EXPORTS_MAX - 1 - field_count(field_at(config->json, "mounts"));
	for (char **path = submounts_writable(source); *path; path++) {
		const char *destination = lasting_printf("%s%s", top->destination,
							 *path + (source[1] ? strlen(source) : 0));
		if (is_covered_later(config, destination)) // only a fallen Sentry could use it
			continue;
		if (config->submount_count >= room) {
			log_warning("there are too many mounts, so %s and later ones are read-only",
				    *path);
			return;
		}
		config->submount_count++;
		struct mount_spec *mount = &container->mounts[container->mount_count++];
		*mount = *top;
		mount->destination = destination;
		mount->flags = (top->flags & ~MS_RDONLY) | MS_REC;
		add_export(&config->gofer, mount, *path)->is_submount = true;
	}
}

static void read_bind(struct field entry, struct oci_config *config, struct mount_spec *mount,
		      unsigned wants)
{
	struct stat device = { 0 };
	const char *source = read_host_path(field_at(entry, "source"), config->bundle, &device);
	if (device.st_mode) {
		*mount = (struct mount_spec){
			mount->destination, mount->flags & ~MS_REC, .type = DEVICE_NODE,
			.device = { device.st_mode, .number = device.st_rdev }
		};
		return;
	}
	// How rootless specs ask for these.
	bool is_proc = strcmp(source, "/proc") == 0 && strcmp(mount->destination, source) == 0;
	if (is_proc || strcmp(source, "/sys") == 0) {
		*mount = (struct mount_spec){ mount->destination, mount->flags & ~MS_REC,
					      .type = is_proc ? "proc" : "sysfs", .options = "" };
		return;
	}
	// Linux ignores a filesystem's own options on a bind, but a bare word may be a restriction.
	struct field options = field_at(entry, "options");
	for (char **name = field_strings(options); *name; name++)
		if (**name && !find_option(*name) && !strchr(*name, '='))
			field_refuse(options, "has '%s', which is not supported", *name);
	mount->host = HOST_SHARED;
	struct gofer_export *export = add_export(&config->gofer, mount, source);
	struct id_maps maps = read_id_maps(entry, &config->container, mount);
	config->export_maps[mount->export] = maps;
	// A mount that arrived later would keep its own flags, and so be writable on the host.
	export->is_slave = wants & WANTS_PROPAGATION && mount->writable;
	if (wants & WANTS_PROPAGATION && !mount->writable)
		log_warning("what the host mounts from now on will not appear under %s, which is "
			    "read-only",
			    mount->destination);
	// Under a slave bind, writes to a submount would go on after the host had unmounted it.
	if (!mount->writable && !export->without_submounts && !wants && !maps.uids.count)
		add_writable_submounts(config, mount, source);
}

static void add_mount(struct field entry, struct oci_config *config)
{
	struct mount_spec *mount = &config->container.mounts[config->container.mount_count++];
	*mount = (struct mount_spec){ read_destination(field_at(entry, "destination")) };
	mount->type = field_string(field_at(entry, "type"), "none");
	read_options(field_at(entry, "options"), mount);
	bool binds = mount->flags & MS_BIND || strcmp(mount->type, "bind") == 0;
	// /dev is filled with our own devices.
	mount->copies_up = mount->flags & WANTS_COPY && !binds &&
			   strcmp(mount->type, "tmpfs") == 0 &&
			   strcmp(mount->destination, "/dev") != 0;
	unsigned wants = mount->flags & (WANTS_PROPAGATION | WANTS_ALL_READ_ONLY);
	mount->flags &= ~(MS_BIND | WANTS_COPY | wants);
	if (binds) {
		read_bind(entry, config, mount, wants);
		return;
	}
	if (id_maps_read(entry).uids.count || mount->flags & WANTS_ID_MAPS)
		field_refuse(entry, "has id maps, which only a bind can have");
	const char *source = field_string(field_at(entry, "source"), "");
	mount->source = *source ? source : NULL;
	if (strcmp(mount->type, "cgroup") == 0)
		mount->type = "cgroup2";
	if (strcmp(mount->type, "tmpfs") == 0 && !strstr(mount->options, "mode=")) {
		mount->type = TMPFS_WITH_COVERED_MODE;
		return;
	}
	static const char *const types[] = {
		"tmpfs", "proc", "sysfs", "devpts", "mqueue", "cgroup2"
	};
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (strcmp(mount->type, types[i]) == 0)
			return;
	field_refuse(field_at(entry, "type"), "is '%s', which is not supported", mount->type);
}

void oci_mounts_read(struct oci_config *config)
{
	struct container_spec *container = &config->container;
	struct gofer_config *gofer = &config->gofer;
	struct field list = field_at(config->json, "mounts");
	size_t count = field_count(list);
	if (count >= GOFER_EXPORTS_MAX)
		field_refuse(list, "has more than %d entries", GOFER_EXPORTS_MAX - 1);
	struct field devices = field_at(config->json, "linux.devices");
	container->mounts = lasting_array(GOFER_EXPORTS_MAX + field_count(devices) + 1,
					  sizeof *container->mounts);
	gofer->serves_engine = true;
	gofer->host_sockets = settings.host_sockets;
	gofer->exports = lasting_array(GOFER_EXPORTS_MAX, sizeof *gofer->exports);
	config->export_maps = lasting_array(GOFER_EXPORTS_MAX, sizeof *config->export_maps);

	// A read-only root gets an overlay, to hold the mount points that it lacks.
	bool read_only = field_bool(field_at(config->json, "root.readonly"));
	struct mount_spec *root = &container->mounts[container->mount_count++];
	*root = (struct mount_spec){ "/", MS_REC | (read_only ? MS_RDONLY : 0),
				     read_only || settings.overlay ? HOST_OVERLAY : HOST_OWNED };
	if (settings.overlay && settings.overlay_size)
		root->options = lasting_printf("size=%lu", settings.overlay_size);
	add_export(gofer, root,
		   read_host_path(field_at(config->json, "root.path"), config->bundle, NULL));

	bool has_devices = false;
	for (size_t i = 0; i < count; i++)
		add_mount(field_item(list, i), config);
	for (size_t i = 0; i < container->mount_count; i++)
		has_devices |= strcmp(container->mounts[i].destination, "/dev") == 0;
	if (!has_devices) { // every container is owed /dev/null and its kin
		memmove(root + 2, root + 1, (container->mount_count++ - 1) * sizeof *root);
		root[1] = (struct mount_spec){ "/dev", MS_NOSUID, .type = "tmpfs",
					       .options = "mode=755" };
	}
	for (size_t i = 0; i < field_count(devices); i++)
		container->mounts[container->mount_count++] = read_device(field_item(devices, i));
	leave_out_host_devices(container);
}
