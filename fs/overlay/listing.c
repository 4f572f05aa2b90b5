// Reading a directory: first the lower one's names, then the entries in the order that they came. A
// name that gets its entry during a scan keeps its lower place, so a scan meets each survivor once.
#include "fs/overlay/layered.h"

// Positions from here on are the serial numbers of entries.
#define FIRST_UPPER_POS ((off_t)1 << 30)

struct scan {
	struct file *lower; // NULL until it is needed
	// Entries made since the scan began are left out, so that a program that makes one for each
	// that it reads comes to an end.
	uint64_t serial_limit;
};

struct merging_sink {
	struct dir_sink sink;
	struct layered *dir;
	const struct scan *scan;
	struct dir_sink *out;
	bool refused;
};

static bool emit_entry(struct dir_sink *sink, const struct entry *entry, off_t next)
{
	const struct inode *inode = &entry->file->inode;
	return dir_emit(sink, entry->name, inode->attr.ino, inode_type(inode), next);
}

static bool take_lower(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		       off_t next)
{
	struct merging_sink *merging = container_of(sink, struct merging_sink, sink);
	struct entry *entry = entry_find(merging->dir, name);
	if (entry && entry->is_settled) // it has the letter case in which it was looked up
		memcpy(entry->name, name, strlen(name));
	if (!entry)
		merging->refused = !dir_emit(merging->out, name, ino, type, next);
	else if (entry->file && entry->order_node.key >= merging->scan->serial_limit)
		merging->refused = !emit_entry(merging->out, entry, next);
	return !merging->refused;
}

// Gives 1 if the sink wants no more.
static long read_lower(struct layered *dir, struct scan *scan, struct dir_sink *sink)
{
	if (!dir->lower || sink->pos >= FIRST_UPPER_POS)
		return 0;
	const struct overlay *overlay = overlay_of(dir);
	if (!scan->lower)
		TRY(file_open_layer(overlay->fs.account, overlay->cred, dir->lower->inode,
				    O_RDONLY | O_DIRECTORY, &scan->lower));
	struct merging_sink merging = { { sink->pos, take_lower, sink->room }, dir, scan, sink };
	long result = scan->lower->ops->readdir(scan->lower, &merging.sink);
	// If the host has removed the lower directory, ours has only its entries.
	return result < 0 && result != -ENOENT ? result : merging.refused;
}

static long read_merged(struct layered *dir, struct scan *scan, struct dir_sink *sink)
{
	if (sink->pos == 0) {
		TRY(layered_review(dir));
		scan->serial_limit = dir->next_serial;
	}
	if (TRY(read_lower(dir, scan, sink)))
		return 0;
	uint64_t first = (uint64_t)MAX(sink->pos - FIRST_UPPER_POS, (off_t)0);
	for (struct tree_node *node = tree_at_least(&dir->ordered, first);
	     node && node->key < scan->serial_limit; node = tree_next(node)) {
		const struct entry *entry = container_of(node, struct entry, order_node);
		if (entry->file && !emit_entry(sink, entry, FIRST_UPPER_POS + (off_t)node->key + 1))
			break;
	}
	return 0;
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	GUARD(&file->inode->lock);
	return read_merged(layered_of(file->inode), file->private, sink);
}

static long directory_sync(struct file *file, bool data_only)
{
	return layered_flush(layered_of(file->inode));
}

static void scan_end(struct scan *scan)
{
	file_putp(&scan->lower);
}

static void directory_release(struct file *file)
{
	scan_end(file->private);
	mem_free(file->private);
}

long overlay_open_directory(struct file *file)
{
	static const struct file_ops ops = {
		.readdir = directory_readdir,
		.sync = directory_sync,
		.release = directory_release,
	};
	struct scan *scan = NEW(file->account, struct scan);
	if (!scan)
		return -ENOMEM;
	scan->serial_limit = UINT64_MAX;
	file->private = scan;
	file->ops = &ops;
	return 0;
}

struct probe {
	struct dir_sink sink;
	bool found;
};

static bool take_any(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type, off_t next)
{
	container_of(sink, struct probe, sink)->found = true;
	return false;
}

long layered_check_empty(struct layered *dir)
{
	CLEANUP(scan_end) struct scan scan = { NULL };
	struct probe probe = { .sink.take = take_any };
	TRY(read_merged(dir, &scan, &probe.sink));
	return probe.found ? -ENOTEMPTY : 0;
}
