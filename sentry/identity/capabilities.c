#include "sentry/identity/capabilities.h"

#include <linux/prctl.h>
#include <linux/securebits.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

// Gives how many 32-bit words each set has. An unknown version is answered with ours.
static long version_fetch(struct task *t, gaddr header)
{
	uint32_t version;
	TRY(copy_in(t, &version, header, sizeof version));
	if (version == _LINUX_CAPABILITY_VERSION_1)
		return 1;
	if (version == _LINUX_CAPABILITY_VERSION_2 || version == _LINUX_CAPABILITY_VERSION_3)
		return 2;
	version = _LINUX_CAPABILITY_VERSION_3;
	TRY(copy_out(t, header, &version, sizeof version));
	return -EINVAL;
}

static long pid_fetch(struct task *t, gaddr header, pid_t *out)
{
	return copy_in(t, out, gaddr_add(header, offsetof(struct __user_cap_header_struct, pid)),
		       sizeof *out);
}

static struct cred *cred_of(struct task *t, pid_t pid)
{
	GUARD(&tasks_lock);
	struct task *target = task_find_locked(t, pid);
	return target ? cred_get(task_real_cred_locked(target)) : NULL;
}

long sys_capget(struct task *t, gaddr header, gaddr data)
{
	long words = version_fetch(t, header);
	if (gaddr_is_null(data))
		return words == -EFAULT ? words : 0;
	TRY(words);
	pid_t pid;
	TRY(pid_fetch(t, header, &pid));
	if (pid < 0)
		return -EINVAL;
	OWNED(cred) cred = cred_of(t, pid);
	if (!cred)
		return -ESRCH;
	struct __user_cap_data_struct sets[2];
	for (int i = 0; i < 2; i++)
		sets[i] = (struct __user_cap_data_struct){
			.effective = (uint32_t)(cred->effective >> 32 * i),
			.permitted = (uint32_t)(cred->permitted >> 32 * i),
			.inheritable = (uint32_t)(cred->inheritable >> 32 * i),
		};
	return copy_out(t, data, sets, (size_t)words * sizeof sets[0]);
}

// `model` is a changed copy of the task's cred that holds no references.
static long commit(struct task *t, const struct cred *model)
{
	struct cred *cred = cred_copy(t->account, model);
	if (!cred)
		return -ENOMEM;
	task_set_cred(t, cred);
	return 0;
}

static bool may_set_capabilities(const struct cred *cred)
{
	return cred->effective & CAP_BIT(CAP_SETPCAP);
}

static uint64_t set_of(uint32_t low, uint32_t high)
{
	return ((uint64_t)high << 32 | low) & CAP_ALL;
}

long sys_capset(struct task *t, gaddr header, gaddr data)
{
	long words = TRY(version_fetch(t, header));
	pid_t pid;
	TRY(pid_fetch(t, header, &pid));
	if (pid && pid != pid_number(t->pid, task_pid_ns(t)))
		return -EPERM;
	struct __user_cap_data_struct sets[2] = { 0 };
	TRY(copy_in(t, sets, data, (size_t)words * sizeof sets[0]));

	const struct cred *was = t->cred;
	struct cred next = cred_model(was);
	next.effective = set_of(sets[0].effective, sets[1].effective);
	next.permitted = set_of(sets[0].permitted, sets[1].permitted);
	next.inheritable = set_of(sets[0].inheritable, sets[1].inheritable);
	next.ambient &= next.permitted & next.inheritable;
	uint64_t addable = was->bounding & (may_set_capabilities(was) ? CAP_ALL : was->permitted);
	if ((next.inheritable & ~(was->inheritable | addable)) ||
	    (next.permitted & ~was->permitted) || (next.effective & ~next.permitted))
		return -EPERM;
	return commit(t, &next);
}

static long ambient_prctl(struct task *t, const uint64_t *args)
{
	struct cred next = cred_model(t->cred);
	if (args[1] > CAP_LAST_CAP || args[2] || args[3])
		return -EINVAL;
	uint64_t bit = CAP_BIT(args[1]);
	switch (args[0]) {
	case PR_CAP_AMBIENT_IS_SET:
		return !!(next.ambient & bit);
	case PR_CAP_AMBIENT_RAISE:
		if (!(next.permitted & next.inheritable & bit) ||
		    (next.securebits & SECBIT_NO_CAP_AMBIENT_RAISE))
			return -EPERM;
		next.ambient |= bit;
		return commit(t, &next);
	case PR_CAP_AMBIENT_LOWER:
		next.ambient &= ~bit;
		return commit(t, &next);
	case PR_CAP_AMBIENT_CLEAR_ALL:
		next.ambient = 0;
		return args[1] ? -EINVAL : commit(t, &next);
	default:
		return -EINVAL;
	}
}

static bool securebits_may_become(unsigned was, uint64_t bits)
{
	unsigned locks = was & SECURE_ALL_LOCKS; // each is one above the bit that it locks
	return !((was ^ bits) & (locks | locks >> 1)) &&
	       !(bits & ~(uint64_t)(SECURE_ALL_LOCKS | SECURE_ALL_BITS));
}

long capabilities_prctl(struct task *t, int option, const uint64_t *args)
{
	struct cred next = cred_model(t->cred);
	switch (option) {
	case PR_CAPBSET_READ:
		return args[0] > CAP_LAST_CAP ? -EINVAL : !!(next.bounding & CAP_BIT(args[0]));
	case PR_CAPBSET_DROP:
		if (!may_set_capabilities(&next))
			return -EPERM;
		if (args[0] > CAP_LAST_CAP)
			return -EINVAL;
		next.bounding &= ~CAP_BIT(args[0]);
		return commit(t, &next);
	case PR_GET_SECUREBITS:
		return next.securebits;
	case PR_SET_SECUREBITS:
		if (!may_set_capabilities(&next) ||
		    !securebits_may_become(next.securebits, args[0]))
			return -EPERM;
		next.securebits = (unsigned)args[0];
		return commit(t, &next);
	case PR_GET_KEEPCAPS:
		return !!(next.securebits & SECBIT_KEEP_CAPS);
	case PR_SET_KEEPCAPS:
		if (args[0] > 1)
			return -EINVAL;
		if (next.securebits & SECBIT_KEEP_CAPS_LOCKED)
			return -EPERM;
		next.securebits &= ~SECBIT_KEEP_CAPS;
		next.securebits |= args[0] ? SECBIT_KEEP_CAPS : 0;
		return commit(t, &next);
	case PR_CAP_AMBIENT:
		return ambient_prctl(t, args);
	default:
		return -EINVAL;
	}
}
