// Watches on the host's files. The Sentry reads the events itself, but only we can add a watch.
#include <fcntl.h>
#include <sys/inotify.h>

#include "base/mutex.h"
#include "gofer/target.h"

#define CHANGES                                                                     \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | \
	 IN_DELETE_SELF | IN_MOVE_SELF)

static struct mutex lock = MUTEX_INIT(RANK_LEAF); // covers `notifiers`
static struct {
	bool made;
	hostfd fd;
} notifiers[GOFER_EXPORTS_MAX];

static long notifier_get(uint32_t export)
{
	if (export >= server.export_count)
		return -EINVAL;
	GUARD(&lock);
	if (!notifiers[export].made)
		notifiers[export].fd.raw = (int)TRY(HOST(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)));
	notifiers[export].made = true;
	return notifiers[export].fd.raw;
}

long serve_notifier(struct exchange *x)
{
	x->reply_fd.raw = (int)TRY(
		HOST(fcntl((int)TRY(notifier_get(x->request.export)), F_DUPFD_CLOEXEC, 0)));
	return 0;
}

long serve_watch(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	return HOST(
		inotify_add_watch((int)TRY(notifier_get(x->request.export)), file.link, CHANGES));
}

long serve_unwatch(struct exchange *x)
{
	return HOST(inotify_rm_watch((int)TRY(notifier_get(x->request.export)),
				     (int)x->request.number));
}
