// POSIX access control lists, and the form in which extended attributes hold them.
//
// Linux:   as acl(5) and <linux/posix_acl_xattr.h>.
#pragma once

#include <linux/posix_acl.h>
#include <sys/types.h>

#include "base/account.h"
#include "base/cursor.h"

#define ACL_ACCESS_XATTR "system.posix_acl_access"
#define ACL_DEFAULT_XATTR "system.posix_acl_default"

// Freed with mem_free.
struct acl {
	size_t count;
	struct acl_entry {
		uint16_t tag, permissions;
		uint32_t id; // ID_NONE unless the entry names someone
	} entries[];
};

bool is_acl_xattr(const char *name);

static inline bool acl_entry_has_id(const struct acl_entry *entry)
{
	return entry->tag == ACL_USER || entry->tag == ACL_GROUP;
}

// Checks only the form. An empty value is an empty list, which stands for none.
MUST_USE long acl_parse(struct account *account, struct cursor value, struct acl **out);
// The size is at most that of the value which it was parsed from.
size_t acl_size(const struct acl *acl);
void acl_encode(const struct acl *acl, void *value);

// Whether it has the entries that a file's list must have, in their order.
bool acl_is_valid(const struct acl *acl);
// The rest take a valid list.
// Whether a mode can say as much.
bool acl_is_plain(const struct acl *acl);
// The nine bits that a file with this list shows.
mode_t acl_mode(const struct acl *acl);
// What chmod does to it.
void acl_set_mode(struct acl *acl, mode_t mode);
