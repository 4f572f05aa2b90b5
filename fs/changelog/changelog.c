#include "fs/changelog/changelog.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/log.h"
#include "base/wait.h"
#include "fs/host/io.h"

// Room is reserved a step at a time, and so that at least one step is always left.
enum { STEP_PAGES = 32, GROWTH_BEFORE_COMPACTING = 4 << 20, SHARE_BEFORE_COMPACTING = 8 };
#define LOCK_PATIENCE (5 * SECOND)

// The launcher holds a lock too. This one waits for a Sentry whose launcher was just killed.
static long await_lock(hostfd fd)
{
	int64_t deadline = deadline_after(LOCK_PATIENCE);
	for (;;) {
		long result = HOST(flock(fd.raw, LOCK_EX | LOCK_NB));
		if (result != -EWOULDBLOCK)
			return result;
		if (clock_now() > deadline)
			return -EBUSY;
		IGNORE(wait_uninterruptible(deadline_after(10 * MILLISECOND)));
	}
}

static void set_reserved(struct changelog *log, size_t pages)
{
	log->disk->pages.used += pages - log->reserved_pages;
	log->reserved_pages = pages;
}

static void plan_compaction(struct changelog *log, off_t from)
{
	size_t share = MIN(log->disk->pages.limit / SHARE_BEFORE_COMPACTING,
			   GROWTH_BEFORE_COMPACTING / ABI_PAGE);
	log->compact_at = 2 * from + (off_t)(share * ABI_PAGE);
}

static hostfd other_file(const struct changelog *log)
{
	return log->hosts[log->file.fd.raw == log->hosts[0]->fd.raw]->fd;
}

static long replace_file(struct changelog *log, const struct record_table *table)
{
	struct log_file next = { other_file(log) };
	long result = log_file_write(&next, log->file.generation + 1, table);
	if (result == 0) {
		log->file = next;
		set_reserved(log, pages_in((size_t)next.end));
	}
	IGNORE(ftruncate(other_file(log).raw, 0));
	return result;
}

static long compact_locked(struct changelog *log)
{
	CLEANUP(record_table_free) struct record_table table = { log->disk->pages.account };
	struct log_file file = log->file;
	TRY(log_file_read(&file, &table));
	return file.end == log->file.end ? replace_file(log, &table) : -EIO;
}

static long load(struct changelog *log)
{
	struct log_file files[2] = { { log->hosts[0]->fd }, { log->hosts[1]->fd } };
	TRY(await_lock(files[0].fd));
	TRY(log_file_read_header(&files[0]));
	TRY(log_file_read_header(&files[1]));
	log->file = files[files[1].generation > files[0].generation];
	if (log->file.generation) {
		TRY(log_file_read(&log->file, &log->restored));
		TRY(HOST(ftruncate(log->file.fd.raw, log->file.end)));
		TRY(HOST(ftruncate(other_file(log).raw, 0)));
		set_reserved(log, pages_in((size_t)log->file.end));
		return log->file.is_old ? replace_file(log, &log->restored) : 0;
	}
	// The first log has no records, so these have lost their header.
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct stat status;
		TRY(host_status(files[i].fd, &status));
		if (status.st_size)
			return -EBADMSG;
	}
	return replace_file(log, &log->restored);
}

// Removes the data files that a kill left without a use: those of files that were open with no
// name, or half copied up.
static long take_stock(struct changelog *log)
{
	LIST_FOR_EACH(record, &log->restored.files, struct record, node) {
		struct file_record *file = &record->file;
		bool is_left_over = !(file->flags & RECORD_HAS_DATA) || !file->attr.nlink;
		if (is_left_over && file->flags & (RECORD_HAS_DATA | RECORD_IS_WRITTEN))
			TRY(disk_remove_numbered(log->disk, file->id));
		if (!file->attr.nlink)
			record_put_end(&log->pending, file->id);
	}
	return 0;
}

