// A ring's file and its two queues.
#include "sentry/uring/ring.h"

#include <unistd.h>

#include "base/text.h"
#include "fs/host/shared_memory.h"
#include "sentry/poll/eventfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uring/request.h"
#include "sentry/uring/uring.h"

#define SETUP_KNOWN (((IORING_SETUP_DEFER_TASKRUN << 1) - 1) | ABI_SETUP_NO_SQARRAY)
#define SETUP_TASKRUN (IORING_SETUP_COOP_TASKRUN | IORING_SETUP_DEFER_TASKRUN)
#define FEATURES ((ABI_FEAT_MIN_TIMEOUT << 1) - 1)

_Thread_local const struct ring *ring_being_announced;

static size_t cqe_size(const struct ring *ring)
{
	return sizeof(struct io_uring_cqe) << !!(ring->flags & IORING_SETUP_CQE32);
}

static size_t sqe_size(const struct ring *ring)
{
	return sizeof(struct io_uring_sqe) << !!(ring->flags & IORING_SETUP_SQE128);
}

static size_t array_offset(const struct ring *ring)
{
	return sizeof(struct queues) + ALIGN_UP(ring->cq_entries * cqe_size(ring), 64);
}

static size_t sqes_offset(const struct ring *ring)
{
	return ALIGN_UP(array_offset(ring) + ring->sq_entries * sizeof(uint32_t), ABI_PAGE);
}

size_t ring_size(const struct ring *ring)
{
	return ALIGN_UP(sqes_offset(ring) + ring->sq_entries * sqe_size(ring), ABI_PAGE);
}

bool ring_take_entry(struct ring *ring, struct io_uring_sqe *out)
{
	const char *memory = (const char *)ring->queues;
	uint32_t index = ring->sq_head++ & (ring->sq_entries - 1);
	if (!(ring->flags & ABI_SETUP_NO_SQARRAY))
		index = READ_ONCE(((const uint32_t *)(memory + array_offset(ring)))[index]);
	if (index >= ring->sq_entries) {
		ring->queues->dropped++;
		return false;
	}
	memcpy(out, memory + sqes_offset(ring) + index * sqe_size(ring), sizeof *out);
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

static uint32_t count_completions_locked(const struct ring *ring)
{
	return MIN(ring->cq_tail - ring->queues->cq_head, ring->cq_entries);
}

uint32_t ring_count_completions(struct ring *ring)
{
	GUARD(&ring->lock);
	return count_completions_locked(ring);
}

static bool enqueue_locked(struct ring *ring, const struct overflow *event)
{
	if (count_completions_locked(ring) == ring->cq_entries)
		return false;
	struct io_uring_cqe cqe = { event->user_data, event->result, event->flags };
	char *slot = (char *)(ring->queues + 1) +
		     (ring->cq_tail++ & (ring->cq_entries - 1)) * cqe_size(ring);
	memcpy(slot, &cqe, sizeof cqe);
	memset(slot + sizeof cqe, 0, cqe_size(ring) - sizeof cqe);
	atomic_store_explicit(&ring->queues->cq_tail, ring->cq_tail, memory_order_release);
	return ring->has_news = true;
}

static void overflow_locked(struct ring *ring, const struct overflow *event)
{
	struct overflow *kept = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *kept);
	ring->has_news = true;
	if (!kept) {
		ring->queues->overflow++;
		ring->has_dropped = true;
		return;
	}
	*kept = *event;
	list_append(&ring->overflows, &kept->node);
	ring->queues->sq_flags |= IORING_SQ_CQ_OVERFLOW;
}

bool ring_post_locked(struct ring *ring, uint64_t user_data, long result, uint32_t flags,
		      bool may_overflow)
{
	struct overflow event = { { 0 }, user_data, (int32_t)result, flags };
	if (ring->is_closed)
		return false;
	if (list_is_empty(&ring->overflows) && enqueue_locked(ring, &event))
		return true;
	if (may_overflow)
		overflow_locked(ring, &event);
	return may_overflow;
}

bool ring_post(struct ring *ring, uint64_t user_data, long result, uint32_t flags,
	       bool may_overflow)
{
	GUARD(&ring->lock);
	if (!ring_post_locked(ring, user_data, result, flags, may_overflow))
		return false;
	ring_count_locked(ring);
	return true;
}

