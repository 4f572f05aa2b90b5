// The receive ring, without which libpcap does not work. In version 2 it is a row of frames, and
// in version 3 of blocks that hold several. The status word of each says whose it is.
#include <sys/uio.h>

#include "base/abi.h"
#include "net/packet/packet.h"

enum { BLOCK_ALIGNMENT = 8, LINK_ROOM = 16, RETIRE_MILLISECONDS = 8 };

static bool has_blocks(const struct packet_socket *p)
{
	return p->version == TPACKET_V3;
}

static size_t ring_size(const struct packet_ring *ring)
{
	return (size_t)ring->shape.tp_block_size * ring->shape.tp_block_nr;
}

static uint32_t slots_in(const struct packet_socket *p)
{
	return has_blocks(p) ? p->ring.shape.tp_block_nr : p->ring.shape.tp_frame_nr;
}

static off_t offset_of(const struct packet_socket *p, uint32_t slot)
{
	const struct tpacket_req3 *shape = &p->ring.shape;
	uint32_t per_block = has_blocks(p) ? 1 : shape->tp_block_size / shape->tp_frame_size;
	return (off_t)(slot / per_block) * shape->tp_block_size +
	       (off_t)(slot % per_block) * shape->tp_frame_size;
}

static off_t status_offset(const struct packet_socket *p, uint32_t slot)
{
	return offset_of(p, slot) +
	       (has_blocks(p) ? (off_t)offsetof(struct tpacket_block_desc, hdr) : 0);
}

static bool is_ours(const struct packet_socket *p, uint32_t slot)
{
	uint32_t status;
	struct iovec word = { &status, sizeof status };
	return preadv2(p->ring.memory->fd.raw, &word, 1, status_offset(p, slot), 0) ==
		       sizeof status &&
	       status == TP_STATUS_KERNEL;
}

static void store(const struct packet_ring *ring, off_t at, const void *data, size_t len)
{
	IGNORE(pwritev2(ring->memory->fd.raw, &(struct iovec){ (void *)data, len }, 1, at, 0));
}

static void hand_over(struct packet_socket *p)
{
	uint32_t status = TP_STATUS_USER | (p->counts.tp_drops ? TP_STATUS_LOSING : 0);
	store(&p->ring, status_offset(p, p->ring.head), &status, sizeof status);
	p->ring.head = (p->ring.head + 1) % slots_in(p);
	waitq_wake(&p->socket.events, POLL_READABLE);
}

static uint32_t first_in_block(const struct tpacket_req3 *shape)
{
	return (uint32_t)(ALIGN_UP(sizeof(struct tpacket_block_desc), BLOCK_ALIGNMENT) +
			  ALIGN_UP(shape->tp_sizeof_priv, BLOCK_ALIGNMENT));
}

static void close_block(struct packet_socket *p)
{
	struct packet_ring *ring = &p->ring;
	struct tpacket_block_desc block = {
		TPACKET_V3, sizeof block,
		.hdr.bh1 = { TP_STATUS_KERNEL, ring->count, first_in_block(&ring->shape),
			     ring->used, ++ring->sequence, ring->first_time, ring->last_time }
	};
	off_t at = offset_of(p, ring->head);
	store(ring, at + ring->last_at, &(uint32_t){ 0 }, sizeof(uint32_t)); // it has no next
	store(ring, at, &block, sizeof block);
	ring->count = 0;
	net_timer_set(p->socket.ns, &ring->retire, NEVER);
	hand_over(p);
}

static void retire(struct net_ns *ns, struct net_timer *timer)
{
	close_block(container_of(timer, struct packet_socket, ring.retire));
}

// Where the bytes begin, so that what follows the link's header is aligned.
static uint32_t data_offset(const struct packet_socket *p, uint16_t network_at)
{
	size_t header = has_blocks(p) ? TPACKET3_HDRLEN : TPACKET2_HDRLEN;
	return (uint32_t)(TPACKET_ALIGN(header + LINK_ROOM) + (size_t)p->reserve - network_at);
}

static void store_frame(struct packet_socket *p, off_t at, const void *header, size_t size,
			const struct capture *capture, uint32_t len)
{
	store(&p->ring, at, header, size);
	store(&p->ring, at + (off_t)TPACKET_ALIGN(size), &capture->from, sizeof capture->from);
	store(&p->ring, at + data_offset(p, capture->network_at), capture->bytes.data, len);
}

