// Host descriptors, and host calls in our error convention.
#pragma once

#include <sched.h>

#include "base/account.h"
#include "base/ref.h"

typedef struct {
	int raw;
} hostfd;

#define HOSTFD_NONE ((hostfd){ -1 })

// Yields a libc call's result, or the negative errno if it gave -1.
#define HOST(call)                                  \
	({                                          \
		long host_ = (long)(call);          \
		host_ == -1 ? -(long)errno : host_; \
	})

// Closes *fd if it is open, and sets it to HOSTFD_NONE.
void hostfd_close(hostfd *fd);
#define OWNED_FD CLEANUP(hostfd_close) hostfd

static inline hostfd hostfd_move(hostfd *fd)
{
	hostfd was = *fd;
	*fd = HOSTFD_NONE;
	return was;
}

// Closes every descriptor from `first` up but those in `kept`, where 0 and -1 stand for none.
void hostfd_close_others(unsigned first, const hostfd *kept, size_t count);

// A descriptor with several holders, such as an inode and the mappings of it.
struct host_file {
	struct ref ref;
	hostfd fd;
	void (*before_free)(struct host_file *file); // optional
	bool is_reopened; // its owner can open it again, so a mapping need not keep it
};

// Takes fd, and closes it on failure.
struct host_file *host_file_new(struct account *account, hostfd fd);
DECLARE_REF(host_file)
// A borrower keeps the descriptor open, but is not counted as a holder.
struct host_file *host_file_borrow(struct host_file *file);
void host_file_give_back(struct host_file *file);
bool host_file_has_several_holders(const struct host_file *file);

// An anonymous host file of the given size.
MUST_USE long host_memfd(const char *name, size_t size, hostfd *out);

// Runs `run` on a new detached thread.
MUST_USE long host_thread_start(void *(*run)(void *), void *argument);

// The CPUs that this process may use, as host_cpus_read found them before its filter.
extern cpu_set_t host_cpus;
void host_cpus_read(void);
// Moves no thread: it only says where they go from now on.
void host_cpus_change(const cpu_set_t *cpus);
// Each limits a thread, 0 for the caller, until host_unpin. False if no CPU of ours would be left.
bool host_pin(pid_t thread, unsigned cpu);
bool host_keep_off(unsigned cpu);
void host_unpin(pid_t thread);

void host_random(void *buffer, size_t len);

// Sleeps while *word is `expected`, until the monotonic deadline. `shared` is for memory that
// another process maps. Gives 0, -EAGAIN, -EINTR or -ETIMEDOUT.
long host_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline, bool shared);
void host_futex_wake(_Atomic uint32_t *word, bool shared);
