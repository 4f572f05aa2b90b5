// Reading an index.
//
// Trust: it is hostile, and may change under us. So it is never mapped, each part is checked as it
//        is read, and what is wrong gives -EIO.
#pragma once

#include "base/tree.h"
#include "fs/index/format.h"
#include "fs/vfs/file.h"

struct index {
	struct ref ref;
	struct file *file;
	struct mount *directory; // of the host files; NULL if there are none
	struct index_header header;
	// These change only before a guest runs.
	struct disk *disk;    // for copies of small files that are mapped; may be NULL
	struct tree left_out; // its keys are the offsets of entries
	struct list texts;
};
DECLARE_REF(index)

// Each borrows. -EBADMSG if it is no index of this version.
MUST_USE long index_open(struct account *account, struct cred *cred, struct inode *directory,
			 struct index **out);
MUST_USE long index_of_file(struct file *file, struct index **out);
MUST_USE long index_open_host_file(const struct index *index, const struct index_node *node,
				   struct file **out);

// From now on the entry counts as absent.
MUST_USE long index_leave_out(struct index *index, uint64_t entry_at);
// A copy that lasts as long as the index, or NULL.
const char *index_keep_text(struct index *index, const char *text);

// Saves a host call for each read that falls near the last.
struct index_window {
	const struct index *index;
	uint64_t at;
	size_t len;
	uint8_t bytes[2048];
};
MUST_USE long index_read(struct index_window *window, uint64_t at, void *out, size_t len);
MUST_USE long index_read_node(const struct index *index, uint32_t number, struct index_node *out);

struct index_listing {
	const struct index_node *dir;
	struct index_window entries, names;
	// The one that was read last.
	uint32_t position;
	uint64_t entry_at;
	bool is_left_out; // which only index_listing_read gives
	struct index_entry entry;
	char name[ABI_NAME_MAX + 1];
};
#define INDEX_LISTING(name, index, dir) struct index_listing name = { dir, { index }, { index } }

// Each gives 1, or 0 if there is no such entry.
MUST_USE long index_listing_read(struct index_listing *listing, off_t position);
MUST_USE long index_listing_find(struct index_listing *listing, const char *name);
// What the last entry leads to. `dir_number` is the listed directory's.
MUST_USE long index_listing_node(const struct index_listing *listing, uint32_t dir_number,
				 struct index_node *out);
