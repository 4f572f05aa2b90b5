// The stub's side of the descriptor table (published.h).

#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/status.h"
#include "platform/stub/stub.h"

enum { LARGEFILE = 0100000 }; // glibc defines O_LARGEFILE as 0

static uint64_t state_of(const struct descriptor_ref *ref)
{
	return ref->word & FD_STATE;
}

static uint64_t kind_of(const struct descriptor_ref *ref)
{
	return ref->word & FD_KIND;
}

static bool is_stream_or_epoll(const struct descriptor_ref *ref)
{
	return kind_of(ref) == FD_STREAM || kind_of(ref) == FD_EPOLL;
}

static unsigned index_in(uint64_t word)
{
	return (word & FD_INDEX) >> FD_INDEX_SHIFT;
}

// 0 if it is open, -EBADF if it is not, or CROSS.
static long look_up(struct stub_thread *t, uint64_t number, struct descriptor_ref *out)
{
	uint32_t fd = (uint32_t)number;
	if (!t->slot->answers.has_table || fd >= published->fd_count)
		return CROSS;
	out->descriptor = &published->fds[fd];
	out->word = out->descriptor->word;
	out->second = out->descriptor->view;
	out->view = is_stream_or_epoll(out) ? 0 : out->second;
	if (out->word & FD_FROZEN || state_of(out) == FD_RESERVED ||
	    out->descriptor->word != out->word)
		return CROSS;
	out->position = fd_position(out->word);
	out->has_position = state_of(out) == FD_OWN || out->word & FD_MAY_MOVE;
	return state_of(out) == FD_FREE ? -EBADF : 0;
}

bool descriptor_find(struct stub_thread *t, uint64_t fd, struct descriptor_ref *out)
{
	return look_up(t, fd, out) == 0;
}

static bool replace(const struct descriptor_ref *ref, uint64_t word)
{
	uint64_t expected = ref->word;
	return atomic_compare_exchange_strong(&ref->descriptor->word, &expected, word);
}

bool descriptor_move(const struct descriptor_ref *ref, uint64_t position)
{
	return ref->has_position && position <= UINT32_MAX &&
	       replace(ref, fd_with_position(ref->word, (uint32_t)position));
}

static long set_bit(const struct descriptor_ref *ref, uint64_t bit, bool on)
{
	return replace(ref, on ? ref->word | bit : ref->word & ~bit) ? 0 : CROSS;
}

static unsigned __int128 pair_of(uint64_t word, uint64_t view)
{
	return word | (unsigned __int128)view << 64;
}

bool descriptor_replace(const struct descriptor_ref *ref, uint64_t word, uint64_t second)
{
	return __sync_bool_compare_and_swap((unsigned __int128 *)ref->descriptor,
					    pair_of(ref->word, ref->second), pair_of(word, second));
}

static long lowest_free(struct stub_thread *t, uint64_t *word)
{
	uint32_t count = t->slot->answers.has_table ? published->fd_count : 0;
	for (uint32_t fd = 0; fd < count && fd < published->open_limit; fd++)
		if (((*word = published->fds[fd].word) & FD_STATE) == FD_FREE)
			return *word & FD_FROZEN ? CROSS : (long)fd;
	return CROSS;
}

bool descriptor_is_free(struct stub_thread *t)
{
	uint64_t word;
	return lowest_free(t, &word) >= 0;
}

long descriptor_open(struct stub_thread *t, uint64_t view, int flags, bool is_directory)
{
	if (flags & ~(O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_DIRECTORY | O_NOCTTY | LARGEFILE))
		return CROSS;
	uint64_t fresh = FD_OWN | (is_directory ? FD_DIRECTORY : FD_REGULAR) |
			 (flags & O_CLOEXEC ? FD_CLOSE_ON_EXEC : 0) |
			 (flags & O_NONBLOCK ? FD_NONBLOCK : 0) |
			 (flags & O_NOFOLLOW ? FD_OPENED_NOFOLLOW : 0) |
			 (flags & O_DIRECTORY ? FD_OPENED_DIRECTORY : 0);
	struct descriptor_ref ref;
	long fd = TRY(lowest_free(t, &ref.word));
	ref.descriptor = &published->fds[fd];
	ref.second = ref.descriptor->view;
	return descriptor_replace(&ref, fresh | fd_next_serial(ref.word), view) ? fd : CROSS;
}

static bool release(const struct descriptor_ref *ref)
{
	return replace(ref, FD_FREE | fd_next_serial(ref->word));
}

bool descriptor_abandon(struct stub_thread *t, int fd)
{
	struct descriptor_ref ref;
	return descriptor_find(t, (uint64_t)fd, &ref) && state_of(&ref) == FD_OWN && release(&ref);
}

