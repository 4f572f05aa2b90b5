// The gofer, as a Sentry that has fallen would use it.
#include <dirent.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/log.h"
#include "base/wait.h"
#include "gofer/confine.h"
#include "tests/support/gofer.h"

static uint8_t buffer[GOFER_DATA_MAX];
static struct gofer_reply reply = { buffer, sizeof buffer, .fd = { -1 } };

#define CALL(...)                                                                             \
	gofer_call(((struct served *)*state)->client, &(struct gofer_request){ __VA_ARGS__ }, \
		   &reply)
#define CREATE(export, name, type)                                                          \
	CALL(GOFER_CREATE, export, .path = (name), .mode = (type) | 0644, .uid = geteuid(), \
	     .gid = getegid())

static struct gofer_step next_step(void)
{
	struct gofer_step step;
	assert_int_equal(gofer_parse_step(&reply.body, &step), 0);
	return step;
}

static void a_walk_gives_every_step_and_opens_the_last(void **state)
{
	assert_int_equal(mkdir("rw/a", 0750), 0);
	put_file("rw/a/b", "hello");
	assert_int_equal(CALL(GOFER_WALK, RW, GOFER_WALK_OPEN, .other = "a/b"), 0);
	assert_true(S_ISDIR(next_step().attrs.mode));
	assert_int_equal(next_step().attrs.mode, S_IFDIR | 0750);
	assert_int_equal(next_step().attrs.size, 5);
	assert_int_equal(reply.body.left, 0);
	assert_string_equal(text_of(reply.fd), "hello");
	assert_int_equal(fcntl(reply.fd.raw, F_GETFL) & O_ACCMODE, O_RDONLY);

	assert_int_equal(CALL(GOFER_WALK, RW, .path = "a", .other = "missing/x"), 0);
	next_step();
	assert_int_equal(next_step().error, -ENOENT);
	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "a/b", .ino = UINT64_MAX), -ESTALE);
}

static struct gofer_handle handle_for(void **state, const char *name)
{
	assert_int_equal(CALL(GOFER_WALK, RW, .other = name), 0);
	next_step();
	return (struct gofer_handle){ next_step().attrs.handle, (uint32_t)strlen(name) };
}

static void a_handle_follows_its_directory_but_not_out_of_the_export(void **state)
{
	assert_int_equal(mkdir("rw/a", 0755) | mkdir("rw/deep", 0755), 0);
	put_file("rw/a/file", "first");
	struct gofer_handle a = handle_for(state, "a");
	assert_int_equal(rename("rw/a", "rw/deep/b (deleted)") | mkdir("rw/a", 0755), 0);
	put_file("rw/a/file", "second");
	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "a/file", .handle = a), 0);
	assert_string_equal(text_of(reply.fd), "first");
	assert_int_equal(CALL(GOFER_OPEN, RO, .path = "a/file", .handle = a), -ENOENT);

	assert_int_equal(rename("rw/deep/b (deleted)", "rw/guarded/a"), 0);
	assert_true(CALL(GOFER_REMOVE, RW, .path = "a/file", .handle = a) < 0);
	assert_int_equal(rename("rw/guarded/a", "outside"), 0);
	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "a/file", .handle = a), -ENOENT);
	assert_int_equal(CALL(GOFER_LIST, RW, .path = "a", .handle = a), -ENOENT);
	assert_int_equal(CALL(GOFER_REMOVE, RW, .path = "a/file", .handle = a), -ENOENT);
	assert_string_equal(text_at("outside/file"), "first");
	assert_string_equal(text_at("rw/a/file"), "second");
	for (a.len = 0; a.len < 9; a.len += 2 + (a.len == 4))
		assert_int_equal(CALL(GOFER_OPEN, RW, .path = "a/file", .handle = a), -EINVAL);
}

static void an_evicted_handle_is_found_by_its_path_and_is_no_other(void **state)
{
	enum { MORE_THAN_ARE_KEPT = 4200 };
	assert_int_equal(mkdir("rw/stays", 0755) | mkdir("rw/moves", 0755), 0);
	struct gofer_handle stays = handle_for(state, "stays"), moves = handle_for(state, "moves");
	char path[64];
	for (int i = 0; i < MORE_THAN_ARE_KEPT; i++) {
		(void)snprintf(path, sizeof path, "%d", i);
		assert_int_equal(CREATE(RW, path, S_IFDIR), 0);
	}
	(void)snprintf(path, sizeof path, "/proc/%d/fd/%d", ((struct served *)*state)->gofer,
		       MORE_THAN_ARE_KEPT);
	assert_int_equal(HOST(readlink(path, (char *)buffer, 1)), -ENOENT);
	assert_int_equal(rename("rw/moves", "rw/moved") | mkdir("rw/moves", 0755), 0);
	assert_int_equal(CALL(GOFER_LIST, RW, .path = "stays", .handle = stays), 0);
	assert_int_equal(CALL(GOFER_LIST, RW, .path = "moves", .handle = moves), -ENOENT);
}

