#include "runtime/store/facts.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/support/lasting.h"

enum { FACTS_SIZE_MAX = 16 << 20 };

void facts_add(struct text *text, const char *key, const char *value)
{
	text_printf(text, "%s=", key);
	text_append(text, value, strlen(value) + 1);
}

// Gives how many values `key` has, and stores the first `room` of them.
static size_t find(struct facts facts, const char *key, char **out, size_t room)
{
	size_t len = strlen(key), count = 0;
	for (size_t at = 0; at < facts.len; at += strlen(facts.bytes + at) + 1) {
		const char *fact = facts.bytes + at;
		if (strncmp(fact, key, len) == 0 && fact[len] == '=' && count++ < room)
			out[count - 1] = (char *)fact + len + 1;
	}
	return count;
}

const char *facts_get(struct facts facts, const char *key)
{
	char *value = "";
	find(facts, key, &value, 1);
	return value;
}

char **facts_list(struct facts facts, const char *key)
{
	size_t count = find(facts, key, NULL, 0);
	char **values = lasting_array(count + 1, sizeof *values);
	find(facts, key, values, count);
	return values;
}

long read_part(hostfd file, off_t offset, size_t len, char **out)
{
	char *bytes = lasting_array(len + 1, 1);
	if ((size_t)TRY(HOST(pread(file.raw, bytes, len, offset))) != len)
		return -EBADMSG;
	*out = bytes;
	return 0;
}

long facts_read(hostfd file, struct facts *out)
{
	struct stat status;
	TRY(HOST(fstat(file.raw, &status)));
	if (status.st_size > FACTS_SIZE_MAX)
		return -EFBIG;
	char *bytes;
	TRY(read_part(file, 0, (size_t)status.st_size, &bytes));
	*out = (struct facts){ bytes, (size_t)status.st_size };
	return 0;
}

long facts_write(hostfd file, const struct text *text)
{
	if (text->failed)
		return -ENOMEM;
	for (size_t done = 0; done < text->len;)
		done += (size_t)TRY(HOST(write(file.raw, text->data + done, text->len - done)));
	return 0;
}
