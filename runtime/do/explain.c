#include "runtime/do/explain.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/do/git.h"
#include "runtime/support/lasting.h"

enum { INTERPRETERS_MAX = 5, FIRST_LINE_MAX = 256, HINTS_MAX = 4096, SEARCHED_MAX = 60 };
enum { TOPIC_GIT = SEARCHED_MAX, TOPIC_APT }; // the others are the directories of PATH
enum { GIT_FATAL = 128, APT_FAILED = 100 };

static bool is_shown(struct view *view, const char *path)
{
	const struct place *place = view_place_of(view, path);
	if (!place || !place->public_only)
		return place;
	struct stat status;
	for (char *at = lasting_printf("%s", path); at[1]; at = dirname(at))
		if (stat(at, &status) == 0 && !(status.st_mode & S_IROTH))
			return false;
	return true;
}

// A program under PREFIX/bin needs the rest of its prefix too, unless that is a whole home.
static const char *directory_to_show(const char *program)
{
	char *directory = dirname(lasting_printf("%s", program));
	const char *last = strrchr(directory, '/') + 1;
	const char *prefix = dirname(lasting_printf("%s", directory));
	bool has_prefix = (strcmp(last, "bin") == 0 || strcmp(last, "shims") == 0) &&
			  !path_is_within(getenv("HOME") ?: "/", prefix);
	if (has_prefix)
		return prefix;
	return path_is_within(getenv("HOME") ?: "/", directory) ? program : directory;
}

static const char *find_on_host(const char *program, const char *search_path)
{
	if (strchr(program, '/'))
		return access(program, F_OK) == 0 ? program : NULL;
	for (char *rest = lasting_printf("%s", search_path), *part; (part = strsep(&rest, ":"));) {
		const char *path = lasting_printf("%s/%s", *part ? part : ".", program);
		if (*program && access(path, X_OK) == 0)
			return path;
	}
	return NULL;
}

// What its #! line names, or NULL. A carriage return belongs to the name, as on Linux.
static char *interpreter_of(const char *path)
{
	char line[FIRST_LINE_MAX] = "";
	struct stat status;
	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return NULL;
	OWNED_FD file = { open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) };
	if (read(file.raw, line, sizeof line - 1) < 2 || memcmp(line, "#!", 2) != 0)
		return NULL;
	const char *name = line + 2 + strspn(line + 2, " \t");
	return lasting_printf("%.*s", (int)strcspn(name, " \t\n"), name);
}

// The file itself, or what it is a symlink to, if the sandbox lacks that.
static const char *hidden_part(struct view *view, const char *path)
{
	char *copy = path_as_name(path), *real = realpath(copy, NULL);
	const char *name = strrchr(copy, '/') + 1;
	char *directory = realpath(dirname(lasting_printf("%s", copy)), NULL);
	char *link =
		directory ? lasting_printf("%s/%s", directory[1] ? directory : "", name) : NULL;
	if (link && !is_shown(view, link))
		return link;
	return real && !is_shown(view, real) ? real : NULL;
}

// False if the host's files do not explain it.
static bool explain_missing(struct view *view, const char *program, const char *path)
{
	for (int depth = 0; path && depth <= INTERPRETERS_MAX;
	     depth++, path = interpreter_of(path)) {
		const char *whose = depth ? "its interpreter " : "";
		if (access(path, F_OK) < 0) {
			log_error("%s: %s%s does not exist%s", program, whose, path,
				  strchr(path, '\r') ? "; save the script with Unix line endings"
						     : "");
			return true;
		}
		const char *hidden = hidden_part(view, path);
		if (hidden) {
			log_error("%s: %s%s is not in the sandbox; show it with --ro %s", program,
				  whose, hidden, directory_to_show(hidden));
			return true;
		}
	}
	return false;
}

void explain_exec_failure(struct do_options *options, const char *program, long result)
{
	const char *on_host = find_on_host(program, do_options_variable(options, "PATH") ?: "");
	if (result == -ENOENT && view_own_root(&options->view))
		log_error("%s: it or its interpreter is not in the %s", program,
			  options->image_name ? "image" : "--rootfs");
	else if (result != -ENOENT || (!on_host && strchr(program, '/')))
		log_failure(MAX(result, -ERRNO_MAX), "%s", program);
	else if (!on_host)
		log_error("%s: command not found", program);
	else if (!explain_missing(&options->view, program, on_host))
		log_error("%s: it or its interpreter is not in the sandbox; --ro PATH shows a host "
			  "path",
			  program);
}