static void a_directory_that_the_host_removed_is_let_go(void **state)
{
	assert_int_equal(mkdir("rw/a", 0755), 0);
	struct gofer_handle a = handle_for(state, "a");
	OWNED_FD events = { inotify_init1(0) };
	assert_true(inotify_add_watch(events.raw, "rw/a", IN_DELETE_SELF) > 0);
	assert_int_equal(rmdir("rw/a"), 0);
	assert_int_equal(poll(&(struct pollfd){ events.raw, POLLIN }, 1, 120000), 1);
	assert_int_equal(mkdir("rw/a", 0755), 0); // which may get its number
	assert_int_equal(CALL(GOFER_LIST, RW, .path = "a", .handle = a), -ENOENT);
}

static void a_new_file_can_come_with_a_reader(void **state)
{
	assert_int_equal(CALL(GOFER_CREATE, RW, GOFER_CREATE_READER, S_IFREG | 0644, geteuid(),
			      getegid(), .path = "new"),
			 0);
	assert_int_equal(write(reply.fd.raw, "both", 4), 4);
	assert_string_equal(text_of(reply.spares.fds[0]), "both");
	assert_int_equal(fcntl(reply.spares.fds[0].raw, F_GETFL) & O_ACCMODE, O_RDONLY);
}

static void a_new_files_reader_is_its_own_while_the_host_swaps_names(void **state)
{
	put_file("rw/other", "");
	pid_t swapper = fork();
	assert_true(swapper >= 0);
	if (!swapper) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			renameat2(AT_FDCWD, "rw/other", AT_FDCWD, "rw/new", RENAME_EXCHANGE);
	}
	int mixed_up = 0;
	for (int i = 0; i < 3000; i++) {
		struct stat writer, reader;
		mixed_up += CALL(GOFER_CREATE, RW, GOFER_CREATE_READER, S_IFREG | 0644, geteuid(),
				 getegid(), .path = "new") < 0 ||
			    fstat(reply.fd.raw, &writer) < 0 ||
			    fstat(reply.spares.fds[0].raw, &reader) < 0 ||
			    writer.st_ino != reader.st_ino;
		unlink("rw/new");
	}
	assert_int_equal(kill(swapper, SIGKILL), 0);
	assert_int_equal(waitpid(swapper, NULL, 0), swapper);
	assert_int_equal(mixed_up, 0);
}

static void a_single_file_can_be_an_export(void **state)
{
	assert_int_equal(CALL(GOFER_OPEN, SINGLE, O_RDWR), 0);
	assert_int_equal(pwrite(reply.fd.raw, "A", 1, 0), 1);
	assert_string_equal(text_at("single"), "Alone");
	assert_int_equal(CALL(GOFER_OPEN, SINGLE, .path = "canary"), -ENOTDIR);
	assert_int_equal(CALL(GOFER_REMOVE, SINGLE), -EINVAL);
}

static void paths_that_climb_are_refused(void **state)
{
	static const char *const paths[] = { "..", "../canary", "/canary", "guarded/../../canary",
					     ".",  "guarded/",	"a//b",	   "guarded/.." };
	put_file("rw/file", "");
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		for (enum gofer_op op = 0; op < GOFER_OP_COUNT; op++)
			assert_int_equal(CALL(op, RW, .path = paths[i], .other = "x"), -EINVAL);
		assert_int_equal(CALL(GOFER_WALK, RW, .other = paths[i]), -EINVAL);
		assert_int_equal(CALL(GOFER_LINK, RW, .path = "file", .other = paths[i]), -EINVAL);
		assert_int_equal(CALL(GOFER_RENAME, RW, .path = "file", .other = paths[i]),
				 -EINVAL);
	}
	assert_int_equal(CALL(GOFER_OPEN, EXPORT_COUNT), -EINVAL);
	assert_int_equal(CALL(GOFER_REMOVE, UINT32_MAX, .path = "file"), -EINVAL);
	assert_int_equal(CALL(GOFER_OP_COUNT), -ENOSYS);
}

static void symlinks_are_shown_and_never_followed(void **state)
{
	// Within the gofer's own root, /.1 is the read-only export and /.2 the single file.
	assert_int_equal(symlink("../canary", "rw/up") | symlink("/.2", "rw/file"), 0);
	assert_int_equal(symlink("/.1", "rw/dir") | symlink("guarded", "rw/near"), 0);
	assert_int_equal(CALL(GOFER_WALK, RW, GOFER_WALK_OPEN, .other = "dir/file"), 0);
	next_step();
	assert_string_equal(next_step().target, "/.1");
	assert_int_equal(reply.body.left, 0);
	assert_int_equal(reply.fd.raw, -1);

	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "up"), -EACCES);
	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "file"), -EACCES);
	assert_int_equal(CALL(GOFER_OPEN, RW, .path = "dir/file"), -ELOOP);
	assert_int_equal(CALL(GOFER_LIST, RW, .path = "dir"), -ENOTDIR);
	assert_int_equal(CREATE(RW, "near/new", S_IFREG), -ENOTDIR);
	assert_int_equal(CREATE(RW, "file", S_IFREG), -EEXIST);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_MODE, 0777, .path = "file"),
			 -EOPNOTSUPP);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_SIZE, .path = "file"), -EINVAL);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_TIMES, .path = "file"), 0);
	assert_int_equal(CALL(GOFER_XATTR_SET, RW, .path = "file", .other = "user.a"), -EPERM);
	assert_int_equal(CALL(GOFER_LINK, RW, .path = "file", .other = "second"), 0);
	struct stat status;
	assert_int_equal(lstat("rw/second", &status), 0);
	assert_true(S_ISLNK(status.st_mode) && status.st_mtime == 0);
	assert_int_equal(stat("single", &status), 0);
	assert_true(status.st_mtime > 0 && status.st_size == 5 && status.st_nlink == 1);
}

