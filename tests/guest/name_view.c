// The name view: a stub answers calls on paths by itself, every change shows at once all the same,
// and the pages of a stub hold nothing that its process may not know.
#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/name_view.h"
#include "tests/e2e/own_stub.h"
#include "tests/support/answered.h"
#include "tests/support/in_child.h"

enum { NOBODY = 65534, ATTEMPTS = 100000 };

// Repeats a statement of `count` syscalls until the stub has answered them all.
#define UNTIL_ANSWERED(count, statement)                                           \
	for (int attempt = 1, done = 0; !done; attempt++) {                        \
		assert_in_range(attempt, 1, ATTEMPTS);                             \
		uint64_t before = calls_answered_when_cool();                      \
		statement;                                                         \
		done = !fast_path_is_on() || calls_answered() - before >= (count); \
	}

static struct stat status_of(const char *path)
{
	struct stat status;
	assert_ok(lstat(path, &status));
	return status;
}

static struct stat published_status(const char *path)
{
	struct stat status;
	UNTIL_ANSWERED(1, status = status_of(path));
	return status;
}

static void publish_miss(const char *path)
{
	UNTIL_ANSWERED(1, assert_errno(access(path, F_OK), ENOENT));
}

// In three syscalls.
static const char *contents_of(const char *path)
{
	static char text[64];
	int fd = (int)assert_ok(open(path, O_RDONLY));
	text[assert_ok(read(fd, text, sizeof text - 1))] = '\0';
	assert_ok(close(fd));
	return text;
}

static void publish_contents(const char *path, const char *text)
{
	UNTIL_ANSWERED(3, assert_string_equal(contents_of(path), text));
}

// With the dots, in four syscalls.
static int count_names(const char *path)
{
	_Alignas(struct dirent64) static char records[1 << 16];
	int fd = (int)assert_ok(open(path, O_RDONLY | O_DIRECTORY)), count = 0;
	long size = assert_ok(getdents64(fd, records, sizeof records));
	for (long at = 0; at < size; at += ((struct dirent64 *)(records + at))->d_reclen)
		count++;
	assert_int_equal(getdents64(fd, records, sizeof records), 0);
	assert_ok(close(fd));
	return count;
}

static void publish_listing(const char *path, int count)
{
	UNTIL_ANSWERED(4, assert_int_equal(count_names(path), count));
}

static void make_tree(void)
{
	assert_ok(chmod(".", 0755));
	assert_ok(mkdir("dir", 0755));
	write_file("dir/file", "text");
	assert_ok(chmod("dir/file", 0644));
	assert_ok(symlink("dir/file", "link"));
}

static void become_nobody(void)
{
	assert_ok(setgroups(0, NULL));
	assert_ok(setresgid(NOBODY, NOBODY, NOBODY));
	assert_ok(setresuid(NOBODY, NOBODY, NOBODY));
}

static void the_first_look_after_a_sleep_crosses(void **state)
{
	enum { SLEEPS = 20 };
	uint64_t answered = 0;
	make_tree();
	for (int i = 0; i < SLEEPS; i++) {
		published_status("dir/file");
		assert_ok(usleep(1));
		uint64_t before = calls_answered_when_cool();
		status_of("dir/file");
		answered += fast_path_is_on() && calls_answered() != before;
	}
	assert_in_range(answered, 0, SLEEPS / 2); // an interrupt may cross in its place
}

