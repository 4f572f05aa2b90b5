// A line of HTTP, or a ClientHello, is held back until it has been read whole. A stream that is
// neither passes at once, but is watched for a request until the server too has shown that it
// speaks something else. The same holds after an Upgrade or a CONNECT.
#include "gofer/site.h"

#include <ctype.h>
#include <stdio.h>

#include "gofer/denial.h"
#include "gofer/http_request.h"
#include "gofer/tls_hello.h"

enum { LINE_END_KEPT = 16 }; // of a line too long to keep: enough for its version

enum stage {
	OPENING, // too few bytes to tell whether it is TLS
	UNKNOWN, // not TLS, and so far not HTTP
	HTTP,
	HELLO,	     // before the end of a ClientHello
	AFTER_HELLO, // the server may yet ask for another
	OVER,
};

struct site_check {
	const struct net_policy *policy;
	struct endpoint to;
	uint16_t port; // the site's: that of `to`, or of a CONNECT
	enum stage stage;
	struct text held;
	size_t passed;	 // how much of `held` has been sent on even so
	uint64_t unread; // how much of a body or a record is to pass next
	struct http_request request;
	struct text hello;
	size_t record_at; // in `held`
	bool is_retry;
	// The server's first bytes since the start, a request to switch, or a hello.
	uint8_t answer[TLS_RETRY_SIGNATURE];
	size_t answer_len;
};

struct site_check *site_check_new(const struct net_policy *policy, const struct endpoint *to)
{
	struct site_check *check = NEW(&kernel_account, struct site_check);
	if (check)
		*check = (struct site_check){ policy, *to, to->port, .held = { &kernel_account },
					      .hello = { &kernel_account } };
	return check;
}

void site_check_free(struct site_check *check)
{
	if (!check)
		return;
	text_free(&check->held);
	text_free(&check->hello);
	mem_free(check);
}

bool site_check_is_over(const struct site_check *check)
{
	return check->stage == OVER;
}

// With no name to go by, only a rule for the address would allow it.
static long deny_unnamed(const struct site_check *check, const char *what)
{
	char place[ENDPOINT_TEXT_SIZE];
	endpoint_to_text(&check->to, place);
	denial_log(place, "%s to %s", what, place);
	return -EACCES;
}

static long check_name(const struct site_check *check, const char *protocol, struct cursor host,
		       uint16_t port)
{
	char name[HOST_NAME_SIZE + 1] = "", remedy[REMEDY_SIZE], place[ENDPOINT_TEXT_SIZE];
	struct endpoint literal = { .port = port };
	size_t len = host.left;
	bool is_text = len < sizeof name && cur_bytes(&host, name, len) == 0 && strlen(name) == len;
	if (is_text && address_parse(name, literal.address)) {
		if (net_policy_allows_address(check->policy, &literal))
			return 0;
		endpoint_to_text(&literal, remedy);
	} else if (is_text && name_normalise(name)) {
		if (net_policy_allows_site(check->policy, name, port))
			return 0;
		(void)snprintf(remedy, sizeof remedy, "%s:%u", name, port);
	} else {
		return deny_unnamed(check, "a request for a malformed name");
	}
	endpoint_to_text(&check->to, place);
	denial_log(remedy, "%s for %s at %s", protocol, name, place);
	return -EACCES;
}

static struct cursor held_of(const struct site_check *check)
{
	return cursor_of(check->held.data, check->held.len);
}

static struct cursor answer_of(const struct site_check *check)
{
	return cursor_of(check->answer, check->answer_len);
}

static void pass_held(struct site_check *check, struct text *out)
{
	if (check->passed < check->held.len)
		text_append(out, check->held.data + check->passed, check->held.len - check->passed);
	check->passed = check->held.len;
}

static void release_held(struct site_check *check, struct text *out)
{
	pass_held(check, out);
	check->held.len = check->passed = check->record_at = 0;
}

