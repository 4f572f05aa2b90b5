// The launcher. It plans the view and the limits, starts the Sentry and the gofer, and stands in
// for the guest's first process until that ends. The Sentry outlives the guest, so the launcher
// then asks it for the layer and the report, and only afterwards ends it.
#include "runtime/do/do.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/changes/review.h"
#include "runtime/do/callers.h"
#include "runtime/do/changes.h"
#include "runtime/do/decoys.h"
#include "runtime/do/dropped.h"
#include "runtime/do/explain.h"
#include "runtime/do/git_identity.h"
#include "runtime/do/hidden_list.h"
#include "runtime/do/image.h"
#include "runtime/do/kept_state.h"
#include "runtime/do/layer_index.h"
#include "runtime/do/layers.h"
#include "runtime/do/memory_sample.h"
#include "runtime/do/named.h"
#include "runtime/do/places.h"
#include "runtime/do/ports.h"
#include "runtime/do/report.h"
#include "runtime/do/up.h"
#include "runtime/do/watchdog.h"
#include "runtime/flags/disk_directory.h"
#include "runtime/flags/settings.h"
#include "runtime/snapshot/restore.h"
#include "runtime/snapshot/save.h"
#include "runtime/store/store.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"
#include "sentry/syscall/profile.h"

enum { STALL_MILLISECONDS = 30000 };

// Each part is in use only if its flag was given.
struct run {
	struct do_options options;
	struct stand_in stand_in;
	struct layer *layers;
	struct new_layer kept;
	struct report report;
	struct state state;
	struct watchdog watchdog;
	struct changeset changes;
	long review; // from review_prepare
	struct saved_sandbox saved;
	const char *disk_path; // NULL if there is no disk
	const char *host_cwd, *git_config;
	int64_t started_at;
};

// Later commands act on the pids and run the hooks that they find there, and a state has its
// sandbox's environment. So a run without a name is kept out as well.
static long protect_states(struct view *view)
{
	char *real;
	for (const char *const *root = state_default_roots(); *root; root++)
		if (resolve_path(*root, &real) == 0)
			TRY(view_protect_all(view, real));
	return settings.root && resolve_path(settings.root, &real) == 0
		       ? view_protect_all(view, real)
		       : 0;
}

// All that needs no undoing.
static long plan(struct run *run)
{
	struct do_options *o = &run->options;
	run->host_cwd = o->image_name ? o->cwd : o->process.cwd;
	o->view.may_have_root = o->process.uid == 0 || do_options_take_commands(o);
	TRY(view_finish(&o->view, &o->process, do_options_variable(o, "HOME")));
	const char *stores = store_top();
	if (stores)
		TRY(view_protect_all(&o->view, stores));
	TRY(view_protect_all(&o->view, layer_index_fallback()));
	TRY(protect_states(&o->view));
	for (char **file = o->flag_files; *file; file++)
		TRY(view_keep_read_only(&o->view, *file));
	run->git_config = git_identity_config(o);
	if (run->git_config)
		o->process.envp =
			words_append(o->process.envp, "GIT_CONFIG_SYSTEM=" GIT_CONFIG_PATH);
	explain_withheld_home(o);
	if (!o->cwd && !o->image_name)
		o->cwd = cow_moved_to(&o->view, o->process.cwd);
	if (o->cwd) {
		TRY(explain_hidden_directory(o, o->cwd));
		o->process.cwd = path_as_name(o->cwd);
	}
	run->layers = lasting_array(o->layer_count, sizeof *run->layers);
	if (o->layer_count > LAYERS_MAX)
		usage_error("--layer can be given at most %d times", LAYERS_MAX);
	for (size_t i = 0; i < o->layer_count; i++)
		TRY(layer_open(o->layers[i], &o->view, &run->layers[i]));
	if (o->name)
		IGNORE(state_path(o->name));
	if (o->review)
		TRY(review_check_terminal());
	if (o->from)
		TRY(saved_sandbox_open("--from", o->from, &run->saved));
	return o->report ? report_begin(o->report, &run->report) : 0;
}

static long find_disk(struct run *run)
{
	struct do_options *o = &run->options;
	if (o->state)
		return kept_state_claim(o->state, &o->view, &run->disk_path);
	if (o->disk_parent)
		return disk_directory_in("--disk-dir", o->disk_parent, &run->disk_path);
	run->disk_path = disk_directory_default();
	if (!run->disk_path && o->disk_limit) {
		log_error("--disk: " NO_DISK_DIRECTORY "; name one with --disk-dir");
		return -ENODEV;
	}
	if (!run->disk_path && !o->quiet)
		log_warning("writes are held in memory, since " NO_DISK_DIRECTORY
			    "; name one with --disk-dir");
	return 0;
}

