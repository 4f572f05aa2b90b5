#include "base/sort.h"

static void sift_down(uint32_t *heap, size_t at, size_t count, sort_order *is_before,
		      const void *context)
{
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && is_before(heap[child], heap[child + 1], context);
		if (!is_before(heap[at], heap[child], context))
			return;
		SWAP(heap[at], heap[child]);
	}
}

void sort_numbers(uint32_t *numbers, size_t count, sort_order *is_before, const void *context)
{
	for (size_t at = count / 2; at--;)
		sift_down(numbers, at, count, is_before, context);
	while (count-- > 1) {
		SWAP(numbers[0], numbers[count]);
		sift_down(numbers, 0, count, is_before, context);
	}
}
