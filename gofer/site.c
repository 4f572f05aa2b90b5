// The guest's first bytes choose one of three ways to read its stream.
//
// HTTP:    each line is held back until it is whole and checked. Bodies pass by their length. This
//          lasts as long as the connection, since every request may name another site.
// TLS:     the ClientHello is held back until it is whole and checked. The check ends with the
//          server's answer, unless that asks for a second hello.
// Unknown: bytes pass at once, since we cannot know where a message ends. A lax server may still
//          find a request or a hello in them. So the flow is reset at a line that resembles a
//          request, and at an answer in HTTP or TLS. The check ends once the server has answered in
//          another protocol. Such a stream never becomes HTTP or TLS: what looks like a good
//          request could be padding inside a hello for another site.
//
// After an Upgrade or a CONNECT, the next bytes choose again.
#include "gofer/site.h"

#include <ctype.h>
#include <stdio.h>

#include "base/log.h"
#include "gofer/denial.h"
#include "gofer/http_request.h"
#include "gofer/tls_hello.h"

enum { LINE_END_KEPT = 16 };	   // of a line too long to keep: enough for its version
enum { IDLE_CAPACITY_MAX = 1024 }; // so that idle flows never use up SITE_HELD_TOTAL
#define HEAD_END "\n\r\n"
enum { HEAD_END_SIZE = sizeof HEAD_END - 1 };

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
	uint8_t recent[HEAD_END_SIZE + TLS_SIGNATURE]; // its latest, after a request to switch
};

static struct account held_account = { .limit = SITE_HELD_TOTAL };

struct site_check *site_check_new(const struct net_policy *policy, const struct endpoint *to)
{
	struct site_check *check = NEW(&kernel_account, struct site_check);
	if (check)
		*check = (struct site_check){ policy, *to, to->port, .held = { &held_account },
					      .hello = { &held_account } };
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
	if (check->held.capacity > IDLE_CAPACITY_MAX)
		text_free(&check->held);
}

static long append_within_total(struct text *text, const void *data, size_t len)
{
	static bool has_said;
	text_append(text, data, len);
	if (text->failed && !has_said)
		log_warning("reset a connection, because unfinished HTTP lines and TLS hellos fill "
			    "%d MiB",
			    SITE_HELD_TOTAL >> 20);
	has_said |= text->failed;
	return text->failed ? -ENOMEM : 0;
}

static long hold(struct site_check *check, struct cursor *data, size_t len)
{
	struct cursor piece;
	TRY(cur_split(data, MIN(len, data->left), &piece));
	if (check->held.len + piece.left > SITE_HELD_MAX)
		return deny_unnamed(check, check->stage == HTTP ? "an HTTP line of over 64 KiB"
								: "a TLS hello of over 64 KiB");
	return append_within_total(&check->held, piece.at, piece.left);
}

static long read_http_line(struct site_check *check, struct text *out)
{
	struct http_request *request = &check->request;
	struct http_line line;
	long result = http_read_line(request, held_of(check), &line);
	if (result < 0)
		return deny_unnamed(check, result == -ENOENT		? "HTTP without a host"
					   : result == -EPROTONOSUPPORT ? "HTTP/2 without TLS"
									: "irregular HTTP");
	if (line.host.at)
		TRY(check_name(check, "HTTP", line.host, request->target_port ?: check->port));
	if (line.is_dropped)
		check->held.len = 0;
	release_held(check, out);
	check->unread = line.body;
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

// One byte of a TLS record is not yet another protocol.
static bool server_speaks_another_protocol(const struct site_check *check)
{
	bool may_be_tls = check->answer_len < TLS_SIGNATURE &&
			  (check->answer[0] == TLS_HANDSHAKE || check->answer[0] == TLS_ALERT);
	return !may_be_tls && http_is_ruled_out(&check->request, answer_of(check));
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
		return check->request.has_other_lines ? deny_unnamed(check, "irregular HTTP") : 0;
	}
	bool has_text = !is_blank(held_of(check));
	check->request.has_other_lines |= has_text;
	if (is_full) {
		// Keep the line's end, where a version would be. The '?' stands for the part that
		// has gone, so that the rest cannot pass for a whole request line.
		char rest[2 + LINE_END_KEPT] = { '?', 0 };
		memcpy(rest + 2, check->held.data + SITE_HELD_MAX - LINE_END_KEPT, LINE_END_KEPT);
		release_held(check, out);
		TRY(append_within_total(&check->held, rest, sizeof rest));
		check->passed = check->held.len;
		return 0;
	}
	if (has_text && server_speaks_another_protocol(check))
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
	TRY(append_within_total(&check->hello, check->held.data + check->held.len - len, len));
	check->record_at = check->held.len;
	return read_hello(check, out);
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

static bool begins_tls_answer(struct cursor data)
{
	return tls_begins_record(data, TLS_HANDSHAKE) || tls_begins_record(data, TLS_ALERT);
}

// What comes through a tunnel starts after the head of a response. Earlier responses may still be
// arriving, so we look after every empty line.
static bool has_tls_after_a_head(struct site_check *check, struct cursor data)
{
	uint8_t *recent = check->recent;
	for (uint8_t byte; cur_u8(&data, &byte) == 0;) {
		memmove(recent, recent + 1, sizeof check->recent - 1);
		recent[sizeof check->recent - 1] = byte;
		if (memcmp(recent, HEAD_END, HEAD_END_SIZE) == 0 &&
		    begins_tls_answer(cursor_of(recent + HEAD_END_SIZE, TLS_SIGNATURE)))
			return true;
	}
	return false;
}

long site_check_inward(struct site_check *check, struct cursor data)
{
	struct cursor start = data;
	size_t len = MIN(data.left, sizeof check->answer - check->answer_len);
	TRY(cur_bytes(&start, check->answer + check->answer_len, len));
	check->answer_len += len;
	if (check->stage > UNKNOWN)
		return 0;
	// If the server has found a hello or a request that we did not, the guest gets no answer.
	bool is_switching = check->request.stage == HTTP_SWITCHING;
	if (begins_tls_answer(answer_of(check)) ||
	    (is_switching && has_tls_after_a_head(check, data)))
		return deny_unnamed(check, "irregular TLS");
	if (!is_switching && check->request.has_other_lines &&
	    http_begins_response(answer_of(check)))
		return deny_unnamed(check, "irregular HTTP");
	return 0;
}

long site_check_datagram(const struct site_check *check, struct cursor data)
{
	return quic_may_begin(data, check->to.port) ? deny_unnamed(check, "QUIC") : 0;
}
