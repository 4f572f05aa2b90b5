// What an archive says of an entry before its header, in pax records or in GNU's long names.
#pragma once

#include "sentry/layer/tar.h"

struct pax {
	// Each is "", or has a negative value, until it is given.
	char path[ABI_PATH_MAX], target[ABI_PATH_MAX];
	int64_t uid, gid, size, real_size, sparse_major;
	bool has_mtime, has_sparse_name;
	struct timespec mtime;
	struct text xattrs;
	size_t xattr_list_size;
	struct text extents;	   // as numbers: an offset, a length, and so on
	struct text acl_texts[2];  // for access, and the default
	const char *unknown_owner; // a name in those that pax_finish could not give a number
};

void pax_reset(struct pax *pax);
void pax_free(struct pax *pax);

// Each gives NULL, or what is wrong.

// Changes the records, which have a NUL after their end.
const char *pax_parse(struct pax *pax, char *records, size_t len);
// After the last of them: turns access control lists into extended attributes.
const char *pax_finish(struct pax *pax);

// Takes digits from the start of *text. -EINVAL if there are none, or too many.
MUST_USE long pax_number(const char **text);
