#include "fs/fuse/connection.h"

#include <linux/major.h>

#include "base/unlocked.h"
#include "fs/fuse/fuse.h"
#include "fs/vfs/device.h"

enum { FUSE_MINOR = 229 };
// Before 7.12 the requests had other layouts.
enum { OUR_MINOR = 31, OLDEST_MINOR = 12 };
enum { INTERRUPT_BIT = 1, ERRNO_LIMIT = 512, INIT_REPLY_MAX = 4096 };

struct request {
	struct list_node node;
	struct tree_node unique_node;
	struct waiter *waiter; // which frees it; NULL if there is none
	bool is_done, is_interrupted;
	long result;
	size_t reply_max;
	struct reply reply;
	struct fuse_in_header header;
	uint8_t body[];
};
_Static_assert(offsetof(struct request, body) ==
		       offsetof(struct request, header) + sizeof(struct fuse_in_header),
	       "one message");

static void request_put(struct request *request)
{
	reply_free(&request->reply);
	mem_free(request);
}
DEFINE_OWNED(request)

static struct request *request_new(struct connection *connection, const struct message *message)
{
	size_t len = message->parts[0].left + message->parts[1].left + message->parts[2].left;
	struct request *request = NEW_FLEX(connection->account, struct request, body, len);
	if (!request)
		return NULL;
	struct writer body = writer_of(request->body, len);
	for (size_t i = 0; i < ARRAY_SIZE(message->parts); i++)
		CHECK(put_bytes(&body, message->parts[i].at, message->parts[i].left) == 0);
	request->header = message->header;
	request->header.len = (uint32_t)(sizeof request->header + len);
	request->reply_max = message->reply_max;
	return request;
}

static void queue_locked(struct connection *connection, struct request *request)
{
	if (!request->header.unique)
		request->header.unique = connection->last_unique += 2;
	list_append(&connection->unread, &request->node);
	waitq_wake(&connection->readable, POLLIN | POLLRDNORM);
}

static void finish_locked(struct connection *connection, struct request *request, long result)
{
	list_remove(&connection->unread, &request->node);
	tree_remove(&connection->unanswered, &request->unique_node);
	request->is_done = true;
	request->result = result;
	if (request->waiter)
		waiter_wake(request->waiter);
	else
		request_put(request);
}

static void post_locked(struct connection *connection, const struct message *message)
{
	struct request *request = connection->has_ended ? NULL : request_new(connection, message);
	if (request)
		queue_locked(connection, request);
}

void connection_post(struct connection *connection, const struct message *message)
{
	GUARD(&connection->lock);
	post_locked(connection, message);
}

static void interrupt_locked(struct connection *connection, const struct request *request)
{
	struct fuse_interrupt_in in = { request->header.unique };
	post_locked(connection, &(struct message){ { .opcode = FUSE_INTERRUPT,
						     .unique = in.unique | INTERRUPT_BIT },
						   { PART(in) } });
}

static void end_locked(struct connection *connection)
{
	connection->has_ended = true;
	LIST_FOR_EACH(request, &connection->unread, struct request, node)
		finish_locked(connection, request, -ECONNABORTED);
	TREE_FOR_EACH(request, &connection->unanswered, struct request, unique_node)
		finish_locked(connection, request, -ECONNABORTED);
	waitq_wake(&connection->readable, POLLERR);
	waitq_wake(&connection->started, POLLERR);
}

void connection_end(struct connection *connection)
{
	GUARD(&connection->lock);
	end_locked(connection);
}

void connection_put(struct connection *connection)
{
	if (ref_put(&connection->ref))
		mem_free(connection);
}

// The caller may hold other locks, behind which the daemon's wake would wait.
static long sleep_locked(struct connection *connection)
{
	mutex_unlock(&connection->lock);
	run_deferred_now();
	long result = wait_killable(NEVER);
	mutex_lock(&connection->lock);
	return result;
}

static long await_start_locked(struct connection *connection)
{
	WAITING_ON(&connection->started, WAIT_ANY_EVENT);
	while (!connection->write_max && !connection->has_ended)
		TRY(sleep_locked(connection));
	return 0;
}

static uint64_t bit_of(uint32_t opcode)
{
	return UINT64_C(1) << opcode;
}

