#include "base/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"

#define LONGEST_PAUSE (50 * MILLISECOND)

enum { MESSAGE_MAX = 2048 };

static int log_fd = STDERR_FILENO;
static bool debugging, marks_origins;
static _Atomic int64_t patience = NEVER;
static atomic_bool is_dropping;
static void (*log_sink)(enum log_level level, const char *message);
static _Thread_local __typeof__(log_sink) thread_sink;
_Thread_local uint32_t log_origin;

void log_configure(int fd, bool debug)
{
	log_fd = fd;
	debugging = debug;
}

void log_set_sink(void (*sink)(enum log_level level, const char *message))
{
	log_sink = sink;
}

void log_set_thread_sink(void (*sink)(enum log_level level, const char *message))
{
	thread_sink = sink;
}

void log_mark_origins(void)
{
	marks_origins = true;
}

void log_set_patience(int64_t nanoseconds)
{
	patience = nanoseconds;
}

// The descriptor is the caller's, and not ours to make non-blocking.
static bool wait_for_room(void)
{
	int64_t began = clock_now(), pause = 50 * MICROSECOND;
	while (poll(&(struct pollfd){ log_fd, POLLOUT }, 1, 0) == 0) {
		if (is_dropping || clock_now() - began >= patience) {
			is_dropping = true;
			return false;
		}
		_Atomic uint32_t never_woken = 0;
		host_futex_wait(&never_woken, 0, deadline_after(pause), false);
		pause = MIN(2 * pause, LONGEST_PAUSE);
	}
	is_dropping = false;
	return true;
}

size_t log_printable_length(const unsigned char *at)
{
	if (at[0] < 0x80)
		return at[0] >= ' ' && at[0] != 0x7f;
	if (at[0] < 0xc2 || at[0] > 0xf4 || (at[0] == 0xc2 && at[1] < 0xa0))
		return 0;
	// Too long a form, a surrogate, or beyond Unicode.
	if ((at[0] == 0xe0 && at[1] < 0xa0) || (at[0] == 0xf0 && at[1] < 0x90) ||
	    (at[0] == 0xed && at[1] >= 0xa0) || (at[0] == 0xf4 && at[1] >= 0x90))
		return 0;
	size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
	for (size_t i = 1; i < length; i++)
		if ((at[i] & 0xc0) != 0x80)
			return 0;
	return length;
}

size_t log_escape(char *out, const char *text)
{
	size_t len = 0;
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		size_t printable = log_printable_length(at);
		memcpy(out + len, at, printable);
		len += printable
			       ? printable
			       : (size_t)snprintf(out + len, ESCAPED_BYTE_MAX + 1, "\\x%02x", *at);
		at += printable ? printable : 1;
	}
	out[len] = '\0';
	return len;
}

static void write_line(enum log_level level, const char *message)
{
	char line[ESCAPED_BYTE_MAX * MESSAGE_MAX + 32];
	__auto_type sink = thread_sink ?: log_sink;
	size_t len = 0;
	if (!sink && marks_origins && log_origin)
		len += (size_t)snprintf(line, sizeof line, LOG_ORIGIN_FORMAT, log_origin);
	if (!sink && level != LOG_LEVEL_TRACE)
		len += (size_t)snprintf(line + len, sizeof line - len, "picket: ");
	len += log_escape(line + len, message);
	if (sink) {
		sink(level, line);
		return;
	}
	line[len++] = '\n';
	if (wait_for_room())
		IGNORE(write(log_fd, line, len));
}

void log_message(enum log_level level, const char *format, ...)
{
	if (level == LOG_LEVEL_DEBUG && !debugging)
		return;
	char message[MESSAGE_MAX];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	write_line(level, message);
}

long log_failure(long result, const char *format, ...)
{
	if (result >= 0)
		return result;
	char message[MESSAGE_MAX];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	// Unlike strerror, this never opens a message catalogue.
	const char *description = strerrordesc_np((int)-result);
	log_error("%s: %s", message, description ? description : "Unknown error");
	return result;
}

void check_failed(const char *file, int line, const char *condition)
{
	log_error("internal error at %s:%d: %s", file, line, condition);
	_exit(EXIT_PICKET_FAILED);
}