static void fifos_devices_and_directories_are_never_opened(void **state)
{
	assert_int_equal(mkfifo("rw/fifo", 0666), 0);
	bool has_device = mknod("rw/null", S_IFCHR | 0666, makedev(1, 3)) == 0;
	OWNED_FD opens = { inotify_init1(IN_NONBLOCK) };
	assert_true(inotify_add_watch(opens.raw, "rw/fifo", IN_OPEN) > 0);
	for (uint32_t access = O_RDONLY; access <= O_RDWR; access++) {
		assert_int_equal(CALL(GOFER_OPEN, RW, access, .path = "fifo"), -EACCES);
		assert_int_equal(CALL(GOFER_OPEN, RW, access, .path = "null"),
				 has_device ? -EACCES : -ENOENT);
		assert_int_equal(CALL(GOFER_OPEN, RW, access), -EISDIR);
	}
	assert_int_equal(CALL(GOFER_OPEN, RW, O_PATH), -EINVAL);
	assert_int_equal(CALL(GOFER_WALK, RW, GOFER_WALK_OPEN, .other = "fifo"), 0);
	assert_int_equal(reply.fd.raw, -1);
	assert_int_equal(CALL(GOFER_SYNC, RW, .path = "fifo"), -ENOTDIR);
	assert_int_equal(CREATE(RW, "directory", S_IFDIR), 0);
	assert_int_equal(reply.fd.raw, -1);
	assert_int_equal(poll(&(struct pollfd){ opens.raw, POLLIN }, 1, 0), 0);

	assert_int_equal(
		CALL(GOFER_CREATE, RW, .path = "new", .mode = S_IFCHR, .number = makedev(1, 3)),
		-EPERM);
	struct stat whiteout;
	assert_true(CREATE(RW, "whiteout", S_IFCHR) == -EPERM ||
		    (lstat("rw/whiteout", &whiteout) == 0 && S_ISREG(whiteout.st_mode)));
	assert_int_equal(CREATE(RW, "new", S_IFBLK), -EPERM);
	assert_int_equal(CALL(GOFER_RENAME, RW, RENAME_WHITEOUT, .path = "fifo", .other = "new"),
			 -EINVAL);
}

static void read_only_holds_through_a_descriptor(void **state)
{
	assert_int_equal(CALL(GOFER_OPEN, RO, O_RDWR, .path = "file"), -EROFS);
	assert_int_equal(CREATE(RO, "new", S_IFREG), -EROFS);
	assert_int_equal(CALL(GOFER_REMOVE, RO, .path = "file"), -EROFS);
	assert_int_equal(CALL(GOFER_OPEN, RO, .path = "file"), 0);
	OWNED_FD file = hostfd_move(&reply.fd);
	assert_int_equal(HOST(fchmod(file.raw, 0777)), -EROFS);
	assert_int_equal(HOST(futimens(file.raw, NULL)), -EROFS);
	// Claiming that it is of the writable export gains nothing.
	assert_int_equal(CALL(GOFER_OPEN, RW, O_RDWR, .fd = &file), -EROFS);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_SIZE, .fd = &file), -EROFS);
	assert_int_equal(CALL(GOFER_LINK, RW, .other = "link", .fd = &file), -EXDEV);
	assert_string_equal(text_at("ro/file"), "read only");
}

static void no_dump_is_the_only_flag_that_changes_and_only_where_writable(void **state)
{
	struct statx before, after;
	assert_int_equal(statx(AT_FDCWD, "single", 0, 0, &before), 0);
	if (!(before.stx_attributes_mask & STATX_ATTR_NODUMP))
		skip();
	assert_int_equal(CALL(GOFER_SETATTR, SINGLE, GOFER_SET_NODUMP, .number = UINT64_MAX), 0);
	assert_int_equal(statx(AT_FDCWD, "single", 0, 0, &after), 0);
	assert_int_equal(after.stx_attributes, before.stx_attributes | STATX_ATTR_NODUMP);

	assert_int_equal(mkfifo("rw/fifo", 0644), 0);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_NODUMP, .path = "fifo"), -EACCES);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_NODUMP, .path = "guarded"), -EROFS);
	assert_int_equal(CALL(GOFER_OPEN, RO, .path = "file"), 0);
	OWNED_FD file = hostfd_move(&reply.fd);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_NODUMP, .fd = &file), -EROFS);
}

static void a_read_only_export_covers_the_writable_one(void **state)
{
	assert_int_equal(CREATE(RW, "guarded/new", S_IFREG), -EROFS);
	assert_int_equal(CALL(GOFER_RENAME, RW, .path = "guarded", .other = "away"), -EBUSY);
	assert_int_equal(CREATE(RW, "new", S_IFREG), 0);
}

