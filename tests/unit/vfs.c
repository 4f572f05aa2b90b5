// The VFS over a tmpfs, with no task: its bounds, and that it gives back all that it takes.
#include <pthread.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/path.h"
#include "tests/support/cmocka.h"

static struct account account = { .limit = 1UL << 30 };
static struct cred *cred;
static struct mount_ns *ns;
static struct fs_context *fs;

#define NAME(path) (&(struct pathname){ &account, cred, fs, .text = (path) })

static int mount_root_tmpfs(void **state)
{
	cred = cred_new(&account, 0, 0, CAP_ALL);
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	assert_int_equal(tmpfs_make(&(struct mount_request){ &account, cred, "" }, &root), 0);
	assert_int_equal(mount_new(root, "root", 0, &mount), 0);
	ns = mount_ns_new(&account, mount, user_ns_first());
	struct path top = mount_root(mount);
	fs = fs_context_new(&account, &top);
	return 0;
}

static int unmount_and_check_the_account(void **state)
{
	fs_context_put(fs);
	mount_ns_put(ns);
	cred_put(cred);
	assert_int_equal(account.used, 0);
	return 0;
}

static long make(const char *path, mode_t type)
{
	return path_create(NAME(path), type | 0700, 0, "target", NULL);
}

static long exists(const char *path)
{
	struct attr attr;
	return path_stat(NAME(path), WALK_FOLLOW, &attr, NULL);
}

static void the_cache_stays_bounded_and_loses_nothing(void **state)
{
	char name[32];
	for (int i = 0; i < 100000; i++) {
		(void)snprintf(name, sizeof name, "file%d", i);
		assert_int_equal(make(name, S_IFREG), 0);
	}
	size_t used = account.used;
	for (int i = 0; i < 200000; i++) {
		(void)snprintf(name, sizeof name, "file%d", i);
		assert_int_equal(exists(name), i < 100000 ? 0 : -ENOENT);
	}
	assert_true(account.used < used + (size_t)DCACHE_MAX * 2);
}

static void the_cache_leaves_a_small_account_room(void **state)
{
	size_t limit = account.limit;
	account.limit = 4 << 20;
	for (int i = 0; i < 100000; i++) {
		char name[32];
		(void)snprintf(name, sizeof name, "missing%d", i);
		assert_int_equal(exists(name), -ENOENT);
		assert_true(account.used < 3 << 20);
	}
	account.limit = limit;
}

static void a_deep_tree_is_freed_without_recursion(void **state)
{
	for (int i = 0; i < 200000; i++) {
		OWNED_PATH(made);
		assert_int_equal(path_create(NAME("d"), S_IFDIR | 0700, 0, NULL, &made), 0);
		fs_context_set_cwd(fs, &made);
	}
	char text[ABI_PATH_MAX];
	assert_int_equal(fs_context_cwd_text(fs, text), -ENAMETOOLONG);
}

static long do_one_of_everything(void)
{
	static char bytes[10000];
	TRY(make("dir", S_IFDIR));
	TRY(make("dir/link", S_IFLNK));
	OWNED(file) file = NULL;
	TRY(path_open(NAME("dir/link"), O_CREAT | O_RDWR, 0600, &file));
	struct iobuf buf = iobuf_of(bytes, sizeof bytes);
	TRY(file_pwrite(file, &buf, 5000));
	TRY(inode_setxattr(file->inode, "user.name", "value", 5, 0));
	TRY(path_link(&file->path, NAME("second")));
	TRY(path_rename(NAME("second"), NAME("dir/link"), RENAME_EXCHANGE));
	TRY(path_rename(NAME("dir/link"), NAME("second"), 0));
	OWNED_PATH(dir);
	TRY(path_resolve(NAME("dir"), 0, &dir));
	TRY(mount_bind(&(struct mounter){ &account, ns }, &dir, &dir, true, 0));
	OWNED(mount_ns) copy = NULL;
	TRY(mount_ns_copy(&account, ns, user_ns_first(), fs, &copy));
	return path_unlink(NAME("dir/target"));
}

static void nothing_leaks_whichever_allocation_fails(void **state)
{
	for (long nth = 1;; nth++) {
		account.fail_after = nth;
		long result = do_one_of_everything();
		if (atomic_exchange(&account.fail_after, 0) > 0) {
			assert_int_equal(result, 0);
			return;
		}
		assert_true(result == 0 || result == -ENOMEM || result == -ENOSPC);
		unmount_and_check_the_account(state);
		mount_root_tmpfs(state);
	}
}

