// For tests that stand where the Sentry does: a real gofer over directories of the test's own.
//
//     top/canary        what no request may reach
//     top/rw, top/ro    exports, as is the file top/single
//     top/rw/guarded    a read-only export that covers part of the writable one
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/goferfs/client.h"
#include "gofer/gofer.h"
#include "tests/support/cmocka.h"

enum { RW, RO, SINGLE, GUARDED, PROC, EXPORT_COUNT };
#define CANARY "the canary"

struct served {
	char top[32]; // the working directory during the test
	pid_t gofer;
	struct gofer_client *client;
};

static inline void put_file(const char *path, const char *text)
{
	OWNED_FD fd = { open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644) };
	assert_int_equal(write(fd.raw, text, strlen(text)), strlen(text));
}

static inline const char *text_of(hostfd fd)
{
	static char text[256];
	ssize_t len = pread(fd.raw, text, sizeof text - 1, 0);
	assert_true(len >= 0);
	text[len] = 0;
	return text;
}

static inline const char *text_at(const char *path)
{
	OWNED_FD fd = { open(path, O_RDONLY) };
	return text_of(fd);
}

// Gives the Sentry's end of its socket.
static inline hostfd start_gofer(pid_t *pid)
{
	static char own_proc[32]; // all of /proc would be covered for root's gofer
	(void)snprintf(own_proc, sizeof own_proc, "/proc/%d", getpid());
	static const struct gofer_export exports[EXPORT_COUNT] = {
		[RW] = { "rw", "/rw", true },
		[RO] = { "ro", "/ro" },
		[SINGLE] = { "single", "/single", true },
		[GUARDED] = { "rw/guarded", "/rw/guarded" },
		[PROC] = { own_proc, "/proc" },
	};
	struct gofer_config config = { exports, EXPORT_COUNT, .launcher = getpid(),
				       .guest_uid = geteuid(), .guest_gid = getegid() };
	hostfd ours;
	assert_int_equal(gofer_socket_pair(&config.socket, &ours), 0);
	OWNED_FD offering = HOSTFD_NONE;
	assert_int_equal(gofer_socket_pair(&config.proc_socket, &offering), 0);
	if (geteuid() == 0)
		assert_true(gofer_offer_proc(offering) >= 0);
	*pid = fork();
	if (*pid == 0)
		gofer_main(&config);
	hostfd_close(&config.socket);
	hostfd_close(&config.proc_socket);
	return ours;
}

static inline int served_set_up(void **state)
{
	static struct served served;
	*state = &served;
	strcpy(served.top, "/tmp/picket-test-XXXXXX");
	assert_int_equal(chdir(mkdtemp(served.top)), 0);
	assert_int_equal(mkdir("rw", 0755) | mkdir("ro", 0755) | mkdir("rw/guarded", 0755), 0);
	put_file("canary", CANARY);
	put_file("single", "alone");
	put_file("ro/file", "read only");
	served.client = gofer_client_new(&kernel_account, start_gofer(&served.gofer));
	// Once it answers, it has made its mounts.
	return (int)gofer_call(served.client, &(struct gofer_request){ GOFER_SYNC }, NULL);
}

static inline int remove_one(const char *path, const struct stat *status, int kind, struct FTW *at)
{
	return remove(path);
}

// Also checks that the canary is untouched, and that the gofer lived and ends by itself.
static inline int served_tear_down(void **state)
{
	struct served *served = *state;
	gofer_client_free(served->client);
	int status;
	assert_int_equal(waitpid(served->gofer, &status, 0), served->gofer);
	assert_int_equal(status, 0);
	struct stat canary;
	assert_int_equal(stat("canary", &canary), 0);
	assert_int_equal(canary.st_nlink, 1);
	assert_int_equal(canary.st_mode & ~0044, S_IFREG | 0600);
	assert_string_equal(text_at("canary"), CANARY);
	return chdir("/") | nftw(served->top, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

#define TEST_SERVED(test) cmocka_unit_test_setup_teardown(test, served_set_up, served_tear_down)
