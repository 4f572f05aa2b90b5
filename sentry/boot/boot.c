// The Sentry's end of each RPC socket: a thread that does what the runtime asks.
#include "sentry/boot/boot.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/host_epoch.h"
#include "base/journal.h"
#include "base/log.h"
#include "sentry/boot/cp.h"
#include "sentry/boot/link.h"
#include "sentry/boot/observe.h"
#include "sentry/boot/process.h"
#include "sentry/boot/rpc.h"
#include "sentry/boot/snapshot.h"
#include "sentry/lifecycle/fork_server.h"
#include "sentry/published/published.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/task/audit.h"
#include "sentry/task/freeze.h"
#include "sentry/task/origin.h"

struct rpc_end {
	struct host_file *socket;
	hostfd slots[RPC_SLOTS];
	struct container *container; // NULL before the first is made
	struct launched *launched;   // its own process, or NULL
};

static hostfd first_rpc;
static _Thread_local struct rpc_end *serving;

static long serve(hostfd socket, struct container *container);

// What goes wrong with a request is told to whoever made it.
static void relay(enum log_level level, const char *message)
{
	rpc_send_text(serving ? serving->socket->fd : first_rpc, RPC_LOG, (int)level, message);
}

void sentry_set_rpc(hostfd rpc, bool relay_log)
{
	first_rpc = rpc;
	log_set_sink(relay_log ? relay : NULL);
}

static void relay_event(const char *event)
{
	_Static_assert((int)AUDIT_EVENT_MAX <= (int)RPC_TEXT_MAX, "an event is one message");
	rpc_send_text(first_rpc, RPC_AUDITED, 0, event);
}

void sentry_audit(void)
{
	audit_sink = relay_event;
	published_turn_off(); // or stubs would open files unseen
}

void sentry_report_lost_template(void)
{
	rpc_send(first_rpc, RPC_LOST_TEMPLATE, 0);
}

static long read_spec(hostfd file, size_t size, struct spec_bytes *bytes)
{
	bytes->text.data = mem_alloc_raw(bytes->text.account, size);
	if (!bytes->text.data)
		return -ENOMEM;
	struct iovec whole = { bytes->text.data, size };
	bytes->text.len = (size_t)TRY(HOST(preadv2(file.raw, &whole, 1, 0, 0)));
	return size && bytes->text.len == size ? 0 : -EINVAL;
}

static long create(struct rpc_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct container_spec spec;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the container's spec"));
	TRY(log_failure(container_spec_code(&bytes, &spec), "cannot decode the container's spec"));
	OWNED(container) beside = MOVE(end->container);
	return container_new(&spec, hostfd_move(&end->slots[RPC_SLOT_GOFER]), beside,
			     &end->container);
}

static long launch(struct rpc_end *end, hostfd file, size_t size)
{
	if (!end->container || end->launched)
		return log_failure(-EPROTO, "cannot launch a process");
	SPEC_BYTES(bytes);
	struct process_spec spec;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the process's spec"));
	TRY(log_failure(process_spec_code(&bytes, &spec), "cannot decode the process's spec"));
	TRY(launched_new(end->container, &spec, end->slots, end->socket, &end->launched));
	if (spec.filter_len)
		TRY(log_failure(seccomp_impose(end->launched->process->leader, spec.filter,
					       spec.filter_len),
				"cannot apply the seccomp profile"));
	return spec.find_program_first
		       ? launched_find_program(end->launched, spec.program ?: spec.argv[0])
		       : 0;
}

static long change_link(struct rpc_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct link_spec spec;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the interface's spec"));
	TRY(log_failure(link_spec_code(&bytes, &spec), "cannot decode the interface's spec"));
	// The container goes on without it.
	log_failure(container_change_link(end->container, &spec,
					  hostfd_move(&end->slots[RPC_SLOT_PACKETS])),
		    "cannot set up the interface %s", spec.name);
	return 0;
}

static long change_limits(struct rpc_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct limits changes;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the limits"));
	TRY(log_failure(end->container ? limits_code(&bytes, &changes) : -EPROTO,
			"cannot decode the limits"));
	container_change_limits(end->container, changes);
	return 0;
}

static long act_on_process(struct rpc_end *end, const struct rpc_message *message)
{
	OWNED(launched)
	target = end->launched ? launched_get(end->launched) : container_init(end->container);
	if (!target) {
		log_error("container not running");
		return -ESRCH;
	}
	switch (message->kind) {
	case RPC_START:
		return launched_start(target);
	case RPC_END:
		return launched_end_all(target, message->value * MILLISECOND);
	case RPC_DISOWN:
		target->is_disowned = true;
		return 0;
	case RPC_FOREGROUND:
		launched_set_foreground(target, message->value);
		return 0;
	case RPC_SIGNAL:
	case RPC_SIGNAL_JOB:
	case RPC_SIGNAL_ALL:
		launched_signal(target, message->kind, message->value);
		return 0;
	default:
		return log_failure(-EPROTO, "request %u", message->kind);
	}
}

