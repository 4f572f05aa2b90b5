// Descriptor tables.
//
// A table may have a mirror (mirror.h), through which a stub opens, uses and closes descriptors.
// The functions here catch up with it, so their callers need not know.
//
// Locking: `lock` covers the slots. Closing may release a file, so hold no lock around fd_close,
//          fdtable_close_on_exec or fdtable_put. A lookup may adopt one, so hold none later than
//          RANK_FILE_POS, unless the function says otherwise.
#pragma once

#include "sentry/fd/mirror.h"

enum { FDS_MAX = 1 << 20 }; // fs.nr_open

struct fdtable {
	struct ref ref;
	struct account *account;
	struct mutex lock; // RANK_FDTABLE; covers the rest
	int capacity;
	int lowest_free;	       // no slot below it is free
	struct mirror *_Atomic mirror; // NULL until a stub first uses the table
	struct fd_slot {
		struct file *file; // holds a reference, or NULL
		bool close_on_exec, reserved;
		// These four are the mirror's.
		bool is_being_adopted, is_recalled;
		bool is_lent;	    // a stream, whose word has FD_MAY_MOVE
		uint8_t delegation; // 0, or one more than its index in the mirror
	} * slots;
};
struct fdtable *fdtable_new(struct account *account);
struct fdtable *fdtable_copy(struct account *account, struct fdtable *table);
// The last reference closes every descriptor.
DECLARE_REF(fdtable)
void fdtable_close_on_exec(struct fdtable *table);

// io_uring calls a syscall's handler on files that may have no descriptor. Meanwhile, and for that
// thread alone, FD_FIXED and the number after it name them.
enum { FD_FIXED = INT32_MAX - 1 };
extern _Thread_local struct fixed_files {
	struct file **files; // two, or NULL
	bool catches;	     // a new descriptor is FD_FIXED too, and its file is left in `caught`
	struct file *caught;
} fixed_files;

// NULL if it is not open, or is O_PATH.
struct file *fd_get(struct fdtable *table, int fd);
// O_PATH too. `close_on_exec` may be NULL.
struct file *fd_get_any(struct fdtable *table, int fd, bool *close_on_exec);
// The same under any lock before RANK_FDTABLE, but it misses what a stub has opened since
// task_quiesce.
struct file *fd_get_held(struct fdtable *table, int fd, bool *close_on_exec);
// The lowest open descriptor from `fd` up, or -1. Under any lock before RANK_FDTABLE.
int fd_next(struct fdtable *table, int fd);
// Borrowed, or NULL. Its position may be with the stub. It misses what fd_get_held misses.
const struct file *fd_peek_locked(struct fdtable *table, long fd);
// Whether a stub has opened it, for reading, and the Sentry has yet to adopt it.
bool fd_is_stubs_locked(struct fdtable *table, long fd);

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
