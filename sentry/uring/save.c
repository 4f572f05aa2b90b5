// Rings in a snapshot. A request is saved as its entry and what it has staged, which its operation
// trusts no more than a guest's. After a load it is woken, and so joins its queues again.
#include "sentry/task/save.h"
#include "fs/host/io.h"
#include "fs/vfs/snapshot.h"
#include "sentry/poll/eventfd.h"
#include "sentry/uring/request.h"
#include "sentry/uring/uring.h"

enum { STAGED_MAX = 128 << 10 };

// Each of these three gives a load a reference.
static long code_optional_file(struct snapshot *s, struct file **place)
{
	struct file *file = *place;
	if (!TRY(snapshot_flag(s, file)))
		return 0;
	TRY(snapshot_file(s, &file));
	if (s->loading)
		*place = file_get(file);
	return SNAP_CHECK(s, !(file->flags & O_PATH));
}

static long code_optional_pid(struct snapshot *s, struct pid **place)
{
	struct pid *pid = *place;
	TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
	if (s->loading && pid)
		*place = pid_get(pid);
	return 0;
}

static long code_optional_cred(struct snapshot *s, struct cred **place)
{
	struct cred *cred = *place;
	TRY(snapshot_optional(s, &cred_kind, &cred, NULL));
	if (s->loading && cred)
		*place = cred_get(cred);
	return 0;
}

static long code_personalities(struct snapshot *s, struct ring *ring)
{
	struct tree_node *node = tree_at_least(&ring->personalities, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		uint16_t id = node ? (uint16_t)node->key : 0;
		struct cred *cred = node ? personality_find(ring, id)->cred : NULL;
		TRY(SNAP(s, id) ?: snapshot_object(s, &cred_kind, &cred, NULL));
		if (s->loading)
			TRY(SNAP_CHECK(s, id && !personality_find(ring, id))
				    ?: personality_add(ring, id, cred));
	}
	return SNAP(s, ring->last_personality);
}

static long code_resource(struct snapshot *s, void **object, void *ring)
{
	struct resource *resource = *object = *object ?: resource_new(ring);
	if (!resource)
		return -ENOMEM;
	TRY(SNAP(s, resource->tag, resource->buffer.address, resource->buffer.len));
	TRY(code_optional_pid(s, &resource->owner) ?: code_optional_file(s, &resource->file));
	return SNAP_CHECK(s, !resource->file || !resource->file->ops->holds_files);
}

static void put_resource(void *resource)
{
	resource_put(resource);
}

static long code_slot(struct snapshot *s, struct ring *ring, struct resource **slot, bool is_file)
{
	static const struct snapshot_kind kind = { "io_uring resource", .code = code_resource,
						   .put = put_resource };
	struct resource *resource = *slot;
	TRY(snapshot_optional(s, &kind, &resource, ring));
	if (!s->loading || !resource)
		return 0;
	*slot = resource_get(resource);
	return SNAP_CHECK(s, resource->ring == ring && is_file == (resource->file != NULL) &&
				     is_file == !resource->owner);
}

static long code_table(struct snapshot *s, struct ring *ring, struct table *table)
{
	uint32_t count = table->count;
	TRY(SNAP(s, count));
	if (s->loading && count)
		TRY(SNAP_CHECK(
			s, !table_register(NULL, ring, table, count, gaddr_of(0), gaddr_of(0))));
	for (uint32_t i = 0; i < count; i++)
		TRY(code_slot(s, ring, &table->slots[i], table == &ring->files));
	return 0;
}

static long code_runs(struct snapshot *s, struct ring *ring, struct buffer_group *group)
{
	struct list_node *node = s->loading ? NULL : group->runs.first;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct buffer_run run = { 0 };
		if (node)
			run = *container_of(node, struct buffer_run, node);
		TRY(SNAP(s, run.first.address, run.first.len, run.first.id, run.count));
		if (s->loading)
			TRY(group_provide(ring, (uint16_t)group->node.key, run.first, run.count));
	}
	return 0;
}

static long code_mapped_entries(struct snapshot *s, struct ring *ring, struct buffer_group *group)
{
	TRY(s->loading ? group_map(ring, group, group->entries) : 0);
	for (size_t done = 0; done < group_size(group); done += ABI_PAGE) {
		char page[ABI_PAGE];
		struct iobuf buf = iobuf_of(page, sizeof page);
		off_t at = (off_t)(group_offset(group) + done);
		TRY(s->loading ? 0 : host_read(ring->memory->fd, &buf, at, 0));
		TRY(snapshot_bytes(s, page, sizeof page));
		TRY(s->loading ? host_write(ring->memory->fd, &buf, at, 0) : 0);
	}
	return 0;
}

