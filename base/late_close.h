// The last close of a removed file frees it on the host, which takes as long as the removal. A
// thread that removes small files in a row puts those closes off and does them together, which is
// cheaper, or while it would only be waiting. It does them before it sleeps, or does anything else.
#pragma once

#include "base/host.h"

// Whether the calling thread may put closes off from now on. If not, it catches up.
void late_closes_allow(bool allowed);
// Takes the reference, which may be NULL.
void host_file_put_late(struct host_file *file);
bool late_closes_are_left(void);