static long hold(struct site_check *check, struct cursor *data, size_t len)
{
	struct cursor piece;
	TRY(cur_split(data, MIN(len, data->left), &piece));
	if (check->held.len + piece.left > SITE_HELD_MAX)
		return deny_unnamed(check, check->stage == HTTP ? "an HTTP line of over 64 KiB"
								: "a TLS hello of over 64 KiB");
	text_append(&check->held, piece.at, piece.left);
	return check->held.failed ? -ENOMEM : 0;
}

static long read_http_line(struct site_check *check, struct text *out)
{
	struct http_request *request = &check->request;
	struct http_news news;
	long result = http_read_line(request, held_of(check), &news);
	if (result < 0)
		return deny_unnamed(check, result == -ENOENT		? "HTTP without a host"
					   : result == -EPROTONOSUPPORT ? "HTTP/2 without TLS"
									: "irregular HTTP");
	if (news.host.at)
		TRY(check_name(check, "HTTP", news.host, request->target_port ?: check->port));
	if (news.is_dropped)
		check->held.len = 0;
	release_held(check, out);
	check->unread = news.body;
	if (request->stage == HTTP_SWITCHING) {
		check->stage = OPENING;
		check->port = request->is_connect ? request->target_port : check->port;
		check->answer_len = 0;
	}
	return 0;
}

static long step_http(struct site_check *check, struct cursor *data, struct text *out)
{
	const uint8_t *end = memchr(data->at, '\n', data->left);
	TRY(hold(check, data, end ? (size_t)(end - data->at) + 1 : data->left));
	return end ? read_http_line(check, out) : 0;
}

static bool is_blank(struct cursor line)
{
	for (uint8_t byte; cur_u8(&line, &byte) == 0;)
		if (!isspace(byte))
			return false;
	return true;
}

// Some servers end a line at a lone CR.
static long step_unknown(struct site_check *check, struct cursor *data, struct text *out)
{
	size_t len = 0, most = MIN(data->left, SITE_HELD_MAX - check->held.len);
	while (len < most && data->at[len] != '\r' && data->at[len] != '\n')
		len++;
	TRY(hold(check, data, len));
	bool is_full = check->held.len == SITE_HELD_MAX;
	if (!is_full && !data->left)
		return 0;
	if (http_resembles_request(&check->request, held_of(check))) {
		check->stage = HTTP;
		return 0;
	}
	if (is_full) {
		// The mark makes a request that ends this line an irregular one.
		char rest[2 + LINE_END_KEPT] = { '?', 0 };
		memcpy(rest + 2, check->held.data + SITE_HELD_MAX - LINE_END_KEPT, LINE_END_KEPT);
		release_held(check, out);
		text_append(&check->held, rest, sizeof rest);
		check->passed = check->held.len;
		return 0;
	}
	if (!is_blank(held_of(check)) && check->answer_len &&
	    !http_goes_on(&check->request, answer_of(check)))
		check->stage = OVER;
	TRY(hold(check, data, 1));
	release_held(check, out);
	return 0;
}

static long step_opening(struct site_check *check, struct cursor *data)
{
	bool may_be_tls = check->held.len ? data->at[0] <= 4 : data->at[0] == TLS_HANDSHAKE;
	if (may_be_tls)
		TRY(hold(check, data, 1));
	if (!may_be_tls || check->held.len == TLS_SIGNATURE)
		check->stage = tls_begins_record(held_of(check), TLS_HANDSHAKE) ? HELLO : UNKNOWN;
	return 0;
}

static long read_hello(struct site_check *check, struct text *out)
{
	struct cursor name;
	long result = tls_find_server_name(cursor_of(check->hello.data, check->hello.len), &name);
	if (result == -EAGAIN)
		return 0;
	if (result < 0)
		return deny_unnamed(check, result == -ENOENT ? "TLS without a server name"
							     : "irregular TLS");
	TRY(check_name(check, "TLS", name, check->port));
	release_held(check, out);
	text_free(&check->hello);
	check->stage = check->is_retry ? OVER : AFTER_HELLO;
	check->answer_len = 0;
	return 0;
}

