// goferfs and the overlay over a real gofer: what they leak, and what survives a failed allocation.
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/host_epoch.h"
#include "base/wait.h"
#include "fs/goferfs/goferfs.h"
#include "fs/overlay/overlay.h"
#include "fs/vfs/file.h"
#include "fs/vfs/path.h"
#include "tests/support/gofer.h"

enum kind { SHARED, CACHED, OVERLAY, EXCLUSIVE };

struct view {
	struct account account;
	struct cred *cred;
	struct mount_ns *ns;
	struct fs_context *fs;
};

#define NAME(path) (&(struct pathname){ &view->account, view->cred, view->fs, .text = (path) })

static long view_open(struct view *view, struct gofer_client *client, enum kind kind)
{
	struct goferfs_spec spec = { &view->account,  client,	      RW,
				     kind != OVERLAY, kind != SHARED, kind == EXCLUSIVE };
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

#define VIEW_OF(name, kind)                                                                \
	CLEANUP(view_close)                                                                \
	struct view name = { .account = { SIZE_MAX / 2 },                                  \
			     .cred = cred_new(&kernel_account, geteuid(), getegid(), 0) }; \
	assert_int_equal(view_open(&(name), ((struct served *)*state)->client, kind), 0)
#define SHARED_VIEW(name) VIEW_OF(name, SHARED)

static void skip_unless_followed(void)
{
	struct statfs host;
	assert_int_equal(statfs("rw", &host), 0);
	if (host.f_type != EXT4_SUPER_MAGIC && host.f_type != TMPFS_MAGIC) {
		print_message("/tmp is neither ext4 nor tmpfs\n");
		skip();
	}
}

// Long enough for the tree's directories to be followed.
static void use_tree(struct view *view)
{
	struct attr attr;
	for (int i = 0; i < 400; i++) {
		host_epoch_end();
		assert_int_equal(expect_text(view, "tree/deep/file", "old"), 0);
		assert_int_equal(path_stat(NAME("tree/deep/missing"), 0, &attr, NULL), -ENOENT);
	}
}

static void a_busy_shared_export_answers_without_the_gofer(void **state)
{
	const struct served *served = *state;
	skip_unless_followed();
	plant_tree();
	SHARED_VIEW(whole);
	struct view *view = &whole;
	use_tree(view);
	assert_int_equal(append(view, "tree/made", "new"), 3);
	assert_int_equal(kill(served->gofer, SIGSTOP), 0);
	assert_int_equal(waitpid(served->gofer, NULL, WUNTRACED), served->gofer);
	waiter_current()->killed = true; // so a request gives -EINTR
	struct attr attr;
	long old = expect_text(view, "tree/deep/file", "old");
	long made = expect_text(view, "tree/made", "new");
	long missing = path_stat(NAME("tree/deep/missing"), 0, &attr, NULL);
	waiter_current()->killed = false;
	assert_int_equal(kill(served->gofer, SIGCONT), 0);
	assert_int_equal(old, 0);
	assert_int_equal(made, 0);
	assert_int_equal(missing, -ENOENT);
}

static void a_busy_cached_export_outlasts_an_epoch_without_the_gofer(void **state)
{
	skip_unless_followed();
	plant_tree();
	VIEW_OF(view, OVERLAY);
	use_tree(&view);
	long before = gofer_request_count();
	use_tree(&view);
	assert_int_equal(gofer_request_count(), before);
}

static void a_new_name_shows_in_a_directory_that_had_no_misses(void **state)
{
	plant_tree();
	SHARED_VIEW(whole);
	struct view *view = &whole;
	for (int i = 0; i < 400; i++)
		assert_int_equal(expect_text(view, "tree/deep/file", "old"), 0);
	struct attr attr;
	for (int misses = 1; misses < 12; misses++) {
		for (int i = 0; i < misses; i++)
			assert_int_equal(path_stat(NAME("tree/deep/new"), 0, &attr, NULL), -ENOENT);
		put_file("rw/tree/deep/new", "");
		assert_int_equal(path_stat(NAME("tree/deep/new"), 0, &attr, NULL), 0);
		assert_int_equal(unlink("rw/tree/deep/new"), 0);
	}
}

static void a_file_that_the_host_removed_is_soon_let_go(void **state)
{
	skip_unless_followed();
	plant_tree();
	SHARED_VIEW(view);
	use_tree(&view);
	OWNED_FD events = { inotify_init1(0) };
	assert_true(inotify_add_watch(events.raw, "rw/tree/deep/file", IN_DELETE_SELF) > 0);
	assert_int_equal(unlink("rw/tree/deep/file"), 0);
	assert_int_equal(poll(&(struct pollfd){ events.raw, POLLIN }, 1, 120000), 1);
}

enum { HOST_PATH_SIZE = 16 };

// The guest's path begins after "rw/".
static char *random_path(char path[static HOST_PATH_SIZE])
{
	char *end = stpcpy(path, "rw");
	for (long depth = 1 + random() % 3; depth; depth--) {
		*end++ = '/';
		*end++ = (char)('a' + random() % 2);
	}
	*end = 0;
	return path;
}

static void append_on_host(const char *path)
{
	OWNED_FD fd = { open(path, O_WRONLY | O_CREAT | O_APPEND, 0644) };
	IGNORE(write(fd.raw, "x", 1));
}

// Most of these fail, which is as good.
static void change_something(struct view *view)
{
	char path[HOST_PATH_SIZE], other[HOST_PATH_SIZE];
	random_path(path);
	random_path(other);
	mode_t mode = 0700 | (random() & 077);
	switch (random() % 12) {
	case 0:
	case 1:
		mkdir(path, mode);
		break;
	case 2:
		remove(path);
		break;
	case 3:
		renameat2(AT_FDCWD, path, AT_FDCWD, other, random() % 2 ? RENAME_EXCHANGE : 0);
		break;
	case 4:
		chmod(path, mode);
		break;
	case 5:
		IGNORE(chown(path, geteuid(), random() % 4));
		break;
	case 6:
		append_on_host(path);
		break;
	case 7: // a name that no watch covers, so that word must come some other way
		unlink("outside");
		IGNORE(link(path, "outside"));
		host_epoch_end();
		break;
	case 8:
		chmod("outside", mode);
		append_on_host("outside");
		host_epoch_end();
		break;
	case 9:
		IGNORE(append(view, path + strlen("rw/"), "y"));
		break;
	case 10:
		IGNORE(path_unlink(NAME(path + strlen("rw/"))));
		break;
	default:
		IGNORE(path_rename(NAME(path + strlen("rw/")), NAME(other + strlen("rw/")), 0));
	}
}

static void expect_the_hosts_answer(struct view *view, const char *path)
{
	const struct pathname *name = NAME(path + strlen("rw/"));
	struct attr attr;
	struct stat host;
	long result = HOST(stat(path, &host));
	assert_int_equal(path_stat(name, 0, &attr, NULL), result);
	if (result < 0)
		return;
	assert_int_equal(attr.ino, host.st_ino);
	assert_int_equal(attr.mode, host.st_mode);
	assert_true(geteuid() != 0 || attr.gid == host.st_gid);
	assert_int_equal(attr.nlink, host.st_nlink);
	assert_int_equal(attr.size, host.st_size);
	assert_true(timespec_equal(attr.ctime, host.st_ctim));
	OWNED(file) file = NULL; // which leaves a descriptor to answer from
	assert_int_equal(path_open(name, O_RDONLY, 0, &file), 0);
}

static void a_shared_export_is_never_behind_the_host(void **state)
{
	SHARED_VIEW(view);
	srandom(1);
	char path[HOST_PATH_SIZE];
	for (int step = 0; step < 2000; step++) {
		change_something(&view);
		for (int i = 0; i < 8; i++)
			expect_the_hosts_answer(&view, random_path(path));
	}
}

static void a_cached_export_is_right_after_each_epoch(void **state)
{
	VIEW_OF(view, CACHED);
	srandom(2);
	char path[HOST_PATH_SIZE];
	for (int step = 0; step < 2000; step++) {
		change_something(&view);
		host_epoch_end();
		for (int i = 0; i < 8; i++)
			expect_the_hosts_answer(&view, random_path(path));
	}
}

enum { MANY = 3000, NAME_SIZE = 16 };

static const char *numbered(char path[static NAME_SIZE], int number)
{
	(void)snprintf(path, NAME_SIZE, "rw/many/%04d", number % 10000);
	return path + strlen("rw/");
}

static void plant_many(int count)
{
	assert_int_equal(mkdir("rw/many", 0755), 0);
	char path[NAME_SIZE];
	for (int i = 0; i < count; i++)
		put_file(path, numbered(path, i)); // which holds its own name
}

struct numbers {
	struct dir_sink sink;
	int count, room;
	int at[MANY];
};

static bool take_number(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
			off_t next)
{
	struct numbers *numbers = container_of(sink, struct numbers, sink);
	if (numbers->count == numbers->room)
		return false;
	if (*name != '.')
		numbers->at[numbers->count++] = (int)strtol(name, NULL, 10);
	return true;
}

// Every request ends the epoch on a slow enough machine, so the best of a few tries counts.
static void expect_batches(void **state, enum kind kind, bool is_sorted, bool opens)
{
	enum { COUNT = 600, FEW = COUNT / 3, TRIES = 20 };
	long fewest = COUNT;
	char path[NAME_SIZE];
	for (int try = 0; try < TRIES && fewest > FEW; try++) {
		VIEW_OF(whole, kind);
		struct view *view = &whole;
		OWNED(file) dir = NULL;
		struct numbers listed = { .sink.take = take_number, .room = MANY };
		assert_int_equal(path_open(NAME("many"), O_RDONLY, 0, &dir), 0);
		assert_int_equal(file_readdir(dir, &listed.sink), 0);
		assert_int_equal(listed.count, COUNT);
		long before = gofer_request_count();
		for (int i = 0; i < COUNT; i++) {
			const char *name = numbered(path, is_sorted ? i : listed.at[i]);
			struct attr attr;
			assert_int_equal(opens ? expect_text(view, name, name)
					       : path_stat(NAME(name), 0, &attr, NULL),
					 0);
		}
		fewest = MIN(fewest, gofer_request_count() - before);
	}
	assert_in_range(fewest, 0, FEW);
}

static void a_scan_of_a_directory_makes_few_requests(void **state)
{
	skip_unless_followed();
	plant_many(600);
	for (enum kind kind = SHARED; kind <= OVERLAY; kind++)
		for (int how = 0; how < 4; how++)
			expect_batches(state, kind, how & 1, how & 2);
}

static void what_was_fetched_ahead_gives_way_to_the_host(void **state)
{
	enum { COUNT = 400 };
	plant_many(COUNT);
	srandom(3);
	char path[NAME_SIZE], other[NAME_SIZE];
	for (enum kind kind = SHARED; kind <= CACHED; kind++) {
		VIEW_OF(whole, kind);
		struct view *view = &whole;
		for (int i = 0; i < 3 * COUNT; i++) {
			numbered(path, i % COUNT);
			numbered(other, (i + 1 + (int)(random() % 4)) % COUNT);
			long choice = random() % 48;
			if (choice == 0)
				append_on_host(other);
			if (choice == 1)
				chmod(other, 0600 | (random() & 077));
			if (choice == 2)
				rename(path, other);
			if (choice <= 2 && kind == CACHED)
				host_epoch_end();
			expect_the_hosts_answer(view, path);
		}
	}
}

static void a_store_to_a_mapping_shows_in_the_next_epoch(void **state)
{
	for (enum kind kind = SHARED; kind <= OVERLAY; kind++) {
		plant_tree();
		put_file("rw/tree/deep/mapped", "old");
		OWNED_FD fd = { open("rw/tree/deep/mapped", O_RDWR) };
		assert_int_equal(futimens(fd.raw, (struct timespec[]){ { 1 }, { 1 } }), 0);
		char *mapped = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd.raw, 0);
		VIEW_OF(whole, kind);
		struct view *view = &whole;
		use_tree(view);
		struct attr attr;
		assert_int_equal(path_stat(NAME("tree/deep/mapped"), 0, &attr, NULL), 0);
		*mapped = 'n';
		host_epoch_end();
		struct stat host;
		assert_int_equal(munmap(mapped, 1) | fstat(fd.raw, &host), 0);
		assert_int_equal(path_stat(NAME("tree/deep/mapped"), 0, &attr, NULL), 0);
		assert_true(timespec_equal(attr.mtime, host.st_mtim));
	}
}

