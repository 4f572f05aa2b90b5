// System V semaphores, messages and shared memory, and POSIX message queues.
#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/in_child.h"

// In a namespace of its own, so that nothing is left on the host.
static void isolate(void)
{
	if (unshare(CLONE_NEWIPC) < 0)
		skip_because("an IPC namespace cannot be made here");
}

#define ISOLATED(name) IN_CHILD_AFTER(isolate(), name)

static int operate(int set, int member, int change, int flags)
{
	return semop(set, &(struct sembuf){ (unsigned short)member, (short)change, (short)flags },
		     1);
}

static void await_waiter(int set, int member, int command)
{
	while (assert_ok(semctl(set, member, command)) == 0)
		sleep_ms(1);
}

ISOLATED(keys_and_permissions_are_checked)
{
	assert_errno(semget(7, 1, 0600), ENOENT);
	int set = (int)assert_ok(semget(7, 2, IPC_CREAT | 0640));
	assert_int_equal(semget(7, 0, 0), set);
	assert_errno(semget(7, 3, 0), EINVAL);
	assert_errno(semget(7, 2, IPC_CREAT | IPC_EXCL), EEXIST);
	assert_non_null(strstr(read_file("/proc/sysvipc/sem"), "  640          2 "));
	assert_ok(seteuid(1));
	assert_int_equal(semctl(set, 0, GETVAL), 0);
	assert_errno(operate(set, 0, 1, 0), EACCES);
	assert_errno(semctl(set, 0, IPC_RMID), EPERM);
	assert_ok(seteuid(0));
	assert_ok(semctl(set, 0, IPC_RMID));
	assert_int_not_equal(semget(7, 2, IPC_CREAT | 0600), set);
	assert_errno(operate(set, 0, 1, 0), EINVAL);
}

ISOLATED(operations_happen_together_or_not_at_all)
{
	int set = (int)assert_ok(semget(IPC_PRIVATE, 2, 0600));
	unsigned short values[] = { 1, 0 };
	assert_ok(semctl(set, 0, SETALL, values));
	struct sembuf both[] = { { 0, -1, 0 }, { 1, -1, 0 } };
	assert_errno(semtimedop(set, both, 2, &(struct timespec){ 0, 1000000 }), EAGAIN);
	assert_int_equal(semctl(set, 0, GETVAL), 1);
	assert_errno(operate(set, 2, 1, 0), EFBIG);
	assert_errno(operate(set, 0, 32767, 0), ERANGE);
	pid_t child = fork_child();
	if (!child)
		_exit((int)syscall(SYS_semop, set, both, 2));
	await_waiter(set, 1, GETNCNT);
	assert_ok(semctl(set, 1, SETVAL, 3));
	assert_ok(semctl(set, 0, GETALL, values));
	assert_int_equal(values[0], 0);
	assert_int_equal(values[1], 2);
	assert_int_equal(semctl(set, 0, GETPID), child);
	assert_exits(child, 0);
}

ISOLATED(a_passing_zero_wakes_and_removal_fails_the_rest)
{
	int set = (int)assert_ok(semget(IPC_PRIVATE, 1, 0600));
	assert_ok(operate(set, 0, 1, 0));
	pid_t child = fork_child();
	if (!child) {
		assert_ok(operate(set, 0, 0, 0));
		assert_errno(operate(set, 0, -5, 0), EIDRM);
		_exit(0);
	}
	await_waiter(set, 0, GETZCNT);
	assert_ok(operate(set, 0, -1, 0));
	assert_ok(operate(set, 0, 1, 0));
	await_waiter(set, 0, GETNCNT);
	assert_ok(semctl(set, 0, IPC_RMID));
	assert_exits(child, 0);
}

ISOLATED(death_undoes_adjustments)
{
	int set = (int)assert_ok(semget(IPC_PRIVATE, 1, 0600));
	assert_ok(operate(set, 0, 5, 0));
	pid_t child = fork_child();
	if (!child) {
		assert_ok(operate(set, 0, -3, SEM_UNDO));
		assert_ok(operate(set, 0, -1, 0));
		raise(SIGKILL);
	}
	assert_killed(child, SIGKILL);
	assert_int_equal(semctl(set, 0, GETVAL), 4);
}

