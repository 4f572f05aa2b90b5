// From a file to an address space that is ready to run. Nothing here changes the calling task.
#pragma once

#include "fs/vfs/path.h"
#include "platform/platform.h"
#include "sentry/loader/arguments.h"
#include "sentry/loader/elf.h"
#include "sentry/mm/mm.h"

// What is to run, once `#!` lines have been followed.
struct program {
	struct file *file, *interpreter_file; // the latter is NULL for a static program
	struct elf elf, interpreter;
};

// `name` is what an interpreter is given for the script, or NULL if it could not open that.
MUST_USE long program_find(struct task *t, struct file *file, const char *name,
			   struct arguments *arguments, struct program **out);
void program_put(struct program *program);
DEFINE_OWNED(program)

// As path_open_exec.
MUST_USE long program_open(const struct pathname *name, unsigned walk_flags, struct file **out);

struct image_request {
	const struct program *program;
	const struct arguments *arguments;
	const char *name; // AT_EXECFN
	const struct cred *cred;
	bool secure, readable;
};

// Where the loader puts what the auxiliary vector tells of.
struct image_addresses {
	uint64_t bias, interpreter_bias, stack_top, entry;
};

// Gives the program's map, which has no space yet.
MUST_USE long image_plan(struct task *t, const struct image_request *request,
			 struct image_addresses *at, struct mm **out);
// Maps it and writes its stack through `thread`, which is attached and has no guest memory.
MUST_USE long image_load(struct mm *mm, struct guest_thread *thread,
			 const struct image_request *request, const struct image_addresses *at);

// Writes the strings, the vectors and the auxiliary vector, and records them in the layout.
MUST_USE long stack_build(struct mm *mm, const struct image_request *request,
			  const struct image_addresses *addresses);
size_t stack_size_needed(const struct image_request *request);
