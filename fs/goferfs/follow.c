// Answering without the gofer, from the host's reports.
//
// Theory of operation
//
// The host queues an inotify report for each change to the names in a followed directory before the
// call that made it returns, and we read the queue first: for each walk in a shared export, and
// once in an epoch in a cached one. So a name, a miss or a listing that no report has outdated is
// what the host would say now. So are the attributes of a followed directory, and the mode and
// owner of those in it.
//
// The guest's own changes are reported too, and look the same. So a report outdates only its own
// name, and only for its kind of change: a new name leaves what is known of that name's file alone.
//
// No report comes of a store to a mapping, or of what is done through a new link elsewhere. So a
// file's attributes come from fstat if it has a descriptor and its old ctime, and
// otherwise never outlast the epoch. In a shared export, a report of a write ends them sooner.
//
// Name views (fs/vfs/view.h) rely on the same reports, so each is passed on to them.
#include <sys/inotify.h>
#include <unistd.h>

#include "base/name_view.h"
#include "fs/goferfs/node.h"

// Following takes from the host's inotify limits, so a light user of an export never starts.
enum {
	EXPORT_WORTH = 64 * USE_LOOKUP,
	DIRECTORY_WORTH = 3 * USE_LOOKUP,
	WORTH_AFTER_REFUSAL = -1024 * USE_LOOKUP,
};
enum { READS_MAX = 256 };
enum { REPORT_MAX = sizeof(struct inotify_event) + ABI_NAME_MAX + 1 };
enum { NAME_SLOTS = 512, WATCH_SLOTS = 64 };

// When reports were last read. Those that share a slot only seem to have changed together.
struct reported_changes {
	_Atomic uint64_t of_name[NAME_SLOTS][CHANGE_KINDS];
	// For a watch whose number we are still to be told.
	uint64_t of_watch[WATCH_SLOTS], end_of_watch[WATCH_SLOTS];
};

static struct follower *follower_of(const struct node *node)
{
	return &goferfs_of(node)->follower;
}

// The host may report a name under another spelling.
static _Atomic uint64_t *changes_of_name(const struct node *dir, const char *name)
{
	uint64_t hash = name_loose_hash(name, strlen(name), (uintptr_t)dir);
	return follower_of(dir)->changes->of_name[hash % NAME_SLOTS];
}

static void outdate_all_locked(struct node *dir)
{
	following_of(dir)->all_since = lookup_serial();
	following_of(dir)->first_ticket = 0;
}

void directory_doubt(struct node *dir)
{
	GUARD(node_lock(dir));
	outdate_all_locked(dir);
	view_revoke(&dir->inode, REVOKE_ALL, NULL);
}

void node_unfollow_locked(struct node *dir)
{
	bool was_followed = node_is_followed(dir);
	tree_remove(&follower_of(dir)->followed, &following_of(dir)->tree_node);
	if (was_followed)
		view_revoke(&dir->inode, REVOKE_ALL, NULL);
}

void directory_unfollow(struct node *dir)
{
	GUARD(&goferfs_of(dir)->lock);
	node_unfollow_locked(dir);
}

// `name` is empty in a report on the directory itself, and in an export with secrets.
static void take_report_locked(struct node *dir, uint32_t mask, const char *name)
{
	if (mask & IN_IGNORED)
		node_unfollow_locked(dir);
	GUARD(node_lock(dir));
	bool is_plain = *name && view_name_is_plain((struct view_name){ name, strlen(name) });
	view_revoke(&dir->inode, is_plain ? REVOKE_NAME : REVOKE_ALL, name);
	if (mask & ~(IN_MODIFY | IN_ATTRIB | IN_ISDIR))
		view_revoke(&dir->inode, REVOKE_STATUS, NULL);
	if (!*name) {
		outdate_all_locked(dir);
		return;
	}
	const bool is_of_kind[CHANGE_KINDS] = { [NAME_ADDED] = mask & (IN_CREATE | IN_MOVED_TO),
						[NAME_ALTERED] = !(mask & (IN_CREATE | IN_MODIFY)),
						[FILE_WRITTEN] = mask & IN_MODIFY };
	_Atomic uint64_t *of_name = changes_of_name(dir, name);
	uint64_t now = lookup_serial();
	for (int kind = 0; kind < CHANGE_KINDS; kind++)
		if (is_of_kind[kind])
			of_name[kind] = following_of(dir)->since[kind] = now;
	if (is_of_kind[NAME_ADDED])
		misses_add_name_locked(dir, name);
	// A cached export may read this after the guest has made the name again.
	if (mask & IN_DELETE && !goferfs_of(dir)->cached)
		as_directory(dir)->removed = (struct name_at){ name_key(dir, name), now };
}