struct letter {
	long type;
	char text[8];
};

static long receive_type(int queue, long type, int flags)
{
	struct letter letter;
	assert_ok(msgrcv(queue, &letter, sizeof letter.text, type, flags));
	return letter.type;
}

ISOLATED(messages_are_chosen_by_type)
{
	int queue = (int)assert_ok(msgget(IPC_PRIVATE, 0600));
	for (long type = 5; type > 0; type--)
		assert_ok(msgsnd(queue, &(struct letter){ type, "hello" }, 6, 0));
	struct letter letter = { 0 };
	assert_errno(msgsnd(queue, &letter, 1, 0), EINVAL);
	assert_int_equal(receive_type(queue, -3, 0), 1);
	assert_int_equal(receive_type(queue, 5, MSG_EXCEPT), 4);
	assert_int_equal(receive_type(queue, 2, 0), 2);
	assert_errno(msgrcv(queue, &letter, 8, 2, IPC_NOWAIT), ENOMSG);
	assert_errno(msgrcv(queue, &letter, 2, 0, 0), E2BIG);
	assert_int_equal(msgrcv(queue, &letter, 2, 0, MSG_NOERROR), 2);
	assert_string_equal(letter.text, "he");
	struct msqid_ds status;
	assert_ok(msgctl(queue, IPC_STAT, &status));
	assert_int_equal(status.msg_qnum, 1);
	assert_int_equal(status.msg_lrpid, getpid());
}

ISOLATED(a_full_queue_blocks_its_sender)
{
	int queue = (int)assert_ok(msgget(IPC_PRIVATE, 0600));
	struct msqid_ds status;
	assert_ok(msgctl(queue, IPC_STAT, &status));
	status.msg_qbytes = 8;
	assert_ok(msgctl(queue, IPC_SET, &status));
	assert_ok(msgsnd(queue, &(struct letter){ 1 }, 8, 0));
	assert_errno(msgsnd(queue, &(struct letter){ 2 }, 1, IPC_NOWAIT), EAGAIN);
	pid_t child = fork_child();
	if (!child)
		_exit(msgsnd(queue, &(struct letter){ 2 }, 1, 0));
	assert_int_equal(receive_type(queue, 0, 0), 1);
	assert_int_equal(receive_type(queue, 0, 0), 2);
	assert_exits(child, 0);
}

static struct shmid_ds status_of(int segment)
{
	struct shmid_ds status;
	assert_ok(shmctl(segment, IPC_STAT, &status));
	return status;
}

ISOLATED(a_segment_is_shared_and_outlives_its_key)
{
	int segment = (int)assert_ok(shmget(9, 5000, IPC_CREAT | 0600));
	assert_errno(shmat(segment, &segment, SHM_RND), EINVAL);
	assert_int_equal(status_of(segment).shm_lpid, 0);
	assert_int_equal(status_of(segment).shm_atime, 0);
	char *memory = (char *)assert_ok(shmat(segment, NULL, 0));
	assert_int_equal(status_of(segment).shm_lpid, getpid());
	char *view = (char *)assert_ok(shmat(segment, NULL, SHM_RDONLY));
	assert_errno(mprotect(view, 4096, PROT_WRITE), EACCES);
	assert_errno(shmat(segment, memory, 0), EINVAL);
	assert_non_null(strstr(read_file("/proc/self/maps"), "/SYSV00000009 (deleted)"));
	pid_t child = fork_child();
	if (!child) {
		memory[4999] = (char)status_of(segment).shm_nattch;
		_exit(0);
	}
	assert_exits(child, 0);
	assert_int_equal(view[4999], 4);
	assert_ok(shmctl(segment, IPC_RMID, NULL));
	assert_errno(shmget(9, 0, 0), ENOENT);
	assert_errno(shmdt(view + 4096), EINVAL);
	assert_ok(shmdt(view));
	assert_int_equal(status_of(segment).shm_nattch, 1);
	assert_int_equal(status_of(segment).shm_segsz, 5000);
	assert_ok(munmap(memory, 8192));
	assert_errno(shmat(segment, NULL, 0), EINVAL);
}

