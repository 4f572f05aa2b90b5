#include "sentry/task/actions.h"

#include <string.h>

#include "platform/shortcuts.h"
#include "sentry/task/signal.h"

#define SA_EXPOSE_TAGBITS 0x800
#define SA_KNOWN                                                                           \
	(SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | \
	 SA_RESETHAND | SA_RESTORER | SA_EXPOSE_TAGBITS)

_Static_assert(sizeof(struct signal_action) == sizeof(struct shared_action), "they are one");

struct signal_action signal_action_sanitised(struct signal_action given)
{
	return (struct signal_action){ given.handler, given.flags & (uint32_t)SA_KNOWN,
				       given.restorer, given.mask & ~SIGNALS_UNBLOCKABLE };
}

const struct signal_actions *signal_actions_locked(const struct process *process)
{
	struct signal_actions *actions = process->signals.actions;
	const struct shared_actions *shared = actions ? actions->delegate : NULL;
	if (!shared || !memcmp((const void *)shared->of, actions->seen, sizeof actions->seen))
		return actions;
	for (int signal = 1; signal <= ABI_NSIG; signal++) {
		uint8_t index = shared->of[signal - 1];
		if (index == actions->seen[signal - 1] || index >= SHARED_ACTIONS_MAX ||
		    SIGBIT(signal) & SIGNALS_UNBLOCKABLE)
			continue;
		struct signal_action given;
		memcpy(&given, &shared->distinct[index], sizeof given);
		atomic_signal_fence(memory_order_seq_cst);
		actions->of[signal] = signal_action_sanitised(given);
		actions->seen[signal - 1] = index;
	}
	return actions;
}

struct signal_actions *signal_actions_recall_locked(struct process *process)
{
	struct signal_actions *actions = process->signals.actions;
	signal_actions_locked(process);
	if (actions->delegate)
		MOVE(actions->delegate)->count = 0;
	return actions;
}

void signal_actions_delegate(struct task *t)
{
	struct signal_actions *actions = t->process->signals.actions;
	if (t->process->thread_count != 1 || actions->ref.count != 1 || actions->delegate)
		return;
	struct signal_action distinct[SHARED_ACTIONS_MAX] = { 0 };
	uint8_t count = 0;
	GUARD(&tasks_lock);
	for (int signal = 1; signal <= ABI_NSIG; signal++) {
		uint8_t index = 0;
		while (index < count &&
		       memcmp(&distinct[index], &actions->of[signal], sizeof *distinct))
			index++;
		if (index == count && count < SHARED_ACTIONS_MAX)
			distinct[count++] = actions->of[signal];
		actions->seen[signal - 1] = index;
	}
	struct shared_actions *shared = actions->delegate =
		&guest_thread_answers(t->thread)->actions;
	memcpy(shared->distinct, distinct, count * sizeof *distinct);
	memcpy((void *)shared->of, actions->seen, sizeof actions->seen);
	shared->count = count;
}
