#include "base/gofer_protocol.h"

#include <sys/socket.h>

#include "base/abi.h"
#include "base/acl.h"
#include "base/cred.h"

static long put_time(struct writer *w, struct timespec time)
{
	TRY(put_le64(w, (uint64_t)time.tv_sec));
	return put_le32(w, (uint32_t)time.tv_nsec);
}

static long cur_time(struct cursor *c, struct timespec *out)
{
	uint64_t seconds;
	uint32_t nanoseconds;
	TRY(cur_le64(c, &seconds));
	TRY(cur_le32(c, &nanoseconds));
	*out = (struct timespec){ (time_t)seconds, nanoseconds };
	return 0;
}

static long put_string(struct writer *w, const char *string)
{
	return put_bytes(w, string, strlen(string) + 1);
}

static long cur_string(struct cursor *c, size_t size_max, const char **out)
{
	const uint8_t *end = c->left ? memchr(c->at, 0, MIN(c->left, size_max)) : NULL;
	if (!end)
		return c->left > size_max ? -ENAMETOOLONG : -EINVAL;
	*out = (const char *)c->at;
	return cur_skip(c, (size_t)(end - c->at) + 1);
}

// In one pass, since a deep path has thousands of components.
bool gofer_path_is_valid(const char *path)
{
	size_t len = 0, dots = 0; // of the present component
	for (const char *at = path; *at; at++) {
		if (*at == '/' && len == dots && len <= 2)
			return false;
		dots = *at == '/' ? 0 : dots + (*at == '.');
		len = *at == '/' ? 0 : len + 1;
	}
	return !*path || len != dots || len > 2;
}

long gofer_put_header(struct writer *w, const struct gofer_request *request)
{
	TRY(put_le16(w, request->op));
	TRY(put_le16(w, request->cpu));
	TRY(put_le32(w, request->export));
	TRY(put_le32(w, request->flags));
	TRY(put_le32(w, request->mode));
	TRY(put_le32(w, request->uid));
	TRY(put_le32(w, request->gid));
	TRY(put_le64(w, request->ino));
	TRY(put_le64(w, request->number));
	TRY(put_time(w, request->times[0]));
	TRY(put_time(w, request->times[1]));
	TRY(put_le64(w, request->handle.value));
	TRY(put_le32(w, request->handle.len));
	TRY(put_le64(w, request->other_handle.value));
	return put_le32(w, request->other_handle.len);
}

long gofer_parse_request(struct cursor *c, struct gofer_request *out)
{
	uint16_t op;
	TRY(cur_le16(c, &op));
	if (op >= GOFER_OP_COUNT)
		return -ENOSYS;
	*out = (struct gofer_request){ .op = op };
	TRY(cur_le16(c, &out->cpu));
	TRY(cur_le32(c, &out->export));
	TRY(cur_le32(c, &out->flags));
	TRY(cur_le32(c, &out->mode));
	TRY(cur_le32(c, &out->uid));
	TRY(cur_le32(c, &out->gid));
	TRY(cur_le64(c, &out->ino));
	TRY(cur_le64(c, &out->number));
	TRY(cur_time(c, &out->times[0]));
	TRY(cur_time(c, &out->times[1]));
	TRY(cur_le64(c, &out->handle.value));
	TRY(cur_le32(c, &out->handle.len));
	TRY(cur_le64(c, &out->other_handle.value));
	TRY(cur_le32(c, &out->other_handle.len));
	TRY(cur_string(c, GOFER_PATH_MAX, &out->path));
	TRY(cur_string(c, GOFER_PATH_MAX, &out->other));
	if (!gofer_path_is_valid(out->path) || c->left > GOFER_DATA_MAX)
		return -EINVAL;
	return cur_split(c, c->left, &out->data);
}

uint8_t gofer_xattr_bit(const char *name)
{
	if (is_acl_xattr(name))
		return strcmp(name, ACL_ACCESS_XATTR) == 0 ? GOFER_XATTR_ACCESS_ACL
							   : GOFER_XATTR_DEFAULT_ACL;
	return strcmp(name, CAPABILITY_XATTR) == 0 ? GOFER_XATTR_CAPABILITY : 0;
}

long gofer_put_attrs(struct writer *w, const struct gofer_attrs *attrs)
{
	TRY(put_le64(w, attrs->dev));
	TRY(put_le64(w, attrs->ino));
	TRY(put_le64(w, attrs->size));
	TRY(put_le64(w, attrs->blocks));
	TRY(put_le32(w, attrs->mode));
	TRY(put_le32(w, attrs->nlink));
	TRY(put_le32(w, attrs->uid));
	TRY(put_le32(w, attrs->gid));
	TRY(put_le32(w, attrs->rdev_major));
	TRY(put_le32(w, attrs->rdev_minor));
	TRY(put_u8(w, attrs->lacks));
	TRY(put_u8(w, attrs->flags));
	TRY(put_time(w, attrs->atime));
	TRY(put_time(w, attrs->mtime));
	TRY(put_time(w, attrs->ctime));
	TRY(put_time(w, attrs->btime));
	return put_le64(w, attrs->handle);
}

