// Trust: the guest chose the text in both journals, and a fallen Sentry all of its own.
#include "runtime/do/report.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/account.h"
#include "base/clock.h"
#include "base/journal.h"
#include "base/log.h"
#include "runtime/support/given_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

#define READER_GRACE (2 * SECOND) // for a pipe, once --timeout has passed
#define POLL_MILLISECONDS 100

enum { REPORT_VERSION = 1, JOURNAL_SIZE_MAX = 4 * JOURNAL_BYTES_MAX };

struct contents {
	json_object *host_files, *sandbox_files, *connections, *accepted, *lookups, *denials;
	json_object *missing_syscalls;
	json_object *stamps; // of JOURNAL_BEFORE, by path, until JOURNAL_AFTER has that path
	int64_t user_ns, system_ns, peak_rss;
	bool is_complete;
};

// A signal that ends it meanwhile makes the start fail too, but is the cause.
bool stand_in_failed_to_start(const struct stand_in *s)
{
	return s->exec_result < 0 && !(s->has_exited && WIFSIGNALED(s->wait_status));
}

struct outcome stand_in_outcome(const struct stand_in *s)
{
	struct outcome outcome = { s->has_ended ? s->status : EXIT_PICKET_FAILED, "exited" };
	if (s->has_exited && WIFSIGNALED(s->wait_status)) {
		outcome.signal = WTERMSIG(s->wait_status);
		outcome.reason = "signal";
	} else if (!s->has_exited) {
		outcome.reason = "picket_failed";
	} else if (stand_in_failed_to_start(s)) {
		outcome.reason = "not_started";
		outcome.error = MAX(s->exec_result, -ERRNO_MAX);
	}
	return outcome;
}

long report_begin(const char *path, struct report *out)
{
	*out = (struct report){ path,
				{ (int)TRY(given_path_open_output("--report", path, O_TRUNC)) } };
	TRY(log_failure(host_memfd("journal", 0, &out->gofer_journal), "cannot make a journal"));
	return log_failure(host_memfd("journal", 0, &out->sentry_journal), "cannot make a journal");
}

// Valid UTF-8 that is safe to print. A backslash before an x is escaped too, so that no two names
// come out the same.
static char *escaped(const char *text)
{
	char *out = lasting_array(strlen(text) + 1, ESCAPED_BYTE_MAX), *end = out;
	SCRATCH char *copy = lasting_array(strlen(text) + 1, 1);
	char *rest = memcpy(copy, text, strlen(text) + 1);
	for (char *backslash; (backslash = strstr(rest, "\\x")); rest = backslash + 1) {
		*backslash = '\0';
		end = stpcpy(end + log_escape(end, rest), "\\x5c");
	}
	log_escape(end, rest);
	return out;
}

static json_object *new_text(const char *text)
{
	SCRATCH char *safe = escaped(text);
	return json_object_new_string(safe);
}

static json_object *new_seconds(int64_t ns)
{
	return new_decimal((double)ns / SECOND);
}

static json_object *append_object(json_object *array)
{
	json_object *object = json_object_new_object();
	json_object_array_add(array, object);
	return object;
}

static void take_file(json_object *files, const char *path, bool exists)
{
	SCRATCH char *safe = escaped(path);
	put_string(files, safe, exists ? "written" : "removed");
}

static void take_connection(json_object *connections, char *text)
{
	json_object *connection = append_object(connections);
	put_member(connection, "protocol", new_text(strsep(&text, " ")));
	const char *address = strsep(&text, " ") ?: "";
	put_member(connection, "address", new_text(address));
	put_member(connection, "name",
		   text && strcmp(text, address) != 0 ? new_text(strsep(&text, ":")) : NULL);
}

static void take_denial(json_object *denials, char *text)
{
	json_object *denial = append_object(denials);
	put_member(denial, "what", new_text(strsep(&text, "\n")));
	put_member(denial, "remedy", new_text(text ?: ""));
}

