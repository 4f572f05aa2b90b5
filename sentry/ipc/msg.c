// System V message queues.
#include <poll.h>
#include <string.h>
#include <sys/msg.h>

#include "base/backpressure.h"
#include "sentry/ipc/save.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

enum { LAST_SENDER, LAST_RECEIVER };
enum { HAS_MESSAGE = POLLIN, HAS_ROOM = POLLOUT };

struct message {
	struct list_node node;
	size_t len;
	long type; // these two lie as in the guest's struct msgbuf
	char text[];
};

struct message_queue {
	struct ipc_object object;
	struct waitq changed;
	struct backpressure pressure;
	struct list messages;
	size_t count, bytes, capacity;
	time_t sent_at, received_at;
};

static struct message_queue *queue_of(struct ipc_object *object)
{
	return container_of(object, struct message_queue, object);
}

static void queue_release(struct ipc_object *object)
{
	LIST_FOR_EACH(message, &queue_of(object)->messages, struct message, node)
		mem_free(message);
	backpressure_release(&queue_of(object)->pressure);
	mem_free(queue_of(object));
}

static struct message_queue *queue_new(struct account *account)
{
	struct message_queue *queue = mem_alloc_object(account, USE_MESSAGES, sizeof *queue);
	if (queue) {
		queue->object.release = queue_release;
		waitq_init(&queue->changed);
	}
	return queue;
}

long sys_msgget(struct task *t, int key, unsigned flags)
{
	GUARD(&t->ns->ipc->lock);
	struct ipc_object *object;
	TRY(ipc_find_key_locked(t, IPC_MESSAGES, key, (int)flags, &object));
	if (object)
		return ipc_permission(t, object, (int)flags) ?: object->id;
	struct message_queue *queue = queue_new(t->account);
	if (!queue)
		return -ENOMEM;
	queue->capacity = t->ns->ipc->limits[LIMIT_MSGMNB];
	long id = ipc_add_locked(t, IPC_MESSAGES, key, (int)flags, &queue->object);
	if (id < 0)
		mem_free(queue);
	return id;
}

static struct ipc_object *queue_find(struct task *t, int id)
{
	GUARD(&t->ns->ipc->lock);
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, IPC_MESSAGES, id);
	return object ? ipc_object_get(object) : NULL;
}

// These calls are never restarted after a handler.
static long queue_wait(void)
{
	return task_sleep(NEVER) < 0 ? -ERESTARTNOHAND : 0;
}

static long try_send(struct task *t, struct message_queue *queue, struct message **message)
{
	GUARD(&t->ns->ipc->lock);
	if (queue->object.removed)
		return -EIDRM;
	TRY(ipc_permission(t, &queue->object, IPC_MAY_WRITE));
	if (queue->bytes + (*message)->len > queue->capacity || queue->count >= queue->capacity)
		return -EAGAIN;
	struct buffer_request request = { t->account, USE_MESSAGES,
					  sizeof **message + (*message)->len, !queue->count };
	if (!buffer_room(request))
		return backpressure_stall(&queue->pressure, &queue->changed, request);
	queue->bytes += (*message)->len;
	queue->count++;
	list_append(&queue->messages, &MOVE(*message)->node);
	queue->sent_at = ipc_now();
	ipc_note_user(&queue->object.last_users[LAST_SENDER], t);
	waitq_wake(&queue->changed, HAS_MESSAGE);
	return 0;
}

long sys_msgsnd(struct task *t, int id, gaddr buffer, size_t len, unsigned flags)
{
	long type;
	TRY(copy_in(t, &type, buffer, sizeof type));
	if (len > t->ns->ipc->limits[LIMIT_MSGMAX] || id < 0 || type < 1)
		return -EINVAL;
	SCRATCH struct message *message =
		mem_alloc_data(t->account, USE_MESSAGES, sizeof *message + len);
	if (!message)
		return -ENOMEM;
	*message = (struct message){ .len = len, .type = type };
	TRY(copy_in(t, message->text, gaddr_add(buffer, sizeof type), len));
	OWNED(ipc_object) object = queue_find(t, id);
	if (!object)
		return -EINVAL;
	WAITING_ON(&queue_of(object)->changed, HAS_ROOM);
	for (;;) {
		long result = try_send(t, queue_of(object), &message);
		if (result != -EAGAIN || (flags & IPC_NOWAIT))
			return result;
		TRY(queue_wait());
	}
}

