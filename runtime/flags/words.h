// Lists of strings that end with NULL, and last as long as the command. A mistake ends it.
#pragma once

#include "base/compiler.h"

size_t strings_count(char *const *strings);
// Gives the list, which may have moved. `list` is NULL or came from here, and `word` may be NULL.
char **words_append(char **list, char *word);
// Reads to the end. Each word ends with a NUL, which the last may lack.
char **words_read(const char *what, int fd);
// For a flag whose value is the number of an open descriptor.
int parse_descriptor(const char *flag, const char *text);
// words_read for such a flag.
char **words_from_descriptor(const char *flag, const char *text);
