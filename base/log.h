// picket's own messages: one line each, with control characters escaped, so that guest text can
// be passed as it is.
#pragma once

#include "base/compiler.h"

// The exit status when picket itself fails.
enum { EXIT_PICKET_FAILED = 125 };

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_TRACE, LOG_LEVEL_DEBUG };

// Until this is called, all but debug messages go to descriptor 2.
void log_configure(int fd, bool debug);
// Hands each message, escaped and without a newline, to `sink` instead. NULL undoes that.
void log_set_sink(void (*sink)(enum log_level level, const char *message));
// The same for the calling thread's messages alone.
void log_set_thread_sink(void (*sink)(enum log_level level, const char *message));

// The id of the `picket exec` for which the calling thread works, or 0. After log_mark_origins, a
// line starts with it in this form, so that each command can pick its own out of a shared file.
extern _Thread_local uint32_t log_origin;
#define LOG_ORIGIN_FORMAT "@%08x "
void log_mark_origins(void);

// How long a message waits for a reader who has let the descriptor fill up; at first, for ever.
// Once one has waited in vain, others are dropped until there is room. It also ends waits under
// way.
void log_set_patience(int64_t nanoseconds);
PRINTF(2, 3) void log_message(enum log_level level, const char *format, ...);

#define log_error(...) log_message(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_message(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_trace(...) log_message(LOG_LEVEL_TRACE, __VA_ARGS__)
#define log_debug(...) log_message(LOG_LEVEL_DEBUG, __VA_ARGS__)

// Gives the length of a printable UTF-8 character at `at`, or 0. C1 controls are not printable.
size_t log_printable_length(const unsigned char *at);
// Copies `text` as it would be logged: valid UTF-8, with \xNN for all that is not printable. Gives
// the length. `out` has ESCAPED_BYTE_MAX bytes for each of the text's, and a NUL.
enum { ESCAPED_BYTE_MAX = 4 };
size_t log_escape(char *out, const char *text);

// If `result` is a negative errno, logs "MESSAGE: its description". Gives `result`.
PRINTF(2, 3) long log_failure(long result, const char *format, ...);
