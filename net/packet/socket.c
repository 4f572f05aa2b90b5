#include <linux/sockios.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include "net/core/filter.h"
#include "net/core/save.h"
#include "net/link/wire.h"
#include "net/packet/packet.h"

enum { VLAN_TAG = 4, RESERVE_MAX = 4096 };

static struct packet_socket *packet_of(struct socket *socket)
{
	return container_of(socket, struct packet_socket, socket);
}

static size_t link_header_size(const struct interface *interface)
{
	return interface->type == ARPHRD_NONE ? 0 : ETH_HLEN;
}

static struct socket_address address_of(const struct sockaddr_ll *link, size_t len)
{
	struct socket_address address = { (socklen_t)len };
	memcpy(address.bytes, link, sizeof *link);
	return address;
}

static void discard(struct packet_socket *p, struct capture *capture)
{
	list_remove(&p->received, &capture->node);
	p->queued_cost -= capture->bytes.len + MESSAGE_OVERHEAD;
	slice_put(&capture->bytes);
	mem_free(capture);
}

static bool enqueue(struct packet_socket *p, const struct capture *capture)
{
	struct socket *socket = &p->socket;
	struct buffer_request request = { socket->account, USE_SOCKETS,
					  sizeof *capture + capture->bytes.len, !p->queued_cost };
	if (p->queued_cost >= (size_t)socket->options.receive_buffer || !buffer_room(request))
		return false;
	SCRATCH struct capture *kept = mem_dup(socket->account, capture, sizeof *capture);
	if (!kept || slice_keep(socket->account, capture->bytes, &kept->bytes) < 0)
		return false;
	p->queued_cost += kept->bytes.len + MESSAGE_OVERHEAD;
	list_append(&p->received, &MOVE(kept)->node);
	waitq_wake(&socket->events, POLL_READABLE);
	return true;
}

static void deliver(struct packet_socket *p, struct capture capture, uint32_t mark)
{
	struct slice network = slice_after(capture.bytes, capture.network_at);
	struct bpf_packet view = { .link = slice_cursor(capture.bytes),
				   .network = slice_cursor(network),
				   .protocol = be16toh(capture.from.sll_protocol),
				   .type = capture.from.sll_pkttype,
				   .device = (uint32_t)capture.from.sll_ifindex,
				   .device_type = capture.from.sll_hatype,
				   .mark = mark };
	if (p->socket.type == SOCK_DGRAM) {
		capture.bytes = network;
		capture.network_at = 0;
	}
	view.data = slice_cursor(capture.bytes);
	long kept = socket_filter_run(&p->socket, &view);
	if (kept < 0)
		return;
	capture.len = (uint32_t)capture.bytes.len;
	capture.bytes.len = (size_t)kept;
	bool is_taken = p->ring.memory ? packet_ring_put(p, &capture) : enqueue(p, &capture);
	p->counts.tp_packets++;
	p->counts.tp_drops += !is_taken;
}

static uint8_t kind_of(const struct interface *interface, const struct link_header *link)
{
	if (link->to[0] & 1)
		return link->to[0] == 0xff && link->to[ETH_ALEN - 1] == 0xff &&
				       !(interface->flags & IFF_LOOPBACK)
			       ? PACKET_BROADCAST
			       : PACKET_MULTICAST;
	return memcmp(link->to, interface->mac, ETH_ALEN) ? PACKET_OTHERHOST : PACKET_HOST;
}

// The loopback and the relay have no frames, but are shown as Ethernets.
static long make_capture(struct interface *interface, const struct packet *packet, bool outgoing,
			 struct link_header link, struct capture *out)
{
	if (!interface->ops->send_frame && !packet->is_opaque)
		memcpy(outgoing ? link.from : link.to, interface->mac, ETH_ALEN);
	uint8_t bytes[ETH_HLEN];
	struct writer header = writer_of(bytes, sizeof bytes);
	OWNED_SLICE(rest);
	TRY(link_header_size(interface) ? link_header_put(&header, &link) : 0);
	TRY(packet_flatten(interface->ns->account, packet, true, &rest));
	*out = (struct capture){ .network_at = (uint16_t)header.len,
				 .from = { AF_PACKET, htobe16(link.type), interface->index,
					   interface->type,
					   outgoing ? PACKET_OUTGOING : kind_of(interface, &link),
					   header.len ? ETH_ALEN : 0 },
				 .time = clock_read(CLOCK_REALTIME) };
	memcpy(out->from.sll_addr, link.from, ETH_ALEN);
	return slice_join(interface->ns->account, cursor_of(bytes, header.len), slice_cursor(rest),
			  &out->bytes);
}

