// Copies into the slot what a syscall is about to read, which saves the Sentry a host call for
// each.

#include <sys/socket.h>

#include "platform/stub/stub.h"

enum { STRING_MAX = 4096 };

struct load {
	struct slot *slot;
	void *hopper; // NULL if there is none, or it is taken
	size_t used;
	int count;
};

// Gives the copy, or NULL if it does not ride.
static const void *ride(struct load *load, const void *from, size_t count, size_t size, bool string)
{
	void *to = load->slot->data + load->used;
	size_t room = RIDE_BYTES_MAX - load->used;
	if (!from || load->count == RIDES_MAX || count > room || count * size > room)
		return NULL;
	long len = string ? guarded_string(to, from, MIN(room, (size_t)STRING_MAX))
			  : guarded_copy(to, from, count * size) ?: (long)(count * size);
	if (len <= 0)
		return NULL;
	load->slot->rides[load->count++] = (struct ride){ (uint64_t)from, load->used, len };
	load->used = ALIGN_UP(load->used + (size_t)len, sizeof(uint64_t));
	return to;
}

static void ride_in_hopper(struct load *load, const void *from, size_t len)
{
	len = MIN(len, (size_t)STUB_HOPPER_SIZE - 1);
	if (load->hopper && load->count < RIDES_MAX && guarded_copy(load->hopper, from, len) == 0)
		load->slot->rides[load->count++] = (struct ride){ (uint64_t)from, 0, len };
	load->hopper = NULL;
}

static void ride_iovecs(struct load *load, const void *from, size_t count, bool with_buffers)
{
	const struct iovec *iovecs = ride(load, from, count, sizeof *iovecs, false);
	for (size_t i = 0; iovecs && with_buffers && i < MIN(count, (size_t)RIDES_MAX); i++)
		ride(load, iovecs[i].iov_base, iovecs[i].iov_len, 1, false);
}

static void follow_rule(struct load *load, struct ride_rule rule, const uint64_t *arguments)
{
	const void *from = (const void *)arguments[rule.argument];
	size_t next = arguments[rule.argument + 1];
	if (rule.kind == RIDE_GATHER) {
		ride_iovecs(load, from, next, true);
		return;
	}
	if (rule.kind == RIDE_ARRAY && rule.size == 1 && next > RIDE_BYTES_MAX) {
		ride_in_hopper(load, from, next);
		return;
	}
	const struct msghdr *copy = ride(load, from, rule.kind == RIDE_ARRAY ? next : 1, rule.size,
					 rule.kind == RIDE_STRING);
	if (copy && (rule.kind == RIDE_EMPTY_MESSAGE || rule.kind == RIDE_FULL_MESSAGE))
		ride_iovecs(load, copy->msg_iov, copy->msg_iovlen, rule.kind == RIDE_FULL_MESSAGE);
}

void stub_load_rides(struct stub_thread *t)
{
	const struct regs *r = &t->regs;
	if (r->orig_rax >= RIDE_SYSCALLS)
		return;
	const struct ride_rule *rules = stub_header.rides.of[r->orig_rax];
	const uint64_t arguments[] = { r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9, 0 };
	struct load load = { .slot = t->slot };
	if (t->slot->answers.has_hopper)
		load.hopper = (void *)(STUB_IMAGE - STUB_SLOTS_SIZE + hopper_offset(index_of(t)));
	for (int i = 0; i < RIDE_RULES_MAX && rules[i].kind != RIDE_NOTHING; i++)
		follow_rule(&load, rules[i], arguments);
}
