#include "runtime/oci/users.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/support/lasting.h"

static uint32_t read_number(struct field entry, const char *key, int64_t lowest, int64_t highest)
{
	struct field number = field_at(entry, key);
	return (uint32_t)field_integer(lowest ? field_required(number) : number, lowest, highest,
				       0);
}

static struct id_map_spec read_map(struct field list)
{
	size_t count = field_count(list);
	if (count > ID_MAP_EXTENTS_MAX)
		field_refuse(list, "has more than %d entries", ID_MAP_EXTENTS_MAX);
	struct id_extent *extents = lasting_array(count, sizeof *extents);
	for (struct id_extent *added = extents; added < extents + count; added++) {
		struct field entry = field_item(list, (size_t)(added - extents));
		added->inside = read_number(entry, "containerID", 0, ID_NONE - 1);
		added->global = read_number(entry, "hostID", 0, ID_NONE - 1);
		added->len =
			read_number(entry, "size", 1, ID_NONE - MAX(added->inside, added->global));
		for (const struct id_extent *earlier = extents; earlier < added; earlier++)
			if (id_extents_overlap(earlier, added))
				field_refuse(entry, "overlaps an earlier entry");
	}
	return (struct id_map_spec){ extents, count };
}

struct id_maps id_maps_read(struct field object)
{
	struct field uids = field_at(object, "uidMappings"), gids = field_at(object, "gidMappings");
	struct id_maps maps = { read_map(uids), read_map(gids) };
	if (!maps.uids.count != !maps.gids.count)
		field_refuse(maps.uids.count ? gids : uids, "is missing");
	return maps;
}

static long write_map(pid_t pid, const char *file, const struct id_map_spec *map)
{
	// The gofer makes files as root and then gives them away, so root needs an id on the disk.
	const struct id_extent for_gofer = { ID_NONE - 1, 0, 1 };
	bool needs_one = true;
	TEXT(text, &kernel_account);
	for (const struct id_extent *at = map->extents; at < map->extents + map->count; at++) {
		text_printf(&text, "%u %u %u\n", at->inside, at->global, at->len);
		needs_one &= !id_extents_overlap(at, &for_gofer);
	}
	if (needs_one)
		text_printf(&text, "%u 0 1\n", for_gofer.inside);
	OWNED_FD fd = { (int)TRY(
		HOST(open(lasting_printf("/proc/%d/%s", pid, file), O_WRONLY | O_CLOEXEC))) };
	return text.failed ? -ENOMEM : HOST(write(fd.raw, text.data, text.len));
}

static long open_mapped_namespace(pid_t pid, const struct id_maps *maps)
{
	TRY(write_map(pid, "uid_map", &maps->uids));
	TRY(write_map(pid, "gid_map", &maps->gids));
	return HOST(open(lasting_printf("/proc/%d/ns/user", pid), O_RDONLY | O_CLOEXEC));
}

// Gives a descriptor. Only a process can make a namespace, so one lives for that long.
static long make_namespace(const struct id_maps *maps)
{
	pid_t parent = getpid();
	pid_t pid =
		(pid_t)TRY(HOST(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, 0)));
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (getppid() == parent)
			pause();
		_exit(0);
	}
	long fd = open_mapped_namespace(pid, maps);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return fd;
}

static long mount_mapped(const struct id_maps *maps, const struct gofer_export *source,
			 const char *place)
{
	OWNED_FD ns = { (int)TRY(make_namespace(maps)) };
	OWNED_FD tree = { (int)TRY(
		HOST(open_tree(AT_FDCWD, source->host_path,
			       OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC |
				       (source->without_submounts ? 0 : AT_RECURSIVE)))) };
	struct mount_attr mapped = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)ns.raw };
	TRY(HOST(
		mount_setattr(tree.raw, "", AT_EMPTY_PATH | AT_RECURSIVE, &mapped, sizeof mapped)));
	struct stat status;
	TRY(HOST(fstat(tree.raw, &status)));
	TRY(HOST(S_ISDIR(status.st_mode) ? mkdir(place, 0) : mknod(place, S_IFREG, 0)));
	return HOST(move_mount(tree.raw, "", AT_FDCWD, place, MOVE_MOUNT_F_EMPTY_PATH));
}

long id_maps_mount(const struct id_maps *maps, const struct gofer_export *source, const char *place)
{
	return log_failure(mount_mapped(maps, source, place), "cannot map the ids of %s",
			   source->host_path);
}
