// A guest's netlink requests, and traffic over the interfaces and routes that they leave. That
// includes frames from a tap, which they may have bridged, and from a packet socket.
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <sys/ioctl.h>

#include "net/core/settings.h"
#include "net/link/tun.h"
#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, ASK_ROUTE, ASK_DIAG, RUN_SHORT, WRITE_TAP, SEND_FRAME, STEPS };

static const char *const peers[] = { SERVER_V4, SERVER_V6, "127.0.0.1", "198.51.100.1" };

static void write_tap(struct tun_queue *tap, struct cursor frame)
{
	struct iobuf in = iobuf_of(frame.at, frame.left), out = iobuf_of(payload, sizeof payload);
	IGNORE(tun_write(tap, &in));
	IGNORE(tun_read(tap, &out));
}

static void send_frame(struct socket *socket, struct cursor *input)
{
	struct socket_address to = { sizeof(struct sockaddr_ll) };
	memcpy(to.bytes, &(struct sockaddr_ll){ AF_PACKET, 0, (int)take_below(input, 8) }, to.len);
	struct cursor frame = take_chunk(input);
	struct iobuf buf = iobuf_of(frame.at, frame.left);
	IGNORE(socket_send(socket, &world.caller, &(struct message){ &buf, .address = &to }));
	while (receive_bytes(socket, payload, sizeof payload) >= 0)
		continue;
}

static void take_script(struct cursor input)
{
	OWNED(socket) route = netlink_socket(world.client.ns, NETLINK_ROUTE);
	OWNED(socket) diag = netlink_socket(world.client.ns, NETLINK_SOCK_DIAG);
	OWNED(socket) frames = NULL;
	REQUIRE(socket_new(world.client.ns, &world.caller,
			   (struct socket_kind){ AF_PACKET, SOCK_RAW, htons(ETH_P_ALL) },
			   &frames) == 0);
	REQUIRE(net_setting_store(world.client.ns, "ip_forward", "1") == 0);
	struct tun_queue tap = { world.client.ns, &world.account, WAITQ_INIT };
	struct ifreq named = { .ifr_name = "tap0",
			       .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	REQUIRE(tun_ioctl(&tap, world.caller.cred, TUNSETIFF, 0, &named) == 0);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		unsigned kind = take_below(&input, STEPS);
		if (kind == USE_SOCKET)
			use_socket(&input, peers);
		else if (kind == GO_ON)
			take_steps(take_below(&input, 32), 10 * SECOND);
		else if (kind == RUN_SHORT)
			world.account.fail_after = TAKE(&input, uint8_t);
		else if (kind == WRITE_TAP)
			write_tap(&tap, take_chunk(&input));
		else if (kind == SEND_FRAME)
			send_frame(frames, &input);
		else
			ask(kind == ASK_ROUTE ? route : diag, take_chunk(&input));
	}
	tun_detach(&tap);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	start_world(NULL);
	take_script(cursor_of(data, size));
	show_tables(world.client.ns);
	drop_sockets();
	return end_world(NULL);
}