// Early data may come between two hellos. A handshake record is either the second hello or
// encrypted, and only the server's answer tells which. No client sends one before it has that.
static long follow_hello(struct site_check *check, uint8_t type, uint16_t len, struct text *out)
{
	struct cursor answer = answer_of(check);
	bool is_answered =
		tls_begins_record(answer, TLS_ALERT) ||
		(tls_begins_record(answer, TLS_HANDSHAKE) && answer.left == TLS_RETRY_SIGNATURE);
	check->is_retry = tls_asks_for_retry(answer);
	if (is_answered && !check->is_retry) {
		check->stage = OVER;
	} else if (type == TLS_HANDSHAKE) {
		check->stage = HELLO;
		return is_answered ? 0 : deny_unnamed(check, "irregular TLS");
	}
	release_held(check, out);
	check->unread = len;
	return 0;
}

static long step_tls(struct site_check *check, struct cursor *data, struct text *out)
{
	struct cursor record = held_of(check);
	TRY(cur_skip(&record, check->record_at));
	uint8_t type;
	uint16_t len;
	if (tls_parse_record_header(record, &type, &len) < 0)
		return hold(check, data, TLS_RECORD_HEADER - record.left);
	if (check->stage == AFTER_HELLO)
		return follow_hello(check, type, len, out);
	if (type != TLS_HANDSHAKE || !len)
		return deny_unnamed(check, "irregular TLS");
	TRY(hold(check, data, TLS_RECORD_HEADER + len - record.left));
	if (check->held.len < check->record_at + TLS_RECORD_HEADER + len)
		return 0;
	text_append(&check->hello, check->held.data + check->held.len - len, len);
	check->record_at = check->held.len;
	return check->hello.failed ? -ENOMEM : read_hello(check, out);
}

long site_check_outward(struct site_check *check, struct cursor data, struct text *out)
{
	while (data.left) {
		if (check->unread || check->stage == OVER) {
			struct cursor piece;
			TRY(cur_split(&data, MIN(check->unread ?: data.left, data.left), &piece));
			check->unread -= MIN(check->unread, piece.left);
			text_append(out, piece.at, piece.left);
		} else if (check->stage == OPENING) {
			TRY(step_opening(check, &data));
		} else if (check->stage == UNKNOWN) {
			TRY(step_unknown(check, &data, out));
		} else if (check->stage == HTTP) {
			TRY(step_http(check, &data, out));
		} else {
			TRY(step_tls(check, &data, out));
		}
	}
	if (check->stage == OPENING || check->stage == UNKNOWN)
		pass_held(check, out);
	return 0;
}

// Some servers take the end of the stream for the end of a line, or of a head.
long site_check_end(struct site_check *check)
{
	bool is_cut = check->stage <= UNKNOWN
			      ? http_resembles_request(&check->request, held_of(check))
			      : check->held.len || check->request.stage == HTTP_HEADERS;
	return is_cut ? deny_unnamed(check, "an unfinished request") : 0;
}

long site_check_inward(struct site_check *check, struct cursor data)
{
	size_t len = MIN(data.left, sizeof check->answer - check->answer_len);
	TRY(cur_bytes(&data, check->answer + check->answer_len, len));
	check->answer_len += len;
	// The server has found a hello where we did not, and the guest must not get its answer.
	bool is_tls = tls_begins_record(answer_of(check), TLS_HANDSHAKE) ||
		      tls_begins_record(answer_of(check), TLS_ALERT);
	return is_tls && check->stage <= UNKNOWN ? deny_unnamed(check, "irregular TLS") : 0;
}

long site_check_datagram(const struct site_check *check, struct cursor data)
{
	return quic_may_begin(data, check->to.port) ? deny_unnamed(check, "QUIC") : 0;
}
