// Registered files, buffers and credentials.
//
// Linux:   a buffer's pages are not pinned. It is a range of addresses in the process that
//          registered it, and means nothing to another.
#include <sys/mman.h>

#include "sentry/uring/request.h"

#define BUFFER_SIZE_MAX (UINT64_C(1) << 30)

struct resource *resource_new(struct ring *ring)
{
	struct resource *resource = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *resource);
	if (resource) {
		ref_init(&resource->ref);
		resource->ring = ring;
	}
	return resource;
}

void resource_put(struct resource *resource)
{
	if (!ref_put(&resource->ref))
		return;
	if (resource->tag)
		ring_post(resource->ring, resource->tag, 0, 0, true);
	file_putp(&resource->file);
	pid_putp(&resource->owner);
	mem_free(resource);
}

struct resource *table_get(struct ring *ring, const struct table *table, uint32_t index)
{
	GUARD(&ring->lock);
	return index < table->count && table->slots[index] ? resource_get(table->slots[index])
							   : NULL;
}

// Leaves in *resource what the slot held, for the caller to drop with no lock.
static long exchange_locked(struct ring *ring, struct table *table, uint32_t index,
			    struct resource **resource)
{
	if (index >= table->count)
		return table->count ? -EINVAL : -ENXIO;
	SWAP(table->slots[index], *resource);
	if (table == &ring->files && index >= ring->pick_from && index < ring->pick_to)
		ring->pick_next = index + (table->slots[index] != NULL);
	return 0;
}

static long exchange(struct ring *ring, struct table *table, uint32_t index,
		     struct resource **resource)
{
	GUARD(&ring->lock);
	return exchange_locked(ring, table, index, resource);
}

static long pick_locked(const struct ring *ring)
{
	uint32_t count = ring->pick_to - ring->pick_from;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t index = ring->pick_from + (ring->pick_next - ring->pick_from + i) % count;
		if (!ring->files.slots[index])
			return index;
	}
	return -ENFILE;
}

// A ring in a table could keep itself open.
static long file_resource_new(struct ring *ring, struct file *file, struct resource **out)
{
	if (!file || file->ops->holds_files || file->flags & O_PATH)
		return -EBADF;
	if (!(*out = resource_new(ring)))
		return -ENOMEM;
	(*out)->file = file_get(file);
	return 0;
}

long files_install(struct ring *ring, struct file *file, uint32_t slot)
{
	OWNED(resource) resource = NULL;
	TRY(file_resource_new(ring, file, &resource));
	GUARD(&ring->lock);
	bool picks = slot == IORING_FILE_INDEX_ALLOC;
	uint32_t index = picks ? (uint32_t)TRY(pick_locked(ring)) : slot - 1;
	TRY(exchange_locked(ring, &ring->files, index, &resource));
	return picks ? index : 0;
}

long files_remove(struct ring *ring, uint32_t index)
{
	OWNED(resource) old = NULL;
	TRY(exchange(ring, &ring->files, index, &old));
	return old ? 0 : -EBADF;
}

// Each of these two gives 0, or 1 if the slot is to stay as it is. An empty one leaves *out NULL.
static long fetch_file(struct task *t, struct ring *ring, gaddr fds, uint32_t index,
		       struct resource **out)
{
	int fd;
	TRY(copy_in(t, &fd, gaddr_add(fds, index * sizeof fd), sizeof fd));
	if (fd == -1 || fd == IORING_REGISTER_FILES_SKIP)
		return fd != -1;
	OWNED(file) file = fd_get(t->fds, fd);
	return file_resource_new(ring, file, out);
}

bool range_is_writable(struct mm *mm, uint64_t start, size_t len)
{
	if (!guest_range_is_valid(gaddr_of(start), len))
		return false;
	GUARD(&mm->lock);
	for (uint64_t end = start + len; start < end;) {
		const struct vma *vma = vma_from_locked(mm, start);
		if (!vma || vma->start > start || !(vma->prot & PROT_WRITE))
			return false;
		start = vma->end;
	}
	return true;
}

static long fetch_buffer(struct task *t, struct ring *ring, gaddr iovecs, uint32_t index,
			 struct resource **out)
{
	struct span span;
	TRY(copy_in(t, &span, gaddr_add(iovecs, index * sizeof span), sizeof span));
	if (!span.address && !span.len)
		return 0;
	if (span.len > INT64_MAX)
		return -EINVAL;
	if (!span.len || span.len > BUFFER_SIZE_MAX ||
	    !range_is_writable(t->mm, span.address, span.len))
		return -EFAULT;
	if (!(*out = resource_new(ring)))
		return -ENOMEM;
	(*out)->buffer = span;
	(*out)->owner = pid_get(t->process->pid);
	return 0;
}

// Gives 1 if the slot was skipped.
static long update_one(struct task *t, struct ring *ring, struct table *table, uint32_t first,
		       uint32_t i, gaddr data, gaddr tags)
{
	uint64_t tag = 0;
	if (!gaddr_is_null(tags))
		TRY(copy_in(t, &tag, gaddr_add(tags, i * sizeof tag), sizeof tag));
	OWNED(resource) resource = NULL;
	long skips = TRY(
		(table == &ring->files ? fetch_file : fetch_buffer)(t, ring, data, i, &resource));
	if (tag && !resource)
		return -EINVAL;
	if (resource)
		resource->tag = tag;
	return skips ?: exchange(ring, table, first + i, &resource);
}