static void a_long_directory_is_fetched_only_as_far_as_it_is_read(void **state)
{
	plant_many(MANY);
	SHARED_VIEW(whole);
	struct view *view = &whole;
	OWNED(file) dir = NULL;
	assert_int_equal(path_open(NAME("many"), O_RDONLY, 0, &dir), 0);
	long before = gofer_request_count();
	struct numbers listed = { .sink = { 0, take_number, 4096 }, .room = 100 };
	assert_int_equal(file_readdir(dir, &listed.sink), 0);
	assert_int_equal(gofer_request_count() - before, 1);
	// Each name still comes once, though the earlier ones have gone.
	char path[NAME_SIZE];
	for (int i = 0; i < listed.count; i++)
		assert_int_equal(path_unlink(NAME(numbered(path, listed.at[i]))), 0);
	listed.room = MANY;
	assert_int_equal(file_readdir(dir, &listed.sink), 0);
	assert_int_equal(listed.count, MANY);
	bool has_come[MANY] = { false };
	for (int i = 0; i < MANY; i++) {
		assert_false(has_come[listed.at[i]]);
		has_come[listed.at[i]] = true;
	}
}

static void a_create_or_an_unlink_is_one_request(void **state)
{
	enum { COUNT = 200, BESIDES = 4 }; // to follow the directory, and to learn its filesystem
	skip_unless_followed();
	char path[NAME_SIZE];
	for (enum kind kind = SHARED; kind <= CACHED; kind++) {
		VIEW_OF(whole, kind);
		struct view *view = &whole;
		long before = gofer_request_count();
		for (int i = 0; i < 2 * COUNT; i++) {
			const char *name = numbered(path, i % COUNT) + strlen("many/");
			host_epoch_end();
			assert_true((i < COUNT ? append(view, name, "x")
					       : path_unlink(NAME(name))) >= 0);
		}
		assert_in_range(gofer_request_count() - before, 2 * COUNT, 2 * COUNT + BESIDES);
	}
}

