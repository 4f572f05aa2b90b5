// A stand-in as a job of its caller's shell: it stops when the guest's program does, knows whether
// it has the terminal, and leaves the terminal as it found it.
//
// Trust: the Sentry may have fallen. All that it can ask for is what a program could do to itself.
#pragma once

#include <termios.h>

#include "sentry/boot/rpc.h"

struct job {
	hostfd terminal; // the first on stdio, or none
	struct termios modes;
	bool has_modes, modes_changed;
	pid_t former_group; // that had the terminal, if we took it; else 0
	bool asked_to_stop;
};

void job_init(struct job *job);
// Tells the Sentry whether the guest may use the terminal now.
void job_report(struct job *job, hostfd rpc);
// Acts on RPC_STOPPED, RPC_MODES_CHANGED and RPC_JOB_CONTROL, and ignores the rest.
void job_take_message(struct job *job, hostfd rpc, const struct rpc_message *message);
void job_end(struct job *job);
