#include "base/polling.h"

#include "base/clock.h"

static struct polled_source *_Atomic offered;
static _Thread_local bool on_duty;

bool polling_offer(struct polled_source *source)
{
	struct polled_source *found = offered;
	return found ? found == source : atomic_compare_exchange_strong(&offered, &found, source);
}

void polling_withdraw(struct polled_source *source)
{
	atomic_compare_exchange_strong(&offered, &source, NULL);
}

bool polling_serve(void)
{
	on_duty = true;
	struct polled_source *source = offered;
	if (source)
		source->serve(source);
	return source;
}

bool polling_is_duty(void)
{
	return on_duty && offered;
}

bool polling_serve_if_due(void)
{
	struct polled_source *source = on_duty ? offered : NULL;
	if (source && clock_now() >= source->due)
		source->serve(source);
	return source;
}

void polling_abandon(void)
{
	struct polled_source *source = offered;
	if (source)
		source->abandon(source);
}

void polling_resign(void)
{
	if (on_duty)
		polling_abandon();
	on_duty = false;
}
