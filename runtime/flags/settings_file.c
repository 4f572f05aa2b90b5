// The configuration file: one flag on each line, without the dashes.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/flags/settings.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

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

static void apply_line(char *line)
{
	char *name = bare_value(strsep(&line, "="));
	if (name[0] == '#' || (!name[0] && !line))
		return;
	char *flag =
		lasting_printf("--%s%s%s", name, line ? "=" : "", line ? bare_value(line) : "");
	optind = 0;
	settings_next_flag(2, (char *[]){ "picket", flag, NULL }, NULL, false);
}

void settings_read_file(void)
{
	const char *named = getenv("PICKET_CONFIG");
	settings.file_being_read = named ?: "/etc/picket.conf";
	FILE *file = fopen(settings.file_being_read, "re");
	if (!file && (named || errno != ENOENT))
		usage_error("%s", strerror(errno));
	char *line = NULL;
	size_t capacity = 0;
	for (ssize_t len; file && (len = getline(&line, &capacity, file)) > 0;) {
		if (strlen(line) != (size_t)len)
			usage_error("not text in UTF-8");
		for (char *rest = after_byte_order_mark(line); rest;)
			apply_line(strsep(&rest, "\r"));
	}
	free(line);
	if (file)
		fclose(file);
	settings.file_being_read = NULL;
	optind = 0;
}
