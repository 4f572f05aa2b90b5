#include "sentry/layer/tar.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <tar.h>

#include "fs/host/io.h"

#define GNU_MAGIC "ustar  "

enum { BLOCK = 512, GNU_LONG_PATH = 'L', GNU_LONG_TARGET = 'K', BINARY_NUMBER = 0x80 };

struct header {
	char path[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
	char target[100], magic[8], owner[32], group[32], major[8], minor[8], prefix[155], pad[12];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

static const struct {
	char letter;
	mode_t type;
} types[] = { { REGTYPE, S_IFREG },  { LNKTYPE, 0 },	   { SYMTYPE, S_IFLNK },
	      { CHRTYPE, S_IFCHR },  { BLKTYPE, S_IFBLK }, { DIRTYPE, S_IFDIR },
	      { FIFOTYPE, S_IFIFO }, { AREGTYPE, S_IFREG } };

static int64_t checksum_of(struct header header)
{
	memset(header.checksum, ' ', sizeof header.checksum);
	int64_t sum = 0;
	for (size_t i = 0; i < sizeof header; i++)
		sum += ((const uint8_t *)&header)[i];
	return sum;
}

#define PUT_NUMBER(field, value) put_number(field, sizeof(field), value)
#define NUMBER(field, most) get_number(field, sizeof(field), most)

// In octal if that fits.
static void put_number(char *field, size_t size, uint64_t value)
{
	if ((size_t)snprintf(field, size, "%0*lo", (int)size - 1, value) < size)
		return;
	for (size_t i = size; i-- > 0; value >>= 8)
		field[i] = (char)value;
	field[0] = (char)BINARY_NUMBER;
}

static long get_number(const char *field, size_t size, int64_t most)
{
	bool is_binary = (uint8_t)field[0] == BINARY_NUMBER;
	size_t at = is_binary;
	while (!is_binary && at < size && field[at] == ' ')
		at++;
	int64_t value = 0;
	for (; at < size && (is_binary || (field[at] && field[at] != ' ')); at++) {
		uint8_t digit = (uint8_t)field[at] - (is_binary ? 0 : '0');
		if ((!is_binary && digit > 7) || mul_overflows(value, is_binary ? 256 : 8, &value))
			return -EBADMSG;
		value += digit;
	}
	return value > most ? -EBADMSG : value;
}

// Where the next header is, after `size` bytes from `data_at`.
static long end_of_data(off_t data_at, int64_t size)
{
	off_t end;
	if (add_overflows(data_at, size, &end) || end > INT64_MAX - 4L * BLOCK)
		return -EFBIG;
	return ALIGN_UP(end, BLOCK);
}

static long write_all(hostfd file, off_t at, const void *data, size_t len)
{
	for (struct iobuf buf = iobuf_of(data, len); buf.left;)
		if (!TRY(host_write(file, &buf, at + (off_t)buf.done, 0)))
			return -ENOSPC;
	return 0;
}

long tar_put_data(struct tar_writer *writer, off_t offset, const void *data, size_t len)
{
	return write_all(writer->file, writer->data_at + offset, data, len);
}

static long put_header(struct tar_writer *writer, const struct tar_entry *entry, char type)
{
	struct header header = { .type = type, .magic = GNU_MAGIC };
	memcpy(header.path, entry->path, strnlen(entry->path, sizeof header.path));
	memcpy(header.target, entry->target, strnlen(entry->target, sizeof header.target));
	PUT_NUMBER(header.mode, entry->mode & ALLPERMS);
	PUT_NUMBER(header.uid, entry->uid);
	PUT_NUMBER(header.gid, entry->gid);
	PUT_NUMBER(header.size, (uint64_t)entry->size);
	PUT_NUMBER(header.mtime, (uint64_t)MAX(entry->mtime, 0));
	PUT_NUMBER(header.major, major(entry->rdev));
	PUT_NUMBER(header.minor, minor(entry->rdev));
	PUT_NUMBER(header.checksum, (uint64_t)checksum_of(header));
	TRY(write_all(writer->file, writer->end, &header, sizeof header));
	writer->data_at = writer->end + BLOCK;
	writer->end = TRY(end_of_data(writer->data_at, entry->size));
	return 0;
}

static long put_if_long(struct tar_writer *writer, const char *text, char type)
{
	struct tar_entry entry = { .size = (int64_t)strlen(text) + 1,
				   .path = "././@LongLink",
				   .target = "" };
	if ((size_t)entry.size <= sizeof((struct header *)0)->path)
		return 0;
	TRY(put_header(writer, &entry, type));
	return tar_put_data(writer, 0, text, (size_t)entry.size);
}

long tar_put_entry(struct tar_writer *writer, const struct tar_entry *entry)
{
	TRY(put_if_long(writer, entry->target, GNU_LONG_TARGET));
	TRY(put_if_long(writer, entry->path, GNU_LONG_PATH));
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i].type == (entry->mode & S_IFMT))
			return put_header(writer, entry, types[i].letter);
	return -EINVAL;
}

