// How each kind of argument prints. A function gives false if an address says it best.
//
// Trust: the guest's memory may have changed since the call read it.
#include "sentry/syscall/show.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/iobuf.h"
#include "sentry/uaccess/copy.h"

enum { BYTES_SHOWN = 32, STRING_SHOWN = 256, STRINGS_SHOWN = 8, IOVECS_SHOWN = 4 };

struct argument {
	struct text *line;
	struct task *t;
	uint64_t value, next;
	long result;
};

// A list of these ends with a NULL name.
struct named {
	unsigned value;
	const char *name;
};

// clang-format off
#define NAMED(constant) { constant, #constant }
#define NAMES(...) ((const struct named[]){ __VA_ARGS__, { 0 } })
// clang-format on

static void put_quoted(struct text *line, const char *bytes, size_t len, bool cut)
{
	text_printf(line, "\"");
	for (size_t i = 0; i < len; i++) {
		unsigned char c = (unsigned char)bytes[i];
		if (c == '\n' || c == '\t')
			text_printf(line, "\\%c", c == '\n' ? 'n' : 't');
		else if (c < ' ' || c > '~')
			text_printf(line, "\\x%02x", c);
		else
			text_printf(line, "%s%c", c == '"' || c == '\\' ? "\\" : "", c);
	}
	text_printf(line, "\"%s", cut ? "..." : "");
}

static bool put_string(struct text *line, struct task *t, gaddr address)
{
	char string[STRING_SHOWN];
	long len = copy_string_in(t, string, address, sizeof string);
	if (len != -EFAULT)
		put_quoted(line, string, len < 0 ? sizeof string : (size_t)len, len < 0);
	return len != -EFAULT;
}

static bool put_strings(struct text *line, struct task *t, gaddr array)
{
	gaddr string;
	if (copy_in(t, &string, array, sizeof string) < 0)
		return false;
	text_printf(line, "[");
	for (size_t i = 1; !gaddr_is_null(string); i++) {
		text_printf(line, "%s", i > 1 ? ", " : "");
		if (i > STRINGS_SHOWN || !put_string(line, t, string) ||
		    copy_in(t, &string, gaddr_add(array, i * sizeof string), sizeof string) < 0) {
			text_printf(line, "...");
			break;
		}
	}
	text_printf(line, "]");
	return true;
}

static bool put_bytes_at(struct text *line, struct task *t, gaddr address, long len)
{
	char bytes[BYTES_SHOWN];
	size_t shown = MIN((size_t)len, sizeof bytes);
	if (len < 0 || copy_in(t, bytes, address, shown) < 0)
		return false;
	put_quoted(line, bytes, shown, (size_t)len > shown);
	return true;
}

static bool put_choice(const struct argument *a, unsigned value, const struct named *names)
{
	while (names->name && names->value != value)
		names++;
	if (names->name)
		text_printf(a->line, "%s", names->name);
	else
		text_printf(a->line, "%#x", value);
	return true;
}

// `separator` goes before the first.
static bool put_flags(const struct argument *a, const char *separator, unsigned flags,
		      const struct named *names)
{
	for (; names->name; names++) {
		if ((flags & names->value) != names->value)
			continue;
		text_printf(a->line, "%s%s", separator, names->name);
		flags &= ~names->value;
		separator = "|";
	}
	if (flags || !*separator)
		text_printf(a->line, "%s%#x", separator, flags);
	return true;
}

#define SHOW_NUMBER(name, format, T)                       \
	static bool show_##name(const struct argument *a)  \
	{                                                  \
		text_printf(a->line, format, (T)a->value); \
		return true;                               \
	}
SHOW_NUMBER(int, "%d", int)
SHOW_NUMBER(uint, "%u", unsigned)
SHOW_NUMBER(long, "%ld", long)
SHOW_NUMBER(size, "%zu", size_t)
SHOW_NUMBER(hex, "%#lx", uint64_t)
SHOW_NUMBER(hex32, "%#x", unsigned)
SHOW_NUMBER(octal, "%#o", unsigned)

static bool show_address(const struct argument *a)
{
	return false;
}

static bool show_dirfd(const struct argument *a)
{
	return (int)a->value == AT_FDCWD ? put_choice(a, AT_FDCWD, NAMES(NAMED(AT_FDCWD)))
					 : show_int(a);
}

static bool show_signal(const struct argument *a)
{
	const char *name = (int)a->value > 0 ? sigabbrev_np((int)a->value) : NULL;
	if (name)
		text_printf(a->line, "SIG%s", name);
	return name || show_int(a);
}

static bool show_string(const struct argument *a)
{
	return put_string(a->line, a->t, gaddr_of(a->value));
}

static bool show_strings(const struct argument *a)
{
	return put_strings(a->line, a->t, gaddr_of(a->value));
}

static bool show_in_bytes(const struct argument *a)
{
	return put_bytes_at(a->line, a->t, gaddr_of(a->value), (long)a->next);
}

static bool show_out_bytes(const struct argument *a)
{
	return put_bytes_at(a->line, a->t, gaddr_of(a->value), a->result);
}

