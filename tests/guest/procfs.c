// /proc and /sys.
#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/magic.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/in_child.h"

static char **arguments;

// In a buffer that the next call reuses.
__attribute__((format(printf, 1, 2))) static const char *text_of(const char *format, ...)
{
	static char text[4096];
	va_list values;
	va_start(values, format);
	vsnprintf(text, sizeof text, format, values);
	va_end(values);
	return text;
}

static const char *link_of(const char *path)
{
	static char target[4096];
	target[assert_ok(readlink(path, target, sizeof target - 1))] = 0;
	return target;
}

static long number_after(const char *path, const char *label)
{
	const char *found = strstr(read_file(path), label);
	assert_non_null(found);
	return strtol(found + strlen(label), NULL, 10);
}

// Numbered as in proc(5), from 3 up.
static const char *stat_field(const char *path, int number)
{
	const char *at = strrchr(read_file(path), ')');
	for (int field = 2; at && field < number; field++)
		at = strchr(at + 1, ' ');
	return at ? at + 1 : NULL;
}

static int count_entries(const char *path, const char *name)
{
	DIR *directory = opendir(path);
	assert_non_null(directory);
	int count = 0;
	for (struct dirent *entry; (entry = readdir(directory));)
		count += name ? strcmp(entry->d_name, name) == 0 : entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

static void self_is_the_reader(void **state)
{
	assert_string_equal(link_of("/proc/self"), text_of("%d", getpid()));
	assert_int_equal(count_entries("/proc", text_of("%d", getpid())), 1);
	assert_errno(access(text_of("/proc/0%d", getpid()), F_OK), ENOENT);
	assert_string_equal(link_of("/proc/self/cwd"), *state);
	assert_string_equal(link_of("/proc/self/root"), "/");
	char program[4096];
	assert_string_equal(link_of("/proc/self/exe"), realpath(arguments[0], program));
	assert_string_equal(read_file("/proc/self/cmdline"), arguments[0]);
	assert_string_equal(read_file("/proc/self/environ"), environ[0]);
	struct statfs type;
	assert_ok(statfs("/proc", &type));
	assert_int_equal(type.f_type, PROC_SUPER_MAGIC);
}

static void *look_at_own_thread(void *unused)
{
	assert_string_equal(link_of("/proc/thread-self"),
			    text_of("%d/task/%d", getpid(), gettid()));
	assert_int_equal(count_entries("/proc/self/task", NULL), 2);
	assert_int_equal(count_entries("/proc", text_of("%d", gettid())), 0);
	assert_int_equal(number_after(text_of("/proc/%d/status", gettid()), "Tgid:"), getpid());
	assert_int_equal(number_after("/proc/self/status", "Threads:"), 2);
	write_file("/proc/thread-self/comm", "worker");
	assert_string_equal(read_file("/proc/thread-self/comm"), "worker\n");
	assert_string_not_equal(read_file("/proc/self/comm"), "worker\n");
	assert_errno(access(text_of("/proc/self/task/%d", getppid()), F_OK), ENOENT);
	return NULL;
}

IN_CHILD(threads_have_directories)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, look_at_own_thread, NULL), 0);
	pthread_join(thread, NULL);
}

static void a_directory_follows_its_process_to_the_end(void **state)
{
	pid_t child = fork_child();
	if (!child)
		_exit(raise(SIGSTOP));
	siginfo_t info;
	assert_ok(waitid(P_PID, (id_t)child, &info, WSTOPPED));
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/stat", child);
	assert_int_equal(*stat_field(path, 3), 'T');
	assert_int_equal(strtol(stat_field(path, 4), NULL, 10), getpid());
	assert_non_null(stat_field(path, 52));
	assert_null(stat_field(path, 53));
	int fd = (int)assert_ok(open(path, O_RDONLY));
	assert_ok(kill(child, SIGKILL));
	assert_ok(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT));
	assert_int_equal(*stat_field(path, 3), 'Z');
	assert_string_equal(read_file(text_of("/proc/%d/cmdline", child)), "");
	assert_errno(access(text_of("/proc/%d/exe", child), F_OK), ENOENT);
	assert_killed(child, SIGKILL);
	assert_errno(access(path, F_OK), ENOENT);
	assert_errno(read(fd, path, 1), ESRCH);
	close(fd);
}

