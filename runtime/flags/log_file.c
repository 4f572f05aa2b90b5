#include "runtime/flags/log_file.h"

#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "runtime/flags/settings.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

static hostfd file = { -1 }, debug_file = { -1 }, errors = { STDERR_FILENO };
static bool is_watched; // by a person at a terminal

void timestamp_now(char out[TIMESTAMP_SIZE])
{
	struct timespec now;
	struct tm utc;
	clock_gettime(CLOCK_REALTIME, &now);
	size_t len = strftime(out, TIMESTAMP_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &utc));
	snprintf(out + len, TIMESTAMP_SIZE - len, ".%09ldZ", now.tv_nsec);
}

// One write each, because several processes append to the file.
static void append(hostfd to, enum log_level level, const char *message)
{
	static const char *const levels[] = { "error", "warning", "trace", "debug" };
	char time[TIMESTAMP_SIZE];
	timestamp_now(time);
	json_object *text = json_object_new_string(message);
	const char *quoted = json_object_to_json_string_ext(text, JSON_C_TO_STRING_NOSLASHESCAPE);
	TEXT(line, &kernel_account);
	text_printf(&line,
		    settings.log_json ? "{\"level\":\"%s\",\"msg\":%s,\"time\":\"%s\"}\n"
				      : "level=%s msg=%s time=%s\n",
		    levels[level], quoted, time);
	json_object_put(text);
	IGNORE(write(to.raw, line.data, line.len));
}

static void take_message(enum log_level level, const char *message)
{
	if (debug_file.raw >= 0)
		append(debug_file, level, message);
	if (file.raw >= 0 && (debug_file.raw < 0 || level <= LOG_LEVEL_WARNING))
		append(file, level, message);
	bool is_wanted = level != LOG_LEVEL_WARNING || settings.debug || is_watched;
	if (level != LOG_LEVEL_ERROR && (file.raw >= 0 || !is_wanted))
		return;
	TEXT(line, &kernel_account);
	text_printf(&line, "%s%s\n", level == LOG_LEVEL_TRACE ? "" : "picket: ", message);
	IGNORE(write(errors.raw, line.data, line.len));
}

// Fills in runsc's variables.
static const char *expand(const char *path, const char *id)
{
	char time[TIMESTAMP_SIZE];
	timestamp_now(time);
	if (id[0] == '.' || strpbrk(id, "/%")) // it will be refused
		id = "";
	const char *const variables[][2] = { { "%ID%", id },
					     { "%CID%", id },
					     { "%COMMAND%", settings.command },
					     { "%TIMESTAMP%", time } };
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		for (const char *at; (at = strstr(path, variables[i][0]));)
			path = lasting_printf("%.*s%s%s", (int)(at - path), path, variables[i][1],
					      at + strlen(variables[i][0]));
	return path;
}

long log_file_open_one(const char *flag, const char *given, const char *id, mode_t mode,
		       hostfd *out)
{
	if (!given)
		return 0;
	const char *path = expand(given, id);
	if (path != given && path[0] == '/')
		make_parents(path, 0755);
	if (*path && path[strlen(path) - 1] == '/') { // as runsc takes it
		char *real = NULL;
		if (path[0] != '/')
			TRY(given_path_resolve(flag, path, &real));
		mkdir(real ?: path, 0755);
		path = lasting_printf("%spicket.log", path);
	}
	// An engine gives an absolute path, whatever directory it happens to be in.
	out->raw = (int)TRY(
		path[0] != '/'
			? given_path_open_output(flag, path, 0)
			: log_failure(
				  HOST(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, mode)),
				  "cannot open the log %s", path));
	tzset(); // which gmtime would otherwise do in a gofer that may not open files
	return 0;
}

long log_file_open(const char *id)
{
	is_watched = isatty(STDERR_FILENO);
	log_set_sink(take_message);
	TRY(log_file_open_one("--log", settings.log, id, 0644, &file));
	return log_file_open_one("--debug-log", settings.debug_log, id, 0644,
				 settings.log ? &debug_file : &file);
}

hostfd log_file_debug_descriptor(void)
{
	return debug_file;
}

void log_file_enter_gofer(void)
{
	errors.raw = STDERR_FILENO;
	hostfd_close(&debug_file);
}

hostfd log_file_descriptor(void)
{
	return file;
}

void log_file_set_stderr(hostfd fd)
{
	errors = fd;
}
