// What the kernel tells about itself: its names, its totals, its log, and random bytes.
#include <string.h>
#include <sys/personality.h>
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/host.h"
#include "sentry/machine.h"
#include "sentry/namespace/uts.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/load.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

// What Linux 6.12 tells a program that cannot cope with a major version above 2.
#define RELEASE_AS_2_6 "2.6.72-picket"

enum { RANDOM_CHUNK = 4096, SYSINFO_LOAD_SHIFT = 16 };

long sys_uname(struct task *t, gaddr names_at)
{
	struct utsname names = {
		.sysname = "Linux",
		.release = KERNEL_RELEASE,
		.version = KERNEL_VERSION,
		.machine = ARCH_NAME,
	};
	memcpy(names.nodename, uts_ns_name(t->ns->uts, UTS_HOST).text, sizeof names.nodename);
	memcpy(names.domainname, uts_ns_name(t->ns->uts, UTS_DOMAIN).text, sizeof names.domainname);
	if (t->personality & UNAME26)
		strncpy(names.release, RELEASE_AS_2_6, sizeof names.release);
	if ((t->personality & PER_MASK) == PER_LINUX32)
		strncpy(names.machine, "i686", sizeof names.machine);
	return copy_out(t, names_at, &names, sizeof names);
}

static long name_set(struct task *t, enum uts_field field, gaddr name_at, int len)
{
	if (!cred_capable_in(t->cred, t->ns->uts->owner, CAP_SYS_ADMIN))
		return -EPERM;
	if (len < 0 || len > UTS_NAME_MAX)
		return -EINVAL;
	char name[UTS_NAME_MAX];
	TRY(copy_in(t, name, name_at, (size_t)len));
	uts_ns_set_name(t->ns->uts, field, name, (size_t)len);
	return 0;
}

long sys_sethostname(struct task *t, gaddr name_at, int len)
{
	return name_set(t, UTS_HOST, name_at, len);
}

long sys_setdomainname(struct task *t, gaddr name_at, int len)
{
	return name_set(t, UTS_DOMAIN, name_at, len);
}

long sys_sysinfo(struct task *t, gaddr info_at)
{
	struct sysinfo info;
	memset(&info, 0, sizeof info); // it has padding
	struct activity activity = activity_measure(t);
	info.uptime = (clock_read(CLOCK_BOOTTIME) + SECOND - 1) / SECOND;
	for (int i = 0; i < LOAD_AVERAGES; i++)
		info.loads[i] = (uint64_t)(activity.load.runnable[i] * (1 << SYSINFO_LOAD_SHIFT));
	struct memory_use use = memory_measure(t);
	info.totalram = use.total;
	info.freeram = use.free;
	info.sharedram = use.shared;
	info.procs = (unsigned short)activity.tasks;
	info.mem_unit = 1;
	return copy_out(t, info_at, &info, sizeof info);
}

long sys_getrandom(struct task *t, gaddr buffer, size_t len, unsigned flags)
{
	const unsigned exclusive = GRND_INSECURE | GRND_RANDOM;
	if ((flags & ~(exclusive | GRND_NONBLOCK)) || (flags & exclusive) == exclusive)
		return -EINVAL;
	struct iobuf buf = iobuf_of_guest(t, buffer, len);
	while (buf.left && !(buf.done && waiter_has_signal(&t->waiter))) {
		uint8_t chunk[RANDOM_CHUNK];
		size_t size = MIN(buf.left, sizeof chunk);
		host_random(chunk, size);
		if (iobuf_write(&buf, chunk, size) != (long)size)
			return buf.done ? (long)buf.done : -EFAULT;
	}
	return (long)buf.done;
}

enum log_action {
	LOG_CLOSE,
	LOG_OPEN,
	LOG_READ,
	LOG_READ_ALL,
	LOG_READ_CLEAR,
	LOG_CLEAR,
	LOG_CONSOLE_OFF,
	LOG_CONSOLE_ON,
	LOG_CONSOLE_LEVEL,
	LOG_SIZE_UNREAD,
	LOG_SIZE_BUFFER,
};

enum { LOG_BUFFER_SIZE = 1 << 17, CONSOLE_LEVEL_MAX = 8 };

// The Sentry's own messages are for the operator, so the guest's kernel log is always empty.
long sys_syslog(struct task *t, int action, gaddr buffer, int len)
{
	if (action != LOG_READ_ALL && action != LOG_SIZE_BUFFER &&
	    !cred_capable(t->cred, CAP_SYSLOG))
		return -EPERM;
	if (action < LOG_CLOSE || action > LOG_SIZE_BUFFER)
		return -EINVAL;
	if (action >= LOG_READ && action <= LOG_READ_CLEAR && (gaddr_is_null(buffer) || len < 0))
		return -EINVAL;
	if (action == LOG_CONSOLE_LEVEL && (len < 1 || len > CONSOLE_LEVEL_MAX))
		return -EINVAL;
	while (action == LOG_READ && len)
		TRY(task_sleep(NEVER));
	return action == LOG_SIZE_BUFFER ? LOG_BUFFER_SIZE : 0;
}
