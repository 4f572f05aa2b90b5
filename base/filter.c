#include "base/filter.h"

#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/host.h"

// The level at which libseccomp knows SCMP_ACT_NOTIFY. Naming it saves probing the host.
enum { LIBSECCOMP_API = 6 };

static void context_release(scmp_filter_ctx *context)
{
	seccomp_release(*context);
}

static long add_rule(scmp_filter_ctx context, const struct filter_rule *rule)
{
	static const uint32_t actions[] = {
		[FILTER_ALLOW] = SCMP_ACT_ALLOW,
		[FILTER_NOTIFY] = SCMP_ACT_NOTIFY,
		[FILTER_ENOSYS] = SCMP_ACT_ERRNO(ENOSYS),
	};
	struct scmp_arg_cmp comparisons[ARRAY_SIZE(rule->pins)];
	unsigned count = 0;
	for (; count < ARRAY_SIZE(rule->pins) && rule->pins[count].mask; count++) {
		const struct filter_pin *pin = &rule->pins[count];
		comparisons[count] = (struct scmp_arg_cmp){ pin->index, SCMP_CMP_MASKED_EQ,
							    pin->mask, pin->value };
	}
	return seccomp_rule_add_exact_array(context, actions[rule->action], rule->nr, count,
					    comparisons);
}

long filter_compile(const struct filter_rule *const *lists, uint32_t otherwise,
		    struct filter_program *out)
{
	TRY(seccomp_api_set(LIBSECCOMP_API));
	CLEANUP(context_release) scmp_filter_ctx context = seccomp_init(otherwise);
	if (!context)
		return -ENOMEM;
	TRY(seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, otherwise));
	for (; *lists; lists++)
		for (const struct filter_rule *rule = *lists; rule->reason; rule++)
			TRY(add_rule(context, rule));

	OWNED_FD exported = HOSTFD_NONE;
	TRY(host_memfd("filter", 0, &exported));
	TRY(seccomp_export_bpf(context, exported.raw));
	size_t size = (size_t)TRY(HOST(pread(exported.raw, out->code, sizeof out->code, 0)));
	if (size == sizeof out->code)
		return -E2BIG;
	out->len = (unsigned short)(size / sizeof out->code[0]);
	return 0;
}

long filter_install(const struct filter_program *program)
{
	struct sock_fprog header = { program->len, (struct sock_filter *)program->code };
	TRY(HOST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)));
	unsigned flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
	return HOST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &header));
}
