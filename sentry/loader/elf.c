#include "sentry/loader/elf.h"

#include <sys/mman.h>

#include "base/cursor.h"
#include "platform/arch.h"

enum { HEADERS_SIZE_MAX = 64 << 10 };

static long read_exactly(struct file *file, void *buffer, size_t len, uint64_t offset)
{
	struct iobuf buf = iobuf_of(buffer, len);
	if (offset > INT64_MAX - len)
		return -ENOEXEC;
	return TRY(file_pread(file, &buf, (off_t)offset)) == (long)len ? 0 : -ENOEXEC;
}

static long add_segment(struct elf *elf, const Elf64_Phdr *header, uint64_t headers_offset)
{
	if (!header->p_memsz)
		return 0;
	if (elf->segment_count == ELF_SEGMENTS_MAX || header->p_filesz > header->p_memsz ||
	    header->p_memsz > ABI_USER_TOP || header->p_vaddr > ABI_USER_TOP - header->p_memsz ||
	    header->p_offset > INT64_MAX - 2 * ABI_USER_TOP ||
	    (header->p_filesz && (header->p_vaddr - header->p_offset) % ABI_PAGE))
		return -ENOEXEC;
	int prot = (header->p_flags & PF_R ? PROT_READ : 0) |
		   (header->p_flags & PF_W ? PROT_WRITE : 0) |
		   (header->p_flags & PF_X ? PROT_EXEC : 0);
	elf->segments[elf->segment_count++] =
		(struct elf_segment){ header->p_vaddr, header->p_offset, header->p_filesz,
				      header->p_memsz, prot };
	elf->start = MIN(elf->start, ALIGN_DOWN(header->p_vaddr, ABI_PAGE));
	elf->end = MAX(elf->end, ALIGN_UP(header->p_vaddr + header->p_memsz, ABI_PAGE));
	if (__builtin_popcountl(header->p_align) == 1)
		elf->alignment = MAX(elf->alignment, header->p_align);
	if (headers_offset - header->p_offset < header->p_filesz)
		elf->headers_address = header->p_vaddr + (headers_offset - header->p_offset);
	return 0;
}

static long parse_headers(struct cursor headers, uint64_t headers_offset, struct elf *elf)
{
	while (headers.left) {
		Elf64_Phdr header;
		TRY(cur_bytes(&headers, &header, sizeof header));
		if (header.p_type == PT_LOAD)
			TRY(add_segment(elf, &header, headers_offset));
		if (header.p_type == PT_GNU_STACK)
			elf->executable_stack = header.p_flags & PF_X;
		if (header.p_type == PT_INTERP && !elf->interpreter_size) {
			if (header.p_filesz < 2 || header.p_filesz > ABI_PATH_MAX)
				return -ENOEXEC;
			elf->interpreter_offset = header.p_offset;
			elf->interpreter_size = header.p_filesz;
		}
	}
	return elf->segment_count ? 0 : -ENOEXEC;
}

long elf_read(struct file *file, struct elf *out)
{
	Elf64_Ehdr header;
	TRY(read_exactly(file, &header, sizeof header, 0));
	size_t size = header.e_phnum * sizeof(Elf64_Phdr);
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != ARCH_ELF_MACHINE ||
	    (header.e_type != ET_EXEC && header.e_type != ET_DYN) ||
	    header.e_phentsize != sizeof(Elf64_Phdr) || !size || size > HEADERS_SIZE_MAX)
		return -ENOEXEC;
	SCRATCH void *headers = mem_alloc_raw(file->account, size);
	if (!headers)
		return -ENOMEM;
	TRY(read_exactly(file, headers, size, header.e_phoff));
	*out = (struct elf){ file,
			     header.e_type == ET_DYN,
			     header.e_entry,
			     .header_count = header.e_phnum,
			     .start = UINT64_MAX,
			     .alignment = ABI_PAGE };
	return parse_headers(cursor_of(headers, size), header.e_phoff, out);
}

long elf_read_interpreter(const struct elf *elf, char *path)
{
	TRY(read_exactly(elf->file, path, elf->interpreter_size, elf->interpreter_offset));
	return path[elf->interpreter_size - 1] ? -ENOEXEC : 0;
}
