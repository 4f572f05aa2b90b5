// Samples, and the records that let a profiler name what is in them.
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "fs/vfs/file.h"
#include "platform/shortcuts.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/notify/sigio.h"
#include "sentry/perf/internal.h"

// With the longest chain and all registers, a record's size still fits its 16 bits.
enum { STACK_DUMP_MAX = 62 << 10 };
#define NO_DATA_SOURCE                                                                             \
	(PERF_MEM_S(OP, NA) | PERF_MEM_S(LVL, NA) | PERF_MEM_S(SNOOP, NA) | PERF_MEM_S(LOCK, NA) | \
	 PERF_MEM_S(TLB, NA))

static void put(struct text *record, uint64_t word)
{
	text_append(record, &word, sizeof word);
}

static void put_padded(struct text *record, const char *string)
{
	size_t len = strlen(string);
	text_append(record, string, len);
	text_append(record, &(uint64_t){ 0 }, sizeof(uint64_t) - len % sizeof(uint64_t));
}

static uint64_t pair_of(uint32_t first, uint32_t second)
{
	return first | (uint64_t)second << 32;
}

static uint64_t ids_of(const struct perf_event *event, const struct task *task)
{
	return pair_of((uint32_t)pid_number(task->process->pid, event->ns),
		       (uint32_t)pid_number(task->pid, event->ns));
}

static uint64_t time_of(const struct perf_event *event)
{
	return (uint64_t)clock_read(event->attr.use_clockid ? event->attr.clockid
							    : CLOCK_MONOTONIC);
}

// The fields that say where a record comes from, as far as `wanted` names them.
static void put_origin(struct text *record, const struct perf_counter *counter, uint64_t wanted)
{
	const struct perf_event *event = counter->event;
	const uint64_t fields[][2] = { { PERF_SAMPLE_TID, ids_of(event, counter->context->task) },
				       { PERF_SAMPLE_TIME, time_of(event) },
				       { PERF_SAMPLE_ADDR, 0 },
				       { PERF_SAMPLE_ID, event->id },
				       { PERF_SAMPLE_STREAM_ID, event->id },
				       { PERF_SAMPLE_CPU, (uint64_t)counter->context->cpu },
				       { PERF_SAMPLE_IDENTIFIER, event->id } };
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (event->attr.sample_type & wanted & fields[i][0])
			put(record, fields[i][1]);
}

// Its first word is left for its header.
#define RECORD(name, counter)                          \
	TEXT(name, (counter)->context->task->account); \
	put(&name, 0)

static bool append_locked(const struct perf_counter *counter, uint32_t type, uint16_t misc,
			  struct text *record)
{
	if (type != PERF_RECORD_SAMPLE && counter->event->attr.sample_id_all)
		put_origin(record, counter, ~(uint64_t)PERF_SAMPLE_ADDR);
	if (record->failed)
		return false;
	struct perf_event_header header = { type, misc, (uint16_t)record->len };
	memcpy(record->data, &header, sizeof header);
	return perf_ring_append_locked(counter->event->ring, record->data, record->len);
}

static void emit_locked(const struct perf_counter *counter, uint32_t type, uint16_t misc,
			struct text *record)
{
	struct perf_ring *ring = counter->event->ring;
	if (ring->lost) {
		RECORD(notice, counter);
		put(&notice, counter->event->id);
		put(&notice, ring->lost);
		if (append_locked(counter, PERF_RECORD_LOST, 0, &notice))
			ring->lost = 0;
	}
	if (!ring->lost && append_locked(counter, type, misc, record))
		return;
	ring->lost++;
	counter->event->lost++;
}

static bool is_listening(const struct perf_counter *counter)
{
	return counter->event->ring && counter_is_running(counter);
}

static bool wants_mappings(const struct perf_event_attr *attr, int prot)
{
	return prot & PROT_EXEC ? attr->mmap || attr->mmap2 : attr->mmap_data;
}

void announce_task_locked(struct task *t, uint32_t type, struct task *subject, struct task *parent)
{
	COUNTERS_OF_TASK(counter, t->perf) {
		const struct perf_event *event = counter->event;
		const struct perf_event_attr *attr = &event->attr;
		if (!is_listening(counter) ||
		    !(attr->task || attr->comm || attr->mmap || attr->mmap2 || attr->mmap_data))
			continue;
		uint64_t own = ids_of(event, subject), above = parent ? ids_of(event, parent) : 0;
		RECORD(record, counter);
		put(&record, pair_of((uint32_t)own, (uint32_t)above));
		put(&record, pair_of((uint32_t)(own >> 32), (uint32_t)(above >> 32)));
		put(&record, time_of(event));
		emit_locked(counter, type, 0, &record);
	}
}

