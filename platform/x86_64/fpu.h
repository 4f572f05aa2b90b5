// A guest thread's vector state, as a standard XSAVE area.
#pragma once

#include "base/compiler.h"

enum { FPU_LEGACY_SIZE = 512, FPU_HEADER_END = 576, FPU_SIZE_MAX = 2816 };
enum { FEATURE_PKRU = 9, DEFAULT_PKRU = 0x55555554, DEFAULT_MXCSR = 0x1f80 };

struct fpu {
	_Alignas(64) uint16_t control_word;
	uint8_t x87_status[22];
	uint32_t mxcsr, mxcsr_mask;
	uint8_t registers[432];
	// Left to software. A signal frame says here that there is more than the legacy area.
	struct {
		uint32_t magic, extended_size;
		uint64_t features;
		uint32_t size, padding[7];
	} software;
	uint64_t present, compacted, reserved[6];
	uint8_t extended[FPU_SIZE_MAX - FPU_HEADER_END];
};
_Static_assert(offsetof(struct fpu, present) == FPU_LEGACY_SIZE, "the XSAVE layout");

// False if the CPU has no XSAVE.
bool fpu_init(void);
// The components that guests may use, which are the host's but for AMX, and the bytes they need.
uint64_t fpu_features(void);
size_t fpu_size(void);

// The state that a signal handler starts with.
void fpu_reset(struct fpu *fpu);
// For a debugger, which looks for XCR0 at the start of the bytes that are left to software.
void fpu_describe(struct fpu *fpu);
// -EINVAL if XRSTOR would fault on it.
MUST_USE long fpu_sanitise(struct fpu *fpu);
