// The files of memfd_secret. Their contents show only in shared mappings, which are locked, are
// left out of core files, and cannot be read by a debugger. A snapshot is refused while there is
// one, as Linux refuses to hibernate.
//
// Trust: to the host they are ordinary memory, as a virtual machine's secret memory is.
#pragma once

#include "sentry/mm/map.h"

extern const struct file_ops secret_file_ops;

MUST_USE long secret_file_new(struct account *account, struct cred *cred, struct file **out);
// For a new mapping of one.
MUST_USE long vma_keep_secret(struct vma *vma);

static inline bool vma_is_secret(const struct vma *vma)
{
	return vma->file && vma->file->ops == &secret_file_ops;
}
