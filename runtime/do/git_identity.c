// It is given as git's system-wide file, which has the lowest rank, so that a repository's own
// identity still holds. git itself reads the caller's files, since they may include others.
#include "runtime/do/git_identity.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/do/places.h"
#include "runtime/support/child.h"
#include "runtime/support/lasting.h"

// Not from PATH, where an earlier guest may have put a program.
#define HOST_GIT "/usr/bin/git"

enum { PATIENCE_SECONDS = 2, ANSWER_MAX = 4096 };

// Not if the user has shown or hidden it.
static bool is_ours_to_read(struct view *view, const char *path)
{
	for (size_t i = 0; i < view->flag_count; i++)
		if (view->flags[i].flag == VIEW_HIDE &&
		    !strcmp(path_as_name(view->flags[i].path), path))
			return false;
	return !view_place_of(view, path) && access(path, R_OK) == 0;
}

static bool has_configuration(struct view *view)
{
	const char *home = getenv("HOME"), *base = getenv("XDG_CONFIG_HOME");
	if (!home || home[0] != '/')
		return false;
	base = base && *base ? base : lasting_printf("%s/.config", home);
	const char *first = lasting_printf("%s/.gitconfig", home);
	return is_ours_to_read(
		view, access(first, F_OK) == 0 ? first : lasting_printf("%s/git/config", base));
}

// Other runs are spared the time, and do not learn who the caller is.
static bool may_commit(struct do_options *o)
{
	for (char **word = o->process.argv; *word; word++)
		if (strstr(*word, "git ") || strcmp(basename(*word), "git") == 0)
			return true;
	PLACE_FOR_EACH(place, &o->view)
		if (place->host_path && !place->public_only &&
		    access(lasting_printf("%s/.git", place->host_path), F_OK) == 0)
			return true;
	return do_options_take_commands(o);
}

static long run_git(const void *answer)
{
	TRY(HOST(dup2(((const hostfd *)answer)->raw, STDOUT_FILENO)));
	return HOST(execl(HOST_GIT, "git", "config", "--global", "--includes", "--null",
			  "--get-regexp", "^user\\.(name|email)$", NULL));
}

static const char *quoted(const char *value)
{
	char *out = lasting_array(strlen(value) + 1, 2), *end = out;
	for (; *value && *value != '\n'; *end++ = *value++)
		if (*value == '"' || *value == '\\')
			*end++ = '\\';
	return out;
}

const char *git_identity_config(struct do_options *o)
{
	OWNED_FD answer = HOSTFD_NONE;
	char said[ANSWER_MAX + 2] = "";
	if (do_options_variable(o, "GIT_CONFIG_SYSTEM") || !has_configuration(&o->view) ||
	    !may_commit(o) || host_memfd("identity", 0, &answer) < 0 ||
	    child_run(&(struct child){ "git config", run_git, &answer, NULL, PATIENCE_SECONDS,
				       true }) < 0 ||
	    pread(answer.raw, said, ANSWER_MAX, 0) <= 0)
		return NULL;
	const char *text = "[include]\n\tpath = /etc/gitconfig\n[user]\n";
	// Each entry is "user.KEY", a newline, the value and a NUL.
	for (char *entry = said, *value; *entry; entry += strlen(entry) + 1)
		if ((value = strchr(entry, '\n')))
			text = lasting_printf("%s\t%s = \"%s\"\n", text,
					      strstr(entry, "user.name") == entry ? "name"
										  : "email",
					      quoted(value + 1));
	return text;
}
