// `picket do`: one command in a sandbox of its own, as the caller.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/cred.h"
#include "base/log.h"
#include "gofer/policy.h"
#include "runtime/commands.h"
#include "runtime/host_view.h"
#include "runtime/sandbox.h"
#include "runtime/settings.h"
#include "runtime/stand_in.h"
#include "sentry/system/machine.h"

// The rest of the caller's environment may hold secrets.
static const char *const harmless_variables[] = {
	"PATH=", "HOME=", "USER=", "LOGNAME=",	"TERM=",     "COLORTERM=",
	"TZ=",	 "LANG=", "LC_",   "LANGUAGE=", "NO_COLOR=",
};

enum { FLAG_RO = FLAG_OWN, FLAG_RW, FLAG_NET, FLAG_ALLOW_NET };

static struct host_view view;
static struct net_policy network;

static char **find_variable(char **envp, const char *name)
{
	size_t len = strcspn(name, "=");
	while (*envp && !(strncmp(*envp, name, len) == 0 && (*envp)[len] == '='))
		envp++;
	return envp;
}

static void set_variable(char **envp, char *assignment)
{
	*find_variable(envp, assignment) = assignment;
}

static long start_environment(size_t room, char ***out)
{
	for (char **at = environ; *at; at++)
		room++;
	char **envp = NEW_ARRAY(&kernel_account, char *, room + 1);
	if (!envp)
		return log_failure(-ENOMEM, "cannot copy the environment");
	for (char **at = environ; *at; at++)
		for (size_t i = 0; i < ARRAY_SIZE(harmless_variables); i++)
			if (!strncmp(*at, harmless_variables[i], strlen(harmless_variables[i])))
				set_variable(envp, *at);
	*out = envp;
	return 0;
}

static long apply_env_flag(char **envp, char *value)
{
	if (value[0] == '\0' || value[0] == '=')
		usage_error("--env needs NAME or NAME=VALUE, not '%s'", value);
	char *assignment = strchr(value, '=') ? value : *find_variable(environ, value);
	if (assignment)
		set_variable(envp, assignment);
	return 0;
}

static long apply_flag(int flag, char *value, struct process_spec *process)
{
	if (flag == 'e')
		return apply_env_flag(process->envp, value);
	if (flag == FLAG_RO || flag == FLAG_RW)
		return host_view_add(&view, value, flag == FLAG_RW);
	if (flag == 'u') {
		if (!parse_user(value, &process->uid, &process->gid))
			process->gid = process->uid;
		process->group_count = 0;
		return 0;
	}
	if (flag == FLAG_NET) {
		network.allows_public = true;
		return 0;
	}
	const char *complaint =
		(flag == 'p' ? net_policy_publish : net_policy_allow)(&network, value);
	if (complaint)
		usage_error("%s %s: %s", flag == 'p' ? "-p" : "--allow-net", value, complaint);
	return 0;
}

static long parse_flags(int argc, char **argv, struct process_spec *process)
{
	static const struct option flags[] = {
		{ "ro", required_argument, NULL, FLAG_RO },
		{ "rw", required_argument, NULL, FLAG_RW },
		{ "env", required_argument, NULL, 'e' },
		{ "user", required_argument, NULL, 'u' },
		{ "net", no_argument, NULL, FLAG_NET },
		{ "allow-net", required_argument, NULL, FLAG_ALLOW_NET },
		{ "publish", required_argument, NULL, 'p' },
		{ 0 },
	};
	TRY(start_environment((size_t)argc, &process->envp));
	for (int flag; (flag = settings_next_flag(argc, argv, flags, false)) != -1;)
		TRY(apply_flag(flag, optarg, process));
	if (optind >= argc)
		usage_error("do needs a command to run");
	process->argv = argv + optind;
	return 0;
}

// Passes on what a child of the caller would inherit.
static long inherit_from_caller(struct process_spec *process)
{
	process->cwd = getcwd(NULL, 0);
	if (!process->cwd)
		return log_failure(-errno, "cannot find the working directory");
	process->uid = geteuid();
	process->gid = getegid();
	int count = getgroups(0, NULL);
	gid_t *groups = NEW_ARRAY(&kernel_account, gid_t, (size_t)count);
	if (!groups || getgroups(count, groups) != count)
		return log_failure(-ENOMEM, "cannot list the caller's groups");
	process->groups = groups;
	process->group_count = (size_t)count;

	process->umask = umask(0);
	umask(process->umask);
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		getrlimit(resource, &process->limits[resource]);
	for (int signal = 1; signal < SIGSYS; signal++) {
		struct sigaction action;
		if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			process->ignored_signals |= SIGBIT(signal);
	}
	return 0;
}

static long run(struct stand_in *stand_in, struct process_spec *process)
{
	struct sandbox *sandbox = &stand_in->sandbox;
	struct gofer_config gofer = { view.exports, view.export_count, .guest_uid = process->uid,
				      .guest_gid = process->gid };
	struct utsname host; // its name is the one that the guest's /etc/hosts knows
	uname(&host);
	struct container_spec container = { view.mounts, view.mount_count, view.names,
					    view.name_count, .host_name = host.nodename };
	TEXT(resolv_conf, &kernel_account);
	if (net_policy_reaches_out(&network))
		TRY(log_failure(net_policy_survey(&network, &resolv_conf),
				"cannot read the host's network settings"));
	container.resolv_conf = resolv_conf.data;
	gofer.network = net_policy_is_empty(&network) ? NULL : &network;
	container.relay = gofer.network ? RELAY_ROUTED : RELAY_NONE;
	machine_probe();
	TRY(sandbox_start_sentry(sandbox, false));
	TRY(sandbox_create(sandbox, gofer, &container));
	TRY(sandbox_launch(sandbox, process));
	job_report(&stand_in->job, sandbox->tether);
	tether_send(sandbox->tether, TETHER_START, 0);
	return stand_in_wait(stand_in);
}

long command_do(int argc, char **argv)
{
	struct process_spec process = { .under_init = true };
	TRY(inherit_from_caller(&process));
	TRY(parse_flags(argc, argv, &process));
	uint64_t held = process.uid == 0 ? CAP_ALL : 0;
	process.capabilities = (struct capability_sets){ held, held, .bounding = CAP_ALL };
	const char *home = *find_variable(process.envp, "HOME");
	TRY(host_view_finish(&view, &process, home ? strchr(home, '=') + 1 : NULL));
	struct stand_in stand_in;
	TRY(stand_in_init(&stand_in, process.argv[0], false));
	job_init(&stand_in.job);
	long status = run(&stand_in, &process);
	sandbox_end(&stand_in.sandbox);
	job_end(&stand_in.job);
	return status;
}
