// Name views: read-only shared memory from which stubs answer syscalls on paths.
//
// Theory of operation
//
// A view is a tree of entries that mirrors a part of what can be reached from one root: names and
// misses with their rights, attributes, the targets of links, listings, and the contents of small
// files (base/name_view.h). It is only a cache. When a stub lacks something it crosses, and after
// the syscall view_learn repeats its walk and adds what was missing. Where that looks like a scan,
// it adds more (view_ahead.c). A stub may also open files from the view (view_open.c).
//
// Changes by the guest. A change begins by revoking what it may affect, and until it is over none
// of that is published again (CHANGING). A file that is open for writing counts as changing all the
// while, which covers stores to a mapping. An entry also goes with its dentry, and all go when a
// mount of its namespace changes. So a stub never gives an answer older than one that the Sentry
// has given.
//
// Changes by the host. Everything has an `until`, the last epoch (base/host_epoch.h) in which it
// holds, and the header shows the present epoch, or none from the moment that one ends. As a rule
// what comes from the host holds for one. Where the host reports changes, it holds until a report
// revokes it, and the reports are read before the next epoch is shown.
//
// Volumes. Programs pass word through a volume's own files, as with a lock file, and two containers
// may each mount the same one. So only what the host reports on is published there, and whenever
// the Sentry has touched any volume, stubs use nothing of one until the reports have been read.
//
// Trust: a stub can read the whole view, and keeps it for ever. So it must hold only what each
// process that ever mapped it could learn through syscalls, then and later.
//
// - A view belongs to one `struct outlook`: a root, credentials, a container and a pid namespace.
//   The root stands for the mount namespace too. Containers of a pod never share one.
// - A task that has a view, or inherits its mapping, and then has another outlook retires the view.
//   That wipes it, and nothing is written to it again. The others start a new one. Anything that
//   narrows what a task may ask, as a seccomp filter or Landlock does, must be part of the outlook
//   in this way.
// - An entry is added only below a chain of directories from the root, each of which those
//   credentials may both list and search at that time. What only a descriptor or a working
//   directory leads to stays out, and so does a name that has to be guessed. Contents need the
//   right to read. Nothing of /proc or its kind is published.
// - What is revoked is wiped, and a directory whose rights change takes all below it along. What
//   has expired is wiped before a new program gets the view, within a second.
// - The entries tell what others with the same outlook have asked about. Linux lets such processes
//   read each other's memory, unless one is not dumpable. That one adds no miss, which is the only
//   kind of entry whose text its caller chose.
//
// The Sentry reads the view too, which is safe because the file is sealed against stubs' writes.
//
// Memory: a view is charged to its container, and takes at most view_limit. One that is full is
// retired.
//
// Locking: views_lock covers every view. Entries hold no references, so revoking frees no file.
#pragma once

#include "base/host.h"
#include "base/name_view.h"
#include "fs/vfs/path.h"

struct name_view;

// All that decides what a task can learn of files. It is borrowed.
struct outlook {
	struct account *account;
	struct cred *cred;
	struct fs_context *fs;
	const void *pid_ns;
};

// The view for an outlook, which may be a new one.
MUST_USE long view_for(const struct outlook *outlook, struct name_view **out);
// Wipes what expired a while ago, as view_for does. Hold no lock.
void view_sweep(struct name_view *view);
struct name_view *name_view_get(struct name_view *view);
void name_view_put(struct name_view *view);
DEFINE_OWNED(name_view)
// For a stub to map. NULL if the view is retired.
struct host_file *view_file(struct name_view *view);
bool view_is_retired(const struct name_view *view);
bool view_suits(const struct name_view *view, const struct outlook *outlook);
// May be called under any lock before RANK_VIEWS.
void view_retire(struct name_view *view);

// What a task's recent calls tell of its next ones. It starts zeroed.
struct view_habits {
	unsigned streak;      // of crossings for attributes, with no other between them
	unsigned open_streak; // of crossings to open names that were listed, and no others
	unsigned credit;      // how many files may be added ahead
	view_ref last_used;   // its stub may have written this
};

// A call on a path that a stub could not answer, and that the Sentry has just served.
struct view_question {
	const struct pathname *name;
	bool follows;
	enum { ASKS_NAME, ASKS_STATUS, ASKS_OPEN } asks;
	int open_flags;
	bool is_private; // its caller is not dumpable
	struct view_habits *habits;
};
// Hold no lock.
void view_learn(struct name_view *view, const struct view_question *question);

// Lets stubs use what it has of volumes again, if that is in doubt. Hold no lock.
void view_settle(struct name_view *view);

// On a writable mount, the host cannot tell our reads from the guest's.
bool read_ahead_sets_host_atime(const struct file *file);

// Opens what a stub says that it has opened. All its arguments may be lies.
MUST_USE long view_adopt(const struct name_view *view, view_ref ref, int flags, struct file **out);
// The rest is about pins (view_open.c). Hold no lock.
bool views_have_pins_to_free(void);
// `adopt_all` must see to every descriptor that a stub has opened.
void views_free_pins(void (*adopt_all)(void));
// Has the next views_free_pins free all of them, or else those of the host's files that lie idle.
void views_loosen_pins(bool all);
extern atomic_bool views_hold_host_files;

// A stub has used `count` more files without a crossing.
void view_count_uses(struct view_habits *habits, uint64_t count);

// The entry for a path, or 0.
view_ref view_ref_of_path(struct name_view *view, const struct path *path);

struct view_cwd {
	view_ref ref;	     // or 0
	uint64_t generation; // it holds while the header has this cwd_generation
	uint64_t serial;     // and the fs_context this cwd_serial
};
// Brings it up to date.
void view_find_cwd(struct name_view *view, struct fs_context *fs, struct view_cwd *cwd);
