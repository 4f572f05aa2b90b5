// Linux:   files that are closed together are released from the highest last descriptor down.
#include "sentry/fd/fdtable.h"

#include "fs/vfs/locks.h"

enum { FIRST_CAPACITY = 64 };

_Thread_local struct fixed_files fixed_files;

struct fdtable *fdtable_new(struct account *account)
{
	struct fdtable *table = NEW(account, struct fdtable);
	if (!table)
		return NULL;
	ref_init(&table->ref);
	mutex_init(&table->lock, RANK_FDTABLE);
	table->account = account;
	return table;
}

static long make_room_locked(struct fdtable *table, int fd)
{
	if (fd < table->capacity)
		return 0;
	int capacity = MAX(table->capacity, (int)FIRST_CAPACITY);
	while (capacity <= fd) // which is below FDS_MAX
		capacity *= 2;
	struct fd_slot *slots =
		mem_resize(table->account, table->slots, (size_t)capacity * sizeof *slots);
	if (!slots)
		return -ENOMEM;
	table->slots = slots;
	table->capacity = capacity;
	mirror_grow_locked(table->mirror);
	return 0;
}

static void catch_up(struct fdtable *table)
{
	if (mirror_is_on(table->mirror))
		mirror_quiesce(table->mirror);
}

static struct fdtable *copy_slots(struct account *account, struct fdtable *table)
{
	OWNED(fdtable) copy = fdtable_new(account);
	if (!copy)
		return NULL;
	GUARD(&table->lock);
	for (int fd = table->capacity - 1; fd >= 0; fd--) {
		const struct fd_slot *slot = &table->slots[fd];
		if (slot->file)
			mirror_recall_locked(table->mirror, fd);
		if (!slot->file)
			continue;
		if (make_room_locked(copy, fd) < 0)
			return NULL;
		copy->slots[fd] = (struct fd_slot){ file_get(slot->file), slot->close_on_exec };
	}
	return MOVE(copy);
}

struct fdtable *fdtable_copy(struct account *account, struct fdtable *table)
{
	catch_up(table);
	struct fdtable *copy = copy_slots(account, table);
	catch_up(table); // with what other threads did before their rights were recalled
	return copy;
}

// `file` may be NULL.
static long file_close(struct fdtable *table, struct file *file)
{
	if (!file)
		return 0;
	long result = file->ops->flush ? file->ops->flush(file) : 0;
	if (!(file->flags & O_PATH))
		locks_release_owner(file, table);
	file_put(file);
	return result;
}

void fdtable_put(struct fdtable *table)
{
	if (!ref_put(&table->ref))
		return;
	for (int fd = 0; fd < table->capacity; fd++)
		if (table->slots[fd].file && table->slots[fd].file->ref.count > 1)
			file_close(table, MOVE(table->slots[fd].file));
	for (int fd = table->capacity; fd--;)
		file_close(table, table->slots[fd].file);
	if (table->mirror)
		mirror_put(table->mirror);
	mem_free(table->slots);
	mem_free(table);
}

bool fd_is_stubs_locked(struct fdtable *table, long fd)
{
	return fd >= 0 && fd < table->capacity && mirror_update_locked(table->mirror, (int)fd);
}

const struct file *fd_peek_locked(struct fdtable *table, long fd)
{
	return fd < 0 || fd >= table->capacity || fd_is_stubs_locked(table, fd)
		       ? NULL
		       : table->slots[fd].file;
}

// It drops the lock for a while if it has to catch up with the stub.
static struct fd_slot *open_slot_locked(struct fdtable *table, int fd, bool may_wait)
{
	if (fd < 0 || fd >= table->capacity)
		return NULL;
	if (mirror_recall_locked(table->mirror, fd) && may_wait)
		mirror_catch_up_locked(table->mirror, fd);
	return table->slots[fd].file ? &table->slots[fd] : NULL;
}

static struct file *look_up(struct fdtable *table, int fd, bool may_wait, bool *close_on_exec)
{
	GUARD(&table->lock);
	const struct fd_slot *slot = open_slot_locked(table, fd, may_wait);
	if (slot && close_on_exec)
		*close_on_exec = slot->close_on_exec;
	return slot ? file_get(slot->file) : NULL;
}

static struct file *get_fixed(int fd)
{
	struct file *file = fixed_files.files ? fixed_files.files[fd - FD_FIXED] : NULL;
	return file ? file_get(file) : NULL;
}

struct file *fd_get_any(struct fdtable *table, int fd, bool *close_on_exec)
{
	return fd >= FD_FIXED ? get_fixed(fd) : look_up(table, fd, true, close_on_exec);
}

struct file *fd_get_held(struct fdtable *table, int fd, bool *close_on_exec)
{
	return look_up(table, fd, false, close_on_exec);
}