long changelog_open(struct disk *disk, struct changelog **out)
{
	OWNED(changelog) log = NEW(disk->pages.account, struct changelog);
	if (!log)
		return -ENOMEM;
	ref_init(&log->ref);
	mutex_init(&log->lock, RANK_GOFER);
	log->disk = disk_get(disk);
	log->restored.account = disk->pages.account;
	log->pending.account = &kernel_account;
	for (size_t i = 0; i < ARRAY_SIZE(log->hosts); i++)
		TRY(disk_open_numbered(disk, i, &log->hosts[i]));
	long result = load(log) ?: take_stock(log);
	if (result < 0) {
		record_table_free(&log->restored);
		return result;
	}
	log->last_id = MAX(log->restored.last_id, (uint64_t)FIRST_FILE_ID - 1);
	log->compact_at = INT64_MAX; // it would need a second table
	*out = MOVE(log);
	return 0;
}

void changelog_start(struct changelog *log)
{
	// What belongs to an overlay that this run lacks takes room too.
	LIST_FOR_EACH(record, &log->restored.files, struct record, node)
		if (!record->inode && record->file.flags & RECORD_HAS_DATA &&
		    record->file.attr.nlink)
			log->disk->pages.used +=
				pages_in((size_t)record->file.attr.blocks * S_BLKSIZE);
	record_table_free(&log->restored);
	CHANGELOG_BATCH(log);
	plan_compaction(log, log->file.whole_until);
}

void changelog_abandon(struct changelog *log)
{
	log->is_abandoned = true;
	record_table_free(&log->restored);
}

void changelog_put(struct changelog *log)
{
	if (!ref_put(&log->ref))
		return;
	text_free(&log->pending);
	host_file_putp(&log->hosts[0]);
	host_file_putp(&log->hosts[1]);
	disk_put(log->disk);
	mem_free(log);
}

// What cannot be written now goes with the next batch.
static long write_pending_locked(struct changelog *log)
{
	if (log->is_abandoned)
		return 0;
	log->is_flushed &= !log->pending.len;
	TRY(log_file_append(&log->file, &log->pending));
	if (log->pending.capacity > ABI_PAGE) {
		text_free(&log->pending);
		log->pending = (struct text){ .account = &kernel_account };
	}
	log->pending.len = 0;
	set_reserved(log, MAX(log->reserved_pages, pages_in((size_t)log->file.end)));
	return 0;
}

static long reserve_locked(struct changelog *log)
{
	size_t filled = pages_in((size_t)log->file.end), wanted = filled + 2UL * STEP_PAGES;
	if (log->reserved_pages >= filled + STEP_PAGES)
		return 0;
	size_t added = wanted - log->reserved_pages;
	if (added > page_quota_room(&log->disk->pages))
		return -ENOSPC;
	TRY(disk_claim(log->disk, added));
	long result = HOST(fallocate(log->file.fd.raw, FALLOC_FL_KEEP_SIZE, log->file.end,
				     (off_t)(wanted * ABI_PAGE) - log->file.end));
	if (result != -EOPNOTSUPP)
		TRY(result);
	set_reserved(log, wanted);
	return 0;
}

long changelog_reserve(struct changelog *log, enum log_need kind)
{
	GUARD(&log->lock);
	long result = write_pending_locked(log) ?: reserve_locked(log);
	bool has_some =
		!log->pending.len && log->reserved_pages > pages_in((size_t)log->file.end) + 1;
	return kind == LOG_TO_FREE || (kind == LOG_TO_ALTER && has_some) ? 0 : result;
}

struct changelog *changelog_begin(struct changelog *log)
{
	if (log)
		mutex_lock(&log->lock);
	return log;
}

void changelog_commit(struct changelog **batch)
{
	struct changelog *log = *batch;
	if (!log)
		return;
	long result = write_pending_locked(log);
	if (result < 0 && !log->has_warned)
		log_failure(result, "--state: the latest changes may be lost");
	log->has_warned = result < 0;
	if (result == 0 && log->file.end > log->compact_at) {
		IGNORE(compact_locked(log)); // short of memory or room, it tries again later
		plan_compaction(log, log->file.end);
	}
	mutex_unlock(&log->lock);
}

long changelog_flush(struct changelog *log)
{
	TRY(disk_flush_names(log->disk));
	GUARD(&log->lock);
	TRY(write_pending_locked(log));
	if (!log->is_flushed)
		TRY(HOST(fsync(log->file.fd.raw)));
	log->is_flushed = true;
	return 0;
}
