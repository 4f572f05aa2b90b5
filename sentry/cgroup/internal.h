// What the files of this folder share.
#pragma once

#include "fs/vfs/file.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/system/load.h"

enum { CGROUPS_MAX = 16384, CGROUP_DEPTH_MAX = 32 }; // in a container
enum { CONTROL_FILES = 32, DEVICE_PROGRAMS_MAX = 64 };

enum { CPU_WEIGHT_DEFAULT = 100 };
#define SAMPLE_GAP_MIN (5 * MILLISECOND)

enum controller { CPUSET, CPU, MEMORY, PIDS, CONTROLLERS, CORE = CONTROLLERS };
enum { ALL_CONTROLLERS = (1 << CONTROLLERS) - 1 };

struct cgroupfs {
	struct filesystem fs;
	_Atomic uint64_t made; // how many cgroups
	int64_t rests_until;   // the monitor's
};

struct cgroup_dir {
	struct inode inode;
	struct cgroup *cgroup;	   // `own`, unless it is the root
	struct cgroup_dir *parent; // a reference
	struct waitq changed;	   // woken with POLLPRI for any of its files
	char name[ABI_NAME_MAX + 1];

	// Under tasks_lock.
	struct cgroup own;
	struct hash_table children; // of cgroup_dir.name_node
	struct hash_node name_node;
	// References, until it is removed. Each of them holds one to the directory.
	struct inode *files[CONTROL_FILES];
	struct device_program *programs[DEVICE_PROGRAMS_MAX];
	size_t program_count;
	uint32_t attach_flags;

	// The monitor's, also under tasks_lock.
	struct cpu_bucket bucket;
	struct tree_node turn_node; // its key is the virtual runtime
	int64_t weighed_ns, out_of_turn_ns;
	uint64_t least_runtime; // of its runnable children
	bool gives_turns;
	int64_t memory_due, memory_used, pause_ends;
};

// Of one that has not been removed.
static inline struct cgroup_dir *dir_of_locked(const struct cgroup *cgroup)
{
	return container_of(cgroup->dir, struct cgroup_dir, inode);
}

// A read or write of a control file.
struct control_access {
	const struct control_file *file;
	struct cgroup *cgroup;
	struct task *task;	   // NULL for a snapshot, which uses only settings
	const struct cred *opener; // likewise
	const struct cgroup_ns *ns;
	struct memory_use memory; // if the file measures_memory
};

// Its functions run under tasks_lock.
struct control_file {
	const char *name;
	enum controller controller;
	void (*show)(const struct control_access *access, struct text *out);
	// `text` has no white space around it.
	long (*store)(const struct control_access *access, char *text);
	int argument; // as a rule, a setting or a counter
	enum cgroup_events events;
	bool is_delegatable; // so the root of a namespace may write it
	bool measures_memory;
};

// files.c
extern const struct control_file control_files[CONTROL_FILES];
enum { PROCS_FILE = 0 };
// Whether writing what it shows brings back its state.
bool control_file_is_setting(const struct control_file *file);
// The root's are the container's limits.
int64_t cgroup_setting_of(const struct cgroup *cgroup, enum cgroup_setting setting);
void cgroup_reset_settings(struct cgroup *cgroup, enum controller controller);

// rules.c
unsigned cgroup_controllers_locked(const struct cgroup *cgroup);
bool cgroup_has_file_locked(const struct cgroup *cgroup, const struct control_file *file);
const char *cgroup_type_locked(struct cgroup *cgroup);
// Whether the opener may move a process, or with `is_thread` one thread, from `from` to the
// access's cgroup.
MUST_USE long cgroup_check_move_locked(const struct control_access *access, struct cgroup *from,
				       bool is_thread);
// The files that come with a controller belong to `writer`, unless that is NULL.
MUST_USE long cgroup_set_subtree_control_locked(struct cgroup *cgroup, unsigned wanted,
						const struct cred *writer);
// After a setting of `top` has changed.
void cgroup_apply_settings_locked(struct cgroup *top);
// Brings is_frozen up to date. True if a task has yet to freeze.
bool cgroup_update_frozen_locked(struct cgroup *cgroup);
void cgroup_update_holds_locked(struct cgroup *top);

// fs.c
// NULL if the inode is of another kind.
struct cgroup_dir *cgroup_dir_of(struct inode *inode);
MUST_USE long cgroup_dir_new(struct cgroup_dir *parent, const char *name,
			     const struct new_inode *spec, struct cgroup_dir **out);
MUST_USE long cgroup_dir_link(struct cgroup_dir *dir);
// With a reference.
struct inode *control_inode_new(struct cgroup_dir *dir, size_t index);

// text.c
struct control_inode {
	struct inode inode;
	struct cgroup_dir *dir;
	const struct control_file *file;
};
long control_file_open(struct inode *inode, struct file *file);

// cpu.c
// Of its whole subtree.
struct usage cgroup_usage_locked(struct cgroup *top);
bool cgroup_has_own_weight_locked(const struct cgroup *cgroup);
// The first settles its bucket, and the second holds or releases its children by their weights.
// Each gives when it is next due.
int64_t cgroup_sample_cpu_locked(struct cgroup_dir *dir, int64_t now);
int64_t cgroup_give_turns_locked(struct cgroup_dir *dir, int64_t now);

// monitor.c
MUST_USE long cgroup_monitor_start(void);
MUST_USE long cgroup_measure_memory(struct cgroup *top, struct memory_use *out);

// devices.c
void device_programs_detach_locked(struct cgroup_dir *dir);
MUST_USE long device_programs_snapshot(struct snapshot *s, struct cgroup_dir *dir);
