// realpath calls readlink on every prefix of a path. A stub is told of the directories that it has
// asked about, so that it can answer when it is asked again.
#pragma once

struct task;

// Does nothing unless `text` is a public path.
void known_paths_add_directory(struct task *t, const char *text);
// Before the task gives up its stub.
void known_paths_forget(struct task *t);
