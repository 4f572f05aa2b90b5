// The records of a change log, and the table that they add up to. docs/reference/formats.md has
// the format. A record says all there is to say of one file or one name, so the last one holds.
//
// Trust: a log may come from anyone. Parsing checks each record alone; whether they make a tree is
//        for whoever restores them to check.
#pragma once

#include "base/cursor.h"
#include "base/hash.h"
#include "base/text.h"
#include "fs/overlay/base.h"
#include "fs/vfs/inode.h"

// A file's id is also the number of its data file. The two below the first are the log's own.
enum { FIRST_FILE_ID = 2 };

enum {
	RECORD_HAS_DATA = 1,   // its contents are in its data file, or empty if there is none
	RECORD_IS_WRITTEN = 2, // that file may have changed since this record
	RECORD_HAS_ATTRS = 4,  // its mode, owner and times are no longer the lower file's
	RECORD_HAS_XATTRS = 8, // nor are its extended attributes
	RECORD_HAS_ORIGIN = 16,
	RECORD_INODE_FLAGS_SHIFT = 8, // stored there, but kept in attr.flags
	RECORD_FLAGS_KNOWN = 31,
};

struct file_record {
	uint64_t id;
	uint64_t root; // the id of its overlay's root
	uint32_t flags;
	struct attr attr;
	const char *origin; // its lower file's path in the overlay: "" or as "/a/b"
	const char *target; // a symlink's; for a root, where the overlay is mounted
	struct cursor xattrs;
};

// What a name leads to, if not to a file.
enum { NAME_IS_GONE, NAME_IS_WHITEOUT };

struct name_record {
	uint64_t directory, file;
	bool covers_lower;
	const char *name;
	// A base is kept as a name of its overlay's root. That is a path, so it is like no other.
	bool is_base;
	struct base base;
};

void record_put_file(struct text *out, const struct file_record *file);
void record_put_name(struct text *out, const struct name_record *name);
void record_put_base(struct text *out, uint64_t root, const char *path, const struct base *base);
// For a file that has neither a name nor a data file any more.
void record_put_end(struct text *out, uint64_t id);

// Each adds to, or takes from, the bytes of file_record.xattrs.
void record_put_xattr(struct text *out, const char *name, const void *value, size_t size);
MUST_USE long record_take_xattr(struct cursor *xattrs, const char **name, struct cursor *value);

struct record {
	struct hash_node hash_node;
	struct list_node node;
	union {
		struct file_record file;
		struct name_record name;
	};
	// For whoever restores a file.
	struct inode *inode, *lower_parent; // with references, which go with the table
	bool is_named;
	size_t size;
	uint8_t bytes[];
};

// Each list is in the order in which its records came.
struct record_table {
	struct account *account;
	struct hash_table files_by_id, names_by_key;
	struct list files, names;
	uint64_t last_id;
};

// Gives -EINVAL for bytes that are not whole records.
MUST_USE long record_table_add(struct record_table *table, struct cursor records);
struct record *record_table_find(const struct record_table *table, uint64_t id);
void record_table_free(struct record_table *table);
