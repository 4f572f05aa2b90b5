// What the parts of goferfs share.
//
// Theory of operation
//
// A request names a file by a descriptor if we hold one. Otherwise it gives the path at which we
// last saw the file, and the handle of its directory, which holds even if the host has renamed
// that. A node is an inode that knows its names on the host, each a `struct place`. One request
// walks all of a path and opens the file at its end (lookup.c), or creates a file and opens it.
// After that the Sentry reads, writes and maps it through the descriptor (descriptors.c).
//
// A cached export keeps names, misses and attributes until the epoch ends (base/host_epoch.h). In a
// shared export they hold for one walk only. In an exclusive one, which the host leaves alone, they
// hold for good.
//
// After that the gofer is asked again, unless the directory is in such use that it is followed
// through the host's inotify (follow.c). One in which many names are looked up is listed
// (directory.c). It then answers misses itself (misses.c), and when the guest goes through its
// names one by one, a request fetches the next ones too (scan.c).
//
// All keep a file's descriptor for a while after the last close, so that the next open needs no
// request (idle.c).
//
// Replies can overtake each other. So each request first draws a ticket, which is a lookup_serial,
// and a node ignores attributes whose ticket is older than that of the last it took.
//
// Locking: node.busy, then the gate, then goferfs.lock, then node_lock. The first two keep a path
//          true while the gofer follows it. `busy` holds off changes to a file's own names. The
//          gate is a reader-writer lock that each request shares, and the rename of a directory
//          takes alone. A call that makes no request needs only the last.
#pragma once

#include "base/poller.h"
#include "base/wait.h"
#include "fs/goferfs/goferfs.h"
#include "fs/goferfs/listing.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/file.h"
#include "fs/vfs/revoke.h"

// The nodes of all exports are dealt out among a few of these.
struct node_shard {
	_Alignas(64) struct mutex lock; // RANK_GOFER_NODE; covers the rest
	struct list idle;		// of node.idle_node, oldest first
	size_t idle_count, short_lived_count;
};

// The host's inotify instance for an export.
struct notifier {
	struct mutex reading;  // RANK_INODE; keeps events in order
	struct mutex changing; // RANK_GOFER, before node.busy; held while the gofer changes a watch
	atomic_bool started;
	struct poller_watch watch;
	struct tree watched; // of node.watch_node, by the host's number; under goferfs.lock
};

enum change_kind {
	NAME_ADDED,
	NAME_ALTERED, // it has gone, or its file has other attributes
	FILE_WRITTEN,
	CHANGE_KINDS,
};

enum scan_kind { SCAN_ATTRS, SCAN_OPENS, SCAN_KINDS };

// The host's reports on the names in an export's busy directories.
struct follower {
	struct mutex reading;	  // RANK_GOFER; held until the reports that were read are applied
	_Atomic uint64_t read_at; // a lookup_serial from before they were last read
	_Atomic uint64_t worth;	  // of following, in all its directories

	// Changed under goferfs.lock.
	hostfd reports;	      // an inotify instance, unless the gofer reads it for us
	struct tree followed; // of following.tree_node, by the host's watch
	struct reported_changes *changes;
};

// Of a directory. What was learnt after each `since` still holds.
struct following {
	struct tree_node tree_node; // under goferfs.lock
	_Atomic int worth;

	// Under node_lock.
	uint64_t all_since;
	uint64_t first_ticket; // of the request that began the watch, or 0 once that is outdated
	uint64_t since[CHANGE_KINDS];
	uint64_t passed_at; // the ticket of the last walk that went through it unasked
};

struct goferfs {
	struct filesystem fs;
	struct gofer_client *client;
	uint32_t export;
	bool writable, cached, exclusive;
	bool ignores_case;     // on the root's device, in a cached export
	_Atomic uint32_t gate; // the requests that are under way, and GATE_CLOSED
	struct waitq gate_changed;
	atomic_bool unsynced; // something has changed that no descriptor of ours can flush
	struct mutex syncing; // RANK_GOFER; so that no sync returns ahead of one that it relies on
	struct notifier notifier;
	struct follower follower;
	_Atomic enum { LOCKS_UNDECIDED, LOCKS_REPEATED, LOCKS_INSIDE } locks;
	_Atomic dev_t local_dev;	     // the last that was found to be local; 0 is none
	_Atomic int scan_credit[SCAN_KINDS]; // see scan.c

