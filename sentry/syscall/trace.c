// --strace: one line for each call, printed by the kinds in its row.

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/log.h"
#include "base/text.h"
#include "sentry/mm/copy.h"
#include "sentry/syscall/table.h"
#include "sentry/task/task.h"

enum show {
	SHOW_INT,
	SHOW_UINT,
	SHOW_LONG,
	SHOW_SIZE,
	SHOW_HEX,
	SHOW_HEX32,
	SHOW_OCTAL,
	SHOW_ADDRESS,
	SHOW_DIRFD,
	SHOW_SIGNAL,
	SHOW_OPEN_FLAGS,
	SHOW_STRING,
	SHOW_STRINGS,
	SHOW_IN_BYTES,
	SHOW_OUT_BYTES
};
enum { BYTES_SHOWN = 32, STRING_SHOWN = 256, STRINGS_SHOWN = 8, ERRNO_MAX = 4095 };

static void show_quoted(struct text *line, const char *bytes, size_t len, bool cut)
{
	text_printf(line, "\"");
	for (size_t i = 0; i < len; i++) {
		unsigned char c = (unsigned char)bytes[i];
		if (c == '\n' || c == '\t')
			text_printf(line, "\\%c", c == '\n' ? 'n' : 't');
		else if (c < ' ' || c > '~')
			text_printf(line, "\\x%02x", c);
		else
			text_printf(line, "%s%c", c == '"' || c == '\\' ? "\\" : "", c);
	}
	text_printf(line, "\"%s", cut ? "..." : "");
}

static bool show_string(struct text *line, struct task *t, gaddr address)
{
	char string[STRING_SHOWN];
	long len = copy_string_in(t, string, address, sizeof string);
	if (len != -EFAULT)
		show_quoted(line, string, len < 0 ? sizeof string : (size_t)len, len < 0);
	return len != -EFAULT;
}

static bool show_strings(struct text *line, struct task *t, gaddr array)
{
	gaddr string;
	if (copy_in(t, &string, array, sizeof string) < 0)
		return false;
	text_printf(line, "[");
	for (size_t i = 1; !gaddr_is_null(string); i++) {
		text_printf(line, "%s", i > 1 ? ", " : "");
		if (i > STRINGS_SHOWN || !show_string(line, t, string) ||
		    copy_in(t, &string, gaddr_add(array, i * sizeof string), sizeof string) < 0) {
			text_printf(line, "...");
			break;
		}
	}
	text_printf(line, "]");
	return true;
}

static bool show_bytes(struct text *line, struct task *t, gaddr address, long len)
{
	char bytes[BYTES_SHOWN];
	size_t shown = MIN((size_t)len, sizeof bytes);
	if (len < 0 || copy_in(t, bytes, address, shown) < 0)
		return false;
	show_quoted(line, bytes, shown, (size_t)len > shown);
	return true;
}

static void show_open_flags(struct text *line, unsigned flags)
{
#define NAMED(flag)         \
	{                   \
		flag, #flag \
	}
	static const struct {
		unsigned bits;
		const char *name;
	} names[] = { NAMED(O_TMPFILE), NAMED(O_SYNC),	  NAMED(O_CREAT),     NAMED(O_EXCL),
		      NAMED(O_NOCTTY),	NAMED(O_TRUNC),	  NAMED(O_APPEND),    NAMED(O_NONBLOCK),
		      NAMED(O_DSYNC),	NAMED(O_DIRECT),  NAMED(O_DIRECTORY), NAMED(O_NOFOLLOW),
		      NAMED(O_NOATIME), NAMED(O_CLOEXEC), NAMED(O_PATH) };
	text_printf(line, "%s",
		    (const char *[]){ "O_RDONLY", "O_WRONLY", "O_RDWR",
				      "O_ACCMODE" }[flags & O_ACCMODE]);
	flags &= ~O_ACCMODE;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if ((flags & names[i].bits) == names[i].bits) {
			text_printf(line, "|%s", names[i].name);
			flags &= ~names[i].bits;
		}
	if (flags)
		text_printf(line, "|%#x", flags);
}

// False if it is best shown as an address.
static bool show_argument(struct text *line, struct task *t, enum show show, uint64_t value,
			  uint64_t next, long result)
{
	switch (show) {
	case SHOW_DIRFD:
	case SHOW_SIGNAL:
	case SHOW_INT:
		if (show == SHOW_DIRFD && (int)value == AT_FDCWD)
			text_printf(line, "AT_FDCWD");
		else if (show == SHOW_SIGNAL && (int)value > 0 && sigabbrev_np((int)value))
			text_printf(line, "SIG%s", sigabbrev_np((int)value));
		else
			text_printf(line, "%d", (int)value);
		return true;
	case SHOW_UINT:
	case SHOW_SIZE:
		text_printf(line, "%lu", show == SHOW_UINT ? (uint32_t)value : value);
		return true;
	case SHOW_LONG:
		text_printf(line, "%ld", (long)value);
		return true;
	case SHOW_HEX:
	case SHOW_HEX32:
		text_printf(line, "%#lx", show == SHOW_HEX32 ? (uint32_t)value : value);
		return true;
	case SHOW_OCTAL:
		text_printf(line, "%#o", (unsigned)value);
		return true;
	case SHOW_OPEN_FLAGS:
		show_open_flags(line, (unsigned)value);
		return true;
	case SHOW_STRING:
		return show_string(line, t, gaddr_of(value));
	case SHOW_STRINGS:
		return show_strings(line, t, gaddr_of(value));
	case SHOW_IN_BYTES:
	case SHOW_OUT_BYTES:
		return show_bytes(line, t, gaddr_of(value),
				  show == SHOW_IN_BYTES ? (long)next : result);
	default:
		return false;
	}
}

static void show_call(struct text *line, struct task *t, const struct syscall *call,
		      const uint64_t *arguments, long result)
{
#define SHOW_OF(name, T, show, ...) [KIND_##name] = show,
	static const enum show by_kind[] = { ARGUMENT_KINDS(SHOW_OF) };
	text_printf(line, "[%d] %s(", pid_number(t->pid, task_pid_ns(t)), call->name);
	for (int i = 0; i < SYSCALL_ARGUMENTS && call->kinds[i] != KIND_NONE; i++) {
		uint64_t next = i + 1 < SYSCALL_ARGUMENTS ? arguments[i + 1] : 0;
		text_printf(line, "%s", i ? ", " : "");
		if (!show_argument(line, t, by_kind[call->kinds[i]], arguments[i], next, result))
			text_printf(line, arguments[i] ? "%#lx" : "NULL", arguments[i]);
	}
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

long syscall_serve_traced(struct task *t, long nr, const uint64_t *arguments)
{
	TEXT(line, t->account);
	// These take their arguments' memory with them.
	bool show_first = nr == SYS_execve || nr == SYS_execveat;
	if (show_first)
		show_call(&line, t, &syscalls[nr], arguments, -1);
	long result = syscalls[nr].serve(t, arguments);
	if (!show_first)
		show_call(&line, t, &syscalls[nr], arguments, result);
	if (nr != SYS_exit && nr != SYS_exit_group)
		show_result(&line, result);
	if (!line.failed)
		log_trace("%s", line.data);
	return result;
}
