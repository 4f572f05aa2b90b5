#include "runtime/unpack/unpacker.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/log.h"
#include "fs/index/format.h"
#include "runtime/core/confine.h"
#include "runtime/support/lasting.h"

#define MEMORY_MAX ((size_t)4 << 30)

enum { TEXT_MAX = 16 << 10, WARNINGS_MAX = 10 };

// Only ASK_OPEN has an answer: an errno, or 0 with the descriptor.
enum ask_kind { ASK_OPEN, ASK_REMOVE, ASK_SAY, ASK_LOG, ASK_END };

struct ask {
	uint32_t kind;
	int32_t value; // a file's number, a level, or the result
	char text[TEXT_MAX + 1];
};

const struct filter_rule unpacker_rules[] = {
	ALLOW_ANY(pread64, "the archives"),
	ALLOW(lseek, "their holes", PIN(2, SEEK_DATA)),
	ALLOW_ANY(pwrite64, "the files that it is given"),
	ALLOW_ANY(ftruncate, "their holes"),
	ALLOW_ANY(close, "descriptors"),
	ALLOW(sendmsg, "to ask for a file, and the log", PIN(2, MSG_NOSIGNAL)),
	ALLOW_ANY(recvmsg, "the answers"),
	ALLOW(mmap, "the heap", PIN_WITHIN(2, PROT_READ | PROT_WRITE)),
	ALLOW_ANY(munmap, "the heap"),
	ALLOW_ANY(madvise, "the heap"),
	ALLOW_ANY(brk, "the heap"),
	ALLOW_ANY(futex, "the heap's locks"),
	ALLOW_ANY(sysinfo, "qsort asks how much memory there is"),
	ALLOW_ANY(getrandom, "hash seeds"),
	ALLOW_ANY(clock_gettime, "where the vDSO cannot answer"),
	ALLOW_ANY(restart_syscall, "after a stop"),
	ALLOW_ANY(exit_group, "the end"),
#if SANITIZED
	ALLOW_ANY(getpid, "the sanitizers"),
	ALLOW_ANY(gettid, "the sanitizers"),
	ALLOW_ANY(sigaltstack, "the sanitizers"),
	ALLOW_ANY(write, "the sanitizers"),
#endif
	RULES_END,
};

static hostfd to_parent;

static long ask(enum ask_kind kind, int32_t value, const void *text, size_t len)
{
	int32_t header[] = { (int32_t)kind, value };
	struct iovec parts[] = { { header, sizeof header }, { (void *)text, len } };
	return gofer_send(to_parent, parts, ARRAY_SIZE(parts), HOSTFD_NONE);
}

long unpacker_say(const void *data, size_t len)
{
	for (size_t done = 0; done < len; done += TEXT_MAX)
		TRY(ask(ASK_SAY, 0, (const char *)data + done, MIN(len - done, (size_t)TEXT_MAX)));
	return 0;
}

long unpacker_open(uint32_t number, hostfd *out)
{
	TRY(ask(ASK_OPEN, (int32_t)number, "", 0));
	int32_t result = -EPIPE;
	TRY(gofer_receive(to_parent, &(struct iovec){ &result, sizeof result }, 1, out));
	return result;
}

void unpacker_remove(uint32_t number)
{
	IGNORE(ask(ASK_REMOVE, (int32_t)number, "", 0));
}

static void relay(enum log_level level, const char *message)
{
	IGNORE(ask(ASK_LOG, (int32_t)level, message, strlen(message)));
}

// What reads JSON exits at a mistake, once it has logged that.
static void end_in_failure(void)
{
	IGNORE(ask(ASK_END, -EINVAL, "", 0));
	_exit(0);
}

static long run_confined(const struct unpacker *unpacker, const struct confinement *confinement)
{
	for (char **at = environ; *at; at++)
		explicit_bzero(*at, strlen(*at));
	hostfd *kept = lasting_array(unpacker->input_count + 1, sizeof *kept);
	for (size_t i = 0; i <= unpacker->input_count; i++)
		kept[i] = i ? unpacker->inputs[i - 1] : to_parent;
	hostfd_close_others(SANITIZED ? STDERR_FILENO + 1 : 0, kept, unpacker->input_count + 1);
	prctl(PR_SET_NAME, "picket-unpack");
	kernel_account.limit = MEMORY_MAX;
	struct filter_program filter;
	TRY(log_failure(filter_compile((const struct filter_rule *const[]){ unpacker_rules, NULL },
				       SECCOMP_RET_KILL_PROCESS, &filter),
			"cannot compile the unpacker's filter"));
	TRY(confinement_enter(confinement));
	TRY(log_failure(filter_install(&filter), "cannot install the unpacker's filter"));
	return unpacker->work(unpacker->argument);
}

