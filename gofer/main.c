// The gofer's start, and its main thread, which hands out channels.
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/journal.h"
#include "base/log.h"
#include "base/poller.h"
#include "gofer/confine.h"
#include "gofer/relay.h"
#include "gofer/server.h"

// How often a Sentry thread that waits for us looks whether it has been killed.
enum { SENTRY_PATIENCE_US = 200000 };

struct server server;

long gofer_socket_pair(hostfd *gofer_end, hostfd *sentry_end)
{
	int pair[2];
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair)));
	OWNED_FD ours = { pair[0] };
	OWNED_FD theirs = { pair[1] };
	struct timeval patience = { .tv_usec = SENTRY_PATIENCE_US };
	TRY(HOST(setsockopt(theirs.raw, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience)));
	*gofer_end = hostfd_move(&ours);
	*sentry_end = hostfd_move(&theirs);
	return 0;
}

static void leave_launcher_behind(const struct gofer_config *config)
{
	const hostfd kept[] = {
		{ STDERR_FILENO }, config->socket, config->log, config->journal, config->proc_socket
	};
	hostfd_close_others(0, kept, ARRAY_SIZE(kept));
	if (config->journal.raw > 0)
		journal_start(config->journal);
	for (char **at = environ; *at; at++)
		explicit_bzero(*at, strlen(*at));
	setsid();
	umask(0);
	prctl(PR_SET_NAME, "picket-gofer");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static long find_memfd_device(void)
{
	OWNED_FD sample = HOSTFD_NONE;
	struct stat status;
	TRY(host_memfd("sample", 0, &sample));
	TRY(HOST(fstat(sample.raw, &status)));
	server.memfd_dev = status.st_dev;
	return 0;
}

static long set_up(const struct gofer_config *config)
{
	if (config->export_count > GOFER_EXPORTS_MAX)
		return log_failure(-E2BIG, "more than %d host paths to share", GOFER_EXPORTS_MAX);
	static hostfd roots[GOFER_EXPORTS_MAX];
	server = (struct server){ .exports = config->exports,
				  .roots = roots,
				  .export_count = config->export_count,
				  .rootless = geteuid() != 0,
				  .serves_engine = config->serves_engine,
				  .guest_uid = config->guest_uid,
				  .guest_gid = config->guest_gid,
				  .protection = config->protection };
	host_cpus_read();
	TRY(log_failure(poller_init(), "the gofer cannot make an epoll"));
	if (config->network)
		TRY(relay_start(config->network));
	server.has_hosts_proc = TRY(confine_to_exports(config, server.rootless, roots));
	if (config->proc_socket.raw > 0)
		close(config->proc_socket.raw);
	TRY(log_failure(find_memfd_device(), "the gofer cannot make a memfd"));
	// After the user namespace, whose change of credentials could clear it.
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != config->launcher)
		return -ESRCH;
	return confine_privileges(config->network, server.has_hosts_proc && !server.rootless);
}

// A reply without a descriptor is a refusal.
static void offer_channel(hostfd control)
{
	OWNED_FD channel = HOSTFD_NONE;
	IGNORE(channel_start(&channel));
	char byte = 0;
	IGNORE(gofer_send(control, &(struct iovec){ &byte, 1 }, 1, channel));
}

static void control_ready(struct poller_watch *watch, uint32_t events)
{
	char byte;
	OWNED_FD unwanted = HOSTFD_NONE;
	if (gofer_receive(watch->fd, &(struct iovec){ &byte, 1 }, 1, &unwanted) > 0) {
		offer_channel(watch->fd);
		return;
	}
	poller_remove(watch);
	flows_finish();
}

void gofer_main(const struct gofer_config *config)
{
	leave_launcher_behind(config);
	struct poller_watch control = { .fd = config->socket, .ready = control_ready };
	if (set_up(config) < 0 ||
	    log_failure(poller_add(&control, EPOLLIN), "the gofer cannot watch its socket") < 0)
		_exit(EXIT_PICKET_FAILED);
	offer_channel(control.fd);
	poller_run();
}
