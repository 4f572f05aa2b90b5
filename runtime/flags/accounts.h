// Users and groups, from /etc/passwd and /etc/group under `root`, a host directory. A static
// program has no other source for them.
//
// Trust: the root may be a hostile image.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

struct identity {
	uid_t uid;
	gid_t gid;
	bool has_gid;  // false if only a uid was given
	gid_t *groups; // the others of a user who was given by name alone
	size_t group_count;
};

enum { ACCOUNTS_SIZE_MAX = 16 << 20 }; // of each file

struct accounts {
	const char *root; // for messages
	// Gives a new copy of a file's text, or NULL if it is missing. Called only for a name.
	char *(*read)(const struct accounts *accounts, const char *path);
	const void *context;
};

// For --user USER[:GROUP], each a name or a number, and for one group. A mistake ends the command.
struct identity accounts_parse_user(const char *root, const char *flag, const char *text);
struct identity accounts_find_user(const struct accounts *accounts, const char *flag,
				   const char *text);
gid_t accounts_parse_group(const char *root, const char *flag, const char *text);
// Gives a bare uid the groups of its entry, or else group 0, as container engines do.
void accounts_add_groups(const char *root, struct identity *who);
// NULL if there is no such user.
const char *accounts_home_of(const char *root, uid_t uid);
