// A sandbox's host processes, and the requests that give them work.
#pragma once

#include "gofer/gofer.h"
#include "runtime/cgroup/oom.h"
#include "runtime/core/clocks.h"
#include "sentry/boot/rpc.h"
#include "sentry/boot/spec.h"

// The caller's children. A pid is 0 if there is none, or once it has been reaped.
struct sandbox {
	pid_t gofer, sentry;
	hostfd rpc;
	hostfd stub_files; // see stub_files.h; 0 for one who did not start the Sentry
	hostfd proc;	   // the host's, for that: a container's launcher leaves the host's root
	bool is_steered;   // then sandbox_create makes `steering`, for gofer/steering.h
	hostfd steering;
	hostfd proc_socket; // from the Sentry's start to its first gofer's, for root; else 0
	bool has_relay;	 // then the gofer ends by itself, once it has passed on what the guest sent
	bool was_killed; // then the relay does not wait long for its peers
	pid_t fork_server;	     // as the Sentry tells it, in its pid namespace; or 0
	bool quiet;		     // about SIGKILL, which is how engines end a container
	const struct cgroup *cgroup; // optional: one for the Sentry and its stubs alone
	const char *scope;    // the unit that holds it, if systemd must move the Sentry there
	struct limits limits; // what the guest is to see
	struct oom_scores oom_scores; // the caller has the helpers' already
	struct sandbox_clocks clocks;
	unsigned closed_stdio; // a bit for each of descriptors 0 to 2 that the guest is to lack
};

// None of these waits for the other process, so that all three work side by side. Each logs the
// cause of a failure that it can see.

// The Sentry logs to the caller's stderr, or with `relay_log` down the RPC socket.
MUST_USE long sandbox_start_sentry(struct sandbox *sandbox, bool relay_log);
// Starts a gofer, and asks for a container on it, with the sandbox's limits. `gofer` needs no
// socket or launcher.
MUST_USE long sandbox_create(struct sandbox *sandbox, struct gofer_config gofer,
			     struct container_spec *container);
// Asks for a process on the caller's descriptors 0 to 2, which waits for RPC_START.
MUST_USE long sandbox_launch(struct sandbox *sandbox, struct process_spec *process);
// Tells the guest of changes to its cgroup: 0 keeps a limit, and -1 lifts it.
MUST_USE long sandbox_change_limits(struct sandbox *sandbox, struct limits changes);
// Borrows the packet socket, which only a new interface has.
MUST_USE long sandbox_change_link(struct sandbox *sandbox, struct link_spec *link, hostfd packets);

// Reaps those that have ended. False if the sandbox has broken, in which case the cause is logged.
bool sandbox_check(struct sandbox *sandbox, bool wait_for_sentry);
// For a gofer that the Sentry cannot reach: waits for its end, and logs the cause.
void sandbox_explain_lost_gofer(struct sandbox *sandbox);
// Kills whatever is left, and waits until it has gone.
void sandbox_end(struct sandbox *sandbox);
// How long a Sentry has to report the end of a guest that was killed, before it is killed too.
int sandbox_grace_milliseconds(bool has_relay);