// As on Linux, one that asks for a protocol gets neither what leaves nor what a bridge takes.
void packet_sockets_capture(struct interface *interface, const struct packet *packet, bool outgoing)
{
	struct link_header link = packet->link;
	link.type = packet->is_opaque ? link.type : packet_link_type(packet);
	struct capture capture = { .bytes.chunk = NULL };
	LIST_FOR_EACH(p, &interface->ns->packet_sockets, struct packet_socket, node) {
		bool wants = p->type == ETH_P_ALL ? !outgoing || (!p->ignores_outgoing &&
								  packet->sender != &p->socket)
						  : p->type && p->type == link.type && !outgoing &&
							    !interface->master;
		if (!wants || (p->device && p->device != interface->index))
			continue;
		if (!capture.bytes.chunk &&
		    make_capture(interface, packet, outgoing, link, &capture) < 0)
			return;
		deliver(p, capture, packet->mark);
	}
	slice_put(&capture.bytes);
}

static void count_promiscuity(const struct net_ns *ns, const struct packet_mreq *membership, int by)
{
	struct interface *interface = interface_by_index(ns, membership->mr_ifindex);
	if (interface && membership->mr_type == PACKET_MR_PROMISC)
		interface->promiscuity += by;
}

static void leave(struct packet_socket *p, size_t index)
{
	count_promiscuity(p->socket.ns, &p->memberships[index], -1);
	p->memberships[index] = p->memberships[--p->membership_count];
}

void packet_sockets_forget(const struct interface *interface)
{
	LIST_FOR_EACH(p, &interface->ns->packet_sockets, struct packet_socket, node) {
		for (size_t i = p->membership_count; i--;)
			if (p->memberships[i].mr_ifindex == interface->index)
				leave(p, i);
		if (p->device != interface->index)
			continue;
		p->device = -1;
		p->socket.error = ENETDOWN;
		waitq_wake(&p->socket.events, WAIT_ANY_EVENT);
	}
}

static void packet_release(struct socket *socket)
{
	SCRATCH struct packet_socket *p = packet_of(socket);
	NET_GUARD(socket->ns);
	list_remove(&socket->ns->packet_sockets, &p->node);
	while (p->membership_count)
		leave(p, 0);
	LIST_FOR_EACH(capture, &p->received, struct capture, node)
		discard(p, capture);
	packet_ring_free(p);
	socket_set_filter(socket, NULL);
}

static long take_address(const struct socket_address *address, struct sockaddr_ll *out)
{
	memcpy(out, address->bytes, sizeof *out);
	return address->len >= sizeof *out ? 0 : -EINVAL;
}

static long packet_bind(struct socket *socket, const struct socket_caller *caller,
			const struct socket_address *address)
{
	struct packet_socket *p = packet_of(socket);
	struct sockaddr_ll wanted;
	TRY(address->family == AF_PACKET ? take_address(address, &wanted) : -EINVAL);
	GUARD(socket->lock);
	const struct interface *interface = interface_by_index(socket->ns, wanted.sll_ifindex);
	if (wanted.sll_ifindex && !interface)
		return -ENODEV;
	p->device = wanted.sll_ifindex;
	p->type = be16toh(wanted.sll_protocol) ?: p->type;
	if (p->type && interface && !(interface->flags & IFF_UP))
		socket->error = ENETDOWN;
	return 0;
}

static long packet_connect(struct socket *socket, const struct socket_caller *caller,
			   const struct socket_address *address)
{
	return -EOPNOTSUPP;
}

