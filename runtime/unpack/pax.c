#include "runtime/unpack/pax.h"

#include <ctype.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

#define XATTR_KEY "SCHILY.xattr."
#define BAD_RECORD "a pax record is malformed"

enum { ACL_ENTRIES_MAX = XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry) - 1 };

void pax_free(struct pax *pax)
{
	text_free(&pax->xattrs);
	text_free(&pax->extents);
	text_free(&pax->acl_texts[0]);
	text_free(&pax->acl_texts[1]);
}

void pax_reset(struct pax *pax)
{
	pax_free(pax);
	pax->path[0] = pax->target[0] = '\0';
	pax->uid = pax->gid = pax->size = pax->real_size = pax->sparse_major = -1;
	pax->has_mtime = pax->has_sparse_name = false;
	pax->xattrs = pax->extents = pax->acl_texts[0] = pax->acl_texts[1] =
		(struct text){ &kernel_account };
	pax->xattr_list_size = 0;
	pax->unknown_owner = NULL;
}

long pax_number(const char **text)
{
	if (!isdigit((unsigned char)**text))
		return -EINVAL;
	int64_t value = 0;
	for (; isdigit((unsigned char)**text); ++*text)
		if (mul_overflows(value, 10, &value) || add_overflows(value, **text - '0', &value))
			return -EINVAL;
	return value;
}

static const char *take_number(int64_t *out, const char *text)
{
	*out = pax_number(&text);
	return *out < 0 || *text ? BAD_RECORD : NULL;
}

static const char *take_time(struct timespec *out, const char *text)
{
	bool is_negative = *text == '-';
	text += is_negative;
	*out = (struct timespec){ pax_number(&text) };
	text += *text == '.';
	for (long unit = SECOND / 10; isdigit((unsigned char)*text); unit /= 10)
		out->tv_nsec += unit * (*text++ - '0');
	if (out->tv_sec < 0 || *text)
		return BAD_RECORD;
	if (is_negative)
		*out = (struct timespec){ -out->tv_sec - (out->tv_nsec > 0),
					  (SECOND - out->tv_nsec) % SECOND };
	return NULL;
}

static const char *take_path(char out[ABI_PATH_MAX], const char *text, size_t len)
{
	if (len >= ABI_PATH_MAX)
		return "a path is longer than 4095 bytes";
	memcpy(out, text, len + 1);
	return strlen(text) == len ? NULL : BAD_RECORD;
}

static const char *take_extents(struct pax *pax, const char *text)
{
	for (; *text; text += *text == ',') {
		int64_t number = pax_number(&text);
		if (number < 0 || pax->extents.len > TAR_RECORDS_MAX)
			return BAD_RECORD;
		text_append(&pax->extents, &number, sizeof number);
	}
	return NULL;
}

static const char *add_xattr(struct pax *pax, const char *name, const void *value, size_t size)
{
	pax->xattr_list_size += strlen(name) + 1;
	if (!*name || strlen(name) > XATTR_NAME_MAX || size > XATTR_SIZE_MAX ||
	    pax->xattr_list_size > XATTR_LIST_MAX || pax->xattrs.len > TAR_RECORDS_MAX)
		return "extended attributes pass the limits of Linux";
	tar_add_xattr(&pax->xattrs, name, value, size);
	return NULL;
}

// GNU tar escapes the two characters that a key cannot hold.
static const char *unescape(char *name)
{
	char *to = name;
	for (const char *from = name; *from; to++) {
		bool is_equals = strncmp(from, "%3D", 3) == 0;
		*to = is_equals ? '=' : *from;
		from += is_equals || strncmp(from, "%25", 3) == 0 ? 3 : 1;
	}
	*to = '\0';
	return name;
}

static const char *take_record(struct pax *pax, char *key, const char *value, size_t len)
{
	if (strncmp(key, XATTR_KEY, strlen(XATTR_KEY)) == 0)
		return add_xattr(pax, unescape(key + strlen(XATTR_KEY)), value, len);
	if (!len) // which leaves it to the header
		return NULL;
	const struct {
		const char *key;
		int64_t *number;
	} numbers[] = { { "uid", &pax->uid },
			{ "gid", &pax->gid },
			{ "size", &pax->size },
			{ "GNU.sparse.size", &pax->real_size },
			{ "GNU.sparse.realsize", &pax->real_size },
			{ "GNU.sparse.major", &pax->sparse_major } };
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (strcmp(key, numbers[i].key) == 0)
			return take_number(numbers[i].number, value);
	if (strcmp(key, "mtime") == 0) {
		pax->has_mtime = true;
		return take_time(&pax->mtime, value);
	}
	bool is_sparse_name = strcmp(key, "GNU.sparse.name") == 0;
	pax->has_sparse_name |= is_sparse_name;
	if (is_sparse_name || (strcmp(key, "path") == 0 && !pax->has_sparse_name))
		return take_path(pax->path, value, len);
	if (strcmp(key, "linkpath") == 0)
		return take_path(pax->target, value, len);
	if (strcmp(key, "GNU.sparse.map") == 0 || strcmp(key, "GNU.sparse.offset") == 0 ||
	    strcmp(key, "GNU.sparse.numbytes") == 0)
		return take_extents(pax, value);
	bool is_default = strcmp(key, "SCHILY.acl.default") == 0;
	if ((is_default || strcmp(key, "SCHILY.acl.access") == 0) &&
	    !pax->acl_texts[is_default].len)
		text_append(&pax->acl_texts[is_default], value, len);
	return NULL;
}

