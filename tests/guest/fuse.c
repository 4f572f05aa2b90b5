// The FUSE protocol, with the test as a daemon that is slow, wrong or gone.
#include <dirent.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "tests/support/isolated.h"

enum { FILE_ID = 2, HANDLE = 7, FOR_LONG = 1000 };

static int device;
static struct {
	struct fuse_in_header header;
	char body[1 << 18];
} request;

static long answer(int error, const void *body, size_t len)
{
	static struct {
		struct fuse_out_header header;
		char body[8192];
	} reply;
	reply.header = (struct fuse_out_header){ (uint32_t)(sizeof reply.header + len), -error,
						 request.header.unique };
	memcpy(reply.body, body ?: "", len);
	return write(device, &reply, reply.header.len);
}
#define ANSWER(...) assert_ok(answer(0, &(__VA_ARGS__), sizeof(__VA_ARGS__)))

static struct fuse_attr attr_of(uint64_t id)
{
	return (struct fuse_attr){ id, id == FILE_ID ? 5 : 0,
				   .mode = id == FILE_ID ? S_IFREG | 0644 : S_IFDIR | 0755, 1 };
}

// Serves what a kernel is free to ask, until this request comes.
static void expect(uint32_t opcode)
{
	for (;;) {
		assert_ok(read(device, &request, sizeof request));
		uint32_t got = request.header.opcode;
		if (got == opcode)
			return;
		if (got == FUSE_GETATTR)
			ANSWER((struct fuse_attr_out){ FOR_LONG,
						       .attr = attr_of(request.header.nodeid) });
		else if (got == FUSE_LOOKUP)
			ANSWER((struct fuse_entry_out){ FILE_ID, 0, FOR_LONG, FOR_LONG,
							.attr = attr_of(FILE_ID) });
		else if (got == FUSE_OPEN || got == FUSE_OPENDIR)
			ANSWER((struct fuse_open_out){ HANDLE });
		else if (got != FUSE_FORGET && got != FUSE_BATCH_FORGET && got != FUSE_INTERRUPT)
			assert_ok(answer(ENOSYS, NULL, 0));
	}
}

static void mount_fuse(void)
{
	char options[128];
	if ((device = open("/dev/fuse", O_RDWR)) < 0)
		skip_because("/dev/fuse cannot be opened");
	assert_errno(read(device, &request, sizeof request), EPERM);
	(void)snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0",
		       device);
	assert_ok(mkdir("point", 0755));
	assert_errno(mount("mine", "point", "fuse", 0, strchr(options, ',') + 1), EINVAL);
	assert_ok(mount("mine", "point", "fuse.test", 0, options));
	expect(FUSE_INIT);
	ANSWER((struct fuse_init_out){ 7, 31, .max_write = 1 << 16 });
}

// The daemon's descriptor must not stay open in it.
#define CLIENT(...)                       \
	({                                \
		pid_t pid = fork_child(); \
		if (pid == 0) {           \
			close(device);    \
			__VA_ARGS__;      \
			_exit(0);         \
		}                         \
		pid;                      \
	})

ISOLATED(a_file_is_read_mapped_and_released_until_the_unmount)
{
	mount_fuse();
	assert_non_null(strstr(read_file("/proc/self/mountinfo"),
			       "- fuse.test mine rw,user_id=0,group_id=0"));
	pid_t client = CLIENT({
		int fd = (int)assert_ok(open("point/file", O_RDONLY));
		assert_string_equal(mmap(NULL, 5, PROT_READ, MAP_PRIVATE, fd, 0), "hello");
	});
	expect(FUSE_READ);
	assert_int_equal(((struct fuse_read_in *)request.body)->fh, HANDLE);
	assert_ok(answer(0, "hello", 5));
	expect(FUSE_RELEASE);
	assert_ok(answer(0, NULL, 0));
	assert_exits(client, 0);
	assert_ok(umount2("point", MNT_DETACH));
	while (read(device, &request, sizeof request) > 0)
		continue;
	assert_int_equal(errno, ENODEV);
}

