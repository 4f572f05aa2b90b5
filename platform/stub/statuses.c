// The results of the last few stats that the Sentry has called settled.

#include <linux/fcntl.h>

#include "platform/stub/stub.h"

struct question {
	const char *path; // NULL unless the call is a plain stat
	void *out;
	bool follows;
};

static struct question question_of(const struct regs *r)
{
	if (r->orig_rax != SYS_newfstatat)
		return (struct question){ (const char *)r->rdi, (void *)r->rsi,
					  r->orig_rax == SYS_stat };
	bool is_plain = !(r->r10 & ~(uint64_t)AT_SYMLINK_NOFOLLOW);
	return (struct question){ is_plain ? (const char *)r->rsi : NULL, (void *)r->rdx, !r->r10 };
}

static bool is_same_text(const char *a, const char *b, size_t size)
{
	while (size-- && a[size] == b[size]) // paths differ sooner at their ends
		;
	return size == SIZE_MAX;
}

void stub_remember_status(struct stub_thread *t, const void *status, uint32_t epoch)
{
	struct known_statuses *known = &t->statuses;
	if (known->epoch != epoch)
		known->count = 0;
	known->epoch = epoch;
	struct question question = question_of(&t->regs);
	struct known_status *entry = &known->of[known->count++ % KNOWN_STATUSES];
	long size = guarded_string(entry->path, t->slot->data, sizeof entry->path);
	entry->path_size = question.path && !entry->path[size - 1] ? (uint32_t)size : 0;
	entry->follows = question.follows;
	guarded_copy(&entry->status, status, sizeof entry->status);
}

bool stub_recall_status(struct stub_thread *t)
{
	const struct known_statuses *known = &t->statuses;
	struct question question = question_of(&t->regs);
	if (!known->count || known->epoch != t->slot->answers.statuses_epoch || !question.path)
		return false;
	char path[KNOWN_PATH_MAX];
	long size = guarded_string(path, question.path, sizeof path);
	for (size_t i = 0; i < MIN(known->count, (size_t)KNOWN_STATUSES); i++) {
		const struct known_status *entry = &known->of[i];
		if (entry->path_size == size && entry->follows == question.follows &&
		    is_same_text(entry->path, path, entry->path_size))
			return guarded_copy(question.out, &entry->status, sizeof entry->status) ==
			       0;
	}
	return false;
}
