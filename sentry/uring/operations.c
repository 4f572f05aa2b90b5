// The table of operations, and those that are little more than a syscall.
#include <linux/limits.h>
#include <linux/openat2.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "sentry/socket/socket.h"
#include "sentry/task/fds.h"
#include "sentry/uring/request.h"

static long issue_nop(struct task *t, struct request *r)
{
	return r->sqe.rw_flags & ABI_NOP_INJECT_RESULT ? (int32_t)r->sqe.len : 0;
}

static long check_one_flag(struct task *t, struct request *r)
{
	return r->sqe.fsync_flags & ~1U ? -EINVAL : 0;
}

static long stage_path(struct task *t, struct request *r)
{
	return MIN(request_stage_string(t, r, &r->sqe.addr, ABI_PATH_MAX), 0L);
}

static long stage_two_paths(struct task *t, struct request *r)
{
	TRY(stage_path(t, r));
	return MIN(request_stage_string(t, r, &r->sqe.addr2, ABI_PATH_MAX), 0L);
}

static long stage_address(struct task *t, struct request *r)
{
	return r->sqe.addr2 > sizeof(struct sockaddr_storage)
		       ? -EINVAL
		       : request_stage(t, r, &r->sqe.addr, r->sqe.addr2);
}

static long stage_event(struct task *t, struct request *r)
{
	return r->sqe.len == EPOLL_CTL_DEL
		       ? 0
		       : request_stage(t, r, &r->sqe.addr, sizeof(struct epoll_event));
}

static long stage_xattr(struct task *t, struct request *r)
{
	struct io_uring_sqe *sqe = &r->sqe;
	long result = request_stage_string(t, r, &sqe->addr, XATTR_NAME_MAX + 1);
	TRY(result == -ENAMETOOLONG ? -ERANGE : result);
	if (sqe->opcode == IORING_OP_SETXATTR || sqe->opcode == IORING_OP_GETXATTR)
		TRY(request_stage_string(t, r, &sqe->addr3, ABI_PATH_MAX));
	if (sqe->opcode == IORING_OP_GETXATTR || sqe->opcode == IORING_OP_FGETXATTR)
		return 0;
	return sqe->len > XATTR_SIZE_MAX ? -E2BIG : request_stage(t, r, &sqe->addr2, sqe->len);
}

static long issue_syscall(struct task *t, struct request *r)
{
	const struct io_uring_sqe *e = &r->sqe;
	uint64_t fd = (uint64_t)e->fd, flags = e->fsync_flags;
	switch (e->opcode) {
	case IORING_OP_FSYNC:
		return flags ? CALL(t, fdatasync, FD_FIXED) : CALL(t, fsync, FD_FIXED);
	case IORING_OP_SYNC_FILE_RANGE:
		return CALL(t, sync_file_range, FD_FIXED, e->off, e->len, flags);
	case IORING_OP_FALLOCATE:
		return CALL(t, fallocate, FD_FIXED, e->len, e->off, e->addr);
	case ABI_OP_FTRUNCATE:
		return CALL(t, ftruncate, FD_FIXED, e->off);
	case IORING_OP_FADVISE:
		return CALL(t, fadvise64, FD_FIXED, e->off, e->addr ?: e->len, flags);
	case IORING_OP_MADVISE:
		return CALL(t, madvise, e->addr, e->off ?: e->len, flags);
	case IORING_OP_STATX:
		return CALL(t, statx, fd, e->addr, flags, e->len, e->addr2);
	case IORING_OP_RENAMEAT:
		return CALL(t, renameat2, fd, e->addr, e->len, e->addr2, flags);
	case IORING_OP_UNLINKAT:
		return CALL(t, unlinkat, fd, e->addr, flags);
	case IORING_OP_MKDIRAT:
		return CALL(t, mkdirat, fd, e->addr, e->len);
	case IORING_OP_SYMLINKAT:
		return CALL(t, symlinkat, e->addr, fd, e->addr2);
	case IORING_OP_LINKAT:
		return CALL(t, linkat, fd, e->addr, e->len, e->addr2, flags);
	case IORING_OP_SETXATTR:
		return CALL(t, setxattr, e->addr3, e->addr, e->addr2, e->len, flags);
	case IORING_OP_FSETXATTR:
		return CALL(t, fsetxattr, FD_FIXED, e->addr, e->addr2, e->len, flags);
	case IORING_OP_GETXATTR:
		return CALL(t, getxattr, e->addr3, e->addr, e->addr2, e->len);
	case IORING_OP_FGETXATTR:
		return CALL(t, fgetxattr, FD_FIXED, e->addr, e->addr2, e->len);
	case IORING_OP_EPOLL_CTL:
		return CALL(t, epoll_ctl, fd, e->len, e->off, e->addr);
	case IORING_OP_SHUTDOWN:
		return CALL(t, shutdown, FD_FIXED, e->len);
	case ABI_OP_BIND:
		return CALL(t, bind, FD_FIXED, e->addr, e->addr2);
	case ABI_OP_LISTEN:
		return CALL(t, listen, FD_FIXED, e->len);
	default: // a linked timeout, which only a damaged snapshot puts first
		return -EINVAL;
	}
}

