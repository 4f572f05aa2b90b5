// `picket do`: one command in a sandbox of its own, as the caller.
#include <signal.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/do/explain.h"
#include "runtime/do/layers.h"
#include "runtime/do/named.h"
#include "runtime/do/report.h"
#include "runtime/do/warden.h"
#include "runtime/lasting.h"
#include "runtime/settings.h"
#include "sentry/syscall/profile.h"

enum { EXIT_TIMED_OUT = 124 };

// Each part is in use only if its flag was given.
struct run {
	struct do_options options;
	struct stand_in stand_in;
	hostfd *layers;
	struct new_layer kept;
	struct report report;
	struct state state;
	struct warden warden;
	int64_t started_at;
};

static bool wants_debrief(const struct do_options *o)
{
	return o->keep || o->report || o->profile;
}

// All that needs no undoing.
static long plan(struct run *run)
{
	struct do_options *o = &run->options;
	o->view.has_layers = o->layer_count || o->keep || o->report;
	TRY(view_finish(&o->view, &o->process, do_options_variable(o, "HOME")));
	if (o->cwd) {
		TRY(explain_hidden_directory(o, o->cwd));
		o->process.cwd = path_as_name(o->cwd);
	}
	run->layers = lasting_array(o->layer_count, sizeof *run->layers);
	for (size_t i = 0; i < o->layer_count; i++) {
		TRY(layer_open(o->layers[i], &run->layers[i]));
		TRY(view_protect(&o->view, o->layers[i]));
	}
	if (o->name)
		IGNORE(state_path(o->name));
	return o->report ? report_begin(o->report, &run->report) : 0;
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
	if (o->name) {
		TRY(name_claim(o->name, &o->process, &run->state));
		// Later commands act on the pids and run the hooks that they find there.
		TRY(view_protect(&o->view, lasting_printf("%s/..", state_path(o->name))));
	}
	if (o->profile)
		profile_enable();
	return caps_prepare(&o->caps);
}

static long create_container(struct run *run)
{
	struct do_options *o = &run->options;
	struct utsname host; // its name is the one that the guest's /etc/hosts knows
	uname(&host);
	struct container_spec container = { .host_name = host.nodename };
	struct gofer_config gofer = { .guest_uid = o->process.uid,
				      .guest_gid = o->process.gid,
				      .journal = run->report.gofer_journal };
	view_describe(&o->view, &container, &gofer);
	TEXT(resolv_conf, &kernel_account);
	if (net_policy_reaches_out(&o->network))
		TRY(log_failure(net_policy_survey(&o->network, &resolv_conf),
				"cannot read the host's network settings"));
	container.resolv_conf = resolv_conf.data;
	gofer.network = net_policy_is_empty(&o->network) ? NULL : &o->network;
	container.relay = gofer.network ? RELAY_ROUTED : RELAY_NONE;
	return sandbox_create(&run->stand_in.sandbox, gofer, &container);
}

static long send_layers(struct run *run)
{
	struct do_options *o = &run->options;
	hostfd tether = run->stand_in.sandbox.tether;
	OWNED_FD decoys = HOSTFD_NONE;
	if (o->process.uid == 0)
		TRY(layer_of_decoys(&o->view, &decoys));
	if (decoys.raw >= 0)
		tether_send_named(tether, TETHER_LAYER, decoys, "the blank /etc/shadow");
	for (size_t i = 0; i < o->layer_count; i++)
		tether_send_named(tether, TETHER_LAYER, run->layers[i],
				  lasting_printf("--layer %s", o->layers[i]));
	if (o->keep || o->report)
		tether_send_descriptor(tether, TETHER_WATCH, 0,
				       o->report ? run->report.sentry_journal : HOSTFD_NONE);
	// So that the time that they take is not the program's.
	return o->layer_count ? stand_in_sync(&run->stand_in) : 0;
}

