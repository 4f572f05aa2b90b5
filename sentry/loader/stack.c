// A new program's stack. From the top down: its name, the environment, the arguments, the
// platform's name and random bytes, the auxiliary vector, envp, argv and argc.

#include <string.h>

#include "platform/arch.h"
#include "sentry/loader/program.h"

enum { RANDOM_SIZE = 16, STACK_ALIGNMENT = 16 };

size_t stack_size_needed(const struct image_request *request)
{
	const struct arguments *arguments = request->arguments;
	size_t words = 1 + arguments->argc + 1 + arguments->envc + 1 + AUXV_WORDS_MAX + 1;
	return ALIGN_UP(words * sizeof(uint64_t) + RANDOM_SIZE + sizeof ARCH_NAME +
				arguments->strings.len + strlen(request->name) + 1,
			STACK_ALIGNMENT);
}

static void fill_auxv(uint64_t *auxv, const struct image_request *request,
		      const struct image_addresses *at, uint64_t random, uint64_t name)
{
	const struct elf *elf = &request->program->elf;
	const struct cred *cred = request->cred;
	const uint64_t pairs[][2] = {
		{ AT_SYSINFO_EHDR, STUB_VDSO },
		{ AT_MINSIGSTKSZ, ALIGN_UP(-sigframe_address(0) + 64, STACK_ALIGNMENT) },
		{ AT_HWCAP, cpu_hwcap() },
		{ AT_PAGESZ, ABI_PAGE },
		{ AT_CLKTCK, ABI_CLOCK_TICKS },
		{ AT_PHDR, at->bias + elf->headers_address },
		{ AT_PHENT, sizeof(Elf64_Phdr) },
		{ AT_PHNUM, elf->header_count },
		{ AT_BASE, at->interpreter_bias },
		{ AT_FLAGS, 0 },
		{ AT_ENTRY, at->bias + elf->entry },
		{ AT_UID, cred_show_uid(cred, cred->uid) },
		{ AT_EUID, cred_show_uid(cred, cred->euid) },
		{ AT_GID, cred_show_gid(cred, cred->gid) },
		{ AT_EGID, cred_show_gid(cred, cred->egid) },
		{ AT_SECURE, request->secure },
		{ AT_RANDOM, random },
		{ AT_HWCAP2, cpu_hwcap2() },
		{ AT_EXECFN, name },
		{ AT_PLATFORM, random + RANDOM_SIZE },
	};
	_Static_assert(ARRAY_SIZE(pairs) < AUXV_WORDS_MAX / 2, "AT_NULL follows");
	memcpy(auxv, pairs, sizeof pairs);
}

long stack_build(struct mm *mm, const struct image_request *request,
		 const struct image_addresses *addresses)
{
	const struct arguments *arguments = request->arguments;
	struct mm_layout *layout = &mm->layout;
	size_t size = stack_size_needed(request), name_size = strlen(request->name) + 1;
	SCRATCH char *stack = mem_alloc(mm->account, size);
	if (!stack)
		return -ENOMEM;
	uint64_t bottom = layout->stack_start = addresses->stack_top - size;
	size_t name = size - sizeof(uint64_t) - name_size, strings = name - arguments->strings.len;
	size_t random = strings - sizeof ARCH_NAME - RANDOM_SIZE;
	memcpy(stack + name, request->name, name_size);
	memcpy(stack + strings, arguments->strings.data, arguments->strings.len);
	memcpy(stack + random + RANDOM_SIZE, ARCH_NAME, sizeof ARCH_NAME);
	host_random(stack + random, RANDOM_SIZE);

	uint64_t *word = (uint64_t *)stack;
	*word++ = arguments->argc;
	layout->arg_start = bottom + strings;
	for (size_t i = 0; i < arguments->argc + arguments->envc; i++) {
		*word++ = bottom + strings;
		strings += strlen(stack + strings) + 1;
		if (i + 1 == arguments->argc) {
			layout->arg_end = layout->env_start = bottom + strings;
			word++;
		}
	}
	layout->env_end = bottom + strings;
	fill_auxv(layout->auxv, request, addresses, bottom + random, bottom + name);
	memcpy(word + 1, layout->auxv, sizeof layout->auxv);
	return mm_access(mm, bottom, stack, size, true) == size ? 0 : -ENOMEM;
}
