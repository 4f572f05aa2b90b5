// What the runtime asks the Sentry to run: a container's view of files, and a process in it.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "base/abi.h"

enum host_access {
	HOST_NONE,    // not a host path
	HOST_OVERLAY, // writes are kept in the Sentry
	HOST_OWNED,   // the host leaves it alone, so it may be cached
	HOST_SHARED,  // the host may change it at any time
};

struct mount_spec {
	const char *destination; // absolute; missing parts are made
	unsigned flags;		 // mount(2)'s
	enum host_access host;
	uint32_t export;	    // of a host path: its index in the gofer
	bool writable;		    // and whether the gofer may change it
	const char *type, *options; // of any other filesystem
};

// A name that is made, with its parents, if the mounts do not have it.
struct name_spec {
	const char *path;
	const char *target; // for a symlink; NULL for a directory
	mode_t mode;
	uid_t uid;
	gid_t gid;
};

struct container_spec {
	const struct mount_spec *mounts; // in order; the first is the root
	size_t mount_count;
	const struct name_spec *names;
	size_t name_count;
	const char *host_name;
};

struct capability_sets {
	uint64_t effective, permitted, inheritable, bounding, ambient;
};

struct process_spec {
	char **argv, **envp;
	const char *cwd;
	uid_t uid;
	gid_t gid;
	const gid_t *groups;
	size_t group_count;
	struct capability_sets capabilities;
	struct rlimit limits[RLIM_NLIMITS];
	mode_t umask;
	sigbits ignored_signals;
	bool no_new_privs;
	bool under_init; // as in struct launch
};
