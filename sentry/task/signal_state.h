// The signal state that tasks and processes embed. All of it is under tasks_lock.
#pragma once

#include <signal.h>

#include "base/abi.h"
#include "base/list.h"
#include "base/ref.h"
#include "platform/arch.h"

struct queued_signal {
	struct list_node node;
	siginfo_t info;
	// Set if the sender owns this memory, as a POSIX timer does. Called under tasks_lock when
	// it is delivered, and may amend what the guest gets.
	void (*on_dequeue)(struct queued_signal *queued, siginfo_t *info);
};

struct signal_queue {
	sigbits pending;
	struct list entries;
	size_t count;
	uint32_t count_of[ABI_NSIG + 1];
};

// The kernel's struct sigaction.
struct signal_action {
	uint64_t handler, flags, restorer;
	sigbits mask;
};

struct signal_actions {
	struct ref ref;
	struct signal_action of[ABI_NSIG + 1]; // read them through actions.h
	struct shared_actions *delegate;
	uint8_t seen[ABI_NSIG]; // of its indices, which `of` agrees with
};

// A process that is ending with a core file (signal/core.c).
struct core_dump {
	struct task *dumper; // weak
	siginfo_t info;
	struct list threads; // the others that have stopped for it
	size_t thread_count;
	bool is_closed; // to those that come late
};

struct process_signals {
	struct signal_actions *actions;
	struct signal_queue queue;
	int stop_signal;     // not 0 while it is stopping or stopped
	size_t stopped;	     // threads that have stopped
	int unreported_stop; // for wait
	bool unreported_continue;
	bool stop_is_complete;	// the parent was told, and is not told again
	struct core_dump *dump; // or NULL
};

struct task_signals {
	struct signal_queue queue;
	sigbits blocked;       // unless a stub keeps the mask: see signal_blocked_locked
	sigbits awaited;       // by sigtimedwait
	sigbits sent_to_group; // since a fork began: the child gets these too
	sigbits saved_mask;
	bool restore_mask, stopped;
	struct alternate_stack stack;
	struct fault_record last_fault; // for the next signal frame
	uint64_t vdso_left_at; // the stack pointer, while a handler has interrupted the vDSO
};
