// The one instruction of the CPU's own that base/ needs. platform/arch.h has all the others.
#pragma once

// For the body of a loop that spins.
#define cpu_relax() __builtin_ia32_pause()