static void descriptors_show_and_reopen(void **state)
{
	write_file("file", "contents");
	int fd = (int)assert_ok(open("file", O_RDONLY | O_CLOEXEC)), ends[2];
	char link[64];
	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	assert_ok(lseek(fd, 3, SEEK_SET));
	assert_ok(unlink("file"));
	assert_string_equal(link_of(link), text_of("%s/file (deleted)", (char *)*state));
	assert_string_equal(read_file(link), "contents");
	const char info[] = "pos:\t3\nflags:\t02100000\n";
	assert_memory_equal(read_file(text_of("/proc/self/fdinfo/%d", fd)), info, sizeof info - 1);
	assert_int_equal(count_entries("/proc/self/fd", text_of("%d", fd)), 1);

	assert_ok(pipe(ends));
	assert_ok(dup2(ends[1], fd));
	struct stat status;
	assert_ok(fstat(fd, &status));
	assert_string_equal(link_of(link), text_of("pipe:[%lu]", status.st_ino));
	assert_ok(lstat(link, &status));
	assert_int_equal(status.st_mode, S_IFLNK | 0300);
	close(ends[0]);
	close(ends[1]);
	close(fd);
	assert_errno(lstat(link, &status), ENOENT);
}

static void long_maps_read_in_pieces_name_each_mapping_once(void **state)
{
	enum { PAGES = 600, PAGE = 4096, PIECE = 1000 };
	static char text[256 << 10];
	char *pages = mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 1; i < PAGES - 1; i += 2)
		assert_ok(mprotect(pages + i * PAGE, PAGE, PROT_READ));
	int fd = (int)assert_ok(open("/proc/self/maps", O_RDONLY));
	for (long len = 0, got = 1; got; len += got)
		got = assert_ok(read(fd, text + len, PIECE));
	const char *line = strstr(text, text_of("\n%lx-", (long)pages + PAGE));
	for (long i = 1; i < PAGES - 2; i++, line = strchr(line + 1, '\n')) {
		assert_non_null(line);
		assert_int_equal(strtol(line, NULL, 16), (long)pages + i * PAGE);
	}
	assert_non_null(strstr(line, " [stack]\n"));
	close(fd);
	munmap(pages, PAGES * PAGE);
}

static void maps_names_files_and_the_stack(void **state)
{
	write_file("mapped", "x");
	int fd = (int)assert_ok(open("mapped", O_RDONLY));
	char *at = mmap(NULL, 8192, PROT_READ, MAP_SHARED, fd, 4096);
	const char *line = strstr(read_file("/proc/self/maps"),
				  text_of("%lx-%lx r--s 00001000 ", (long)at, (long)at + 8192));
	assert_non_null(line);
	const char *name = text_of("%s/mapped\n", (char *)*state);
	assert_memory_equal(line + 73, name, strlen(name));
	assert_non_null(strstr(read_file("/proc/self/maps"), " [stack]\n"));
	munmap(at, 8192);
	close(fd);

	pthread_attr_t attributes;
	void *stack;
	size_t size;
	assert_int_equal(pthread_getattr_np(pthread_self(), &attributes), 0);
	assert_int_equal(pthread_attr_getstack(&attributes, &stack, &size), 0);
	assert_in_range(&size, stack, (char *)stack + size);
}

// As a library's relocated data does from its constants.
static void a_part_that_was_writable_stays_apart(void **state)
{
	enum { SIZE = 4096 };
	char line[64];
	int fd = (int)assert_ok(open("/proc/self/exe", O_RDONLY));
	char *map = mmap(NULL, 2 * (size_t)SIZE, PROT_READ, MAP_PRIVATE, fd, 0);
	assert_ok(mprotect(map + SIZE, SIZE, PROT_READ | PROT_WRITE));
	assert_ok(mprotect(map + SIZE, SIZE, PROT_READ));
	(void)snprintf(line, sizeof line, "\n%lx-", (unsigned long)map + SIZE);
	assert_non_null(strstr(read_file("/proc/self/maps"), line));
	assert_ok(munmap(map, 2 * (size_t)SIZE) | close(fd));
}