// The open_how of either kind of open is kept in the scratch bytes.
static long prepare_open(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	struct open_how how = { .flags = sqe->open_flags, .mode = sqe->len };
	if (sqe->opcode == IORING_OP_OPENAT2)
		TRY(sqe->len < sizeof how
			    ? -EINVAL
			    : copy_struct_in(t, &how, sizeof how, gaddr_of(sqe->addr2), sqe->len));
	request_scratch(r, 0, &how, sizeof how);
	TRY(stage_path(t, r));
	return sqe->file_index && how.flags & O_CLOEXEC ? -EINVAL : 0;
}

static struct open_how how_of(const struct request *r)
{
	struct open_how how;
	memcpy(&how, r->staged, sizeof how);
	return how;
}

static long open_with(struct task *t, struct request *r, struct open_how how)
{
	uint64_t fd = (uint64_t)r->sqe.fd;
	if (r->sqe.opcode == IORING_OP_OPENAT)
		return CALL(t, openat, fd, r->sqe.addr, how.flags, how.mode);
	return CALL(t, openat2, fd, r->sqe.addr, request_scratch(r, 0, &how, sizeof how),
		    sizeof how);
}

// As on Linux, it does not wait for the other end of a FIFO. It does for a lease.
static long open_at_once(struct task *t, struct request *r)
{
	struct open_how how = how_of(r), hasty = how;
	hasty.flags |= how.flags & O_PATH ? 0 : O_NONBLOCK;
	long result = open_with(t, r, hasty);
	if (fixed_files.caught && !(how.flags & O_NONBLOCK))
		fixed_files.caught->flags &= ~O_NONBLOCK;
	return result == -EAGAIN ? open_with(t, r, how) : result;
}

static long issue_open(struct task *t, struct request *r)
{
	return request_make_file(t, r, how_of(r).flags & O_CLOEXEC, open_at_once);
}

static long prepare_close(struct task *t, struct request *r)
{
	return r->sqe.file_index && r->sqe.fd ? -EINVAL : 0;
}

static bool is_a_ring(struct task *t, int fd)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file && ring_of(file);
}

static long issue_close(struct task *t, struct request *r)
{
	if (r->sqe.file_index)
		return files_remove(r->ring, r->sqe.file_index - 1);
	return is_a_ring(t, r->sqe.fd) ? -EBADF : CALL(t, close, (uint64_t)r->sqe.fd);
}

static long prepare_files_update(struct task *t, struct request *r)
{
	return r->sqe.flags & IOSQE_FIXED_FILE || !r->sqe.len ? -EINVAL : 0;
}

static long install_one(struct task *t, struct ring *ring, gaddr at)
{
	int fd;
	TRY(copy_in(t, &fd, at, sizeof fd));
	OWNED(file) file = fd_get(t->fds, fd);
	fd = (int)TRY(file ? files_install(ring, file, IORING_FILE_INDEX_ALLOC) : -EBADF);
	if (copy_out(t, at, &fd, sizeof fd) == 0)
		return 0;
	IGNORE(files_remove(ring, (uint32_t)fd));
	return -EFAULT;
}

