// Extended attributes. We serve names under "user.", and access control lists, which can give away
// no more than a chmod. File capabilities are like set-id bits, so only an engine gets them. The
// rest are labels and controls, which the host would act on.
//
// A rootless gofer can name only the launcher's user and group. It passes over an access list that
// names others, which the host obeys for it, shows a default list without them, and changes
// neither.
#include "gofer/xattr.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/acl.h"
#include "base/cred.h"
#include "gofer/device.h"
#include "gofer/owner.h"

enum { USUAL_LIST_SIZE = 1024, PATH_SIZE = 16 + ABI_NAME_MAX };

// Root and a file's owner need not know of its list. So we look at files other than directories
// only once the Sentry has had to ask about one.
static atomic_bool looks_at_files;

static uint8_t served_bits(void)
{
	return GOFER_XATTR_ACCESS_ACL | GOFER_XATTR_DEFAULT_ACL |
	       (server.serves_engine ? GOFER_XATTR_CAPABILITY : 0);
}

static bool is_served(const char *name)
{
	return (strncmp(name, "user.", strlen("user.")) == 0 && strcmp(name, OWNER_XATTR) != 0 &&
		strcmp(name, DEVICE_XATTR) != 0) ||
	       gofer_xattr_bit(name) & served_bits();
}

static void path_of(hostfd at, const char *name, char out[static PATH_SIZE])
{
	snprintf(out, PATH_SIZE, *name ? "%d/%s" : "%d", at.raw, name);
}

void xattr_read_text(hostfd at, const char *name, const char *attribute, char *out, size_t size)
{
	char path[PATH_SIZE];
	path_of(at, name, path);
	out[MAX((*name ? lgetxattr : getxattr)(path, attribute, out, size - 1), 0L)] = 0;
}

// The way through /proc costs more than the rest, and since Linux 6.13 only an O_PATH descriptor of
// a file needs it.
static long list_names(const struct statx *status, hostfd at, const char *name,
		       char out[static USUAL_LIST_SIZE])
{
	long len = HOST(syscall(HOST_LISTXATTRAT, at.raw,
				!*name && S_ISDIR(status->stx_mode) ? "." : name,
				AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, out, USUAL_LIST_SIZE));
	if (len >= 0)
		return len;
	UNZEROED char path[PATH_SIZE];
	path_of(at, name, path);
	return HOST((*name ? llistxattr : listxattr)(path, out, USUAL_LIST_SIZE));
}

uint8_t xattrs_lacking(const struct statx *status, hostfd at, const char *name)
{
	if (S_ISLNK(status->stx_mode))
		return UINT8_MAX;
	if (!S_ISDIR(status->stx_mode) && !looks_at_files)
		return (uint8_t)~served_bits() | GOFER_XATTR_DEFAULT_ACL;
	UNZEROED char names[USUAL_LIST_SIZE + 1];
	long len = list_names(status, at, name, names);
	if (len < 0)
		return len == -EOPNOTSUPP ? UINT8_MAX : (uint8_t)~served_bits();
	names[len] = 0;
	uint8_t found = 0;
	for (const char *next = names; next < names + len; next += strlen(next) + 1)
		found |= gofer_xattr_bit(next);
	return (uint8_t) ~(found & served_bits());
}

static uint32_t guest_id_for(const struct acl_entry *entry)
{
	return entry->tag == ACL_USER ? server.guest_uid : server.guest_gid;
}

// Rewrites a list of the host's for a rootless guest. Gives 1 if it had to leave someone out.
static long acl_for_guest(struct writer *value)
{
	SCRATCH struct acl *acl = NULL;
	TRY(acl_parse(&kernel_account, cursor_of(value->start, value->len), &acl));
	size_t count = acl->count;
	acl->count = 0;
	for (size_t i = 0; i < count; i++) {
		struct acl_entry entry = acl->entries[i];
		if (acl_entry_has_id(&entry) && entry.id != LAUNCHER_ID)
			continue;
		entry.id = acl_entry_has_id(&entry) ? guest_id_for(&entry) : ID_NONE;
		acl->entries[acl->count++] = entry;
	}
	acl_encode(acl, value->start);
	value->len = acl_size(acl);
	return acl->count < count;
}

