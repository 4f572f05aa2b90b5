// As much of TLS (RFC 8446, RFC 6066) as the relay needs to see which server a client asks for.
#pragma once

#include "base/cursor.h"

enum { TLS_ALERT = 21, TLS_HANDSHAKE = 22 }; // types of record
enum { TLS_SIGNATURE = 3, TLS_RECORD_HEADER = 5 };
enum { TLS_RETRY_SIGNATURE = 43 }; // a ServerHello's record, up to the end of its random

// By the first TLS_SIGNATURE bytes.
bool tls_begins_record(struct cursor data, uint8_t type);
MUST_USE long tls_parse_record_header(struct cursor header, uint8_t *type, uint16_t *len);
// `message` is a ClientHello with its header, and nothing after it. Gives -EAGAIN for only the
// start of one, and -ENOENT if it has no server name.
MUST_USE long tls_find_server_name(struct cursor message, struct cursor *out);
// Whether a server's first TLS_RETRY_SIGNATURE bytes are those of a HelloRetryRequest.
bool tls_asks_for_retry(struct cursor answer);
// Whether a datagram may open a QUIC connection (RFC 9000), whose hello we cannot read.
bool quic_may_begin(struct cursor datagram, uint16_t port);
