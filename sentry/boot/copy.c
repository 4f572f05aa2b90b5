// Trust: the tree is an image's. Its depth is bounded by the length of a path, and its size by the
//        account.
#include "sentry/boot/copy.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "fs/vfs/file.h"

enum { CHUNK = 64 << 10 };

struct listing {
	struct dir_sink sink;
	const char *directory;
	struct text *queue; // paths, each with its NUL
};

static bool enqueue(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type, off_t next)
{
	struct listing *listing = container_of(sink, struct listing, sink);
	if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0) {
		text_printf(listing->queue, "%s/%s", listing->directory, name);
		text_append(listing->queue, "", 1);
	}
	return !listing->queue->failed;
}

long directory_enqueue(struct file *directory, const char *path, struct text *queue)
{
	struct listing listing = { { .take = enqueue }, path, queue };
	TRY(file_readdir(directory, &listing.sink));
	return queue->failed ? -ENOMEM : 0;
}

static long enqueue_children(const struct pathname *directory, struct text *queue)
{
	OWNED(file) file = NULL;
	TRY(path_open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, &file));
	return directory_enqueue(file, directory->text, queue);
}

static long copy_data(const struct pathname *from, const struct pathname *to)
{
	OWNED(file) source = NULL;
	OWNED(file) copy = NULL;
	TRY(path_open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | ABI_O_LARGEFILE, 0, &source));
	TRY(path_open(to, O_WRONLY | O_NOFOLLOW | ABI_O_LARGEFILE, 0, &copy));
	SCRATCH char *chunk = mem_alloc_raw(from->account, CHUNK);
	if (!chunk)
		return -ENOMEM;
	for (off_t pos = 0;;) { // after a short write, the next one says why
		struct iobuf room = iobuf_of(chunk, CHUNK);
		struct iobuf data = iobuf_of(chunk, (size_t)TRY(file_pread(source, &room, pos)));
		long written = TRY(file_pwrite(copy, &data, pos));
		if (!written)
			return 0;
		pos += written;
	}
}

static long copy_one(const struct pathname *from, const struct pathname *to, struct text *queue)
{
	struct attr attr;
	OWNED_PATH(source);
	OWNED_PATH(copy);
	TRY(path_stat(from, 0, &attr, &source));
	bool is_link = S_ISLNK(attr.mode);
	if (!is_link && !S_ISDIR(attr.mode) && !S_ISREG(attr.mode))
		return 0;
	char target[ABI_PATH_MAX];
	if (is_link)
		TRY(inode_readlink(path_inode(&source), target));
	TRY(path_create(to, attr.mode, 0, is_link ? target : NULL, &copy));
	if (!is_link)
		TRY(S_ISDIR(attr.mode) ? enqueue_children(from, queue) : copy_data(from, to));
	struct attr_change change = { ATTR_ATIME | ATTR_MTIME | (is_link ? 0 : ATTR_MODE),
				      attr.mode & ALLPERMS, .atime = attr.atime,
				      .mtime = attr.mtime };
	struct attr_change owner = { ATTR_UID | ATTR_GID, .uid = attr.uid, .gid = attr.gid };
	TRY(path_setattr(&copy, to->cred, &owner));
	return path_setattr(&copy, to->cred, &change);
}

long tree_copy(const struct pathname *context, const struct path *from, const struct path *to)
{
	char path[ABI_PATH_MAX] = ".";
	struct pathname source = *context, copy = *context;
	source.start = from;
	copy.start = to;
	source.text = copy.text = path;
	TEXT(queue, context->account);
	TRY(enqueue_children(&source, &queue));
	for (size_t at = 0; at < queue.len; at += strlen(path) + 1) {
		if (snprintf(path, sizeof path, "%s", queue.data + at) >= (int)sizeof path)
			return -ENAMETOOLONG;
		TRY(copy_one(&source, &copy, &queue));
	}
	return 0;
}
