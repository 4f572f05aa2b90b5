#include "sentry/boot/start.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/poller.h"
#include "fs/disk/disk.h"
#include "fs/goferfs/goferfs.h"
#include "fs/host/host.h"
#include "fs/host/shared_memory.h"
#include "fs/vfs/file.h"
#include "sentry/boot/boot.h"
#include "sentry/filter.h"
#include "sentry/syscall/dispatch.h"

enum { DESCRIPTORS_AT_START = 16384 };

// Once there are threads, each doubling of the table waits for an RCU grace period.
static void grow_descriptor_table(void)
{
	long limit = sysconf(_SC_OPEN_MAX);
	int count = (int)MIN(limit, (long)DESCRIPTORS_AT_START);
	hostfd high = { fcntl(STDERR_FILENO, F_DUPFD, count - 1) };
	hostfd_close(&high);
	goferfs_allow_descriptors((size_t)count / 2);
	mappings_allow_descriptors((size_t)count / 4);
	disk_allow_descriptors((size_t)count / 8);
	shared_memory_allow_descriptors((size_t)(limit - count / 4));
}

// In the order that platform/start.h gives.
long sentry_start(enum platform_kind platform, struct limits limits)
{
	grow_descriptor_table();
	TRY(log_failure(poller_init(), "cannot create the Sentry's epoll"));
	TRY(platform_spawn(platform, syscall_prefetch_table(), machine_cpus_within(limits)));
	TRY(log_failure(host_files_init(), "cannot set the Sentry's signals"));
	struct filter_program filter;
	TRY(log_failure(sentry_filter_compile(platform, &filter),
			"cannot compile the Sentry's filter"));
	TRY(log_failure(sentry_filter_install(&filter), "cannot install the Sentry's filter"));
	return log_failure(platform_serve(sentry_report_lost_template),
			   "cannot start the platform");
}
