// mount -t overlay, with its layers on each kind of filesystem.
#include <dirent.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "tests/support/isolated.h"

#define LAYERS "lowerdir=top:bottom,upperdir=upper,workdir=work"

static void make_layers(void)
{
	const char *dirs[] = {
		"top", "bottom", "upper", "work", "merged", "top/dir", "bottom/dir"
	};
	for (size_t i = 0; i < sizeof dirs / sizeof *dirs; i++)
		assert_ok(mkdir(dirs[i], 0755));
	write_file("top/dir/both", "top");
	write_file("bottom/dir/both", "bottom");
	write_file("bottom/dir/low", "low");
}

static void mount_overlay(const char *options)
{
	struct statfs below;
	assert_ok(statfs(".", &below));
	if (below.f_type == 0x794c7630 ||
	    (setxattr("work", "user.a", "", 0, 0) && errno == ENOTSUP))
		skip_because("this filesystem cannot be an upper layer");
	assert_ok(mount("overlay", "merged", "overlay", 0, options));
}

static struct stat status_of(const char *path)
{
	struct stat status;
	assert_ok(lstat(path, &status));
	return status;
}

static void assert_whiteout(const char *path)
{
	assert_true(S_ISCHR(status_of(path).st_mode) && status_of(path).st_rdev == 0);
}

static void assert_opaque(const char *path, const char *name)
{
	char value = 0;
	assert_int_equal(getxattr(path, name, &value, 1), 1);
	assert_int_equal(value, 'y');
}

// In order, each after a space. Their numbers and types must be those that lstat gives.
static const char *names_in(const char *path)
{
	static char names[256];
	struct dirent **entries;
	int count = (int)assert_ok(scandir(path, &entries, NULL, alphasort)), len = 0;
	names[0] = '\0';
	for (int i = 2; i < count; i++) {
		char full[512];
		(void)snprintf(full, sizeof full, "%s/%s", path, entries[i]->d_name);
		assert_int_equal(entries[i]->d_type, IFTODT(status_of(full).st_mode));
		len += snprintf(names + len, sizeof names - (size_t)len, " %s", entries[i]->d_name);
	}
	return names;
}

ISOLATED(layers_merge_down_to_whiteouts_and_opaque_directories)
{
	make_layers();
	assert_ok(mkdir("top/shut", 0755) | mkdir("bottom/shut", 0755) |
		  mkdir("bottom/kind", 0755));
	write_file("bottom/shut/hidden", "");
	write_file("bottom/gone", "");
	write_file("top/kind", "file");
	assert_ok(mknod("top/gone", S_IFCHR, 0));
	if (setxattr("top/shut", "user.overlay.opaque", "y", 1, 0) && errno == ENOTSUP)
		skip_because("this filesystem has no user attributes");
	mount_overlay("lowerdir=top:bottom,userxattr");
	assert_string_equal(names_in("merged"), " dir kind shut");
	assert_string_equal(names_in("merged/dir"), " both low");
	assert_string_equal(names_in("merged/shut"), "");
	assert_string_equal(read_file("merged/dir/both"), "top");
	assert_string_equal(read_file("merged/kind"), "file");
	assert_errno(access("merged/gone", F_OK), ENOENT);
	assert_int_equal(listxattr("merged/shut", (char[64]){ 0 }, 64), 0);
	assert_errno(mkdir("merged/new", 0755), EROFS);
	assert_errno(mount(NULL, "merged", NULL, MS_REMOUNT, NULL), EROFS);
	assert_non_null(strstr(read_file("/proc/self/mountinfo"),
			       "- overlay overlay ro,lowerdir=top:bottom"));
}