static void take_from_gofer(struct contents *c, enum journal_kind kind, char *text)
{
	struct stat status;
	// A file may have come and gone any number of times, so the host says how it ended.
	if (kind == JOURNAL_WRITTEN || kind == JOURNAL_REMOVED)
		take_file(c->host_files, text,
			  lstat(text, &status) == 0 ||
				  (errno == ENAMETOOLONG && kind == JOURNAL_WRITTEN));
	else if (kind == JOURNAL_CONNECTED)
		take_connection(c->connections, text);
	else if (kind == JOURNAL_ACCEPTED)
		json_object_array_add(c->accepted, json_object_new_int64(strtol(text, NULL, 10)));
	else if (kind == JOURNAL_LOOKED_UP)
		json_object_array_add(c->lookups, new_text(text));
}

static void take_stamp(struct contents *c, enum journal_kind kind, char *text)
{
	const char *stamp = strsep(&text, " "), *path = text ?: "";
	if (kind == JOURNAL_BEFORE) {
		put_string(c->stamps, path, stamp);
		return;
	}
	const char *before = json_object_get_string(json_object_object_get(c->stamps, path));
	if (!before || strcmp(before, stamp) != 0)
		take_file(c->sandbox_files, path, *stamp != '-');
	json_object_object_del(c->stamps, path);
}

// A file that an earlier command made leaves no trace in the overlay when it is removed.
static void take_vanished(struct contents *c)
{
	json_object_object_foreach(
		c->stamps, path, stamp) if (c->is_complete && *json_object_get_string(stamp) != '-')
		take_file(c->sandbox_files, path, false);
}

static void take_from_sentry(struct contents *c, enum journal_kind kind, char *text)
{
	if (kind == JOURNAL_WRITTEN || kind == JOURNAL_REMOVED) {
		take_file(c->sandbox_files, text, kind == JOURNAL_WRITTEN);
	} else if (kind == JOURNAL_BEFORE || kind == JOURNAL_AFTER) {
		take_stamp(c, kind, text);
	} else if (kind == JOURNAL_MISSING_SYSCALL) {
		json_object_array_add(c->missing_syscalls, new_text(text));
	} else if (kind == JOURNAL_USAGE) {
		c->user_ns = strtoll(text, &text, 10);
		c->system_ns = strtoll(text, &text, 10);
		c->peak_rss = strtoll(text, NULL, 10);
	}
}

static void read_journal(struct contents *c, hostfd journal,
			 void (*take)(struct contents *c, enum journal_kind kind, char *text))
{
	struct stat status = { 0 };
	fstat(journal.raw, &status);
	size_t size = (size_t)MIN(status.st_size, (off_t)JOURNAL_SIZE_MAX), records = 0;
	SCRATCH char *bytes = lasting_array(size + 2, 1);
	c->is_complete &= pread(journal.raw, bytes, size, 0) == status.st_size;
	for (char *at = bytes, *next; at < bytes + size; at = next) {
		enum journal_kind kind = (uint8_t)*at++;
		next = at + strlen(at) + 1;
		if (kind == JOURNAL_FULL)
			c->is_complete = false;
		else if (kind == JOURNAL_DENIED)
			take_denial(c->denials, at);
		else
			take(c, kind, at);
		if (++records > (size_t)JOURNAL_KINDS * JOURNAL_RECORDS_MAX)
			return;
	}
}

// Samples can miss a short peak, which the host's high-water mark has. That mark includes the pages
// of files, though, which the host drops rather than pass a limit.
static int64_t peak_memory(const struct contents *c, const struct caps *caps,
			   const struct outcome *outcome)
{
	int64_t mark = outcome->cgroup_high_water ?: c->peak_rss;
	int64_t estimate = MIN(mark - outcome->most_cache, caps->memory ?: INT64_MAX);
	return MAX(outcome->most_held, estimate);
}

json_object *outcome_describe(const struct outcome *outcome)
{
	json_object *out = json_object_new_object();
	put_integer(out, "status", outcome->status);
	put_string(out, "reason", outcome->reason);
	put_member(out, "signal", outcome->signal ? json_object_new_int(outcome->signal) : NULL);
	put_string(out, "error", outcome->error ? strerrorname_np(-outcome->error) : NULL);
	return out;
}