	struct mutex lock; // RANK_GOFER_NODES; covers the rest
	struct hash_table nodes;
	struct list written; // of node.written_node: those that are open for writing
};

// One name of a node. All is under goferfs.lock.
struct place {
	struct ref ref;
	struct place *parent; // NULL for the export's root
	char *name;
	uint64_t handle;    // the node's
	struct node *owner; // weak; NULL once it has lost this name
	struct list_node node;
};

struct node {
	struct inode inode;
	struct node_shard *shard;
	uint64_t handle;       // tells it from a later file with its number
	char *target;	       // of a symlink
	struct mutex busy;     // RANK_GOFER
	atomic_bool is_made;   // by the guest
	_Atomic uint8_t lacks; // as in gofer_attrs
	atomic_bool close_may_fail;
	atomic_bool is_in_volume_mappings; // until it has no writer
	_Atomic int flush_error;	   // for the next close of a file that writes
	atomic_bool stale;		   // the attributes are known to be old

	bool watch_excludes_unlinked; // under notifier.changing

	// Under goferfs.lock.
	bool hashed;
	struct hash_node hash_node;
	struct list places; // of place.node, the last seen first; a directory has at most one
	struct list_node written_node;
	struct tree_node watch_node;

	// Under node_lock.
	bool keeps_reader; // after the last close
	unsigned idle_round;
	uint64_t ticket;
	struct { // when the gofer last gave its attributes
		uint64_t ticket;
		struct timespec ctime;
		bool ctime_is_old, opened_since, written_since;
	} told;
	struct name_at {
		uint64_t key, ticket; // the key is from name_key
	} seen;			      // when the gofer last found it by a name
	struct host_file *reader, *writer;
	unsigned open_count, writer_count;
	unsigned mapped_writer_count; // those writers that have given up their descriptor
	struct list_node idle_node;   // while its one descriptor is only a cache
};

// Most nodes are files, which need none of this.
struct directory_node {
	struct node node;
	struct following following;
	_Atomic size_t listing_worth;
	struct scan *scan; // under node.busy

	// Under node_lock.
	struct listing *listing; // the last whole one, which may be outdated
	struct name_set *known;
	struct name_at removed; // the last that is known to have gone
};

extern const struct inode_ops node_ops;

static inline struct node *node_of(const struct inode *inode)
{
	return container_of(inode, struct node, inode);
}

static inline struct goferfs *goferfs_of(const struct node *node)
{
	return container_of(node->inode.fs, struct goferfs, fs);
}

// Passes on the result of a call that has read or changed something on the host.
static inline long after_host(const struct goferfs *fs, long result)
{
	if (fs->fs.is_volume)
		views_doubt_volumes();
	return result;
}

static inline struct mutex *node_lock(const struct node *node)
{
	return &node->shard->lock;
}

static inline uint64_t name_key(const struct node *dir, const char *name)
{
	return hash_bytes(name, strlen(name), (uintptr_t)dir);
}

static inline struct directory_node *as_directory(const struct node *dir)
{
	CHECK(inode_is_dir(&dir->inode));
	return container_of(dir, struct directory_node, node);
}

static inline struct following *following_of(const struct node *dir)
{
	return &as_directory(dir)->following;
}

static inline bool node_is_followed(const struct node *node)
{
	return inode_is_dir(&node->inode) && READ_ONCE(following_of(node)->tree_node.height);
}

// Whether what was learnt with this ticket is of the present epoch, or holds for good.
static inline bool ticket_is_current(const struct goferfs *fs, uint64_t ticket)
{
	return fs->exclusive || ticket > lookup_horizon();
}

// What the gofer said of the file `name` in `dir`. For the root, `dir` is NULL; for a nameless
// file, `name` is.
struct sighting {
	struct node *dir;
	const char *name;
	const struct gofer_step *step;
	uint64_t ticket;
	bool dir_is_locked; // so the guest cannot have changed the name since
};

