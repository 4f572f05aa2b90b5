// /proc/config.gz: the options of Linux whose features picket has, for programs that look there.
#include <zlib.h>

#include "platform/arch.h"
#include "sentry/proc/tables.h"

#define HAS(option) "CONFIG_" #option "=y\n"

// clang-format off
static const char config[] =
	"CONFIG_HZ=250\n"
	HAS(64BIT) ARCH_KERNEL_CONFIG HAS(SMP) HAS(MMU) HAS(MULTIUSER) HAS(HIGH_RES_TIMERS)
	HAS(COREDUMP) HAS(ELF_CORE) HAS(MEMBARRIER) HAS(NUMA) HAS(MIGRATION) HAS(ANON_VMA_NAME)
	HAS(ADVISE_SYSCALLS) HAS(CACHESTAT_SYSCALL) HAS(PROC_PAGE_MONITOR) HAS(USERFAULTFD)
	HAS(BINFMT_ELF) HAS(BINFMT_SCRIPT) HAS(FUTEX) HAS(POSIX_TIMERS) HAS(KCMP) HAS(CHECKPOINT_RESTORE)
	HAS(PERF_EVENTS)
	HAS(SYSVIPC) HAS(POSIX_MQUEUE) HAS(SHMEM) HAS(MEMFD_CREATE)
	HAS(AIO) HAS(IO_URING) HAS(EPOLL) HAS(EVENTFD) HAS(SIGNALFD) HAS(TIMERFD)
	HAS(KEYS) HAS(SECCOMP) HAS(SECCOMP_FILTER) HAS(SECURITY_LANDLOCK)
	HAS(FILE_LOCKING) HAS(DNOTIFY) HAS(INOTIFY_USER)
	HAS(NAMESPACES) HAS(UTS_NS) HAS(IPC_NS) HAS(USER_NS) HAS(PID_NS) HAS(NET_NS)
	HAS(PROC_FS) HAS(PROC_SYSCTL) HAS(PROC_CHILDREN) HAS(SYSFS) HAS(TMPFS) HAS(TMPFS_XATTR)
	HAS(FS_POSIX_ACL) HAS(TMPFS_POSIX_ACL)
	HAS(CGROUPS) HAS(CGROUP_SCHED) HAS(FAIR_GROUP_SCHED) HAS(CFS_BANDWIDTH) HAS(CPUSETS) HAS(MEMCG)
	HAS(CGROUP_PIDS) HAS(OVERLAY_FS) HAS(FUSE_FS) HAS(PACKET) HAS(IPV6) HAS(VETH) HAS(BRIDGE) HAS(TUN)
	HAS(NETFILTER) HAS(NF_TABLES) HAS(NF_CONNTRACK) HAS(NF_NAT)
	HAS(TTY) HAS(UNIX98_PTYS) HAS(NET) HAS(UNIX) HAS(INET) HAS(IKCONFIG) HAS(IKCONFIG_PROC);
// clang-format on

// A gzip file of one block that is stored as it is.
long proc_show_config(const struct proc_view *view, struct text *out)
{
	static const uint8_t header[] = { 0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 1 };
	const uint16_t len = sizeof config - 1, block[] = { len, (uint16_t)~len };
	const uint32_t trailer[] = { (uint32_t)crc32(0, (const Bytef *)config, len), len };
	text_append(out, header, sizeof header);
	text_append(out, block, sizeof block);
	text_append(out, config, len);
	text_append(out, trailer, sizeof trailer);
	return 0;
}
