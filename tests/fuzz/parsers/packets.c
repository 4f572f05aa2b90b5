// Frames from a container's link, among those of real connections, with allocations that fail.
#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, INJECT, DAMAGE, DROP, RUN_SHORT, STEPS };

static const char *const peers[] = { SERVER_V4, SERVER_V6, "192.0.2.255", "2001:db8::9" };

static void receive_frame(struct host *host, struct slice frame)
{
	NET_GUARD(host->ns);
	wire_receive(&host->ethernet->interface, frame);
}

// A copy of the next frame on the wire comes ahead of it, and claims a checked checksum.
static void damage_next(struct cursor *input, const struct flight *next)
{
	struct cursor whole = slice_cursor(next->bytes);
	struct cursor head = take_up_to(&whole, TAKE(input, uint16_t) ?: SIZE_MAX);
	OWNED_SLICE(frame);
	REQUIRE(slice_join(&kernel_account, head, take_chunk(input), &frame) == 0);
	frame.data[0] = VIRTIO_NET_HDR_F_DATA_VALID;
	take_damage(input, frame.data, MIN(frame.len, 128UL));
	uint8_t *ip = frame.data + OFFLOAD_HEADER + ETH_HLEN;
	if (frame.len >= OFFLOAD_HEADER + ETH_HLEN + IPV4_HEADER && ip[0] == 0x45) {
		enum { CHECKSUM_AT = 10 };
		memset(ip + CHECKSUM_AT, 0, sizeof(uint16_t));
		uint16_t checksum = ~checksum_fold(checksum_add(0, ip, IPV4_HEADER));
		memcpy(ip + CHECKSUM_AT, &checksum, sizeof checksum);
	}
	receive_frame(next->to, frame);
}

static void take_step(struct cursor *input)
{
	static const int64_t durations[] = { 6 * MILLISECOND, 50 * MILLISECOND, SECOND,
					     200 * SECOND };
	struct flight *next = ITEM_OF(tree_at_least(&world.flights, 0), struct flight, node);
	OWNED_SLICE(frame);
	unsigned kind = take_below(input, STEPS);
	if (kind == USE_SOCKET) {
		use_socket(input, peers);
	} else if (kind == GO_ON) {
		unsigned count = take_below(input, 32);
		take_steps(count, TAKE_ONE_OF(input, durations));
	} else if (kind == INJECT) {
		if (slice_join(&kernel_account, take_chunk(input), cursor_of(NULL, 0), &frame) == 0)
			receive_frame(&world.server, frame);
	} else if (kind == RUN_SHORT) {
		world.account.fail_after = TAKE(input, uint8_t);
	} else if (next && kind == DAMAGE) {
		damage_next(input, next);
	} else if (next) {
		land(next);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	start_world(NULL);
	struct cursor input = cursor_of(data, size);
	for (int i = 0; input.left && i < STEPS_MAX; i++)
		take_step(&input);
	show_tables(world.server.ns);
	drop_sockets();
	take_steps(16, SECOND);
	return end_world(NULL);
}
