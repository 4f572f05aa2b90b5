// A forked worker does the pull. However that ends, the launcher is left to sweep up after it, with
// none of its memory or descriptors.
#include "runtime/image/pull.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/image/source.h"
#include "runtime/support/host_process.h"
#include "runtime/support/lasting.h"

_Static_assert(UNPACKED_VERSION == 1, "images in another form need another IMAGE_STORE");

enum { SHORT_ID_DIGITS = 12 };

struct pull {
	struct store store;
	struct reference reference;
	const char *stamp;
	bool quiet;
};

// The child does not outlive us.
static long fork_bound(void)
{
	pid_t parent = getpid();
	long pid = TRY(log_failure(HOST(fork()), "cannot start a process"));
	if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
		_exit(EXIT_PICKET_FAILED);
	return pid;
}

// Stdin and stdout are the program's.
static _Noreturn void exec_skopeo(const struct pull *pull, const char *directory)
{
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	execlp("skopeo", "skopeo", "copy", pull->quiet ? "--quiet=true" : "--quiet=false",
	       "--remove-signatures", lasting_printf("docker://%s", pull->reference.name),
	       lasting_printf("dir:%s", directory), NULL);
	if (errno == ENOENT)
		log_error("to pull from a registry, install skopeo");
	else
		log_failure(-errno, "cannot run skopeo");
	_exit(EXIT_PICKET_FAILED);
}

static long download(const struct pull *pull, const char *directory)
{
	pid_t pid = (pid_t)TRY(fork_bound());
	if (pid == 0)
		exec_skopeo(pull, directory);
	int status;
	if (waitpid(pid, &status, 0) < 0 || status != 0) {
		log_error("cannot pull %s", pull->reference.text);
		return -ECANCELED;
	}
	return 0;
}

// What it holds is let go when the worker exits.
static long work(const struct pull *pull)
{
	const struct store *store = &pull->store;
	struct held scratch;
	TRY(store_begin_draft(store, &scratch));
	bool is_remote = pull->reference.transport == FROM_REGISTRY;
	if (is_remote)
		TRY(download(pull, scratch.path));
	struct source_image image;
	TRY(source_find_image(&pull->reference, &scratch, &image));
	const char *stamp;
	TRY(source_stamp(&pull->reference, &stamp));
	if (strcmp(stamp, pull->stamp) != 0) {
		log_error("%s changed while it was being read; try again", pull->reference.text);
		return -ESTALE;
	}
	struct store_name name = { pull->reference.name, image.id, pull->stamp };
	OWNED_FD lock = HOSTFD_NONE;
	TRY(store_lock(store, image.id, true, &lock));
	struct held held;
	long found = store_find_tree(store, image.id, &held, &(struct facts){ 0 });
	if (found != -ENOENT)
		return found < 0 ? found : store_add_name(store, &name);
	if (!pull->quiet && (is_remote || isatty(STDERR_FILENO)))
		log_warning("unpacking %s", pull->reference.text);
	TRY(store_begin_draft(store, &held));
	TRY(unpack_image(image.layers, image.layer_count, held.directory));
	return store_add_tree(store, &held, image.config, &name);
}

static sigset_t signals_to_await(void)
{
	static const int endings[] = { SIGHUP, SIGINT, SIGTERM };
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		struct sigaction action;
		if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&set, endings[i]);
	}
	return set;
}

// Gives its wait status, and the signal that interrupted us, if one did.
static int await_worker(pid_t worker, const sigset_t *awaited, int *interruption)
{
	int status = 0;
	while (waitpid(worker, &status, WNOHANG) == 0) {
		int signal = sigwaitinfo(awaited, NULL);
		if (signal > 0 && signal != SIGCHLD) {
			*interruption = signal;
			kill(worker, SIGKILL);
		}
	}
	return status;
}

enum { CHILDREN_MILLISECONDS = 1000 };

static long run_worker(const struct pull *pull)
{
	sigset_t awaited = signals_to_await(), before;
	signal(SIGCHLD, SIG_DFL);
	int ends[2];
	TRY(log_failure(HOST(pipe2(ends, O_CLOEXEC)), "cannot create a pipe"));
	OWNED_FD all_gone = { ends[0] };
	sigprocmask(SIG_BLOCK, &awaited, &before);
	long worker = fork_bound();
	if (worker == 0) {
		sigprocmask(SIG_SETMASK, &before, NULL);
		_exit(work(pull) < 0 ? EXIT_PICKET_FAILED : 0);
	}
	close(ends[1]);
	int interruption = 0;
	int status = worker < 0 ? 0 : await_worker((pid_t)worker, &awaited, &interruption);
	if (WIFSIGNALED(status))
		log_error("the pull of %s was interrupted: %s", pull->reference.text,
			  strsignal(interruption ?: WTERMSIG(status)));
	// A child that the worker has just forked holds its draft's lock too, until it has died.
	poll(&(struct pollfd){ all_gone.raw }, 1, CHILDREN_MILLISECONDS);
	IGNORE(store_sweep(&pull->store));
	if (interruption)
		raise(interruption);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return worker < 0 || status != 0 ? -ECANCELED : 0;
}

static long take(const struct store *store, const char *id, struct image *out)
{
	out->id = id;
	return store_find_tree(store, id, &out->held, &out->config);
}

static long take_by_name(const struct pull *pull, struct image *out)
{
	struct store_name name;
	TRY(store_find_name(&pull->store, pull->reference.name, &name));
	return strcmp(name.stamp, pull->stamp) == 0 ? take(&pull->store, name.id, out) : -ENOENT;
}

bool image_id_matches(const char *id, const char *text)
{
	return strlen(text) >= SHORT_ID_DIGITS && strncmp(id, text, strlen(text)) == 0;
}

static long take_by_id(const struct pull *pull, struct image *out)
{
	struct store_name *names;
	const char *id = NULL;
	for (long i = TRY(store_list_names(&pull->store, &names)); i-- > 0;) {
		if (!image_id_matches(names[i].id, pull->reference.text))
			continue;
		// An image can be made to share a short id with another.
		if (id && strcmp(id, names[i].id) != 0) {
			log_error("%s is the start of several ids: %s and %s", pull->reference.text,
				  id, names[i].id);
			return -ENOTUNIQ;
		}
		id = names[i].id;
	}
	return id ? take(&pull->store, id, out) : -ENOENT;
}

static long get(const char *text, bool quiet, bool may_reuse, struct image *out)
{
	struct pull pull = { .quiet = quiet };
	TRY(reference_parse(text, &pull.reference));
	TRY(source_stamp(&pull.reference, &pull.stamp));
	TRY(store_open(IMAGE_STORE, &pull.store));
	long result = may_reuse ? take_by_name(&pull, out) : -ENOENT;
	if (result == -ENOENT && may_reuse)
		result = take_by_id(&pull, out);
	if (result != -ENOENT)
		return result;

	TRY(store_create(&pull.store));
	OWNED_FD lock = HOSTFD_NONE;
	TRY(store_lock(&pull.store, pull.reference.name, false, &lock));
	if (may_reuse && (result = take_by_name(&pull, out)) != -ENOENT)
		return result;
	TRY(store_sweep(&pull.store)); // to make room
	TRY(run_worker(&pull));
	return log_failure(take_by_name(&pull, out), "cannot find %s in the store", text);
}

long image_get(const char *text, bool quiet, struct image *out)
{
	return get(text, quiet, true, out);
}

long image_pull(const char *text, bool quiet, struct image *out)
{
	return get(text, quiet, false, out);
}
