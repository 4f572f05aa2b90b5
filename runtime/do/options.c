#include "runtime/do/options.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/lasting.h"
#include "runtime/quantity.h"
#include "runtime/settings.h"
#include "sentry/task/task.h"

enum {
	FLAG_RO = FLAG_OWN,
	FLAG_RW,
	FLAG_HIDE,
	FLAG_TMPFS,
	FLAG_ROOTFS,
	FLAG_CWD,
	FLAG_NET,
	FLAG_ALLOW_NET,
	FLAG_MEMORY,
	FLAG_CPUS,
	FLAG_PIDS,
	FLAG_TIMEOUT,
	FLAG_NAME,
	FLAG_KEEP,
	FLAG_LAYER,
	FLAG_REPORT,
	FLAG_PROFILE,
};

static const struct option flags[] = {
	{ "ro", required_argument, NULL, FLAG_RO },
	{ "rw", required_argument, NULL, FLAG_RW },
	{ "hide", required_argument, NULL, FLAG_HIDE },
	{ "tmpfs", required_argument, NULL, FLAG_TMPFS },
	{ "rootfs", required_argument, NULL, FLAG_ROOTFS },
	{ "cwd", required_argument, NULL, FLAG_CWD },
	{ "env", required_argument, NULL, 'e' },
	{ "user", required_argument, NULL, 'u' },
	{ "net", no_argument, NULL, FLAG_NET },
	{ "allow-net", required_argument, NULL, FLAG_ALLOW_NET },
	{ "publish", required_argument, NULL, 'p' },
	{ "memory", required_argument, NULL, FLAG_MEMORY },
	{ "cpus", required_argument, NULL, FLAG_CPUS },
	{ "pids", required_argument, NULL, FLAG_PIDS },
	{ "timeout", required_argument, NULL, FLAG_TIMEOUT },
	{ "name", required_argument, NULL, FLAG_NAME },
	{ "keep", required_argument, NULL, FLAG_KEEP },
	{ "layer", required_argument, NULL, FLAG_LAYER },
	{ "report", required_argument, NULL, FLAG_REPORT },
	{ "profile", no_argument, NULL, FLAG_PROFILE },
	{ "quiet", no_argument, NULL, 'q' },
	{ 0 },
};

// The rest of the caller's environment may hold secrets.
static const char *const harmless_variables[] = {
	"PATH=", "HOME=", "USER=", "LOGNAME=",	"TERM=",     "COLORTERM=",
	"TZ=",	 "LANG=", "LC_",   "LANGUAGE=", "NO_COLOR=",
};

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

static char **start_environment(size_t room)
{
	for (char **at = environ; *at; at++)
		room++;
	char **envp = lasting_array(room + 1, sizeof *envp);
	for (char **at = environ; *at; at++)
		for (size_t i = 0; i < ARRAY_SIZE(harmless_variables); i++)
			if (!strncmp(*at, harmless_variables[i], strlen(harmless_variables[i])))
				set_variable(envp, *at);
	return envp;
}

static void apply_env_flag(char **envp, char *value)
{
	if (value[0] == '\0' || value[0] == '=')
		usage_error("--env needs NAME or NAME=VALUE, not '%s'", value);
	char *assignment = strchr(value, '=') ? value : *find_variable(environ, value);
	if (assignment)
		set_variable(envp, assignment);
}

static const struct quantity memory_quantity = { "--memory",
						 "a size from 16M up, such as 512M or 1.5G",
						 16 << 20, SIZE_MOST, size_units };
static const struct quantity cpus_quantity = { "--cpus", "a number from 0.01 to 1024", 0.01,
					       MACHINE_CPUS_MAX, no_units };
static const struct quantity pids_quantity = { "--pids", "a whole number from 1 to 32767",
					       1,	 TASKS_MAX - 1,
					       no_units, .is_whole = true };
static const struct quantity timeout_quantity = { "--timeout",
						  "a time above zero, such as 30, 1.5s, 10m or 2h",
						  0.001, 1e9, time_units };

static void apply_network_flag(struct net_policy *network, int flag, const char *value)
{
	const char *complaint =
		(flag == 'p' ? net_policy_publish : net_policy_allow)(network, value);
	if (complaint)
		usage_error("%s %s: %s", flag == 'p' ? "-p" : "--allow-net", value, complaint);
}

static void apply_user_flag(struct process_spec *process, const char *value)
{
	if (!parse_user(value, &process->uid, &process->gid))
		process->gid = process->uid;
	process->group_count = 0;
}

static long apply_view_flag(struct view *view, int flag, const char *value)
{
	switch (flag) {
	case FLAG_RO:
	case FLAG_RW:
		return view_show(view, value, flag == FLAG_RW);
	case FLAG_HIDE:
		return view_hide(view, value);
	case FLAG_TMPFS:
		return view_add_tmpfs(view, value);
	default:
		return view_set_root(view, value);
	}
}

static long apply_flag(struct do_options *o, int flag, char *value)
{
	switch (flag) {
	case 'e':
		apply_env_flag(o->process.envp, value);
		return 0;
	case 'u':
		apply_user_flag(&o->process, value);
		return 0;
	case 'p':
	case FLAG_ALLOW_NET:
		apply_network_flag(&o->network, flag, value);
		return 0;
	case FLAG_NET:
		o->network.allows_public = true;
		return 0;
	case FLAG_CWD:
		o->cwd = value;
		return 0;
	case FLAG_MEMORY:
		o->caps.memory = (int64_t)parse_quantity(&memory_quantity, value);
		o->caps.memory_text = value;
		return 0;
	case FLAG_CPUS:
		o->caps.cpus = parse_quantity(&cpus_quantity, value);
		return 0;
	case FLAG_PIDS:
		o->caps.tasks = (int64_t)parse_quantity(&pids_quantity, value);
		return 0;
	case FLAG_TIMEOUT:
		o->caps.timeout = (int64_t)(parse_quantity(&timeout_quantity, value) * SECOND);
		o->caps.timeout_text = value;
		return 0;
	case FLAG_NAME:
		o->name = value;
		return 0;
	case FLAG_KEEP:
		o->keep = value;
		return 0;
	case FLAG_LAYER:
		o->layers[o->layer_count++] = value;
		return 0;
	case FLAG_REPORT:
		o->report = value;
		return 0;
	case FLAG_PROFILE:
		o->profile = true;
		return 0;
	case 'q':
		o->quiet = true;
		return 0;
	default:
		return apply_view_flag(&o->view, flag, value);
	}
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

long do_options_read(struct do_options *o, int argc, char **argv)
{
	struct process_spec *process = &o->process;
	TRY(inherit_from_caller(process));
	process->under_init = true;
	process->envp = start_environment((size_t)argc);
	o->layers = lasting_array((size_t)argc, sizeof *o->layers);
	for (int flag; (flag = settings_next_flag(argc, argv, flags, false)) != -1;)
		TRY(apply_flag(o, flag, optarg));
	if (optind >= argc)
		usage_error("do needs a command to run");
	process->argv = argv + optind;
	uint64_t held = process->uid == 0 ? CAP_ALL : 0;
	process->capabilities = (struct capability_sets){ held, held, .bounding = CAP_ALL };
	return 0;
}

const char *do_options_variable(const struct do_options *o, const char *name)
{
	const char *assignment = *find_variable(o->process.envp, name);
	return assignment ? assignment + strlen(name) + 1 : NULL;
}
