// What the command line of `picket do` or `picket up` asks for.
#pragma once

#include "gofer/policy.h"
#include "runtime/do/caps.h"
#include "runtime/do/view.h"
#include "runtime/flags/quantity.h"
#include "runtime/image/pull.h"

// It lasts as long as the process. A string is NULL if its flag was not given.
struct do_options {
	struct process_spec process; // with what a child of the caller would inherit
	struct view view;
	struct net_policy network;
	struct caps caps;
	const char *cwd, *user, *name, *keep, *report;
	const char *disk_parent, *state, *from;
	bool resumes;	     // the snapshot's own command
	uint64_t disk_limit; // bytes, or 0
	const char *image_name;
	char *entrypoint;
	struct image image;
	char **variables;  // the values of --env, then NULL
	char **flag_files; // the real paths of --flags, then NULL
	char **layers;
	size_t layer_count;
	bool profile, quiet, review;

	// For `fork` and `rollback`.
	const char *caller_cwd;
	char **lasting_flags, **network_flags; // as words; `update` replaces the second
	char **guarded;			       // another sandbox's outputs; may be NULL
	bool is_trial;			       // it ends once its snapshot is loaded
	bool is_discarded;

	// For `up`, whose `process` has an empty argv.
	bool is_up, prints_json;
	char **first_command; // may be empty
	int64_t idle_timeout; // or 0
	hostfd owner;	      // or HOSTFD_NONE
};

// `options` is zeroed, but for `is_up` and what an heir is given. Logs the cause of a failure.
MUST_USE long do_options_read(struct do_options *options, int argc, char **argv);
// Those that a child of the caller would inherit as ignored.
sigbits ignored_signals(void);
extern const struct quantity memory_quantity, cpus_quantity, pids_quantity, timeout_quantity;
// Whether commands may come later. A snapshot's copy counts, so that it has the same mounts.
static inline bool do_options_take_commands(const struct do_options *options)
{
	return options->name || options->from;
}

// Its value in the guest's environment, or NULL.
const char *do_options_variable(const struct do_options *options, const char *name);
