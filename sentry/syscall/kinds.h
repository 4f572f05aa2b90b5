// The kinds of syscall argument. Each fixes the C type that the handler takes, how --strace prints
// it, and what the stub copies into the slot ahead of the call. Copying ahead is only a shortcut:
// copy_in reads any address, and copy_out needs no kind at all.
#pragma once

#include <sys/types.h>

#include "base/abi.h"

// KIND(name, C type, how it prints, what rides, size)
// RIDE_ARRAY rides `size` bytes for each unit of the next argument.
#define ARGUMENT_KINDS(KIND)                                         \
	KIND(INT, int, SHOW_INT, RIDE_NOTHING, 0)                    \
	KIND(UINT, unsigned, SHOW_UINT, RIDE_NOTHING, 0)             \
	KIND(LONG, long, SHOW_LONG, RIDE_NOTHING, 0)                 \
	KIND(ULONG, uint64_t, SHOW_HEX, RIDE_NOTHING, 0)             \
	KIND(SIZE, size_t, SHOW_SIZE, RIDE_NOTHING, 0)               \
	KIND(OFFSET, off_t, SHOW_LONG, RIDE_NOTHING, 0)              \
	KIND(FD, int, SHOW_INT, RIDE_NOTHING, 0)                     \
	KIND(DIRFD, int, SHOW_DIRFD, RIDE_NOTHING, 0)                \
	KIND(PID, pid_t, SHOW_INT, RIDE_NOTHING, 0)                  \
	KIND(ID, uint32_t, SHOW_INT, RIDE_NOTHING, 0)                \
	KIND(SIGNAL, int, SHOW_SIGNAL, RIDE_NOTHING, 0)              \
	KIND(MODE, unsigned, SHOW_OCTAL, RIDE_NOTHING, 0)            \
	KIND(FLAGS, unsigned, SHOW_HEX32, RIDE_NOTHING, 0)           \
	KIND(OPEN_FLAGS, unsigned, SHOW_OPEN_FLAGS, RIDE_NOTHING, 0) \
	KIND(ADDR, gaddr, SHOW_ADDRESS, RIDE_NOTHING, 0)             \
	KIND(OUT, gaddr, SHOW_ADDRESS, RIDE_NOTHING, 0)              \
	KIND(OUT_BYTES, gaddr, SHOW_OUT_BYTES, RIDE_NOTHING, 0)      \
	KIND(PATH, gaddr, SHOW_STRING, RIDE_STRING, 0)               \
	KIND(STRINGS, gaddr, SHOW_STRINGS, RIDE_NOTHING, 0)          \
	KIND(IN_BYTES, gaddr, SHOW_IN_BYTES, RIDE_ARRAY, 1)          \
	KIND(IN_STRUCT, gaddr, SHOW_ADDRESS, RIDE_ARRAY, 1)          \
	KIND(IN_POLLFDS, gaddr, SHOW_ADDRESS, RIDE_ARRAY, 8)         \
	KIND(IN_IOVECS, gaddr, SHOW_ADDRESS, RIDE_ARRAY, 16)         \
	KIND(IN_4, gaddr, SHOW_ADDRESS, RIDE_FIXED, 4)               \
	KIND(IN_8, gaddr, SHOW_ADDRESS, RIDE_FIXED, 8)               \
	KIND(IN_16, gaddr, SHOW_ADDRESS, RIDE_FIXED, 16)             \
	KIND(IN_32, gaddr, SHOW_ADDRESS, RIDE_FIXED, 32)             \
	KIND(IN_64, gaddr, SHOW_ADDRESS, RIDE_FIXED, 64)             \
	KIND(IN_128, gaddr, SHOW_ADDRESS, RIDE_FIXED, 128)

#define KIND_ENUM(name, ...) KIND_##name,
enum argument_kind { KIND_NONE, ARGUMENT_KINDS(KIND_ENUM) };
#undef KIND_ENUM

#define KIND_TYPE(name, T, ...) typedef T kind_##name;
ARGUMENT_KINDS(KIND_TYPE)
#undef KIND_TYPE

// Expands F(index, kind) for each of up to six kinds, which follow an ignored first argument.
#define EACH_KIND(F, ...) \
	PASTE(EACH_KIND_, KIND_COUNT_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0, ))(F, __VA_ARGS__)
#define KIND_COUNT_(first, a, b, c, d, e, f, count, ...) count
#define EACH_KIND_0(F, first)
#define EACH_KIND_1(F, first, a) F(0, a)
#define EACH_KIND_2(F, first, a, b) F(0, a) F(1, b)
#define EACH_KIND_3(F, first, a, b, c) F(0, a) F(1, b) F(2, c)
#define EACH_KIND_4(F, first, a, b, c, d) F(0, a) F(1, b) F(2, c) F(3, d)
#define EACH_KIND_5(F, first, a, b, c, d, e) F(0, a) F(1, b) F(2, c) F(3, d) F(4, e)
#define EACH_KIND_6(F, first, a, b, c, d, e, f) F(0, a) F(1, b) F(2, c) F(3, d) F(4, e) F(5, f)
