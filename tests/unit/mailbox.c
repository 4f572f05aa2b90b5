// The mailbox of a gofer channel, with this one thread at both ends.
#include "base/mailbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/abi.h"
#include "gofer/gofer.h"
#include "tests/support/cmocka.h"

static struct channel_end ends[2];
static uint8_t sent[ABI_PAGE], received[ABI_PAGE];

static long send_bytes(enum mailbox_side from, size_t len, hostfd passed)
{
	sent[0]++;
	struct iovec parts[] = { { sent, 1 }, { NULL, 0 }, { sent + 1, len - 1 } };
	return channel_send(&ends[from], parts, ARRAY_SIZE(parts), passed, NULL);
}

static long receive_bytes(enum mailbox_side at, size_t room, hostfd *passed)
{
	struct iovec parts[] = { { received, 1 }, { received + 1, room - 1 } };
	return channel_receive(&ends[at], parts, ARRAY_SIZE(parts), passed, NULL);
}

static void assert_carries(enum mailbox_side from, size_t len, hostfd passed)
{
	OWNED_FD got = HOSTFD_NONE;
	assert_int_equal(send_bytes(from, len, passed), len);
	assert_int_equal(receive_bytes(!from, sizeof received, &got), len);
	assert_memory_equal(received, sent, len);
	assert_int_equal(got.raw >= 0, passed.raw >= 0);
}

static int connect_ends(void **state)
{
	OWNED_FD file = HOSTFD_NONE;
	assert_int_equal(mailbox_make(&file), 0);
	assert_int_equal(
		gofer_socket_pair(&ends[MAILBOX_GOFER].socket, &ends[MAILBOX_SENTRY].socket), 0);
	for (enum mailbox_side side = 0; side < ARRAY_SIZE(ends); side++) {
		ends[side].side = side;
		assert_int_equal(mailbox_map(file, &ends[side].mailbox), 0);
	}
	host_random(sent, sizeof sent);
	assert_carries(MAILBOX_SENTRY, 1, HOSTFD_NONE);
	assert_carries(MAILBOX_GOFER, 1, HOSTFD_NONE);
	return 0;
}

static int close_ends(void **state)
{
	channel_end_close(&ends[MAILBOX_SENTRY]);
	channel_end_close(&ends[MAILBOX_GOFER]);
	return 0;
}

static void messages_of_any_length_arrive_with_their_descriptors(void **state)
{
	OWNED_FD file = { open("/dev/null", O_RDONLY) };
	for (size_t len = 1; len <= sizeof sent; len++) {
		assert_carries(MAILBOX_SENTRY, len, len % 3 ? HOSTFD_NONE : file);
		assert_carries(MAILBOX_GOFER, len, len % 5 ? HOSTFD_NONE : file);
	}
}

static void a_short_message_needs_no_socket(void **state)
{
	hostfd_close(&ends[MAILBOX_GOFER].socket);
	assert_carries(MAILBOX_SENTRY, 100, HOSTFD_NONE);
}

static void a_late_reply_arrives(void **state)
{
	assert_int_equal(receive_bytes(MAILBOX_SENTRY, 1, NULL), -EAGAIN);
	assert_carries(MAILBOX_GOFER, 100, HOSTFD_NONE);
}

static void each_end_learns_that_the_other_has_gone(void **state)
{
	OWNED_FD got = HOSTFD_NONE;
	channel_end_close(&ends[MAILBOX_SENTRY]);
	assert_int_equal(receive_bytes(MAILBOX_GOFER, 1, &got), 0);
}

static void a_length_that_does_not_fit_is_refused(void **state)
{
	assert_int_equal(send_bytes(MAILBOX_SENTRY, 100, HOSTFD_NONE), 100);
	assert_int_equal(receive_bytes(MAILBOX_GOFER, 99, NULL), -EMSGSIZE);
	assert_int_equal(send_bytes(MAILBOX_SENTRY, 100, HOSTFD_NONE), 100);
	uint32_t *words = (uint32_t *)ends[MAILBOX_SENTRY].mailbox + ABI_PAGE / 2 / sizeof *words;
	assert_int_equal(words[1], 100);
	words[1] = ABI_PAGE;
	assert_int_equal(receive_bytes(MAILBOX_GOFER, sizeof received, NULL), -EMSGSIZE);
}

static void a_file_that_could_fault_is_refused(void **state)
{
	OWNED_FD unsealed = HOSTFD_NONE;
	OWNED_FD empty = HOSTFD_NONE;
	OWNED(mailbox) mailbox = NULL;
	assert_int_equal(host_memfd("unsealed", ABI_PAGE, &unsealed), 0);
	assert_int_equal(host_memfd("empty", 0, &empty), 0);
	assert_int_equal(fcntl(empty.raw, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	assert_int_equal(mailbox_map(unsealed, &mailbox), -EBADF);
	assert_int_equal(mailbox_map(empty, &mailbox), -EBADF);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_ends, close_ends)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(messages_of_any_length_arrive_with_their_descriptors),
		CONNECTED(a_short_message_needs_no_socket),
		CONNECTED(a_late_reply_arrives),
		CONNECTED(each_end_learns_that_the_other_has_gone),
		CONNECTED(a_length_that_does_not_fit_is_refused),
		cmocka_unit_test(a_file_that_could_fault_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
