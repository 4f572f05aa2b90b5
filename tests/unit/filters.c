// The compiled filters mean what their rules say: each pinned bit is flipped in turn.
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/socket.h>

#include "base/bpf.h"
#include "gofer/gofer.h"
#include "sentry/filter.h"
#include "tests/support/cmocka.h"

enum { ARGUMENTS = 6, BITS = 64, SYSCALL_NUMBERS = 1024 };

static bool matches(const struct filter_rule *rule, const struct seccomp_data *call)
{
	for (const struct filter_pin *pin = rule->pins; pin < rule->pins + ARRAY_SIZE(rule->pins);
	     pin++)
		if ((call->args[pin->index] & pin->mask) != pin->value)
			return false;
	return rule->nr == call->nr;
}

static uint32_t verdict_of(const struct rule_lists *rules, const struct seccomp_data *call)
{
	static const uint32_t verdicts[] = { [FILTER_ALLOW] = SECCOMP_RET_ALLOW,
					     [FILTER_NOTIFY] = SECCOMP_RET_USER_NOTIF,
					     [FILTER_ENOSYS] = SECCOMP_RET_ERRNO | ENOSYS };
	for (const struct filter_rule *const *list = rules->lists; *list; list++)
		for (const struct filter_rule *rule = *list; rule->reason; rule++)
			if (matches(rule, call))
				return verdicts[rule->action];
	return SECCOMP_RET_TRAP;
}

static void compare(const struct rule_lists *rules, const struct filter_program *program,
		    struct seccomp_data call)
{
	uint32_t words[sizeof call / sizeof(uint32_t)];
	memcpy(words, &call, sizeof call);
	if (bpf_run(program->code, words, ARRAY_SIZE(words)) != verdict_of(rules, &call))
		fail_msg("%s(%#llx, %#llx, %#llx, %#llx, %#llx, %#llx)", host_syscall_name(call.nr),
			 call.args[0], call.args[1], call.args[2], call.args[3], call.args[4],
			 call.args[5]);
}

// The bits that the rule leaves free are those of `filler`.
static void compare_around(const struct rule_lists *rules, const struct filter_program *program,
			   const struct filter_rule *rule, uint64_t filler)
{
	struct seccomp_data call = { rule->nr, AUDIT_ARCH_X86_64 };
	for (int i = 0; i < ARGUMENTS; i++)
		call.args[i] = filler;
	for (const struct filter_pin *pin = rule->pins; pin < rule->pins + ARRAY_SIZE(rule->pins);
	     pin++)
		call.args[pin->index] = (call.args[pin->index] & ~pin->mask) | pin->value;
	assert_true(matches(rule, &call));
	compare(rules, program, call);
	for (int bit = 0; bit < ARGUMENTS * BITS; bit++) {
		struct seccomp_data near = call;
		near.args[bit / BITS] ^= UINT64_C(1) << bit % BITS;
		compare(rules, program, near);
	}
}

static void check(struct rule_lists rules)
{
	struct filter_program program;
	assert_int_equal(filter_compile(rules.lists, SECCOMP_RET_TRAP, &program), 0);
	for (int nr = 0; nr < SYSCALL_NUMBERS; nr++)
		compare(&rules, &program, (struct seccomp_data){ nr, AUDIT_ARCH_X86_64 });
	for (const struct filter_rule *const *list = rules.lists; *list; list++)
		for (const struct filter_rule *rule = *list; rule->reason; rule++) {
			compare_around(&rules, &program, rule, 0);
			compare_around(&rules, &program, rule, UINT64_MAX);
		}
}

static void the_sentrys_filters_keep_every_pin(void **state)
{
	check(sentry_rule_lists(PLATFORM_SYSTRAP));
	check(sentry_rule_lists(PLATFORM_PTRACE));
}

static void the_stubs_filter_keeps_every_pin(void **state)
{
	check((struct rule_lists){ { stub_rules } });
}

static void the_gofers_filter_keeps_every_pin(void **state)
{
	check((struct rule_lists){ { gofer_rules, relay_rules } });
}

static void the_gofer_can_make_no_unix_socket_that_takes_an_address(void **state)
{
	struct rule_lists rules = { { gofer_rules, relay_rules, listen_rules } };
	static const uint64_t flags[] = { 0, SOCK_CLOEXEC, SOCK_CLOEXEC | SOCK_NONBLOCK };
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		struct seccomp_data call = { SYS_socketpair,
					     .args = { AF_UNIX, SOCK_DGRAM | flags[i] } };
		assert_int_equal(verdict_of(&rules, &call), SECCOMP_RET_TRAP);
		call.nr = SYS_socket;
		assert_int_equal(verdict_of(&rules, &call), SECCOMP_RET_TRAP);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_sentrys_filters_keep_every_pin),
		cmocka_unit_test(the_stubs_filter_keeps_every_pin),
		cmocka_unit_test(the_gofers_filter_keeps_every_pin),
		cmocka_unit_test(the_gofer_can_make_no_unix_socket_that_takes_an_address),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
