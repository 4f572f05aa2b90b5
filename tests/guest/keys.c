// Keyrings. Each test joins a session keyring of its own, so the user's are left alone.
#include <linux/keyctl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "tests/support/timing.h"

#define SESSION KEY_SPEC_SESSION_KEYRING
#define KEYCTL(command, ...) syscall(SYS_keyctl, KEYCTL_##command, __VA_ARGS__, 0L, 0L, 0L)

static char text[256];

static long new_session(void)
{
	long ring = KEYCTL(JOIN_SESSION_KEYRING, NULL);
	if (ring < 0 && (errno == ENOSYS || errno == EPERM))
		skip_because("the host has no keyrings");
	return assert_ok(ring);
}

static long add(const char *name, const char *payload, long ring)
{
	return syscall(SYS_add_key, payload ? "user" : "keyring", name, payload,
		       payload ? strlen(payload) : 0, ring);
}

static long request(const char *name)
{
	return syscall(SYS_request_key, "user", name, NULL, 0);
}

static const char *payload_of(long key)
{
	text[assert_ok(KEYCTL(READ, key, text, sizeof text - 1))] = '\0';
	return text;
}

TEST_IN_CHILD(a_key_is_added_found_changed_and_revoked)
{
	new_session();
	long inner = assert_ok(add("inner", NULL, SESSION)),
	     key = assert_ok(add("a", "one", inner));
	assert_int_equal(request("a"), key);
	assert_int_equal(add("a", "two", inner), key);
	assert_string_equal(payload_of(key), "two");
	assert_ok(KEYCTL(UPDATE, key, "three", 5L) | KEYCTL(DESCRIBE, key, text, sizeof text));
	char expected[128];
	sprintf(expected, "user;%u;%u;3f010000;a", getuid(), getgid());
	assert_string_equal(text, expected);
	assert_ok(KEYCTL(SET_TIMEOUT, key, 1000L));
	sprintf(expected, "%08lx I--Q---     1  16m 3f010000 %5u %5u user      a: 5\n", key,
		getuid(), getgid());
	assert_non_null(strstr(read_file("/proc/keys"), expected));
	assert_ok(KEYCTL(REVOKE, key));
	assert_errno(KEYCTL(READ, key, text, 8L), EKEYREVOKED);
	assert_errno(request("a"), EKEYREVOKED);
	assert_errno(request("b"), ENOKEY);
	assert_errno(add("a", "", inner), EINVAL);
	assert_errno(syscall(SYS_add_key, "unheard", "a", "x", 1, inner), ENODEV);
	long secret = assert_ok(syscall(SYS_add_key, "logon", "a:b", "x", 1, inner));
	assert_errno(KEYCTL(READ, secret, text, 8L), EOPNOTSUPP);
}

TEST_IN_CHILD(keyrings_link_and_move_keys_but_make_no_loop)
{
	long top = new_session(), first = add("first", NULL, top),
	     second = add("second", NULL, first);
	long key = assert_ok(add("a", "x", first));
	assert_errno(KEYCTL(LINK, top, second), EDEADLK);
	assert_errno(KEYCTL(LINK, second, key), ENOTDIR);
	assert_ok(KEYCTL(MOVE, key, first, second, 0L));
	assert_errno(KEYCTL(UNLINK, key, first), ENOENT);
	assert_int_equal(KEYCTL(SEARCH, top, "user", "a", top), key);
	int32_t listed[4];
	assert_int_equal(KEYCTL(READ, top, listed, sizeof listed), 8);
	assert_int_equal((long)listed[0] + listed[1], first + key);
	assert_ok(KEYCTL(RESTRICT_KEYRING, second, NULL, NULL));
	assert_errno(add("b", "x", second), EPERM);
	assert_ok(KEYCTL(CLEAR, top));
	assert_errno(request("a"), ENOKEY);

	long deep = top; // a key that is too deep to be found is not possessed
	for (int i = 0; i < 8; i++)
		deep = assert_ok(add("level", NULL, deep));
	assert_errno(add("level", NULL, deep), EACCES);
}

TEST_IN_CHILD(rights_follow_possession_and_ownership)
{
	new_session();
	long key = assert_ok(add("a", "x", SESSION)), shared = assert_ok(add("b", "y", SESSION));
	assert_ok(KEYCTL(SETPERM, shared, 0x3f030000L));
	pid_t child = fork_child();
	if (!child) {
		assert_string_equal(payload_of(key), "x");
		new_session();
		assert_errno(KEYCTL(READ, key, text, 8L), EACCES);
		assert_string_equal(payload_of(shared), "y");
		assert_errno(KEYCTL(UPDATE, shared, "z", 1L), EACCES);
		if (setuid(54321) == 0) {
			assert_errno(KEYCTL(DESCRIBE, shared, text, sizeof text), EACCES);
			sprintf(text, "%08lx", shared);
			assert_null(strstr(read_file("/proc/keys"), text));
		}
		_exit(0);
	}
	assert_exits(child, 0);
}

static void *look_from_a_thread(void *unused)
{
	assert_errno(request("of the thread"), ENOKEY);
	assert_ok(request("of the process"));
	return NULL;
}

TEST_IN_CHILD(each_keyring_reaches_as_far_as_its_name_says)
{
	new_session();
	assert_errno(KEYCTL(GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 0L), ENOKEY);
	assert_ok(add("of the thread", "x", KEY_SPEC_THREAD_KEYRING));
	assert_ok(add("of the process", "x", KEY_SPEC_PROCESS_KEYRING));
	pid_t child = fork_child();
	if (!child) {
		assert_errno(request("of the process"), ENOKEY);
		sprintf(text, "named-%d", getpid());
		long named = assert_ok(KEYCTL(JOIN_SESSION_KEYRING, text));
		assert_ok(KEYCTL(SETPERM, named, 0x3f1b0000L) | add("of the child", "x", named));
		assert_int_equal(KEYCTL(JOIN_SESSION_KEYRING, text), 0);
		_exit((int)KEYCTL(SESSION_TO_PARENT, 0L));
	}
	assert_exits(child, 0);
	assert_ok(request("of the child"));
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, look_from_a_thread, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

TEST_IN_CHILD(a_user_has_a_quota)
{
	skip_unless_root();
	static char large[20000];
	assert_ok(setuid(40000 + (uid_t)getpid() % 10000));
	new_session();
	assert_errno(syscall(SYS_add_key, "user", "a", large, sizeof large, SESSION), EDQUOT);
	int count = 0;
	do
		sprintf(text, "%d", count);
	while (add(text, "x", SESSION) > 0 && ++count < 1000);
	assert_true(errno == EDQUOT && count > 190 && count < 200);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_key_is_added_found_changed_and_revoked),
		cmocka_unit_test(keyrings_link_and_move_keys_but_make_no_loop),
		cmocka_unit_test(rights_follow_possession_and_ownership),
		cmocka_unit_test(each_keyring_reaches_as_far_as_its_name_says),
		cmocka_unit_test(a_user_has_a_quota),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
