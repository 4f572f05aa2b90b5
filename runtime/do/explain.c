#include "runtime/do/explain.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

enum { INTERPRETERS_MAX = 5, FIRST_LINE_MAX = 256 };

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