static void each_call_on_a_path_is_answered(void **state)
{
	make_tree();
	char text[PATH_MAX];
	struct stat status, expected = status_of("dir/file");
	UNTIL_ANSWERED(1, assert_ok(stat("./dir/../link", &status)));
	assert_memory_equal(&status, &expected, sizeof status);
	struct statx first, extended;
	assert_ok(statx(AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW, STATX_ALL, &first));
	UNTIL_ANSWERED(
		1, assert_ok(statx(AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW, STATX_ALL, &extended)));
	assert_memory_equal(&extended, &first, sizeof first);
	UNTIL_ANSWERED(1, assert_ok(access("link", R_OK | W_OK)));
	assert_errno(access("link", X_OK), EACCES);
	UNTIL_ANSWERED(1, assert_int_equal(readlink("link", text, 3), 3));
	assert_memory_equal(text, "dir", 3);
	UNTIL_ANSWERED(1, assert_errno(readlink("dir", text, sizeof text), EINVAL));
	UNTIL_ANSWERED(1, assert_errno(open("dir/none", O_RDWR), ENOENT));
	UNTIL_ANSWERED(1, assert_errno(stat("link/", &status), ENOTDIR));
	UNTIL_ANSWERED(1, assert_string_equal(getcwd(text, sizeof text), *state));
	assert_errno(syscall(SYS_getcwd, text, strlen(*state)), ERANGE);
	assert_errno(syscall(SYS_stat, "link", NULL), EFAULT);
	int dir = (int)assert_ok(open("dir", O_PATH));
	UNTIL_ANSWERED(1, assert_ok(fstatat(dir, "file", &status, 0)));
	assert_ok(close(dir));
	publish_contents("link", "text");
	publish_listing("dir", 3);
}

static void a_scan_is_answered_ahead(void **state)
{
	enum { FILES = 100 };
	char name[16];
	for (int i = 0; i < FILES; i++) {
		(void)snprintf(name, sizeof name, "%d", i);
		write_file(name, name);
	}
	// An epoch may end at any time, and take a round's worth along.
	UNTIL_ANSWERED(3 * FILES / 2, {
		for (int i = 0; i < FILES; i++) {
			(void)snprintf(name, sizeof name, "%d", i);
			assert_ok(utimensat(AT_FDCWD, name, NULL, 0));
		}
		before = calls_answered();
		for (int i = 0; i < FILES; i++) {
			(void)snprintf(name, sizeof name, "%d", i);
			assert_int_equal(status_of(name).st_size, strlen(name));
		}
		for (int i = 0; i < FILES; i++) {
			(void)snprintf(name, sizeof name, "none%d", attempt * FILES + i);
			assert_errno(access(name, F_OK), ENOENT);
		}
	});
}

static void changes_to_names_show_at_once(void **state)
{
	make_tree();
	publish_miss("dir/new");
	publish_listing("dir", 3);
	published_status("dir/file");
	assert_ok(link("dir/file", "dir/new"));
	assert_int_equal(status_of("dir/file").st_nlink, 2);
	assert_int_equal(status_of("dir/new").st_nlink, 2);
	assert_int_equal(count_names("dir"), 4);
	publish_listing("dir", 4);
	assert_ok(unlink("dir/file"));
	assert_errno(access("link", F_OK), ENOENT);
	assert_int_equal(status_of("dir/new").st_nlink, 1);
	assert_int_equal(count_names("dir"), 3);

	published_status("dir/new");
	publish_miss("moved");
	assert_ok(rename("dir", "moved"));
	assert_errno(access("dir/new", F_OK), ENOENT);
	publish_contents("moved/new", "text");
	write_file("other", "more");
	assert_ok(rename("other", "moved/new"));
	assert_string_equal(contents_of("moved/new"), "more");

	struct stat before_mkdir = published_status("moved");
	assert_ok(mkdir("moved/sub", 0755));
	struct stat after = status_of("moved");
	assert_memory_not_equal(&after, &before_mkdir, sizeof after);
}

