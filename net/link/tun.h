// Tun and tap links, whose far end is a program. Each open file of /dev/net/tun is a queue.
//
// Linux:   what is read is always cut to the MTU and has its checksum, whatever offloads were asked
//          for. There are no filters.
// Locking: these take the lock themselves, unless they take an interface.
#pragma once

#include "base/iobuf.h"
#include "base/wait.h"
#include "net/link/frame.h"

enum { TUN_QUEUES_MAX = 256, TUN_NO_ID = -1 };
enum { TUN_OFFLOAD_SIZE_MIN = 10, TUN_OFFLOAD_SIZE_MAX = 256 };

struct tun {
	struct ethernet ethernet; // of which a tun that is no tap uses only the interface
	uint16_t flags;		  // those of TUNSETIFF, and IFF_PERSIST
	uid_t owner;
	gid_t group;
	int offload_size; // of the virtio-net header
	struct list queues;
	size_t queue_count;
};

struct tun_queue {
	struct net_ns *ns; // in which it was opened; the reference is the file's
	struct account *account;
	struct waitq events;

	struct tun *tun; // NULL until it is attached, and once the link is deleted
	struct list_node node;
	bool is_paused;
	struct list packets;
	size_t count;
};

// NULL if it is something else.
struct tun *tun_of(const struct interface *interface);
// As link_new. It has no carrier until a queue is attached.
MUST_USE long tun_new(struct net_ns *ns, uint16_t flags, struct interface **out);
MUST_USE long tun_attach_locked(struct tun_queue *queue, struct tun *tun);
// Deletes the link with its last queue, unless it persists.
void tun_detach(struct tun_queue *queue);
MUST_USE long tun_read(struct tun_queue *queue, struct iobuf *buf);
MUST_USE long tun_write(struct tun_queue *queue, struct iobuf *buf);
uint32_t tun_poll(struct tun_queue *queue);
MUST_USE long tun_ioctl(struct tun_queue *queue, const struct cred *cred, unsigned request,
			uint64_t value, void *argument);
// How many bytes of its argument a request reads and writes. -EINVAL if it is unknown.
struct tun_argument {
	size_t in, out;
};
MUST_USE long tun_describe_request(unsigned request, struct tun_argument *out);
