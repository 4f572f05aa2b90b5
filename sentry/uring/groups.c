// Provided buffers. A group is a list that requests add to, or a ring that the guest fills.
#include <fcntl.h>

#include "fs/host/io.h"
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

uint64_t group_offset(const struct buffer_group *group)
{
	return GROUPS_AT + group->node.key * GROUP_SIZE_MAX;
}

size_t group_size(const struct buffer_group *group)
{
	return ALIGN_UP(group->entries * sizeof(struct io_uring_buf), ABI_PAGE);
}

static void wipe(struct ring *ring, const struct buffer_group *group)
{
	fallocate(ring->memory->fd.raw, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE,
		  (off_t)group_offset(group), GROUP_SIZE_MAX);
}

long group_map(struct ring *ring, struct buffer_group *group, uint32_t entries)
{
	TRY(ring_extend(ring, group_offset(group) + GROUP_SIZE_MAX));
	TRY(account_charge(ring->account,
			   group_size(&(struct buffer_group){ .entries = entries })));
	group->entries = entries;
	group->is_mapped = true;
	wipe(ring, group); // an earlier group's mapping may have outlasted it
	return 0;
}

void group_free(struct ring *ring, struct buffer_group *group)
{
	if (group->is_mapped) {
		wipe(ring, group);
		account_refund(ring->account, group_size(group));
	}
	drop_buffers(group, UINT32_MAX);
	tree_remove(&ring->groups, &group->node);
	pid_putp(&group->owner);
	mem_free(group);
}

static long copy_entries(struct task *t, struct ring *ring, const struct buffer_group *group,
			 size_t offset, void *local, size_t len, bool writes)
{
	gaddr at = gaddr_add(group->ring, offset);
	if (!group->is_mapped && group->owner != t->process->pid)
		return -EFAULT;
	if (!group->is_mapped)
		return writes ? copy_out(t, at, local, len) : copy_in(t, local, at, len);
	struct iobuf buf = iobuf_of(local, len);
	TRY((writes ? host_write : host_read)(ring->memory->fd, &buf,
					      (off_t)(group_offset(group) + offset), 0));
	return buf.left ? -EFAULT : 0;
}

static size_t head_offset(const struct buffer_group *group, uint32_t ahead)
{
	return ((group->head + ahead) & (group->entries - 1)) * sizeof(struct io_uring_buf);
}

uint32_t group_count(const struct buffer_group *group)
{
	return group->count ?: MIN((uint32_t)(uint16_t)(group->tail - group->head), group->entries);
}

long group_peek(struct task *t, struct ring *ring, struct buffer_group *group, struct provided *out,
		uint32_t most)
{
	if (group && group->count) {
		*out = LIST_FIRST_ITEM(&group->runs, struct buffer_run, node)->first;
		return 1;
	}
	if (!group || !group->entries)
		return -ENOBUFS;
	if (group_count(group) < most)
		TRY(copy_entries(t, ring, group, RING_TAIL_AT, &group->tail, sizeof group->tail,
				 false));
	UNZEROED struct io_uring_buf entries[BUNDLE_MAX];
	size_t count = MIN(group_count(group), most), size = sizeof *entries;
	for (size_t done = 0, piece; done < count; done += piece) {
		size_t offset = head_offset(group, (uint32_t)done);
		piece = MIN(count - done, group->entries - offset / size);
		TRY(copy_entries(t, ring, group, offset, entries + done, piece * size, false));
	}
	for (size_t i = 0; i < count; i++)
		out[i] = (struct provided){ entries[i].addr, entries[i].len, entries[i].bid };
	return count ? (long)count : -ENOBUFS;
}

uint32_t group_consume(struct task *t, struct ring *ring, struct buffer_group *group,
		       struct provided buffer, uint32_t used)
{
	uint32_t flags = IORING_CQE_F_BUFFER | (uint32_t)buffer.id << IORING_CQE_BUFFER_SHIFT;
	if (group->is_incremental) {
		struct io_uring_buf rest = { buffer.address + used,
					     buffer.len - MIN(used, buffer.len) };
		if (!rest.len || (rest.len < group->least_left && used))
			rest = (struct io_uring_buf){ buffer.address };
		if (copy_entries(t, ring, group, head_offset(group, 0), &rest,
				 offsetof(struct io_uring_buf, bid), true) == 0 &&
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
		uint32_t least_left, padding;
		uint64_t reserved[2];
	} asked;
	TRY(copy_in(t, &asked, argument, sizeof asked));
	bool adds = opcode == IORING_REGISTER_PBUF_RING;
	bool is_mapped = asked.flags & ABI_PBUF_RING_MMAP;
	if (asked.padding || asked.reserved[0] || asked.reserved[1] ||
	    asked.flags & ~(adds ? ABI_PBUF_RING_MMAP | ABI_PBUF_RING_INC : 0) ||
	    (asked.least_left && !(asked.flags & ABI_PBUF_RING_INC)))
		return -EINVAL;
	struct buffer_group *group = group_find(ring, asked.id);
	if (!adds && (!group || !group->entries))
		return group ? -EINVAL : -ENOENT;
	if (!adds) {
		group_free(ring, group);
		return 0;
	}
	if (__builtin_popcount(asked.entries) != 1 || asked.entries > GROUP_ENTRIES_MAX)
		return -EINVAL;
	if (group && (group->entries || group->count))
		return -EEXIST;
	if (!is_mapped && asked.address.raw % ABI_PAGE)
		return -EINVAL;
	if (!is_mapped && !range_is_writable(t->mm, asked.address.raw,
					     asked.entries * sizeof(struct io_uring_buf)))
		return -EFAULT;
	if (!(group = group ?: group_new(ring, asked.id)))
		return -ENOMEM;
	TRY(is_mapped ? group_map(ring, group, asked.entries) : 0);
	group->ring = asked.address;
	group->owner = is_mapped ? NULL : pid_get(t->process->pid);
	group->least_left = asked.least_left;
	group->entries = asked.entries;
	group->head = group->tail = 0;
	group->is_incremental = asked.flags & ABI_PBUF_RING_INC;
	return 0;
}
