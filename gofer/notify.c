// Watches on the host's files. The Sentry reads the events itself, but only we can add a watch.
#include <fcntl.h>
#include <sys/inotify.h>

#include "base/mutex.h"
#include "gofer/handles.h"

#define CHANGES                                                                     \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | \
	 IN_DELETE_SELF | IN_MOVE_SELF)

#define CHANGES_TO_NAMES (IN_ATTRIB | IN_MOVE | IN_DELETE | IN_MOVE_SELF | IN_ONLYDIR)

// Watching a directory for the Sentry's cache is only an optimisation, so it leaves this many of
// the user's inotify instances to other programs.
enum { INSTANCES_LEFT = 32 };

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

static long notifier_get(uint32_t export, enum purpose purpose)
{
	if (export >= server.export_count)
		return -EINVAL;
	GUARD(&lock);
	__auto_type notifier = &notifiers[export][purpose];
	if (!notifier->made)
		notifier->fd.raw =
			(int)TRY(instance_new(purpose == FOR_GUEST ? 0 : INSTANCES_LEFT));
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

long serve_follow(struct exchange *x)
{
	TARGET(directory);
	TRY(target_of_request(&x->request, &directory));
	if (!S_ISDIR(directory.status.stx_mode))
		return -ENOTDIR;
	if (!is_local_filesystem(filesystem_type(&directory.status, directory.fd, "")) ||
	    server.exports[x->request.export].public_only)
		return -EOPNOTSUPP;
	TRY(share_notifier(x, FOR_FOLLOWING));
	uint32_t creations = x->request.flags & GOFER_FOLLOW_CREATIONS ? IN_CREATE : 0;
	return HOST(inotify_add_watch(x->reply_fd.raw, link_to(directory.fd).path,
				      CHANGES_TO_NAMES | creations | IN_MASK_ADD));
}
