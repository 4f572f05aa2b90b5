#include "runtime/sandbox.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/poller.h"
#include "runtime/confine.h"
#include "runtime/settings.h"
#include "sentry/boot/boot.h"
#include "sentry/filter.h"
#include "sentry/syscall/dispatch.h"
#include "sentry/system/machine.h"

enum { DESCRIPTORS_AT_START = 1024 };

static long start_gofer(const struct sandbox_spec *spec, hostfd *sentry_end)
{
	OWNED_FD gofer_end = HOSTFD_NONE;
	TRY(gofer_socket_pair(&gofer_end, sentry_end));
	struct gofer_config config = {
		.exports = spec->exports,
		.export_count = spec->export_count,
		.socket = gofer_end,
		.launcher = getpid(),
		.guest_uid = spec->process.uid,
		.guest_gid = spec->process.gid,
	};
	long pid = HOST(fork());
	if (pid == 0)
		gofer_main(&config);
	return pid;
}

// Closes every descriptor from 3 up but those in `kept`.
static long close_others(const hostfd *kept, size_t count)
{
	for (unsigned from = 3;;) {
		unsigned next = UINT32_MAX;
		for (size_t i = 0; i < count; i++)
			if ((unsigned)kept[i].raw >= from)
				next = MIN(next, (unsigned)kept[i].raw);
		if (next > from)
			TRY(HOST(close_range(from, next - 1, 0)));
		if (next == UINT32_MAX)
			return 0;
		from = next + 1;
	}
}

// Leaves the Sentry nothing of its caller's that the guest was not given.
static long disinherit(const hostfd *kept, size_t count)
{
	for (char **at = environ; *at; at++)
		explicit_bzero(*at, strlen(*at));
	// As pid 1, the Sentry is then deaf to every signal but SIGKILL and SIGSTOP.
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	TRY(HOST(sigprocmask(SIG_SETMASK, &none, NULL)));
	return close_others(kept, count);
}

// Once there are threads, each doubling of the table waits for an RCU grace period.
static void grow_descriptor_table(void)
{
	hostfd high = { fcntl(STDERR_FILENO, F_DUPFD, DESCRIPTORS_AT_START - 1) };
	hostfd_close(&high);
}

// In the order that platform/start.h gives.
static long raise_walls(const struct confinement *confinement)
{
	TRY(confinement_enter(confinement));
	TRY(log_failure(poller_init(), "cannot create the Sentry's epoll"));
	TRY(platform_spawn(settings.platform, syscall_rides(), machine_busy_cpus()));
	struct filter_program filter;
	TRY(log_failure(sentry_filter_compile(settings.platform, &filter),
			"cannot compile the Sentry's filter"));
	TRY(log_failure(sentry_filter_install(&filter), "cannot install the Sentry's filter"));
	return log_failure(platform_serve(), "cannot start the platform");
}

static long run_sentry(const struct sandbox_spec *spec, const struct confinement *confinement,
		       hostfd gofer, hostfd tether)
{
	prctl(PR_SET_NAME, "picket-sentry");
	hostfd kept[] = { gofer, tether };
	TRY(log_failure(disinherit(kept, ARRAY_SIZE(kept)), "cannot close descriptors"));
	// The guest may close its stderr, and the log must outlast that.
	int stderr_copy = (int)TRY(log_failure(HOST(dup(STDERR_FILENO)), "cannot copy stderr"));
	struct process_ends ends = { { { STDIN_FILENO }, { STDOUT_FILENO }, { stderr_copy } },
				     tether };
	grow_descriptor_table();
	if (settings.strace)
		syscall_trace_enable();
	TRY(raise_walls(confinement));
	log_debug("the Sentry is confined");
	TRY(sentry_boot(&spec->container, &spec->process, gofer, &ends));
	poller_run();
}

static long start_sentry(const struct sandbox_spec *spec, hostfd gofer, hostfd *tether)
{
	machine_probe();
	struct confinement confinement;
	confinement_plan(&confinement);
	int ends[2];
	TRY(log_failure(
		HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends)),
		"cannot create a socket"));
	*tether = (hostfd){ ends[0] };
	OWNED_FD sentry_end = { ends[1] };
	long pid = confinement_fork(&confinement);
	if (pid == 0) {
		run_sentry(spec, &confinement, gofer, sentry_end);
		_exit(EXIT_PICKET_FAILED);
	}
	return pid;
}

long sandbox_start(const struct sandbox_spec *spec, struct sandbox *out)
{
	TRY(settings_resolve_platform());
	struct sandbox sandbox = { .tether = HOSTFD_NONE };
	OWNED_FD gofer = HOSTFD_NONE;
	sandbox.gofer =
		(pid_t)TRY(log_failure(start_gofer(spec, &gofer), "cannot start the gofer"));
	long sentry = start_sentry(spec, gofer, &sandbox.tether);
	if (sentry < 0) {
		sandbox_end(&sandbox);
		return sentry;
	}
	sandbox.sentry = (pid_t)sentry;
	log_debug("the gofer is process %d, and the Sentry %d", sandbox.gofer, sandbox.sentry);
	*out = sandbox;
	return 0;
}

// Gives the wait status, or 0 if it is still running or was reaped before.
static int reap(pid_t *pid, int options)
{
	int status = 0;
	if (*pid && TEMP_FAILURE_RETRY(waitpid(*pid, &status, options)) != 0)
		*pid = 0;
	return status;
}

static bool ended_well(const char *name, int status)
{
	if (WIFSIGNALED(status))
		log_error("the %s was killed by signal %d (%s)", name, WTERMSIG(status),
			  strsignal(WTERMSIG(status)));
	else if (status && WEXITSTATUS(status) != EXIT_PICKET_FAILED) // else it has said why
		log_error("the %s failed with status %d", name, WEXITSTATUS(status));
	return status == 0;
}

bool sandbox_check(struct sandbox *sandbox, bool wait_for_sentry)
{
	int sentry_status = reap(&sandbox->sentry, wait_for_sentry ? 0 : WNOHANG);
	return ended_well("gofer", reap(&sandbox->gofer, WNOHANG)) &&
	       ended_well("Sentry", sentry_status);
}

void sandbox_end(struct sandbox *sandbox)
{
	hostfd_close(&sandbox->tether);
	// The host kills the stubs along with the Sentry, which is their pid 1.
	if (sandbox->sentry)
		kill(sandbox->sentry, SIGKILL);
	if (sandbox->gofer)
		kill(sandbox->gofer, SIGKILL);
	reap(&sandbox->gofer, 0);
	reap(&sandbox->sentry, 0);
}
