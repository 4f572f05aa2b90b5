// Reading ELF executables.
//
// Trust: the file is the guest's, and may change after it is read. Only this copy is used.
#pragma once

#include <elf.h>

#include "fs/vfs/file.h"

enum { ELF_SEGMENTS_MAX = 128 };

struct elf {
	struct file *file; // borrowed
	bool relocatable;
	uint64_t entry, headers_address, header_count;
	uint64_t start, end, alignment; // of all the segments together
	bool executable_stack;
	uint64_t interpreter_offset, interpreter_size; // the size is 0 if there is none
	size_t segment_count;
	struct elf_segment {
		uint64_t address, offset, file_size, memory_size;
		int prot;
	} segments[ELF_SEGMENTS_MAX];
};

// Gives -ENOEXEC for anything but a well-formed executable or shared object for this CPU.
MUST_USE long elf_read(struct file *file, struct elf *out);
// `path` holds ABI_PATH_MAX bytes.
MUST_USE long elf_read_interpreter(const struct elf *elf, char *path);
