#include "runtime/do/options.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/do/image.h"
#include "runtime/do/places.h"
#include "runtime/do/ports.h"
#include "runtime/flags/accounts.h"
#include "runtime/flags/flags_file.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/settings.h"
#include "runtime/flags/words.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"
#include "sentry/task/task.h"

enum {
	FLAG_RO = FLAG_OWN + VIEW_RO,
	FLAG_RW = FLAG_OWN + VIEW_RW,
	FLAG_COW = FLAG_OWN + VIEW_COW,
	FLAG_HIDE = FLAG_OWN + VIEW_HIDE,
	FLAG_TMPFS = FLAG_OWN + VIEW_TMPFS,
	FLAG_ROOTFS = FLAG_OWN + VIEW_ROOTFS,
	FLAG_RW_GIT,
	FLAG_IMAGE,
	FLAG_ENTRYPOINT,
	FLAG_CWD,
	FLAG_ENV_FD,
	FLAG_FLAGS,
	FLAG_NET,
	FLAG_ALLOW_NET,
	FLAG_MEMORY,
	FLAG_DISK,
	FLAG_DISK_DIR,
	FLAG_CPUS,
	FLAG_PIDS,
	FLAG_TIMEOUT,
	FLAG_NAME,
	FLAG_KEEP,
	FLAG_STATE,
	FLAG_FROM,
	FLAG_LAYER,
	FLAG_REPORT,
	FLAG_PROFILE,
	FLAG_REVIEW,
	FLAG_IDLE_TIMEOUT,
	FLAG_OWNER_FD,
	FLAG_JSON,
};

enum { FLAGS_OF_UP_ALONE = 3, VARIABLES_MAX = 16384 };

static const struct option flags[] = {
	{ "idle-timeout", required_argument, NULL, FLAG_IDLE_TIMEOUT },
	{ "owner-fd", required_argument, NULL, FLAG_OWNER_FD },
	{ "json", no_argument, NULL, FLAG_JSON },
	{ "ro", required_argument, NULL, FLAG_RO },
	{ "rw", required_argument, NULL, FLAG_RW },
	{ "rw-git", no_argument, NULL, FLAG_RW_GIT },
	{ "cow", required_argument, NULL, FLAG_COW },
	{ "hide", required_argument, NULL, FLAG_HIDE },
	{ "tmpfs", required_argument, NULL, FLAG_TMPFS },
	{ "rootfs", required_argument, NULL, FLAG_ROOTFS },
	{ "image", required_argument, NULL, FLAG_IMAGE },
	{ "entrypoint", required_argument, NULL, FLAG_ENTRYPOINT },
	{ "cwd", required_argument, NULL, FLAG_CWD },
	{ "env", required_argument, NULL, 'e' },
	{ "env-fd", required_argument, NULL, FLAG_ENV_FD },
	{ "user", required_argument, NULL, 'u' },
	{ "net", no_argument, NULL, FLAG_NET },
	{ "allow-net", required_argument, NULL, FLAG_ALLOW_NET },
	{ "publish", required_argument, NULL, 'p' },
	{ "memory", required_argument, NULL, FLAG_MEMORY },
	{ "disk", required_argument, NULL, FLAG_DISK },
	{ "disk-dir", required_argument, NULL, FLAG_DISK_DIR },
	{ "cpus", required_argument, NULL, FLAG_CPUS },
	{ "pids", required_argument, NULL, FLAG_PIDS },
	{ "timeout", required_argument, NULL, FLAG_TIMEOUT },
	{ "name", required_argument, NULL, FLAG_NAME },
	{ "from", required_argument, NULL, FLAG_FROM },
	{ "state", required_argument, NULL, FLAG_STATE },
	{ "keep", required_argument, NULL, FLAG_KEEP },
	{ "layer", required_argument, NULL, FLAG_LAYER },
	{ "report", required_argument, NULL, FLAG_REPORT },
	{ "profile", no_argument, NULL, FLAG_PROFILE },
	{ "review", no_argument, NULL, FLAG_REVIEW },
	{ "flags", required_argument, NULL, FLAG_FLAGS },
	{ "quiet", no_argument, NULL, 'q' },
	{ 0 },
};

// The rest of the caller's environment may hold secrets.
static const char *const harmless_variables[] = {
	"PATH=", "HOME=", "USER=", "LOGNAME=",	"TERM=",     "COLORTERM=",
	"TZ=",	 "LANG=", "LC_",   "LANGUAGE=", "NO_COLOR=", "PYENV_VERSION=",
};

