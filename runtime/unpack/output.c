#include "runtime/unpack/output.h"

#include <elf.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/abi.h"
#include "runtime/unpack/unpacker.h"

// A file in the index is read with no request to the gofer, but is copied to be mapped.
enum { INLINE_MAX = 64 << 10 };
enum { PAGE = ABI_PAGE, PIECE = 256 << 10, COPY_MAX = 16 << 20 };

static const char zeros[INLINE_MAX];

static long write_all(hostfd file, off_t at, const char *data, size_t len)
{
	for (size_t done = 0; done < len;)
		done += (size_t)TRY(HOST(pwrite(file.raw, data + done, len - done, at + done))
					    ?: -ENOSPC);
	return 0;
}

static long flush(struct output *output)
{
	struct text *pending = &output->pending;
	TRY(write_all(output->index, (off_t)sizeof(struct index_header) + output->flushed,
		      pending->data, pending->len));
	output->flushed += (off_t)pending->len;
	pending->len = 0;
	return 0;
}

uint64_t output_end(const struct output *output)
{
	return sizeof(struct index_header) + (uint64_t)output->flushed + output->pending.len;
}

long output_append(struct output *output, const void *data, size_t len)
{
	if (output->pending.len >= PIECE)
		TRY(flush(output));
	output->pending.account = &kernel_account;
	text_append(&output->pending, data, len);
	return output->pending.failed ? -ENOMEM : (long)(output_end(output) - len);
}

long output_finish(struct output *output, uint64_t nodes_at)
{
	uint64_t count = (output_end(output) - nodes_at) / sizeof(struct index_node);
	struct index_header header = { INDEX_MAGIC, INDEX_VERSION, (uint32_t)count, nodes_at };
	TRY(flush(output));
	return write_all(output->index, 0, (const char *)&header, sizeof header);
}

long write_sparsely(hostfd file, off_t at, const char *data, size_t len)
{
	size_t start = 0, written = 0;
	for (size_t page = 0; page < len; page += ABI_PAGE) {
		size_t end = MIN(page + ABI_PAGE, len);
		bool is_hole = memcmp(data + page, zeros, end - page) == 0;
		if (!is_hole)
			written += ABI_PAGE;
		if (is_hole || end == len) {
			TRY(write_all(file, at + (off_t)start, data + start,
				      (is_hole ? page : end) - start));
			start = end;
		}
	}
	return (long)written;
}

static bool belongs_in_index(const char *bytes, size_t len)
{
	if (len <= PAGE)
		return true;
	for (size_t page = 0; page < len; page += PAGE)
		if (memcmp(bytes + page, zeros, MIN(len - page, (size_t)PAGE)) == 0)
			return false; // it is to be a hole
	return memcmp(bytes, ELFMAG, SELFMAG) != 0;
}

// The first `taken` bytes are in `piece` already.
static long fill_host_file(hostfd file, struct source *source, char *piece, int64_t taken,
			   struct index_node *node)
{
	TRY(HOST(ftruncate(file.raw, node->size)));
	node->blocks = TRY(write_sparsely(file, 0, piece, (size_t)taken)) / S_BLKSIZE;
	for (int64_t at = taken, step = PIECE; at < node->size;) {
		int64_t hole = node->size - at > PIECE
				       ? TRY(source->take(source, NULL, node->size - at))
				       : 0;
		at += hole;
		// After a hole, pieces start small, so that scattered bytes cost little.
		step = hole ? PAGE - at % PAGE : MIN(ALIGN_UP(2 * step, PAGE), (int64_t)PIECE);
		int64_t len = MIN(node->size - at, step);
		TRY(source->take(source, piece, len));
		node->blocks += TRY(write_sparsely(file, at, piece, (size_t)len)) / S_BLKSIZE;
		at += len;
	}
	return 0;
}

long output_contents(struct output *output, struct source *source, struct index_node *node)
{
	static char piece[PIECE];
	int64_t taken = TRY(source->take(source, piece, MIN(node->size, (int64_t)INLINE_MAX)));
	if (output->open && (taken < node->size || !belongs_in_index(piece, (size_t)taken))) {
		node->host_file = UNPACKED_FIRST_FILE + output->file_count++;
		OWNED_FD file = HOSTFD_NONE;
		TRY(output->open(node->host_file, &file));
		TRY(fill_host_file(file, source, piece, taken, node));
		return HOST(close(hostfd_move(&file).raw)); // where NFS tells of a full disk
	}
	node->contents_at = (uint64_t)TRY(output_append(output, piece, (size_t)taken));
	node->blocks = ALIGN_UP(node->size, ABI_PAGE) / S_BLKSIZE;
	for (int64_t at = taken; at < node->size; at += PIECE) {
		int64_t len = MIN(node->size - at, (int64_t)PIECE);
		TRY(source->take(source, piece, len));
		TRY(output_append(output, piece, (size_t)len));
	}
	return 0;
}

long output_erase(struct output *output, const struct index_node *node)
{
	if (node->host_file) {
		output->remove(node->host_file);
		return 0;
	}
	TRY(flush(output));
	return write_all(output->index, (off_t)node->contents_at, zeros,
			 (size_t)MIN(node->size, (int64_t)INLINE_MAX));
}

long output_copy(struct output *output, const struct index_node *node, uint32_t number)
{
	if (node->size > COPY_MAX)
		return -EFBIG;
	OWNED_FD from = HOSTFD_NONE;
	OWNED_FD to = HOSTFD_NONE;
	SCRATCH char *bytes = mem_alloc(&kernel_account, (size_t)node->size + 1);
	if (!bytes)
		return -ENOMEM;
	TRY(node->host_file ? output->open(node->host_file, &from) : flush(output));
	long len = TRY(HOST(pread(node->host_file ? from.raw : output->index.raw, bytes,
				  (size_t)node->size, (off_t)node->contents_at)));
	TRY(output->open(number, &to));
	return write_all(to, 0, bytes, (size_t)len);
}
