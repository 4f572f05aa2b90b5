#include "sentry/task/hints.h"

#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "sentry/task/origin.h"

struct kept_hint {
	struct hash_node node; // by its program
	int least_status;
	unsigned topic;
	char text[];
};

static struct hash_table kept;

static uint64_t hash_of(const char *program, bool is_for_exit)
{
	return hash_bytes(program, strlen(program), is_for_exit);
}

long hints_add(const struct hint *hints, size_t count)
{
	for (const struct hint *hint = hints; hint < hints + count; hint++) {
		size_t size = strlen(hint->text) + 1;
		struct kept_hint *copy = NEW_FLEX(&kernel_account, struct kept_hint, text, size);
		if (!copy)
			return -ENOMEM;
		copy->least_status = hint->least_status;
		copy->topic = hint->topic % HINT_TOPICS;
		memcpy(copy->text, hint->text, size);
		hash_insert(&kept, &copy->node, hash_of(hint->program, hint->least_status));
	}
	return 0;
}

static void give(struct task *t, const char *program, int status)
{
	HASH_FOR_EACH(hint, &kept, hash_of(program, status), struct kept_hint, node)
		if (status >= hint->least_status &&
		    !atomic_exchange(&origin_of(t)->told_of_topic[hint->topic], true))
			log_warning("%s", hint->text);
}

void hints_on_exec(struct task *t, const char *path)
{
	if (kept.count)
		give(t, path, 0);
}

void hints_on_exit(struct task *t, int status)
{
	if (!kept.count || !status)
		return;
	char name[TASK_NAME_SIZE];
	{
		GUARD(&tasks_lock);
		memcpy(name, t->name, sizeof name);
	}
	give(t, name, status);
}
