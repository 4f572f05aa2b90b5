#include "sentry/system/core_pattern.h"

#include <stdio.h>
#include <string.h>

#include "fs/vfs/file.h"
#include "sentry/namespace/uts.h"
#include "sentry/system/priority.h"

static struct mutex lock = MUTEX_INIT(RANK_LEAF);
static struct core_pattern pattern = { "core" };

struct core_pattern core_pattern_get(void)
{
	GUARD(&lock);
	return pattern;
}

long core_pattern_set(const char *text)
{
	if (*text == '|' || *text == '@')
		return -EINVAL;
	GUARD(&lock);
	snprintf(pattern.text, sizeof pattern.text, "%.*s", (int)strcspn(text, "\n"), text);
	return 0;
}

long core_pattern_snapshot(struct snapshot *s)
{
	struct core_pattern now = core_pattern_get();
	const char *text = now.text;
	TRY(snapshot_string(s, &text, sizeof now.text));
	return s->loading ? SNAP_CHECK(s, core_pattern_set(text) == 0) : 0;
}

// What the program chooses stays within one component of the path.
static void add_name(struct text *out, const char *name)
{
	bool is_special = !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
	if (is_special)
		text_append(out, "!", 1);
	for (name += is_special && *name; *name; name++)
		text_append(out, *name == '/' ? "!" : name, 1);
}

static void add_executable(struct task *t, bool is_whole, struct text *out)
{
	char path[ABI_PATH_MAX];
	GUARD(&t->mm->lock);
	path[MAX(path_to_text(&t->mm->executable->path, t->fs, path), 0L)] = 0;
	add_name(out, is_whole ? path : basename(path));
}

static void expand(struct task *t, int signal, char specifier, struct text *out)
{
	if (specifier == 'E' || specifier == 'f') {
		add_executable(t, specifier == 'E', out);
		return;
	}
	GUARD(&tasks_lock);
	const struct {
		char specifier;
		uint64_t value;
	} numbers[] = {
		{ 'p', pid_number(t->process->pid, task_pid_ns(t)) },
		{ 'P', pid_number(t->process->pid, pid_ns_first(t)) },
		{ 'i', pid_number(t->pid, task_pid_ns(t)) },
		{ 'I', pid_number(t->pid, pid_ns_first(t)) },
		{ 'u', t->cred->uid },
		{ 'g', t->cred->gid },
		{ 'd', t->mm->dumpable },
		{ 's', signal },
		{ 't', clock_read(CLOCK_REALTIME) / SECOND },
		{ 'c', task_limit(t, RLIMIT_CORE) },
		{ 'C', task_cpu_locked(t) },
	};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (numbers[i].specifier == specifier)
			text_printf(out, "%lu", numbers[i].value);
	if (specifier == 'e' || specifier == 'h')
		add_name(out, specifier == 'e' ? t->name : uts_ns_name(t->ns->uts, UTS_HOST).text);
	if (specifier == '%')
		text_append(out, "%", 1);
}

void core_pattern_expand(struct task *t, int signal, struct text *out)
{
	struct core_pattern now = core_pattern_get();
	for (const char *at = now.text; *at; at++)
		if (*at != '%')
			text_append(out, at, 1);
		else if (at[1])
			expand(t, signal, *++at, out);
}