static void lose_track(struct goferfs *fs)
{
	GUARD(&fs->lock);
	for (size_t i = 0; i < WATCH_SLOTS; i++)
		fs->follower.changes->end_of_watch[i] = lookup_serial();
	TREE_FOR_EACH(dir, &fs->follower.followed, struct directory_node, following.tree_node)
		node_unfollow_locked(&dir->node);
}

static void take_report(struct goferfs *fs, const struct inotify_event *report, const char *name)
{
	if (report->mask & IN_Q_OVERFLOW) {
		lose_track(fs);
		return;
	}
	GUARD(&fs->lock);
	struct reported_changes *changes = fs->follower.changes;
	uint64_t watch = (uint32_t)report->wd;
	(report->mask & IN_IGNORED ? changes->end_of_watch
				   : changes->of_watch)[watch % WATCH_SLOTS] = lookup_serial();
	// Several nodes have one watch if the host shows a directory twice, or has moved it.
	for (struct tree_node *at = tree_at_least(&fs->follower.followed, watch), *next;
	     at && at->key == watch; at = next) {
		next = tree_next(at);
		take_report_locked(
			&container_of(at, struct directory_node, following.tree_node)->node,
			report->mask, name);
	}
}

static long fetch_reports(struct goferfs *fs, char bytes[static GOFER_REPORTS_MAX])
{
	if (fs->follower.reports.raw >= 0)
		return HOST(read(fs->follower.reports.raw, bytes, GOFER_REPORTS_MAX));
	GOFER_REPLY(reply, bytes, GOFER_REPORTS_MAX);
	TRY(gofer_call(fs->client, &(struct gofer_request){ GOFER_REPORTS, fs->export }, &reply));
	return (long)reply.body.left;
}

// False if some are left: the host can keep the queue full for ever.
static bool read_reports(struct goferfs *fs)
{
	UNZEROED char bytes[GOFER_REPORTS_MAX];
	for (int i = 0; i < READS_MAX; i++) {
		long len = fetch_reports(fs, bytes);
		if (len < 0)
			return len == -EAGAIN;
		struct cursor reports = cursor_of(bytes, (size_t)len), padded;
		struct inotify_event report;
		while (cur_bytes(&reports, &report, sizeof report) == 0 &&
		       cur_split(&reports, report.len, &padded) == 0) {
			const char *name;
			take_report(fs, &report, gofer_parse_name(&padded, &name) < 0 ? "" : name);
		}
		if (len <= GOFER_REPORTS_MAX - REPORT_MAX)
			return true;
	}
	return false;
}

static void catch_up(struct goferfs *fs, uint64_t serial)
{
	struct follower *follower = &fs->follower;
	serial = serial ?: fs->cached ? lookup_horizon() : lookup_serial();
	if (follower->read_at > serial)
		return;
	GUARD(&follower->reading);
	uint64_t now = lookup_serial();
	if (follower->read_at > serial)
		return;
	if (!read_reports(fs))
		lose_track(fs);
	follower->read_at = now;
}

bool directory_catch_up(struct node *dir, uint64_t serial)
{
	if (!node_is_followed(dir))
		return false;
	catch_up(goferfs_of(dir), serial);
	return true;
}

void goferfs_read_reports(struct filesystem *fs)
{
	catch_up(container_of(fs, struct goferfs, fs), 0);
}

