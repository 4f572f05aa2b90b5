// A guest's text, for a person to read. A character is visible unless it is a control, is not
// UTF-8, takes no room, or changes the direction of those around it.
#pragma once

#include <stdio.h>

#include "base/compiler.h"

// For lines, which may have tabs and end with LF or CRLF.
bool lines_are_visible(const char *text, size_t len);
// Writes them after a prefix, with \xNN for the bytes of all other characters.
void lines_put_escaped(FILE *out, const char *prefix, const char *text, size_t len);

// Each lasts as long as the process.
// With \xNN likewise, and for a backslash before an x, so that no two names come out the same.
const char *name_escaped(const char *name);
// As git quotes a name in a patch, if it needs that.
const char *name_quoted(const char *prefix, const char *name);
