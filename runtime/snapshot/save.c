#include "runtime/snapshot/save.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/snapshot/files.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

#define INVENTORY "inventory.img"

struct draft {
	const char *path; // of the snapshot, without symlinks
	const char *name, *hidden_name;
	hostfd parent, directory;
	bool replaces;
};

// Gives the number of files, or the first failure.
static long for_each_file(hostfd directory, int (*act)(int directory, const char *name))
{
	DIR *listing = fdopendir(openat(directory.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (!listing)
		return -errno;
	long count = 0;
	for (const struct dirent *entry; count >= 0 && (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			count = act && act(directory.raw, entry->d_name) < 0 ? -errno : count + 1;
	closedir(listing);
	return count;
}

static int remove_file(int directory, const char *name)
{
	return unlinkat(directory, name, 0);
}

static int flush_file(int directory, const char *name)
{
	OWNED_FD file = { openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) };
	return fsync(file.raw);
}

void snapshot_remove(const char *path)
{
	OWNED_FD directory = { (int)open_without_symlinks(path, O_RDONLY | O_DIRECTORY) };
	for_each_file(directory, remove_file);
	rmdir(path);
}

static long open_directory(hostfd parent, const char *name)
{
	return HOST(openat(parent.raw, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

// One that a killed command has left is used again.
static long draft_open(struct draft *draft, bool for_engine)
{
	long opened = open_directory(draft->parent, draft->name);
	OWNED_FD present = { (int)opened };
	draft->replaces = for_engine && faccessat(present.raw, INVENTORY, F_OK, 0) == 0;
	if (!draft->replaces && opened != -ENOENT &&
	    (opened < 0 || for_each_file(present, NULL) != 0))
		return -EEXIST;
	long made = HOST(mkdirat(draft->parent.raw, draft->hidden_name, 0700));
	TRY(made == -EEXIST ? 0 : made);
	OWNED_FD directory = { (int)TRY(open_directory(draft->parent, draft->hidden_name)) };
	struct stat status;
	TRY(HOST(fstat(directory.raw, &status)));
	if (status.st_uid != geteuid() || flock(directory.raw, LOCK_EX | LOCK_NB) < 0)
		return -EBUSY;
	TRY(HOST(fchmod(directory.raw, 0700)));
	draft->directory = hostfd_move(&directory);
	TRY(for_each_file(draft->directory, remove_file));
	return for_engine ? HOST(mknodat(draft->directory.raw, INVENTORY, S_IFREG | 0600, 0)) : 0;
}

static long draft_begin(const char *path, bool for_engine, struct draft *out)
{
	char *real;
	TRY(given_path_resolve("snapshot", path, &real));
	const char *name = strrchr(real, '/') + 1;
	*out = (struct draft){ real, name, lasting_printf(".%.200s.partial", name), HOSTFD_NONE,
			       HOSTFD_NONE };
	const char *parent = lasting_printf("%.*s", (int)(name - real), real);
	out->parent.raw = (int)TRY(
		log_failure(open_without_symlinks(parent, O_RDONLY | O_DIRECTORY), "%s", path));
	long result = *name ? draft_open(out, for_engine) : -EEXIST;
	if (result == -EEXIST)
		log_error("%s exists; remove it, or name a new directory", path);
	else if (result == -EBUSY)
		log_error("%s: another snapshot is being saved there", path);
	else
		log_failure(result, "%s", path);
	return result;
}

static long draft_commit(struct draft *draft, bool must_last)
{
	if (must_last)
		TRY(TRY(for_each_file(draft->directory, flush_file))
			    ? HOST(fsync(draft->directory.raw))
			    : -ENOENT);
	TRY(HOST(renameat2(draft->parent.raw, draft->hidden_name, draft->parent.raw, draft->name,
			   draft->replaces ? RENAME_EXCHANGE : 0)));
	hostfd_close(&draft->directory);
	if (draft->replaces) // for draft_end to remove
		draft->directory.raw =
			(int)MAX(open_directory(draft->parent, draft->hidden_name), -1L);
	return must_last ? HOST(fsync(draft->parent.raw)) : 0;
}

static void draft_end(struct draft *draft)
{
	if (draft->directory.raw >= 0) {
		for_each_file(draft->directory, remove_file);
		unlinkat(draft->parent.raw, draft->hidden_name, AT_REMOVEDIR);
	}
	hostfd_close(&draft->directory);
	hostfd_close(&draft->parent);
}

void snapshot_note_last(const struct state *state, const char *path)
{
	unlinkat(state->directory.raw, LAST_SNAPSHOT_LINK, 0);
	IGNORE(symlinkat(path, state->directory.raw, LAST_SNAPSHOT_LINK));
}

static hostfd open_last(const struct state *state)
{
	char path[PATH_MAX] = "";
	IGNORE(readlinkat(state->directory.raw, LAST_SNAPSHOT_LINK, path, sizeof path - 1));
	return (hostfd){ (int)MAX(open_without_symlinks(path, O_RDONLY | O_DIRECTORY), -1L) };
}

// They stay blocked, so one that comes late finds a whole snapshot. A file that is too large gives
// an error rather than SIGXFSZ.
static long hold_signals(void)
{
	sigset_t ending;
	sigemptyset(&ending);
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(&ending, signals[i]);
	sigset_t held = ending;
	sigaddset(&held, SIGXFSZ);
	sigprocmask(SIG_BLOCK, &held, NULL);
	return log_failure(HOST(signalfd(-1, &ending, SFD_CLOEXEC)), "cannot take signals");
}

static bool stays_paused(const struct save_request *request)
{
	return request->is_paused && !request->ends_sandbox;
}

// Unless it is to end, the sandbox runs on while its snapshot goes to the disk.
static long fill_draft(const struct state *state, const struct save_request *request,
		       struct draft *draft, hostfd signals, hostfd socket)
{
	OWNED_FD former = open_last(state);
	struct snapshot_files files = { request->path, draft->directory, true, former, signals };
	TRY(snapshot_serve(&files, socket));
	snapshot_note_last(state, draft->path); // while it is frozen, and so cannot end
	if (stays_paused(request)) // before it runs again, since the engine copies its files next
		TRY(cgroup_freeze(&state->cgroup, true));
	if (!request->ends_sandbox)
		snapshot_answer_end(socket, false);
	TRY(log_failure(draft_commit(draft, !request->is_passing), "%s", request->path));
	if (request->ends_sandbox)
		snapshot_answer_end(socket, true);
	return 0;
}

long snapshot_save(const struct state *state, const struct save_request *request)
{
	OWNED_FD signals = { (int)TRY(hold_signals()) };
	CLEANUP(draft_end) struct draft draft = { .parent = HOSTFD_NONE, .directory = HOSTFD_NONE };
	TRY(draft_begin(request->path, request->for_engine, &draft));
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(state, &caller.sandbox.rpc));
	OWNED_FD rpc = caller.sandbox.rpc;
	OWNED_FD ours = HOSTFD_NONE;
	OWNED_FD theirs = HOSTFD_NONE;
	TRY(snapshot_socket_pair(&ours, &theirs));
	rpc_send_descriptor(rpc, RPC_SNAPSHOT, 0, theirs);
	hostfd_close(&theirs);
	long result = fill_draft(state, request, &draft, signals, ours);
	hostfd_close(&ours);
	// Once it has answered, it can be saved again.
	bool is_frozen = stays_paused(request) && cgroup_is_frozen(&state->cgroup);
	long told = result == -EINTR || is_frozen ? 0 : stand_in_sync(&caller);
	if (result == -EPIPE && told != -ECANCELED)
		log_error("the sandbox has ended");
	return result;
}
