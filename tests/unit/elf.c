// The ELF reader, given files that are cut short or damaged.
#include "sentry/loader/elf.h"

#include <string.h>
#include <sys/mman.h>

#include "tests/support/cmocka.h"

#define INTERPRETER "/lib/ld.so"

enum { BASE = 0x400000 };

static struct account account = { .limit = 1 << 20 };
static struct image {
	Elf64_Ehdr header;
	Elf64_Phdr interpreter, loads[ELF_SEGMENTS_MAX + 1];
	char path[sizeof INTERPRETER];
} image;
static size_t image_size;
static struct elf elf;

static void image_reset(void)
{
	image = (struct image){
		.header = { .e_ident = ELFMAG,
			    .e_type = ET_EXEC,
			    .e_machine = EM_X86_64,
			    .e_entry = BASE + 1,
			    .e_phoff = offsetof(struct image, interpreter),
			    .e_phentsize = sizeof(Elf64_Phdr),
			    .e_phnum = 2 },
		.interpreter = { PT_INTERP, .p_offset = offsetof(struct image, path),
				 .p_filesz = sizeof INTERPRETER },
		.path = INTERPRETER,
	};
	for (size_t i = 0; i < ARRAY_SIZE(image.loads); i++)
		image.loads[i] = (Elf64_Phdr){ PT_LOAD, PF_R | PF_X, .p_vaddr = BASE,
					       .p_filesz = 0x1000, .p_memsz = 0x1001 };
	image_size = offsetof(struct image, path) + sizeof image.path;
}

static long image_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	return (size_t)pos < image_size ? iobuf_write(buf, (char *)&image + pos, image_size - pos)
					: 0;
}

// Reads the image as exec does.
static long image_read(void)
{
	static const struct file_ops ops = { .pread = image_pread };
	OWNED(cred) cred = cred_new(&account, 0, 0, 0);
	OWNED(file) file = NULL;
	assert_int_equal(
		file_new_anonymous(
			&(struct anonymous_file){ &account, cred, &ops, .name = "image" }, &file),
		0);
	TRY(elf_read(file, &elf));
	char path[ABI_PATH_MAX];
	if (elf.interpreter_size) {
		TRY(elf_read_interpreter(&elf, path));
		assert_true(strlen(path) < elf.interpreter_size);
	}
	return 0;
}

static void a_good_file_is_described(void **state)
{
	image_reset();
	assert_int_equal(image_read(), 0);
	assert_false(elf.relocatable);
	assert_int_equal(elf.entry, BASE + 1);
	assert_int_equal(elf.start, BASE);
	assert_int_equal(elf.end, BASE + 0x2000);
	assert_int_equal(elf.headers_address, BASE + image.header.e_phoff);
	assert_int_equal(elf.segment_count, 1);
	assert_int_equal(elf.segments[0].prot, PROT_READ | PROT_EXEC);
	image.header.e_phnum = 1 + ELF_SEGMENTS_MAX;
	assert_int_equal(image_read(), 0);
}

static void a_file_cut_short_anywhere_is_refused(void **state)
{
	for (image_reset(); image_size--;)
		assert_int_equal(image_read(), -ENOEXEC);
}

#define assert_refused(field, value) \
	(image_reset(), image.field = (value), assert_int_equal(image_read(), -ENOEXEC))

static void a_bad_header_is_refused(void **state)
{
	assert_refused(header.e_ident[EI_MAG3], 'G');
	assert_refused(header.e_type, ET_REL);
	assert_refused(header.e_machine, EM_386);
	assert_refused(header.e_phentsize, sizeof(Elf32_Phdr));
	assert_refused(header.e_phnum, 0);
	assert_refused(header.e_phnum, 1); // nothing to load
	assert_refused(header.e_phnum, 2 + ELF_SEGMENTS_MAX);
	assert_refused(header.e_phnum, PN_XNUM);
	assert_refused(header.e_phoff, INT64_MAX);
	assert_refused(header.e_phoff, UINT64_MAX);
}

static void a_bad_segment_is_refused(void **state)
{
	assert_refused(loads[0].p_filesz, 0x1002);
	assert_refused(loads[0].p_memsz, UINT64_MAX);
	assert_refused(loads[0].p_vaddr, ABI_USER_TOP - ABI_PAGE);
	assert_refused(loads[0].p_vaddr, -ABI_PAGE);
	assert_refused(loads[0].p_offset, 1);
	assert_refused(loads[0].p_offset, -ABI_PAGE);
}

static void a_bad_interpreter_is_refused(void **state)
{
	assert_refused(interpreter.p_filesz, 1);
	assert_refused(interpreter.p_filesz, sizeof INTERPRETER - 1); // no NUL
	assert_refused(interpreter.p_filesz, ABI_PATH_MAX + 1);
	assert_refused(interpreter.p_offset, UINT64_MAX);
}

static void assert_safe_to_lay_out(void)
{
	assert_in_range(elf.segment_count, 1, ELF_SEGMENTS_MAX);
	assert_true(elf.start < elf.end && elf.end <= ABI_USER_TOP);
	assert_int_equal(__builtin_popcountl(elf.alignment), 1);
	for (size_t i = 0; i < elf.segment_count; i++) {
		const struct elf_segment *segment = &elf.segments[i];
		assert_in_range(segment->address, elf.start, elf.end);
		assert_in_range(segment->memory_size, segment->file_size,
				elf.end - segment->address);
		assert_true(segment->offset <= INT64_MAX - segment->file_size);
	}
}

static void no_damaged_byte_gets_past_the_bounds(void **state)
{
	for (size_t at = 0; at < offsetof(struct image, loads[1]); at++)
		for (int value = 0; value <= UINT8_MAX; value++) {
			image_reset();
			((uint8_t *)&image)[at] = (uint8_t)value;
			long result = image_read();
			if (result == 0)
				assert_safe_to_lay_out();
			else
				assert_int_equal(result, -ENOEXEC);
		}
	assert_int_equal(account.used, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_good_file_is_described),
		cmocka_unit_test(a_file_cut_short_anywhere_is_refused),
		cmocka_unit_test(a_bad_header_is_refused),
		cmocka_unit_test(a_bad_segment_is_refused),
		cmocka_unit_test(a_bad_interpreter_is_refused),
		cmocka_unit_test(no_damaged_byte_gets_past_the_bounds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