long tar_put_end(struct tar_writer *writer)
{
	static const char zeros[2 * BLOCK];
	return write_all(writer->file, writer->end, zeros, sizeof zeros);
}

static long read_all(hostfd file, off_t at, void *data, size_t len)
{
	struct iobuf buf = iobuf_of(data, len);
	return (size_t)TRY(host_read(file, &buf, at, 0)) == len ? 0 : -EBADMSG;
}

// Gives the size of its data.
static long read_header(struct tar_reader *reader, struct header *out)
{
	reader->header_at = reader->next;
	TRY(read_all(reader->file, reader->header_at, out, sizeof *out));
	int64_t size = TRY(NUMBER(out->size, INT64_MAX));
	reader->data_at = reader->header_at + BLOCK;
	long next = end_of_data(reader->data_at, size);
	if (next < 0)
		return -EBADMSG;
	reader->next = next;
	return size;
}

static long read_long_text(struct tar_reader *reader, int64_t size, char out[ABI_PATH_MAX])
{
	if (out[0] || size < 2 || size > ABI_PATH_MAX)
		return -EBADMSG;
	TRY(read_all(reader->file, reader->data_at, out, (size_t)size));
	return out[0] && !out[size - 1] ? 0 : -EBADMSG;
}

static long parse_entry(struct tar_reader *reader, const struct header *header,
			struct tar_entry *out)
{
	size_t type = 0;
	while (type < ARRAY_SIZE(types) && types[type].letter != header->type)
		type++;
	if (type == ARRAY_SIZE(types))
		return -EBADMSG;
	bool has_prefix = memcmp(header->magic, TMAGIC, TMAGLEN) == 0 && header->prefix[0];
	if (!reader->path[0])
		snprintf(reader->path, sizeof reader->path, "%.155s%s%.100s",
			 has_prefix ? header->prefix : "", has_prefix ? "/" : "", header->path);
	if (!reader->target[0])
		snprintf(reader->target, sizeof reader->target, "%.100s", header->target);
	*out = (struct tar_entry){ .path = reader->path, .target = reader->target };
	out->mode = types[type].type | ((mode_t)TRY(NUMBER(header->mode, UINT16_MAX)) & ALLPERMS);
	out->uid = (uid_t)TRY(NUMBER(header->uid, ID_NONE - 1));
	out->gid = (gid_t)TRY(NUMBER(header->gid, ID_NONE - 1));
	out->mtime = TRY(NUMBER(header->mtime, INT64_MAX));
	unsigned major = (unsigned)TRY(NUMBER(header->major, 0xfff));
	out->rdev = makedev(major, (unsigned)TRY(NUMBER(header->minor, 0xfffff)));
	return 0;
}

long tar_next(struct tar_reader *reader, struct tar_entry *out)
{
	reader->path[0] = reader->target[0] = '\0';
	for (;;) {
		struct header header;
		int64_t size = TRY(read_header(reader, &header));
		if (memcmp(&header, &(struct header){ 0 }, sizeof header) == 0)
			return reader->path[0] || reader->target[0] ? -EBADMSG : 0;
		if (NUMBER(header.checksum, INT64_MAX) != checksum_of(header))
			return -EBADMSG;
		if (header.type != GNU_LONG_PATH && header.type != GNU_LONG_TARGET) {
			TRY(parse_entry(reader, &header, out));
			out->size = size;
			return size && !S_ISREG(out->mode) ? -EBADMSG : 1;
		}
		TRY(read_long_text(reader, size,
				   header.type == GNU_LONG_PATH ? reader->path : reader->target));
	}
}
