// Runs a guest program again and again in a whole kernel, and fails its first allocation, then its
// second, and so on; likewise its calls to the gofer. The guest may fail as it likes, but must end,
// and leave no byte and no descriptor behind.
//
// The guest is tests/e2e/one_of_each.c, or the command on the command line.
#include <libgen.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/poller.h"
#include "fs/host/host.h"
#include "fs/tmpfs/tmpfs.h"
#include "platform/start.h"
#include "runtime/core/confine.h"
#include "sentry/boot/process.h"
#include "sentry/machine.h"
#include "sentry/syscall/dispatch.h"
#include "tests/support/gofer.h"

enum fault { NO_FAULT, GUESTS_ALLOCATION, KERNELS_ALLOCATION, GOFER_CALL };
enum { DESCRIPTORS_MAX = 256, PATIENCE_MS = 30000 };

static char volume[] = "/tmp/picket-test-XXXXXX";
static char **command;
static bool is_own_command;
static hostfd gofer, nothing;
static _Atomic long gofer_fails_after;

// Stands in for libc's.
ssize_t sendmsg(int socket, const struct msghdr *message, int flags)
{
	if (message->msg_iov->iov_len == GOFER_HEADER_SIZE && gofer_fails_after > 0 &&
	    --gofer_fails_after == 0)
		return errno = EIO, -1;
	return syscall(SYS_sendmsg, socket, message, flags);
}

static bool becomes_readable(hostfd fd, int milliseconds)
{
	return TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd.raw, POLLIN }, 1, milliseconds)) == 1;
}

// One gofer serves every round, and each expects to find a channel on its way.
static long make_container(struct container **out)
{
	static char *none[] = { NULL };
	static struct mount_spec mounts[] = {
		{ "/", .host = HOST_OVERLAY },
		{ "/proc", .type = "proc", .options = "" },
		{ "/dev", .type = "tmpfs", .options = "" },
		{ "/dev/pts", .type = "devpts", .options = "" },
		{ "/run", .type = "tmpfs", .options = "" },
		{ "/mnt", .host = HOST_SHARED, .export = 1, .writable = true },
	};
	struct container_spec spec = { mounts,
				       ARRAY_SIZE(mounts),
				       .masked_paths = none,
				       .read_only_paths = none,
				       .sysctls = none,
				       .limits.memory = 256 << 20,
				       .host_name = "picket-sweep" };
	if (!becomes_readable(gofer, 0))
		assert_true(write(gofer.raw, "", 1) == 1 && becomes_readable(gofer, PATIENCE_MS));
	return container_new(&spec, (hostfd){ dup(gofer.raw) }, NULL, out);
}

// Gives its wait status.
static long run_guest(struct container *container)
{
	static char *envp[] = { "TEST_HOST_DIR=/mnt", NULL };
	struct process_spec spec = { .argv = command,
				     .envp = envp,
				     .cwd = "/run",
				     .capabilities = { CAP_ALL, CAP_ALL, .bounding = CAP_ALL } };
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		getrlimit(resource, &spec.limits[resource]);
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	OWNED_FD ours = { ends[0] };
	OWNED(host_file) rpc = host_file_new(&kernel_account, (hostfd){ ends[1] });
	if (!rpc)
		return -ENOMEM;
	hostfd stdio[STDIO_COUNT] = { { dup(nothing.raw) },
				      { dup(nothing.raw) },
				      { dup(nothing.raw) } };
	OWNED(launched) launched = NULL;
	long result = launched_new(container, &spec, stdio, rpc, &launched);
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		hostfd_close(&stdio[fd]);
	TRY(result);
	if (launched_start(launched) < 0)
		launched_abandon(launched);
	struct rpc_message message = { 0 };
	while (message.kind != RPC_EXITED) {
		// Another program may well wait for what a failed call was to bring.
		if (!is_own_command && !becomes_readable(ours, 2000))
			launched_abandon(launched);
		assert_true(becomes_readable(ours, PATIENCE_MS));
		assert_int_equal(rpc_receive(ours, &message, NULL), 0);
	}
	return message.value;
}

static int remove_below(const char *path, const struct stat *status, int kind, struct FTW *at)
{
	return at->level ? remove(path) : 0;
}

// False if it ended before it came to the nth.
static bool run_round(enum fault fault, long nth)
{
	assert_int_equal(nftw(volume, remove_below, 16, FTW_DEPTH | FTW_PHYS), 0);
	_Atomic long *countdown =
		fault == GOFER_CALL ? &gofer_fails_after : &kernel_account.fail_after;
	*countdown = fault == GOFER_CALL || fault == KERNELS_ALLOCATION ? nth : 0;
	struct container *container = NULL;
	if (make_container(&container) < 0) {
		assert_int_equal(*countdown, 0);
		return true;
	}
	struct account *account = &container->account;
	assert_int_equal(account_charge(account, 1), 0); // which keeps it until we have looked
	if (fault == GUESTS_ALLOCATION)
		*(countdown = &account->fail_after) = nth;
	long status = run_guest(container);
	bool met_fault = atomic_exchange(countdown, 0) <= 0 && fault != NO_FAULT;
	container_put(container);
	for (int64_t until = deadline_after(10 * SECOND); account->used > 1 && clock_now() < until;)
		usleep(100);
	if (account->used > 1)
		fail_msg("fault %ld leaks %zu bytes", nth, account->used - 1);
	account_refund(account, 1);
	if (!met_fault && is_own_command)
		assert_int_equal(status, 0);
	return met_fault;
}

