#include "platform/x86_64/trampoline.h"

#include <string.h>

#include "platform/x86_64/regs.h"

bool trampoline_can_patch(uint64_t site, const uint8_t code[JUMP_SIZE])
{
	enum { LINE_SIZE = 64 };
	return (code[0] | code[1] << 8) == SYSCALL_BYTES && site % LINE_SIZE != LINE_SIZE - 1;
}

uint64_t trampoline_window(uint64_t site, const uint8_t code[JUMP_SIZE])
{
	int32_t distance;
	memcpy(&distance, (uint8_t[]){ 0, code[2], code[3], code[4] }, sizeof distance);
	return site + JUMP_SIZE + (uint64_t)(int64_t)distance;
}

uint16_t trampoline_jump(unsigned choice)
{
	return (uint16_t)(0xe9 | choice << 8);
}

void trampoline_write(uint8_t code[TRAMPOLINE_SIZE], uint64_t address, uint64_t site,
		      uint64_t entry)
{
	static const uint8_t model[TRAMPOLINE_SIZE] = {
		0x48, 0x8d, 0x0d, 0, 0, 0, 0,	       // lea after_the_site(%rip), %rcx
		0x49, 0xbb, 0,	  0, 0, 0, 0, 0, 0, 0, // movabs $entry, %r11
		0x41, 0xff, 0xe3,		       // jmp *%r11
	};
	int32_t back = (int32_t)(site + SYSCALL_INSTRUCTION_SIZE - (address + 7));
	memcpy(code, model, sizeof model);
	memcpy(code + 3, &back, sizeof back);
	memcpy(code + 9, &entry, sizeof entry);
}
