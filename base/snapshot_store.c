#include "base/snapshot_store.h"

#include "base/clock.h"
#include "base/gofer_protocol.h"
#include "base/list.h"
#include "base/snapshot_protocol.h"
#include "base/tree.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include <zlib.h>

// A file is shared by this many snapshots at most, since little of it may still be of use.
enum { SHARINGS_MAX = 8, SLOT_OF_ALL = 0, SLOT_OF_ONE = 1 };
#define STATE_MAX (1L << 30)

struct data_file {
	struct tree_node node; // its key is its number
	unsigned sharings;
	uint64_t size;
	struct host_file *host; // NULL if it is new, or has gone
	bool is_new, is_used, may_map;
};

struct past_piece {
	struct hash_node hash_node;
	struct list_node node;
	uint64_t owner, position, file, offset;
	size_t len;
	unsigned sharings;
};

struct history {
	struct hash_table by_place;
	struct list pieces;
};

struct snapshot_store {
	hostfd socket;
	struct tree files;
	struct data_file *common;
	struct history history;
	char *state;
	char buffer[PIECE_MAX], former[PIECE_MAX];
};

// Of the snapshot that was last saved or loaded. Only one is at a time.
static struct history last;

static long ask(struct snapshot *s, struct snapshot_request request, const void *bytes)
{
	struct iovec parts[] = { { &request, sizeof request }, { (void *)bytes, request.len } };
	for (struct iovec *part = parts; part < parts + ARRAY_SIZE(parts) && part->iov_len;) {
		long sent = gofer_send(s->store->socket, part,
				       (size_t)(parts + ARRAY_SIZE(parts) - part), HOSTFD_NONE);
		if (sent <= 0)
			return -ECANCELED;
		for (; part < parts + ARRAY_SIZE(parts) && (size_t)sent >= part->iov_len; part++)
			sent -= (long)part->iov_len;
		if (sent)
			*part = (struct iovec){ (char *)part->iov_base + sent,
						part->iov_len - sent };
	}
	return 0;
}

static long call(struct snapshot *s, enum snapshot_verb verb, uint64_t number, hostfd *out)
{
	TRY(ask(s, (struct snapshot_request){ verb, .number = number }, NULL));
	int32_t answer;
	long len;
	do
		len = gofer_receive(s->store->socket, &(struct iovec){ &answer, sizeof answer }, 1,
				    out);
	while (len == -EINTR);
	return len == sizeof answer ? answer : -ECANCELED;
}

static long read_whole(hostfd file, void *bytes, size_t len, uint64_t offset)
{
	struct iovec whole = { bytes, len };
	return (size_t)TRY(HOST(preadv2(file.raw, &whole, 1, (off_t)offset, 0))) == len ? 0 : -EIO;
}

static long size_of(hostfd file)
{
	struct stat status;
	TRY(HOST(syscall(SYS_fstat, file.raw, &status)));
	return status.st_size;
}

static struct data_file *file_add(struct snapshot *s, uint64_t number)
{
	struct data_file *file = NEW(&kernel_account, struct data_file);
	if (file)
		tree_insert(&s->store->files, &file->node, number);
	return file;
}

// Leaves `host` NULL if the runtime has no such file.
static long file_find(struct snapshot *s, uint64_t number, struct data_file **out)
{
	*out = ITEM_OF(tree_find(&s->store->files, number), struct data_file, node);
	if (*out)
		return 0;
	struct data_file *file = *out = file_add(s, number);
	if (!file)
		return -ENOMEM;
	OWNED_FD fd = HOSTFD_NONE;
	long result = call(s, SNAPSHOT_OPEN, number, &fd);
	if (result < 0)
		return result == -ENOENT ? 0 : result;
	file->may_map = result;
	file->size = (uint64_t)TRY(size_of(fd));
	file->host = host_file_new(&kernel_account, hostfd_move(&fd));
	return file->host ? 0 : -ENOMEM;
}

static long file_create(struct snapshot *s, unsigned slot, struct data_file **out)
{
	uint64_t number;
	host_random(&number, sizeof number);
	if (!(*out = file_add(s, number |= 1)))
		return -ENOMEM;
	(*out)->is_new = true;
	return ask(s, (struct snapshot_request){ SNAPSHOT_CREATE, slot, number }, NULL);
}

