// What the parsers' fuzz targets share. Most read their input as a script: a byte that picks a
// step, and then that step's operands. Past its end the input reads as zeros.
#pragma once

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/account.h"
#include "base/cursor.h"
#include "base/log.h"

enum { STEPS_MAX = 64 };

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Unlike CHECK's _exit, an abort makes libFuzzer keep the input.
#define REQUIRE(x) \
	((x) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #x), abort()))

// A log sink that drops what it is given, once it has seen that this is escaped.
static inline void require_escaped(enum log_level level, const char *message)
{
	for (const char *at = message; *at; at++)
		REQUIRE((unsigned char)*at >= ' ');
}

// The same, and it keeps the input that fails a CHECK.
static inline void inspect_log(enum log_level level, const char *message)
{
	require_escaped(level, message);
	if (strstr(message, "internal error at ") == message) {
		fprintf(stderr, "%s\n", message);
		abort();
	}
}

static inline struct cursor take_up_to(struct cursor *input, size_t len)
{
	struct cursor taken;
	REQUIRE(cur_split(input, MIN(len, input->left), &taken) == 0);
	return taken;
}

static inline void take_into(struct cursor *input, void *out, size_t size)
{
	memset(out, 0, size);
	REQUIRE(cur_bytes(input, out, MIN(size, input->left)) == 0);
}

#define TAKE(input, T)                                    \
	({                                                \
		T taken_;                                 \
		take_into(input, &taken_, sizeof taken_); \
		taken_;                                   \
	})

static inline unsigned take_below(struct cursor *input, unsigned bound)
{
	return TAKE(input, uint8_t) % bound;
}

#define TAKE_ONE_OF(input, array) (array)[take_below(input, ARRAY_SIZE(array))]

// 16 bits of length, and that many bytes.
static inline struct cursor take_chunk(struct cursor *input)
{
	return take_up_to(input, TAKE(input, uint16_t));
}

// A count, and for each a 16-bit offset and the bits to flip there. Damage to a real message gets
// further than a message from nothing.
static inline void take_damage(struct cursor *input, void *message, size_t len)
{
	for (unsigned count = take_below(input, 8); count; count--) {
		size_t at = TAKE(input, uint16_t);
		uint8_t bits = TAKE(input, uint8_t);
		if (len)
			((uint8_t *)message)[at % len] ^= bits;
	}
}

// In an allocation of just that size, so that ASan sees a read past its end.
static inline void *copy_of(struct cursor bytes)
{
	void *copy = mem_dup(&kernel_account, bytes.at, bytes.left);
	REQUIRE(copy);
	return copy;
}

static inline size_t count_descriptors(void)
{
	DIR *list = opendir("/proc/self/fd");
	REQUIRE(list);
	size_t count = 0;
	while (readdir(list))
		count++;
	closedir(list);
	return count;
}