long answer_close(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	TRY(look_up(t, a[0], &ref));
	bool is_own = state_of(&ref) == FD_OWN;
	if (!is_own && !(ref.word & FD_MAY_CLOSE))
		return CROSS;
	if (!is_own)
		published->delegated[index_in(ref.word)].closed_word = ref.word;
	if (!release(&ref))
		return CROSS;
	if (!is_own)
		published->closed |= 1U << index_in(ref.word);
	return 0;
}

// A look at a descriptor's delegation. What it finds is true if look_holds says so afterwards.
struct look {
	const struct delegated *delegated;
	uint64_t version;
};

static bool look_begin(const struct descriptor_ref *ref, uint64_t needs, struct look *out)
{
	out->delegated = &published->delegated[index_in(ref->word)];
	out->version = out->delegated->version;
	return ref->word & FD_DELEGATED && (out->version & needs) == needs &&
	       (uint32_t)ref->descriptor->word == (uint32_t)ref->word;
}

static bool look_holds(const struct look *look)
{
	atomic_thread_fence(memory_order_acquire);
	return look->delegated->version == look->version;
}

static long flags_of(const struct descriptor_ref *ref)
{
	int nonblock = ref->word & FD_NONBLOCK ? O_NONBLOCK : 0;
	if (state_of(ref) == FD_OWN)
		return O_RDONLY | LARGEFILE | nonblock |
		       (ref->word & FD_OPENED_NOFOLLOW ? O_NOFOLLOW : 0) |
		       (ref->word & FD_OPENED_DIRECTORY ? O_DIRECTORY : 0);
	if (ref->has_position && is_stream_or_epoll(ref))
		return (long)(ref->word & FD_ACCESS) >> FD_ACCESS_SHIFT | nonblock;
	struct look look;
	if (!ref->has_position || !look_begin(ref, 0, &look))
		return CROSS;
	int flags = look.delegated->flags;
	return look_holds(&look) ? flags | nonblock : CROSS;
}

static long set_flags(const struct descriptor_ref *ref, uint64_t wanted)
{
	if ((TRY(flags_of(ref)) ^ wanted) & (O_APPEND | O_ASYNC | O_DIRECT | O_NOATIME))
		return CROSS;
	return set_bit(ref, FD_NONBLOCK, wanted & O_NONBLOCK);
}

long answer_fcntl(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	TRY(look_up(t, a[0], &ref));
	switch ((int)a[1]) {
	case F_GETFD:
		return ref.word & FD_CLOSE_ON_EXEC ? FD_CLOEXEC : 0;
	case F_SETFD:
		return set_bit(&ref, FD_CLOSE_ON_EXEC, a[2] & FD_CLOEXEC);
	case F_GETFL:
		return flags_of(&ref);
	case F_SETFL:
		return set_flags(&ref, a[2]);
	default:
		return CROSS;
	}
}

static long set_nonblock(const struct descriptor_ref *ref, uint64_t address)
{
	int on;
	TRY(copy_from_guest(&on, address, sizeof on));
	return ref->has_position ? set_bit(ref, FD_NONBLOCK, on) : CROSS;
}

long answer_ioctl(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	TRY(look_up(t, a[0], &ref));
	if (kind_of(&ref) == FD_PATH)
		return -EBADF;
	switch ((uint32_t)a[1]) {
	case FIOCLEX:
	case FIONCLEX:
		return set_bit(&ref, FD_CLOSE_ON_EXEC, (uint32_t)a[1] == FIOCLEX);
	case FIONBIO:
		return set_nonblock(&ref, a[2]);
	case TCGETS:
	case TCGETS2:
	case TIOCGWINSZ:
	case TIOCGPGRP:
		return kind_of(&ref) == FD_OTHER || kind_of(&ref) == FD_EPOLL ? CROSS : -ENOTTY;
	default:
		return CROSS;
	}
}

static bool delegated_status(struct stub_thread *t, const struct descriptor_ref *ref,
			     struct statx *out)
{
	struct look look;
	if (t->slot->answers.has_slept || !look_begin(ref, HAS_STATUS, &look))
		return false;
	*out = (struct statx){ 0 };
	guarded_copy(out, look.delegated->status, STATX_USED);
	return look_holds(&look);
}

static dev_t device_of(uint64_t major, uint64_t minor)
{
	return (major & 0xfff) << 8 | major >> 12 << 44 | (minor & 0xff) | minor >> 8 << 20;
}

static struct timespec timespec_of(struct statx_timestamp time)
{
	return (struct timespec){ time.tv_sec, time.tv_nsec };
}