static char **find_variable(char **envp, const char *name)
{
	size_t len = strcspn(name, "=");
	while (*envp && !(strncmp(*envp, name, len) == 0 && (*envp)[len] == '='))
		envp++;
	return envp;
}

static char **with_variable(char **envp, char *assignment)
{
	char **slot = find_variable(envp, assignment);
	if (!*slot)
		return words_append(envp, assignment);
	*slot = assignment;
	return envp;
}

static bool is_harmless(const char *assignment)
{
	for (size_t i = 0; i < ARRAY_SIZE(harmless_variables); i++)
		if (!strncmp(assignment, harmless_variables[i], strlen(harmless_variables[i])))
			return true;
	return false;
}

static char **make_environment(const struct do_options *o)
{
	char **start = o->image_name ? image_environment(o) : environ;
	char **envp = words_append(NULL, NULL);
	for (char **at = start; *at; at++)
		if (o->image_name ? strchr(*at, '=') != NULL : is_harmless(*at))
			envp = with_variable(envp, *at);
	for (char **at = o->variables; *at; at++) {
		char *assignment = strchr(*at, '=') ? *at : *find_variable(environ, *at);
		if (assignment)
			envp = with_variable(envp, assignment);
	}
	return envp;
}

static void apply_env_flag(struct do_options *o, char *value)
{
	if (value[0] == '\0' || value[0] == '=')
		usage_error("--env needs NAME or NAME=VALUE, not '%s'", value);
	if (strings_count(o->variables) == VARIABLES_MAX)
		usage_error("at most %d variables can be given", VARIABLES_MAX);
	o->variables = words_append(o->variables, value);
}

const struct quantity memory_quantity = { "--memory", "a size from 16M up, such as 512M or 1.5G",
					  16 << 20, SIZE_MOST, size_units };
static const struct quantity disk_quantity = { "--disk", "a size from 1M up, such as 512M or 20G",
					       1 << 20, SIZE_MOST, size_units };
const struct quantity cpus_quantity = { "--cpus",
					"a number from 0.01 to 1024, such as 2, 0.5 or 500m", 0.01,
					MACHINE_CPUS_MAX, cpu_units };
const struct quantity pids_quantity = { "--pids", "a whole number from 1 to 32767",
					1,	  TASKS_MAX - 1,
					no_units, .is_whole = true };
const struct quantity timeout_quantity = { "--timeout",
					   "a time above zero, such as 30, 1.5s, 10m or 1h30m",
					   0.001, 1e9, time_units };

static const struct quantity idle_quantity = { "--idle-timeout",
					       "a time above zero, such as 90, 10m or 1h30m", 0.001,
					       1e9, time_units };

// A copy, since the launcher closes all that it inherited.
static hostfd owner_of(const char *text)
{
	struct stat status;
	int fd = parse_descriptor("--owner-fd", text);
	if (fstat(fd, &status) < 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) ||
	    (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
		usage_error("--owner-fd %s: it is not the reading end of a pipe, or a socket",
			    text);
	return (hostfd){ fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) };
}

static bool is_socket_path(const char *text)
{
	return *text && strchr("/.~", *text);
}

static void apply_network_flag(struct net_policy *network, int flag, const char *value)
{
	bool is_path = is_socket_path(value);
	const char *complaint = flag != 'p' ? net_policy_allow(network, value)
				: is_path   ? ports_add_path(network, value)
					    : net_policy_publish(network, value);
	if (complaint)
		usage_error("%s %s: %s", flag == 'p' ? "-p" : "--allow-net", value, complaint);
}

static void choose_user(struct do_options *o)
{
	const char *root = view_own_root(&o->view) ?: "/";
	struct identity who =
		o->image_name ? image_user(o) : accounts_parse_user(root, "--user", o->user);
	o->process.uid = who.uid;
	o->process.gid = who.has_gid ? who.gid : who.uid;
	o->process.groups = who.groups;
	o->process.group_count = who.group_count;
}

static void check_container_flags(const struct do_options *o)
{
	if (settings.container_flag)
		usage_error("%s is for containers; do writes its messages to stderr",
			    settings.container_flag);
	bool has_network = !net_policy_is_empty(&o->network);
	if (settings.network && settings.no_network && has_network)
		usage_error("--network none contradicts --net, --allow-net and -p");
	if (settings.network && !settings.no_network && !has_network)
		usage_error("--network %s is for containers; do takes --net, --allow-net or -p",
			    settings.network);
}

