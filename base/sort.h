// Sorting in place. glibc's qsort asks the host how much memory it has, which the Sentry may not.
#pragma once

#include "base/compiler.h"

typedef bool sort_order(uint32_t before, uint32_t after, const void *context);

// Takes time n log n, whatever the input.
void sort_numbers(uint32_t *numbers, size_t count, sort_order *is_before, const void *context);
