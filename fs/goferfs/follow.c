// Answering a lookup without the gofer.
//
// The host queues an inotify report for each change to the names in a followed directory before the
// call that made it returns, and we read the queue first: for each walk in a shared export, and
// once in an epoch in a cached one. So a cached name or miss that no report has invalidated is what
// the host would say now. Reports of new names slow each create on the host, so a shared export has
// them only where a miss has been looked up twice.
//
// A file's attributes come from fstat if it has a descriptor, one link and its old ctime. For other
// files, for symlinks and for the times of a directory, a shared export asks the gofer. A cached
// one relies on reports, though for a file only for a second: none comes of a store to a mapping,
// or of what is done through a new link elsewhere.
#include <sys/inotify.h>
#include <unistd.h>

#include "fs/goferfs/node.h"

// Following takes from the host's inotify limits, so a light user of an export never starts.
enum { EXPORT_QUESTIONS = 64, DIRECTORY_QUESTIONS = 4, QUESTIONS_AFTER_REFUSAL = 1024 };
enum { WATCHES_MAX = 4096 };
enum { READS_MAX = 256 };
#define UNREPORTED_FOR_AT_MOST SECOND
enum { REPORT_MAX = sizeof(struct inotify_event) + ABI_NAME_MAX + 1 };

static struct follower *follower_of(const struct node *node)
{
	return &goferfs_of(node)->follower;
}

void node_unfollow_locked(struct node *dir)
{
	tree_remove(&follower_of(dir)->followed, &following_of(dir)->tree_node);
}

static void invalidate_locked(struct node *dir, bool itself)
{
	following_of(dir)->names_since = following_of(dir)->misses_since = lookup_serial();
	if (itself)
		following_of(dir)->itself_since = lookup_serial();
}

static void take_report_locked(struct node *dir, const struct inotify_event *report)
{
	if (report->mask & IN_IGNORED)
		node_unfollow_locked(dir);
	else if (report->mask & IN_CREATE)
		following_of(dir)->misses_since = lookup_serial();
	else if (report->mask & IN_MODIFY)
		following_of(dir)->writes_since = lookup_serial();
	else
		invalidate_locked(dir, !report->len);
}

static void lose_track(struct follower *follower)
{
	GUARD(&nodes_lock);
	follower->losses++;
	TREE_FOR_EACH(dir, &follower->followed, struct directory_node, following.tree_node)
		node_unfollow_locked(&dir->node);
}

