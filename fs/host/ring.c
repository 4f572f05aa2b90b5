#include "fs/host/ring.h"

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include "fs/host/io.h"

enum { BATCH_MAX = 64 };
// The host reads ahead no more than its window for one request, and this is the usual window.
#define READ_AHEAD_PIECE ((off_t)128 << 10)
#define READ_AHEAD_MAX ((off_t)256 << 20)

const struct ring_operation ring_operations[RING_OPERATION_COUNT] = {
	{ IORING_OP_FSYNC, "IORING_OP_FSYNC", "flush the files that are open for writing" },
	{ IORING_OP_FADVISE, "IORING_OP_FADVISE", "read ahead" },
};

const struct filter_rule host_ring_rules[] = {
	ALLOW(io_uring_enter, "run a batch", PIN_WITHIN(3, IORING_ENTER_GETEVENTS)),
	ALLOW(io_uring_register, "name a batch's files", PIN(1, IORING_REGISTER_FILES_UPDATE)),
	RULES_END,
};

static struct io_uring ring;
static atomic_bool available; // whoever clears it has the ring

static long restrict_ring(void)
{
	struct io_uring_restriction limits[RING_OPERATION_COUNT + 2] = {
		{ IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_FILES_UPDATE },
		{ IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE },
	};
	for (size_t i = 0; i < RING_OPERATION_COUNT; i++)
		limits[2 + i] =
			(struct io_uring_restriction){ IORING_RESTRICTION_SQE_OP,
						       .sqe_op = ring_operations[i].opcode };
	TRY(io_uring_register_files_sparse(&ring, BATCH_MAX));
	TRY(io_uring_register_restrictions(&ring, limits, ARRAY_SIZE(limits)));
	return io_uring_enable_rings(&ring);
}

bool host_ring_init(void)
{
	if (io_uring_queue_init(BATCH_MAX, &ring, IORING_SETUP_R_DISABLED) < 0)
		return false;
	available = restrict_ring() == 0;
	if (!available)
		io_uring_queue_exit(&ring);
	return available;
}

// Runs the requests that were prepared, for files that have the slots from 0 on.
static long run_batch(const hostfd *files, size_t file_count)
{
	int slots[BATCH_MAX];
	for (size_t i = 0; i < file_count; i++)
		slots[i] = files[i].raw;
	long result = MIN(io_uring_register_files_update(&ring, 0, slots, (unsigned)file_count), 0);
	for (unsigned left = io_uring_sq_ready(&ring); left;) {
		io_uring_submit_and_wait(&ring,
					 left); // after any failure, there is more to wait for
		for (struct io_uring_cqe *done; io_uring_peek_cqe(&ring, &done) == 0; left--) {
			result = result ? result : MIN(done->res, 0);
			io_uring_cqe_seen(&ring, done);
		}
	}
	for (size_t i = 0; i < file_count; i++)
		slots[i] = -1;
	io_uring_register_files_update(&ring, 0, slots, (unsigned)file_count);
	return result;
}

static long flush_batch(const hostfd *files, size_t count)
{
	long result = 0;
	if (!atomic_exchange(&available, false)) {
		for (size_t i = 0; i < count; i++) {
			long flushed = HOST(fsync(files[i].raw));
			result = result ? result : flushed;
		}
		return result;
	}
	for (size_t i = 0; i < count; i++) {
		struct io_uring_sqe *request = io_uring_get_sqe(&ring);
		io_uring_prep_fsync(request, (int)i, 0);
		io_uring_sqe_set_flags(request, IOSQE_FIXED_FILE);
	}
	result = run_batch(files, count);
	available = true;
	return result;
}

long host_flush_files(const hostfd *files, size_t count)
{
	long result = 0;
	for (size_t done = 0; done < count; done += BATCH_MAX) {
		long flushed = flush_batch(files + done, MIN(count - done, (size_t)BATCH_MAX));
		result = result ? result : flushed;
	}
	return result;
}

// Without the ring, a read that will not wait sets the host's own read-ahead going.
static void read_ahead_plainly(hostfd file, off_t offset)
{
	char byte;
	struct iobuf one = iobuf_of(&byte, 1);
	IGNORE(host_read(file, &one, offset, RWF_NOWAIT));
}

void host_read_ahead(hostfd file, off_t offset, off_t len)
{
	struct stat status;
	if (offset < 0 || host_status(file, &status) < 0 || offset >= status.st_size)
		return;
	off_t end = offset +
		    MIN(MIN(len ? len : READ_AHEAD_MAX, READ_AHEAD_MAX), status.st_size - offset);
	if (!atomic_exchange(&available, false)) {
		read_ahead_plainly(file, offset);
		return;
	}
	while (offset < end) {
		for (int i = 0; i < BATCH_MAX && offset < end; i++, offset += READ_AHEAD_PIECE) {
			struct io_uring_sqe *request = io_uring_get_sqe(&ring);
			io_uring_prep_fadvise(request, 0, (uint64_t)offset,
					      MIN(end - offset, READ_AHEAD_PIECE),
					      POSIX_FADV_WILLNEED);
			io_uring_sqe_set_flags(request, IOSQE_FIXED_FILE);
		}
		run_batch(&file, 1);
	}
	available = true;
}
