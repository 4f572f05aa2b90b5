// For tests that mount: cases that run in user and mount namespaces of their own.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/guest.h"

static inline void enter_user_and_mount_namespaces(void)
{
	char uid_map[32];
	char gid_map[32];
	(void)snprintf(uid_map, sizeof uid_map, "0 %u 1", geteuid());
	(void)snprintf(gid_map, sizeof gid_map, "0 %u 1", getegid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		skip_because("user namespaces are not available");
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", uid_map);
	write_file("/proc/self/gid_map", gid_map);
}

static inline void enter_namespaces(void)
{
	enter_user_and_mount_namespaces();
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static inline void mount_tmpfs(const char *path, unsigned long flags, const char *options)
{
	assert_ok(mkdir(path, 0755));
	assert_ok(mount("scratch", path, "tmpfs", flags, options));
}

// Defines a test whose body runs in a child, in new namespaces.
#define ISOLATED(name)                         \
	static void name##_body(void);         \
	static void name##_child(void)         \
	{                                      \
		enter_namespaces();            \
		name##_body();                 \
	}                                      \
	static void name(void **state)         \
	{                                      \
		assert_in_child(name##_child); \
	}                                      \
	static void name##_body(void)
