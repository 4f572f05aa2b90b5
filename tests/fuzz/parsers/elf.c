// The input is a file that a guest executes.
#include "sentry/loader/elf.h"

#include "tests/fuzz/parsers/input.h"

static long input_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct cursor rest = *(struct cursor *)file->private;
	return cur_skip(&rest, (size_t)pos) < 0 ? 0 : iobuf_write(buf, rest.at, rest.left);
}

// What the loader takes for granted.
static void require_safe_to_lay_out(const struct elf *elf)
{
	REQUIRE(elf->segment_count >= 1 && elf->segment_count <= ELF_SEGMENTS_MAX);
	REQUIRE(elf->start < elf->end && elf->end <= ABI_USER_TOP);
	REQUIRE(__builtin_popcountl(elf->alignment) == 1 && elf->alignment >= ABI_PAGE);
	for (const struct elf_segment *at = elf->segments; at < elf->segments + elf->segment_count;
	     at++) {
		REQUIRE(at->address >= elf->start && at->address < elf->end);
		REQUIRE(at->file_size <= at->memory_size);
		REQUIRE(at->memory_size <= elf->end - at->address);
		REQUIRE(at->offset <= INT64_MAX - at->file_size);
	}
}

static void read_as_exec_does(struct account *account, struct cursor input)
{
	static const struct file_ops ops = { .pread = input_pread };
	OWNED(cred) cred = cred_new(account, 0, 0, 0);
	OWNED(file) file = NULL;
	struct anonymous_file spec = { account, cred, &ops, &input, .name = "input" };
	REQUIRE(file_new_anonymous(&spec, &file) == 0);
	struct elf elf;
	long result = elf_read(file, &elf);
	REQUIRE(result == 0 || result == -ENOEXEC);
	if (result < 0)
		return;
	require_safe_to_lay_out(&elf);
	char path[ABI_PATH_MAX];
	if (elf.interpreter_size && elf_read_interpreter(&elf, path) == 0)
		REQUIRE(strlen(path) < elf.interpreter_size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	struct account account = { .limit = 1 << 20 };
	read_as_exec_does(&account, cursor_of(data, size));
	REQUIRE(account.used == 0);
	return 0;
}
