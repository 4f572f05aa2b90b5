// The syscalls that a stub answers alone, without a crossing.
//
// Theory of operation
//
// The Sentry publishes a little of a thread's own state in `struct answers`, and may withdraw any
// of it at any time. The stub answers a call if that state is enough, and reports anything unusual
// to the Sentry. The guest can rewrite the state, so it holds only what the guest could learn
// anyway, and a lie misleads only the process that tells it. A tracer, --strace, or a guest seccomp
// filter that might refuse one of these calls turns them all off.
//
// - The ids, rt_sigprocmask, and futex waits and wakes need no more state. But a thread that
//   busy-polls a link reports its waits, and all report their wakes once futex_waitv is in use.
// - rt_sigaction is answered if it only asks, about an action that was never set.
// - brk is answered within the memory that the heap has given back. The Sentry's map, and so
//   /proc, follows at the next event (sentry/mm/heap.c).
// - lseek is answered for a low descriptor that is the only way to its regular file. The Sentry
//   delegates the position, and recalls it whenever anything looks the descriptor up (fdtable.h).
// - fstat, isatty, the first reads, one read at the end, and close are answered for the file that
//   was opened last (delegation.h). The reply to the open carries as much data as the previous
//   file's first read asked for, which lasts until the next crossing.
// - readlink is answered with EINVAL for directories that the Sentry has listed, because realpath
//   asks about the same ones again and again (known_paths.h).
//
// rt_sigaction, brk, lseek and the delegated file are answered only in a process with one thread.

#include <asm/ioctls.h>
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/mman.h>

#include "base/abi.h"
#include "platform/stub/stub.h"

#define UNBLOCKABLE (1UL << (SIGKILL - 1) | 1UL << (SIGSTOP - 1))

static bool answer(struct stub_thread *t, long result)
{
	t->regs.rax = result;
	return true;
}

static bool answer_sigprocmask(struct stub_thread *t, struct answers *answers)
{
	const struct regs *r = &t->regs;
	uint64_t old = answers->blocked, given = 0;
	if (r->r10 != sizeof old || r->rdi > SIG_SETMASK)
		return false;
	if (r->rsi && guarded_copy(&given, (const void *)r->rsi, sizeof given) < 0)
		return false;
	if (r->rsi) {
		uint64_t mask = r->rdi == SIG_BLOCK	? old | given
				: r->rdi == SIG_UNBLOCK ? old & ~given
							: given;
		answers->blocked = mask & ~UNBLOCKABLE;
		if (answers->maybe_pending & (old ^ mask))
			*t->interrupt = 1;
	}
	return answer(t, r->rdx ? guarded_copy((void *)r->rdx, &old, sizeof old) : 0);
}

static bool answer_sigaction(struct stub_thread *t, const struct answers *answers)
{
	static const uint64_t untouched[4];
	const struct regs *r = &t->regs;
	uint64_t bit = r->rdi - 1;
	return !r->rsi && r->r10 == sizeof(uint64_t) && bit < 64 &&
	       answers->untouched_signals >> bit & 1 &&
	       guarded_copy((void *)r->rdx, untouched, sizeof untouched) == 0 && answer(t, 0);
}

// Moves the border between the heap and its reserve, with the host calls that the Sentry would
// order.
static bool answer_brk(struct stub_thread *t, struct answers *answers)
{
	uint64_t wanted = t->regs.rdi;
	if (wanted < answers->brk_floor || wanted >= answers->brk_ceiling)
		return false;
	uint64_t old_end = ALIGN_UP(answers->brk, ABI_PAGE), end = ALIGN_UP(wanted, ABI_PAGE);
	if (end > old_end &&
	    HOST_CALL(mprotect, old_end, end - old_end, PROT_READ | PROT_WRITE) < 0)
		return false;
	if (end < old_end && HOST_CALL(mmap, end, old_end - end, PROT_NONE,
				       MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1) < 0)
		return false;
	answers->brk = wanted;
	return answer(t, (long)wanted);
}

static bool answer_futex(struct stub_thread *t)
{
	const struct regs *r = &t->regs;
	const uint64_t a[6] = { r->rdi, (uint32_t)r->rsi, r->rdx, r->r10, r->r8, r->r9 };
	uint64_t command = a[1] & FUTEX_CMD_MASK;
	if (a[0] >= GUEST_TOP)
		return false;
	if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET)
		return !t->slot->answers.reports_wakes &&
		       answer(t, HOST_CALL(futex, a[0], a[1], a[2], 0, 0, a[5]));
	// An interrupted wait is reported as if it had not begun, which would stretch a relative
	// timeout.
	if (command != FUTEX_WAIT_BITSET && (command != FUTEX_WAIT || a[3]))
		return false;
	if (t->slot->answers.reports_waits)
		return false;
	long result = stub_wait(t, a);
	return result != -EINTR && answer(t, result);
}

static bool answer_lseek(struct stub_thread *t, struct answers *answers)
{
	const struct regs *r = &t->regs;
	if (r->rdi >= DELEGATED_POSITIONS || (r->rdx != SEEK_SET && r->rdx != SEEK_CUR))
		return false;
	uint32_t word = answers->positions[r->rdi];
	uint64_t position = r->rsi + (r->rdx == SEEK_CUR ? word - 1 : 0);
	return word && position < UINT32_MAX &&
	       atomic_compare_exchange_strong(&answers->positions[r->rdi], &word,
					      (uint32_t)position + 1) &&
	       answer(t, (long)position);
}

