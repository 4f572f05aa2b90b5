// Writing what a sandbox sends.
//
// Trust: it chooses only plain paths below the one that the user named. Nothing is written through
//        a link, so not through one that it has just had made either.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/on_host.h"
#include "runtime/changes/received.h"
#include "runtime/changes/scope.h"
#include "runtime/changes/visible.h"
#include "runtime/do/git.h"
#include "runtime/files/cp.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

long cp_take(const struct cp *cp, struct item *out)
{
	TRY(log_failure(transfer_take(cp->t, out), "%s does not answer", cp->sandbox));
	if (out->kind != ITEM_FAILED)
		return out->kind;
	// Its end is kept, so that a long path leaves room in the message for the cause.
	const char *path = name_escaped(out->path);
	return log_failure(-(long)out->mode, "%s:%s", cp->sandbox,
			   path + strlen(path) - MIN(strlen(path), (size_t)1024));
}

// What the sandbox may still send. A file with holes costs it nothing, and the host its whole size.
struct allowance {
	struct transfer *t;
	int64_t bytes;
	size_t paths, path_bytes;
};

static long refuse_size(void)
{
	log_error("the copy is too large; --max-size raises the limit, which is 64G unless given");
	return -EFBIG;
}

// The size only lets us refuse at once, since the file may grow and the sandbox may lie.
static long admit(struct allowance *left, const struct item *item)
{
	if (S_ISREG(item->mode) && item->size > left->bytes)
		return refuse_size();
	if (!left->paths-- || strlen(item->path) > left->path_bytes) {
		log_error("the copy passes a million files or 256 MiB of names; take it in parts");
		return -EFBIG;
	}
	left->path_bytes -= strlen(item->path);
	return 0;
}

static long take_piece(struct allowance *left)
{
	long len = TRY(transfer_take_piece(left->t));
	left->bytes -= len;
	return left->bytes < 0 ? refuse_size() : len;
}

// With no file, they are dropped.
static long take_contents(hostfd file, void *allowance)
{
	struct allowance *left = allowance;
	for (long len; (len = TRY(take_piece(left)));)
		if (file.raw >= 0)
			TRY(write_all(file, left->t->piece, (size_t)len));
	return 0;
}

static long put_item(struct allowance *left, const struct item *item, const char *path)
{
	if (S_ISDIR(item->mode))
		return on_host_make_directory(path, item->mode);
	char target[ABI_PATH_MAX];
	if (S_ISLNK(item->mode))
		TRY(transfer_take_target(left->t, target));
	return on_host_put(&(struct new_file){ path, item->mode, target, take_contents, left });
}

// The first is what the user named, with symlinks followed, and only a directory has more.
static bool is_in_order(const struct item *item, mode_t first)
{
	bool is_file = item->kind == ITEM_FILE && (S_ISREG(item->mode) || S_ISDIR(item->mode));
	if (!first)
		return is_file && !*item->path;
	return S_ISDIR(first) && *item->path && item_path_is_plain(item->path) &&
	       (is_file ||
		(item->kind == ITEM_FILE ? S_ISLNK(item->mode) : item->kind == ITEM_REMOVED));
}

static long find_destination(const struct cp *cp, const char **out)
{
	char *real;
	TRY(given_path_resolve("cp", cp->host_path, &real));
	bool ends_in_slash = *cp->host_path && strchr(cp->host_path, '\0')[-1] == '/';
	int len = ends_in_slash ? (int)strlen(real) : (int)(strrchr(real, '/') - real);
	if (cp->makes_parents && len > 1) {
		OWNED_FD made = { (int)TRY(
			log_failure(make_without_symlinks(lasting_printf("%.*s", len, real)), "%s",
				    cp->host_path)) };
	}
	struct stat status;
	bool is_directory = on_host_status(real, &status) == 0 && S_ISDIR(status.st_mode);
	if (ends_in_slash && !is_directory)
		return log_failure(access(real, F_OK) ? -ENOENT : -ENOTDIR, "%s", cp->host_path);
	*out = lasting_printf("%s%s", real[1] ? real : "", is_directory ? cp->name : "");
	return 0;
}

static long take_tree(const struct cp *cp, struct allowance *left, struct item item)
{
	const char *top;
	TRY(find_destination(cp, &top));
	const char *none[] = { NULL }, *homes[] = { realpath(getenv("HOME") ?: "", NULL), NULL };
	struct scope_place place = { "", *top ? top : "/" };
	struct scope scope = { .hidden = none,
			       homes,
			       git_directories_of((const char *[]){ place.host_path, NULL }),
			       cp->writes_git };
	size_t protected[PROTECTED_GIT + 1] = { 0 }, special = 0;
	for (mode_t first = 0; item.kind;) {
		if (!is_in_order(&item, first))
			return log_failure(-EBADMSG, "%s", cp->sandbox);
		const char *path =
			*item.path ? lasting_printf("%s%s", top, item.path) : place.host_path;
		enum protection protection = first ? scope_protection(&scope, &place, path) : 0;
		protected[protection]++;
		special += item.kind == ITEM_REMOVED;
		if (item.kind == ITEM_FILE && !(protection && S_ISDIR(item.mode)))
			TRY(log_failure(protection ? take_contents(HOSTFD_NONE, left)
						   : put_item(left, &item, path),
					"%s", name_escaped(path)));
		first = first ?: item.mode;
		if (TRY(cp_take(cp, &item)))
			TRY(admit(left, &item));
	}
	if (protected[PROTECTED_GIT])
		log_warning("left out %zu of git's own files; --rw-git takes them too",
			    protected[PROTECTED_GIT]);
	if (protected[PROTECTED_HIDDEN])
		log_warning("left out the dot names for your home; name each to copy it");
	if (special)
		log_warning("left out %zu of the files, which are special ones", special);
	return 0;
}

static long show_on_terminal(struct allowance *left)
{
	for (long len; (len = TRY(take_piece(left)));)
		lines_put_escaped(stdout, "", left->t->piece, (size_t)len);
	return HOST(fflush(stdout));
}

long cp_out(const struct cp *cp)
{
	TRY(log_failure(transfer_put_end(cp->t), "%s does not answer", cp->sandbox));
	struct item item;
	TRY(cp_take(cp, &item));
	bool is_stdout = strcmp(cp->host_path, "-") == 0;
	if (!is_in_order(&item, 0) || (is_stdout && !S_ISREG(item.mode)))
		return log_failure(-EBADMSG, "%s", cp->sandbox);
	struct allowance left = { cp->t, cp->size_max, CHANGED_PATHS_MAX, CHANGED_PATH_BYTES_MAX };
	TRY(admit(&left, &item));
	if (!is_stdout)
		return take_tree(cp, &left, item);
	return log_failure(isatty(STDOUT_FILENO) ? show_on_terminal(&left)
						 : take_contents((hostfd){ STDOUT_FILENO }, &left),
			   "cannot copy to stdout");
}
