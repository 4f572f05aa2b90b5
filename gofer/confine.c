#include "gofer/confine.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/landlock.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cred.h"
#include "base/gofer_protocol.h"
#include "base/log.h"
#include "gofer/overmounts.h"
#include "gofer/policy.h"
#include "gofer/server.h"

#define KEPT_CAPABILITIES \
	(CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER) | CAP_BIT(CAP_FSETID))

static long write_proc_file(const char *path, const char *text)
{
	OWNED_FD fd = { (int)TRY(HOST(open(path, O_WRONLY | O_CLOEXEC))) };
	return HOST(write(fd.raw, text, strlen(text)));
}

// The launcher's ids become 0, so that they differ from an unmapped id even if they are nobody's.
static long enter_user_namespace(void)
{
	char uid_map[32], gid_map[32];
	snprintf(uid_map, sizeof uid_map, "0 %u 1", geteuid());
	snprintf(gid_map, sizeof gid_map, "0 %u 1", getegid());
	TRY(HOST(unshare(CLONE_NEWUSER)));
	TRY(write_proc_file("/proc/self/setgroups", "deny"));
	TRY(write_proc_file("/proc/self/uid_map", uid_map));
	return write_proc_file("/proc/self/gid_map", gid_map);
}

static long enter_mount_namespace(const struct gofer_config *config)
{
	bool has_slave = false;
	for (size_t i = 0; i < config->export_count; i++)
		has_slave |= config->exports[i].is_slave;
	TRY(HOST(unshare(CLONE_NEWNS)));
	return HOST(mount(NULL, "/", NULL, MS_REC | (has_slave ? MS_SLAVE : MS_PRIVATE), NULL));
}

// What is read-only is private, since a mount that the host propagated to it would be writable.
static long clone_mounts(int from, const char *path, struct gofer_export as, hostfd *out)
{
	unsigned flags =
		OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | (as.without_submounts ? 0 : AT_RECURSIVE);
	OWNED_FD tree = { (int)TRY(
		HOST(open_tree(from, path, from == AT_FDCWD ? flags : flags | AT_EMPTY_PATH))) };
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID |
						     (as.writable ? 0 : MOUNT_ATTR_RDONLY),
					 .propagation = as.is_slave && as.writable ? MS_SLAVE
										   : MS_PRIVATE };
	TRY(HOST(mount_setattr(tree.raw, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
			       sizeof attributes)));
	*out = hostfd_move(&tree);
	return 0;
}

static long clone_tree(int from, const char *path, bool writable, hostfd *out)
{
	return clone_mounts(from, path, (struct gofer_export){ .writable = writable }, out);
}

// Another sandbox may have put a symlink on the path since the launcher looked.
static long open_export(const struct gofer_config *config, const struct gofer_export *export)
{
	bool follows = (config->serves_engine && !export->is_submount) || export->public_only;
	// O_DIRECTORY wakes an automounter.
	struct open_how how = { O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve = follows ? 0 : RESOLVE_NO_SYMLINKS };
	long fd = HOST(syscall(SYS_openat2, AT_FDCWD, export->host_path, &how, sizeof how));
	how.flags = O_PATH | O_CLOEXEC;
	return fd != -ENOTDIR
		       ? fd
		       : HOST(syscall(SYS_openat2, AT_FDCWD, export->host_path, &how, sizeof how));
}

static long clone_export(const struct gofer_config *config, const struct gofer_export *export,
			 hostfd *out)
{
	OWNED_FD found = { (int)TRY(
		log_failure(open_export(config, export), "cannot share %s", export->host_path)) };
	if (export->is_submount && !is_mount_root(found))
		return log_failure(-EAGAIN, "%s was unmounted meanwhile", export->host_path);
	long result = clone_mounts(found.raw, "", *export, out);
	if (result == -EINVAL && export->without_submounts)
		return log_failure(result,
				   "cannot share %s without its submounts, which a user "
				   "namespace may not uncover (use rbind)",
				   export->host_path);
	return log_failure(result, "cannot share %s", export->host_path);
}

static long clone_disk(const char *path, hostfd *out)
{
	struct open_how how = { O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	OWNED_FD found = { (int)TRY(HOST(syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how))) };
	return clone_tree(found.raw, "", true, out);
}

// Mounts an empty tmpfs over the root, where it hides nothing from us until we pivot.
static long make_new_root(hostfd *out)
{
	OWNED_FD context = { (int)TRY(HOST(fsopen("tmpfs", FSOPEN_CLOEXEC))) };
	TRY(HOST(fsconfig(context.raw, FSCONFIG_CMD_CREATE, NULL, NULL, 0)));
	out->raw =
		(int)TRY(HOST(fsmount(context.raw, FSMOUNT_CLOEXEC,
				      MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC)));
	return HOST(move_mount(out->raw, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH));
}

