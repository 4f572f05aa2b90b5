// Copies into the slot what a syscall is about to read, which saves the Sentry a host call for
// each.

#include <fcntl.h>
#include <sys/socket.h>

#include "platform/stub/stub.h"

enum { STRING_MAX = 4096 };

struct load {
	struct slot *slot;
	void *bounce; // NULL if there is none, or it is taken
	size_t used;
	int count;
};

// Gives the copy, or NULL if it does not fit or cannot be read.
static const void *prefetch(struct load *load, const void *from, size_t count, size_t size,
			    bool string)
{
	void *to = load->slot->data + load->used;
	size_t room = PREFETCH_BYTES_MAX - load->used;
	if (!from || load->count == PREFETCHES_MAX || count > room || count * size > room)
		return NULL;
	long len = string ? guarded_string(to, from, MIN(room, (size_t)STRING_MAX))
			  : guarded_copy(to, from, count * size) ?: (long)(count * size);
	if (len <= 0)
		return NULL;
	load->slot->prefetches[load->count++] =
		(struct prefetch){ (uint64_t)from, load->used, len };
	load->used = ALIGN_UP(load->used + (size_t)len, sizeof(uint64_t));
	return to;
}

static void prefetch_to_bounce(struct load *load, const void *from, size_t len)
{
	len = MIN(len, (size_t)STUB_BOUNCE_SIZE - 1);
	if (load->bounce && load->count < PREFETCHES_MAX &&
	    guarded_copy(load->bounce, from, len) == 0)
		load->slot->prefetches[load->count++] = (struct prefetch){ (uint64_t)from, 0, len };
	load->bounce = NULL;
}

static void prefetch_iovecs(struct load *load, const void *from, size_t count, bool with_buffers)
{
	const struct iovec *iovecs = prefetch(load, from, count, sizeof *iovecs, false);
	for (size_t i = 0; iovecs && with_buffers && i < MIN(count, (size_t)PREFETCHES_MAX); i++)
		prefetch(load, iovecs[i].iov_base, iovecs[i].iov_len, 1, false);
}

static void follow_rule(struct load *load, struct prefetch_rule rule, const uint64_t *arguments)
{
	const void *from = (const void *)arguments[rule.argument];
	size_t next = arguments[rule.argument + 1];
	if (rule.kind == PREFETCH_GATHER) {
		prefetch_iovecs(load, from, next, true);
		return;
	}
	if (rule.kind == PREFETCH_ARRAY && rule.size == 1 && next > PREFETCH_BYTES_MAX) {
		prefetch_to_bounce(load, from, next);
		return;
	}
	const struct msghdr *copy = prefetch(load, from, rule.kind == PREFETCH_ARRAY ? next : 1,
					     rule.size, rule.kind == PREFETCH_STRING);
	if (copy && (rule.kind == PREFETCH_EMPTY_MESSAGE || rule.kind == PREFETCH_FULL_MESSAGE))
		prefetch_iovecs(load, copy->msg_iov, copy->msg_iovlen,
				rule.kind == PREFETCH_FULL_MESSAGE);
}

static bool takes_flock(int command)
{
	return (command >= F_GETLK && command <= F_SETLKW) ||
	       (command >= F_OFD_GETLK && command <= F_OFD_SETLKW);
}

void stub_prefetch(struct stub_thread *t)
{
	const struct regs *r = &t->regs;
	if (r->orig_rax >= PREFETCH_SYSCALLS)
		return;
	const struct prefetch_rule *rules = stub_header.prefetches.of[r->orig_rax];
	const uint64_t arguments[] = { r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9, 0 };
	struct load load = { .slot = t->slot };
	if (t->slot->answers.has_bounce)
		load.bounce = (void *)(STUB_IMAGE - STUB_SLOTS_SIZE + bounce_offset(index_of(t)));
	for (int i = 0; i < PREFETCH_RULES_MAX && rules[i].kind != PREFETCH_NOTHING; i++)
		follow_rule(&load, rules[i], arguments);
	if (r->orig_rax == SYS_fcntl && takes_flock((int)arguments[1]))
		prefetch(&load, (const void *)arguments[2], 1, sizeof(struct flock), false);
}
