// What later commands ask of a named sandbox's launcher, on a socket that the Sentry never sees.
// An order has the form of an RPC message. Its answer is any number of RPC_LOG, and then RPC_DONE
// with the result.
#pragma once

#include "runtime/core/state.h"

enum order {
	ORDER_END,	     // `value` is the grace in milliseconds; the result is an exit status
	ORDER_EXPLAIN,	     // why the program that is the text gave the errno `value`
	ORDER_PASSED_MEMORY, // whether a process was ever killed for --memory
	ORDER_WATCH, // with a journal for the gofer, of the origin `value`, until the connection
		     // closes
	ORDER_CAPS,  // the text has the "MEMORY TASKS CPUS" for caps_change, which gives the result
	ORDER_RULES, // `value` is --net; with a file of the values of --allow-net, as one list
};

// Each logs the cause of a failure, and gives the result.

// Borrows `passed`, which may be HOSTFD_NONE.
MUST_USE long order_send(hostfd launcher, enum order order, int value, const char *text,
			 hostfd passed);
// On a connection of its own.
MUST_USE long order_give(const struct state *state, enum order order, int value, const char *text);
