// System V semaphores. Whoever changes a set also completes the operations that were waiting for
// that, in the order they came, so a value that is zero only for an instant still wakes them.
#include <string.h>
#include <sys/sem.h>

#include "sentry/ipc/hooks.h"
#include "sentry/ipc/save.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/save.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

enum { VALUE_MAX = 32767, OPERATIONS_ON_STACK = 16, STILL_WAITING = 1 };

struct semaphore_set {
	struct ipc_object object; // its units are the semaphores
	struct list requests, undos;
	time_t operated_at;
	struct semaphore {
		int value;
		struct pid *last_user;
	} members[];
};

// What tasks with CLONE_SYSVSEM share. It is given up on leaving the namespace.
struct sem_undo_list {
	struct ref ref;
	struct ipc_ns *ns;
	struct list undos;
};

struct undo {
	struct sem_undo_list *list;
	struct semaphore_set *set;
	struct list_node list_node, set_node;
	short adjustments[];
};

// One semop. It lives on its task's stack.
struct request {
	struct list_node node;
	struct task *task;
	const struct sembuf *operations, *blocker;
	size_t count;
	struct undo *undo;
	long result;
};

static struct semaphore_set *set_of(struct ipc_object *object)
{
	return container_of(object, struct semaphore_set, object);
}

static struct undo *undo_new(struct account *account, struct sem_undo_list *list,
			     struct semaphore_set *set)
{
	struct undo *undo = NEW_FLEX(account, struct undo, adjustments, set->object.units);
	if (!undo)
		return NULL;
	undo->list = list;
	undo->set = set;
	list_prepend(&list->undos, &undo->list_node);
	list_append(&set->undos, &undo->set_node);
	return undo;
}

static void undo_free(struct undo *undo)
{
	list_remove(&undo->list->undos, &undo->list_node);
	list_remove(&undo->set->undos, &undo->set_node);
	mem_free(undo);
}

static void set_release(struct ipc_object *object)
{
	for (uint64_t i = 0; i < object->units; i++)
		pid_putp(&set_of(object)->members[i].last_user);
	mem_free(set_of(object));
}

long sys_semget(struct task *t, int key, int count, unsigned flags)
{
	struct ipc_ns *ns = t->ns->ipc;
	if (count < 0 || (uint64_t)count > ns->limits[LIMIT_SEMMSL])
		return -EINVAL;
	GUARD(&ns->lock);
	struct ipc_object *object;
	TRY(ipc_find_key_locked(t, IPC_SEMAPHORES, key, (int)flags, &object));
	if (object && (uint64_t)count <= object->units)
		return ipc_permission(t, object, (int)flags) ?: object->id;
	if (object || !count)
		return -EINVAL;
	if (ns->tables[IPC_SEMAPHORES].units + (uint64_t)count > ns->limits[LIMIT_SEMMNS])
		return -ENOSPC;
	struct semaphore_set *set =
		NEW_FLEX(t->account, struct semaphore_set, members, (size_t)count);
	if (!set)
		return -ENOMEM;
	set->object.release = set_release;
	set->object.units = (uint64_t)count;
	long id = ipc_add_locked(t, IPC_SEMAPHORES, key, (int)flags, &set->object);
	if (id < 0)
		mem_free(set);
	return id;
}

static long operation_check(const struct semaphore_set *set, const struct request *request,
			    const struct sembuf *operation)
{
	int value = set->members[operation->sem_num].value, result = value + operation->sem_op;
	if (operation->sem_op ? result < 0 : value != 0)
		return operation->sem_flg & IPC_NOWAIT ? -EAGAIN : STILL_WAITING;
	if (result > VALUE_MAX)
		return -ERANGE;
	if (!(operation->sem_flg & SEM_UNDO))
		return 0;
	int adjustment = request->undo->adjustments[operation->sem_num] - operation->sem_op;
	return adjustment < -VALUE_MAX - 1 || adjustment > VALUE_MAX ? -ERANGE : 0;
}