// node.c
// Gives -ESTALE if the name may have changed since it was seen.
MUST_USE long node_get(struct goferfs *fs, const struct sighting *sighting, struct inode **out);
bool node_is(const struct node *node, const struct gofer_attrs *attrs);
void node_update(struct node *node, const struct gofer_attrs *attrs, uint64_t ticket);
void node_release(struct inode *inode);
struct place *place_new(struct goferfs *fs, struct node *dir, const char *name);
void place_put(struct place *place);
DEFINE_OWNED(place)
// Each records a change that the host has made for us. `place` comes from place_new.
void node_linked(struct node *node, struct place *place);
void node_unlinked(struct node *node, struct node *dir, const char *name);
void node_moved(struct node *node, struct node *dir, const char *name, struct place *place);
// Gives up a name that no longer leads to the node, if it has another. True if it did.
bool node_drop_first_place(struct node *node);
// The directory in which it was last seen, with a reference, and its name there. May give NULL.
struct inode *node_parent(struct node *node, char name[static ABI_NAME_MAX + 1]);
// For a change of ours that left its attributes unknown.
void node_changed_locked(struct node *node);

// request.c
struct passage {
	struct goferfs *fs; // NULL unless inside
	bool alone;
};
MUST_USE long gate_enter(struct goferfs *fs, bool alone, struct passage *out);
void gate_leave(struct passage *passage);
#define PASSAGE(name) CLEANUP(gate_leave) struct passage name = { NULL }

// Of `name` in the node, or of the node itself if that is NULL. *out points into `buffer`.
MUST_USE long node_path(struct node *node, const char *name, char buffer[static GOFER_PATH_MAX],
			const char **out, struct gofer_handle *handle);
// These fill in what the request is about: `name` in a directory, or the node itself. The latter
// gives -ESTALE if the node cannot be reached any more.
MUST_USE long directory_call(struct node *dir, const char *name, struct gofer_request *request,
			     struct gofer_reply *reply);
MUST_USE long node_call(struct node *node, struct gofer_request *request,
			struct gofer_reply *reply);
// For a caller that holds node.busy and is inside the gate.
MUST_USE long node_call_locked(struct node *node, struct gofer_request *request,
			       struct gofer_reply *reply);
// For a request whose reply is the node's attributes, which it takes. `fd` may be NULL.
MUST_USE long node_call_for_attrs(struct node *node, struct gofer_request *request, hostfd *fd);

// descriptors.c
// Takes a descriptor that the gofer sent unasked, for an open that is about to come.
void node_keep_reader(struct node *node, hostfd fd);
void node_keep_writer(struct node *node, hostfd fd);
// Whichever descriptor the node has, or NULL.
struct host_file *node_descriptor(struct node *node);
struct host_file *node_writer(struct node *node);
void node_close_descriptors(struct node *node);
// Takes the attributes from the descriptor.
MUST_USE long node_refresh(struct node *node, struct host_file *host);
MUST_USE long regular_open(struct node *node, struct file *file);
MUST_USE long flush_open_files(struct goferfs *fs);

// idle.c
struct node_shard *shard_for_new_node(void);
// How many descriptors may be opened ahead at once.
size_t idle_room(void);
// Gives a descriptor that had to make room, to be closed outside the lock. Then call
// idle_sweep_later, which may start a thread.
struct host_file *idle_enter_locked(struct node *node);
void idle_sweep_later(const struct node *node);
void idle_leave_locked(struct node *node);
void node_close_idle(struct node *node);
// For a descriptor that has just come. Makes room if the table is nearly full.
void idle_give_way_to(hostfd fd);

// follow.c
// False unless the directory is followed. Then the reports from before `serial` have been read, or
// if that is 0, those that a call which began now must see.
bool directory_catch_up(struct node *dir, uint64_t serial);
// The `serial` for a lookup. One walk reads the reports once.
static inline uint64_t lookup_point(const struct node *dir, const struct lookup *lookup)
{
	return goferfs_of(dir)->cached ? 0 : lookup->serial;
}
// Whether reports, once read, tell of all that has happened in it since the ticket was drawn.
bool directory_is_heard_locked(const struct node *dir, uint64_t ticket);
// Whether no change of this kind has been reported of the name since then.
bool name_is_unchanged_locked(const struct node *dir, const char *name, enum change_kind kind,
			      uint64_t ticket);
