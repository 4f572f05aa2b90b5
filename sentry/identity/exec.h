// What execve does to credentials.
#pragma once

#include "base/cred.h"

struct file;
struct task;

// The cred that `t` gets by running `program`: set-id bits (unless the mount is nosuid or the task
// has no_new_privs), file capabilities and the capability transformation. For a script, `program`
// is the interpreter. `*secure` is AT_SECURE; such a program is dumpable only if it gains nothing.
MUST_USE long cred_for_exec(struct task *t, struct file *program, struct cred **out, bool *secure);
