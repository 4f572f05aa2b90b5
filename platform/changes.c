// Turns changes to the memory map into orders.
//
// A file reaches the stub through the listener, which costs two context switches. So the stub
// keeps the last one until that is unmapped: a loader maps each library several times in a row.

#include <string.h>
#include <sys/mman.h>

#include "platform/stub/mappings.h"
#include "platform/thread.h"

struct batch {
	struct guest_thread *thread;
	struct order orders[ORDERS_AT_ONCE];
	struct host_file *grants[ORDERS_AT_ONCE];
	size_t count;
	bool has_grants;
};

static bool stacks_need_advice;

// MAP_STACK keeps huge pages away only since Linux 6.7. A host that has none refuses the advice.
void changes_init(void)
{
	stacks_need_advice = host_is_older_than("6.7") && madvise(NULL, 0, MADV_NOHUGEPAGE) == 0;
}

static void hold(struct space *space, struct host_file *file)
{
	host_file_putp(&space->held);
	space->held = file ? host_file_get(file) : NULL;
}

static void batch_offer_files(struct batch *batch, bool is_offered)
{
	if (!batch->has_grants)
		return;
	GUARD(&stubs_lock);
	memcpy(batch->thread->grants, batch->grants, sizeof batch->grants);
	listener_expect_locked(batch->thread, is_offered);
}

static void batch_end(struct batch *batch, bool failed)
{
	memset(batch->grants, 0, sizeof batch->grants);
	batch_offer_files(batch, false);
	batch->count = batch->has_grants = 0;
	if (failed)
		hold(batch->thread->space, NULL);
}

static long batch_run(struct batch *batch)
{
	batch_offer_files(batch, true);
	long result = platform->order(batch->thread, batch->orders, batch->count);
	batch_end(batch, result < 0);
	return MIN(result, 0L);
}

static void batch_add(struct batch *batch, struct order order)
{
	batch->orders[batch->count++] = order;
}

static void add_map(struct batch *batch, const struct change *c)
{
	struct space *space = batch->thread->space;
	if (c->file && c->file != space->held) {
		batch->grants[batch->count] = c->file;
		batch->has_grants = true;
		batch_add(batch, (struct order){ SYS_getpid, { NOTIFY_GRANT, batch->count } });
		hold(space, c->file);
	}
	int flags = c->flags | MAP_FIXED | (c->file ? 0 : MAP_ANONYMOUS);
	batch_add(batch, (struct order){ SYS_mmap,
					 { c->address, c->len, host_prot(c->prot), flags,
					   c->file ? STUB_FD_FILE : -1, c->offset } });
	if (stacks_need_advice && flags & MAP_STACK && !c->file)
		batch_add(batch,
			  (struct order){ SYS_madvise, { c->address, c->len, MADV_NOHUGEPAGE } });
}

static void add_change(struct batch *batch, const struct change *c)
{
	switch (c->kind) {
	case CHANGE_MAP:
		add_map(batch, c);
		break;
	case CHANGE_UNMAP:
		batch_add(batch, (struct order){ SYS_munmap, { c->address, c->len } });
		break;
	case CHANGE_PROTECT:
		batch_add(batch, (struct order){ SYS_mprotect,
						 { c->address, c->len, host_prot(c->prot) } });
		break;
	case CHANGE_MOVE:
		batch_add(batch, (struct order){ SYS_mremap,
						 { c->address, c->len, c->new_len, c->flags,
						   c->new_address } });
		break;
	case CHANGE_ADVISE:
		batch_add(batch, (struct order){ SYS_madvise, { c->address, c->len, c->flags } });
		break;
	case CHANGE_EXCHANGE:
		batch_add(batch, (struct order){ ORDER_EXCHANGE,
						 { c->address, c->len, c->expected, c->desired } });
		break;
	}
	if (c->closes_file) {
		batch_add(batch, (struct order){ SYS_close, { STUB_FD_FILE } });
		hold(batch->thread->space, NULL);
	}
}

const struct host_file *guest_thread_held(struct guest_thread *thread)
{
	return thread->space->held;
}

long guest_thread_change(struct guest_thread *thread, const struct change *changes, size_t count)
{
	size_t orders_each = 2 + stacks_need_advice; // a mapping, and a grant or a close
	struct batch batch = { .thread = thread };
	for (size_t i = 0; i < count; i++) {
		if (batch.count + orders_each > ORDERS_AT_ONCE)
			TRY(batch_run(&batch));
		add_change(&batch, &changes[i]);
	}
	return batch.count ? batch_run(&batch) : 0;
}

struct event guest_thread_run_after(struct guest_thread *thread, const struct change *change,
				    struct regs *regs)
{
	struct batch batch = { .thread = thread };
	add_change(&batch, change);
	batch_offer_files(&batch, true);
	struct event event = platform->run(thread, batch.orders, batch.count, regs);
	batch_end(&batch, event.kind == EVENT_REFUSAL);
	return event;
}