struct file *fd_get(struct fdtable *table, int fd)
{
	if (fd >= FD_FIXED)
		return get_fixed(fd);
	GUARD(&table->lock);
	const struct fd_slot *slot = open_slot_locked(table, fd, true);
	return slot && !(slot->file->flags & O_PATH) ? file_get(slot->file) : NULL;
}

int fd_next(struct fdtable *table, int fd)
{
	GUARD(&table->lock);
	for (fd = MAX(fd, 0); fd < table->capacity; fd++)
		if (fd_is_stubs_locked(table, fd) || table->slots[fd].file)
			return fd;
	return -1;
}

// The references to its file, or 0 if it is not to be closed.
static int64_t holders_of(struct fdtable *table, int fd, bool only_close_on_exec)
{
	GUARD(&table->lock);
	const struct fd_slot *slot = &table->slots[fd];
	return slot->file && (!only_close_on_exec || slot->close_on_exec) ? slot->file->ref.count
									  : 0;
}

static void close_together(struct fdtable *table, int first, int last, bool only_close_on_exec)
{
	int highest = -1;
	catch_up(table);
	for (int fd = first; (fd = fd_next(table, fd)) >= 0 && fd <= last; highest = fd++)
		if (holders_of(table, fd, only_close_on_exec) > 1)
			fd_close(table, fd);
	for (int fd = highest; fd >= first; fd--)
		if (holders_of(table, fd, only_close_on_exec))
			fd_close(table, fd);
}

void fdtable_close_range(struct fdtable *table, int first, int last)
{
	close_together(table, first, last, false);
}

void fdtable_close_on_exec(struct fdtable *table)
{
	close_together(table, 0, FDS_MAX, true);
}

long fdtable_reserve(struct fdtable *table, int lowest, uint64_t limit)
{
	if (fixed_files.catches)
		return FD_FIXED;
	GUARD(&table->lock);
	mirror_update_closed_locked(table->mirror);
	bool is_lowest = lowest <= table->lowest_free;
	for (int fd = MAX(lowest, table->lowest_free); fd < FDS_MAX && (uint64_t)fd < limit; fd++) {
		TRY(make_room_locked(table, fd));
		struct fd_slot *slot = &table->slots[fd];
		if (slot->file || slot->reserved)
			continue;
		if (!mirror_reserve_locked(table->mirror, fd)) {
			is_lowest = false; // we will not hear when the stub closes it
			continue;
		}
		slot->reserved = true;
		if (is_lowest)
			table->lowest_free = fd + 1;
		return fd;
	}
	return -EMFILE;
}

// Gives the table's reference to the file that was there, or NULL.
static struct file *slot_set_locked(struct fdtable *table, int fd, struct file *file,
				    bool close_on_exec)
{
	mirror_withdraw_locked(table->mirror, fd);
	struct file *old = table->slots[fd].file;
	table->slots[fd] = (struct fd_slot){ file ? file_get(file) : NULL, close_on_exec };
	mirror_publish_locked(table->mirror, fd);
	if (!file)
		table->lowest_free = MIN(table->lowest_free, fd);
	return old;
}

void fd_commit(struct fdtable *table, int fd, struct file *file, bool close_on_exec)
{
	if (fd == FD_FIXED) {
		fixed_files.caught = file ? file_get(file) : NULL;
		return;
	}
	GUARD(&table->lock);
	CHECK(table->slots[fd].reserved);
	slot_set_locked(table, fd, file, close_on_exec);
}

long fd_install_at(struct fdtable *table, int fd, struct file *file, bool close_on_exec)
{
	if (fd < 0 || fd >= FDS_MAX)
		return -EBADF;
	struct file *old;
	{
		GUARD(&table->lock);
		TRY(make_room_locked(table, fd));
		if (table->slots[fd].file)
			open_slot_locked(table, fd, true);
		if (table->slots[fd].reserved)
			return -EBUSY;
		old = slot_set_locked(table, fd, file, close_on_exec);
	}
	file_close(table, old);
	return fd;
}

// Also ends its delegation, so that it stays open for as long as the lock is held.
static struct fd_slot *withdrawn_slot_locked(struct fdtable *table, int fd)
{
	struct fd_slot *slot = open_slot_locked(table, fd, true);
	if (slot)
		mirror_withdraw_locked(table->mirror, fd);
	return slot && slot->file ? slot : NULL;
}

long fd_close(struct fdtable *table, int fd)
{
	struct file *file;
	{
		GUARD(&table->lock);
		if (!withdrawn_slot_locked(table, fd))
			return -EBADF;
		file = slot_set_locked(table, fd, NULL, false);
	}
	return file_close(table, file);
}

long fd_set_close_on_exec(struct fdtable *table, int fd, bool close_on_exec)
{
	GUARD(&table->lock);
	struct fd_slot *slot = withdrawn_slot_locked(table, fd);
	if (!slot)
		return -EBADF;
	slot->close_on_exec = close_on_exec;
	mirror_set_close_on_exec_locked(table->mirror, fd);
	return 0;
}
