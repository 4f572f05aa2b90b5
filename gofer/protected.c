#include "gofer/protected.h"

#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "base/letter_case.h"
#include "base/log.h"
#include "gofer/new_repository.h"
#include "gofer/overmounts.h"

// What a path is to git.
enum git_part {
	GIT_OTHER,
	GIT_TOP,    // a git directory, or the .git file that points to one
	GIT_INSIDE, // objects, refs and the like
	GIT_NEST,   // its modules or worktrees, which hold more of them
	GIT_NESTED, // in those, where any directory may be taken for one
	GIT_PROTECTED,
};

// One of the two files that a request can name.
struct subject {
	char *path; // on the host; NULL if there is none
	enum git_part part;
	const char *in_git; // the end of `path`, below the git directory
};

static void subject_free(struct subject *subject)
{
	mem_free(subject->path);
}

// The host's filesystem may ignore case.
static bool is_word(const char *name, size_t len, const char *word)
{
	return names_may_match(name, len, word, strlen(word));
}

static bool is_protected_in_git(const char *name, size_t len)
{
	static const char *const names[] = { "hooks",		"commondir",
					     "config",		"config.lock",
					     "config.worktree", "config.worktree.lock",
					     CHECKED_CONFIG };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (is_word(name, len, names[i]))
			return true;
	return false;
}

static bool is_listed_git_directory(const char *path, size_t len)
{
	for (const char *const *at = server.protection.git_directories; at && *at; at++)
		if (strlen(*at) == len && strncasecmp(path, *at, len) == 0)
			return true;
	return false;
}

static enum git_part git_part_of(const char *path, const char **in_git)
{
	enum git_part part = GIT_OTHER;
	for (const char *end = path; *end && server.protection.of_git;) {
		const char *name = end + 1;
		end = strchrnul(name, '/');
		size_t len = (size_t)(end - name);
		// A submodule's name may be anything: "config", but also "." or "a/.git/b".
		bool is_submodule = part == GIT_NEST && *end && is_word(name, len, "config");
		if (part != GIT_OTHER && part != GIT_INSIDE && !is_submodule &&
		    is_protected_in_git(name, len))
			return GIT_PROTECTED;
		if (part == GIT_NEST || part == GIT_NESTED) {
			part = GIT_NESTED;
		} else if (is_word(name, len, ".git") ||
			   is_listed_git_directory(path, (size_t)(end - path))) {
			part = GIT_TOP;
			*in_git = end + (*end == '/');
		} else if (part == GIT_TOP) {
			bool nests =
				is_word(name, len, "modules") || is_word(name, len, "worktrees");
			part = nests ? GIT_NEST : GIT_INSIDE;
		}
	}
	return part;
}

static bool is_dot_name_in_home(const char *path)
{
	for (const char *const *home = server.protection.homes; home && *home; home++)
		if (*(place_within(path, *home) ?: "") == '.')
			return true;
	return false;
}

// What follows `top` at the start of `path`, or NULL.
static const char *after(const char *path, const char *top)
{
	return strncmp(path, top, strlen(top)) == 0 ? path + strlen(top) : NULL;
}

static bool is_by_name(enum gofer_op op)
{
	return op == GOFER_CREATE || op == GOFER_LINK || op == GOFER_REMOVE || op == GOFER_RENAME;
}

static bool home_allows(const struct gofer_request *request, const char *path)
{
	if (!is_dot_name_in_home(path))
		return true;
	bool keeps_name = !is_by_name(request->op) ||
			  (request->op == GOFER_CREATE && request->flags & GOFER_CREATE_NAMELESS);
	for (size_t i = 0; i < server.export_count; i++) {
		const struct gofer_export *export = &server.exports[i];
		const char *rest = export->writable ? after(path, export->host_path) : NULL;
		if (rest && (*rest ? *rest == '/' : keeps_name) &&
		    is_dot_name_in_home(export->host_path))
			return true;
	}
	return false;
}

// git changes a file by renaming its lock, so that goes with it.
static bool is_named_in_git(const char *path, enum git_part part)
{
	for (size_t i = 0; i < server.export_count; i++) {
		const struct gofer_export *export = &server.exports[i];
		const char *rest = export->writable ? after(path, export->host_path) : NULL,
			   *in_git;
		if (rest &&
		    (!*rest ||
		     (part == GIT_PROTECTED && (*rest == '/' || !strcmp(rest, ".lock")))) &&
		    git_part_of(export->host_path, &in_git) == part)
			return true;
	}
	return false;
}