static void operation_apply(struct semaphore_set *set, const struct request *request,
			    const struct sembuf *operation, int sign)
{
	set->members[operation->sem_num].value += sign * operation->sem_op;
	if (operation->sem_flg & SEM_UNDO) {
		short *adjustment = &request->undo->adjustments[operation->sem_num];
		*adjustment = (short)(*adjustment - sign * operation->sem_op);
	}
}

// Applies every operation or none. Gives 0, an errno or STILL_WAITING.
static long request_try(struct semaphore_set *set, struct request *request)
{
	for (size_t done = 0; done < request->count; done++) {
		long result = operation_check(set, request, &request->operations[done]);
		if (result) {
			request->blocker = &request->operations[done];
			while (done--)
				operation_apply(set, request, &request->operations[done], -1);
			return result;
		}
		operation_apply(set, request, &request->operations[done], 1);
	}
	for (size_t i = 0; i < request->count; i++)
		ipc_note_user(&set->members[request->operations[i].sem_num].last_user,
			      request->task);
	set->operated_at = ipc_now();
	return 0;
}

static void request_finish(struct semaphore_set *set, struct request *request, long result)
{
	list_remove(&set->requests, &request->node);
	request->result = result;
	waiter_wake(&request->task->waiter);
}

// Retries the requests that wait for a zero, or else the other requests. Stops at the first that
// succeeds.
static bool serve_one(struct semaphore_set *set, bool of_zero)
{
	LIST_FOR_EACH(request, &set->requests, struct request, node) {
		if ((request->blocker->sem_op == 0) != of_zero)
			continue;
		long result = request_try(set, request);
		if (result != STILL_WAITING)
			request_finish(set, request, result);
		if (!result)
			return true;
	}
	return false;
}

static void serve_requests(struct semaphore_set *set)
{
	while (serve_one(set, true) || serve_one(set, false))
		continue;
}

static long undo_list_ensure(struct task *t)
{
	if (t->sem_undo)
		return 0;
	t->sem_undo = NEW(t->account, struct sem_undo_list);
	if (!t->sem_undo)
		return -ENOMEM;
	ref_init(&t->sem_undo->ref);
	t->sem_undo->ns = ipc_ns_get(t->ns->ipc);
	return 0;
}

static long undo_find_locked(struct task *t, struct semaphore_set *set, struct undo **out)
{
	TRY(undo_list_ensure(t));
	LIST_FOR_EACH(undo, &t->sem_undo->undos, struct undo, list_node)
		if (undo->set == set) {
			*out = undo;
			return 0;
		}
	return (*out = undo_new(t->account, t->sem_undo, set)) ? 0 : -ENOMEM;
}

long sem_undo_share(struct task *t, struct task *child)
{
	TRY(undo_list_ensure(t));
	ref_get(&t->sem_undo->ref);
	child->sem_undo = t->sem_undo;
	return 0;
}

void sem_undo_release(struct task *t)
{
	struct sem_undo_list *list = MOVE(t->sem_undo);
	if (!list || !ref_put(&list->ref))
		return;
	OWNED(ipc_ns) ns = list->ns;
	GUARD(&ns->lock);
	LIST_FOR_EACH(undo, &list->undos, struct undo, list_node) {
		struct semaphore_set *set = undo->set;
		for (uint64_t i = 0; i < set->object.units; i++) {
			struct semaphore *member = &set->members[i];
			if (!undo->adjustments[i])
				continue;
			member->value =
				MAX(MIN(member->value + undo->adjustments[i], VALUE_MAX), 0);
			if (t->process)
				ipc_note_user(&member->last_user, t);
		}
		undo_free(undo);
		set->operated_at = ipc_now();
		serve_requests(set);
	}
	mem_free(list);
}