ISOLATED(a_change_copies_up_the_file_and_nothing_else_changes)
{
	struct timespec times[2] = { { 1000, 0 }, { 2000, 0 } };
	char bytes[8] = "";
	make_layers();
	assert_ok(chmod("bottom/dir/low", 0640) | chmod("top/dir", 0711) |
		  symlink("low", "top/dir/link"));
	(void)setxattr("bottom/dir/low", "user.kept", "yes", 3, 0);
	assert_ok(utimensat(AT_FDCWD, "top/dir", times, 0) |
		  utimensat(AT_FDCWD, "bottom/dir/low", times, 0));
	mount_overlay(LAYERS ",userxattr");
	ino_t ino = status_of("merged/dir/low").st_ino;
	int reader = (int)assert_ok(open("merged/dir/low", O_RDONLY));
	assert_ok(flock(reader, LOCK_EX));
	int writer = (int)assert_ok(open("merged/dir/low", O_RDWR | O_APPEND));
	assert_int_equal(status_of("merged/dir/low").st_mtime, 2000);
	assert_errno(flock(writer, LOCK_EX | LOCK_NB), EWOULDBLOCK);
	assert_int_equal(write(writer, "er", 2), 2);
	assert_int_equal(lseek(writer, 0, SEEK_CUR), 5);
	char *mapped = mmap(NULL, 5, PROT_WRITE, MAP_SHARED, writer, 0);
	*mapped = 'L';
	assert_int_equal(read(reader, bytes, sizeof bytes), 5);
	assert_string_equal(bytes, "Lower");
	assert_string_equal(read_file("upper/dir/low"), "Lower");
	assert_string_equal(read_file("bottom/dir/low"), "low");
	assert_int_equal(status_of("merged/dir/low").st_mode, S_IFREG | 0640);
	assert_int_equal(status_of("upper/dir").st_mode, S_IFDIR | 0711);
	assert_int_equal(status_of("merged/dir").st_mtime, 2000);
	assert_int_equal(getxattr("upper/dir/low", "user.kept", bytes, sizeof bytes), 3);
	assert_int_equal(status_of("merged/dir/low").st_ino, ino);
	assert_ok(lchown("merged/dir/link", 0, 0) | truncate("merged/dir/both", 1));
	assert_string_equal(read_file("upper/dir/link"), "Lower");
	assert_int_equal(status_of("upper/dir/link").st_mode, S_IFLNK | 0777);
	assert_string_equal(read_file("merged/dir/both"), "t");
	assert_ok(link("merged/dir/low", "merged/other"));
	assert_int_equal(status_of("merged/other").st_nlink, 2);
	assert_string_equal(names_in("work/work"), "");
}

ISOLATED(removals_leave_what_an_engine_makes_a_layer_of)
{
	make_layers();
	mount_overlay(LAYERS ",userxattr");
	int removed = (int)assert_ok(open("merged/dir/low", O_RDONLY));
	write_file("merged/dir/both", "changed");
	write_file("merged/dir/new", "");
	assert_errno(rmdir("merged/dir"), ENOTEMPTY);
	assert_ok(unlink("merged/dir/low") | unlink("merged/dir/both") | unlink("merged/dir/new"));
	assert_string_equal(names_in("upper/dir"), " both low");
	assert_whiteout("upper/dir/both");
	assert_whiteout("upper/dir/low");
	assert_int_equal(read(removed, (char[8]){ 0 }, 8), 3);
	assert_errno(mknod("merged/dir/mine", S_IFCHR, 0), EPERM);
	write_file("merged/dir/low", "again");
	assert_ok(unlink("merged/dir/low") | rmdir("merged/dir"));
	assert_whiteout("upper/dir");
	assert_ok(mkdir("merged/dir", 0700));
	assert_opaque("upper/dir", "user.overlay.opaque");
	assert_ok(close(removed) | umount("merged"));
	mount_overlay(LAYERS ",userxattr");
	assert_string_equal(names_in("merged/dir"), "");
}