static bool leads_to_any(const char *path, const char *const *list)
{
	for (; list && *list; list++)
		if (strcmp(*list, path) == 0 || place_within(*list, path))
			return true;
	return false;
}

static long subject_of_name(uint32_t export, const char *path, struct subject *out)
{
	const char *top = server.exports[export].host_path;
	out->path = mem_alloc_raw(&kernel_account, strlen(top) + strlen(path) + 2);
	if (!out->path)
		return -ENOMEM;
	stpcpy(stpcpy(stpcpy(out->path, top[1] ? top : ""), *path ? "/" : ""), path);
	out->part = git_part_of(out->path, &out->in_git);
	return 0;
}

// One that is open for writing has been through here. Any other could be opened anew, or linked.
static long subject_of_descriptor(hostfd file, struct subject *out)
{
	if ((TRY(HOST(fcntl(file.raw, F_GETFL))) & O_ACCMODE) != O_RDONLY)
		return 0;
	out->path = mem_alloc_raw(&kernel_account, HOST_PATH_SIZE);
	if (!out->path)
		return -ENOMEM;
	TRY(host_path_of(file, out->path));
	out->part = git_part_of(out->path, &out->in_git);
	return 0;
}

// The subject's path in the request's export, or "".
static const char *place_of(const struct gofer_request *request, const struct subject *subject)
{
	return place_within(subject->path, server.exports[request->export].host_path) ?: "";
}

// With a HEAD beside it and its own spoilt, git takes a work tree for a git directory.
static bool is_head_beside_git(const struct gofer_request *request, const struct subject *subject)
{
	const char *name = strrchr(subject->path, '/');
	if (!server.protection.of_git || !name || !is_word(name + 1, strlen(name + 1), "HEAD"))
		return false;
	TARGET(parent);
	struct statx status;
	return target_of_parent(request->export, place_of(request, subject), &name, &parent) == 0 &&
	       status_at(parent.fd, ".git", &status) == 0;
}

// What `git init` and `rm` need, and that nothing runs. A race could move these to an older
// repository, so they must be harmless there too.
static bool is_harmless(const struct gofer_request *request, const char *in_git)
{
	enum gofer_op op = request->op;
	if (op == GOFER_RENAME || op == GOFER_LINK)
		return false;
	if (strcmp(in_git, "config") == 0)
		return op == GOFER_CREATE
			       ? S_ISREG(request->mode) && request->flags == GOFER_CREATE_READ_ONLY
			       : op == GOFER_SETATTR && !(request->flags & GOFER_SET_SIZE);
	if (strcmp(in_git, "hooks") == 0)
		return op != GOFER_CREATE || S_ISDIR(request->mode);
	const char *hook = after(in_git, "hooks/");
	return (op != GOFER_CREATE || S_ISREG(request->mode)) &&
	       (hook ? strcmp(strchr(hook, '.') ?: "", ".sample") == 0
		     : strcmp(in_git, "config.lock") == 0);
}

static bool is_in_new_repository(const struct gofer_request *request, const struct subject *subject)
{
	const char *place = place_of(request, subject);
	size_t len = strlen(place), below = strlen(subject->in_git);
	SCRATCH char *child = len > below ? mem_strdup(&kernel_account, place) : NULL;
	if (!child)
		return false;
	*strchrnul(child + len - below, '/') = '\0';
	TARGET(directory);
	const char *name;
	return target_of_parent(request->export, child, &name, &directory) == 0 &&
	       repository_is_new(&directory);
}

// Without it, `git init` turns core.symlinks off.
static bool is_symlink_probe(const struct gofer_request *request)
{
	static const char probe[] = "testing";
	return request->data.left == strlen(probe) &&
	       !memcmp(request->data.at, probe, strlen(probe));
}