static long start(struct run *run)
{
	struct do_options *o = &run->options;
	struct sandbox *sandbox = &run->stand_in.sandbox;
	sandbox->cgroup = &o->caps.cgroup;
	sandbox->closed_stdio = settings.closed_stdio;
	TRY(sandbox_start_sentry(sandbox, false));
	TRY(create_container(run));
	TRY(send_layers(run));
	TRY(sandbox_launch(sandbox, &o->process));
	job_report(&run->stand_in.job, sandbox->tether);
	if (o->name)
		TRY(name_publish(&run->state, &run->stand_in));
	TRY(warden_start(&run->warden, sandbox, &o->caps, o->report));
	run->started_at = clock_now();
	tether_send(sandbox->tether, TETHER_START, 0);
	return 0;
}

static int64_t cpu_time_of(pid_t pid)
{
	clockid_t clock;
	return pid && clock_getcpuclockid(pid, &clock) == 0 ? clock_read(clock) : 0;
}

// Says which cap ended the program, if one did.
static struct outcome judge(struct run *run)
{
	const struct stand_in *s = &run->stand_in;
	const struct caps *caps = &run->options.caps;
	struct findings findings = warden_dismiss(&run->warden);
	struct outcome outcome = {
		s->has_ended ? s->status : EXIT_PICKET_FAILED,
		.reason = "exited",
		.signal =
			s->has_exited && WIFSIGNALED(s->wait_status) ? WTERMSIG(s->wait_status) : 0,
		.wall_ns = run->started_at ? clock_now() - run->started_at : 0,
		.sandbox_cpu_ns = cpu_time_of(s->sandbox.sentry) + cpu_time_of(s->sandbox.gofer),
		.peak_memory = findings.peak_memory,
	};
	bool was_killed = !s->has_exited || outcome.signal == SIGKILL;
	bool passed_memory = findings.out_of_memory || caps_memory_was_passed(caps);
	if (passed_memory)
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
	} else if (!s->has_exited) {
		outcome.reason = "picket_failed";
	} else if (s->exec_result < 0) {
		explain_exec_failure(&run->options, s->exec_result);
		outcome.reason = "not_started";
	} else if (outcome.signal) {
		outcome.reason = "signal";
	}
	return outcome;
}

// The guest has gone, so signals are ours again, and can cut a long save short.
static bool debrief(struct run *run)
{
	sigset_t endings;
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_UNBLOCK, &endings, NULL);
	tether_send_descriptor(run->stand_in.sandbox.tether, TETHER_DEBRIEF, 0,
			       run->options.keep ? run->kept.archive : HOSTFD_NONE);
	return stand_in_sync(&run->stand_in) == 0;
}

static long finish(struct run *run)
{
	struct do_options *o = &run->options;
	job_end(&run->stand_in.job);
	struct outcome outcome = judge(run);
	if (run->state.id)
		name_release(&run->state);
	outcome.was_debriefed = wants_debrief(o) && run->stand_in.has_exited && debrief(run);
	sandbox_end(&run->stand_in.sandbox);
	caps_release(&o->caps);
	bool has_run = run->stand_in.has_exited && run->stand_in.exec_result == 0;
	if (run->kept.path &&
	    !(has_run && outcome.was_debriefed && new_layer_commit(&run->kept) == 0)) {
		new_layer_abandon(&run->kept);
		if (run->started_at && run->stand_in.exec_result == 0)
			log_error("--keep %s: no layer was saved", o->keep);
		if (has_run)
			outcome.status = EXIT_PICKET_FAILED;
	}
	if (run->report.path)
		TRY(report_write(&run->report, o, &outcome));
	return outcome.status;
}

long command_do(int argc, char **argv)
{
	static struct run run;
	TRY(do_options_read(&run.options, argc, argv));
	TRY(plan(&run));
	TRY(stand_in_init(&run.stand_in, NULL, false));
	job_init(&run.stand_in.job);
	if (prepare(&run) == 0 && start(&run) == 0)
		stand_in_wait(&run.stand_in);
	return finish(&run);
}