static void a_change_is_seen_though_its_report_was_lost(void **state)
{
	enum { MORE_THAN_THE_HOST_QUEUES = 20000 };
	plant_tree();
	SHARED_VIEW(view);
	use_tree(&view);
	for (int i = 0; i < MORE_THAN_THE_HOST_QUEUES; i++)
		assert_int_equal(chmod(i % 2 ? "rw" : "rw/guarded", 0755), 0);
	put_file("rw/tree/deep/missing", "found");
	assert_int_equal(expect_text(&view, "tree/deep/missing", "found"), 0);
}

static void a_directory_that_the_host_closes_stops_a_walk_at_once(void **state)
{
	plant_tree();
	SHARED_VIEW(whole);
	struct view *view = &whole;
	use_tree(view);
	assert_int_equal(chmod("rw/tree/deep", 0600), 0);
	long result = expect_text(view, "tree/deep/file", "old");
	assert_int_equal(chmod("rw/tree/deep", 0700), 0);
	assert_int_equal(result, -EACCES);
}

static void a_removed_directory_has_no_extended_attributes(void **state)
{
	assert_int_equal(mkdir("rw/gone", 0755), 0);
	SHARED_VIEW(whole);
	struct view *view = &whole;
	OWNED_PATH(gone);
	assert_int_equal(path_resolve(NAME("gone"), 0, &gone), 0);
	assert_int_equal(path_rmdir(NAME("gone")), 0);
	assert_int_equal(inode_getxattr(path_inode(&gone), "user.a", NULL, 0), -ENODATA);
	assert_int_equal(inode_setxattr(path_inode(&gone), "user.a", NULL, 0, 0), -ENODATA);
	assert_int_equal(inode_listxattr(path_inode(&gone), NULL, 0), 0);
}