static long prepare(struct run *run)
{
	struct do_options *o = &run->options;
	if (o->report)
		TRY(view_protect(&o->view, o->report));
	if (o->keep) {
		TRY(new_layer_begin(o->keep, &run->kept));
		TRY(view_protect(&o->view, o->keep));
	}
	TRY(ports_bind(o));
	if (o->name) {
		TRY(name_claim(o, &run->state));
		run->state.root = view_own_root(&o->view) ?: "";
	}
	if (o->from)
		TRY(view_protect(&o->view, run->saved.path));
	if (o->from && o->name)
		snapshot_note_last(&run->state, run->saved.path);
	for (char **path = o->guarded; path && *path; path++)
		TRY(view_protect(&o->view, *path));
	TRY(find_disk(run));
	if (o->state)
		TRY(hidden_list_extend(path_parent(run->disk_path), &o->view));
	else if (run->disk_path)
		TRY(view_protect(&o->view, run->disk_path));
	if (o->profile)
		profile_enable();
	TRY(caps_prepare(&o->caps));
	return o->is_up ? up_leave_caller(&run->state) : 0;
}

static long create_container(struct run *run)
{
	struct do_options *o = &run->options;
	struct utsname host; // its name is the one that the guest's /etc/hosts knows
	uname(&host);
	struct container_spec container = { .host_name = host.nodename,
					    .hosts = image_hosts(o, host.nodename),
					    .git_config = run->git_config };
	explain_in_hints(o, &container);
	struct gofer_config gofer = { .guest_uid = o->process.uid,
				      .guest_gid = o->process.gid,
				      .journal = run->report.gofer_journal };
	if (o->view.may_have_root)
		TRY(decoys_describe(&o->view, &container));
	view_describe(&o->view, &container, &gofer);
	gofer.disk_path = run->disk_path;
	gofer.disk_is_kept = container.disk_is_kept = o->state;
	container.has_disk = run->disk_path;
	container.disk_limit = o->disk_limit;
	layers_describe(run->layers, o->layer_count, &container, &gofer);
	TEXT(resolv_conf, &kernel_account);
	bool may_get_rules = o->is_up && !settings.no_network;
	if (may_get_rules || net_policy_reaches_out(&o->network))
		TRY(log_failure(net_policy_read_host(&o->network, "/etc/resolv.conf", &resolv_conf),
				"cannot read the host's network settings"));
	// A snapshot may need the mount that its own sandbox had there.
	container.resolv_conf = resolv_conf.data ?: o->from ? "" : NULL;
	gofer.network = net_policy_is_empty(&o->network) && !may_get_rules ? NULL : &o->network;
	container.relay = gofer.network ? RELAY_ROUTED : RELAY_NONE;
	run->stand_in.sandbox.is_steered = o->name;
	TRY(sandbox_create(&run->stand_in.sandbox, gofer, &container));
	ports_close(&o->network);
	return 0;
}

// Without it, the limits would no longer hold.
static void replace_watchdog(struct stand_in *stand_in)
{
	struct watchdog *watchdog = &container_of(stand_in, struct run, stand_in)->watchdog;
	if (stand_in->has_ended || !stand_in->sandbox.sentry || watchdog_restart(watchdog) < 0)
		stand_in_end_broken(stand_in);
	stand_in->changes = watchdog->pidfd;
}

static void continue_watchdog(struct stand_in *stand_in)
{
	pidfd_send_signal(stand_in->changes.raw, SIGCONT, NULL, 0); // in case it was stopped
}

// The guest is the first that the host kills, in the sandbox and on the whole machine.
static long choose_oom_scores(const struct caps *caps, struct oom_scores *out)
{
	if (caps->memory && !caps->memory_is_sampled)
		return oom_scores_choose(OOM_SCORE_MAX, true, out);
	*out = (struct oom_scores){ OOM_SCORE_MAX, oom_score_of(0) };
	return 0;
}

static long start(struct run *run)
{
	struct do_options *o = &run->options;
	struct sandbox *sandbox = &run->stand_in.sandbox;
	sandbox->cgroup = &o->caps.cgroup;
	sandbox->limits = o->caps.limits;
	sandbox->scope = o->caps.scope;
	sandbox->clocks = run->saved.clocks;
	sandbox->closed_stdio = o->is_up ? ~0U : settings.closed_stdio;
	TRY(choose_oom_scores(&o->caps, &sandbox->oom_scores));
	TRY(sandbox_start_sentry(sandbox, false));
	TRY(create_container(run));
	rpc_send_descriptor(sandbox->rpc, RPC_WATCH,
			    !sandbox->has_relay && !settings.no_network && !o->quiet,
			    o->report ? run->report.sentry_journal : HOSTFD_NONE);
	if (o->from)
		TRY(saved_sandbox_restore(&run->saved, sandbox, o->resumes));
	if (o->is_trial)
		return stand_in_sync(&run->stand_in);
	if (!o->resumes)
		TRY(sandbox_launch(sandbox, &o->process));
	job_report(&run->stand_in.job, sandbox->rpc);
	if (o->name)
		TRY(callers_listen(o, &run->state, &run->stand_in, &run->watchdog));
	if (o->is_up)
		TRY(stand_in_sync(&run->stand_in));
	if (o->name)
		TRY(name_publish(&run->state, sandbox, &o->caps));
	TRY(watchdog_start(&run->watchdog, sandbox, &o->caps, o->report));
	run->stand_in.changes = run->watchdog.pidfd;
	run->stand_in.take_changes = replace_watchdog;
	run->stand_in.child_changed = continue_watchdog;
	run->started_at = clock_now();
	rpc_send(sandbox->rpc, RPC_START, 0);
	return o->is_up ? up_tell_ready() : 0;
}

