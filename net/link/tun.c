#include "net/link/tun.h"

#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if_arp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "net/link/virtual.h"
#include "net/link/wire.h"

enum {
	TUN_QUEUE_LENGTH = 500,
	TUN_FEATURES = IFF_NO_PI | IFF_ONE_QUEUE | IFF_VNET_HDR | IFF_MULTI_QUEUE,
	HEAD_MAX = sizeof(struct tun_pi) + TUN_OFFLOAD_SIZE_MAX + ETH_HLEN,
	UDP_SEGMENTS_MAX = 128,
};

// Of several queues, a pair of hosts always gets the same.
static struct tun_queue *choose_queue(const struct tun *tun, const struct packet *packet)
{
	struct tun_queue *chosen = NULL;
	uint64_t best = 0;
	LIST_FOR_EACH(queue, &tun->queues, struct tun_queue, node) {
		uint64_t score =
			hash_bytes(&packet->source, 2 * sizeof packet->source, (uintptr_t)queue);
		if (!queue->is_paused && score >= best) {
			best = score;
			chosen = queue;
		}
	}
	return chosen;
}

static void send_frame(struct interface *interface, const struct packet *packet)
{
	struct tun_queue *queue = choose_queue(tun_of(interface), packet);
	struct packet *copy = queue && queue->count < MAX(interface->queue_length, 1U) &&
					      account_room(queue->account, USE_SOCKETS)
				      ? packet_clone(queue->account, packet)
				      : NULL;
	if (!copy) {
		interface->sent.dropped++;
		return;
	}
	if (!copy->is_opaque)
		copy->link.type = packet_link_type(copy);
	list_append(&queue->packets, &copy->node);
	queue->count++;
	waitq_wake(&queue->events, POLLIN | POLLRDNORM);
}

static void transmit(struct interface *interface, const struct packet *packet,
		     struct ip_address next_hop)
{
	send_frame(interface, packet);
}

static void let_go(struct tun_queue *queue)
{
	struct tun *tun = MOVE(queue->tun);
	list_remove(&tun->queues, &queue->node);
	tun->queue_count--;
	LIST_FOR_EACH(packet, &queue->packets, struct packet, node)
		packet_put(packet);
	queue->packets = (struct list){ 0 };
	queue->count = 0;
	waitq_wake(&queue->events, WAIT_ANY_EVENT);
}

static void release(struct interface *interface)
{
	LIST_FOR_EACH(queue, &tun_of(interface)->queues, struct tun_queue, node)
		let_go(queue);
	ethernet_release(interface);
}

static void changed(struct interface *interface)
{
	ethernet_changed(interface);
	LIST_FOR_EACH(queue, &tun_of(interface)->queues, struct tun_queue, node)
		waitq_wake(&queue->events, POLLOUT | POLLWRNORM);
}

static const struct link_ops tun_ops = { "tun", transmit, .changed = changed, .release = release };
static const struct link_ops tap_ops = { "tun", ETHERNET_OPS, .send_frame = send_frame,
					 .changed = changed, .release = release };

struct tun *tun_of(const struct interface *interface)
{
	return interface->ops == &tun_ops || interface->ops == &tap_ops
		       ? container_of(interface, struct tun, ethernet.interface)
		       : NULL;
}

long tun_new(struct net_ns *ns, uint16_t flags, struct interface **out)
{
	if (!(flags & (IFF_TUN | IFF_TAP)))
		return -EINVAL;
	struct tun *tun = NEW(ns->account, struct tun);
	if (!tun)
		return -ENOMEM;
	bool is_tap = !(flags & IFF_TUN);
	*tun = (struct tun){ .flags = (flags & (TUN_FEATURES | IFF_PERSIST)) |
				      (is_tap ? IFF_TAP : IFF_TUN),
			     .owner = (uid_t)TUN_NO_ID,
			     .group = (gid_t)TUN_NO_ID,
			     .offload_size = TUN_OFFLOAD_SIZE_MIN };
	ethernet_init(&tun->ethernet, ns, is_tap ? &tap_ops : &tun_ops);
	struct interface *interface = *out = &tun->ethernet.interface;
	interface->segments = false;
	if (is_tap) {
		interface->mtu_max -= ETH_HLEN;
		return 0;
	}
	interface->flags = IFF_POINTOPOINT | IFF_NOARP | IFF_MULTICAST;
	interface->type = ARPHRD_NONE;
	interface->queue_length = TUN_QUEUE_LENGTH;
	memset(interface->mac, 0, ETH_ALEN);
	return 0;
}

