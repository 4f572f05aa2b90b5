// How much memory a sandbox holds, as the host's /proc tells it: the private and shared pages, swap
// and page tables of the Sentry and its stubs. The host's page cache does not count.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

// NULL if this host can be sampled, else why not.
const char *memory_sample_obstacle(void);
// In bytes. Up to `exact_above`, it may count a page once for each process that shares it; telling
// that apart means walking their page tables.
int64_t memory_sample(pid_t sentry, int64_t exact_above);
