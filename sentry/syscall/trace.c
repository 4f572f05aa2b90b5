// --strace: one line for each call that the filter selects. Also the word on a missing call.
#include <string.h>
#include <sys/syscall.h>

#include "base/journal.h"
#include "base/log.h"
#include "sentry/filter.h"
#include "sentry/syscall/dispatch.h"
#include "sentry/syscall/profile.h"
#include "sentry/syscall/show.h"
#include "sentry/task/origin.h"
#include "sentry/task/task.h"

enum { BEYOND_THE_TABLE = SYSCALLS_MAX };

static bool tracing, selected[SYSCALLS_MAX + 1];

// A class has the calls with an argument of its kind, and those that it names.
static const struct {
	const char *name;
	enum argument_kind kind;
	const char *calls;
} classes[] = {
	{ "%file", KIND_PATH, "getcwd" },
	{ "%desc", KIND_FD,
	  "open,openat,openat2,creat,pipe,pipe2,close_range,poll,ppoll,select,pselect6" },
	{ "%network", KIND_FAMILY,
	  "connect,accept,accept4,bind,listen,shutdown,sendto,recvfrom,sendmsg,recvmsg,sendmmsg,"
	  "recvmmsg,getsockname,getpeername,setsockopt,getsockopt" },
	{ "%process", KIND_STRINGS,
	  "clone,clone3,fork,vfork,exit,exit_group,wait4,waitid,kill,tgkill" },
	{ "%memory", KIND_PROT, "brk,munmap,mremap,madvise,msync,mlock,munlock,shmat,shmdt" },
	{ "%signal", KIND_SIGNAL,
	  "rt_sigprocmask,rt_sigreturn,rt_sigpending,rt_sigsuspend,rt_sigtimedwait,sigaltstack,"
	  "pause" },
};

static bool starts_with_word(const char *list, const char *word)
{
	size_t len = strcspn(list, ",");
	return strlen(word) == len && memcmp(list, word, len) == 0;
}

// NULL after the last.
static const char *next_word(const char *list)
{
	const char *comma = strchr(list, ',');
	return comma ? comma + 1 : NULL;
}

static bool is_listed(const char *list, const char *word)
{
	while (list && !starts_with_word(list, word))
		list = next_word(list);
	return list;
}

static const char *name_of(long nr)
{
	return syscalls[nr].name ?: host_syscall_name((int)nr);
}

static bool is_meant(const char *word, long nr)
{
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++)
		if (starts_with_word(word, classes[i].name))
			return memchr(syscalls[nr].kinds, classes[i].kind, SYSCALL_ARGUMENTS) ||
			       is_listed(classes[i].calls, name_of(nr));
	return starts_with_word(word, name_of(nr));
}

static const char *first_word(const char *filter)
{
	return filter ? filter + (*filter == '!') : NULL;
}

const char *syscall_trace_check(const char *filter)
{
	for (const char *word = first_word(filter); word; word = next_word(word)) {
		long nr = 0;
		while (nr < SYSCALLS_MAX && !is_meant(word, nr))
			nr++;
		if (nr == SYSCALLS_MAX)
			return word;
	}
	return NULL;
}

void syscall_trace_enable(const char *filter)
{
	bool excludes = !filter || *filter == '!';
	memset(selected, excludes, sizeof selected);
	for (const char *word = first_word(filter); word; word = next_word(word))
		for (long nr = 0; nr < SYSCALLS_MAX; nr++)
			if (is_meant(word, nr))
				selected[nr] = !excludes;
	tracing = true;
	syscall_observe();
}

bool syscall_trace_is_enabled(void)
{
	return tracing;
}

static void show_call(struct text *line, struct task *t, const struct syscall *call,
		      const uint64_t *arguments, long result)
{
	text_printf(line, "[%d] %s(", pid_number(t->pid, task_pid_ns(t)), call->name);
	show_arguments(line, t, call, arguments, result);
	text_printf(line, ")");
}

static void show_result(struct text *line, long result)
{
	if (result >= 0 || result < -ERRNO_MAX)
		text_printf(line, (uint64_t)result > UINT32_MAX ? " = %#lx" : " = %ld", result);
	else if (result <= -ERESTARTSYS)
		text_printf(line, " = ? (interrupted)");
	else
		text_printf(line, " = -1 %s", strerrorname_np((int)-result) ?: "E?");
}

static long serve(struct task *t, long nr, const uint64_t *arguments)
{
	return profile_is_enabled() ? profile_serve(t, nr, arguments)
				    : t->handlers[nr](t, arguments);
}

long syscall_serve_traced(struct task *t, long nr, const uint64_t *arguments)
{
	if (!selected[nr])
		return serve(t, nr, arguments);
	TEXT(line, t->account);
	// A successful exec destroys the memory that its arguments are in.
	bool show_first = nr == SYS_execve || nr == SYS_execveat;
	if (show_first)
		show_call(&line, t, &syscalls[nr], arguments, -1);
	long result = serve(t, nr, arguments);
	if (!show_first)
		show_call(&line, t, &syscalls[nr], arguments, result);
	if (nr != SYS_exit && nr != SYS_exit_group)
		show_result(&line, result);
	if (!line.failed)
		log_trace("%s", line.data);
	return result;
}

long syscall_refuse(struct task *t, long nr)
{
	// Common libraries try these as they start, and do well without.
	static const char probes[] = "rseq,membarrier,io_uring_setup,"
				     "pkey_alloc,landlock_create_ruleset,keyctl";
	_Static_assert((int)SYSCALLS_MAX < (int)ORIGIN_SYSCALLS, "a flag for each");
	long index = nr >= 0 && nr < SYSCALLS_MAX ? nr : BEYOND_THE_TABLE;
	TEXT(name, t->account);
	if (index == BEYOND_THE_TABLE || strcmp(name_of(nr), "unknown") == 0)
		text_printf(&name, "syscall_%ld", nr);
	else
		text_printf(&name, "%s", name_of(nr));
	if (name.failed)
		return -ENOSYS;
	if (selected[index])
		log_trace("[%d] %s() = -1 ENOSYS", pid_number(t->pid, task_pid_ns(t)), name.data);
	if (atomic_exchange(&origin_of(t)->told_of_syscall[index], true))
		return -ENOSYS;
	journal_note(JOURNAL_MISSING_SYSCALL, "%s", name.data);
	log_message(is_listed(probes, name.data) ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
		    "the syscall %s is missing, and gives ENOSYS (see picket syscalls)", name.data);
	return -ENOSYS;
}
