// What later commands ask of a named sandbox's launcher, on a socket that the Sentry never sees.
// A request has the form of an RPC message. Its answer is any number of RPC_LOG, and then RPC_DONE
// with the result.
#pragma once

#include "runtime/core/state.h"

enum launcher_request {
	ASK_END,	   // `value` is the grace in milliseconds; the result is an exit status
	ASK_EXPLAIN,	   // why the program that is the text gave the errno `value`
	ASK_PASSED_MEMORY, // whether a process was ever killed for --memory
	ASK_WATCH, // with a journal for the gofer, of the origin `value`, until the connection
		   // closes
	ASK_CAPS,  // the text has the "MEMORY TASKS CPUS" for caps_change, which gives the result
	ASK_RULES, // `value` is --net; with a file of the values of --allow-net, as one list
	ASK_HERITAGE, // with a file for heritage_write
	ASK_DISCARD,  // end at once, and save nothing; may come with a socket for --owner-fd's pipe
};

// Each logs the cause of a failure, and gives the result.

// Borrows `passed`, which may be HOSTFD_NONE.
MUST_USE long launcher_ask_on(hostfd launcher, enum launcher_request request, int value,
			      const char *text, hostfd passed);
// On a connection of its own.
MUST_USE long launcher_ask(const struct state *state, enum launcher_request request, int value,
			   const char *text);
// Waits until the sandbox has gone. Borrows `socket`, which may be HOSTFD_NONE.
MUST_USE long launcher_discard(const struct state *state, hostfd socket);