static mode_t permissions_of(const char *path)
{
	struct stat status;
	assert_int_equal(stat(path, &status), 0);
	return status.st_mode & ALLPERMS;
}

static void no_file_becomes_set_id(void **state)
{
	assert_int_equal(CREATE(RW, "file", S_IFREG | 06111), 0);
	assert_int_equal(permissions_of("rw/file"), 0755);
	assert_int_equal(CALL(GOFER_SETATTR, RW, GOFER_SET_MODE, 06711, .path = "file"), 0);
	assert_int_equal(permissions_of("rw/file"), 0711);
	assert_int_equal(CREATE(RW, "directory", S_IFDIR | 02111), 0);
	assert_int_equal(permissions_of("rw/directory"), 02755);
}

static void a_privileged_program_loses_its_rights_before_it_can_change(void **state)
{
	assert_int_equal(chmod("single", 06755), 0);
	assert_int_equal(CALL(GOFER_OPEN, SINGLE, O_RDONLY), 0);
	assert_int_equal(permissions_of("single"), 06755);
	assert_int_equal(CALL(GOFER_OPEN, SINGLE, O_RDWR), 0);
	assert_int_equal(permissions_of("single"), 0755);
	assert_int_equal(chmod("single", 06755), 0);
	assert_int_equal(CALL(GOFER_SETATTR, SINGLE, GOFER_SET_SIZE, .number = 1), 0);
	assert_int_equal(permissions_of("single"), 0755);

	struct vfs_cap_data rights = { VFS_CAP_REVISION_2, { { 1 << CAP_NET_RAW } } };
	if (setxattr("single", "security.capability", &rights, sizeof rights, 0) < 0)
		skip();
	assert_int_equal(CALL(GOFER_OPEN, SINGLE, O_RDWR), 0);
	assert_int_equal(HOST(getxattr("single", "security.capability", NULL, 0)), -ENODATA);
}

static void a_descriptor_from_elsewhere_is_refused(void **state)
{
	OWNED_FD canary = { open("canary", O_RDONLY) };
	OWNED_FD top = { open(".", O_RDONLY) };
	for (enum gofer_op op = 0; op < GOFER_OP_COUNT; op++) {
		if (op == GOFER_NOTIFIER)
			continue;
		assert_true(CALL(op, RW, 1, S_IFREG | 0777, .other = "user.x", .fd = &canary) < 0);
		assert_true(CALL(op, RW, 1, S_IFREG | 0777, .other = "canary", .fd = &top) < 0);
	}
}

static void procfs_is_not_served(void **state)
{
	const char *path = "status";
	assert_int_equal(CALL(GOFER_OPEN, PROC, .path = path), -EACCES);
	assert_int_equal(CALL(GOFER_WALK, PROC, GOFER_WALK_OPEN, .other = path), -EACCES);
	assert_int_equal(CALL(GOFER_LIST, PROC), -EACCES);
}

static void attributes_that_the_host_acts_on_are_not_served(void **state)
{
	static const char *const names[] = { "security.capability", "trusted.x", "system.nfs4_acl",
					     "user.picket.owner", "user.picket.device" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_int_equal(CALL(GOFER_XATTR_SET, SINGLE, .other = names[i]), -EOPNOTSUPP);
	if (setxattr("single", "user.picket.owner", "1 2 3", 5, 0) < 0)
		skip();
	assert_int_equal(CALL(GOFER_XATTR_SET, SINGLE, .other = "user.a", .data = { buffer, 3 }),
			 0);
	assert_int_equal(CALL(GOFER_XATTR_LIST, SINGLE), 0);
	assert_int_equal(reply.body.left, sizeof "user.a");
	assert_string_equal(buffer, "user.a");
}

static void an_access_list_opens_no_set_id_program_to_others(void **state)
{
	static const char name[] = "system.posix_acl_access";
	// The version, then rwx for the owner and r-x for the group and for others.
	static const uint8_t list[] = "\2\0\0\0\1\0\7\0\0\0\0\0\4\0\5\0\0\0\0\0\40\0\5\0\0\0\0";
	static const mode_t modes[] = { 04700, 02644 };
	struct stat status;
	if (setxattr("single", name, list, sizeof list, 0) < 0)
		skip();
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		assert_int_equal(chmod("single", modes[i]), 0);
		assert_int_equal(
			CALL(GOFER_XATTR_SET, SINGLE, .other = name, .data = { list, sizeof list }),
			0);
		assert_int_equal(stat("single", &status), 0);
		assert_int_equal(status.st_mode & ALLPERMS, 0755);
	}
	assert_int_equal(chmod("single", 04750), 0);
	IGNORE(CALL(GOFER_XATTR_REMOVE, SINGLE, .other = name));
	assert_int_equal(stat("single", &status), 0);
	assert_int_equal(status.st_mode & ALLPERMS, 0750);
}

