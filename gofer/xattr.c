// Extended attributes. Only names under "user." are served. The others set capabilities, ACLs and
// labels, which the host would act on.
#include <sys/xattr.h>

#include "gofer/owner.h"

static bool is_served(const char *name)
{
	return strncmp(name, "user.", strlen("user.")) == 0 && strcmp(name, OWNER_XATTR) != 0;
}

long serve_xattr_get(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	if (!is_served(x->request.other))
		return -ENODATA;
	x->reply.len = (size_t)TRY(HOST(getxattr(link_to(file.fd).path, x->request.other,
						 x->reply.start, x->reply.capacity)));
	return 0;
}

long serve_xattr_set(struct exchange *x)
{
	const struct gofer_request *request = &x->request;
	TARGET(file);
	TRY(target_of_request(request, &file));
	if (!is_served(request->other))
		return -EOPNOTSUPP;
	return HOST(setxattr(link_to(file.fd).path, request->other, request->data.at,
			     request->data.left, (int)request->flags));
}

long serve_xattr_remove(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	return is_served(x->request.other)
		       ? HOST(removexattr(link_to(file.fd).path, x->request.other))
		       : -ENODATA;
}

long serve_xattr_list(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	char *names = (char *)x->reply.start;
	size_t len = (size_t)TRY(HOST(listxattr(link_to(file.fd).path, names, x->reply.capacity)));
	for (size_t at = 0; at < len;) {
		size_t size = strnlen(names + at, len - at) + 1;
		if (size <= len - at && is_served(names + at)) {
			memmove(names + x->reply.len, names + at, size);
			x->reply.len += size;
		}
		at += size;
	}
	return 0;
}
