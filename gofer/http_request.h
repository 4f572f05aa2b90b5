// As much of HTTP/1 (RFC 9112) as the relay needs to find each request in a stream, and its host.
// What servers read in more than one way is refused.
#pragma once

#include "base/cursor.h"

enum http_stage {
	HTTP_REQUEST_LINE,
	HTTP_HEADERS,
	HTTP_CHUNK_SIZE,
	HTTP_CHUNK_END,
	HTTP_TRAILERS,
	HTTP_SWITCHING, // after an Upgrade or a CONNECT: another protocol may follow
};

// Zeroed, it awaits a request.
struct http_request {
	enum http_stage stage;
	bool is_old, is_connect, upgrades, is_chunked, has_length, has_host;
	bool has_predecessor; // it is not the first request of its connection
	bool has_other_lines; // lines that are neither blank nor HTTP have been sent
	bool may_have_begun;  // a lax server could have taken one of those for a request line
	uint16_t target_port; // if the target names a site
	uint64_t length;
};

// What the caller must do about one line.
struct http_line {
	struct cursor host; // without a port or brackets; `at` is NULL unless the line names one
	uint64_t body;	    // how many bytes come before the next line
	bool is_dropped;    // the line must not be sent on
};

// Whether any server, however lax, might take `line` for the start of a request.
bool http_resembles_request(struct http_request *request, struct cursor line);
// Takes a line with its ending. Gives -ENOENT at the end of a head that has named no host,
// -EPROTONOSUPPORT for HTTP/2, and -EINVAL for anything irregular.
MUST_USE long http_read_line(struct http_request *request, struct cursor line,
			     struct http_line *out);
// Whether a server's first bytes are those of an HTTP response.
bool http_begins_response(struct cursor answer);
// Whether the server is known to speak another protocol. `answer` is what it has sent since the
// start of the connection, or since `request` if that is switching.
bool http_is_ruled_out(const struct http_request *request, struct cursor answer);