struct holdings {
	size_t bytes, descriptors;
};

static struct holdings holdings_now(void)
{
	struct holdings now = { kernel_account.used };
	struct pollfd all[DESCRIPTORS_MAX];
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		all[fd] = (struct pollfd){ fd };
	TEMP_FAILURE_RETRY(poll(all, DESCRIPTORS_MAX, 0));
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		now.descriptors += !(all[fd].revents & POLLNVAL);
	return now;
}

// Stubs are reaped a little later. If it holds more all the same, that is the new mark.
static bool returns_to(struct holdings *mark)
{
	struct holdings now;
	for (int waited = 0; waited < 200; waited++) {
		now = holdings_now();
		if (now.bytes <= mark->bytes && now.descriptors <= mark->descriptors)
			return true;
		usleep(1000);
	}
	*mark = (struct holdings){ MAX(now.bytes, mark->bytes),
				   MAX(now.descriptors, mark->descriptors) };
	return false;
}

// The kernel's own tables and spares grow now and then. A leak grows each time.
static void sweep(enum fault fault)
{
	enum { GROWTHS_MAX = 10 };
	static struct holdings mark;
	long nth = 0;
	for (bool met_fault = true; met_fault;) {
		nth += 1 + (is_own_command ? 0 : nth / 200);
		int grown = 0;
		do
			met_fault = run_round(fault, nth);
		while (!returns_to(&mark) && ++grown < GROWTHS_MAX);
		if (grown == GROWTHS_MAX)
			fail_msg("fault %ld leaks: %zu bytes, %zu descriptors", nth, mark.bytes,
				 mark.descriptors);
	}
	print_message("%ld faults\n", nth - 1);
	assert_true(fault == NO_FAULT || nth > 10);
}

static void a_run_without_a_fault_leaks_nothing(void **state)
{
	sweep(NO_FAULT);
}

static void nothing_leaks_whichever_of_the_guests_allocations_fails(void **state)
{
	sweep(GUESTS_ALLOCATION);
}

static void nothing_leaks_whichever_of_the_kernels_allocations_fails(void **state)
{
	sweep(KERNELS_ALLOCATION);
}

static void nothing_leaks_whichever_gofer_call_fails(void **state)
{
	sweep(GOFER_CALL);
}

static void *run_poller(void *unused)
{
	poller_run();
}

// Each fault has its complaint.
static void show_only_internal_errors(enum log_level level, const char *message)
{
	if (strstr(message, "internal error"))
		(void)fprintf(stderr, "%s\n", message);
}

static int start_kernel(void **state)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setsid();
	machine_probe();
	enum platform_kind kind = platform_systrap_obstacle() ? PLATFORM_PTRACE : PLATFORM_SYSTRAP;
	assert_int_equal(poller_init(), 0);
	assert_int_equal(platform_spawn(kind, syscall_prefetch_table(), 1), 0);
	assert_true(host_files_init() >= 0 && platform_serve(abort) == 0);
	assert_true(becomes_readable(gofer, PATIENCE_MS));
	log_set_sink(show_only_internal_errors);
	return (int)host_thread_start(run_poller, NULL);
}

// The kernel is pid 1 of a namespace, so that its stubs end with it.
static int run_in_kernel(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_run_without_a_fault_leaks_nothing),
		cmocka_unit_test(nothing_leaks_whichever_of_the_guests_allocations_fails),
		cmocka_unit_test(nothing_leaks_whichever_of_the_kernels_allocations_fails),
		cmocka_unit_test(nothing_leaks_whichever_gofer_call_fails),
	};
	struct confinement plan;
	pid_t kernel = confinement_plan(&plan) < 0 ? -1 : (pid_t)confinement_fork(&plan);
	if (kernel == 0) {
		setbuf(stdout, NULL);
		_exit(cmocka_run_group_tests(tests, start_kernel, NULL));
	}
	int status;
	return kernel > 0 && waitpid(kernel, &status, 0) == kernel && status == 0 ? 0 : 1;
}

int main(int argc, char **argv)
{
	char own[ABI_PATH_MAX], self[ABI_PATH_MAX];
	(void)snprintf(own, sizeof own, "%s/e2e-one_of_each",
		       dirname(realpath("/proc/self/exe", self)));
	is_own_command = argc < 2;
	command = is_own_command ? (char *[]){ own, NULL } : argv + 1;
	nothing.raw = open("/dev/null", O_RDWR);
	const struct gofer_export exports[] = { { "/" }, { mkdtemp(volume), .writable = true } };
	struct gofer_config config = { exports, ARRAY_SIZE(exports), .launcher = getpid() };
	if (gofer_socket_pair(&config.socket, &gofer) < 0)
		return 1;
	if (fork() == 0)
		gofer_main(&config);
	int status = run_in_kernel();
	return status | nftw(volume, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
