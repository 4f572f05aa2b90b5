#include "runtime/oci/process.h"

#include <string.h>

#include "base/cred.h"
#include "base/log.h"
#include "runtime/core/capabilities.h"
#include "runtime/flags/accounts.h"
#include "runtime/support/lasting.h"

#define NAMED(constant) [constant] = #constant

enum { SENTRY_DESCRIPTORS = 1024 };

// clang-format off
static const char *const limit_names[] = {
	NAMED(RLIMIT_CPU), NAMED(RLIMIT_FSIZE), NAMED(RLIMIT_DATA), NAMED(RLIMIT_STACK),
	NAMED(RLIMIT_CORE), NAMED(RLIMIT_RSS), NAMED(RLIMIT_NPROC), NAMED(RLIMIT_NOFILE),
	NAMED(RLIMIT_MEMLOCK), NAMED(RLIMIT_AS), NAMED(RLIMIT_LOCKS), NAMED(RLIMIT_SIGPENDING),
	NAMED(RLIMIT_MSGQUEUE), NAMED(RLIMIT_NICE), NAMED(RLIMIT_RTPRIO), NAMED(RLIMIT_RTTIME), NULL,
};
// clang-format on

// -1 if it is not among them.
static int number_of(const char *name, const char *const *names)
{
	for (int number = 0; names[number]; number++)
		if (strcmp(name, names[number]) == 0)
			return number;
	return -1;
}

static uint64_t read_capabilities(struct field list)
{
	uint64_t set = 0;
	for (char **name = field_strings(list); *name; name++) {
		int number = number_of(*name, capability_names);
		if (number >= 0)
			set |= CAP_BIT(number);
		else // the specification asks for a warning
			log_warning("%s names the unknown capability %s", list.name, *name);
	}
	return set;
}

static struct capability_sets read_capability_sets(struct field sets)
{
	struct capability_sets out = {
		.permitted = read_capabilities(field_at(sets, "permitted")),
		.inheritable = read_capabilities(field_at(sets, "inheritable")),
		.bounding = read_capabilities(field_at(sets, "bounding")),
	};
	out.effective = read_capabilities(field_at(sets, "effective")) & out.permitted;
	out.ambient =
		read_capabilities(field_at(sets, "ambient")) & out.permitted & out.inheritable;
	return out;
}

static void read_limits(struct field list, struct rlimit *limits)
{
	rlimits_inherit(limits);
	// The Sentry has our hard limit, and holds a descriptor for each open file of the host's.
	// So a process that leaks them must meet its own limit first, or it would stop all the
	// others.
	struct rlimit *files = &limits[RLIMIT_NOFILE];
	files->rlim_max -= MIN(files->rlim_max / 8, (rlim_t)SENTRY_DESCRIPTORS);
	files->rlim_cur = MIN(files->rlim_cur, files->rlim_max);
	unsigned listed = 0;
	for (size_t i = 0; i < field_count(list); i++) {
		struct field entry = field_item(list, i), type = field_at(entry, "type");
		int resource = number_of(field_string(field_required(type), NULL), limit_names);
		if (resource < 0)
			field_refuse(type, "is not the name of a limit");
		if (listed & 1U << resource)
			field_refuse(type, "is '%s' for the second time", limit_names[resource]);
		listed |= 1U << resource;
		limits[resource].rlim_cur = field_unsigned(field_at(entry, "soft"), 0);
		limits[resource].rlim_max = field_unsigned(field_at(entry, "hard"), 0);
		if (limits[resource].rlim_cur > limits[resource].rlim_max)
			field_refuse(entry, "has a soft limit above its hard one");
	}
}

static uint32_t read_id(struct field id)
{
	return (uint32_t)field_integer(id, 0, ID_NONE - 1, 0);
}

static void read_user(struct field user, struct process_spec *spec)
{
	spec->uid = read_id(field_at(user, "uid"));
	spec->gid = read_id(field_at(user, "gid"));
	spec->umask = (mode_t)field_integer(field_at(user, "umask"), 0, 0777, 022);
	struct field groups = field_at(user, "additionalGids");
	spec->group_count = field_count(groups);
	if (spec->group_count > ABI_NGROUPS_MAX)
		field_refuse(groups, "has more than %d groups", ABI_NGROUPS_MAX);
	spec->groups = lasting_array(spec->group_count, sizeof *spec->groups);
	for (size_t i = 0; i < spec->group_count; i++)
		spec->groups[i] = read_id(field_item(groups, i));
}

// Of two assignments to one name, the later holds.
static char **read_environment(struct field list)
{
	char **envp = field_strings(list);
	size_t kept = 0;
	for (size_t i = 0; envp[i]; i++) {
		size_t len = strcspn(envp[i], "="), at = 0;
		if (len == 0 || !envp[i][len])
			field_refuse(field_item(list, i), "is not of the form NAME=VALUE");
		while (at < kept && strncmp(envp[at], envp[i], len + 1) != 0)
			at++;
		envp[at] = envp[i];
		kept += at == kept;
	}
	envp[kept] = envp[kept + 1] = NULL;
	return envp;
}

struct oci_process oci_process_read(struct field process)
{
	struct oci_process out = { .terminal = field_bool(field_at(process, "terminal")) };
	struct process_spec *spec = &out.spec;
	spec->argv = field_strings(field_at(field_required(process), "args"));
	if (!spec->argv[0])
		field_refuse(field_at(process, "args"), "must name a program");
	spec->envp = read_environment(field_at(process, "env"));
	spec->cwd = field_absolute_path(field_at(process, "cwd"));
	spec->capabilities = read_capability_sets(field_at(process, "capabilities"));
	spec->no_new_privs = field_bool(field_at(process, "noNewPrivileges"));
	spec->find_program_first = true;
	read_user(field_at(process, "user"), spec);
	read_limits(field_at(process, "rlimits"), spec->limits);
	out.console_size = (struct winsize){
		(unsigned short)field_integer(field_at(process, "consoleSize.height"), 0,
					      UINT16_MAX, 0),
		(unsigned short)field_integer(field_at(process, "consoleSize.width"), 0, UINT16_MAX,
					      0),
	};
	field_refuse_if_set(field_at(process, "scheduler"));
	field_refuse_if_set(field_at(process, "ioPriority"));
	field_refuse_if_set(field_at(process, "execCPUAffinity"));
	return out;
}

void oci_process_find_home(struct oci_process *process, const char *root)
{
	char **end = process->spec.envp;
	while (*end && strncmp(*end, "HOME=", 5) != 0)
		end++;
	if (*end && (*end)[5]) // as in runc, an empty one counts as missing
		return;
	*end = lasting_printf("HOME=%s", accounts_home_of(root, process->spec.uid) ?: "/");
}