static struct message *message_choose(struct message_queue *queue, long type, unsigned flags)
{
	struct message *lowest = NULL;
	long position = 0;
	LIST_FOR_EACH(message, &queue->messages, struct message, node) {
		if (flags & MSG_COPY) {
			if (position++ == type)
				return message;
		} else if (type < 0) {
			if (-message->type >= type && (!lowest || message->type < lowest->type))
				lowest = message;
		} else if (!type || (message->type == type) != !!(flags & MSG_EXCEPT)) {
			return message;
		}
	}
	return lowest;
}

// As on Linux, a message that cannot be copied out is lost.
static long try_receive(struct task *t, struct message_queue *queue, gaddr buffer, size_t size,
			long type, unsigned flags)
{
	GUARD(&t->ns->ipc->lock);
	if (queue->object.removed)
		return -EIDRM;
	TRY(ipc_permission(t, &queue->object, IPC_MAY_READ));
	struct message *message = message_choose(queue, type, flags);
	if (!message)
		return -ENOMSG;
	if (message->len > size && !(flags & MSG_NOERROR))
		return -E2BIG;
	size_t len = MIN(size, message->len);
	long copied = copy_out(t, buffer, (char *)message + offsetof(struct message, type),
			       sizeof message->type + len);
	if (!(flags & MSG_COPY)) {
		list_remove(&queue->messages, &message->node);
		queue->bytes -= message->len;
		queue->count--;
		mem_free(message);
		queue->received_at = ipc_now();
		ipc_note_user(&queue->object.last_users[LAST_RECEIVER], t);
		waitq_wake(&queue->changed, HAS_ROOM);
	}
	return copied ?: (long)len;
}

long sys_msgrcv(struct task *t, int id, gaddr buffer, size_t size, long type, unsigned flags)
{
	if ((long)size < 0 ||
	    ((flags & MSG_COPY) && ((flags & MSG_EXCEPT) || !(flags & IPC_NOWAIT))))
		return -EINVAL;
	OWNED(ipc_object) object = queue_find(t, id);
	if (!object)
		return -EINVAL;
	WAITING_EXCLUSIVELY_IF(type == 0, &queue_of(object)->changed, HAS_MESSAGE);
	for (;;) {
		long result = try_receive(t, queue_of(object), buffer, size, type, flags);
		if (result != -ENOMSG || (flags & IPC_NOWAIT))
			return result;
		TRY(queue_wait());
	}
}

static long info_locked(struct task *t, bool of_use, gaddr to)
{
	enum { SEGMENT_SIZE = 16, SEGMENTS = 0xffff, POOL_KIB = 512000 };
	struct ipc_ns *ns = t->ns->ipc;
	const struct ipc_table *table = &ns->tables[IPC_MESSAGES];
	struct msginfo info;
	memset(&info, 0, sizeof info); // it has padding
	info.msgmax = (int)ns->limits[LIMIT_MSGMAX];
	info.msgmnb = (int)ns->limits[LIMIT_MSGMNB];
	info.msgmni = (int)ns->limits[LIMIT_MSGMNI];
	info.msgssz = SEGMENT_SIZE;
	info.msgseg = SEGMENTS;
	size_t messages = 0, bytes = 0;
	TREE_FOR_EACH(queue, &table->by_index, struct message_queue, object.index_node) {
		messages += queue->count;
		bytes += queue->bytes;
	}
	info.msgpool = of_use ? (int)table->count : POOL_KIB;
	info.msgmap = of_use ? (int)MIN(messages, (size_t)INT32_MAX) : info.msgmnb;
	info.msgtql = of_use ? (int)MIN(bytes, (size_t)INT32_MAX) : info.msgmnb;
	return copy_out(t, to, &info, sizeof info) ?: ipc_highest_index_locked(table);
}

static long stat_locked(struct task *t, enum ipc_stat how, int id, gaddr to)
{
	struct msqid_ds status;
	memset(&status, 0, sizeof status); // it has padding
	struct ipc_object *object;
	long result = TRY(ipc_stat_locked(t, IPC_MESSAGES, how, id, &status.msg_perm, &object));
	const struct message_queue *queue = queue_of(object);
	status.msg_stime = queue->sent_at;
	status.msg_rtime = queue->received_at;
	status.msg_ctime = object->changed_at;
	status.__msg_cbytes = queue->bytes;
	status.msg_qnum = queue->count;
	status.msg_qbytes = queue->capacity;
	status.msg_lspid = pid_number(object->last_users[LAST_SENDER], task_pid_ns(t));
	status.msg_lrpid = pid_number(object->last_users[LAST_RECEIVER], task_pid_ns(t));
	return copy_out(t, to, &status, sizeof status) ?: result;
}

