#include "runtime/do/messages.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define PATIENCE (2 * SECOND)

enum { CHUNK_SIZE = 16384 };

long messages_begin(const struct state *state)
{
	long opened = HOST(openat(state->directory.raw, MESSAGES_FILE,
				  O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	OWNED_FD file = { (int)TRY(log_failure(opened, "cannot make the log of %s", state->id)) };
	log_mark_origins();
	return HOST(dup2(file.raw, STDERR_FILENO));
}

struct messages messages_follow(const struct state *state, uint32_t origin)
{
	hostfd file = { openat(state->directory.raw, MESSAGES_FILE, O_RDONLY | O_CLOEXEC) };
	return (struct messages){ file, lseek(file.raw, 0, SEEK_END), origin };
}

static void print_line(const struct messages *messages, const char *line)
{
	char mark[16];
	size_t len = (size_t)snprintf(mark, sizeof mark, LOG_ORIGIN_FORMAT, messages->origin);
	if (line[0] != mark[0])
		log_trace("%s", line);
	else if (strncmp(line, mark, len) == 0)
		log_trace("%s", line + len);
}

// No writer can keep it here, not even one that makes the file endless with a hole.
void messages_print(struct messages *messages)
{
	int64_t deadline = deadline_after(PATIENCE);
	for (off_t size = lseek(messages->file.raw, 0, SEEK_END); messages->offset < size;) {
		UNZEROED char chunk[CHUNK_SIZE];
		ssize_t len = pread(messages->file.raw, chunk, sizeof chunk, messages->offset);
		char *at = chunk;
		for (char *end; len > 0 && (end = memchr(at, '\n', (size_t)(chunk + len - at)));
		     at = end + 1) {
			*end = '\0';
			print_line(messages, at);
		}
		if (at == chunk && len < CHUNK_SIZE) // the rest of the line is still to come
			return;
		messages->offset += at == chunk ? len : at - chunk;
		if (clock_now() > deadline)
			return;
	}
}
