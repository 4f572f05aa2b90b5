#include "fs/vfs/dcache_lock.h"

#include "base/clock.h"
#include "base/cpu.h"
#include "base/host.h"
#include "base/lock_order.h"

enum { COUNTERS = 32, CACHE_LINE = 64, SPINS = 256 };

struct dcache_readers {
	_Alignas(CACHE_LINE) _Atomic uint32_t count;
};

struct mutex dcache_lock = MUTEX_INIT(RANK_DCACHE);
static struct dcache_readers counters[COUNTERS];
static struct {
	_Alignas(CACHE_LINE) _Atomic enum { NO_WRITER, WRITER_AWAKE, WRITER_ASLEEP } state;
} writer;

static void leave(struct dcache_readers *readers)
{
	if (--readers->count == 0 && unlikely(writer.state == WRITER_ASLEEP))
		host_futex_wake(&readers->count, false);
}

struct dcache_readers *dcache_read_begin(void)
{
	static _Atomic unsigned threads;
	static _Thread_local struct dcache_readers *own;
	if (unlikely(!own))
		own = &counters[threads++ % COUNTERS];
	own->count++;
	if (likely(writer.state == NO_WRITER)) {
		lock_order_enter(&dcache_lock);
		return own;
	}
	leave(own);
	mutex_lock(&dcache_lock);
	return NULL;
}

void dcache_read_end(struct dcache_readers **readers)
{
	if (likely(*readers)) {
		leave(*readers);
		lock_order_leave(&dcache_lock);
	} else {
		mutex_unlock(&dcache_lock);
	}
}

static void await_readers(struct dcache_readers *readers)
{
	for (int i = 0; i < SPINS && readers->count; i++)
		cpu_relax();
	if (!readers->count)
		return;
	writer.state = WRITER_ASLEEP;
	for (uint32_t count; (count = readers->count);)
		host_futex_wait(&readers->count, count, NEVER, false);
	writer.state = WRITER_AWAKE;
}

bool dcache_write_begin(void)
{
	mutex_lock(&dcache_lock);
	writer.state = WRITER_AWAKE;
	for (size_t i = 0; i < COUNTERS; i++)
		if (unlikely(counters[i].count))
			await_readers(&counters[i]);
	return true;
}

void dcache_write_end(const bool *unused)
{
	atomic_store_explicit(&writer.state, NO_WRITER, memory_order_release);
	mutex_unlock(&dcache_lock);
}
