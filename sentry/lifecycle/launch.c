#include "sentry/lifecycle/launch.h"
#include "sentry/published/published.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "sentry/fd/fdtable.h"
#include "sentry/lifecycle/exec.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/loader/program.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/syscall/dispatch.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/freeze.h"
#include "sentry/task/origin.h"
#include "sentry/task/signal.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/path.h"

#define DEFAULT_SEARCH_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

struct program_request {
	size_t argc, envc, len;
	char strings[]; // the arguments and the environment, in `len` bytes; then the program
};

static size_t append_all(struct text *strings, char *const *vector)
{
	size_t count = 0;
	for (; vector[count]; count++)
		text_append(strings, vector[count], strlen(vector[count]) + 1);
	return count;
}

static struct program_request *program_request_new(const struct launch *launch)
{
	TEXT(strings, launch->account);
	size_t argc = append_all(&strings, launch->argv), envc = append_all(&strings, launch->envp);
	size_t len = strings.len;
	const char *program = launch->program ?: launch->argv[0];
	text_append(&strings, program, strlen(program) + 1);
	struct program_request *request =
		strings.failed
			? NULL
			: NEW_FLEX(launch->account, struct program_request, strings, strings.len);
	if (request) {
		*request = (struct program_request){ argc, envc, len };
		memcpy(request->strings, strings.data, strings.len);
	}
	return request;
}

static const char *search_path_of(const struct program_request *request)
{
	const char *string = request->strings;
	for (size_t i = 0; i < request->argc + request->envc; i++, string += strlen(string) + 1)
		if (i >= request->argc && !strncmp(string, "PATH=", strlen("PATH=")))
			return string + strlen("PATH=");
	return DEFAULT_SEARCH_PATH;
}

// As execvp does, gives a file of no known format to the shell.
static long try_program(struct task *t, const struct program_request *request, const char *path)
{
	const char *const through_shell[] = { "/bin/sh", path };
	long result = -ENOEXEC;
	for (int as_script = 0; as_script < 2 && result == -ENOEXEC; as_script++) {
		struct pathname name = pathname_of(t, through_shell[!as_script]);
		OWNED(file) file = NULL;
		TRY(program_open(&name, WALK_FOLLOW, &file));
		ARGUMENTS(arguments, t);
		arguments.argc = request->argc;
		arguments.envc = request->envc;
		text_append(&arguments.strings, request->strings, request->len);
		if (arguments.strings.failed)
			return -ENOMEM;
		if (as_script)
			TRY(arguments_replace_first(&arguments, through_shell,
						    ARRAY_SIZE(through_shell)));
		char head[sizeof "\177ELF"] = "";
		struct iobuf buf = iobuf_of(head, sizeof head - 1);
		result = task_exec(
			t, &(struct exec_request){ file, name.text, .arguments = &arguments });
		if (result == -ENOEXEC && file_pread(file, &buf, 0) > 0 && !strcmp(head, "\177ELF"))
			break;
	}
	return result;
}

static long try_opening(struct task *t, const struct program_request *request, const char *path)
{
	struct pathname name = pathname_of(t, path);
	OWNED(file) file = NULL;
	return program_open(&name, WALK_FOLLOW, &file);
}

static long search(struct task *t, const struct program_request *request,
		   long (*attempt)(struct task *, const struct program_request *, const char *))
{
	const char *program = request->strings + request->len;
	if (!*program || strchr(program, '/'))
		return *program ? attempt(t, request, program) : -ENOENT;
	long failure = -ENOENT;
	for (const char *directory = search_path_of(request);; directory++) {
		int len = (int)strcspn(directory, ":");
		char path[ABI_PATH_MAX];
		bool fits = snprintf(path, sizeof path, "%.*s%s%s", len, directory, len ? "/" : "",
				     program) < (int)sizeof path;
		long result = fits ? attempt(t, request, path) : -ENOENT;
		if (result == -EACCES)
			failure = result;
		else if (result != -ENOENT && result != -ENOTDIR)
			return result;
		directory += len;
		if (!*directory)
			return failure;
	}
}

