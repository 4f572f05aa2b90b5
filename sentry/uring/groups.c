// Provided buffers. A group is a list that requests add to, or a ring in the guest's memory.
#include "sentry/uring/request.h"

enum { GROUP_BUFFERS_MAX = UINT16_MAX + 1, RING_TAIL_AT = offsetof(struct io_uring_buf, resv) };

struct buffer_group *group_find(struct ring *ring, uint16_t id)
{
	return ITEM_OF(tree_find(&ring->groups, id), struct buffer_group, node);
}

struct buffer_group *group_new(struct ring *ring, uint16_t id)
{
	struct buffer_group *group = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *group);
	if (group)
		tree_insert(&ring->groups, &group->node, id);
	return group;
}

// Gives how many there were.
static uint32_t drop_buffers(struct buffer_group *group, uint32_t most)
{
	uint32_t left = most;
	LIST_FOR_EACH(run, &group->runs, struct buffer_run, node) {
		uint32_t count = MIN(left, run->count);
		left -= count;
		run->first.address += (uint64_t)count * run->first.len;
		run->first.id += count;
		if ((run->count -= count))
			break;
		list_remove(&group->runs, &run->node);
		mem_free(run);
	}
	group->count -= most - left;
	return most - left;
}

void group_free(struct ring *ring, struct buffer_group *group)
{
	drop_buffers(group, UINT32_MAX);
	tree_remove(&ring->groups, &group->node);
	pid_putp(&group->owner);
	mem_free(group);
}

static gaddr head_of(const struct buffer_group *group)
{
	return gaddr_add(group->ring,
			 (group->head & (group->entries - 1)) * sizeof(struct io_uring_buf));
}

long group_peek(struct task *t, struct buffer_group *group, struct provided *out)
{
	if (group && group->count) {
		*out = LIST_FIRST_ITEM(&group->runs, struct buffer_run, node)->first;
		return 0;
	}
	if (!group || !group->entries)
		return -ENOBUFS;
	if (group->owner != t->process->pid)
		return -EFAULT;
	if (group->head == group->tail)
		TRY(copy_in(t, &group->tail, gaddr_add(group->ring, RING_TAIL_AT),
			    sizeof group->tail));
	if (group->head == group->tail)
		return -ENOBUFS;
	struct io_uring_buf entry;
	TRY(copy_in(t, &entry, head_of(group), sizeof entry));
	*out = (struct provided){ entry.addr, entry.len, entry.bid };
	return 0;
}

uint32_t group_consume(struct task *t, struct buffer_group *group, struct provided buffer,
		       uint32_t used)
{
	uint32_t flags = IORING_CQE_F_BUFFER | (uint32_t)buffer.id << IORING_CQE_BUFFER_SHIFT;
	if (group->is_incremental) {
		struct io_uring_buf rest = { buffer.address + used,
					     buffer.len - MIN(used, buffer.len) };
		if (copy_out(t, head_of(group), &rest, offsetof(struct io_uring_buf, bid)) == 0 &&
		    rest.len)
			return flags | ABI_CQE_F_BUF_MORE;
	}
	group->head++;
	drop_buffers(group, 1);
	return flags;
}

long group_provide(struct ring *ring, uint16_t id, struct provided first, uint32_t count)
{
	struct buffer_group *group = group_find(ring, id) ?: group_new(ring, id);
	if (!group)
		return -ENOMEM;
	if (group->entries || !count)
		return -EINVAL;
	if (count > GROUP_BUFFERS_MAX - group->count)
		return -EOVERFLOW;
	struct buffer_run *run = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *run);
	if (!run)
		return -ENOMEM;
	*run = (struct buffer_run){ .first = first, .count = count };
	list_append(&group->runs, &run->node);
	group->count += count;
	return 0;
}

long group_remove(struct ring *ring, uint16_t id, uint32_t count)
{
	struct buffer_group *group = group_find(ring, id);
	if (!group)
		return -ENOENT;
	return group->entries ? -EINVAL : (long)drop_buffers(group, count);
}

static long tell_status(struct task *t, struct ring *ring, gaddr argument)
{
	uint32_t status[10]; // the group, its head, and reserved words
	TRY(copy_in(t, status, argument, sizeof status));
	for (size_t i = 2; i < ARRAY_SIZE(status); i++)
		if (status[i])
			return -EINVAL;
	const struct buffer_group *group = group_find(ring, (uint16_t)status[0]);
	if (!group || !group->entries)
		return group ? -EINVAL : -ENOENT;
	status[1] = group->head;
	return copy_out(t, argument, status, sizeof status);
}

long group_register(struct task *t, struct ring *ring, unsigned opcode, gaddr argument)
{
	if (opcode == ABI_REGISTER_PBUF_STATUS)
		return tell_status(t, ring, argument);
	struct {
		gaddr address;
		uint32_t entries;
		uint16_t id, flags;
		uint64_t reserved[3];
	} asked;
	TRY(copy_in(t, &asked, argument, sizeof asked));
	bool adds = opcode == IORING_REGISTER_PBUF_RING;
	if (asked.reserved[0] || asked.reserved[1] || asked.reserved[2] ||
	    asked.flags & ~(adds ? ABI_PBUF_RING_INC : 0))
		return -EINVAL;
	struct buffer_group *group = group_find(ring, asked.id);
	if (!adds && (!group || !group->entries))
		return group ? -EINVAL : -ENOENT;
	if (!adds) {
		group_free(ring, group);
		return 0;
	}
	if (__builtin_popcount(asked.entries) != 1 || asked.entries > UINT16_MAX)
		return -EINVAL;
	if (group && (group->entries || group->count))
		return -EEXIST;
	if (asked.address.raw % ABI_PAGE)
		return -EINVAL;
	if (!range_is_writable(t->mm, asked.address.raw,
			       asked.entries * sizeof(struct io_uring_buf)))
		return -EFAULT;
	if (!(group = group ?: group_new(ring, asked.id)))
		return -ENOMEM;
	group->ring = asked.address;
	group->owner = pid_get(t->process->pid);
	group->entries = asked.entries;
	group->head = group->tail = 0;
	group->is_incremental = asked.flags & ABI_PBUF_RING_INC;
	return 0;
}
