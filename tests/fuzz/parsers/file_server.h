// The gofer's file server, in this process and with none of its confinement, so that only its own
// checks keep a request within the export.
//
//     top/canary    what no request may reach
//     top/export    planted afresh for each input
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gofer/deep_paths.h"
#include "gofer/server.h"
#include "tests/fuzz/parsers/input.h"

static hostfd top, export_root, canary_events;

static inline void empty_directory(int at)
{
	DIR *list = fdopendir(openat(at, ".", O_RDONLY));
	REQUIRE(list);
	for (const struct dirent *entry; (entry = readdir(list));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		if (entry->d_type == DT_DIR) {
			REQUIRE(fchmodat(at, entry->d_name, 0700, 0) == 0);
			OWNED_FD below = { openat(at, entry->d_name, O_RDONLY) };
			empty_directory(below.raw);
		}
		REQUIRE(unlinkat(at, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0) ==
			0);
	}
	closedir(list);
}

static inline void plant_export(void)
{
	int at = export_root.raw;
	REQUIRE(fchmod(at, 0755) == 0);
	empty_directory(at);
	REQUIRE((mkdirat(at, "dir", 0755) | mkfifoat(at, "fifo", 0644)) == 0);
	REQUIRE((symlinkat("..", at, "up") | symlinkat("../canary", at, "out")) == 0);
	OWNED_FD file = { openat(at, "dir/file", O_WRONLY | O_CREAT, 0644) };
	REQUIRE(write(file.raw, "text", 4) == 4 && symlinkat("file", at, "dir/link") == 0);
}

static inline void require_canary_untouched(void)
{
	_Alignas(struct inotify_event) char events[4096];
	for (long len; (len = read(canary_events.raw, events, sizeof events)) > 0;)
		for (const struct inotify_event *at = (void *)events; (char *)at < events + len;
		     at = (void *)(at->name + at->len))
			REQUIRE(at->len && !strcmp(at->name, "export"));
}

// Channels inherit this thread's working directory, which leaves libFuzzer's alone.
static inline void *start_channel_in_proc(void *out)
{
	REQUIRE(unshare(CLONE_FS) == 0 && chdir("/proc/self/fd") == 0 && channel_start(out) == 0);
	// It makes these three instances once and keeps them, which must not look like a leak.
	struct exchange x = { .request = { .flags = GOFER_LIST_FOLLOW, .path = "" } };
	REQUIRE(serve_notifier(&x) == 0);
	IGNORE(serve_list(&x));
	char deep[GOFER_PATH_MAX / 2] = "";
	for (size_t i = 0; i < sizeof deep - 1; i++)
		deep[i] = i % 2 ? '/' : 'd';
	REQUIRE(deep_path_start(0, deep, strlen(deep), &x.reply_fd) == 0);
	return NULL;
}

// Gives the Sentry's end of a channel.
static inline hostfd start_file_server(void)
{
	static const struct gofer_export exports[] = { { .writable = true } };
	char path[] = "/tmp/picket-fuzz-XXXXXX";
	top.raw = open(mkdtemp(path), O_RDONLY);
	REQUIRE((mkdirat(top.raw, "export", 0755) | mknodat(top.raw, "canary", 0644, 0)) == 0);
	export_root.raw = openat(top.raw, "export", O_RDONLY);
	canary_events.raw = inotify_init1(IN_NONBLOCK);
	REQUIRE(inotify_add_watch(canary_events.raw, path, IN_ALL_EVENTS) > 0);
	server = (struct server){ .exports = exports, .roots = &export_root, .export_count = 1 };
	pthread_t thread;
	hostfd channel;
	REQUIRE(pthread_create(&thread, NULL, start_channel_in_proc, &channel) == 0);
	REQUIRE(pthread_join(thread, NULL) == 0);
	return channel;
}

// Once this is answered, the server has closed all that it held for the request before.
static inline void await_file_server(hostfd channel)
{
	int32_t result;
	REQUIRE(write(channel.raw, "", 1) == 1);
	while (read(channel.raw, &result, sizeof result) < 0)
		REQUIRE(errno == EAGAIN || errno == EINTR);
	deep_paths_forget();
}
