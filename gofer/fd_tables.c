#include "gofer/fd_tables.h"

#include <linux/close_range.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/mutex.h"
#include "gofer/gofer.h"

// A file's number is its table's and then its descriptor's.
enum { TABLES_MAX = 256, FD_BITS = 16, FDS_MAX = 1 << FD_BITS };

struct order {
	enum { ADD, FETCH, REMOVE } verb;
	int fd;
};

struct table {
	hostfd socket;
	bool is_full;
};

static struct mutex tables_lock = MUTEX_INIT(RANK_GOFER);
static struct table tables[TABLES_MAX];
static size_t table_count;

static long answer(hostfd socket, int result, hostfd file)
{
	return gofer_send(socket, &(struct iovec){ &result, sizeof result }, 1, file);
}

static long obey(hostfd socket)
{
	struct order order;
	OWNED_FD passed = HOSTFD_NONE;
	long len = gofer_receive(socket, &(struct iovec){ &order, sizeof order }, 1, &passed);
	if (len == -EINTR)
		return 0;
	if (len == -EMFILE || passed.raw >= FDS_MAX)
		return answer(socket, -EMFILE, HOSTFD_NONE);
	if (len != sizeof order)
		return -EPIPE;
	if (order.verb == ADD)
		return answer(socket, hostfd_move(&passed).raw, HOSTFD_NONE);
	if (order.fd == socket.raw || answer(socket, 0, (hostfd){ order.fd }) < 0)
		return answer(socket, -EBADF, HOSTFD_NONE);
	if (order.verb == REMOVE)
		close(order.fd);
	return 0;
}

static void *table_run(void *argument)
{
	hostfd socket = { (int)(intptr_t)argument };
	unsigned kept = (unsigned)socket.raw;
	// It shares the gofer's table until this succeeds, so until then it must close nothing.
	int result = (int)HOST(close_range(kept + 1, ~0U, CLOSE_RANGE_UNSHARE));
	if (result == 0 && kept)
		close_range(0, kept - 1, 0);
	if (answer(socket, result, HOSTFD_NONE) >= 0 && result == 0)
		while (obey(socket) >= 0)
			continue;
	return NULL;
}

static long await_answer(hostfd socket, hostfd *file)
{
	for (;;) {
		int result;
		long len =
			gofer_receive(socket, &(struct iovec){ &result, sizeof result }, 1, file);
		if (len != -EAGAIN && len != -EINTR)
			return TRY(len) == sizeof result ? result : -EIO;
	}
}

static long table_start_locked(void)
{
	OWNED_FD ours = HOSTFD_NONE;
	OWNED_FD theirs = HOSTFD_NONE;
	OWNED_FD unused = HOSTFD_NONE;
	TRY(gofer_socket_pair(&theirs, &ours));
	TRY(host_thread_start(table_run, (void *)(intptr_t)theirs.raw));
	TRY(await_answer(ours, &unused));
	tables[table_count++] = (struct table){ hostfd_move(&ours) };
	return 0;
}

static long give_order(struct table *table, struct order order, hostfd file, hostfd *out)
{
	TRY(gofer_send(table->socket, &(struct iovec){ &order, sizeof order }, 1, file));
	return await_answer(table->socket, out);
}

long fd_tables_add(hostfd file)
{
	OWNED_FD unused = HOSTFD_NONE;
	GUARD(&tables_lock);
	for (size_t i = 0; i < TABLES_MAX; i++) {
		if (i == table_count)
			TRY(table_start_locked());
		if (tables[i].is_full)
			continue;
		long fd = give_order(&tables[i], (struct order){ ADD }, file, &unused);
		if (fd != -EMFILE)
			return (long)(i << FD_BITS) | TRY(fd);
		tables[i].is_full = true;
	}
	return -ENOSPC;
}

static long take(uint64_t number, bool removes, hostfd *out)
{
	GUARD(&tables_lock);
	if (number >> FD_BITS >= table_count)
		return -EBADF;
	struct table *table = &tables[number >> FD_BITS];
	table->is_full &= !removes;
	struct order order = { removes ? REMOVE : FETCH, (int)(number % FDS_MAX) };
	return give_order(table, order, HOSTFD_NONE, out);
}

long fd_tables_fetch(uint64_t number, hostfd *out)
{
	return take(number, false, out);
}

long fd_tables_remove(uint64_t number, hostfd *out)
{
	return take(number, true, out);
}
