#include "runtime/flags/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "gofer/gofer.h"
#include "runtime/flags/log_file.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/runsc.h"
#include "runtime/help_pages.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"
#include "sentry/syscall/dispatch.h"

enum { FLAG_PLATFORM = 256, FLAG_STRACE, FLAG_DEBUG, FLAG_HELP, FLAG_VERSION };
enum {
	FLAG_ROOT = FLAG_VERSION + 1,
	FLAG_LOG,
	FLAG_DEBUG_LOG,
	FLAG_LOG_FORMAT,
	FLAG_NO_CGROUPS,
	FLAG_OVERLAY_ALL,
	FLAG_SYSTEMD,
	FLAG_OVERLAY,
	FLAG_NETWORK,
	FLAG_ROOTLESS,
	FLAG_FAST_PATH,
	FLAG_NET_RAW,
	FLAG_ALLOW_SUID,
	FLAG_EGRESS,
	FLAG_POD_FLAGS,
	FLAG_AUDIT_LOG,
	FLAG_HOST_UDS,
	FLAG_OLD_HOST_UDS
};
enum { FLAGS_MAX = 80 };

static const struct option common_flags[] = {
	{ "platform", required_argument, NULL, FLAG_PLATFORM },
	{ "fast-path", required_argument, NULL, FLAG_FAST_PATH },
	{ "strace", optional_argument, NULL, FLAG_STRACE },
	{ "debug", optional_argument, NULL, FLAG_DEBUG },
	{ "help", no_argument, NULL, FLAG_HELP },
	{ "version", no_argument, NULL, FLAG_VERSION },
	{ "root", required_argument, NULL, FLAG_ROOT },
	{ "log", required_argument, NULL, FLAG_LOG },
	{ "debug-log", required_argument, NULL, FLAG_DEBUG_LOG },
	{ "audit-log", required_argument, NULL, FLAG_AUDIT_LOG },
	{ "log-format", required_argument, NULL, FLAG_LOG_FORMAT },
	{ "systemd-cgroup", optional_argument, NULL, FLAG_SYSTEMD },
	{ "ignore-cgroups", optional_argument, NULL, FLAG_NO_CGROUPS },
	{ "overlay", optional_argument, NULL, FLAG_OVERLAY_ALL },
	{ "overlay2", required_argument, NULL, FLAG_OVERLAY },
	{ "network", required_argument, NULL, FLAG_NETWORK },
	{ "rootless", optional_argument, NULL, FLAG_ROOTLESS },
	{ "net-raw", optional_argument, NULL, FLAG_NET_RAW },
	{ "allow-suid", optional_argument, NULL, FLAG_ALLOW_SUID },
	{ "egress", required_argument, NULL, FLAG_EGRESS },
	{ "host-uds", required_argument, NULL, FLAG_HOST_UDS },
	{ "fsgofer-host-uds", optional_argument, NULL, FLAG_OLD_HOST_UDS },
	{ "pod-flags", required_argument, NULL, FLAG_POD_FLAGS },
};

struct settings settings = { .platform = PLATFORM_SYSTRAP };

static const char *help_page(void)
{
	if (settings.command && strcmp(settings.command, "do") == 0)
		return do_help;
	static const char *const of_up[] = { "up", "down", "exec", "stats" };
	for (size_t i = 0; settings.command && i < ARRAY_SIZE(of_up); i++)
		if (strcmp(settings.command, of_up[i]) == 0)
			return up_help;
	static const char *const of_files[] = { "cp", "diff", "apply" };
	for (size_t i = 0; settings.command && i < ARRAY_SIZE(of_files); i++)
		if (strcmp(settings.command, of_files[i]) == 0)
			return files_help;
	static const char *const of_snapshot[] = { "snapshot", "fork", "rollback" };
	for (size_t i = 0; settings.command && i < ARRAY_SIZE(of_snapshot); i++)
		if (strcmp(settings.command, of_snapshot[i]) == 0)
			return snapshot_help;
	if (settings.command && strcmp(settings.command, "image") == 0)
		return image_help;
	bool installs = settings.command && strcmp(settings.command, "install") == 0;
	return settings.serves_engine || installs ? containers_help : picket_help;
}

