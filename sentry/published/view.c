// Nothing is published in the name view yet.

#include "sentry/published/view.h"

long view_open(struct task *owner, uint64_t view, int flags, off_t position, struct file **out)
{
	return -ENOENT;
}

uint64_t view_of_file(struct task *t, struct file *file)
{
	return 0;
}