static long issue_files_update(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	gaddr fds = gaddr_of(sqe->addr);
	if ((uint32_t)sqe->off != IORING_FILE_INDEX_ALLOC)
		return table_update(t, r->ring, &r->ring->files, (uint32_t)sqe->off, sqe->len, fds,
				    gaddr_of(0));
	long done = 0, result = 0;
	while (done < sqe->len &&
	       (result = install_one(t, r->ring, gaddr_add(fds, (size_t)done * sizeof(int)))) == 0)
		done++;
	return done ?: result;
}

static long prepare_install(struct task *t, struct request *r)
{
	TRY(r->sqe.flags & IOSQE_FIXED_FILE ? check_one_flag(t, r) : -EBADF);
	return r->sqe.personality ? -EPERM : 0;
}

static long issue_install(struct task *t, struct request *r)
{
	return fd_install(t, r->files[0], !(r->sqe.rw_flags & ABI_FIXED_FD_NO_CLOEXEC));
}

static long check_socket_flags(const struct request *r, unsigned flags)
{
	return flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK) ||
			       (r->sqe.file_index && flags & SOCK_CLOEXEC)
		       ? -EINVAL
		       : 0;
}

static long prepare_socket(struct task *t, struct request *r)
{
	enum { TYPE_MASK = 0xf };
	return check_socket_flags(r, (unsigned)r->sqe.off & ~TYPE_MASK);
}

static long make_socket(struct task *t, struct request *r)
{
	return CALL(t, socket, (uint64_t)r->sqe.fd, r->sqe.off, r->sqe.len);
}

static long issue_socket(struct task *t, struct request *r)
{
	return request_make_file(t, r, r->sqe.off & SOCK_CLOEXEC, make_socket);
}

static long prepare_accept(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	bool names_a_slot = sqe->file_index && sqe->file_index != IORING_FILE_INDEX_ALLOC;
	if (sqe->ioprio &
		    ~(IORING_ACCEPT_MULTISHOT | ABI_ACCEPT_DONTWAIT | ABI_ACCEPT_POLL_FIRST) ||
	    (sqe->ioprio & IORING_ACCEPT_MULTISHOT && names_a_slot))
		return -EINVAL;
	return check_socket_flags(r, sqe->accept_flags);
}

static long make_connection(struct task *t, struct request *r)
{
	return CALL(t, accept4, FD_FIXED, r->sqe.addr, r->sqe.addr2, r->sqe.accept_flags);
}

static long attempt_accept(struct task *t, struct request *r)
{
	long result = request_make_file(t, r, r->sqe.accept_flags & SOCK_CLOEXEC, make_connection);
	if (result == -EAGAIN || is_interruption(result))
		return r->sqe.ioprio & ABI_ACCEPT_DONTWAIT ? -EAGAIN : REQUEST_WAITS;
	if (result >= 0 && file_poll(r->files[0]) & POLLIN)
		r->flags |= IORING_CQE_F_SOCK_NONEMPTY;
	return result;
}

static long issue_accept(struct task *t, struct request *r)
{
	long result = TRY(request_attempt(t, r, file_waitq(r->files[0]), POLLIN, attempt_accept));
	if (!(r->sqe.ioprio & IORING_ACCEPT_MULTISHOT) || !request_post_more(r, result))
		return result;
	request_wake(r);
	return REQUEST_WAITS;
}

static long attempt_connect(struct task *t, struct request *r)
{
	long result = CALL(t, connect, FD_FIXED, r->sqe.addr, r->sqe.addr2);
	bool is_under_way = result == -EINPROGRESS || result == -EALREADY || result == -EAGAIN;
	return is_under_way || is_interruption(result) ? REQUEST_WAITS : result;
}

static long issue_connect(struct task *t, struct request *r)
{
	return request_attempt(t, r, file_waitq(r->files[0]), POLLOUT, attempt_connect);
}

