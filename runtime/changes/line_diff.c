#include "runtime/changes/line_diff.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/account.h"
#include "base/hash.h"
#include "base/log.h"
#include "runtime/support/lasting.h"

enum { CONTEXT = 3 };

struct side {
	const uint8_t *text;
	size_t count;
	uint32_t *starts; // of each line, and then of the end
	bool *is_changed; // of each line, and false for the end
};

static void side_free(struct side *side)
{
	mem_free(side->starts);
	mem_free(side->is_changed);
}

static struct side side_of(struct cursor text)
{
	struct side side = { text.at };
	for (size_t i = 0; i < text.left; i++)
		side.count += text.at[i] == '\n' || i + 1 == text.left;
	side.starts = lasting_array(side.count + 1, sizeof *side.starts);
	side.is_changed = lasting_array(side.count + 1, sizeof *side.is_changed);
	for (size_t i = 0, line = 0; i < text.left; i++)
		if (text.at[i] == '\n' || i + 1 == text.left)
			side.starts[++line] = (uint32_t)i + 1;
	return side;
}

static struct cursor line_at(const struct side *side, size_t i)
{
	return cursor_of(side->text + side->starts[i], side->starts[i + 1] - side->starts[i]);
}

static bool lines_match(const struct side *a, size_t i, const struct side *b, size_t j)
{
	if (i >= a->count || j >= b->count)
		return false;
	struct cursor x = line_at(a, i), y = line_at(b, j);
	return x.left == y.left && memcmp(x.at, y.at, x.left) == 0;
}

static void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

// diff inherits it.
static FILE *hashes_of(const struct side *side, size_t first, size_t count)
{
	FILE *file = fdopen(memfd_create("lines", 0), "w+");
	for (size_t i = first; file && i < first + count; i++) {
		struct cursor line = line_at(side, i);
		fprintf(file, "%lx\n", hash_bytes(line.at, line.left, 0));
	}
	return file;
}

static long run_diff(FILE *before, FILE *after, FILE *answer)
{
	if (!before || !after || !answer || fflush(before) || fflush(after))
		return -errno;
	char *argv[] = { "diff", "-U0", lasting_printf("/proc/self/fd/%d", fileno(before)),
			 lasting_printf("/proc/self/fd/%d", fileno(after)), NULL };
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fileno(answer), STDOUT_FILENO);
	pid_t pid;
	int error = posix_spawnp(&pid, "diff", &actions, NULL, argv, (char *[]){ NULL });
	posix_spawn_file_actions_destroy(&actions);
	if (!error)
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	rewind(answer);
	return -error;
}

// `range` is as in a hunk's first line, and counts from the line `first`.
static void mark(struct side *side, size_t first, const char *range)
{
	char *end;
	size_t start = strtoul(range, &end, 10),
	       count = *end == ',' ? strtoul(end + 1, NULL, 10) : 1;
	for (size_t i = first + start - 1; count-- && i < side->count; i++)
		side->is_changed[i] = true;
}

static long mark_changes(struct side *a, struct side *b)
{
	size_t first = 0, last = 0;
	while (lines_match(a, first, b, first))
		first++;
	while (first + last < MIN(a->count, b->count) &&
	       lines_match(a, a->count - 1 - last, b, b->count - 1 - last))
		last++;
	size_t in_a = a->count - first - last, in_b = b->count - first - last;
	if (!in_a || !in_b || in_a + in_b == 2 || MAX(in_a, in_b) > COMPARED_LINES_MAX) {
		memset(a->is_changed + first, true, in_a);
		memset(b->is_changed + first, true, in_b);
		return 0;
	}
	CLEANUP(close_stream) FILE *before = hashes_of(a, first, in_a);
	CLEANUP(close_stream) FILE *after = hashes_of(b, first, in_b);
	CLEANUP(close_stream) FILE *answer = hashes_of(NULL, 0, 0);
	TRY(log_failure(run_diff(before, after, answer), "cannot run diff, of diffutils"));
	for (char line[128]; fgets(line, sizeof line, answer);) {
		if (strncmp(line, "@@ -", 4) == 0 && strchr(line, '+')) {
			mark(a, first, line + 4);
			mark(b, first, strchr(line, '+') + 1);
		}
	}
	return 0;
}

// A line on each side.
struct position {
	size_t a, b;
};

static size_t skip_unchanged(const struct side *a, const struct side *b, struct position *at)
{
	size_t count = 0;
	for (; !a->is_changed[at->a] && !b->is_changed[at->b] && lines_match(a, at->a, b, at->b);
	     count++)
		*at = (struct position){ at->a + 1, at->b + 1 };
	return count;
}

static void put_line(FILE *out, char sign, struct cursor line)
{
	fputc(sign, out);
	fwrite(line.at, 1, line.left, out);
	if (line.at[line.left - 1] != '\n')
		fputs("\n\\ No newline at end of file\n", out);
}

static void put_hunk(const struct side *a, const struct side *b, struct position at,
		     struct position end, FILE *out, struct line_counts *counts)
{
	fprintf(out, "@@ -%zu,%zu +%zu,%zu @@\n", at.a + (end.a > at.a), end.a - at.a,
		at.b + (end.b > at.b), end.b - at.b);
	while (at.a < end.a || at.b < end.b) {
		if (a->is_changed[at.a]) {
			put_line(out, '-', line_at(a, at.a++));
			counts->removed++;
		} else if (b->is_changed[at.b]) {
			put_line(out, '+', line_at(b, at.b++));
			counts->added++;
		} else {
			put_line(out, ' ', line_at(a, at.a++));
			at.b++;
		}
	}
}

long line_diff(struct cursor before, struct cursor after, FILE *out, struct line_counts *counts)
{
	CLEANUP(side_free) struct side a = side_of(before);
	CLEANUP(side_free) struct side b = side_of(after);
	TRY(mark_changes(&a, &b));
	struct position at = { 0 };
	size_t gap = skip_unchanged(&a, &b, &at);
	while (a.is_changed[at.a] || b.is_changed[at.b]) {
		size_t context = MIN(gap, (size_t)CONTEXT);
		struct position start = { at.a - context, at.b - context };
		do {
			while (a.is_changed[at.a])
				at.a++;
			while (b.is_changed[at.b])
				at.b++;
			gap = skip_unchanged(&a, &b, &at);
		} while (gap <= 2UL * CONTEXT && (a.is_changed[at.a] || b.is_changed[at.b]));
		size_t beyond = gap - MIN(gap, (size_t)CONTEXT);
		put_hunk(&a, &b, start, (struct position){ at.a - beyond, at.b - beyond }, out,
			 counts);
	}
	if (at.a == a.count && at.b == b.count)
		return 0;
	log_error("diff has failed, or its answer is wrong");
	return -EIO;
}
