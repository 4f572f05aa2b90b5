// The gofer is a file server for one container. The Sentry can open no host path, so it asks here.
//
// Start:    the launcher forks the gofer with a list of exports, the host paths that the guest may
//           see. The gofer binds them into an empty mount namespace, drops its privileges and
//           installs a seccomp filter (confine.c) before it reads a request.
// Threads:  the main thread hands out channels and runs the network relay (relay.c). A channel is a
//           socket with a thread of its own, which serves one request at a time (channel.c).
// Requests: one names a file by export and path, or by a descriptor that the gofer gave out.
//           If the host has renamed its directory, handles.c finds the new path.
//           target.c resolves that to an O_PATH descriptor without following a symlink, and the
//           handlers act on the descriptor, so a rename on the host cannot swap the file. A regular
//           file goes to the Sentry as an open descriptor, and its reads and writes never come
//           here.
// Trust:    the Sentry checks the guest's permissions. The gofer assumes that the Sentry has been
//           taken over, and enforces only what protects the host: nothing outside the exports,
//           nothing hidden, no change to what is read-only or protected, and no descriptor that
//           leads further.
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
#include "gofer/handles.h"
#include "gofer/relay.h"
#include "gofer/steering.h"

// A Sentry thread that waits for a reply wakes this often to check whether its task was killed.
enum { RECEIVE_TIMEOUT_US = 200000 };

struct server server;

long gofer_socket_pair(hostfd *gofer_end, hostfd *sentry_end)
{
	int pair[2];
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair)));
	OWNED_FD ours = { pair[0] };
	OWNED_FD theirs = { pair[1] };
	struct timeval timeout = { .tv_usec = RECEIVE_TIMEOUT_US };
	TRY(HOST(setsockopt(theirs.raw, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout)));
	*gofer_end = hostfd_move(&ours);
	*sentry_end = hostfd_move(&theirs);
	return 0;
}

static void detach_from_launcher(const struct gofer_config *config)
{
	enum { FIXED = 6 };
	hostfd kept[FIXED + POLICY_PORTS_MAX] = { { STDERR_FILENO }, config->socket,
						  config->log,	     config->journal,
						  config->steering,  config->proc_socket };
	size_t port_count = config->network ? config->network->port_count : 0;
	for (size_t i = 0; i < port_count; i++)
		kept[FIXED + i] = config->network->ports[i].socket;
	hostfd_close_others(0, kept, FIXED + port_count);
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
				  .host_sockets = config->host_sockets,
				  .guest_uid = config->guest_uid,
				  .guest_gid = config->guest_gid,
				  .protection = config->protection };
	host_cpus_read();
	TRY(log_failure(poller_init(), "the gofer cannot make an epoll"));
	if (config->journal.raw > 0)
		TRY(log_failure(journal_start(0, config->journal), "cannot keep a journal"));
	if (config->steering.raw > 0)
		TRY(log_failure(steering_start(config->steering),
				"the gofer cannot take requests"));
	if (config->network)
		TRY(relay_start(config->network));
	server.has_hosts_proc = TRY(confine_to_exports(config, server.rootless, roots));
	if (config->proc_socket.raw > 0)
		close(config->proc_socket.raw);
	handles_set_up();
	TRY(log_failure(find_memfd_device(), "the gofer cannot make a memfd"));
	// Set only now, because entering a user namespace can clear the parent-death signal.
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != config->launcher)
		return -ESRCH;
	return confine_privileges(config->network, server.has_hosts_proc && !server.rootless);
}

// If no channel can be made, the reply has no descriptor.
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
	detach_from_launcher(config);
	struct poller_watch control = { .fd = config->socket, .ready = control_ready };
	if (set_up(config) < 0 ||
	    log_failure(poller_add(&control, EPOLLIN), "the gofer cannot watch its socket") < 0)
		_exit(EXIT_PICKET_FAILED);
	offer_channel(control.fd);
	poller_run();
}
