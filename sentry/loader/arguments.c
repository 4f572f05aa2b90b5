#include "sentry/loader/arguments.h"

#include <string.h>

#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { STRING_MAX = 128 << 10, LIMIT_MIN = 128 << 10 };

// Strings mostly lie together, so a page at a time saves a host call for each.
struct page_reader {
	uint64_t page;
	bool valid;
	char bytes[ABI_PAGE];
};

struct arguments arguments_for(struct task *t)
{
	size_t limit =
		MAX(MIN(task_limit(t, RLIMIT_STACK) / 4, (size_t)ARGUMENTS_MAX), (size_t)LIMIT_MIN);
	return (struct arguments){ .strings = { .account = t->account }, .limit = limit };
}

void arguments_free(struct arguments *arguments)
{
	text_free(&arguments->strings);
}

static long check_size(const struct arguments *arguments)
{
	if (arguments->strings.failed)
		return -ENOMEM;
	return arguments->strings.len + (arguments->argc + arguments->envc) * sizeof(gaddr) >
			       arguments->limit
		       ? -E2BIG
		       : 0;
}

// Gives how many bytes there are from `address` to the end of its page.
static long read_page(struct task *t, struct page_reader *reader, uint64_t address,
		      const char **out)
{
	uint64_t page = ALIGN_DOWN(address, ABI_PAGE);
	if (!reader->valid || reader->page != page)
		TRY(copy_in(t, reader->bytes, gaddr_of(page), ABI_PAGE));
	reader->page = page;
	reader->valid = true;
	*out = reader->bytes + (address - page);
	return (long)(page + ABI_PAGE - address);
}

static long fetch_pointer(struct task *t, struct page_reader *reader, gaddr address, gaddr *out)
{
	const char *bytes;
	if (TRY(read_page(t, reader, address.raw, &bytes)) < (long)sizeof *out)
		return copy_in(t, out, address, sizeof *out);
	memcpy(out, bytes, sizeof *out);
	return 0;
}

static long fetch_string(struct task *t, struct page_reader *reader, gaddr string, struct text *out)
{
	for (size_t done = 0; done < STRING_MAX;) {
		const char *bytes;
		size_t len = MIN((size_t)TRY(read_page(t, reader, string.raw + done, &bytes)),
				 STRING_MAX - done);
		const char *end = memchr(bytes, 0, len);
		text_append(out, bytes, end ? (size_t)(end + 1 - bytes) : len);
		if (end)
			return 0;
		done += len;
	}
	return -E2BIG;
}

static long fetch_vector(struct task *t, struct page_reader readers[2], gaddr vector,
			 struct arguments *out, size_t *count)
{
	for (gaddr string; !gaddr_is_null(vector); vector = gaddr_add(vector, sizeof string)) {
		TRY(fetch_pointer(t, &readers[0], vector, &string));
		if (gaddr_is_null(string))
			break;
		TRY(fetch_string(t, &readers[1], string, &out->strings));
		++*count;
		TRY(check_size(out));
	}
	return 0;
}

long arguments_fetch(struct task *t, gaddr argv, gaddr envp, struct arguments *out)
{
	struct page_reader readers[2];
	readers[0].valid = readers[1].valid = false;
	TRY(fetch_vector(t, readers, argv, out, &out->argc));
	if (!out->argc) { // programs assume that there is an argv[0]
		text_append(&out->strings, "", 1);
		out->argc = 1;
	}
	TRY(fetch_vector(t, readers, envp, out, &out->envc));
	return check_size(out);
}

long arguments_replace_first(struct arguments *arguments, const char *const *strings, size_t count)
{
	TEXT(old, NULL);
	old = arguments->strings;
	arguments->strings = (struct text){ .account = old.account };
	for (size_t i = 0; i < count; i++)
		text_append(&arguments->strings, strings[i], strlen(strings[i]) + 1);
	size_t first = strlen(old.data) + 1;
	text_append(&arguments->strings, old.data + first, old.len - first);
	arguments->argc += count - 1;
	return check_size(arguments);
}
