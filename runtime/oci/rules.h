// The guest's packets go through a packet socket, and so past the netfilter rules and the routing
// rules of the host's network namespace. This finds those that the Sentry cannot
// apply in its stead.
#pragma once

#include <sys/types.h>

#include "base/text.h"

struct rules_finding {
	char name[640];	      // of the first, or empty
	bool is_taken_over;   // by a sandbox; if not, no guest's packet gets there
	bool has_more_tables; // a routing rule names one besides local, main and default
};

// Keeps the first that it is told of, and fails.
PRINTF(2, 3) long rules_found(struct rules_finding *finding, const char *format, ...);

// Whether the Sentry is to have a table's routes. `table` is as in a header, where RT_TABLE_COMPAT
// stands for all the high ones.
bool rules_use_table(const struct rules_finding *finding, uint8_t table);

// Each looks at the caller's namespace, and goes on working once the caller has lost its /proc.
// Rules that cannot be read count as a finding.
void rules_find(struct rules_finding *out, struct text *nftables); // as from nftables_read
bool rules_have_legacy(void);

// Logs the finding and fails, if there is one.
MUST_USE long rules_refuse(const struct rules_finding *finding);
// The same for the namespace of a running stand-in, if a sandbox has taken that over.
MUST_USE long rules_refuse_beside(pid_t stand_in);
