// Descriptor tables.
//
// The position of a file that one descriptor alone leads to is delegated to the task's stub, which
// then answers lseek. Whatever reaches the file through the table takes the position back first.
//
// Locking: `lock` covers the slots. Closing may release a file, so hold no lock around fd_close,
//          fdtable_close_on_exec or fdtable_put.
#pragma once

#include "fs/vfs/file.h"

struct guest_thread;

enum { FDS_MAX = 1 << 20 }; // fs.nr_open

struct fdtable {
	struct ref ref;
	struct account *account;
	struct mutex lock; // RANK_FDTABLE; covers the rest
	int capacity;
	int lowest_free;		 // no slot below it is free
	uint64_t delegated, to_delegate; // a bit for each of the first descriptors
	unsigned closable;	  // 0, or one more than the descriptor that the stub may close
	struct answers *delegate; // if anything is delegated
	struct fd_slot {
		struct file *file; // holds a reference, or NULL
		bool close_on_exec, reserved;
	} * slots;
};
struct fdtable *fdtable_new(struct account *account);
struct fdtable *fdtable_copy(struct account *account, struct fdtable *table);
// The last reference closes every descriptor.
DECLARE_REF(fdtable)
void fdtable_close_on_exec(struct fdtable *table);
// At the end of a syscall, for the descriptors that it used.
void fdtable_delegate_positions(struct fdtable *table, struct guest_thread *thread);
// Before a task that uses the table gives up its stub.
void fdtable_recall_positions(struct fdtable *table);
// For delegation.h. In between, the descriptor counts as closed once the delegate says so. The
// second gives the table's reference to the file, if it was.
void fdtable_delegate_close(struct fdtable *table, int fd, struct answers *delegate);
struct file *fdtable_recall_close(struct fdtable *table, bool closed);

// NULL if it is not open, or is O_PATH.
struct file *fd_get(struct fdtable *table, int fd);
// O_PATH too. `close_on_exec` may be NULL.
struct file *fd_get_any(struct fdtable *table, int fd, bool *close_on_exec);
// The lowest open descriptor from `fd` up, or -1.
int fd_next(struct fdtable *table, int fd);
// Borrowed, or NULL. Its position may be with the stub.
const struct file *fd_peek_locked(const struct fdtable *table, long fd);

// Borrows the file, closes what was there, and gives the descriptor.
MUST_USE long fd_install_at(struct fdtable *table, int fd, struct file *file, bool close_on_exec);
long fd_close(struct fdtable *table, int fd);
void fdtable_close_range(struct fdtable *table, int first, int last);

// In two steps, for a call that must not fail once it has begun: fdtable_reserve, and then
// fd_commit, whose `file` is borrowed, or NULL to give the number back.
MUST_USE long fdtable_reserve(struct fdtable *table, int lowest, uint64_t limit);
void fd_commit(struct fdtable *table, int fd, struct file *file, bool close_on_exec);

// Each gives -EBADF if it is not open.
MUST_USE long fd_set_close_on_exec(struct fdtable *table, int fd, bool close_on_exec);