static void changes_to_contents_show_at_once(void **state)
{
	make_tree();
	publish_contents("link", "text");
	assert_ok(truncate("link", 2));
	assert_int_equal(status_of("dir/file").st_size, 2);
	publish_contents("link", "te");
	int fd = (int)assert_ok(open("link", O_RDWR));
	for (int size = 3; size < 10; size++) {
		assert_ok(pwrite(fd, "x", 1, size - 1));
		assert_int_equal(status_of("dir/file").st_size, size);
		assert_int_equal(strlen(contents_of("link")), size);
	}
	char *mapped = (char *)assert_ok(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0));
	assert_ok(close(fd));
	for (*mapped = 'a'; *mapped < 'z'; ++*mapped)
		assert_int_equal(*contents_of("link"), *mapped);
	assert_ok(munmap(mapped, 1));
	publish_contents("link", "zexxxxxxx");
}

static void changes_to_attributes_show_at_once(void **state)
{
	make_tree();
	published_status("dir/file");
	assert_ok(chmod("link", 0700));
	assert_int_equal(status_of("dir/file").st_mode, S_IFREG | 0700);
	UNTIL_ANSWERED(1, assert_ok(access("link", X_OK)));
	assert_ok(chmod("link", 0600));
	assert_errno(access("link", X_OK), EACCES);
	published_status("dir/file");
	assert_ok(utimensat(AT_FDCWD, "link", (struct timespec[]){ { 1, 0 }, { 2, 0 } }, 0));
	assert_int_equal(status_of("dir/file").st_mtime, 2);
	if (geteuid() != 0)
		return;
	published_status("dir/file");
	assert_ok(chown("link", 1, 2));
	assert_int_equal(status_of("dir/file").st_gid, 2);
}

static void a_read_sets_the_access_time(void **state)
{
	make_tree();
	for (int i = 0; i < 10; i++) {
		assert_ok(
			utimensat(AT_FDCWD, "link", (struct timespec[]){ { 1, 0 }, { 2, 0 } }, 0));
		for (int k = 0; k < i; k++)
			assert_ok(close((int)assert_ok(open("link", O_RDONLY))));
		assert_int_equal(published_status("dir/file").st_atime, 1);
		contents_of("link");
		if (status_of("dir/file").st_atime == 1 && i == 0)
			skip_because("this filesystem keeps no access times");
		assert_true(status_of("dir/file").st_atime > 2);
	}
}

static void a_file_that_a_stub_opened_outlives_its_name(void **state)
{
	make_tree();
	int fd = -1;
	UNTIL_ANSWERED(1, {
		close(fd);
		contents_of("link");
		before = calls_answered();
		fd = (int)assert_ok(open("link", O_RDONLY));
	});
	char text[8] = "";
	assert_int_equal(read(fd, text, 2), 2);
	assert_ok(unlink("dir/file"));
	write_file("dir/file", "other");
	publish_contents("link", "other");
	assert_int_equal(read(fd, text + 2, 5), 2);
	assert_string_equal(text, "text");
	struct stat status;
	assert_ok(fstat(fd, &status));
	assert_int_equal(status.st_nlink, 0);
	assert_ok(close(fd));
}

static void a_listing_that_has_ended_stays_so_until_a_seek(void **state)
{
	make_tree();
	publish_listing("dir", 3);
	char records[1024];
	int fd = (int)assert_ok(open("dir", O_RDONLY | O_DIRECTORY));
	long size = assert_ok(getdents64(fd, records, sizeof records));
	assert_ok(chmod("dir", 0700));
	assert_int_equal(getdents64(fd, records, sizeof records), 0);
	assert_ok(lseek(fd, 0, SEEK_SET));
	assert_int_equal(getdents64(fd, records, sizeof records), size);
	assert_ok(close(fd));
}

static void a_watch_hears_of_every_open(void **state)
{
	make_tree();
	int watcher = (int)assert_ok(inotify_init1(IN_NONBLOCK));
	assert_ok(inotify_add_watch(watcher, "dir", IN_MODIFY));
	publish_contents("link", "text");
	assert_ok(inotify_add_watch(watcher, "dir", IN_OPEN));
	for (int i = 0; i < 10; i++) {
		_Alignas(struct inotify_event) char event[64];
		contents_of("link");
		assert_ok(read(watcher, event, sizeof event));
		assert_int_equal(((struct inotify_event *)event)->mask, IN_OPEN);
	}
	published_status("dir/file");
	assert_ok(close(watcher));
}