// Gives STILL_WAITING and the set if the request has been queued.
static long request_start(struct task *t, int id, struct request *request,
			  struct semaphore_set **out)
{
	GUARD(&t->ns->ipc->lock);
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, IPC_SEMAPHORES, id);
	if (!object)
		return -EINVAL;
	bool alters = false, undoes = false;
	for (size_t i = 0; i < request->count; i++) {
		if (request->operations[i].sem_num >= object->units)
			return -EFBIG;
		alters |= request->operations[i].sem_op != 0;
		undoes |= (request->operations[i].sem_flg & SEM_UNDO) != 0;
	}
	TRY(ipc_permission(t, object, alters ? IPC_MAY_WRITE : IPC_MAY_READ));
	struct semaphore_set *set = set_of(object);
	if (undoes)
		TRY(undo_find_locked(t, set, &request->undo));
	request->result = TRY(request_try(set, request));
	if (request->result == STILL_WAITING)
		list_append(&set->requests, &request->node);
	else if (alters)
		serve_requests(set);
	*out = set;
	return request->result;
}

// The set lives for as long as the request is in its list.
static long request_await(struct task *t, struct semaphore_set *set, struct request *request,
			  int64_t deadline)
{
	for (;;) {
		long woken = task_sleep(deadline);
		GUARD(&t->ns->ipc->lock);
		if (request->result != STILL_WAITING)
			return request->result;
		if (woken < 0) {
			list_remove(&set->requests, &request->node);
			return woken == -ETIMEDOUT ? -EAGAIN : -EINTR;
		}
	}
}

long sys_semtimedop(struct task *t, int id, gaddr operations_at, unsigned count, gaddr timeout)
{
	int64_t deadline;
	long timeout_error = timeout_fetch(t, timeout, &deadline);
	if (timeout_error == -EFAULT)
		return timeout_error;
	if (count > t->ns->ipc->limits[LIMIT_SEMOPM])
		return -E2BIG;
	if (!count)
		return -EINVAL;
	struct sembuf few[OPERATIONS_ON_STACK];
	SCRATCH struct sembuf *many =
		count > ARRAY_SIZE(few) ? NEW_ARRAY(t->account, struct sembuf, count) : NULL;
	if (count > ARRAY_SIZE(few) && !many)
		return -ENOMEM;
	TRY(copy_in(t, many ?: few, operations_at, count * sizeof few[0]));
	TRY(timeout_error);
	struct request request = { .task = t, .operations = many ?: few, .count = count };
	struct semaphore_set *set = NULL;
	long result = request_start(t, id, &request, &set);
	return result == STILL_WAITING ? request_await(t, set, &request, deadline) : result;
}

long sys_semop(struct task *t, int id, gaddr operations_at, unsigned count)
{
	return sys_semtimedop(t, id, operations_at, count, gaddr_of(0));
}

static void member_assign(struct task *t, struct semaphore_set *set, uint64_t index, int value)
{
	set->members[index].value = value;
	ipc_note_user(&set->members[index].last_user, t);
	LIST_FOR_EACH(undo, &set->undos, struct undo, set_node)
		undo->adjustments[index] = 0;
	set->object.changed_at = ipc_now();
}

static long set_value_locked(struct task *t, int id, int index, int value)
{
	if (value < 0 || value > VALUE_MAX)
		return -ERANGE;
	struct ipc_object *object = ipc_find_locked(t->ns->ipc, IPC_SEMAPHORES, id);
	if (!object || (uint64_t)index >= object->units)
		return -EINVAL;
	TRY(ipc_permission(t, object, IPC_MAY_WRITE));
	member_assign(t, set_of(object), (uint64_t)index, value);
	serve_requests(set_of(object));
	return 0;
}

static long all_values_locked(struct task *t, int id, gaddr values_at, bool sets)
{
	struct ipc_object *object;
	TRY(ipc_open_locked(t, IPC_SEMAPHORES, id, sets ? IPC_MAY_WRITE : IPC_MAY_READ, &object));
	struct semaphore_set *set = set_of(object);
	SCRATCH uint16_t *values = NEW_ARRAY(t->account, uint16_t, object->units);
	if (!values)
		return -ENOMEM;
	if (!sets) {
		for (uint64_t i = 0; i < object->units; i++)
			values[i] = (uint16_t)set->members[i].value;
		return copy_out(t, values_at, values, object->units * sizeof *values);
	}
	TRY(copy_in(t, values, values_at, object->units * sizeof *values));
	for (uint64_t i = 0; i < object->units; i++)
		if (values[i] > VALUE_MAX)
			return -ERANGE;
	for (uint64_t i = 0; i < object->units; i++)
		member_assign(t, set, i, values[i]);
	serve_requests(set);
	return 0;
}