// `other` is where a renamed or linked file comes from, or goes to.
static bool git_allows(const struct gofer_request *request, const struct subject *subject,
		       const struct subject *other, bool gets_name)
{
	enum gofer_op op = request->op;
	bool moves = op == GOFER_RENAME || op == GOFER_LINK;
	bool links_regular = op == GOFER_LINK && request->fd;
	switch (subject->part) {
	case GIT_OTHER:
		return true;
	case GIT_TOP:
		if (op == GOFER_CREATE)
			return S_ISDIR(request->mode) || request->flags & GOFER_CREATE_NAMELESS;
		if (op == GOFER_REMOVE)
			return request->flags == AT_REMOVEDIR;
		if (op == GOFER_OPEN || (op == GOFER_SETATTR && request->flags & GOFER_SET_SIZE))
			return is_named_in_git(subject->path, GIT_TOP);
		return !moves;
	case GIT_INSIDE: // the host's git would write through a symlink
		if (moves)
			return !gets_name || other->part != GIT_OTHER || links_regular;
		return op != GOFER_CREATE || !S_ISLNK(request->mode) || is_symlink_probe(request);
	case GIT_NEST:
	case GIT_NESTED: // what comes from outside could hold hooks, or lead to some
		if (moves)
			return subject->part == GIT_NESTED &&
			       (other->part == GIT_NESTED || other->part == GIT_PROTECTED ||
				links_regular);
		return op != GOFER_CREATE || !S_ISLNK(request->mode);
	default:
		return is_named_in_git(subject->path, GIT_PROTECTED) ||
		       (is_harmless(request, subject->in_git) &&
			is_in_new_repository(request, subject));
	}
}

static long refuse(const struct subject *subject, bool is_for_git)
{
	static atomic_bool has_said[2];
	if (!atomic_exchange(&has_said[is_for_git], true))
		log_warning("refused a change to %s, from which the host could run commands; %s",
			    subject->path,
			    is_for_git ? "--rw-git allows it" : "name it with --rw to allow it");
	return -EROFS;
}

static long check(const struct gofer_request *request, const struct subject *subject,
		  const struct subject *other, bool gets_name)
{
	if (!subject->path)
		return 0;
	if (!home_allows(request, subject->path))
		return refuse(subject, false);
	if (!git_allows(request, subject, other, gets_name) ||
	    (gets_name && is_head_beside_git(request, subject)))
		return refuse(subject, true);
	// Elsewhere, or behind a symlink, these would not be known.
	bool displaces = request->op == GOFER_RENAME ||
			 (gets_name && (request->op == GOFER_LINK || S_ISLNK(request->mode)));
	return displaces && (leads_to_any(subject->path, server.protection.homes) ||
			     leads_to_any(subject->path, server.protection.git_directories))
		       ? -EBUSY
		       : 0;
}

static bool is_unnamed(const struct subject *subject, const char *in_git)
{
	return subject->part == GIT_PROTECTED && strcmp(subject->in_git, in_git) == 0 &&
	       !is_named_in_git(subject->path, GIT_PROTECTED);
}

long protected_serve(struct exchange *x, serve_function *serve)
{
	const struct gofer_request *request = &x->request;
	enum gofer_op op = request->op;
	if ((!server.protection.of_git && !server.protection.homes) || op == GOFER_SYNCFS)
		return serve(x);
	bool has_two = op == GOFER_LINK || op == GOFER_RENAME;
	if (request->export >= server.export_count ||
	    (has_two && !gofer_path_is_valid(request->other)))
		return -EINVAL;
	bool by_descriptor = request->fd && (op == GOFER_LINK || !is_by_name(op));
	if (!by_descriptor && !server.exports[request->export].writable)
		return serve(x);
	CLEANUP(subject_free) struct subject first = { 0 };
	CLEANUP(subject_free) struct subject second = { 0 };
	TRY(by_descriptor ? subject_of_descriptor(*request->fd, &first)
			  : subject_of_name(request->export, request->path, &first));
	if (has_two)
		TRY(subject_of_name(request->export, request->other, &second));

	bool installs = op == GOFER_RENAME && is_unnamed(&first, "config.lock") &&
			is_unnamed(&second, "config");
	if (installs || (op == GOFER_REMOVE && is_unnamed(&first, "config"))) {
		long result = installs ? repository_install_config(request)
				       : repository_remove_config(request);
		return result == -EROFS ? refuse(installs ? &second : &first, true) : result;
	}
	// libgit2 begins with an empty one. A copy asks for O_EXCL, and is better refused at once.
	if (op == GOFER_CREATE && is_unnamed(&first, "config") &&
	    !(request->flags & GOFER_CREATE_EXCLUSIVE))
		x->request.flags = GOFER_CREATE_READ_ONLY;
	bool exchanges = op == GOFER_RENAME && request->flags & RENAME_EXCHANGE;
	TRY(check(request, &first, &second, op == GOFER_CREATE || exchanges));
	TRY(check(request, &second, &first, true));
	return serve(x);
}

void protected_note_made(const struct gofer_request *request, const struct target *file)
{
	const char *slash = strrchr(request->path, '/');
	if (S_ISDIR(file->status.stx_mode) &&
	    strcmp(slash ? slash + 1 : request->path, ".git") == 0)
		repository_note_new(file);
}
