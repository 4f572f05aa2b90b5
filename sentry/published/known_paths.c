#include "sentry/published/known_paths.h"

#include <string.h>

#include "base/host_epoch.h"
#include "platform/shortcuts.h"
#include "sentry/published/expiry.h"
#include "sentry/task/task.h"

void known_paths_add_directory(struct task *t, const char *text)
{
	struct known_paths *known = &t->known_paths;
	struct answers *answers = guest_thread_answers(t->thread);
	size_t size = strlen(text) + 1;
	if (*text != '/' || size > KNOWN_PATH_MAX)
		return;
	int64_t epoch = host_epoch();
	GUARD(&dcache_lock);
	if (!path_is_public_locked(t->fs, text))
		return;
	if (!known->directories.node.linked ||
	    known->directories_len + size > sizeof answers->directories)
		known->directories_len = 0;
	memcpy(answers->directories + known->directories_len, text, size);
	answers->directories_len = known->directories_len += size;
	public_paths_watch_locked(&known->directories, &answers->directories_len);
	expiry_arm(t, epoch);
}

void known_paths_forget(struct task *t)
{
	GUARD(&dcache_lock);
	public_paths_unwatch_locked(&t->known_paths.directories);
}