bool packet_ring_put(struct packet_socket *p, const struct capture *capture)
{
	struct packet_ring *ring = &p->ring;
	const struct tpacket_req3 *shape = &ring->shape;
	uint32_t data_at = data_offset(p, capture->network_at);
	uint32_t room =
		has_blocks(p) ? shape->tp_block_size - first_in_block(shape) : shape->tp_frame_size;
	uint32_t len = (uint32_t)MIN(capture->bytes.len, (size_t)(room - MIN(room, data_at)));
	uint32_t size = ALIGN_UP(data_at + len, BLOCK_ALIGNMENT);
	if (ring->count && size > shape->tp_block_size - ring->used)
		close_block(p);
	if (size > room || (!ring->count && !is_ours(p, ring->head)))
		return false;
	struct tpacket_bd_ts time = { (uint32_t)(capture->time / SECOND),
				      { (uint32_t)(capture->time % SECOND) } };
	uint16_t link_at = (uint16_t)data_at, network_at = link_at + capture->network_at;
	off_t at = offset_of(p, ring->head);
	if (!has_blocks(p)) {
		struct tpacket2_hdr header = { TP_STATUS_KERNEL, capture->len, len,	    link_at,
					       network_at,	 time.ts_sec,  time.ts_nsec };
		store_frame(p, at, &header, sizeof header, capture, len);
		hand_over(p);
		return true;
	}
	if (!ring->count++) {
		ring->used = first_in_block(shape);
		ring->first_time = time;
		net_timer_set(p->socket.ns, &ring->retire,
			      p->socket.ns->now +
				      (shape->tp_retire_blk_tov ?: RETIRE_MILLISECONDS) *
					      MILLISECOND);
	}
	struct tpacket3_hdr header = { size,	     time.ts_sec,    time.ts_nsec, len,
				       capture->len, TP_STATUS_USER, link_at,	   network_at };
	store_frame(p, at + ring->used, &header, sizeof header, capture, len);
	ring->last_at = ring->used;
	ring->last_time = time;
	ring->used += size;
	return true;
}

bool packet_ring_is_readable(const struct packet_socket *p)
{
	return p->ring.memory && !is_ours(p, (p->ring.head + slots_in(p) - 1) % slots_in(p));
}

long packet_ring_create(struct packet_socket *p, struct cursor request)
{
	struct packet_ring ring = { .retire.fire = retire };
	struct tpacket_req3 *shape = &ring.shape;
	TRY(cur_bytes(&request, shape, has_blocks(p) ? sizeof *shape : sizeof(struct tpacket_req)));
	if (p->ring.memory && (shape->tp_block_nr || host_file_has_several_holders(p->ring.memory)))
		return -EBUSY;
	if (!shape->tp_block_nr) {
		packet_ring_free(p);
		return 0;
	}
	uint32_t block = shape->tp_block_size, frame = shape->tp_frame_size;
	uint32_t least = data_offset(p, LINK_ROOM);
	if (p->version == TPACKET_V1 || block % ABI_PAGE || frame < least ||
	    frame % TPACKET_ALIGNMENT || frame > block ||
	    (uint64_t)(block / frame) * shape->tp_block_nr != shape->tp_frame_nr ||
	    shape->tp_sizeof_priv >= block || first_in_block(shape) + (uint64_t)least > block)
		return -EINVAL;
	size_t size = ring_size(&ring);
	struct account *account = p->socket.account;
	if (size > MIN((size_t)PACKET_RING_MAX, account_room(account, USE_SOCKETS)))
		return -ENOMEM;
	hostfd memfd;
	TRY(host_memfd("packets", size, &memfd));
	if (!(ring.memory = host_file_new(account, memfd)))
		return -ENOMEM;
	account_force(account, USE_SOCKETS, size);
	p->ring = ring;
	return 0;
}

// A mapping holds the socket's file, so there is none by now.
void packet_ring_free(struct packet_socket *p)
{
	if (!p->ring.memory)
		return;
	net_timer_set(p->socket.ns, &p->ring.retire, NEVER);
	account_refund_for(p->socket.account, USE_SOCKETS, ring_size(&p->ring));
	host_file_put(p->ring.memory);
	p->ring = (struct packet_ring){ NULL };
}