// Gives whether anyone listens for mappings of code, as PROT_EXEC, and of data, as PROT_READ.
static int announce_name(struct task *t, bool is_exec)
{
	struct perf_context *context = t->perf;
	int wanted = 0;
	GUARD(&tasks_lock);
	bool is_new = is_exec || memcmp(context->name, t->name, sizeof t->name) != 0;
	memcpy(context->name, t->name, sizeof t->name);
	COUNTERS_OF_TASK(counter, context) {
		const struct perf_event_attr *attr = &counter->event->attr;
		if (!is_listening(counter))
			continue;
		wanted |= (wants_mappings(attr, PROT_EXEC) ? PROT_EXEC : 0) |
			  (attr->mmap_data ? PROT_READ : 0);
		if (!is_new || !attr->comm)
			continue;
		RECORD(record, counter);
		put(&record, ids_of(counter->event, t));
		put_padded(&record, t->name);
		emit_locked(counter, PERF_RECORD_COMM, is_exec ? PERF_RECORD_MISC_COMM_EXEC : 0,
			    &record);
	}
	return wanted;
}

static void announce_mapping(struct task *t, const struct vma *vma)
{
	UNZEROED char name[ABI_PATH_MAX + 1];
	long len = vma->file ? path_to_text(&vma->file->path, t->fs, name)
			     : sprintf(name, "%s",
				       vma->kind == VMA_VDSO	? "[vdso]"
				       : vma->kind == VMA_STACK ? "[stack]"
				       : vma->kind == VMA_HEAP	? "[heap]"
								: "//anon");
	name[MAX(len, 0L)] = '\0';
	const struct attr *file = vma->file ? &vma->file->inode->attr : &(struct attr){ 0 };
	GUARD(&tasks_lock);
	COUNTERS_OF_TASK(counter, t->perf) {
		const struct perf_event_attr *attr = &counter->event->attr;
		if (!is_listening(counter) || !wants_mappings(attr, vma->prot))
			continue;
		RECORD(record, counter);
		put(&record, ids_of(counter->event, t));
		put(&record, vma->start);
		put(&record, vma->end - vma->start);
		put(&record, vma->offset);
		if (attr->mmap2) {
			put(&record, pair_of(major(file->dev), minor(file->dev)));
			put(&record, file->ino);
			put(&record, 0); // its generation
			put(&record,
			    pair_of((uint32_t)vma->prot, vma->shared ? MAP_SHARED : MAP_PRIVATE));
		}
		put_padded(&record, name);
		emit_locked(counter, attr->mmap2 ? PERF_RECORD_MMAP2 : PERF_RECORD_MMAP,
			    PERF_RECORD_MISC_USER |
				    (vma->prot & PROT_EXEC ? 0 : PERF_RECORD_MISC_MMAP_DATA),
			    &record);
	}
}

// Finds the next mapping from *address on that is new since it was last announced, or has changed.
static bool find_unannounced(struct mm *mm, int wanted, uint64_t *address)
{
	GUARD(&mm->lock);
	for (struct vma *vma = vma_from_locked(mm, *address); vma; vma = vma_next(vma)) {
		uint64_t shape = (vma->start * 31 + vma->end) | (uint64_t)vma->prot;
		if (vma->announced_as == shape || vma_is_hidden(vma) ||
		    !(wanted & (vma->prot & PROT_EXEC ?: PROT_READ)))
			continue;
		vma->announced_as = shape;
		*address = vma->start;
		return true;
	}
	return false;
}

void announce_changes(struct task *t, bool is_exec)
{
	int wanted = announce_name(t, is_exec);
	for (uint64_t address = 0; wanted && find_unannounced(t->mm, wanted, &address);) {
		OWNED(vma) vma = NULL;
		if (vma_copy_from(t->mm, address, &vma) < 0 || !vma)
			return;
		announce_mapping(t, vma);
		address = vma->end;
	}
}

// What is read of the task for its samples.
struct sample {
	struct regs regs;
	size_t frame_count, stack_size;
	uint64_t frames[PERF_FRAMES_MAX];
	char *stack;
};

static bool counter_is_due(const struct perf_counter *counter)
{
	int64_t period = event_period(counter->event);
	return period && counter_is_running(counter) && counter->unsampled >= period;
}

static size_t frames_wanted(const struct perf_event_attr *attr)
{
	if (!(attr->sample_type & PERF_SAMPLE_CALLCHAIN) || attr->exclude_callchain_user)
		return 0;
	return attr->sample_max_stack ?: PERF_FRAMES_MAX;
}

static size_t stack_wanted(const struct perf_event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_STACK_USER
		       ? MIN(attr->sample_stack_user, (uint32_t)STACK_DUMP_MAX)
		       : 0;
}

