// What a task keeps about being traced. All of it is under tasks_lock.
#pragma once

#include <signal.h>

#include "base/list.h"
#include "platform/arch.h"

struct trace {
	// Weak. While it is set, the tracer's process holds a reference to the task in `tracees`.
	struct task *_Atomic tracer;
	struct list_node node;
	bool seized;
	bool tracer_is_privileged; // it had CAP_SYS_PTRACE when it attached
	unsigned options;
	enum resume_mode { RESUME_CONT, RESUME_SYSCALL, RESUME_STEP } resume_mode;
	bool emulates;	      // PTRACE_SYSEMU: each syscall stops at its entry, and is skipped
	bool trap_wanted;     // a PTRACE_EVENT_STOP is due
	bool group_stop_seen; // it has reported this one, and runs if its tracer says so
	atomic_bool gaining_privileges; // in exec, so nobody may attach
	uint64_t debug_registers[DEBUG_REGISTERS];

	struct trace_stop *stop; // on its own stack; NULL while it runs
	uint64_t message;	 // for PTRACE_GETEVENTMSG
};