enum { MODEL_SIZE = 300000 };

static void assert_holds(struct file *file, const char *model, off_t size)
{
	static char seen[MODEL_SIZE];
	struct iobuf buf = iobuf_of(seen, sizeof seen);
	assert_int_equal(file_pread(file, &buf, 0), size);
	assert_int_equal(memcmp(seen, model, (size_t)size), 0);
}

// Makes one random change to both, and gives the new size.
static off_t change_both(struct file *file, char *model, off_t size, unsigned *seed)
{
	off_t start = rand_r(seed) % (MODEL_SIZE / 2);
	off_t len = 1 + rand_r(seed) % (rand_r(seed) % 4 ? 9000 : MODEL_SIZE / 2);
	if (rand_r(seed) % 4 == 0) {
		start = rand_r(seed) % 2 ? 0 : start % ABI_PAGE;
		len %= 300;
		len++;
	} else if (rand_r(seed) % 2)
		start = rand_r(seed) % 2 ? ALIGN_DOWN(start, ABI_PAGE) : MIN(size, MODEL_SIZE / 2L);
	struct iobuf buf = iobuf_of(model + start, (size_t)len);
	switch (rand_r(seed) % 6) {
	case 0:
		assert_int_equal(inode_setattr(file->inode,
					       &(struct attr_change){ ATTR_SIZE, .size = start }),
				 0);
		memset(model + start, 0, (size_t)(MODEL_SIZE - start));
		return start;
	case 1:
		assert_int_equal(file_allocate(file, cred,
					       FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
					       len),
				 0);
		memset(model + start, 0, (size_t)len);
		return size;
	case 2:
		assert_int_equal(file_allocate(file, cred, 0, start, len), 0);
		return MAX(size, start + len);
	default:
		memset(model + start, 1 + rand_r(seed) % 255, (size_t)len);
		assert_int_equal(file_pwrite(file, &buf, start), len);
		return MAX(size, start + len);
	}
}

// The filter ends with the thread.
static void *map_while_the_host_refuses_the_head(void *file)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	struct host_file *mapped;
	long result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSPC), SCMP_SYS(pwritev2), 1,
				       SCMP_A3(SCMP_CMP_LT, MODEL_SIZE / 4))
			      ?: seccomp_load(filter) ?: file_mmap(file, true, &mapped);
	seccomp_release(filter);
	return (void *)result;
}

static void a_move_to_a_memfd_that_fails_half_way_loses_nothing(void **state)
{
	static char model[MODEL_SIZE];
	for (unsigned round = 0, seed = 1; round < 30; round++) {
		OWNED(file) file = NULL;
		assert_int_equal(tmpfs_file_new(&account, cred, "file", 0600, false, &file), 0);
		for (off_t pos = MODEL_SIZE; (pos -= 10000) >= 0;) {
			memset(model + pos, rand_r(&seed), 10000);
			struct iobuf buf = iobuf_of(model + pos, 10000);
			assert_int_equal(file_pwrite(file, &buf, pos), 10000);
		}
		pthread_t thread;
		void *result;
		assert_int_equal(
			pthread_create(&thread, NULL, map_while_the_host_refuses_the_head, file),
			0);
		assert_int_equal(pthread_join(thread, &result), 0);
		assert_int_equal((long)result, -ENOMEM);
		assert_holds(file, model, MODEL_SIZE);
		off_t size = change_both(file, model, MODEL_SIZE, &seed);
		assert_holds(file, model, size);
		OWNED(host_file) mapped = NULL;
		assert_int_equal(file_mmap(file, true, &mapped), 0);
		assert_holds(file, model, size);
	}
}

static void a_sparse_file_matches_a_flat_model(void **state)
{
	static char model[MODEL_SIZE];
	OWNED(file) file = NULL;
	OWNED(host_file) memfd = NULL;
	assert_int_equal(path_open(NAME("file"), O_CREAT | O_RDWR, 0600, &file), 0);
	unsigned seed = 1;
	off_t size = 0;
	for (int i = 0; i < 4000; i++) {
		size = change_both(file, model, size, &seed);
		if (i == 3500)
			assert_int_equal(file_mmap(file, true, &memfd), 0);
		assert_holds(file, model, size);
	}
}

