// Runs the lines of a program: syscalls by the names of syscalls.def, and a few words of its own.

#include <string.h>
#include <ucontext.h>

#include "sentry/syscall/kinds.h"
#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"
#include "tests/fuzz/probe.h"

enum { SCRATCH_SIZE = 1 << 20, STACK_SIZE = 1 << 16, TASKS_MAX = 12, RACE_WAITS = 4 };
enum { QUIET_BARKS = 2 };

static const struct row rows[] = {
#define KIND_OF(index, kind) [index] = KIND_##kind,
#define SYSCALL(nr, name, support, ...) { #name, nr, { EACH_KIND(KIND_OF, __VA_ARGS__) } },
#include "sentry/syscalls.def"
	{ "fail_allocation", PROBE_FAIL_ALLOCATION },
	{ "jitter", PROBE_JITTER },
};

// A thread or a process, which runs the lines up to its `end`.
static struct actor {
	const char *text;
	int line, repeats;
	bool races;
	uint64_t blocked; // the signals that its parent had blocked
	_Alignas(16) char stack[STACK_SIZE], scratch[SCRATCH_SIZE];
} actors[TASKS_MAX];

static volatile int current_line;
static volatile long fault; // that of the last peek or poke
static volatile int barks_in_access;
enum { ACCESS_BARKS_MAX = 25 };

// A fault in either returns to its caller.
long peek(long address), poke(long address, long value);
void return_from_signal(void), after_access(void);
__asm__("peek: movzbl (%rdi), %eax; ret\n"
	"poke: xor %eax, %eax; movb %sil, (%rdi)\n"
	"after_access: ret\n"
	"return_from_signal: mov $15, %eax; syscall");

static void on_signal(int signal, siginfo_t *info, void *context)
{
	greg_t *rip = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	bool is_in_access = *rip >= (greg_t)peek && *rip < (greg_t)after_access;
	// One that waits for a userfaultfd starts again after each signal.
	bool is_stuck = is_in_access && signal == WATCHDOG && ++barks_in_access > ACCESS_BARKS_MAX;
	if (is_stuck || ((signal == SIGSEGV || signal == SIGBUS) && info->si_code > 0)) {
		if (!is_in_access)
			CALL(exit_group, signal);
		fault = signal << 8 | info->si_code;
		*rip = (greg_t)after_access;
	} else {
		struct note note = { 0 };
		note_add(&note, signal == WATCHDOG ? "interrupted" : "caught");
		if (signal != WATCHDOG)
			view_find("siginfo")->show(&note, info, 0);
		note_send(&note, current_line);
	}
}

void program_prepare(void)
{
	static const int caught[] = { WATCHDOG, SIGSEGV, SIGBUS,  SIGPIPE, SIGXFSZ,
				      SIGIO,	SIGUSR1, SIGUSR2, SIGALRM, 40 };
	struct sigaction action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO };
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
		CHECK(sigaction(caught[i], &action, NULL) == 0);
	CHECK(mmap((void *)ARENA, ARENA_PAGES * PAGE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED);
	*variable_named("arena") = ARENA;
	*variable_named("handler") = (long)on_signal;
	*variable_named("restorer") = (long)return_from_signal;
}

static void run_block(struct actor *actor);

// Gives those that were blocked before.
static uint64_t block_signals(int how, uint64_t signals)
{
	uint64_t before = 0;
	CALL(rt_sigprocmask, how, (long)&signals, (long)&before, sizeof signals);
	return before;
}

static int act(void *argument)
{
	struct actor *actor = argument;
	block_signals(SIG_SETMASK, actor->blocked);
	for (int i = 0; i < actor->repeats; i++)
		run_block(actor);
	if (actor->races && --shared->racing == 0)
		CALL(futex, (long)&shared->racing, FUTEX_WAKE, 1);
	return 0;
}

// Until it has stopped or ended.
static long await(long pid)
{
	siginfo_t info;
	long result;
	do
		result = CALL(waitid, P_PID, pid, (long)&info,
			      WEXITED | WSTOPPED | WNOWAIT | __WALL);
	while (result == -EINTR);
	// It is another's child. The watchdog barks only when no task has made a call for a while.
	for (int quiet = 0; result == -ECHILD && quiet < QUIET_BARKS && CALL(kill, pid, 0) == 0;) {
		unsigned before = shared->calls_made;
		CALL(pause);
		quiet = before == shared->calls_made ? quiet + 1 : 0;
	}
	return result;
}