// Keeps those that a copy of the sandbox takes as they are. heritage.c works out the rest.
static void note_flag(struct do_options *o, int flag, const char *value)
{
	const struct option *known = flags;
	while (known->val != flag)
		known++;
	char *word = lasting_printf("--%s%s%s", known->name, known->has_arg ? "=" : "",
				    known->has_arg ? value : "");
	if (flag == FLAG_NET || flag == FLAG_ALLOW_NET)
		o->network_flags = words_append(o->network_flags, word);
	else if ((flag >= FLAG_RO && flag <= FLAG_IMAGE) || flag == FLAG_CWD || flag == 'u' ||
		 flag == 'q' || flag == FLAG_DISK || flag == FLAG_DISK_DIR ||
		 flag == FLAG_TIMEOUT || flag == FLAG_LAYER)
		o->lasting_flags = words_append(o->lasting_flags, word);
}

static void apply_flag(struct do_options *o, int flag, char *value)
{
	note_flag(o, flag, value);
	switch (flag) {
	case 'e':
		apply_env_flag(o, value);
		break;
	case FLAG_ENV_FD:
		for (char **at = words_from_descriptor("--env-fd", value); *at; at++)
			apply_env_flag(o, *at);
		break;
	case 'u':
		o->user = value;
		break;
	case 'p':
	case FLAG_ALLOW_NET:
		apply_network_flag(&o->network, flag, value);
		break;
	case FLAG_NET:
		o->network.allows_public = true;
		break;
	case FLAG_RW_GIT:
		o->view.writes_git = true;
		break;
	case FLAG_IMAGE:
		o->image_name = value;
		o->view.has_image = true;
		break;
	case FLAG_ENTRYPOINT:
		o->entrypoint = value;
		break;
	case FLAG_CWD:
		o->cwd = value;
		break;
	case FLAG_MEMORY:
		o->caps.memory = (int64_t)parse_quantity(&memory_quantity, value);
		o->caps.memory_text = value;
		break;
	case FLAG_DISK:
		o->disk_limit = (uint64_t)parse_quantity(&disk_quantity, value);
		break;
	case FLAG_DISK_DIR:
		o->disk_parent = value;
		break;
	case FLAG_CPUS:
		o->caps.cpus = parse_quantity(&cpus_quantity, value);
		break;
	case FLAG_PIDS:
		o->caps.tasks = (int64_t)parse_quantity(&pids_quantity, value);
		break;
	case FLAG_TIMEOUT:
		o->caps.timeout = (int64_t)(parse_quantity(&timeout_quantity, value) * SECOND);
		o->caps.timeout_text = value;
		break;
	case FLAG_NAME:
		o->name = value;
		break;
	case FLAG_FROM:
		o->from = value;
		break;
	case FLAG_STATE:
		o->state = value;
		break;
	case FLAG_KEEP:
		o->keep = value;
		break;
	case FLAG_LAYER:
		o->layers = words_append(o->layers, value);
		o->layer_count++;
		break;
	case FLAG_REPORT:
		o->report = value;
		break;
	case FLAG_REVIEW:
		o->review = true;
		break;
	case FLAG_PROFILE:
		o->profile = true;
		break;
	case FLAG_IDLE_TIMEOUT:
		o->idle_timeout = (int64_t)(parse_quantity(&idle_quantity, value) * SECOND);
		break;
	case FLAG_OWNER_FD:
		o->owner = owner_of(value);
		break;
	case FLAG_JSON:
		o->prints_json = true;
		break;
	case 'q':
		o->quiet = true;
		break;
	default:
		view_add_flag(&o->view, (enum view_flag)(flag - FLAG_OWN), value);
	}
}

sigbits ignored_signals(void)
{
	sigbits ignored = 0;
	for (int signal = 1; signal < SIGSYS; signal++) {
		struct sigaction action;
		if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			ignored |= SIGBIT(signal);
	}
	return ignored;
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
	rlimits_inherit(process->limits);
	process->ignored_signals = ignored_signals();
	return 0;
}

static bool names_host_path(int flag, const char *value)
{
	return (flag >= FLAG_RO && flag <= FLAG_ROOTFS) || flag == FLAG_KEEP ||
	       flag == FLAG_STATE || flag == FLAG_LAYER || flag == FLAG_REPORT ||
	       flag == FLAG_DISK_DIR || flag == FLAG_FROM || (flag == 'p' && is_socket_path(value));
}