static void sample_plan(struct perf_context *context, struct sample *sample)
{
	GUARD(&tasks_lock);
	context_update_locked(context);
	COUNTERS_OF_TASK(counter, context) {
		if (!counter_is_due(counter))
			continue;
		sample->frame_count =
			MAX(sample->frame_count, frames_wanted(&counter->event->attr));
		sample->stack_size = MAX(sample->stack_size, stack_wanted(&counter->event->attr));
	}
}

// Each gives less than was planned where the guest's memory ends.
static void sample_read(struct task *t, struct sample *sample)
{
	patches_leave_trampoline(t->mm, &sample->regs);
	guest_thread_flush(t->thread);
	struct {
		uint64_t next, pc;
	} frame = { regs_frame(&sample->regs), regs_pc(&sample->regs) };
	for (size_t count = 0; count < sample->frame_count;) {
		sample->frames[count++] = frame.pc;
		if (mm_access(t->mm, frame.next, &frame, sizeof frame, false) != sizeof frame)
			sample->frame_count = count;
	}
	sample->stack_size = sample->stack && sample->stack_size
				     ? mm_access(t->mm, regs_sp(&sample->regs), sample->stack,
						 sample->stack_size, false)
				     : 0;
}

static void put_user_state(struct text *record, const struct perf_event_attr *attr,
			   const struct sample *sample)
{
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN) {
		size_t count = MIN(sample->frame_count, frames_wanted(attr));
		put(record, count + !!count);
		if (count)
			put(record, PERF_CONTEXT_USER);
		text_append(record, sample->frames, count * sizeof sample->frames[0]);
	}
	if (attr->sample_type & PERF_SAMPLE_REGS_USER) {
		put(record, PERF_SAMPLE_REGS_ABI_64);
		for (uint64_t left = attr->sample_regs_user; left; left &= left - 1)
			put(record, regs_for_perf(&sample->regs, __builtin_ctzl(left)));
	}
	if (attr->sample_type & PERF_SAMPLE_STACK_USER) {
		size_t size =
			ALIGN_DOWN(MIN(sample->stack_size, stack_wanted(attr)), sizeof(uint64_t));
		put(record, size);
		if (!size)
			return;
		text_append(record, sample->stack, size);
		put(record, size);
	}
}

static void sample_emit_locked(const struct perf_counter *counter, const struct sample *sample,
			       int64_t period)
{
	const struct perf_event_attr *attr = &counter->event->attr;
	RECORD(record, counter);
	put_origin(&record, counter, PERF_SAMPLE_IDENTIFIER);
	if (attr->sample_type & PERF_SAMPLE_IP)
		put(&record, regs_pc(&sample->regs));
	put_origin(&record, counter, ~(uint64_t)PERF_SAMPLE_IDENTIFIER);
	if (attr->sample_type & PERF_SAMPLE_PERIOD)
		put(&record, (uint64_t)period);
	put_user_state(&record, attr, sample);
	if (attr->sample_type & PERF_SAMPLE_DATA_SRC)
		put(&record, NO_DATA_SOURCE);
	emit_locked(counter, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, &record);
	struct perf_ring *ring = counter->event->ring;
	if (!attr->watermark && attr->wakeup_events &&
	    ++ring->samples_since_wake >= attr->wakeup_events)
		perf_ring_wake_locked(ring);
}

// A sample that comes late stands for all the whole periods that have passed.
static void overflow_locked(struct perf_counter *counter, const struct sample *sample)
{
	struct perf_event *event = counter->event;
	int64_t rest = counter->unsampled % event_period(event);
	if (event->ring)
		sample_emit_locked(counter, sample, counter->unsampled - rest);
	counter->unsampled = rest;
	bool is_last = event->overflows_left && !--event->overflows_left;
	if (is_last)
		event_switch_locked(event, false);
	waitq_wake(&event->overflowed, is_last ? SIGIO_HANG_UP : POLLIN);
}

void perf_sample_if_due(struct task *t)
{
	struct perf_context *context = t->perf;
	if (!context->is_due || !atomic_exchange(&context->is_due, false) || t->waiter.killed)
		return;
	struct sample sample = { t->regs };
	sample_plan(context, &sample);
	announce_changes(t, false);
	SCRATCH char *stack = sample.stack = mem_alloc_raw(t->account, sample.stack_size);
	sample_read(t, &sample);
	{
		GUARD(&tasks_lock);
		COUNTERS_OF_TASK(counter, context)
			if (counter_is_due(counter))
				overflow_locked(counter, &sample);
		context_arm_locked(context);
	}
	sigio_flush();
}
