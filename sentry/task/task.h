// Tasks (guest threads) and processes (thread groups).
//
// A task runs guest code in a stub, and has a Sentry thread of its own that serves its syscalls. So
// a syscall that blocks simply sleeps, and a task's registers and stub are only ever used by that
// thread. Another task acts on it by changing state under tasks_lock and then interrupting it.
//
// This folder holds the objects, and all that tasks_lock ties together: the process tree, pids,
// signal queues and the link to a tracer. It calls nothing above it. Where a field belongs to a
// higher floor, such as a terminal or the timers, only that floor looks inside. sentry/lifecycle
// creates tasks, runs them and ends them.
//
// A task's pid holds a reference to it from task_link_locked to task_unlink_locked, which is for as
// long as the guest can name it. Any other reference keeps only the struct alive.
//
// Locking: tasks_lock covers the process tree, pids, signal state and every field marked so.
//          A task reads its own pointers (cred, mm, fds, fs, ns) freely and changes them under the
//          lock; others take a reference under the lock, and find NULL once the task has exited.
#pragma once

#include <sys/resource.h>

#include "base/abi.h"
#include "base/cred.h"
#include "base/wait.h"
#include "platform/arch.h"
#include "sentry/mm/mm.h"
#include "sentry/task/pid.h"
#include "sentry/task/published_state.h"
#include "sentry/task/signal_state.h"
#include "sentry/task/trace_state.h"

extern struct mutex tasks_lock; // RANK_TASKS

enum { TASK_NAME_SIZE = 16, TASKS_MAX = 32768, DEFAULT_TIMER_SLACK_NS = 50000 };

// The user namespace is in the cred, and the task's own pid namespace in its pid. Never changes.
struct namespaces {
	struct ref ref;
	struct mount_ns *mount;
	struct uts_ns *uts;
	struct ipc_ns *ipc;
	struct net_ns *net;
	struct pid_ns *pid_for_children;
	struct cgroup_ns *cgroup;
};

struct usage {
	int64_t user_ns, system_ns;
	uint64_t sleeps; // voluntary context switches
	struct stub_counts counts;
	uint64_t stubs_left, stubs_counted; // the counts lack the difference (system/usage.c)
};

// Inherited by fork. See system/priority.h for how it reaches the host.
struct scheduling {
	int policy, priority, nice, io_priority;
	bool reset_on_fork;
	uint64_t affinity[16];
};

struct io_counters {
	_Atomic uint64_t read_bytes, written_bytes, reads, writes;
	_Atomic uint64_t stored_bytes; // those that were written to a file on a disk
};

// For a process that was launched from outside.
// Called on a Sentry thread, the first two with no lock held. The observer must outlive the
// process.
struct launch_observer {
	// `result` is execve's. After a failure the process exits with 127 or 126, as in a shell.
	void (*started)(struct launch_observer *observer, long result);
	// Its files are closed by now.
	void (*exited)(struct launch_observer *observer, int wait_status);
	void (*stopped_locked)(struct launch_observer *observer, int signal);
};

struct process {
	struct ref ref;
	struct pid *pid;
	int64_t started_at; // CLOCK_BOOTTIME
	struct waitq child_changed;
	struct waitq signal_queued; // woken with POLLIN, for signalfd
	struct io_counters io;	    // of its threads that have gone, and of reaped children
	struct origin *origin;	    // a reference, or NULL; see origin.h

	// Under tasks_lock.
	struct task *leader; // weak; stays, as a zombie, until the process is reaped
	struct list threads; // of task.thread_node: those that have not exited
	_Atomic size_t thread_count;
	struct process *parent; // weak; NULL if the runtime started it
	struct list children;	// of process.sibling_node
	struct list_node sibling_node;
	struct task *parent_thread; // weak; NULL if all of the parent's threads are ending
	struct list_node thread_sibling_node;
	struct tree changed_children; // of process.changed_node: all that wait may have to report
	struct tree_node changed_node;
	uint64_t sibling_order; // the key there
	struct list tracees;	// of task.trace.node: those that its threads trace
	struct pid *group, *session;
	struct list_node group_node, session_node;
	struct cgroup *cgroup; // weak; NULL once it is reaped
	struct list_node cgroup_node;
	atomic_bool is_held;	     // its cgroup is frozen or throttled
	struct tty *terminal;	     // the controlling one, see sentry/tty
	struct pid *last_foreground; // of a session leader whose terminal hung up
	struct process_signals signals;
	struct process_timers *timers; // these three are sentry/time's
	struct list idle_cpu_timers;
	bool timers_ended;
	struct rlimit limits[RLIM_NLIMITS]; // the process reads one word of these without the lock
	struct usage exited_usage;	    // of its threads that have gone
	struct usage children_usage;	    // of reaped children
	struct process *reaper;		    // a reference, if its counts were late
	int exit_signal, wait_status, oom_score_adj;
	bool exiting, zombie, is_subreaper, has_execed;
	bool parent_has_execed;	      // so it gets SIGCHLD, whatever exit_signal says
	struct task *group_exec_task; // the thread that is ending the others
	struct launch_observer *observer;
	struct program_request *first_program; // until a launched process has run it
};
DECLARE_REF(process)

// How restart_syscall goes on after -ERESTART_RESTARTBLOCK.
struct restart {
	long (*resume)(struct task *t, const struct restart *restart);
	int64_t deadline;
	gaddr address;
	uint64_t values[3];
};

// See sentry/seccomp/user_dispatch.h.
struct user_dispatch {
	bool is_on;
	uint64_t start, len; // of the code whose calls are never dispatched; it may wrap
	gaddr selector;
};

typedef long syscall_handler(struct task *t, const uint64_t *arguments);