// Each is "LENGTH KEY=VALUE\n", where the length counts all of it.
const char *pax_parse(struct pax *pax, char *records, size_t len)
{
	for (char *at = records, *end = records + len; at < end && *at;) {
		const char *space = at;
		long size = pax_number(&space);
		if (size <= space - at + 1 || size > end - at || *space != ' ' ||
		    at[size - 1] != '\n')
			return BAD_RECORD;
		char *key = at + (space - at) + 1;
		at += size;
		at[-1] = '\0';
		char *value = strchr(key, '=');
		if (!value)
			return BAD_RECORD;
		*value++ = '\0';
		const char *fault = take_record(pax, key, value, (size_t)(at - 1 - value));
		if (fault)
			return fault;
	}
	return NULL;
}

// "user:NAME:rwx", which star and bsdtar follow with ":ID". Gives -ENOENT if it has no number.
static long parse_acl_entry(char *text, struct posix_acl_xattr_entry *out, const char **name)
{
	char kind = *strsep(&text, ":");
	*name = strsep(&text, ":");
	const char *rights = strsep(&text, ":"), *id = text ?: *name;
	if (!rights || !kind || !strchr("ugmo", kind))
		return -EINVAL;
	*out = (struct posix_acl_xattr_entry){ .e_id = (uint32_t)ACL_UNDEFINED_ID };
	out->e_tag = kind == 'u'   ? (**name ? ACL_USER : ACL_USER_OBJ)
		     : kind == 'g' ? (**name ? ACL_GROUP : ACL_GROUP_OBJ)
		     : kind == 'm' ? ACL_MASK
				   : ACL_OTHER;
	for (; *rights && strchr("rwx-", *rights); rights++)
		out->e_perm |= (*rights == 'r') * ACL_READ | (*rights == 'w') * ACL_WRITE |
			       (*rights == 'x') * ACL_EXECUTE;
	if (out->e_tag != ACL_USER && out->e_tag != ACL_GROUP)
		return 0;
	long number = pax_number(&id);
	out->e_id = (uint32_t)number;
	return number < 0 || number >= UINT32_MAX || *id ? -ENOENT : 0;
}

static int in_acl_order(const void *left, const void *right)
{
	const struct posix_acl_xattr_entry *a = left, *b = right;
	return a->e_tag != b->e_tag ? a->e_tag - b->e_tag
				    : (a->e_id > b->e_id) - (a->e_id < b->e_id);
}

static const char *add_acl(struct pax *pax, const char *xattr, char *text, size_t least)
{
	struct cursor rest = cursor_of(pax->xattrs.data, pax->xattrs.len), value;
	for (const char *name; tar_next_xattr(&rest, &name, &value);)
		if (strcmp(name, xattr) == 0)
			return NULL;
	static struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
	} acl;
	acl.header.a_version = POSIX_ACL_XATTR_VERSION;
	size_t count = 0;
	for (char *line; (line = strtok_r(NULL, ",\n", &text));) {
		const char *name;
		long result = count == ACL_ENTRIES_MAX
				      ? -EINVAL
				      : parse_acl_entry(line, &acl.entries[count], &name);
		if (result == -EINVAL)
			return "an access control list is malformed";
		if (result == 0)
			count++;
		else
			pax->unknown_owner = name;
	}
	qsort(acl.entries, count, sizeof acl.entries[0], in_acl_order);
	return count < least ? NULL
			     : add_xattr(pax, xattr, &acl,
					 sizeof acl.header + count * sizeof acl.entries[0]);
}

const char *pax_finish(struct pax *pax)
{
	// A list for access with three entries says no more than the mode.
	char *access = pax->acl_texts[0].data, *inherited = pax->acl_texts[1].data;
	const char *fault = access ? add_acl(pax, XATTR_NAME_POSIX_ACL_ACCESS, access, 4) : NULL;
	if (!fault && inherited)
		fault = add_acl(pax, XATTR_NAME_POSIX_ACL_DEFAULT, inherited, 3);
	return pax->xattrs.failed || pax->extents.failed ? "there is no memory for it" : fault;
}
