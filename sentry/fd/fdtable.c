// Linux:   files that are closed together are released from the highest last descriptor down.
#include "sentry/fd/fdtable.h"

#include "fs/vfs/locks.h"
#include "platform/shortcuts.h"

enum { FIRST_CAPACITY = 64 };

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
	return 0;
}

static bool has_plain_position(const struct file *file)
{
	return inode_type(file->inode) == S_IFREG && !(file->flags & O_PATH) && file->ops->pread &&
	       !file->ops->read;
}

static void offer_position_locked(struct fdtable *table, int fd)
{
	if (fd < DELEGATED_POSITIONS && has_plain_position(table->slots[fd].file))
		table->to_delegate |= 1UL << fd;
}

// Nothing else refers to the file, so its position needs no lock of its own.
static void recall_position_locked(struct fdtable *table, int fd)
{
	if (fd >= DELEGATED_POSITIONS || !(table->delegated & 1UL << fd))
		return;
	table->delegated &= ~(1UL << fd);
	uint32_t word = atomic_exchange(&table->delegate->positions[fd], 0);
	if (word)
		table->slots[fd].file->pos = word - 1;
}

void fdtable_recall_positions(struct fdtable *table)
{
	GUARD(&table->lock);
	while (table->delegated)
		recall_position_locked(table, __builtin_ctzl(table->delegated));
}

void fdtable_delegate_positions(struct fdtable *table, struct guest_thread *thread)
{
	if (!READ_ONCE(table->to_delegate) || table->ref.count > 1)
		return;
	GUARD(&table->lock);
	table->delegate = guest_thread_answers(thread);
	for (; table->to_delegate; table->to_delegate &= table->to_delegate - 1) {
		int fd = __builtin_ctzl(table->to_delegate);
		const struct file *file = table->slots[fd].file;
		if (file->ref.count > 1 || (uint64_t)file->pos >= UINT32_MAX)
			continue;
		atomic_store_explicit(&table->delegate->positions[fd], (uint32_t)file->pos + 1,
				      memory_order_relaxed);
		table->delegated |= 1UL << fd;
	}
}

struct fdtable *fdtable_copy(struct account *account, struct fdtable *table)
{
	OWNED(fdtable) copy = fdtable_new(account);
	if (!copy)
		return NULL;
	GUARD(&table->lock);
	for (int fd = table->capacity - 1; fd >= 0; fd--) {
		const struct fd_slot *slot = &table->slots[fd];
		if (!slot->file)
			continue;
		if (make_room_locked(copy, fd) < 0)
			return NULL;
		recall_position_locked(table, fd);
		copy->slots[fd] = (struct fd_slot){ file_get(slot->file), slot->close_on_exec };
	}
	return MOVE(copy);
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
	mem_free(table->slots);
	mem_free(table);
}

static bool is_open_locked(const struct fdtable *table, int fd)
{
	return table->slots[fd].file && (table->closable != (unsigned)fd + 1 ||
					 !(table->delegate->file_rights & HAS_CLOSED));
}

const struct file *fd_peek_locked(const struct fdtable *table, long fd)
{
	return fd >= 0 && fd < table->capacity && is_open_locked(table, (int)fd)
		       ? table->slots[fd].file
		       : NULL;
}

static struct fd_slot *open_slot_locked(struct fdtable *table, int fd)
{
	if (fd < 0 || fd >= table->capacity || !is_open_locked(table, fd))
		return NULL;
	recall_position_locked(table, fd);
	offer_position_locked(table, fd);
	return &table->slots[fd];
}

struct file *fd_get_any(struct fdtable *table, int fd, bool *close_on_exec)
{
	GUARD(&table->lock);
	const struct fd_slot *slot = open_slot_locked(table, fd);
	if (slot && close_on_exec)
		*close_on_exec = slot->close_on_exec;
	return slot ? file_get(slot->file) : NULL;
}

struct file *fd_get(struct fdtable *table, int fd)
{
	GUARD(&table->lock);
	const struct fd_slot *slot = open_slot_locked(table, fd);
	return slot && !(slot->file->flags & O_PATH) ? file_get(slot->file) : NULL;
}

int fd_next(struct fdtable *table, int fd)
{
	GUARD(&table->lock);
	for (fd = MAX(fd, 0); fd < table->capacity; fd++)
		if (is_open_locked(table, fd))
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
	GUARD(&table->lock);
	int fd = MAX(lowest, table->lowest_free);
	while (fd < table->capacity && (table->slots[fd].file || table->slots[fd].reserved))
		fd++;
	if (fd >= FDS_MAX || (uint64_t)fd >= limit)
		return -EMFILE;
	TRY(make_room_locked(table, fd));
	table->slots[fd].reserved = true;
	if (lowest <= table->lowest_free)
		table->lowest_free = fd + 1;
	return fd;
}

static void slot_set_locked(struct fdtable *table, int fd, struct file *file, bool close_on_exec)
{
	recall_position_locked(table, fd);
	table->to_delegate &= fd < DELEGATED_POSITIONS ? ~(1UL << fd) : UINT64_MAX;
	table->slots[fd] = (struct fd_slot){ file ? file_get(file) : NULL, close_on_exec };
	if (file)
		offer_position_locked(table, fd);
	else
		table->lowest_free = MIN(table->lowest_free, fd);
}

void fd_commit(struct fdtable *table, int fd, struct file *file, bool close_on_exec)
{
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
		if (table->slots[fd].reserved)
			return -EBUSY;
		old = table->slots[fd].file;
		slot_set_locked(table, fd, file, close_on_exec);
	}
	file_close(table, old);
	return fd;
}

long fd_close(struct fdtable *table, int fd)
{
	struct file *file;
	{
		GUARD(&table->lock);
		if (!open_slot_locked(table, fd))
			return -EBADF;
		file = table->slots[fd].file;
		slot_set_locked(table, fd, NULL, false);
	}
	return file_close(table, file);
}

void fdtable_delegate_close(struct fdtable *table, int fd, struct answers *delegate)
{
	GUARD(&table->lock);
	table->closable = (unsigned)fd + 1;
	table->delegate = delegate;
}

struct file *fdtable_recall_close(struct fdtable *table, bool closed)
{
	GUARD(&table->lock);
	int fd = (int)table->closable - 1;
	table->closable = 0;
	if (!closed)
		return NULL;
	struct file *file = table->slots[fd].file;
	slot_set_locked(table, fd, NULL, false);
	return file;
}

long fd_set_close_on_exec(struct fdtable *table, int fd, bool close_on_exec)
{
	GUARD(&table->lock);
	struct fd_slot *slot = open_slot_locked(table, fd);
	if (!slot)
		return -EBADF;
	slot->close_on_exec = close_on_exec;
	return 0;
}
