// The gofer: the only process that opens host paths. This is what the launcher calls.
#pragma once

#include <sys/types.h>

#include "base/filter.h"
#include "base/host.h"

enum { GOFER_EXPORTS_MAX = 1024 };

// A host file or directory, and what is mounted below it. The Sentry names it by its index.
struct gofer_export {
	// Symlinks in it are followed, once, for an engine and in a system directory. Else it has
	// none.
	const char *host_path;
	// Optional: where the guest sees it, absolute and normalised. With it, a read-only export
	// that covers part of a writable one covers it in the gofer too.
	const char *guest_path;
	bool writable;
	bool public_only;	// for one that is not writable: see gofer/secrets.h
	bool without_submounts; // as a bind that is not recursive
	bool is_slave;	  // for one that is writable: what the host mounts below it later appears
	bool is_submount; // the launcher found a mount there, through no symlink, and so must we
};

// For gofer/protected.h. The lists are of host paths without symlinks, then NULL; or NULL.
struct gofer_protection {
	bool of_git;
	const char *const *git_directories; // besides all that are named .git
	const char *const *homes;
};

enum host_sockets { HOST_SOCKETS_OPEN = 1, HOST_SOCKETS_CREATE = 2 };

struct gofer_config {
	const struct gofer_export *exports;
	size_t export_count;
	hostfd socket;	// the gofer's end from gofer_socket_pair
	hostfd log;	// log_configure's descriptor if that is not 2, else 0 or HOSTFD_NONE
	pid_t launcher; // the gofer's parent, which it does not outlive
	// Only for a launcher that is not root: who owns the launcher's files in the guest's eyes.
	// All other files then seem to be root's.
	uid_t guest_uid;
	gid_t guest_gid;
	// A container engine keeps its trees from other users, and may bind what it likes. For any
	// other caller, no file becomes set-id and the kernel's own filesystems are not served.
	bool serves_engine;
	unsigned host_sockets; // enum host_sockets: what the guest may do with those on its volumes
	struct net_policy *network; // see gofer/policy.h; NULL for no relay
	// Host paths without symlinks, then NULL; or NULL. Each is empty in every export that holds
	// it, or stays absent.
	char *const *hidden;
	// For the gofer that tells the sizes of the stubs, if the launcher is root: the other end
	// of gofer_offer_proc's socket. Else 0 or HOSTFD_NONE.
	hostfd proc_socket;
	struct gofer_protection protection;
	hostfd journal;	 // for base/journal.h, else 0 or HOSTFD_NONE
	hostfd steering; // for gofer/steering.h, else 0 or HOSTFD_NONE
	// A private directory for nameless files (fs/disk), without symlinks; or NULL.
	const char *disk_path;
	bool disk_is_kept; // it is the sandbox's alone, and also holds files that are named by
			   // number
};

// Only for a gofer in a network namespace that is its container's own and hears nothing from
// outside. The guest reaches the engine's resolver there, and the gofer listens there wherever
// the guest does.
struct net_policy *net_policy_of_container(void);

// By statfs's type. Its files are the host kernel's state and controls, and may be mapped to
// devices.
bool is_kernel_filesystem(uint32_t type);
bool is_mount_root(hostfd file);

// Both ends are close-on-exec. The Sentry's goes to gofer_client_new.
MUST_USE long gofer_socket_pair(hostfd *gofer_end, hostfd *sentry_end);

// Sends a /proc of the caller's pid namespace, or word that the host refuses to mount one.
MUST_USE long gofer_offer_proc(hostfd socket);

// Call it in a fresh fork of the launcher, with one thread and the launcher's ids and namespaces.
// It closes every descriptor but 2 and those of `config`, leaves the session, confines itself,
// and serves until the Sentry's end is closed. Nobody need wait for it: the Sentry's first request
// does. If it cannot start it logs why and exits with 125, and requests give -ENOTCONN.
_Noreturn void gofer_main(const struct gofer_config *config);

// The gofer's own allowlist, what is added to it if there is a relay, and what a container's adds.
extern const struct filter_rule gofer_rules[], relay_rules[], listen_rules[];
// What --host-uds adds.
extern const struct filter_rule unix_socket_rules[];
