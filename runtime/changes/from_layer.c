// Trust: all but the last function run in the unpacker.
#include "runtime/changes/from_layer.h"

#include <unistd.h>

#include "base/log.h"
#include "runtime/support/lasting.h"
#include "runtime/unpack/tar_reader.h"
#include "runtime/unpack/unpacker.h"

struct conversion {
	const struct archive *archive;
	const struct scope *scope;
	hostfd bases, output;
};

static long append(hostfd file, const void *data, size_t len)
{
	static off_t end;
	long written = TRY(HOST(pwrite(file.raw, data, len, end)));
	end += written;
	return written;
}

static long read_on(hostfd file, void *data, size_t len)
{
	static off_t end;
	long got = TRY(HOST(pread(file.raw, data, len, end)));
	end += got;
	return got;
}

static long put_bases(struct transfer *t, hostfd file, const struct scope *scope)
{
	SCRATCH struct transfer *stored = transfer_new(file);
	if (!stored)
		return -ENOMEM;
	stored->read = read_on;
	struct item item;
	while (TRY(transfer_take(stored, &item)) == ITEM_BASE)
		if (scope_place_of(scope, item.path))
			TRY(transfer_put(t, item));
	return item.kind == ITEM_END ? 0 : -EBADMSG;
}

static long put_run(struct transfer *t, struct stream *from, int64_t len)
{
	for (size_t step; len > 0; len -= (int64_t)step) {
		step = (size_t)MIN(len, (int64_t)TRANSFER_PIECE);
		if (from)
			TRY(stream_read_all(from, t->piece, step));
		else
			memset(t->piece, 0, step);
		TRY(log_failure(transfer_put_piece(t, t->piece, step), "cannot copy the changes"));
	}
	return 0;
}

static long put_regular(struct transfer *t, struct stream *stream, const struct tar_entry *entry)
{
	int64_t pos = 0;
	for (size_t i = 0; i < entry->extent_count; i++) {
		TRY(put_run(t, NULL, entry->extents[i].offset - pos));
		TRY(put_run(t, stream, entry->extents[i].len));
		pos = entry->extents[i].offset + entry->extents[i].len;
	}
	return put_run(t, NULL, entry->size - pos) ?: transfer_end_pieces(t, 0);
}

// Other tools write "./a/" for "/a". Whatever is still not plain is refused later.
static char *absolute(const char *path, char out[ABI_PATH_MAX + 1])
{
	while (path[0] == '/' || (path[0] == '.' && (path[1] == '/' || !path[1])))
		path++;
	char *end = stpcpy(stpcpy(out, "/"), path);
	while (end > out && end[-1] == '/')
		*--end = '\0';
	return out;
}

static struct item item_of(const struct tar_entry *entry, char *path)
{
	char *name = strrchr(path, '/');
	mode_t mode = entry->mode;
	if (name && strcmp(name + 1, WHITEOUT_OPAQUE) == 0) {
		*name = '\0';
		return (struct item){ ITEM_FILE, ITEM_IS_WHOLE, S_IFDIR | ACCESSPERMS,
				      .path = path };
	}
	if (name && strncmp(name + 1, WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)) == 0) {
		const char *rest = name + 1 + strlen(WHITEOUT_PREFIX);
		memmove(name + 1, rest, strlen(rest) + 1);
		return (struct item){ ITEM_REMOVED, .path = path };
	}
	if (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode))
		return (struct item){ ITEM_FILE, 0, mode, S_ISREG(mode) ? entry->size : 0,
				      .path = path };
	return (struct item){ mode & S_IFMT ? ITEM_REMOVED : ITEM_HARD_LINK, .path = path };
}

static long put_entries(struct transfer *t, struct stream *stream, const struct scope *scope)
{
	CLEANUP(tar_reader_end) struct tar_reader reader = { stream };
	int64_t room = CHANGED_BYTES_MAX;
	for (struct tar_entry entry; TRY(tar_next(&reader, &entry));) {
		char path[ABI_PATH_MAX + 1], target[ABI_PATH_MAX + 1];
		struct item item = item_of(&entry, absolute(entry.path, path));
		if (!scope_place_of(scope, path) || !scope_wants_some_of(scope, path))
			continue;
		if ((room -= MIN(item.size, room) + TAR_BLOCK) < 0)
			return refuse_large_changes(path);
		TRY(log_failure(transfer_put(t, item), "cannot copy the changes"));
		const char *link =
			item.kind == ITEM_HARD_LINK ? absolute(entry.target, target) : entry.target;
		if (item.kind == ITEM_HARD_LINK || S_ISLNK(item.mode))
			TRY(transfer_put_contents(t, link, strlen(link)));
		else if (S_ISREG(item.mode))
			TRY(put_regular(t, stream, &entry));
	}
	return stream_finish(stream);
}

static long convert(const void *argument)
{
	const struct conversion *c = argument;
	SCRATCH struct transfer *t = transfer_new(c->output);
	OWNED(stream) stream = NULL;
	if (!t)
		return log_failure(-ENOMEM, "%s", c->archive->name);
	t->write = append;
	if (c->bases.raw >= 0)
		TRY(log_failure(put_bases(t, c->bases, c->scope), "%s: its bases are damaged",
				c->archive->name));
	int64_t inflated = 0;
	TRY(stream_open(c->archive, &inflated, &stream));
	TRY(put_entries(t, stream, c->scope));
	return log_failure(transfer_put_end(t), "cannot copy the changes");
}

long changes_read_layer(const struct archive *archive, hostfd bases, struct changeset *set)
{
	OWNED_FD output = HOSTFD_NONE;
	TRY(log_failure(scratch_file_new(&output), "cannot copy the changes"));
	struct conversion conversion = { archive, &set->scope, bases, output };
	hostfd kept[] = { archive->file, bases, output };
	TRY(unpacker_run(&(struct unpacker){ archive->name, convert, &conversion, kept,
					     ARRAY_SIZE(kept), HOSTFD_NONE }));
	SCRATCH struct transfer *t = transfer_new(output);
	return t ? received_take(&set->received, t) : log_failure(-ENOMEM, "%s", archive->name);
}