static void flocks_on_directories_are_bounded_and_given_back(void **state)
{
	OWNED_FD ours = { open("ro", O_RDONLY) };
	uint64_t count = 0;
	while (CALL(GOFER_FLOCK, RO, LOCK_SH, .number = count) == 0) {
		assert_int_equal(reply.fd.raw, -1);
		assert_true(++count <= 4096);
	}
	assert_int_equal(HOST(flock(ours.raw, LOCK_EX | LOCK_NB)), -EAGAIN);
	while (count)
		assert_int_equal(CALL(GOFER_FLOCK, RO, LOCK_UN, .number = --count), 0);
	assert_int_equal(flock(ours.raw, LOCK_EX | LOCK_NB), 0);
	assert_int_equal(CALL(GOFER_FLOCK, RO, LOCK_SH), -EAGAIN);
	assert_int_equal(CALL(GOFER_FLOCK, RO, LOCK_SH | LOCK_EX), -EINVAL);
	assert_int_equal(CALL(GOFER_FLOCK, SINGLE, LOCK_SH), -ENOTDIR);
}

static void swapping_a_directory_for_a_symlink_never_leads_out(void **state)
{
	// That is where the gofer has the export "ro".
	assert_int_equal(mkdir("rw/a", 0755) | symlink("/.1", "rw/b"), 0);
	put_file("rw/a/file", "inside");
	pid_t swapper = fork();
	while (swapper == 0)
		if (renameat2(AT_FDCWD, "rw/a", AT_FDCWD, "rw/b", RENAME_EXCHANGE) < 0)
			_exit(1);
	int strays = 0;
	for (int opened = 0, refused = 0; !strays && (opened < 500 || refused < 2);) {
		long result = (opened + refused) % 2
				      ? CALL(GOFER_OPEN, RW, .path = "a/file")
				      : CALL(GOFER_WALK, RW, GOFER_WALK_OPEN, .other = "a/file");
		if (result == 0 && reply.fd.raw >= 0) {
			opened++;
			strays += strcmp(text_of(reply.fd), "inside") != 0;
		} else {
			refused++;
		}
	}
	kill(swapper, SIGKILL);
	waitpid(swapper, NULL, 0);
	assert_int_equal(strays, 0);
}

static void a_long_listing_goes_on_where_it_stopped(void **state)
{
	enum { COUNT = 700 };
	char name[128];
	for (int i = 0; i < COUNT; i++) {
		(void)snprintf(name, sizeof name, "ro/%0100d", i);
		put_file(name, "x");
	}
	int sum = 0, replies = 0;
	struct gofer_entry entry = { 0 };
	for (long more = 1; more; replies++) {
		more = CALL(GOFER_LIST, RO, .number = entry.next);
		assert_in_range(more, 0, 1);
		assert_int_equal(cur_skip(&reply.body, sizeof(uint32_t) + GOFER_ATTRS_SIZE), 0);
		while (reply.body.left) {
			assert_int_equal(gofer_parse_entry(&reply.body, &entry), 0);
			sum += (int)strtol(entry.name, NULL, 10);
		}
	}
	assert_int_equal(sum, COUNT * (COUNT - 1) / 2);
	assert_true(replies > 1);
}

static void one_request_opens_many_files(void **state)
{
	static const char names[] = "file\0missing\0link\0other";
	put_file("ro/other", "second");
	assert_int_equal(symlink("../canary", "ro/link"), 0);
	struct cursor data = cursor_of(names, sizeof names);
	assert_int_equal(CALL(GOFER_WALK_EACH, RO, GOFER_WALK_OPEN, .data = data), 0);
	assert_string_equal(text_of(reply.fd), "read only");
	if (!reply.spares.count) {
		print_message("/tmp is not on a local filesystem\n");
		skip();
	}
	assert_int_equal(reply.spares.count, 1);
	assert_string_equal(text_of(reply.spares.fds[0]), "second");
	assert_int_equal(cur_skip(&reply.body, GOFER_ATTRS_SIZE), 0);
	static const mode_t types[] = { S_IFREG, 0, S_IFLNK, S_IFREG };
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct gofer_step step = { 0 };
		uint8_t has_descriptor = 0;
		assert_int_equal(gofer_parse_step(&reply.body, &step), 0);
		assert_int_equal(cur_u8(&reply.body, &has_descriptor), 0);
		assert_int_equal(step.attrs.mode & S_IFMT, types[i]);
		assert_int_equal(has_descriptor, types[i] == S_IFREG);
	}
	static const char *const climbing[] = { "..", "../canary", "/canary", "link/x", "" };
	for (size_t i = 0; i < ARRAY_SIZE(climbing); i++) {
		data = cursor_of(climbing[i], strlen(climbing[i]) + 1);
		assert_int_equal(CALL(GOFER_WALK_EACH, RO, GOFER_WALK_OPEN, .data = data), -EINVAL);
	}
}

