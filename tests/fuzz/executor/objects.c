// Names what a call acts on, so that a rule can tie a difference to one object. Only the run on
// Linux asks: in picket, these extra calls would keep the program's own off their fast paths.

#include <dirent.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "sentry/syscall/kinds.h"
#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { MQUEUE_MAGIC = 0x19800202, PIDFS_MAGIC = 0x50494446 };

bool naming_objects;
dev_t home_device;

static struct object *object_find(dev_t device, ino_t inode)
{
	for (unsigned i = 0; i < shared->object_count; i++)
		if (shared->objects[i].device == device && shared->objects[i].inode == inode)
			return &shared->objects[i];
	return NULL;
}

static const char *socket_kind(int fd)
{
	int family = 0, type = 0;
	socklen_t len = sizeof family;
	if (CALL(getsockopt, fd, SOL_SOCKET, SO_DOMAIN, (long)&family, (long)&len) < 0 ||
	    CALL(getsockopt, fd, SOL_SOCKET, SO_TYPE, (long)&type, (long)&len) < 0)
		return "node";
	if (family == AF_UNIX)
		return type == SOCK_DGRAM ? "unix,datagram" : "unix,stream";
	return type == SOCK_DGRAM ? "udp" : "tcp";
}

static const char *kind_of(const struct stat *status, int fd)
{
	struct statfs filesystem = { 0 };
	int queued;
	CALL(fstatfs, fd, (long)&filesystem);
	if (filesystem.f_type == PIDFS_MAGIC)
		return "pidfd";
	if (filesystem.f_type == ANON_INODE_FS_MAGIC)
		return CALL(ioctl, fd, FIONREAD, (long)&queued) == 0 ? "inotify" : "event";
	if (filesystem.f_type == MQUEUE_MAGIC)
		return "queue";
	bool at_home = status->st_dev == home_device;
	switch (status->st_mode & S_IFMT) {
	case S_IFREG:
		return at_home ? "file" : "memfd";
	case S_IFIFO:
		return at_home ? "fifo" : "pipe";
	case S_IFCHR:
		return status->st_rdev == makedev(1, 5) ? "device,zero" : "device";
	case S_IFDIR:
		return "directory";
	case S_IFLNK:
		return "link";
	case S_IFSOCK:
		return socket_kind(fd);
	default:
		return "event";
	}
}

void name_object(struct note *note, const struct stat *status, int fd)
{
	if (!naming_objects)
		return;
	const char *kind = kind_of(status, fd);
	struct object *object = object_find(status->st_dev, status->st_ino);
	if (object && fd < 0) {
		kind = object->kind; // a descriptor may have told more than a path does
	} else if (!object) {
		CHECK(shared->object_count < OBJECTS_MAX);
		object = &shared->objects[shared->object_count++];
		*object = (struct object){ status->st_dev, status->st_ino, kind };
	}
	long flags = MAX(CALL(fcntl, fd, F_GETFL), 0L);
	note_add(note, "<%s%s%s%s#%td> ", kind, flags & O_PATH ? ",path" : "",
		 S_ISFIFO(status->st_mode) && flags & O_ACCMODE ? ",writable" : "",
		 S_ISREG(status->st_mode) && !status->st_size ? ",empty" : "",
		 object - shared->objects);
}

static void name_descriptor(struct note *note, int fd)
{
	struct stat status = { 0 };
	if (CALL(fstat, fd, (long)&status) == 0)
		name_object(note, &status, fd);
}

// Gives whether the path that is argument `at` exists.
static bool name_path(struct note *note, const struct row *row, const long *arguments, int at)
{
	long directory = at && row->kinds[at - 1] == KIND_DIRFD ? arguments[at - 1] : AT_FDCWD;
	long path = arguments[at];
	struct stat status = { 0 };
	if (CALL(newfstatat, directory, path, (long)&status, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	name_object(note, &status, -1);
	if (S_ISLNK(status.st_mode) && CALL(newfstatat, directory, path, (long)&status, 0) == 0)
		name_object(note, &status, -1);
	return true;
}

// The descriptors in a line's SCM_RIGHTS messages.
static void name_rights(struct note *note, const struct parser *parser)
{
	const struct output *end = parser->outputs + parser->output_count;
	for (const struct output *at = parser->outputs; at + 2 < end; at++) {
		if (at[0].size != sizeof(int) || at[0].before != SOL_SOCKET ||
		    at[1].size != sizeof(int) || at[1].before != SCM_RIGHTS)
			continue;
		for (at += 2; at < end && at->size == sizeof(int); at++)
			name_descriptor(note, (int)at->before);
	}
}

// `line` is one of /proc/self/maps, from its permissions on.
static void name_mapping(struct note *note, char *line)
{
	note_add(note, ":%.4s", line);
	char *at = strchr(line + sizeof "rwxp", ' ');
	unsigned major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
	const struct object *object = object_find(makedev(major, minor), strtoul(at, NULL, 10));
	if (object)
		note_add(note, ",%s#%td", object->kind, object - shared->objects);
}

static void name_memory(struct note *note, unsigned long start, unsigned long len)
{
	char maps[PAGE];
	long fd = CALL(openat, *variable_named("proc"), (long)"self/maps", O_RDONLY);
	long got = CALL(read, fd, (long)maps, sizeof maps - 1);
	CALL(close, fd);
	maps[MAX(got, 0L)] = '\0';
	note_add(note, "<memory");
	unsigned long end = start + MAX(len, 1UL);
	for (char *line = maps, *next; start < end && (next = strchr(line, '\n'));
	     line = next + 1) {
		unsigned long first = strtoul(line, &line, 16), last = strtoul(line + 1, &line, 16);
		if (last <= start)
			continue;
		if (first > start)
			note_add(note, ":hole");
		if (first < end)
			name_mapping(note, line + 1);
		start = last;
	}
	note_add(note, start < end ? ":unknown> " : "> ");
}

void name_byte(long address, int line)
{
	struct note note = { 0 };
	name_memory(&note, address, 1);
	note_send(&note, line);
}

static bool is_in_arena(int kind, long argument)
{
	return (kind == KIND_ADDR || kind == KIND_IN_BYTES || kind == KIND_OUT_BYTES) &&
	       argument >= ARENA && argument < ARENA + ARENA_PAGES * PAGE;
}

long call_and_name(const struct row *row, const long *arguments, const struct parser *parser,
		   int line)
{
	struct note note = { 0 };
	int count = ARRAY_SIZE(row->kinds), missing = -1;
	for (int i = 0; i < count && row->kinds[i]; i++) {
		bool has_size = i + 1 < count && row->kinds[i + 1] == KIND_SIZE;
		if (row->kinds[i] == KIND_FD || row->kinds[i] == KIND_DIRFD)
			name_descriptor(&note, (int)arguments[i]);
		else if (row->kinds[i] == KIND_PATH)
			missing = name_path(&note, row, arguments, i) ? missing : i;
		else if (is_in_arena(row->kinds[i], arguments[i]))
			name_memory(&note, arguments[i], has_size ? arguments[i + 1] : 1);
	}
	if (row->nr == SYS_sendmsg || row->nr == SYS_sendmmsg)
		name_rights(&note, parser);
	note_send(&note, line); // now, since the call may never return
	long result = raw_call(row->nr, arguments);
	note.len = 0;
	if (missing >= 0 && result >= 0 && name_path(&note, row, arguments, missing))
		note_send(&note, line); // the call has made it
	return result;
}
