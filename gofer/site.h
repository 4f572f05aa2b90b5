// One address may serve many sites, so a flow that only a name admits is read for the site that it
// asks for: the server name of TLS, and the host of each HTTP/1 request.
//
// Trust: the guest, or a fallen Sentry, writes every byte and chooses where the pieces end. The
//        server is believed only about which protocol it speaks.
#pragma once

#include "base/cursor.h"
#include "base/text.h"
#include "gofer/policy.h"

// The longest line of HTTP, and the longest ClientHello with its records' headers.
enum { SITE_HELD_MAX = 65536 };
// What all checks together may allocate for those, since no limit of the guest's covers the gofer.
enum { SITE_HELD_TOTAL = 16 << 20 };

struct site_check;

struct site_check *site_check_new(const struct net_policy *policy, const struct endpoint *to);
void site_check_free(struct site_check *check);

// Each function below logs a denial and gives -EACCES if the flow must be reset, or gives
// -ENOMEM.

// Takes any piece of the guest's stream. On success, `out` has gained what may be sent on.
MUST_USE long site_check_outward(struct site_check *check, struct cursor data, struct text *out);
// The guest's stream has ended.
MUST_USE long site_check_end(struct site_check *check);
// Takes any piece of the server's stream.
MUST_USE long site_check_inward(struct site_check *check, struct cursor data);
MUST_USE long site_check_datagram(const struct site_check *check, struct cursor data);

// Nothing more of this stream can be read, so the check may be freed.
bool site_check_is_over(const struct site_check *check);
