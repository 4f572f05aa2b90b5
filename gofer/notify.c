// Watches on the host's files. The Sentry reads the events itself, but only we can add a watch.
#include <fcntl.h>
#include <sys/inotify.h>

#include "base/mutex.h"
#include "gofer/target.h"

#define CHANGES                                                                     \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | \
	 IN_DELETE_SELF | IN_MOVE_SELF | IN_EXCL_UNLINK)

static struct mutex lock = MUTEX_INIT(RANK_LEAF); // covers `notifier`
static hostfd notifier = { -1 };

static long notifier_get(void)
{
	GUARD(&lock);
	if (notifier.raw < 0)
		notifier.raw = (int)TRY(HOST(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)));
	return notifier.raw;
}

long serve_notifier(struct exchange *x)
{
	x->reply_fd.raw = (int)TRY(HOST(fcntl((int)TRY(notifier_get()), F_DUPFD_CLOEXEC, 0)));
	return 0;
}

long serve_watch(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	return HOST(inotify_add_watch((int)TRY(notifier_get()), file.link, CHANGES));
}

long serve_unwatch(struct exchange *x)
{
	return HOST(inotify_rm_watch((int)TRY(notifier_get()), (int)x->request.number));
}