ISOLATED(only_what_has_nothing_below_is_renamed_as_a_directory)
{
	make_layers();
	assert_ok(mkdir("bottom/old", 0755));
	write_file("bottom/old/file", "");
	mount_overlay(LAYERS ",userxattr");
	assert_errno(rename("merged/dir", "merged/moved"), EXDEV);
	assert_errno(renameat2(AT_FDCWD, "merged/dir/low", AT_FDCWD, "merged/x", RENAME_WHITEOUT),
		     EINVAL);
	assert_ok(rename("merged/dir/low", "merged/dir/both"));
	assert_whiteout("upper/dir/low");
	assert_ok(rename("merged/dir/both", "merged/dir/low"));
	assert_whiteout("upper/dir/both");
	assert_string_equal(read_file("merged/dir/low"), "low");
	assert_ok(mkdir("merged/new", 0755) | mkdir("merged/new/inner", 0755));
	assert_errno(rename("merged/new", "merged/old"), ENOTEMPTY);
	assert_ok(unlink("merged/old/file") | rename("merged/new", "merged/old"));
	assert_string_equal(names_in("merged/old"), " inner");
	assert_ok(rename("merged/old/inner", "merged/dir/both"));
	assert_string_equal(names_in("upper/old"), "");
	assert_ok(rename("merged/old", "merged/last"));
	assert_string_equal(names_in("merged"), " dir last");
}

ISOLATED(a_scan_that_removes_what_it_reads_misses_nothing)
{
	enum { COUNT = 300 };
	char name[64], records[512];
	make_layers();
	for (int i = 0; i < COUNT; i++) {
		(void)snprintf(name, sizeof name, "%s/dir/%d", i % 2 ? "top" : "bottom", i);
		write_file(name, "");
	}
	mount_overlay(LAYERS ",userxattr");
	for (int i = 0; i < 20; i++) { // so that a stub can list it
		int dir = (int)assert_ok(open("merged/dir", O_RDONLY));
		assert_ok(getdents64(dir, records, sizeof records) | close(dir));
	}
	int dir = (int)assert_ok(open("merged/dir", O_RDONLY));
	for (ssize_t len; (len = assert_ok(getdents64(dir, records, sizeof records)));) {
		for (struct dirent64 *at = (void *)records; (char *)at < records + len;
		     at = (void *)((char *)at + at->d_reclen))
			assert_true(*at->d_name == '.' || unlinkat(dir, at->d_name, 0) == 0);
	}
	assert_ok(rmdir("merged/dir"));
}

// Linux promises nothing here, but people count on it.
ISOLATED(a_write_in_place_shows_on_both_sides)
{
	make_layers();
	mount_overlay(LAYERS ",userxattr");
	write_file("merged/new", "first");
	for (int i = 0; i < 50; i++) {
		assert_string_equal(read_file("merged/dir/low"), "low");
		assert_string_equal(read_file("upper/new"), "first");
		assert_int_equal(status_of("merged/dir/low").st_size, 3);
	}
	write_file("bottom/dir/low", "longer");
	write_file("merged/new", "second");
	assert_int_equal(status_of("merged/dir/low").st_size, 6);
	assert_string_equal(read_file("merged/dir/low"), "longer");
	assert_string_equal(read_file("upper/new"), "second");
}

