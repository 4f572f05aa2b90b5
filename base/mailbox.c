#include "base/mailbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

#define PATIENCE (50 * MILLISECOND)

// Where the receiving side will look for its next message.
enum { AT_SOCKET, AWAKE, ASLEEP, DELIVERED };

struct mailbox {
	struct tray {
		_Atomic uint32_t state;
		uint32_t len;
		uint8_t bytes[ABI_PAGE / 2 - 2 * sizeof(uint32_t)];
	} trays[2]; // by the side that receives
};

long mailbox_make(hostfd *out)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(host_memfd("mailbox", sizeof(struct mailbox), &file));
	TRY(HOST(fcntl(file.raw, F_ADD_SEALS, F_SEAL_SHRINK)));
	*out = hostfd_move(&file);
	return 0;
}

long mailbox_map(hostfd file, struct mailbox **out)
{
	long seals = HOST(fcntl(file.raw, F_GET_SEALS));
	if (seals < 0 || !(seals & F_SEAL_SHRINK) ||
	    HOST(lseek(file.raw, 0, SEEK_END)) != sizeof **out)
		return -EBADF;
	*out = (void *)TRY(
		HOST(mmap(NULL, sizeof **out, PROT_READ | PROT_WRITE, MAP_SHARED, file.raw, 0)));
	return 0;
}

void mailbox_put(struct mailbox *mailbox)
{
	munmap(mailbox, sizeof *mailbox);
}

void channel_end_close(struct channel_end *end)
{
	hostfd_close(&end->socket);
	OWNED(mailbox) mailbox = MOVE(end->mailbox);
}

// Gives the length, or 0 if the message does not fit.
static size_t tray_fill(struct tray *tray, const struct iovec *parts, size_t count)
{
	size_t len = 0;
	for (size_t i = 0; i < count; i++) {
		if (parts[i].iov_len > sizeof tray->bytes - len)
			return 0;
		if (parts[i].iov_len)
			memcpy(tray->bytes + len, parts[i].iov_base, parts[i].iov_len);
		len += parts[i].iov_len;
	}
	tray->len = (uint32_t)len;
	return len;
}

static long tray_empty(const struct tray *tray, const struct iovec *parts, size_t count)
{
	size_t len = READ_ONCE(tray->len), done = 0;
	for (size_t i = 0; i < count && done < len && len <= sizeof tray->bytes; i++) {
		size_t piece = MIN(parts[i].iov_len, len - done);
		if (piece)
			memcpy(parts[i].iov_base, tray->bytes + done, piece);
		done += piece;
	}
	atomic_signal_fence(memory_order_seq_cst);
	return done == len ? (long)len : -EMSGSIZE;
}

long channel_send(const struct channel_end *end, const struct iovec *parts, size_t count,
		  hostfd passed, const struct gofer_spares *spares)
{
	if (!end->mailbox)
		return gofer_send_with_spares(end->socket, parts, count, passed, spares);
	struct tray *tray = &end->mailbox->trays[!end->side];
	long len = passed.raw < 0 ? (long)tray_fill(tray, parts, count) : 0;
	uint32_t was = tray->state;
	while (was != AT_SOCKET &&
	       !atomic_compare_exchange_strong(&tray->state, &was, len ? DELIVERED : AT_SOCKET))
		continue;
	if (!len || was == AT_SOCKET)
		len = gofer_send_with_spares(end->socket, parts, count, passed, spares);
	if (was == ASLEEP)
		host_futex_wake(&tray->state, true);
	return len;
}

void channel_expect_descriptor(const struct channel_end *end)
{
	if (end->mailbox)
		end->mailbox->trays[end->side].state = AT_SOCKET;
}

// False if the message is to come by the socket.
static bool tray_await(struct tray *tray)
{
	uint32_t state = AWAKE;
	atomic_compare_exchange_strong(&tray->state, &state, ASLEEP);
	while ((state = tray->state) == ASLEEP)
		if (host_futex_wait(&tray->state, ASLEEP, deadline_after(PATIENCE), true) ==
		    -ETIMEDOUT)
			atomic_compare_exchange_strong(&tray->state, &state, AT_SOCKET);
	return state == DELIVERED;
}

long channel_receive(const struct channel_end *end, const struct iovec *parts, size_t count,
		     hostfd *passed, struct gofer_spares *spares)
{
	struct tray *tray = end->mailbox ? &end->mailbox->trays[end->side] : NULL;
	long len = tray && tray_await(tray)
			   ? tray_empty(tray, parts, count)
			   : gofer_receive_with_spares(end->socket, parts, count, passed, spares);
	if (tray && len != -EAGAIN && len != -EINTR)
		tray->state = AWAKE;
	return len;
}
