// perf_event_open, and what can be done with its descriptor.
#include <string.h>
#include <sys/ioctl.h>

#include "fs/vfs/file.h"
#include "sentry/machine.h"
#include "sentry/perf/internal.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/usage.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/copy.h"

#define SAMPLE_FIELDS                                                                   \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |  \
	 PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |           \
	 PERF_SAMPLE_STACK_USER | PERF_SAMPLE_DATA_SRC)
#define READ_FIELDS                                                                         \
	(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID | \
	 PERF_FORMAT_GROUP | PERF_FORMAT_LOST)

// Of one task. This bounds a group, and what one sample writes under tasks_lock.
enum { EVENTS_PER_CPU_MAX = 64 };

uint64_t perf_last_id;

// NULL if it is not one.
static struct perf_event *event_of(const struct file *file)
{
	return file && file->ops == &perf_event_ops ? file->private : NULL;
}

static void put_if(struct text *out, bool is_wanted, uint64_t word)
{
	if (is_wanted)
		text_append(out, &word, sizeof word);
}

static void event_describe(struct perf_event *event, struct text *out)
{
	uint64_t format = event->attr.read_format, members = 0;
	bool of_group = format & PERF_FORMAT_GROUP;
	GUARD(&tasks_lock);
	event_update_locked(event);
	GROUP_FOR_EACH(member, event)
		members++;
	const struct perf_event *timed = of_group ? event->leader : event;
	put_if(out, true, of_group ? members : event->count);
	put_if(out, format & PERF_FORMAT_TOTAL_TIME_ENABLED, timed->time_enabled);
	put_if(out, format & PERF_FORMAT_TOTAL_TIME_RUNNING, timed->time_running);
	GROUP_FOR_EACH(member, event) {
		if (!of_group && member != event)
			continue;
		put_if(out, of_group, member->count);
		put_if(out, format & PERF_FORMAT_ID, member->id);
		put_if(out, format & PERF_FORMAT_LOST, member->lost);
	}
}

static long event_read(struct file *file, struct iobuf *buf)
{
	TRY(event_refresh(file->private, file->account));
	TEXT(values, file->account);
	event_describe(file->private, &values);
	if (values.failed || buf->left < values.len)
		return values.failed ? -ENOMEM : -ENOSPC;
	return ioctl_put(buf, values.data, values.len) ?: (long)values.len;
}

static uint32_t event_poll(struct file *file)
{
	const struct perf_event *event = file->private;
	GUARD(&tasks_lock);
	if (!event->ring || list_is_empty(&event->counters))
		return POLLHUP;
	return perf_ring_is_readable_locked(event->ring) ? POLLIN : 0;
}

static struct waitq *event_waitq(struct file *file)
{
	return &event_of(file)->readable;
}

static struct waitq *event_sigio_waitq(struct file *file)
{
	return &event_of(file)->overflowed;
}

static long event_locate(struct file *file, uint64_t offset, uint64_t len)
{
	return offset ? -EINVAL : perf_ring_provide(file->private, file->account, len);
}

static long event_map(struct file *file, bool may_write, struct host_file **out)
{
	GUARD(&tasks_lock);
	const struct perf_ring *ring = event_of(file)->ring;
	if (!ring)
		return -EINVAL;
	*out = host_file_get(ring->file);
	return 0;
}

// `other` is NULL to end it. A ring that takes several tasks' records is for one CPU.
static long event_redirect(struct perf_event *event, const struct perf_event *other)
{
	if (other && (other == event || other->cpu != event->cpu ||
		      (event->cpu < 0 && other->target != event->target)))
		return -EINVAL;
	struct perf_ring *unused;
	{
		GUARD(&tasks_lock);
		if (other && !other->ring)
			return -EINVAL;
		unused = perf_ring_exchange_locked(event, other ? other->ring : NULL);
	}
	perf_ring_free(unused);
	return 0;
}

static long event_redirect_to(struct perf_event *event, int fd)
{
	OWNED(file) other = fd_get(task_current()->fds, fd);
	return fd == -1 || event_of(other) ? event_redirect(event, event_of(other)) : -EBADF;
}

static long period_check(const struct perf_event_attr *attr, uint64_t period)
{
	return period > (attr->freq ? PERF_SAMPLE_RATE_MAX : (uint64_t)INT64_MAX) ? -EINVAL : 0;
}

static long event_set_period(struct perf_event *event, struct iobuf *memory)
{
	uint64_t period;
	TRY(ioctl_get(memory, &period, sizeof period));
	GUARD(&tasks_lock);
	if (!period || !event->attr.sample_period)
		return -EINVAL;
	TRY(period_check(&event->attr, period));
	event_update_locked(event);
	event->attr.sample_period = period;
	COUNTERS_OF_EVENT(counter, event) {
		counter->unsampled = 0;
		context_arm_locked(counter->context);
	}
	return 0;
}