ISOLATED(layers_that_cannot_work_are_refused)
{
	static const struct {
		const char *options;
		int error;
	} cases[] = {
		{ "lowerdir=top", EINVAL },
		{ "lowerdir=top:missing", ENOENT },
		{ "lowerdir=top:bottom/dir/low", EINVAL },
		{ "lowerdir=top:/proc", EINVAL },
		{ "lowerdir=top:top/dir", ELOOP },
		{ "lowerdir=top:bottom,colour=red", EINVAL },
		{ "lowerdir=top:bottom,index=maybe", EINVAL },
		{ "lowerdir=top,upperdir=upper", EINVAL },
		{ "lowerdir=top,upperdir=bottom,workdir=bottom/dir", EINVAL },
		{ "lowerdir=top,upperdir=upper,workdir=other", EINVAL },
		{ "lowerdir=top/dir,upperdir=top,workdir=work", ELOOP },
	};
	make_layers();
	mount_tmpfs("other", 0, NULL);
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		errno = 0;
		if (mount("", "merged", "overlay", 0, cases[i].options) == 0 ||
		    (errno != cases[i].error && errno != ENOTDIR))
			fail_msg("%s gave %s", cases[i].options, strerror(errno));
	}
	mount_overlay("lowerdir=top:bottom");
	assert_errno(
		mount("", "other", "overlay", 0, "lowerdir=top,upperdir=merged/dir,workdir=merged"),
		EINVAL);
	assert_ok(mount("", "other", "overlay", 0, "lowerdir=merged:upper"));
	assert_string_equal(read_file("other/dir/low"), "low");
	assert_errno(mount("", "work", "overlay", 0, "lowerdir=other:upper"), EINVAL);
}

