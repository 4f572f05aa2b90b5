// The trace: what each call gave, in words that are the same on any kernel that agrees with Linux.

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

// Programs set only times before this one, so any later time is the kernel's.
enum { TIME_OF_DAY = 1000000000, DESCRIPTORS_SHOWN = 24, BYTES_SHOWN = 24, ERRNO_MAX = 4095 };

void note_add(struct note *note, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	size_t room = sizeof note->text - note->len;
	note->len +=
		MIN((size_t)vsnprintf(note->text + note->len, room, format, arguments), room - 1);
	va_end(arguments);
}

void note_send(const struct note *note, int line)
{
	char entry[sizeof note->text + 16];
	size_t len = (size_t)sprintf(entry, "%d %.*s\n", line, (int)note->len, note->text);
	size_t at = atomic_fetch_add(&shared->trace_len, len);
	if (at + len <= TRACE_MAX)
		memcpy(shared->trace + at, entry, len);
}

void show_result(struct note *note, long result)
{
	if (result < 0 && result >= -ERRNO_MAX)
		note_add(note, "%s", strerrorname_np((int)-result) ?: "E?");
	else
		note_add(note, result > UINT16_MAX * 16 ? "%#lx" : "%ld", result);
}

void show_bytes(struct note *note, const void *data, size_t len)
{
	const unsigned char *bytes = data;
	char text[4 * BYTES_SHOWN + 1] = "", *end = text;
	for (size_t i = 0; i < MIN(len, (size_t)BYTES_SHOWN); i++)
		if (bytes[i] > ' ' && bytes[i] < 0x7f)
			*end++ = (char)bytes[i];
		else
			end += sprintf(end, "\\%o", bytes[i]);
	note_add(note, " \"%s\"", text);
	uint32_t hash = 0;
	for (size_t i = BYTES_SHOWN; i < len; i++)
		hash = hash * 33 + bytes[i];
	if (len > BYTES_SHOWN)
		note_add(note, "...%zu#%x", len, hash);
}

void show_content(struct note *note, int fd)
{
	static char content[FILE_SIZE_MAX];
	long len = CALL(pread64, fd, (long)content, sizeof content, 0);
	if (len > 0)
		show_bytes(note, content, (size_t)len);
}

static void show_time(struct note *note, const char *name, long seconds, long nanoseconds)
{
	if (seconds < TIME_OF_DAY)
		note_add(note, " %s=%ld.%ld", name, seconds, nanoseconds);
}

void show_stat(struct note *note, const void *data, long result)
{
	const struct stat *status = data;
	note_add(note, " mode=%o links=%lu", status->st_mode, status->st_nlink);
	if (!S_ISDIR(status->st_mode))
		note_add(note, " size=%ld", status->st_size);
	// The others belong to someone outside the container, and their times to the host.
	if (S_ISCHR(status->st_mode) || !(status->st_mode & S_IFMT))
		return;
	note_add(note, " owner=%d:%d", status->st_uid, status->st_gid);
	if (S_ISSOCK(status->st_mode))
		return;
	show_time(note, "mtime", status->st_mtime, status->st_mtim.tv_nsec);
}

// Which calls move it depends on the mount, so it is shown only right after it was set.
static void show_atime(struct note *note, const void *data, long result)
{
	const struct stat *status = data;
	show_time(note, "atime", status->st_atime, status->st_atim.tv_nsec);
}

static void show_statx(struct note *note, const void *data, long result)
{
	const struct statx *x = data;
	struct stat status = { .st_mode = x->stx_mode,
			       .st_nlink = x->stx_nlink,
			       .st_size = (off_t)x->stx_size,
			       .st_uid = x->stx_uid,
			       .st_gid = x->stx_gid,
			       .st_mtim = { x->stx_mtime.tv_sec, x->stx_mtime.tv_nsec } };
	show_stat(note, &status, result);
}

