#include <fcntl.h>
#include <string.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/core/hand_over.h"
#include "runtime/do/copies.h"
#include "runtime/do/do.h"
#include "runtime/files/commands.h"
#include "runtime/flags/settings.h"
#include "runtime/image/command.h"
#include "runtime/oci/commands.h"

// jemalloc's options: no threads of its own, and only calls that the filter allows. Arenas and
// thread caches keep freed memory that no account pays for, so they are few and small on any host.
// mem_choose_arena adds arenas as threads come. Slabs of one page let the few objects that outlive
// a burst keep little else in memory.
// Huge pages, which many hosts give unasked, would add 16 MiB to an idle sandbox.
const char *malloc_conf = "narenas:1,background_thread:false,dss:disabled,muzzy_decay_ms:0,"
			  "tcache_nslots_small_min:8,tcache_nslots_small_max:16,tcache_max:4096,"
			  "slab_sizes:1-1024:1,thp:never";

#if SANITIZED
const char *__asan_default_options(void);

// What a command reads from its arguments lasts until it exits.
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static const struct command {
	const char *name;
	long (*run)(int argc, char **argv);
	bool serves_engine;
} commands[] = {
	{ "do", command_do },
	{ "up", command_up },
	{ "down", command_down },
	{ "cp", command_cp },
	{ "diff", command_diff },
	{ "apply", command_apply },
	{ "stats", command_events },
	{ "snapshot", command_snapshot },
	{ "fork", command_fork },
	{ "rollback", command_rollback },
	{ "image", command_image },
	{ "doctor", command_doctor },
	{ "filters", command_filters },
	{ "syscalls", command_syscalls },
	{ "install", command_install },
	{ "checkpoint", command_checkpoint, true },
	{ "create", command_create, true },
	{ "debug", command_debug, true },
	{ "delete", command_delete, true },
	{ "events", command_events, true },
	{ "exec", command_exec, true },
	{ "features", command_features, true },
	{ "kill", command_kill, true },
	{ "list", command_list, true },
	{ "metrics", command_metrics, true },
	{ "pause", command_pause, true },
	{ "ps", command_ps, true },
	{ "restore", command_restore, true },
	{ "resume", command_resume, true },
	{ "run", command_run, true },
	{ "spec", command_spec, true },
	{ "start", command_start, true },
	{ "state", command_state, true },
	{ "update", command_update, true },
};

// Keeps picket's own descriptors off 0 to 2, if the caller closed one of them.
static void fill_standard_descriptors(void)
{
	for (int fd = 0; fd < 3; fd++) {
		if (fcntl(fd, F_GETFD) < 0) {
			CHECK(open("/dev/null", O_RDWR) == fd);
			settings.closed_stdio |= 1U << fd;
		}
	}
}

int main(int argc, char **argv)
{
	fill_standard_descriptors();
	hand_over_prepare(argc, argv);
	settings_next_flag(argc, argv, NULL, false);
	int first = optind;
	if (first >= argc)
		usage_error("no command given");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(argv[first], commands[i].name) == 0) {
			settings_read_file();
			settings_next_flag(argc, argv, NULL, false); // which override the file
			optind = 0;
			settings.command = commands[i].name;
			settings.serves_engine = commands[i].serves_engine;
			long status = commands[i].run(argc - first, argv + first);
			return status < 0 ? EXIT_PICKET_FAILED : (int)status;
		}
	usage_error("unknown command '%s'", argv[first]);
}
