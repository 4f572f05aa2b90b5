// A gofer's relay, from the Sentry's side, in a network namespace that has only its loopback.
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/relay_protocol.h"
#include "fs/goferfs/client.h"
#include "gofer/dns.h"
#include "gofer/gofer.h"
#include "tests/support/cmocka.h"

enum { ALLOWED = 1001, FORBIDDEN = 1002, PUBLISHED = 1003, CLOSED = 1004, GUEST_PORT = 80 };

static struct gofer_client *client;
static pid_t gofer;
static hostfd control, gofer_log;
static uint8_t buffer[1 + RELAY_FRAME_MAX];

static void await(hostfd fd, short events)
{
	assert_int_equal(poll(&(struct pollfd){ fd.raw, events }, 1, 10000), 1);
}

static hostfd host_socket(int type, uint16_t port, bool serves)
{
	union socket_address address;
	struct endpoint place = endpoint_of_ipv4(INADDR_LOOPBACK, port);
	socklen_t len = endpoint_to_socket(&place, &address);
	hostfd fd = { socket(AF_INET, type, 0) };
	setsockopt(fd.raw, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	assert_int_equal(
		serves ? bind(fd.raw, &address.any, len) : connect(fd.raw, &address.any, len), 0);
	if (serves && type == SOCK_STREAM)
		assert_int_equal(listen(fd.raw, 16), 0);
	return fd;
}

static struct relay_message hear(hostfd *flow)
{
	struct relay_message message;
	await(control, POLLIN);
	assert_int_equal(
		gofer_receive(control, &(struct iovec){ &message, sizeof message }, 1, flow),
		sizeof message);
	return message;
}

// Gives the errno of a refusal.
static int open_flow(int protocol, const char *address, uint16_t port, hostfd *flow)
{
	struct relay_message request = { RELAY_OPEN, (uint8_t)protocol, port, .id = 7 };
	assert_true(address_parse(address, request.address));
	assert_int_equal(write(control.raw, &request, sizeof request), sizeof request);
	struct relay_message answer = hear(flow);
	assert_int_equal(answer.id, request.id);
	assert_int_equal(answer.operation, answer.error ? RELAY_REFUSED : RELAY_OPENED);
	return answer.error;
}

static long put_frame(hostfd flow, uint8_t kind, const void *data, size_t len)
{
	struct iovec parts[] = { { &kind, 1 }, { (void *)data, len } };
	return gofer_send(flow, parts, ARRAY_SIZE(parts), HOSTFD_NONE);
}

static long take_frame(hostfd flow)
{
	await(flow, POLLIN);
	return HOST(read(flow.raw, buffer, sizeof buffer));
}

static const char *logged(void)
{
	static char text[512];
	text[MAX(read(gofer_log.raw, text, sizeof text - 1), 0L)] = 0;
	return text;
}

static void a_stream_holds_back_loses_nothing_and_closes_each_way(void **state)
{
	OWNED_FD listener = host_socket(SOCK_STREAM, ALLOWED, true);
	OWNED_FD flow = HOSTFD_NONE;
	assert_int_equal(open_flow(IPPROTO_TCP, RELAY_GATEWAY_ADDRESS, ALLOWED, &flow), 0);
	OWNED_FD peer = { accept(listener.raw, NULL, NULL) };
	assert_int_equal(write(peer.raw, "hi", 2) + shutdown(peer.raw, SHUT_WR), 2);
	assert_int_equal(take_frame(flow), 3);
	assert_memory_equal(buffer, "\0hi", 3);
	assert_true(take_frame(flow) == 1 && buffer[0] == RELAY_END);

	enum { FRAME = 50000 };
	size_t frames = 0, received = 0;
	while (poll(&(struct pollfd){ flow.raw, POLLOUT }, 1, 200) == 1) {
		memset(buffer, (uint8_t)frames, FRAME);
		frames += put_frame(flow, RELAY_DATA, buffer, FRAME) > 0;
		assert_true(frames < 2000);
	}
	assert_int_equal(put_frame(flow, RELAY_END, NULL, 0), 1);
	hostfd_close(&flow);
	for (long len; (len = HOST(read(peer.raw, buffer, sizeof buffer)));) {
		assert_true(len > 0);
		for (long i = 0; i < len; i++, received++)
			if (buffer[i] != (uint8_t)(received / FRAME))
				fail_msg("byte %zu is wrong", received);
	}
	assert_int_equal(received, frames * FRAME);
}

static void a_reset_crosses_in_both_directions(void **state)
{
	OWNED_FD listener = host_socket(SOCK_STREAM, ALLOWED, true);
	for (int by_host = 0; by_host < 2; by_host++) {
		OWNED_FD flow = HOSTFD_NONE;
		assert_int_equal(open_flow(IPPROTO_TCP, "127.0.0.1", ALLOWED, &flow), 0);
		OWNED_FD peer = { accept(listener.raw, NULL, NULL) };
		setsockopt(peer.raw, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
		hostfd_close(by_host ? &peer : &flow);
		assert_int_equal(take_frame(by_host ? flow : peer), by_host ? 0 : -ECONNRESET);
	}
}

static void a_denial_reaches_no_socket_and_is_logged_once(void **state)
{
	OWNED_FD listener = host_socket(SOCK_STREAM, FORBIDDEN, true);
	hostfd flow = HOSTFD_NONE;
	for (int i = 0; i < 2; i++)
		assert_int_equal(open_flow(IPPROTO_TCP, RELAY_GATEWAY_ADDRESS, FORBIDDEN, &flow),
				 EACCES);
	assert_string_equal(logged(), "picket: denied TCP to 127.0.0.1:1002; "
				      "allow it with --allow-net 127.0.0.1:1002\n");
	assert_int_equal(poll(&(struct pollfd){ listener.raw, POLLIN }, 1, 0), 0);
	assert_int_equal(open_flow(IPPROTO_TCP, "127.0.0.1", CLOSED, &flow), ECONNREFUSED);
	assert_int_equal(open_flow(IPPROTO_ICMP, "127.0.0.1", ALLOWED, &flow), EINVAL);
	assert_int_equal(open_flow(IPPROTO_ICMP, "127.0.0.1", 0, &flow), EACCES);
	struct relay_message mirror = { RELAY_LISTEN, IPPROTO_TCP, CLOSED, .id = 1 };
	assert_int_equal(write(control.raw, &mirror, sizeof mirror), sizeof mirror);
	assert_int_equal(hear(&flow).error, EINVAL);
	assert_int_equal(write(control.raw, "x", 1), 1);
	assert_int_equal(hear(&flow).error, EINVAL);
	assert_int_equal(flow.raw, -1);
}

static void answers_wait_for_a_sentry_that_is_slow_to_read(void **state)
{
	struct relay_message request = { RELAY_OPEN, IPPROTO_ICMP };
	while (poll(&(struct pollfd){ control.raw, POLLOUT }, 1, 200) == 1) {
		request.id += write(control.raw, &request, sizeof request) > 0;
		assert_true(request.id < 100000);
	}
	hostfd none;
	for (uint64_t id = 0; id < request.id; id++)
		assert_int_equal(hear(&none).id, id);
}

static void a_published_port_brings_its_clients(void **state)
{
	OWNED_FD peer = host_socket(SOCK_STREAM, PUBLISHED, false);
	OWNED_FD flow = HOSTFD_NONE;
	struct relay_message news = hear(&flow);
	assert_true(news.operation == RELAY_INCOMING && news.port == GUEST_PORT);
	int domain;
	getsockopt(flow.raw, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof domain });
	assert_int_equal(domain, AF_UNIX);
	assert_int_equal(put_frame(flow, RELAY_DATA, "hello", 5), 6);
	assert_int_equal(take_frame(peer), 5);
}

static void ask(hostfd flow, struct dns_question question)
{
	struct writer w = writer_of(buffer, sizeof buffer);
	assert_int_equal(dns_put_query(&w, &question), 0);
	assert_int_equal(put_frame(flow, RELAY_DATA, buffer, w.len), w.len + 1);
}

static void only_allowed_names_are_looked_up(void **state)
{
	OWNED_FD resolver = host_socket(SOCK_DGRAM, DNS_PORT, true);
	OWNED_FD flow = HOSTFD_NONE;
	assert_int_equal(open_flow(IPPROTO_UDP, RELAY_DNS_ADDRESS, DNS_PORT, &flow), 0);
	ask(flow, (struct dns_question){ 1, 1, "secret.other.test" });
	assert_true(take_frame(flow) > 4 && (buffer[4] & 0xf) == DNS_NO_SUCH_NAME);
	assert_non_null(strstr(logged(), "--allow-net secret.other.test\n"));

	ask(flow, (struct dns_question){ 2, 1, "index.test" });
	struct dns_question heard;
	long len = take_frame(resolver);
	assert_int_equal(dns_parse_query(cursor_of(buffer, (size_t)len), &heard), 0);
	assert_string_equal(heard.name, "index.test");

	hostfd_close(&resolver);
	ask(flow, (struct dns_question){ 3, 1, "index.test" });
	assert_true(take_frame(flow) > 4 && (buffer[4] & 0xf) == DNS_SERVER_FAILED);
}

static void write_map(const char *path, const char *format, unsigned id)
{
	FILE *file = fopen(path, "w");
	assert_true(fprintf(file, format, id) > 0 && fclose(file) == 0);
}

static void enter_empty_network(void)
{
	unsigned uid = geteuid(), gid = getegid();
	assert_int_equal(unshare(CLONE_NEWUSER | CLONE_NEWNET), 0);
	write_map("/proc/self/setgroups", "deny", 0);
	write_map("/proc/self/uid_map", "0 %u 1", uid);
	write_map("/proc/self/gid_map", "0 %u 1", gid);
	OWNED_FD any = { socket(AF_INET, SOCK_DGRAM, 0) };
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	assert_int_equal(ioctl(any.raw, SIOCSIFFLAGS, &loopback), 0);
}

static int start(void **state)
{
	enter_empty_network();
	static struct net_policy policy = { .resolver_count = 1 };
	policy.resolvers[0] = endpoint_of_ipv4(INADDR_LOOPBACK, DNS_PORT);
	assert_null(net_policy_allow(&policy, "127.0.0.1:1001"));
	assert_null(net_policy_allow(&policy, "127.0.0.1:1004"));
	assert_null(net_policy_allow(&policy, "index.test"));
	assert_null(net_policy_publish(&policy, "1003:80"));
	assert_int_equal(published_port_bind(&policy.ports[0]), 0);
	struct gofer_config config = { .launcher = getpid(), .network = &policy };
	hostfd ours;
	int log[2];
	assert_int_equal(gofer_socket_pair(&config.socket, &ours), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, log), 0);
	gofer = fork();
	if (gofer == 0 && dup2(log[1], STDERR_FILENO) >= 0)
		gofer_main(&config);
	hostfd_close(&config.socket);
	hostfd_close(&policy.ports[0].socket);
	gofer_log.raw = log[0];
	client = gofer_client_new(&kernel_account, ours);
	return (int)gofer_open_relay(client, &control);
}

static int stop(void **state)
{
	gofer_client_free(client);
	int status;
	return waitpid(gofer, &status, 0) == gofer ? status : -1;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stream_holds_back_loses_nothing_and_closes_each_way),
		cmocka_unit_test(a_reset_crosses_in_both_directions),
		cmocka_unit_test(a_denial_reaches_no_socket_and_is_logged_once),
		cmocka_unit_test(answers_wait_for_a_sentry_that_is_slow_to_read),
		cmocka_unit_test(a_published_port_brings_its_clients),
		cmocka_unit_test(only_allowed_names_are_looked_up),
	};
	return cmocka_run_group_tests(tests, start, stop);
}
