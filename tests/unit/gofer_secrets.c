// What a gofer withholds and hides, asked for as a Sentry that has fallen would.
#include <sys/file.h>

#include "tests/support/gofer.h"

static uint8_t buffer[GOFER_DATA_MAX];
static struct gofer_reply reply = { buffer, sizeof buffer, .fd = { -1 } };

enum { PUBLIC, WITH_HIDDEN };

#define CALL(...)                                                                             \
	gofer_call(((struct served *)*state)->client, &(struct gofer_request){ __VA_ARGS__ }, \
		   &reply)

static int set_up(void **state)
{
	static struct served served;
	static char rw[64], hidden_directory[64], hidden_file[64], absent[64];
	*state = &served;
	strcpy(served.top, "/tmp/picket-test-XXXXXX");
	assert_int_equal(chdir(mkdtemp(served.top)), 0);
	umask(022);
	assert_int_equal(mkdir("ro", 0755) | mkdir("ro/open", 0755) | mkdir("ro/open/shut", 0750) |
				 mkdir("ro/open/shut/below", 0755) | mkdir("rw", 0755) |
				 mkdir("rw/on", 0755) | mkdir("rw/on/keys", 0755),
			 0);
	static const char *const canaries[] = { "canary", "ro/open/key", "ro/open/shut/below/key",
						"rw/on/keys/key", "rw/token" };
	for (size_t i = 0; i < ARRAY_SIZE(canaries); i++)
		put_file(canaries[i], CANARY);
	assert_int_equal(chmod("ro/open/key", 0640), 0);
	put_file("ro/open/plain", "plain");
	snprintf(rw, sizeof rw, "%s/rw", served.top);
	snprintf(hidden_directory, sizeof hidden_directory, "%s/rw/on/keys", served.top);
	snprintf(hidden_file, sizeof hidden_file, "%s/rw/token", served.top);
	snprintf(absent, sizeof absent, "%s/rw/later", served.top);
	assert_int_equal(mkdir("rw/on/.git", 0755), 0);
	put_file("rw/on/.git/config", "kept");
	put_file("rw/.profile", "kept");

	const struct gofer_export exports[] = {
		[PUBLIC] = { "ro", .public_only = true }, [WITH_HIDDEN] = { rw, .writable = true }
	};
	struct gofer_config config = {
		exports, ARRAY_SIZE(exports), .launcher = getpid(),
		.hidden = (char *[]){ hidden_directory, hidden_file, absent, NULL },
		.protection = { true, .homes = (const char *[]){ rw, NULL } }
	};
	hostfd ours;
	assert_int_equal(gofer_socket_pair(&config.socket, &ours), 0);
	served.gofer = fork();
	if (served.gofer == 0)
		gofer_main(&config);
	hostfd_close(&config.socket);
	served.client = gofer_client_new(&kernel_account, ours);
	return 0;
}

static void a_secret_is_reached_by_no_path_or_walk(void **state)
{
	static const char *const secrets[] = { "open/key", "open/shut/below",
					       "open/shut/below/key" };
	for (size_t i = 0; i < ARRAY_SIZE(secrets); i++) {
		// The gofer remembers the last directory that was found to be public.
		assert_int_equal(CALL(GOFER_OPEN, PUBLIC, .path = "open/plain"), 0);
		assert_string_equal(text_of(reply.fd), "plain");
		assert_int_equal(CALL(GOFER_OPEN, PUBLIC, .path = secrets[i]), -ENOENT);
		assert_int_equal(CALL(GOFER_LIST, PUBLIC, .path = secrets[i]), -ENOENT);
		assert_int_equal(CALL(GOFER_XATTR_LIST, PUBLIC, .path = secrets[i]), -ENOENT);
		assert_int_equal(CALL(GOFER_WALK, PUBLIC, GOFER_WALK_OPEN, .other = secrets[i]), 0);
		assert_int_equal(reply.fd.raw, -1);
		struct gofer_step step;
		while (reply.body.left)
			assert_int_equal(gofer_parse_step(&reply.body, &step), 0);
		assert_int_equal(step.error, -ENOENT);
	}
}