static long packet_name(struct socket *socket, bool of_peer, struct socket_address *out)
{
	const struct packet_socket *p = packet_of(socket);
	GUARD(socket->lock);
	const struct interface *interface = interface_by_index(socket->ns, p->device);
	struct sockaddr_ll name = { AF_PACKET, htobe16(p->type), p->device,
				    interface ? interface->type : 0,
				    .sll_halen = interface && link_header_size(interface) ? ETH_ALEN
											  : 0 };
	if (interface)
		memcpy(name.sll_addr, interface->mac, ETH_ALEN);
	*out = address_of(&name, offsetof(struct sockaddr_ll, sll_addr) + name.sll_halen);
	return of_peer ? -EOPNOTSUPP : 0;
}

static long send_locked(struct packet_socket *p, const struct socket_address *address,
			struct slice bytes)
{
	struct sockaddr_ll to = { .sll_protocol = htobe16(p->type), .sll_ifindex = p->device };
	TRY(address ? take_address(address, &to) : 0);
	struct interface *interface = interface_by_index(p->socket.ns, to.sll_ifindex);
	if (!interface || !(interface->flags & IFF_UP))
		return interface ? -ENETDOWN : -ENXIO;
	if (interface_is_given(interface))
		return -EPERM;
	struct packet frame = { .link.type = be16toh(to.sll_protocol),
				.is_opaque = true,
				.payload = bytes };
	if (link_header_size(interface) && p->socket.type == SOCK_RAW) {
		TRY(frame_parse(bytes, &frame));
	} else if (link_header_size(interface)) {
		memcpy(frame.link.to, to.sll_addr, ETH_ALEN);
		memcpy(frame.link.from, interface->mac, ETH_ALEN);
		TRY(address ? 0 : -EINVAL);
	}
	if (frame.payload.len > interface->mtu + (frame.link.type == ETH_P_8021Q ? VLAN_TAG : 0))
		return -EMSGSIZE;
	frame.sender = &p->socket;
	frame.mark = (uint32_t)p->socket.options.mark;
	if (interface->ops->send_frame) {
		ethernet_send(interface, &frame);
		return 0;
	}
	link_note_packet(interface, &frame, true);
	if (!(interface->flags & IFF_LOOPBACK)) {
		interface->ops->transmit(interface, &frame, IPV6_ANY);
		return 0;
	}
	link_note_packet(interface, &frame, false);
	if (frame.link.type == ETHERTYPE_IP || frame.link.type == ETHERTYPE_IPV6)
		packet_queue(interface, &frame, ip_receive);
	return 0;
}

static long packet_send(struct socket *socket, const struct socket_caller *caller,
			struct message *message)
{
	size_t len = message->data->left;
	OWNED_SLICE(bytes);
	TRY(len > LOOPBACK_MTU + ETH_HLEN ? -EMSGSIZE : slice_new(socket->account, len, &bytes));
	TRY(message_fetch(message, bytes.data, len));
	NET_GUARD(socket->ns);
	return send_locked(packet_of(socket), message->address, bytes) ?: (long)len;
}

static long take_next(struct packet_socket *p, struct message *message, struct slice *out)
{
	GUARD(p->socket.lock);
	TRY(socket_take_error_locked(&p->socket));
	struct capture *capture = LIST_FIRST_ITEM(&p->received, struct capture, node);
	if (!capture || (message->flags & MSG_ERRQUEUE))
		return -EAGAIN;
	*out = slice_get(capture->bytes);
	if (message->address)
		*message->address = address_of(&capture->from, sizeof capture->from);
	control_put_timestamp(message, &p->socket, capture->time);
	struct tpacket_auxdata details = { TP_STATUS_USER, capture->len, (uint32_t)out->len,
					   .tp_net = capture->network_at };
	if (p->tells_details)
		control_put(message, SOL_PACKET, PACKET_AUXDATA, &details, sizeof details);
	if (!(message->flags & MSG_PEEK))
		discard(p, capture);
	return 0;
}