static const char *name_of(uint32_t number, char buffer[16])
{
	static const char *const names[] = { [UNPACKED_INDEX] = INDEX_NAME,
					     [UNPACKED_PASSWD] = "etc/passwd",
					     [UNPACKED_GROUP] = "etc/group" };
	snprintf(buffer, 16, "%u", number);
	return number < ARRAY_SIZE(names) ? names[number] : buffer;
}

static long open_file(hostfd directory, uint32_t number)
{
	if (number > UNPACKED_FIRST_FILE + INDEX_NAMES_MAX)
		return -ERANGE;
	if (number == UNPACKED_PASSWD || number == UNPACKED_GROUP)
		mkdirat(directory.raw, "etc", 0700);
	// The sticky bit keeps systemd-tmpfiles from taking the rarely read files out of a tree.
	return HOST(openat(directory.raw, name_of(number, (char[16]){ 0 }),
			   O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_ISVTX | 0600));
}

static long answer_open(hostfd socket, hostfd directory, uint32_t number)
{
	OWNED_FD file = { (int)open_file(directory, number) };
	int32_t result = MIN(file.raw, 0);
	return gofer_send(socket, &(struct iovec){ &result, sizeof result }, 1,
			  result ? HOSTFD_NONE : file);
}

static void warn(const struct unpacker *unpacker, const char *message)
{
	if (unpacker->warnings)
		text_append(unpacker->warnings, message, strlen(message) + 1);
	else
		log_warning("%s", message);
}

// Gives 1 if the child has failed and said why.
static long serve(const struct unpacker *unpacker, hostfd socket)
{
	enum { HEADER = offsetof(struct ask, text) };
	for (size_t logged = 0;;) {
		struct ask asked;
		OWNED_FD passed = HOSTFD_NONE;
		long len = gofer_receive(socket, &(struct iovec){ &asked, HEADER + TEXT_MAX }, 1,
					 &passed);
		if (len == -EINTR)
			continue;
		if (len < HEADER)
			return -EPIPE;
		asked.text[len - HEADER] = '\0';
		switch (asked.kind) {
		case ASK_OPEN:
			TRY(answer_open(socket, unpacker->directory, (uint32_t)asked.value));
			break;
		case ASK_REMOVE:
			unlinkat(unpacker->directory.raw,
				 name_of((uint32_t)asked.value, (char[16]){ 0 }), 0);
			break;
		case ASK_SAY:
			if (!unpacker->output || unpacker->output->len > UNPACKER_OUTPUT_MAX)
				return -EFBIG;
			text_append(unpacker->output, asked.text, (size_t)(len - HEADER));
			if (unpacker->output->failed)
				return -ENOMEM;
			break;
		case ASK_LOG:
			if (asked.value == LOG_LEVEL_ERROR)
				log_error("%s", asked.text);
			else if (asked.value != LOG_LEVEL_WARNING)
				log_debug("%s", asked.text);
			else if (logged++ < WARNINGS_MAX)
				warn(unpacker, asked.text);
			break;
		default:
			if (logged > WARNINGS_MAX)
				warn(unpacker, lasting_printf("%s: and %zu more", unpacker->name,
							      logged - WARNINGS_MAX));
			return asked.value < 0;
		}
	}
}

long unpacker_run(const struct unpacker *unpacker)
{
	struct confinement confinement;
	TRY(confinement_plan(&confinement));
	int ends[2];
	TRY(log_failure(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)),
			"cannot create a socket"));
	OWNED_FD ours = { ends[0] };
	OWNED_FD theirs = { ends[1] };
	pid_t child = (pid_t)TRY(confinement_fork(&confinement));
	if (child == 0) {
		to_parent = theirs;
		log_set_sink(relay);
		atexit(end_in_failure);
		IGNORE(ask(ASK_END, (int32_t)run_confined(unpacker, &confinement), "", 0));
		_exit(0);
	}
	hostfd_close(&theirs);
	long result = serve(unpacker, ours);
	int status = 0;
	kill(child, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
	if (result == -EPIPE)
		log_error("%s: the unpacker died (%s)", unpacker->name,
			  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
	else
		log_failure(result, "cannot unpack %s", unpacker->name);
	return result > 0 ? -EBADMSG : result;
}
