// Cgroup version 2. Each test works in a new cgroup below the caller's, which is its directory.
#include <fcntl.h>
#include <ftw.h>
#include <linux/bpf.h>
#include <linux/sched.h>
#include <mntent.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/guest.h"

enum { PATIENCE_MS = 60000, MIB = 1 << 20, NOBODY = 65534 };

static char own_path[512]; // as /proc shows the test's cgroup
static char own_name[32];

static long put(const char *path, const char *text)
{
	int fd = (int)assert_ok(open(path, O_WRONLY));
	long result = write(fd, text, strlen(text));
	int error = errno;
	close(fd);
	errno = error;
	return result;
}

static long move(pid_t pid, const char *procs)
{
	char number[16];
	snprintf(number, sizeof number, "%d\n", pid);
	return put(procs, number);
}

static long figure(const char *path, const char *label)
{
	const char *found = strstr(read_file(path), label);
	assert_non_null(found);
	return strtol(found + strlen(label), NULL, 10);
}

// Only poll ends the wait, so each use checks that too.
static void await_text(const char *path, const char *wanted)
{
	struct pollfd events = { (int)assert_ok(open(path, O_RDONLY)), POLLPRI };
	for (char text[256];; assert_int_equal(poll(&events, 1, PATIENCE_MS), 1)) {
		text[assert_ok(pread(events.fd, text, sizeof text - 1, 0))] = 0;
		if (strstr(text, wanted))
			break;
	}
	close(events.fd);
}

static int enter_cgroup(void **state)
{
	FILE *mounts = setmntent("/proc/self/mounts", "r");
	const struct mntent *mount;
	while ((mount = getmntent(mounts)) && strcmp(mount->mnt_type, "cgroup2") != 0)
		continue;
	char home[256], path[1024];
	snprintf(own_name, sizeof own_name, "picket-test-%d", getpid());
	*state = NULL;
	if (mount && sscanf(strstr(read_file("/proc/self/cgroup"), "0::"), "0::%255s", home) == 1) {
		snprintf(own_path, sizeof own_path, "%s/%s", home[1] ? home : "", own_name);
		snprintf(path, sizeof path, "%s%s", mount->mnt_dir, own_path);
		*state = !getuid() && mkdir(path, 0755) == 0 && chdir(path) == 0 ? own_path : NULL;
	}
	endmntent(mounts);
	return 0;
}

static int remove_if_directory(const char *path, const struct stat *status, int type,
			       struct FTW *at)
{
	return type == FTW_DP ? rmdir(path) : 0;
}

static int leave_cgroup(void **state)
{
	if (!*state)
		return 0;
	assert_ok(put("cgroup.kill", "1"));
	await_text("cgroup.events", "populated 0");
	while (wait(NULL) > 0)
		continue;
	return chdir("..") || nftw(own_name, remove_if_directory, 8, FTW_DEPTH);
}

static bool is_picket(void)
{
	struct utsname names;
	return uname(&names) == 0 && strstr(names.release, "picket");
}

// Makes the cgroup "a", with a controller unless that is NULL. The host's own cgroups stay as they
// are.
static void prepare(void **state, const char *controller)
{
	if (!*state)
		skip_because("needs root and a writable cgroup2 mount");
	if (controller && is_picket())
		assert_ok(put("../cgroup.subtree_control", controller));
	if (controller && put("cgroup.subtree_control", controller) < 0)
		skip_because("the caller's cgroup does not hand that controller down");
	assert_ok(mkdir("a", 0755));
}

static pid_t clone_into(const char *cgroup, uint64_t flags)
{
	struct clone_args args = { .flags = CLONE_INTO_CGROUP | flags,
				   .exit_signal = SIGCHLD,
				   .cgroup = (uint64_t)assert_ok(open(cgroup, O_PATH)) };
	pid_t pid = (pid_t)syscall(SYS_clone3, &args, sizeof args);
	int error = errno;
	close((int)args.cgroup);
	errno = error;
	return pid;
}

static pid_t start_in(const char *cgroup, void (*body)(void))
{
	pid_t pid = fork_child();
	if (pid)
		return pid;
	char procs[64];
	snprintf(procs, sizeof procs, "%s/cgroup.procs", cgroup);
	assert_ok(put(procs, "0"));
	body();
	_exit(0);
}

