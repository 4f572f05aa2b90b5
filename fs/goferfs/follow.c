// Answering a lookup in a shared export without the gofer.
//
// The host queues an inotify report for each change to the names in a followed directory before the
// call that made it returns, and a walk reads the queue first. So a cached name or miss that no
// report has invalidated is what the host would say now. Reports of new names slow each create on
// the host, so they are asked for only where a miss has been looked up twice.
//
// Reports cannot be relied on for a file's attributes, which come from fstat on its descriptor. The
// gofer is still asked about a file that has no descriptor, several links or a new ctime, about a
// symlink, and for the times of a directory.
#include <sys/inotify.h>
#include <unistd.h>

#include "fs/goferfs/node.h"

// Following takes from the host's inotify limits, so a light user of an export never starts.
enum { EXPORT_QUESTIONS = 64, DIRECTORY_QUESTIONS = 4, QUESTIONS_AFTER_REFUSAL = 1024 };
enum { WATCHES_MAX = 4096 };
enum { REPORT_BYTES = 16 << 10, READS_MAX = 256 };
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
		following_of(dir)->itself_since = ticket_draw(goferfs_of(dir));
}

static void take_report_locked(struct node *dir, const struct inotify_event *report)
{
	if (report->mask & IN_IGNORED)
		node_unfollow_locked(dir);
	else if (report->mask & IN_CREATE)
		following_of(dir)->misses_since = lookup_serial();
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

// False if some are left: the host can keep the queue full for ever.
static bool read_reports(struct follower *follower)
{
	UNZEROED char bytes[REPORT_BYTES];
	for (int i = 0; i < READS_MAX; i++) {
		long len = HOST(read(follower->reports.raw, bytes, sizeof bytes));
		if (len < 0)
			return len == -EAGAIN;
		struct cursor reports = cursor_of(bytes, (size_t)len);
		struct inotify_event report;
		while (cur_bytes(&reports, &report, sizeof report) == 0 &&
		       cur_skip(&reports, report.len) == 0)
			take_report(follower, &report);
		if (len <= REPORT_BYTES - REPORT_MAX)
			return true;
	}
	return false;
}

// Takes in all that the host did before the walk with this serial began.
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
	bool with_creations = following_of(dir)->repeats_misses;
	struct gofer_request request = { .op = GOFER_FOLLOW,
					 .flags = with_creations ? GOFER_FOLLOW_CREATIONS : 0 };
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

void directory_note_use(struct node *dir)
{
	struct follower *follower = follower_of(dir);
	if (goferfs_of(dir)->cached || is_followed_in_full(dir) ||
	    ++follower->questions < EXPORT_QUESTIONS ||
	    ++following_of(dir)->questions < DIRECTORY_QUESTIONS)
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
	directory_note_use(dir);
	GUARD(&nodes_lock);
	if (!node_is_followed(dir) || dir->told.ticket < following_of(dir)->itself_since)
		return false;
	following_of(dir)->passed_at = ticket_draw(goferfs_of(dir));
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

bool directory_confirms(struct node *dir, const struct lookup *lookup)
{
	if (lookup->is_cached && !lookup->cached && !following_of(dir)->repeats_misses)
		following_of(dir)->repeats_misses = true;
	bool was_followed = node_is_followed(dir);
	directory_note_use(dir);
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