static void assert_file_is_unlocked(void)
{
	struct flock lock = { .l_type = F_WRLCK };
	assert_ok(fcntl((int)assert_ok(open("link", O_RDONLY)), F_GETLK, &lock));
	assert_int_equal(lock.l_type, F_UNLCK);
}

static void any_close_gives_up_a_record_lock(void **state)
{
	make_tree();
	publish_contents("link", "text");
	int fd = (int)assert_ok(open("link", O_RDONLY));
	int early = (int)assert_ok(open("link", O_RDONLY));
	for (int i = 0; i < 4; i++) {
		assert_ok(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_RDLCK }));
		assert_ok(close(i ? (int)assert_ok(open("link", O_RDONLY)) : early));
		assert_in_child(assert_file_is_unlocked);
	}
	assert_ok(close(fd));
}

static void *enter_dir(void *unused)
{
	published_status("dir");
	assert_ok(chdir("dir"));
	return NULL;
}

static void a_thread_moves_the_working_directory_of_all(void **state)
{
	make_tree();
	pthread_t thread;
	publish_miss("file");
	assert_int_equal(pthread_create(&thread, NULL, enter_dir, NULL), 0);
	while (pthread_tryjoin_np(thread, NULL))
		(void)access("file", F_OK);
	assert_ok(access("file", F_OK));
	assert_ok(chdir(".."));
	assert_errno(access("file", F_OK), ENOENT);
}

IN_CHILD(a_full_table_comes_before_a_miss)
{
	publish_miss("none");
	int lowest = (int)assert_ok(dup(0));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest + 1, lowest + 1 }));
	publish_miss("none");
	assert_errno(open("none", O_RDONLY), EMFILE);
}