long tun_attach_locked(struct tun_queue *queue, struct tun *tun)
{
	if (tun->queue_count == (tun->flags & IFF_MULTI_QUEUE ? TUN_QUEUES_MAX : 1))
		return tun->flags & IFF_MULTI_QUEUE ? -E2BIG : -EBUSY;
	queue->tun = tun;
	list_append(&tun->queues, &queue->node);
	tun->queue_count++;
	interface_set_carrier(&tun->ethernet.interface, true);
	return 0;
}

void tun_detach(struct tun_queue *queue)
{
	NET_GUARD(queue->ns);
	struct tun *tun = queue->tun;
	if (!tun)
		return;
	let_go(queue);
	if (tun->queue_count)
		return;
	if (tun->flags & IFF_PERSIST)
		interface_set_carrier(&tun->ethernet.interface, false);
	else
		interface_remove(&tun->ethernet.interface);
}

// Gives the next packet, and writes what goes before its IP header.
static long take_packet(struct tun_queue *queue, struct writer *head, struct packet **out)
{
	static const uint8_t no_offload[TUN_OFFLOAD_SIZE_MAX];
	GUARD(&net_mutex);
	const struct tun *tun = queue->tun;
	struct packet *packet = LIST_FIRST_ITEM(&queue->packets, struct packet, node);
	if (!packet)
		return tun ? -EAGAIN : -EBADFD;
	list_remove(&queue->packets, &packet->node);
	queue->count--;
	*out = packet;
	if (!(tun->flags & IFF_NO_PI))
		TRY(put_be16(head, 0) ?: put_be16(head, packet->link.type));
	if (tun->flags & IFF_VNET_HDR)
		TRY(put_bytes(head, no_offload, (size_t)tun->offload_size));
	return tun->flags & IFF_TAP ? link_header_put(head, &packet->link) : 0;
}

long tun_read(struct tun_queue *queue, struct iobuf *buf)
{
	if (!buf->left)
		return 0;
	uint8_t bytes[HEAD_MAX];
	struct writer head = writer_of(bytes, sizeof bytes);
	OWNED(packet) packet = NULL;
	TRY(take_packet(queue, &head, &packet));
	OWNED_SLICE(rest);
	TRY(packet_flatten(queue->account, packet, true, &rest));
	size_t len = MIN(buf->left, head.len + rest.len);
	long done = TRY(iobuf_write(buf, bytes, MIN(len, head.len)));
	done += TRY(iobuf_write(buf, rest.data, len - MIN(len, head.len)));
	return (size_t)done == len ? done : -EFAULT;
}

static long parse(const struct tun *tun, struct slice bytes, struct packet *out)
{
	struct cursor c = slice_cursor(bytes), header;
	struct tun_pi info = { 0 };
	struct virtio_net_hdr offload = { 0 };
	if (!(tun->flags & IFF_NO_PI))
		TRY(cur_bytes(&c, &info, sizeof info));
	if (tun->flags & IFF_VNET_HDR)
		TRY(cur_split(&c, (size_t)tun->offload_size, &header)
			    ?: cur_bytes(&header, &offload, sizeof offload));
	bytes = slice_after(bytes, bytes.len - c.left);
	*out = (struct packet){ .link.type = be16toh(info.proto),
				.is_opaque = true,
				.payload = bytes };
	if (tun->flags & IFF_TAP) {
		TRY(frame_parse(bytes, out));
	} else if (tun->flags & IFF_NO_PI) {
		int version = c.left ? c.at[0] >> 4 : 0;
		if (version != 4 && version != 6)
			return -EINVAL;
		out->link.type = version == 4 ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	}
	if (!(offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM))
		return 0;
	// It may be bridged, so it must be ready to leave by any link.
	if (frame_apply_offload(out, &offload) < 0 || packet_pull(out) < 0 ||
	    (out->protocol == IPPROTO_UDP && out->segment_size &&
	     out->payload.len / out->segment_size > UDP_SEGMENTS_MAX))
		return -EINVAL;
	return 0;
}

