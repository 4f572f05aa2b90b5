// The input is a transfer from a Sentry that has fallen. Its names and contents are then escaped
// as a diff would show them.
#include "sentry/layer/transfer.h"

#include "runtime/changes/visible.h"
#include "tests/fuzz/parsers/input.h"

static struct cursor input;

static long read_input(hostfd fd, void *data, size_t len)
{
	len = MIN(len, input.left);
	take_into(&input, data, len);
	return (long)len;
}

static void check_escaping(const char *text, size_t len)
{
	char *shown;
	size_t shown_len;
	FILE *out = open_memstream(&shown, &shown_len);
	lines_put_escaped(out, "", text, len);
	fclose(out);
	REQUIRE(lines_are_visible(shown, shown_len) && !memchr(shown, '\033', shown_len));
	REQUIRE((shown_len == len) == lines_are_visible(text, len));
	free(shown);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input = cursor_of(data, size);
	SCRATCH struct transfer *t = transfer_new(HOSTFD_NONE);
	t->read = read_input;
	for (struct item item; transfer_take(t, &item) > 0;) {
		if (item_path_is_plain(item.path))
			REQUIRE(!strstr(item.path, "/../") && !strstr(item.path, "//"));
		SCRATCH char *name = (char *)name_escaped(item.path);
		REQUIRE(lines_are_visible(name, strlen(name)) && !strpbrk(name, "\r\n\t"));
		char target[ABI_PATH_MAX];
		if (S_ISLNK(item.mode) && transfer_take_target(t, target) == 0)
			check_escaping(target, strlen(target));
		for (long len; S_ISREG(item.mode) && (len = transfer_take_piece(t)) > 0;)
			check_escaping(t->piece, (size_t)len);
	}
	return 0;
}
