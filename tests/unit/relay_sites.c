// The check of which site a flow asks for, called directly: nothing here touches a network. Each
// stream is tried whole, and in pieces of several sizes.
#include <stdio.h>

#include "base/log.h"
#include "base/relay_protocol.h"
#include "gofer/site.h"
#include "gofer/tls_hello.h"
#include "tests/support/cmocka.h"

#define BYTES(text) cursor_of(text, sizeof(text) - 1)
#define HEAD(fields) "POST / HTTP/1.1\r\nHost: index.test\r\n" fields "\r\n"
#define GOOD HEAD("")
#define BAD "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
// In a stream that is not known to be HTTP, only the end of this line can be held back.
#define LATE_HOST "host: late.test\r\n\r\n"
#define CHUNKED HEAD("Transfer-Encoding: chunked\r\n")
#define UPGRADE HEAD("Upgrade: websocket\r\n")
#define CONNECT "CONNECT secure.test:443 HTTP/1.1\r\nHost: secure.test:443\r\n\r\n"
#define CONNECTED "HTTP/1.1 200 OK\r\n\r\n"
#define CHANGE_CIPHER "\x14\3\3\0\1\1"
#define EARLY_DATA "\x17\3\3\0\2\x16\3"
#define SERVER_HELLO(random) "\x16\3\3\0\x7a\2\0\0\x76\3\3" random
#define PLAIN_HELLO SERVER_HELLO("thirty-two bytes that are random")
#define RETRY                                                                           \
	SERVER_HELLO("\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91" \
		     "\xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c")

static struct net_policy policy;
static size_t piece_size;
static struct site_check *check;
static struct text sent, passed; // by the guest, and to the server
static long verdict;

static void ignore_log(enum log_level level, const char *message)
{
}

static void begin(void)
{
	site_check_free(check);
	struct endpoint to = endpoint_of_ipv4(0xc6336401, 80);
	check = site_check_new(&policy, &to);
	sent.len = passed.len = 0;
	verdict = 0;
}

static void speak(bool is_guest, struct cursor data)
{
	if (is_guest)
		text_append(&sent, data.at, data.left);
	for (struct cursor piece; data.left && !verdict;) {
		assert_int_equal(cur_split(&data, MIN(piece_size, data.left), &piece), 0);
		verdict = is_guest ? site_check_outward(check, piece, &passed)
				   : site_check_inward(check, piece);
	}
}

#define GUEST(text) speak(true, BYTES(text))
#define SERVER(text) speak(false, BYTES(text))

static void guest_repeats(char byte, size_t count)
{
	SCRATCH char *bytes = mem_alloc(&kernel_account, count);
	speak(true, cursor_of(memset(bytes, byte, count), count));
}

static void expect_passed(void)
{
	if (verdict || site_check_end(check) || passed.len != sent.len ||
	    memcmp(passed.data, sent.data, sent.len) != 0)
		fail_msg("in pieces of %zu, this did not pass: %.200s", piece_size, sent.data);
	begin();
}

static void expect_refused(void)
{
	if ((verdict ?: site_check_end(check)) != -EACCES)
		fail_msg("in pieces of %zu, this was not refused: %.200s", piece_size, sent.data);
	assert_null(memmem(passed.data, passed.len, "Host: other", strlen("Host: other")));
	assert_null(memmem(passed.data, passed.len, "late.test\r", strlen("late.test\r")));
	begin();
}

#define PASSES(text) (GUEST(text), expect_passed())
#define REFUSED(text) (GUEST(text), expect_refused())