ISOLATED(layers_are_added_one_by_one)
{
	skip_on_linux_before("6.8", "lack lowerdir+");
	make_layers();
	assert_ok(rename("top", "odd,:\\"));
	int context = (int)assert_ok(fsopen("overlay", 0));
	assert_ok(fsconfig(context, FSCONFIG_SET_STRING, "lowerdir+", "bottom", 0));
	assert_errno(fsconfig(context, FSCONFIG_SET_STRING, "lowerdir+", "missing", 0), ENOENT);
	assert_ok(fsconfig(context, FSCONFIG_SET_STRING, "lowerdir+", "odd,:\\", 0));
	assert_ok(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	assert_ok(fchdir((int)assert_ok(fsmount(context, 0, 0))));
	assert_string_equal(read_file("dir/both"), "bottom");
}

static void use_trusted_attributes(void)
{
	if (unshare(CLONE_NEWNS) < 0 ||
	    (setxattr(".", "trusted.a", "", 0, 0) < 0 && errno == EPERM))
		skip_because("trusted attributes need CAP_SYS_ADMIN");
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	make_layers();
	assert_ok(setxattr("top/dir", "trusted.overlay.opaque", "y", 1, 0) |
		  chown("top/dir/both", 7, 8));
	assert_ok(chmod("top/dir/both", 04755));
	mount_overlay(LAYERS ",index=off,metacopy=off,redirect_dir=off,volatile");
	assert_string_equal(names_in("merged/dir"), " both");
	assert_ok(rename("merged/dir/both", "merged/both") | rmdir("merged/dir") |
		  mkdir("merged/dir", 0755));
	assert_int_equal(status_of("upper/both").st_uid, 7);
	assert_int_equal(status_of("upper/both").st_mode, status_of("top/dir/both").st_mode);
	assert_opaque("upper/dir", "trusted.overlay.opaque");
	char names[256];
	ssize_t len = assert_ok(listxattr("upper/dir", names, sizeof names));
	assert_non_null(memmem(names, (size_t)len, "trusted.overlay.opaque",
			       sizeof "trusted.overlay.opaque"));
	assert_null(memmem(names, (size_t)len, "user.", strlen("user.")));
	assert_ok(renameat2(AT_FDCWD, "bottom/dir/low", AT_FDCWD, "bottom/low", RENAME_WHITEOUT));
	assert_whiteout("bottom/dir/low");
	assert_ok(umount("merged"));
}

static void root_keeps_its_marks_in_trusted_attributes(void **state)
{
	assert_in_child(use_trusted_attributes);
}

enum { STRANGER = 1234 };

static void copy_up_in_a_namespace(void)
{
	enter_namespaces();
	mount_overlay(LAYERS ",userxattr");
	(void)chmod("merged/dir/both", 0755); // Linux refuses the whole copy
}

static void a_copy_gets_no_capabilities_of_another_root(void **state)
{
	struct vfs_ns_cap_data given = { VFS_CAP_REVISION_3,
					 { { 1 << CAP_SETUID } },
					 .rootid = STRANGER };
	make_layers();
	if (geteuid() || setxattr("top/dir/both", "security.capability", &given, sizeof given, 0))
		skip_because("file capabilities cannot be set here");
	assert_in_child(copy_up_in_a_namespace);
	assert_int_equal(getxattr("upper/dir/both", "security.capability", NULL, 0), -1);
}

static void use_a_directory_that_is_given_away(void)
{
	// A version, and entries for the owner, the group and others.
	const uint16_t open_to_all[] = { 2, 0, 1, 7, ~0, ~0, 4, 7, ~0, ~0, 32, 7, ~0, ~0 };
	int mounted[2];
	assert_ok(pipe(mounted));
	pid_t giver = fork_child();
	if (giver == 0) {
		close(mounted[1]);
		_exit(read(mounted[0], &(char){ 0 }, 1) != 1 ||
		      chown("upper/own", STRANGER, STRANGER));
	}
	enter_namespaces();
	mount_overlay(LAYERS ",userxattr");
	int own = (int)assert_ok(open("merged/own", O_RDONLY));
	assert_ok(write(mounted[1], "", 1));
	assert_exits(giver, 0);
	assert_errno(fgetxattr(own, "user.a", NULL, 0), EACCES);
	assert_errno(fsetxattr(own, "user.a", "", 0, 0), EACCES);
	assert_errno(fsetxattr(own, "system.posix_acl_default", open_to_all, sizeof open_to_all, 0),
		     EPERM);
}

static void a_former_owner_has_no_right_to_attributes(void **state)
{
	make_layers();
	assert_ok(mkdir("upper/own", 0700));
	if (geteuid() || chown("upper/own", STRANGER, STRANGER) || chown("upper/own", 0, getegid()))
		skip_because("files cannot be given away");
	assert_in_child(use_a_directory_that_is_given_away);
}

// The mounts here are not locked, so such an overlay would show what they cover.
static void finish_a_context_from_a_namespace(void)
{
	enum { CONTEXT = 100 };
	if (unshare(CLONE_NEWUSER) < 0)
		skip_because("user namespaces are not available");
	long opener =
		assert_ok(syscall(SYS_clone, CLONE_FILES | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0));
	if (opener == 0)
		_exit(dup2(fsopen("overlay", 0), CONTEXT) < 0);
	assert_exits((pid_t)opener, 0);
	assert_ok(fsconfig(CONTEXT, FSCONFIG_SET_STRING, "lowerdir", "top:bottom", 0));
	assert_errno(fsconfig(CONTEXT, FSCONFIG_CMD_CREATE, NULL, NULL, 0), EPERM);
}

static void layers_need_the_right_to_mount_where_they_are(void **state)
{
	make_layers();
	assert_in_child(finish_a_context_from_a_namespace);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(layers_merge_down_to_whiteouts_and_opaque_directories),
		TEST_ON_EACH_FS(a_change_copies_up_the_file_and_nothing_else_changes),
		TEST_ON_EACH_FS(removals_leave_what_an_engine_makes_a_layer_of),
		TEST_ON_EACH_FS(only_what_has_nothing_below_is_renamed_as_a_directory),
		TEST_ON_EACH_FS(a_scan_that_removes_what_it_reads_misses_nothing),
		TEST_ON_EACH_FS(a_write_in_place_shows_on_both_sides),
		TEST_IN_TMP(layers_that_cannot_work_are_refused),
		TEST_IN_TMP(layers_are_added_one_by_one),
		TEST_ON_EACH_FS(root_keeps_its_marks_in_trusted_attributes),
		TEST_IN_TMP(a_copy_gets_no_capabilities_of_another_root),
		TEST_IN_TMP(a_former_owner_has_no_right_to_attributes),
		TEST_IN_TMP(layers_need_the_right_to_mount_where_they_are),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
