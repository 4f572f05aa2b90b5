// The Sentry's end of each tether: a thread that does what the runtime asks.
#include "sentry/boot/boot.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/log.h"
#include "fs/goferfs/goferfs.h"
#include "sentry/boot/link.h"
#include "sentry/boot/observe.h"
#include "sentry/boot/process.h"
#include "sentry/boot/tether.h"
#include "sentry/lifecycle/nursery.h"
#include "sentry/seccomp/seccomp.h"

struct tether_end {
	struct host_file *socket;
	hostfd slots[TETHER_SLOTS];
	struct container *container; // NULL before the first is made
	struct launched *launched;   // its own process, or NULL
};

static hostfd first_tether;
static _Thread_local struct tether_end *serving;

static long serve(hostfd socket, struct container *container);

// What goes wrong with a request is told to whoever made it.
static void relay(enum log_level level, const char *message)
{
	tether_send_text(serving ? serving->socket->fd : first_tether, TETHER_LOG, (int)level,
			 message);
}

void sentry_set_tether(hostfd tether, bool relay_log)
{
	first_tether = tether;
	log_set_sink(relay_log ? relay : NULL);
}

void sentry_report_lost_template(void)
{
	tether_send(first_tether, TETHER_LOST_TEMPLATE, 0);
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

static long create(struct tether_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct container_spec spec;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the container's spec"));
	TRY(log_failure(container_spec_code(&bytes, &spec), "cannot decode the container's spec"));
	OWNED(container) beside = MOVE(end->container);
	return container_new(&spec, hostfd_move(&end->slots[TETHER_SLOT_GOFER]), beside,
			     &end->container);
}

static long launch(struct tether_end *end, hostfd file, size_t size)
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

static long change_link(struct tether_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct link_spec spec;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the interface's spec"));
	TRY(log_failure(link_spec_code(&bytes, &spec), "cannot decode the interface's spec"));
	// The container goes on without it.
	log_failure(container_change_link(end->container, &spec,
					  hostfd_move(&end->slots[TETHER_SLOT_PACKETS])),
		    "cannot set up the interface %s", spec.name);
	return 0;
}

static long change_limits(struct tether_end *end, hostfd file, size_t size)
{
	SPEC_BYTES(bytes);
	struct limits changes;
	TRY(log_failure(read_spec(file, size, &bytes), "cannot read the limits"));
	TRY(log_failure(end->container ? limits_code(&bytes, &changes) : -EPROTO,
			"cannot decode the limits"));
	container_change_limits(end->container, changes);
	return 0;
}

static long act_on_process(struct tether_end *end, const struct tether_message *message)
{
	OWNED(launched)
	target = end->launched ? launched_get(end->launched) : container_init(end->container);
	if (!target) {
		log_error("container not running");
		return -ESRCH;
	}
	switch (message->kind) {
	case TETHER_START:
		return launched_start(target);
	case TETHER_FOREGROUND:
		launched_set_foreground(target, message->value);
		return 0;
	case TETHER_SIGNAL:
	case TETHER_SIGNAL_JOB:
	case TETHER_SIGNAL_ALL:
		launched_signal(target, message->kind, message->value);
		return 0;
	default:
		return log_failure(-EPROTO, "request %u", message->kind);
	}
}

static pid_t nursery_pid(const struct container *container)
{
	return container && container->nursery ? nursery_host_pid(container->nursery) : 0;
}

static long obey(struct tether_end *end, const struct tether_message *message, hostfd *passed)
{
	switch (message->kind) {
	case TETHER_ATTACH:
		log_failure(serve(hostfd_move(passed), end->container), "cannot take a request");
		return 0;
	case TETHER_DESCRIPTOR:
		if ((unsigned)message->value >= TETHER_SLOTS)
			return log_failure(-EPROTO, "descriptor %d", message->value);
		SWAP(end->slots[message->value], *passed);
		return 0;
	case TETHER_PRESERVE:
		return launched_preserve(end->launched, message->value, passed);
	case TETHER_REFRESH:
		if (end->container && end->container->host_root)
			goferfs_forget_names(end->container->host_root);
		return 0;
	case TETHER_LIMITS:
		return change_limits(end, *passed, (size_t)message->value);
	case TETHER_CREATE:
		return create(end, *passed, (size_t)message->value);
	case TETHER_LAUNCH:
		return launch(end, *passed, (size_t)message->value);
	case TETHER_LINK:
		return change_link(end, *passed, (size_t)message->value);
	case TETHER_LAYER:
	case TETHER_WATCH:
	case TETHER_DEBRIEF:
	case TETHER_COUNT_CHANGES:
	case TETHER_COUNT_REMOVALS:
	case TETHER_LIST:
		return observe_obey(end->container, end->socket->fd, message, passed);
	case TETHER_SYNC:
		tether_send(end->socket->fd, TETHER_DONE, nursery_pid(end->container));
		return 0;
	default:
		return act_on_process(end, message);
	}
}

static void tether_end_free(struct tether_end *end)
{
	if (end->launched) {
		launched_abandon(end->launched);
		launched_put(end->launched);
	}
	for (int slot = 0; slot < TETHER_SLOTS; slot++)
		hostfd_close(&end->slots[slot]);
	container_putp(&end->container);
	host_file_put(end->socket);
	mem_free(end);
}

static void *run_tether(void *argument)
{
	struct tether_end *end = serving = argument;
	for (long result = 0;;) {
		struct tether_message message;
		OWNED_FD passed = HOSTFD_NONE;
		if (tether_receive(end->socket->fd, &message, &passed) < 0)
			break;
		if (result >= 0 && (result = obey(end, &message, &passed)) < 0)
			tether_send(end->socket->fd, TETHER_DONE, (int)result);
	}
	bool is_first = end->socket->fd.raw == first_tether.raw;
	serving = NULL;
	if (!is_first || SANITIZED) // where a fuzzer may look for leaks
		tether_end_free(end);
	if (is_first)
		_exit(0);
	return NULL;
}

static long serve(hostfd socket, struct container *container)
{
	OWNED(host_file) file = host_file_new(&kernel_account, socket);
	struct tether_end *end = file ? NEW(&kernel_account, struct tether_end) : NULL;
	if (!end)
		return -ENOMEM;
	*end = (struct tether_end){ .socket = MOVE(file),
				    .container = container ? container_get(container) : NULL };
	for (int slot = 0; slot < TETHER_SLOTS; slot++)
		end->slots[slot] = HOSTFD_NONE;
	long result = host_thread_start(run_tether, end);
	if (result < 0)
		tether_end_free(end);
	return result;
}

long sentry_boot(void)
{
	return log_failure(serve(first_tether, NULL), "cannot start the Sentry");
}
