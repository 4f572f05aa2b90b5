#include "runtime/do/update.h"

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/do/ask_launcher.h"
#include "runtime/support/lasting.h"

static void move_processes(pid_t sentry, const cpu_set_t *cpus)
{
	SCRATCH pid_t *threads = host_list_threads(sentry);
	SCRATCH pid_t *stubs = host_list_children(sentry);
	for (const pid_t *at = threads; at && *at; at++)
		sched_setaffinity(*at, sizeof *cpus, cpus);
	for (const pid_t *at = stubs; at && *at; at++)
		sched_setaffinity(*at, sizeof *cpus, cpus);
}

// The Sentry moves its threads and stubs about, so it is told first. Children inherit their
// parent's CPUs, so a second round finds those that were being born during the first.
static long keep_to_cpus(const struct state *state, double count)
{
	cpu_set_t cpus;
	TRY(caps_choose_cpus(count, &cpus));
	char text[CPU_SETSIZE + 1] = "";
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		text[cpu] = CPU_ISSET(cpu, &cpus) ? '1' : '0';
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(state, &caller.sandbox.rpc));
	OWNED_FD rpc = caller.sandbox.rpc;
	rpc_send_text(rpc, RPC_CPUS, 0, text);
	if (state_status(state) != STATUS_PAUSED) // else it is read on resuming
		TRY(stand_in_sync(&caller));
	for (int round = 0; round < 2; round++)
		move_processes(state->sentry.pid, &cpus);
	return 0;
}

long update_caps(const struct state *state, const struct caps *changes)
{
	const char *text =
		lasting_printf("%ld %ld %a", changes->memory, changes->tasks, changes->cpus);
	return TRY(launcher_ask(state, ASK_CAPS, 0, text)) ? keep_to_cpus(state, changes->cpus) : 0;
}

long update_rules(const struct state *state, bool allows_public, const char *rules)
{
	OWNED_FD launcher = HOSTFD_NONE;
	OWNED_FD list = HOSTFD_NONE;
	TRY(container_connect_to(state, LAUNCHER_SOCKET, &launcher));
	TRY(log_failure(host_memfd("rules", 0, &list), "--allow-net"));
	TRY(log_failure(HOST(dprintf(list.raw, "%s", rules)), "--allow-net"));
	return launcher_ask_on(launcher, ASK_RULES, allows_public, "", list);
}
