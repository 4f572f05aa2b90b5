// Giving back the names of images, layers and tmpfs once a program has done with them.
//
// The host can reclaim none of our heap, and a sandbox that has started up and waits would keep
// 1.5 KiB for each file that it ever looked at. These names are found again without the gofer. The
// wait doubles each time, so a program that keeps coming back for them soon keeps them.
#include "base/timer.h"
#include "fs/vfs/internal.h"

enum { WORTH_AGING = 1024, PASSES_MAX = 8 };
#define LONGEST_WAIT (256 * SECOND)

static _Atomic size_t added; // since they were last given back
static size_t added_when_set;
static int64_t quiet_time = SECOND / 2;

static void *give_back(void *unused)
{
	// An overlay's entries hold those of the filesystems below it.
	for (int pass = 0; pass < PASSES_MAX && dcache_forget_local(); pass++)
		;
	mem_trim();
	quiet_time = MIN(2 * quiet_time, LONGEST_WAIT);
	added = 0;
	return NULL;
}

// On a thread of its own, since a timer may not wait.
static void look_for_quiet(struct timer *timer)
{
	size_t before = added_when_set;
	added_when_set = added;
	if (added_when_set != before || host_thread_start(give_back, NULL) < 0)
		timer_set(timer, deadline_after(quiet_time));
}

void dcache_note_local(void)
{
	static struct timer timer = { .fire = look_for_quiet };
	if (++added == WORTH_AGING)
		timer_set(&timer, deadline_after(quiet_time));
}
