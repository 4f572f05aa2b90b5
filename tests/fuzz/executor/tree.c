// The directory that a program starts in, and what it leaves there.

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/executor/abi.h"
#include "tests/fuzz/executor/executor.h"

enum { AFTER_THE_PROGRAM = 9999, FILE_SIZE = 5000 };

// Times are old, so that the trace shows which of them a call updates.
static const struct timespec long_ago[2] = { { 1000, 0 }, { 2000, 0 } };

static void plant_file(int directory, const char *name, size_t size)
{
	static char content[FILE_SIZE];
	for (size_t i = 0; i < size; i++)
		content[i] = (char)('A' + i % 26);
	int fd = openat(directory, name, O_WRONLY | O_CREAT, 0644);
	CHECK(write(fd, content, size) == (ssize_t)size);
	futimens(fd, long_ago);
	close(fd);
}

void tree_plant(const char *name)
{
	if (mkdir(name, 0755) < 0) // it was planted ahead, below an overlay
		return;
	int top = open(name, O_RDONLY);
	CHECK(mkdirat(top, "d", 0755) == 0 && symlinkat("a", top, "l") == 0);
	plant_file(top, "a", FILE_SIZE);
	plant_file(top, "d/b", 10);
	utimensat(top, "d", long_ago, 0);
	futimens(top, long_ago);
	close(top);
}

static void show_file(int parent, const char *name, const char *path, const struct stat *status)
{
	struct note note = { 0 };
	name_object(&note, status, -1);
	note_add(&note, "file %.200s:", path);
	show_stat(&note, status, 0);
	if (S_ISLNK(status->st_mode)) {
		char target[PAGE];
		show_bytes(&note, target, MAX(readlinkat(parent, name, target, sizeof target), 0L));
	} else if (S_ISREG(status->st_mode) && status->st_size) {
		int fd = openat(parent, name, O_RDONLY | O_NOATIME);
		show_content(&note, fd);
		close(fd);
	}
	note_send(&note, AFTER_THE_PROGRAM);
}

static void show_directory(int parent, const char *name, const char *path)
{
	int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	_Alignas(struct dirent64) char entries[2 * PAGE];
	ssize_t len = getdents64(directory, entries, sizeof entries);
	const struct dirent64 *entry;
	for (ssize_t at = 0; at < len; at += entry->d_reclen) {
		entry = (const void *)(entries + at);
		char inner[PAGE];
		snprintf(inner, sizeof inner, "%s/%.16s", path, entry->d_name);
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			tree_show(directory, entry->d_name, inner);
	}
	close(directory);
}

void tree_show(int parent, const char *name, const char *path)
{
	struct stat status;
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	show_file(parent, name, path, &status);
	if (S_ISDIR(status.st_mode))
		show_directory(parent, name, path);
}