static void sizes_grow_with_touched_memory(void **state)
{
	skip_if_restored("a copy's pages are not resident until it uses them");
	enum { KIB = 16 << 10 };
	long size = number_after("/proc/self/status", "VmSize:");
	long resident = number_after("/proc/self/status", "VmRSS:");
	char *memory =
		mmap(NULL, KIB << 10, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_in_range(number_after("/proc/self/status", "VmSize:") - size, KIB, KIB + 512);
	assert_true(number_after("/proc/self/status", "VmRSS:") - resident < KIB / 2);
	memset(memory, 1, KIB << 10);
	assert_true(number_after("/proc/self/status", "VmRSS:") - resident > KIB / 2);
	assert_true(number_after("/proc/self/statm", " ") * 4 > KIB / 2);
	munmap(memory, KIB << 10);
	assert_true(number_after("/proc/self/status", "VmPeak:") >= size + KIB);
}

static void mem_and_auxv_show_the_address_space(void **state)
{
	static volatile long cell = 7;
	long value = 0;
	int fd = (int)assert_ok(open("/proc/self/mem", O_RDWR));
	assert_int_equal(pread(fd, &value, sizeof value, (off_t)&cell), sizeof value);
	value++;
	assert_int_equal(pwrite(fd, &value, sizeof value, (off_t)&cell), sizeof value);
	assert_int_equal(cell, 8);
	assert_errno(pread(fd, &value, 1, 0), EIO);
	close(fd);

	unsigned long pair[2];
	fd = (int)assert_ok(open("/proc/self/auxv", O_RDONLY));
	do
		assert_int_equal(read(fd, pair, sizeof pair), sizeof pair);
	while (pair[0] != AT_ENTRY);
	assert_int_equal(pair[1], getauxval(AT_ENTRY));
	close(fd);
}

static void maps_answers_queries(void **state)
{
	struct {
		uint64_t size, flags, address, start, end, rest[4];
		uint32_t device[2], name_size, build_id_size;
		char *name, *build_id;
	} query = { sizeof query, .address = (uint64_t)&query, .name_size = 64,
		    .name = (char[64]){ 0 } };
	int fd = (int)assert_ok(open("/proc/self/maps", O_RDONLY));
	if (ioctl(fd, _IOWR('f', 17, query), &query) < 0 && errno == ENOTTY)
		skip_because("this kernel has no PROCMAP_QUERY");
	assert_in_range(&query, query.start, query.end);
	assert_string_equal(query.name, "[stack]");
	query.flags = PROT_EXEC;
	assert_errno(ioctl(fd, _IOWR('f', 17, query), &query), ENOENT);
	close(fd);
}

static void a_directory_and_a_pidfd_name_the_same_process(void **state)
{
	enum { WANT_EXIT = 8 };
	pid_t child = fork_child();
	if (!child)
		_exit(pause());
	int pidfd = (int)assert_ok(syscall(SYS_pidfd_open, child, 0));
	int directory = (int)assert_ok(open(text_of("/proc/%d", child), O_RDONLY));
	struct {
		uint64_t mask, cgroup;
		int pid, process, parent, ids[8], wait_status;
	} alive = { 0 }, reaped = { WANT_EXIT };
	int has_facts = ioctl(pidfd, _IOWR(0xff, 11, alive), &alive) == 0;
	assert_ok(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0));
	assert_killed(child, SIGTERM);
	if (!has_facts || ioctl(pidfd, _IOWR(0xff, 11, reaped), &reaped) < 0)
		skip_because("this kernel has no PIDFD_INFO_EXIT");
	assert_int_equal(alive.pid, child);
	assert_int_equal(alive.parent, getpid());
	assert_int_equal(reaped.wait_status, SIGTERM);
}

AS_ROOT_IN_CHILD(mountinfo_tells_of_changes)
{
	if (unshare(CLONE_NEWNS) < 0)
		skip_because("a mount namespace cannot be made here");
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	struct pollfd watch = { (int)assert_ok(open("/proc/self/mountinfo", O_RDONLY)), POLLPRI };
	assert_int_equal(poll(&watch, 1, 0), 0);
	assert_ok(mount("fresh", "/tmp", "tmpfs", 0, NULL));
	assert_int_equal(poll(&watch, 1, 0), 1);
	assert_int_equal(poll(&watch, 1, 0), 0);
	assert_non_null(strstr(read_file("/proc/self/mountinfo"), " - tmpfs fresh "));
}

