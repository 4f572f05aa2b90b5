// `picket doctor`: what this host gives picket, and the remedy for what it does not.
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "platform/arch.h"
#include "platform/start.h"
#include "runtime/commands.h"
#include "runtime/do/caps.h"
#include "runtime/do/do.h"
#include "runtime/do/memory_sample.h"
#include "runtime/flags/settings.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_FAILURE };

struct finding {
	enum verdict verdict;
	const char *what, *remedy;
};

// -1 if the host has no such setting.
static long sysctl_value(const char *name)
{
	char text[32];
	long len = read_small_file(text, sizeof text, "/proc/sys/%s", name);
	return len > 0 ? strtol(text, NULL, 10) : -1;
}

// For what would change this process. Gives the wait status of a child that exits with its result.
static int try_in_child(int (*attempt)(void))
{
	fflush(stdout);
	int status = -1;
	pid_t child = fork();
	if (child == 0)
		_exit(attempt());
	if (child > 0)
		waitpid(child, &status, 0);
	return status;
}

static struct finding check_kernel(void)
{
	struct utsname host;
	uname(&host);
	const char *what = lasting_printf("Linux %s", host.release);
	if (strverscmp(host.release, "5.14") < 0)
		return (struct finding){ VERDICT_FAILURE, what, "upgrade to Linux 6.1 or later" };
	const char *obstacle = platform_systrap_obstacle();
	if (!obstacle)
		return (struct finding){ VERDICT_OK, what };
	return (struct finding){ VERDICT_WARNING,
				 lasting_printf("%s, on the slower ptrace platform: %s", what,
						obstacle),
				 "systrap needs Linux 6.1, " ARCH_SYSTRAP_NEEDS
				 ", and a ulimit -f of 528 MiB or more" };
}

// AppArmor lets the first be made, and then denies what it is made for.
static int make_namespaces(void)
{
	return unshare(CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET) < 0;
}

static struct finding check_namespaces(void)
{
	if (try_in_child(make_namespaces) == 0)
		return (struct finding){ VERDICT_OK, "can be made" };
	const char *remedy = "leave the chroot or container that forbids them";
	if (sysctl_value("user/max_user_namespaces") == 0)
		remedy = "sysctl user.max_user_namespaces=15000";
	else if (geteuid() && sysctl_value("kernel/unprivileged_userns_clone") == 0)
		remedy = "sysctl kernel.unprivileged_userns_clone=1";
	else if (geteuid() && sysctl_value("kernel/apparmor_restrict_unprivileged_userns") > 0)
		remedy = "install picket's package, or load packaging/apparmor with this binary's "
			 "path";
	else if (prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER)
		remedy = "a seccomp filter forbids them, as Docker's default one does: start the "
			 "outer container with --security-opt seccomp=unconfined and "
			 "--security-opt apparmor=unconfined";
	return (struct finding){ VERDICT_FAILURE, "cannot be made", remedy };
}

static struct finding check_yama(void)
{
	long scope = sysctl_value("kernel/yama/ptrace_scope");
	const char *what = scope < 0 ? "not in use" : lasting_printf("ptrace_scope is %ld", scope);
	if (scope <= 1)
		return (struct finding){ VERDICT_OK, what };
	return (struct finding){
		VERDICT_FAILURE, what,
		scope == 2 ? "sysctl kernel.yama.ptrace_scope=1"
			   : "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot"
	};
}

static struct finding check_landlock(void)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	if (version > 0)
		return (struct finding){ VERDICT_OK, lasting_printf("version %ld", version) };
	return (struct finding){ VERDICT_WARNING,
				 "absent, so the Sentry and the gofer have one wall less",
				 "add landlock to the kernel's lsm= parameter" };
}

static struct finding check_memory(void)
{
	if (caps_have_cgroup(CONTROLLER_MEMORY))
		return (struct finding){ VERDICT_OK, "--memory is enforced by a cgroup" };
	return (struct finding){
		VERDICT_WARNING,
		memory_sample_obstacle()
			? "none for this user, so --memory is refused"
			: "none for this user, so --memory is enforced by sampling, which a "
			  "program can outrun or evade",
		cgroup_remedy
	};
}

static struct finding check_cpu(void)
{
	if (caps_have_cgroup(CONTROLLER_CPU))
		return (struct finding){ VERDICT_OK, "--cpus is enforced by a cgroup" };
	return (struct finding){ VERDICT_WARNING,
				 "none for this user, so --cpus takes only whole numbers",
				 cgroup_remedy };
}

static int run_true(void)
{
	IGNORE(chdir("/"));
	optind = 0;
	return command_do(2, (char *[]){ "do", "/bin/true", NULL }) != 0;
}

static struct finding check_sandbox(void)
{
	if (try_in_child(run_true) == 0)
		return (struct finding){ VERDICT_OK, "runs /bin/true" };
	return (struct finding){ VERDICT_FAILURE, "cannot run /bin/true",
				 "mend what fails above; picket --debug do true says more" };
}

long command_doctor(int argc, char **argv)
{
	static const struct {
		const char *name;
		struct finding (*check)(void);
	} checks[] = {
		{ "kernel", check_kernel },
		{ "user namespaces", check_namespaces },
		{ "Yama", check_yama },
		{ "Landlock", check_landlock },
		{ "memory cgroup", check_memory },
		{ "CPU cgroup", check_cpu },
		{ "a sandbox", check_sandbox },
	};
	static const char *const verdicts[] = { "ok", "warning", "FAILED" };
	settings_next_flag(argc, argv, NULL, true);
	if (optind < argc)
		usage_error("doctor takes no argument");
	signal(SIGCHLD, SIG_DFL);
	bool has_failed = false;
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		struct finding finding = checks[i].check();
		printf("%-8s %-16s %s\n", verdicts[finding.verdict], checks[i].name, finding.what);
		if (finding.remedy)
			printf("%-25s remedy: %s\n", "", finding.remedy);
		has_failed |= finding.verdict == VERDICT_FAILURE;
	}
	return has_failed;
}