size_t next_nonzero_run(const void *bytes, size_t len, size_t *start)
{
	const char *at = bytes;
	while (*start < len && bytes_are_zero(at + *start, MIN(len - *start, ABI_PAGE)))
		*start += ABI_PAGE;
	size_t end = *start;
	while (end < len && !bytes_are_zero(at + end, MIN(len - end, ABI_PAGE)))
		end += ABI_PAGE;
	return *start < len ? MIN(end, len) - *start : 0;
}

// Pages of zeros become holes.
static long append(struct snapshot *s, struct piece_owner *owner, struct piece *piece,
		   const char *bytes, struct data_file **out)
{
	unsigned slot = owner->has_own_file ? SLOT_OF_ONE : SLOT_OF_ALL;
	struct data_file **file = owner->has_own_file ? &owner->file : &s->store->common;
	if (!*file)
		TRY(file_create(s, slot, file));
	*out = *file;
	piece->offset = (*file)->size;
	(*file)->size += piece->len;
	size_t end = 0;
	for (size_t start = 0, len; (len = next_nonzero_run(bytes, piece->len, &start));
	     end = start += len)
		TRY(ask(s,
			(struct snapshot_request){ SNAPSHOT_WRITE, slot, piece->offset + start,
						   len },
			bytes + start));
	if (end == piece->len)
		return 0;
	return ask(s, (struct snapshot_request){ SNAPSHOT_WRITE, slot, (*file)->size }, NULL);
}

static uint64_t place_hash(uint64_t owner, uint64_t position)
{
	return hash_bytes(&position, sizeof position, owner);
}

// Leaves `out` alone unless the last snapshot has the very same piece.
static long find_unchanged(struct snapshot *s, uint64_t owner, struct piece *piece,
			   const void *bytes, struct data_file **out)
{
	HASH_FOR_EACH(past, &last.by_place, place_hash(owner, piece->position), struct past_piece,
		      hash_node) {
		if (past->owner != owner || past->position != piece->position ||
		    past->len != piece->len || past->sharings + 1 >= SHARINGS_MAX)
			continue;
		struct data_file *file;
		TRY(file_find(s, past->file, &file));
		char *former = s->store->former;
		if (file->host &&
		    read_whole(file->host->fd, former, past->len, past->offset) == 0 &&
		    memcmp(former, bytes, past->len) == 0) {
			file->sharings = past->sharings + 1;
			piece->offset = past->offset;
			*out = file;
		}
	}
	return 0;
}

static long remember(struct snapshot *s, uint64_t owner, const struct piece *piece,
		     const struct data_file *file)
{
	struct past_piece *past = NEW(s->loading ? s->account : &kernel_account, struct past_piece);
	if (!past)
		return -ENOMEM;
	*past = (struct past_piece){ .owner = owner,
				     .position = piece->position,
				     .file = file->node.key,
				     .offset = piece->offset,
				     .len = piece->len,
				     .sharings = file->sharings };
	hash_insert(&s->store->history.by_place, &past->hash_node,
		    place_hash(owner, piece->position));
	list_append(&s->store->history.pieces, &past->node);
	return 0;
}

static long code_data_file(struct snapshot *s, void **object, void *context)
{
	struct data_file *file = *object;
	uint64_t number = file ? file->node.key : 0;
	TRY(SNAP(s, number));
	TRY(file_find(s, number, &file));
	if (!file->host && !file->is_new)
		return snapshot_refuse(s, "its file %016lx is missing", number);
	file->is_used = true;
	*object = file;
	return SNAP(s, file->sharings);
}

long snapshot_piece(struct snapshot *s, struct piece_owner *owner, struct piece *piece,
		    const void *bytes)
{
	static const struct snapshot_kind data_kind = { "data", .code = code_data_file };
	TRY(SNAP(s, piece->len));
	if (!piece->len)
		return 0;
	struct data_file *file = NULL;
	if (!s->loading)
		TRY(find_unchanged(s, owner->key, piece, bytes, &file));
	if (!s->loading && !file)
		TRY(append(s, owner, piece, bytes, &file));
	TRY(snapshot_object(s, &data_kind, &file, NULL));
	TRY(SNAP(s, piece->position, piece->offset));
	TRY(SNAP_CHECK(s, piece->len <= PIECE_MAX && piece->position <= INT64_MAX - piece->len));
	if (piece->offset > file->size || piece->len > file->size - piece->offset)
		return snapshot_refuse(s, "its file %016lx is cut short", file->node.key);
	piece->file = file->host;
	piece->may_map = file->may_map;
	TRY(remember(s, owner->key, piece, file));
	return (long)piece->len;
}