// Only sockets take commands. An option's level and name share sqe.addr.
static long issue_command(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	struct socket *socket = socket_of(r->files[0]);
	uint32_t level = (uint32_t)sqe->addr, name = (uint32_t)(sqe->addr >> 32);
	uint32_t len = sqe->file_index;
	if (!socket || r->ring->flags & IORING_SETUP_IOPOLL)
		return -EOPNOTSUPP;
	switch (sqe->off) {
	case ABI_SOCKET_SIOCINQ:
	case ABI_SOCKET_SIOCOUTQ:
		return socket->family == AF_INET || socket->family == AF_INET6
			       ? socket_measure(socket, sqe->off ? SIOCOUTQ : SIOCINQ)
			       : -EOPNOTSUPP;
	case ABI_SOCKET_GETSOCKOPT:
		if (level != SOL_SOCKET)
			return -EOPNOTSUPP;
		TRY(CALL(t, getsockopt, FD_FIXED, level, name, sqe->addr3,
			 request_scratch(r, 0, &len, sizeof len)));
		memcpy(&len, r->staged, sizeof len);
		return len;
	case ABI_SOCKET_SETSOCKOPT:
		return CALL(t, setsockopt, FD_FIXED, level, name, sqe->addr3, len);
	default:
		return -EOPNOTSUPP;
	}
}

static long attempt_waitid(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	long result = CALL(t, waitid, sqe->len, (uint64_t)sqe->fd, sqe->addr2, sqe->file_index);
	return result == -ERESTARTSYS ? REQUEST_WAITS : result;
}

static long issue_waitid(struct task *t, struct request *r)
{
	return request_attempt(t, r, &t->process->child_changed, WAIT_ANY_EVENT, attempt_waitid);
}

static long attempt_epoll_wait(struct task *t, struct request *r)
{
	return CALL(t, epoll_wait, FD_FIXED, r->sqe.addr, r->sqe.len, 0) ?: REQUEST_WAITS;
}

static long issue_epoll_wait(struct task *t, struct request *r)
{
	return request_attempt(t, r, file_waitq(r->files[0]), POLLIN, attempt_epoll_wait);
}

static long prepare_buffers(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	bool provides = sqe->opcode == IORING_OP_PROVIDE_BUFFERS;
	uint32_t count = (uint32_t)sqe->fd, ids = UINT16_MAX + 1;
	if (!count || count > ids)
		return provides ? -E2BIG : -EINVAL;
	if (!guest_range_is_valid(gaddr_of(sqe->addr), (size_t)count * sqe->len))
		return -EFAULT;
	if (sqe->off >= ids)
		return -E2BIG;
	return sqe->off + count > ids || (provides && !sqe->len) ? -EINVAL : 0;
}

static long issue_buffers(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	struct provided first = { sqe->addr, sqe->len, (uint16_t)sqe->off };
	return sqe->opcode == IORING_OP_PROVIDE_BUFFERS
		       ? group_provide(r->ring, sqe->buf_group, first, (uint32_t)sqe->fd)
		       : group_remove(r->ring, sqe->buf_group, (uint32_t)sqe->fd);
}

static long prepare_msg_ring(struct task *t, struct request *r)
{
	return r->sqe.msg_ring_flags & ~(IORING_MSG_RING_CQE_SKIP | ABI_MSG_RING_FLAGS_PASS)
		       ? -EINVAL
		       : 0;
}

static long issue_msg_ring(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	struct ring *target = ring_of(r->files[0]);
	bool sends_file = sqe->addr == IORING_MSG_SEND_FD;
	bool passes_flags = !sends_file && sqe->msg_ring_flags & ABI_MSG_RING_FLAGS_PASS;
	bool is_silent = sqe->msg_ring_flags & IORING_MSG_RING_CQE_SKIP;
	if (!target)
		return -EBADFD;
	if (sends_file ? sqe->len || target == r->ring
		       : sqe->addr != IORING_MSG_DATA || sqe->addr3 || is_silent ||
				 (sqe->file_index && !passes_flags))
		return -EINVAL;
	if (target->is_disabled)
		return -EBADFD;
	long result = 0;
	if (sends_file) {
		OWNED(file) file = NULL;
		TRY(request_find_file(t, r->ring, (int)sqe->addr3, true, &file, NULL));
		result = TRY(files_install(target, file, sqe->file_index));
	}
	if (!is_silent)
		ring_post(target, sqe->off, sends_file ? result : sqe->len,
			  passes_flags ? sqe->file_index : 0, true);
	ring_announce(target, false);
	return result;
}

#define READ_WRITE(traits, zeros)                                                 \
	{                                                                         \
		issue_read_write, prepare_read_write,                             \
			NEEDS_FILE | USES_PRIORITY | MAY_IOPOLL | (traits), zeros \
	}