static pid_t fork_server_pid(const struct container *container)
{
	return container && container->fork_server ? fork_server_host_pid(container->fork_server)
						   : 0;
}

static const struct origin *origin_served(const struct rpc_end *end)
{
	return end->launched ? end->launched->process->origin : NULL;
}

static long change_cpus(const char *text)
{
	cpu_set_t cpus = { 0 };
	for (size_t cpu = 0; text[cpu]; cpu++)
		if (text[cpu] == '1')
			CPU_SET(cpu, &cpus);
	host_cpus_change(&cpus);
	return 0;
}

static long obey(struct rpc_end *end, const struct rpc_message *message, hostfd *passed)
{
	host_epoch_end();
	switch (message->kind) {
	case RPC_ATTACH:
		log_failure(serve(hostfd_move(passed), end->container), "cannot take a request");
		return 0;
	case RPC_DESCRIPTOR:
		if ((unsigned)message->value >= RPC_SLOTS)
			return log_failure(-EPROTO, "descriptor %d", message->value);
		SWAP(end->slots[message->value], *passed);
		return 0;
	case RPC_PRESERVE:
		return launched_preserve(end->launched, message->value, passed);
	case RPC_LIMITS:
		return change_limits(end, *passed, (size_t)message->value);
	case RPC_CPUS:
		return change_cpus(message->text);
	case RPC_CREATE:
		return create(end, *passed, (size_t)message->value);
	case RPC_LAUNCH:
		return launch(end, *passed, (size_t)message->value);
	case RPC_LINK:
		return change_link(end, *passed, (size_t)message->value);
	case RPC_COPY:
		cp_serve(end->container, (enum cp_direction)message->value, *passed);
		return 0;
	case RPC_CHANGES:
	case RPC_WATCH:
	case RPC_DEBRIEF:
		if (origin_served(end))
			return observe_origin(origin_served(end), message->kind, passed);
		__attribute__((fallthrough));
	case RPC_COUNT_CHANGES:
	case RPC_COUNT_REMOVALS:
	case RPC_LIST:
	case RPC_LIST_WAITS:
		return observe_obey(end->container, end->socket->fd, message, passed);
	case RPC_SNAPSHOT:
		return container_save(end->container, *passed);
	case RPC_RESTORE:
		return container_restore(end->container, *passed, end->slots, end->socket,
					 message->value ? &end->launched : NULL);
	case RPC_FIND_THREAD:
		rpc_send(end->socket->fd, RPC_COUNTED,
			 end->container ? end->container->first_thread : 0);
		return 0;
	case RPC_SYNC:
		rpc_send(end->socket->fd, RPC_DONE, fork_server_pid(end->container));
		return 0;
	default:
		return act_on_process(end, message);
	}
}

static void rpc_end_free(struct rpc_end *end)
{
	if (origin_served(end))
		journal_stop(origin_served(end)->id);
	if (end->launched) {
		launched_abandon(end->launched);
		launched_put(end->launched);
	}
	for (int slot = 0; slot < RPC_SLOTS; slot++)
		hostfd_close(&end->slots[slot]);
	container_putp(&end->container);
	host_file_put(end->socket);
	mem_free(end);
}

static void *run_rpc(void *argument)
{
	struct rpc_end *end = serving = argument;
	bool is_first = end->socket->fd.raw == first_rpc.raw;
	log_set_thread_sink(is_first ? NULL : relay);
	for (long result = 0;;) {
		struct rpc_message message;
		OWNED_FD passed = HOSTFD_NONE;
		if (rpc_receive(end->socket->fd, &message, &passed) < 0)
			break;
		bool uses_files = message.kind == RPC_COPY || message.kind == RPC_CHANGES;
		if (uses_files)
			freeze_hold(true);
		if (result >= 0 && (result = obey(end, &message, &passed)) < 0)
			rpc_send(end->socket->fd, RPC_DONE, (int)result);
		if (uses_files)
			freeze_hold(false);
	}
	serving = NULL;
	log_set_thread_sink(NULL);
	if (!is_first || SANITIZED) // where a fuzzer may look for leaks
		rpc_end_free(end);
	if (is_first)
		_exit(0);
	return NULL;
}

static long serve(hostfd socket, struct container *container)
{
	OWNED(host_file) file = host_file_new(&kernel_account, socket);
	struct rpc_end *end = file ? NEW(&kernel_account, struct rpc_end) : NULL;
	if (!end)
		return -ENOMEM;
	*end = (struct rpc_end){ .socket = MOVE(file),
				 .container = container ? container_get(container) : NULL };
	for (int slot = 0; slot < RPC_SLOTS; slot++)
		end->slots[slot] = HOSTFD_NONE;
	long result = host_thread_start(run_rpc, end);
	if (result < 0)
		rpc_end_free(end);
	return result;
}

long sentry_boot(void)
{
	return log_failure(serve(first_rpc, NULL), "cannot start the Sentry");
}
