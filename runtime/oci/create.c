// create and run.
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/log_file.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/config.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/oci/links.h"
#include "runtime/oci/network.h"
#include "runtime/settings.h"
#include "sentry/system/machine.h"

enum { FLAG_CONSOLE_SOCKET = FLAG_OWN, FLAG_PID_FILE, FLAG_PRESERVE_FDS, FLAG_NEEDLESS };

struct creation {
	struct oci_config config;
	struct attachment attachment;
	struct state state;
};

static long adjust_oom_score(pid_t pid, struct field score)
{
	if (!score.value)
		return 0;
	OWNED_FD fd = { (int)TRY(
		HOST(open(lasting_printf("/proc/%d/oom_score_adj", pid), O_WRONLY | O_CLOEXEC))) };
	return HOST(dprintf(fd.raw, "%d", json_object_get_int(score.value)));
}

static long put_under_limits(const struct creation *c, pid_t pid)
{
	TRY(cgroup_enter(&c->state.cgroup, pid == getpid() ? 0 : pid));
	return log_failure(adjust_oom_score(pid, c->config.oom_score_adj),
			   "cannot set process.oomScoreAdj");
}

// The number that a process has in its own pid namespace.
static long innermost_pid(long pid)
{
	FILE *status = fopen(lasting_printf("/proc/%ld/status", pid), "re");
	long number = 0;
	for (char line[256]; status && !number && fgets(line, sizeof line, status);)
		if (strncmp(line, "NSpid:\t", 7) == 0)
			number = strtol(strrchr(line, '\t'), NULL, 10);
	if (status)
		fclose(status);
	return number;
}

// Gives our pid for the child that the Sentry knows as `number`.
static long find_stub(pid_t sentry, pid_t number)
{
	FILE *children = fopen(lasting_printf("/proc/%d/task/%d/children", sentry, sentry), "re");
	if (!children)
		return -errno;
	long found = -ESRCH;
	for (char word[16]; found < 0 && number && fscanf(children, "%15s", word) == 1;)
		if (innermost_pid(strtol(word, NULL, 10)) == number)
			found = strtol(word, NULL, 10);
	fclose(children);
	return found;
}

// Engines enter the stand-in's mount namespace to reach the container's files, as `podman cp` does.
// There they must not find the host's. We stay root, so nothing of the image's may ever be loaded.
static long enter_root(const char *root)
{
	if (geteuid() != 0)
		return 0;
	TRY(HOST(unshare(CLONE_NEWNS)));
	TRY(HOST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)));
	OWNED_FD tree = { (int)TRY(
		HOST(open_tree(AT_FDCWD, root, OPEN_TREE_CLONE | AT_RECURSIVE))) };
	struct mount_attr inert = { .attr_set = MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOSUID |
						MOUNT_ATTR_NODEV };
	TRY(HOST(mount_setattr(tree.raw, "", AT_EMPTY_PATH | AT_RECURSIVE, &inert, sizeof inert)));
	TRY(HOST(move_mount(tree.raw, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH)));
	TRY(HOST(fchdir(tree.raw)));
	TRY(HOST(syscall(SYS_pivot_root, ".", ".")));
	return HOST(umount2(".", MNT_DETACH));
}

