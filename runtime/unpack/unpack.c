#include "runtime/unpack/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/lasting.h"
#include "runtime/unpack/apply.h"
#include "runtime/unpack/tar_reader.h"
#include "runtime/unpack/unpacker.h"

struct job {
	const char *name;
	const struct archive *archives;
	size_t count;
	bool is_layer;
};

static long copy_out(struct draft *draft, const char *path, uint32_t number)
{
	const struct index_node *node = draft_find_regular(draft, path);
	return node ? log_failure(output_copy(&draft->output, node, number),
				  "cannot unpack the image's %s", path)
		    : 0;
}

static long build_tree(const void *argument)
{
	const struct job *job = argument;
	static struct draft draft; // never freed, since the unpacker ends
	draft = (struct draft){ { .open = unpacker_open, .remove = unpacker_remove },
				job->is_layer };
	TRY(log_failure(unpacker_open(UNPACKED_INDEX, &draft.output.index) ?: draft_begin(&draft),
			"cannot unpack %s", job->name));
	TRY(archives_apply(job->archives, job->count, &draft));
	if (!job->is_layer) {
		TRY(copy_out(&draft, "/etc/passwd", UNPACKED_PASSWD));
		TRY(copy_out(&draft, "/etc/group", UNPACKED_GROUP));
	}
	return log_failure(draft_write_index(&draft), "cannot unpack %s", job->name);
}

static long unpack(const struct job *job, hostfd directory, struct text *warnings)
{
	hostfd *inputs = lasting_array(job->count, sizeof *inputs);
	for (size_t i = 0; i < job->count; i++)
		inputs[i] = job->archives[i].file;
	return unpacker_run(&(struct unpacker){ job->name, build_tree, job, inputs, job->count,
						directory, .warnings = warnings });
}

long unpack_image(const struct archive *layers, size_t count, hostfd directory)
{
	return unpack(&(struct job){ "the image", layers, count }, directory, NULL);
}

long unpack_layer(const struct archive *archive, hostfd directory, struct text *warnings)
{
	return unpack(&(struct job){ archive->name, archive, 1, true }, directory, warnings);
}

// Makes no file for a plain archive.
static long write_inflated(const void *argument)
{
	const struct archive *archive = argument;
	int64_t inflated = 0;
	OWNED(stream) stream = NULL;
	TRY(stream_open(archive, &inflated, &stream));
	if (stream_is_plain(stream))
		return 0;
	static char piece[256 << 10];
	OWNED_FD file = HOSTFD_NONE;
	long result = unpacker_open(UNPACKED_FIRST_FILE, &file);
	for (long len; result >= 0 && (len = TRY(stream_read(stream, piece, sizeof piece)));)
		result = write_sparsely(file, inflated - len, piece, (size_t)len);
	return log_failure(result < 0 ? result : HOST(ftruncate(file.raw, inflated)),
			   "cannot decompress %s", archive->name);
}

long unpack_inflate(struct archive *archive, hostfd directory)
{
	TRY(unpacker_run(&(struct unpacker){ archive->name, write_inflated, archive, &archive->file,
					     1, directory }));
	long fd = HOST(openat(directory.raw, lasting_printf("%d", UNPACKED_FIRST_FILE),
			      O_RDONLY | O_CLOEXEC));
	if (fd == -ENOENT)
		return 0;
	long size = TRY(log_failure(fd < 0 ? fd : HOST(lseek((int)fd, 0, SEEK_END)),
				    "cannot decompress %s", archive->name));
	*archive = (struct archive){ archive->name, { (int)fd }, 0, size };
	return 0;
}

// Each member is these, then its path and its target, each with a NUL.
struct listed {
	int64_t offset, length, is_symlink;
};

static long list_members(const void *argument)
{
	const struct archive *archive = argument;
	OWNED(stream) stream = NULL;
	TRY(stream_open(archive, &(int64_t){ 0 }, &stream));
	if (!stream_is_plain(stream))
		return stream_damaged(stream, "it is compressed twice");
	CLEANUP(tar_reader_end) struct tar_reader reader = { stream };
	for (struct tar_entry entry; TRY(tar_next(&reader, &entry));) {
		bool is_link = S_ISLNK(entry.mode) || !(entry.mode & S_IFMT);
		if (!is_link && !(entry.extent_count == 1 && entry.extents[0].len == entry.size))
			continue;
		const char *path = entry.path + strspn(entry.path, "/");
		while (strncmp(path, "./", 2) == 0)
			path += 2;
		const char *target = is_link ? entry.target : "";
		struct listed listed = { stream_position(stream), entry.size, S_ISLNK(entry.mode) };
		TRY(unpacker_say(&listed, sizeof listed));
		TRY(unpacker_say(path, strlen(path) + 1));
		TRY(unpacker_say(target, strlen(target) + 1));
	}
	return 0;
}

static long cur_string(struct cursor *c, const char **out)
{
	*out = (const char *)c->at;
	return c->left ? cur_skip(c, strnlen(*out, c->left) + 1) : -EINVAL;
}

static long parse_members(struct cursor c, const struct archive *archive,
			  struct archive_member *out)
{
	long count = 0;
	for (struct listed listed; c.left; count++) {
		TRY(cur_bytes(&c, &listed, sizeof listed));
		if (listed.offset < 0 || listed.length < 0 ||
		    listed.length > archive->length - listed.offset)
			return -EINVAL;
		out[count] = (struct archive_member){ .is_symlink = listed.is_symlink,
						      .offset = archive->offset + listed.offset,
						      .length = listed.length };
		TRY(cur_string(&c, &out[count].path));
		TRY(cur_string(&c, &out[count].target));
	}
	return count;
}

long unpack_list(const struct archive *archive, struct archive_member **out)
{
	TEXT(said, &kernel_account);
	TRY(unpacker_run(&(struct unpacker){ archive->name, list_members, archive, &archive->file,
					     1, HOSTFD_NONE, &said }));
	char *lasting = lasting_array(said.len + 1, 1);
	memcpy(lasting, said.data ?: "", said.len);
	*out = lasting_array(said.len / sizeof(struct listed) + 1, sizeof **out);
	return log_failure(parse_members(cursor_of(lasting, said.len), archive, *out),
			   "cannot list %s", archive->name);
}
