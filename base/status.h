// All that stat and statx show of a file. A stub uses this too.
#pragma once

#include <sys/stat.h>

#include "base/compiler.h"

enum { ABI_STATX_MNT_ID_UNIQUE = 0x4000 };
enum { STATX_INODE_FLAGS = STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND | STATX_ATTR_NODUMP };
// Added to a mount's id, gives what statx and statmount call its unique id.
#define MOUNT_UNIQUE_ID_BASE (UINT64_C(1) << 31)

struct file_status {
	struct stat stat;
	struct timespec btime; // zero if unknown
	uint32_t mount_id;
	uint16_t is_mount_root, flags;
};

static inline struct statx_timestamp statx_time(struct timespec time)
{
	return (struct statx_timestamp){ .tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec };
}

// Linux's major numbers have 12 bits, and its minor ones 20.
static inline uint32_t statx_major(dev_t dev)
{
	return dev >> 8 & 0xfff;
}

static inline uint32_t statx_minor(dev_t dev)
{
	return (dev & 0xff) | (dev >> 12 & 0xfff00);
}

// `mask` is what the caller of statx asked for.
static inline struct statx statx_of(const struct file_status *status, unsigned mask)
{
	const struct stat *stat = &status->stat;
	bool unique = mask & ABI_STATX_MNT_ID_UNIQUE;
	return (struct statx){
		.stx_mask = STATX_BASIC_STATS | (unique ? ABI_STATX_MNT_ID_UNIQUE : STATX_MNT_ID) |
			    (status->btime.tv_sec ? STATX_BTIME : 0),
		.stx_blksize = (uint32_t)stat->st_blksize,
		.stx_attributes =
			status->flags | (status->is_mount_root ? STATX_ATTR_MOUNT_ROOT : 0),
		.stx_attributes_mask = STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT |
				       STATX_ATTR_DAX | STATX_INODE_FLAGS,
		.stx_nlink = (uint32_t)stat->st_nlink,
		.stx_uid = stat->st_uid,
		.stx_gid = stat->st_gid,
		.stx_mode = (uint16_t)stat->st_mode,
		.stx_ino = stat->st_ino,
		.stx_size = (uint64_t)stat->st_size,
		.stx_blocks = (uint64_t)stat->st_blocks,
		.stx_atime = statx_time(stat->st_atim),
		.stx_btime = statx_time(status->btime),
		.stx_ctime = statx_time(stat->st_ctim),
		.stx_mtime = statx_time(stat->st_mtim),
		.stx_rdev_major = statx_major(stat->st_rdev),
		.stx_rdev_minor = statx_minor(stat->st_rdev),
		.stx_dev_major = statx_major(stat->st_dev),
		.stx_dev_minor = statx_minor(stat->st_dev),
		.stx_mnt_id = status->mount_id + (unique ? MOUNT_UNIQUE_ID_BASE : 0),
	};
}