// Gives the watch, or 0.
static uint32_t follow(void **state, const char *path)
{
	uint32_t watch = 0;
	assert_int_equal(
		CALL(GOFER_LIST, PUBLIC, GOFER_LIST_FOLLOW | GOFER_LIST_INSTANCE, .path = path), 0);
	assert_int_equal(cur_le32(&reply.body, &watch), 0);
	return watch;
}

static void expect_nothing_of(void **state, uint32_t export, const char *path, const char *name)
{
	long result = CALL(GOFER_WALK_EACH, export, GOFER_WALK_OPEN, .path = path,
			   .data = cursor_of(name, strlen(name) + 1));
	assert_int_equal(reply.fd.raw, -1);
	struct gofer_step step;
	assert_true(result < 0 || (cur_skip(&reply.body, GOFER_ATTRS_SIZE) == 0 &&
				   gofer_parse_step(&reply.body, &step) == 0 && step.error));
}

static void a_batch_gives_no_more_than_a_walk(void **state)
{
	expect_nothing_of(state, PUBLIC, "open", "key");
	expect_nothing_of(state, PUBLIC, "open/shut", "below");
	expect_nothing_of(state, PUBLIC, "open/shut/below", "key");
	put_file("rw/next", CANARY);
	put_file("rw/later", CANARY);
	assert_int_equal(rename("rw/next", "rw/token"), 0);
	expect_nothing_of(state, WITH_HIDDEN, "", "token");
	expect_nothing_of(state, WITH_HIDDEN, "", "later");
	expect_nothing_of(state, WITH_HIDDEN, "on/keys", "key");
}

static void reports_of_changes_name_no_secret(void **state)
{
	if (!follow(state, "open")) {
		print_message("/tmp cannot be followed through inotify\n");
		skip();
	}
	assert_int_equal(reply.fd.raw, -1);
	assert_int_equal(chmod("ro/open/key", 0600), 0);
	assert_int_equal(CALL(GOFER_REPORTS, PUBLIC), 0);
	assert_true(reply.body.left && !memmem(buffer, reply.body.left, "key", 3));
}

static void listings_leave_secrets_out(void **state)
{
	assert_int_equal(CALL(GOFER_LIST, PUBLIC, .path = "open/shut"), 0);
	assert_int_equal(reply.body.left, sizeof(uint32_t) + GOFER_ATTRS_SIZE);
	assert_int_equal(CALL(GOFER_LIST, PUBLIC, .path = "open"), 0);
	assert_non_null(memmem(reply.body.at, reply.body.left, "plain", sizeof "plain"));
	assert_null(memmem(reply.body.at, reply.body.left, "key", sizeof "key"));
}

static void no_watch_tells_of_secrets(void **state)
{
	assert_int_equal(CALL(GOFER_WATCH, PUBLIC, .path = "open/shut"), -EOPNOTSUPP);
	assert_int_equal(follow(state, "open/shut"), 0);
}

static void a_system_directory_cannot_be_locked(void **state)
{
	assert_int_equal(CALL(GOFER_FLOCK, PUBLIC, LOCK_SH, .path = "open"), -EPERM);
}

static void a_hidden_path_is_blank_and_cannot_be_uncovered(void **state)
{
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = "on/keys/key"), -ENOENT);
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = "token"), 0);
	assert_string_equal(text_of(reply.fd), "");
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, O_RDWR, .path = "token"), -EROFS);
	assert_int_equal(CALL(GOFER_LINK, WITH_HIDDEN, .path = "token", .other = "link"), -EXDEV);
	assert_int_equal(CALL(GOFER_REMOVE, WITH_HIDDEN, .path = "token"), -EBUSY);
	static const char *const pinned[] = { "token", "on/keys", "on" };
	for (size_t i = 0; i < ARRAY_SIZE(pinned); i++)
		assert_int_equal(
			CALL(GOFER_RENAME, WITH_HIDDEN, .path = pinned[i], .other = "moved"),
			-EBUSY);
}

