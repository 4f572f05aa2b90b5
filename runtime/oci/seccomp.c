#include "runtime/oci/seccomp.h"

#include <linux/seccomp.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/support/lasting.h"
#include "sentry/syscall/table.h"

enum { ARGUMENTS = 6, LIBSECCOMP_API = 6, AS_BINARY_TREE = 2, PREAMBLE_LENGTH = 3 };

struct named {
	const char *name;
	uint32_t value;
};

static uint32_t read_named(struct field field, const struct named *choices)
{
	const char *name = field_string(field_required(field), NULL);
	for (; choices->name; choices++)
		if (strcmp(name, choices->name) == 0)
			return choices->value;
	field_refuse(field, "is '%s', which is not supported", name);
}

static uint32_t read_action(struct field action, struct field error)
{
	static const struct named actions[] = {
		{ "SCMP_ACT_ALLOW", SCMP_ACT_ALLOW },
		{ "SCMP_ACT_LOG", SCMP_ACT_LOG },
		{ "SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0) },
		{ "SCMP_ACT_TRACE", SCMP_ACT_TRACE(0) },
		{ "SCMP_ACT_TRAP", SCMP_ACT_TRAP },
		{ "SCMP_ACT_KILL", SCMP_ACT_KILL },
		{ "SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD },
		{ "SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS },
		{ 0 },
	};
	uint32_t value = read_named(action, actions);
	bool has_data = value == SCMP_ACT_ERRNO(0) || value == SCMP_ACT_TRACE(0);
	return value | (has_data ? (uint32_t)field_integer(error, 0, UINT16_MAX, EPERM) : 0);
}

static struct scmp_arg_cmp read_condition(struct field condition)
{
	static const struct named operators[] = {
		{ "SCMP_CMP_NE", SCMP_CMP_NE },
		{ "SCMP_CMP_LT", SCMP_CMP_LT },
		{ "SCMP_CMP_LE", SCMP_CMP_LE },
		{ "SCMP_CMP_EQ", SCMP_CMP_EQ },
		{ "SCMP_CMP_GE", SCMP_CMP_GE },
		{ "SCMP_CMP_GT", SCMP_CMP_GT },
		{ "SCMP_CMP_MASKED_EQ", SCMP_CMP_MASKED_EQ },
		{ 0 },
	};
	return (struct scmp_arg_cmp){
		(unsigned)field_integer(field_at(condition, "index"), 0, ARGUMENTS - 1, 0),
		read_named(field_at(condition, "op"), operators),
		field_unsigned(field_at(condition, "value"), 0),
		field_unsigned(field_at(condition, "valueTwo"), 0),
	};
}

// Negative for another architecture's. The Sentry serves calls that are newer than libseccomp.
static int number_of(const char *name)
{
	int known = seccomp_syscall_resolve_name(name);
	for (int nr = 0; known == __NR_SCMP_ERROR && nr < SYSCALLS_MAX; nr++)
		if (syscalls[nr].name && strcmp(syscalls[nr].name, name) == 0)
			return nr;
	return known;
}

// Gives the highest syscall number that it names.
static int add_entry(scmp_filter_ctx context, struct field entry, uint32_t otherwise)
{
	uint32_t action = read_action(field_at(entry, "action"), field_at(entry, "errnoRet"));
	struct field list = field_at(entry, "args");
	unsigned count = (unsigned)field_count(list), tested = 0;
	struct scmp_arg_cmp *conditions = lasting_array(count, sizeof *conditions);
	for (unsigned i = 0; i < count; i++) {
		conditions[i] = read_condition(field_item(list, i));
		tested |= 1U << conditions[i].arg;
	}
	// As in runc, conditions that test one argument twice are alternatives.
	bool alternatives = (unsigned)__builtin_popcount(tested) < count;
	int highest = 0;
	for (char **name = field_strings(field_at(entry, "names")); *name; name++) {
		int nr = number_of(*name);
		highest = MAX(highest, nr);
		for (unsigned i = 0;
		     nr >= 0 && action != otherwise && i < (alternatives ? count : 1); i++) {
			int result = seccomp_rule_add_array(
				context, action, nr, alternatives ? 1 : count, conditions + i);
			if (result < 0 && result != -EEXIST)
				field_refuse(entry, "cannot be compiled: %s", strerror(-result));
		}
	}
	return highest;
}

// Gives the number of instructions.
static long export_code(scmp_filter_ctx context, struct sock_filter *code, size_t room)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(host_memfd("profile", 0, &file));
	TRY(seccomp_export_bpf(context, file.raw));
	size_t len =
		(size_t)TRY(HOST(pread(file.raw, code, room * sizeof *code, 0))) / sizeof *code;
	return len < room ? (long)len : -E2BIG;
}

// A profile binds every thread, as the first flag asks. The second only lets a kernel do without a
// mitigation, and the third concerns only SCMP_ACT_NOTIFY.
static void check_flags(struct field list)
{
	static const struct named flags[] = {
		{ "SECCOMP_FILTER_FLAG_TSYNC" },
		{ "SECCOMP_FILTER_FLAG_SPEC_ALLOW" },
		{ "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV" },
		{ "SECCOMP_FILTER_FLAG_LOG", true },
		{ 0 },
	};
	for (size_t i = 0; i < field_count(list); i++)
		if (read_named(field_item(list, i), flags))
			log_warning("SECCOMP_FILTER_FLAG_LOG is not applied; --debug logs what a "
				    "profile denies");
}

void oci_seccomp_compile(struct field profile, struct process_spec *process)
{
	check_flags(field_at(profile, "flags"));
	if (!*field_string(field_at(profile, "defaultAction"), "") &&
	    !field_count(field_at(profile, "syscalls")))
		return;
	uint32_t otherwise = read_action(field_at(profile, "defaultAction"),
					 field_at(profile, "defaultErrnoRet"));
	seccomp_api_set(LIBSECCOMP_API);
	scmp_filter_ctx context = seccomp_init(otherwise);
	if (!context)
		field_refuse(profile, "cannot be compiled");
	// The Sentry serves no other architecture's calls.
	seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));
	seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, AS_BINARY_TREE);
	struct field entries = field_at(profile, "syscalls");
	int highest = 0;
	for (size_t i = 0; i < field_count(entries); i++)
		highest = MAX(highest, add_entry(context, field_item(entries, i), otherwise));

	// As in runc, a call that is newer than an allowlist seems to be missing, so that libc
	// falls back to an older one.
	bool is_allowlist = otherwise != SCMP_ACT_ALLOW && otherwise != SCMP_ACT_LOG;
	const struct sock_filter preamble[PREAMBLE_LENGTH] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, is_allowlist ? (uint32_t)highest : UINT32_MAX,
			 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(ENOSYS)),
	};
	process->filter =
		memcpy(lasting_array(BPF_MAXINSNS, sizeof *preamble), preamble, sizeof preamble);
	long len = export_code(context, process->filter + PREAMBLE_LENGTH,
			       BPF_MAXINSNS - PREAMBLE_LENGTH);
	if (len < 0)
		field_refuse(profile, "cannot be compiled: %s", strerror((int)-len));
	process->filter_len = PREAMBLE_LENGTH + (size_t)len;
	seccomp_release(context);
}