long gofer_parse_attrs(struct cursor *c, struct gofer_attrs *out)
{
	TRY(cur_le64(c, &out->dev));
	TRY(cur_le64(c, &out->ino));
	TRY(cur_le64(c, &out->size));
	TRY(cur_le64(c, &out->blocks));
	TRY(cur_le32(c, &out->mode));
	TRY(cur_le32(c, &out->nlink));
	TRY(cur_le32(c, &out->uid));
	TRY(cur_le32(c, &out->gid));
	TRY(cur_le32(c, &out->rdev_major));
	TRY(cur_le32(c, &out->rdev_minor));
	TRY(cur_u8(c, &out->lacks));
	TRY(cur_u8(c, &out->flags));
	TRY(cur_time(c, &out->atime));
	TRY(cur_time(c, &out->mtime));
	TRY(cur_time(c, &out->ctime));
	TRY(cur_time(c, &out->btime));
	return cur_le64(c, &out->handle);
}

long gofer_put_step(struct writer *w, const struct gofer_step *step)
{
	TRY(put_le16(w, (uint16_t)-step->error));
	if (step->error)
		return 0;
	TRY(gofer_put_attrs(w, &step->attrs));
	return put_string(w, step->target);
}

long gofer_parse_step(struct cursor *c, struct gofer_step *out)
{
	uint16_t error;
	TRY(cur_le16(c, &error));
	if (error > ERRNO_MAX)
		return -EINVAL;
	out->error = -error;
	if (error)
		return 0;
	TRY(gofer_parse_attrs(c, &out->attrs));
	return cur_string(c, ABI_PATH_MAX, &out->target);
}

long gofer_put_entry(struct writer *w, const struct gofer_entry *entry)
{
	TRY(put_string(w, entry->name));
	TRY(put_le64(w, entry->ino));
	TRY(put_le64(w, entry->next));
	return put_u8(w, entry->type);
}

long gofer_parse_name(struct cursor *c, const char **out)
{
	TRY(cur_string(c, ABI_NAME_MAX + 1, out));
	return **out && gofer_path_is_valid(*out) && !strchr(*out, '/') ? 0 : -EINVAL;
}

long gofer_parse_entry(struct cursor *c, struct gofer_entry *out)
{
	TRY(gofer_parse_name(c, &out->name));
	TRY(cur_le64(c, &out->ino));
	TRY(cur_le64(c, &out->next));
	return cur_u8(c, &out->type);
}

void gofer_spares_close(struct gofer_spares *spares)
{
	while (spares->count)
		hostfd_close(&spares->fds[--spares->count]);
}

union descriptors {
	struct cmsghdr header;
	char bytes[CMSG_SPACE((1 + GOFER_SPARES_MAX) * sizeof(hostfd))];
};

long gofer_send_with_spares(hostfd socket, const struct iovec *parts, size_t count, hostfd passed,
			    const struct gofer_spares *spares)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };
	union descriptors control = { .bytes = { 0 } };
	if (passed.raw >= 0) {
		size_t more = spares ? spares->count * sizeof passed : 0;
		control.header.cmsg_len = CMSG_LEN(sizeof passed + more);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
		if (more)
			memcpy(CMSG_DATA(&control.header) + sizeof passed, spares->fds, more);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(sizeof passed + more);
	}
	long sent;
	do
		sent = HOST(sendmsg(socket.raw, &message, MSG_NOSIGNAL));
	while (sent == -EINTR);
	return sent;
}

long gofer_send(hostfd socket, const struct iovec *parts, size_t count, hostfd passed)
{
	return gofer_send_with_spares(socket, parts, count, passed, NULL);
}

long gofer_receive_with_spares(hostfd socket, const struct iovec *parts, size_t count,
			       hostfd *passed, struct gofer_spares *spares)
{
	// With no room for padding, the host drops any further descriptor itself.
	union descriptors control = { .bytes = { 0 } };
	size_t room = (spares ? 1 + GOFER_SPARES_MAX : 1) * sizeof(hostfd);
	struct msghdr message = { .msg_iov = (struct iovec *)parts,
				  .msg_iovlen = count,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(room) };
	long len = TRY(HOST(recvmsg(socket.raw, &message, MSG_CMSG_CLOEXEC)));
	OWNED_FD first = HOSTFD_NONE;
	CLEANUP(gofer_spares_close) struct gofer_spares rest = { 0 };
	if (control.header.cmsg_type == SCM_RIGHTS) {
		size_t more = control.header.cmsg_len - CMSG_LEN(sizeof first);
		memcpy(&first, CMSG_DATA(&control.header), sizeof first);
		memcpy(rest.fds, CMSG_DATA(&control.header) + sizeof first, more);
		rest.count = more / sizeof first;
	}
	if (message.msg_flags & MSG_TRUNC)
		return -EMSGSIZE;
	if (message.msg_flags & MSG_CTRUNC && (!spares || first.raw < 0))
		return -EMFILE;
	*passed = hostfd_move(&first);
	if (spares)
		SWAP(*spares, rest);
	return len;
}

long gofer_receive(hostfd socket, const struct iovec *parts, size_t count, hostfd *passed)
{
	return gofer_receive_with_spares(socket, parts, count, passed, NULL);
}
