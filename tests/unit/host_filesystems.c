// goferfs and the overlay over a real gofer: what they leak, and what survives a failed allocation.
#include <sys/resource.h>

#include "fs/goferfs/goferfs.h"
#include "fs/overlay/overlay.h"
#include "fs/vfs/file.h"
#include "fs/vfs/path.h"
#include "tests/support/gofer.h"

enum kind { SHARED, CACHED, OVERLAY };

struct view {
	struct account account;
	struct cred *cred;
	struct mount_ns *ns;
	struct fs_context *fs;
};

#define NAME(path) (&(struct pathname){ &view->account, view->cred, view->fs, .text = (path) })

static long view_open(struct view *view, struct gofer_client *client, enum kind kind)
{
	struct goferfs_spec spec = { &view->account, client, RW, kind != OVERLAY, kind != SHARED };
	OWNED(inode) root = NULL;
	TRY(goferfs_make(&spec, &root));
	if (kind == OVERLAY) {
		OWNED(inode) lower = MOVE(root);
		TRY(overlay_make(&(struct mount_request){ &view->account, view->cred, "" }, lower,
				 &root));
	}
	OWNED(mount) mount = NULL;
	TRY(mount_new(root, "test", 0, &mount));
	view->ns = mount_ns_new(&view->account, mount, user_ns_first());
	struct path top = mount_root(mount);
	view->fs = view->ns ? fs_context_new(&view->account, &top) : NULL;
	return view->fs ? 0 : -ENOMEM;
}

static void view_close(struct view *view)
{
	fs_context_putp(&view->fs);
	mount_ns_putp(&view->ns);
	cred_put(view->cred);
	assert_int_equal(view->account.used, 0);
}

static long append(struct view *view, const char *path, const char *text)
{
	OWNED(file) file = NULL;
	TRY(path_open(NAME(path), O_WRONLY | O_CREAT | O_APPEND, 0644, &file));
	struct iobuf buf = iobuf_of(text, strlen(text));
	return file_pwrite(file, &buf, 0);
}

static long expect_text(struct view *view, const char *path, const char *expected)
{
	OWNED(file) file = NULL;
	TRY(path_open(NAME(path), O_RDONLY, 0, &file));
	char text[64] = "";
	struct iobuf buf = iobuf_of(text, sizeof text - 1);
	TRY(file_pread(file, &buf, 0));
	assert_string_equal(text, expected);
	return 0;
}

static long change_everything(struct view *view)
{
	TRY(expect_text(view, "tree/deep/link", "old"));
	TRY(append(view, "tree/deep/file", ", new"));
	TRY(path_create(NAME("tree/made"), S_IFDIR | 0755, 0, NULL, NULL));
	TRY(path_rename(NAME("tree/deep"), NAME("tree/made/deep"), 0));
	OWNED_PATH(file);
	TRY(path_resolve(NAME("tree/made/deep/file"), 0, &file));
	TRY(path_link(&file, NAME("tree/second")));
	TRY(path_unlink(NAME("tree/made/deep/file")));
	TRY(path_setattr(&file, view->cred, &(struct attr_change){ ATTR_MODE, 0600 }));
	TRY(path_unlink(NAME("tree/made/deep/link")));
	TRY(path_rmdir(NAME("tree/made/deep")));
	return expect_text(view, "tree/second", "old, new");
}

static void plant_tree(void)
{
	nftw("rw/tree", remove_one, 16, FTW_DEPTH | FTW_PHYS);
	assert_int_equal(mkdir("rw/tree", 0755) | mkdir("rw/tree/deep", 0755), 0);
	assert_int_equal(symlink("file", "rw/tree/deep/link"), 0);
	put_file("rw/tree/deep/file", "old");
}

static int lowest_free_descriptor(void)
{
	OWNED_FD probe = { dup(STDERR_FILENO) };
	return probe.raw;
}

static void sweep_allocations(const struct served *served, enum kind kind)
{
	int descriptor = lowest_free_descriptor();
	for (long nth = 1;; nth++) {
		plant_tree();
		struct view view = { .account = { SIZE_MAX / 2, .fail_after = nth },
				     .cred = cred_new(&kernel_account, geteuid(), getegid(), 0) };
		long result = view_open(&view, served->client, kind);
		if (result == 0)
			result = change_everything(&view);
		bool met_fault = view.account.fail_after == 0;
		view_close(&view);
		assert_int_equal(lowest_free_descriptor(), descriptor);
		if (!met_fault) {
			assert_int_equal(result, 0);
			return;
		}
		assert_true(result == 0 || result == -ENOMEM || result == -ENOSPC);
	}
}

static void a_shared_export_leaks_nothing_on_any_fault(void **state)
{
	sweep_allocations(*state, SHARED);
	assert_string_equal(text_at("rw/tree/second"), "old, new");
}

static void a_cached_export_leaks_nothing_on_any_fault(void **state)
{
	sweep_allocations(*state, CACHED);
	assert_string_equal(text_at("rw/tree/second"), "old, new");
}

static void an_overlay_leaks_nothing_on_any_fault(void **state)
{
	sweep_allocations(*state, OVERLAY);
	assert_string_equal(text_at("rw/tree/deep/file"), "old");
}

static void descriptors_are_cached_within_the_hosts_limit(void **state)
{
	const struct served *served = *state;
	struct rlimit before;
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 40, before.rlim_max }), 0);
	char path[32];
	for (int i = 0; i < 100; i++) {
		(void)snprintf(path, sizeof path, "rw/%d", i);
		put_file(path, path);
	}
	struct view view = { .account = { SIZE_MAX / 2 },
			     .cred = cred_new(&kernel_account, geteuid(), getegid(), 0) };
	assert_int_equal(view_open(&view, served->client, CACHED), 0);
	for (int i = 0; i < 200; i++) {
		(void)snprintf(path, sizeof path, "rw/%d", i % 100);
		assert_int_equal(expect_text(&view, path + strlen("rw/"), path), 0);
	}
	view_close(&view);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
}

static void a_cached_name_whose_file_has_gone_is_looked_up_again(void **state)
{
	const struct served *served = *state;
	put_file("rw/file", "old");
	put_file("rw/next", "new");
	struct view whole = { .account = { SIZE_MAX / 2 },
			      .cred = cred_new(&kernel_account, geteuid(), getegid(), 0) };
	struct view *view = &whole;
	assert_int_equal(view_open(view, served->client, CACHED), 0);
	struct attr attr;
	assert_int_equal(path_stat(NAME("file"), 0, &attr, NULL), 0);
	assert_int_equal(rename("rw/next", "rw/file"), 0);
	assert_int_equal(expect_text(view, "file", "new"), 0);
	view_close(view);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_SERVED(a_shared_export_leaks_nothing_on_any_fault),
		TEST_SERVED(a_cached_export_leaks_nothing_on_any_fault),
		TEST_SERVED(an_overlay_leaks_nothing_on_any_fault),
		TEST_SERVED(a_cached_name_whose_file_has_gone_is_looked_up_again),
		TEST_SERVED(descriptors_are_cached_within_the_hosts_limit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
