#include "runtime/flags/accounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/cred.h"
#include "base/host.h"
#include "runtime/flags/settings.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum { NAME, ID = 2, USER_GID, GROUP_MEMBERS = 3, USER_HOME = 5, FIELDS };

// Its symlinks stay inside the root, only a regular file is ever opened, and that may grow while
// we read it. NULL if there is none.
static char *read_table(const char *root, const char *path)
{
	OWNED_FD top = { open(root, O_PATH | O_CLOEXEC) };
	struct open_how how = { O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	OWNED_FD found = { (int)syscall(SYS_openat2, top.raw, path, &how, sizeof how) };
	struct stat status;
	if (fstat(found.raw, &status) < 0 || !S_ISREG(status.st_mode) ||
	    status.st_size > ACCOUNTS_SIZE_MAX)
		return NULL;
	size_t size = (size_t)status.st_size + 1;
	char *text = lasting_array(size, 1);
	read_small_file(text, size, "/proc/self/fd/%d", found.raw);
	return after_byte_order_mark(text);
}

static char *read_on_host(const struct accounts *accounts, const char *path)
{
	return read_table(*accounts->root ? accounts->root : "/", path);
}

static struct accounts accounts_under(const char *root)
{
	return (struct accounts){ root[1] ? root : "", read_on_host };
}

// ID_NONE if it is not one.
static uint32_t id_in(const char *text)
{
	if (!text || !*text || text[strspn(text, "0123456789")])
		return ID_NONE;
	return (uint32_t)MIN(strtoul(text, NULL, 10), ID_NONE);
}

// fgetpwent takes time that grows with the square of a line's length.
static bool next_entry(char **table, char *fields[FIELDS])
{
	for (char *line; (line = strsep(table, "\r\n"));) {
		for (int i = 0; i < FIELDS; i++)
			fields[i] = strsep(&line, ":");
		if (fields[NAME][0] != '#' && id_in(fields[ID]) != ID_NONE)
			return true;
	}
	return false;
}

static void find_entry(const struct accounts *accounts, bool is_group, const char *flag,
		       const char *name, char *fields[FIELDS])
{
	char *table = accounts->read(accounts, is_group ? "/etc/group" : "/etc/passwd");
	while (next_entry(&table, fields))
		if (*name && strcmp(fields[NAME], name) == 0)
			return;
	usage_error("%s: '%s' is neither a number nor a name in %s/etc/%s", flag, name,
		    accounts->root, is_group ? "group" : "passwd");
}

static gid_t find_group(const struct accounts *accounts, const char *flag, const char *text)
{
	if (id_in(text) != ID_NONE)
		return id_in(text);
	char *fields[FIELDS];
	find_entry(accounts, true, flag, text, fields);
	return id_in(fields[ID]);
}

gid_t accounts_parse_group(const char *root, const char *flag, const char *text)
{
	struct accounts accounts = accounts_under(root);
	return find_group(&accounts, flag, text);
}

static void add_groups(char *table, const char *user, struct identity *who)
{
	who->groups = lasting_array(ABI_NGROUPS_MAX, sizeof *who->groups);
	char *fields[FIELDS];
	while (next_entry(&table, fields))
		for (const char *member; (member = strsep(&fields[GROUP_MEMBERS], ","));)
			if (strcmp(member, user) == 0 && who->group_count < ABI_NGROUPS_MAX)
				who->groups[who->group_count++] = id_in(fields[ID]);
}

struct identity accounts_find_user(const struct accounts *accounts, const char *flag,
				   const char *text)
{
	char *group = lasting_printf("%s", text), *user = strsep(&group, ":");
	struct identity who = { id_in(user), ID_NONE };
	if (who.uid == ID_NONE) {
		char *fields[FIELDS];
		find_entry(accounts, false, flag, user, fields);
		who = (struct identity){ id_in(fields[ID]), id_in(fields[USER_GID]) };
		if (!group)
			add_groups(accounts->read(accounts, "/etc/group"), user, &who);
	}
	if (group)
		who.gid = find_group(accounts, flag, group);
	who.has_gid = who.gid != ID_NONE;
	return who;
}

struct identity accounts_parse_user(const char *root, const char *flag, const char *text)
{
	struct accounts accounts = accounts_under(root);
	return accounts_find_user(&accounts, flag, text);
}

static bool find_uid(const char *root, uid_t uid, char *fields[FIELDS])
{
	for (char *table = read_table(root, "etc/passwd"); next_entry(&table, fields);)
		if (fields[USER_HOME] && id_in(fields[ID]) == uid)
			return true;
	return false;
}

void accounts_add_groups(const char *root, struct identity *who)
{
	char *fields[FIELDS];
	bool is_known = find_uid(root, who->uid, fields) && id_in(fields[USER_GID]) != ID_NONE;
	who->gid = is_known ? id_in(fields[USER_GID]) : 0;
	who->has_gid = true;
	if (is_known)
		add_groups(read_table(root, "etc/group"), fields[NAME], who);
}

const char *accounts_home_of(const char *root, uid_t uid)
{
	char *fields[FIELDS];
	return find_uid(root, uid, fields) ? fields[USER_HOME] : NULL;
}