static long code_groups(struct snapshot *s, struct ring *ring)
{
	struct tree_node *node = tree_at_least(&ring->groups, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		uint16_t id = node ? (uint16_t)node->key : 0;
		TRY(SNAP(s, id) ?: SNAP_CHECK(s, node || !group_find(ring, id)));
		struct buffer_group *group = node ? group_find(ring, id) : group_new(ring, id);
		if (!group)
			return -ENOMEM;
		TRY(SNAP(s, group->ring.raw, group->entries, group->head, group->is_incremental));
		group->tail = group->head;
		TRY(code_optional_pid(s, &group->owner) ?: code_runs(s, ring, group));
		bool is_mapped = group->is_mapped;
		TRY(s->version >= 3 ? SNAP(s, is_mapped, group->least_left) : 0);
		TRY(SNAP_CHECK(s,
			       is_mapped + !!group->owner == __builtin_popcount(group->entries) &&
				       !(is_mapped && group->owner) &&
				       group->entries <= GROUP_ENTRIES_MAX));
		TRY(is_mapped ? code_mapped_entries(s, ring, group) : 0);
	}
	return 0;
}

static long code_overflows(struct snapshot *s, struct ring *ring)
{
	struct list_node *node = s->loading ? NULL : ring->overflows.first;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct overflow *event = node ? container_of(node, struct overflow, node)
					      : NEW(s->account, struct overflow);
		if (!event)
			return -ENOMEM;
		if (s->loading)
			list_append(&ring->overflows, &event->node);
		TRY(SNAP(s, event->user_data, event->result, event->flags));
	}
	return 0;
}

static long code_staged(struct snapshot *s, struct request *r)
{
	const void *bytes = r->staged;
	TRY(snapshot_span(s, &bytes, &r->staged_len, STAGED_MAX));
	TRY(SNAP_CHECK(s, r->staged_len >= SCRATCH_SIZE));
	return !s->loading || (r->staged = mem_dup(s->account, bytes, r->staged_len)) ? 0 : -ENOMEM;
}

static long code_request(struct snapshot *s, struct request *r, bool is_first)
{
	struct ring *ring = r->ring;
	uint64_t count = r->counting_node.height ? r->counting_node.key - ring->completions : 0;
	TRY(snapshot_bytes(s, &r->sqe, sizeof r->sqe) ?: code_staged(s, r));
	TRY(SNAP(s, r->flags, r->drains, r->has_waited, r->is_held, r->is_decided, r->verdict,
		 r->is_orphan, r->is_broken_off));
	TRY(SNAP(s, r->done, r->total, r->buffer.address, r->buffer.len, r->buffer.id, r->time,
		 r->deadline, count));
	for (int i = 0; i < 2; i++)
		TRY(code_optional_file(s, &r->files[i])
			    ?: code_slot(s, ring, &r->resources[i], !i));
	if (s->version >= 3)
		TRY(SNAP(s, r->pieces, r->is_last_shot) ?: code_optional_cred(s, &r->cred));
	// One that was refused is never issued.
	TRY(SNAP_CHECK(s, (r->is_decided || operation_of(r->sqe.opcode)) && r->time >= 0 &&
				  r->deadline >= 0 && (r->done | r->total) <= INT32_MAX &&
				  count <= UINT32_MAX &&
				  (is_first || (!r->has_waited && !r->is_held)) &&
				  (!count || (r->has_waited && !r->is_held && r->deadline))));
	if (s->loading && count)
		tree_insert(&ring->counting, &r->counting_node, ring->completions + count);
	return 0;
}