static void measure_cgroup(const struct caps *caps, struct outcome *outcome)
{
	if (!caps->memory || caps->memory_is_sampled)
		return;
	outcome->cgroup_high_water = memory_high_water(&caps->cgroup);
	outcome->most_cache = MAX(outcome->most_cache, memory_sample_cgroup(&caps->cgroup).cache);
	if (caps_memory_was_passed(caps)) // then the host had dropped all that it could
		outcome->most_held = MAX(outcome->most_held, outcome->cgroup_high_water);
}

// Says which cap ended the program, if one did.
static struct outcome judge(struct run *run)
{
	const struct stand_in *s = &run->stand_in;
	const struct caps *caps = &run->options.caps;
	struct findings findings = watchdog_stop(&run->watchdog);
	struct outcome outcome = stand_in_outcome(s);
	outcome.wall_ns = run->started_at ? clock_now() - run->started_at : 0;
	outcome.sandbox_cpu_ns =
		host_process_cpu(s->sandbox.sentry) + host_process_cpu(s->sandbox.gofer);
	outcome.most_held = findings.most_held;
	outcome.most_cache = findings.most_cache;
	measure_cgroup(caps, &outcome);
	bool was_killed = !s->has_exited || outcome.signal == SIGKILL;
	bool passed_memory = findings.has_killed_for_memory || caps_memory_was_passed(caps);
	if (passed_memory && (!run->options.is_up || was_killed)) // else `exec` has said so
		log_error("killed %s for passing --memory %s",
			  was_killed && !findings.timed_out ? "the program" : "a process",
			  caps->memory_text);
	if (was_killed && findings.timed_out) {
		log_error("killed the program for passing --timeout %s", caps->timeout_text);
		outcome.status = EXIT_TIMED_OUT;
		outcome.reason = "timeout";
	} else if (was_killed && passed_memory) {
		outcome.status = exit_status_of(SIGKILL);
		outcome.reason = "memory";
	} else if (s->has_exited && stand_in_failed_to_start(s)) {
		explain_exec_failure(&run->options, run->options.process.argv[0], s->exec_result);
	}
	return outcome;
}

static off_t size_of(hostfd file)
{
	struct stat status;
	return fstat(file.raw, &status) == 0 ? status.st_size : 0;
}

// The Sentry may take as long as it goes on writing. Signals stay blocked, since a second SIGTERM
// is no reason to lose the work.
static bool debrief(struct run *run)
{
	hostfd rpc = run->stand_in.sandbox.rpc;
	hostfd archive = run->kept.path ? run->kept.archive : HOSTFD_NONE;
	hostfd journal = run->report.path ? run->report.sentry_journal : HOSTFD_NONE;
	rpc_send_descriptor(rpc, RPC_DEBRIEF, 0, archive);
	rpc_send(rpc, RPC_SYNC, 0);
	for (off_t written = 0, before = -1; written > before;) {
		long result = stand_in_await(&run->stand_in, STALL_MILLISECONDS);
		if (result != -ETIMEDOUT)
			return result == 0;
		before = written;
		written = size_of(archive) + size_of(journal);
	}
	log_error("the Sentry has stalled");
	return false;
}

// Gets from the Sentry what is to outlast it. False if that is not whole.
static bool collect(struct run *run, struct dropped *dropped)
{
	struct do_options *o = &run->options;
	struct sandbox *sandbox = &run->stand_in.sandbox;
	if (!run->started_at || !sandbox->sentry || run->stand_in.request_failed)
		return false;
	fcntl(sandbox->rpc.raw, F_SETFL, O_NONBLOCK); // it may have stopped reading
	if (!run->stand_in.has_exited)		      // the gofer or the template has died
		rpc_send(sandbox->rpc, RPC_SIGNAL_ALL, SIGKILL);
	caps_relax(&o->caps);
	if (dropped_count(&run->stand_in, o, run->host_cwd, dropped) < 0)
		return false;
	if (o->review)
		run->review = review_prepare(sandbox->rpc, o, &run->changes);
	// A review that fails, or is never answered, must not lose the changes.
	if ((dropped->needs_saving || (run->review && !o->keep)) &&
	    dropped_layer_begin(&run->kept) < 0)
		return false;
	if (!run->kept.path && !o->report && !o->profile)
		return true;
	// The bases come first, so that none is of a newer file than the layer holds.
	struct scope scope = scope_of_view(&o->view);
	if (run->kept.path && hidden_list_extend(run->kept.real, &o->view) == 0)
		new_layer_add_bases(&run->kept, sandbox->rpc, &scope);
	return debrief(run);
}

