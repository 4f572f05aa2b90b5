// The configuration file, whose flags every command takes.
#include <stdlib.h>

#include "runtime/flags/flags_file.h"
#include "runtime/flags/settings.h"

void settings_read_file(void)
{
	const char *named = getenv("PICKET_CONFIG"), *path = named ?: "/etc/picket.conf";
	FILE *file = fopen(path, "re");
	if (file || named || errno != ENOENT)
		flags_file_apply(file, path, NULL, NULL, NULL);
	optind = 0;
}