static bool answer_readlink(struct stub_thread *t, const struct answers *answers, uint64_t address)
{
	char path[KNOWN_PATH_MAX];
	const char *known = answers->directories, *end = known + answers->directories_len;
	if (known == end || guarded_string(path, (const void *)address, sizeof path) < 2)
		return false;
	while (known < end) {
		const char *rest = path;
		while (*known && *known == *rest)
			known++, rest++;
		if (!*rest && (!*known || *known == '/'))
			return answer(t, -EINVAL);
		while (*known++)
			;
	}
	return false;
}

static bool is_delegated(const struct stub_thread *t, uint32_t right)
{
	const struct answers *answers = &t->slot->answers;
	return answers->file_rights & right && t->regs.rdi == answers->file_fd;
}

static bool answer_fstat(struct stub_thread *t, const struct answers *answers, uint64_t out)
{
	return is_delegated(t, MAY_READ) &&
	       guarded_copy((void *)out, &answers->file_status, sizeof answers->file_status) == 0 &&
	       answer(t, 0);
}

// This is how libc spells fstat.
static bool answer_fstatat(struct stub_thread *t, const struct answers *answers)
{
	const struct regs *r = &t->regs;
	char first;
	return r->r10 == AT_EMPTY_PATH && guarded_copy(&first, (const void *)r->rsi, 1) == 0 &&
	       !first && answer_fstat(t, answers, r->rdx);
}

static long read_ahead(struct stub_thread *t, struct answers *answers, uint32_t word)
{
	const struct regs *r = &t->regs;
	struct ahead ahead = t->slot->ahead;
	uint32_t position = word - 1;
	if (position >= ahead.len)
		return -EAGAIN;
	uint32_t len = (uint32_t)MIN(r->rdx, (uint64_t)ahead.len - position);
	if (len < r->rdx && ahead.len != answers->file_status.st_size)
		return -EAGAIN;
	TRY(guarded_copy((void *)r->rsi, t->slot->data + ahead.offset + position, len));
	return atomic_compare_exchange_strong(&answers->positions[r->rdi], &word, word + len)
		       ? (long)len
		       : -EAGAIN;
}

// Only once, and not for a size of 0: the host may have more to give than its size says.
static long read_at_end(struct answers *answers)
{
	bool may = answers->file_status.st_size &&
		   atomic_fetch_and(&answers->file_rights, ~(uint32_t)MAY_GIVE_EOF) & MAY_GIVE_EOF;
	return may ? 0 : -EAGAIN;
}

static bool answer_read(struct stub_thread *t, struct answers *answers)
{
	const struct regs *r = &t->regs;
	if (!is_delegated(t, MAY_READ) || r->rdi >= DELEGATED_POSITIONS || r->rsi >= GUEST_TOP ||
	    r->rdx >= GUEST_TOP - r->rsi)
		return false;
	uint32_t word = answers->positions[r->rdi];
	uint64_t size = (uint64_t)answers->file_status.st_size;
	if (word == 1)
		answers->file_readahead =
			r->rdx < MIN(size, (uint64_t)UINT32_MAX) ? (uint32_t)r->rdx : UINT32_MAX;
	long result = word == size + 1 ? read_at_end(answers) : read_ahead(t, answers, word);
	if (result < 0)
		return false;
	answers->file_reads++;
	answers->file_bytes += (uint32_t)result;
	return answer(t, result);
}

static bool answer_close(struct stub_thread *t, struct answers *answers)
{
	uint32_t rights = answers->file_rights;
	if (!is_delegated(t, MAY_CLOSE) ||
	    !atomic_compare_exchange_strong(&answers->file_rights, &rights, HAS_CLOSED))
		return false;
	if (t->regs.rdi < DELEGATED_POSITIONS)
		answers->positions[t->regs.rdi] = 0;
	return answer(t, 0);
}

bool stub_answer(struct stub_thread *t)
{
	struct answers *answers = &t->slot->answers;
	if (!answers->enabled)
		return false;
	switch (t->regs.orig_rax) {
	case SYS_getpid:
		return answer(t, answers->pid);
	case SYS_gettid:
		return answer(t, answers->tid);
	case SYS_getppid:
		return answer(t, answers->parent);
	case SYS_getuid:
		return answer(t, answers->uid);
	case SYS_geteuid:
		return answer(t, answers->euid);
	case SYS_getgid:
		return answer(t, answers->gid);
	case SYS_getegid:
		return answer(t, answers->egid);
	case SYS_rt_sigprocmask:
		return answer_sigprocmask(t, answers);
	case SYS_rt_sigaction:
		return answer_sigaction(t, answers);
	case SYS_brk:
		return answer_brk(t, answers);
	case SYS_futex:
		return answer_futex(t);
	case SYS_lseek:
		return answer_lseek(t, answers);
	case SYS_readlink:
		return answer_readlink(t, answers, t->regs.rdi);
	case SYS_readlinkat:
		return answer_readlink(t, answers, t->regs.rsi);
	case SYS_fstat:
		return answer_fstat(t, answers, t->regs.rsi);
	case SYS_newfstatat:
		return answer_fstatat(t, answers);
	case SYS_read:
		return answer_read(t, answers);
	case SYS_ioctl:
		return t->regs.rsi == TCGETS && is_delegated(t, MAY_READ) && answer(t, -ENOTTY);
	case SYS_close:
		return answer_close(t, answers);
	default:
		return false;
	}
}
