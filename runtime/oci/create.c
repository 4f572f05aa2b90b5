// create, run and restore.
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/cgroup/oom.h"
#include "runtime/core/request.h"
#include "runtime/flags/audit_log.h"
#include "runtime/flags/disk_directory.h"
#include "runtime/flags/log_file.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/checkpoint.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/config.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/oci/links.h"
#include "runtime/oci/namespaces.h"
#include "runtime/oci/network.h"
#include "runtime/oci/outside.h"
#include "runtime/oci/pod.h"
#include "runtime/oci/relayed.h"
#include "runtime/snapshot/restore.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"
#include "sentry/machine.h"

enum { FLAG_KEEP = FLAG_AFTER_ATTACHMENT, FLAG_IMAGE_PATH, FLAG_NEEDLESS };

struct creation {
	struct oci_config config;
	struct attachment attachment;
	struct state state;
	const char *image_path; // of a checkpoint, or NULL
	struct saved_sandbox saved;
	bool keeps; // the state of a `run` that has ended
};

static long enter_cgroup(const struct oci_config *config, struct state *state)
{
	if (config->scope.unit) {
		TRY(scope_enter(config->scope, &config->resources, &state->cgroup));
		state->scope = config->scope.unit;
		TRY(state_save(state));
		TRY(cgroup_descend(&state->cgroup, NULL));
	} else {
		TRY(cgroup_create(&state->cgroup));
		TRY(cgroup_enter(&state->cgroup, 0));
	}
	TRY(resources_apply(&config->resources, &state->cgroup));
	return state->scope ? scope_copy_limits(state->scope, &state->cgroup) : 0;
}

// The first container's stubs got their cgroup and their score from the Sentry.
static long place_guest(const struct creation *c, const struct sandbox *sandbox)
{
	const struct state *state = &c->state;
	if (!state->is_member)
		return 0;
	pid_t fork_server = (pid_t)TRY(pod_find_stub(state, sandbox->fork_server));
	TRY(cgroup_enter(&state->cgroup, fork_server));
	return oom_score_set(fork_server, sandbox->oom_scores.guest);
}

static long find_sentry(struct creation *c, struct sandbox *sandbox)
{
	if (c->config.joins) {
		struct state other;
		TRY(state_find(c->config.joins, false, &other));
		OWNED_FD directory = other.directory;
		c->state.sentry = other.sentry;
		TRY(pod_check(&other));
		return container_connect(&other, &sandbox->rpc);
	}
	TRY(audit_log_open(c->state.id));
	TRY(sandbox_start_sentry(sandbox, true));
	c->state.sentry = host_process_of(sandbox->sentry);
	return 0;
}

static long find_disk(struct oci_config *config)
{
	const char **path = &config->gofer.disk_path;
	if (!settings.overlay_disk)
		return 0;
	if (settings.overlay_disk[0])
		TRY(disk_directory_in("--overlay2", settings.overlay_disk, path));
	else
		*path = disk_directory_default();
	config->container.has_disk = *path;
	config->container.disk_limit = settings.overlay_size;
	if (!*path)
		log_warning("writes are held in memory, since " NO_DISK_DIRECTORY
			    "; name one with --overlay2=root:dir=DIR");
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
	TRY(find_disk(config));
	TRY(enter_cgroup(config, state));
	machine_probe();
	sandbox->limits = resources_for_guest(&config->resources);
	TRY(oom_scores_choose(config->oom_score, sandbox->limits.memory > 0, &sandbox->oom_scores));
	if (c->image_path)
		TRY(saved_sandbox_open("--image-path", c->image_path, &c->saved));
	sandbox->clocks = c->saved.clocks;
	TRY(find_sentry(c, sandbox));
	TRY(outside_map_ids(config, state_path(state->id)));
	TRY(oci_namespaces_enter_pinned(config));
	enum network_kind network = TRY(
		network_enter(config->network, config->container.shared_namespaces & CLONE_NEWNET));
	bool has_links = network == NETWORK_LINKS;
	config->gofer.network = has_links ? net_policy_of_container() : NULL;
	config->container.relay = has_links ? RELAY_BESIDE_HOST : RELAY_NONE;
	if (network == NETWORK_RELAYED)
		TRY(relayed_configure(config));
	TRY(sandbox_create(sandbox, config->gofer, &config->container));
	if (has_links)
		TRY(links_follow(stand_in));
	TRY(c->image_path
		    ? saved_sandbox_restore(&c->saved, sandbox, true)
		    : container_launch(sandbox, &config->process.spec, c->attachment.preserved));
	TRY(log_failure(state_listen(state, CONTROL_SOCKET, &stand_in->control),
			"cannot take commands"));
	state->gofer = host_process_of(sandbox->gofer);
	long result = stand_in_sync(stand_in);
	if (result == -EPIPE)
		log_error("the sandbox ended before the container was created");
	TRY(result);
	TRY(place_guest(c, sandbox));
	TRY(outside_show_container(config, state->sentry.pid));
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
	if (c->config.cgroup_path) {
		struct cgroup cgroup = cgroup_locate(c->config.cgroup_path);
		if (cgroup_is_in_use(&cgroup))
			return log_failure(-EBUSY, "linux.cgroupsPath %s holds other processes",
					   c->config.cgroup_path);
		c->state.cgroup = cgroup;
	}
	long pid = attachment_fork(&c->attachment, &c->config.process, &c->state);
	if (pid == 0)
		run_stand_in(c);
	TRY(state_reload(&c->state));
	TRY(pid);
	if (c->state.is_member)
		TRY(pod_join(&c->state));
	for (int kind = HOOK_PRESTART; kind <= HOOK_CREATE_CONTAINER; kind++)
		TRY(hooks_run(&c->state, kind));
	TRY(attachment_write_pid(&c->attachment, (pid_t)pid));
	if (start)
		TRY(container_start(&c->state));
	return pid;
}