static bool fetch(const struct argument *a, void *out, size_t size)
{
	return copy_in(a->t, out, gaddr_of(a->value), size) == 0;
}

// Only the bytes that the call moved, so that it serves for reading and for writing.
static bool show_iovecs(const struct argument *a)
{
	struct span spans[IOVECS_SHOWN];
	size_t count = MIN(a->next, ARRAY_SIZE(spans)), left = (size_t)a->result;
	if (a->result < 0 || !fetch(a, spans, count * sizeof spans[0]))
		return false;
	text_printf(a->line, "[");
	for (size_t i = 0; i < count; i++) {
		size_t len = MIN(spans[i].len, left);
		left -= len;
		text_printf(a->line, "%s", i ? ", " : "");
		put_bytes_at(a->line, a->t, gaddr_of(spans[i].address), (long)len);
	}
	text_printf(a->line, "%s]", a->next > count ? ", ..." : "");
	return true;
}

static bool show_timespec(const struct argument *a)
{
	struct timespec time;
	if (!fetch(a, &time, sizeof time))
		return false;
	text_printf(a->line, "{%ld s, %ld ns}", time.tv_sec, time.tv_nsec);
	return true;
}

static bool show_out_fds(const struct argument *a)
{
	int fds[2];
	if (a->result < 0 || !fetch(a, fds, sizeof fds))
		return false;
	text_printf(a->line, "[%d, %d]", fds[0], fds[1]);
	return true;
}

static bool show_out_stat(const struct argument *a)
{
	struct stat status;
	if (a->result < 0 || !fetch(a, &status, sizeof status))
		return false;
	text_printf(a->line, "{");
	put_choice(a, status.st_mode & S_IFMT,
		   NAMES(NAMED(S_IFREG), NAMED(S_IFDIR), NAMED(S_IFLNK), NAMED(S_IFCHR),
			 NAMED(S_IFBLK), NAMED(S_IFIFO), NAMED(S_IFSOCK)));
	text_printf(a->line, "|%#o, %ld bytes}", status.st_mode & ALLPERMS, status.st_size);
	return true;
}

static bool show_sockaddr(const struct argument *a)
{
	union {
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	} address = { .local = { 0 } };
	size_t len = MIN((size_t)(unsigned)a->next, sizeof address.local);
	size_t path_at = offsetof(struct sockaddr_un, sun_path);
	if (len <= path_at || !fetch(a, &address, len))
		return false;
	char text[INET6_ADDRSTRLEN];
	const char *path = address.local.sun_path;
	switch (address.local.sun_family) {
	case AF_INET:
		text_printf(a->line, "%s:%u",
			    inet_ntop(AF_INET, &address.v4.sin_addr, text, sizeof text),
			    ntohs(address.v4.sin_port));
		return true;
	case AF_INET6:
		text_printf(a->line, "[%s]:%u",
			    inet_ntop(AF_INET6, &address.v6.sin6_addr, text, sizeof text),
			    ntohs(address.v6.sin6_port));
		return true;
	case AF_UNIX:
		put_quoted(a->line, path, *path ? strnlen(path, len - path_at) : len - path_at,
			   false);
		return true;
	default:
		return false;
	}
}

static bool show_open_flags(const struct argument *a)
{
	put_choice(a, a->value & O_ACCMODE, NAMES(NAMED(O_RDONLY), NAMED(O_WRONLY), NAMED(O_RDWR)));
	return put_flags(a, "|", (unsigned)a->value & ~O_ACCMODE,
			 NAMES(NAMED(O_TMPFILE), NAMED(O_SYNC), NAMED(O_CREAT), NAMED(O_EXCL),
			       NAMED(O_NOCTTY), NAMED(O_TRUNC), NAMED(O_APPEND), NAMED(O_NONBLOCK),
			       NAMED(O_DSYNC), NAMED(O_DIRECT), NAMED(O_DIRECTORY),
			       NAMED(O_NOFOLLOW), NAMED(O_NOATIME), NAMED(O_CLOEXEC),
			       NAMED(O_PATH)));
}

static bool show_socket_type(const struct argument *a)
{
	enum { TYPE_MASK = 0xf };
	put_choice(a, a->value & TYPE_MASK,
		   NAMES(NAMED(SOCK_STREAM), NAMED(SOCK_DGRAM), NAMED(SOCK_RAW),
			 NAMED(SOCK_SEQPACKET)));
	return put_flags(a, "|", (unsigned)a->value & ~TYPE_MASK,
			 NAMES(NAMED(SOCK_CLOEXEC), NAMED(SOCK_NONBLOCK)));
}

static bool show_futex_op(const struct argument *a)
{
	put_choice(a, (unsigned)a->value & FUTEX_CMD_MASK,
		   NAMES(NAMED(FUTEX_WAIT), NAMED(FUTEX_WAKE), NAMED(FUTEX_REQUEUE),
			 NAMED(FUTEX_CMP_REQUEUE), NAMED(FUTEX_WAKE_OP), NAMED(FUTEX_LOCK_PI),
			 NAMED(FUTEX_UNLOCK_PI), NAMED(FUTEX_WAIT_BITSET),
			 NAMED(FUTEX_WAKE_BITSET)));
	return put_flags(a, "|", (unsigned)a->value & ~FUTEX_CMD_MASK,
			 NAMES(NAMED(FUTEX_PRIVATE_FLAG), NAMED(FUTEX_CLOCK_REALTIME)));
}

