// Bringing a platform up. The order is forced, because filters are inherited and process_vm_*
// checks ancestry and Landlock domains: namespaces, drop capabilities, Landlock, poller_init,
// platform_spawn, the Sentry's filter, platform_serve.
#pragma once

#include "base/filter.h"

enum platform_kind { PLATFORM_SYSTRAP, PLATFORM_PTRACE };

struct prefetch_table;

// NULL if the host can run systrap, else why not.
const char *platform_systrap_obstacle(void);

// Opens /proc/loadavg, which tells whether the host has a CPU to spin on. Call it before the host's
// files are out of reach. Without it nothing spins.
void platform_open_host_load(void);
// Starts the template that every stub descends from, by exec of a memfd. The caller has one
// thread, leads a session, and will be the parent of every stub. `cpus` is how many the sandbox may
// keep busy. Logs the cause of a failure.
MUST_USE long platform_spawn(enum platform_kind kind, const struct prefetch_table *prefetches,
			     int cpus);
// Starts the thread that answers stubs. The poller calls `template_died` if the template is killed,
// after which no program can start.
MUST_USE long platform_serve(void (*template_died)(void));

// What the Sentry's filter must allow for the platform.
const struct filter_rule *platform_rules(enum platform_kind kind);
// The stubs' whole allowlist, and the program that they run under.
extern const struct filter_rule stub_rules[];
MUST_USE long stub_filter_compile(struct filter_program *out);