long descriptor_stat(struct stub_thread *t, uint64_t fd, uint64_t out)
{
	struct descriptor_ref ref;
	struct statx from;
	if (!descriptor_find(t, fd, &ref))
		return CROSS;
	if (!delegated_status(t, &ref, &from)) {
		struct file_status shown;
		TRY(view_status(t, ref.view, &shown));
		return copy_to_guest(out, &shown.stat, sizeof shown.stat);
	}
	struct stat status = {
		.st_dev = device_of(from.stx_dev_major, from.stx_dev_minor),
		.st_ino = from.stx_ino,
		.st_nlink = from.stx_nlink,
		.st_mode = from.stx_mode,
		.st_uid = from.stx_uid,
		.st_gid = from.stx_gid,
		.st_rdev = device_of(from.stx_rdev_major, from.stx_rdev_minor),
		.st_size = (off_t)from.stx_size,
		.st_blksize = from.stx_blksize,
		.st_blocks = (blkcnt_t)from.stx_blocks,
		.st_atim = timespec_of(from.stx_atime),
		.st_mtim = timespec_of(from.stx_mtime),
		.st_ctim = timespec_of(from.stx_ctime),
	};
	return copy_to_guest(out, &status, sizeof status);
}

long descriptor_statx(struct stub_thread *t, uint64_t fd, uint32_t mask, uint64_t out)
{
	struct descriptor_ref ref;
	struct statx status;
	if (mask & ~(STATX_ALL | STATX_MNT_ID) || !descriptor_find(t, fd, &ref))
		return CROSS;
	if (!delegated_status(t, &ref, &status)) {
		struct file_status shown;
		TRY(view_status(t, ref.view, &shown));
		status = statx_of(&shown, mask);
	}
	return copy_to_guest(out, &status, sizeof status);
}

static long size_of(struct stub_thread *t, const struct descriptor_ref *ref)
{
	struct statx status;
	struct file_status shown;
	if (delegated_status(t, ref, &status))
		return (long)status.stx_size;
	TRY(view_status(t, ref->view, &shown));
	return shown.stat.st_size;
}

long answer_lseek(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	TRY(look_up(t, a[0], &ref));
	uint32_t whence = (uint32_t)a[2];
	if (kind_of(&ref) == FD_STREAM && whence <= SEEK_HOLE)
		return -ESPIPE;
	if (kind_of(&ref) != FD_REGULAR || whence > SEEK_END)
		return CROSS;
	uint64_t position = a[1] + (whence == SEEK_SET	 ? 0
				    : whence == SEEK_CUR ? ref.position
							 : (uint64_t)TRY(size_of(t, &ref)));
	return descriptor_move(&ref, position) ? (long)position : CROSS;
}

static void hint_read(uint64_t reached)
{
	if (reached > published->read_hint)
		atomic_store_explicit(&published->read_hint,
				      (uint32_t)MIN(reached, (uint64_t)WINDOW_SIZE),
				      memory_order_relaxed);
}

static long read_delegated(const struct descriptor_ref *ref, uint64_t address, uint64_t len,
			   uint64_t position)
{
	struct look look;
	if (!look_begin(ref, HAS_DATA, &look))
		return CROSS;
	struct extent data = look.delegated->data;
	hint_read(position + len);
	uint64_t skip = position - data.start;
	if (!look_holds(&look) || skip > data.len || (len > data.len - skip && !data.reaches_end))
		return CROSS;
	if (len >= data.len - skip && data.reaches_end) {
		len = data.len - skip;
		hint_read(WINDOW_SIZE);
	}
	TRY(copy_to_guest(address, published->windows[data.window] + skip, len));
	return look_holds(&look) ? (long)len : CROSS;
}

static long read_at(struct stub_thread *t, const struct descriptor_ref *ref, const uint64_t *a,
		    uint64_t position)
{
	if (kind_of(ref) != FD_REGULAR || !is_guest_range(a[1], a[2]) || position > UINT32_MAX ||
	    t->slot->answers.has_slept)
		return CROSS;
	long count = state_of(ref) == FD_OWN ? CROSS : read_delegated(ref, a[1], a[2], position);
	return count == CROSS ? view_read(t, ref->view, a[1], a[2], position) : count;
}

static long count_read(struct stub_thread *t, long count)
{
	t->slot->answers.reads += count != CROSS;
	t->slot->answers.read_bytes += (uint64_t)MAX(count, 0L);
	return count;
}

long answer_read(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	if (!descriptor_find(t, a[0], &ref) || !ref.has_position)
		return CROSS;
	if (kind_of(&ref) == FD_STREAM)
		return count_read(t, stream_read(t, &ref, a, true));
	long count = TRY(read_at(t, &ref, a, ref.position));
	return descriptor_move(&ref, ref.position + (uint64_t)count) ? count_read(t, count) : CROSS;
}

long answer_pread(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	return descriptor_find(t, a[0], &ref) ? count_read(t, TRY(read_at(t, &ref, a, a[3])))
					      : CROSS;
}