static pid_t start_idler_in(const char *cgroup)
{
	pid_t pid = (pid_t)assert_ok(clone_into(cgroup, 0));
	if (!pid)
		_exit(pause());
	return pid;
}

static void assert_is_in(pid_t pid, const char *prefix, const char *cgroup)
{
	char path[64], wanted[600];
	snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
	snprintf(wanted, sizeof wanted, "0::%s%s\n", prefix, cgroup);
	assert_string_equal(strstr(read_file(path), "0::"), wanted);
}

static void only_empty_cgroups_can_be_removed(void **state)
{
	prepare(state, NULL);
	assert_ok(mkdir("a/b", 0755));
	assert_errno(mkdir("a/b", 0755), EEXIST);
	assert_errno(mkdir("a/x\ny", 0755), EINVAL);
	assert_errno(open("a/file", O_CREAT | O_WRONLY, 0644), EACCES);
	assert_errno(symlink("b", "a/link"), EPERM);
	assert_errno(rename("a/b", "a/c"), EPERM);
	assert_errno(unlink("a/cgroup.procs"), EPERM);
	assert_errno(rmdir("a"), EBUSY);
	assert_int_equal(figure("cgroup.stat", "nr_descendants"), 2);

	pid_t child = start_idler_in("a/b");
	assert_is_in(child, own_path, "/a/b");
	assert_int_equal(atoi(read_file("a/b/cgroup.procs")), child);
	assert_string_equal(read_file("a/cgroup.procs"), "");
	assert_errno(rmdir("a/b"), EBUSY);
	int events = (int)assert_ok(open("a/b/cgroup.events", O_RDONLY));
	assert_ok(kill(child, SIGKILL));
	assert_ok(waitid(P_PID, (id_t)child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
	await_text("a/cgroup.events", "populated 0");
	assert_ok(rmdir("a/b")); // a zombie does not count
	assert_errno(read(events, (char[8]){ 0 }, 8), ENODEV);
	close(events);
	assert_killed(child, SIGKILL);
}

static void the_tree_keeps_to_its_limits(void **state)
{
	prepare(state, NULL);
	assert_string_equal(read_file("a/cgroup.max.depth"), "max\n");
	assert_errno(put("a/cgroup.max.depth", "-1"), ERANGE);
	assert_errno(put("a/cgroup.max.depth", "deep"), EINVAL);
	assert_ok(put("a/cgroup.max.depth", " 1\r\n"));
	assert_ok(mkdir("a/b", 0755));
	assert_errno(mkdir("a/b/c", 0755), EAGAIN);
	assert_ok(put("cgroup.max.descendants", "2"));
	assert_errno(mkdir("d", 0755), EAGAIN);
	assert_ok(put("cgroup.max.descendants", "max"));
	assert_ok(mkdir("d", 0755));
	assert_errno(put("a/cgroup.subtree_control", "+pids"), ENOENT);
	assert_errno(put("a/cgroup.subtree_control", "+nothing"), EINVAL);
	assert_errno(put("a/cgroup.procs", "x"), EINVAL);
	assert_errno(put("a/cgroup.procs", "4194303"), ESRCH);
	assert_errno(put("a/cgroup.threads", "0"), EOPNOTSUPP);
	assert_errno(clone_into("/", 0), EBADF);
}

static void inotify_hears_of_the_last_exit(void **state)
{
	prepare(state, NULL);
	pid_t child = start_idler_in("a");
	assert_int_equal(figure("cgroup.events", "populated"), 1);
	struct pollfd watch = { (int)assert_ok(inotify_init()), POLLIN };
	assert_ok(inotify_add_watch(watch.fd, "a/cgroup.events", IN_MODIFY));
	assert_errno(put("cgroup.kill", "0"), ERANGE);
	assert_ok(put("cgroup.kill", "1"));
	assert_killed(child, SIGKILL);
	do {
		struct inotify_event event;
		assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
		assert_ok(read(watch.fd, &event, sizeof event));
		assert_int_equal(event.mask, IN_MODIFY);
	} while (figure("a/cgroup.events", "populated"));
	close(watch.fd);
}

static volatile long *turns;
static int ends[2];

static void spin(void)
{
	for (;;)
		++*turns;
}

static void take_a_byte(void)
{
	assert_int_equal(read(ends[0], &(char){ 0 }, 1), 1);
}

static pid_t start_spinner_in(const char *cgroup)
{
	turns = mmap(NULL, sizeof *turns, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	pid_t pid = start_in(cgroup, spin);
	while (!*turns)
		sleep_ms(1);
	return pid;
}

static void frozen_processes_neither_run_nor_read(void **state)
{
	prepare(state, NULL);
	assert_ok(pipe(ends));
	pid_t reader = start_in("a", take_a_byte);
	await_text("a/cgroup.events", "populated 1");
	pid_t spinner = start_spinner_in("a");
	assert_errno(put("cgroup.freeze", "2"), ERANGE);
	assert_ok(put("cgroup.freeze", "1"));
	await_text("cgroup.events", "frozen 1");
	await_text("a/cgroup.events", "frozen 1");
	assert_string_equal(read_file("a/cgroup.freeze"), "0\n");
	pid_t born_frozen = (pid_t)assert_ok(clone_into("a", 0));
	if (!born_frozen)
		_exit(7);
	long before = *turns;
	assert_ok(write(ends[1], "x", 1));
	sleep_ms(30);
	assert_int_equal(*turns, before);
	assert_int_equal(poll(&(struct pollfd){ ends[0], POLLIN }, 1, 0), 1);
	assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
	assert_ok(kill(spinner, SIGKILL));
	assert_killed(spinner, SIGKILL);
	assert_ok(move(born_frozen, "../cgroup.procs"));
	assert_exits(born_frozen, 7);
	assert_ok(put("cgroup.freeze", "0"));
	assert_exits(reader, 0);
	await_text("a/cgroup.events", "frozen 0");
}

static void a_namespace_has_its_own_root(void **state)
{
	prepare(state, NULL);
	assert_ok(mkdir("b", 0755));
	pid_t outside = start_idler_in("b");
	pid_t child = (pid_t)assert_ok(clone_into("a", CLONE_NEWCGROUP | CLONE_NEWNS));
	if (!child) {
		assert_is_in(getpid(), "", "/");
		assert_is_in(outside, "", "/../b");
		assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
		assert_ok(mount("none", "/tmp", "cgroup2", 0, NULL));
		assert_ok(mkdir("/tmp/inner", 0755));
		assert_ok(put("/tmp/inner/cgroup.procs", "0"));
		assert_is_in(getpid(), "", "/inner");
		if (strstr(read_file("/proc/self/mounts"), "nsdelegate")) {
			assert_errno(put("/tmp/cgroup.max.depth", "9"), EPERM);
			assert_errno(put("b/cgroup.procs", "0"), ENOENT);
		}
		char path[64];
		snprintf(path, sizeof path, "/proc/%d/ns/cgroup", outside);
		assert_ok(setns((int)assert_ok(open(path, O_RDONLY)), CLONE_NEWCGROUP));
		assert_is_in(getpid(), own_path, "/a/inner");
		_exit(0);
	}
	assert_exits(child, 0);
	assert_ok(rmdir("a/inner"));
}

static void use_a_as_nobody(void)
{
	assert_ok(setresuid(NOBODY, NOBODY, NOBODY));
	assert_ok(mkdir("a/own", 0755));
	assert_ok(put("a/own/cgroup.procs", "0"));
	assert_ok(put("a/own/cgroup.max.depth", "1"));
	assert_errno(open("a/cgroup.max.depth", O_WRONLY), EACCES);
	assert_errno(put("b/cgroup.procs", "0"), EACCES); // the common ancestor is root's
	assert_errno(clone_into("b", 0), EACCES);
}

static void a_user_stays_within_what_was_delegated(void **state)
{
	prepare(state, NULL);
	assert_ok(mkdir("b", 0755));
	const char *const given[] = { "a", "a/cgroup.procs", "b", "b/cgroup.procs" };
	for (size_t i = 0; i < sizeof given / sizeof given[0]; i++)
		assert_ok(chown(given[i], NOBODY, NOBODY));
	assert_exits(start_in("a", use_a_as_nobody), 0);
}

static void controllers_and_processes_exclude_each_other(void **state)
{
	prepare(state, "+memory +pids");
	assert_string_equal(read_file("a/cgroup.controllers"), "memory pids\n");
	assert_ok(mkdir("a/b", 0755));
	assert_errno(access("a/b/memory.max", F_OK), ENOENT);
	pid_t child = start_idler_in("a");
	assert_errno(put("a/cgroup.subtree_control", "+memory"), EBUSY);
	assert_ok(put("a/cgroup.subtree_control", "+pids"));
	assert_string_equal(read_file("a/cgroup.type"), "domain threaded\n");
	assert_errno(move(child, "a/b/cgroup.procs"), EOPNOTSUPP);
	assert_ok(put("a/cgroup.subtree_control", "-pids"));
	assert_ok(move(child, "a/b/cgroup.procs"));
	assert_ok(put("a/cgroup.subtree_control", "+memory"));
	assert_errno(move(child, "a/cgroup.procs"), EBUSY);
	assert_errno(put("cgroup.subtree_control", "-memory"), EBUSY);
	assert_errno(put("a/b/memory.max", "-1"), EINVAL);
	assert_ok(put("a/b/memory.max", "1048577K"));
	assert_string_equal(read_file("a/b/memory.max"), "1073741824\n");
	assert_ok(put("a/cgroup.subtree_control", "-memory"));
	assert_errno(access("a/b/memory.max", F_OK), ENOENT);
	assert_ok(put("a/cgroup.subtree_control", "+memory"));
	assert_string_equal(read_file("a/b/memory.max"), "max\n");
}

static void fork_past_the_limit(void)
{
	pid_t zombie = fork_child();
	if (!zombie)
		_exit(0);
	assert_ok(waitid(P_PID, (id_t)zombie, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
	assert_errno(fork(), EAGAIN);
	assert_string_equal(read_file("a/pids.current"), "2\n");
}

static void pids_max_holds_for_the_whole_subtree(void **state)
{
	prepare(state, "+pids");
	assert_ok(mkdir("a/b", 0755));
	assert_errno(put("a/pids.max", "-1"), EINVAL);
	assert_ok(put("a/pids.max", "2"));
	assert_exits(start_in("a/b", fork_past_the_limit), 0);
	assert_string_equal(read_file("a/pids.events"), "max 1\n");
	assert_string_equal(read_file("a/pids.peak"), "2\n");
	assert_ok(put("a/pids.max", "0"));
	assert_errno(clone_into("a", 0), EAGAIN);
}

static void fill(size_t size)
{
	memset(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1,
	       size);
}

static void hog_memory(void)
{
	fill(64L * MIB);
	pause();
}

static void memory_max_kills_the_largest(void **state)
{
	prepare(state, "+memory");
	assert_ok(put("a/memory.max", "32M"));
	assert_ok(put("a/memory.swap.max", "0"));
	pid_t small = start_idler_in("a");
	assert_killed(start_in("a", hog_memory), SIGKILL);
	await_text("memory.events", "oom_kill 1");
	assert_int_equal(waitpid(small, NULL, WNOHANG), 0);
	assert_ok(put("a/memory.oom.group", "1"));
	assert_killed(start_in("a", hog_memory), SIGKILL);
	assert_killed(small, SIGKILL);
}

static void fork_with_much_memory(void)
{
	fill(24L * MIB);
	for (int i = 0; i < 4; i++)
		if (!fork_child())
			pause();
	assert_in_range(figure("a/memory.current", ""), 23L * MIB, 48L * MIB);
	assert_ok(put("a/memory.max", "48M"));
	sleep_ms(100); // for a kill that must not come
}

static void a_page_counts_once_after_a_fork(void **state)
{
	prepare(state, "+memory");
	assert_exits(start_in("a", fork_with_much_memory), 0);
	assert_int_equal(figure("a/memory.events", "oom_kill "), 0);
}

static void memory_is_counted_and_high_is_told(void **state)
{
	prepare(state, "+memory");
	pid_t hog = start_in("a", hog_memory);
	while (figure("a/memory.current", "") < 64L * MIB)
		sleep_ms(5);
	assert_in_range(figure("memory.stat", "anon"), 32L * MIB, 80L * MIB);
	assert_ok(put("a/memory.high", "70M"));
	start_in("a", hog_memory);
	while (!figure("a/memory.events", "high"))
		sleep_ms(5);
	assert_int_equal(waitpid(hog, NULL, WNOHANG), 0);
}

static long now_us(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void cpu_max_throttles(void **state)
{
	skip_if_restored("a restore costs each process CPU time, and forgives its debt");
	prepare(state, "+cpu");
	assert_string_equal(read_file("a/cpu.max"), "max 100000\n");
	assert_errno(put("a/cpu.max", "999"), EINVAL);
	assert_errno(put("a/cpu.max", "1000 2000000"), EINVAL);
	assert_ok(put("a/cpu.max", "1000 20000"));
	long began = now_us();
	pid_t spinner = start_spinner_in("a");
	// A late sample is paid for afterwards, so the share comes down however loaded the host is.
	while (figure("a/cpu.stat", "nr_throttled") < 5 ||
	       figure("a/cpu.stat", "usage_usec") > (now_us() - began) / 15) {
		assert_true(now_us() - began < PATIENCE_MS * 1000L);
		sleep_ms(20);
	}
	long used = figure("a/cpu.stat", "usage_usec");
	assert_ok(kill(spinner, SIGKILL));
	assert_killed(spinner, SIGKILL);
	assert_ok(rmdir("a"));
	assert_true(used > 0 && figure("cpu.stat", "usage_usec") >= used);
}

static void cpu_weight_divides_a_contended_cpu(void **state)
{
	skip_if_restored("a restore costs each process CPU time, whatever its weight");
	prepare(state, "+cpu");
	assert_ok(mkdir("b", 0755));
	assert_errno(put("a/cpu.weight", "0"), ERANGE);
	assert_ok(put("a/cpu.weight", "500"));
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	const pid_t spinners[] = { start_spinner_in("a"), start_spinner_in("b"),
				   start_spinner_in("b") };
	for (size_t i = 0; i < 3; i++)
		assert_ok(sched_setaffinity(spinners[i], sizeof one, &one));
	long began = now_us();
	for (long a = 0, b = 0; b < 30000 || a < 4 * b || a > 6 * b; sleep_ms(20)) {
		assert_true(now_us() - began < PATIENCE_MS * 1000L);
		a = figure("a/cpu.stat", "usage_usec");
		b = figure("b/cpu.stat", "usage_usec");
	}
	// Alone, the lighter one is held no longer.
	assert_ok(put("a/cpu.weight", "10000"));
	assert_ok(kill(spinners[0], SIGSTOP));
	for (long goal = figure("b/cpu.stat", "usage_usec") + 50000;
	     figure("b/cpu.stat", "usage_usec") < goal; sleep_ms(20))
		assert_true(now_us() - began < PATIENCE_MS * 1000L);
}

static void a_cpuset_bounds_affinity(void **state)
{
	prepare(state, "+cpuset");
	assert_errno(put("a/cpuset.cpus", "1-0"), EINVAL);
	assert_errno(put("a/cpuset.cpus", "99999"), ERANGE);
	pid_t child = start_idler_in("a");
	assert_ok(put("a/cpuset.cpus", "0"));
	assert_string_equal(read_file("a/cpuset.cpus.effective"), "0\n");
	cpu_set_t set;
	assert_ok(sched_getaffinity(child, sizeof set, &set));
	assert_true(CPU_COUNT(&set) == 1 && CPU_ISSET(0, &set));
	assert_ok(sched_getaffinity(start_idler_in("a"), sizeof set, &set));
	assert_int_equal(CPU_COUNT(&set), 1);
	CPU_ZERO(&set);
	CPU_SET(1, &set);
	assert_errno(sched_setaffinity(child, sizeof set, &set), EINVAL);
}

static long bpf(int command, union bpf_attr *attr)
{
	return syscall(SYS_bpf, command, attr, sizeof *attr);
}

static long load_program(const struct bpf_insn *code, size_t len)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof attr);
	attr.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
	attr.insns = (uintptr_t)code;
	attr.insn_cnt = (uint32_t)len;
	attr.license = (uintptr_t) "Apache";
	return bpf(BPF_PROG_LOAD, &attr);
}

static long attach(int command, const char *cgroup, int program, uint32_t flags)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof attr);
	attr.target_fd = (uint32_t)assert_ok(open(cgroup, O_RDONLY));
	attr.attach_bpf_fd = (uint32_t)program;
	attr.attach_type = BPF_CGROUP_DEVICE;
	attr.attach_flags = flags;
	return bpf(command, &attr);
}

static void only_read_zero(void)
{
	assert_ok(open("/dev/zero", O_RDONLY));
	assert_ok(open("/dev/null", O_RDWR));
	assert_errno(open("/dev/zero", O_RDWR), EPERM);
	assert_errno(mknod("/dev/shm/picket-test-zero", S_IFCHR, makedev(1, 5)), EPERM);
}

static void write_zero(void)
{
	assert_ok(open("/dev/zero", O_RDWR));
}

static void device_rules_are_enforced(void **state)
{
	prepare(state, NULL);
	struct bpf_insn code[] = {
		{ BPF_ALU | BPF_MOV | BPF_K, BPF_REG_0, .imm = 1 },
		{ BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, .off = 8 },
		{ BPF_JMP | BPF_JNE | BPF_K, BPF_REG_2, .off = 4, .imm = 5 },
		{ BPF_LDX | BPF_MEM | BPF_W, BPF_REG_3, BPF_REG_1 },
		{ BPF_ALU | BPF_RSH | BPF_K, BPF_REG_3, .imm = 16 },
		{ BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_3, .off = 1, .imm = BPF_DEVCG_ACC_READ },
		{ BPF_ALU | BPF_MOV | BPF_K, BPF_REG_0 },
		{ BPF_JMP | BPF_EXIT },
	};
	int program = (int)load_program(code, 8);
	if (program < 0 && !is_picket())
		skip_because("the host has no device rules in eBPF");
	assert_errno(load_program(code, 7), EINVAL);
	assert_ok(mkdir("a/b", 0755));
	assert_ok(attach(BPF_PROG_ATTACH, "a", program, BPF_F_ALLOW_MULTI));
	assert_errno(attach(BPF_PROG_ATTACH, "a", program, 0), EPERM);
	assert_errno(attach(BPF_PROG_ATTACH, "/", program, 0), EBADF);
	int lenient = (int)assert_ok(load_program((struct bpf_insn[]){ code[0], code[7] }, 2));
	assert_ok(attach(BPF_PROG_ATTACH, "a/b", lenient, 0));
	close(program);
	assert_exits(start_in("a/b", only_read_zero), 0);
	write_zero();

	uint32_t id = 0;
	union bpf_attr attr;
	memset(&attr, 0, sizeof attr);
	attr.query.target_fd = (uint32_t)assert_ok(open("a", O_RDONLY));
	attr.query.attach_type = BPF_CGROUP_DEVICE;
	attr.query.prog_ids = (uintptr_t)&id;
	attr.query.prog_cnt = 1;
	assert_ok(bpf(BPF_PROG_QUERY, &attr));
	assert_int_equal(attr.query.attach_flags, BPF_F_ALLOW_MULTI);
	memset(&attr, 0, sizeof attr);
	attr.prog_id = id;
	program = (int)assert_ok(bpf(BPF_PROG_GET_FD_BY_ID, &attr));
	assert_ok(attach(BPF_PROG_DETACH, "a", program, 0));
	assert_exits(start_in("a/b", write_zero), 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, enter_cgroup, leave_cgroup)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_empty_cgroups_can_be_removed),
		TEST(the_tree_keeps_to_its_limits),
		TEST(inotify_hears_of_the_last_exit),
		TEST(frozen_processes_neither_run_nor_read),
		TEST(a_namespace_has_its_own_root),
		TEST(a_user_stays_within_what_was_delegated),
		TEST(controllers_and_processes_exclude_each_other),
		TEST(pids_max_holds_for_the_whole_subtree),
		TEST(memory_max_kills_the_largest),
		TEST(a_page_counts_once_after_a_fork),
		TEST(memory_is_counted_and_high_is_told),
		TEST(cpu_max_throttles),
		TEST(cpu_weight_divides_a_contended_cpu),
		TEST(a_cpuset_bounds_affinity),
		TEST(device_rules_are_enforced),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