static void a_deep_path_leads_nowhere_once_the_host_has_moved_a_part(void **state)
{
	enum { DEPTH = 100 };
	char path[sizeof "rw" + 2 * (size_t)DEPTH + sizeof "/f"], *end = stpcpy(path, "rw");
	for (int i = 0; i < DEPTH; i++) {
		end = stpcpy(end, "/d");
		assert_int_equal(mkdir(path, 0755), 0);
	}
	stpcpy(end, "/f");
	put_file(path, "deep");
	const char *inside = path + strlen("rw/");
	for (size_t moved = 1; moved <= DEPTH; moved += 9) {
		for (int i = 0; i < DEPTH / 16; i++) // enough for the gofer to know the way
			assert_int_equal(CALL(GOFER_OPEN, RW, .path = inside), 0);
		assert_string_equal(text_of(reply.fd), "deep");
		char part[sizeof path];
		*(char *)mempcpy(part, path, strlen("rw") + 2 * moved) = '\0';
		assert_int_equal(rename(part, "outside"), 0);
		assert_int_equal(CALL(GOFER_OPEN, RW, .path = inside), -ENOENT);
		assert_int_equal(rename("outside", part), 0);
	}
}

static void a_path_may_be_longer_than_the_host_takes_at_once(void **state)
{
	static char path[GOFER_PATH_MAX + 256];
	size_t len = 0;
	for (; len + 200 < GOFER_PATH_MAX; len += 200) {
		memset(path + len, 'd', 199);
		assert_int_equal(CREATE(RW, path, S_IFDIR), 0);
		path[len + 199] = '/';
	}
	memset(path + len, 'd', 199);
	assert_int_equal(CREATE(RW, path, S_IFDIR), -ENAMETOOLONG);
	for (; len; len -= 200) {
		path[len - 1] = 0;
		assert_int_equal(CALL(GOFER_REMOVE, RW, AT_REMOVEDIR, .path = path), 0);
	}
}

static void only_a_memfd_is_reopened(void **state)
{
	OWNED_FD memfd = HOSTFD_NONE;
	OWNED_FD reopened = HOSTFD_NONE;
	assert_int_equal(host_memfd("test", ABI_PAGE, &memfd), 0);
	assert_int_equal(gofer_reopen_read_only(memfd, &reopened), 0);
	assert_ptr_equal(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, reopened.raw, 0), MAP_FAILED);
	assert_int_equal(pwrite(memfd.raw, "same", 4, 0), 4);
	assert_string_equal(text_of(reopened), "same");

	OWNED_FD write_only = { open("canary", O_WRONLY) };
	OWNED_FD both = { open("canary", O_RDWR) };
	assert_int_equal(gofer_reopen_read_only(write_only, &reopened), -EBADF);
	assert_int_equal(gofer_reopen_read_only(both, &reopened), -EBADF);
}

static void a_process_is_measured_through_its_pidfd(void **state)
{
	enum { SIZE = 8 << 20 };
	struct gofer_resident before, after;
	assert_int_equal(gofer_resident_size(getpid(), 0, &before), 0);
	void *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	assert_int_equal(gofer_resident_size(getpid(), 0, &after), 0);
	assert_true(after.anonymous >= before.anonymous + SIZE / 2);
	assert_int_equal(munmap(memory, SIZE), 0);
}

static hostfd receive_channel(hostfd control)
{
	hostfd channel = HOSTFD_NONE;
	long len;
	while ((len = gofer_receive(control, &(struct iovec){ buffer, 1 }, 1, &channel)) == -EAGAIN)
		continue;
	assert_int_equal(len, 1);
	return channel;
}

static int32_t exchange_raw(hostfd channel, const void *message, size_t len)
{
	assert_int_equal(send(channel.raw, message, len, 0), len);
	int32_t result;
	while (recv(channel.raw, &result, sizeof result, 0) < 0)
		assert_int_equal(errno, EAGAIN);
	return result;
}

static void malformed_messages_and_greed_get_errors(void **state)
{
	pid_t gofer;
	hostfd control = start_gofer(&gofer);
	hostfd channels[GOFER_CHANNELS_MAX] = { receive_channel(control) };
	static uint8_t message[GOFER_REQUEST_MAX + 1];
	for (size_t len = 1; len < GOFER_HEADER_SIZE + 2; len++)
		assert_int_equal(exchange_raw(channels[0], message, len), -EINVAL);
	assert_int_equal(exchange_raw(channels[0], message, GOFER_HEADER_SIZE + 2), 0);
	assert_int_equal(exchange_raw(channels[0], message, sizeof message), -EMSGSIZE);
	memset(message + GOFER_HEADER_SIZE, 'a', sizeof message - GOFER_HEADER_SIZE);
	assert_int_equal(exchange_raw(channels[0], message, GOFER_REQUEST_MAX), -ENAMETOOLONG);

	for (int i = 1; i <= GOFER_CHANNELS_MAX; i++) {
		assert_int_equal(send(control.raw, "", 1, 0), 1);
		hostfd channel = receive_channel(control);
		assert_int_equal(channel.raw >= 0, i < GOFER_CHANNELS_MAX);
		if (i < GOFER_CHANNELS_MAX)
			channels[i] = channel;
	}
	for (int i = 0; i < GOFER_CHANNELS_MAX; i++)
		hostfd_close(&channels[i]);
	hostfd_close(&control);
	int status;
	assert_int_equal(waitpid(gofer, &status, 0), gofer);
	assert_int_equal(status, 0);
}