#define SHOW_CHOICE(name, ...)                                                \
	static bool show_##name(const struct argument *a)                     \
	{                                                                     \
		return put_choice(a, (unsigned)a->value, NAMES(__VA_ARGS__)); \
	}
#define SHOW_FLAGS(name, ...)                                                    \
	static bool show_##name(const struct argument *a)                        \
	{                                                                        \
		return put_flags(a, "", (unsigned)a->value, NAMES(__VA_ARGS__)); \
	}
SHOW_CHOICE(family, NAMED(AF_UNIX), NAMED(AF_INET), NAMED(AF_INET6), NAMED(AF_NETLINK),
	    NAMED(AF_PACKET))
SHOW_CHOICE(whence, NAMED(SEEK_SET), NAMED(SEEK_CUR), NAMED(SEEK_END), NAMED(SEEK_DATA),
	    NAMED(SEEK_HOLE))
SHOW_CHOICE(fcntl, NAMED(F_DUPFD), NAMED(F_DUPFD_CLOEXEC), NAMED(F_GETFD), NAMED(F_SETFD),
	    NAMED(F_GETFL), NAMED(F_SETFL), NAMED(F_GETLK), NAMED(F_SETLK), NAMED(F_SETLKW),
	    NAMED(F_OFD_GETLK), NAMED(F_OFD_SETLK), NAMED(F_OFD_SETLKW), NAMED(F_SETOWN),
	    NAMED(F_SETPIPE_SZ), NAMED(F_GETPIPE_SZ), NAMED(F_ADD_SEALS))
SHOW_CHOICE(ioctl, NAMED(TCGETS), NAMED(TCSETS), NAMED(TCSETSW), NAMED(TCSETSF), NAMED(TIOCGWINSZ),
	    NAMED(TIOCSWINSZ), NAMED(TIOCGPGRP), NAMED(TIOCSPGRP), NAMED(TIOCSCTTY), NAMED(TIOCSTI),
	    NAMED(FIONREAD), NAMED(FIONBIO), NAMED(FIOCLEX), NAMED(FIONCLEX))
SHOW_FLAGS(access, NAMED(R_OK), NAMED(W_OK), NAMED(X_OK))
SHOW_FLAGS(prot, NAMED(PROT_READ), NAMED(PROT_WRITE), NAMED(PROT_EXEC))
SHOW_FLAGS(map_flags, NAMED(MAP_SHARED), NAMED(MAP_PRIVATE), NAMED(MAP_FIXED), NAMED(MAP_ANONYMOUS),
	   NAMED(MAP_GROWSDOWN), NAMED(MAP_DENYWRITE), NAMED(MAP_LOCKED), NAMED(MAP_NORESERVE),
	   NAMED(MAP_POPULATE), NAMED(MAP_STACK), NAMED(MAP_HUGETLB), NAMED(MAP_FIXED_NOREPLACE))
SHOW_FLAGS(path_flags, NAMED(AT_SYMLINK_NOFOLLOW), NAMED(AT_REMOVEDIR), NAMED(AT_SYMLINK_FOLLOW),
	   NAMED(AT_NO_AUTOMOUNT), NAMED(AT_EMPTY_PATH))
SHOW_FLAGS(clone_flags, NAMED(CLONE_VM), NAMED(CLONE_FS), NAMED(CLONE_FILES), NAMED(CLONE_SIGHAND),
	   NAMED(CLONE_PIDFD), NAMED(CLONE_VFORK), NAMED(CLONE_PARENT), NAMED(CLONE_THREAD),
	   NAMED(CLONE_NEWNS), NAMED(CLONE_SYSVSEM), NAMED(CLONE_SETTLS),
	   NAMED(CLONE_PARENT_SETTID), NAMED(CLONE_CHILD_CLEARTID), NAMED(CLONE_CHILD_SETTID),
	   NAMED(CLONE_NEWUSER), NAMED(CLONE_NEWPID), NAMED(CLONE_NEWNET), NAMED(SIGCHLD))

void show_arguments(struct text *line, struct task *t, const struct syscall *call,
		    const uint64_t *arguments, long result)
{
#define SHOW_OF(name, T, show, ...) [KIND_##name] = show,
	static bool (*const by_kind[])(const struct argument *) = { ARGUMENT_KINDS(SHOW_OF) };
	for (int i = 0; i < SYSCALL_ARGUMENTS && call->kinds[i] != KIND_NONE; i++) {
		uint64_t next = i + 1 < SYSCALL_ARGUMENTS ? arguments[i + 1] : 0;
		text_printf(line, "%s", i ? ", " : "");
		if (!by_kind[call->kinds[i]](
			    &(struct argument){ line, t, arguments[i], next, result }))
			text_printf(line, arguments[i] ? "%#lx" : "NULL", arguments[i]);
	}
}
