// /dev/net/tun.
#include "net/link/tun.h"

#include <linux/major.h>

#include "fs/vfs/device.h"
#include "fs/vfs/snapshot.h"
#include "net/namespace.h"
#include "net/save.h"
#include "sentry/socket/socket.h"
#include "sentry/task/task.h"

enum { TUN_MINOR = 200 };

static long read_queue(struct file *file, struct iobuf *buf)
{
	return tun_read(file->private, buf);
}

static long write_queue(struct file *file, struct iobuf *buf)
{
	return tun_write(file->private, buf);
}

static uint32_t poll_queue(struct file *file)
{
	return tun_poll(file->private);
}

static struct waitq *events_of(struct file *file)
{
	return &((struct tun_queue *)file->private)->events;
}

static long control_queue(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct tun_argument sizes;
	struct ifreq argument;
	memset(&argument, 0, sizeof argument);
	TRY(tun_describe_request(request, &sizes));
	TRY(ioctl_get(memory, &argument, sizes.in));
	iobuf_rewind(memory, sizes.in);
	TRY(tun_ioctl(file->private, task_current()->cred, request, value, &argument));
	return ioctl_put(memory, &argument, sizes.out);
}

static void release_queue(struct file *file)
{
	SCRATCH struct tun_queue *queue = file->private;
	tun_detach(queue);
	net_ns_put(queue->ns);
}

static long start_queue(struct file *file, struct net_ns *ns)
{
	static const struct file_ops ops = { .read = read_queue,
					     .write = write_queue,
					     .poll = poll_queue,
					     .waitq = events_of,
					     .ioctl = control_queue,
					     .release = release_queue,
					     .saved_as = &tun_file_kind,
					     .never_splices_out = true };
	struct tun_queue *queue = NEW(file->account, struct tun_queue);
	if (!queue)
		return -ENOMEM;
	*queue = (struct tun_queue){ net_ns_get(ns), file->account, WAITQ_INIT };
	file->private = queue;
	file->ops = &ops;
	return 0;
}

static long open_queue(struct file *file)
{
	const struct task *t = task_current();
	return t ? start_queue(file, t->ns->net) : -ENXIO;
}

void tun_device_register(void)
{
	static struct char_device device = { MISC_MAJOR, TUN_MINOR, 1, open_queue };
	char_device_register(&device);
}

// Packets that wait to be read are lost, as on any link.
static long code_queue(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct tun_queue *queue = file->private;
	struct net_ns *ns = queue ? queue->ns : NULL;
	TRY(snapshot_object(s, &net_ns_kind, &ns, NULL));
	if (s->loading)
		TRY(SNAP_CHECK(s, !(file->flags & O_PATH)) ?: start_queue(file, ns));
	queue = file->private;
	const struct interface *interface = queue->tun ? &queue->tun->ethernet.interface : NULL;
	struct net_ns *home = interface ? interface->ns : NULL;
	int index = interface ? interface->index : 0;
	TRY(snapshot_optional(s, &net_ns_kind, &home, NULL));
	TRY(SNAP(s, index, queue->is_paused));
	TRY(home ? net_ns_snapshot(s, home) : 0);
	if (!home || !s->loading)
		return 0;
	NET_GUARD(home);
	interface = interface_by_index(home, index);
	return SNAP_CHECK(s, interface && tun_of(interface) &&
				     !tun_attach_locked(queue, tun_of(interface)));
}

const struct snapshot_kind tun_file_kind = { "tun", &file_kind, code_queue };