bool directory_note_use(struct node *dir, enum use use)
{
	struct following *following = following_of(dir);
	if (goferfs_of(dir)->exclusive || node_is_followed(dir) ||
	    atomic_fetch_add(&follower_of(dir)->worth, use) + use < EXPORT_WORTH ||
	    atomic_fetch_add(&following->worth, (int)use) + (int)use < DIRECTORY_WORTH)
		return false;
	following->worth = WORTH_AFTER_REFUSAL; // until it has succeeded
	return true;
}

uint32_t follow_flags(struct node *dir)
{
	struct goferfs *fs = goferfs_of(dir);
	GUARD(&fs->lock);
	if (!fs->follower.changes)
		fs->follower.changes = NEW(fs->fs.account, struct reported_changes);
	if (!fs->follower.changes)
		return 0;
	return GOFER_LIST_FOLLOW | (fs->cached ? 0 : GOFER_LIST_FOLLOW_WRITES) |
	       (fs->follower.reports.raw < 0 ? GOFER_LIST_INSTANCE : 0);
}

// Another thread may have read reports of this very watch since the gofer added it.
void follow_begin(struct node *dir, uint32_t watch, hostfd *instance, uint64_t ticket)
{
	struct follower *follower = follower_of(dir);
	struct following *following = following_of(dir);
	GUARD(&goferfs_of(dir)->lock);
	if (follower->reports.raw < 0)
		follower->reports = hostfd_move(instance);
	if (!watch)
		return;
	following->worth = 0;
	node_unfollow_locked(dir);
	if (follower->changes->end_of_watch[watch % WATCH_SLOTS] > ticket)
		return;
	GUARD(node_lock(dir));
	outdate_all_locked(dir);
	if (follower->changes->of_watch[watch % WATCH_SLOTS] < ticket)
		following->first_ticket = ticket;
	tree_insert(&follower->followed, &following->tree_node, watch);
}

bool directory_is_heard_locked(const struct node *dir, uint64_t ticket)
{
	const struct following *following = following_of(dir);
	return node_is_followed(dir) &&
	       (ticket > following->all_since || (ticket && ticket == following->first_ticket));
}

bool name_is_unchanged_locked(const struct node *dir, const char *name, enum change_kind kind,
			      uint64_t ticket)
{
	return directory_is_heard_locked(dir, ticket) &&
	       (ticket > following_of(dir)->since[kind] ||
		ticket > changes_of_name(dir, name)[kind]);
}

static bool name_is_unchanged(struct node *dir, const struct lookup *lookup, enum change_kind kind,
			      uint64_t ticket)
{
	if (!directory_catch_up(dir, lookup_point(dir, lookup)))
		return false;
	GUARD(node_lock(dir));
	return name_is_unchanged_locked(dir, lookup->name, kind, ticket);
}

bool directory_goes_by_epoch(const struct node *dir, uint64_t ticket)
{
	const struct goferfs *fs = goferfs_of(dir);
	return fs->cached && !node_is_followed(dir) && ticket_is_current(fs, ticket);
}

bool directory_is_unchanged(struct node *dir, uint64_t ticket)
{
	if (!directory_catch_up(dir, 0))
		return false;
	GUARD(node_lock(dir));
	const uint64_t *since = following_of(dir)->since;
	return directory_is_heard_locked(dir, ticket) &&
	       ticket > MAX(since[NAME_ADDED], since[NAME_ALTERED]);
}

// The root of a mount is in no directory that would report a change to it.
static bool directory_keeps_its_rights(struct node *found, const struct node *dir)
{
	GUARD(node_lock(found));
	following_of(found)->passed_at = lookup_serial();
	return found->inode.attr.dev == dir->inode.attr.dev ||
	       directory_is_heard_locked(found, found->told.ticket);
}

