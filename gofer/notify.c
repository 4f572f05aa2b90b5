// Watches on the host's files. The Sentry reads the events itself, but only we can add a watch.
#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/mutex.h"
#include "gofer/handles.h"

#define CHANGES                                                                     \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | \
	 IN_DELETE_SELF | IN_MOVE_SELF)

#define CHANGES_TO_NAMES (IN_ATTRIB | IN_MOVE | IN_CREATE | IN_DELETE | IN_MOVE_SELF | IN_ONLYDIR)

// Watching a directory for the Sentry's cache is only an optimisation, so it leaves this many of
// the user's inotify instances to other programs, and takes only so many watches for an export.
enum { INSTANCES_LEFT = 32, FOLLOWED_MAX = 4096 };

enum purpose { FOR_GUEST, FOR_FOLLOWING, PURPOSE_COUNT };

static struct mutex lock = MUTEX_INIT(RANK_LEAF); // covers `notifiers`
static struct {
	bool made;
	hostfd fd;
} notifiers[GOFER_EXPORTS_MAX][PURPOSE_COUNT];

// Makes an inotify instance, but fails unless `left` more could be made as well.
static long instance_new(size_t left)
{
	hostfd others[INSTANCES_LEFT];
	size_t count = 0;
	long result;
	while ((result = HOST(inotify_init1(IN_NONBLOCK | IN_CLOEXEC))) >= 0 && count < left)
		others[count++].raw = (int)result;
	while (count)
		hostfd_close(&others[--count]);
	return result;
}

long notify_spare_instance(void)
{
	return instance_new(INSTANCES_LEFT);
}

static long notifier_get(uint32_t export, enum purpose purpose)
{
	if (export >= server.export_count)
		return -EINVAL;
	GUARD(&lock);
	__auto_type notifier = &notifiers[export][purpose];
	if (!notifier->made)
		notifier->fd.raw =
			(int)TRY(purpose == FOR_GUEST ? instance_new(0) : notify_spare_instance());
	notifier->made = true;
	return notifier->fd.raw;
}

static long share_notifier(struct exchange *x, enum purpose purpose)
{
	int notifier = (int)TRY(notifier_get(x->request.export, purpose));
	x->reply_fd.raw = (int)TRY(HOST(fcntl(notifier, F_DUPFD_CLOEXEC, 0)));
	return 0;
}

long serve_notifier(struct exchange *x)
{
	return share_notifier(x, FOR_GUEST);
}

long serve_watch(struct exchange *x)
{
	TARGET(file);
	TRY(target_of_request(&x->request, &file));
	int notifier = (int)TRY(notifier_get(x->request.export, FOR_GUEST));
	if (server.exports[x->request.export].public_only) // events would name secret files
		return -EOPNOTSUPP;
	if (S_ISDIR(file.status.stx_mode))
		handles_hurry();
	return HOST(inotify_add_watch(notifier, link_to(file.fd).path,
				      CHANGES | (x->request.flags & IN_EXCL_UNLINK)));
}

long serve_unwatch(struct exchange *x)
{
	return HOST(inotify_rm_watch((int)TRY(notifier_get(x->request.export, FOR_GUEST)),
				     (int)x->request.number));
}

long notify_follow(struct exchange *x, const struct target *directory)
{
	const struct gofer_request *request = &x->request;
	// inotify says nothing of a new mount.
	if (!target_is_local(directory) ||
	    (request->export < server.export_count && server.exports[request->export].is_slave))
		return -EOPNOTSUPP;
	int notifier = (int)TRY(notifier_get(request->export, FOR_FOLLOWING));
	if (request->flags & GOFER_LIST_INSTANCE && !server.exports[request->export].public_only)
		TRY(share_notifier(x, FOR_FOLLOWING));
	uint32_t writes = request->flags & GOFER_LIST_FOLLOW_WRITES ? IN_MODIFY : 0;
	long watch = TRY(HOST(inotify_add_watch(notifier, link_to(directory->fd).path,
						CHANGES_TO_NAMES | writes | IN_MASK_ADD)));
	if (watch > FOLLOWED_MAX) // the host numbers them in order
		inotify_rm_watch(notifier, (int)watch - FOLLOWED_MAX);
	return watch;
}

long serve_reports(struct exchange *x)
{
	uint32_t export = x->request.export;
	if (export >= server.export_count || !server.exports[export].public_only)
		return -EINVAL;
	int notifier = (int)TRY(notifier_get(export, FOR_FOLLOWING));
	x->reply.len = (size_t)TRY(HOST(read(notifier, x->reply.start, GOFER_REPORTS_MAX)));
	struct cursor reports = cursor_of(x->reply.start, x->reply.len);
	struct inotify_event report;
	while (cur_bytes(&reports, &report, sizeof report) == 0) {
		uint8_t *name = x->reply.start + x->reply.len - reports.left;
		TRY(cur_skip(&reports, report.len));
		memset(name, 0, report.len);
	}
	return 0;
}