static long attach(hostfd tree, hostfd root, const char *name)
{
	struct stat status;
	TRY(HOST(fstat(tree.raw, &status)));
	SCRATCH char *parent = mem_strdup(&kernel_account, name);
	if (!parent)
		return -ENOMEM;
	for (char *slash = parent; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdirat(root.raw, parent, 0);
	}
	long made = HOST(S_ISDIR(status.st_mode) ? mkdirat(root.raw, name, 0)
						 : mknodat(root.raw, name, S_IFREG, 0));
	if (made != -EEXIST)
		TRY(made);
	return HOST(move_mount(tree.raw, "", root.raw, name, MOVE_MOUNT_F_EMPTY_PATH));
}

// If the outer export reaches the inner one's file at `place`, makes it read-only there too.
static long overmount(hostfd inner, const hostfd *roots, uint32_t outer, const char *place)
{
	OWNED_FD covered = { (int)open_within(roots[outer], place) };
	struct stat ours, theirs;
	TRY(HOST(fstat(inner.raw, &ours)));
	if (covered.raw < 0 || fstat(covered.raw, &theirs) < 0 || ours.st_dev != theirs.st_dev ||
	    ours.st_ino != theirs.st_ino)
		return 0;
	OWNED_FD copy = HOSTFD_NONE;
	TRY(clone_tree(inner.raw, "", false, &copy));
	return overmount_add(outer, roots[outer], place, covered, copy);
}

static long overmount_writable_exports(const struct gofer_config *config, const hostfd *roots)
{
	const struct gofer_export *exports = config->exports;
	for (uint32_t outer = 0; outer < config->export_count; outer++) {
		for (size_t inner = 0; inner < config->export_count; inner++) {
			if (!exports[outer].writable || exports[inner].writable)
				continue;
			const char *place =
				place_within(exports[inner].guest_path, exports[outer].guest_path);
			if (place)
				TRY(overmount(roots[inner], roots, outer, place));
		}
	}
	return 0;
}

// Mounts an empty file or directory over a hidden path. Each path gets its own, since the guest
// would take two names with one inode for hard links.
static long hide(hostfd root, const hostfd *roots, uint32_t export, const char *place)
{
	static unsigned blanks;
	long found = open_within(roots[export], place);
	if (found == -ENOENT)
		return overmount_add_absent(export, place);
	if (found == -EACCES) // so it is out of reach already
		return 0;
	OWNED_FD hidden = { (int)TRY(found) };
	struct stat status;
	TRY(HOST(fstat(hidden.raw, &status)));
	char name[24];
	snprintf(name, sizeof name, ".blank-%u", blanks++);
	TRY(HOST(S_ISDIR(status.st_mode) ? mkdirat(root.raw, name, 0755)
					 : mknodat(root.raw, name, S_IFREG | 0644, 0)));
	OWNED_FD blank = HOSTFD_NONE;
	TRY(clone_tree(root.raw, name, false, &blank));
	return overmount_add(export, roots[export], place, hidden, blank);
}

static long hide_all(const struct gofer_config *config, const hostfd *roots, hostfd root)
{
	for (char *const *path = config->hidden; path && *path; path++) {
		for (uint32_t i = 0; i < config->export_count; i++) {
			const char *place = place_within(*path, config->exports[i].host_path);
			if (place)
				TRY(log_failure(hide(root, roots, i, place), "cannot hide %s",
						*path));
		}
	}
	return 0;
}

static bool is_at_or_within(const char *inner, const char *outer)
{
	return strcmp(inner, outer) == 0 || place_within(inner, outer);
}

// An export is mounted at its host path where possible, so that its files have their real names in
// /proc/PID/maps, where perf looks. Later exports are mounted first, and the path must not pass
// through one of them.
static bool fits_at_host_path(const struct gofer_config *config, size_t index)
{
	const char *path = config->exports[index].host_path;
	if (config->serves_engine || path[0] != '/' || !path[1] || strstr(path, "/.."))
		return false;
	for (size_t i = index + 1; i < config->export_count; i++)
		if (is_at_or_within(path, config->exports[i].host_path))
			return false;
	return !is_at_or_within(path, "/proc") && path[1] != '.';
}

// The parts of /proc that the gofer keeps. Of its own directory it leaves out `exe`, through which
// it could change the mode or owner of picket's binary.
struct proc_mounts {
	hostfd fd, fdinfo, others;
	bool is_hosts; // `others` shows the host's processes, not only the sandbox's
};

static void proc_mounts_close(struct proc_mounts *proc)
{
	hostfd_close(&proc->fd);
	hostfd_close(&proc->fdinfo);
	hostfd_close(&proc->others);
}

