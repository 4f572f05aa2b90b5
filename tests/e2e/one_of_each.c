// The guest of tests/unit/sweeps.c. It uses one of each kind of thing, never waits for what a
// failed call was to bring, and exits with the number of calls that failed.
#include <dirent.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <linux/seccomp.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { PAGE = 4096 };

static char bytes[3 * PAGE];
static int failures;

static long note(long result, int line)
{
	if (result == -1 && ++failures)
		(void)fprintf(stderr, "line %d: %m\n", line);
	return result;
}

#define DO(call) note((long)(call), __LINE__)

static void list(const char *path)
{
	DO(getdents64((int)DO(open(path, O_RDONLY | O_DIRECTORY)), bytes, sizeof bytes));
}

static void use_files(const char *directory)
{
	if (DO(chdir(directory)) < 0)
		return;
	DO(inotify_add_watch((int)DO(inotify_init()), ".", IN_ALL_EVENTS));
	DO(mkdir("one-of-each", 0755));
	DO(symlink("one-of-each/file", "one-of-each-link"));
	int fd = (int)DO(open("one-of-each-link", O_RDWR | O_CREAT, 0644));
	DO(pwrite(fd, bytes, sizeof bytes, 100));
	(void)fsetxattr(fd, "user.name", "value", 5, 0); // which the host's /tmp may lack
	DO(flock(fd, LOCK_EX));
	DO(fcntl(fd, F_SETLK, &(struct flock){ F_WRLCK, SEEK_SET, 0, 10 }));
	DO(fcntl(fd, F_SETLK, &(struct flock){ F_UNLCK, SEEK_SET, 3, 1 }));
	DO(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
	DO(link("one-of-each/file", "one-of-each/second"));
	DO(rename("one-of-each", "one-of-each-moved"));
	list("one-of-each-moved");
	DO(unlink("one-of-each-moved/file"));
	DO(ftruncate(fd, 1));
	DO(fchmod(fd, 0600));
}

static void use_memory(void)
{
	char *memory =
		(char *)DO(mmap(NULL, 5UL * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	DO(mprotect(memory + PAGE, PAGE, PROT_READ));
	DO(munmap(memory + 3L * PAGE, PAGE));
	DO(mremap(memory, PAGE, 9UL * PAGE, MREMAP_MAYMOVE));
	DO(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	DO(write((int)DO(memfd_create("name", 0)), bytes, 1));
	const char *files[] = { "/proc/self/maps", "/proc/self/status", "/proc/self/mountinfo" };
	for (size_t i = 0; i < sizeof files / sizeof *files; i++)
		DO(read((int)DO(open(files[i], O_RDONLY)), bytes, sizeof bytes));
	list("/proc/self/fd");
}

static void use_events(void)
{
	int ends[2] = { -1, -1 }, epoll = (int)DO(epoll_create1(0));
	DO(pipe2(ends, O_NONBLOCK));
	DO(write(ends[1], bytes, sizeof bytes));
	DO(fcntl(ends[1], F_SETPIPE_SZ, 1 << 17));
	DO(sendfile(ends[1], (int)DO(open("/etc/passwd", O_RDONLY)), NULL, 10));
	DO(fcntl(ends[0], F_SETOWN, getpid()));
	sigset_t realtime;
	sigemptyset(&realtime);
	sigaddset(&realtime, SIGRTMIN);
	sigprocmask(SIG_BLOCK, &realtime, NULL);
	DO(sigqueue(getpid(), SIGRTMIN, (union sigval){ 0 }));
	const long watched[] = { ends[0],
				 DO(eventfd(1, 0)),
				 DO(signalfd(-1, &realtime, 0)),
				 DO(timerfd_create(CLOCK_MONOTONIC, 0)),
				 DO(epoll_create1(0)),
				 DO(syscall(SYS_pidfd_open, getpid(), 0)) };
	for (size_t i = 0; i < sizeof watched / sizeof *watched; i++)
		DO(epoll_ctl(epoll, EPOLL_CTL_ADD, (int)watched[i],
			     &(struct epoll_event){ EPOLLIN }));
	DO(epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, 0));
	DO(poll((struct pollfd[100]){ { epoll, POLLIN } }, 100, 0));
	DO(timer_create(CLOCK_MONOTONIC, NULL, &(timer_t){ 0 }));
	DO(syscall(SYS_io_setup, 1, &(aio_context_t){ 0 }));
	DO(dup2(epoll, 700));
	int master = (int)DO(open("/dev/pts/ptmx", O_RDWR | O_NOCTTY));
	DO(unlockpt(master));
	DO(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
}

static void use_socket(int type, void *address, socklen_t len)
{
	int family = ((struct sockaddr *)address)->sa_family;
	int server = (int)DO(socket(family, type | SOCK_NONBLOCK, 0));
	int client = (int)DO(socket(family, type | SOCK_NONBLOCK, 0));
	DO(bind(server, address, len));
	if (type == SOCK_STREAM)
		DO(listen(server, 1));
	(void)connect(client, address, len);
	if (type == SOCK_STREAM)
		server = (int)DO(accept4(server, NULL, NULL, SOCK_NONBLOCK));
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	memcpy(CMSG_DATA(&control.header), &server, sizeof server);
	struct msghdr message = { NULL, 0,	  &(struct iovec){ bytes, sizeof bytes },
				  1,	&control, family == AF_UNIX ? sizeof control : 0 };
	DO(sendmsg(client, &message, MSG_NOSIGNAL));
	DO(sendmsg(client, &message, MSG_NOSIGNAL));
	DO(recvmsg(server, &message, 0));
}

static void use_sockets(void)
{
	struct sockaddr_un path = { AF_UNIX, "/run/socket" };
	struct sockaddr_in port = { AF_INET, htons(80), { htonl(INADDR_LOOPBACK) } };
	use_socket(SOCK_STREAM, &path, sizeof path);
	path.sun_path[0] = '\0';
	use_socket(SOCK_DGRAM, &path, sizeof path);
	use_socket(SOCK_STREAM, &port, sizeof port);
	use_socket(SOCK_DGRAM, &port, sizeof port);
	struct nlmsghdr dump = { sizeof dump, RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP };
	DO(write((int)DO(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), &dump, sizeof dump));
}

static void use_ipc(void)
{
	DO(shmat((int)DO(shmget(1, PAGE, IPC_CREAT | 0600)), NULL, 0));
	DO(semop((int)DO(semget(1, 1, IPC_CREAT | 0600)), &(struct sembuf){ 0, 1, SEM_UNDO }, 1));
	DO(msgsnd((int)DO(msgget(1, IPC_CREAT | 0600)), (long[]){ 1, 2 }, sizeof(long),
		  IPC_NOWAIT));
	DO(mq_send((int)DO(mq_open("/queue", O_RDWR | O_CREAT | O_NONBLOCK, 0600, NULL)), "x", 1,
		   0));
}

static void *do_nothing(void *unused)
{
	return NULL;
}

static void use_processes(void)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL))
		failures++;
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	DO(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){ 1, &allow }));
	DO(syscall(SYS_setgroups, 1, &(gid_t){ 1 }));
	DO(unshare(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWPID));
	DO(mount("none", "/run", "tmpfs", 0, "size=1m"));
	DO(mount("/dev", "/run", NULL, MS_BIND | MS_REC, NULL));
	int status = 0;
	if (DO(fork()) == 0) {
		DO(unshare(CLONE_NEWUSER));
		execl("/proc/self/exe", "again", "and end", NULL);
		_exit(1);
	}
	DO(wait(&status));
	failures += status != 0;
}

int main(int argc, char **argv)
{
	char host[16] = "";
	// It changes /etc and the mounts, so it runs nowhere but in the sweep's container.
	if (argc > 1 || gethostname(host, sizeof host) < 0 || strcmp(host, "picket-sweep") != 0)
		return argc < 2;
	use_files("/run");
	use_files("/mnt");
	use_files("/etc");
	DO(write((int)DO(open("/etc/passwd", O_WRONLY | O_APPEND)), "\n", 1));
	use_memory();
	use_events();
	use_sockets();
	use_ipc();
	use_processes();
	return failures;
}