static void a_killed_caller_stops_waiting_for_a_stalled_gofer(void **state)
{
	const struct served *served = *state;
	assert_int_equal(kill(served->gofer, SIGSTOP), 0);
	assert_int_equal(waitpid(served->gofer, NULL, WUNTRACED), served->gofer);
	waiter_current()->killed = true;
	long first = CALL(GOFER_OPEN, RO, .path = "file");
	long second = CALL(GOFER_OPEN, RO, .path = "file"); // this one waits for a channel
	waiter_current()->killed = false;
	assert_int_equal(kill(served->gofer, SIGCONT), 0);
	assert_int_equal(first, -EINTR);
	assert_int_equal(second, -EINTR);
	// The late reply is not taken for the answer to another request.
	assert_int_equal(CALL(GOFER_OPEN, SINGLE), 0);
	assert_string_equal(text_of(reply.fd), "alone");
}

static int64_t owner_in_reply(void)
{
	struct gofer_attrs attrs;
	return gofer_parse_attrs(&reply.body, &attrs) ? -1 : attrs.uid * INT64_C(1000) + attrs.gid;
}

// As an ordinary user who is root in the guest's eyes. Gives an exit status.
static int give_a_file_away(void)
{
	static const struct gofer_export export = { "rw", "/rw", true };
	struct gofer_config config = { &export, 1, .launcher = getpid() };
	hostfd ours;
	if (gofer_socket_pair(&config.socket, &ours) < 0)
		return 1;
	if (fork() == 0)
		gofer_main(&config);
	struct served served = { .client = gofer_client_new(&kernel_account, ours) };
	void *const state[] = { &served };
	if (CALL(GOFER_CREATE, RW, 0, S_IFREG | 0400, 33, 44, .path = "given") < 0 ||
	    owner_in_reply() != 33044)
		return 2;
	if (CALL(GOFER_SETATTR, RW, GOFER_SET_GID, .gid = 55, .path = "given") < 0)
		return 3;
	return CALL(GOFER_OPEN, RW, .path = "given") == 0 && owner_in_reply() == 33055 ? 0 : 4;
}

static void a_rootless_gofer_records_owners(void **state)
{
	uid_t user = geteuid() ? geteuid() : 12345;
	gid_t group = geteuid() ? getegid() : 12345;
	if (setxattr("rw", "user.probe", "", 0, 0) < 0)
		skip();
	assert_int_equal(chmod(".", 0755) | chown("rw", user, group), 0);
	pid_t launcher = fork();
	if (launcher == 0) {
		bool is_user =
			setgid(group) == 0 && setuid(user) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0;
		_exit(is_user ? give_a_file_away() : 1);
	}
	int status;
	assert_int_equal(waitpid(launcher, &status, 0), launcher);
	assert_int_equal(status, 0);
	struct stat on_host;
	assert_int_equal(stat("rw/given", &on_host), 0);
	assert_int_equal(on_host.st_uid, user);
}

