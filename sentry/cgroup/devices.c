// The rules for devices that engines attach to a cgroup, and the bpf call, which serves only them.
//
// Locking: tasks_lock covers the ids, and the end of each program.
#include <unistd.h>

#include "fs/vfs/device.h"
#include "sentry/cgroup/device_program.h"
#include "sentry/cgroup/internal.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/copy.h"

enum { PROGRAM_LENGTH_MAX = 4096 };

struct device_program {
	struct ref ref;
	struct tree_node id; // in `programs`
	uint32_t type;
	char name[BPF_OBJ_NAME_LEN];
	size_t len;
	struct bpf_insn code[];
};

static struct tree programs;
static uint32_t last_id;

static struct device_program *program_get(struct device_program *program)
{
	ref_get(&program->ref);
	return program;
}

static void program_put_locked(struct device_program *program)
{
	if (!ref_put(&program->ref))
		return;
	tree_remove(&programs, &program->id);
	mem_free(program);
}

static void device_program_put(struct device_program *program)
{
	GUARD(&tasks_lock);
	program_put_locked(program);
}
DEFINE_OWNED(device_program)

// The nearest cgroup that has programs decides, together with those above it that allow several.
static long check_access(mode_t type, dev_t number, unsigned access)
{
	const struct task *t = task_current();
	uint32_t kind = S_ISBLK(type) ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR;
	uint32_t wanted = (access & R_OK ? BPF_DEVCG_ACC_READ : 0) |
			  (access & W_OK ? BPF_DEVCG_ACC_WRITE : 0);
	struct bpf_cgroup_dev_ctx request = { (wanted ?: BPF_DEVCG_ACC_MKNOD) << 16 | kind,
					      major(number), minor(number) };
	bool is_nearest = true;
	GUARD(&tasks_lock);
	for (const struct cgroup *up = t ? t->process->cgroup : NULL; up && up->dir;
	     up = up->parent) {
		const struct cgroup_dir *dir = dir_of_locked(up);
		if (!is_nearest && !(dir->attach_flags & BPF_F_ALLOW_MULTI))
			continue;
		for (size_t i = 0; i < dir->program_count; i++, is_nearest = false)
			if (!device_program_allows(dir->programs[i]->code, &request))
				return -EPERM;
	}
	return 0;
}

static struct device_program *program_new(struct account *account, size_t len)
{
	struct device_program *program = NEW_FLEX(account, struct device_program, code, len);
	if (program) {
		ref_init(&program->ref);
		program->len = len;
	}
	return program;
}

// An id of 0 asks for a new one.
static long program_publish(struct device_program *program, uint32_t id)
{
	TRY(device_program_check(program->code, program->len));
	GUARD(&tasks_lock);
	while (!id || tree_find(&programs, id))
		id = ++last_id;
	tree_insert(&programs, &program->id, id);
	device_rules = check_access;
	return 0;
}

static void program_file_release(struct file *file)
{
	device_program_put(file->private);
}

static const struct file_ops program_file_ops = { .release = program_file_release,
						  .saved_as = &device_program_kind };

static long program_install(struct task *t, struct device_program *program)
{
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&(struct anonymous_file){ t->account, t->cred, &program_file_ops,
							 program, O_RDWR, "anon_inode:bpf-prog" },
			       &file));
	program_get(program);
	return fd_install(t, file, true);
}

static long program_of_fd(struct task *t, uint32_t fd, struct device_program **out)
{
	OWNED(file) file = fd_get(t->fds, (int)fd);
	if (!file || file->ops != &program_file_ops)
		return file ? -EINVAL : -EBADF;
	*out = program_get(file->private);
	return 0;
}

// Gives the file too, which keeps the directory.
static long dir_of_fd(struct task *t, uint32_t fd, struct file **file, struct cgroup_dir **out)
{
	*file = fd_get_any(t->fds, (int)fd, NULL);
	*out = *file ? cgroup_dir_of((*file)->inode) : NULL;
	return *out ? 0 : -EBADF;
}

static bool may(const struct task *t, int capability)
{
	return cred_capable(t->cred, capability) || cred_capable(t->cred, CAP_SYS_ADMIN);
}

static long load_program(struct task *t, const union bpf_attr *a)
{
	if (!may(t, CAP_BPF) || !may(t, CAP_NET_ADMIN))
		return -EPERM;
	if (!a->insn_cnt || a->insn_cnt > PROGRAM_LENGTH_MAX)
		return -E2BIG;
	// runc loads one for packets to learn whether any can be attached. That one never can.
	bool is_known = a->prog_type == BPF_PROG_TYPE_CGROUP_DEVICE ||
			a->prog_type == BPF_PROG_TYPE_CGROUP_SKB;
	if (!is_known || a->prog_flags || a->prog_ifindex ||
	    !memchr(a->prog_name, 0, sizeof a->prog_name))
		return -EINVAL;
	OWNED(device_program) program = program_new(t->account, a->insn_cnt);
	if (!program)
		return -ENOMEM;
	TRY(copy_in(t, program->code, gaddr_of(a->insns), program->len * sizeof program->code[0]));
	program->type = a->prog_type;
	strcpy(program->name, a->prog_name);
	TRY(program_publish(program, 0));
	return program_install(t, program);
}

