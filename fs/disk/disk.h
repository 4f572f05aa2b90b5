// A container's room on the host's disk, for what it writes to overlays and to /tmp.
//
// Theory of operation
//
// The gofer makes nameless files for it, which the host frees when the last picket process ends,
// however that happens. There are two kinds:
//
// - A `disk_file` holds one guest file, so a stub may map it. The gofer keeps it open, and the
//   Sentry holds descriptors only for those that were used last.
// - The pool holds many small files, each in a `disk_slot`, and is never mapped. Filling a slot
//   takes one write and no request, so it costs less than a file on the host would.
//
// A disk that is kept from run to run (fs/changelog) also has files that are named by a number.
//
// All data counts against one quota, wherever it lies. Before any goes to the disk, disk_claim
// makes sure that the host keeps its reserve.
//
// Trust:   the Sentry enforces both. A stub can write anywhere in a file that it has mapped
//          writable, but cannot make it longer, so such a file is paid for up to its size.
// Locking: disk.lock is a leaf. The caller keeps two threads from using one file or slot.
#pragma once

#include <sys/types.h>

#include "base/abi.h"
#include "base/host.h"
#include "base/iobuf.h"
#include "base/list.h"
#include "base/mutex.h"
#include "fs/disk/page_quota.h"

struct gofer_client;

enum { DISK_SLOT_PAGES_MAX = 64 };

struct disk {
	struct ref ref;
	struct gofer_client *gofer;
	struct page_quota pages;
	bool leaves_reserve;
	_Atomic size_t heap_pages;     // those of `pages` that are in the Sentry's heap
	_Atomic size_t promised_pages; // those that stubs may yet fill through mappings
	struct host_file *_Atomic pool;
	_Atomic uint64_t names_changed, names_flushed; // counts of the changes to numbered files

	struct mutex lock; // RANK_LEAF; covers the rest
	size_t credit;	   // pages that may be claimed before we look at the host again
	struct list open;  // of disk_file.open_node, the longest unused first
	size_t open_count;
	off_t pool_end;
	struct disk_slot *free_slots[DISK_SLOT_PAGES_MAX + 1]; // by their pages
};
DECLARE_REF(disk)

// How many the Sentry may hold for the files of each disk. Call it before there are threads.
void disk_allow_descriptors(size_t count);

// With a `limit` of 0 bytes, it takes all that the host has but a reserve. Makes no request.
struct disk *disk_new(struct account *account, struct gofer_client *gofer, uint64_t limit);

// Gives 0 if the host has room for that many more pages, and else -ENOSPC.
MUST_USE long disk_claim(struct disk *disk, size_t pages);
// How many more pages the guest could write.
size_t disk_room(struct disk *disk);

struct disk_file {
	struct disk *disk;
	uint64_t number; // by which the gofer knows it
	bool is_kept;
	// Under disk.lock.
	struct host_file *descriptors[2]; // read-only, then writable
	struct list_node open_node;
};

MUST_USE long disk_file_new(struct disk *disk, struct disk_file **out);
// Gives a reference.
MUST_USE long disk_file_open(struct disk_file *file, bool writable, struct host_file **out);
// Removes it from the host, unless it is kept.
void disk_file_put(struct disk_file *file);
DEFINE_OWNED(disk_file)

// A file that is kept. It is made on the host when it is first opened for writing.
MUST_USE long disk_file_numbered(struct disk *disk, uint64_t number, struct disk_file **out);
MUST_USE long disk_open_numbered(struct disk *disk, uint64_t number, struct host_file **out);
// It need not exist.
MUST_USE long disk_remove_numbered(struct disk *disk, uint64_t number);
// Each waits for the host's disk: the first only for which numbered files there are.
MUST_USE long disk_flush_names(struct disk *disk);
MUST_USE long disk_flush_all(struct disk *disk);

struct disk_slot {
	off_t start; // in the pool
	size_t pages;
	struct disk_slot *next_free;
};

// The caller has claimed the pages, and writes to disk.pool itself.
MUST_USE long disk_slot_new(struct disk *disk, size_t pages, struct disk_slot **out);
void disk_slot_free(struct disk *disk, struct disk_slot *slot);