void ring_count_locked(struct ring *ring)
{
	ring->completions++;
	for (struct tree_node *due; (due = tree_at_most(&ring->counting, ring->completions));) {
		due = tree_at_least(&ring->counting, 0);
		request_decide_locked(container_of(due, struct request, counting_node), 0);
	}
}

long ring_flush_overflows(struct ring *ring)
{
	GUARD(&ring->lock);
	LIST_FOR_EACH(event, &ring->overflows, struct overflow, node) {
		if (!enqueue_locked(ring, event))
			break;
		list_remove(&ring->overflows, &event->node);
		mem_free(event);
		if (list_is_empty(&ring->overflows))
			ring->queues->sq_flags &= ~IORING_SQ_CQ_OVERFLOW;
	}
	if (!ring->has_dropped || count_completions_locked(ring))
		return 0;
	ring->has_dropped = false;
	return -EBADR;
}

void ring_announce(struct ring *ring, bool is_submitting)
{
	GUARD(&ring->lock);
	if (!ring->has_news)
		return;
	ring->has_news = false;
	ring_being_announced = ring;
	waitq_wake(&ring->changed, POLLIN | POLLRDNORM);
	if (ring->eventfd && !(is_submitting && ring->eventfd_is_async) &&
	    !(ring->queues->cq_flags & IORING_CQ_EVENTFD_DISABLED))
		eventfd_signal(ring->eventfd);
	ring_being_announced = NULL;
}

long ring_take_turn(struct ring *ring, struct ring **out)
{
	if (atomic_exchange(&ring->turn_is_taken, true)) {
		WAITING_EXCLUSIVELY_IF(true, &ring->turn_ended, POLLIN);
		while (atomic_exchange(&ring->turn_is_taken, true))
			TRY(wait_killable(NEVER));
	}
	*out = ring_get(ring);
	return 0;
}

void ring_end_turn(struct ring **turn)
{
	OWNED(ring) ring = MOVE(*turn);
	if (!ring)
		return;
	ring->turn_is_taken = false;
	waitq_wake(&ring->turn_ended, POLLIN);
	ring_announce(ring, false);
}

void ring_put(struct ring *ring)
{
	if (!ref_put(&ring->ref))
		return;
	ring->is_closed = true;
	IGNORE(table_unregister(ring, &ring->files));
	IGNORE(table_unregister(ring, &ring->buffers));
	TREE_FOR_EACH(group, &ring->groups, struct buffer_group, node)
		group_free(ring, group);
	LIST_FOR_EACH(event, &ring->overflows, struct overflow, node)
		mem_free(event);
	TREE_FOR_EACH(personality, &ring->personalities, struct personality, node)
		personality_free(ring, personality);
	file_putp(&ring->eventfd);
	cred_putp(&ring->sq_cred);
	pid_putp(&ring->creator);
	if (ring->single_issuer)
		pid_put(ring->single_issuer);
	host_file_putp(&ring->memory);
	mem_free(ring);
}

long ring_extend(struct ring *ring, uint64_t size)
{
	if (size > ring->memory_size) {
		TRY(ftruncate(ring->memory->fd.raw, (off_t)size) < 0 ? -ENOMEM : 0);
		ring->memory_size = size;
	}
	return 0;
}

static long round_entries(uint32_t count, uint32_t most, uint32_t flags)
{
	if (!count || (count > most && !(flags & IORING_SETUP_CLAMP)))
		return -EINVAL;
	uint32_t rounded = 1;
	while (rounded < MIN(count, most))
		rounded *= 2;
	return rounded;
}

