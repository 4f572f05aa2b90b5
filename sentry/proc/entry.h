// /proc and /sys are static tables of entries. An inode is an entry together with what the numbers
// in its path stand for: a task, a descriptor, a CPU.
//
// Locking: callbacks run with no lock later than RANK_INODE held.
#pragma once

#include "base/text.h"
#include "fs/vfs/file.h"
#include "sentry/task/task.h"

// For a long file that is made only as far as it is read. Its `show` goes on from `next`, and may
// stop once the text has `wanted` bytes. Then it sets `next` and `is_unfinished`.
struct proc_part {
	size_t wanted;
	uint64_t next;
	bool is_unfinished;
};

// What a /proc was mounted with.
struct proc_options {
	// As hidepid's numbers. Each hides more of the processes that the reader could not trace.
	enum { HIDE_NOTHING, HIDE_FILES, HIDE_DIRECTORIES, HIDE_FROM_ALL = 4 } hides;
	gid_t exempt_group;
	bool has_only_processes;
};

// What a callback is asked about. All is borrowed.
struct proc_view {
	const struct proc_entry *entry;
	struct task *reader;
	const struct cred *opener;
	struct pid_ns *ns;	      // the mount's
	struct proc_options *options; // the mount's too; under tasks_lock
	struct task *task;	      // in a task's directory
	bool whole_process;	      // that is /proc/PID, not /proc/PID/task/TID
	long number;		      // the last number in the path
	long outer_number;	      // the one before it
	struct proc_part *part;	      // when a file is read
};

enum { PROC_NAME_SIZE = 40 };

// The numbered children of a directory.
struct proc_series {
	const struct proc_entry *member; // its name is the prefix of theirs
	// The lowest member from `from` up, or -1.
	long (*next)(const struct proc_view *directory, long from);
	// Optional: the permission bits of one that exists, which need not be listed; or -ENOENT.
	long (*mode)(const struct proc_view *directory, long number);
	enum { SERIES_OF_OTHERS, SERIES_OF_PROCESSES, SERIES_OF_THREADS } of;
	// For members with names of their own: the name, empty if it has just gone, and the number
	// of the one with a name or -ENOENT.
	void (*name)(const struct proc_view *directory, long number, char *out);
	long (*find)(const struct proc_view *directory, const char *name);
};

struct proc_entry {
	const char *name; // NULL ends a list
	mode_t mode;
	bool inspects;	     // the reader must be one who could trace the task
	bool is_of_network;  // the administrator of the reader's network may write it
	bool follows_mounts; // poll tells when the task's have changed
	bool seeks_by_size;  // as all below it do; other files of /proc have no end to seek to
	int argument;	     // for a callback that serves several entries
	bool (*exists)(const struct proc_view *directory); // optional, below a member of a series
	struct change_count *changes;			   // optional: poll tells when it has grown

	// A directory's children.
	const struct proc_entry *children, *more_children;
	const struct proc_series *series;

	// The contents of a file or the target of a symlink: fixed, or made by `show`.
	const char *text;
	long (*show)(const struct proc_view *view, struct text *out);
	// Takes one write, of less than a page.
	long (*store)(const struct proc_view *view, const char *text);
	long (*jump)(const struct proc_view *view, struct path *out);
	long (*ioctl)(const struct proc_view *view, unsigned request, gaddr argument);
	// For a file that is not text: either of these.
	long (*pread)(const struct proc_view *view, struct iobuf *buf, off_t pos);
	long (*open)(const struct proc_view *view, struct file *file);
};

#define PROC_DIR(title, ...)                                                   \
	{                                                                      \
		title, S_IFDIR | 0555, .children = (const struct proc_entry[]) \
		{                                                              \
			__VA_ARGS__, PROC_END                                  \
		}                                                              \
	}
#define PROC_ENTRY(title, ...)     \
	{                          \
		title, __VA_ARGS__ \
	}
#define PROC_DIR_OF(title, ...) PROC_ENTRY(title, S_IFDIR | 0555, __VA_ARGS__)
#define PROC_FILE(title, bits, ...) PROC_ENTRY(title, S_IFREG | (bits), .show = __VA_ARGS__)
#define PROC_TEXT(title, line) PROC_ENTRY(title, S_IFREG | 0444, .text = line "\n")
#define PROC_EMPTY(title) PROC_ENTRY(title, S_IFREG | 0444, .text = "")
#define PROC_EMPTY_DIR(title) PROC_DIR_OF(title, .children = NULL)
#define PROC_LINK(title, ...) PROC_ENTRY(title, S_IFLNK | 0777, __VA_ARGS__)
#define PROC_END PROC_ENTRY(NULL, 0)

// 0 or -EACCES. An exec can change the answer, so ask under the same hold of the lock as the task's
// memory or files are taken.
MUST_USE long proc_check_access_locked(const struct proc_view *view);

// Whether the mount's hidepid is at least `least`, and holds for this task and the reader.
bool proc_hides_locked(const struct proc_view *view, struct task *task, unsigned least);

// `ns` may be NULL if no entry is about tasks.
MUST_USE long proc_tree_new(struct account *account, const struct filesystem_ops *type,
			    const struct proc_entry *top, struct pid_ns *ns, struct inode **root);
// The release operation of such a filesystem.
void proc_tree_release(struct filesystem *fs);
struct proc_options *proc_options_of(struct filesystem *fs);

MUST_USE long proc_seek(struct file *file, off_t offset, int whence);

// A decimal number with nothing but white space around it, or -EINVAL.
MUST_USE long proc_parse_number(const char *text, long *out);

static inline uint64_t kib(uint64_t bytes)
{
	return bytes >> 10;
}

static inline int64_t ticks(int64_t ns)
{
	return ns / (SECOND / ABI_CLOCK_TICKS);
}