// Until then a snapshot leaves it out.
static struct program_request *take_first_program(struct process *process)
{
	GUARD(&tasks_lock);
	await_thaw_locked();
	return MOVE(process->first_program);
}

void launch_run_program(struct task *t)
{
	struct process *process = t->process;
	SCRATCH struct program_request *request = take_first_program(process);
	long result = search(t, request, try_program);
	process->observer->started(process->observer, result);
	GUARD(&tasks_lock);
	if (result < 0)
		process_kill_locked(
			process,
			W_EXITCODE(result == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0));
}

// A process with one task, in a group of its own.
static long new_process(const struct launch *launch, sigbits ignored, struct process *parent,
			struct program_request **request, struct task **out)
{
	OWNED(signal_actions) actions = signal_actions_new(launch->account, NULL);
	OWNED(task) t = actions ? task_new(launch->account) : NULL;
	if (!t || !(t->process = process_new(launch->account, actions)))
		return -ENOMEM;
	for (int signal = 1; signal <= ABI_NSIG; signal++)
		if (ignored & ~SIGNALS_UNBLOCKABLE & SIGBIT(signal))
			actions->of[signal].handler = HANDLER_IGNORE;
	struct process *process = t->process;
	memcpy(process->limits, launch->limits, sizeof process->limits);
	process->origin = launch->origin ? origin_get(launch->origin) : NULL;
	t->cred = cred_get(launch->cred);
	t->fs = fs_context_get(launch->fs);
	t->scheduling = launch->scheduling;
	t->fork_server = launch->fork_server;
	t->container = launch->cgroup ?: t->container;
	process->oom_score_adj = t->container->oom_score_adj;
	t->handlers = launch->handlers;
	t->must_see_syscalls = syscall_trace_is_enabled() || published_is_turned_off();
	t->no_new_privs = launch->no_new_privs;
	t->timer_slack_ns = DEFAULT_TIMER_SLACK_NS;
	strcpy(t->name, "picket");
	GUARD(&tasks_lock);
	TRY(task_link_locked(t, launch->ns->pid_for_children, NULL));
	t->ns = namespaces_get(launch->ns);
	process->first_program = MOVE(*request);
	process_set_parent_locked(process, parent);
	process_set_group_locked(process, process->pid);
	process_set_session_locked(process, parent ? parent->session : process->pid);
	*out = MOVE(t);
	return 0;
}

// It never runs, so no limit counts it. It ignores SIGCHLD, and so its children leave no zombie.
static long new_idle_init(const struct launch *launch, struct task **out)
{
	struct process *restored = launch->ns->pid_for_children->init;
	if (restored) {
		*out = task_get(restored->leader);
		return 0;
	}
	struct launch uncounted = *launch;
	uncounted.cgroup = NULL;
	TRY(new_process(&uncounted, SIGBIT(SIGCHLD), NULL, &(struct program_request *){ NULL },
			out));
	(*out)->waiter.asleep = (*out)->is_idle = true;
	return 0;
}

long process_launch(const struct launch *launch, struct process **out)
{
	OWNED(task) init = NULL;
	if (!launch->argv[0]) {
		TRY(launch->under_init ? new_idle_init(launch, &init) : -EINVAL);
		*out = process_get(init->process);
		return 0;
	}
	SCRATCH struct program_request *request = program_request_new(launch);
	if (!request)
		return -ENOMEM;
	if (launch->under_init)
		TRY(new_idle_init(launch, &init));
	OWNED(task) t = NULL;
	TRY(new_process(launch, launch->ignored_signals, init ? init->process : NULL, &request,
			&t));
	GUARD(&tasks_lock);
	t->fds = fdtable_get(launch->fds);
	t->process->observer = launch->observer;
	*out = process_get(t->process);
	return 0;
}

long process_find_program(struct process *process)
{
	return search(process->leader, process->first_program, try_opening);
}

long process_start(struct process *process)
{
	struct worker *worker;
	TRY(worker_claim(process->leader, &worker));
	process_timers_fork(process);
	worker_start(worker, process->leader);
	return 0;
}
