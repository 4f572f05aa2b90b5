// The configuration file, whose flags every command takes.
#include <stdlib.h>

#include "runtime/flags/flags_file.h"
#include "runtime/flags/settings.h"
#include "runtime/support/lasting.h"

void settings_read_file(void)
{
	const char *named = getenv("PICKET_CONFIG"), *path = named ?: "/etc/picket.conf";
	FILE *file = fopen(path, "re");
	if (file || named || errno != ENOENT)
		flags_file_apply(file, path, NULL, NULL, NULL);
	optind = 0;
}

void settings_apply(const char *source, const char *name, const char *value)
{
	settings.file_being_read = source;
	optind = 0;
	settings_next_flag(2, (char *[]){ "picket", lasting_printf("--%s=%s", name, value), NULL },
			   NULL, false);
	settings.file_being_read = NULL;
}