static long member_query_locked(struct task *t, int id, int index, int command)
{
	struct ipc_object *object;
	TRY(ipc_open_locked(t, IPC_SEMAPHORES, id, IPC_MAY_READ, &object));
	if ((uint64_t)index >= object->units)
		return -EINVAL;
	struct semaphore_set *set = set_of(object);
	if (command == GETVAL)
		return set->members[index].value;
	if (command == GETPID)
		return pid_number(set->members[index].last_user, task_pid_ns(t));
	long waiting = 0;
	LIST_FOR_EACH(request, &set->requests, struct request, node)
		waiting += request->blocker->sem_num == index &&
			   (request->blocker->sem_op == 0) == (command == GETZCNT);
	return waiting;
}

static long info_locked(struct task *t, bool of_use, gaddr to)
{
	enum { UNDO_SIZE = 20 };
	struct ipc_ns *ns = t->ns->ipc;
	const struct ipc_table *table = &ns->tables[IPC_SEMAPHORES];
	int total = (int)ns->limits[LIMIT_SEMMNS], operations = (int)ns->limits[LIMIT_SEMOPM];
	struct seminfo info = {
		.semmap = total,
		.semmni = (int)ns->limits[LIMIT_SEMMNI],
		.semmns = total,
		.semmnu = total,
		.semmsl = (int)ns->limits[LIMIT_SEMMSL],
		.semopm = operations,
		.semume = operations,
		.semusz = of_use ? (int)table->count : UNDO_SIZE,
		.semvmx = VALUE_MAX,
		.semaem = of_use ? (int)table->units : VALUE_MAX,
	};
	return copy_out(t, to, &info, sizeof info) ?: ipc_highest_index_locked(table);
}

static long stat_locked(struct task *t, enum ipc_stat how, int id, gaddr to)
{
	struct semid_ds status;
	memset(&status, 0, sizeof status); // it has padding
	struct ipc_object *object;
	long result = TRY(ipc_stat_locked(t, IPC_SEMAPHORES, how, id, &status.sem_perm, &object));
	status.sem_otime = set_of(object)->operated_at;
	status.sem_ctime = object->changed_at;
	status.sem_nsems = object->units;
	return copy_out(t, to, &status, sizeof status) ?: result;
}

static long set_owner_locked(struct task *t, int id, gaddr from)
{
	struct semid_ds wanted;
	TRY(copy_in(t, &wanted, from, sizeof wanted));
	struct ipc_object *object;
	TRY(ipc_own_locked(t, IPC_SEMAPHORES, id, &object));
	return ipc_set_owner_locked(t, object, &wanted.sem_perm);
}

static long remove_locked(struct task *t, int id)
{
	OWNED(ipc_object) object = NULL;
	TRY(ipc_own_locked(t, IPC_SEMAPHORES, id, &object));
	struct semaphore_set *set = set_of(object);
	ipc_remove_locked(t->ns->ipc, IPC_SEMAPHORES, object);
	LIST_FOR_EACH(request, &set->requests, struct request, node)
		request_finish(set, request, -EIDRM);
	LIST_FOR_EACH(undo, &set->undos, struct undo, set_node)
		undo_free(undo);
	return 0;
}

