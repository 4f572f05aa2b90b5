// Hints: lines that the runtime has prepared for programs that would mislead their user in the
// sandbox. They change nothing for the guest.
#pragma once

#include "base/compiler.h"

struct task;

enum { HINT_TOPICS = 64 };

struct hint {
	// If `least_status` is 0: the path at which a search of PATH finds a program. Else the
	// name of a program that exits with at least that status.
	const char *program;
	int least_status;
	unsigned topic; // each origin gets one hint on a topic
	const char *text;
};

// Before any guest runs. It copies them.
MUST_USE long hints_add(const struct hint *hints, size_t count);
// Hold no lock for these two. The first is for a program that was called by its bare name.
void hints_on_exec(struct task *t, const char *path);
void hints_on_exit(struct task *t, int status);
