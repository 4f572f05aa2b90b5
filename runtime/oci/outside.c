// Trust: the stand-in stays root, so nothing of the image's may ever be loaded, and none of its
//        symlinks followed out of it.
#include "runtime/oci/outside.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/child.h"
#include "runtime/support/lasting.h"

#define INERT (MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

long outside_unshare_mounts(void)
{
	TRY(HOST(unshare(CLONE_NEWNS)));
	return HOST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static long cover_privately(const char *scratch)
{
	TRY(HOST(unshare(CLONE_NEWNS)));
	TRY(HOST(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL))); // for the gofer's slave binds
	return HOST(mount("picket", scratch, "tmpfs", 0, "mode=700"));
}

long outside_map_ids(struct oci_config *config, const char *scratch)
{
	struct gofer_export *exports = (struct gofer_export *)config->gofer.exports;
	bool is_covered = false;
	for (size_t i = 0; i < config->gofer.export_count; i++) {
		if (!config->export_maps[i].uids.count)
			continue;
		if (!is_covered)
			TRY(log_failure(cover_privately(scratch), "cannot map the ids of a mount"));
		is_covered = true;
		const char *place = lasting_printf("%s/%zu", scratch, i);
		TRY(id_maps_mount(&config->export_maps[i], &exports[i], place));
		exports[i].host_path = place;
	}
	return 0;
}

static long clone_inert(const struct gofer_export *export, bool writable)
{
	OWNED_FD tree = { (int)TRY(HOST(
		open_tree(AT_FDCWD, export->host_path,
			  OPEN_TREE_CLONE | (export->without_submounts ? 0 : AT_RECURSIVE)))) };
	struct mount_attr inert = { .attr_set = INERT | (writable ? 0 : MOUNT_ATTR_RDONLY) };
	TRY(HOST(mount_setattr(tree.raw, "", AT_EMPTY_PATH | AT_RECURSIVE, &inert, sizeof inert)));
	return hostfd_move(&tree).raw;
}

static long attach_within(hostfd root, const char *path, hostfd tree)
{
	struct open_how how = { O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	OWNED_FD point = { (int)TRY(HOST(syscall(SYS_openat2, root.raw, path, &how, sizeof how))) };
	return HOST(move_mount(tree.raw, "", point.raw, "",
			       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
}

struct proc_request {
	hostfd root;
	pid_t sentry;
};

// A proc shows the pid namespace of the process that makes it.
static long mount_proc(const void *argument)
{
	OWNED_FD context = { (int)TRY(HOST(fsopen("proc", FSOPEN_CLOEXEC))) };
	TRY(HOST(fsconfig(context.raw, FSCONFIG_CMD_CREATE, NULL, NULL, 0)));
	OWNED_FD tree = { (int)TRY(
		HOST(fsmount(context.raw, FSMOUNT_CLOEXEC, INERT | MOUNT_ATTR_RDONLY))) };
	return attach_within(((const struct proc_request *)argument)->root, "/proc", tree);
}

static long mount_proc_from_inside(const void *argument)
{
	const char *path =
		lasting_printf("/proc/%d/ns/pid", ((const struct proc_request *)argument)->sentry);
	OWNED_FD ns = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	TRY(HOST(setns(ns.raw, CLONE_NEWPID)));
	return child_run(
		&(struct child){ "mounting /proc", mount_proc, argument, .may_fail = true });
}

// `podman cp` writes to volumes through these, and `podman top` reads /proc. What has no mount
// point on the host is left out.
static void add_mounts(const struct gofer_config *gofer, hostfd root, pid_t sentry)
{
	for (size_t i = 1; i < gofer->export_count; i++) {
		const struct gofer_export *export = &gofer->exports[i];
		if (export->is_submount) // a container may have put a symlink on its path
			continue;
		OWNED_FD tree = { (int)MAX(clone_inert(export, export->writable), -1) };
		IGNORE(attach_within(root, export->guest_path, tree));
	}
	IGNORE(child_run(&(struct child){ "mounting /proc", mount_proc_from_inside,
					  &(struct proc_request){ root, sentry },
					  .may_fail = true }));
}

static long enter_root(const struct oci_config *config, pid_t sentry)
{
	TRY(outside_unshare_mounts());
	OWNED_FD root = { (int)TRY(clone_inert(&config->gofer.exports[0], true)) };
	TRY(HOST(move_mount(root.raw, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH)));
	if (config->is_podmans) // no other engine looks, and it takes time
		add_mounts(&config->gofer, root, sentry);
	TRY(HOST(fchdir(root.raw)));
	TRY(HOST(syscall(SYS_pivot_root, ".", ".")));
	return HOST(umount2(".", MNT_DETACH));
}

long outside_show_container(const struct oci_config *config, pid_t sentry)
{
	return geteuid() != 0 ? 0
			      : log_failure(enter_root(config, sentry), "cannot enter %s",
					    config->gofer.exports[0].host_path);
}