AS_ROOT_IN_CHILD(a_change_to_mounts_shows_at_once)
{
	make_tree();
	if (unshare(CLONE_NEWNS) < 0)
		skip_because("it may not mount");
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	publish_contents("dir/file", "text");
	assert_ok(mount("none", "dir", "tmpfs", 0, "mode=755"));
	publish_miss("dir/file");
	write_file("dir/file", "above");
	publish_contents("dir/file", "above");
	UNTIL_ANSWERED(1, assert_ok(access("dir/file", W_OK)));
	assert_ok(mount(NULL, "dir", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
	assert_errno(access("dir/file", W_OK), EROFS);
	publish_contents("dir/file", "above");
	assert_ok(umount("dir"));
	assert_string_equal(contents_of("dir/file"), "text");
}

AS_ROOT_IN_CHILD(the_way_up_leads_into_a_mount_on_the_root)
{
	make_tree();
	if (unshare(CLONE_NEWNS) < 0)
		skip_because("it may not mount");
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	assert_ok(chroot("."));
	assert_ok(mount("none", "/", "tmpfs", 0, NULL));
	for (int i = 0; i < 100; i++) {
		assert_ok(access("/dir/file", F_OK));
		assert_errno(access("/dir/../dir/file", F_OK), ENOENT);
	}
}

static uint64_t mount_of_root(void)
{
	struct statx status;
	assert_ok(statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &status));
	return status.stx_mnt_id;
}

static void *ask_for_ever(void *unused)
{
	for (;;)
		mount_of_root();
	return NULL;
}

static void *leave_mount_namespace(void *old_mount)
{
	// The copy of the descriptors gives another thread the time to get a new view.
	assert_ok(unshare(CLONE_NEWNS | CLONE_FILES));
	for (int i = 0; i < 4; i++)
		assert_int_not_equal(mount_of_root(), *(uint64_t *)old_mount);
	return NULL;
}

AS_ROOT_IN_CHILD(a_thread_that_leaves_the_mount_namespace_leaves_its_view)
{
	if (unshare(CLONE_NEWNS) < 0)
		skip_because("it may not mount");
	for (int i = 0; i < 900; i++)
		assert_ok(dup(0));
	uint64_t mount = mount_of_root();
	pthread_t asker, leaver;
	assert_int_equal(pthread_create(&asker, NULL, ask_for_ever, NULL), 0);
	for (int i = 0; i < 100; i++) {
		assert_int_equal(pthread_create(&leaver, NULL, leave_mount_namespace, &mount), 0);
		assert_int_equal(pthread_join(leaver, NULL), 0);
		assert_int_equal(mount_of_root(), mount);
	}
}

// Two processes that take turns.
struct turns {
	int to_child[2], to_parent[2];
	pid_t child;
};

static struct turns start_turns(void)
{
	struct turns turns;
	assert_ok(pipe(turns.to_child));
	assert_ok(pipe(turns.to_parent));
	turns.child = fork_child();
	assert_ok(close(turns.child ? turns.to_parent[1] : turns.to_child[1]));
	return turns;
}

static void give_turn(const struct turns *turns)
{
	assert_ok(write(turns->child ? turns->to_child[1] : turns->to_parent[1], "", 1));
}

static void await_turn(const struct turns *turns)
{
	char byte;
	assert_int_equal(read(turns->child ? turns->to_parent[0] : turns->to_child[0], &byte, 1),
			 1);
}

static void shut_out_by_mode(void)
{
	assert_ok(chmod("dir", 0700));
}

static void shut_out_by_acl(void)
{
	const uint32_t acl[] = { 2,   0x00060001, ~0U, 0x00000002, NOBODY, 0x00040004,
				 ~0U, 0x00040010, ~0U, 0x00040020, ~0U };
	if (setxattr("dir/file", "system.posix_acl_access", acl, sizeof acl, 0) < 0)
		assert_ok(chmod("dir/file", 0600));
}

static void shut_out_by_owner(void)
{
	assert_ok(chmod("dir/file", 0604));
	assert_ok(chown("dir/file", 0, NOBODY));
}

static void a_right_that_is_taken_away_is_gone_at_once(void **state)
{
	skip_unless_root();
	make_tree();
	void (*const ways[])(void) = { shut_out_by_mode, shut_out_by_owner, shut_out_by_acl };
	for (size_t i = 0; i < sizeof ways / sizeof ways[0]; i++) {
		assert_ok(chmod("dir", 0755) | chmod("link", 0644) | chown("link", 0, 0));
		struct turns turns = start_turns();
		if (!turns.child) {
			become_nobody();
			publish_contents("link", "text");
			give_turn(&turns);
			await_turn(&turns);
			assert_errno(open("link", O_RDONLY), EACCES);
			assert_errno(access("link", R_OK), EACCES);
			_exit(0);
		}
		await_turn(&turns);
		ways[i]();
		give_turn(&turns);
		assert_exits(turns.child, 0);
	}
}

#define SECRET_NAME "name-that-is-secret"
#define SECRET_TEXT "text-that-is-secret"

// A second mapping of the view, as a rogue stub would keep.
static void *keep_view(void)
{
	void *room = (void *)assert_ok(
		mmap(NULL, VIEW_MAPPED_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	assert_int_equal(as_stub(SYS_mremap, STUB_VIEW, 0, VIEW_MAPPED_SIZE,
				 MREMAP_MAYMOVE | MREMAP_FIXED, (uintptr_t)room),
			 (uintptr_t)room);
	return room;
}

static size_t view_file_size(const struct view_header *view)
{
	return view->size + VIEW_MARGIN;
}

static bool view_holds(const void *view, const char *text)
{
	return memmem(view, view_file_size(view), text, strlen(text));
}

// Every page that the Sentry shares with this stub: its slot, published state, and the view.
static bool stub_holds(const char *text)
{
	return memmem(slot, STUB_IMAGE - (uintptr_t)slot, text, strlen(text)) ||
	       view_holds((void *)STUB_VIEW, text);
}

static void publish_secret(const char *path)
{
	publish_contents(path, SECRET_TEXT);
	assert_true(view_holds((void *)STUB_VIEW, SECRET_NAME));
	assert_true(view_holds((void *)STUB_VIEW, SECRET_TEXT));
}

static void skip_without_view(void)
{
	if (!fast_path_is_on())
		skip_because("there is no name view here");
}

static void a_stub_cannot_write_to_the_view(void **state)
{
	skip_without_view();
	published_status("/");
	assert_int_equal(as_stub(SYS_mprotect, STUB_VIEW, 4096, PROT_READ | PROT_WRITE, 0, 0),
			 -EACCES);
	assert_int_equal(as_stub(SYS_madvise, STUB_VIEW, 4096, MADV_REMOVE, 0, 0), -EACCES);
}

static void a_stub_cannot_fill_the_unused_part_of_the_view(void **state)
{
	skip_without_view();
	published_status("/");
	const char *view = (const char *)STUB_VIEW;
	pid_t child = fork_child();
	if (!child) {
		assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
		_exit(READ_ONCE(view[VIEW_SIZE]));
	}
	assert_true(WIFSIGNALED(wait_status_of(child)));
}

static void enter_jail(void)
{
	assert_ok(chroot("dir") | chdir("/"));
}

static void cover_the_directory(void)
{
	assert_ok(unshare(CLONE_NEWNS));
	assert_ok(mount("none", "private", "tmpfs", 0, NULL));
}

static void enter_user_namespace(void)
{
	assert_ok(unshare(CLONE_NEWUSER));
}

static void give_up_capabilities(void)
{
	assert_ok(syscall(SYS_capset, (uint32_t[]){ 0x20080522, 0 }, (uint32_t[6]){ 0 }));
}

static void give_up_descriptors(void)
{
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }));
}

