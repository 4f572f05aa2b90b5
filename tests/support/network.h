// For unit tests: two namespaces joined by a simulated Ethernet, on a virtual clock. All chance
// comes from one seed, so a failure repeats.
#pragma once

#include <arpa/inet.h>
#include <linux/virtio_net.h>

#include "net/family.h"
#include "net/link/wire.h"
#include "net/tcp/tcp.h"
#include "tests/support/cmocka.h"

#define assert_succeeds(call) assert_in_range((long)(call), 0, INT64_MAX)

enum { LINK_MTU = 1500, SERVER_PORT = 7000 };

// Chances are per thousand frames.
struct weather {
	int loss, duplication, corruption;
	int64_t delay, jitter;
};

struct host {
	struct net_ns *ns;
	struct ethernet *ethernet;
};

struct flight {
	struct tree_node node; // its key is the time of arrival
	struct host *to;
	struct slice bytes;
};

static struct {
	struct net_clock clock;
	int64_t now;
	uint64_t seed;
	struct account account;
	struct socket_caller caller;
	struct host client, server;
	struct weather weather;
	struct tree flights;
	size_t frames;
	// Optional: sees each IP packet, and gives whether the wire carries it.
	bool (*filter)(const struct packet *packet);
} world;

static inline uint64_t draw(uint64_t below)
{
	world.seed = world.seed * 6364136223846793005 + 1442695040888963407;
	return (world.seed >> 33) % below;
}

static inline int64_t world_now(struct net_clock *clock)
{
	return world.now;
}

static inline struct ip_address address_of(const char *text)
{
	struct ip_address address = ip_any(true);
	bool v4 = !strchr(text, ':');
	assert_int_equal(
		inet_pton(v4 ? AF_INET : AF_INET6, text, address.bytes + (v4 ? IPV4_AT : 0)), 1);
	return address;
}

static inline void launch(struct host *to, struct slice bytes)
{
	struct flight *flight = NEW(&kernel_account, struct flight);
	*flight = (struct flight){ .to = to, .bytes = slice_get(bytes) };
	int64_t delay = world.weather.delay + (int64_t)draw((uint64_t)world.weather.jitter + 1);
	tree_insert(&world.flights, &flight->node, (uint64_t)(world.now + delay));
}

// Finishes the checksum, as a network card does.
static inline void carry(struct interface *from, const struct packet *packet)
{
	struct frame *frame = frame_new(from->ns->account, packet);
	if (!frame)
		return;
	OWNED_SLICE(bytes);
	assert_succeeds(slice_join(&kernel_account, cursor_of(frame->head, frame->head_len),
				   slice_cursor(frame->payload), &bytes));
	frame_put(frame);
	struct virtio_net_hdr offload;
	memcpy(&offload, bytes.data, sizeof offload);
	memset(bytes.data, 0, sizeof offload);
	struct slice summed = slice_after(bytes, sizeof offload + offload.csum_start);
	uint16_t checksum = ~checksum_fold(checksum_add(0, summed.data, summed.len));
	if (offload.flags)
		memcpy(summed.data + offload.csum_offset, &(uint16_t){ checksum ?: UINT16_MAX }, 2);
	assert_in_range(bytes.len, 0, OFFLOAD_HEADER + ETH_HLEN + LINK_MTU);
	world.frames++;
	if ((int)draw(1000) < world.weather.corruption)
		bytes.data[OFFLOAD_HEADER + ETH_HLEN +
			   draw(bytes.len - OFFLOAD_HEADER - ETH_HLEN)] ^= 1 << draw(8);
	int copies = ((int)draw(1000) >= world.weather.loss) +
		     ((int)draw(1000) < world.weather.duplication);
	while (copies--)
		launch(from->ns == world.client.ns ? &world.server : &world.client, bytes);
}

static inline void pass_on(void *way, struct packet *segment);

// Cuts a burst into segments, as a network card does.
static inline void cut(struct interface *interface, const struct packet *packet,
		       struct ip_address hop)
{
	if (packet->segment_size)
		packet_segment(packet, pass_on, &(struct egress){ interface, hop });
	else if (!world.filter || world.filter(packet))
		ethernet_transmit(interface, packet, hop);
}

static inline void pass_on(void *way, struct packet *segment)
{
	const struct egress *egress = way;
	cut(egress->interface, segment, egress->next_hop);
}

static inline void start_host(struct host *host, uint8_t number, const char *v4, const char *v6)
{
	host->ns = net_ns_new_with_clock(&world.account, user_ns_first(), &world.clock);
	host->ethernet = NEW(&world.account, struct ethernet);
	struct interface *interface = &host->ethernet->interface;
	NET_GUARD(host->ns);
	static const struct link_ops ops = { .transmit = cut,
					     .send_frame = carry,
					     .discover = ethernet_discover,
					     .changed = ethernet_changed,
					     .release = ethernet_release };
	wire_register(host->ethernet, host->ns,
		      &(struct ethernet_spec){ 0, "eth0", { 2, [5] = number }, LINK_MTU }, &ops);
	assert_succeeds(interface_set_up(host->ns->loopback, true));
	assert_succeeds(address_add(interface, address_of(v4), 24, true));
	assert_succeeds(address_add(interface, address_of(v6), 64, true));
}