static void a_host_is_compared_as_a_name(void **state)
{
	PASSES("GET / HTTP/1.1\r\nhOST:\tIndex.TEST.:80 \r\n\r\n");
	PASSES("\r\nOPTIONS * HTTP/1.0\r\nHost:a.wild.test\r\n\r\n");
	PASSES("GET / HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n");
	REFUSED(BAD);
	REFUSED("GET / HTTP/1.1\r\nHost: index.test.other.test\r\n\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost: index.test:80@other.test\r\n\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost: other.test/.wild.test\r\n\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost: secure.test:443\r\n\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost: 198.51.100.1\r\n\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost:\r\n\r\n");
	REFUSED("GET / HTTP/1.0\r\n\r\n");
	REFUSED(HEAD("Host: other.test\r\n"));
	REFUSED(HEAD("Host: index.test\r\n"));
}

static void a_target_that_names_a_site_is_checked_too(void **state)
{
	PASSES("GET HTTP://index.test?a@b HTTP/1.0\r\n\r\n");
	PASSES("GET https://secure.test/ HTTP/1.1\r\nHost: secure.test\r\n\r\n");
	REFUSED("GET http://other.test/ HTTP/1.1\r\nHost: index.test\r\n\r\n");
	REFUSED("GET http://index.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n");
	REFUSED("GET http://index.test@other.test/ HTTP/1.1\r\nHost: index.test\r\n\r\n");
	REFUSED("GET x://other.test/ HTTP/1.1\r\nHost: index.test\r\n\r\n");
	REFUSED("CONNECT other.test:443 HTTP/1.1\r\nHost: index.test\r\n\r\n");
	REFUSED("CONNECT secure.test:22 HTTP/1.1\r\n\r\n");
}

static void every_request_is_found_and_no_body_is_taken_for_one(void **state)
{
	_Static_assert(sizeof BAD - 1 == 0x24, "the lengths below");
	PASSES(GOOD "\r\n" GOOD HEAD("Content-Length: 36\r\n") BAD GOOD);
	PASSES(CHUNKED "24;a=b\r\n" BAD "\r\n1\r\n\n\r\n0\r\nDigest: 1\r\n\r\n" GOOD);
	REFUSED(GOOD BAD);
	REFUSED(HEAD("Content-Length: 2\r\n") "ab" BAD);
	REFUSED(CHUNKED "1\r\na\r\n0\r\n\r\n" BAD);
	REFUSED(CHUNKED "0\r\nHost: other.test\r\n\r\n");
	REFUSED(GOOD "not a request\r\n");
}

static void what_servers_read_in_different_ways_is_refused(void **state)
{
	REFUSED(HEAD("Content-Length: 1\r\nContent-Length: 2\r\n"));
	REFUSED(HEAD("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"));
	REFUSED(HEAD("Content-Length: +1\r\n"));
	REFUSED(HEAD("Content-Length: 18446744073709551617\r\n"));
	REFUSED(HEAD("Transfer-Encoding: chunked, identity\r\n"));
	REFUSED("POST / HTTP/1.0\r\nHost: index.test\r\nTransfer-Encoding: chunked\r\n\r\n");
	REFUSED(HEAD("Host : other.test\r\n"));
	REFUSED(HEAD(" other.test\r\n"));
	REFUSED(HEAD("A: b\rHost: other.test\r\n"));
	REFUSED(HEAD("A: b\nContent-Length: 36\r\n") BAD);
	REFUSED(CHUNKED "1\r\nabc\r\n");
	REFUSED(CHUNKED "0x1\r\n");
	REFUSED(CHUNKED "1;a=\"\r\n");
	REFUSED("GET / HTTP/1.1\r\nHost: index.test\r\n");
}