struct task {
	struct ref ref;
	struct process *process;
	struct account *account;
	struct fork_server *fork_server;    // its container's, or NULL
	struct container_cgroup *container; // unlike process->cgroup, it never changes
	syscall_handler *const *handlers;   // by syscall number
	struct waiter waiter;
	int64_t started_at; // CLOCK_BOOTTIME

	// The task's own.
	struct regs regs;
	long syscall_nr; // -1 outside a syscall
	bool may_resume; // its filter has judged the call in `regs`; see freeze.h
	struct restart restart;
	struct io_counters io;
	struct deferred_change deferred;
	struct published_state published;
	gaddr set_child_tid, clear_child_tid, robust_list;
	unsigned personality;
	struct user_dispatch user_dispatch; // changed under tasks_lock, as is the one before
	struct memory_policy memory_policy;
	bool has_poison_policy, dies_early_of_poison; // PR_MCE_KILL
	uint64_t timer_slack_ns, inherited_timer_slack_ns;
	struct sem_undo_list *sem_undo;	      // see sentry/ipc
	struct keyrings *_Atomic keyrings;    // see sentry/keys
	struct issuer *issuer;		      // see sentry/uring
	uint64_t sleeps_seen;		      // waiter.sleeps when the guest last ran
	unsigned spins_failed, spins_to_skip; // see sleep.c

	// Changed under tasks_lock.
	struct pid *pid;
	struct cred *cred;	// stays after exit
	struct cred *real_cred; // its own, while task_act_as has put others in `cred`
	struct mm *mm;
	struct fdtable *fds;
	struct fs_context *fs;
	struct namespaces *ns;
	struct guest_thread *thread;
	struct list_node thread_node;
	struct list children; // of process.thread_sibling_node
	struct task_signals signals;
	struct trace trace;
	struct scheduling scheduling;
	struct usage past_usage;		 // all but its present stub's time and sleeps
	int64_t cpu_when_counted, counting_debt; // see system/usage.c
	int64_t delay_when_counted;		 // see system/load.c
	struct seccomp_filter *_Atomic seccomp;
	struct notification *notification; // of seccomp; its own thread sets it
	struct issuer *_Atomic issuers;	   // that one, and those that it has inherited
	struct perf_context *_Atomic perf; // or NULL; see sentry/perf
	struct task *vfork_parent;
	struct frozen *frozen; // see freeze.h
	bool stays_held;       // it sleeps because its process is_held
	bool is_idle;	       // the pid 1 that runs nothing
	char name[TASK_NAME_SIZE];
	uid_t login_uid;
	unsigned login_session; // 0 if it has no login_uid
	int parent_death_signal;
	int exit_status;	  // of this thread alone
	atomic_bool no_new_privs; // another thread can set it, along with a filter
	bool exited;
	bool leaving;		// it has called exit
	bool must_see_syscalls; // turns the stub's answers off; then call task_publish_locked
};
DECLARE_REF(task)

// The task that the calling Sentry thread serves, or NULL.
struct task *task_current(void);
void task_set_current(struct task *t);

static inline struct pid_ns *task_pid_ns(const struct task *t)
{
	return t->process->pid->ns;
}

static inline uint64_t task_limit(const struct task *t, int resource)
{
	return READ_ONCE(t->process->limits[resource].rlim_cur);
}

// The calling task, for the functions of sentry/mm.
#define MM_CALLER(t)                                                                 \
	(&(struct mm_caller){ (t)->mm, (t)->thread, (t)->cred, (t)->process->limits, \
			      &(t)->deferred })

// The thread that `number` means to `t`, zombies included; 0 means `t`. NULL if there is none.
struct task *task_find_locked(struct task *t, pid_t number);
// The same, with a reference.
struct task *task_find(struct task *t, pid_t number);

// Declares `struct task *item` and visits every task that `ns` can see, zombies included.
#define TASK_FOR_EACH_LOCKED(item, ns)                          \
	for (struct task *item = task_from_locked(ns, 0); item; \
	     item = task_from_locked(ns, pid_number(item->pid, ns) + 1))

// The task with the lowest number from `number` up, or NULL.
struct task *task_from_locked(struct pid_ns *ns, pid_t number);
// The outermost pid namespace, which sees every task.
struct pid_ns *pid_ns_first(const struct task *t);

// Makes `cred` the calling task's, and takes the reference. If ids change, clears dumpable and the
// parent-death signal, as Linux does.
void task_set_cred(struct task *t, struct cred *cred);
// Linux's override_creds: the calling task borrows `cred`, until it calls this with NULL.
void task_act_as(struct task *t, struct cred *cred);
// What others go by when they act on it.
static inline struct cred *task_real_cred_locked(const struct task *t)
{
	return t->real_cred ?: t->cred;
}
// Once it is set, task_publish_locked tells stubs to report every futex wake.
extern atomic_bool futex_waitv_was_used;
// Tells the stub the ids that it may answer with, and retires a name view that it may no longer
// have.
void task_publish_locked(struct task *t);
// Whether it may have that name view.
bool task_suits_view_locked(struct task *t, const struct name_view *view);
struct outlook task_outlook(struct task *t);
// Linux's ptrace_may_access, by the caller's filesystem ids or its real ones.
bool task_may_inspect_locked(struct task *t, struct task *target, bool by_fs_ids);

// Whether one of its threads is in an exec that raises its rights.
bool process_is_gaining_privileges_locked(const struct process *process);

// 'R', 'S', 'T', 't' or 'Z'.
char task_state_locked(const struct task *t);
// CPU time is the stub's, read from the host.
struct usage task_usage_locked(const struct task *t);
struct usage process_usage_locked(const struct process *process);
void io_counters_add(struct io_counters *sum, const struct io_counters *more);

bool group_is_orphaned_locked(struct pid *group);
