// `picket filters`: each process's allowlist, with the reason for every entry.
#include <stdio.h>

#include "base/log.h"
#include "gofer/gofer.h"
#include "runtime/commands.h"
#include "runtime/flags/settings.h"
#include "runtime/unpack/unpacker.h"
#include "sentry/filter.h"

enum { SYSCALL_NUMBERS = 512 };

struct syscall_set {
	bool has[SYSCALL_NUMBERS];
};

static int set_size(const struct syscall_set *set)
{
	int size = 0;
	for (int nr = 0; nr < SYSCALL_NUMBERS; nr++)
		size += set->has[nr];
	return size;
}

static void add_allowed(struct syscall_set *set, const struct rule_lists *rules)
{
	for (const struct filter_rule *const *list = rules->lists; *list; list++)
		for (const struct filter_rule *rule = *list; rule->reason; rule++)
			set->has[rule->nr] |= rule->action != FILTER_ENOSYS;
}

static void print_rule(const struct filter_rule *rule)
{
	static const char *const verdicts[] = { [FILTER_ALLOW] = "",
						[FILTER_NOTIFY] = " (if the Sentry approves)",
						[FILTER_ENOSYS] = " (refused with ENOSYS)" };
	printf("%3d %s%s: %s\n", rule->nr, host_syscall_name(rule->nr), verdicts[rule->action],
	       rule->reason);
	for (size_t i = 0; i < ARRAY_SIZE(rule->pins) && rule->pins[i].mask; i++) {
		const struct filter_pin *pin = &rule->pins[i];
		printf("      argument %u", pin->index);
		if (pin->mask != UINT32_MAX && pin->mask != UINT64_MAX)
			printf(" & %#lx", pin->mask);
		printf(" is %#lx\n", pin->value);
	}
}

static void print_rules(const char *title, const struct rule_lists *rules)
{
	struct syscall_set allowed = { 0 };
	add_allowed(&allowed, rules);
	printf("== %s: %d syscalls\n", title, set_size(&allowed));
	for (int nr = 0; nr < SYSCALL_NUMBERS; nr++)
		for (const struct filter_rule *const *list = rules->lists; *list; list++)
			for (const struct filter_rule *rule = *list; rule->reason; rule++)
				if (rule->nr == nr)
					print_rule(rule);
	putchar('\n');
}

long command_filters(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	if (optind < argc)
		usage_error("filters takes no argument");
	const struct rule_lists stub = { { stub_rules } };
	const struct rule_lists sentry = sentry_rule_lists(settings.platform);
	print_rules("A stub, where guest code runs", &stub);
	print_rules("The Sentry", &sentry);
	print_rules("The gofer", &(struct rule_lists){ { gofer_rules } });
	print_rules("The gofer's relay, if there is one", &(struct rule_lists){ { relay_rules } });
	print_rules("The relay of a container, besides", &(struct rule_lists){ { listen_rules } });
	print_rules("A container's gofer with --host-uds, besides",
		    &(struct rule_lists){ { unix_socket_rules } });
	print_rules("The unpacker of layers and images",
		    &(struct rule_lists){ { unpacker_rules } });

	struct syscall_set reach = { 0 };
	add_allowed(&reach, &stub);
	add_allowed(&reach, &sentry);
	printf("== The Sentry and its stubs together: %d syscalls\n", set_size(&reach));
	return 0;
}
