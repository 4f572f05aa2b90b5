// A caller waits for our answer, so its CPU is the cheapest one to work on. The host would wake us
// where we last ran, or on an idle CPU, and either costs interrupts on every request.
#include <sched.h>

#include "gofer/server.h"

// A move costs as much as a few requests, so it waits for a caller that stays put.
enum { REQUESTS_BEFORE_MOVE = 8 };

static _Thread_local struct {
	unsigned cpu, requests;
} caller;

void affinity_follow(unsigned cpu)
{
	if (cpu != caller.cpu) {
		if (caller.requests == REQUESTS_BEFORE_MOVE)
			sched_setaffinity(0, sizeof host_cpus, &host_cpus);
		caller.cpu = cpu;
		caller.requests = 0;
	}
	if (caller.requests == REQUESTS_BEFORE_MOVE || !CPU_ISSET(cpu, &host_cpus) ||
	    ++caller.requests < REQUESTS_BEFORE_MOVE)
		return;
	cpu_set_t only = { 0 };
	CPU_SET(cpu, &only);
	sched_setaffinity(0, sizeof only, &only);
}
