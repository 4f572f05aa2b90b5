// SipHash-2-4, a keyed hash whose outputs tell an observer nothing of its other outputs.
#pragma once

#include "base/compiler.h"

uint64_t siphash(const uint64_t key[2], const void *data, size_t len);
