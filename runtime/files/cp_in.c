// Sending the host's files. No symlink below the one that was named is followed.
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "runtime/changes/visible.h"
#include "runtime/files/cp.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

static long send_contents(struct transfer *t, hostfd file, mode_t mode, const char *below)
{
	// Nothing is sent of a file that cannot be read at all, so its namesake stays.
	long len = TRY(HOST(read(file.raw, t->piece, sizeof t->piece)));
	TRY(transfer_put(t, (struct item){ ITEM_FILE, 0, mode, .path = below }));
	for (; len; len = TRY(HOST(read(file.raw, t->piece, sizeof t->piece))))
		TRY(transfer_put_piece(t, t->piece, (size_t)len));
	return transfer_end_pieces(t, 0);
}

static long enqueue_names(hostfd directory, const char *below, struct text *queue)
{
	DIR *listing = fdopendir(directory.raw);
	if (!listing)
		return -errno;
	for (const struct dirent *entry; errno = 0, entry = readdir(listing);)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			text_printf(queue, "%s/%s%c", below, entry->d_name, '\0');
	long result = queue->failed ? -ENOMEM : -errno;
	closedir(listing);
	return result;
}

// `below` is the end of the path, and the item's.
static long send_one(struct transfer *t, const char *path, const char *below, struct text *queue)
{
	OWNED_FD found = { (int)TRY(open_without_symlinks(path, O_PATH | O_NOFOLLOW)) };
	struct stat status;
	TRY(HOST(fstat(found.raw, &status)));
	struct item item = { ITEM_FILE, 0, status.st_mode, .path = below };
	if (S_ISLNK(item.mode)) {
		long len = TRY(HOST(readlinkat(found.raw, "", t->piece, ABI_PATH_MAX)));
		return transfer_put(t, item) ?: transfer_put_contents(t, t->piece, (size_t)len);
	}
	if (!S_ISREG(item.mode) && !S_ISDIR(item.mode)) {
		if (*below)
			log_warning("left out %s, which is a special file", name_escaped(path));
		return *below ? 0 : -EOPNOTSUPP;
	}
	OWNED_FD file = { (int)TRY(open_without_symlinks(path, O_RDONLY | O_NONBLOCK | O_NOCTTY)) };
	if (S_ISREG(item.mode))
		return send_contents(t, file, item.mode, below);
	return transfer_put(t, item) ?: enqueue_names(hostfd_move(&file), below, queue);
}

// If the sandbox has stopped reading, its answer says why.
static long explain(long result, const char *path)
{
	return result == -EPIPE || result == -ECONNRESET
		       ? -EPIPE
		       : log_failure(result, "%s", name_escaped(path));
}

static long send_all(const struct cp *cp)
{
	TRY(explain(transfer_put(cp->t, (struct item){ ITEM_REQUEST, .path = cp->name }), ""));
	if (strcmp(cp->host_path, "-") == 0)
		return explain(send_contents(cp->t, (hostfd){ STDIN_FILENO }, S_IFREG | 0666, ""),
			       "stdin");
	char *top;
	TRY(given_path_resolve("cp", cp->host_path, &top));
	TEXT(queue, &kernel_account);
	text_append(&queue, "", 1);
	for (size_t at = 0; at < queue.len; at += strlen(queue.data + at) + 1) {
		const char *path = lasting_printf("%s%s", top, queue.data + at);
		TRY(explain(send_one(cp->t, path, path + strlen(top), &queue), path));
	}
	return 0;
}

long cp_in(const struct cp *cp)
{
	long result = send_all(cp) ?: explain(transfer_put_end(cp->t), cp->host_path);
	struct item answer;
	if (result == 0 || result == -EPIPE)
		TRY(cp_take(cp, &answer));
	return result;
}