// To any other, ENOSYS answers only that one request: libfuse gives it for a change of owner, say,
// and still serves a change of size.
static bool is_optional(uint32_t opcode)
{
	return bit_of(opcode) &
	       (bit_of(FUSE_OPEN) | bit_of(FUSE_OPENDIR) | bit_of(FUSE_CREATE) |
		bit_of(FUSE_FLUSH) | bit_of(FUSE_FSYNC) | bit_of(FUSE_FSYNCDIR) |
		bit_of(FUSE_ACCESS) | bit_of(FUSE_FALLOCATE) | bit_of(FUSE_RENAME2) |
		bit_of(FUSE_GETXATTR) | bit_of(FUSE_SETXATTR) | bit_of(FUSE_LISTXATTR) |
		bit_of(FUSE_REMOVEXATTR));
}

long connection_call(struct connection *connection, const struct message *message,
		     struct reply *out)
{
	if (connection->lacking & bit_of(message->header.opcode))
		return -ENOSYS;
	OWNED(request) request = request_new(connection, message);
	if (!request)
		return -ENOMEM;
	GUARD(&connection->lock);
	TRY(connection->write_max ? 0 : await_start_locked(connection));
	if (connection->has_ended)
		return -ENOTCONN;
	request->waiter = waiter_current();
	queue_locked(connection, request);
	while (!request->is_done) {
		if (!request->is_interrupted && waiter_has_signal(request->waiter)) {
			request->is_interrupted = true;
			if (!request->node.linked)
				interrupt_locked(connection, request);
		}
		if (sleep_locked(connection) == 0 || request->is_done)
			continue;
		if (request->node.linked)
			list_remove(&connection->unread, &request->node);
		else
			MOVE(request)->waiter = NULL;
		return -EINTR;
	}
	if (request->result == -ENOSYS && is_optional(message->header.opcode))
		connection->lacking |= bit_of(message->header.opcode);
	if (out)
		SWAP(*out, request->reply);
	return request->result;
}

static long device_read(struct file *file, struct iobuf *buf)
{
	struct connection *connection = file->private;
	GUARD(&connection->lock);
	if (!connection->is_mounted)
		return -EPERM;
	if (buf->left < FUSE_MIN_READ_BUFFER)
		return -EINVAL;
	LIST_FOR_EACH(request, &connection->unread, struct request, node) {
		uint32_t len = request->header.len, opcode = request->header.opcode;
		if (len > buf->left) {
			finish_locked(connection, request, opcode == FUSE_SETXATTR ? -E2BIG : -EIO);
			continue;
		}
		if (iobuf_write(buf, (char *)request + offsetof(struct request, header), len) !=
		    len) {
			finish_locked(connection, request, -EIO);
			return -EFAULT;
		}
		list_remove(&connection->unread, &request->node);
		tree_insert(&connection->unanswered, &request->unique_node, request->header.unique);
		if (request->is_interrupted)
			interrupt_locked(connection, request);
		if (opcode == FUSE_FORGET || opcode == FUSE_INTERRUPT)
			finish_locked(connection, request, 0);
		return len;
	}
	return connection->has_ended ? -ENODEV : -EAGAIN;
}

static void take_init_locked(struct connection *connection, struct cursor body)
{
	struct fuse_init_out init = { 0 };
	CHECK(cur_bytes(&body, &init, MIN(body.left, sizeof init)) == 0);
	if (init.major != FUSE_KERNEL_VERSION || init.minor < OLDEST_MINOR)
		return end_locked(connection);
	connection->write_max =
		MIN(MAX(init.max_write, (uint32_t)ABI_PAGE), (uint32_t)TRANSFER_MAX);
	waitq_wake(&connection->started, POLLIN);
}

static long take_body(struct connection *connection, struct request *request, int32_t error,
		      struct iobuf *buf)
{
	size_t len = buf->left;
	if (len > (error ? 0 : request->reply_max))
		return -EINVAL;
	if (!(request->reply.bytes = mem_alloc_raw(connection->account, len)))
		return -ENOMEM;
	request->reply.body = cursor_of(request->reply.bytes, len);
	return !len || iobuf_read(buf, request->reply.bytes, len) == (long)len ? 0 : -EFAULT;
}

