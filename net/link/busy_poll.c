#include "net/link/busy_poll.h"

#include "base/clock.h"

static struct busy_poll_source *_Atomic offered;
static _Thread_local bool is_polling;

bool busy_poll_offer(struct busy_poll_source *source)
{
	struct busy_poll_source *found = offered;
	return found ? found == source : atomic_compare_exchange_strong(&offered, &found, source);
}

void busy_poll_withdraw(struct busy_poll_source *source)
{
	atomic_compare_exchange_strong(&offered, &source, NULL);
}

bool busy_poll_serve(void)
{
	is_polling = true;
	struct busy_poll_source *source = offered;
	if (source)
		source->serve(source);
	return source;
}

bool busy_poll_is_active(void)
{
	return is_polling && offered;
}

bool busy_poll_serve_if_due(void)
{
	struct busy_poll_source *source = is_polling ? offered : NULL;
	if (source && clock_now() >= source->due)
		source->serve(source);
	return source;
}

void busy_poll_pause(void)
{
	struct busy_poll_source *source = offered;
	if (source)
		source->abandon(source);
}

void busy_poll_stop(void)
{
	if (is_polling)
		busy_poll_pause();
	is_polling = false;
}