static long set_locked(struct task *t, int id, gaddr from)
{
	struct msqid_ds wanted;
	TRY(copy_in(t, &wanted, from, sizeof wanted));
	struct ipc_object *object;
	TRY(ipc_own_locked(t, IPC_MESSAGES, id, &object));
	if (wanted.msg_qbytes > t->ns->ipc->limits[LIMIT_MSGMNB] &&
	    !cred_capable(t->cred, CAP_SYS_RESOURCE))
		return -EPERM;
	TRY(ipc_set_owner_locked(t, object, &wanted.msg_perm));
	queue_of(object)->capacity = wanted.msg_qbytes;
	waitq_wake(&queue_of(object)->changed, WAIT_ANY_EVENT);
	return 0;
}

static long remove_locked(struct task *t, int id)
{
	OWNED(ipc_object) object = NULL;
	TRY(ipc_own_locked(t, IPC_MESSAGES, id, &object));
	ipc_remove_locked(t->ns->ipc, IPC_MESSAGES, object);
	waitq_wake(&queue_of(object)->changed, WAIT_ANY_EVENT);
	return 0;
}

long sys_msgctl(struct task *t, int id, int command, gaddr buffer)
{
	if (id < 0)
		return -EINVAL;
	GUARD(&t->ns->ipc->lock);
	switch (command) {
	case IPC_INFO:
	case MSG_INFO:
		return info_locked(t, command == MSG_INFO, buffer);
	case IPC_STAT:
		return stat_locked(t, STAT_BY_ID, id, buffer);
	case MSG_STAT:
		return stat_locked(t, STAT_BY_INDEX, id, buffer);
	case MSG_STAT_ANY:
		return stat_locked(t, STAT_ANY_BY_INDEX, id, buffer);
	case IPC_SET:
		return set_locked(t, id, buffer);
	case IPC_RMID:
		return remove_locked(t, id);
	default:
		return -EINVAL;
	}
}

void msg_show_all(struct task *t, struct text *out)
{
	text_printf(out,
		    "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid"
		    "  cuid  cgid      stime      rtime      ctime\n");
	GUARD(&t->ns->ipc->lock);
	TREE_FOR_EACH(object, &t->ns->ipc->tables[IPC_MESSAGES].by_index, struct ipc_object,
		      index_node) {
		const struct message_queue *queue = queue_of(object);
		ipc_show_name(object, out);
		text_printf(out, " %10zu %10zu %5d %5d", queue->bytes, queue->count,
			    pid_number(object->last_users[LAST_SENDER], task_pid_ns(t)),
			    pid_number(object->last_users[LAST_RECEIVER], task_pid_ns(t)));
		ipc_show_owners(t, object, out);
		text_printf(out, "%10ld %10ld %10ld\n", queue->sent_at, queue->received_at,
			    object->changed_at);
	}
}

static long code_message(struct snapshot *s, struct message_queue *queue, struct message *message)
{
	const void *text = message ? message->text : NULL;
	struct message head = message ? *message : (struct message){ .len = 0 };
	TRY(SNAP(s, head.type) ?: SNAP_CHECK(s, head.type > 0));
	TRY(snapshot_span(s, &text, &head.len, INT32_MAX));
	if (message)
		return 0;
	if (!(message = mem_alloc_data(s->account, USE_MESSAGES, sizeof head + head.len)))
		return -ENOMEM;
	*message = head;
	memcpy(message->text, text, head.len);
	queue->bytes += head.len;
	queue->count++;
	list_append(&queue->messages, &message->node);
	return 0;
}

static long code_queue(struct snapshot *s, void **object, void *ns)
{
	struct message_queue *queue = *object = *object ?: queue_new(s->account);
	if (!queue)
		return -ENOMEM;
	TRY(ipc_object_snapshot(s, ns, IPC_MESSAGES, &queue->object));
	TRY(SNAP(s, queue->capacity, queue->sent_at, queue->received_at));
	for (struct list_node *node = queue->messages.first; TRY(snapshot_flag(s, node));
	     node = node ? node->next : NULL)
		TRY(code_message(s, queue, ITEM_OF(node, struct message, node)));
	return 0;
}

const struct snapshot_kind message_queue_kind = { "message_queue", .code = code_queue };
