#include "runtime/core/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/poller.h"
#include "platform/start.h"
#include "runtime/cgroup/scope.h"
#include "runtime/core/confine.h"
#include "runtime/flags/log_file.h"
#include "runtime/flags/settings.h"
#include "runtime/support/host_process.h"
#include "sentry/boot/boot.h"
#include "sentry/boot/start.h"
#include "sentry/mm/stub_files.h"
#include "sentry/published/published.h"
#include "sentry/syscall/dispatch.h"

enum { RPC_FD = 3, STUB_FILES_FD, LINGER_MILLISECONDS = 1000, RELAY_LINGER_MILLISECONDS = 15000 };

// All that it needs comes down its two sockets. Descriptors 0 and 1 are never free, so that no file
// gets what a library might print.
static long keep_only(hostfd rpc, hostfd stub_files, bool keep_stderr)
{
	int moved = (int)TRY(HOST(fcntl(stub_files.raw, F_DUPFD, STUB_FILES_FD + 1)));
	TRY(HOST(dup2(rpc.raw, RPC_FD)));
	TRY(HOST(dup3(moved, STUB_FILES_FD, O_CLOEXEC)));
	TRY(HOST(close_range(STUB_FILES_FD + 1, UINT32_MAX, 0)));
	OWNED_FD nothing = { (int)TRY(HOST(eventfd(0, EFD_NONBLOCK))) };
	for (int fd = 0; fd < (keep_stderr ? STDERR_FILENO : STDIO_COUNT); fd++)
		TRY(HOST(dup2(nothing.raw, fd)));
	return HOST(fcntl(RPC_FD, F_SETFD, FD_CLOEXEC));
}

// Leaves the Sentry nothing of its caller's that the guest was not given.
static long disinherit(hostfd rpc, hostfd stub_files, bool keep_stderr)
{
	for (char **at = environ; *at; at++)
		explicit_bzero(*at, strlen(*at));
	// As pid 1, the Sentry is then deaf to every signal but SIGKILL and SIGSTOP.
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	TRY(HOST(sigprocmask(SIG_SETMASK, &none, NULL)));
	return keep_only(rpc, stub_files, keep_stderr);
}

// The template is started with the guest's OOM score, which every stub inherits from it.
static long start_confined(const struct sandbox *sandbox, const struct confinement *confinement)
{
	OWNED_FD score = HOSTFD_NONE;
	TRY(oom_score_open(0, &score));
	platform_open_host_load();
	prctl(PR_SET_NAME, "picket-sentry"); // which opens nothing from here on
	TRY(sandbox_clocks_enter(sandbox->clocks));
	TRY(confinement_enter(confinement));
	TRY(oom_score_write(score, sandbox->oom_scores.guest));
	TRY(sentry_start(settings.platform, sandbox->limits));
	return oom_score_write(score, sandbox->oom_scores.helpers);
}

// Only a process in a pid namespace can make its /proc.
static long offer_proc(const struct confinement *confinement, hostfd socket)
{
	if (socket.raw < 0)
		return 0;
	if (!confinement->privileged) // so it is in a new user namespace, which owns no mounts
		TRY(HOST(unshare(CLONE_NEWNS)));
	return gofer_offer_proc(socket);
}

static long run_sentry(const struct sandbox *sandbox, const struct confinement *confinement,
		       hostfd rpc, hostfd stub_files, hostfd proc_socket, bool relay_log)
{
	TRY(log_failure(offer_proc(confinement, proc_socket),
			"cannot mount a /proc for the gofer"));
	TRY(log_failure(disinherit(rpc, stub_files, !relay_log), "cannot close descriptors"));
	sentry_set_rpc((hostfd){ RPC_FD }, relay_log);
	stub_files_set_socket((hostfd){ STUB_FILES_FD });
	if (settings.no_fast_path)
		published_turn_off();
	if (settings.audit_log && settings.serves_engine)
		sentry_audit();
	if (settings.strace)
		syscall_trace_enable(settings.strace_filter);
	log_set_patience(NEVER); // a trace may go to a pager
	TRY(start_confined(sandbox, confinement));
	log_debug("the Sentry is confined");
	TRY(sentry_boot());
	poller_run();
}

