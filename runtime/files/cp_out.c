// Writing what a sandbox sends.
//
// Trust: it chooses only plain paths below the one that the user named. Nothing is written through
//        a link, so not through one that it has just had made either.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/on_host.h"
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

// With no file, they are dropped.
static long take_contents(hostfd file, void *transfer)
{
	struct transfer *t = transfer;
	for (long len; (len = TRY(transfer_take_piece(t)));)
		if (file.raw >= 0)
			TRY(write_all(file, t->piece, (size_t)len));
	return 0;
}

static long put_item(struct transfer *t, const struct item *item, const char *path)
{
	if (S_ISDIR(item->mode))
		return on_host_make_directory(path, item->mode);
	char target[ABI_PATH_MAX];
	if (S_ISLNK(item->mode))
		TRY(transfer_take_target(t, target));
	return on_host_put(&(struct new_file){ path, item->mode, target, take_contents, t });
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

static long take_tree(const struct cp *cp, struct item item)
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
			TRY(log_failure(protection ? take_contents(HOSTFD_NONE, cp->t)
						   : put_item(cp->t, &item, path),
					"%s", name_escaped(path)));
		first = first ?: item.mode;
		TRY(cp_take(cp, &item));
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

static long show_on_terminal(struct transfer *t)
{
	for (long len; (len = TRY(transfer_take_piece(t)));)
		lines_put_escaped(stdout, "", t->piece, (size_t)len);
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
	if (!is_stdout)
		return take_tree(cp, item);
	return log_failure(isatty(STDOUT_FILENO) ? show_on_terminal(cp->t)
						 : take_contents((hostfd){ STDOUT_FILENO }, cp->t),
			   "cannot copy to stdout");
}
