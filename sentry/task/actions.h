// A process's signal actions, which the stub of its only thread may change alone.
//
// Trust: the stub can set only what rt_sigaction could. Each action is read once.
#pragma once

#include "sentry/task/task.h"

// The actions as they are now. To change them, or to share them, use signal_actions_recall_locked.
const struct signal_actions *signal_actions_locked(const struct process *process);
// Takes them back from the stub. For one of the process's own threads.
struct signal_actions *signal_actions_recall_locked(struct process *process);
// Lets the calling task's stub have them, if no other task shares them.
void signal_actions_delegate(struct task *t);
// What rt_sigaction keeps of an action.
struct signal_action signal_action_sanitised(struct signal_action given);
