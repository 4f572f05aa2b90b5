// User and group ids. The two kinds follow the same rules, so each call is written once.
#include <linux/securebits.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

// The capabilities that are raised when the filesystem uid becomes 0, and dropped when it stops
// being 0.
#define FILESYSTEM_CAPABILITIES                                                     \
	(CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_MKNOD) | CAP_BIT(CAP_DAC_OVERRIDE) |      \
	 CAP_BIT(CAP_DAC_READ_SEARCH) | CAP_BIT(CAP_FOWNER) | CAP_BIT(CAP_FSETID) | \
	 CAP_BIT(CAP_MAC_OVERRIDE) | CAP_BIT(CAP_LINUX_IMMUTABLE))

enum id_kind { USER, GROUP };

struct ids {
	uint32_t real, effective, saved, fs;
};

static struct ids ids_of(const struct cred *cred, enum id_kind kind)
{
	if (kind == USER)
		return (struct ids){ cred->uid, cred->euid, cred->suid, cred->fsuid };
	return (struct ids){ cred->gid, cred->egid, cred->sgid, cred->fsgid };
}

static bool ids_include(struct ids ids, uint32_t id)
{
	return id == ids.real || id == ids.effective || id == ids.saved;
}

static uint32_t id_show(const struct cred *cred, enum id_kind kind, uint32_t id)
{
	return kind == USER ? cred_show_uid(cred, id) : cred_show_gid(cred, id);
}

// Maps a syscall's id out of the caller's user namespace. ID_NONE, which means "leave it", stays.
static long id_import(const struct cred *cred, enum id_kind kind, uint32_t *id)
{
	if (*id == ID_NONE)
		return 0;
	*id = id_to_global(kind == USER ? &cred->user_ns->uids : &cred->user_ns->gids, *id);
	return *id == ID_NONE ? -EINVAL : 0;
}

static uint32_t id_or(uint32_t id, uint32_t otherwise)
{
	return id == ID_NONE ? otherwise : id;
}

static bool may_take_any(const struct cred *cred, enum id_kind kind)
{
	return cred_capable_in(cred, cred->user_ns, kind == USER ? CAP_SETUID : CAP_SETGID);
}

static bool may_take(const struct cred *cred, enum id_kind kind, uint32_t id)
{
	return id == ID_NONE || ids_include(ids_of(cred, kind), id) || may_take_any(cred, kind);
}

// Capabilities come and go with uid 0, as capabilities(7) describes.
static void follow_root(struct cred *cred, struct ids was, struct ids now, bool only_fs)
{
	if (cred->securebits & SECBIT_NO_SETUID_FIXUP)
		return;
	uid_t root = id_to_global(&cred->user_ns->uids, 0);
	if (only_fs) {
		if (was.fs == root && now.fs != root)
			cred->effective &= ~FILESYSTEM_CAPABILITIES;
		if (was.fs != root && now.fs == root)
			cred->effective |= cred->permitted & FILESYSTEM_CAPABILITIES;
		return;
	}
	if (ids_include(was, root) && !ids_include(now, root)) {
		if (!(cred->securebits & SECBIT_KEEP_CAPS))
			cred->permitted = cred->effective = 0;
		cred->ambient = 0;
	}
	if (was.effective == root && now.effective != root)
		cred->effective = 0;
	if (was.effective != root && now.effective == root)
		cred->effective = cred->permitted;
}

static long ids_commit(struct task *t, enum id_kind kind, struct ids ids, bool only_fs)
{
	struct cred *cred = cred_copy(t->account, t->cred);
	if (!cred)
		return -ENOMEM;
	if (kind == USER) {
		follow_root(cred, ids_of(cred, USER), ids, only_fs);
		cred->uid = ids.real;
		cred->euid = ids.effective;
		cred->suid = ids.saved;
		cred->fsuid = ids.fs;
	} else {
		cred->gid = ids.real;
		cred->egid = ids.effective;
		cred->sgid = ids.saved;
		cred->fsgid = ids.fs;
	}
	task_set_cred(t, cred);
	return 0;
}

static long set_id(struct task *t, enum id_kind kind, uint32_t id)
{
	if (id == ID_NONE)
		return -EINVAL;
	TRY(id_import(t->cred, kind, &id));
	struct ids ids = ids_of(t->cred, kind);
	if (may_take_any(t->cred, kind))
		ids.real = ids.saved = id;
	else if (id != ids.real && id != ids.saved)
		return -EPERM;
	ids.effective = ids.fs = id;
	return ids_commit(t, kind, ids, false);
}

static long set_real_effective(struct task *t, enum id_kind kind, uint32_t real, uint32_t effective)
{
	TRY(id_import(t->cred, kind, &real));
	TRY(id_import(t->cred, kind, &effective));
	struct ids was = ids_of(t->cred, kind), ids = was;
	ids.real = id_or(real, was.real);
	ids.effective = ids.fs = id_or(effective, was.effective);
	if (ids.real != was.real && ids.real != was.effective && !may_take_any(t->cred, kind))
		return -EPERM;
	if (!may_take(t->cred, kind, effective))
		return -EPERM;
	if (real != ID_NONE || (effective != ID_NONE && effective != was.real))
		ids.saved = ids.effective;
	return ids_commit(t, kind, ids, false);
}

