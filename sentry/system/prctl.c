// prctl and personality: a task's small switches.
#include <linux/prctl.h>
#include <string.h>

#include "sentry/identity/capabilities.h"
#include "sentry/mm/mm.h"
#include "sentry/mman/prctl.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/seccomp/user_dispatch.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { PRCTL_GET_AUXV = 0x41555856 };

#define PERSONALITY_QUERY UINT32_MAX

static long int_out(struct task *t, uint64_t to, int value)
{
	return copy_out(t, gaddr_of(to), &value, sizeof value);
}

static long name_set(struct task *t, gaddr name_at)
{
	char given[TASK_NAME_SIZE] = "";
	long len = copy_string_in(t, given, name_at, sizeof given - 1);
	if (len != -ENAMETOOLONG)
		TRY(len);
	GUARD(&tasks_lock);
	strncpy(t->name, given, sizeof t->name);
	return 0;
}

static long name_get(struct task *t, gaddr name_at)
{
	char name[TASK_NAME_SIZE];
	{
		GUARD(&tasks_lock);
		strncpy(name, t->name, sizeof name);
	}
	return copy_out(t, name_at, name, sizeof name);
}

static long auxv_get(struct task *t, const uint64_t *args)
{
	if (args[2] || args[3])
		return -EINVAL;
	uint64_t auxv[AUXV_WORDS_MAX];
	{
		GUARD(&t->mm->lock);
		memcpy(auxv, t->mm->layout.auxv, sizeof auxv);
	}
	TRY(copy_out(t, gaddr_of(args[0]), auxv, MIN(args[1], sizeof auxv)));
	return sizeof auxv;
}

static long parent_death_signal_set(struct task *t, uint64_t signal)
{
	if (signal > ABI_NSIG)
		return -EINVAL;
	GUARD(&tasks_lock);
	t->parent_death_signal = (int)signal;
	return 0;
}

static long subreaper_set(struct task *t, bool is_subreaper)
{
	GUARD(&tasks_lock);
	t->process->is_subreaper = is_subreaper;
	return 0;
}

static long no_new_privs_set(struct task *t, const uint64_t *args)
{
	if (args[0] != 1 || args[1] || args[2] || args[3])
		return -EINVAL;
	GUARD(&tasks_lock);
	t->no_new_privs = true;
	return 0;
}

// No page is ever poisoned, so the policy is only kept.
static long poison_policy_set(struct task *t, const uint64_t *args)
{
	bool sets = args[0] == PR_MCE_KILL_SET && args[1] <= PR_MCE_KILL_DEFAULT;
	if (args[2] || args[3] || (!sets && (args[0] != PR_MCE_KILL_CLEAR || args[1])))
		return -EINVAL;
	t->has_poison_policy = sets && args[1] != PR_MCE_KILL_DEFAULT;
	t->dies_early_of_poison = args[1] == PR_MCE_KILL_EARLY;
	return 0;
}

// As on a kernel that was started with no control over these for each task.
static long speculation_control(bool sets, const uint64_t *args)
{
	if ((!sets && args[1]) || args[2] || args[3])
		return -EINVAL;
	if (args[0] > PR_SPEC_L1D_FLUSH)
		return -ENODEV;
	if (!sets)
		return args[0] == PR_SPEC_L1D_FLUSH ? PR_SPEC_FORCE_DISABLE : PR_SPEC_ENABLE;
	if (args[0] == PR_SPEC_STORE_BYPASS)
		return -ENXIO;
	return args[0] == PR_SPEC_INDIRECT_BRANCH && args[1] == PR_SPEC_ENABLE ? 0 : -EPERM;
}

long sys_prctl(struct task *t, int option, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
	const uint64_t args[] = { a, b, c, d };
	switch (option) {
	case PR_SET_PDEATHSIG:
		return parent_death_signal_set(t, a);
	case PR_GET_PDEATHSIG:
		return int_out(t, a, READ_ONCE(t->parent_death_signal));
	case PR_GET_DUMPABLE:
		return t->mm->dumpable;
	case PR_SET_DUMPABLE:
		if (a > 1)
			return -EINVAL;
		t->mm->dumpable = (int)a;
		return 0;
	case PR_SET_NAME:
		return name_set(t, gaddr_of(a));
	case PR_GET_NAME:
		return name_get(t, gaddr_of(a));
	case PR_GET_TIMING:
		return PR_TIMING_STATISTICAL;
	case PR_SET_TIMING:
		return a == PR_TIMING_STATISTICAL ? 0 : -EINVAL;
	case PR_GET_TSC:
		return int_out(t, a, PR_TSC_ENABLE);
	case PR_SET_TSC:
		return a == PR_TSC_ENABLE ? 0 : -EINVAL;
	case PR_MCE_KILL:
		return poison_policy_set(t, args);
	case PR_MCE_KILL_GET:
		if (a || b || c || d)
			return -EINVAL;
		return t->has_poison_policy ? t->dies_early_of_poison : PR_MCE_KILL_DEFAULT;
	case PR_GET_SPECULATION_CTRL:
	case PR_SET_SPECULATION_CTRL:
		return speculation_control(option == PR_SET_SPECULATION_CTRL, args);
	case PR_GET_IO_FLUSHER:
	case PR_SET_IO_FLUSHER: // needs the host's CAP_SYS_RESOURCE
		return -EPERM;
	case PR_GET_TIMERSLACK:
		return (long)t->timer_slack_ns;
	case PR_SET_TIMERSLACK:
		t->timer_slack_ns = a ?: t->inherited_timer_slack_ns ?: DEFAULT_TIMER_SLACK_NS;
		return 0;
	case PR_SET_CHILD_SUBREAPER:
		return subreaper_set(t, a);
	case PR_GET_CHILD_SUBREAPER:
		return int_out(t, a, READ_ONCE(t->process->is_subreaper));
	case PR_SET_NO_NEW_PRIVS:
		return no_new_privs_set(t, args);
	case PR_GET_NO_NEW_PRIVS:
		return a || b || c || d ? -EINVAL : t->no_new_privs;
	case PR_GET_SECCOMP:
		return seccomp_mode(t);
	case PR_SET_SECCOMP:
		return seccomp_set_mode(t, a, gaddr_of(b));
	case PR_SET_SYSCALL_USER_DISPATCH:
		return user_dispatch_set(t, args);
	case PR_GET_TID_ADDRESS:
		return copy_out(t, gaddr_of(a), &t->clear_child_tid, sizeof t->clear_child_tid);
	case PRCTL_GET_AUXV:
		return auxv_get(t, args);
	case PR_SET_VMA:
	case PR_SET_MM:
	case ABI_PR_SET_MDWE:
	case ABI_PR_GET_MDWE:
	case PR_SET_THP_DISABLE:
	case PR_GET_THP_DISABLE:
		return memory_prctl(t, option, args);
	default:
		return capabilities_prctl(t, option, args);
	}
}

long sys_personality(struct task *t, unsigned personality)
{
	unsigned old = t->personality;
	if (personality == PERSONALITY_QUERY)
		return old;
	GUARD(&tasks_lock);
	t->personality = personality;
	task_publish_locked(t);
	return old;
}