// A path there means the same from wherever the file is named, and no shell expands a ~.
static void apply_flag_of_file(void *options, int flag, char *value)
{
	struct do_options *o = options;
	const char *file = o->flag_files[strings_count(o->flag_files) - 1];
	if (flag == FLAG_FLAGS || flag == FLAG_ENV_FD || flag == FLAG_OWNER_FD)
		usage_error("--flags, --env-fd and --owner-fd belong on the command line");
	if (!o->is_up && (flag == FLAG_IDLE_TIMEOUT || flag == FLAG_JSON))
		return;
	if (names_host_path(flag, value) && value[0] == '~' && strchr("/:", value[1]) &&
	    getenv("HOME"))
		value = lasting_printf("%s%s", getenv("HOME"), value + 1);
	else if (names_host_path(flag, value) && *value && !strchr("/~", value[0]) &&
		 !path_is_within(file, "/proc") && strcmp(path_parent(file), o->process.cwd) != 0)
		value = lasting_printf("%s/%s", path_parent(file), value);
	apply_flag(o, flag, value);
}

static void read_file_of_flags(struct do_options *o, const char *path)
{
	char *real;
	if (given_path_resolve("--flags", path, &real) < 0)
		exit(EXIT_PICKET_FAILED);
	o->flag_files = words_append(o->flag_files, real);
	flags_file_apply(fopen(real, "re"), path, flags, apply_flag_of_file, o);
}

// Gives the operands.
static char **read_flags(struct do_options *o, int argc, char **argv)
{
	const struct option *own = o->is_up ? flags : flags + FLAGS_OF_UP_ALONE;
	optind = 0;
	for (int flag; (flag = settings_next_flag(argc, argv, own, false)) != -1;) {
		if (flag == FLAG_FLAGS)
			read_file_of_flags(o, optarg);
		else
			apply_flag(o, flag, optarg);
	}
	return argv + optind;
}

// Flags may stand on both sides of the name.
static char **read_name_and_flags(struct do_options *o, int argc, char **argv)
{
	char **name = read_flags(o, argc, argv);
	if (!*name || strcmp(name[-1], "--") == 0)
		usage_error("up needs a name for the sandbox");
	char **command = read_flags(o, (int)(argv + argc - name), name);
	if (o->name)
		usage_error("up takes its name as an operand, and no --name");
	o->name = *name;
	return command;
}

long do_options_read(struct do_options *o, int argc, char **argv)
{
	struct process_spec *process = &o->process;
	TRY(inherit_from_caller(process));
	process->under_init = true;
	o->variables = words_append(NULL, NULL);
	o->flag_files = o->flag_files ?: words_append(NULL, NULL);
	o->lasting_flags = words_append(NULL, NULL);
	o->network_flags = words_append(NULL, NULL);
	o->caller_cwd = process->cwd;
	o->owner = HOSTFD_NONE;
	process->argv = (o->is_up ? read_name_and_flags : read_flags)(o, argc, argv);
	if (o->entrypoint && !o->image_name)
		usage_error("--entrypoint needs --image");
	if (!*process->argv && !o->image_name && !o->is_up && !o->from)
		usage_error("do needs a command to run");
	check_container_flags(o);
	if (o->state && o->disk_parent)
		usage_error("--disk-dir contradicts --state, whose directory holds all that is "
			    "written");
	if (o->review && (o->state || o->is_up))
		usage_error("--review is for changes that would be dropped; use picket apply "
			    "--review %s",
			    o->is_up ? o->name : o->state);
	if (o->state && o->from)
		usage_error("--from contradicts --state, since each brings files of its own");
	o->resumes = o->from && !o->is_up && !o->is_trial && !*process->argv && !o->entrypoint;
	TRY(view_apply_flags(&o->view, process->cwd));
	if (o->image_name)
		TRY(image_apply(o));
	if (o->user || o->image_name)
		choose_user(o);
	if (o->is_up) {
		o->first_command = process->argv;
		process->argv += strings_count(process->argv);
	}
	process->envp = make_environment(o);
	for (char **at = process->envp; o->name && *at; at++)
		o->lasting_flags = words_append(o->lasting_flags, lasting_printf("--env=%s", *at));
	uint64_t held = process->uid == 0 ? CAP_ALL : 0;
	process->capabilities = (struct capability_sets){ held, held, .bounding = CAP_ALL };
	return 0;
}

const char *do_options_variable(const struct do_options *o, const char *name)
{
	const char *assignment = *find_variable(o->process.envp, name);
	return assignment ? assignment + strlen(name) + 1 : NULL;
}
