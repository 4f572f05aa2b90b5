// A channel: one socket and the thread that answers it, so that a slow host file stalls only the
// request that touched it.
#include <fcntl.h>

#include "base/clock.h"
#include "base/journal.h"
#include "base/mailbox.h"
#include "gofer/handles.h"
#include "gofer/overmounts.h"
#include "gofer/protected.h"
#include "gofer/spelling.h"

struct channel {
	struct channel_end end;
	uint8_t request[GOFER_REQUEST_MAX];
	uint8_t reply[GOFER_DATA_MAX];
	struct found_paths found, corrected;
};

static _Thread_local struct channel *own_channel;

static long serve_mailbox(struct exchange *x)
{
	if (!x->request.fd || own_channel->end.mailbox)
		return -EBADF;
	return mailbox_map(*x->request.fd, &own_channel->end.mailbox);
}

static long serve_cpu_time(struct exchange *x)
{
	if (x->request.fd)
		return -EBADF;
	int64_t used = clock_read(CLOCK_PROCESS_CPUTIME_ID);
	return put_bytes(&x->reply, &used, sizeof used);
}

static const struct {
	serve_function *serve;
	bool writes;
} operations[GOFER_OP_COUNT] = {
	[GOFER_WALK] = { serve_walk },
	[GOFER_WALK_EACH] = { serve_walk_each },
	[GOFER_OPEN] = { serve_open },
	[GOFER_CREATE] = { serve_create, .writes = true },
	[GOFER_LINK] = { serve_link, .writes = true },
	[GOFER_REMOVE] = { serve_remove, .writes = true },
	[GOFER_RENAME] = { serve_rename, .writes = true },
	[GOFER_SETATTR] = { serve_setattr, .writes = true },
	[GOFER_LIST] = { serve_list },
	[GOFER_STATFS] = { serve_statfs },
	[GOFER_SYNC] = { serve_sync },
	[GOFER_SYNCFS] = { serve_syncfs, .writes = true },
	[GOFER_XATTR_GET] = { serve_xattr_get },
	[GOFER_XATTR_SET] = { serve_xattr_set, .writes = true },
	[GOFER_XATTR_LIST] = { serve_xattr_list },
	[GOFER_XATTR_REMOVE] = { serve_xattr_remove, .writes = true },
	[GOFER_NOTIFIER] = { serve_notifier },
	[GOFER_WATCH] = { serve_watch },
	[GOFER_UNWATCH] = { serve_unwatch },
	[GOFER_REOPEN_MEMFD] = { serve_reopen_memfd },
	[GOFER_RESIDENT] = { serve_resident },
	[GOFER_CPU_TIME] = { serve_cpu_time },
	[GOFER_CACHED] = { serve_cached },
	[GOFER_CACHESTAT] = { serve_cachestat },
	[GOFER_NEXT_PAGE] = { serve_next_page },
	[GOFER_FLOCK] = { serve_flock },
	[GOFER_CONNECT] = { serve_connect },
	[GOFER_LISTEN] = { serve_listen },
	[GOFER_RELAY] = { serve_relay },
	[GOFER_HOST_LISTENERS] = { serve_host_listeners },
	[GOFER_LOCATE] = { serve_locate },
	[GOFER_REPORTS] = { serve_reports },
	[GOFER_MAILBOX] = { serve_mailbox },
	[GOFER_DISK] = { serve_disk },
};

static atomic_uint channel_count;

static long dispatch(struct exchange *x, struct cursor message, const hostfd *passed)
{
	TRY(gofer_parse_request(&message, &x->request));
	affinity_follow(x->request.cpu);
	x->request.fd = passed->raw >= 0 ? passed : NULL;
	// The read-only mount would refuse as well.
	if (operations[x->request.op].writes && x->request.export < server.export_count &&
	    !server.exports[x->request.export].writable)
		return -EROFS;
	TRY(handles_find(&x->request, &own_channel->found));
	TRY(spelling_correct(&x->request, &own_channel->corrected));
	if (operations[x->request.op].writes)
		TRY(overmounts_check_change(&x->request));
	serve_function *serve = operations[x->request.op].serve;
	bool opens_to_write = x->request.op == GOFER_OPEN && x->request.flags != O_RDONLY;
	long result = operations[x->request.op].writes || opens_to_write ? protected_serve(x, serve)
									 : serve(x);
	if (!operations[x->request.op].writes)
		TRY(overmounts_check_lookup(&x->request));
	TRY(result);
	if (journal_is_kept())
		note_change(&x->request, operations[x->request.op].writes);
	return result;
}

// False once the Sentry has closed its end.
static bool serve_one(struct channel *channel)
{
	OWNED_FD passed = HOSTFD_NONE;
	struct iovec into = { channel->request, sizeof channel->request };
	long len = channel_receive(&channel->end, &into, 1, &passed, NULL);
	if (len == -EINTR)
		return true;
	if (len <= 0 && len != -EMSGSIZE && len != -EMFILE)
		return false;

	struct exchange x = { .reply = writer_of(channel->reply, sizeof channel->reply),
			      .reply_fd = HOSTFD_NONE };
	int32_t result = (int32_t)(len < 0 ? len
					   : dispatch(&x, cursor_of(channel->request, (size_t)len),
						      &passed));
	target_drop_anchors();
	// Later, this close could take an error that is due to the guest's.
	hostfd_close(&passed);
	OWNED_FD given = x.reply_fd;
	CLEANUP(gofer_spares_close) struct gofer_spares spares = x.reply_spares;
	struct iovec parts[] = { { &result, sizeof result },
				 { channel->reply, result < 0 ? 0 : x.reply.len } };
	return channel_send(&channel->end, parts, ARRAY_SIZE(parts),
			    result < 0 ? HOSTFD_NONE : given, &spares) >= 0;
}

static void channel_free(struct channel *channel)
{
	channel_end_close(&channel->end);
	mem_free(channel);
	channel_count--;
}

static void *channel_run(void *channel)
{
	own_channel = channel;
	while (serve_one(channel))
		continue;
	channel_free(channel);
	return NULL;
}

long channel_start(hostfd *out)
{
	if (channel_count >= GOFER_CHANNELS_MAX)
		return -EAGAIN;
	struct channel *channel = mem_alloc_raw(&kernel_account, sizeof *channel);
	if (!channel)
		return -ENOMEM;
	channel_count++;
	channel->end = (struct channel_end){ HOSTFD_NONE, MAILBOX_GOFER };
	OWNED_FD theirs = HOSTFD_NONE;
	long result = gofer_socket_pair(&channel->end.socket, &theirs);
	if (result >= 0)
		result = host_thread_start(channel_run, channel);
	if (result < 0)
		channel_free(channel);
	else
		*out = hostfd_move(&theirs);
	return result;
}
