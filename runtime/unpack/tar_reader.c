#include "runtime/unpack/tar_reader.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <tar.h>

#include "base/cred.h"
#include "base/log.h"

enum {
	GNU_DIRECTORY = 'D',
	GNU_LONG_TARGET = 'K',
	GNU_LONG_PATH = 'L',
	GNU_SPARSE = 'S',
	GNU_LABEL = 'V',
	SOLARIS_PAX = 'X',
	PAX_GLOBAL = 'g',
	PAX_LOCAL = 'x',
};
enum { PREAMBLES_MAX = 64, EXTENTS_IN_BLOCK = 21, EXTENTS_MAX = 1 << 22 };

#define NUMBER(field, most) get_number(reader, field, sizeof(field), most)

// In octal, or in base 256 with a sign.
static bool parse_number(const char *field, size_t size, int64_t *out)
{
	if (field[0] & TAR_BINARY_NUMBER) {
		*out = (field[0] & 0x3f) - (field[0] & 0x40);
		for (size_t at = 1; at < size; at++)
			if (mul_overflows(*out, 256, out) ||
			    add_overflows(*out, (uint8_t)field[at], out))
				return false;
		return true;
	}
	size_t at = 0;
	while (at < size && field[at] == ' ')
		at++;
	for (*out = 0; at < size && field[at] >= '0' && field[at] <= '7'; at++)
		*out = *out * 8 + (field[at] - '0');
	return at == size || !field[at] || field[at] == ' ';
}

static long get_number(const struct tar_reader *reader, const char *field, size_t size,
		       int64_t most)
{
	int64_t value;
	return parse_number(field, size, &value) && value >= 0 && value <= most
		       ? value
		       : stream_damaged(reader->stream, "a header has a bad number");
}

// Some old tools summed signed bytes.
static bool has_right_checksum(const struct tar_header *header)
{
	int64_t said, sum = tar_checksum(*header), high_bytes = 0;
	for (size_t i = 0; i < sizeof *header; i++)
		high_bytes += ((const uint8_t *)header)[i] >> 7;
	return parse_number(header->checksum, sizeof header->checksum, &said) &&
	       (said == sum || said == sum - 256 * high_bytes);
}

// Gives 0 at the end, which some tools neither mark nor pad.
static long read_header(struct tar_reader *reader, struct tar_header *out)
{
	struct stream *stream = reader->stream;
	TRY(stream_skip(stream, reader->data_end - stream_position(stream)));
	TRY(stream_read(stream, out, (size_t)(-reader->data_end & (TAR_BLOCK - 1))));
	*out = (struct tar_header){ 0 };
	long len = TRY(stream_read(stream, out, sizeof *out));
	reader->data_end = stream_position(stream);
	if (memcmp((const char *)out, (const char[TAR_BLOCK]){ 0 }, TAR_BLOCK) == 0)
		return 0;
	if (len == TAR_BLOCK && has_right_checksum(out))
		return 1;
	return stream_damaged(stream, reader->data_end <= TAR_BLOCK
					      ? "it is no tar archive: plain, gzip or zstd"
				      : len < TAR_BLOCK ? "it is cut short"
							: "a header has a wrong checksum");
}

static long expect_data(struct tar_reader *reader, int64_t size)
{
	TRY(stream_expect(reader->stream, size));
	reader->data_end = stream_position(reader->stream) + size;
	return 0;
}

static long check(const struct tar_reader *reader, const char *fault)
{
	return fault ? stream_damaged(reader->stream, fault) : 0;
}

// One of the entries that describe the next.
static long read_preamble(struct tar_reader *reader, const struct tar_header *header)
{
	size_t size = (size_t)TRY(NUMBER(header->size, TAR_RECORDS_MAX));
	TRY(expect_data(reader, (int64_t)size));
	SCRATCH char *text = mem_alloc(&kernel_account, size + 1);
	if (!text)
		return log_failure(-ENOMEM, "%s", stream_name(reader->stream));
	TRY(stream_read_all(reader->stream, text, size));
	struct pax *pax = header->type == PAX_GLOBAL ? &reader->global : &reader->local;
	if (header->type != GNU_LONG_PATH && header->type != GNU_LONG_TARGET)
		return header->type == GNU_LABEL ? 0 : check(reader, pax_parse(pax, text, size));
	char *path = header->type == GNU_LONG_PATH ? pax->path : pax->target;
	return snprintf(path, ABI_PATH_MAX, "%s", text) < ABI_PATH_MAX
		       ? 0
		       : check(reader, "a path is longer than 4095 bytes");
}

