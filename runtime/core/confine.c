// Trust: whoever takes the Sentry over has what this file leaves it, and no more.
#include "runtime/core/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

// A range that neither distributions nor container managers hand out. An id of its own keeps
// each Sentry out of reach of other processes, and out of their per-user quotas.
enum { UNUSED_UIDS = 0x70000000, NOBODY = 65534 };

// Whatever id a user namespace shows us. /proc belongs to the host's root, and O_NOATIME is for a
// file's owner, which tells our own id from the one that stands for all unmapped ones.
static bool is_host_root(void)
{
	OWNED_FD proc = { open("/proc", O_RDONLY | O_NOATIME | O_CLOEXEC) };
	struct stat status;
	return proc.raw >= 0 && fstat(proc.raw, &status) == 0 && status.st_uid == geteuid();
}

// Gives how many ids our user namespace has.
static unsigned long choose_unused_uid(uid_t *out)
{
	FILE *map = fopen("/proc/self/uid_map", "re");
	if (!map)
		return UINT32_MAX;
	uid_t wanted = UNUSED_UIDS + (uid_t)getpid();
	unsigned long inside, outside, len, total = 0;
	while (fscanf(map, "%lu %lu %lu", &inside, &outside, &len) == 3) {
		total += len;
		if (wanted - inside < len)
			*out = wanted;
	}
	fclose(map);
	return total;
}

long confinement_plan(struct confinement *out)
{
	if (getuid() != geteuid()) {
		log_error("the real and effective user ids differ: picket cannot run set-uid");
		return -EPERM;
	}
	*out = (struct confinement){ .unused_uid = NOBODY };
	out->privileged = geteuid() == 0 && choose_unused_uid(&out->unused_uid) > 1;
	if (out->privileged || !is_host_root())
		return 0;
	log_error("the Sentry would run as the host's root, who is user %u of this user namespace",
		  geteuid());
	return -EPERM;
}

static long explain_refusal(long result, const char *kind)
{
	const char *hint = "";
	if (result == -ENOSPC)
		hint = " (see the sysctls user.max_*_namespaces)";
	else if (result == -EPERM)
		hint = " (a chroot, an outer container or the host's policy forbids it)";
	return log_failure(result, "cannot create %s%s", kind, hint);
}

long confinement_fork(const struct confinement *plan)
{
	long flags = SIGCHLD | CLONE_NEWPID | (plan->privileged ? 0 : CLONE_NEWUSER);
	return explain_refusal(HOST(syscall(SYS_clone, flags, NULL, NULL, NULL, 0)),
			       plan->privileged ? "a pid namespace" : "a user namespace");
}

static long enter_empty_root(void)
{
	const char *any_directory = "/proc";
	TRY(HOST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)));
	TRY(HOST(mount("picket", any_directory, "tmpfs",
		       MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0555")));
	TRY(HOST(chdir(any_directory)));
	TRY(HOST(syscall(SYS_pivot_root, ".", ".")));
	return HOST(umount2(".", MNT_DETACH));
}

// Keeps the capabilities, so that a host that denies user namespaces to others allows the next.
static long leave_root(uid_t id)
{
	TRY(HOST(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)));
	TRY(HOST(setgroups(0, NULL)));
	TRY(HOST(setresgid(id, id, id)));
	return HOST(setresuid(id, id, id));
}

static long drop_capabilities(void)
{
	long result = 0;
	for (int capability = 0; result == 0; capability++)
		result = HOST(prctl(PR_CAPBSET_DROP, capability, 0, 0, 0));
	if (result != -EINVAL) // which is how the list ends
		return result;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	TRY(HOST(syscall(SYS_capset, &header, none)));
	return HOST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
}

// A ruleset that handles every right that the host knows, and grants none.
static long enter_landlock(void)
{
	static const struct {
		uint64_t files, network, scopes;
	} rights_by_version[] = {
		[1] = { 0x1fff },    [2] = { 0x3fff },	  [3] = { 0x7fff },
		[4] = { 0x7fff, 3 }, [5] = { 0xffff, 3 }, [6] = { 0xffff, 3, 3 },
	};
	long version = HOST(
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION));
	if (version == -ENOSYS || version == -EOPNOTSUPP) {
		log_debug("the host has no Landlock");
		return 0;
	}
	size_t known = MIN((size_t)TRY(version), ARRAY_SIZE(rights_by_version) - 1);
	OWNED_FD ruleset = { (int)TRY(
		HOST(syscall(SYS_landlock_create_ruleset, &rights_by_version[known],
			     sizeof rights_by_version[known], 0))) };
	return HOST(syscall(SYS_landlock_restrict_self, ruleset.raw, 0));
}

// A seccomp filter cannot see what sched_setattr asks for, so limits keep the sandbox from rising
// above its caller. Only a privileged caller can let it come back up that far.
static long limit_priority(void)
{
	rlim_t own = (rlim_t)(PRIO_MAX - getpriority(PRIO_PROCESS, 0));
	struct rlimit nice;
	TRY(HOST(getrlimit(RLIMIT_NICE, &nice)));
	if (setrlimit(RLIMIT_NICE, &(struct rlimit){ own, own }) < 0 && nice.rlim_max >= own)
		return -errno;
	return HOST(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){ 0, 0 }));
}

static long set_limits(void)
{
	struct rlimit files;
	TRY(HOST(getrlimit(RLIMIT_NOFILE, &files)));
	files.rlim_cur = files.rlim_max; // it holds the descriptors of every guest process
	TRY(HOST(setrlimit(RLIMIT_NOFILE, &files)));
	TRY(limit_priority());
	// A limit of 1 also stops a core_pattern that pipes; 0 does not.
	struct rlimit core;
	TRY(HOST(getrlimit(RLIMIT_CORE, &core)));
	core.rlim_cur = core.rlim_max = MIN(core.rlim_max, (rlim_t)1);
	return HOST(setrlimit(RLIMIT_CORE, &core));
}

long confinement_enter(const struct confinement *plan)
{
	TRY(log_failure(HOST(setsid()), "cannot start a session"));
	TRY(log_failure(set_limits(), "cannot set the Sentry's limits"));
	TRY(explain_refusal(HOST(unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET)),
			    "mount, ipc, uts and network namespaces"));
	TRY(log_failure(enter_empty_root(), "cannot give the Sentry an empty root"));
	if (plan->privileged) {
		TRY(log_failure(leave_root(plan->unused_uid), "cannot become host user %u",
				plan->unused_uid));
		TRY(explain_refusal(HOST(unshare(CLONE_NEWUSER)), "a user namespace"));
	}
	// No id is ever mapped in that namespace, so nothing inside it can make another.
	TRY(log_failure(drop_capabilities(), "cannot drop capabilities"));
	TRY(log_failure(enter_landlock(), "cannot enter a Landlock domain"));
	// A change of ids resets both. Stubs must be dumpable for the Sentry to reach their memory.
	TRY(HOST(prctl(PR_SET_DUMPABLE, 1)));
	return HOST(prctl(PR_SET_PDEATHSIG, SIGKILL));
}