static long set_all(struct task *t, enum id_kind kind, struct ids asked)
{
	TRY(id_import(t->cred, kind, &asked.real));
	TRY(id_import(t->cred, kind, &asked.effective));
	TRY(id_import(t->cred, kind, &asked.saved));
	struct ids was = ids_of(t->cred, kind);
	struct ids ids = { id_or(asked.real, was.real), id_or(asked.effective, was.effective),
			   id_or(asked.saved, was.saved) };
	if (ids.real == was.real && ids.effective == was.effective && ids.saved == was.saved &&
	    id_or(asked.effective, was.fs) == was.fs)
		return 0;
	if (!may_take(t->cred, kind, ids.real) || !may_take(t->cred, kind, ids.effective) ||
	    !may_take(t->cred, kind, ids.saved))
		return -EPERM;
	ids.fs = ids.effective;
	return ids_commit(t, kind, ids, false);
}

// It has no way to report a failure: the result is always the old id.
static long set_fs_id(struct task *t, enum id_kind kind, uint32_t id)
{
	struct ids ids = ids_of(t->cred, kind);
	long old = id_show(t->cred, kind, ids.fs);
	if (id != ID_NONE && id_import(t->cred, kind, &id) == 0 && id != ids.fs &&
	    may_take(t->cred, kind, id)) {
		ids.fs = id;
		IGNORE(ids_commit(t, kind, ids, true));
	}
	return old;
}

static long id_export(struct task *t, enum id_kind kind, gaddr to, uint32_t id)
{
	id = id_show(t->cred, kind, id);
	return copy_out(t, to, &id, sizeof id);
}

static long get_all(struct task *t, enum id_kind kind, gaddr real, gaddr effective, gaddr saved)
{
	struct ids ids = ids_of(t->cred, kind);
	TRY(id_export(t, kind, real, ids.real));
	TRY(id_export(t, kind, effective, ids.effective));
	return id_export(t, kind, saved, ids.saved);
}

long sys_getuid(struct task *t)
{
	return cred_show_uid(t->cred, t->cred->uid);
}

long sys_geteuid(struct task *t)
{
	return cred_show_uid(t->cred, t->cred->euid);
}

long sys_getgid(struct task *t)
{
	return cred_show_gid(t->cred, t->cred->gid);
}

long sys_getegid(struct task *t)
{
	return cred_show_gid(t->cred, t->cred->egid);
}

long sys_getresuid(struct task *t, gaddr real, gaddr effective, gaddr saved)
{
	return get_all(t, USER, real, effective, saved);
}

long sys_getresgid(struct task *t, gaddr real, gaddr effective, gaddr saved)
{
	return get_all(t, GROUP, real, effective, saved);
}

long sys_setuid(struct task *t, uint32_t id)
{
	return set_id(t, USER, id);
}

long sys_setgid(struct task *t, uint32_t id)
{
	return set_id(t, GROUP, id);
}

long sys_setreuid(struct task *t, uint32_t real, uint32_t effective)
{
	return set_real_effective(t, USER, real, effective);
}

long sys_setregid(struct task *t, uint32_t real, uint32_t effective)
{
	return set_real_effective(t, GROUP, real, effective);
}

long sys_setresuid(struct task *t, uint32_t real, uint32_t effective, uint32_t saved)
{
	return set_all(t, USER, (struct ids){ real, effective, saved });
}

long sys_setresgid(struct task *t, uint32_t real, uint32_t effective, uint32_t saved)
{
	return set_all(t, GROUP, (struct ids){ real, effective, saved });
}

long sys_setfsuid(struct task *t, uint32_t id)
{
	return set_fs_id(t, USER, id);
}

long sys_setfsgid(struct task *t, uint32_t id)
{
	return set_fs_id(t, GROUP, id);
}

long sys_getgroups(struct task *t, int capacity, gaddr list)
{
	const struct groups *groups = t->cred->groups;
	size_t count = groups ? groups->count : 0;
	if (capacity < 0 || (capacity && count > (size_t)capacity))
		return -EINVAL;
	if (!capacity || !count)
		return (long)count;
	SCRATCH gid_t *shown = NEW_ARRAY(t->account, gid_t, count);
	if (!shown)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		shown[i] = cred_show_gid(t->cred, groups->ids[i]);
	TRY(copy_out(t, list, shown, count * sizeof *shown));
	return (long)count;
}

long sys_setgroups(struct task *t, int count, gaddr list)
{
	const struct user_ns *ns = t->cred->user_ns;
	if (!may_take_any(t->cred, GROUP) || !ns->gids.count || ns->denies_setgroups)
		return -EPERM;
	if (count < 0 || count > ABI_NGROUPS_MAX)
		return -EINVAL;
	OWNED(groups) groups = groups_new(t->account, (size_t)count);
	OWNED(cred) cred = cred_copy(t->account, t->cred);
	if (!groups || !cred)
		return -ENOMEM;
	TRY(copy_in(t, groups->ids, list, groups->count * sizeof groups->ids[0]));
	for (size_t i = 0; i < groups->count; i++) {
		groups->ids[i] = id_to_global(&ns->gids, groups->ids[i]);
		if (groups->ids[i] == ID_NONE)
			return -EINVAL;
	}
	groups_sort(groups);
	SWAP(cred->groups, groups);
	task_set_cred(t, MOVE(cred));
	return 0;
}