long piece_read(struct snapshot *s, const struct piece *piece, void *bytes)
{
	return read_whole(piece->file->fd, bytes, piece->len, piece->offset);
}

void *snapshot_buffer(struct snapshot *s)
{
	return s->store->buffer;
}

static uint32_t checksum_of(const char *state, size_t len)
{
	enum { FIRST = offsetof(struct snapshot_header, monotonic) };
	return (uint32_t)crc32_z(0, (const Bytef *)state + FIRST, len - FIRST);
}

// The runtime has checked the magic and the version, and has set the clocks.
static long read_state(struct snapshot *s)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(call(s, SNAPSHOT_OPEN, SNAPSHOT_STATE_FILE, &file));
	long len = TRY(size_of(file));
	TRY(SNAP_CHECK(s, len <= STATE_MAX));
	char *state = s->store->state = mem_alloc_raw(s->account, (size_t)len);
	TRY(state ? read_whole(file, state, (size_t)len, 0) : -ENOMEM);
	s->unread = cursor_of(state, (size_t)len);
	struct snapshot_header header;
	TRY(snapshot_bytes(s, &header, sizeof header));
	s->version = header.version;
	if (header.checksum != checksum_of(state, (size_t)len))
		return snapshot_refuse(s, "it is damaged (its checksum is wrong)");
	return 0;
}

long snapshot_store_open(struct snapshot *s, hostfd socket)
{
	s->store = mem_alloc_raw(&kernel_account, sizeof *s->store);
	if (!s->store)
		return -ENOMEM;
	memset(s->store, 0, offsetof(struct snapshot_store, buffer));
	s->store->socket = socket;
	s->written.account = &kernel_account;
	s->version = SNAPSHOT_VERSION;
	struct snapshot_header room = { 0 };
	return s->loading ? read_state(s) : snapshot_bytes(s, &room, sizeof room);
}

static long write_state(struct snapshot *s)
{
	char *state = s->written.data;
	size_t len = s->written.len;
	if (len > STATE_MAX)
		return snapshot_refuse(s, "its kernel objects take more than 1 GiB");
	struct snapshot_header header = { .version = SNAPSHOT_VERSION,
					  .monotonic = clock_now(),
					  .raw = clock_read(CLOCK_MONOTONIC_RAW),
					  .boottime = clock_read(CLOCK_BOOTTIME) };
	memcpy(header.magic, SNAPSHOT_MAGIC, sizeof header.magic);
	memcpy(state, &header, sizeof header);
	header.checksum = checksum_of(state, len);
	memcpy(state, &header, sizeof header);
	TREE_FOR_EACH(file, &s->store->files, struct data_file, node)
		if (file->host && !file->is_used)
			TRY(ask(s, (struct snapshot_request){ SNAPSHOT_REMOVE, 0, file->node.key },
				NULL));
	TRY(ask(s, (struct snapshot_request){ SNAPSHOT_CREATE, 0, SNAPSHOT_STATE_FILE }, NULL));
	return ask(s, (struct snapshot_request){ SNAPSHOT_WRITE, .len = len }, state);
}

long snapshot_store_commit(struct snapshot *s)
{
	TRY(s->loading ? SNAP_CHECK(s, !s->unread.left) : write_state(s));
	OWNED_FD none = HOSTFD_NONE;
	long result = TRY(call(s, SNAPSHOT_END, 0, &none));
	SWAP(last, s->store->history);
	return result;
}

void snapshot_store_close(struct snapshot *s)
{
	SCRATCH struct snapshot_store *store = MOVE(s->store);
	if (!store)
		return;
	LIST_FOR_EACH(past, &store->history.pieces, struct past_piece, node) {
		hash_remove(&store->history.by_place, &past->hash_node);
		mem_free(past);
	}
	TREE_FOR_EACH(file, &store->files, struct data_file, node) {
		tree_remove(&store->files, &file->node);
		host_file_putp(&file->host);
		mem_free(file);
	}
	mem_free(store->state);
}
