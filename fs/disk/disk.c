#include "fs/disk/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include "fs/goferfs/client.h"

// The reserve is a twentieth of the host's filesystem, up to 1 GiB.
enum { RESERVE_SHARE = 20, RESERVE_PAGES_MAX = (1 << 30) / ABI_PAGE };
// Others fill the host's disk too, so what we learnt of it holds for only this much.
enum { CREDIT_PAGES = (8 << 20) / ABI_PAGE };
// About what the host's kernel needs to keep a file open.
enum { HOST_FILE_COST = 2048 };

static size_t open_files_max = 64;

void disk_allow_descriptors(size_t count)
{
	open_files_max = MAX(count / 2, 1UL);
}

struct disk *disk_new(struct account *account, struct gofer_client *gofer, uint64_t limit)
{
	struct disk *disk = NEW(account, struct disk);
	if (!disk)
		return NULL;
	ref_init(&disk->ref);
	mutex_init(&disk->lock, RANK_LEAF);
	disk->gofer = gofer;
	disk->pages.account = account;
	disk->pages.limit = limit ? pages_in(limit) : PAGES_UNLIMITED;
	disk->leaves_reserve = !limit;
	return disk;
}

void disk_put(struct disk *disk)
{
	if (!ref_put(&disk->ref))
		return;
	OWNED(host_file) pool = disk->pool;
	for (size_t i = 0; i < ARRAY_SIZE(disk->free_slots); i++) {
		while (disk->free_slots[i]) {
			SCRATCH struct disk_slot *slot = disk->free_slots[i];
			disk->free_slots[i] = slot->next_free;
		}
	}
	mem_free(disk);
}

static long ask(struct disk *disk, enum gofer_disk_op op, uint64_t number,
		struct gofer_reply *reply)
{
	struct gofer_request request = { .op = GOFER_DISK, .flags = op, .number = number };
	return gofer_call(disk->gofer, &request, reply);
}

static size_t room_on_host(struct disk *disk)
{
	struct gofer_disk_space space;
	GOFER_REPLY(reply, &space, sizeof space);
	if (ask(disk, GOFER_DISK_SPACE, 0, &reply) < 0 || reply.body.left != sizeof space)
		return 0;
	size_t spoken_for = disk->promised_pages;
	if (disk->leaves_reserve)
		spoken_for += MIN(space.size / ABI_PAGE / RESERVE_SHARE, (size_t)RESERVE_PAGES_MAX);
	size_t available = space.available / ABI_PAGE;
	return available - MIN(available, spoken_for);
}

size_t disk_room(struct disk *disk)
{
	return MIN(room_on_host(disk), page_quota_room(&disk->pages));
}

long disk_claim(struct disk *disk, size_t pages)
{
	{
		GUARD(&disk->lock);
		if (pages <= disk->credit) {
			disk->credit -= pages;
			return 0;
		}
	}
	size_t room = room_on_host(disk);
	GUARD(&disk->lock);
	disk->credit = MIN(room < pages ? room : room - pages, (size_t)CREDIT_PAGES);
	return room < pages ? -ENOSPC : 0;
}

static void close_descriptors(struct host_file *(*descriptors)[2])
{
	host_file_putp(&(*descriptors)[0]);
	host_file_putp(&(*descriptors)[1]);
}

static void take_descriptors_locked(struct disk_file *file, struct host_file *out[2])
{
	if (!file->open_node.linked)
		return;
	list_remove(&file->disk->open, &file->open_node);
	file->disk->open_count--;
	out[0] = MOVE(file->descriptors[0]);
	out[1] = MOVE(file->descriptors[1]);
}

static long keep_descriptor(struct disk_file *file, bool writable, hostfd fd,
			    struct host_file **out)
{
	struct disk *disk = file->disk;
	struct host_file *host = host_file_new(disk->pages.account, fd);
	if (!host)
		return -ENOMEM;
	host->is_reopened = true;
	CLEANUP(close_descriptors) struct host_file *closed[2] = { NULL };
	GUARD(&disk->lock);
	file->descriptors[writable] = host;
	*out = host_file_get(host);
	if (file->open_node.linked)
		return 0;
	list_append(&disk->open, &file->open_node);
	if (++disk->open_count > open_files_max)
		take_descriptors_locked(LIST_FIRST_ITEM(&disk->open, struct disk_file, open_node),
					closed);
	return 0;
}

static struct host_file *find_descriptor(struct disk_file *file, bool writable)
{
	GUARD(&file->disk->lock);
	if (!file->descriptors[writable])
		return NULL;
	list_remove(&file->disk->open, &file->open_node);
	list_append(&file->disk->open, &file->open_node);
	return host_file_get(file->descriptors[writable]);
}