// `out` has room for the list.
static long acl_for_host(struct cursor list, void *out)
{
	SCRATCH struct acl *acl = NULL;
	TRY(acl_parse(&kernel_account, list, &acl));
	for (struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
		if (acl_entry_has_id(entry) && entry->id != guest_id_for(entry))
			return -EOPNOTSUPP;
		entry->id = acl_entry_has_id(entry) ? LAUNCHER_ID : ID_NONE;
	}
	acl_encode(acl, out);
	return (long)acl_size(acl);
}

static bool needs_mapping(const char *name)
{
	return server.rootless && is_acl_xattr(name);
}

// Gives 1 for a list that names others.
static long read_value(const struct target *file, const char *name, struct writer *out)
{
	out->len = (size_t)TRY(
		HOST(getxattr(link_to(file->fd).path, name, out->start, out->capacity)));
	return needs_mapping(name) ? acl_for_guest(out) : 0;
}

long serve_xattr_get(struct exchange *x)
{
	const char *name = x->request.other;
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	if (!is_served(name))
		return -ENODATA;
	if (gofer_xattr_bit(name) && !S_ISDIR(file.status.stx_mode))
		looks_at_files = true;
	bool names_others = TRY(read_value(&file, name, &x->reply));
	return names_others && strcmp(name, ACL_ACCESS_XATTR) == 0 ? -ENODATA : 0;
}

// An access list says who may run a file, so a change to it costs the set-id bits, as a chmod does.
static long drop_set_id(const struct target *file, const char *name)
{
	mode_t mode = file->status.stx_mode;
	if (server.serves_engine || !S_ISREG(mode) || !(mode & SET_ID_BITS) ||
	    strcmp(name, ACL_ACCESS_XATTR) != 0)
		return 0;
	return HOST(chmod(link_to(file->fd).path, mode & ALLPERMS & ~SET_ID_BITS));
}

long serve_xattr_set(struct exchange *x)
{
	const struct gofer_request *request = &x->request;
	TARGET(file);
	TRY(target_of_request(request, &file));
	if (!is_served(request->other))
		return -EOPNOTSUPP;
	struct cursor value = request->data;
	struct writer spare = x->reply; // as large as any request's data
	if (needs_mapping(request->other)) {
		// A copy within one tree asks for the list that it has inherited anyway.
		if (read_value(&file, request->other, &spare) == 1)
			return spare.len == value.left && !memcmp(spare.start, value.at, value.left)
				       ? 0
				       : -EOPNOTSUPP;
		value = cursor_of(spare.start, (size_t)TRY(acl_for_host(value, spare.start)));
	}
	TRY(drop_set_id(&file, request->other));
	return HOST(setxattr(link_to(file.fd).path, request->other, value.at, value.left,
			     (int)request->flags));
}

long serve_xattr_remove(struct exchange *x)
{
	const char *name = x->request.other;
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	struct writer spare = x->reply;
	if (!is_served(name) || (needs_mapping(name) && read_value(&file, name, &spare) == 1))
		return -ENODATA;
	TRY(drop_set_id(&file, name));
	return HOST(removexattr(link_to(file.fd).path, name));
}

static bool is_listed(const struct target *file, const char *name)
{
	if (!server.rootless || strcmp(name, ACL_ACCESS_XATTR) != 0)
		return is_served(name);
	SCRATCH void *buffer = mem_alloc_raw(&kernel_account, GOFER_DATA_MAX);
	struct writer value = writer_of(buffer, GOFER_DATA_MAX);
	return buffer && read_value(file, name, &value) == 0;
}

long serve_xattr_list(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	char *names = (char *)x->reply.start;
	size_t len = (size_t)TRY(HOST(listxattr(link_to(file.fd).path, names, x->reply.capacity)));
	for (size_t at = 0; at < len;) {
		size_t size = strnlen(names + at, len - at) + 1;
		if (size <= len - at && is_listed(&file, names + at)) {
			memmove(names + x->reply.len, names + at, size);
			x->reply.len += size;
		}
		at += size;
	}
	return 0;
}
