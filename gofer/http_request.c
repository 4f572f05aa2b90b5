#include "gofer/http_request.h"

#include <ctype.h>
#include <strings.h>

enum { NUMBER_DIGITS_MAX = 16, HTTP_PORT = 80, HTTPS_PORT = 443 };

static int is_token(int byte)
{
	return isalnum(byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static int is_in_authority(int byte)
{
	return byte != '/' && byte != '?';
}

static int is_in_name(int byte)
{
	return byte != ':';
}

static int is_in_address(int byte)
{
	return isxdigit(byte) || byte == ':' || byte == '.';
}

static int is_in_target(int byte)
{
	return byte > ' ';
}

static int is_in_line(int byte)
{
	return byte == '\t' || !iscntrl(byte);
}

static int is_not_graph(int byte)
{
	return !isgraph(byte);
}

static struct cursor take_while(struct cursor *c, int (*belongs)(int))
{
	struct cursor taken = cursor_of(c->at, 0);
	while (taken.left < c->left && belongs(c->at[taken.left]))
		taken.left++;
	IGNORE(cur_skip(c, taken.left));
	return taken;
}

// In any letter case.
static bool take_text(struct cursor *c, const char *text)
{
	size_t len = strlen(text);
	return len <= c->left && strncasecmp((const char *)c->at, text, len) == 0 &&
	       cur_skip(c, len) == 0;
}

static bool starts_with(struct cursor c, const char *text)
{
	return take_text(&c, text);
}

static bool equals(struct cursor c, const char *text)
{
	return take_text(&c, text) && !c.left;
}

static bool contains(struct cursor c, const char *text)
{
	while (!take_text(&c, text))
		if (cur_skip(&c, 1) < 0)
			return false;
	return true;
}

static long take_number(struct cursor *c, unsigned base, uint64_t *out)
{
	struct cursor digits = take_while(c, base == 16 ? isxdigit : isdigit);
	if (!digits.left || digits.left > NUMBER_DIGITS_MAX)
		return -EINVAL;
	*out = 0;
	for (uint8_t digit; cur_u8(&digits, &digit) == 0;)
		*out = *out * base +
		       (unsigned)(isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
	return *out >> 60 ? -EINVAL : 0;
}

bool http_resembles_request(struct http_request *request, struct cursor line)
{
	struct cursor words[2] = { 0 }, last = { 0 };
	size_t count = 0;
	for (; take_while(&line, is_not_graph), line.left; count++) {
		last = take_while(&line, isgraph);
		if (count < ARRAY_SIZE(words))
			words[count] = last;
	}
	// The version may stand alone, since some servers take a CR for a space (RFC 9112, section
	// 3).
	if (starts_with(last, "HTTP/") ||
	    (request->may_have_begun && starts_with(words[0], "Host:")))
		return true;
	// HTTP/0.9 has no version. Redis and memcached have a GET too, but of a key.
	bool is_first = !request->has_other_lines;
	bool is_get = words[0].left == 3 && memcmp(words[0].at, "GET", 3) == 0;
	bool has_target = starts_with(words[1], "/") || contains(words[1], "://");
	if ((is_get && has_target) ||
	    (is_first && (starts_with(words[1], "http://") || starts_with(words[1], "https://"))))
		return true;
	// Node takes any method without a version, or with that of RTSP. So do other protocols,
	// which only the lack of a Host line tells apart.
	request->may_have_begun |=
		has_target || equals(words[1], "*") || (is_get && (count > 1 || is_first));
	return false;
}

// Leaves *port alone if there is none.
static long parse_authority(struct cursor c, struct cursor *host, uint16_t *port)
{
	bool has_brackets = take_text(&c, "[");
	*host = take_while(&c, has_brackets ? is_in_address : is_in_name);
	if (has_brackets && (!take_text(&c, "]") || !contains(*host, ":")))
		return -EINVAL;
	if (take_text(&c, ":") && c.left) {
		uint64_t number;
		TRY(take_number(&c, 10, &number));
		if (!number || number > UINT16_MAX)
			return -EINVAL;
		*port = (uint16_t)number;
	}
	return cur_end(&c);
}

static long read_target(struct http_request *request, struct cursor target, struct http_line *out)
{
	if (request->is_connect) {
		TRY(parse_authority(target, &out->host, &request->target_port));
		return request->target_port ? 0 : -EINVAL;
	}
	if (equals(target, "*") || take_text(&target, "/"))
		return 0;
	if (take_text(&target, "http://") || take_text(&target, "ws://"))
		request->target_port = HTTP_PORT;
	else if (take_text(&target, "https://") || take_text(&target, "wss://"))
		request->target_port = HTTPS_PORT;
	else
		return -EINVAL;
	return parse_authority(take_while(&target, is_in_authority), &out->host,
			       &request->target_port);
}

// True of every request whose head has been accepted.
static bool names_a_site(const struct http_request *request)
{
	return request->has_host || request->target_port;
}

static long read_request_line(struct http_request *request, struct cursor line,
			      struct http_line *out)
{
	if (equals(line, "PRI * HTTP/2.0"))
		return -EPROTONOSUPPORT;
	struct cursor method = take_while(&line, is_token);
	if (!method.left || !take_text(&line, " "))
		return -EINVAL;
	struct cursor target = take_while(&line, is_in_target);
	*request = (struct http_request){ HTTP_HEADERS, .is_old = equals(line, " HTTP/1.0"),
					  .is_connect = equals(method, "CONNECT"),
					  .has_predecessor = names_a_site(request) };
	if (!request->is_old && !equals(line, " HTTP/1.1"))
		return -EINVAL;
	return read_target(request, target, out);
}

static long read_field(struct http_request *request, struct cursor line, struct http_line *out)
{
	struct cursor name = take_while(&line, is_token);
	if (!name.left || !take_text(&line, ":"))
		return -EINVAL;
	take_while(&line, isblank);
	while (line.left && isblank(line.at[line.left - 1]))
		line.left--;
	bool is_framed = request->has_length || request->is_chunked;
	if (equals(name, "Host")) {
		if (request->has_host)
			return -EINVAL;
		request->has_host = true;
		return parse_authority(line, &out->host, &(uint16_t){ 0 });
	}
	if (equals(name, "Content-Length")) {
		request->has_length = true;
		TRY(take_number(&line, 10, &request->length));
		return is_framed || line.left || (request->is_connect && request->length) ? -EINVAL
											  : 0;
	}
	if (equals(name, "Transfer-Encoding")) {
		request->is_chunked = equals(line, "chunked");
		return is_framed || !request->is_chunked || request->is_old || request->is_connect
			       ? -EINVAL
			       : 0;
	}
	if (equals(name, "Upgrade")) {
		// We cannot read HTTP/2. Without the offer, both ends go on in HTTP/1.
		out->is_dropped = contains(line, "h2") || contains(line, "HTTP/");
		request->upgrades |= !out->is_dropped;
	}
	return 0;
}

static void end_request(struct http_request *request)
{
	request->stage =
		request->upgrades || request->is_connect ? HTTP_SWITCHING : HTTP_REQUEST_LINE;
}

static long end_head(struct http_request *request, struct http_line *out)
{
	out->body = request->length;
	if (request->is_chunked)
		request->stage = HTTP_CHUNK_SIZE;
	else
		end_request(request);
	return names_a_site(request) ? 0 : -ENOENT;
}

static long read_chunk_size(struct http_request *request, struct cursor line, struct http_line *out)
{
	TRY(take_number(&line, 16, &out->body));
	request->stage = out->body ? HTTP_CHUNK_END : HTTP_TRAILERS;
	// Quotes are refused, since some servers let a quoted extension run past the end of the
	// line.
	return !line.left || (take_text(&line, ";") && !contains(line, "\"")) ? 0 : -EINVAL;
}

long http_read_line(struct http_request *request, struct cursor line, struct http_line *out)
{
	*out = (struct http_line){ 0 };
	struct cursor text = take_while(&line, is_in_line);
	if (!equals(line, "\r\n"))
		return -EINVAL;
	switch (request->stage) {
	case HTTP_REQUEST_LINE:
	case HTTP_SWITCHING:
		return text.left ? read_request_line(request, text, out) : 0;
	case HTTP_HEADERS:
		return text.left ? read_field(request, text, out) : end_head(request, out);
	case HTTP_CHUNK_SIZE:
		return read_chunk_size(request, text, out);
	case HTTP_CHUNK_END:
		request->stage = HTTP_CHUNK_SIZE;
		return cur_end(&text);
	case HTTP_TRAILERS:
		if (text.left)
			return read_field(request, text, out);
		end_request(request);
	}
	return 0;
}

bool http_begins_response(struct cursor answer)
{
	return starts_with(answer, "HTTP/");
}

// We do not parse responses, so only the first can be matched with its request. An accepted CONNECT
// says nothing of the server at the other end of the tunnel.
bool http_is_ruled_out(const struct http_request *request, struct cursor answer)
{
	if (request->stage != HTTP_SWITCHING)
		return strncasecmp((const char *)answer.at, "HTTP/",
				   MIN(answer.left, strlen("HTTP/")));
	return !request->is_connect && !request->has_predecessor &&
	       (starts_with(answer, "HTTP/1.1 101") || starts_with(answer, "HTTP/1.0 101"));
}