AS_ROOT_IN_CHILD(a_file_opened_before_giving_up_root_still_reads)
{
	char byte;
	int fd = (int)assert_ok(open("/proc/self/maps", O_RDONLY));
	assert_ok(setuid(1));
	assert_int_equal(read(fd, &byte, 1), 1);
	assert_errno(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }),
		     EPERM);
}

static void io_counts_bytes(void **state)
{
	long before = number_after("/proc/self/io", "wchar:");
	write_file("/dev/null", "12345");
	assert_int_equal(number_after("/proc/self/io", "wchar:") - before, 5);
}

static void *write_seven_bytes(void *unused)
{
	write_file("/dev/null", "1234567");
	return (void *)number_after("/proc/thread-self/io", "wchar:");
}

static void write_three_bytes(void)
{
	write_file("/dev/null", "123");
}

static void io_sums_threads_and_reaped_children(void **state)
{
	long whole = number_after("/proc/self/io", "wchar:");
	long own = number_after("/proc/thread-self/io", "wchar:");
	pthread_t thread;
	void *its;
	assert_int_equal(pthread_create(&thread, NULL, write_seven_bytes, NULL), 0);
	assert_int_equal(pthread_join(thread, &its), 0);
	assert_int_equal((long)its, 7);
	assert_in_child(write_three_bytes);
	assert_int_equal(number_after("/proc/self/io", "wchar:") - whole, 10);
	assert_int_equal(number_after("/proc/thread-self/io", "wchar:"), own);
}

static void io_counts_what_goes_to_a_disk(void **state)
{
	static const char block[1 << 16];
	struct statfs fs;
	assert_ok(statfs(".", &fs));
	if (fs.f_type == TMPFS_MAGIC)
		skip_because("the directory is in memory");
	long before = number_after("/proc/self/io", "\nwrite_bytes:");
	int file = assert_ok(creat("file", 0600));
	assert_int_equal(write(file, block, sizeof block), sizeof block);
	close(file);
	assert_true(number_after("/proc/self/io", "\nwrite_bytes:") - before >= (long)sizeof block);
}

static long try_write(const char *path, const char *text)
{
	return write(assert_ok(open(path, O_WRONLY)), text, strlen(text));
}

static void keep_the_login(void)
{
	assert_string_equal(read_file("/proc/self/loginuid"), "77");
	assert_ok(setuid(1));
	assert_ok(prctl(PR_SET_DUMPABLE, 1));
	assert_errno(try_write("/proc/self/loginuid", "1"), EPERM);
}

AS_ROOT_IN_CHILD(a_login_begins_a_session_that_children_keep)
{
	if (access("/proc/self/loginuid", F_OK) < 0 ||
	    number_after("/proc/self/loginuid", "") != UINT32_MAX)
		skip_because("the caller has logged in, or there is no auditing");
	assert_string_equal(read_file("/proc/self/sessionid"), "4294967295");
	assert_errno(try_write("/proc/self/loginuid", "x"), EINVAL);
	assert_errno(try_write(text_of("/proc/%d/loginuid", getppid()), "77"), EPERM);
	assert_ok(try_write("/proc/self/loginuid", "77"));
	assert_string_not_equal(read_file("/proc/self/sessionid"), "4294967295");
	assert_in_child(keep_the_login);
}