static void it_stays_hidden_when_the_host_replaces_it(void **state)
{
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = "token"), 0); // so it has started
	put_file("rw/next", CANARY);
	assert_int_equal(rename("rw/next", "rw/token") | rename("rw/on", "rw/old") |
				 mkdir("rw/on", 0755) | mkdir("rw/on/keys", 0755),
			 0);
	put_file("rw/on/keys/key", CANARY);
	static const char *const hidden[] = { "token", "on/keys/key" };
	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++) {
		const char *path = hidden[i];
		assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = path), -EACCES);
		assert_int_equal(CALL(GOFER_WALK, WITH_HIDDEN, GOFER_WALK_OPEN, .other = path),
				 -EACCES);
		assert_int_equal(CALL(GOFER_SETATTR, WITH_HIDDEN, GOFER_SET_SIZE, .path = path),
				 -EROFS);
		assert_int_equal(CALL(GOFER_LINK, WITH_HIDDEN, .path = path, .other = "link"),
				 -EXDEV);
		assert_true(CALL(GOFER_RENAME, WITH_HIDDEN, .path = path, .other = "moved") < 0);
		assert_true(CALL(GOFER_REMOVE, WITH_HIDDEN, .path = path) < 0);
	}
	assert_int_equal(CALL(GOFER_WALK, WITH_HIDDEN, .path = "on", .other = "keys"), -EACCES);
	assert_int_equal(CALL(GOFER_LIST, WITH_HIDDEN, .path = "on/keys"), -EACCES);
	assert_int_equal(CALL(GOFER_RENAME, WITH_HIDDEN, .path = "on", .other = "moved"), -EBUSY);
	assert_int_equal(
		CALL(GOFER_RENAME, WITH_HIDDEN, RENAME_EXCHANGE, .path = "old/keys", .other = "on"),
		-EBUSY);
	assert_int_equal(CALL(GOFER_LIST, WITH_HIDDEN, .path = "on"), 0);
}

static void one_that_was_absent_stays_so(void **state)
{
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = "token"), 0); // so it has started
	put_file("rw/later", CANARY);
	assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = "later"), -ENOENT);
	assert_int_equal(CALL(GOFER_WALK, WITH_HIDDEN, GOFER_WALK_OPEN, .other = "later"), 0);
	assert_int_equal(reply.fd.raw, -1);
	assert_int_equal(CALL(GOFER_LINK, WITH_HIDDEN, .path = "later", .other = "link"), -EROFS);
	assert_int_equal(CALL(GOFER_LIST, WITH_HIDDEN), 0);
	assert_null(memmem(reply.body.at, reply.body.left, "later", sizeof "later"));
}

static void a_protected_file_changes_by_no_name_or_descriptor(void **state)
{
	static const char *const names[] = { "on/.git/config", ".profile" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, O_RDWR, .path = names[i]), -EROFS);
		assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, .path = names[i]), 0);
		OWNED_FD file = hostfd_move(&reply.fd);
		assert_int_equal(CALL(GOFER_OPEN, WITH_HIDDEN, O_RDWR, .fd = &file), -EROFS);
		assert_int_equal(CALL(GOFER_OPEN, PUBLIC, O_RDWR, .fd = &file), -EROFS);
		assert_int_equal(CALL(GOFER_SETATTR, WITH_HIDDEN, GOFER_SET_SIZE, .fd = &file),
				 -EROFS);
		assert_int_equal(
			CALL(GOFER_LINK, WITH_HIDDEN, .path = "x", .other = "link", .fd = &file),
			-EROFS);
		assert_int_equal(CALL(GOFER_REMOVE, WITH_HIDDEN, .path = names[i]), -EROFS);
		assert_string_equal(text_of(hostfd_move(&file)), "kept");
	}
}

#define TEST_WITH_SECRETS(test) cmocka_unit_test_setup_teardown(test, set_up, served_tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_WITH_SECRETS(a_secret_is_reached_by_no_path_or_walk),
		TEST_WITH_SECRETS(a_batch_gives_no_more_than_a_walk),
		TEST_WITH_SECRETS(reports_of_changes_name_no_secret),
		TEST_WITH_SECRETS(listings_leave_secrets_out),
		TEST_WITH_SECRETS(no_watch_tells_of_secrets),
		TEST_WITH_SECRETS(a_system_directory_cannot_be_locked),
		TEST_WITH_SECRETS(a_hidden_path_is_blank_and_cannot_be_uncovered),
		TEST_WITH_SECRETS(it_stays_hidden_when_the_host_replaces_it),
		TEST_WITH_SECRETS(one_that_was_absent_stays_so),
		TEST_WITH_SECRETS(a_protected_file_changes_by_no_name_or_descriptor),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