#define MESSAGE(traits, zeros)                                                               \
	{                                                                                    \
		issue_message, prepare_message, NEEDS_FILE | USES_PRIORITY | (traits), zeros \
	}
#define ON_FILE (NEEDS_FILE | NEVER_FAILS)
#define ON_PATH (NEEDS_DIRECTORY | NEVER_FAILS)
#define PLAIN (NO_BUFFER | NO_INDEX)

// clang-format off
static const struct operation operations[ABI_OP_LAST] = {
	[IORING_OP_NOP] = { issue_nop, check_one_flag, MAY_IOPOLL },

	[IORING_OP_READ] = READ_WRITE(SELECTS_BUFFER, 0),
	[IORING_OP_READV] = READ_WRITE(SELECTS_BUFFER, 0),
	[IORING_OP_READ_FIXED] = READ_WRITE(0, 0),
	[ABI_OP_READV_FIXED] = READ_WRITE(0, 0),
	[ABI_OP_READ_MULTISHOT] = READ_WRITE(SELECTS_BUFFER, NO_ADDR | NO_LEN),
	[IORING_OP_WRITE] = READ_WRITE(0, 0),
	[IORING_OP_WRITEV] = READ_WRITE(0, 0),
	[IORING_OP_WRITE_FIXED] = READ_WRITE(0, 0),
	[ABI_OP_WRITEV_FIXED] = READ_WRITE(0, 0),
	[IORING_OP_SPLICE] = { issue_splice, prepare_splice, NEEDS_FILE },
	[IORING_OP_TEE] = { issue_splice, prepare_splice, NEEDS_FILE, NO_OFF | NO_ADDR },

	[IORING_OP_RECV] = MESSAGE(SELECTS_BUFFER, NO_OFF),
	[IORING_OP_RECVMSG] = MESSAGE(SELECTS_BUFFER, NO_OFF | NO_INDEX),
	[IORING_OP_SEND] = MESSAGE(SELECTS_BUFFER, 0),
	[IORING_OP_SENDMSG] = MESSAGE(0, NO_OFF | NO_INDEX),
	[IORING_OP_SEND_ZC] = MESSAGE(0, NO_ADDR3),
	[IORING_OP_SENDMSG_ZC] = MESSAGE(0, NO_OFF | NO_INDEX | NO_ADDR3),
	[IORING_OP_SOCKET] = { issue_socket, prepare_socket, 0, NO_ADDR | NO_FLAGS | NO_BUFFER },
	[IORING_OP_ACCEPT] = { issue_accept, prepare_accept, NEEDS_FILE | USES_PRIORITY, NO_LEN | NO_BUFFER },
	[IORING_OP_CONNECT] = { issue_connect, stage_address, NEEDS_FILE, PLAIN | NO_LEN | NO_FLAGS },
	[ABI_OP_BIND] = { issue_syscall, stage_address, NEEDS_FILE, PLAIN | NO_LEN | NO_FLAGS },
	[ABI_OP_LISTEN] = { issue_syscall, NULL, NEEDS_FILE, PLAIN | NO_OFF | NO_ADDR | NO_FLAGS },
	[IORING_OP_SHUTDOWN] = { issue_syscall, NULL, ON_FILE, PLAIN | NO_OFF | NO_ADDR | NO_FLAGS },
	[IORING_OP_URING_CMD] = { issue_command, NULL, NEEDS_FILE | MAY_IOPOLL, NO_FLAGS },

	[IORING_OP_FSYNC] = { issue_syscall, check_one_flag, ON_FILE, PLAIN | NO_ADDR },
	[IORING_OP_SYNC_FILE_RANGE] = { issue_syscall, NULL, ON_FILE, PLAIN | NO_ADDR },
	[IORING_OP_FALLOCATE] = { issue_syscall, NULL, ON_FILE, PLAIN | NO_FLAGS },
	[ABI_OP_FTRUNCATE] = { issue_syscall, NULL, ON_FILE, PLAIN | NO_ADDR | NO_LEN | NO_FLAGS | NO_ADDR3 },
	[IORING_OP_FADVISE] = { issue_syscall, NULL, NEEDS_FILE, PLAIN },
	[IORING_OP_MADVISE] = { issue_syscall, NULL, NEVER_FAILS, PLAIN },
	[IORING_OP_FSETXATTR] = { issue_syscall, stage_xattr, ON_FILE },
	[IORING_OP_FGETXATTR] = { issue_syscall, stage_xattr, ON_FILE, NO_FLAGS },
	[IORING_OP_EPOLL_CTL] = { issue_syscall, stage_event, 0, PLAIN },
	[ABI_OP_EPOLL_WAIT] = { issue_epoll_wait, NULL, NEEDS_FILE, PLAIN | NO_OFF | NO_FLAGS },
	[ABI_OP_WAITID] = { issue_waitid, NULL, 0, NO_ADDR | NO_FLAGS | NO_BUFFER | NO_ADDR3 },

	[IORING_OP_OPENAT] = { issue_open, prepare_open, NEEDS_DIRECTORY, NO_BUFFER },
	[IORING_OP_OPENAT2] = { issue_open, prepare_open, NEEDS_DIRECTORY, NO_BUFFER },
	[IORING_OP_CLOSE] = { issue_close, prepare_close, NEEDS_DIRECTORY, NO_OFF | NO_ADDR | NO_LEN | NO_FLAGS | NO_BUFFER },
	[IORING_OP_STATX] = { issue_syscall, stage_path, ON_PATH, PLAIN },
	[IORING_OP_RENAMEAT] = { issue_syscall, stage_two_paths, ON_PATH, PLAIN },
	[IORING_OP_UNLINKAT] = { issue_syscall, stage_path, ON_PATH, PLAIN | NO_OFF | NO_LEN },
	[IORING_OP_MKDIRAT] = { issue_syscall, stage_path, ON_PATH, PLAIN | NO_OFF | NO_FLAGS },
	[IORING_OP_SYMLINKAT] = { issue_syscall, stage_two_paths, ON_PATH, PLAIN | NO_LEN | NO_FLAGS },
	[IORING_OP_LINKAT] = { issue_syscall, stage_two_paths, ON_PATH, PLAIN },
	[IORING_OP_SETXATTR] = { issue_syscall, stage_xattr, ON_PATH },
	[IORING_OP_GETXATTR] = { issue_syscall, stage_xattr, ON_PATH, NO_FLAGS },

	[IORING_OP_POLL_ADD] = { issue_poll, prepare_poll, NEEDS_FILE, NO_OFF | NO_ADDR | NO_BUFFER },
	[IORING_OP_POLL_REMOVE] = { issue_poll_update, prepare_poll_update, 0, PLAIN },
	[IORING_OP_TIMEOUT] = { issue_timeout, prepare_timeout, NEVER_FAILS, PLAIN },
	[IORING_OP_LINK_TIMEOUT] = { issue_syscall, prepare_timeout, 0, PLAIN | NO_OFF },
	[IORING_OP_TIMEOUT_REMOVE] = { issue_timeout_update, prepare_timeout_update, 0, PLAIN | NO_LEN },
	[IORING_OP_ASYNC_CANCEL] = { issue_cancel, prepare_cancel, 0, NO_OFF | NO_INDEX },

	[IORING_OP_FILES_UPDATE] = { issue_files_update, prepare_files_update, MAY_IOPOLL, NO_FLAGS | NO_INDEX },
	[ABI_OP_FIXED_FD_INSTALL] = { issue_install, prepare_install, NEEDS_FILE, PLAIN | NO_OFF | NO_ADDR | NO_LEN | NO_ADDR3 },
	[IORING_OP_PROVIDE_BUFFERS] = { issue_buffers, prepare_buffers, MAY_IOPOLL, NO_FLAGS | NO_INDEX },
	[IORING_OP_REMOVE_BUFFERS] = { issue_buffers, prepare_buffers, MAY_IOPOLL, NO_OFF | NO_ADDR | NO_LEN | NO_FLAGS | NO_INDEX },
	[IORING_OP_MSG_RING] = { issue_msg_ring, prepare_msg_ring, NEEDS_FILE | MAY_IOPOLL, NO_BUFFER },
};
// clang-format on

const struct operation *operation_of(unsigned opcode)
{
	return opcode < ABI_OP_LAST && operations[opcode].issue ? &operations[opcode] : NULL;
}