static void receive(struct packet *packet)
{
	link_note_packet(packet->interface, packet, false);
	ip_receive(packet);
}

long tun_write(struct tun_queue *queue, struct iobuf *buf)
{
	size_t len = buf->left;
	OWNED_SLICE(bytes);
	if (len > HEAD_MAX + IPV6_HEADER + IP_LENGTH_MAX)
		return -EINVAL;
	TRY(slice_new(queue->account, len, &bytes));
	if (iobuf_read(buf, bytes.data, len) != (long)len)
		return -EFAULT;
	NET_GUARD(queue->ns);
	if (!queue->tun)
		return -EBADFD;
	struct interface *interface = &queue->tun->ethernet.interface;
	struct packet packet;
	TRY(parse(queue->tun, bytes, &packet));
	if (!(interface->flags & IFF_UP))
		return -EIO;
	packet_queue(interface, &packet, queue->tun->flags & IFF_TAP ? ethernet_receive : receive);
	return (long)len;
}

uint32_t tun_poll(struct tun_queue *queue)
{
	GUARD(&net_mutex);
	if (!queue->tun)
		return POLLERR;
	return (queue->count ? POLLIN | POLLRDNORM : 0) |
	       (queue->tun->ethernet.interface.flags & IFF_UP ? POLLOUT | POLLWRNORM : 0);
}

static bool may_attach(const struct tun *tun, const struct cred *cred)
{
	return ((tun->owner == (uid_t)TUN_NO_ID || tun->owner == cred->euid) &&
		(tun->group == (gid_t)TUN_NO_ID || cred_in_group(cred, tun->group))) ||
	       net_capable(tun->ethernet.interface.ns, cred, CAP_NET_ADMIN);
}

static long create(struct net_ns *ns, const struct cred *cred, const struct ifreq *ifr,
		   struct interface **out)
{
	if (!net_capable(ns, cred, CAP_NET_ADMIN))
		return -EPERM;
	SCRATCH struct interface *made = NULL;
	TRY(tun_new(ns, ifr->ifr_flags & ~IFF_PERSIST, &made));
	const char *usual = ifr->ifr_flags & IFF_TUN ? "tun%d" : "tap%d";
	TRY(link_register(made, ns, *ifr->ifr_name ? ifr->ifr_name : usual, 0));
	*out = MOVE(made);
	return 0;
}

static long set_interface(struct tun_queue *queue, const struct cred *cred, struct ifreq *ifr)
{
	if (queue->tun)
		return -EEXIST;
	ifr->ifr_name[IFNAMSIZ - 1] = '\0';
	uint16_t flags = (uint16_t)ifr->ifr_flags;
	struct interface *interface = interface_by_name(queue->ns, ifr->ifr_name);
	if (interface && (flags & IFF_TUN_EXCL))
		return -EBUSY;
	if (!interface)
		TRY(create(queue->ns, cred, ifr, &interface));
	struct tun *tun = tun_of(interface);
	if (!tun || !(flags & tun->flags & (IFF_TUN | IFF_TAP)) ||
	    ((flags ^ tun->flags) & IFF_MULTI_QUEUE))
		return -EINVAL;
	if (!may_attach(tun, cred))
		return -EPERM;
	TRY(tun_attach_locked(queue, tun));
	if (tun->queue_count == 1)
		tun->flags = (tun->flags & ~TUN_FEATURES) | (flags & TUN_FEATURES);
	memcpy(ifr->ifr_name, interface->name, IFNAMSIZ);
	return 0;
}

