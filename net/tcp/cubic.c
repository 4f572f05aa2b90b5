// The congestion window: CUBIC's of RFC 9438, and Reno's of RFC 5681, which uses part of its state.
#include "net/tcp/tcp.h"

enum { WINDOW_MIN = 2, WINDOW_MAX = 1 << 20 };
#define BETA 0.7
#define SCALE 0.4
#define RENO_ALPHA (3 * (1 - BETA) / (1 + BETA))

// By Newton's method, from above, for at most WINDOW_MAX / SCALE. It spares the Sentry libm.
static double cube_root(double value)
{
	double root = 256;
	for (int i = 0; i < 24; i++)
		root = (2 * root + value / (root * root)) / 3;
	return root;
}

void cubic_init(struct cubic *cubic)
{
	*cubic = (struct cubic){ .window = TCP_INITIAL_WINDOW, .threshold = INT32_MAX };
}

static void begin_epoch(struct cubic *cubic, int64_t now)
{
	cubic->epoch = now;
	cubic->origin = MAX(cubic->peak, (double)cubic->window);
	cubic->time_to_origin = cube_root((cubic->origin - cubic->window) / SCALE);
	cubic->reno_window = cubic->window;
}

static void earn(struct cubic *cubic, double credit)
{
	cubic->credit += credit;
	uint32_t earned = (uint32_t)cubic->credit;
	cubic->credit -= earned;
	cubic->window = MIN(cubic->window + earned, (uint32_t)WINDOW_MAX);
}

void reno_grow(struct cubic *cubic, uint32_t acked, int64_t now, int64_t rtt)
{
	if (cubic->window < cubic->threshold)
		earn(cubic, MIN(acked, cubic->threshold - cubic->window));
	else
		earn(cubic, (double)acked / cubic->window);
}

void reno_reduce(struct cubic *cubic)
{
	cubic->window = cubic->threshold = MAX(cubic->window / 2, (uint32_t)WINDOW_MIN);
	cubic->epoch = 0;
}

void cubic_grow(struct cubic *cubic, uint32_t acked, int64_t now, int64_t rtt)
{
	if (cubic->window < cubic->threshold) {
		reno_grow(cubic, acked, now, rtt);
		return;
	}
	if (!cubic->epoch)
		begin_epoch(cubic, now);
	double window = cubic->window;
	double offset = (double)(now - cubic->epoch + rtt) / SECOND - cubic->time_to_origin;
	cubic->reno_window += (window < cubic->peak ? RENO_ALPHA : 1) * acked / window;
	double target = MAX(cubic->origin + SCALE * offset * offset * offset, cubic->reno_window);
	earn(cubic, (MIN(MAX(target, window), 1.5 * window) - window) * acked / window);
}

void cubic_reduce(struct cubic *cubic)
{
	// A peak below the last one means a new flow wants room, so aim lower still.
	cubic->peak = cubic->window * (cubic->window < cubic->peak ? (1 + BETA) / 2 : 1);
	cubic->window = cubic->threshold =
		MAX((uint32_t)(cubic->window * BETA), (uint32_t)WINDOW_MIN);
	cubic->epoch = 0;
}