static long packet_receive(struct socket *socket, struct message *message)
{
	OWNED_SLICE(bytes);
	TRY(message->flags & MSG_OOB ? -EINVAL : take_next(packet_of(socket), message, &bytes));
	return message_deliver(message, bytes.data, bytes.len);
}

static uint32_t packet_poll(struct socket *socket)
{
	const struct packet_socket *p = packet_of(socket);
	return POLL_WRITABLE | POLLWRBAND |
	       (p->queued_cost || packet_ring_is_readable(p) ? POLL_READABLE : 0);
}

static long packet_measure(struct socket *socket, unsigned request)
{
	const struct capture *first =
		LIST_FIRST_ITEM(&packet_of(socket)->received, struct capture, node);
	if (request != SIOCINQ)
		return request == SIOCOUTQ ? 0 : -ENOTTY;
	return first ? (long)first->bytes.len : 0;
}

static long packet_map(struct socket *socket, struct host_file **out)
{
	GUARD(socket->lock);
	struct host_file *memory = packet_of(socket)->ring.memory;
	if (memory)
		*out = host_file_get(memory);
	return memory ? 0 : -EINVAL;
}

// No link here filters by address, so only promiscuity matters, and that only to a bridge.
static long change_membership(struct packet_socket *p, struct cursor value, bool joins)
{
	struct packet_mreq wanted;
	TRY(cur_bytes(&value, &wanted, sizeof wanted));
	for (size_t i = 0; !joins && i < p->membership_count; i++)
		if (memcmp(&p->memberships[i], &wanted, sizeof wanted) == 0) {
			leave(p, i);
			break;
		}
	if (!joins)
		return 0;
	if (!interface_by_index(p->socket.ns, wanted.mr_ifindex))
		return -ENODEV;
	if (wanted.mr_alen > ETH_ALEN || p->membership_count == PACKET_MEMBERSHIPS_MAX)
		return wanted.mr_alen > ETH_ALEN ? -EINVAL : -ENOBUFS;
	p->memberships[p->membership_count++] = wanted;
	count_promiscuity(p->socket.ns, &wanted, 1);
	return 0;
}

#define AT(field) OPTION_FIELD(struct packet_socket, field)
static const struct option_row rows[] = {
	{ SOL_PACKET, PACKET_AUXDATA, AT(tells_details) },
	{ SOL_PACKET, PACKET_IGNORE_OUTGOING, AT(ignores_outgoing), 0, 1 },
	{ SOL_PACKET, PACKET_ORIGDEV, AT(original_device) },
	{ SOL_PACKET, PACKET_RESERVE, AT(reserve), 0, RESERVE_MAX },
	{ SOL_PACKET, PACKET_VERSION, AT(version), TPACKET_V1, TPACKET_V3 },
};

static long packet_set_option(struct socket *socket, const struct socket_caller *caller, int level,
			      int name, struct cursor value)
{
	struct packet_socket *p = packet_of(socket);
	int number;
	NET_GUARD(socket->ns);
	if (level == SOL_PACKET &&
	    (name == PACKET_ADD_MEMBERSHIP || name == PACKET_DROP_MEMBERSHIP))
		return change_membership(p, value, name == PACKET_ADD_MEMBERSHIP);
	if (level == SOL_PACKET && name == PACKET_RX_RING)
		return packet_ring_create(p, value);
	TRY(option_load(OPTION_TABLE(rows), p, level, name, &number)
		    ?: option_take_int(value, &number));
	if (p->ring.memory && (name == PACKET_RESERVE || name == PACKET_VERSION))
		return -EBUSY;
	return option_store(OPTION_TABLE(rows), p, level, name, number);
}

