#include "fs/changelog/log_file.h"

#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fs/host/io.h"

static const char magic[8] = "picketcl";

enum { HEADER_SIZE = 40, BATCH_HEAD_SIZE = 16, PIECE = 256 << 10 };

static long write_at(hostfd fd, const void *data, size_t len, off_t pos)
{
	for (struct iobuf buf = iobuf_of(data, len); buf.left;)
		TRY(host_write(fd, &buf, pos + (off_t)buf.done, 0));
	return 0;
}

static bool is_zeros(struct cursor bytes)
{
	return !bytes.left || (!bytes.at[0] && !memcmp(bytes.at, bytes.at + 1, bytes.left - 1));
}

static long write_header(const struct log_file *file)
{
	uint8_t header[HEADER_SIZE];
	struct writer w = writer_of(header, sizeof header);
	TRY(put_bytes(&w, magic, sizeof magic));
	TRY(put_le64(&w, LOG_VERSION));
	TRY(put_le64(&w, file->generation));
	TRY(put_le64(&w, (uint64_t)file->whole_until));
	TRY(put_le64(&w, XXH3_64bits(header, w.len)));
	return write_at(file->fd, header, sizeof header, 0);
}

long log_file_read_header(struct log_file *file)
{
	uint8_t header[HEADER_SIZE] = { 0 };
	struct iobuf buf = iobuf_of(header, sizeof header);
	TRY(host_read(file->fd, &buf, 0, 0));
	struct cursor c = cursor_of(header, sizeof header);
	if (is_zeros(c))
		return 0;
	uint64_t version, whole_until, sum;
	TRY(cur_skip(&c, sizeof magic));
	TRY(cur_le64(&c, &version));
	TRY(cur_le64(&c, &file->generation));
	TRY(cur_le64(&c, &whole_until));
	TRY(cur_le64(&c, &sum));
	if (memcmp(header, magic, sizeof magic) != 0)
		return -EBADMSG;
	if (!version || version > LOG_VERSION)
		return -EPROTO;
	file->is_old = version < LOG_VERSION;
	file->whole_until = (off_t)whole_until;
	bool is_sound = sum == XXH3_64bits(header, sizeof header - sizeof sum) &&
			file->generation && file->generation < INT64_MAX;
	return is_sound ? 0 : -EBADMSG;
}

// A window on the file, so that a small batch needs no read of its own.
struct reader {
	hostfd fd;
	struct account *account;
	off_t size, start;
	size_t len;
	uint8_t *bytes;
};

static void reader_end(struct reader *reader)
{
	mem_free(reader->bytes);
}

// Gives fewer bytes at the end of the file. They last until the next call.
static long read_at(struct reader *r, off_t pos, size_t len, struct cursor *out)
{
	size_t left = (size_t)(r->size - pos);
	len = MIN(len, left);
	if (!r->bytes || (size_t)(pos - r->start) + len > r->len) {
		mem_free(MOVE(r->bytes));
		r->start = pos;
		r->len = MIN(MAX(len, (size_t)PIECE), left);
		r->bytes = mem_alloc_raw(r->account, r->len);
		if (!r->bytes)
			return -ENOMEM;
		for (struct iobuf buf = iobuf_of(r->bytes, r->len); buf.left;)
			if (!TRY(host_read(r->fd, &buf, pos + (off_t)buf.done, 0)))
				return -EIO;
	}
	*out = cursor_of(r->bytes + (pos - r->start), len);
	return 0;
}

// Gives 1 and the records, or 0 at the end of the log. A batch that is not right is the end only
// if no other follows it.
static long read_batch(struct reader *r, const struct log_file *file, struct cursor *out)
{
	struct cursor head, next;
	uint32_t len, complement;
	uint64_t sum;
	TRY(read_at(r, file->end, BATCH_HEAD_SIZE, &head));
	if (head.left < BATCH_HEAD_SIZE || is_zeros(head))
		return 0;
	TRY(cur_le32(&head, &len));
	TRY(cur_le32(&head, &complement));
	TRY(cur_le64(&head, &sum));
	if (len != ~complement)
		return -EBADMSG;
	off_t start = file->end + BATCH_HEAD_SIZE;
	if (len > r->size - start)
		return 0;
	TRY(read_at(r, start, len, out));
	if (sum == XXH3_64bits_withSeed(out->at, len, file->generation))
		return 1;
	TRY(read_at(r, start + len, BATCH_HEAD_SIZE, &next));
	return is_zeros(next) ? 0 : -EBADMSG;
}

long log_file_read(struct log_file *file, struct record_table *table)
{
	struct stat status;
	TRY(host_status(file->fd, &status));
	if (status.st_size < HEADER_SIZE)
		return -EBADMSG;
	CLEANUP(reader_end) struct reader reader = { file->fd, table->account, status.st_size };
	struct cursor records = { NULL };
	for (file->end = HEADER_SIZE; TRY(read_batch(&reader, file, &records));) {
		long result = record_table_add(table, records);
		TRY(result == -EINVAL ? -EBADMSG : result);
		file->end += BATCH_HEAD_SIZE + (off_t)records.left;
	}
	return file->end < file->whole_until ? -EBADMSG : 0;
}

long log_file_append(struct log_file *file, const struct text *records)
{
	if (records->failed || records->len > UINT32_MAX)
		return -ENOMEM;
	if (!records->len)
		return 0;
	size_t size = BATCH_HEAD_SIZE + records->len;
	SCRATCH uint8_t *batch = mem_alloc_raw(&kernel_account, size);
	if (!batch)
		return -ENOMEM;
	struct writer w = writer_of(batch, size);
	TRY(put_le32(&w, (uint32_t)records->len));
	TRY(put_le32(&w, ~(uint32_t)records->len));
	TRY(put_le64(&w, XXH3_64bits_withSeed(records->data, records->len, file->generation)));
	TRY(put_bytes(&w, records->data, records->len));
	TRY(write_at(file->fd, batch, size, file->end));
	file->end += (off_t)size;
	return 0;
}

static long add_to_batch(struct log_file *file, struct text *batch, const struct record *record)
{
	text_append(batch, record->bytes, record->size);
	if (batch->len < PIECE)
		return 0;
	TRY(log_file_append(file, batch));
	batch->len = 0;
	return 0;
}

long log_file_write(struct log_file *file, uint64_t generation, const struct record_table *table)
{
	TRY(HOST(ftruncate(file->fd.raw, 0)));
	*file = (struct log_file){ file->fd, generation, .end = HEADER_SIZE };
	TEXT(batch, &kernel_account);
	LIST_FOR_EACH(record, &table->files, struct record, node)
		TRY(add_to_batch(file, &batch, record));
	LIST_FOR_EACH(record, &table->names, struct record, node)
		if (record_table_find(table, record->name.directory))
			TRY(add_to_batch(file, &batch, record));
	TRY(log_file_append(file, &batch));
	TRY(HOST(fsync(file->fd.raw)));
	file->whole_until = file->end;
	TRY(write_header(file));
	return HOST(fsync(file->fd.raw));
}
