// The data and the control messages of one send or receive.
#include <sys/time.h>

#include "net/core/socket.h"

// Closing a file can empty a queue that holds more files, to any depth, so only the outermost
// call does the work.
void rights_put_all(struct list *list)
{
	static _Thread_local struct list waiting;
	static _Thread_local bool working;
	LIST_FOR_EACH(rights, list, struct rights, node) {
		list_remove(list, &rights->node);
		list_append(&waiting, &rights->node);
	}
	if (working)
		return;
	working = true;
	for (struct rights *rights; (rights = LIST_FIRST_ITEM(&waiting, struct rights, node));) {
		list_remove(&waiting, &rights->node);
		for (size_t i = 0; i < rights->count; i++)
			handle_drop(&rights->files[i].file);
		mem_free(rights);
	}
	working = false;
}

void rights_put(struct rights *rights)
{
	struct list one = { 0 };
	list_append(&one, &rights->node);
	rights_put_all(&one);
}

void message_clear(struct message *message)
{
	if (message->rights)
		rights_put(MOVE(message->rights));
	handle_drop(&message->sender.process);
}

long message_deliver(struct message *message, const void *data, size_t len)
{
	size_t taken = MIN(len, message->data->left);
	message->datagram_len = len;
	if ((size_t)TRY(iobuf_write(message->data, data, taken)) < taken)
		return -EFAULT;
	if (taken < len)
		message->result_flags |= MSG_TRUNC;
	return (long)(message->flags & MSG_TRUNC ? len : taken);
}

long message_fetch(struct message *message, void *data, size_t len)
{
	size_t got = (size_t)TRY(iobuf_read(message->data, data, len));
	if (got == len)
		return 0;
	iobuf_rewind(message->data, got);
	return -EFAULT;
}

long control_next(struct cursor *control, struct control_header *out)
{
	struct cmsghdr header;
	if (cur_bytes(control, &header, sizeof header) < 0)
		return 0;
	if (header.cmsg_len < sizeof header)
		return -EINVAL;
	TRY(cur_split(control, header.cmsg_len - sizeof header, &out->data));
	TRY(cur_skip(control, MIN(control->left, CMSG_ALIGN(header.cmsg_len) - header.cmsg_len)));
	out->level = header.cmsg_level;
	out->type = header.cmsg_type;
	return 1;
}

void control_put(struct message *message, int level, int type, const void *data, size_t len)
{
	static const uint8_t padding[sizeof(size_t)];
	struct writer *out = &message->control_out;
	size_t room = out->capacity - out->len;
	if (room < CMSG_LEN(len))
		message->result_flags |= MSG_CTRUNC;
	struct cmsghdr header = { MIN(room, CMSG_LEN(len)), level, type };
	if (put_bytes(out, &header, sizeof header) < 0)
		return;
	IGNORE(put_bytes(out, data, header.cmsg_len - sizeof header));
	IGNORE(put_bytes(out, padding, MIN(out->capacity - out->len, CMSG_ALIGN(len) - len)));
}

void control_put_int(struct message *message, int level, int type, int value)
{
	control_put(message, level, type, &value, sizeof value);
}

void control_put_timestamp(struct message *message, struct socket *socket, int64_t time)
{
	int type = READ_ONCE(socket->options.timestamp);
	if (!type) {
		atomic_store_explicit(&socket->stamp, time, memory_order_relaxed);
		return;
	}
	struct timespec stamp = timespec_of(time ? time : clock_read(CLOCK_REALTIME));
	if (type == SO_TIMESTAMP || type == SO_TIMESTAMP_NEW)
		stamp.tv_nsec /= MICROSECOND; // which makes it a timeval
	control_put(message, SOL_SOCKET, type, &stamp, sizeof stamp);
}
