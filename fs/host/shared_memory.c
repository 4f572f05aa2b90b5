#include "fs/host/shared_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/list.h"
#include "base/mutex.h"
#include "fs/host/io.h"

enum { LOOKS_PER_LIMIT = 64 };

struct shared_memory {
	struct host_file file;
	struct account *account;
	_Atomic size_t charged;
	struct list_node node;
	void *ring; // our own mapping of it, or NULL
};

static struct mutex all_lock = MUTEX_INIT(RANK_LEAF);
static struct list all;
static _Atomic int ring_count;
static size_t descriptors_max = SIZE_MAX;

void shared_memory_allow_descriptors(size_t count)
{
	descriptors_max = count;
}

bool shared_memory_may_keep(hostfd fd)
{
	return (size_t)fd.raw < descriptors_max;
}

static void forget(struct host_file *file)
{
	struct shared_memory *memory = container_of(file, struct shared_memory, file);
	if (memory->ring) {
		munmap(memory->ring, memory->charged);
		account_refund(memory->account, memory->charged);
		ring_count--;
	}
	GUARD(&all_lock);
	list_remove(&all, &memory->node);
}

long shared_memory_new(struct account *account, const char *name, size_t size,
		       struct host_file **out)
{
	SCRATCH struct shared_memory *memory = NEW(account, struct shared_memory);
	if (!memory)
		return -ENOMEM;
	OWNED_FD fd = HOSTFD_NONE;
	long result = host_memfd(name, size, &fd);
	if (result == -EMFILE || (result == 0 && !shared_memory_may_keep(fd)))
		return -ENFILE;
	TRY(result);
	memory->file.fd = hostfd_move(&fd);
	ref_init(&memory->file.ref);
	memory->file.before_free = forget;
	memory->account = account;
	GUARD(&all_lock);
	list_append(&all, &memory->node);
	*out = &MOVE(memory)->file;
	return 0;
}

long shared_ring_new(struct account *account, const char *name, size_t size, struct host_file **out,
		     void **memory)
{
	OWNED(host_file) file = NULL;
	if (ring_count >= SHARED_RINGS_MAX || shared_memory_new(account, name, size, &file) < 0)
		return -ENOMEM;
	TRY(account_charge(account, size));
	void *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd.raw, 0);
	if (ring == MAP_FAILED) {
		account_refund(account, size);
		return -ENOMEM;
	}
	ring_count++;
	shared_memory_set_charged(file, size);
	*memory = container_of(file, struct shared_memory, file)->ring = ring;
	*out = MOVE(file);
	return 0;
}

void shared_memory_set_charged(struct host_file *file, size_t bytes)
{
	container_of(file, struct shared_memory, file)->charged = bytes;
}

static size_t count_uncharged(const struct account *account)
{
	size_t bytes = 0;
	GUARD(&all_lock);
	LIST_FOR_EACH(memory, &all, struct shared_memory, node) {
		struct stat status;
		if (memory->account != account || host_status(memory->file.fd, &status) < 0)
			continue;
		size_t held = (size_t)status.st_blocks * S_BLKSIZE, charged = memory->charged;
		bytes += held - MIN(held, charged);
	}
	return bytes;
}

bool shared_memory_leaves_room(struct account *account, size_t bytes)
{
	size_t limit = READ_ONCE(account->limit);
	if (atomic_fetch_add(&account->grown_unchecked, bytes) + bytes < limit / LOOKS_PER_LIMIT)
		return true;
	size_t uncharged = count_uncharged(account);
	// If the account alone has no room, the write is cut short there.
	size_t taken = MIN(bytes, account_room(account, USE_FILE_DATA));
	bool fits = !uncharged || account->used + uncharged + taken <= limit;
	account->grown_unchecked = fits ? 0 : limit;
	return fits;
}