// In an order of their own, since each filesystem has another.
static void show_names(struct note *note, const void *data, long result)
{
	for (const char *last = "";;) {
		const struct dirent64 *least = NULL, *entry;
		for (long at = 0; at < result; at += entry->d_reclen) {
			entry = (const void *)((const char *)data + at);
			if (strcmp(entry->d_name, last) > 0 &&
			    (!least || strcmp(entry->d_name, least->d_name) < 0))
				least = entry;
		}
		if (!least)
			return;
		note_add(note, " %.16s:%d", least->d_name, least->d_type);
		last = least->d_name;
	}
}

static void show_address(struct note *note, const void *data, long result)
{
	const struct sockaddr_in *in = data;
	const char *path = (const char *)data + sizeof(sa_family_t);
	note_add(note, " family=%d", in->sin_family);
	if (in->sin_family == AF_UNIX) {
		bool is_automatic = !path[0] && strspn(path + 1, "0123456789abcdef") == 5;
		int number;
		memcpy(&number, path + 1, sizeof number);
		if (!path[0] && number >= first_port && number < first_port + PORTS)
			note_add(note, " port+%d", number - first_port);
		else
			show_bytes(note, path, is_automatic ? 1 : 1 + strnlen(path + 1, 107));
	} else if (in->sin_family) {
		int port = ntohs(in->sin_port);
		if (port >= first_port && port < first_port + PORTS)
			note_add(note, " port+%d", port - first_port);
		else if (port)
			note_add(note, " ephemeral");
		show_bytes(note, &in->sin_addr, in->sin_family == AF_INET ? 4 : 24);
	}
}

static void show_siginfo(struct note *note, const void *data, long result)
{
	const siginfo_t *info = data;
	note_add(note, " signal=%d code=%d pid=%d uid=%d value=%d", info->si_signo, info->si_code,
		 info->si_pid, info->si_uid, info->si_int);
}

static void show_events(struct note *note, const void *data, long result)
{
	const struct inotify_event *event;
	for (long at = 0; at < result; at += (long)sizeof *event + event->len) {
		event = (const void *)((const char *)data + at);
		note_add(note, " %d:%#x:%.16s", event->wd, event->mask,
			 !event->len || event->name[0] == '#' ? "" : event->name);
	}
}

static const struct view views[] = {
	{ "address", sizeof(struct sockaddr_storage), show_address },
	{ "atime", sizeof(struct stat), show_atime },
	{ "events", PAGE, show_events },
	{ "names", PAGE, show_names },
	{ "siginfo", sizeof(siginfo_t), show_siginfo },
	{ "stat", sizeof(struct stat), show_stat },
	{ "statx", sizeof(struct statx), show_statx },
};

const struct view *view_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		if (!strcmp(views[i].name, name))
			return &views[i];
	bad_program("unknown view", name);
}

void show_descriptors(int line)
{
	struct pollfd polls[DESCRIPTORS_SHOWN];
	for (int fd = 0; fd < DESCRIPTORS_SHOWN; fd++)
		polls[fd] = (struct pollfd){ fd, POLLIN | POLLOUT | POLLPRI | POLLRDHUP };
	while (CALL(poll, (long)polls, DESCRIPTORS_SHOWN, 0) == -EINTR)
		;
	for (int fd = 0; fd < DESCRIPTORS_SHOWN; fd++) {
		struct stat status = { 0 };
		if (polls[fd].revents == POLLNVAL || CALL(fstat, fd, (long)&status) < 0)
			continue;
		struct note note = { 0 };
		name_object(&note, &status, fd);
		note_add(&note, "descriptor %d: poll=%#x flags=%#lo close=%ld", fd,
			 polls[fd].revents, CALL(fcntl, fd, F_GETFL), CALL(fcntl, fd, F_GETFD));
		if (S_ISREG(status.st_mode))
			note_add(&note, " at=%ld", CALL(lseek, fd, 0, SEEK_CUR));
		show_stat(&note, &status, 0);
		if (S_ISREG(status.st_mode) && !status.st_nlink) // the tree shows the others
			show_content(&note, fd);
		note_send(&note, line);
	}
}
