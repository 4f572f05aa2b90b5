// The gofer's requests for a disk, made as a Sentry that has fallen would.
#include "tests/support/gofer.h"

static struct gofer_reply reply = { .fd = { -1 } };

static long ask(void **state, enum gofer_disk_op op, uint64_t number)
{
	struct gofer_request request = { GOFER_DISK, .flags = op, .number = number };
	return gofer_call(((struct served *)*state)->client, &request, &reply);
}

static int set_up(void **state)
{
	static struct served served;
	*state = &served;
	strcpy(served.top, "/tmp/picket-test-XXXXXX");
	assert_int_equal(chdir(mkdtemp(served.top)), 0);
	put_file("canary", CANARY);
	put_file("7", CANARY);
	struct gofer_config config = { .launcher = getpid(), .disk_path = served.top };
	hostfd ours;
	assert_int_equal(gofer_socket_pair(&config.socket, &ours), 0);
	served.gofer = fork();
	if (served.gofer == 0)
		gofer_main(&config);
	hostfd_close(&config.socket);
	served.client = gofer_client_new(&kernel_account, ours);
	return 0;
}

static void a_number_leads_only_to_a_file_that_was_made(void **state)
{
	long made = ask(state, GOFER_DISK_CREATE, 0);
	assert_true(made >= 0);
	assert_int_equal(write(reply.fd.raw, "data", 4), 4);
	for (uint64_t number = 0; number < 100; number++) {
		if (number != (uint64_t)made) {
			assert_int_equal(ask(state, GOFER_DISK_OPEN, number), -EBADF);
			assert_int_equal(ask(state, GOFER_DISK_REMOVE, number), -EBADF);
		}
		assert_int_equal(ask(state, GOFER_DISK_OPEN, (number + 1) << 16), -EBADF);
	}
	assert_int_equal(ask(state, GOFER_DISK_OPEN_READ_ONLY, (uint64_t)made), 0);
	assert_string_equal(text_of(reply.fd), "data");
	assert_int_equal(write(reply.fd.raw, "x", 1), -1);
	assert_int_equal(ask(state, GOFER_DISK_REMOVE, (uint64_t)made), 0);
	assert_int_equal(ask(state, GOFER_DISK_OPEN, (uint64_t)made), -EBADF);
}

static void a_disk_that_is_not_kept_has_no_names(void **state)
{
	assert_int_equal(ask(state, GOFER_DISK_OPEN_KEPT_READ_ONLY, 7), -EINVAL);
	assert_int_equal(ask(state, GOFER_DISK_REMOVE_KEPT, 7), -EINVAL);
	assert_int_equal(ask(state, GOFER_DISK_OPEN_KEPT, 8), -EINVAL);
	assert_int_equal(access("8", F_OK), -1);
}

#define TEST_WITH_DISK(test) cmocka_unit_test_setup_teardown(test, set_up, served_tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_WITH_DISK(a_number_leads_only_to_a_file_that_was_made),
		TEST_WITH_DISK(a_disk_that_is_not_kept_has_no_names),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