static mqd_t open_queue(void)
{
	struct mq_attr shape = { .mq_maxmsg = 3, .mq_msgsize = 8 };
	return (mqd_t)assert_ok(mq_open("/queue", O_RDWR | O_CREAT | O_EXCL, 0600, &shape));
}

ISOLATED(posix_messages_come_by_priority)
{
	mqd_t queue = open_queue();
	assert_ok(mq_send(queue, "low", 4, 1));
	assert_ok(mq_send(queue, "first", 6, 9));
	assert_ok(mq_send(queue, "second", 7, 9));
	assert_errno(mq_timedsend(queue, "", 1, 0, &(struct timespec){ 1, 0 }), ETIMEDOUT);
	assert_errno(mq_send(queue, "too long!", 9, 0), EMSGSIZE);
	struct pollfd ready = { queue, POLLIN | POLLOUT };
	assert_int_equal(poll(&ready, 1, 0), 1);
	assert_int_equal(ready.revents, POLLIN);
	struct mq_attr old;
	assert_ok(mq_setattr(queue, &(struct mq_attr){ O_NONBLOCK }, &old));
	assert_int_equal(old.mq_curmsgs, 3);
	assert_ok(mq_unlink("/queue"));
	assert_errno(mq_open("/queue", O_RDONLY), ENOENT);
	char text[8];
	assert_errno(mq_receive(queue, text, 7, NULL), EMSGSIZE);
	const char *const order[] = { "first", "second", "low" };
	for (int i = 0; i < 3; i++) {
		unsigned priority;
		assert_ok(mq_receive(queue, text, 8, &priority));
		assert_string_equal(text, order[i]);
		assert_int_equal(priority, i < 2 ? 9 : 1);
	}
	assert_errno(mq_receive(queue, text, 8, NULL), EAGAIN);
}

ISOLATED(a_posix_queue_notifies_once)
{
	mqd_t queue = open_queue();
	sigset_t wanted;
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR1);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	struct sigevent event = { { 42 }, SIGUSR1, SIGEV_SIGNAL };
	assert_ok(mq_notify(queue, &event));
	assert_errno(mq_notify(queue, &event), EBUSY);
	assert_ok(mq_send(queue, "", 0, 0));
	siginfo_t info;
	assert_int_equal(sigwaitinfo(&wanted, &info), SIGUSR1);
	assert_int_equal(info.si_code, SI_MESGQ);
	assert_int_equal(info.si_value.sival_int, 42);
	assert_int_equal(info.si_pid, getpid());
	assert_ok(mq_notify(queue, &event));
}

static void post(union sigval semaphore)
{
	sem_post(semaphore.sival_ptr);
}

ISOLATED(a_posix_queue_can_start_a_thread)
{
	mqd_t queue = open_queue();
	sem_t ran;
	sem_init(&ran, 0, 0);
	struct sigevent event = { { .sival_ptr = &ran }, .sigev_notify = SIGEV_THREAD };
	event.sigev_notify_function = post;
	assert_ok(mq_notify(queue, &event));
	assert_ok(mq_send(queue, "", 0, 0));
	assert_ok(sem_wait(&ran));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_and_permissions_are_checked),
		cmocka_unit_test(operations_happen_together_or_not_at_all),
		cmocka_unit_test(a_passing_zero_wakes_and_removal_fails_the_rest),
		cmocka_unit_test(death_undoes_adjustments),
		cmocka_unit_test(messages_are_chosen_by_type),
		cmocka_unit_test(a_full_queue_blocks_its_sender),
		cmocka_unit_test(a_segment_is_shared_and_outlives_its_key),
		cmocka_unit_test(posix_messages_come_by_priority),
		cmocka_unit_test(a_posix_queue_notifies_once),
		cmocka_unit_test(a_posix_queue_can_start_a_thread),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
