#include "runtime/flags/flags_file.h"

#include <ctype.h>
#include <string.h>

#include "runtime/flags/settings.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum { FILE_SIZE_MAX = 1 << 20 };

static char *trim(char *text)
{
	for (size_t len = strlen(text); len && isspace((unsigned char)text[len - 1]);)
		text[--len] = '\0';
	return text + strspn(text, " \t");
}

// Without its quotes, or a comment after it.
static char *bare_value(char *text)
{
	text = trim(text);
	char *end = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
	if (end && (!end[1] || *trim(end + 1) == '#')) {
		*end = '\0';
		return text + 1;
	}
	for (char *at = text; *at; at++)
		if (isblank((unsigned char)at[0]) && at[1] == '#')
			at[1] = '\0';
	return trim(text);
}

// As one word of a command line, or NULL if the line has no flag, as the header of runsc's has not.
static char *flag_of(char *line)
{
	line = trim(line);
	if (!*line || *line == '#' ||
	    strcmp(bare_value(lasting_printf("%s", line)), "[runsc_config]") == 0)
		return NULL;
	size_t dashes = strspn(line, "-"), len = strcspn(line, "= \t");
	char *rest = line + len + strspn(line + len, " \t");
	bool has_value = *rest && *rest != '#', is_letter = dashes == 1 && len == 2;
	if (len == dashes)
		usage_error("'%s' is not a flag; write NAME or NAME=VALUE", line);
	return lasting_printf("%s%.*s%s%s", is_letter ? "-" : "--", (int)(len - dashes),
			      line + dashes, has_value && !is_letter ? "=" : "",
			      has_value ? bare_value(rest + (*rest == '=')) : "");
}

void flags_file_apply(FILE *file, const char *name, const struct option *own,
		      void (*take)(void *context, int flag, char *value), void *context)
{
	settings.file_being_read = name;
	if (!file)
		usage_error("%s", strerror(errno));
	char *text = NULL;
	ssize_t len = getdelim(&text, &(size_t){ 0 }, '\0', file);
	if (ferror(file))
		usage_error("%s", strerror(errno));
	if (len > 0 && strlen(text) != (size_t)len)
		usage_error("not text in UTF-8");
	if (len > FILE_SIZE_MAX)
		usage_error("it is over 1 MiB");
	fclose(file);
	int resumes_at = optind;
	for (char *rest = len > 0 ? after_byte_order_mark(text) : NULL; rest;) {
		char *words[] = { "picket", flag_of(strsep(&rest, "\r\n")), NULL };
		optind = 0;
		for (int flag; words[1] && (flag = settings_next_flag(2, words, own, false)) != -1;)
			take(context, flag, optarg);
	}
	settings.file_being_read = NULL;
	optind = resumes_at;
}
