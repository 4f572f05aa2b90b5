#include "base/host_epoch.h"

enum { ENDED = 1 }; // epochs are even

static _Atomic int64_t current = ENDED;

int64_t host_epoch(void)
{
	int64_t epoch = current;
	for (;;) {
		int64_t now = clock_now();
		if (!(epoch & ENDED) && now - epoch < HOST_EPOCH_MAX)
			return epoch;
		int64_t next = MAX(now, epoch + 2) & ~(int64_t)ENDED;
		if (atomic_compare_exchange_weak(&current, &epoch, next))
			return next;
	}
}

void host_epoch_end(void)
{
	if (!(current & ENDED))
		current |= ENDED;
}

bool host_epoch_was_ended(int64_t epoch)
{
	return current != epoch;
}