static void add_hint(struct container_spec *container, struct hint hint)
{
	container->hints = container->hints ?: lasting_array(HINTS_MAX, sizeof hint);
	if (container->hint_count < HINTS_MAX)
		container->hints[container->hint_count++] = hint;
}

// A directory of PATH.
struct searched {
	const char *path;
	bool is_shown;
};

// The Sentry is told only the names that the guest can see anyway.
static void hint_at_substitutes_for(const struct searched *hidden, unsigned topic,
				    struct container_spec *container)
{
	DIR *listing = opendir(hidden->path);
	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *name = entry->d_name;
		for (const struct searched *later = hidden + 1; later->path && *name != '.';
		     later++) {
			char other[PATH_MAX];
			snprintf(other, sizeof other, "%s/%s", later->path, name);
			if (!later->is_shown || access(other, X_OK) < 0)
				continue;
			const char *meant = lasting_printf("%s/%s", hidden->path, name);
			const char *text = lasting_printf(
				"%s is not in the sandbox, so %s runs in its place; show it with "
				"--ro %s",
				meant, other, directory_to_show(meant));
			add_hint(container,
				 (struct hint){ lasting_printf("%s", other), 0, topic, text });
			break;
		}
	}
	if (listing)
		closedir(listing);
}

// With pyenv, conda or nvm, PATH starts in the home, and the system has the same names.
static void hint_at_substitutes(struct do_options *options, struct container_spec *container)
{
	struct searched all[SEARCHED_MAX + 1] = { 0 };
	unsigned count = 0;
	char *rest = lasting_printf("%s", do_options_variable(options, "PATH") ?: "");
	for (char *path; count < SEARCHED_MAX && (path = strsep(&rest, ":"));)
		if (path[0] == '/' && path[1])
			all[count++] =
				(struct searched){ path, view_has_directory(&options->view, path) };
	for (unsigned i = 0; i < count; i++) {
		char *real = all[i].is_shown ? NULL : realpath(all[i].path, NULL);
		if (real && !view_has_directory(&options->view, real))
			hint_at_substitutes_for(&all[i], i, container);
	}
}

// With only .git shown, git would take all the other files for deleted.
static void hint_at_repository(struct do_options *options, struct container_spec *container)
{
	const char *host_cwd = getcwd(NULL, 0) ?: "/";
	const struct place *place = view_place_of(&options->view, host_cwd);
	struct repository found =
		place ? git_repository_holding(host_cwd) : (struct repository){ 0 };
	if (!found.top)
		return;
	const char *flag = place->mount.writable ? "--rw" : "--cow", *flags = "";
	if (!view_place_of(&options->view, found.top))
		flags = lasting_printf(" %s %s", flag, found.top);
	if (!view_place_of(&options->view, found.common) &&
	    !path_is_within(found.common, found.top))
		flags = lasting_printf("%s %s %s", flags, flag, found.common);
	if (*flags)
		add_hint(container,
			 (struct hint){
				 "git", GIT_FATAL, TOPIC_GIT,
				 lasting_printf("git: the repository of the working directory "
						"is not in the sandbox; show it with%s",
						flags) });
}

void explain_in_hints(struct do_options *options, struct container_spec *container)
{
	if (options->quiet)
		return;
	hint_at_repository(options, container);
	static const char *const apt[] = { "apt", "apt-get" };
	for (size_t i = 0; i < ARRAY_SIZE(apt) && options->process.uid; i++)
		add_hint(container,
			 (struct hint){ apt[i], APT_FAILED, TOPIC_APT,
					"apt needs root to install; --user root gives that, "
					"inside the sandbox alone" });
	if (!view_own_root(&options->view))
		hint_at_substitutes(options, container);
}

long explain_hidden_directory(struct do_options *options, const char *path)
{
	char *real = realpath(path, NULL);
	if (!real || view_own_root(&options->view) || options->layer_count ||
	    view_has_directory(&options->view, real))
		return 0;
	log_error("--cwd %s: it is not in the sandbox; show it with --ro %s", path, real);
	return -ENOENT;
}

void explain_withheld_home(struct do_options *options)
{
	if (!options->quiet && !options->cwd &&
	    view_withholds_home(&options->view, options->process.cwd))
		log_warning("the working directory is a home, so it is empty in the sandbox; --ro "
			    ". or --rw . shows it");
}
