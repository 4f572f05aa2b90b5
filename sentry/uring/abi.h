// What Linux 6.12's io_uring has beyond the oldest headers that we build with.
#pragma once

#include <linux/io_uring.h>
#include <linux/time_types.h>

#include "base/abi.h"

enum {
	ABI_OP_READ_MULTISHOT = 49,
	ABI_OP_WAITID,
	ABI_OP_FIXED_FD_INSTALL = 54,
	ABI_OP_FTRUNCATE,
	ABI_OP_BIND,
	ABI_OP_LISTEN,
	ABI_OP_LAST,
};

enum { ABI_REGISTER_PBUF_STATUS = 26, ABI_REGISTER_CLOCK = 29, ABI_REGISTER_LAST = 31 };
enum { ABI_SOCKET_SIOCINQ, ABI_SOCKET_SIOCOUTQ, ABI_SOCKET_GETSOCKOPT, ABI_SOCKET_SETSOCKOPT };

#define ABI_SETUP_NO_SQARRAY (1U << 16)
#define ABI_FEAT_REG_REG_RING (1U << 13)
#define ABI_FEAT_MIN_TIMEOUT (1U << 15)
#define ABI_ENTER_ABS_TIMER (1U << 5)
#define ABI_REGISTER_USE_REGISTERED_RING (1U << 31)
#define ABI_TIMEOUT_MULTISHOT (1U << 6)
#define ABI_CANCEL_USERDATA (1U << 4)
#define ABI_CANCEL_OP (1U << 5)
#define ABI_ACCEPT_DONTWAIT (1U << 1)
#define ABI_ACCEPT_POLL_FIRST (1U << 2)
#define ABI_SEND_ZC_REPORT_USAGE (1U << 3)
#define ABI_NOTIF_USAGE_ZC_COPIED (1U << 31)
#define ABI_MSG_RING_FLAGS_PASS (1U << 1)
#define ABI_FIXED_FD_NO_CLOEXEC 1U
#define ABI_NOP_INJECT_RESULT 1U
#define ABI_PBUF_RING_INC (1U << 1)
#define ABI_CQE_F_BUF_MORE (1U << 4)
