// The few macros that every file uses: errors, ownership and checked arithmetic.
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))
// Locals start zeroed. This is for a large one on a hot path, which is written before it is read.
#define UNZEROED __attribute__((uninitialized))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

// Yields x, or returns it if it is a negative errno.
#define TRY(x)                            \
	({                                \
		long tried_ = (x);        \
		if (unlikely(tried_ < 0)) \
			return tried_;    \
		tried_;                   \
	})
// Drops a MUST_USE result on purpose.
#define IGNORE(x) ((void)!(x))

// For our own broken invariants only. It stays on in release builds and ends the sandbox.
#define CHECK(x) (likely(x) ? (void)0 : check_failed(__FILE__, __LINE__, #x))
_Noreturn void check_failed(const char *file, int line, const char *condition);

#define CLEANUP(function) __attribute__((cleanup(function), unused))
#define OWNED(T) CLEANUP(T##_putp) struct T *
#define MOVE(p)                          \
	({                               \
		__auto_type at_ = &(p);  \
		__auto_type was_ = *at_; \
		*at_ = NULL;             \
		was_;                    \
	})
// Makes OWNED(T) work for a type that has T_put.
#define DEFINE_OWNED(T)                           \
	static inline void T##_putp(struct T **p) \
	{                                         \
		if (*p)                           \
			T##_put(*p);              \
	}

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define container_of(p, T, member) ((T *)((char *)(p)-offsetof(T, member)))
#define SWAP(a, b)                          \
	({                                  \
		__auto_type swapped_ = (a); \
		(a) = (b);                  \
		(b) = swapped_;             \
	})
#define PICK_(a, op, b, x, y)        \
	({                           \
		__auto_type x = (a); \
		__auto_type y = (b); \
		x op y ? x : y;      \
	})
#define MIN(a, b) PICK_(a, <, b, PASTE(a_, __COUNTER__), PASTE(b_, __COUNTER__))
#define MAX(a, b) PICK_(a, >, b, PASTE(a_, __COUNTER__), PASTE(b_, __COUNTER__))
#define ALIGN_DOWN(x, to) ((x) & ~((__typeof__(x))(to)-1))
#define ALIGN_UP(x, to) ALIGN_DOWN((x) + ((to)-1), to)

#define add_overflows __builtin_add_overflow
#define mul_overflows __builtin_mul_overflow

// One load from, or store to, memory that someone hostile can change.
#define READ_ONCE(x) (*(const volatile __typeof__(x) *)&(x))
#define WRITE_ONCE(x, value) (*(volatile __typeof__(x) *)&(x) = (value))
