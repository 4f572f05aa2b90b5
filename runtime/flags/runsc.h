// Flags that are left in an engine's configuration from when it ran runsc.
#pragma once

#include "base/compiler.h"

// Of those that have no effect, by its name without dashes.
bool runsc_has_flag(const char *name);
// For a word such as --directfs=false: how many more words belong to it, or -1 if it is no flag of
// runsc's. It is noted as having no effect.
int runsc_skip_flag(const char *word);
// Notes that a flag is not honoured as it stands. `instead` says what happens.
void runsc_note(const char *word, const char *instead);
// Logs the notes, which is for once the log is open.
void runsc_log_notes(void);
