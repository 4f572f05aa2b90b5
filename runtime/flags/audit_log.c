// Trust: the guest chooses the strings, and a fallen Sentry all but the time and the sandbox.
#include "runtime/flags/audit_log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "base/abi.h"
#include "base/account.h"
#include "base/log.h"
#include "runtime/flags/log_file.h"
#include "runtime/flags/settings.h"
#include "runtime/support/json.h"

static hostfd file = { -1 };
static const char *sandbox;

long audit_log_open(const char *sandbox_id)
{
	sandbox = sandbox_id;
	return log_file_open_one("--audit-log", settings.audit_log, sandbox_id, 0600, &file);
}

static json_object *take_string(char **rest)
{
	const char *line = strsep(rest, "\n") ?: "";
	SCRATCH char *escaped =
		NEW_ARRAY(&kernel_account, char, (strlen(line) + 1) * ESCAPED_BYTE_MAX);
	if (!escaped)
		return NULL;
	log_escape(escaped, line);
	return json_object_new_string(escaped);
}

static long take_number(char **rest)
{
	return strtol(strsep(rest, "\n") ?: "", NULL, 10);
}

void audit_log_append(char *event, bool is_cut)
{
	if (file.raw < 0)
		return;
	char time[TIMESTAMP_SIZE];
	timestamp_now(time);
	json_object *line = json_object_new_object();
	put_integer(line, "version", 1);
	put_string(line, "time", time);
	put_string(line, "sandbox", sandbox);
	put_member(line, "event", take_string(&event));
	put_member(line, "container", take_string(&event));
	put_integer(line, "pid", take_number(&event));
	put_integer(line, "uid", take_number(&event));
	long result = take_number(&event);
	put_string(line, "error",
		   result < 0 && result >= -ERRNO_MAX ? strerrorname_np((int)-result) ?: "EINTR"
						      : NULL);
	put_member(line, "target", take_string(&event));
	while (event)
		put_item(line, "arguments", take_string(&event));
	put_boolean(line, "cut", is_cut);
	const char *text = json_object_to_json_string_ext(line, JSON_C_TO_STRING_NOSLASHESCAPE);
	struct iovec parts[] = { { (char *)text, strlen(text) }, { "\n", 1 } };
	static bool has_failed;
	if (writev(file.raw, parts, ARRAY_SIZE(parts)) <= (long)parts[0].iov_len && !has_failed) {
		log_error("cannot write the audit log, which now lacks events");
		has_failed = true;
	}
	json_object_put(line);
}
