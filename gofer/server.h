// What the parts of a running gofer share.
#pragma once

#include "base/gofer_protocol.h"
#include "gofer/gofer.h"

// Newer than our headers.
enum { HOST_CACHESTAT = 451, HOST_LISTXATTRAT = 465 };
#define HOST_PAGEMAP_SCAN 0xc0606610

// Fixed before the first request.
struct server {
	const struct gofer_export *exports;
	const hostfd *roots;
	size_t export_count;
	bool rootless, serves_engine;
	bool has_hosts_proc; // PROC_OF_STUBS has the host's pids, not the sandbox's
	unsigned host_sockets;
	uid_t guest_uid;
	gid_t guest_gid;
	struct gofer_protection protection;
	uint64_t memfd_dev;
	hostfd disk; // the directory of disk.c, or 0
	bool disk_is_kept;
};
extern struct server server;

struct exchange {
	struct gofer_request request;
	struct writer reply;
	hostfd reply_fd;
	struct gofer_spares reply_spares;
};

// One for each enum gofer_op. The result is the reply's; the rest is sent only on success.
typedef long serve_function(struct exchange *x);
serve_function serve_walk, serve_walk_each, serve_open, serve_list;
serve_function serve_statfs, serve_sync, serve_syncfs;
serve_function serve_create, serve_link, serve_remove, serve_rename, serve_setattr;
serve_function serve_xattr_get, serve_xattr_set, serve_xattr_list, serve_xattr_remove;
serve_function serve_notifier, serve_watch, serve_unwatch, serve_reports;
serve_function serve_locate;
serve_function serve_reopen_memfd, serve_resident;
serve_function serve_flock, serve_connect, serve_listen;
serve_function serve_cached, serve_cachestat, serve_next_page;
serve_function serve_relay, serve_host_listeners, serve_disk;

// For GOFER_LIST_FOLLOW, of a directory that is not secret. Gives the watch.
struct target;
MUST_USE long notify_follow(struct exchange *x, const struct target *directory);
// A new inotify instance, unless the user has few left.
MUST_USE long notify_spare_instance(void);
// Keeps this thread on the CPU from which its requests come.
void affinity_follow(unsigned cpu);
// For a request that has succeeded. `writes` is whether its kind needs a writable export.
void note_change(const struct gofer_request *request, bool writes);

// Starts a thread that serves a new channel, and gives the Sentry's end.
MUST_USE long channel_start(hostfd *out);
