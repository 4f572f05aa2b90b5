#include "runtime/do/copies.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/do/ask_launcher.h"
#include "runtime/do/do.h"
#include "runtime/do/heritage.h"
#include "runtime/do/named.h"
#include "runtime/do/places.h"
#include "runtime/flags/disk_directory.h"
#include "runtime/flags/settings.h"
#include "runtime/flags/words.h"
#include "runtime/snapshot/files.h"
#include "runtime/snapshot/save.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

static long find_running(const char *name, struct state *out)
{
	TRY(state_find(name, false, out));
	name_distrust_paths(out);
	enum status status = state_status(out);
	if (status == STATUS_RUNNING)
		return 0;
	log_error("the sandbox %s is %s, and must be running", name, status_names[status]);
	return -EINVAL;
}

long command_snapshot(int argc, char **argv)
{
	static const struct option flags[] = { { "down", no_argument, NULL, FLAG_OWN }, { 0 } };
	struct save_request request = { NULL };
	while (settings_next_flag(argc, argv, flags, true) != -1)
		request.ends_sandbox = true;
	if (argc - optind != 2)
		usage_error("snapshot needs the name of a sandbox, and a new directory");
	request.path = argv[optind + 1];
	struct state state;
	TRY(find_running(argv[optind], &state));
	OWNED_FD launcher = host_process_open(state.stand_in);
	TRY(snapshot_save(&state, &request));
	if (request.ends_sandbox && launcher.raw >= 0)
		pidfd_wait(launcher, -1);
	return 0;
}

static struct state original;
static struct heritage heritage;
static sigset_t callers_mask;

static long find_original(const char *name)
{
	sigprocmask(SIG_BLOCK, NULL, &callers_mask);
	signal(SIGCHLD, SIG_DFL);
	TRY(find_running(name, &original));
	if (!state_is_of_do(&original))
		usage_error("%s is a container; use its engine's checkpoint and restore", name);
	return heritage_ask(&original, &heritage);
}

static char **with_all(char **words, char **more)
{
	for (; *more; more++)
		words = words_append(words, *more);
	return words;
}

// In a process of its own, since a launcher's state is global. Without a name, it is only a trial.
static long start_copy(char *name, const char *snapshot, char **own_flags)
{
	char **argv = with_all(words_append(NULL, "up"), heritage.flags);
	argv = words_append(argv, lasting_printf("--from=%s", snapshot));
	if (name)
		argv = words_append(with_all(with_all(argv, heritage.flags_of_up), own_flags),
				    name);
	pid_t child = (pid_t)TRY(log_failure(HOST(fork()), "cannot start a copy"));
	if (child == 0) {
		sigprocmask(SIG_SETMASK, &callers_mask, NULL);
		long status = log_failure(HOST(chdir(heritage.cwd)), "%s", heritage.cwd);
		status = status ?: do_start_heir(&heritage, !name, argv);
		exit(status < 0 ? EXIT_PICKET_FAILED : (int)status);
	}
	int status;
	return waitpid(child, &status, 0) == child && status == 0 ? 0 : -ECANCELED;
}

static bool is_interrupted(void)
{
	sigset_t pending;
	sigpending(&pending);
	return !sigisemptyset(&pending);
}

// All of them, or none.
static long start_copies(char **names, const char *snapshot, char **own_flags)
{
	size_t count = 0;
	while (names[count] && !is_interrupted() &&
	       start_copy(names[count], snapshot, own_flags) == 0)
		count++;
	if (!names[count])
		return 0;
	for (struct state copy; count--;)
		if (state_find(names[count], false, &copy) == 0)
			IGNORE(launcher_discard(&copy, HOSTFD_NONE));
	return -ECANCELED;
}

long command_fork(int argc, char **argv)
{
	static const struct option flags[] = { { "json", no_argument, NULL, FLAG_OWN },
					       { "owner-fd", required_argument, NULL,
						 FLAG_OWN + 1 },
					       { 0 } };
	char **own_flags = words_append(NULL, NULL);
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;)
		own_flags = words_append(
			own_flags,
			flag == FLAG_OWN ? "--json" : lasting_printf("--owner-fd=%s", optarg));
	if (argc - optind < 2)
		usage_error("fork needs the name of a sandbox, and a name for each copy");
	char **names = argv + optind + 1;
	for (char **name = names; *name; name++)
		IGNORE(state_path(*name)); // which checks it
	TRY(find_original(names[-1]));
	const char *disk = disk_directory_default();
	char *path = lasting_printf("%s/picket-fork-XXXXXX", disk ? path_parent(disk) : "/tmp");
	TRY(log_failure(mkdtemp(path) ? 0 : -errno, "%s", path));
	long result = snapshot_save(&original, &(struct save_request){ path, .is_passing = true });
	result = result ?: start_copies(names, path, own_flags);
	snapshot_remove(path);
	return result;
}

// Gives the flags with which another takes its place.
static long discard_original(char ***flags)
{
	OWNED_FD ours = HOSTFD_NONE;
	OWNED_FD theirs = HOSTFD_NONE;
	TRY(snapshot_socket_pair(&ours, &theirs));
	TRY(launcher_discard(&original, theirs));
	hostfd_close(&theirs);
	*flags = with_all(words_append(NULL, NULL), heritage.flags_of_one);
	OWNED_FD owner = HOSTFD_NONE;
	if (rpc_receive(ours, &(struct rpc_message){ 0 }, &owner) == 0 && owner.raw >= 0)
		*flags = words_append(*flags, lasting_printf("--owner-fd=%d", dup(owner.raw)));
	return 0;
}

long command_rollback(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	if (argc - optind != 2)
		usage_error("rollback needs the name of a sandbox, and a snapshot");
	char *name = argv[optind], *snapshot, **flags;
	const char *given = argv[optind + 1];
	TRY(find_original(name));
	if (!heritage.can_be_replaced)
		usage_error("rollback is for a sandbox of picket up that has no --state");
	TRY(given_path_resolve("rollback", given, &snapshot));
	if (start_copy(NULL, snapshot, NULL) < 0) {
		log_error("%s runs on as it was", name);
		return -ECANCELED;
	}
	TRY(discard_original(&flags));
	return start_copy(name, snapshot, flags);
}