long sys_semctl(struct task *t, int id, int index, int command, uint64_t argument)
{
	if (id < 0)
		return -EINVAL;
	gaddr buffer = gaddr_of(argument);
	GUARD(&t->ns->ipc->lock);
	switch (command) {
	case IPC_INFO:
	case SEM_INFO:
		return info_locked(t, command == SEM_INFO, buffer);
	case IPC_STAT:
		return stat_locked(t, STAT_BY_ID, id, buffer);
	case SEM_STAT:
		return stat_locked(t, STAT_BY_INDEX, id, buffer);
	case SEM_STAT_ANY:
		return stat_locked(t, STAT_ANY_BY_INDEX, id, buffer);
	case GETALL:
	case SETALL:
		return all_values_locked(t, id, buffer, command == SETALL);
	case GETVAL:
	case GETPID:
	case GETNCNT:
	case GETZCNT:
		return member_query_locked(t, id, index, command);
	case SETVAL:
		return set_value_locked(t, id, index, (int)argument);
	case IPC_SET:
		return set_owner_locked(t, id, buffer);
	case IPC_RMID:
		return remove_locked(t, id);
	default:
		return -EINVAL;
	}
}

void sem_show_all(struct task *t, struct text *out)
{
	text_printf(out, "       key      semid perms      nsems   uid   gid  cuid  cgid      otime"
			 "      ctime\n");
	GUARD(&t->ns->ipc->lock);
	TREE_FOR_EACH(object, &t->ns->ipc->tables[IPC_SEMAPHORES].by_index, struct ipc_object,
		      index_node) {
		ipc_show_name(object, out);
		text_printf(out, "%10lu", object->units);
		ipc_show_owners(t, object, out);
		text_printf(out, "%10ld %10ld\n", set_of(object)->operated_at, object->changed_at);
	}
}

static long code_undo_list(struct snapshot *s, void **object, void *context)
{
	struct task *t = context;
	TRY(SNAP_CHECK(s, t));
	TRY(s->loading ? undo_list_ensure(t) : 0);
	*object = t->sem_undo;
	return 0;
}

static const struct snapshot_kind undo_list_kind = { "sem_undo_list", .code = code_undo_list };

// The adjustments themselves are the semaphores' to save.
long sem_undo_snapshot(struct snapshot *s, struct task *t)
{
	struct sem_undo_list *list = t->sem_undo;
	TRY(snapshot_optional(s, &undo_list_kind, &list, t));
	if (list && !t->sem_undo) {
		ref_get(&list->ref);
		t->sem_undo = list;
	}
	return SNAP_CHECK(s, !list || list->ns == t->ns->ipc);
}

static long code_undos(struct snapshot *s, struct ipc_ns *ns, struct semaphore_set *set)
{
	for (struct list_node *node = set->undos.first;; node = node ? node->next : NULL) {
		struct undo *undo = ITEM_OF(node, struct undo, set_node);
		struct sem_undo_list *list = undo ? undo->list : NULL;
		TRY(snapshot_optional(s, &undo_list_kind, &list, NULL));
		if (!list)
			return 0;
		TRY(SNAP_CHECK(s, list->ns == ns));
		if (!undo && !(undo = undo_new(s->account, list, set)))
			return -ENOMEM;
		for (uint64_t i = 0; i < set->object.units; i++)
			TRY(SNAP(s, undo->adjustments[i]));
	}
}

static long code_set(struct snapshot *s, void **object, void *ns)
{
	struct semaphore_set *set = *object;
	uint64_t count = set ? set->object.units : 0;
	TRY(SNAP(s, count) ?: SNAP_CHECK(s, count && count <= INT32_MAX));
	if (s->loading) {
		if (!(set = *object = NEW_FLEX(s->account, struct semaphore_set, members, count)))
			return -ENOMEM;
		set->object = (struct ipc_object){ .release = set_release, .units = count };
	}
	TRY(ipc_object_snapshot(s, ns, IPC_SEMAPHORES, &set->object) ?: SNAP(s, set->operated_at));
	for (struct semaphore *member = set->members; member < set->members + count; member++) {
		TRY(SNAP(s, member->value) ?: SNAP_CHECK(s, (unsigned)member->value <= VALUE_MAX));
		TRY(snapshot_held_pid(s, &member->last_user));
	}
	return code_undos(s, ns, set);
}

const struct snapshot_kind semaphore_set_kind = { "semaphore_set", .code = code_set };
