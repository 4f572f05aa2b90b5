// The input is an archive, whose checksums are put right. It is applied once as a layer, or twice
// as an image, and must give an error or a sound index.
#include <unistd.h>

#include "runtime/unpack/apply.h"
#include "tests/fuzz/parsers/unpacked.h"

enum { BLOCK = 512, CHECKSUM_AT = 148, CHECKSUM_SIZE = 8 };

static hostfd archive_of(struct cursor input)
{
	SCRATCH uint8_t *bytes = copy_of(input);
	for (uint8_t *block = bytes; block + BLOCK <= bytes + input.left; block += BLOCK) {
		if (!block[CHECKSUM_AT])
			continue;
		memset(block + CHECKSUM_AT, ' ', CHECKSUM_SIZE);
		unsigned sum = 0;
		for (int i = 0; i < BLOCK; i++)
			sum += block[i];
		(void)snprintf((char *)block + CHECKSUM_AT, CHECKSUM_SIZE, "%06o", sum);
	}
	hostfd file;
	REQUIRE(host_memfd("archive", 0, &file) == 0);
	REQUIRE(write(file.raw, bytes, input.left) == (ssize_t)input.left);
	return file;
}

static long open_file(uint32_t number, hostfd *out)
{
	return host_memfd("file", 0, out);
}

static void remove_file(uint32_t number)
{
}

static void unpack(struct archive archive, bool is_layer)
{
	OWNED_FD index = HOSTFD_NONE;
	CLEANUP(draft_end) struct draft draft = { { index, open_file, remove_file }, is_layer };
	REQUIRE(host_memfd("index", 0, &index) == 0 && draft_begin(&draft) == 0);
	draft.output.index = index;
	if (archives_apply((struct archive[]){ archive, archive }, is_layer ? 1 : 2, &draft) < 0)
		return;
	IGNORE(draft_find_regular(&draft, "d/f"));
	REQUIRE(draft_write_index(&draft) == 0);
	size_t size = output_end(&draft.output);
	SCRATCH char *bytes = mem_alloc_raw(&kernel_account, size);
	REQUIRE(pread(index.raw, bytes, size, 0) == (ssize_t)size);
	use_index(cursor_of(bytes, size), true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	OWNED_FD file = archive_of(cursor_of(data, size));
	unpack((struct archive){ "archive", file, .length = (off_t)size }, true);
	unpack((struct archive){ "archive", file, .length = (off_t)size }, false);
	return 0;
}