static void give_up_openat(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code }));
}

static void a_stub_that_keeps_its_view_learns_nothing_after_it_loses_rights(void **state)
{
	skip_without_view();
	skip_unless_root();
	make_tree();
	assert_ok(mkdir("private", 0700) | chown("private", 1, 1));
	void (*const ways[])(void) = { become_nobody,	     enter_jail,
				       cover_the_directory,  enter_user_namespace,
				       give_up_capabilities, give_up_descriptors,
				       give_up_openat };
	for (size_t i = 0; i < sizeof ways / sizeof ways[0]; i++) {
		published_status("dir");
		struct turns turns = start_turns();
		if (!turns.child) {
			const void *kept = keep_view();
			ways[i]();
			give_turn(&turns);
			await_turn(&turns);
			for (int k = 0; k < 3; k++) // so that it gets any view that it can
				assert_ok(access("/", F_OK));
			assert_false(view_holds(kept, SECRET_NAME) ||
				     view_holds(kept, SECRET_TEXT));
			assert_false(stub_holds(SECRET_NAME) || stub_holds(SECRET_TEXT));
			_exit(0);
		}
		await_turn(&turns);
		write_file("private/" SECRET_NAME, SECRET_TEXT);
		publish_secret("private/" SECRET_NAME);
		give_turn(&turns);
		assert_exits(turns.child, 0);
		assert_ok(unlink("private/" SECRET_NAME));
	}
}

static void what_is_revoked_is_wiped(void **state)
{
	skip_without_view();
	make_tree();
	write_file("dir/" SECRET_NAME, SECRET_TEXT);
	publish_secret("dir/" SECRET_NAME);
	assert_ok(chmod("dir", 0));
	assert_false(view_holds((void *)STUB_VIEW, SECRET_NAME));
	assert_false(view_holds((void *)STUB_VIEW, SECRET_TEXT));
	assert_ok(chmod("dir", 0755));
	publish_secret("dir/" SECRET_NAME);
	publish_listing("dir", 4);
	assert_ok(unlink("dir/" SECRET_NAME));
	assert_false(view_holds((void *)STUB_VIEW, SECRET_NAME));
	assert_false(view_holds((void *)STUB_VIEW, SECRET_TEXT));
}

