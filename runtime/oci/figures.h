// What a container's cgroup tells of its use of resources, in either version.
#pragma once

#include "runtime/cgroup/cgroup.h"

// A file that holds one number, or the line of one that starts with `key`.
struct figure_source {
	const char *file, *key;
	int64_t unit; // in nanoseconds, if it is not one
};

struct figure {
	const char *path;   // in runc's JSON
	const char *metric; // for Prometheus; the value of one in seconds is in nanoseconds
	enum controller controller;
	struct figure_source by_version[2];
};

extern const struct figure figures[]; // ends with a zeroed one
extern const struct figure oom_kills;

// -1 if the host does not tell it, or it is "max".
int64_t figure_measure(const struct cgroup *cgroup, const struct figure *figure);
