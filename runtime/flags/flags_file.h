// A file of flags: one on each line, as NAME, NAME=VALUE or NAME VALUE, with or without its dashes.
#pragma once

#include <getopt.h>
#include <stdio.h>

// Applies the common flags, and gives each of `own`, which may be NULL, to `take`. Closes `file`;
// if that is NULL, errno says why. A mistake ends the command. It may be called between two calls
// of settings_next_flag.
void flags_file_apply(FILE *file, const char *name, const struct option *own,
		      void (*take)(void *context, int flag, char *value), void *context);