static void use_often(int dir, const char *path)
{
	for (int i = 0; i < 20; i++) {
		char byte;
		int fd = openat(dir, path, O_RDONLY);
		assert_int_equal(read(fd, &byte, 1), fd < 0 ? -1 : 1);
		close(fd);
		faccessat(dir, path, F_OK, 0);
	}
}

static void what_others_could_not_find_stays_out(void **state)
{
	skip_without_view();
	skip_unless_root();
	make_tree();
	assert_ok(mkdir("unlisted", 0711) | mkdir("closed", 0700) | mkdir("closed/open", 0755));
	write_file("unlisted/" SECRET_NAME, SECRET_TEXT);
	write_file("closed/open/" SECRET_NAME, SECRET_TEXT);
	write_file("dir/unreadable", SECRET_TEXT);
	assert_ok(chmod("dir/unreadable", 0600));
	pid_t child = fork_child();
	if (!child) {
		int open_dir = (int)assert_ok(open("closed/open", O_PATH));
		become_nobody(); // and so not dumpable
		publish_listing("dir", 4);
		publish_contents("dir/file", "text");
		use_often(AT_FDCWD, "unlisted/" SECRET_NAME);
		use_often(open_dir, SECRET_NAME);
		use_often(AT_FDCWD, "dir/unreadable");
		use_often(AT_FDCWD, SECRET_NAME);
		assert_ok(fchdir(open_dir));
		use_often(AT_FDCWD, SECRET_NAME);
		assert_false(view_holds((void *)STUB_VIEW, SECRET_NAME));
		assert_false(view_holds((void *)STUB_VIEW, SECRET_TEXT));
		_exit(0);
	}
	assert_exits(child, 0);
}

int main(void)
{
	umask(022);
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(each_call_on_a_path_is_answered),
		TEST_ON_EACH_FS(the_first_look_after_a_sleep_crosses),
		TEST_ON_EACH_FS(a_scan_is_answered_ahead),
		TEST_ON_EACH_FS(changes_to_names_show_at_once),
		TEST_ON_EACH_FS(changes_to_contents_show_at_once),
		TEST_ON_EACH_FS(changes_to_attributes_show_at_once),
		TEST_ON_EACH_FS(a_read_sets_the_access_time),
		TEST_ON_EACH_FS(a_file_that_a_stub_opened_outlives_its_name),
		TEST_ON_EACH_FS(a_listing_that_has_ended_stays_so_until_a_seek),
		TEST_ON_EACH_FS(a_watch_hears_of_every_open),
		TEST_ON_EACH_FS(any_close_gives_up_a_record_lock),
		TEST_IN_TMP(a_thread_moves_the_working_directory_of_all),
		TEST_IN_TMP(a_full_table_comes_before_a_miss),
		TEST_IN_TMP(a_change_to_mounts_shows_at_once),
		TEST_IN_TMP(the_way_up_leads_into_a_mount_on_the_root),
		TEST_IN_TMP(a_thread_that_leaves_the_mount_namespace_leaves_its_view),
		TEST_IN_TMP(a_right_that_is_taken_away_is_gone_at_once),
		TEST_IN_TMP(a_stub_cannot_write_to_the_view),
		TEST_IN_TMP(a_stub_cannot_fill_the_unused_part_of_the_view),
		TEST_IN_TMP(a_stub_that_keeps_its_view_learns_nothing_after_it_loses_rights),
		TEST_IN_TMP(what_is_revoked_is_wiped),
		TEST_IN_TMP(what_others_could_not_find_stays_out),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