// Signals a child and waits for what comes of it. As in spawn, its own signals wait for that too.
static long wake(long pid, long signal)
{
	siginfo_t info;
	long result = CALL(waitid, P_PID, pid, (long)&info,
			   WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL);
	uint64_t blocked = block_signals(SIG_BLOCK, ~(1UL << (WATCHDOG - 1)));
	result = result ?: CALL(kill, pid, signal) ?: await(pid);
	block_signals(SIG_SETMASK, blocked);
	return result;
}

static long spawn(const char *text, int line, const long *arguments, bool races)
{
	unsigned index = ++shared->tasks_started;
	if (index >= TASKS_MAX)
		return -EAGAIN;
	struct actor *actor = &actors[index];
	actor->text = text;
	actor->line = line;
	actor->repeats = races ? (int)arguments[1] : 1;
	actor->races = races;
	shared->racing += races;
	// Or which of a child's signals merge would depend on when its parent gets to run.
	actor->blocked = block_signals(SIG_BLOCK, races ? 0 : ~(1UL << (WATCHDOG - 1)));
	long pid = clone(act, actor->stack + STACK_SIZE, (int)arguments[0], actor, actor->scratch,
			 NULL, (void *)ARENA);
	if (pid < 0) {
		shared->racing -= races;
		pid = -errno;
	} else if (!races && arguments[0] & CLONE_THREAD) {
		while (CALL(tkill, pid, 0) == 0)
			CALL(sched_yield);
	} else if (!races) {
		await(pid);
	}
	block_signals(SIG_SETMASK, actor->blocked);
	return pid;
}

static long touch(const char *name, const long *arguments, struct note *note)
{
	if (naming_objects)
		name_byte(arguments[0], current_line);
	fault = barks_in_access = 0;
	long result = name[1] == 'e' ? peek(arguments[0]) : poke(arguments[0], arguments[1]);
	if (fault)
		note_add(note, "signal=%ld code=%ld ", fault >> 8, fault & 0xff);
	return fault ? -EFAULT : result;
}

static struct io_uring_params layout; // of the last ring

// Linux counts a ring as locked memory until long after its end, so the limit is lifted for it.
static long make_ring(long entries, long flags)
{
	struct rlimit limit;
	CALL(getrlimit, RLIMIT_MEMLOCK, (long)&limit);
	CALL(setrlimit, RLIMIT_MEMLOCK, (long)&(struct rlimit){ limit.rlim_max, limit.rlim_max });
	struct io_uring_params params = { .flags = (uint32_t)flags | IORING_SETUP_NO_SQARRAY_ };
	long fd = CALL(io_uring_setup, entries, (long)&params);
	CALL(setrlimit, RLIMIT_MEMLOCK, (long)&limit);
	layout = fd < 0 ? layout : params;
	return fd;
}

// It maps the queues for the moment, so any descriptor will do.
static long use_ring(bool submits, const long *arguments)
{
	long fd = arguments[0], prot = PROT_READ | PROT_WRITE, result = 0;
	TRY(MIN(CALL(io_uring_enter, fd, 0, 0, submits ? 0 : IORING_ENTER_GETEVENTS), 0L));
	char *queues = (char *)TRY(CALL(mmap, 0, PAGE, prot, MAP_SHARED, fd, IORING_OFF_SQ_RING));
	long entries = CALL(mmap, 0, PAGE, prot, MAP_SHARED, fd, IORING_OFF_SQES);
#define WORD(field) (*(_Atomic uint32_t *)(queues + layout.field))
	if (submits && entries > 0) {
		uint32_t index = WORD(sq_off.tail)++ & WORD(sq_off.ring_mask) & 63;
		((struct io_uring_sqe *)entries)[index] = *(struct io_uring_sqe *)arguments[1];
		result = arguments[2] ? CALL(io_uring_enter, fd, arguments[2]) : 0;
	}
	// The order of completions is the kernel's choice, so their results are added up.
	for (int left = 128; !submits && left && WORD(cq_off.head) != WORD(cq_off.tail); left--) {
		uint32_t index = WORD(cq_off.head)++ & WORD(cq_off.ring_mask) & 127;
		result +=
			1000000 + ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))[index].res;
		CALL(io_uring_enter, fd, 0, 0, IORING_ENTER_GETEVENTS);
	}
	CALL(munmap, entries, PAGE);
	CALL(munmap, (long)queues, PAGE);
	return result;
}