long disk_file_open(struct disk_file *file, bool writable, struct host_file **out)
{
	struct host_file *host = find_descriptor(file, writable);
	if (host) {
		*out = host;
		return 0;
	}
	GOFER_REPLY(reply, NULL, 0);
	static const enum gofer_disk_op ops[2][2] = {
		{ GOFER_DISK_OPEN_READ_ONLY, GOFER_DISK_OPEN },
		{ GOFER_DISK_OPEN_KEPT_READ_ONLY, GOFER_DISK_OPEN_KEPT },
	};
	TRY(ask(file->disk, ops[file->is_kept][writable], file->number, &reply));
	file->disk->names_changed += file->is_kept && writable;
	return keep_descriptor(file, writable, hostfd_move(&reply.fd), out);
}

long disk_file_new(struct disk *disk, struct disk_file **out)
{
	struct account *account = disk->pages.account;
	SCRATCH struct disk_file *made = mem_alloc_object(account, USE_NAMES, sizeof *made);
	if (!made || account_spare(account) < HOST_FILE_COST)
		return -ENOSPC;
	GOFER_REPLY(reply, NULL, 0);
	made->number = (uint64_t)TRY(ask(disk, GOFER_DISK_CREATE, 0, &reply));
	made->disk = disk;
	account_force(account, USE_NAMES, HOST_FILE_COST);
	OWNED(disk_file) file = MOVE(made);
	OWNED(host_file) host = NULL;
	TRY(keep_descriptor(file, true, hostfd_move(&reply.fd), &host));
	*out = MOVE(file);
	return 0;
}

void disk_file_put(struct disk_file *file)
{
	struct disk *disk = file->disk;
	CLEANUP(close_descriptors) struct host_file *closed[2] = { NULL };
	{
		GUARD(&disk->lock);
		take_descriptors_locked(file, closed);
	}
	if (!file->is_kept) {
		IGNORE(ask(disk, GOFER_DISK_REMOVE, file->number, NULL));
		account_refund_for(disk->pages.account, USE_NAMES, HOST_FILE_COST);
	}
	mem_free(file);
}

long disk_file_numbered(struct disk *disk, uint64_t number, struct disk_file **out)
{
	struct disk_file *file = NEW(disk->pages.account, struct disk_file);
	if (!file)
		return -ENOMEM;
	*file = (struct disk_file){ disk, number, .is_kept = true };
	*out = file;
	return 0;
}

long disk_open_numbered(struct disk *disk, uint64_t number, struct host_file **out)
{
	OWNED(disk_file) file = NULL;
	TRY(disk_file_numbered(disk, number, &file));
	return disk_file_open(file, true, out);
}

long disk_remove_numbered(struct disk *disk, uint64_t number)
{
	long result = ask(disk, GOFER_DISK_REMOVE_KEPT, number, NULL);
	return result == -ENOENT ? 0 : result;
}

long disk_flush_names(struct disk *disk)
{
	uint64_t changed = disk->names_changed;
	if (disk->names_flushed != changed)
		TRY(ask(disk, GOFER_DISK_FLUSH_NAMES, 0, NULL));
	disk->names_flushed = changed;
	return 0;
}

long disk_flush_all(struct disk *disk)
{
	return ask(disk, GOFER_DISK_FLUSH_ALL, 0, NULL);
}

static long make_pool(struct disk *disk)
{
	GOFER_REPLY(reply, NULL, 0);
	TRY(ask(disk, GOFER_DISK_CREATE, 0, &reply));
	struct host_file *pool = host_file_new(disk->pages.account, hostfd_move(&reply.fd));
	if (!pool)
		return -ENOMEM;
	if (!atomic_compare_exchange_strong(&disk->pool, &(struct host_file *){ NULL }, pool))
		host_file_put(pool);
	return 0;
}

long disk_slot_new(struct disk *disk, size_t pages, struct disk_slot **out)
{
	CHECK(pages <= DISK_SLOT_PAGES_MAX);
	if (!disk->pool)
		TRY(make_pool(disk));
	SCRATCH struct disk_slot *fresh = NEW(disk->pages.account, struct disk_slot);
	GUARD(&disk->lock);
	struct disk_slot *slot = disk->free_slots[pages];
	if (slot) {
		disk->free_slots[pages] = slot->next_free;
	} else if (fresh) {
		*fresh = (struct disk_slot){ disk->pool_end, pages };
		disk->pool_end += (off_t)(pages * ABI_PAGE);
		slot = MOVE(fresh);
	} else {
		return -ENOMEM;
	}
	*out = slot;
	return 0;
}

// Where the host cannot punch holes, the slot keeps its room until it is used again.
void disk_slot_free(struct disk *disk, struct disk_slot *slot)
{
	struct host_file *pool = disk->pool;
	IGNORE(fallocate(pool->fd.raw, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, slot->start,
			 (off_t)(slot->pages * ABI_PAGE)));
	GUARD(&disk->lock);
	slot->next_free = disk->free_slots[slot->pages];
	disk->free_slots[slot->pages] = slot;
}