static long add_to_map(struct tar_reader *reader, int64_t number)
{
	struct text *map = &reader->local.extents;
	text_append(map, &number, sizeof number);
	bool fits = !map->failed && map->len <= EXTENTS_MAX * sizeof(struct tar_extent);
	return fits ? 0 : check(reader, "a sparse file has too many parts");
}

static long add_gnu_extents(struct tar_reader *reader, const char (*extents)[2][12], size_t count)
{
	for (size_t i = 0; i < count && extents[i][0][0]; i++) {
		TRY(add_to_map(reader, TRY(NUMBER(extents[i][0], INT64_MAX))));
		TRY(add_to_map(reader, TRY(NUMBER(extents[i][1], INT64_MAX))));
	}
	return 0;
}

// It begins in the header, and goes on in blocks that the size does not count.
static long read_gnu_map(struct tar_reader *reader, const struct tar_header *header)
{
	reader->local.real_size = TRY(NUMBER(header->gnu.real_size, INT64_MAX));
	TRY(add_gnu_extents(reader, header->gnu.extents, ARRAY_SIZE(header->gnu.extents)));
	struct {
		char extents[EXTENTS_IN_BLOCK][2][12], is_extended, pad[7];
	} block = { .is_extended = header->gnu.is_extended };
	while (block.is_extended) {
		TRY(stream_read_all(reader->stream, &block, sizeof block));
		TRY(add_gnu_extents(reader, (const char(*)[2][12])block.extents, EXTENTS_IN_BLOCK));
	}
	return 0;
}

// It fills the first blocks of the data, with a number on each line. The first is the count.
static long read_pax_map(struct tar_reader *reader)
{
	char block[TAR_BLOCK], line[24];
	size_t len = 0;
	for (int64_t wanted = -1, at = 0; wanted; at = (at + 1) % TAR_BLOCK) {
		if (at == 0)
			TRY(stream_read_all(reader->stream, block, sizeof block));
		line[len++] = block[at];
		if (block[at] != '\n' && len < sizeof line - 1)
			continue;
		line[len] = '\0';
		len = 0;
		const char *rest = line;
		long number = pax_number(&rest);
		if (number < 0 || *rest != '\n' || (wanted < 0 && number > EXTENTS_MAX))
			return check(reader, "the map of a sparse file is malformed");
		if (wanted > 0)
			TRY(add_to_map(reader, number));
		wanted = wanted < 0 ? 2 * number : wanted - 1;
	}
	return 0;
}

static long find_extents(struct tar_reader *reader, int64_t stored, struct tar_entry *entry)
{
	struct pax *pax = &reader->local;
	if (pax->sparse_major == 1)
		TRY(read_pax_map(reader));
	if (pax->real_size < 0 && !pax->extents.len) {
		TRY(add_to_map(reader, 0));
		TRY(add_to_map(reader, stored));
	}
	entry->size = pax->real_size < 0 ? stored : pax->real_size;
	entry->extents = (const struct tar_extent *)pax->extents.data;
	entry->extent_count = pax->extents.len / sizeof entry->extents[0];
	int64_t end = 0, left = reader->data_end - stream_position(reader->stream);
	for (size_t i = 0; i < entry->extent_count; i++) {
		struct tar_extent extent = entry->extents[i];
		if (extent.offset < end || extent.len > entry->size - extent.offset)
			return check(reader, "the map of a sparse file is malformed");
		end = extent.offset + extent.len;
		left -= extent.len;
	}
	return left ? check(reader, "the map of a sparse file does not match its data") : 0;
}

static long find_id(struct tar_reader *reader, int64_t local, int64_t global, const char field[8])
{
	int64_t id = local >= 0	   ? local
		     : global >= 0 ? global
				   : get_number(reader, field, 8, INT64_MAX);
	return TRY(id) < ID_NONE ? id : check(reader, "an owner does not fit in 32 bits");
}

