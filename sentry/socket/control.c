// The control messages that need a task: SCM_RIGHTS, SCM_CREDENTIALS and SCM_PIDFD.
#include "sentry/poll/pidfd.h"
#include "sentry/socket/socket.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"

static long import_files(struct task *t, struct cursor fds, struct message *message)
{
	size_t had = message->rights ? message->rights->count : 0;
	size_t total = had + fds.left / sizeof(int);
	if (total > PASSED_FILES_MAX)
		return -EINVAL;
	if (total == had)
		return 0;
	struct rights *rights = mem_resize(t->account, message->rights,
					   sizeof *rights + total * sizeof rights->files[0]);
	if (!rights)
		return -ENOMEM;
	message->rights = rights;
	for (int fd; cur_bytes(&fds, &fd, sizeof fd) == 0;) {
		struct file *file = fd_get_any(t->fds, fd, NULL);
		if (!file)
			return -EBADF;
		rights->files[rights->count++] =
			(struct passed_file){ handle_of_file(file), socket_of(file) };
		if (file->ops->holds_files)
			return -EINVAL;
	}
	return 0;
}

static long import_credentials(struct task *t, struct cursor value, struct message *message)
{
	struct ucred claimed;
	TRY(cur_bytes(&value, &claimed, sizeof claimed));
	TRY(cur_end(&value));
	const struct cred *cred = t->cred;
	uid_t uid = id_to_global(&cred->user_ns->uids, claimed.uid);
	gid_t gid = id_to_global(&cred->user_ns->gids, claimed.gid);
	if (uid == ID_NONE || gid == ID_NONE)
		return -EINVAL;
	struct pid_ns *pids = task_pid_ns(t);
	if ((claimed.pid != pid_number(t->process->pid, pids) &&
	     !cred_capable_in(cred, pids->owner, CAP_SYS_ADMIN)) ||
	    (uid != cred->uid && uid != cred->euid && uid != cred->suid &&
	     !cred_capable_in(cred, cred->user_ns, CAP_SETUID)) ||
	    (gid != cred->gid && gid != cred->egid && gid != cred->sgid &&
	     !cred_capable_in(cred, cred->user_ns, CAP_SETGID)))
		return -EPERM;
	handle_drop(&message->sender.process);
	GUARD(&tasks_lock);
	struct pid *pid = pid_find_locked(pids, claimed.pid);
	if (!pid)
		return -ESRCH;
	message->sender = (struct sender){ handle_of_pid(pid_get(pid)), uid, gid };
	return 0;
}

long control_import(struct task *t, const struct socket *socket, struct message *message)
{
	struct cursor control = message->control_in;
	struct control_header header;
	while (TRY(control_next(&control, &header))) {
		if (header.level != SOL_SOCKET)
			continue;
		if (header.type != SCM_RIGHTS && header.type != SCM_CREDENTIALS)
			return -EINVAL;
		if (socket->family != AF_UNIX)
			continue;
		TRY(header.type == SCM_RIGHTS ? import_files(t, header.data, message)
					      : import_credentials(t, header.data, message));
	}
	return 0;
}

// The files that do not fit in the buffer or in the task's table are closed.
static void export_files(struct task *t, struct message *message)
{
	size_t room = message->control_out.capacity - message->control_out.len;
	size_t fit = room > CMSG_LEN(0) ? (room - CMSG_LEN(0)) / sizeof(int) : 0;
	int fds[PASSED_FILES_MAX];
	size_t count = 0;
	for (; count < MIN(fit, message->rights->count); count++) {
		fds[count] = (int)fd_install(t, message->rights->files[count].file.object,
					     message->flags & MSG_CMSG_CLOEXEC);
		if (fds[count] < 0)
			break;
	}
	if (count)
		control_put(message, SOL_SOCKET, SCM_RIGHTS, fds, count * sizeof fds[0]);
	if (count < message->rights->count)
		message->result_flags |= MSG_CTRUNC;
}

static long open_pidfd(struct task *t, struct handle process)
{
	OWNED(file) file = NULL;
	TRY(pidfd_new(t, 0, &file));
	pidfd_bind(file, process.object);
	return fd_install(t, file, true);
}

// A failure is told in place of the descriptor.
static void export_pidfd(struct task *t, struct message *message)
{
	if (message->control_out.capacity - message->control_out.len < CMSG_LEN(sizeof(int)))
		message->result_flags |= MSG_CTRUNC;
	else if (message->sender.process.object)
		control_put_int(message, SOL_SOCKET, ABI_SCM_PIDFD,
				(int)open_pidfd(t, message->sender.process));
}

void control_export(struct task *t, const struct socket *socket, struct message *message)
{
	if (READ_ONCE(socket->options.pass_credentials) && socket->family == AF_UNIX &&
	    !message->is_missing) {
		struct ucred sender = { 0, ID_OVERFLOW, ID_OVERFLOW };
		if (message->sender.process.object)
			sender = sender_show(t, message->sender);
		control_put(message, SOL_SOCKET, SCM_CREDENTIALS, &sender, sizeof sender);
	}
	if (message->rights)
		export_files(t, message);
	if (READ_ONCE(socket->options.pass_pidfd) && !message->is_missing)
		export_pidfd(t, message);
}