static void own_mounts_or_skip(int more)
{
	if (unshare(CLONE_NEWNS | more) < 0)
		skip_because("cannot make namespaces");
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static const struct covering {
	const char *type, *covered;  // with a mount
	unsigned long flags, wanted; // of the old mount, and of the new
	bool is_refused;
} coverings[] = {
	{ "proc" },
	{ "proc", "/proc/meminfo", .is_refused = true },
	{ "proc", "/proc/sys", .is_refused = true },
	{ "proc", NULL, MS_RDONLY, 0, .is_refused = true },
	{ "proc", NULL, MS_RDONLY, MS_RDONLY },
	{ "proc", NULL, MS_NOATIME, 0, .is_refused = true },
	{ "sysfs", "/sys/fs/cgroup" },
	{ "sysfs", "/sys/kernel", .is_refused = true },
}, *covering;

static void mount_afresh(void)
{
	int context = assert_ok(fsopen(covering->type, 0));
	assert_ok(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	if (covering->is_refused) {
		assert_errno(fsmount(context, 0, 0), EPERM);
		assert_errno(mount("new", "/tmp", covering->type, covering->wanted, NULL), EPERM);
		return;
	}
	assert_ok(mount("new", "/tmp", covering->type, covering->wanted, NULL));
	if (covering->wanted & MS_RDONLY)
		assert_errno(mount(NULL, "/tmp", NULL, MS_REMOUNT | MS_BIND, NULL), EPERM);
}

// In a root that has one mount of each kind, since any that is in full view would do.
static void cover_and_mount_afresh(void)
{
	own_mounts_or_skip(CLONE_NEWNET);
	assert_ok(mount("root", "/tmp", "tmpfs", 0, NULL));
	assert_ok(chdir("/tmp") ?: mkdir("proc", 0) ?: mkdir("sys", 0) ?: mkdir("tmp", 0755));
	assert_ok(mount("proc", "proc", "proc", covering->flags, NULL));
	assert_ok(mount("sysfs", "sys", "sysfs", 0, NULL));
	assert_ok(syscall(SYS_pivot_root, ".", ".") ?: umount2(".", MNT_DETACH) ?: chdir("/"));
	if (covering->covered)
		assert_ok(mount(covering->covered, covering->covered, NULL, MS_BIND, NULL));
	own_mounts_or_skip(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET);
	assert_in_child(mount_afresh);
}

static void a_fresh_mount_reveals_nothing_to_a_user_namespace(void **state)
{
	skip_unless_root();
	for (size_t i = 0; i < sizeof coverings / sizeof *coverings; i++) {
		covering = &coverings[i];
		assert_in_child(cover_and_mount_afresh);
	}
}

IN_CHILD(sysfs_is_for_the_owner_of_the_network)
{
	own_mounts_or_skip(CLONE_NEWUSER);
	assert_errno(mount("sysfs", "/tmp", "sysfs", MS_RDONLY, NULL), EPERM);
}

AS_ROOT_IN_CHILD(mount_options_hide_the_processes_of_others)
{
	own_mounts_or_skip(0);
	assert_ok(mount("tmp", "/tmp", "tmpfs", 0, NULL) ?: chdir("/tmp"));
	const char *const options[] = { "hidepid=1", "hidepid=invisible,subset=pid",
					"hidepid=2,gid=1", "gid=1,hidepid=4" };
	for (int i = 0; i < 4; i++)
		assert_ok(mkdir(text_of("%d", i), 0)
				  ?: mount("proc", text_of("%d", i), "proc", 0, options[i]));
	assert_errno(mount("proc", "0", "proc", 0, "hidepid=3"), EINVAL);
	assert_errno(mount("proc", "0", "proc", 0, "other"), EINVAL);
	assert_non_null(strstr(read_file("/proc/mounts"), ",gid=1,hidepid=invisible 0 0\n"));
	assert_non_null(strstr(read_file("/proc/self/mountstats"),
			       "device proc mounted on /tmp/3 with fstype proc\n"));
	assert_ok(setgid(1) ?: setgroups(0, NULL) ?: setuid(1));
	assert_errno(open("0/1/stat", O_RDONLY), EPERM);
	assert_errno(open("1/1/stat", O_RDONLY), ENOENT);
	assert_ok(open("2/1/stat", O_RDONLY));
	assert_errno(open("3/1/stat", O_RDONLY), ENOENT);
	assert_int_equal(count_entries("0", "1"), 1);
	assert_int_equal(count_entries("1", "1"), 0);
	assert_ok(open("1/self/stat", O_RDONLY));
	assert_errno(open("1/meminfo", O_RDONLY), ENOENT);
}

AS_ROOT_IN_CHILD(other_users_see_only_the_public_files)
{
	pid_t root = getppid();
	assert_ok(setuid(1));
	assert_int_equal(number_after(text_of("/proc/%d/status", root), "Uid:"), 0);
	const char *const private[] = {
		"environ", "maps", "mem", "auxv", "fd", "fd/0", "exe", "cwd"
	};
	for (size_t i = 0; i < sizeof private / sizeof private[0]; i++)
		assert_errno(open(text_of("/proc/%d/%s", root, private[i]), O_RDONLY), EACCES);
	assert_int_equal(strtol(stat_field(text_of("/proc/%d/stat", root), 28), NULL, 10), 0);

	struct stat status;
	assert_ok(stat("/proc/self/fd", &status));
	assert_int_equal(status.st_uid, 0);
	assert_int_equal(count_entries("/proc/self/fd", "0"), 1);
	assert_ok(prctl(PR_SET_DUMPABLE, 1));
	assert_ok(stat("/proc/self/fd", &status));
	assert_int_equal(status.st_uid, 1);
}

static void the_machine_is_described_alike_everywhere(void **state)
{
	int cpus = 0;
	FILE *cpuinfo = fopen("/proc/cpuinfo", "r");
	for (char line[8192]; fgets(line, sizeof line, cpuinfo);)
		cpus += strncmp(line, "processor\t", 10) == 0;
	fclose(cpuinfo);
	assert_int_equal(sysconf(_SC_NPROCESSORS_ONLN), cpus);
	assert_non_null(strstr(read_file("/proc/stat"), text_of("\ncpu%d ", cpus - 1)));
	assert_ok(
		access(text_of("/sys/devices/system/cpu/cpu%d/topology/core_id", cpus - 1), R_OK));

	struct sysinfo info;
	assert_ok(sysinfo(&info));
	assert_int_equal(number_after("/proc/meminfo", "MemTotal:"),
			 info.totalram * info.mem_unit >> 10);
	assert_in_range(number_after("/proc/uptime", ""), info.uptime - 1, info.uptime + 60);
	double loads[3];
	assert_int_equal(getloadavg(loads, 3), 3);
	struct utsname names;
	assert_ok(uname(&names));
	assert_string_equal(read_file("/proc/sys/kernel/osrelease"),
			    text_of("%s\n", names.release));
	assert_non_null(strstr(read_file("/proc/version"), names.release));
	assert_non_null(strstr(read_file("/proc/filesystems"), "nodev\ttmpfs\n"));
	assert_non_null(strstr(read_file("/proc/mounts"), " /proc proc "));
	assert_non_null(strstr(read_file("/proc/self/limits"), "Max open files  "));
}

static void generated_text_has_no_end_to_seek_to(void **state)
{
	const char *endless[] = { "/proc/meminfo", "/proc/self/status", "/proc/self/mem",
				  "/proc/net/dev" };
	for (size_t i = 0; i < sizeof endless / sizeof *endless; i++) {
		int fd = assert_ok(open(endless[i], O_RDONLY));
		assert_errno(lseek(fd, 0, SEEK_END), EINVAL);
		assert_errno(lseek(fd, 0, SEEK_DATA), EINVAL);
		assert_int_equal(lseek(fd, 3, SEEK_CUR), 3);
	}
	assert_int_equal(lseek(open("/proc/self/cmdline", O_RDONLY), 0, SEEK_END), 0);
	assert_int_equal(lseek(open("/proc/sys/kernel/hostname", O_RDONLY), 0, SEEK_END), 0);
}

static void raise_oom_score(void)
{
	write_file("/proc/self/oom_score_adj", "1000");
	assert_in_range(strtol(read_file("/proc/self/oom_score"), NULL, 10), 1330, 1400);
}

static void oom_score_follows_its_adjustment(void **state)
{
	assert_in_child(raise_oom_score);
}

static void mapped_files_are_listed_as_links(void **state)
{
	int fd = assert_ok(open(arguments[0], O_RDONLY));
	char *at = mmap(NULL, 8192, PROT_READ, MAP_SHARED, fd, 0), name[40], program[4096];
	close(fd);
	snprintf(name, sizeof name, "%lx-%lx", (long)at, (long)at + 8192);
	assert_int_equal(count_entries("/proc/self/map_files", name), 1);
	strcpy(program, link_of("/proc/self/exe"));
	assert_string_equal(link_of(text_of("/proc/self/map_files/%s", name)), program);
	assert_errno(readlink(text_of("/proc/self/map_files/0%s", name), program, 9), ENOENT);
	munmap(at, 8192);
	assert_errno(readlink(text_of("/proc/self/map_files/%s", name), program, 9), ENOENT);
	assert_non_null(strstr(read_file("/proc/self/maps"), " [vvar]\n"));
}

static void a_waiting_task_shows_its_syscall(void **state)
{
	static int word;
	assert_memory_equal(read_file("/proc/self/syscall"), "0 0x", 4); // read
	pid_t child = fork_child();
	if (!child)
		for (;;)
			syscall(SYS_futex, &word, 0, 0, NULL, 5, 6);
	char expected[64];
	snprintf(expected, sizeof expected, "%d 0x%lx 0x0 0x0 0x0 0x5 0x6 0x", SYS_futex,
		 (long)&word);
	while (strncmp(read_file(text_of("/proc/%d/syscall", child)), expected, strlen(expected)) !=
	       0)
		sleep_ms(1);
	assert_non_null(strstr(read_file(text_of("/proc/%d/sched", child)), ", #threads: 1)\n"));
	kill(child, SIGKILL);
	assert_killed(child, SIGKILL);
}

static void timers_are_listed(void **state)
{
	struct sigevent event = { .sigev_signo = SIGUSR1, .sigev_value.sival_ptr = (void *)0x2a };
	int id;
	assert_ok(syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &id));
	assert_string_equal(
		read_file("/proc/self/timers"),
		text_of("ID: %d\nsignal: 10/000000000000002a\nnotify: signal/pid.%d\nClockID: 1\n",
			id, getpid()));
	syscall(SYS_timer_delete, id);
}

static void poll_the_host_name(void)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWUTS) < 0)
		skip_because("no user namespace");
	struct pollfd name = { assert_ok(open("/proc/sys/kernel/hostname", O_RDONLY)), POLLPRI };
	assert_ok(sethostname("other", 5));
	assert_int_equal(poll(&name, 1, 0), 1);
}