void usage_error(const char *format, ...)
{
	char message[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	const char *file = settings.file_being_read;
	bool has_page = help_page() != picket_help && !file;
	log_error("%s%s%s (see picket %s%s--help)", file ?: "", file ? ": " : "", message,
		  has_page ? settings.command : "", has_page ? " " : "");
	exit(EXIT_PICKET_FAILED);
}

// True if the flag's value is the second of the two.
static bool choose(const char *flag, const char *first, const char *second)
{
	if (strcmp(optarg, first) != 0 && strcmp(optarg, second) != 0)
		usage_error("%s is %s or %s, not '%s'", flag, first, second, optarg);
	return strcmp(optarg, second) == 0;
}

static bool is_among(const char *const words[static 3])
{
	return !strcasecmp(optarg, words[0]) || !strcasecmp(optarg, words[1]) ||
	       !strcmp(optarg, words[2]);
}

// A switch may have a value, as in Go's flags.
static const char *const yes[] = { "true", "t", "1" }, *const no[] = { "false", "f", "0" };

static bool is_on(const char *word)
{
	if (optarg && !is_among(yes) && !is_among(no))
		usage_error("%s is false or true, not '%s'", word, optarg);
	return !optarg || is_among(yes);
}

static void choose_strace(void)
{
	bool is_switch = !optarg || is_among(yes) || is_among(no);
	settings.strace = !is_switch || is_on("--strace");
	settings.strace_filter = is_switch ? NULL : optarg;
	const char *unknown = syscall_trace_check(settings.strace_filter);
	if (unknown)
		usage_error("--strace: '%.*s' is neither a syscall nor a class such as %%file",
			    (int)strcspn(unknown, ","), unknown);
}

static void choose_platform(void)
{
	if (strcmp(optarg, "kvm") == 0) {
		runsc_note("--platform=kvm", "the default platform is used");
		return;
	}
	settings.platform =
		choose("--platform", "systrap", "ptrace") ? PLATFORM_PTRACE : PLATFORM_SYSTRAP;
	settings.platform_chosen = true;
}

static bool choose_overlay(void)
{
	static const char in_directory[] = "root:dir=";
	static const struct quantity size_quantity = { "--overlay2's size",
						       "a size such as 512m or 20g", 1, SIZE_MOST,
						       size_units };
	const char *size = strstr(optarg, ",size=");
	settings.overlay_size =
		size ? (uint64_t)parse_quantity(&size_quantity, size + strlen(",size=")) : 0;
	if (size)
		optarg = lasting_printf("%.*s", (int)(size - optarg), optarg);
	settings.overlay_disk = NULL;
	if (strcmp(optarg, "root:self") == 0)
		settings.overlay_disk = "";
	else if (strncmp(optarg, "root:dir=/", sizeof in_directory) == 0)
		settings.overlay_disk = lasting_printf("%s", optarg + strlen(in_directory));
	else if (strcmp(optarg, "none") != 0 && strcmp(optarg, "root:memory") != 0)
		usage_error(
			"--overlay2 takes none, root:memory, root:self or root:dir=/DIR, not '%s'",
			optarg);
	return strcmp(optarg, "none") != 0;
}

static void choose_network(void)
{
	settings.allows_host_network = strcmp(optarg, "host") == 0;
	settings.no_network = strcmp(optarg, "none") == 0;
	if (!settings.allows_host_network && !settings.no_network && strcmp(optarg, "sandbox") != 0)
		usage_error("--network is sandbox, none or host, not '%s'", optarg);
}

static unsigned choose_host_sockets(void)
{
	static const char *const modes[] = {
		"none", [HOST_SOCKETS_OPEN] = "open", [HOST_SOCKETS_CREATE] = "create", "all"
	};
	for (unsigned mode = 0; mode < ARRAY_SIZE(modes); mode++)
		if (strcmp(optarg, modes[mode]) == 0)
			return mode;
	usage_error("--host-uds is none, open, create or all, not '%s'", optarg);
}

// Stand-ins leave the working directory.
static const char *choose_root(void)
{
	char *path = optarg;
	if (path[0] != '/' && (given_path_check_new("--root", optarg) < 0 ||
			       given_path_resolve("--root", optarg, &path) < 0))
		exit(EXIT_PICKET_FAILED);
	return path;
}

static void note_container_flag(const char *flag)
{
	if (!settings.file_being_read)
		settings.container_flag = flag;
}

// False if it is not a common flag.
static bool apply_flag(int flag, const char *word)
{
	switch (flag) {
	case FLAG_PLATFORM:
		choose_platform();
		return true;
	case FLAG_FAST_PATH:
		settings.no_fast_path = choose("--fast-path", "on", "off");
		return true;
	case FLAG_STRACE:
		choose_strace();
		return true;
	case FLAG_DEBUG:
		settings.debug = is_on("--debug");
		log_configure(2, settings.debug);
		return true;
	case FLAG_ROOT:
		settings.root = choose_root();
		return true;
	case FLAG_LOG:
		settings.log = optarg;
		note_container_flag("--log");
		return true;
	case FLAG_DEBUG_LOG:
		settings.debug_log = optarg;
		note_container_flag("--debug-log");
		return true;
	case FLAG_AUDIT_LOG:
		settings.audit_log = optarg;
		note_container_flag("--audit-log");
		return true;
	case FLAG_LOG_FORMAT:
		settings.log_json =
			strcmp(optarg, "json-k8s") == 0 || choose("--log-format", "text", "json");
		return true;
	case FLAG_SYSTEMD:
		settings.systemd_cgroup = is_on("--systemd-cgroup");
		return true;
	case FLAG_NO_CGROUPS:
		settings.no_cgroups = is_on("--ignore-cgroups");
		return true;
	case FLAG_OVERLAY_ALL:
		if (is_on("--overlay"))
			usage_error("--overlay is not honoured, since writes to volumes always "
				    "reach the host: use --overlay2=root:memory");
		return true;
	case FLAG_OVERLAY:
		settings.overlay = choose_overlay();
		return true;
	case FLAG_NETWORK:
		choose_network();
		if (!settings.file_being_read)
			settings.network = optarg;
		return true;
	case FLAG_ROOTLESS: // only `spec` needs to be told
		settings.rootless = !optarg || strcmp(optarg, "true") == 0;
		return true;
	case FLAG_NET_RAW:
		settings.no_raw_sockets = !is_on("--net-raw");
		return true;
	case FLAG_ALLOW_SUID:
		settings.no_set_id = !is_on("--allow-suid");
		return true;
	case FLAG_EGRESS:
		settings.egress = optarg;
		note_container_flag("--egress");
		return true;
	case FLAG_HOST_UDS:
		settings.host_sockets = choose_host_sockets();
		note_container_flag("--host-uds");
		return true;
	case FLAG_OLD_HOST_UDS:
		settings.host_sockets |= is_on("--fsgofer-host-uds") ? HOST_SOCKETS_OPEN : 0;
		return true;
	case FLAG_POD_FLAGS:
		settings.pod_flags = optarg;
		note_container_flag("--pod-flags");
		return true;
	case FLAG_HELP:
	case 'h':
		fputs(help_page(), stdout);
		exit(0);
	case FLAG_VERSION:
		puts("picket version " PICKET_VERSION);
		exit(0);
	case ':':
		usage_error("%s needs a value", word);
	case '?':
		usage_error("unknown flag %s", word);
	default:
		return false;
	}
}

// Go takes -flag for --flag. A word that is no flag's whole name stays a cluster of letters.
static void double_next_dash(char **argv, const struct option *flags, bool permute)
{
	char **word = argv + MAX(optind, 1);
	while (permute && *word && **word != '-')
		word++;
	if (!*word || **word != '-')
		return;
	const char *name = lasting_printf("%.*s", (int)strcspn(*word + 1, "="), *word + 1);
	while (flags->name && strcmp(flags->name, name) != 0)
		flags++;
	if (flags->name || runsc_has_flag(name))
		*word = lasting_printf("-%s", *word);
}

int settings_next_flag(int argc, char **argv, const struct option *own, bool permute)
{
	struct option flags[FLAGS_MAX] = { 0 };
	memcpy(flags, common_flags, sizeof common_flags);
	char letters[2 * FLAGS_MAX] = "+:h", *end = letters + strlen(letters);
	for (size_t i = ARRAY_SIZE(common_flags); own && own->name; i++, own++) {
		CHECK(i + 1 < FLAGS_MAX);
		flags[i] = *own;
		if (own->val < FLAG_OWN)
			end += sprintf(end, "%c%s", own->val, own->has_arg ? ":" : "");
	}
	for (;;) {
		double_next_dash(argv, flags, permute);
		int flag = getopt_long(argc, argv, letters + permute, flags, NULL);
		if (flag == -1 && settings.serves_engine && !settings.file_being_read &&
		    log_file_open(optind < argc ? argv[optind] : "") < 0)
			exit(EXIT_PICKET_FAILED);
		if (flag == -1 && settings.command && !settings.file_being_read)
			runsc_log_notes();
		int skipped = flag == '?' && !optopt ? runsc_skip_flag(argv[optind - 1]) : -1;
		if (skipped >= 0) {
			optind = MIN(optind + skipped, argc);
			continue;
		}
		char letter[] = { '-', (char)optopt, 0 };
		bool bad_letter = flag == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0;
		if (!apply_flag(flag, bad_letter ? letter : argv[optind - 1]))
			return flag;
	}
}

long settings_resolve_platform(void)
{
	const char *obstacle =
		settings.platform == PLATFORM_SYSTRAP ? platform_systrap_obstacle() : NULL;
	if (!obstacle)
		return 0;
	if (settings.platform_chosen) {
		log_error("cannot use systrap: %s", obstacle);
		return -ENOTSUP;
	}
	log_warning("using the slower ptrace platform: %s", obstacle);
	settings.platform = PLATFORM_PTRACE;
	return 0;
}