static long packet_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	struct packet_socket *p = packet_of(socket);
	int number;
	GUARD(socket->lock);
	if (level == SOL_PACKET && name == PACKET_STATISTICS) {
		struct tpacket_stats_v3 counts = { p->counts.tp_packets, p->counts.tp_drops };
		p->counts = (struct tpacket_stats){ 0 };
		return option_put(value, &counts,
				  p->version == TPACKET_V3 ? sizeof counts : sizeof p->counts);
	}
	if (level == SOL_PACKET && name == PACKET_HDRLEN) { // the version is passed in
		TRY(option_take_int(cursor_of(value->start, value->capacity), &number));
		if (number != TPACKET_V2 && number != TPACKET_V3)
			return -EINVAL;
		return option_put_int(value, number == TPACKET_V2 ? sizeof(struct tpacket2_hdr)
								  : sizeof(struct tpacket3_hdr));
	}
	TRY(option_load(OPTION_TABLE(rows), p, level, name, &number));
	return option_put_int(value, number);
}

static const struct socket_ops packet_ops = {
	.release = packet_release,
	.bind = packet_bind,
	.connect = packet_connect,
	.name = packet_name,
	.send = packet_send,
	.receive = packet_receive,
	.poll = packet_poll,
	.measure = packet_measure,
	.map = packet_map,
	.set_option = packet_set_option,
	.get_option = packet_get_option,
};

static long make_locked(struct net_ns *ns, struct account *account, int type,
			struct packet_socket **out)
{
	if (type != SOCK_RAW && type != SOCK_DGRAM)
		return -ESOCKTNOSUPPORT;
	struct packet_socket *p = mem_alloc_object(account, USE_SOCKETS, sizeof *p);
	if (!p)
		return -ENOBUFS;
	socket_init(&p->socket, &packet_ops, (struct socket_kind){ AF_PACKET, type }, account,
		    &net_mutex);
	p->socket.ns = net_ns_get(ns);
	list_append(&ns->packet_sockets, &p->node);
	*out = p;
	return 0;
}

long packet_socket_new(struct net_ns *ns, const struct socket_caller *caller,
		       struct socket_kind kind, struct socket **out)
{
	struct packet_socket *p;
	GUARD(&net_mutex);
	TRY(net_capable(ns, caller->cred, CAP_NET_RAW)
		    ? make_locked(ns, caller->account, kind.type, &p)
		    : -EPERM);
	p->type = be16toh((uint16_t)kind.protocol);
	*out = &p->socket;
	return 0;
}

// Frames that wait to be read are lost, as on any link.
static long code_socket(struct snapshot *s, struct net_ns *ns, struct packet_socket *p)
{
	if (p && p->ring.memory)
		return snapshot_refuse(
			s, "a packet socket has a ring, as that of a running tcpdump does");
	int type = p ? p->socket.type : 0;
	TRY(SNAP(s, type) ?: SNAP_CHECK(s, p || !make_locked(ns, s->account, type, &p)));
	TRY(snapshot_give(s, &any_socket_kind, &p->socket));
	TRY(snapshot_socket_fields(s, &p->socket) ?: snapshot_options(s, OPTION_TABLE(rows), p));
	size_t count = p->membership_count;
	TRY(SNAP(s, p->type, p->device, count) ?: SNAP_CHECK(s, count <= PACKET_MEMBERSHIPS_MAX));
	TRY(snapshot_bytes(s, p->memberships, count * sizeof p->memberships[0]));
	while (p->membership_count < count)
		count_promiscuity(ns, &p->memberships[p->membership_count++], 1);
	return 0;
}

long packet_sockets_snapshot(struct snapshot *s, struct net_ns *ns)
{
	if (!s->loading)
		LIST_FOR_EACH(p, &ns->packet_sockets, struct packet_socket, node)
			TRY(snapshot_flag(s, true) < 0 ? -ENOMEM : code_socket(s, ns, p));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_socket(s, ns, NULL));
	return 0;
}

void packet_sockets_show(const struct net_ns *ns, const struct cred *reader, struct text *out)
{
	text_printf(out, "sk               RefCnt Type Proto  Iface R Rmem   User   Inode\n");
	LIST_FOR_EACH(p, &ns->packet_sockets, struct packet_socket, node)
		text_printf(out, "%016d 3      %-4d %04x   %-5d %1d %-6zu %-6u %-6lu\n", 0,
			    p->socket.type, p->type, p->device, p->type && p->device >= 0,
			    p->queued_cost, cred_show_uid(reader, p->socket.owner),
			    p->socket.inode);
}
