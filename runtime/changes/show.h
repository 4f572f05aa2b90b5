// A changeset for a person or a program to read.
#pragma once

#include <stdio.h>

#include "runtime/changes/changeset.h"

enum show_form {
	SHOW_PATCH,
	SHOW_READABLE, // the same, without the data of binary files
	SHOW_STAT,
	SHOW_JSON,
};

// Logs the cause of a failure.
MUST_USE long changeset_show(const struct changeset *set, enum show_form form, FILE *out);