long tun_describe_request(unsigned request, struct tun_argument *out)
{
	static const struct {
		unsigned request;
		struct tun_argument argument;
	} requests[] = {
		{ TUNSETIFF, { sizeof(struct ifreq), sizeof(struct ifreq) } },
		{ TUNGETIFF, { 0, sizeof(struct ifreq) } },
		{ TUNSETQUEUE, { sizeof(struct ifreq) } },
		{ SIOCGIFHWADDR, { sizeof(struct ifreq), sizeof(struct ifreq) } },
		{ SIOCSIFHWADDR, { sizeof(struct ifreq) } },
		{ TUNGETFEATURES, { 0, sizeof(int) } },
		{ TUNGETVNETHDRSZ, { 0, sizeof(int) } },
		{ TUNSETVNETHDRSZ, { sizeof(int) } },
		{ TUNGETSNDBUF, { 0, sizeof(int) } },
		{ TUNSETSNDBUF, { sizeof(int) } },
		{ TUNSETCARRIER, { sizeof(int) } },
		{ TUNSETPERSIST },
		{ TUNSETOWNER },
		{ TUNSETGROUP },
		{ TUNSETOFFLOAD },
		{ TUNSETNOCSUM },
	};
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		if (requests[i].request == request) {
			*out = requests[i].argument;
			return 0;
		}
	return -EINVAL;
}

static long set_id(const struct id_map *map, uint64_t value, uint32_t *out)
{
	uint32_t id = id_to_global(map, (uint32_t)value);
	if (id == ID_NONE)
		return -EINVAL;
	*out = id;
	return 0;
}

long tun_ioctl(struct tun_queue *queue, const struct cred *cred, unsigned request, uint64_t value,
	       void *argument)
{
	enum { OFFLOADS = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN | TUN_F_UFO };
	struct ifreq *ifr = argument;
	int *number = argument;
	NET_GUARD(queue->ns);
	if (request == TUNSETIFF)
		return set_interface(queue, cred, ifr);
	if (request == TUNGETFEATURES) {
		*number = IFF_TUN | IFF_TAP | TUN_FEATURES;
		return 0;
	}
	struct tun *tun = queue->tun;
	if (!tun)
		return -EBADFD;
	struct interface *interface = &tun->ethernet.interface;
	net_enter(interface->ns);
	switch (request) {
	case TUNGETIFF:
		memcpy(ifr->ifr_name, interface->name, IFNAMSIZ);
		ifr->ifr_flags = (short)tun->flags;
		return 0;
	case TUNSETQUEUE:
		if (!(tun->flags & IFF_MULTI_QUEUE) ||
		    !(ifr->ifr_flags & (queue->is_paused ? IFF_ATTACH_QUEUE : IFF_DETACH_QUEUE)))
			return -EINVAL;
		queue->is_paused = !queue->is_paused;
		return 0;
	case SIOCGIFHWADDR:
		ifr->ifr_hwaddr = (struct sockaddr){ interface->type };
		memcpy(ifr->ifr_hwaddr.sa_data, interface->mac, ETH_ALEN);
		return 0;
	case SIOCSIFHWADDR:
		return interface_set_mac(interface, (const uint8_t *)ifr->ifr_hwaddr.sa_data);
	case TUNGETVNETHDRSZ:
		*number = tun->offload_size;
		return 0;
	case TUNSETVNETHDRSZ:
		if (*number < TUN_OFFLOAD_SIZE_MIN || *number > TUN_OFFLOAD_SIZE_MAX)
			return -EINVAL;
		tun->offload_size = *number;
		return 0;
	case TUNGETSNDBUF: // a write is never held up
		*number = INT32_MAX;
		return 0;
	case TUNSETSNDBUF:
		return *number > 0 ? 0 : -EINVAL;
	case TUNSETCARRIER:
		interface_set_carrier(interface, *number);
		return 0;
	case TUNSETPERSIST:
		tun->flags = value ? tun->flags | IFF_PERSIST : tun->flags & ~IFF_PERSIST;
		return 0;
	case TUNSETOWNER:
		return set_id(&cred->user_ns->uids, value, &tun->owner);
	case TUNSETGROUP:
		return set_id(&cred->user_ns->gids, value, &tun->group);
	default: // it may be sent such packets, but need not be
		return request == TUNSETOFFLOAD && (value & ~OFFLOADS) ? -EINVAL : 0;
	}
}
