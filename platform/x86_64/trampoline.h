// The code of the fast path.
//
// Only the two bytes of a `syscall` are overwritten, with the start of a `jmp rel32`. Its other
// three bytes are the code that follows, unchanged, so no instruction boundary is guessed and no
// branch target moves. That leaves 256 places where the trampoline can be.
#pragma once

#include "base/compiler.h"

enum { SYSCALL_BYTES = 0x050f, JUMP_SIZE = 5, TRAMPOLINE_SIZE = 20, TRAMPOLINE_CHOICES = 256 };

// Whether `code`, found at `site`, is a syscall that one atomic store can replace.
bool trampoline_can_patch(uint64_t site, const uint8_t code[JUMP_SIZE]);
// The first of those places, given the five bytes at `site`.
uint64_t trampoline_window(uint64_t site, const uint8_t code[JUMP_SIZE]);
// What replaces SYSCALL_BYTES, for a trampoline at `choice` bytes into the window.
uint16_t trampoline_jump(unsigned choice);
// The trampoline changes only rcx and r11, so a thread inside it can be moved back to the site.
void trampoline_write(uint8_t code[TRAMPOLINE_SIZE], uint64_t address, uint64_t site,
		      uint64_t entry);
