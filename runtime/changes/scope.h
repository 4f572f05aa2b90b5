// Where on the host what comes out of a sandbox may be read and written. It is always made from a
// command line, and never from anything that a sandbox has said.
#pragma once

#include "runtime/support/field.h"

// Paths are absolute, and the host's have no symlinks.
struct scope_place {
	const char *path;      // in the sandbox
	const char *host_path; // NULL for a mount whose changes do not count
};

// It lasts as long as the process. Its lists end with NULL.
struct scope {
	struct scope_place *places;
	size_t place_count;
	const char *top; // the host directory from which files are named
	const char *const *hidden, *const *homes, *const *git_directories;
	bool writes_git;
	const char **wanted; // in the sandbox: the places, or what scope_select made of them
};

// As it is kept with a named sandbox.
json_object *scope_to_json(const struct scope *scope);
struct scope scope_from_json(struct field field);
// `paths` are as a diff names them, or absolute. With none, all is wanted. Logs a failure.
MUST_USE long scope_select(struct scope *scope, char **paths);

// The innermost that holds a path of the sandbox, if its changes count. Or NULL.
const struct scope_place *scope_place_of(const struct scope *scope, const char *path);
bool scope_wants(const struct scope *scope, const char *path);
bool scope_wants_some_of(const struct scope *scope, const char *directory);

enum protection { UNPROTECTED, PROTECTED_HIDDEN, PROTECTED_GIT };
enum protection scope_protection(const struct scope *scope, const struct scope_place *place,
				 const char *host_path);
// From the top, with ".." if need be.
const char *scope_name_of(const struct scope *scope, const char *host_path);