static long listen_for_commands(const struct state *state, hostfd *out)
{
	struct sockaddr_un address = state_control_address(state);
	out->raw =
		(int)TRY(HOST(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
	TRY(HOST(bind(out->raw, (struct sockaddr *)&address, sizeof address)));
	return HOST(listen(out->raw, SOMAXCONN));
}

static long find_sentry(struct creation *c, struct sandbox *sandbox)
{
	if (c->config.joins) {
		struct state other;
		TRY(state_find(c->config.joins, false, &other));
		OWNED_FD directory = other.directory;
		c->state.sentry = other.sentry;
		return container_connect(&other, &sandbox->tether);
	}
	TRY(sandbox_start_sentry(sandbox, true));
	c->state.sentry = host_process_of(sandbox->sentry);
	return 0;
}

static long set_up(struct creation *c, struct stand_in *stand_in)
{
	struct oci_config *config = &c->config;
	struct state *state = &c->state;
	struct sandbox *sandbox = &stand_in->sandbox;
	// Recorded before it exists, so that `delete` finds it whenever we are killed.
	state->stand_in = host_process_of(getpid());
	TRY(state_save(state));
	TRY(cgroup_create(&state->cgroup));
	TRY(resources_apply(&config->resources, &state->cgroup));
	TRY(put_under_limits(c, getpid()));
	machine_probe();
	resources_show_to_guest(&config->resources);
	TRY(find_sentry(c, sandbox));
	bool has_links =
		TRY(network_enter(config->network, !state->is_member && !settings.no_network));
	config->gofer.network = has_links ? net_policy_of_container() : NULL;
	config->container.relay = has_links ? RELAY_BESIDE_HOST : RELAY_NONE;
	TRY(sandbox_create(sandbox, config->gofer, &config->container));
	if (has_links)
		TRY(links_follow(stand_in));
	TRY(sandbox_launch(sandbox, &config->process.spec));
	TRY(log_failure(listen_for_commands(state, &stand_in->control), "cannot take commands"));
	state->gofer = host_process_of(sandbox->gofer);
	long result = stand_in_sync(stand_in);
	if (result == -EPIPE)
		log_error("the sandbox ended before the container was created");
	TRY(result);
	if (state->is_member) {
		long nursery = find_stub(state->sentry.pid, sandbox->nursery);
		TRY(put_under_limits(
			c, (pid_t)TRY(log_failure(nursery, "cannot find the container's stub"))));
	}
	TRY(log_failure(enter_root(state->root), "cannot enter %s", state->root));
	state->progress = STATUS_CREATED;
	TRY(state_save(state));
	hostfd_close(&state->directory);
	return attachment_ready(&c->attachment);
}

static _Noreturn void run_stand_in(struct creation *c)
{
	struct stand_in stand_in;
	if (stand_in_init(&stand_in, c->config.process.spec.argv[0], true) < 0)
		_exit(EXIT_PICKET_FAILED);
	int status = set_up(c, &stand_in) < 0 ? EXIT_PICKET_FAILED : stand_in_wait(&stand_in);
	sandbox_end(&stand_in.sandbox);
	network_give_back();
	_exit(status);
}

// Gives the stand-in's pid.
static long bring_up(struct creation *c, bool start)
{
	long pid = attachment_fork(&c->attachment, &c->config.process, &c->state);
	if (pid == 0)
		run_stand_in(c);
	TRY(state_reload(&c->state));
	TRY(pid);
	TRY(hooks_run(&c->state, "prestart", STATUS_CREATING));
	TRY(hooks_run(&c->state, "createRuntime", STATUS_CREATING));
	TRY(attachment_write_pid(&c->attachment, (pid_t)pid));
	if (start)
		TRY(container_start(&c->state));
	return pid;
}

// Gives the bundle.
static const char *parse_flags(int argc, char **argv, struct attachment *attachment)
{
	static const struct option flags[] = {
		{ "bundle", required_argument, NULL, 'b' },
		{ "detach", no_argument, NULL, 'd' },
		{ "console-socket", required_argument, NULL, FLAG_CONSOLE_SOCKET },
		{ "pid-file", required_argument, NULL, FLAG_PID_FILE },
		{ "preserve-fds", required_argument, NULL, FLAG_PRESERVE_FDS },
		// The guest has neither the host's root nor its keyrings.
		{ "no-pivot", no_argument, NULL, FLAG_NEEDLESS },
		{ "no-new-keyring", no_argument, NULL, FLAG_NEEDLESS },
		{ 0 },
	};
	const char *bundle = ".";
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		if (flag == 'b')
			bundle = optarg;
		if (flag == 'd')
			attachment->detached = true;
		if (flag == FLAG_CONSOLE_SOCKET)
			attachment->console_socket = optarg;
		if (flag == FLAG_PID_FILE)
			attachment->pid_file = optarg;
		if (flag == FLAG_PRESERVE_FDS && strcmp(optarg, "0") != 0)
			usage_error("--preserve-fds is not supported");
	}
	if (settings.systemd_cgroup)
		usage_error("--systemd-cgroup is not supported: use the cgroupfs driver");
	return bundle;
}

static long create(int argc, char **argv, bool start)
{
	struct creation c = { .attachment.detached = !start };
	const char *bundle = parse_flags(argc, argv, &c.attachment);
	const char *id = container_id_operand(argc, argv);
	c.config = oci_config_read(bundle);
	attachment_check(&c.attachment, &c.config.process);
	char now[TIMESTAMP_SIZE];
	timestamp_now(now);

	struct state *state = &c.state;
	TRY(state_create(id, state));
	state->bundle = c.config.bundle;
	state->root = c.config.gofer.exports[0].host_path;
	state->created = now;
	state->config = c.config.json.value;
	state->is_member = c.config.joins;
	state->cgroup = cgroup_locate(c.config.cgroup_path ?: lasting_printf("picket-%s", id));
	long pid = bring_up(&c, start);
	if (pid < 0) {
		IGNORE(container_destroy(state));
		return pid;
	}
	state_unlock(state);
	if (c.attachment.detached)
		return 0;

	int status = attachment_wait((pid_t)pid);
	if (state_open(id, true, state) == 0 && state->stand_in.pid == pid)
		TRY(container_destroy(state));
	return status;
}

long command_create(int argc, char **argv)
{
	return create(argc, argv, false);
}

long command_run(int argc, char **argv)
{
	return create(argc, argv, true);
}