// Of an engine's gofer that has only that export, in a namespace where rw/real is a mount.
static int exit_status_with(struct gofer_export export)
{
	struct gofer_config config = { &export, 1, .launcher = getpid(), .serves_engine = true };
	hostfd ours;
	assert_int_equal(gofer_socket_pair(&config.socket, &ours), 0);
	pid_t gofer = fork();
	if (gofer == 0) {
		if (unshare(CLONE_NEWNS) < 0 ||
		    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
		    mount("test", "rw/real", "tmpfs", 0, NULL) < 0)
			_exit(1);
		gofer_main(&config);
	}
	hostfd_close(&config.socket);
	hostfd_close(&ours);
	int status;
	assert_int_equal(waitpid(gofer, &status, 0), gofer);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

// Another container may change the volume after the launcher has looked.
static void a_submount_is_still_a_mount_and_is_found_through_no_symlink(void **state)
{
	if (geteuid() != 0)
		skip();
	assert_int_equal(mkdir("rw/real", 0755) | mkdir("rw/plain", 0755), 0);
	assert_int_equal(symlink("real", "rw/link") | symlink(".", "rw/parent"), 0);
	assert_int_equal(exit_status_with((struct gofer_export){ "rw/real", .is_submount = true }),
			 0);
	const char *const swapped[] = { "rw/link", "rw/parent/real", "rw/plain" };
	for (size_t i = 0; i < ARRAY_SIZE(swapped); i++) {
		struct gofer_export export = { swapped[i], .writable = true };
		assert_int_equal(exit_status_with(export), 0);
		export.is_submount = true;
		assert_int_equal(exit_status_with(export), EXIT_PICKET_FAILED);
	}
}

static void the_gofer_is_confined(void **state)
{
	const struct served *served = *state;
	char path[64], status[4096] = "";
	(void)snprintf(path, sizeof path, "/proc/%d/status", served->gofer);
	OWNED_FD fd = { open(path, O_RDONLY) };
	assert_true(read(fd.raw, status, sizeof status - 1) > 0);
	assert_non_null(strstr(status, "\nSeccomp:\t2\n"));
	assert_non_null(strstr(status, "\nCapPrm:\t000000000000001b\n"));

	(void)snprintf(path, sizeof path, "/proc/%d/root", served->gofer);
	DIR *root = opendir(path);
	assert_non_null(root);
	int names = 0;
	while (readdir(root))
		names++;
	assert_int_equal(names, EXPORT_COUNT + 3); // ".", ".." and "proc"
	closedir(root);
}

// As a gofer that has itself fallen would. Gives the errno.
static int open_when_confined(const char *path, bool rootless)
{
	pid_t fallen = fork();
	if (fallen == 0) {
		if (confine_to_exports(&(struct gofer_config){ 0 }, rootless, NULL) < 0 ||
		    confine_privileges(NULL, false) < 0)
			_exit(-1);
		_exit(openat(AT_FDCWD, path, O_RDONLY) < 0 ? errno : 0);
	}
	int status;
	assert_int_equal(waitpid(fallen, &status, 0), fallen);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void proc_does_not_lead_into_another_gofer(void **state)
{
	static const char *const ways[] = { "root", "cwd", "fd/2", "mem" };
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		char path[64];
		(void)snprintf(path, sizeof path, "/" PROC_OF_STUBS "/%d/%s",
			       ((struct served *)*state)->gofer, ways[i]);
		assert_int_equal(open_when_confined(path, true), EACCES);
		if (geteuid() == 0)
			assert_int_equal(open_when_confined(path, false), ENOENT);
	}
}

// The listener is on a port of the loopback that is not the resolver's.
static void a_containers_gofer_connects_only_to_a_resolvers_port(void **state)
{
	if (geteuid() != 0 ||
	    syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 4) {
		print_message("needs root, and the Landlock of Linux 6.7\n");
		skip();
	}
	struct sockaddr_in place = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } };
	struct sockaddr *name = (struct sockaddr *)&place;
	OWNED_FD listener = { socket(AF_INET, SOCK_STREAM, 0) };
	OWNED_FD client = { socket(AF_INET, SOCK_STREAM, 0) };
	assert_int_equal(bind(listener.raw, name, sizeof place), 0);
	assert_int_equal(listen(listener.raw, 1), 0);
	assert_int_equal(getsockname(listener.raw, name, &(socklen_t){ sizeof place }), 0);
	pid_t fallen = fork();
	if (fallen == 0) {
		if (confine_privileges(net_policy_of_container(), false) < 0)
			_exit(-1);
		_exit(connect(client.raw, name, sizeof place) < 0 ? errno : 0);
	}
	int status;
	assert_int_equal(waitpid(fallen, &status, 0), fallen);
	assert_int_equal(status, W_EXITCODE(EACCES, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_containers_gofer_connects_only_to_a_resolvers_port),
		TEST_SERVED(a_walk_gives_every_step_and_opens_the_last),
		TEST_SERVED(a_handle_follows_its_directory_but_not_out_of_the_export),
		TEST_SERVED(an_evicted_handle_is_found_by_its_path_and_is_no_other),
		TEST_SERVED(a_directory_that_the_host_removed_is_let_go),
		TEST_SERVED(a_new_file_can_come_with_a_reader),
		TEST_SERVED(a_new_files_reader_is_its_own_while_the_host_swaps_names),
		TEST_SERVED(a_single_file_can_be_an_export),
		TEST_SERVED(paths_that_climb_are_refused),
		TEST_SERVED(symlinks_are_shown_and_never_followed),
		TEST_SERVED(fifos_devices_and_directories_are_never_opened),
		TEST_SERVED(read_only_holds_through_a_descriptor),
		TEST_SERVED(no_dump_is_the_only_flag_that_changes_and_only_where_writable),
		TEST_SERVED(a_read_only_export_covers_the_writable_one),
		TEST_SERVED(no_file_becomes_set_id),
		TEST_SERVED(a_privileged_program_loses_its_rights_before_it_can_change),
		TEST_SERVED(a_descriptor_from_elsewhere_is_refused),
		TEST_SERVED(procfs_is_not_served),
		TEST_SERVED(attributes_that_the_host_acts_on_are_not_served),
		TEST_SERVED(an_access_list_opens_no_set_id_program_to_others),
		TEST_SERVED(flocks_on_directories_are_bounded_and_given_back),
		TEST_SERVED(swapping_a_directory_for_a_symlink_never_leads_out),
		TEST_SERVED(a_long_listing_goes_on_where_it_stopped),
		TEST_SERVED(one_request_opens_many_files),
		TEST_SERVED(a_deep_path_leads_nowhere_once_the_host_has_moved_a_part),
		TEST_SERVED(a_path_may_be_longer_than_the_host_takes_at_once),
		TEST_SERVED(only_a_memfd_is_reopened),
		TEST_SERVED(a_process_is_measured_through_its_pidfd),
		TEST_SERVED(malformed_messages_and_greed_get_errors),
		TEST_SERVED(a_killed_caller_stops_waiting_for_a_stalled_gofer),
		TEST_SERVED(a_rootless_gofer_records_owners),
		TEST_SERVED(a_submount_is_still_a_mount_and_is_found_through_no_symlink),
		TEST_SERVED(the_gofer_is_confined),
		TEST_SERVED(proc_does_not_lead_into_another_gofer),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