static long index_of_locked(const struct cgroup_dir *dir, const struct device_program *program)
{
	for (size_t i = 0; i < dir->program_count; i++)
		if (dir->programs[i] == program)
			return (long)i;
	return -ENOENT;
}

static bool ancestors_allow_locked(const struct cgroup *cgroup)
{
	CGROUP_FOR_EACH_UP(up, cgroup->parent)
		if (dir_of_locked(up)->program_count)
			return dir_of_locked(up)->attach_flags;
	return true;
}

// `replaced` may be NULL.
static long attach_locked(struct cgroup_dir *dir, struct device_program *program, uint32_t flags,
			  const struct device_program *replaced)
{
	if (flags != 0 && flags != BPF_F_ALLOW_OVERRIDE && flags != BPF_F_ALLOW_MULTI)
		return -EINVAL;
	if (dir->program_count && dir->attach_flags != flags)
		return -EPERM;
	size_t at = 0;
	if (flags == BPF_F_ALLOW_MULTI) {
		if (program != replaced && index_of_locked(dir, program) >= 0)
			return -EINVAL;
		at = replaced ? (size_t)TRY(index_of_locked(dir, replaced)) : dir->program_count;
	}
	if (at == DEVICE_PROGRAMS_MAX)
		return -E2BIG;
	if (at < dir->program_count)
		program_put_locked(dir->programs[at]);
	else
		dir->program_count++;
	dir->programs[at] = program_get(program);
	dir->attach_flags = flags;
	return 0;
}

static long attach_program(struct task *t, const union bpf_attr *a)
{
	const uint32_t known = BPF_F_ALLOW_OVERRIDE | BPF_F_ALLOW_MULTI | BPF_F_REPLACE;
	if (a->attach_type != BPF_CGROUP_DEVICE || a->attach_flags & ~known)
		return -EINVAL;
	OWNED(device_program) program = NULL;
	OWNED(device_program) replaced = NULL;
	OWNED(file) file = NULL;
	struct cgroup_dir *dir;
	TRY(program_of_fd(t, a->attach_bpf_fd, &program));
	if (program->type != BPF_PROG_TYPE_CGROUP_DEVICE)
		return -EINVAL;
	TRY(dir_of_fd(t, a->target_fd, &file, &dir));
	if (a->attach_flags & BPF_F_REPLACE)
		TRY(a->attach_flags & BPF_F_ALLOW_MULTI
			    ? program_of_fd(t, a->replace_bpf_fd, &replaced)
			    : -EINVAL);
	GUARD(&tasks_lock);
	if (!dir->cgroup->dir)
		return -ENOENT;
	if (!ancestors_allow_locked(dir->cgroup))
		return -EPERM;
	return attach_locked(dir, program, a->attach_flags & ~BPF_F_REPLACE, replaced);
}

static void detach_locked(struct cgroup_dir *dir, size_t at)
{
	program_put_locked(dir->programs[at]);
	for (dir->program_count--; at < dir->program_count; at++)
		dir->programs[at] = dir->programs[at + 1];
	if (!dir->program_count)
		dir->attach_flags = 0;
}

void device_programs_detach_locked(struct cgroup_dir *dir)
{
	while (dir->program_count)
		detach_locked(dir, dir->program_count - 1);
}

// Linux lets anyone who can open the directory detach a lone program. Here that takes the right to
// load one.
static long detach_program(struct task *t, const union bpf_attr *a)
{
	OWNED(device_program) program = NULL;
	OWNED(file) file = NULL;
	struct cgroup_dir *dir;
	TRY(a->attach_type == BPF_CGROUP_DEVICE ? dir_of_fd(t, a->target_fd, &file, &dir)
						: -EINVAL);
	if (program_of_fd(t, a->attach_bpf_fd, &program) < 0 && !may(t, CAP_NET_ADMIN))
		return -EPERM;
	GUARD(&tasks_lock);
	if (!dir->program_count)
		return -ENOENT;
	bool has_several = dir->attach_flags == BPF_F_ALLOW_MULTI;
	detach_locked(dir, has_several
				   ? (size_t)TRY(program ? index_of_locked(dir, program) : -EINVAL)
				   : 0);
	return 0;
}

#define COPY_FIELD_OUT(t, at, field, value) \
	copy_out(t, gaddr_of((at).raw + offsetof(union bpf_attr, field)), &(value), sizeof(value))