static long enter_cgroup(const struct sandbox *sandbox, hostfd rpc)
{
	cpu_set_t before, after;
	bool fits = sched_getaffinity(0, sizeof before, &before) == 0;
	if (!sandbox->scope)
		TRY(cgroup_enter(sandbox->cgroup, 0));
	else if (read(rpc.raw, &(char){ 0 }, 1) != 1) // sent once systemd has moved us
		return -EPIPE;
	// Before Linux 6.2, a move to another cpuset undoes `taskset`.
	if (fits && sched_getaffinity(0, sizeof after, &after) == 0 && !CPU_EQUAL(&before, &after))
		sched_setaffinity(0, sizeof before, &before);
	return 0;
}

long sandbox_start_sentry(struct sandbox *sandbox, bool relay_log)
{
	TRY(settings_resolve_platform());
	struct confinement confinement;
	TRY(confinement_plan(&confinement));
	int ends[2];
	TRY(log_failure(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)),
			"cannot create a socket"));
	OWNED_FD ours = { ends[0] };
	OWNED_FD theirs = { ends[1] };
	OWNED_FD stub_files = HOSTFD_NONE;
	TRY(log_failure(gofer_socket_pair(&sandbox->stub_files, &stub_files),
			"cannot create a socket"));
	TRY(HOST(fcntl(sandbox->stub_files.raw, F_SETFL, O_NONBLOCK))); // it may never read
	OWNED_FD proc_socket = HOSTFD_NONE;
	if (geteuid() == 0)
		TRY(log_failure(gofer_socket_pair(&sandbox->proc_socket, &proc_socket),
				"cannot create a socket"));
	sandbox->sentry = (pid_t)TRY(confinement_fork(&confinement));
	if (sandbox->sentry == 0) {
		hostfd_close(&ours);
		if (!sandbox->cgroup || enter_cgroup(sandbox, theirs) == 0)
			run_sentry(sandbox, &confinement, theirs, stub_files, proc_socket,
				   relay_log);
		_exit(EXIT_PICKET_FAILED);
	}
	if (sandbox->scope) {
		TRY(scope_attach(sandbox->scope, sandbox->cgroup, sandbox->sentry));
		send(ours.raw, "", 1, MSG_NOSIGNAL);
	}
	sandbox->rpc = hostfd_move(&ours);
	sandbox->proc.raw = open("/proc", O_PATH | O_CLOEXEC);
	return 0;
}

static long start_gofer(struct sandbox *sandbox, struct gofer_config *config)
{
	OWNED_FD gofer_end = HOSTFD_NONE;
	OWNED_FD sentry_end = HOSTFD_NONE;
	TRY(gofer_socket_pair(&gofer_end, &sentry_end));
	OWNED_FD proc_socket =
		sandbox->proc_socket.raw > 0 ? hostfd_move(&sandbox->proc_socket) : HOSTFD_NONE;
	config->proc_socket = proc_socket;
	int steering[2] = { -1, -1 };
	if (sandbox->is_steered)
		TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, steering)));
	OWNED_FD steered = config->steering = (hostfd){ steering[1] };
	sandbox->steering.raw = steering[0];
	config->socket = gofer_end;
	config->log = log_file_descriptor();
	config->launcher = getpid();
	sandbox->has_relay = config->network;
	sandbox->gofer = (pid_t)TRY(HOST(fork()));
	if (sandbox->gofer == 0) {
		log_file_enter_gofer();
		gofer_main(config);
	}
	rpc_send_descriptor(sandbox->rpc, RPC_DESCRIPTOR, RPC_SLOT_GOFER, sentry_end);
	return 0;
}

static long send_spec(hostfd rpc, enum rpc_kind kind, const struct text *spec)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(host_memfd("spec", 0, &file));
	if ((size_t)TRY(HOST(write(file.raw, spec->data, spec->len))) != spec->len)
		return -ENOSPC;
	rpc_send_descriptor(rpc, kind, (int)spec->len, file);
	return 0;
}

long sandbox_create(struct sandbox *sandbox, struct gofer_config gofer,
		    struct container_spec *container)
{
	TRY(log_failure(start_gofer(sandbox, &gofer), "cannot start the gofer"));
	container->limits = sandbox->limits;
	container->dropped_capabilities = settings.no_raw_sockets ? CAP_BIT(CAP_NET_RAW) : 0;
	for (size_t i = 0; i < container->mount_count && settings.no_set_id; i++)
		container->mounts[i].flags |= MS_NOSUID;
	SPEC_BYTES(bytes);
	TRY(log_failure(container_spec_code(&bytes, container), "cannot encode the container"));
	return log_failure(send_spec(sandbox->rpc, RPC_CREATE, &bytes.text),
			   "cannot ask for the container");
}