// fstat does not show us the host's ids, and a chown through another link is not reported. So the
// owner counts as unchanged only if the ctime is, or if one of our own writes explains the new one.
// A file that has other links also needs a ctime so old that any change would have moved it.
static bool file_keeps_its_owner(struct node *file, struct host_file *host)
{
	if (node_refresh(file, host) < 0)
		return false;
	GUARD(node_lock(file));
	GUARD(&file->inode.attr_lock);
	const struct attr *attr = &file->inode.attr;
	if (file->stale || (attr->nlink != 1 && !(attr->nlink && file->told.ctime_is_old)))
		return false;
	if (attr->nlink == 1 && file->told.written_since &&
	    timespec_equal(attr->ctime, attr->mtime)) {
		file->told.ctime = attr->ctime;
		file->told.ctime_is_old = false;
	}
	file->told.written_since = file->writer_count;
	return timespec_equal(attr->ctime, file->told.ctime);
}

// The ticket of its attributes, or 0 if they are of an earlier epoch or we may have changed them.
static uint64_t told_in_this_epoch(struct node *file)
{
	GUARD(node_lock(file));
	bool holds = !file->stale && !file->told.opened_since &&
		     ticket_is_current(goferfs_of(file), file->told.ticket);
	return holds ? file->told.ticket : 0;
}

static bool file_keeps_its_attrs(struct node *file, struct node *dir, const struct lookup *lookup)
{
	uint64_t told = told_in_this_epoch(file);
	if (told &&
	    (goferfs_of(dir)->cached || (READ_ONCE(file->inode.attr.nlink) == 1 &&
					 name_is_unchanged(dir, lookup, NAME_ALTERED, told) &&
					 name_is_unchanged(dir, lookup, FILE_WRITTEN, told))))
		return true;
	OWNED(host_file) host = node_descriptor(file);
	return host && file_keeps_its_owner(file, host);
}

static uint64_t last_seen(struct node *node, const struct node *dir, const char *name)
{
	uint64_t key = name_key(dir, name);
	GUARD(node_lock(node));
	return node->seen.key == key ? node->seen.ticket : 0;
}

bool directory_confirms(struct node *dir, const struct lookup *lookup)
{
	if (!lookup->cached)
		return lookup->is_cached &&
		       name_is_unchanged(dir, lookup, NAME_ADDED, lookup->checked_at);
	struct node *found = node_of(lookup->cached);
	uint64_t seen = MAX(lookup->checked_at, last_seen(found, dir, lookup->name));
	if (!directory_goes_by_epoch(dir, seen) &&
	    !name_is_unchanged(dir, lookup, NAME_ALTERED, seen))
		return false;
	if (inode_is_dir(&found->inode))
		return directory_keeps_its_rights(found, dir);
	bool is_followed = *lookup->rest || !(lookup->open_flags & O_NOFOLLOW); // -1 has that bit
	return (inode_type(&found->inode) == S_IFLNK && is_followed) ||
	       file_keeps_its_attrs(found, dir, lookup);
}

// Only in a shared export are writes reported, and only those through this directory.
bool goferfs_reports_on(struct inode *inode, const char *name, struct inode *found, uint64_t since)
{
	struct node *dir = node_of(inode);
	bool is_file = found && !inode_is_dir(found) && !goferfs_of(dir)->cached;
	if (found &&
	    (found->fs != inode->fs || found->attr.dev != inode->attr.dev ||
	     (is_file ? READ_ONCE(found->attr.nlink) != 1 : !last_seen(node_of(found), dir, name))))
		return false;
	GUARD(node_lock(dir));
	const uint64_t *changed = following_of(dir)->since;
	if (!name)
		return directory_is_heard_locked(dir, since) &&
		       since > MAX(changed[NAME_ADDED], changed[NAME_ALTERED]);
	return view_name_is_plain((struct view_name){ name, strlen(name) }) &&
	       name_is_unchanged_locked(dir, name, NAME_ADDED, since) &&
	       name_is_unchanged_locked(dir, name, NAME_ALTERED, since) &&
	       (!is_file || name_is_unchanged_locked(dir, name, FILE_WRITTEN, since));
}

bool goferfs_seek_reports(struct inode *inode, bool for_listing)
{
	struct node *dir = node_of(inode);
	if (directory_note_use(dir, for_listing ? USE_LISTING + USE_STATUS : USE_CREATION))
		directory_follow(dir);
	return node_is_followed(dir);
}
