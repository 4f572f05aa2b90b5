// Single steps, and the debug registers. The host lends us none, so while one is enabled the
// tracee runs a step at a time: that finds breakpoints, and writes that change a watched value.
#include "sentry/arch/x86_64/step.h"

#include <string.h>

#include "sentry/arch/arch.h"
#include "sentry/ptrace/ptrace.h"

enum { WATCHES = 4, TRAP_DEBUG = 1 };
enum watch_kind { WATCH_EXECUTION, WATCH_WRITES, WATCH_NOTHING = -1 };

static int watch_kind(uint64_t control, int watch)
{
	return control >> 2 * watch & 3 ? (int)(control >> (16 + 4 * watch) & 3) : WATCH_NOTHING;
}

bool debug_control_is_possible(uint64_t control)
{
	for (int watch = 0; watch < WATCHES; watch++)
		if (watch_kind(control, watch) > WATCH_WRITES)
			return false;
	return true;
}

// The tracer changes these only while the task is stopped, so the task reads them with no lock.
static void read_watched(struct task *t, uint64_t values[WATCHES])
{
	static const size_t lengths[] = { 1, 2, 8, 4 };
	const uint64_t *debug = t->trace.debug_registers, control = debug[DEBUG_CONTROL];
	memset(values, 0, WATCHES * sizeof *values);
	for (int watch = 0; watch < WATCHES; watch++)
		if (watch_kind(control, watch) == WATCH_WRITES)
			guest_thread_read(t->thread, debug[watch], &values[watch],
					  lengths[control >> (18 + 4 * watch) & 3]);
}

// Gives a bit for each, as the status register has them.
static unsigned breakpoints_here(const struct task *t)
{
	const uint64_t *debug = t->trace.debug_registers;
	unsigned hits = 0;
	for (int watch = 0; watch < WATCHES && !(t->regs.rflags & RFLAGS_RF); watch++)
		if (watch_kind(debug[DEBUG_CONTROL], watch) == WATCH_EXECUTION &&
		    debug[watch] == t->regs.rip)
			hits |= 1U << watch;
	return hits;
}

static struct event report_hits(struct task *t, unsigned hits)
{
	t->trace.debug_registers[DEBUG_STATUS] = hits;
	return (struct event){ EVENT_FAULT, .signal = SIGTRAP, .code = TRAP_HWBKPT,
			       .address = t->regs.rip, .trap = TRAP_DEBUG };
}

static struct event step(struct task *t)
{
	uint64_t added = RFLAGS_TF & ~t->regs.rflags;
	t->regs.rflags |= added;
	struct event event = guest_thread_run(t->thread, &t->regs);
	t->regs.rflags &= ~added;
	if (event.kind == EVENT_SYSCALL)
		t->regs.r11 &= ~added; // the instruction's copy of the flags
	return event;
}

static struct event run_watching(struct task *t, bool one_step)
{
	uint64_t before[WATCHES], after[WATCHES];
	read_watched(t, before);
	for (;;) {
		unsigned hits = breakpoints_here(t);
		if (hits) {
			t->regs.rflags |= RFLAGS_RF; // so that going on passes it
			return report_hits(t, hits);
		}
		struct event event = step(t);
		if (event.kind != EVENT_FAULT || event.signal != SIGTRAP ||
		    event.code != TRAP_TRACE)
			return event;
		read_watched(t, after);
		for (int watch = 0; watch < WATCHES; watch++)
			hits |= (unsigned)(before[watch] != after[watch]) << watch;
		if (hits)
			return report_hits(t, hits);
		if (one_step || (t->regs.rflags & RFLAGS_TF))
			return event;
		if (!task_is_traced(t))
			return (struct event){ EVENT_INTERRUPT };
	}
}

struct event ptrace_run(struct task *t)
{
	enum { ENABLE_BITS = 0xff };
	bool one_step = READ_ONCE(t->trace.resume_mode) == RESUME_STEP;
	if (t->trace.debug_registers[DEBUG_CONTROL] & ENABLE_BITS)
		return run_watching(t, one_step);
	return one_step ? step(t) : guest_thread_run(t->thread, &t->regs);
}