#define CLIENT_V4 "192.0.2.1"
#define SERVER_V4 "192.0.2.2"
#define SERVER_V6 "2001:db8::2"

static inline int start_world(void **state)
{
	world = (__typeof__(world)){ .clock = { world_now, { 1, 2 } },
				     .now = 1000 * SECOND,
				     .seed = 1,
				     .account.limit = 1 << 30,
				     .weather.delay = 5 * MILLISECOND };
	world.caller =
		(struct socket_caller){ &world.account, cred_new(&world.account, 0, 0, CAP_ALL) };
	start_host(&world.client, 1, CLIENT_V4, "2001:db8::1");
	start_host(&world.server, 2, SERVER_V4, SERVER_V6);
	return 0;
}

static inline void land(struct flight *flight)
{
	tree_remove(&world.flights, &flight->node);
	slice_put(&flight->bytes);
	mem_free(flight);
}

static inline int end_world(void **state)
{
	net_ns_put(world.client.ns);
	net_ns_put(world.server.ns);
	cred_put(world.caller.cred);
	TREE_FOR_EACH(flight, &world.flights, struct flight, node)
		land(flight);
	assert_int_equal(world.account.used, 0);
	return 0;
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, start_world, end_world)

// Goes on to the next frame or timer, but not past `until`.
static inline void step(int64_t until)
{
	until = MIN(until, MIN(net_run_timers(world.client.ns), net_run_timers(world.server.ns)));
	struct flight *flight = ITEM_OF(tree_at_least(&world.flights, 0), struct flight, node);
	if (!flight || (int64_t)flight->node.key > until) {
		world.now = MAX(world.now, until);
		net_run_timers(world.client.ns);
		net_run_timers(world.server.ns);
		return;
	}
	world.now = (int64_t)flight->node.key;
	NET_GUARD(flight->to->ns);
	wire_receive(&flight->to->ethernet->interface, flight->bytes);
	land(flight);
}

static inline void pass_time(int64_t duration)
{
	for (int64_t until = world.now + duration; world.now < until;)
		step(until);
}

static inline struct socket_address name_of(const char *text, uint16_t port)
{
	struct ip_address address = address_of(text);
	return inet_show(ip_family(address), (struct endpoint){ address, port }, 0);
}

static inline struct socket *socket_on(struct host *host, const char *like, int type)
{
	struct socket *socket = NULL;
	assert_succeeds(socket_new(host->ns, &world.caller,
				   (struct socket_kind){ ip_family(address_of(like)), type, 0 },
				   &socket));
	return socket;
}

static inline struct socket *server_at(const char *address, int type)
{
	struct socket *socket = socket_on(&world.server, address, type);
	struct socket_address name = name_of(address, SERVER_PORT);
	assert_succeeds(socket_bind(socket, &world.caller, &name));
	if (type == SOCK_STREAM)
		assert_succeeds(socket_listen(socket, &world.caller, 128));
	return socket;
}

static inline struct socket *client_of(const char *address, int type)
{
	struct socket *socket = socket_on(&world.client, address, type);
	struct socket_address name = name_of(address, SERVER_PORT);
	assert_int_equal(socket_connect(socket, &world.caller, &name),
			 type == SOCK_STREAM ? -EINPROGRESS : 0);
	return socket;
}

static inline struct socket *accept_from(struct socket *listener)
{
	struct socket *accepted = NULL;
	struct socket_address peer;
	for (int64_t until = world.now + 100 * SECOND;
	     socket_accept(listener, &peer, &accepted) < 0; step(until))
		assert_true(world.now < until);
	return accepted;
}

static inline long send_bytes(struct socket *socket, const void *data, size_t len)
{
	struct iobuf buf = iobuf_of(data, len);
	return socket_send(socket, &world.caller, &(struct message){ .data = &buf });
}

static inline long receive_bytes(struct socket *socket, void *data, size_t len)
{
	struct iobuf buf = iobuf_of(data, len);
	return socket_receive(socket, &(struct message){ .data = &buf });
}

static inline void set_number(struct socket *socket, int level, int name, int value)
{
	assert_succeeds(socket_set_option(socket, &world.caller, level, name,
					  cursor_of(&value, sizeof value)));
}

// Has `to` receive a packet that its peer never sent.
static inline void inject(struct host *to, struct packet packet)
{
	OWNED_SLICE(bytes);
	packet.ttl = 64;
	assert_succeeds(packet_flatten(&kernel_account, &packet, true, &bytes));
	NET_GUARD(to->ns);
	ip_receive(&(struct packet){ .link.type = packet_link_type(&packet),
				     .is_opaque = true,
				     .interface = &to->ethernet->interface,
				     .payload = bytes });
}
