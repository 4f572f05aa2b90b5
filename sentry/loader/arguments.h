// A program's arguments and environment, gathered as they will lie on its stack.
#pragma once

#include "base/abi.h"
#include "base/text.h"

struct task;

enum { ARGUMENTS_MAX = 6 << 20 };

struct arguments {
	struct text strings; // each with its NUL: the arguments, then the environment
	size_t argc, envc;
	size_t limit; // on the strings and the pointers to them
};

// The limit follows RLIMIT_STACK, as on Linux.
struct arguments arguments_for(struct task *t);
void arguments_free(struct arguments *arguments);
#define ARGUMENTS(name, t) CLEANUP(arguments_free) struct arguments name = arguments_for(t)

// Each gives 0, -E2BIG, -EFAULT or -ENOMEM.
MUST_USE long arguments_fetch(struct task *t, gaddr argv, gaddr envp, struct arguments *out);
// Puts `count` strings in place of the first argument.
MUST_USE long arguments_replace_first(struct arguments *arguments, const char *const *strings,
				      size_t count);
