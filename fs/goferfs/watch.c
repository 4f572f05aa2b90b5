// inotify on an export that the host may change. The host reports every change to a watched file,
// the guest's own included, so the VFS sends none of its own and instead has us read the host's.
#include <sys/epoll.h>
#include <unistd.h>

#include "base/host_epoch.h"
#include "fs/goferfs/node.h"
#include "fs/vfs/notify.h"

enum { EVENT_BYTES = 4096, READS_MAX = 256 };

// Delivering an event can end a watch. The poller must not wait for the gofer, so the host's watch
// then stays, and its events find no node.
static _Thread_local bool delivering;

// The nth node with this watch, which several have if the host shows one directory twice.
static struct inode *watched_inode(struct goferfs *fs, int watch, int nth)
{
	GUARD(&fs->lock);
	struct tree_node *at = tree_at_least(&fs->notifier.watched, (uint64_t)watch);
	while (at && nth--)
		at = tree_next(at);
	if (!at || at->key != (uint64_t)watch)
		return NULL;
	struct inode *inode = &container_of(at, struct node, watch_node)->inode;
	return ref_tryget(&inode->ref) ? inode : NULL;
}

void node_forget_watch_locked(struct node *node)
{
	tree_remove(&goferfs_of(node)->notifier.watched, &node->watch_node);
	node->inode.reports_changes = false;
}

static void deliver(struct goferfs *fs, const struct inotify_event *event, const char *name)
{
	if (event->mask & IN_Q_OVERFLOW)
		notify_overflowed(&fs->fs);
	for (int nth = 0;; nth++) {
		OWNED(inode) inode = watched_inode(fs, event->wd, nth);
		if (!inode)
			return;
		if (inode_is_dir(inode))
			directory_doubt(node_of(inode));
		notify_reported(inode, event->mask, event->cookie, event->len ? name : NULL);
		nth -= !inode->reports_changes; // it has just left the tree
	}
}

// Gives up after a while, since the host can keep the queue full for ever.
static void read_events(struct goferfs *fs)
{
	GUARD(&fs->notifier.reading);
	delivering = true;
	char bytes[EVENT_BYTES];
	for (int i = 0; i < READS_MAX; i++) {
		long len = read(fs->notifier.watch.fd.raw, bytes, sizeof bytes);
		if (len <= 0)
			break;
		host_epoch_end();
		struct cursor events = cursor_of(bytes, (size_t)len), name;
		struct inotify_event event;
		while (cur_bytes(&events, &event, sizeof event) == 0 &&
		       cur_split(&events, event.len, &name) == 0)
			deliver(fs, &event, (const char *)name.at);
	}
	delivering = false;
}

void goferfs_catch_up(struct inode *inode)
{
	struct goferfs *fs = goferfs_of(node_of(inode));
	if (fs->notifier.started && !delivering)
		read_events(fs);
}

static void notifier_ready(struct poller_watch *watch, uint32_t events)
{
	struct goferfs *fs = container_of(watch, struct goferfs, notifier.watch);
	if (!ref_tryget(&fs->fs.ref))
		return;
	OWNED(filesystem) held = &fs->fs;
	read_events(fs);
}

static long notifier_start(struct goferfs *fs)
{
	if (fs->notifier.started)
		return 0;
	GOFER_REPLY(reply, NULL, 0);
	TRY(gofer_call(fs->client, &(struct gofer_request){ GOFER_NOTIFIER, fs->export }, &reply));
	fs->notifier.watch = (struct poller_watch){ reply.fd, notifier_ready };
	TRY(poller_add(&fs->notifier.watch, EPOLLIN));
	hostfd_move(&reply.fd);
	fs->notifier.started = true;
	return 0;
}

void notifier_stop(struct notifier *notifier)
{
	if (!notifier->started)
		return;
	poller_remove(&notifier->watch);
	hostfd_close(&notifier->watch.fd);
}

// If the host refuses, the guest still hears of its own changes.
static long start_watching(struct node *node, uint32_t flags)
{
	struct goferfs *fs = goferfs_of(node);
	TRY(notifier_start(fs));
	long watch = TRY(node_call(
		node, &(struct gofer_request){ .op = GOFER_WATCH, .flags = flags }, NULL));
	node_close_idle(node); // which would put off IN_DELETE_SELF
	GUARD(&goferfs_of(node)->lock);
	node_forget_watch_locked(node);
	tree_insert(&fs->notifier.watched, &node->watch_node, (uint64_t)watch);
	node->inode.reports_changes = true;
	node->watch_excludes_unlinked = flags;
	return 0;
}

// Gives the host's watch if no other node has it, or else 0.
static uint64_t leave_watch(struct node *node)
{
	GUARD(&goferfs_of(node)->lock);
	uint64_t watch = node->watch_node.height ? node->watch_node.key : 0;
	node_forget_watch_locked(node);
	return tree_find(&goferfs_of(node)->notifier.watched, watch) ? 0 : watch;
}

void goferfs_watches_changed(struct inode *inode)
{
	struct node *node = node_of(inode);
	struct goferfs *fs = goferfs_of(node);
	// What passes through a FIFO stays in the Sentry.
	if (fs->cached || !(inode_is_dir(inode) || inode_type(inode) == S_IFREG))
		return;
	if (delivering) {
		if (!inode_is_watched(inode))
			leave_watch(node);
		return;
	}
	GUARD(&fs->notifier.changing);
	if (inode_is_watched(inode)) {
		bool excludes = inode_excludes_unlinked(inode);
		if (!inode->reports_changes || excludes != node->watch_excludes_unlinked)
			IGNORE(start_watching(node, excludes ? IN_EXCL_UNLINK : 0));
		return;
	}
	struct gofer_request request = { GOFER_UNWATCH, fs->export, .number = leave_watch(node) };
	if (request.number)
		IGNORE(gofer_call(fs->client, &request, NULL));
}