// Whether a lookup may go by what is of this epoch. Not in a followed directory: the VFS would
// take the answer for new, and keep it past a report that has been read already.
bool directory_goes_by_epoch(const struct node *dir, uint64_t ticket);
// Whether its names and its own attributes are as they were then.
bool directory_is_unchanged(struct node *dir, uint64_t ticket);
// True if what the lookup has cached is still right, attributes included.
bool directory_confirms(struct node *dir, const struct lookup *lookup);
// For what would have been cheaper with reports. True once the directory should be followed.
enum use { USE_CREATION = 1, USE_LOOKUP = 4, USE_LISTING = 6, USE_STATUS = 8 };
bool directory_note_use(struct node *dir, enum use use);
// The flags of GOFER_LIST that begin that, and then what its reply gave.
uint32_t follow_flags(struct node *dir);
void follow_begin(struct node *dir, uint32_t watch, hostfd *instance, uint64_t ticket);
// The host has changed something in it, and the report may still be on its way.
void directory_doubt(struct node *dir);
// Stops following a directory whose path now leads somewhere else.
void directory_unfollow(struct node *dir);
void node_unfollow_locked(struct node *dir);
bool goferfs_reports_on(struct inode *dir, const char *name, struct inode *found, uint64_t since);
bool goferfs_seek_reports(struct inode *dir, bool for_listing);
void goferfs_read_reports(struct filesystem *fs);

// setid.c
struct setid_keeper {
	struct node *node;
	hostfd fd;
	mode_t bits;
};
struct setid_keeper setid_keep(struct node *node, hostfd fd);
void setid_restore(struct setid_keeper *keeper);
// Before a change to the contents. The bits come back at the end of the block.
#define KEEP_SETID(node, fd) \
	CLEANUP(setid_restore) struct setid_keeper setid_keeper = setid_keep(node, fd)

// sharing.c
bool node_repeats_locks(struct node *node);
long goferfs_flock(struct inode *dir, uint64_t holder, int type);
// After an open for writing. Tells whether the host may report a failed write only at a close.
bool node_check_close_may_fail(struct node *node, bool is_close_heard);
// The gofer closes a descriptor that it is sent, and so would get such a report. Call this first.
void node_flush_early(struct node *node);
MUST_USE long node_flush(struct node *node, hostfd fd);

// watch.c
void goferfs_watches_changed(struct inode *inode);
void goferfs_catch_up(struct inode *inode);
void node_forget_watch_locked(struct node *node);
void notifier_stop(struct notifier *notifier);

// directory.c
MUST_USE long directory_open(struct node *dir, struct file *file);
// Lists it, so that it is followed. Fails quietly.
void directory_follow(struct node *dir);
// Before a lookup makes a request: lists or follows the directory, once that is likely to pay.
// True if it did.
bool directory_prepare(struct node *dir, const struct lookup *lookup);
// After one that a listing might have saved.
void directory_note_answer(struct node *dir, bool found);
// For the guest's changes. Either name may be NULL. The ticket is that of the request.
void directory_changed(struct node *dir, const char *added, const char *removed, uint64_t ticket);
void directory_release(struct node *dir);

// misses.c
// True if the name is certain to be missing.
bool directory_lacks(struct node *dir, const struct lookup *lookup);
// A NULL listing is that of a new directory.
void misses_learn(struct node *dir, const struct listing *listing, uint64_t ticket);
void misses_add_name_locked(struct node *dir, const char *name);

// scan.c
// Puts `name` and those that are likely to be asked for next into `names`, each with its NUL. False
// if it is to be asked for alone.
bool scan_plan(struct node *dir, const char *name, enum scan_kind kind, bool has_dentries,
	       struct text *names);
void scan_free(struct scan *scan);

// lookup.c
// Before a request to open a file for reading: may open it, with those that come next in a scan.
void node_open_ahead(struct node *node);

// lookup.c, change.c and attributes.c
long goferfs_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out);
long goferfs_create(struct inode *dir, const char *name, const struct new_inode *spec,
		    struct inode **out);
long goferfs_link(struct inode *dir, const char *name, struct inode *target);
long goferfs_remove(struct inode *dir, const char *name, struct inode *victim);
long goferfs_rename(const struct rename *rename);
long goferfs_getattr(struct inode *inode, bool fresh, struct attr *out);
long goferfs_setattr(struct inode *inode, const struct attr_change *change);
long goferfs_getxattr(struct inode *inode, const char *name, void *value, size_t size);
long goferfs_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		      int flags);
long goferfs_listxattr(struct inode *inode, char *names, size_t size);