long table_update(struct task *t, struct ring *ring, struct table *table, uint32_t first,
		  uint32_t count, gaddr data, gaddr tags)
{
	uint32_t end;
	if (add_overflows(first, count, &end))
		return -EOVERFLOW;
	if (end > table->count)
		return table->count ? -EINVAL : -ENXIO;
	for (uint32_t done = 0; done < count; done++) {
		long result = update_one(t, ring, table, first, done, data, tags);
		if (result < 0)
			return done ?: result;
	}
	return count;
}

static struct table replace_table(struct ring *ring, struct table *table, struct table other)
{
	GUARD(&ring->lock);
	SWAP(*table, other);
	if (table == &ring->files) {
		ring->pick_from = ring->pick_next = 0;
		ring->pick_to = table->count;
	}
	return other;
}

static long table_new(struct ring *ring, uint32_t count, struct table *out)
{
	out->slots = mem_alloc_object(ring->account, USE_MESSAGES, count * sizeof(void *));
	out->count = out->slots ? count : 0;
	return out->slots ? 0 : -ENOMEM;
}

static void table_free(struct table *table)
{
	for (uint32_t i = 0; i < table->count; i++)
		resource_putp(&table->slots[i]);
	mem_free(table->slots);
}

static void empty_table(struct ring *ring, struct table *table, bool posts_tags)
{
	CLEANUP(table_free) struct table old = replace_table(ring, table, (struct table){ 0 });
	for (uint32_t i = 0; i < old.count && !posts_tags; i++)
		if (old.slots[i])
			old.slots[i]->tag = 0;
}

long table_unregister(struct ring *ring, struct table *table)
{
	if (!table->count)
		return -ENXIO;
	empty_table(ring, table, true);
	return 0;
}

long table_register(struct task *t, struct ring *ring, struct table *table, uint32_t count,
		    gaddr data, gaddr tags)
{
	bool is_files = table == &ring->files;
	if (table->count)
		return -EBUSY;
	if (!count || (!is_files && count > FIXED_BUFFERS_MAX))
		return -EINVAL;
	if (is_files && (count > FIXED_FILES_MAX || (t && count > task_limit(t, RLIMIT_NOFILE))))
		return -EMFILE;
	struct table made;
	TRY(table_new(ring, count, &made));
	replace_table(ring, table, made);
	for (uint32_t i = 0; i < count && !gaddr_is_null(data); i++) {
		long result = update_one(t, ring, table, 0, i, data, tags);
		if (result) {
			empty_table(ring, table, false);
			return result < 0 ? result : -EBADF;
		}
	}
	return 0;
}

// A copy has no tag.
static long copy_buffer(struct ring *ring, struct ring *source, uint32_t index,
			struct resource **out)
{
	GUARD(&source->lock);
	const struct table *table = &source->buffers;
	const struct resource *model = index < table->count ? table->slots[index] : NULL;
	if (!model)
		return 0;
	if (!(*out = resource_new(ring)))
		return -ENOMEM;
	(*out)->buffer = model->buffer;
	(*out)->owner = pid_get(model->owner);
	return 0;
}

long buffers_clone(struct task *t, struct ring *ring, gaddr argument)
{
	struct {
		uint32_t fd, flags, from, to, count, padding[3];
	} asked;
	TRY(copy_in(t, &asked, argument, sizeof asked));
	if (asked.flags & ~(ABI_CLONE_SRC_REGISTERED | ABI_CLONE_DST_REPLACE))
		return -EINVAL;
	if (ring->buffers.count && !(asked.flags & ABI_CLONE_DST_REPLACE))
		return -EBUSY;
	if (asked.padding[0] || asked.padding[1] || asked.padding[2])
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(ring_file_get(t, asked.fd, asked.flags & ABI_CLONE_SRC_REGISTERED, &file));
	struct ring *source = ring_of(file);
	TRY(ring_check_issuer(source, t));
	uint32_t there = READ_ONCE(source->buffers.count), count = asked.count ?: there, end;
	if (!asked.count && (asked.from || asked.to))
		return -EINVAL;
	if (!there || count > there)
		return there ? -EINVAL : -ENXIO;
	if (asked.from > there - count || add_overflows(asked.to, count, &end))
		return -EOVERFLOW;
	if (end > FIXED_BUFFERS_MAX)
		return -EINVAL;
	CLEANUP(table_free) struct table made = { 0 };
	TRY(table_new(ring, MAX(end, ring->buffers.count), &made));
	for (uint32_t i = 0; i < made.count; i++)
		if (i < asked.to || i >= end)
			made.slots[i] = table_get(ring, &ring->buffers, i);
		else
			TRY(copy_buffer(ring, source, i - asked.to + asked.from, &made.slots[i]));
	made = replace_table(ring, &ring->buffers, made);
	return 0;
}

struct personality *personality_find(struct ring *ring, unsigned id)
{
	return ITEM_OF(tree_find(&ring->personalities, id), struct personality, node);
}

long personality_add(struct ring *ring, uint16_t id, struct cred *cred)
{
	struct personality *added = mem_alloc_object(ring->account, USE_MESSAGES, sizeof *added);
	if (!added)
		return -ENOMEM;
	added->cred = cred_get(cred);
	tree_insert(&ring->personalities, &added->node, id);
	return 0;
}

void personality_free(struct ring *ring, struct personality *personality)
{
	tree_remove(&ring->personalities, &personality->node);
	cred_put(personality->cred);
	mem_free(personality);
}
