#include "sentry/task/save.h"

#include "sentry/task/signal.h"

static long code_pid_ns(struct snapshot *s, void **object, void *context)
{
	struct pid_ns *ns = *object, *parent = ns ? ns->parent : NULL;
	struct user_ns *owner = ns ? ns->owner : NULL;
	TRY(snapshot_object(s, &pid_ns_kind, &parent, NULL));
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	TRY(SNAP_CHECK(s, parent->level + 1 < PID_NS_DEPTH_MAX));
	return (*object = ns ?: pid_ns_new(s->account, parent, owner)) ? 0 : -ENOMEM;
}

static long finish_pid_ns(struct snapshot *s, void *object)
{
	struct pid_ns *ns = object;
	GUARD(&tasks_lock);
	TRY(SNAP(s, ns->last, ns->closed));
	return SNAP_CHECK(s, ns->last >= 0 && ns->last < PID_LIMIT && (ns->parent || !ns->closed));
}

DEFINE_SNAPSHOT_KIND(pid_ns, .code = code_pid_ns, .finish = finish_pid_ns);

static long code_pid(struct snapshot *s, void **object, void *context)
{
	struct pid *pid = *object;
	struct pid_ns *ns = pid ? pid->ns : NULL;
	TRY(snapshot_object(s, &pid_ns_kind, &ns, NULL));
	if (!(pid = *object = pid ?: pid_new_unnumbered(s->account, ns)))
		return -ENOMEM;
	for (int level = 0; level <= ns->level; level++) {
		uint64_t *number = &pid->numbers[level].node.key;
		TRY(SNAP(s, *number));
		TRY(SNAP_CHECK(s, *number && *number < PID_LIMIT));
	}
	return SNAP(s, pid->wait_status);
}

DEFINE_SNAPSHOT_KIND(pid, .code = code_pid);

long pid_claim_locked(struct snapshot *s, struct pid *pid)
{
	if (pid->numbers[0].node.height)
		return 0;
	for (struct pid_ns *ns = pid->ns; ns; ns = ns->parent) {
		struct tree_node *node = &pid->numbers[ns->level].node;
		TRY(SNAP_CHECK(s, !tree_find(&ns->numbers, node->key)));
		tree_insert(&ns->numbers, node, node->key);
	}
	return 0;
}

static long code_signal_actions(struct snapshot *s, void **object, void *context)
{
	struct signal_actions *actions = *object = *object ?: signal_actions_new(s->account, NULL);
	if (!actions)
		return -ENOMEM;
	for (int signal = 1; signal <= ABI_NSIG; signal++) {
		struct signal_action *action = &actions->of[signal];
		TRY(SNAP(s, action->handler, action->flags, action->restorer, action->mask));
		TRY(SNAP_CHECK(s, !(SIGBIT(signal) & SIGNALS_UNBLOCKABLE) || !action->handler));
	}
	return 0;
}

DEFINE_SNAPSHOT_KIND(signal_actions, .code = code_signal_actions);

long snapshot_siginfo(struct snapshot *s, siginfo_t *info)
{
	TRY(snapshot_bytes(s, info, sizeof *info));
	return SNAP_CHECK(s, signal_is_valid(info->si_signo));
}

long snapshot_signal_queue_locked(struct snapshot *s, struct signal_queue *queue)
{
	sigbits without_details = queue->pending;
	LIST_FOR_EACH(entry, &queue->entries, struct queued_signal, node) {
		without_details &= ~SIGBIT(entry->info.si_signo);
		if (!s->loading && !entry->on_dequeue)
			TRY(snapshot_flag(s, true) < 0 ? -ENOMEM
						       : snapshot_siginfo(s, &entry->info));
	}
	while (TRY(snapshot_flag(s, false))) {
		struct queued_signal *entry = NEW(s->account, struct queued_signal);
		TRY(entry ? snapshot_siginfo(s, &entry->info) : -ENOMEM);
		signal_queue_add_locked(queue, entry->info.si_signo, entry);
	}
	TRY(SNAP(s, without_details));
	queue->pending |= without_details;
	return 0;
}
