#include "runtime/changes/visible.h"

#include <string.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

// Unicode's default ignorable code points, which include the bidirectional controls, with the line
// and paragraph separators and the annotation marks.
static const uint32_t invisible[][2] = {
	{ 0xad, 0xad },	      { 0x34f, 0x34f },	  { 0x61c, 0x61c },	{ 0x115f, 0x1160 },
	{ 0x17b4, 0x17b5 },   { 0x180b, 0x180f }, { 0x200b, 0x200f },	{ 0x2028, 0x202e },
	{ 0x2060, 0x206f },   { 0x3164, 0x3164 }, { 0xfe00, 0xfe0f },	{ 0xfeff, 0xfeff },
	{ 0xffa0, 0xffa0 },   { 0xfff0, 0xfffb }, { 0x1bca0, 0x1bca3 }, { 0x1d173, 0x1d17a },
	{ 0xe0000, 0xe0fff },
};

// The length of the visible character that the text begins with, or 0.
static size_t visible_length(const char *text, size_t left)
{
	if (*text >= ' ' && *text <= '~')
		return 1;
	unsigned char bytes[5] = { 0 };
	memcpy(bytes, text, MIN(left, sizeof bytes - 1));
	size_t len = log_printable_length(bytes);
	uint32_t code = bytes[0] & (0x7fU >> len);
	for (size_t i = 1; i < len; i++)
		code = code << 6 | (bytes[i] & 0x3f);
	for (size_t i = 0; i < ARRAY_SIZE(invisible); i++)
		if (code >= invisible[i][0] && code <= invisible[i][1])
			return 0;
	return len;
}

static size_t length_in_line(const char *text, size_t left)
{
	bool is_crlf = left > 1 && text[0] == '\r' && text[1] == '\n';
	return *text == '\t' || *text == '\n' || is_crlf ? 1 : visible_length(text, left);
}

bool lines_are_visible(const char *text, size_t len)
{
	for (size_t at = 0, step; at < len; at += step)
		if (!(step = length_in_line(text + at, len - at)))
			return false;
	return true;
}

void lines_put_escaped(FILE *out, const char *prefix, const char *text, size_t len)
{
	for (size_t at = 0, step; at < len; at += step ?: 1) {
		if (!at || text[at - 1] == '\n')
			fputs(prefix, out);
		if ((step = length_in_line(text + at, len - at)))
			fwrite(text + at, 1, step, out);
		else
			fprintf(out, "\\x%02x", (unsigned char)text[at]);
	}
}

static char *escape(const char *name, bool for_git)
{
	char *out = lasting_array(strlen(name) + 1, ESCAPED_BYTE_MAX), *end = out;
	for (size_t left = strlen(name), step; left; name += step, left -= step) {
		bool is_special =
			for_git ? *name == '"' || *name == '\\' : !strncmp(name, "\\x", 2);
		if ((step = is_special ? 0 : visible_length(name, left))) {
			end = mempcpy(end, name, step);
		} else {
			end += sprintf(end, for_git ? "\\%03o" : "\\x%02x", (unsigned char)*name);
			step = 1;
		}
	}
	return out;
}

const char *name_escaped(const char *name)
{
	return escape(name, false);
}

const char *name_quoted(const char *prefix, const char *name)
{
	const char *escaped = escape(name, true), *quote = strpbrk(escaped, " \\") ? "\"" : "";
	return lasting_printf("%s%s%s%s", quote, prefix, escaped, quote);
}