static json_object *describe(const struct contents *c, char *const *argv, const struct caps *caps,
			     const struct outcome *outcome)
{
	json_object *all = json_object_new_object();
	put_integer(all, "version", REPORT_VERSION);
	json_object *command = put_member(all, "command", json_object_new_array());
	for (char *const *word = argv; *word; word++)
		json_object_array_add(command, new_text(*word));
	put_member(all, "exit", outcome_describe(outcome));
	put_member(all, "limits", caps_describe(caps));
	json_object *seconds = put_object(all, "seconds");
	put_member(seconds, "wall", new_seconds(outcome->wall_ns));
	put_member(seconds, "user", new_seconds(c->user_ns));
	put_member(seconds, "system", new_seconds(c->system_ns));
	put_member(seconds, "sandbox", new_seconds(outcome->sandbox_cpu_ns));
	put_integer(all, "peak_memory_bytes", peak_memory(c, caps, outcome));
	json_object *files = put_object(all, "files");
	put_member(files, "host", c->host_files);
	put_member(files, "sandbox", c->sandbox_files);
	put_member(all, "connections", c->connections);
	put_member(all, "lookups", c->lookups);
	put_member(all, "accepted_on_ports", c->accepted);
	put_member(all, "denials", c->denials);
	put_member(all, "missing_syscalls", c->missing_syscalls);
	put_boolean(all, "complete", c->is_complete);
	return all;
}

// A pipe that nobody reads would leave picket deaf to all but SIGKILL.
static void allow_signals_unless_regular(hostfd file)
{
	struct stat status;
	if (fstat(file.raw, &status) == 0 && S_ISREG(status.st_mode))
		return;
	sigset_t endings;
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	while (sigtimedwait(&endings, NULL, &(struct timespec){ 0 }) > 0)
		continue; // these were for the guest
	sigprocmask(SIG_UNBLOCK, &endings, NULL);
}

// The file is our own opening of it, so no other writer becomes non-blocking.
static long write_until(int64_t deadline, hostfd file, const char *text)
{
	TRY(HOST(fcntl(file.raw, F_SETFL, O_APPEND | O_NONBLOCK)));
	for (size_t left = strlen(text); left;) {
		long wrote = HOST(write(file.raw, text, left));
		if (wrote == -EAGAIN && clock_now() >= deadline)
			return -ETIMEDOUT;
		if (wrote == -EAGAIN) {
			poll(&(struct pollfd){ file.raw, POLLOUT }, 1, POLL_MILLISECONDS);
			continue;
		}
		text += TRY(wrote);
		left -= (size_t)wrote;
	}
	return 0;
}

int report_finish(const struct report *report, char *const *argv, const struct caps *caps,
		  const struct outcome *outcome)
{
	struct contents c = { json_object_new_object(),
			      json_object_new_object(),
			      json_object_new_array(),
			      json_object_new_array(),
			      json_object_new_array(),
			      json_object_new_array(),
			      json_object_new_array(),
			      json_object_new_object(),
			      .is_complete = outcome->was_debriefed };
	read_journal(&c, report->gofer_journal, take_from_gofer);
	read_journal(&c, report->sentry_journal, take_from_sentry);
	take_vanished(&c);
	const char *text = json_readable(describe(&c, argv, caps, outcome));
	allow_signals_unless_regular(report->file);
	int64_t timeout = caps->timeout;
	int64_t deadline =
		timeout ? deadline_after(MAX(timeout - outcome->wall_ns, 0L) + READER_GRACE)
			: NEVER;
	long result = log_failure(
		text ? write_until(deadline, report->file, lasting_printf("%s\n", text)) : -ENOMEM,
		"--report %s", report->path);
	return result < 0 && outcome->status != EXIT_TIMED_OUT ? EXIT_PICKET_FAILED
							       : outcome->status;
}