// Gives the bundle.
static const char *parse_flags(int argc, char **argv, struct creation *c)
{
	static const struct option flags[] = {
		{ "bundle", required_argument, NULL, 'b' },
		ATTACHMENT_FLAGS,
		{ "keep", no_argument, NULL, FLAG_KEEP },
		// The guest has neither the host's root nor its keyrings.
		{ "no-pivot", no_argument, NULL, FLAG_NEEDLESS },
		{ "no-new-keyring", no_argument, NULL, FLAG_NEEDLESS },
		{ 0 },
	};
	static const struct option of_restore[] = {
		{ "bundle", required_argument, NULL, 'b' },
		ATTACHMENT_FLAGS,
		CHECKPOINT_FLAGS(FLAG_IMAGE_PATH, FLAG_NEEDLESS),
		{ "no-pivot", no_argument, NULL, FLAG_NEEDLESS },
		{ "no-subreaper", no_argument, NULL, FLAG_NEEDLESS },
		{ "lazy-pages", no_argument, NULL, FLAG_NEEDLESS },
		{ "lsm-profile", required_argument, NULL, FLAG_NEEDLESS },
		{ "lsm-mount-context", required_argument, NULL, FLAG_NEEDLESS },
		{ 0 },
	};
	const struct option *known = c->image_path ? of_restore : flags;
	const char *bundle = ".";
	for (int flag; (flag = settings_next_flag(argc, argv, known, true)) != -1;) {
		if (flag == FLAG_IMAGE_PATH)
			c->image_path = optarg;
		if (flag == 'b')
			bundle = optarg;
		c->keeps |= flag == FLAG_KEEP;
		attachment_take_flag(&c->attachment, flag);
	}
	return bundle;
}

static long create(int argc, char **argv, bool start, const char *image_path)
{
	struct creation c = { .attachment.detached = !start, .image_path = image_path };
	const char *bundle = parse_flags(argc, argv, &c);
	const char *id = container_id_operand(argc, argv);
	if (c.image_path)
		TRY(given_path_resolve("--image-path", c.image_path, (char **)&c.image_path));
	c.config = oci_config_read(bundle, id);
	if (c.image_path && c.config.joins)
		usage_error("a checkpoint cannot be restored into a pod");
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
	state->egress = settings.egress;
	long pid = bring_up(&c, start);
	if (pid < 0) {
		IGNORE(container_destroy(state));
		return pid;
	}
	state_unlock(state);
	if (c.attachment.detached)
		return 0;

	int status = attachment_wait(&c.attachment, (pid_t)pid);
	if (!c.keeps && state_open(id, true, state) == 0 && state->stand_in.pid == pid)
		TRY(container_destroy(state));
	return status;
}

long command_create(int argc, char **argv)
{
	return create(argc, argv, false, NULL);
}

long command_run(int argc, char **argv)
{
	return create(argc, argv, true, NULL);
}

long command_restore(int argc, char **argv)
{
	return create(argc, argv, true, CHECKPOINT_PATH);
}
