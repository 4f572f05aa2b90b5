// What `picket do` does about writes that no --keep saves: it says that they were dropped, or saves
// them if they may be the only copy of files that the guest removed from the host.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/do/layers.h"
#include "runtime/do/options.h"

struct dropped {
	const char *directory; // the working directory
	long count;	       // of the changes below it
	long copies;	       // temporary files that a layer takes; see sentry/layer/copies.h
	bool needs_saving;
};

// Asks the Sentry, once the guest has ended. `host_cwd` is the caller's working directory.
MUST_USE long dropped_count(struct stand_in *stand_in, const struct do_options *options,
			    const char *host_cwd, struct dropped *out);
// Makes a layer in the user's state directory, or failing that in /var/tmp. Logs a failure.
MUST_USE long dropped_layer_begin(struct new_layer *out);
// `layer` is where they were saved, or NULL.
void dropped_announce(const struct dropped *dropped, const char *layer,
		      const struct do_options *options);