// Gives false if the program's writes should have been saved, and were not.
static bool finish_layer(struct run *run, bool is_whole, const struct dropped *dropped)
{
	bool has_run = run->started_at && !stand_in_failed_to_start(&run->stand_in);
	const char *id = run->options.image.id;
	run->kept.base =
		(struct layer_base){ .image = id ? lasting_printf("sha256:%s", id) : NULL,
				     .rootfs = id ? NULL : view_own_root(&run->options.view),
				     .layers = run->layers,
				     .layer_count = run->options.layer_count };
	bool is_saved = run->kept.path && has_run && is_whole && new_layer_commit(&run->kept) == 0;
	if (run->kept.path && !is_saved)
		new_layer_abandon(&run->kept);
	if (run->kept.path && !is_saved && has_run)
		log_error("--keep %s: no layer was saved", run->kept.path);
	dropped_announce(dropped, is_saved ? run->kept.path : NULL, &run->options);
	return is_saved || !has_run || !(run->options.keep || dropped->needs_saving);
}

static bool conclude_review(struct run *run, bool is_layer_wanted)
{
	bool has_layer = run->kept.is_committed;
	if (run->review < 0 || review_conclude(&run->changes, run->stand_in.signals) < 0) {
		if (has_layer)
			log_error("the changes are saved; see picket diff %s", run->kept.path);
		return false;
	}
	if (has_layer && !is_layer_wanted) {
		new_layer_abandon(&run->kept);
		rmdir(run->kept.path);
	}
	return true;
}

static long finish(struct run *run)
{
	struct do_options *o = &run->options;
	job_end(&run->stand_in.job);
	struct outcome outcome = judge(run);
	callers_stop();
	if (run->state.id)
		name_release(&run->state);
	if (o->is_discarded)
		run->started_at = 0; // so nothing is collected
	struct dropped dropped = { 0 };
	outcome.was_debriefed = collect(run, &dropped);
	run->stand_in.sandbox.was_killed = outcome.signal == SIGKILL;
	sandbox_end(&run->stand_in.sandbox);
	caps_release(&o->caps);
	ports_remove(&o->network);
	if (!finish_layer(run, outcome.was_debriefed, &dropped) && run->stand_in.has_exited)
		outcome.status = EXIT_PICKET_FAILED;
	if (run->report.path)
		outcome.status = report_finish(&run->report, o->process.argv, &o->caps, &outcome);
	bool has_failed = run->review && !conclude_review(run, o->keep || dropped.needs_saving);
	return has_failed && outcome.status != EXIT_TIMED_OUT ? EXIT_PICKET_FAILED : outcome.status;
}

static long launch(struct run *run)
{
	TRY(stand_in_init(&run->stand_in, NULL, false));
	run->stand_in.job.terminal = HOSTFD_NONE;
	if (!run->options.is_up)
		job_init(&run->stand_in.job);
	log_set_patience(SECOND); // a stderr that nobody reads must not keep us from ending
	long result = prepare(run) ?: start(run);
	if (result == 0 && !run->options.is_trial)
		stand_in_wait(&run->stand_in);
	long status = finish(run);
	if (run->options.is_trial)
		return result;
	callers_tell_end(status == EXIT_PICKET_FAILED ? EXIT_PICKET_FAILED : 0);
	return status;
}

static struct run the_run;

long command_do(int argc, char **argv)
{
	TRY(do_options_read(&the_run.options, argc, argv));
	TRY(plan(&the_run));
	return launch(&the_run);
}

long command_up(int argc, char **argv)
{
	the_run.options.is_up = true;
	TRY(do_options_read(&the_run.options, argc, argv));
	TRY(plan(&the_run));
	pid_t launcher = (pid_t)TRY(up_fork());
	return launcher ? up_await(launcher, &the_run.options) : launch(&the_run);
}

long do_start_heir(const struct heritage *heritage, bool is_trial, char **argv)
{
	the_run.options = (struct do_options){ .flag_files = heritage->flag_files,
					       .guarded = heritage->guarded,
					       .is_trial = is_trial };
	return (is_trial ? command_do : command_up)((int)strings_count(argv), argv);
}