static long check_params(struct io_uring_params *params)
{
	uint32_t flags = params->flags;
	if (flags & ~SETUP_KNOWN ||
	    (flags & IORING_SETUP_SQPOLL ? flags & SETUP_TASKRUN : flags & IORING_SETUP_SQ_AFF) ||
	    (flags & IORING_SETUP_TASKRUN_FLAG && !(flags & SETUP_TASKRUN)) ||
	    (flags & IORING_SETUP_DEFER_TASKRUN && !(flags & IORING_SETUP_SINGLE_ISSUER)))
		return -EINVAL;
	params->sq_entries =
		(uint32_t)TRY(round_entries(params->sq_entries, SQ_ENTRIES_MAX, flags));
	params->cq_entries =
		flags & IORING_SETUP_CQSIZE
			? (uint32_t)TRY(round_entries(params->cq_entries, CQ_ENTRIES_MAX, flags))
			: 2 * params->sq_entries;
	return params->cq_entries < params->sq_entries ? -EINVAL : 0;
}

static long map_queues(struct ring *ring)
{
	void *memory;
	TRY(shared_ring_new(ring->account, "io_uring", ring_size(ring), &ring->memory, &memory));
	ring->queues = memory;
	ring->memory_size = ring_size(ring);
	*ring->queues = (struct queues){
		.sq_mask = ring->sq_entries - 1,
		.cq_mask = ring->cq_entries - 1,
		.sq_entries = ring->sq_entries,
		.cq_entries = ring->cq_entries,
		.sq_flags = ring->flags & IORING_SETUP_SQPOLL ? IORING_SQ_NEED_WAKEUP : 0,
	};
	return 0;
}

static void describe(const struct ring *ring, struct io_uring_params *params)
{
#define AT(field) offsetof(struct queues, field)
	uint32_t array = ring->flags & ABI_SETUP_NO_SQARRAY ? 0 : (uint32_t)array_offset(ring);
	params->sq_off =
		(struct io_sqring_offsets){ AT(sq_head),  AT(sq_tail), AT(sq_mask), AT(sq_entries),
					    AT(sq_flags), AT(dropped), array };
	params->cq_off =
		(struct io_cqring_offsets){ AT(cq_head),    AT(cq_tail),  AT(cq_mask),
					    AT(cq_entries), AT(overflow), sizeof(struct queues),
					    AT(cq_flags) };
	params->features = FEATURES;
}

long ring_new(struct account *account, struct io_uring_params *params, struct ring **out)
{
	TRY(check_params(params));
	OWNED(ring) ring = NEW(account, struct ring);
	if (!ring)
		return -ENOMEM;
	*ring = (struct ring){ .account = account,
			       .flags = params->flags,
			       .sq_entries = params->sq_entries,
			       .cq_entries = params->cq_entries,
			       .is_disabled = params->flags & IORING_SETUP_R_DISABLED,
			       .clock = CLOCK_MONOTONIC };
	ref_init(&ring->ref);
	mutex_init(&ring->lock, RANK_IPC);
	waitq_init(&ring->changed);
	waitq_init(&ring->turn_ended);
	TRY(map_queues(ring));
	describe(ring, params);
	*out = MOVE(ring);
	return 0;
}

static uint32_t ring_poll(struct file *file)
{
	struct ring *ring = file->private;
	const struct queues *queues = ring->queues;
	GUARD(&ring->lock);
	bool has_events = count_completions_locked(ring) || !list_is_empty(&ring->overflows) ||
			  ring->has_deferred;
	return (has_events ? POLLIN | POLLRDNORM : 0) |
	       (queues->sq_tail - queues->sq_head != ring->sq_entries ? POLLOUT | POLLWRNORM : 0);
}

static struct waitq *ring_waitq(struct file *file)
{
	ring_of(file)->is_watched = true;
	return &ring_of(file)->changed;
}

static long ring_map(struct file *file, bool may_write, struct host_file **out)
{
	*out = host_file_get(ring_of(file)->memory);
	return 0;
}

static long locate_group(struct ring *ring, uint16_t id, uint64_t len)
{
	RING_TURN(turn);
	TRY(ring_take_turn(ring, &turn));
	const struct buffer_group *group = group_find(ring, id);
	return group && group->is_mapped && len <= group_size(group) ? (long)group_offset(group)
								     : -EINVAL;
}