static long parse_attributes(struct tar_reader *reader, const struct tar_header *header,
			     struct tar_entry *entry)
{
	const struct pax *local = &reader->local, *global = &reader->global;
	entry->mode |= (mode_t)TRY(NUMBER(header->mode, INT64_MAX)) & ALLPERMS;
	entry->uid = (uid_t)TRY(find_id(reader, local->uid, global->uid, header->uid));
	entry->gid = (gid_t)TRY(find_id(reader, local->gid, global->gid, header->gid));
	if (local->has_mtime || global->has_mtime)
		entry->mtime = local->has_mtime ? local->mtime : global->mtime;
	else if (!parse_number(header->mtime, sizeof header->mtime, &entry->mtime.tv_sec))
		return check(reader, "a header has a bad time");
	if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) {
		unsigned major = (unsigned)TRY(NUMBER(header->major, 0xfff));
		entry->rdev = makedev(major, (unsigned)TRY(NUMBER(header->minor, 0xfffff)));
	}
	entry->xattrs = cursor_of(local->xattrs.data, local->xattrs.len);
	return 0;
}

static long parse_entry(struct tar_reader *reader, const struct tar_header *header,
			struct tar_entry *out)
{
	struct pax *pax = &reader->local;
	TRY(check(reader, pax_finish(pax)));
	bool has_prefix = memcmp(header->magic, TMAGIC, TMAGLEN) == 0 && header->prefix[0];
	if (!pax->path[0])
		snprintf(pax->path, sizeof pax->path, "%.155s%s%.100s",
			 has_prefix ? header->prefix : "", has_prefix ? "/" : "", header->path);
	if (!pax->target[0])
		snprintf(pax->target, sizeof pax->target, "%.100s", header->target);
	if (pax->unknown_owner)
		log_warning("%s: left %s out of the access control list of %s: it has no number",
			    stream_name(reader->stream), pax->unknown_owner, pax->path);
	long type = header->type == GNU_SPARSE	    ? S_IFREG
		    : header->type == GNU_DIRECTORY ? S_IFDIR
						    : tar_type_of(header->type);
	if (type < 0)
		return check(reader, "an entry is of an unknown type");
	int64_t stored = pax->size >= 0 ? pax->size : TRY(NUMBER(header->size, INT64_MAX));
	if (header->type == GNU_SPARSE)
		TRY(read_gnu_map(reader, header));
	// Some tools give the size of a directory or a link, though no data follows.
	TRY(expect_data(reader, type == S_IFREG || header->type == GNU_DIRECTORY ? stored : 0));
	for (size_t len = strlen(pax->path); len && pax->path[len - 1] == '/';) {
		pax->path[--len] = '\0';
		type = type == S_IFREG ? S_IFDIR : type; // V7 has no letter for one
	}
	*out = (struct tar_entry){ (mode_t)type, .path = pax->path, .target = pax->target };
	TRY(parse_attributes(reader, header, out));
	return type == S_IFREG ? find_extents(reader, stored, out) : 0;
}

long tar_next(struct tar_reader *reader, struct tar_entry *out)
{
	static const char preambles[] = { GNU_LONG_PATH, GNU_LONG_TARGET, GNU_LABEL,
					  SOLARIS_PAX,	 PAX_GLOBAL,	  PAX_LOCAL };
	if (!reader->data_end)
		pax_reset(&reader->global);
	pax_reset(&reader->local);
	bool is_begun = false;
	for (int count = 0; count < PREAMBLES_MAX; count++) {
		struct tar_header header;
		if (!TRY(read_header(reader, &header)))
			return is_begun ? check(reader, "it is cut short") : 0;
		if (!memchr(preambles, header.type, sizeof preambles)) {
			TRY(parse_entry(reader, &header, out));
			return 1;
		}
		is_begun |= header.type != PAX_GLOBAL && header.type != GNU_LABEL;
		TRY(read_preamble(reader, &header));
	}
	return check(reader, "an entry has too many headers");
}

void tar_reader_end(struct tar_reader *reader)
{
	pax_free(&reader->global);
	pax_free(&reader->local);
}
