// What the parts of the name view share.
#pragma once

#include "base/host_epoch.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/view.h"

extern struct mutex views_lock; // RANK_VIEWS
extern struct list views;	// of view.node

enum { VIEW_BLOCK_CLASSES = 64, VIEW_HOSTS_MAX = 32 };

struct pins {
	struct list list; // oldest first
	size_t count, bytes;
};

struct name_view {
	struct ref ref;
	// These never change.
	struct view_header *header;
	struct account *account;
	struct cred *cred;
	const void *pid_ns;
	struct dentry *root;
	int root_mount_id;

	// Under views_lock.
	struct list_node node;	// until it is retired
	struct host_file *file; // likewise
	struct shown *top;
	struct hash_table by_id; // of shown.hash_node
	uint32_t last_id;
	uint32_t used, charged; // bytes
	uint32_t free_blocks[VIEW_BLOCK_CLASSES];
	bool is_full;
	struct pins host_pins, plain_pins;
	atomic_bool expires; // it has had something of the host's
	bool has_volumes;
	int64_t swept_at;
	struct epoch_watch epoch_watch;
	// Those whose reports it relies on, with references. The array only grows.
	_Atomic size_t host_count;
	struct filesystem *hosts[VIEW_HOSTS_MAX];
};

// Puts an entry on the list of an inode whose changes revoke it.
struct view_link {
	struct list_node node;
	struct inode *inode; // weak
	struct shown *shown;
};

// The Sentry's own side of an entry. All is under views_lock.
struct shown {
	struct name_view *view;
	struct view_entry *entry;
	struct hash_node hash_node;
	struct shown *parent;
	struct list children; // of shown.sibling_node
	struct list_node sibling_node;
	struct path path; // weak; empty for a miss
	struct view_link own;
	struct view_link host; // the host's directory under an overlay's
	struct pin *pin;
	uint32_t child_count;
	uint32_t revocations;
	// What the rights were worked out from.
	mode_t mode;
	uid_t uid;
	gid_t gid;
	uint8_t depth;
	// For view_ahead.c.
	uint8_t backoff;	// how often its data was revoked
	int64_t statuses_epoch; // in which those were counted
	uint32_t misses, statuses, opens;
	bool was_opened;
	view_ref next_used; // after this one, last time
	bool is_too_long;   // for its listing to be published
	bool was_listed;    // or opened to be
};

// Holds views_lock to the end of the block, and has readers of the view disregard what they find.
#define WRITING(which)          \
	CLEANUP(view_write_end) \
	struct name_view *PASTE(writing_, __COUNTER__) = view_write_begin(which)

// view_store.c
size_t view_limit(const struct name_view *view); // in bytes
struct name_view *view_write_begin(struct name_view *view);
void view_write_end(struct name_view **view);
// These need WRITING.
// `dir` is NULL for the root. The entry does not hold yet. NULL if there is no room.
struct shown *shown_add(struct name_view *view, struct shown *dir, struct view_name name,
			const struct path *path);
// With all below it.
void shown_remove(struct shown *top);
void shown_link(struct shown *shown, struct view_link *link, struct inode *inode);
// Does nothing if there is no room.
void part_set(struct name_view *view, struct view_part *part, const void *data, size_t size,
	      int64_t until);
void part_clear(struct name_view *view, struct view_part *part);
// These need only views_lock, and give NULL if there is none.
struct shown *shown_of(const struct name_view *view, view_ref ref);
struct shown *shown_child(const struct shown *dir, struct view_name name);
struct shown *shown_at(const struct name_view *view, const struct path *path);

static inline view_ref shown_ref(const struct shown *shown)
{
	return view_ref_of(shown->view->header, shown->entry);
}

// view.c
// Shows the present epoch, and gives it. Hold no lock.
int64_t view_renew(struct name_view *view);
// False if the view cannot rely on the filesystem's reports.
bool view_add_host_locked(struct name_view *view, struct filesystem *fs);

// view_learn.c
// One visit to a view by a task that has its outlook.
struct lesson {
	struct name_view *view;
	const struct view_question *question;
	int64_t epoch;	    // from before anything was asked
	int open_flags;	    // for its lookups
	bool *is_on_volume; // set if its walk ends on one
};

// An entry that the VFS is being asked about, with views_lock dropped. Declare it with INQUIRY.
struct inquiry {
	view_ref ref;
	uint32_t revocations;
	bool may_read, has_status, has_data;
	uint64_t since; // a lookup_serial from before what is published was learnt
	struct path path;
	struct dentry *dir; // where its name is; NULL for the root of a mount
	char name[ABI_NAME_MAX + 1];
};
void inquiry_free(struct inquiry *inquiry);
#define INQUIRY(variable) CLEANUP(inquiry_free) struct inquiry variable = { 0 }

// Each gives -ESTALE if the entry has gone, or is changing.
MUST_USE long inquiry_begin(const struct lesson *lesson, view_ref ref, bool for_listing,
			    struct inquiry *out);
// Sets a part of the entry, given by its offset, unless that was revoked since inquiry_begin.
MUST_USE long inquiry_commit(const struct lesson *lesson, const struct inquiry *inquiry,
			     size_t part, const void *data, size_t size);
// Adds a name to a directory, or renews it, and gives its entry.
MUST_USE long view_add_entry(const struct lesson *lesson, view_ref dir, struct view_name name,
			     view_ref *out);
MUST_USE long view_add_status(const struct lesson *lesson, view_ref ref);

// view_term.c
struct term {
	int64_t until;		     // 0 if it must not be published
	struct filesystem *reporter; // borrowed; NULL unless it relies on reports
};
// The host's file behind an inode, with a reference, or NULL.
struct inode *view_host_inode(struct inode *inode);
// Of an inode's attributes and listing. `since` is as in struct inquiry.
struct term term_of_inode(const struct lesson *lesson, struct inode *inode, uint64_t since);
// Of a name, and the rights to what it leads to, which is NULL for a miss.
struct term term_of_name(const struct lesson *lesson, struct inode *dir, const char *name,
			 struct inode *found, uint64_t since);
// Gives the `until`, for an entry that was linked before the term was found.
int64_t term_accept_locked(const struct lesson *lesson, struct term term);

// view_open.c
// Makes a file or directory openable.
MUST_USE long view_add_opening(const struct lesson *lesson, view_ref ref);
// Ends that. Needs WRITING.
void shown_close(struct shown *shown, bool has_gone);
// Once no stub has the view.
void view_free_pins(const struct name_view *view);

// view_listing.c
// Unless it is there already.
MUST_USE long view_add_listing(const struct lesson *lesson, view_ref dir);
// Adds to `out` up to `count` names, each with its NUL, that follow `last` in its directory's
// listing and that `is_wanted`. That is called with views_lock held, and NULL if there is no entry.
void view_next_names(const struct lesson *lesson, view_ref last, size_t count,
		     bool (*is_wanted)(const struct lesson *lesson, const struct shown *last,
				       const struct view_entry *entry, mode_t type),
		     struct text *out);

// view_ahead.c
// For a file, or for a directory that was opened.
void view_after_use(const struct lesson *lesson, view_ref dir, view_ref used);
void view_after_miss(const struct lesson *lesson, view_ref dir);
void view_after_status(const struct lesson *lesson, view_ref dir, view_ref last);