static void http_cannot_pose_as_another_protocol(void **state)
{
	REFUSED("\r\n\n" BAD);
	REFUSED(" get\t/\thttp/1.1 \nHost: other.test\n\n");
	REFUSED("GET / HTTP/1.1\rHost: other.test\r\r");
	REFUSED("SSH-2.0-x /\0 HTTP/1.1\r\nHost: other.test\r\n\r\n");
	REFUSED("\x16 / HTTP/1.1\r\nHost: other.test\r\n\r\n");
	REFUSED("PROXY UNKNOWN\r\n" BAD);
	REFUSED("PROXY UNKNOWN\r\n" GOOD);
	REFUSED("POST\r/\rHTTP/1.1\r\nHost: other.test\r\n\r\n");
	REFUSED("POST\rhttp://other.test/\rHTTP/1.0\r\n\r\n");
	REFUSED("GET\rpage\r\n" LATE_HOST);
	REFUSED("POST /\r\n" LATE_HOST);
	REFUSED("OPTIONS * RTSP/1.0\r\n" LATE_HOST);
	REFUSED("POST http://other.test/ RTSP/1.0\r\n\r\n");
	REFUSED("GET /\r\n");
	REFUSED("GET page\r\n" LATE_HOST);
	REFUSED("GET http://other.test/ HTTP/1.0");
	SERVER("\0\0\0\4\0\0\0\0\0"); // a server of HTTP/2 may speak first
	REFUSED("\r\nPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
	GUEST("junk\r\n");
	SERVER("HTTP/1.1 400 Bad Request\r\n\r\n");
	expect_refused();
	SERVER("HT");
	REFUSED("junk\r\n" BAD);
	for (size_t len = SITE_HELD_MAX - 20; len < SITE_HELD_MAX + 4; len++) {
		GUEST("POST /");
		guest_repeats('a', len);
		REFUSED(" HTTP/1.1\r\nHost: other.test\r\n\r\n");
	}
}

static void a_line_may_be_64_kib_long(void **state)
{
	for (size_t excess = 0; excess < 2; excess++) {
		GUEST("GET / HTTP/1.1\r\nA: ");
		guest_repeats('a', SITE_HELD_MAX - strlen("A: \r\n") + excess);
		GUEST("\r\nHost: index.test\r\n\r\n");
		(excess ? expect_refused : expect_passed)();
	}
}

// Gives how many of the most flows that there can be take that start of a stream.
static size_t flows_that_take(struct cursor data)
{
	static struct site_check *checks[RELAY_FLOWS_MAX];
	struct endpoint to = endpoint_of_ipv4(0xc6336401, 80);
	size_t count = 0;
	for (long result = 0; count < RELAY_FLOWS_MAX && result == 0; count += result == 0) {
		TEXT(out, &kernel_account);
		checks[count] = site_check_new(&policy, &to);
		result = site_check_outward(checks[count], data, &out);
		assert_true(result == 0 || result == -ENOMEM);
	}
	for (size_t i = 0; i < RELAY_FLOWS_MAX; i++)
		site_check_free(MOVE(checks[i]));
	return count;
}

static void all_flows_together_hold_a_bounded_amount(void **state)
{
	enum { LINE = 8000 };
	TEXT(request, &kernel_account);
	text_printf(&request, "GET / HTTP/1.1\r\nHost: index.test\r\nCookie: %0*d", LINE, 0);
	assert_in_range(flows_that_take(cursor_of(request.data, request.len)),
			SITE_HELD_TOTAL / (3 * LINE), SITE_HELD_TOTAL / LINE);
	text_printf(&request, "\r\n\r\n");
	assert_int_equal(flows_that_take(cursor_of(request.data, request.len)), RELAY_FLOWS_MAX);
}

static void other_protocols_pass_without_delay(void **state)
{
	PASSES("\0\0\0\x08\x04\xd2\x16\x2f"); // PostgreSQL asks for TLS
	PASSES("\x16\3\0\0\1\0\0\0");	      // a length that looks like a record
	PASSES("GET key\r\nget /key\r\n");
	PASSES("*2\r\n$3\r\nGET\r\n$6\r\nhost:1\r\n");
	PASSES("CONNECT\naccept-version:1.2\nhost:/\n\n"); // STOMP
	PASSES("OPTIONS rtsp://index.test/ RTSP/1.0\r\nCSeq: 1\r\n\r\n");
	PASSES("ping");
	guest_repeats('a', 3 * (size_t)SITE_HELD_MAX);
	expect_passed();
	SERVER("SSH-2.0-server\r\n");
	PASSES("SSH-2.0-client\r\n" BAD);
	GUEST("*1\r\n$4\r\nPING\r\n");
	SERVER("+PONG\r\n");
	PASSES("*2\r\n$4\r\nECHO\r\n$36\r\n" BAD "\r\n");
}

static void only_the_server_can_end_http(void **state)
{
	GUEST(UPGRADE);
	SERVER("HTTP/1.1 101 Switching Protocols\r\n\r\n");
	PASSES("\x81\xa5\0\0\0\0\n" BAD);
	REFUSED(UPGRADE BAD);
	GUEST(UPGRADE);
	SERVER("HTTP/1.1 200 OK\r\n\r\n");
	REFUSED("\x81\n" BAD);
	GUEST(GOOD UPGRADE);
	SERVER("HTTP/1.1 101 is how the body of the first response goes on");
	REFUSED("\x81\n" BAD);
	GUEST(HEAD("Upgrade: h2c\r\n"));
	assert_string_equal(passed.data, GOOD);
	REFUSED("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
}

static void put_number(struct text *text, size_t number, int size)
{
	while (size--)
		text_append(text, &(uint8_t){ (uint8_t)(number >> 8 * size) }, 1);
}

// `names` are separated by commas, and each gets an extension, after one of `padding` bytes.
static void guest_greets(const char *names, size_t padding, size_t record_size)
{
	TEXT(extensions, &kernel_account);
	put_number(&extensions, 0xfe0dUL << 16 | padding, 4); // as an encrypted hello
	for (size_t i = 0; i < padding; i++)
		put_number(&extensions, i, 1);
	for (size_t len; (len = strcspn(names, ",")); names += len + (names[len] == ',')) {
		put_number(&extensions, len + 5, 4);
		put_number(&extensions, len + 3, 2);
		put_number(&extensions, len, 3);
		text_append(&extensions, names, len);
	}
	static const char start[] = "\3\3thirty-two bytes that are random\0\0\2\x13\1\1\0";
	TEXT(hello, &kernel_account);
	put_number(&hello, 1 << 24 | (sizeof start + 1 + extensions.len), 4);
	text_append(&hello, start, sizeof start - 1);
	put_number(&hello, extensions.len, 2);
	text_append(&hello, extensions.data, extensions.len);
	TEXT(records, &kernel_account);
	for (size_t at = 0; at < hello.len; at += record_size) {
		put_number(&records, 0x160301UL << 16 | MIN(record_size, hello.len - at),
			   TLS_RECORD_HEADER);
		text_append(&records, hello.data + at, MIN(record_size, hello.len - at));
	}
	speak(true, cursor_of(records.data, records.len));
}

static void guest_asks_for(const char *names)
{
	guest_greets(names, 0, 1 << 14);
}

static void a_hello_is_read_whole_however_it_is_split(void **state)
{
	static const size_t shapes[][2] = { { 0, 1 }, { 2000, 7 }, { 60000, 1 << 14 } };
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		guest_greets("Index.Test.", shapes[i][0], shapes[i][1]);
		expect_passed();
		guest_greets("other.test", shapes[i][0], shapes[i][1]);
		assert_in_range(passed.len, 0, TLS_SIGNATURE);
		expect_refused();
	}
	guest_greets("index.test", 20000, 1);
	expect_refused();
}

static void a_hello_must_have_one_name(void **state)
{
	static const char *const names[] = { "",
					     "index.test,other.test",
					     "other.test,index.test",
					     "secure.test",
					     "198.51.100.1",
					     "a\n.wild.test" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		guest_asks_for(names[i]);
		expect_refused();
	}
	REFUSED("\x16\3\1\0\1\1" CHANGE_CIPHER);
	GUEST("\x15\3\1\0\2\1\x5a"); // a warning, which some servers skip
	guest_asks_for("other.test");
	SERVER(PLAIN_HELLO);
	expect_refused();
	REFUSED("\x16\3\0\1\0\1\n" HEAD("Content-Length: 999\r\n")); // inside a hello
	GUEST("\x16\3\0\1\0\1");
	SERVER("\x16");
	GUEST("\n");
	SERVER("\3\3");
	expect_refused();
}

static void a_second_hello_is_checked_like_the_first(void **state)
{
	for (int round = 0; round < 3; round++) {
		guest_asks_for("index.test");
		GUEST(CHANGE_CIPHER EARLY_DATA);
		if (round < 2)
			SERVER(RETRY);
		guest_asks_for(round ? "other.test" : "index.test");
		(round ? expect_refused : expect_passed)();
	}
	guest_asks_for("index.test");
	SERVER(PLAIN_HELLO);
	GUEST(CHANGE_CIPHER "\x16\3\3\0\4\1\0\0\0"); // encrypted, in TLS 1.2
	assert_true(site_check_is_over(check));
	expect_passed();
}

static void a_tunnel_is_read_as_a_new_connection(void **state)
{
	for (int is_other = 0; is_other < 2; is_other++) {
		GUEST(CONNECT);
		SERVER(CONNECTED);
		guest_asks_for(is_other ? "other.test" : "secure.test");
		(is_other ? expect_refused : expect_passed)();
	}
	GUEST(CONNECT);
	SERVER(CONNECTED);
	REFUSED("PROXY UNKNOWN\r\n" BAD);
	GUEST(CONNECT);
	SERVER(CONNECTED);
	GUEST("\x16\3\0\1\0\1\n"); // a hello that is not read
	SERVER(PLAIN_HELLO);
	expect_refused();
	GUEST(CONNECT);
	SERVER(CONNECTED "SSH-2.0-server\r\n");
	PASSES("SSH-2.0-client\r\n\0\0\1\4\n\x14");
}

static void quic_is_refused_and_other_datagrams_are_not(void **state)
{
	uint8_t initial[1200] = { 0xc3, 0, 0, 0, 1 }, rtp[1200] = { 0x80, 96, 1, 2 };
	assert_int_equal(site_check_datagram(check, cursor_of(initial, sizeof initial)), -EACCES);
	assert_int_equal(site_check_datagram(check, cursor_of(rtp, sizeof rtp)), 0);
	assert_true(quic_may_begin(cursor_of(rtp, sizeof rtp), 443));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_host_is_compared_as_a_name),
		cmocka_unit_test(a_target_that_names_a_site_is_checked_too),
		cmocka_unit_test(every_request_is_found_and_no_body_is_taken_for_one),
		cmocka_unit_test(what_servers_read_in_different_ways_is_refused),
		cmocka_unit_test(http_cannot_pose_as_another_protocol),
		cmocka_unit_test(a_line_may_be_64_kib_long),
		cmocka_unit_test(all_flows_together_hold_a_bounded_amount),
		cmocka_unit_test(other_protocols_pass_without_delay),
		cmocka_unit_test(only_the_server_can_end_http),
		cmocka_unit_test(a_hello_is_read_whole_however_it_is_split),
		cmocka_unit_test(a_hello_must_have_one_name),
		cmocka_unit_test(a_second_hello_is_checked_like_the_first),
		cmocka_unit_test(a_tunnel_is_read_as_a_new_connection),
		cmocka_unit_test(quic_is_refused_and_other_datagrams_are_not),
	};
	log_set_sink(ignore_log);
	sent.account = passed.account = &kernel_account;
	if (net_policy_allow(&policy, "index.test,*.wild.test,secure.test:443,2001:db8::1"))
		return 1;
	int failures = 0;
	static const size_t sizes[] = { SIZE_MAX, 1, 7 };
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		piece_size = sizes[i];
		begin();
		failures += cmocka_run_group_tests(tests, NULL, NULL);
	}
	return failures;
}