// /proc/PID/root, fd and mem lead out of our mounts, through any process with our ids and no more
// capabilities, such as another sandbox's gofer. Linux refuses them across user namespaces, so a
// rootless gofer may have the host's /proc. Root's gofer stays in its caller's user namespace, so
// it gets a /proc of its own sandbox. If the host refuses that, it needs a Landlock domain instead.
static long clone_proc(const struct gofer_config *config, bool rootless, struct proc_mounts *out)
{
	TRY(clone_tree(AT_FDCWD, "/proc/self/fd", false, &out->fd));
	TRY(clone_tree(AT_FDCWD, "/proc/self/fdinfo", false, &out->fdinfo));
	out->is_hosts = rootless;
	if (!rootless && config->proc_socket.raw > 0) {
		// A Sentry that sends nothing has failed, and said why.
		char byte;
		long len = TRY(gofer_receive(config->proc_socket, &(struct iovec){ &byte, 1 }, 1,
					     &out->others));
		out->is_hosts = len && out->others.raw < 0;
	}
	return out->is_hosts ? clone_tree(AT_FDCWD, "/proc", false, &out->others) : 0;
}

static long attach_proc(const struct proc_mounts *proc, hostfd root)
{
	TRY(attach(proc->fd, root, "proc/self/fd"));
	TRY(attach(proc->fdinfo, root, "proc/self/fdinfo"));
	return proc->others.raw < 0 ? 0 : attach(proc->others, root, PROC_OF_STUBS);
}

// An engine's paths may have symlinks.
static bool is_in_an_export(const struct gofer_config *config, const char *path)
{
	char resolved[PATH_MAX];
	for (size_t i = 0; i < config->export_count; i++)
		if (realpath(config->exports[i].host_path, resolved) &&
		    is_at_or_within(path, resolved))
			return true;
	return false;
}

// Keeps root's gofer from getting a /proc by way of an export, such as the host's root.
static long hide_procs(const struct gofer_config *config)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	if (!mounts)
		return -errno;
	long result = 0;
	for (const struct mntent *at; result == 0 && (at = getmntent(mounts));) {
		if (strcmp(at->mnt_type, "proc") == 0 && is_in_an_export(config, at->mnt_dir))
			result = HOST(mount("picket", at->mnt_dir, "tmpfs", MS_RDONLY, "mode=555"));
		if (result == -ENOENT || result == -ENOTDIR) // covered already, or a single file
			result = 0;
	}
	endmntent(mounts);
	return result;
}

static long mount_proc(hostfd *out)
{
	OWNED_FD context = { (int)TRY(HOST(fsopen("proc", FSOPEN_CLOEXEC))) };
	TRY(HOST(fsconfig(context.raw, FSCONFIG_SET_STRING, "subset", "pid", 0)));
	TRY(HOST(fsconfig(context.raw, FSCONFIG_CMD_CREATE, NULL, NULL, 0)));
	out->raw = (int)TRY(HOST(fsmount(context.raw, FSMOUNT_CLOEXEC,
					 MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID |
						 MOUNT_ATTR_NOEXEC)));
	return 0;
}

// A user namespace gets EPERM if parts of its /proc are masked, as in most containers. The message
// then has no descriptor.
long gofer_offer_proc(hostfd socket)
{
	OWNED_FD proc = HOSTFD_NONE;
	long result = mount_proc(&proc);
	if (result != -EPERM && result != -EACCES)
		TRY(result);
	char byte = 0;
	return gofer_send(socket, &(struct iovec){ &byte, 1 }, 1, proc);
}

static long replace_root(const struct gofer_config *config, const struct proc_mounts *proc,
			 const hostfd *roots)
{
	OWNED_FD root = HOSTFD_NONE;
	TRY(make_new_root(&root));
	TRY(attach_proc(proc, root));
	if (config->disk_path)
		TRY(attach(server.disk, root, ".disk"));
	for (size_t i = config->export_count; i-- > 0;) {
		char number[24];
		snprintf(number, sizeof number, ".%zu", i);
		TRY(attach(roots[i], root,
			   fits_at_host_path(config, i) ? config->exports[i].host_path + 1
							: number));
	}
	TRY(overmount_writable_exports(config, roots));
	TRY(hide_all(config, roots, root));
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	TRY(HOST(mount_setattr(root.raw, "", AT_EMPTY_PATH, &read_only, sizeof read_only)));
	TRY(HOST(fchdir(root.raw)));
	TRY(HOST(syscall(SYS_pivot_root, ".", ".")));
	TRY(HOST(umount2(".", MNT_DETACH)));
	return HOST(chdir("/proc/self/fd"));
}

