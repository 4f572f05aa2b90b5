#include "base/acl.h"

#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>

#include "base/cred.h"

enum { HEADER_SIZE = sizeof(struct posix_acl_xattr_header) };
enum { ENTRY_SIZE = sizeof(struct posix_acl_xattr_entry) };
enum { ACL_ALL = ACL_READ | ACL_WRITE | ACL_EXECUTE };
enum {
	TAGS_NEEDED = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER,
	TAGS_WITH_ID = ACL_USER | ACL_GROUP
};

bool is_acl_xattr(const char *name)
{
	return strcmp(name, ACL_ACCESS_XATTR) == 0 || strcmp(name, ACL_DEFAULT_XATTR) == 0;
}

static long entry_parse(struct cursor *c, struct acl_entry *out)
{
	TRY(cur_le16(c, &out->tag));
	TRY(cur_le16(c, &out->permissions));
	TRY(cur_le32(c, &out->id));
	if (!acl_entry_has_id(out))
		out->id = ID_NONE;
	// Each tag is one bit, and they rise in the order of the entries.
	return out->tag <= ACL_OTHER && __builtin_popcount(out->tag) == 1 ? 0 : -EINVAL;
}

long acl_parse(struct account *account, struct cursor value, struct acl **out)
{
	uint32_t version = POSIX_ACL_XATTR_VERSION;
	if (value.left && cur_le32(&value, &version) < 0)
		return -EINVAL;
	if (version != POSIX_ACL_XATTR_VERSION)
		return -EOPNOTSUPP;
	if (value.left % ENTRY_SIZE)
		return -EINVAL;
	SCRATCH struct acl *acl = NEW_FLEX(account, struct acl, entries, value.left / ENTRY_SIZE);
	if (!acl)
		return -ENOMEM;
	while (value.left)
		TRY(entry_parse(&value, &acl->entries[acl->count++]));
	*out = MOVE(acl);
	return 0;
}

size_t acl_size(const struct acl *acl)
{
	return acl->count ? HEADER_SIZE + acl->count * ENTRY_SIZE : 0;
}

void acl_encode(const struct acl *acl, void *value)
{
	struct writer w = writer_of(value, acl_size(acl));
	CHECK(!acl->count || put_le32(&w, POSIX_ACL_XATTR_VERSION) == 0);
	for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count;
	     entry++)
		CHECK(put_le16(&w, entry->tag) == 0 && put_le16(&w, entry->permissions) == 0 &&
		      put_le32(&w, entry->id) == 0);
}

bool acl_is_valid(const struct acl *acl)
{
	unsigned seen = 0, last = 0;
	for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count;
	     entry++) {
		if (entry->permissions & ~ACL_ALL || entry->tag < last ||
		    (acl_entry_has_id(entry) ? entry->id == ID_NONE : entry->tag == last))
			return false;
		last = entry->tag;
		seen |= last;
	}
	return (seen & TAGS_NEEDED) == TAGS_NEEDED && (seen & ACL_MASK || !(seen & TAGS_WITH_ID));
}

bool acl_is_plain(const struct acl *acl)
{
	return acl->count == 3;
}

// The owner comes first and the others last. Before those stands the mask, or else the group.
mode_t acl_mode(const struct acl *acl)
{
	const struct acl_entry *last = &acl->entries[acl->count - 1];
	return (mode_t)(acl->entries[0].permissions << 6 | last[-1].permissions << 3 |
			last->permissions);
}

void acl_set_mode(struct acl *acl, mode_t mode)
{
	struct acl_entry *last = &acl->entries[acl->count - 1];
	acl->entries[0].permissions = mode >> 6 & ACL_ALL;
	last[-1].permissions = mode >> 3 & ACL_ALL;
	last->permissions = mode & ACL_ALL;
}