long sandbox_launch(struct sandbox *sandbox, struct process_spec *process)
{
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (!(sandbox->closed_stdio & 1U << fd))
			rpc_send_descriptor(sandbox->rpc, RPC_DESCRIPTOR, fd, (hostfd){ fd });
	SPEC_BYTES(bytes);
	TRY(log_failure(process_spec_code(&bytes, process), "cannot encode the process"));
	return log_failure(send_spec(sandbox->rpc, RPC_LAUNCH, &bytes.text),
			   "cannot ask for the process");
}

long sandbox_change_limits(struct sandbox *sandbox, struct limits changes)
{
	SPEC_BYTES(bytes);
	TRY(limits_code(&bytes, &changes));
	return send_spec(sandbox->rpc, RPC_LIMITS, &bytes.text);
}

long sandbox_change_link(struct sandbox *sandbox, struct link_spec *link, hostfd packets)
{
	if (packets.raw >= 0)
		rpc_send_descriptor(sandbox->rpc, RPC_DESCRIPTOR, RPC_SLOT_PACKETS, packets);
	SPEC_BYTES(bytes);
	TRY(link_spec_code(&bytes, link));
	return send_spec(sandbox->rpc, RPC_LINK, &bytes.text);
}

// Gives the wait status, or 0 if it is still running or was reaped before.
static int reap(pid_t *pid, int options)
{
	int status = 0;
	if (*pid && TEMP_FAILURE_RETRY(waitpid(*pid, &status, options)) != 0)
		*pid = 0;
	return status;
}

static bool ended_well(const struct sandbox *sandbox, const char *name, int status)
{
	if (sandbox->quiet && status == SIGKILL)
		return false;
	if (WIFSIGNALED(status))
		log_error("the %s was killed by signal %d (%s)", name, WTERMSIG(status),
			  strsignal(WTERMSIG(status)));
	else if (status && WEXITSTATUS(status) != EXIT_PICKET_FAILED) // else it has said why
		log_error("the %s failed with status %d", name, WEXITSTATUS(status));
	return status == 0;
}

// A process that has fallen may drop its socket and live on.
static void kill_if_it_lingers(pid_t pid, int milliseconds)
{
	OWNED_FD pidfd = { pidfd_open(pid, 0) };
	if (!pidfd_wait(pidfd, milliseconds))
		kill(pid, SIGKILL);
}

bool sandbox_check(struct sandbox *sandbox, bool wait_for_sentry)
{
	if (wait_for_sentry && sandbox->sentry)
		kill_if_it_lingers(sandbox->sentry, LINGER_MILLISECONDS);
	int sentry_status = reap(&sandbox->sentry, wait_for_sentry ? 0 : WNOHANG);
	return ended_well(sandbox, "gofer", reap(&sandbox->gofer, WNOHANG)) &&
	       ended_well(sandbox, "Sentry", sentry_status);
}

void sandbox_explain_lost_gofer(struct sandbox *sandbox)
{
	if (sandbox->gofer)
		kill_if_it_lingers(sandbox->gofer, LINGER_MILLISECONDS);
	ended_well(sandbox, "gofer", reap(&sandbox->gofer, 0));
}

void sandbox_end(struct sandbox *sandbox)
{
	hostfd_close(&sandbox->rpc);
	// The host kills the stubs along with the Sentry, which is their pid 1.
	if (sandbox->sentry)
		kill(sandbox->sentry, SIGKILL);
	int for_relay = sandbox->was_killed ? LINGER_MILLISECONDS : RELAY_LINGER_MILLISECONDS;
	if (sandbox->gofer)
		kill_if_it_lingers(sandbox->gofer,
				   sandbox->has_relay && sandbox->sentry ? for_relay : 0);
	reap(&sandbox->gofer, 0);
	reap(&sandbox->sentry, 0);
}

// A relay is first given time to send what the guest wrote last.
int sandbox_grace_milliseconds(bool has_relay)
{
	return has_relay ? 15000 : 5000;
}