long confine_to_exports(const struct gofer_config *config, bool rootless, hostfd *roots)
{
	if (rootless)
		TRY(log_failure(enter_user_namespace(),
				"cannot make a user namespace for the gofer"));
	TRY(log_failure(enter_mount_namespace(config),
			"cannot make a mount namespace for the gofer"));
	CLEANUP(proc_mounts_close)
	struct proc_mounts proc = { HOSTFD_NONE, HOSTFD_NONE, HOSTFD_NONE };
	TRY(log_failure(clone_proc(config, rootless, &proc), "cannot find /proc"));
	if (!rootless)
		TRY(log_failure(hide_procs(config), "cannot hide /proc from the gofer"));
	for (size_t i = 0; i < config->export_count; i++)
		TRY(clone_export(config, &config->exports[i], &roots[i]));
	server.disk_is_kept = config->disk_is_kept;
	if (config->disk_path)
		TRY(log_failure(clone_disk(config->disk_path, &server.disk), "cannot use %s",
				config->disk_path));
	TRY(log_failure(replace_root(config, &proc, roots),
			"cannot confine the gofer to its mounts"));
	return proc.is_hosts;
}

// The bounding set is left alone: it matters only to execve, which the filter forbids.
static long drop_capabilities(bool listens)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct held[2], kept[2] = { 0 };
	TRY(HOST(syscall(SYS_capget, &header, held)));
	kept[0].effective = kept[0].permitted =
		held[0].permitted &
		(KEPT_CAPABILITIES | (server.serves_engine ? CAP_BIT(CAP_SETFCAP) : 0) |
		 (listens ? CAP_BIT(CAP_NET_BIND_SERVICE) : 0));
	return HOST(syscall(SYS_capset, &header, kept));
}

// Every Landlock domain forbids the use of /proc/PID/root, fd and mem of a process outside it. This
// one handles only a network right, which costs file access nothing: a gofer that listens connects
// only to a resolver, and any other never binds.
static long enter_network_domain(bool listens)
{
	enum { BIND_TCP = 1, CONNECT_TCP = 2, PORT_RULE = 2 }; // newer than our headers
	const struct {
		uint64_t files, network;
	} handled = { 0, listens ? CONNECT_TCP : BIND_TCP };
	OWNED_FD ruleset = { (int)TRY(
		HOST(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0))) };
	const uint64_t to_resolver[] = { CONNECT_TCP, DNS_PORT };
	if (listens)
		TRY(HOST(syscall(SYS_landlock_add_rule, ruleset.raw, PORT_RULE, to_resolver, 0)));
	return HOST(syscall(SYS_landlock_restrict_self, ruleset.raw, 0));
}

// Before Linux 6.7 a domain must handle a right to files, and then forbids renames between
// directories unless it grants them. So this one handles that right alone, and grants it
// everywhere.
static long enter_file_domain(void)
{
	const uint64_t handled = LANDLOCK_ACCESS_FS_REFER;
	OWNED_FD ruleset = { (int)TRY(
		HOST(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0))) };
	OWNED_FD root = { (int)TRY(HOST(open("/", O_PATH | O_CLOEXEC))) };
	const struct landlock_path_beneath_attr all = { handled, root.raw };
	TRY(HOST(syscall(SYS_landlock_add_rule, ruleset.raw, LANDLOCK_RULE_PATH_BENEATH, &all, 0)));
	return HOST(syscall(SYS_landlock_restrict_self, ruleset.raw, 0));
}

static long enter_landlock(const struct net_policy *relay, bool is_required)
{
	enum { FIRST_VERSION_WITH_REFER = 2, FIRST_VERSION_WITH_NETWORK = 4 };
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	bool has_network = version >= FIRST_VERSION_WITH_NETWORK;
	if (!has_network && !is_required)
		return 0;
	if (version < FIRST_VERSION_WITH_REFER) {
		log_error("cannot keep root's gofer from other processes: the host refuses a new "
			  "/proc "
			  "and lacks Landlock (run picket as an ordinary user, or unmask /proc)");
		return -EPERM;
	}
	bool needs_both_rights = relay && relay->is_exposed;
	return log_failure(has_network && !needs_both_rights
				   ? enter_network_domain(relay && relay->listens)
				   : enter_file_domain(),
			   "cannot put the gofer in a Landlock domain");
}

static long install_filter(bool has_relay, bool listens)
{
	static const struct filter_rule none[] = { RULES_END };
	const struct filter_rule *const lists[] = { gofer_rules, has_relay ? relay_rules : none,
						    listens ? listen_rules : none,
						    server.host_sockets ? unix_socket_rules : none,
						    NULL };
	struct filter_program program;
	TRY(filter_compile(lists, SECCOMP_RET_KILL_PROCESS, &program));
	return filter_install(&program);
}

long confine_privileges(const struct net_policy *relay, bool needs_landlock)
{
	bool listens = relay && relay->listens;
	TRY(enter_landlock(relay, needs_landlock));
	TRY(log_failure(drop_capabilities(listens), "cannot drop the gofer's capabilities"));
	return log_failure(install_filter(relay, listens),
			   "cannot install the gofer's seccomp filter");
}