ISOLATED(a_wrong_reply_fails_its_request_alone)
{
	mount_fuse();
	pid_t client =
		CLIENT(for (int i = 0; i < 4; i++) assert_errno(open("point/file", O_PATH), EIO));
	struct fuse_entry_out entry = { FILE_ID, .attr = attr_of(FILE_ID) };
	expect(FUSE_LOOKUP);
	assert_errno(answer(-1, NULL, 0), EINVAL);
	assert_errno(answer(512, NULL, 0), EINVAL);
	assert_errno(answer(0, &request, 4096), EINVAL);
	assert_errno(answer(0, &entry, sizeof entry), ENOENT);
	expect(FUSE_LOOKUP);
	(void)answer(0, &entry, 8);
	expect(FUSE_LOOKUP);
	entry.attr.size = UINT64_MAX;
	ANSWER(entry);
	expect(FUSE_LOOKUP);
	entry.attr = (struct fuse_attr){ .mode = S_IFMT };
	ANSWER(entry);
	assert_exits(client, 0);

	client = CLIENT({
		DIR *dir = opendir("point");
		for (struct dirent *entry; errno = 0, entry = readdir(dir);)
			assert_null(strchr(entry->d_name, '/'));
		assert_int_not_equal(errno, 0);
	});
	uint64_t record[4] = { 9, 1, 4 };
	memcpy(&record[3], "../x", 4);
	expect(FUSE_READDIR);
	ANSWER(record);
	assert_ok(close(device));
	assert_exits(client, 0);
}

ISOLATED(a_change_that_is_not_served_does_not_rule_out_others)
{
	mount_fuse();
	pid_t client = CLIENT({
		assert_errno(chmod("point/file", 0600), ENOSYS);
		assert_ok(truncate("point/file", 5));
	});
	expect(FUSE_SETATTR);
	assert_ok(answer(ENOSYS, NULL, 0));
	expect(FUSE_SETATTR);
	ANSWER((struct fuse_attr_out){ .attr = attr_of(FILE_ID) });
	assert_exits(client, 0);
}

static void on_signal(int signal)
{
}

ISOLATED(a_signal_is_passed_on_and_the_daemon_decides)
{
	mount_fuse();
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL));
	pid_t client = CLIENT(assert_errno(open("point/file", O_PATH), EXDEV));
	expect(FUSE_LOOKUP);
	uint64_t unique = request.header.unique;
	assert_ok(kill(client, SIGUSR1));
	expect(FUSE_INTERRUPT);
	assert_int_equal(((struct fuse_interrupt_in *)request.body)->unique, unique);
	request.header.unique = unique;
	assert_ok(answer(EXDEV, NULL, 0));
	assert_exits(client, 0);
}

ISOLATED(nobody_is_held_by_a_daemon_that_is_silent_or_gone)
{
	mount_fuse();
	pid_t client = CLIENT(assert_ok(access("point/file", F_OK)));
	assert_int_equal(poll(&(struct pollfd){ device, POLLIN }, 1, -1), 1);
	assert_ok(kill(client, SIGKILL));
	assert_killed(client, SIGKILL);
	client = CLIENT(assert_errno(open("point/file", O_PATH), ECONNABORTED));
	expect(FUSE_LOOKUP);
	assert_ok(close(device));
	assert_exits(client, 0);
	assert_errno(statfs("point", &(struct statfs){ 0 }), ENOTCONN);
	assert_ok(umount("point"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(a_file_is_read_mapped_and_released_until_the_unmount),
		TEST_IN_TMP(a_wrong_reply_fails_its_request_alone),
		TEST_IN_TMP(a_change_that_is_not_served_does_not_rule_out_others),
		TEST_IN_TMP(a_signal_is_passed_on_and_the_daemon_decides),
		TEST_IN_TMP(nobody_is_held_by_a_daemon_that_is_silent_or_gone),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
