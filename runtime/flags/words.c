#include "runtime/flags/words.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/text.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/settings.h"
#include "runtime/support/lasting.h"

enum { WORDS_BYTES_MAX = 16 << 20 }; // above what execve takes

size_t strings_count(char *const *strings)
{
	size_t count = 0;
	while (strings[count])
		count++;
	return count;
}

char **words_append(char **list, char *word)
{
	size_t count = list ? strings_count(list) : 0;
	if (!list || !(count & (count + 1))) { // it is full, at a power of two
		char **larger = lasting_array(2 * (count + 1), sizeof *larger);
		list = list ? memcpy(larger, list, count * sizeof *list) : larger;
	}
	list[count] = word;
	return list;
}

char **words_read(const char *what, int fd)
{
	TEXT(all, &kernel_account);
	lseek(fd, 0, SEEK_SET); // its writer may have left a file at its end
	for (long len = 1; len;) {
		UNZEROED char chunk[16384];
		len = HOST(TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk)));
		if (len < 0 || all.len > WORDS_BYTES_MAX || all.failed)
			usage_error("%s: %s", what,
				    len < 0 ? strerror((int)-len) : "it is over 16 MiB");
		text_append(&all, chunk, (size_t)len);
	}
	char *bytes = lasting_array(all.len + 1, 1), *end = bytes + all.len;
	size_t count = 0;
	for (size_t i = 0; i < all.len; i++)
		count += !(bytes[i] = all.data[i]);
	char **words = lasting_array(count + 2, sizeof *words);
	for (char **next = words; bytes < end; bytes += strlen(bytes) + 1)
		*next++ = bytes;
	return words;
}

int parse_descriptor(const char *flag, const char *text)
{
	struct quantity quantity = { flag, "the number of a descriptor", 0, INT32_MAX, no_units,
				     true };
	int fd = (int)parse_quantity(&quantity, text);
	if (fcntl(fd, F_GETFD) != 0) // our own are close-on-exec
		usage_error("%s %s: that descriptor is not open", flag, text);
	return fd;
}

char **words_from_descriptor(const char *flag, const char *text)
{
	return words_read(flag, parse_descriptor(flag, text));
}