static long take_reply_locked(struct connection *connection, const struct fuse_out_header *header,
			      struct iobuf *buf)
{
	if (header->error > 0 || header->error <= -ERRNO_LIMIT)
		return -EINVAL;
	struct request *request = ITEM_OF(
		tree_find(&connection->unanswered, header->unique & ~(uint64_t)INTERRUPT_BIT),
		struct request, unique_node);
	if (!request)
		return -ENOENT;
	if (header->unique & INTERRUPT_BIT)
		return buf->left ? -EINVAL : 0;
	long result = take_body(connection, request, header->error, buf);
	bool is_init = request->header.opcode == FUSE_INIT;
	CLEANUP(reply_free) struct reply init = { NULL };
	if (is_init)
		SWAP(init, request->reply);
	finish_locked(connection, request, result < 0 ? -EIO : header->error);
	if (is_init)
		take_init_locked(connection, result < 0 ? cursor_of(NULL, 0) : init.body);
	return result;
}

static long take_notice(struct connection *connection, int32_t code)
{
	if (code != FUSE_NOTIFY_INVAL_INODE && code != FUSE_NOTIFY_INVAL_ENTRY &&
	    code != FUSE_NOTIFY_DELETE && code != FUSE_NOTIFY_STORE)
		return -EINVAL;
	connection->doubted_at = clock_now();
	return 0;
}

static long device_write(struct file *file, struct iobuf *buf)
{
	struct connection *connection = file->private;
	struct fuse_out_header header;
	size_t len = buf->left;
	GUARD(&connection->lock);
	if (!connection->is_mounted)
		return -EPERM;
	TRY(len < sizeof header ? -EINVAL : ioctl_get(buf, &header, sizeof header));
	// libfuse shortens a header after vmsplice has taken it, which only Linux's pipes would
	// show.
	bool is_spliced = !buf->copy;
	if (is_spliced ? header.len < len : header.len != len)
		return -EINVAL;
	TRY(header.unique ? take_reply_locked(connection, &header, buf)
			  : take_notice(connection, header.error));
	iobuf_skip(buf, buf->left);
	return (long)len;
}

static uint32_t device_poll(struct file *file)
{
	struct connection *connection = file->private;
	GUARD(&connection->lock);
	if (!connection->is_mounted || connection->has_ended)
		return POLLERR;
	return POLLOUT | POLLWRNORM |
	       (list_is_empty(&connection->unread) ? 0 : POLLIN | POLLRDNORM);
}

static struct waitq *device_waitq(struct file *file)
{
	return &((struct connection *)file->private)->readable;
}

static void device_release(struct file *file)
{
	connection_end(file->private);
	connection_put(file->private);
}

static const struct file_ops device_ops = { .read = device_read,
					    .write = device_write,
					    .poll = device_poll,
					    .waitq = device_waitq,
					    .exclusive_waits = POLLIN,
					    .release = device_release };

static long device_open(struct file *file)
{
	struct connection *connection = NEW(file->account, struct connection);
	if (!connection)
		return -ENOMEM;
	*connection = (struct connection){ .account = file->account,
					   .readable = WAITQ_INIT,
					   .started = WAITQ_INIT,
					   .lock = MUTEX_INIT(RANK_PIPE) };
	ref_init(&connection->ref);
	file->ops = &device_ops;
	file->private = connection;
	file->close_may_fail = true; // it ends the connection, which must not be late
	return 0;
}

void fuse_device_register(void)
{
	static struct char_device device = { MISC_MAJOR, FUSE_MINOR, 1, device_open };
	char_device_register(&device);
}

long connection_start(struct file *device, struct connection **out)
{
	if (device->ops != &device_ops)
		return -EINVAL;
	struct connection *connection = device->private;
	struct fuse_init_in init = { FUSE_KERNEL_VERSION, OUR_MINOR, TRANSFER_MAX,
				     FUSE_BIG_WRITES | FUSE_DONT_MASK | FUSE_AUTO_INVAL_DATA |
					     FUSE_NO_OPEN_SUPPORT | FUSE_NO_OPENDIR_SUPPORT };
	struct message message = { { .opcode = FUSE_INIT },
				   { cursor_of(&init, offsetof(struct fuse_init_in, flags2)) },
				   INIT_REPLY_MAX };
	OWNED(request) request = request_new(connection, &message);
	GUARD(&connection->lock);
	if (!request || connection->is_mounted)
		return request ? -EINVAL : -ENOMEM;
	connection->is_mounted = true;
	queue_locked(connection, MOVE(request));
	*out = connection_get(connection);
	return 0;
}