static long query_programs(struct task *t, const union bpf_attr *a, gaddr at)
{
	if (!may(t, CAP_NET_ADMIN))
		return -EPERM;
	if (a->query.attach_type != BPF_CGROUP_DEVICE || a->query.query_flags)
		return -EINVAL;
	OWNED(file) file = NULL;
	struct cgroup_dir *dir;
	TRY(dir_of_fd(t, a->query.target_fd, &file, &dir));
	uint32_t ids[DEVICE_PROGRAMS_MAX], count, flags;
	{
		GUARD(&tasks_lock);
		flags = dir->attach_flags;
		for (count = 0; count < dir->program_count; count++)
			ids[count] = (uint32_t)dir->programs[count]->id.key;
	}
	TRY(COPY_FIELD_OUT(t, at, query.attach_flags, flags));
	TRY(COPY_FIELD_OUT(t, at, query.prog_cnt, count));
	if (!a->query.prog_cnt || !a->query.prog_ids)
		return 0;
	TRY(copy_out(t, gaddr_of(a->query.prog_ids), ids,
		     MIN(count, a->query.prog_cnt) * sizeof ids[0]));
	return count > a->query.prog_cnt ? -ENOSPC : 0;
}

static struct device_program *program_find(uint32_t id)
{
	GUARD(&tasks_lock);
	struct device_program *program =
		ITEM_OF(tree_find(&programs, id), struct device_program, id);
	return program ? program_get(program) : NULL;
}

static long open_program(struct task *t, const union bpf_attr *a)
{
	if (!cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	OWNED(device_program) program = program_find(a->prog_id);
	return program ? program_install(t, program) : -ENOENT;
}

static long describe_program(struct task *t, const union bpf_attr *a, gaddr at)
{
	OWNED(device_program) program = NULL;
	TRY(program_of_fd(t, a->info.bpf_fd, &program));
	struct bpf_prog_info info;
	memset(&info, 0, sizeof info);
	info.type = program->type;
	info.id = (uint32_t)program->id.key;
	memcpy(info.name, program->name, sizeof info.name);
	uint32_t len = MIN(a->info.info_len, (uint32_t)sizeof info);
	TRY(copy_out(t, gaddr_of(a->info.info), &info, len));
	return COPY_FIELD_OUT(t, at, info.info_len, len);
}

long sys_bpf(struct task *t, int command, gaddr at, size_t size)
{
	union bpf_attr a;
	TRY(copy_struct_in(t, &a, sizeof a, at, (uint32_t)size));
	switch (command) {
	case BPF_PROG_LOAD:
		return load_program(t, &a);
	case BPF_PROG_ATTACH:
		return attach_program(t, &a);
	case BPF_PROG_DETACH:
		return detach_program(t, &a);
	case BPF_PROG_QUERY:
		return query_programs(t, &a, at);
	case BPF_PROG_GET_FD_BY_ID:
		return open_program(t, &a);
	case BPF_OBJ_GET_INFO_BY_FD:
		return describe_program(t, &a, at);
	default:
		return -EINVAL;
	}
}

static long code_program(struct snapshot *s, void **object, void *context)
{
	struct device_program *program = *object;
	size_t len = program ? program->len : 0;
	uint32_t id = program ? (uint32_t)program->id.key : 0;
	TRY(SNAP(s, len, id));
	TRY(SNAP_CHECK(s, len <= PROGRAM_LENGTH_MAX));
	if (!(program = *object = program ?: program_new(s->account, len)))
		return -ENOMEM;
	TRY(SNAP(s, program->type));
	TRY(snapshot_bytes(s, program->name, sizeof program->name - 1));
	TRY(snapshot_bytes(s, program->code, len * sizeof program->code[0]));
	return SNAP_CHECK(s, !s->loading || program_publish(program, id) == 0);
}

static void put_program(void *program)
{
	device_program_put(program);
}

static const struct snapshot_kind program_kind = { "device-program", .code = code_program,
						   .put = put_program };

static long code_program_file(struct snapshot *s, void **object, void *context)
{
	struct device_program *program = *object ? ((struct file *)*object)->private : NULL;
	TRY(snapshot_object(s, &program_kind, &program, NULL));
	TRY(event_file_snapshot(s, object, &program_file_ops, 0));
	if (s->loading)
		((struct file *)*object)->private = program_get(program);
	return 0;
}

const struct snapshot_kind device_program_kind = { "bpf", &file_kind, code_program_file };

long device_programs_snapshot(struct snapshot *s, struct cgroup_dir *dir)
{
	uint32_t flags = dir->attach_flags;
	TRY(SNAP(s, flags));
	for (size_t i = 0;; i++) {
		struct device_program *program = i < dir->program_count ? dir->programs[i] : NULL;
		TRY(snapshot_optional(s, &program_kind, &program, NULL));
		if (!program)
			return 0;
		GUARD(&tasks_lock);
		TRY(SNAP_CHECK(s, !s->loading || attach_locked(dir, program, flags, NULL) == 0));
	}
}
