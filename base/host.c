#include "base/host.h"

#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

#define THREAD_STACK (512UL << 10)
#define ONE_BORROWER (INT64_C(1) << 48) // in a count of references, above the holders

void hostfd_close(hostfd *fd)
{
	if (fd->raw >= 0)
		close(hostfd_move(fd).raw);
}

void hostfd_close_others(unsigned first, const hostfd *kept, size_t count)
{
	for (unsigned from = first, next = 0; next != UINT32_MAX; from = next + 1) {
		next = UINT32_MAX;
		for (size_t i = 0; i < count; i++)
			if (kept[i].raw > 0 && (unsigned)kept[i].raw >= from)
				next = MIN(next, (unsigned)kept[i].raw);
		if (next > from)
			close_range(from, next - 1, 0);
	}
}

struct host_file *host_file_new(struct account *account, hostfd fd)
{
	struct host_file *file = NEW(account, struct host_file);
	if (!file) {
		hostfd_close(&fd);
		return NULL;
	}
	ref_init(&file->ref);
	file->fd = fd;
	return file;
}

static void host_file_free(struct host_file *file)
{
	if (file->before_free)
		file->before_free(file);
	// The refund comes first, since the last close of a removed file can take long.
	OWNED_FD fd = hostfd_move(&file->fd);
	mem_free(file);
}

void host_file_put(struct host_file *file)
{
	if (ref_put(&file->ref))
		host_file_free(file);
}

struct host_file *host_file_borrow(struct host_file *file)
{
	file->ref.count += ONE_BORROWER;
	return file;
}

void host_file_give_back(struct host_file *file)
{
	if (atomic_fetch_sub(&file->ref.count, ONE_BORROWER) == ONE_BORROWER)
		host_file_free(file);
}

bool host_file_has_several_holders(const struct host_file *file)
{
	return file->ref.count % ONE_BORROWER > 1;
}

long host_memfd(const char *name, size_t size, hostfd *out)
{
	OWNED_FD fd = { (int)TRY(HOST(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING))) };
	if (size)
		TRY(HOST(ftruncate(fd.raw, (off_t)size)));
	*out = hostfd_move(&fd);
	return 0;
}

static _Thread_local bool caller_is_pinned;

long host_thread_start(void *(*run)(void *), void *argument)
{
	if (caller_is_pinned) // the new thread would be too
		host_unpin(0);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	pthread_t thread;
	int error = pthread_create(&thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	return -error;
}

cpu_set_t host_cpus;
static cpu_set_t unpinned;

// The host remembers the mask that we ask for. So if only a cpuset limits us, we ask for every
// CPU, because that cpuset may grow and a stub may be in a different one.
void host_cpus_read(void)
{
	cpu_set_t within_cpuset = { 0 };
	sched_getaffinity(0, sizeof host_cpus, &host_cpus);
	memset(&unpinned, 0xff, sizeof unpinned);
	host_unpin(0);
	sched_getaffinity(0, sizeof within_cpuset, &within_cpuset);
	if (CPU_EQUAL(&within_cpuset, &host_cpus))
		return;
	unpinned = host_cpus;
	host_unpin(0);
}

void host_cpus_change(const cpu_set_t *cpus)
{
	host_cpus = unpinned = *cpus;
}

bool host_pin(pid_t thread, unsigned cpu)
{
	cpu_set_t only = { 0 };
	CPU_SET(cpu, &only);
	caller_is_pinned |= !thread;
	return CPU_ISSET(cpu, &host_cpus) && sched_setaffinity(thread, sizeof only, &only) == 0;
}

bool host_keep_off(unsigned cpu)
{
	cpu_set_t others = unpinned;
	CPU_CLR(cpu, &others);
	return sched_setaffinity(0, sizeof others, &others) == 0;
}

void host_unpin(pid_t thread)
{
	caller_is_pinned &= thread != 0;
	sched_setaffinity(thread, sizeof unpinned, &unpinned);
}

void host_random(void *buffer, size_t len)
{
	for (size_t done = 0; done < len;) {
		long got = HOST(getrandom((char *)buffer + done, len - done, 0));
		CHECK(got > 0 || got == -EINTR);
		done += got > 0 ? (size_t)got : 0;
	}
}

long host_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline, bool shared)
{
	struct timespec until = timespec_of(MAX(deadline, (int64_t)0));
	return HOST(syscall(SYS_futex, word, FUTEX_WAIT_BITSET | (shared ? 0 : FUTEX_PRIVATE_FLAG),
			    expected, deadline == NEVER ? NULL : &until, NULL,
			    FUTEX_BITSET_MATCH_ANY));
}

void host_futex_wake(_Atomic uint32_t *word, bool shared)
{
	syscall(SYS_futex, word, shared ? FUTEX_WAKE : FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}
