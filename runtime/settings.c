#include "runtime/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

enum { FLAG_PLATFORM = 256, FLAG_STRACE, FLAG_DEBUG, FLAG_HELP, FLAG_VERSION };
enum { FLAGS_MAX = 32 };

static const struct option common_flags[] = {
	{ "platform", required_argument, NULL, FLAG_PLATFORM },
	{ "strace", no_argument, NULL, FLAG_STRACE },
	{ "debug", no_argument, NULL, FLAG_DEBUG },
	{ "help", no_argument, NULL, FLAG_HELP },
	{ "version", no_argument, NULL, FLAG_VERSION },
};

static const char help[] =
	"Usage: picket do [FLAG]... [--] COMMAND [ARGUMENT]...\n"
	"       picket filters\n"
	"\n"
	"`do` runs a Linux program on picket's own kernel. It sees the host's system directories\n"
	"and the working directory, and what it writes there is dropped when it exits.\n"
	"`filters` prints the host syscalls that each of picket's processes may make.\n"
	"\n"
	"Flags for do:\n"
	"  --ro PATH           show a host path, read-only\n"
	"  --rw PATH           show a host path, and write through to it\n"
	"  --env NAME[=VALUE]  set a variable, or pass it on\n"
	"\n"
	"Flags for every command:\n"
	"  --platform NAME     systrap (the default) or ptrace\n"
	"  --strace            log each syscall of the program\n"
	"  --debug             log what picket does\n"
	"  --help, --version\n"
	"\n"
	"The exit status is the program's, or 128+N if signal N ended it, 127 if it was not "
	"found,\n"
	"126 if it could not be run, and 125 if picket failed.\n";

struct settings settings = { .platform = PLATFORM_SYSTRAP };

void usage_error(const char *format, ...)
{
	char message[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	log_error("%s (see picket --help)", message);
	exit(EXIT_PICKET_FAILED);
}

static void choose_platform(const char *name)
{
	if (strcmp(name, "systrap") != 0 && strcmp(name, "ptrace") != 0)
		usage_error("--platform is systrap or ptrace, not '%s'", name);
	settings.platform = strcmp(name, "ptrace") == 0 ? PLATFORM_PTRACE : PLATFORM_SYSTRAP;
	settings.platform_chosen = true;
}

// False if it is not a common flag.
static bool apply_flag(int flag, const char *word)
{
	switch (flag) {
	case FLAG_PLATFORM:
		choose_platform(optarg);
		return true;
	case FLAG_STRACE:
		settings.strace = true;
		return true;
	case FLAG_DEBUG:
		settings.debug = true;
		log_configure(2, true);
		return true;
	case FLAG_HELP:
	case 'h':
		fputs(help, stdout);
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

int settings_next_flag(int argc, char **argv, const struct option *own, bool permute)
{
	struct option flags[FLAGS_MAX] = { 0 };
	memcpy(flags, common_flags, sizeof common_flags);
	for (size_t i = ARRAY_SIZE(common_flags); own && own->name; i++) {
		CHECK(i + 1 < FLAGS_MAX);
		flags[i] = *own++;
	}
	for (;;) {
		int flag = getopt_long(argc, argv, permute ? ":h" : "+:h", flags, NULL);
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