static long event_control_locked(struct perf_event *event, unsigned request, uint64_t value)
{
	if (request == PERF_EVENT_IOC_PAUSE_OUTPUT) {
		if (!event->ring)
			return -EINVAL;
		event->ring->is_paused = value;
	} else if (request == PERF_EVENT_IOC_REFRESH) {
		if (event->attr.inherit || !event->attr.sample_period)
			return -EINVAL;
		event->overflows_left += (uint32_t)value;
		event_switch_locked(event, true);
	} else if (request == PERF_EVENT_IOC_RESET) {
		event_update_locked(event);
		event->count = 0;
	} else {
		event_switch_locked(event, request == PERF_EVENT_IOC_ENABLE);
	}
	return 0;
}

static long event_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct perf_event *event = file->private;
	switch (request) {
	case PERF_EVENT_IOC_ID:
		return ioctl_put(memory, &event->id, sizeof event->id);
	case PERF_EVENT_IOC_SET_OUTPUT:
		return event_redirect_to(event, (int)value);
	case PERF_EVENT_IOC_PERIOD:
		return event_set_period(event, memory);
	case PERF_EVENT_IOC_SET_FILTER:
		return -EINVAL;
	case PERF_EVENT_IOC_ENABLE:
	case PERF_EVENT_IOC_DISABLE:
	case PERF_EVENT_IOC_RESET:
	case PERF_EVENT_IOC_REFRESH:
	case PERF_EVENT_IOC_PAUSE_OUTPUT:
		break;
	default:
		return -ENOTTY;
	}
	TRY(event_refresh(event, file->account));
	GUARD(&tasks_lock);
	if (request == PERF_EVENT_IOC_REFRESH || request == PERF_EVENT_IOC_PAUSE_OUTPUT ||
	    !(value & PERF_IOC_FLAG_GROUP))
		return event_control_locked(event, request, value);
	GROUP_FOR_EACH(member, event)
		TRY(event_control_locked(member, request, value));
	return 0;
}

// A group is in the order in which its members were opened.
void event_join_locked(struct perf_event *event, struct perf_event *leader)
{
	if (event->leader)
		list_remove(&event->leader->group, &event->group_node);
	event->leader = leader;
	struct list_node *next = NULL;
	for (struct list_node *at = leader->group.last;
	     at && ITEM_OF(at, struct perf_event, group_node)->id > event->id; at = at->prev)
		next = at;
	list_insert(&leader->group, next, &event->group_node);
}

// The others of a group that it leads go on alone.
static void event_release(struct file *file)
{
	SCRATCH struct perf_event *event = file->private;
	if (!event)
		return;
	{
		GUARD(&tasks_lock);
		event_update_locked(event);
		list_remove(&event->leader->group, &event->group_node);
		LIST_FOR_EACH(member, &event->group, struct perf_event, group_node)
			event_join_locked(member, member);
		COUNTERS_OF_EVENT(counter, event) {
			struct perf_context *context = counter->context;
			counter_remove_locked(counter);
			context_arm_locked(context);
		}
	}
	event_redirect(event, NULL);
	pid_put(event->target);
	pid_ns_put(event->ns);
}

const struct file_ops perf_event_ops = {
	.read = event_read,
	.poll = event_poll,
	.waitq = event_waitq,
	.sigio_waitq = event_sigio_waitq,
	.ioctl = event_ioctl,
	.map = event_map,
	.locate = event_locate,
	.release = event_release,
	.saved_as = &perf_event_kind,
	.signals_readiness = true,
	.reads_singly = true,
};

static long attr_fetch(struct task *t, gaddr at, struct perf_event_attr *out)
{
	gaddr size_at = gaddr_add(at, offsetof(struct perf_event_attr, size));
	uint32_t size;
	TRY(copy_in(t, &size, size_at, sizeof size));
	size = size ?: PERF_ATTR_SIZE_VER0;
	long result = size < PERF_ATTR_SIZE_VER0 || size > ABI_PAGE
			      ? -E2BIG
			      : copy_struct_in(t, out, sizeof *out, at, size);
	if (result == -E2BIG)
		IGNORE(copy_out_now(t, size_at, &(uint32_t){ sizeof *out }, sizeof size));
	return result;
}

static bool clock_is_known(clockid_t id)
{
	return id == CLOCK_MONOTONIC || id == CLOCK_MONOTONIC_RAW || id == CLOCK_REALTIME ||
	       id == CLOCK_BOOTTIME || id == CLOCK_TAI;
}

