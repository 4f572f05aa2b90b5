// A caller waits for our answer, so its CPU is the cheapest one to work on. The host would wake us
// where we last ran, or on an idle CPU, and either costs interrupts on every request.
#include "gofer/server.h"

// Moving to another CPU costs as much as a few requests, so we move only once the caller has stayed
// on one for this many.
enum { REQUESTS_BEFORE_MOVE = 8 };

static _Thread_local struct {
	unsigned cpu, requests;
} caller;

void affinity_follow(unsigned cpu)
{
	if (cpu != caller.cpu) {
		if (caller.requests == REQUESTS_BEFORE_MOVE)
			host_unpin(0);
		caller.cpu = cpu;
		caller.requests = 0;
	}
	if (caller.requests < REQUESTS_BEFORE_MOVE && ++caller.requests == REQUESTS_BEFORE_MOVE)
		host_pin(0, cpu);
}