static void take_report(struct follower *follower, const struct inotify_event *report)
{
	if (report->mask & IN_Q_OVERFLOW) {
		lose_track(follower);
		return;
	}
	GUARD(&nodes_lock);
	if (report->mask & IN_IGNORED) {
		follower->losses++;
		follower->watch_count--;
	}
	// Several nodes have one watch if the host shows a directory twice, or has moved it.
	struct tree_node *at = tree_at_least(&follower->followed, (uint64_t)report->wd);
	while (at && at->key == (uint64_t)report->wd) {
		struct node *dir =
			&container_of(at, struct directory_node, following.tree_node)->node;
		at = tree_next(at);
		take_report_locked(dir, report);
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
static bool read_reports(struct follower *follower)
{
	UNZEROED char bytes[GOFER_REPORTS_MAX];
	for (int i = 0; i < READS_MAX; i++) {
		long len = fetch_reports(container_of(follower, struct goferfs, follower), bytes);
		if (len < 0)
			return len == -EAGAIN;
		struct cursor reports = cursor_of(bytes, (size_t)len);
		struct inotify_event report;
		while (cur_bytes(&reports, &report, sizeof report) == 0 &&
		       cur_skip(&reports, report.len) == 0)
			take_report(follower, &report);
		if (len <= GOFER_REPORTS_MAX - REPORT_MAX)
			return true;
	}
	return false;
}

// Takes in all that the host did before this serial was drawn.
static void catch_up(struct follower *follower, uint64_t serial)
{
	if (follower->read_at > serial)
		return;
	GUARD(&follower->reading);
	uint64_t now = lookup_serial();
	if (!read_reports(follower))
		lose_track(follower);
	follower->read_at = now;
}

static long follow(struct node *dir)
{
	struct follower *follower = follower_of(dir);
	uint64_t losses = follower->losses;
	if (follower->watch_count >= WATCHES_MAX)
		return -ENOSPC;
	bool is_cached = goferfs_of(dir)->cached;
	bool with_creations = is_cached || following_of(dir)->repeats_misses;
	struct gofer_request request = { .op = GOFER_FOLLOW,
					 .flags = (with_creations ? GOFER_FOLLOW_CREATIONS : 0) |
						  (is_cached ? GOFER_FOLLOW_WRITES : 0) };
	GOFER_REPLY(reply, NULL, 0);
	long watch = TRY(node_call(dir, &request, &reply));
	GUARD(&nodes_lock);
	if (follower->reports.raw < 0)
		follower->reports = hostfd_move(&reply.fd);
	follower->watch_count += watch > follower->last_watch;
	follower->last_watch = MAX(follower->last_watch, watch);
	// The end of this very watch may have been read meanwhile.
	if (follower->losses != losses)
		return 0;
	node_unfollow_locked(dir);
	invalidate_locked(dir, true);
	following_of(dir)->hears_creations = with_creations;
	tree_insert(&follower->followed, &following_of(dir)->tree_node, (uint64_t)watch);
	return 0;
}

static bool is_followed_in_full(const struct node *dir)
{
	return node_is_followed(dir) &&
	       (following_of(dir)->hears_creations || !following_of(dir)->repeats_misses);
}

void directory_note_use(struct node *dir, size_t requests)
{
	if (goferfs_of(dir)->exclusive || is_followed_in_full(dir) ||
	    atomic_fetch_add(&follower_of(dir)->questions, requests) + requests < EXPORT_QUESTIONS)
		return;
	int weight = (int)MIN(requests, (size_t)DIRECTORY_QUESTIONS);
	if (atomic_fetch_add(&following_of(dir)->questions, weight) + weight < DIRECTORY_QUESTIONS)
		return;
	following_of(dir)->questions = follow(dir) < 0 ? -QUESTIONS_AFTER_REFUSAL : 0;
}

void directory_unfollow(struct node *dir)
{
	GUARD(&nodes_lock);
	node_unfollow_locked(dir);
}

static bool name_is_current(struct node *dir, const struct lookup *lookup)
{
	GUARD(&nodes_lock);
	if (!node_is_followed(dir))
		return false;
	if (!lookup->cached)
		return following_of(dir)->hears_creations &&
		       lookup->checked_at > following_of(dir)->misses_since;
	return MAX(lookup->checked_at, node_of(lookup->cached)->made_at) >
	       following_of(dir)->names_since;
}

static bool directory_keeps_its_rights(struct node *dir)
{
	directory_note_use(dir, 1);
	GUARD(&nodes_lock);
	if (!node_is_followed(dir) || dir->told.ticket < following_of(dir)->itself_since)
		return false;
	following_of(dir)->passed_at = lookup_serial();
	dir->stale = true; // its times and size
	return true;
}

// fstat does not show us the host's ids, and a chown through another link is not reported. So the
// owner counts as unchanged only if the ctime is, or if one of our own writes explains the new one.
static bool file_keeps_its_owner(struct node *file)
{
	OWNED(host_file) host = node_descriptor(file);
	if (!host || node_refresh(file, host) < 0)
		return false;
	GUARD(&nodes_lock);
	GUARD(&file->inode.attr_lock);
	const struct attr *attr = &file->inode.attr;
	if (file->stale || attr->nlink != 1)
		return false;
	if (file->told.written_since && timespec_equal(attr->ctime, attr->mtime))
		file->told.ctime = attr->ctime;
	file->told.written_since = file->writer_count;
	return timespec_equal(attr->ctime, file->told.ctime);
}

// For a cached export, when the gofer would have to be asked again.
static bool has_caught_up(struct node *dir)
{
	if (!node_is_followed(dir)) {
		directory_note_use(dir, 1);
		return false;
	}
	catch_up(follower_of(dir), lookup_horizon());
	return true;
}

bool directory_is_unchanged(struct node *dir, uint64_t ticket)
{
	if (!has_caught_up(dir))
		return false;
	GUARD(&nodes_lock);
	return node_is_followed(dir) && ticket > following_of(dir)->misses_since;
}

static bool is_unwritten(struct node *file, const struct node *dir)
{
	GUARD(&nodes_lock);
	if (file->stale || file->reader || file->writer || file->inode.attr.nlink != 1 ||
	    file->told.ticket <
		    MAX(following_of(dir)->writes_since, following_of(dir)->names_since) ||
	    clock_now() - file->told.at > UNREPORTED_FOR_AT_MOST)
		return false;
	file->ticket = lookup_serial();
	return true;
}

// A change to the mode or owner of a subdirectory is reported here too.
static bool cached_directory_confirms(struct node *dir, const struct lookup *lookup)
{
	if (!lookup->is_cached || !has_caught_up(dir) || !name_is_current(dir, lookup))
		return false;
	struct inode *found = lookup->cached;
	return !found || inode_is_dir(found) || (inode_type(found) == S_IFLNK && *lookup->rest) ||
	       is_unwritten(node_of(found), dir) || file_keeps_its_owner(node_of(found));
}

bool directory_confirms(struct node *dir, const struct lookup *lookup)
{
	if (goferfs_of(dir)->cached)
		return cached_directory_confirms(dir, lookup);
	if (lookup->is_cached && !lookup->cached && !following_of(dir)->repeats_misses)
		following_of(dir)->repeats_misses = true;
	bool was_followed = node_is_followed(dir);
	directory_note_use(dir, 1);
	if (!was_followed)
		return false;
	struct node *found = lookup->cached ? node_of(lookup->cached) : NULL;
	bool is_directory = found && inode_is_dir(&found->inode);
	// The times of a directory at the end of a path may be wanted, and only the gofer has them.
	if (!lookup->is_cached || (is_directory && !*lookup->rest))
		return false;
	catch_up(follower_of(dir), lookup->serial);
	if (!name_is_current(dir, lookup))
		return false;
	return !found || (is_directory ? directory_keeps_its_rights : file_keeps_its_owner)(found);
}