static long code_chain(struct snapshot *s, struct ring *ring, struct request *first)
{
	struct pid *pid = first ? first->issuer->task->pid : NULL;
	TRY(snapshot_object(s, &pid_kind, &pid, NULL));
	TRY(SNAP_CHECK(s, pid->task && pid->task->thread));
	struct issuer *issuer = first ? first->issuer : issuer_of(pid->task);
	if (ring->flags & IORING_SETUP_DEFER_TASKRUN) {
		// One lock covers what the ring defers: its issuer's, or else a single heir's.
		const struct request *other = LIST_FIRST_ITEM(
			list_is_empty(&ring->waiting) ? &ring->held : &ring->waiting,
			struct request, ring_node);
		const struct pid *own = ring->single_issuer;
		TRY(SNAP_CHECK(s, own && (first || pid == own || !own->task || own->task->exited) &&
					  (!other || other->issuer == issuer)));
	}
	struct request **link = &first;
	do {
		if (!issuer || !(*link = *link ?: request_new(ring, issuer)))
			return -ENOMEM;
		TRY(code_request(s, *link, link == &first));
		link = &(*link)->next;
	} while (TRY(snapshot_flag(s, *link)));
	if (s->loading)
		request_restore(first);
	return 0;
}

static long code_chains(struct snapshot *s, struct ring *ring, const struct list *list)
{
	struct list_node *node = s->loading ? NULL : list->first;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL)
		TRY(code_chain(s, ring, ITEM_OF(node, struct request, ring_node)));
	return 0;
}

static long code_ring(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct ring *ring = s->loading ? NULL : file->private;
	struct io_uring_params params = { 0 };
	if (ring)
		params =
			(struct io_uring_params){ ring->sq_entries, ring->cq_entries, ring->flags };
	TRY(SNAP(s, params.sq_entries, params.cq_entries, params.flags));
	if (s->loading) {
		TRY(SNAP_CHECK(s, !inode_type(file->inode))
			    ?: ring_new(s->account, &params, &ring));
		file->private = ring;
		file->ops = &ring_file_ops;
	}
	struct restrictions *allowed = &ring->restrictions;
	TRY(SNAP(s, ring->is_disabled, ring->clock, ring->sq_head, ring->cq_tail, ring->has_skipped,
		 ring->has_dropped, ring->is_draining, ring->workers_max[0], ring->workers_max[1]));
	TRY(SNAP(s, allowed->is_set, allowed->register_ops, allowed->sqe_ops,
		 allowed->allowed_flags, allowed->required_flags));
	TRY(SNAP_CHECK(s, ring->clock == CLOCK_MONOTONIC || ring->clock == CLOCK_BOOTTIME));
	uint64_t size = ring->memory_size;
	TRY(s->version >= 3 ? SNAP(s, size) : 0);
	TRY(SNAP_CHECK(s, size <= GROUPS_END) ?: ring_extend(ring, size));
	return snapshot_bytes(s, ring->queues, ring_size(ring)) ?: code_overflows(s, ring);
}

// What refers to tasks and to other files.
static long finish_ring(struct snapshot *s, void *file)
{
	struct ring *ring = ring_of(file);
	struct pid *issuer = ring->single_issuer;
	TRY(code_optional_pid(s, &issuer));
	ring->single_issuer = issuer;
	TRY(code_optional_file(s, &ring->eventfd) ?: SNAP(s, ring->eventfd_is_async));
	if (ring->eventfd)
		ring->is_watched = true;
	TRY(code_table(s, ring, &ring->files) ?: code_table(s, ring, &ring->buffers));
	TRY(SNAP(s, ring->pick_from, ring->pick_to, ring->pick_next));
	TRY(SNAP_CHECK(s, ring->pick_from <= ring->pick_to && ring->pick_to <= ring->files.count &&
				  (!ring->eventfd || file_is_eventfd(ring->eventfd)) &&
				  (issuer || ring->is_disabled ||
				   !(ring->flags & IORING_SETUP_SINGLE_ISSUER))));
	if (s->version >= 3)
		TRY(code_optional_pid(s, &ring->creator) ?: code_optional_cred(s, &ring->sq_cred) ?: code_personalities(s, ring));
	TRY(code_groups(s, ring));
	return code_chains(s, ring, &ring->waiting) ?: code_chains(s, ring, &ring->held);
}

const struct snapshot_kind uring_kind = { "io_uring", &file_kind, code_ring, finish_ring };

long uring_task_snapshot(struct snapshot *s, struct task *t)
{
	if (s->version < 2 || !TRY(snapshot_flag(s, t->issuer)))
		return 0;
	struct issuer *issuer = issuer_of(t);
	for (int i = 0; i < REGISTERED_RINGS; i++) {
		TRY(issuer ? code_optional_file(s, &issuer->rings[i]) : -ENOMEM);
		TRY(SNAP_CHECK(s, !issuer->rings[i] || ring_of(issuer->rings[i])));
	}
	return 0;
}