// What we lack gets -EINVAL, as from an older kernel, so that perf tries again without it.
long perf_attr_check(const struct perf_event_attr *attr, bool may_see_kernel)
{
	uint64_t fields = attr->sample_type;
	if (attr->__reserved_1 || attr->__reserved_2 || attr->__reserved_3 ||
	    attr->read_format & ~(uint64_t)READ_FIELDS ||
	    (attr->inherit_thread && !attr->inherit) ||
	    (attr->remove_on_exec && attr->enable_on_exec))
		return -EINVAL;
	if (!attr->exclude_kernel && !may_see_kernel)
		return -EACCES;
	TRY(period_check(attr, attr->sample_period));
	if (attr->type != PERF_TYPE_SOFTWARE || attr->config > PERF_COUNT_SW_DUMMY ||
	    attr->config == PERF_COUNT_SW_CPU_MIGRATIONS)
		return -ENOENT;
	if (fields & ~(uint64_t)SAMPLE_FIELDS || attr->inherit_stat || attr->context_switch ||
	    attr->write_backward || attr->namespaces || attr->cgroup || attr->aux_output ||
	    attr->sigtrap || (attr->use_clockid && !clock_is_known(attr->clockid)))
		return -EINVAL;
	if ((fields & PERF_SAMPLE_REGS_USER &&
	     (!attr->sample_regs_user || attr->sample_regs_user & ~(uint64_t)PERF_REGISTERS)) ||
	    (fields & PERF_SAMPLE_STACK_USER &&
	     (attr->sample_stack_user >= UINT16_MAX || attr->sample_stack_user % sizeof(uint64_t))))
		return -EINVAL;
	if (fields & PERF_SAMPLE_CALLCHAIN && attr->sample_max_stack > PERF_FRAMES_MAX)
		return -EOVERFLOW;
	// The host tells how many faults and switches there were, but not when.
	return attr->sample_period && !event_is_a_clock(attr) && attr->config != PERF_COUNT_SW_DUMMY
		       ? -EOPNOTSUPP
		       : 0;
}

static size_t count_on_cpu_locked(const struct task *task, int cpu)
{
	const struct perf_context *context = task->perf;
	size_t count = 0;
	if (context)
		COUNTERS_OF_TASK(counter, context)
			count += counter->event->cpu == cpu;
	return count;
}

static long event_attach(struct task *t, struct perf_event *event, struct task *target,
			 struct perf_event *leader)
{
	GUARD(&tasks_lock);
	if (!target->fds || !target->thread)
		return -ESRCH;
	if (!task_may_inspect_locked(t, target, false))
		return -EACCES;
	if (leader && (leader->leader != leader || leader->target != target->pid ||
		       leader->cpu != event->cpu || leader->attr.inherit != event->attr.inherit ||
		       event->attr.pinned || event->attr.exclusive))
		return -EINVAL;
	if (count_on_cpu_locked(target, event->cpu) >= EVENTS_PER_CPU_MAX)
		return -ENOSPC;
	TRY(counter_add_locked(target,
			       (struct perf_counter){ event, .is_on = event->is_on,
						      .awaits_exec = event->attr.enable_on_exec }));
	event->id = ++perf_last_id;
	event->target = pid_get(target->pid);
	event->ns = pid_ns_get(task_pid_ns(t));
	event_join_locked(event, leader ?: event);
	context_update_locked(target->perf);
	context_arm_locked(target->perf);
	return 0;
}

long sys_perf_event_open(struct task *t, gaddr attr_at, pid_t pid, int cpu, int group_fd,
			 uint64_t flags)
{
	if (flags & ~(uint64_t)(PERF_FLAG_FD_NO_GROUP | PERF_FLAG_FD_OUTPUT | PERF_FLAG_FD_CLOEXEC))
		return -EINVAL;
	struct perf_event_attr attr;
	TRY(attr_fetch(t, attr_at, &attr));
	TRY(perf_attr_check(&attr, cred_capable(t->cred, CAP_PERFMON) ||
					   cred_capable(t->cred, CAP_SYS_ADMIN)));
	OWNED(file) group = fd_get(t->fds, group_fd);
	if (group_fd != -1 && !event_of(group))
		return -EBADF;
	OWNED(task) target = pid == -1 ? NULL : task_find(t, pid);
	if (pid != -1 && !target)
		return -ESRCH;
	if (cpu < -1 || cpu >= machine.cpus || (!target && cpu < 0))
		return -EINVAL;
	if (!target) // a CPU also runs what is not ours
		return -EACCES;
	SCRATCH struct perf_event *event = NEW(t->account, struct perf_event);
	if (!event)
		return -ENOMEM;
	*event = (struct perf_event){ attr, .cpu = cpu, .is_on = !attr.disabled };
	waitq_init(&event->readable);
	waitq_init(&event->overflowed);
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&(struct anonymous_file){ t->account, t->cred, &perf_event_ops,
							 .flags = O_RDWR,
							 .name = "anon_inode:[perf_event]" },
			       &file));
	event->file = file;
	if (!event_is_a_clock(&attr))
		task_usage(target);
	TRY(event_attach(t, event, target, flags & PERF_FLAG_FD_NO_GROUP ? NULL : event_of(group)));
	file->private = MOVE(event);
	if (flags & PERF_FLAG_FD_OUTPUT)
		TRY(event_redirect(file->private, event_of(group)));
	return fd_install(t, file, flags & PERF_FLAG_FD_CLOEXEC);
}
