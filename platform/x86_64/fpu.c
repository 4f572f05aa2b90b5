#include "platform/x86_64/fpu.h"

#include <cpuid.h>
#include <string.h>

// x87, SSE, AVX, AVX-512, PKRU and APX.
#define KNOWN_FEATURES 0x802e7UL

enum { XSAVE_LEAF = 0xd, FIRST_EXTENDED = 2, FEATURES_LEGACY = 3 };
enum { DEFAULT_CONTROL_WORD = 0x37f, DEFAULT_MXCSR_MASK = 0xffbf };

static uint64_t features;
static size_t size = FPU_HEADER_END, pkru_offset;
static uint32_t mxcsr_mask;

bool fpu_init(void)
{
	unsigned a, b, c, d;
	__cpuid(1, a, b, c, d);
	if (!(c & bit_OSXSAVE))
		return false;
	__asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
	features = a & KNOWN_FEATURES;
	for (int i = FIRST_EXTENDED; features >> i; i++) {
		if (!(features >> i & 1))
			continue;
		__cpuid_count(XSAVE_LEAF, i, a, b, c, d);
		size = MAX(size, (size_t)a + b);
		if (i == FEATURE_PKRU)
			pkru_offset = b;
	}
	CHECK(size <= FPU_SIZE_MAX);
	struct fpu legacy = { 0 };
	__asm__("fxsave64 %0" : "+m"(legacy));
	mxcsr_mask = legacy.mxcsr_mask ?: DEFAULT_MXCSR_MASK;
	return true;
}

uint64_t fpu_features(void)
{
	return features;
}

size_t fpu_size(void)
{
	return size;
}

void fpu_reset(struct fpu *fpu)
{
	memset(fpu, 0, size);
	fpu->control_word = DEFAULT_CONTROL_WORD;
	fpu->mxcsr = DEFAULT_MXCSR;
	fpu->present = FEATURES_LEGACY;
	if (pkru_offset) {
		fpu->present |= 1UL << FEATURE_PKRU;
		memcpy((char *)fpu + pkru_offset, &(uint32_t){ DEFAULT_PKRU }, sizeof(uint32_t));
	}
}

long fpu_sanitise(struct fpu *fpu)
{
	uint64_t reserved = fpu->compacted;
	for (size_t i = 0; i < ARRAY_SIZE(fpu->reserved); i++)
		reserved |= fpu->reserved[i];
	fpu->present &= features;
	return reserved || (fpu->mxcsr & ~mxcsr_mask) ? -EINVAL : 0;
}

void fpu_describe(struct fpu *fpu)
{
	memset(&fpu->software, 0, sizeof fpu->software);
	memcpy(&fpu->software, &(uint64_t){ fpu_features() }, sizeof(uint64_t));
}
