// The top 4 GiB of every address space are the stub's; the guest has all below.
//
// From GUEST_TOP up: the name view, bounce buffers, slots (which grow down), published state, the
// image, globals, thread areas, and the host's vDSO.
//
// The first thread's slot and area share a page table with the image, which keeps fork cheap.
// The assembler and the linker read this file too.
#pragma once

#define GUEST_BOTTOM 0x10000
#define GUEST_TOP 0x7fff00000000

#define STUB_VIEW 0x7fff10000000

#define STUB_THREADS_MAX 16384 // in one address space
#define STUB_SLOT_SIZE 0x8000
// The first threads can each have a bounce buffer, for data that is too large for the slot.
#define STUB_BOUNCE_BUFFERS 64
#define STUB_BOUNCE_SIZE 0x40000
#define STUB_PUBLISHED_SIZE 0xc8000
#define STUB_SLOTS_SIZE 0x210c8000 // with the bounce buffers and the published state

#define STUB_IMAGE 0x7fff40100000 // and the end of the slots
#define STUB_PUBLISHED (STUB_IMAGE - STUB_PUBLISHED_SIZE)
#define STUB_HEADER_OFFSET 0x200
#define STUB_TEXT 0x7fff40104000 // only calls made from here can reach the host
#define STUB_TEXT_END 0x7fff4010c000
#define STUB_VDSO STUB_TEXT_END
#define STUB_VDSO_SIZE 0x1000
#define STUB_GLOBALS 0x7fff4010f000
#define STUB_TITLE (STUB_GLOBALS + 0xc00) // the command line that the host shows
#define STUB_TITLE_SIZE 0x400

// An area is private memory: a signal stack, then a stack, then a struct stub_thread.
#define STUB_AREAS 0x7fff40110000
#define STUB_AREA_SIZE 0x10000
#define STUB_AREAS_AT_ONCE 8
#define STUB_SIGNAL_STACK_SIZE 0xe000
#define STUB_THREAD_OFFSET 0xf800
