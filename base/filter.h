// Host seccomp allowlists, as data. A module's rules sit beside the code that needs them.
#pragma once

#include <linux/filter.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/compiler.h"

// Argument `index`, under `mask`, equals `value`.
struct filter_pin {
	unsigned index;
	uint64_t mask, value;
};

enum filter_action {
	FILTER_ALLOW,
	FILTER_NOTIFY, // the holder of the listener decides
	FILTER_ENOSYS, // so that libc falls back to an older call
};

// A call passes if every pin of any one rule holds.
struct filter_rule {
	int nr;
	const char *reason; // NULL ends a list
	struct filter_pin pins[4];
	enum filter_action action;
};

#define ALLOW(name, why, ...)                                  \
	{                                                      \
		SYS_##name, why, { __VA_ARGS__ }, FILTER_ALLOW \
	}
#define ALLOW_ANY(name, why)                      \
	{                                         \
		.nr = SYS_##name, .reason = (why) \
	}
#define RULES_END \
	{         \
		0 \
	}
// For an argument that the kernel reads as 32 bits, and for one that it reads whole.
#define PIN(index, value)                            \
	{                                            \
		index, UINT32_MAX, (uint32_t)(value) \
	}
#define PIN64(index, value)              \
	{                                \
		index, UINT64_MAX, value \
	}
// No bit outside `bits` is set.
#define PIN_WITHIN(index, bits)             \
	{                                   \
		index, ~(uint64_t)(bits), 0 \
	}

// A futex operation, whatever its private and clock flags.
#define FUTEX_COMMAND(command)                       \
	{                                            \
		1, (uint32_t)FUTEX_CMD_MASK, command \
	}

enum { FILTER_LENGTH_MAX = 1024 };

struct filter_program {
	unsigned short len;
	struct sock_filter code[FILTER_LENGTH_MAX];
};

// Compiles the NULL-terminated `lists`. Any other call, in any ABI, gets `otherwise`, which is a
// SECCOMP_RET_ value. Needs the rights of an unfiltered process.
MUST_USE long filter_compile(const struct filter_rule *const *lists, uint32_t otherwise,
			     struct filter_program *out);
// Sets no_new_privs and puts every thread under the filter.
MUST_USE long filter_install(const struct filter_program *program);
