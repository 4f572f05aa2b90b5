#include "runtime/changes/from_sentry.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/on_host.h"

enum { STALL_SECONDS = 120 };

long transfer_open(hostfd rpc, enum rpc_kind kind, int purpose, struct transfer **out)
{
	int ends[2];
	TRY(log_failure(HOST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)),
			"cannot create a socket"));
	OWNED_FD ours = { ends[0] };
	OWNED_FD theirs = { ends[1] };
	struct timeval patience = { STALL_SECONDS };
	setsockopt(ours.raw, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
	setsockopt(ours.raw, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
	signal(SIGPIPE, SIG_IGN);
	if (!(*out = transfer_new(ours)))
		return log_failure(-ENOMEM, "cannot reach the sandbox's files");
	hostfd_move(&ours);
	rpc_send_descriptor(rpc, kind, purpose, theirs);
	return 0;
}

void transfer_close(struct transfer **t)
{
	if (*t)
		hostfd_close(&(*t)->fd);
	mem_free(MOVE(*t));
}

static long put_wanted(struct transfer *t, const struct scope *scope)
{
	for (const char **at = scope->wanted; *at; at++)
		TRY(transfer_put(t, (struct item){ ITEM_REQUEST, .path = *at }));
	return transfer_put_end(t);
}

long changes_fetch(hostfd rpc, enum changes_request request, struct changeset *set)
{
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(transfer_open(rpc, RPC_CHANGES, (int)request, &t));
	TRY(log_failure(put_wanted(t, &set->scope), "cannot ask for the changes"));
	return received_take(&set->received, t);
}

static long put_bases(struct transfer *t, const struct changeset *set)
{
	for (const struct change *at = set->changes; at < set->changes + set->count_with_made;
	     at++) {
		struct item base = { ITEM_BASE, .path = at->sandbox_path };
		if (at->mode)
			base.ctime = base_ctime(at->old.st_ctim);
		if (git_mode_of(at->mode))
			base.digest = base_digest(at->mode, at->data, at->size);
		if (at->is_made)
			TRY(transfer_put(t, base));
	}
	TRY(transfer_put_end(t));
	struct item answer;
	return TRY(transfer_take(t, &answer)) == ITEM_FAILED ? -(long)answer.mode : 0;
}

long changes_settle(hostfd rpc, const struct changeset *set)
{
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(transfer_open(rpc, RPC_CHANGES, CHANGES_BASES_ONLY, &t));
	return log_failure(put_bases(t, set), "cannot tell the sandbox what was applied");
}

static long copy_answer(struct transfer *t, hostfd file)
{
	for (long len, total = 0; (len = TRY(HOST(read(t->fd.raw, t->piece, sizeof t->piece))));)
		TRY((total += len) > CHANGED_BYTES_MAX ? -EFBIG
						       : write_all(file, t->piece, (size_t)len));
	return HOST(fsync(file.raw));
}

long changes_save_bases(hostfd rpc, const struct scope *scope, hostfd file)
{
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(transfer_open(rpc, RPC_CHANGES, CHANGES_BASES_ONLY, &t));
	return log_failure(put_wanted(t, scope) ?: copy_answer(t, file),
			   "cannot record which host files were changed");
}
