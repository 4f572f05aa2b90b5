// What the runtime asks the Sentry to run: a container's view of files, and a process in it.
#pragma once

#include <linux/filter.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "base/abi.h"
#include "base/cred.h"
#include "base/cursor.h"
#include "base/text.h"
#include "sentry/machine.h"
#include "sentry/task/hints.h"

enum host_access {
	HOST_NONE,    // not a host path
	HOST_OVERLAY, // writes are kept from the host's file
	HOST_OWNED,   // the host seldom changes it, so it is cached
	HOST_SHARED,  // the host may change it at any time
};

// A type: a tmpfs whose root has the mode of the directory that it covers, if there is one.
#define TMPFS_WITH_COVERED_MODE "tmpfs-with-covered-mode"

// A type: one node, for a device of the sandbox's own.
#define DEVICE_NODE "device-node"
enum { TUN_DEVICE = 10 << 8 | 200, FUSE_DEVICE = 10 << 8 | 229 }; // as makedev gives them

struct device_spec {
	mode_t mode;
	uid_t uid; // ids are as the container's user namespace has them
	gid_t gid;
	dev_t number;
};

struct mount_spec {
	const char *destination; // absolute; missing parts are made
	unsigned flags;		 // mount(2)'s
	enum host_access host;
	uint32_t export;	    // of a host path: its index in the gofer
	bool writable;		    // and whether the gofer may change it
	const char *type, *options; // of any other filesystem
	const char *source;	    // for /proc/mounts; NULL for the filesystem's name
	bool is_on_disk;  // a tmpfs whose data goes to the container's disk, as an overlay's does
	bool copies_up;	  // it starts with a copy of what it covers
	bool is_unpacked; // the host path is a tree in the form of fs/index/format.h
	struct device_spec device;
};

struct layer_spec {
	const char *name; // for messages
	uint32_t export;  // of its unpacked tree
};

// A name that is made, with its parents, if the mounts do not have it.
struct name_spec {
	const char *path;
	const char *target; // for a symlink; NULL for a directory
	mode_t mode;
	uid_t uid;
	gid_t gid;
};

struct id_map_spec {
	struct id_extent *extents; // `global` is the id on the host
	size_t count;
};

// As net/link/relay.h has them.
enum relay_kind { RELAY_NONE, RELAY_ROUTED, RELAY_BESIDE_HOST, RELAY_EXPOSED, RELAY_ON_HOST };

// /dev is the one directory that is always the sandbox's own.
#define GIT_CONFIG_PATH "/dev/.gitconfig"

struct container_spec {
	struct mount_spec *mounts; // in order; the first is the root
	size_t mount_count;
	struct name_spec *names;
	size_t name_count;
	struct layer_spec *layers; // the last is on top
	size_t layer_count;
	char *decoys; // the index of a layer that lies below those, unless the length is 0
	size_t decoys_len;
	char **masked_paths, **read_only_paths; // each list ends with NULL, or is NULL
	char **sysctls;				// likewise: "net.core.somaxconn=4096"
	// CLONE_NEW flags of those that it shares with the container that the RPC socket was for.
	// If there was one, they share the network.
	unsigned shared_namespaces;
	struct id_map_spec uids, gids; // of a new user namespace; empty if it has none
	struct limits limits; // the one on memory also bounds what the Sentry keeps on its behalf
	bool has_disk;	      // its gofer has a directory for fs/disk
	bool disk_is_kept;    // then its overlays start as the last run left them
	uint64_t disk_limit;  // bytes; 0 for all that the host has, but a reserve
	const char *id;	      // for the audit log, or NULL
	int oom_score_adj;    // which its processes start with; only shown
	uint64_t dropped_capabilities; // which none of its processes starts with
	const char *host_name, *domain_name;
	enum relay_kind relay;
	const char *resolv_conf; // unless NULL, the text that covers /etc/resolv.conf
	const char *hosts;	 // likewise, /etc/hosts
	const char *git_config;	 // likewise, GIT_CONFIG_PATH
	struct hint *hints;
	size_t hint_count;
};

struct capability_sets {
	uint64_t effective, permitted, inheritable, bounding, ambient;
};

struct process_spec {
	const char *program; // NULL if it is argv[0]
	char **argv, **envp;
	const char *cwd;
	uid_t uid; // ids are as the container's user namespace has them
	gid_t gid;
	gid_t *groups;
	size_t group_count;
	struct capability_sets capabilities;
	struct rlimit limits[RLIM_NLIMITS];
	struct sock_filter *filter; // its seccomp filter, unless the length is 0
	size_t filter_len;
	mode_t umask;
	sigbits ignored_signals;
	bool no_new_privs;
	bool find_program_first; // so that a missing one fails the launch
	bool under_init;	 // as in struct launch
	uint32_t origin;	 // for `picket exec`, the id of sentry/task/origin.h; else 0
	int64_t timeout;	 // after which all of that origin are killed; or 0
};

// An Ethernet interface.
struct link_spec {
	int index;
	char name[IFNAMSIZ];
	uint8_t mac[ETH_ALEN];
	unsigned mtu;
	bool is_gone;
	char *changes; // netlink messages that add or delete its addresses, routes and neighbours
	size_t changes_len;
};

// Specs travel between two builds of picket only if they agree on this.
enum { SPEC_VERSION = 4 };

// A spec as bytes: `text` holds them, and also the strings of a spec that was decoded.
struct spec_bytes {
	struct text text;
	bool decoding;
	struct cursor rest;
	void *arrays[12];
	size_t array_count;
};
void spec_bytes_free(struct spec_bytes *bytes);
#define SPEC_BYTES(name) \
	CLEANUP(spec_bytes_free) struct spec_bytes name = { .text.account = &kernel_account }

// Each writes the spec into `bytes` if that is empty, and otherwise reads the spec from it.
MUST_USE long container_spec_code(struct spec_bytes *bytes, struct container_spec *spec);
MUST_USE long process_spec_code(struct spec_bytes *bytes, struct process_spec *spec);
MUST_USE long limits_code(struct spec_bytes *bytes, struct limits *limits);
MUST_USE long link_spec_code(struct spec_bytes *bytes, struct link_spec *spec);
