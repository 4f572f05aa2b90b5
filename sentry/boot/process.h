// A process that the runtime launches, and the RPC socket on which its stand-in hears of it.
//
// A container ends with the first such process. That of `picket up` is an idle pid 1, which only
// the runtime can end. Each `picket exec` there gives its process an origin. If it is killed from
// outside, by its timeout or for losing its stand-in, all of that origin go with it. If it ends by
// itself, they stay.
#pragma once

#include "base/timer.h"
#include "sentry/boot/container.h"
#include "sentry/boot/rpc.h"
#include "sentry/lifecycle/launch.h"

struct launched {
	struct ref ref; // the process holds one until it exits
	struct container *container;
	struct host_file *rpc;
	struct launch_observer observer;
	struct process *process;
	struct tty *terminal; // a reference, if its stdio has one
	atomic_bool started, stop_reported;
	atomic_bool hurried; // its exit is to be reported without much regard for its last data
	bool is_idle;
	atomic_bool idle_has_ended, is_disowned;
	_Atomic int64_t grace_ends; // 0 before launched_end_all
	int64_t time_allowed;	    // or 0
	struct timer timeout;

	// Under tasks_lock.
	bool timed_out;
	sigbits signals_passed; // from its stand-in
};
DECLARE_REF(launched)

// Takes the descriptors out of `stdio`. Each logs the cause of a failure.
MUST_USE long launched_new(struct container *container, const struct process_spec *spec,
			   hostfd stdio[STDIO_COUNT], struct host_file *rpc, struct launched **out);
// For a process that was restored. Takes its terminal of the host's, if it has one.
MUST_USE long launched_adopt(struct container *container, struct process *process,
			     struct tty *terminal, struct host_file *rpc, struct launched **out);
MUST_USE long launched_preserve(struct launched *launched, int fd, hostfd *passed);
MUST_USE long launched_find_program(struct launched *launched, const char *program);
MUST_USE long launched_start(struct launched *launched);

// `kind` is one of the RPC_SIGNAL kinds.
void launched_signal(struct launched *launched, enum rpc_kind kind, int signal);
void launched_set_foreground(struct launched *launched, bool in_foreground);
// For RPC_END. It does not wait.
MUST_USE long launched_end_all(struct launched *launched, int64_t grace);
// Kills it, whether or not it was started, unless it is disowned.
void launched_abandon(struct launched *launched);

// Waits until the deadline for its processes to exit, or with an origin for those that have it.
void container_await_exits(struct container *container, const struct origin *origin,
			   int64_t deadline);
// With a reference; NULL if `container` is, or if its init has exited.
struct launched *container_init(struct container *container);
// The rights and the directories that such a process would start with. The caller puts whatever
// has been set, even after a failure.
MUST_USE long container_act_as(struct container *container, const struct process_spec *spec,
			       struct cred **cred, struct fs_context **fs);
