// The flags that every command takes, before or after its name.
#pragma once

#include <getopt.h>
#include <sys/types.h>

#include "platform/start.h"

struct settings {
	enum platform_kind platform;
	bool platform_chosen; // so there is no falling back
	bool no_fast_path, strace, debug;
	bool no_raw_sockets, no_set_id;
	const char *strace_filter;   // NULL for every syscall
	const char *command;	     // NULL while the flags before it are read
	const char *file_being_read; // NULL for the command line
	unsigned closed_stdio; // a bit for each of descriptors 0 to 2 that the caller had closed

	// For the OCI commands.
	bool serves_engine;				// the command is one of them
	const char *root, *log, *debug_log, *audit_log; // NULL if not given
	bool log_json, systemd_cgroup, no_cgroups, rootless;
	bool no_network; // its interfaces are not handed over
	bool allows_host_network;
	unsigned host_sockets;	  // enum host_sockets
	const char *egress;	  // rules as for --allow-net, or NULL for no limit
	const char *pod_flags;	  // those that annotations may set, with commas; or NULL
	bool overlay;		  // what is written to a container's root is dropped
	uint64_t overlay_size;	  // the most of that, in bytes, or 0
	const char *overlay_disk; // where that is held: a directory, "" for the usual one, NULL for
				  // memory

	// What the command line, and not the file, said of those, for `do` to check. Or NULL.
	const char *network, *container_flag;
};

extern struct settings settings;

// A command's own flags are numbered from here, unless they have a letter.
enum { FLAG_OWN = 512 };

// Like getopt_long, but applies the common flags itself, and exits with a message on a bad flag.
// `own` ends with a zeroed entry. Stops at the first operand unless `permute`.
int settings_next_flag(int argc, char **argv, const struct option *own, bool permute);
// Applies the flags in the configuration file, if there is one, and rewinds getopt.
void settings_read_file(void);
// Applies one flag, as if it stood in a file called `source`.
void settings_apply(const char *source, const char *name, const char *value);
// Falls back to ptrace, with a line that says why, if the host cannot run systrap.
MUST_USE long settings_resolve_platform(void);

// Logs a mistake on the command line, and exits.
PRINTF(1, 2) _Noreturn void usage_error(const char *format, ...);
