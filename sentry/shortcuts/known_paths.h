// What a stub is told of paths, so that it can answer when it is asked again. realpath calls
// readlink on every beginning of a path.
#pragma once

struct task;

// Does nothing unless `text` is a settled directory.
void known_paths_add_directory(struct task *t, const char *text);
// Before the task gives up its stub.
void known_paths_forget(struct task *t);
