// Requests from a Sentry that has fallen. Each is a byte that picks a descriptor to pass, and a
// chunk.
#include <signal.h>
#include <sys/pidfd.h>

#include "tests/fuzz/parsers/file_server.h"

enum { NOTHING, FROM_REPLY, MEMFD, PIDFD, DIRECTORY, HELD };

static hostfd channel, held[HELD];

static void make_request(struct cursor message, hostfd passed)
{
	static uint8_t reply[sizeof(int32_t) + GOFER_DATA_MAX];
	if (!message.left) // which would read as the end of the channel
		return;
	REQUIRE(gofer_send(channel, &(struct iovec){ (void *)message.at, message.left }, 1,
			   passed) > 0);
	OWNED_FD given = HOSTFD_NONE;
	CLEANUP(gofer_spares_close) struct gofer_spares spares = { 0 };
	long len;
	do
		len = gofer_receive_with_spares(channel, &(struct iovec){ reply, sizeof reply }, 1,
						&given, &spares);
	while (len == -EAGAIN || len == -EINTR);
	REQUIRE(len >= (long)sizeof(int32_t));
	struct stat status;
	for (size_t i = 0; i < spares.count; i++)
		REQUIRE(fstat(spares.fds[i].raw, &status) == 0 && S_ISREG(status.st_mode));
	if (fstat(given.raw, &status) < 0 || !(status.st_mode & S_IFMT)) // none, or the notifier
		return;
	REQUIRE(S_ISREG(status.st_mode) && !(status.st_mode & (S_ISUID | S_ISGID)));
	SWAP(given, held[FROM_REPLY]);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	signal(SIGXFSZ, SIG_IGN);
	channel = start_file_server();
	held[NOTHING] = held[FROM_REPLY] = HOSTFD_NONE;
	held[PIDFD].raw = pidfd_open(getpid(), 0);
	held[DIRECTORY] = top;
	struct stat status;
	REQUIRE(host_memfd("held", 1, &held[MEMFD]) == 0 && fstat(held[MEMFD].raw, &status) == 0);
	server.memfd_dev = status.st_dev;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_of(data, size);
	size_t descriptors = count_descriptors();
	plant_export();
	server.rootless = take_below(&input, 2);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		hostfd passed = TAKE_ONE_OF(&input, held);
		make_request(take_chunk(&input), passed);
	}
	hostfd_close(&held[FROM_REPLY]);
	await_file_server(channel);
	require_canary_untouched();
	REQUIRE(count_descriptors() == descriptors);
	return 0;
}
