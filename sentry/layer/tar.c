#include "sentry/layer/tar.h"

#include <stdio.h>
#include <sys/sysmacros.h>
#include <tar.h>

#include "base/clock.h"
#include "fs/host/io.h"

static const struct {
	char letter;
	mode_t type;
} types[] = { { REGTYPE, S_IFREG },  { LNKTYPE, 0 },	    { SYMTYPE, S_IFLNK },
	      { CHRTYPE, S_IFCHR },  { BLKTYPE, S_IFBLK },  { DIRTYPE, S_IFDIR },
	      { FIFOTYPE, S_IFIFO }, { AREGTYPE, S_IFREG }, { CONTTYPE, S_IFREG } };

long tar_type_of(char letter)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i].letter == letter)
			return types[i].type;
	return -EINVAL;
}

int64_t tar_checksum(struct tar_header header)
{
	memset(header.checksum, ' ', sizeof header.checksum);
	int64_t sum = 0;
	for (size_t i = 0; i < sizeof header; i++)
		sum += ((const uint8_t *)&header)[i];
	return sum;
}

void tar_add_xattr(struct text *xattrs, const char *name, const void *value, size_t size)
{
	text_append(xattrs, &(uint32_t){ htole32((uint32_t)size) }, sizeof(uint32_t));
	text_append(xattrs, name, strlen(name) + 1);
	text_append(xattrs, value, size);
}

bool tar_next_xattr(struct cursor *xattrs, const char **name, struct cursor *value)
{
	uint32_t size;
	if (cur_le32(xattrs, &size) < 0)
		return false;
	*name = (const char *)xattrs->at;
	return cur_skip(xattrs, strlen(*name) + 1) == 0 && cur_split(xattrs, size, value) == 0;
}

#define PUT_NUMBER(field, value) put_number(field, sizeof(field), value)

// In octal if that fits.
static void put_number(char *field, size_t size, uint64_t value)
{
	if ((size_t)snprintf(field, size, "%0*lo", (int)size - 1, value) < size)
		return;
	for (size_t i = size; i-- > 0; value >>= 8)
		field[i] = (char)value;
	field[0] = (char)TAR_BINARY_NUMBER;
}

// Where the next header is, after `size` bytes from `data_at`.
static long end_of_data(off_t data_at, int64_t size)
{
	off_t end;
	if (add_overflows(data_at, size, &end) || end > INT64_MAX - 4L * TAR_BLOCK)
		return -EFBIG;
	return ALIGN_UP(end, TAR_BLOCK);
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
	struct tar_header header = { .type = type, .magic = TMAGIC, .version = TVERSION };
	memcpy(header.path, entry->path, strnlen(entry->path, sizeof header.path));
	memcpy(header.target, entry->target, strnlen(entry->target, sizeof header.target));
	PUT_NUMBER(header.mode, entry->mode & ALLPERMS);
	PUT_NUMBER(header.uid, entry->uid);
	PUT_NUMBER(header.gid, entry->gid);
	PUT_NUMBER(header.size, (uint64_t)entry->size);
	PUT_NUMBER(header.mtime, (uint64_t)MAX(entry->mtime.tv_sec, 0));
	PUT_NUMBER(header.major, major(entry->rdev));
	PUT_NUMBER(header.minor, minor(entry->rdev));
	PUT_NUMBER(header.checksum, (uint64_t)tar_checksum(header));
	TRY(write_all(writer->file, writer->end, &header, sizeof header));
	writer->data_at = writer->end + TAR_BLOCK;
	writer->end = TRY(end_of_data(writer->data_at, entry->size));
	return 0;
}

// "LENGTH KEY=VALUE\n", where the length counts its own digits.
static void add_record(struct text *records, const char *key, const void *value, size_t size)
{
	size_t rest = strlen(key) + size + strlen(" =\n"), len = rest;
	while (len != rest + (size_t)snprintf(NULL, 0, "%zu", len))
		len++;
	text_printf(records, "%zu %s=", len, key);
	text_append(records, value, size);
	text_append(records, "\n", 1);
}

