// Takes one resource until it is refused, and prints the errno's name. Run it only under limits.
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Far above what the tests' limits allow, in case one of them does not hold.
enum {
	ROUNDS_MAX = 1 << 20,
	TASKS_MAX = 1000,
	BYTES_MAX = 512 << 20,
	PAGE = 4096,
	PIECE = 64 << 10
};

static char piece[PIECE];
static long round_number, bytes_taken;

// Each takes a little more, and gives -1 with errno once it cannot.
static long take_process(void)
{
	pid_t parent = getpid(), child = fork();
	if (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
		pause();
	if (child == 0)
		_exit(0);
	return child;
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return NULL;
}

static long take_thread(void)
{
	pthread_t thread;
	return (errno = pthread_create(&thread, NULL, sleep_for_ever, NULL)) ? -1 : 0;
}

static long take_mapped(int flags)
{
	char *memory = mmap(NULL, 16UL * PIECE, PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -1;
	bytes_taken += 16L * PIECE;
	memset(memory, 1, 16UL * PIECE);
	return 0;
}

static long take_memory(void)
{
	return take_mapped(MAP_PRIVATE);
}

static long take_shared_memory(void)
{
	return take_mapped(MAP_SHARED);
}

static long take_mapping(void)
{
	int prot = round_number % 2 ? PROT_READ : PROT_NONE; // so that no two merge
	return (long)mmap(NULL, PAGE, prot, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static long take_descriptor(void)
{
	return open("/bin/busybox", O_RDONLY);
}

static long fill(int fd)
{
	long wrote;
	while ((wrote = write(fd, piece, sizeof piece)) > 0 && bytes_taken < BYTES_MAX)
		bytes_taken += wrote;
	return wrote > 0 || errno == EAGAIN ? 0 : -1;
}

static long take_tmpfs(void)
{
	return fill(open(".", O_TMPFILE | O_WRONLY, 0600));
}

static long take_name(void)
{
	char name[200];
	(void)snprintf(name, sizeof name, "%0190ld", round_number);
	return mkdir(name, 0700);
}

static long take_depth(void)
{
	return mkdir("d", 0700) < 0 ? -1 : chdir("d");
}

static long take_pipe(void)
{
	int ends[2];
	if (pipe2(ends, O_NONBLOCK) < 0)
		return -1;
	fcntl(ends[1], F_SETPIPE_SZ, 1 << 20);
	return fill(ends[1]);
}

static long take_unix_socket(void)
{
	int ends[2];
	return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ? -1 : fill(ends[0]);
}

static long take_connection(void)
{
	static struct sockaddr_in address = { AF_INET };
	static int server;
	if (!server) {
		server = socket(AF_INET, SOCK_STREAM, 0);
		if (listen(server, SOMAXCONN) < 0 ||
		    getsockname(server, &address, &(socklen_t){ sizeof address }) < 0)
			return -1;
	}
	int client = socket(AF_INET, SOCK_STREAM, 0);
	if (client < 0 || connect(client, &address, sizeof address) < 0)
		return -1;
	return fcntl(client, F_SETFL, O_NONBLOCK) < 0 ? -1 : fill(client);
}

// Each socket is sent down the one before it and closed, so no descriptor limit counts them.
static long take_socket_in_flight(void)
{
	static int sender = -1;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) < 0)
		return -1;
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	memcpy(CMSG_DATA(&control.header), &ends[1], sizeof(int));
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof control };
	if (sender >= 0 &&
	    (sendmsg(sender, &message, 0) < 0 || close(sender) < 0 || close(ends[1]) < 0))
		return -1;
	return sender = ends[0];
}

static long take_signal(void)
{
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	return sigqueue(getpid(), SIGRTMIN, (union sigval){ 0 });
}

static long take_timer(void)
{
	timer_t timer;
	return timer_create(CLOCK_MONOTONIC, NULL, &timer);
}

static long take_epoll_level(void)
{
	static int inner = -1;
	int outer = epoll_create1(0);
	if (inner >= 0 &&
	    epoll_ctl(outer, EPOLL_CTL_ADD, inner, &(struct epoll_event){ EPOLLIN }) < 0)
		return -1;
	return inner = outer;
}

static const struct bomb {
	const char *name;
	long (*take)(void);
	long rounds;
} bombs[] = {
	{ "processes", take_process, TASKS_MAX },
	{ "threads", take_thread, TASKS_MAX },
	{ "memory", take_memory },
	{ "shared-memory", take_shared_memory },
	{ "mappings", take_mapping },
	{ "descriptors", take_descriptor },
	{ "tmpfs", take_tmpfs },
	{ "names", take_name },
	{ "depth", take_depth },
	{ "pipes", take_pipe },
	{ "unix-sockets", take_unix_socket },
	{ "connections", take_connection },
	{ "sockets-in-flight", take_socket_in_flight },
	{ "signals", take_signal },
	{ "timers", take_timer },
	{ "epolls", take_epoll_level },
	{ 0 },
};

int main(int argc, char **argv)
{
	const struct bomb *bomb = bombs;
	while (bomb->name && strcmp(bomb->name, argv[1]) != 0)
		bomb++;
	if (!bomb->name)
		return 1;
	for (; round_number < (bomb->rounds ?: ROUNDS_MAX) && bytes_taken < BYTES_MAX;
	     round_number++)
		if (bomb->take() == -1)
			return dprintf(STDOUT_FILENO, "%s\n", strerrorname_np(errno)) < 0;
	return puts("never refused") < 0;
}
