#include "sentry/syscall/dispatch.h"

#include "sentry/syscall/table.h"
#include "sentry/task/task.h"

const struct syscall syscalls[SYSCALLS_MAX] = {
#define FIRST(first, ...) first
#define KIND_OF(index, kind) [index] = KIND_##kind,
#define SYSCALL(nr, name, support, ...) \
	[nr] = { #name, FIRST(__VA_ARGS__, ), { EACH_KIND(KIND_OF, __VA_ARGS__) } },
#include "sentry/syscalls.def"
#undef SYSCALL
};

enum { SUPPORT_FULL, SUPPORT_PARTIAL };
#define SYSCALL(nr, name, support, ...)                                        \
	_Static_assert((sizeof FIRST(__VA_ARGS__, ) > 1) == SUPPORT_##support, \
		       #name ": a row says what it lacks if it is partial");
#include "sentry/syscalls.def"
#undef SYSCALL

static bool is_observed;

void syscall_observe(void)
{
	is_observed = true;
}

const struct prefetch_table *syscall_prefetch_table(void)
{
#define PREFETCH_OF(name, T, show, prefetch, size) [KIND_##name] = { prefetch, 0, size },
	static const struct prefetch_rule by_kind[] = { ARGUMENT_KINDS(PREFETCH_OF) };
	static struct prefetch_table table;
	for (int nr = 0; nr < SYSCALLS_MAX; nr++)
		for (int i = 0, used = 0; i < SYSCALL_ARGUMENTS && used < PREFETCH_RULES_MAX; i++) {
			struct prefetch_rule rule = by_kind[syscalls[nr].kinds[i]];
			rule.argument = (uint8_t)i;
			if (rule.kind != PREFETCH_NOTHING)
				table.of[nr][used++] = rule;
		}
	return &table;
}

long syscall_dispatch(struct task *t)
{
	const struct syscall_arguments arguments = regs_arguments(&t->regs, false);
	long nr = t->syscall_nr;
	if (nr < 0 || nr >= SYSCALLS_MAX || !t->handlers[nr])
		return syscall_refuse(t, nr);
	return unlikely(is_observed) ? syscall_serve_traced(t, nr, arguments.of)
				     : t->handlers[nr](t, arguments.of);
}
