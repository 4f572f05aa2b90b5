// Host constants that are newer than the oldest headers we build with.
#pragma once

#include <linux/seccomp.h>
#include <sys/ioctl.h>

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIF_SYNC_WAKE_UP 1UL
#define PRCTL_FUTEX_HASH 78
#define FUTEX_HASH_SET_SLOTS 1
