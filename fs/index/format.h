// An unpacked tree on the host: a directory with an index, and a host file for each larger file and
// each program.
//
// Theory of operation
//
// The index holds every name and attribute, so the host's files need no owner, mode or name of the
// guest's: they are called by number. It is read in place, and only as far as the guest looks. Its
// header leads to a table of nodes, the first of which is the root. A directory's contents are its
// entries, sorted by name.
//
// A stub keeps the whole of a host file that it maps. So no two files share one, and the index,
// which holds the contents of small files, is never shown to a stub.
//
// Numbers are little-endian, and each `_at` is an offset in the index.
#pragma once

#include <stdint.h>

#define INDEX_NAME "index"
#define INDEX_MAGIC "picketix"

enum { INDEX_VERSION = 1, INDEX_ROOT = 1, INDEX_WHITEOUT = 0 };
enum { INDEX_NAMES_MAX = 4000000 };

struct index_header {
	char magic[8];
	uint32_t version, node_count;
	uint64_t nodes_at;
};

// For a directory of a layer.
enum {
	INDEX_OPAQUE = 1 << 0,	// it shows none of the names below it
	INDEX_IMPLIED = 1 << 1, // the archive has only what it holds, so its attributes are made up
};

struct index_node {
	uint32_t mode, uid, gid, nlink;
	uint32_t flags, mtime_nanoseconds;
	int64_t mtime_seconds;
	uint64_t rdev;
	int64_t size, blocks; // a directory's size is the count of its entries
	uint64_t contents_at; // entries, a symlink's target, or a small file's bytes
	uint32_t host_file;   // its number, or 0 if the contents are in the index
	uint32_t xattrs_size; // each is the 32-bit size of a value, a name with its NUL, the value
	uint64_t xattrs_at;
	uint32_t parent, position; // the one entry that leads to a directory
};

struct index_entry {
	uint64_t name_at;
	uint32_t node; // or INDEX_WHITEOUT
	uint16_t type, name_len;
};

_Static_assert(sizeof(struct index_header) == 24 && sizeof(struct index_node) == 88 &&
		       sizeof(struct index_entry) == 16,
	       "they are stored");
