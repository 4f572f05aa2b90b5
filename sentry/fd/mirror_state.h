// What the parts of a mirror share: mirror.c, offers.c and streams.c.
#pragma once

#include "base/tree.h"
#include "sentry/fd/fdtable.h"

enum mirror_state { MIRROR_OFF, MIRROR_ON, MIRROR_STOPPING };
enum { RECALLED_MAX = 64 };

struct stream_buffer {
	int fd;
	_Atomic uint64_t *word; // the descriptor's, while the buffer is its
	struct wait_entry arrival;
	bool is_filling;
	uint32_t len, read;
	struct file *file; // a reference, until what was read has been dropped from it
};

struct mirror {
	struct ref ref;
	struct mutex settle_lock; // RANK_SETTLE
	struct fdtable *table;	  // weak; it lasts while there are users
	struct tree_node node;	  // in `mirrors`, unless it is off

	// Changed under settle_lock.
	atomic_bool is_settling;
	_Atomic uint64_t replayed; // entries of the outbox

	// Changed under both locks.
	struct list users;
	struct published *shared;
	_Atomic enum mirror_state state;
	int open_limit;

	// Under the table's lock.
	_Atomic int fd_count;
	_Atomic uint32_t unreleased; // a bit for each delegation with a closed file
	_Atomic int recalled_count;
	int recalled[RECALLED_MAX];
	unsigned windows_taken; // a bit for each
	uint64_t clock;
	struct delegation delegations[DELEGATIONS];
	_Atomic uint32_t brief; // a bit for each whose status and data last until the next crossing
	struct stream_buffer *_Atomic buffers; // STREAM_BUFFERS of them, once one is needed
	_Atomic uint64_t undropped;	       // a bit for each that has a file
	int catching_up; // lookups that have dropped the lock; no stream is lent meanwhile
};

// NULL if the descriptor is not mirrored.
static inline _Atomic uint64_t *word_of(struct mirror *mirror, int fd)
{
	return mirror && fd >= 0 && fd < mirror->fd_count ? &mirror->shared->fds[fd].word : NULL;
}

static inline struct delegation *delegation_of(struct mirror *mirror, int fd)
{
	unsigned number = mirror->table->slots[fd].delegation;
	return number ? &mirror->delegations[number - 1] : NULL;
}

static inline unsigned index_of(const struct mirror *mirror, const struct delegation *delegation)
{
	return (unsigned)(delegation - mirror->delegations);
}

static inline uint64_t kind_of(const struct file *file)
{
	const struct file_ops *ops = file->ops;
	if (file->flags & O_PATH)
		return FD_PATH;
	if (ops->control)
		return FD_EPOLL;
	switch (inode_type(file->inode)) {
	case S_IFREG:
		return ops->pread && !ops->read && !ops->poll ? FD_REGULAR : FD_OTHER;
	case S_IFDIR:
		return FD_DIRECTORY;
	case S_IFIFO:
	case S_IFSOCK:
		return !ops->seek && !file_has_position(file) ? FD_STREAM : FD_OTHER;
	default:
		return FD_OTHER;
	}
}

static inline bool may_be_delegated(const struct file *file)
{
	uint64_t kind = kind_of(file);
	return kind == FD_REGULAR || kind == FD_DIRECTORY ||
	       (kind == FD_OTHER && inode_type(file->inode) == S_IFCHR && !file->ops->release);
}

static inline bool is_stream_or_epoll(const struct file *file)
{
	return kind_of(file) == FD_STREAM || kind_of(file) == FD_EPOLL;
}

// From a word that had FD_MAY_MOVE.
static inline void take_nonblock(struct file *file, uint64_t word)
{
	if (!(word & FD_NONBLOCK) != !(file->flags & O_NONBLOCK))
		file->flags ^= O_NONBLOCK;
}

// mirror.c
void note_recalled_locked(struct mirror *mirror, int fd);
// Takes the position from whichever descriptor has it, and counts the file's delegations.
int recall_file_locked(struct mirror *mirror, const struct file *file);
void drop_window_locked(struct mirror *mirror, struct delegation *delegation);
// If the stub has closed the descriptor, this empties the slot.
void end_delegation_locked(struct mirror *mirror, struct delegation *delegation);

// streams.c
void streams_start_locked(struct mirror *mirror);
// Does nothing to another kind of file. True if the mirror must be settled before the file is used.
bool stream_recall_locked(struct mirror *mirror, int fd);
bool streams_are_settled(const struct mirror *mirror);
// With settle_lock.
void streams_settle(struct mirror *mirror);