static long ring_locate(struct file *file, uint64_t offset, uint64_t len)
{
	struct ring *ring = file->private;
	if (offset >= ABI_OFF_PBUF_RING && offset < GROUPS_AT)
		return locate_group(ring, (offset - ABI_OFF_PBUF_RING) >> ABI_OFF_PBUF_SHIFT, len);
	// Any other offset stands for itself, as a snapshot has it.
	uint64_t start = offset == IORING_OFF_SQES	? sqes_offset(ring)
			 : offset == IORING_OFF_CQ_RING ? 0
							: offset;
	uint64_t end = start < GROUPS_AT ? ring_size(ring) : ring->memory_size;
	return start <= end && len <= end - start ? (long)start : -EINVAL;
}

static void ring_show(struct file *file, struct text *out)
{
	struct ring *ring = file->private;
	const struct queues *queues = ring->queues;
	GUARD(&ring->lock);
	text_printf(out, "SqMask:\t%#x\nSqHead:\t%u\nSqTail:\t%u\n", ring->sq_entries - 1,
		    queues->sq_head, queues->sq_tail);
	text_printf(out, "CqMask:\t%#x\nCqHead:\t%u\nCqTail:\t%u\n", ring->cq_entries - 1,
		    queues->cq_head, ring->cq_tail);
	text_printf(out, "UserFiles:\t%u\nUserBufs:\t%u\n", ring->files.count, ring->buffers.count);
}

// Each issuer cancels its own requests, and the last of those frees the ring.
static void ring_release(struct file *file)
{
	OWNED(ring) ring = file->private;
	GUARD(&ring->lock);
	ring->is_closed = true;
	LIST_FOR_EACH(r, &ring->waiting, struct request, ring_node)
		request_wake(r);
	LIST_FOR_EACH(r, &ring->held, struct request, ring_node)
		request_wake(r);
}

const struct file_ops ring_file_ops = {
	.poll = ring_poll,
	.waitq = ring_waitq,
	.map = ring_map,
	.locate = ring_locate,
	.show_fdinfo = ring_show,
	.release = ring_release,
	.saved_as = &uring_kind,
	.holds_files = true,
};

struct ring *ring_of(const struct file *file)
{
	return file->ops == &ring_file_ops ? file->private : NULL;
}

// There are no threads to share or to place, but the arguments must still be right.
static long check_threads(struct task *t, const struct io_uring_params *params)
{
	if (params->flags & IORING_SETUP_ATTACH_WQ) {
		OWNED(file) other = fd_get(t->fds, (int)params->wq_fd);
		if (!other || !ring_of(other))
			return other ? -EINVAL : -ENXIO;
	}
	bool has_cpu = params->sq_thread_cpu < (unsigned)CPU_COUNT(&host_cpus);
	return params->flags & IORING_SETUP_SQ_AFF && !has_cpu ? -EINVAL : 0;
}

long sys_io_uring_setup(struct task *t, unsigned entries, gaddr params_at)
{
	struct io_uring_params params;
	TRY(copy_in(t, &params, params_at, sizeof params));
	if (params.resv[0] || params.resv[1] || params.resv[2])
		return -EINVAL;
	params.sq_entries = entries;
	OWNED(ring) ring = NULL;
	TRY(ring_new(t->account, &params, &ring));
	TRY(check_threads(t, &params));
	ring->workers_max[0] = MIN(ring->sq_entries, 4U * (unsigned)CPU_COUNT(&host_cpus));
	ring->workers_max[1] = (uint32_t)MIN(task_limit(t, RLIMIT_NPROC), (uint64_t)INT32_MAX);
	TRY(copy_out(t, params_at, &params, sizeof params));
	ring->creator = pid_get(t->process->pid);
	ring->sq_cred = ring->flags & IORING_SETUP_SQPOLL ? cred_get(t->cred) : NULL;
	if (ring->flags & IORING_SETUP_SINGLE_ISSUER && !ring->is_disabled)
		ring->single_issuer = pid_get(t->pid);
	struct anonymous_file spec = { .account = t->account,
				       .cred = t->cred,
				       .ops = &ring_file_ops,
				       .private = ring,
				       .flags = O_RDWR,
				       .name = "anon_inode:[io_uring]" };
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&spec, &file));
	ring = NULL;				// the file has it
	file->inode->attr.uid = t->cred->fsuid; // unlike an event file's, which is root's
	file->inode->attr.gid = t->cred->fsgid;
	return fd_install(t, file, true);
}
