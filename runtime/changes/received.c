#include "runtime/changes/received.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/visible.h"
#include "runtime/flags/disk_directory.h"
#include "runtime/support/lasting.h"

long scratch_file_new(hostfd *out)
{
	const char *directory = disk_directory_default();
	out->raw = directory ? open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600) : -1;
	return out->raw < 0 ? host_memfd("changes", 0, out) : 0;
}

long refuse_large_changes(const char *path)
{
	log_error("%s: the changes pass 4 GiB or a million files; name the paths that you want",
		  name_escaped(path));
	return -EFBIG;
}

static struct received_path *find(const struct received *received, const char *path, size_t len)
{
	HASH_FOR_EACH(at, &received->by_path, hash_bytes(path, len, 0), struct received_path,
		      hash_node)
		if (strncmp(at->path, path, len) == 0 && !at->path[len])
			return at;
	return NULL;
}

struct received_path *received_find(const struct received *received, const char *path)
{
	return find(received, path, strlen(path));
}

static struct received_path *find_or_add(struct received *received, const char *path)
{
	struct received_path *at;
	size_t len = strlen(path);
	while (!(at = find(received, path, len)) && len)
		len = (size_t)((const char *)memrchr(path, '/', len) - path);
	while (!at || path[len]) {
		len += at ? 1 + strcspn(path + len + 1, "/") : 0;
		struct received_path *made = lasting_array(1, sizeof *made + len + 1);
		made->parent = at;
		memcpy(made->path, path, len);
		hash_insert(&received->by_path, &made->hash_node, hash_bytes(path, len, 0));
		list_append(&received->paths, &made->node);
		received->path_bytes += len;
		at = made;
	}
	return at;
}

static long take_contents(struct received *received, struct transfer *t, FILE *spool,
			  struct received_path *file)
{
	file->offset = received->size;
	if (S_ISLNK(file->mode)) {
		char target[ABI_PATH_MAX];
		TRY(transfer_take_target(t, target));
		received->size += fwrite(target, 1, strlen(target), spool);
	}
	for (long len; S_ISREG(file->mode) && (len = TRY(transfer_take_piece(t)));) {
		received->size += fwrite(t->piece, 1, (size_t)len, spool);
		if (ferror(spool) || received->size > CHANGED_BYTES_MAX)
			return ferror(spool) ? -errno : -E2BIG;
	}
	file->size = received->size - file->offset;
	return ferror(spool) ? -errno : 0;
}

// Gives -E2BIG at a limit.
static long take_item(struct received *received, struct transfer *t, FILE *spool,
		      const struct item *item)
{
	if (item->kind == ITEM_FAILED)
		return -(long)item->mode;
	if (!item_path_is_plain(item->path))
		return -EBADMSG;
	struct received_path *at = find_or_add(received, item->path);
	if (received->by_path.count > CHANGED_PATHS_MAX ||
	    received->path_bytes > CHANGED_PATH_BYTES_MAX ||
	    item->size > CHANGED_BYTES_MAX - (int64_t)received->size)
		return -E2BIG;
	if (item->kind == ITEM_BASE) {
		if (!at->has_base || item->ctime)
			at->base = (struct base){ item->ctime, item->digest };
		at->has_base = true;
		return 0;
	}
	if (item->kind == ITEM_HARD_LINK) {
		char target[ABI_PATH_MAX];
		TRY(transfer_take_target(t, target));
		const struct received_path *first = received_find(received, target);
		if (!first || !first->kind || S_ISDIR(first->mode))
			return log_failure(-ENOLINK, "%s is a hard link to %s, so name that too",
					   name_escaped(at->path), name_escaped(target));
		at->kind = first->kind;
		at->mode = first->mode;
		at->offset = first->offset;
		received->linked_bytes += at->size = first->size;
		return received->linked_bytes > CHANGED_BYTES_MAX ? -E2BIG : 0;
	}
	mode_t mode = item->kind == ITEM_FILE ? item->mode & (S_IFMT | ACCESSPERMS) : 0;
	if (item->kind != ITEM_REMOVED && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
		return -EBADMSG;
	at->kind = item->kind;
	at->is_whole = item->flags & ITEM_IS_WHOLE;
	if (!at->is_whole || !S_ISDIR(mode) || !S_ISDIR(at->mode)) // a layer tells of it twice
		at->mode = mode;
	return take_contents(received, t, spool, at);
}

static long take_all(struct received *received, struct transfer *t)
{
	hostfd file;
	TRY(scratch_file_new(&file));
	FILE *spool = fdopen(file.raw, "w"); // lasts, like the mapping
	if (!spool)
		return -ENOMEM;
	size_t count = 0;
	for (struct item item; TRY(transfer_take(t, &item));)
		TRY(++count > 4UL * CHANGED_PATHS_MAX ? -E2BIG
						      : take_item(received, t, spool, &item));
	TRY(HOST(fflush(spool)));
	received->contents = mmap(NULL, received->size + 1, PROT_READ, MAP_SHARED, file.raw, 0);
	return received->contents == MAP_FAILED ? -errno : 0;
}

long received_take(struct received *received, struct transfer *t)
{
	t->path[0] = '\0';
	long result = take_all(received, t);
	t->path[sizeof t->path - 1] = '\0';
	if (result == -E2BIG)
		return refuse_large_changes(t->path);
	return log_failure(result, "cannot read the changes%s%s", *t->path ? " at " : "",
			   name_escaped(t->path));
}
