#include "sentry/boot/boot.h"

#include "base/gofer_client.h"
#include "fs/tmpfs/tmpfs.h"

long sentry_boot(const struct container_spec *container_spec, const struct process_spec *process,
		 hostfd gofer, const struct process_ends *ends)
{
	tmpfs_reopen_read_only = gofer_reopen_read_only;
	struct container *container;
	TRY(container_new(container_spec, gofer, &container));
	return tethered_process_start(container, process, ends);
}