static void files_that_were_once_mapped_give_their_descriptors_back(void **state)
{
	enum { COUNT = 1000, FAR = 100000 };
	static char model[FAR + sizeof(int)];
	struct file *files[COUNT];
	for (int i = 0; i < COUNT; i++) {
		OWNED(host_file) memfd = NULL;
		assert_int_equal(path_open(NAME("/"), O_TMPFILE | O_RDWR, 0600, &files[i]), 0);
		struct iobuf buf = iobuf_of(&i, sizeof i);
		assert_int_equal(file_pwrite(files[i], &buf, FAR), sizeof i);
		assert_int_equal(file_mmap(files[i], true, &memfd), 0);
		assert_true(memfd->fd.raw < COUNT / 2);
		assert_int_equal(pwrite(memfd->fd.raw, &i, sizeof i, 0), sizeof i);
	}
	for (int i = 0; i < COUNT; i++) {
		memcpy(model, &i, sizeof i);
		memcpy(model + FAR, &i, sizeof i);
		assert_holds(files[i], model, sizeof model);
		file_put(files[i]);
	}
}

static void *shuffle_names(void *first_seed)
{
	static const char *const names[] = {
		"a", "b", "a/a", "a/b", "b/a", "a/a/b", "a/b/../../b"
	};
	unsigned seed = (unsigned)(uintptr_t)first_seed;
	for (int i = 0; i < 30000; i++) {
		const char *one = names[(size_t)rand_r(&seed) % ARRAY_SIZE(names)];
		const char *other = names[(size_t)rand_r(&seed) % ARRAY_SIZE(names)];
		IGNORE(make(one, i % 5 ? S_IFDIR : S_IFREG));
		IGNORE(path_rename(NAME(one), NAME(other), i % 3 ? 0 : RENAME_EXCHANGE));
		IGNORE(exists(other));
		IGNORE(i % 2 ? path_rmdir(NAME(other)) : path_unlink(NAME(other)));
		dcache_shrink(i % 7 ? 0 : 4);
	}
	return NULL;
}

// A cycle or a lost reference would show in the account.
static void racing_renames_leave_a_tree(void **state)
{
	pthread_t threads[3];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, shuffle_names, (void *)(i + 1)),
				 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void names_under_another_mount_go_with_the_filesystem(void **state)
{
	OWNED(mount) other = NULL;
	assert_int_equal(mount_new(fs->root.dentry->inode, "other", 0, &other), 0);
	assert_int_equal(dentry_lookup(other->root, &(struct lookup){ .name = "a" }, NULL),
			 -ENOENT);
}

static void names_under_a_forgotten_directory_go_with_the_filesystem(void **state)
{
	OWNED_PATH(directory);
	assert_int_equal(path_create(NAME("d"), S_IFDIR | 0700, 0, NULL, &directory), 0);
	dentry_doubt(directory.dentry);
	assert_int_equal(dentry_lookup(directory.dentry, &(struct lookup){ .name = "a" }, NULL),
			 -ENOENT);
}

// It would hang only if a change came between the two.
static void a_reader_within_a_reader_breaks_the_lock_order(void **state)
{
	if (!CHECK_LOCK_ORDER) {
		print_message("this build does not check the lock order\n");
		skip();
	}
	pid_t child = fork();
	if (!child) {
		close(STDERR_FILENO);
		dcache_read_begin();
		dcache_read_begin();
		_exit(0);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_not_equal(status, 0);
}

#define TEST(test) \
	cmocka_unit_test_setup_teardown(test, mount_root_tmpfs, unmount_and_check_the_account)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_cache_stays_bounded_and_loses_nothing),
		TEST(the_cache_leaves_a_small_account_room),
		TEST(a_deep_tree_is_freed_without_recursion),
		TEST(nothing_leaks_whichever_allocation_fails),
		TEST(a_sparse_file_matches_a_flat_model),
		TEST(a_move_to_a_memfd_that_fails_half_way_loses_nothing),
		TEST(files_that_were_once_mapped_give_their_descriptors_back),
		cmocka_unit_test(a_reader_within_a_reader_breaks_the_lock_order),
		TEST(racing_renames_leave_a_tree),
		TEST(names_under_another_mount_go_with_the_filesystem),
		TEST(names_under_a_forgotten_directory_go_with_the_filesystem),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