static void a_written_file_is_read_without_the_gofer_and_mapped_read_only(void **state)
{
	const struct served *served = *state;
	CLEANUP(view_close) struct view whole = { .account.limit = 1 << 20 };
	struct view *view = &whole;
	view->cred = cred_new(&view->account, 0, 0, CAP_ALL);
	assert_int_equal(view_open(view, served->client, EXCLUSIVE), 0);
	assert_int_equal(append(view, "fresh", "text"), 4);
	assert_int_equal(kill(served->gofer, SIGSTOP), 0);
	assert_int_equal(waitpid(served->gofer, NULL, WUNTRACED), served->gofer);
	waiter_current()->killed = true;
	long read = expect_text(view, "fresh", "text");
	waiter_current()->killed = false;
	assert_int_equal(kill(served->gofer, SIGCONT), 0);
	assert_int_equal(read, 0);

	OWNED(file) file = NULL;
	OWNED(host_file) mapped = NULL;
	assert_int_equal(path_open(NAME("fresh"), O_RDONLY, 0, &file), 0);
	assert_int_equal(file_mmap(file, false, &mapped), 0);
	assert_int_equal(fcntl(mapped->fd.raw, F_GETFL) & O_ACCMODE, O_RDONLY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_SERVED(a_shared_export_leaks_nothing_on_any_fault),
		TEST_SERVED(a_cached_export_leaks_nothing_on_any_fault),
		TEST_SERVED(an_overlay_leaks_nothing_on_any_fault),
		TEST_SERVED(a_cached_name_whose_file_has_gone_is_looked_up_again),
		TEST_SERVED(descriptors_are_cached_within_the_hosts_limit),
		TEST_SERVED(a_written_file_is_read_without_the_gofer_and_mapped_read_only),
		TEST_SERVED(a_busy_shared_export_answers_without_the_gofer),
		TEST_SERVED(a_file_that_the_host_removed_is_soon_let_go),
		TEST_SERVED(a_new_name_shows_in_a_directory_that_had_no_misses),
		TEST_SERVED(a_shared_export_is_never_behind_the_host),
		TEST_SERVED(a_cached_export_is_right_after_each_epoch),
		TEST_SERVED(a_busy_cached_export_outlasts_an_epoch_without_the_gofer),
		TEST_SERVED(a_scan_of_a_directory_makes_few_requests),
		TEST_SERVED(what_was_fetched_ahead_gives_way_to_the_host),
		TEST_SERVED(a_store_to_a_mapping_shows_in_the_next_epoch),
		TEST_SERVED(a_long_directory_is_fetched_only_as_far_as_it_is_read),
		TEST_SERVED(a_create_or_an_unlink_is_one_request),
		TEST_SERVED(a_change_is_seen_though_its_report_was_lost),
		TEST_SERVED(a_directory_that_the_host_closes_stops_a_walk_at_once),
		TEST_SERVED(a_removed_directory_has_no_extended_attributes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
