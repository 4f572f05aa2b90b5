// Guest files for descriptors that the Sentry inherited, such as stdio.
//
// Trust: the open file is shared with whoever started us, so its status flags are never changed.
#pragma once

#include "base/filter.h"
#include "fs/vfs/file.h"

// Call it once, before the Sentry's filter and its second thread.
MUST_USE long host_files_init(void);

// Takes fd, and closes it on failure. The file belongs to `cred`, who may reopen it through /proc.
// A directory is refused. Call it after poller_init.
MUST_USE long host_file_adopt(struct account *account, struct cred *cred, hostfd fd,
			      struct file **out);

// What these files, and those of goferfs, need.
extern const struct filter_rule host_file_rules[];
// Says which descriptor the guest gets such a file as.
void host_file_set_number(struct file *file, int number);
extern const struct snapshot_kind stdio_kind;