static void add_text(struct text *records, const char *key, const char *value)
{
	add_record(records, key, value, strlen(value));
}

static void add_time(struct text *records, struct timespec time)
{
	char text[48];
	if (time.tv_sec < 0 && time.tv_nsec)
		snprintf(text, sizeof text, "-%ld.%09ld", -(time.tv_sec + 1),
			 SECOND - time.tv_nsec);
	else // the very first second has no positive twin
		snprintf(text, sizeof text, "%ld.%09ld", MAX(time.tv_sec, -INT64_MAX),
			 time.tv_nsec);
	add_text(records, "mtime", text);
}

static void add_xattrs(struct text *records, struct cursor xattrs)
{
	struct cursor value;
	for (const char *name; tar_next_xattr(&xattrs, &name, &value);) {
		TEXT(key, &kernel_account);
		text_printf(&key, "SCHILY.xattr.");
		for (; *name; name++)
			text_printf(&key, *name == '=' || *name == '%' ? "%%%02X" : "%c", *name);
		records->failed |= key.failed;
		add_record(records, key.data ?: "", value.at, value.left);
	}
}

// GNU's form 1.0: the data begins with this map, which has a last extent at the file's end.
static void describe_holes(const struct tar_entry *entry, struct text *records, struct text *map)
{
	char size[24];
	snprintf(size, sizeof size, "%ld", entry->size);
	add_text(records, "GNU.sparse.major", "1");
	add_text(records, "GNU.sparse.minor", "0");
	add_text(records, "GNU.sparse.name", entry->path);
	add_text(records, "GNU.sparse.realsize", size);
	text_printf(map, "%zu\n", entry->extent_count + 1);
	for (size_t i = 0; i < entry->extent_count; i++)
		text_printf(map, "%ld\n%ld\n", entry->extents[i].offset, entry->extents[i].len);
	text_printf(map, "%s\n0\n", size);
}

static long put_records(struct tar_writer *writer, const struct text *records)
{
	struct tar_entry entry = { 0644, .size = (int64_t)records->len, .path = "PaxHeader",
				   .target = "" };
	if (records->len > TAR_RECORDS_MAX)
		return -E2BIG;
	TRY(put_header(writer, &entry, 'x'));
	return tar_put_data(writer, 0, records->data, records->len);
}

long tar_put_entry(struct tar_writer *writer, const struct tar_entry *entry)
{
	enum { FIELD = sizeof((struct tar_header *)0)->path };
	TEXT(records, &kernel_account);
	TEXT(map, &kernel_account);
	struct tar_entry stored = *entry;
	stored.size = 0;
	for (size_t i = 0; i < entry->extent_count; i++)
		stored.size += entry->extents[i].len;
	if (stored.size < entry->size) {
		describe_holes(entry, &records, &map);
		stored.path = "GNUSparseFile.0/file";
	}
	if (strlen(stored.path) > FIELD)
		add_text(&records, "path", entry->path);
	if (strlen(entry->target) > FIELD)
		add_text(&records, "linkpath", entry->target);
	if (entry->mtime.tv_nsec || entry->mtime.tv_sec < 0)
		add_time(&records, entry->mtime);
	add_xattrs(&records, entry->xattrs);
	if (records.failed || map.failed)
		return -ENOMEM;
	if (records.len)
		TRY(put_records(writer, &records));

	size_t type = 0;
	while (type < ARRAY_SIZE(types) && types[type].type != (entry->mode & S_IFMT))
		type++;
	off_t map_size = (off_t)ALIGN_UP(map.len, TAR_BLOCK);
	if (type == ARRAY_SIZE(types) || add_overflows(stored.size, map_size, &stored.size))
		return -EINVAL;
	TRY(put_header(writer, &stored, types[type].letter));
	TRY(tar_put_data(writer, 0, map.data, map.len));
	writer->data_at += map_size;
	return 0;
}

long tar_put_end(struct tar_writer *writer)
{
	static const char zeros[2 * TAR_BLOCK];
	return write_all(writer->file, writer->end, zeros, sizeof zeros);
}
