// The kinds of syscall argument. Each fixes the C type that the handler takes, how --strace prints
// it, and what the stub copies into the slot ahead of the call. Copying ahead is only a shortcut:
// copy_in reads any address, and copy_out needs no kind at all.
#pragma once

#include <sys/types.h>

#include "base/abi.h"

// KIND(name, C type, its function in show.c, what the stub prefetches, size)
// PREFETCH_ARRAY copies `size` bytes for each unit of the next argument.
#define ARGUMENT_KINDS(KIND)                                               \
	KIND(INT, int, show_int, PREFETCH_NOTHING, 0)                      \
	KIND(UINT, unsigned, show_uint, PREFETCH_NOTHING, 0)               \
	KIND(LONG, long, show_long, PREFETCH_NOTHING, 0)                   \
	KIND(ULONG, uint64_t, show_hex, PREFETCH_NOTHING, 0)               \
	KIND(SIZE, size_t, show_size, PREFETCH_NOTHING, 0)                 \
	KIND(OFFSET, off_t, show_long, PREFETCH_NOTHING, 0)                \
	KIND(FD, int, show_int, PREFETCH_NOTHING, 0)                       \
	KIND(DIRFD, int, show_dirfd, PREFETCH_NOTHING, 0)                  \
	KIND(PID, pid_t, show_int, PREFETCH_NOTHING, 0)                    \
	KIND(ID, uint32_t, show_int, PREFETCH_NOTHING, 0)                  \
	KIND(SIGNAL, int, show_signal, PREFETCH_NOTHING, 0)                \
	KIND(MODE, unsigned, show_octal, PREFETCH_NOTHING, 0)              \
	KIND(FLAGS, unsigned, show_hex32, PREFETCH_NOTHING, 0)             \
	KIND(OPEN_FLAGS, unsigned, show_open_flags, PREFETCH_NOTHING, 0)   \
	KIND(ADDR, gaddr, show_address, PREFETCH_NOTHING, 0)               \
	KIND(OUT, gaddr, show_address, PREFETCH_NOTHING, 0)                \
	KIND(OUT_BYTES, gaddr, show_out_bytes, PREFETCH_NOTHING, 0)        \
	KIND(PATH, gaddr, show_string, PREFETCH_STRING, 0)                 \
	KIND(STRINGS, gaddr, show_strings, PREFETCH_NOTHING, 0)            \
	KIND(IN_BYTES, gaddr, show_in_bytes, PREFETCH_ARRAY, 1)            \
	KIND(IN_STRUCT, gaddr, show_address, PREFETCH_ARRAY, 1)            \
	KIND(IN_POLLFDS, gaddr, show_address, PREFETCH_ARRAY, 8)           \
	KIND(IN_IOVECS, gaddr, show_iovecs, PREFETCH_ARRAY, 16)            \
	KIND(PROT, unsigned, show_prot, PREFETCH_NOTHING, 0)               \
	KIND(MAP_FLAGS, unsigned, show_map_flags, PREFETCH_NOTHING, 0)     \
	KIND(PATH_FLAGS, unsigned, show_path_flags, PREFETCH_NOTHING, 0)   \
	KIND(CLONE_FLAGS, unsigned, show_clone_flags, PREFETCH_NOTHING, 0) \
	KIND(SOCKET_TYPE, unsigned, show_socket_type, PREFETCH_NOTHING, 0) \
	KIND(FAMILY, int, show_family, PREFETCH_NOTHING, 0)                \
	KIND(ACCESS, int, show_access, PREFETCH_NOTHING, 0)                \
	KIND(WHENCE, int, show_whence, PREFETCH_NOTHING, 0)                \
	KIND(FCNTL, int, show_fcntl, PREFETCH_NOTHING, 0)                  \
	KIND(IOCTL, unsigned, show_ioctl, PREFETCH_NOTHING, 0)             \
	KIND(FUTEX_OP, int, show_futex_op, PREFETCH_NOTHING, 0)            \
	KIND(OUT_STAT, gaddr, show_out_stat, PREFETCH_NOTHING, 0)          \
	KIND(OUT_FDS, gaddr, show_out_fds, PREFETCH_NOTHING, 0)            \
	KIND(IN_SOCKADDR, gaddr, show_sockaddr, PREFETCH_ARRAY, 1)         \
	KIND(IN_TIMESPEC, gaddr, show_timespec, PREFETCH_FIXED, 16)        \
	KIND(IN_GATHERED, gaddr, show_iovecs, PREFETCH_GATHER, 0)          \
	KIND(IN_MESSAGE, gaddr, show_address, PREFETCH_FULL_MESSAGE, 56)   \
	KIND(OUT_MESSAGE, gaddr, show_address, PREFETCH_EMPTY_MESSAGE, 56) \
	KIND(IN_4, gaddr, show_address, PREFETCH_FIXED, 4)                 \
	KIND(IN_8, gaddr, show_address, PREFETCH_FIXED, 8)                 \
	KIND(IN_16, gaddr, show_address, PREFETCH_FIXED, 16)               \
	KIND(IN_32, gaddr, show_address, PREFETCH_FIXED, 32)               \
	KIND(IN_64, gaddr, show_address, PREFETCH_FIXED, 64)               \
	KIND(IN_128, gaddr, show_address, PREFETCH_FIXED, 128)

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