static long call(const char *name, const long *arguments, const struct parser *parser)
{
	const struct row *row = rows;
	while (row->name[0] != name[0] || strcmp(row->name, name))
		if (++row == rows + ARRAY_SIZE(rows))
			bad_program("unknown call", name);
	if (naming_objects)
		return call_and_name(row, arguments, parser, current_line);
	return raw_call(row->nr, arguments);
}

// Reads `[VARIABLE = ]NAME`.
static long *parse_head(struct parser *parser, char name[WORD_MAX])
{
	parse_word(parser, name);
	if (strncmp(parser->at, " = ", 3))
		return NULL;
	long *variable = variable_named(name);
	parser->at += 3;
	parse_word(parser, name);
	return variable;
}

static const char *next_line(const char *text)
{
	const char *end = strchrnul(text, '\n');
	return *end ? end + 1 : end;
}

static void run_line(struct parser *parser, const char *name, long *variable, int line)
{
	long arguments[6] = { 0 }, result;
	for (size_t i = 0; i < ARRAY_SIZE(arguments) && *parser->at == ' '; i++) {
		parser->at++;
		arguments[i] = parse_argument(parser);
	}
	struct note note;
	note.len = 0;
	current_line = line;
	if (!strcmp(name, "child") || !strcmp(name, "race"))
		result = spawn(next_line(parser->at), line + 1, arguments, *name == 'r');
	else if (!strcmp(name, "await"))
		result = await(arguments[0]);
	else if (!strcmp(name, "host"))
		result = host_ask(arguments);
	else if (!strcmp(name, "isolate"))
		result = 0;
	else if (!strcmp(name, "mounts"))
		result = show_mounts(line);
	else if (!strcmp(name, "wake"))
		result = wake(arguments[0], arguments[1]);
	else if (!strcmp(name, "ring"))
		result = make_ring(arguments[0], arguments[1]);
	else if (!strcmp(name, "submit") || !strcmp(name, "reap"))
		result = use_ring(*name == 's', arguments);
	else if (!strcmp(name, "peek") || !strcmp(name, "poke"))
		result = touch(name, arguments, &note);
	else
		result = call(name, arguments, parser);
	shared->calls_made++;
	if (variable && result >= 0)
		*variable = result;
	// What the kernel is free to choose goes to `any`.
	show_result(&note, variable == variable_named("any") ? MIN(result, 0L) : result);
	outputs_collect(parser, &note, result);
	note_send(&note, line);
}

static void run_block(struct actor *actor)
{
	int line = actor->line, depth = 0;
	for (const char *text = actor->text; *text; text = next_line(text), line++) {
		struct parser parser;
		parser.at = text;
		parser.free = actor->scratch;
		parser.end = actor->scratch + SCRATCH_SIZE;
		parser.output_count = 0;
		char name[WORD_MAX];
		long *variable = parse_head(&parser, name);
		if (!strcmp(name, "end")) {
			if (depth == 0 && actor != actors)
				return;
			depth -= depth > 0;
			continue;
		}
		if (depth == 0)
			run_line(&parser, name, variable, line);
		depth += !strcmp(name, "child") || !strcmp(name, "race");
	}
	current_line = line;
}

void program_run(const char *text)
{
	*variable_named("port") = first_port;
	actors->text = text;
	run_block(actors);
	for (unsigned waits = 0, racing; waits < RACE_WAITS && (racing = shared->racing); waits++)
		CALL(futex, (long)&shared->racing, FUTEX_WAIT, racing);
	show_descriptors(current_line);
	if (is_isolated && show_mounts(current_line) == 1) // the executor cannot look into it
		tree_show(AT_FDCWD, "/", "isolated");
	for (;;)
		CALL(exit_group, 0);
}
