#include "gofer/spelling.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>

#include "base/letter_case.h"
#include "gofer/overmounts.h"

enum { SCAN_BATCH = 2048, SHORT_NAME_MAX = 12 };

typedef bool name_test(const char *name, void *context);

static bool any_listed(hostfd directory, name_test *test, void *context)
{
	OWNED_FD listed = { openat(directory.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	_Alignas(struct dirent64) UNZEROED char batch[SCAN_BATCH];
	for (long len; (len = getdents64(listed.raw, batch, sizeof batch)) > 0;) {
		for (long at = 0; at < len;) {
			const struct dirent64 *found = (const void *)(batch + at);
			if (test(found->d_name, context))
				return true;
			at += found->d_reclen;
		}
	}
	return false;
}

static bool is_same(const char *name, void *other)
{
	return strcmp(name, other) == 0;
}

static bool is_listed(hostfd directory, const char *name)
{
	return any_listed(directory, is_same, (void *)name);
}

static long look_for(hostfd directory, const char *name)
{
	UNZEROED struct statx status;
	return status_at(directory, name, &status);
}

static bool flip_case(const char *name, void *out)
{
	char *flipped = out;
	for (size_t i = 0; (flipped[i] = name[i]); i++)
		if (isascii(name[i]) && isalpha(name[i]))
			flipped[i] ^= 'a' ^ 'A';
	return strcmp(name, flipped) != 0;
}

bool directory_ignores_case(hostfd directory)
{
	char flipped[ABI_NAME_MAX + 1];
	return any_listed(directory, flip_case, flipped) && look_for(directory, flipped) == 0 &&
	       !is_listed(directory, flipped);
}

static bool are_distinct(hostfd directory, const char *name, const char *guarded)
{
	if (look_for(directory, name) == -ENOENT)
		return look_for(directory, guarded) == 0;
	return is_listed(directory, name) &&
	       (look_for(directory, guarded) == -ENOENT || is_listed(directory, guarded));
}

struct component {
	const char *text;
	size_t len;
};

static struct component component_at(const char *text)
{
	return (struct component){ text, strcspn(text, "/") };
}

static const char *as_string(struct component part, char room[static ABI_NAME_MAX + 1])
{
	*(char *)mempcpy(room, part.text, MIN(part.len, (size_t)ABI_NAME_MAX)) = '\0';
	return room;
}

static bool is_equal(struct component a, struct component b)
{
	return a.len == b.len && memcmp(a.text, b.text, a.len) == 0;
}

static bool may_match(struct component a, struct component b)
{
	return a.len <= ABI_NAME_MAX && names_may_match(a.text, a.len, b.text, b.len);
}

// A path that is being corrected, in a buffer of GOFER_PATH_MAX bytes.
struct correction {
	uint32_t export;
	char *path;
	bool makes_plain_file; // which is not a symlink, at its end
	bool displaces;	       // so it is refused even on the way to a guarded path
	bool is_final;	       // guarded paths need not agree on how their directories are spelt
	long result;
};

static long parent_of(const struct correction *c, struct component part, struct target *out)
{
	size_t len = (size_t)(part.text - c->path);
	return target_of_path(c->export, c->path, len - !!len, out);
}

static bool is_alias(const struct correction *c, struct component part, struct component guarded)
{
	// A file on the way to a guarded path hides nothing, and keeps the name that it was given.
	if (!may_match(part, guarded) ||
	    (c->makes_plain_file && !part.text[part.len] && guarded.text[guarded.len]))
		return false;
	TARGET(parent);
	char name[ABI_NAME_MAX + 1], other[ABI_NAME_MAX + 1];
	return parent_of(c, part, &parent) < 0 ||
	       !are_distinct(parent.fd, as_string(part, name), as_string(guarded, other));
}

static void correct_towards(struct correction *c, const char *place)
{
	if (c->is_final || !*place)
		return;
	for (char *at = c->path; *at && *place;) {
		struct component part = component_at(at), guarded = component_at(place);
		if (!is_equal(part, guarded)) {
			if (!is_alias(c, part, guarded))
				return;
			if (strlen(c->path) - part.len + guarded.len >= GOFER_PATH_MAX) {
				c->result = -ENAMETOOLONG;
				return;
			}
			memmove(at + guarded.len, at + part.len, strlen(at + part.len) + 1);
			memcpy(at, place, guarded.len);
		}
		at += guarded.len + (at[guarded.len] == '/');
		place += guarded.len + (place[guarded.len] == '/');
		c->is_final = !*place || (!*at && c->displaces);
	}
}

static void correct_towards_overmount(const char *place, bool is_absent, void *correction)
{
	correct_towards(correction, place);
}

static void correct_towards_each(struct correction *c, const char *const *host_paths)
{
	for (; host_paths && *host_paths; host_paths++)
		correct_towards(c, place_within(*host_paths, server.exports[c->export].host_path)
					   ?: "");
}

static long refuse_short_names(const struct correction *c)
{
	for (const char *tilde = c->path; (tilde = strchr(tilde, '~')); tilde++) {
		const char *slash = memrchr(c->path, '/', (size_t)(tilde - c->path));
		struct component part = component_at(slash ? slash + 1 : c->path);
		TARGET(parent);
		char name[ABI_NAME_MAX + 1];
		if (isdigit((unsigned char)tilde[1]) && part.len <= SHORT_NAME_MAX &&
		    parent_of(c, part, &parent) == 0 &&
		    !is_local_filesystem(filesystem_type(&parent.status, parent.fd, "")) &&
		    look_for(parent.fd, as_string(part, name)) == 0 && !is_listed(parent.fd, name))
			return -ENOENT;
	}
	return 0;
}

static long correct(struct correction c)
{
	overmounts_visit(c.export, correct_towards_overmount, &c);
	correct_towards_each(&c, server.protection.git_directories);
	correct_towards_each(&c, server.protection.homes);
	return c.result ?: refuse_short_names(&c);
}

// Its two paths are one, which is cut again after as many components.
static long correct_walk(struct gofer_request *request, char *room)
{
	if (strlen(request->path) + 1 + strlen(request->other) >= GOFER_PATH_MAX)
		return -ENAMETOOLONG;
	stpcpy(stpcpy(stpcpy(room, request->path), "/"), request->other);
	TRY(correct((struct correction){ request->export, room }));
	char *cut = strchr(room, '/');
	for (const char *slash = request->path; (slash = strchr(slash, '/')); slash++)
		cut = strchr(cut + 1, '/');
	*cut = '\0';
	request->path = room;
	request->other = cut + 1;
	return 0;
}

long spelling_correct(struct gofer_request *request, struct found_paths *room)
{
	enum gofer_op op = request->op;
	bool has_two = op == GOFER_WALK || op == GOFER_LINK || op == GOFER_RENAME;
	if (request->export >= server.export_count)
		return 0;
	if (has_two && !gofer_path_is_valid(request->other))
		return -EINVAL;
	if (op == GOFER_WALK && *request->path && *request->other)
		return correct_walk(request, room->path);
	bool displaces = op == GOFER_LINK || op == GOFER_RENAME ||
			 (op == GOFER_CREATE && S_ISLNK(request->mode));
	stpcpy(room->path, request->path);
	request->path = room->path;
	TRY(correct((struct correction){ request->export, room->path,
					 op == GOFER_CREATE && !displaces, displaces }));
	if (!has_two)
		return 0;
	stpcpy(room->other, request->other);
	request->other = room->other;
	return correct((struct correction){ request->export, room->other, false, displaces });
}

struct entry_search {
	const struct gofer_request *request;
	const char *name;
	bool is_absent;
};

static void compare_entry(const char *place, bool is_absent, void *context)
{
	struct entry_search *search = context;
	const char *directory = search->request->path, *slash = strrchr(place, '/');
	if (!is_absent || search->is_absent ||
	    !may_match(component_at(search->name), component_at(slash ? slash + 1 : place)))
		return;
	UNZEROED char path[GOFER_PATH_MAX];
	if (strlen(directory) + 1 + strlen(search->name) >= sizeof path)
		return;
	stpcpy(stpcpy(stpcpy(path, directory), *directory ? "/" : ""), search->name);
	correct_towards(&(struct correction){ search->request->export, path }, place);
	search->is_absent = strcmp(path, place) == 0;
}

bool spelling_is_kept_absent(const struct gofer_request *request, const char *name)
{
	struct entry_search search = { request, name };
	overmounts_visit(request->export, compare_entry, &search);
	return search.is_absent;
}
