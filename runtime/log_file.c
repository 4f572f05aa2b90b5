#include "runtime/log_file.h"

#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "runtime/settings.h"

static hostfd file = { -1 }, errors = { STDERR_FILENO };
static bool writes_json;

void timestamp_now(char out[TIMESTAMP_SIZE])
{
	struct timespec now;
	struct tm utc;
	clock_gettime(CLOCK_REALTIME, &now);
	size_t len = strftime(out, TIMESTAMP_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &utc));
	snprintf(out + len, TIMESTAMP_SIZE - len, ".%09ldZ", now.tv_nsec);
}

// One write each, because several processes append to the file.
static void append(enum log_level level, const char *message)
{
	static const char *const levels[] = { "error", "warning", "trace", "debug" };
	char time[TIMESTAMP_SIZE];
	timestamp_now(time);
	json_object *text = json_object_new_string(message);
	const char *quoted = json_object_to_json_string_ext(text, JSON_C_TO_STRING_NOSLASHESCAPE);
	TEXT(line, &kernel_account);
	text_printf(&line,
		    writes_json ? "{\"level\":\"%s\",\"msg\":%s,\"time\":\"%s\"}\n"
				: "level=%s msg=%s time=%s\n",
		    levels[level], quoted, time);
	json_object_put(text);
	IGNORE(write(file.raw, line.data, line.len));
}

static void take_message(enum log_level level, const char *message)
{
	if (file.raw >= 0)
		append(level, message);
	bool is_wanted = level != LOG_LEVEL_WARNING || settings.debug;
	if (level != LOG_LEVEL_ERROR && (file.raw >= 0 || !is_wanted))
		return;
	TEXT(line, &kernel_account);
	text_printf(&line, "%s%s\n", level == LOG_LEVEL_TRACE ? "" : "picket: ", message);
	IGNORE(write(errors.raw, line.data, line.len));
}

long log_file_open(const char *path, bool json)
{
	if (path) {
		long fd = HOST(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
		file.raw = (int)TRY(log_failure(fd, "cannot open the log %s", path));
		tzset(); // which gmtime would otherwise do in a gofer that may not open files
	}
	writes_json = json;
	log_set_sink(take_message);
	return 0;
}

hostfd log_file_descriptor(void)
{
	return file;
}

void log_file_set_stderr(hostfd fd)
{
	errors = fd;
}
