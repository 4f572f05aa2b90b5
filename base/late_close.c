#include "base/late_close.h"

enum { LATE_CLOSES_MAX = 64 };

static _Thread_local struct {
	bool allowed;
	size_t count;
	hostfd fds[LATE_CLOSES_MAX];
} late;

static void catch_up(void)
{
	for (size_t i = 0; i < late.count; i++)
		hostfd_close(&late.fds[i]);
	late.count = 0;
}

void late_closes_allow(bool allowed)
{
	late.allowed = allowed;
	if (!allowed && late.count)
		catch_up();
}

void host_file_put_late(struct host_file *file)
{
	if (!file || !ref_put(&file->ref))
		return;
	late.fds[late.count++] = file->fd;
	mem_free(file); // at once, since its account may be about to close
	if (!late.allowed || late.count == LATE_CLOSES_MAX)
		catch_up();
}

bool late_closes_are_left(void)
{
	return late.count;
}
