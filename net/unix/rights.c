// Files in flight, and the collection of sockets that only each other's queues keep open.
#include "net/unix/unix.h"

// These bound the time that a collection takes, and its average for each socket that is closed.
enum { SOCKETS_IN_FLIGHT_MAX = 32768, VISITS_PER_CLOSE = 128 };

// Under unix_lock.
static struct list in_flight; // of unix_socket.in_flight_node
static size_t in_flight_count, visits_earned;

static struct unix_socket *passed_socket(const struct passed_file *passed)
{
	return passed->socket && passed->socket->family == AF_UNIX ? unix_of(passed->socket) : NULL;
}

struct rights *rights_copy(struct account *account, const struct rights *rights)
{
	struct rights *copy = NEW_FLEX(account, struct rights, files, rights->count);
	if (!copy)
		return NULL;
	copy->count = rights->count;
	for (size_t i = 0; i < rights->count; i++)
		copy->files[i] = (struct passed_file){ handle_copy(rights->files[i].file),
						       rights->files[i].socket };
	return copy;
}

long rights_depart_locked(struct rights *rights)
{
	for (size_t i = 0; i < rights->count; i++)
		if (passed_socket(&rights->files[i]) && in_flight_count >= SOCKETS_IN_FLIGHT_MAX)
			return -ETOOMANYREFS;
	for (size_t i = 0; i < rights->count; i++) {
		struct unix_socket *u = passed_socket(&rights->files[i]);
		if (!u)
			continue;
		in_flight_count++;
		u->file = rights->files[i].file;
		if (u->in_flight++ == 0)
			list_append(&in_flight, &u->in_flight_node);
	}
	return 0;
}

void rights_arrive_locked(struct rights *rights)
{
	for (size_t i = 0; i < rights->count; i++) {
		struct unix_socket *u = passed_socket(&rights->files[i]);
		if (!u)
			continue;
		in_flight_count--;
		if (--u->in_flight == 0)
			list_remove(&in_flight, &u->in_flight_node);
	}
}

typedef void visitor(struct unix_socket *passed, struct list *reached);

static void visit_queue(struct unix_socket *u, visitor *visit, struct list *reached)
{
	LIST_FOR_EACH(message, &u->messages, struct unix_message, node)
		for (size_t i = 0; message->rights && i < message->rights->count; i++) {
			struct unix_socket *passed = passed_socket(&message->rights->files[i]);
			if (passed)
				visit(passed, reached);
		}
}

// Visits every socket that could be received through `u`.
static void visit_passed(struct unix_socket *u, visitor *visit, struct list *reached)
{
	visit_queue(u, visit, reached);
	LIST_FOR_EACH(connection, &u->pending, struct unix_socket, pending_node)
		visit_queue(connection, visit, reached);
}

static void discount(struct unix_socket *passed, struct list *reached)
{
	passed->unexplained--;
}

static void reach(struct unix_socket *passed, struct list *reached)
{
	if (passed->unreached)
		list_append(reached, &passed->reached_node);
	passed->unreached = false;
}

// A socket is alive if its file has a reference that the queues of the sockets in flight do not
// explain, or if it is in the queue of one that is alive.
static void collect_locked(struct list *discarded)
{
	visits_earned = 0;
	bool suspects = false;
	LIST_FOR_EACH(u, &in_flight, struct unix_socket, in_flight_node) {
		u->unexplained = u->file.ops->count(u->file.object);
		u->unreached = true;
		suspects |= u->unexplained == u->in_flight;
	}
	if (!suspects)
		return;
	LIST_FOR_EACH(u, &in_flight, struct unix_socket, in_flight_node)
		visit_passed(u, discount, NULL);
	struct list reached = { 0 };
	LIST_FOR_EACH(u, &in_flight, struct unix_socket, in_flight_node)
		if (u->unexplained > 0)
			reach(u, &reached);
	while (!list_is_empty(&reached)) {
		struct unix_socket *u =
			container_of(reached.first, struct unix_socket, reached_node);
		list_remove(&reached, &u->reached_node);
		visit_passed(u, reach, &reached);
	}
	struct list dead = { 0 };
	LIST_FOR_EACH(u, &in_flight, struct unix_socket, in_flight_node)
		if (u->unreached)
			list_append(&dead, &u->reached_node);
	LIST_FOR_EACH(u, &dead, struct unix_socket, reached_node) {
		list_remove(&dead, &u->reached_node);
		unix_purge_locked(u, discarded);
		LIST_FOR_EACH(connection, &u->pending, struct unix_socket, pending_node)
			unix_purge_locked(connection, discarded);
	}
}

void unix_collect_cycles_locked(struct list *discarded)
{
	visits_earned += VISITS_PER_CLOSE;
	if (visits_earned >= in_flight_count)
		collect_locked(discarded);
}

void unix_collect_garbage(void)
{
	DISCARDED(discarded);
	GUARD(&unix_lock);
	collect_locked(&discarded);
}
