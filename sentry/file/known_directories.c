#include "sentry/file/known_directories.h"

#include <string.h>

#include "sentry/task/task.h"

void known_directories_add(struct task *t, const char *text)
{
	struct known_directories *known = &t->known_directories;
	struct answers *answers = guest_thread_answers(t->thread);
	size_t size = strlen(text) + 1;
	if (*text != '/' || size > KNOWN_PATH_MAX)
		return;
	GUARD(&dcache_lock);
	if (!directory_is_settled_locked(t->fs, text))
		return;
	if (!known->watch.word || known->len + size > sizeof answers->directories)
		known->len = 0;
	memcpy(answers->directories + known->len, text, size);
	answers->directories_len = known->len += size;
	settled_watch_begin_locked(&known->watch, &answers->directories_len);
}

void known_directories_forget(struct task *t)
{
	GUARD(&dcache_lock);
	settled_watch_end_locked(&t->known_directories.watch);
}