static void a_new_host_name_wakes_poll(void **state)
{
	assert_in_child(poll_the_host_name);
}

int main(int argc, char **argv)
{
	arguments = argv;
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(self_is_the_reader),
		cmocka_unit_test(threads_have_directories),
		cmocka_unit_test(oom_score_follows_its_adjustment),
		cmocka_unit_test(generated_text_has_no_end_to_seek_to),
		cmocka_unit_test(a_directory_follows_its_process_to_the_end),
		TEST_IN_TMP(descriptors_show_and_reopen),
		cmocka_unit_test(long_maps_read_in_pieces_name_each_mapping_once),
		TEST_IN_TMP(maps_names_files_and_the_stack),
		TEST_IN_TMP(a_part_that_was_writable_stays_apart),
		cmocka_unit_test(sizes_grow_with_touched_memory),
		cmocka_unit_test(mem_and_auxv_show_the_address_space),
		cmocka_unit_test(maps_answers_queries),
		cmocka_unit_test(a_directory_and_a_pidfd_name_the_same_process),
		cmocka_unit_test(mountinfo_tells_of_changes),
		cmocka_unit_test(a_file_opened_before_giving_up_root_still_reads),
		cmocka_unit_test(io_counts_bytes),
		cmocka_unit_test(io_sums_threads_and_reaped_children),
		TEST_ON_(io_counts_what_goes_to_a_disk, overlay),
		cmocka_unit_test(a_login_begins_a_session_that_children_keep),
		cmocka_unit_test(a_fresh_mount_reveals_nothing_to_a_user_namespace),
		cmocka_unit_test(sysfs_is_for_the_owner_of_the_network),
		cmocka_unit_test(mount_options_hide_the_processes_of_others),
		cmocka_unit_test(other_users_see_only_the_public_files),
		cmocka_unit_test(the_machine_is_described_alike_everywhere),
		cmocka_unit_test(mapped_files_are_listed_as_links),
		cmocka_unit_test(a_waiting_task_shows_its_syscall),
		cmocka_unit_test(timers_are_listed),
		cmocka_unit_test(a_new_host_name_wakes_poll),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
