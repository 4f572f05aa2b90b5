// `picket syscalls`: how much of each syscall picket serves, from the rows of the table.
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "runtime/commands.h"
#include "runtime/flags/settings.h"
#include "sentry/filter.h"
#include "sentry/syscall/table.h"

// Linux 6.1's last. Newer numbers are listed only if we serve them.
enum { LAST_LISTED = 450 };

long command_syscalls(int argc, char **argv)
{
	settings_next_flag(argc, argv, NULL, true);
	if (optind < argc)
		usage_error("syscalls takes no argument");
	for (int nr = 0; nr < SYSCALLS_MAX; nr++) {
		const struct syscall *call = &syscalls[nr];
		if (call->name)
			printf("%d\t%s\t%s\t%s\n", nr, call->name,
			       *call->lacks ? "partial" : "full", call->lacks);
		else if (nr <= LAST_LISTED && strcmp(host_syscall_name(nr), "unknown") != 0)
			printf("%d\t%s\tmissing\t\n", nr, host_syscall_name(nr));
	}
	return 0;
}
