// A guest's flocks on directories. They need a descriptor that the Sentry may not have, so it stays
// here, and goes with the gofer at the latest.
#include <fcntl.h>
#include <sys/file.h>

#include "base/mutex.h"
#include "base/tree.h"
#include "gofer/target.h"

enum { HOLDERS_MAX = 4096 };

struct holder {
	struct tree_node node; // its key is the Sentry's number for it
	hostfd directory;
};

// A flock on a directory is the host kernel's own affair, even on NFS and FUSE, so it is quick.
static struct mutex holders_lock = MUTEX_INIT(RANK_GOFER);
static struct tree holders;
static size_t holder_count;

static struct holder *holder_find_locked(uint64_t number)
{
	return ITEM_OF(tree_find(&holders, number), struct holder, node);
}

static void holder_remove(uint64_t number)
{
	GUARD(&holders_lock);
	SCRATCH struct holder *holder = holder_find_locked(number);
	if (!holder)
		return;
	tree_remove(&holders, &holder->node);
	holder_count--;
	hostfd_close(&holder->directory);
}

// Takes *directory, unless the holder has one already.
static long holder_lock(uint64_t number, hostfd *directory, int operation)
{
	GUARD(&holders_lock);
	struct holder *known = holder_find_locked(number);
	if (known)
		return HOST(flock(known->directory.raw, operation | LOCK_NB));
	SCRATCH struct holder *fresh =
		holder_count < HOLDERS_MAX ? NEW(&kernel_account, struct holder) : NULL;
	if (!fresh)
		return -ENOLCK;
	TRY(HOST(flock(directory->raw, operation | LOCK_NB)));
	fresh->directory = hostfd_move(directory);
	tree_insert(&holders, &MOVE(fresh)->node, number);
	holder_count++;
	return 0;
}

long serve_flock(struct exchange *x)
{
	const struct gofer_request *request = &x->request;
	if (request->flags == LOCK_UN) {
		holder_remove(request->number);
		return 0;
	}
	if (request->flags != LOCK_SH && request->flags != LOCK_EX)
		return -EINVAL;
	if (request->export >= server.export_count || server.exports[request->export].public_only)
		return -EPERM;
	TARGET(found);
	TRY(target_of_request(request, &found));
	OWNED_FD directory = { (int)TRY(
		HOST(openat(found.fd.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC))) };
	return holder_lock(request->number, &directory, (int)request->flags);
}
