// goferfs and the overlay, over a file server whose replies the input damages on their way.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statfs.h>

#include "fs/goferfs/goferfs.h"
#include "fs/overlay/overlay.h"
#include "fs/vfs/file.h"
#include "fs/vfs/path.h"
#include "tests/fuzz/parsers/file_server.h"

enum kind { SHARED, CACHED, OVERLAY, KINDS };
enum step { STAT, READ, WRITE, LIST, MAKE, REMOVE, RENAME, LINK, CHANGE, XATTRS, STEPS };

static hostfd channel;
static struct gofer_client *client;
static _Thread_local struct cursor *script; // NULL on the server's thread

// Stands in for libc's. A step's operands are followed by the fate of each of its replies.
ssize_t recvmsg(int socket, struct msghdr *message, int flags)
{
	enum { WHOLE, DAMAGED, CUT, REFUSED, FATES };
	ssize_t len = syscall(SYS_recvmsg, socket, message, flags);
	if (!script || len < (ssize_t)sizeof(int32_t))
		return len;
	const struct iovec *result = &message->msg_iov[0], *body = &message->msg_iov[1];
	unsigned fate = take_below(script, FATES);
	if (fate == DAMAGED)
		take_damage(script, body->iov_base, (size_t)len - result->iov_len);
	if (fate == REFUSED)
		*(int32_t *)result->iov_base = 1 - (int)take_below(script, EHWPOISON);
	return fate == CUT ? 1 + TAKE(script, uint16_t) % len : len;
}

// Without a mailbox, every reply passes through the above.
int memfd_create(const char *name, unsigned flags)
{
	errno = ENOMEM;
	return strcmp(name, "mailbox") == 0 ? -1 : (int)syscall(SYS_memfd_create, name, flags);
}

static bool take_entry(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		       off_t next)
{
	REQUIRE(*name && strlen(name) <= ABI_NAME_MAX && !strchr(name, '/'));
	return true;
}

static long use_contents(const struct pathname *name, enum step step)
{
	OWNED(file) file = NULL;
	TRY(path_open(name, O_NONBLOCK | (step == WRITE ? O_RDWR | O_CREAT : O_RDONLY), 0644,
		      &file));
	char bytes[16] = "";
	struct iobuf buf = iobuf_of(bytes, sizeof bytes);
	if (step == LIST)
		return file_readdir(file, &(struct dir_sink){ .take = take_entry });
	TRY((step == WRITE ? file_pwrite : file_pread)(file, &buf, 2));
	return file_seek(file, 0, SEEK_END);
}

static long use_inode(const struct pathname *name, const struct pathname *other, enum step step)
{
	OWNED_PATH(found);
	struct attr attr;
	TRY(path_stat(name, step == STAT ? WALK_FOLLOW : 0, &attr, &found));
	if (step == LINK)
		return path_link(&found, other);
	if (step == CHANGE)
		return path_setattr(&found, name->cred, &(struct attr_change){ ATTR_MODE, 0700 });
	struct statfs figures;
	if (step == STAT)
		return path_statfs(&found, &figures);
	char bytes[64];
	struct inode *inode = found.dentry->inode;
	IGNORE(inode_setxattr(inode, "user.a", "value", 5, 0));
	IGNORE(inode_getxattr(inode, "user.a", bytes, sizeof bytes));
	return inode_listxattr(inode, bytes, sizeof bytes);
}

static long take_step(struct pathname name)
{
	static const char *const names[] = {
		"/",	    "dir",     "dir/file", "dir/link", "new",
		"new/file", "dir/new", "up/dir",   "out",      "dir/../dir/file"
	};
	struct pathname other = name;
	enum step step = take_below(script, STEPS);
	name.text = TAKE_ONE_OF(script, names);
	other.text = TAKE_ONE_OF(script, names);
	if (step == READ || step == WRITE || step == LIST)
		return use_contents(&name, step);
	if (step == MAKE)
		return path_create(&name, S_IFDIR | 0755, 0, NULL, NULL);
	if (step == REMOVE)
		return path_unlink(&name) == -EISDIR ? path_rmdir(&name) : 0;
	return step == RENAME ? path_rename(&name, &other, 0) : use_inode(&name, &other, step);
}

static long mount_and_use(struct account *account, enum kind kind)
{
	OWNED(cred) cred = cred_new(account, 0, 0, CAP_ALL);
	OWNED(inode) root = NULL;
	TRY(goferfs_make(
		&(struct goferfs_spec){ account, client, 0, kind != OVERLAY, kind != SHARED },
		&root));
	if (kind == OVERLAY) {
		OWNED(inode) lower = MOVE(root);
		TRY(overlay_make(&(struct mount_request){ account, cred, "" }, lower, &root));
	}
	OWNED(mount) mount = NULL;
	TRY(mount_new(root, "fuzz", 0, &mount));
	OWNED(mount_ns) ns = mount_ns_new(account, mount, user_ns_first());
	struct path start = mount_root(mount);
	OWNED(fs_context) fs = fs_context_new(account, &start);
	for (int i = 0; script->left && i < STEPS_MAX; i++)
		IGNORE(take_step((struct pathname){ account, cred, fs }));
	return 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	channel = start_file_server();
	hostfd gofer_end, sentry_end;
	REQUIRE(gofer_socket_pair(&gofer_end, &sentry_end) == 0);
	REQUIRE(gofer_send(gofer_end, &(struct iovec){ "", 1 }, 1, channel) == 1);
	client = gofer_client_new(&kernel_account, sentry_end);
	REQUIRE(gofer_call(client, &(struct gofer_request){ .op = GOFER_SYNC }, NULL) == 0);
	await_file_server(channel);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_of(data, size);
	size_t descriptors = count_descriptors();
	struct account account = { .limit = 16 << 20 };
	plant_export();
	script = &input;
	IGNORE(mount_and_use(&account, take_below(&input, KINDS)));
	script = NULL;
	await_file_server(channel);
	require_canary_untouched();
	REQUIRE(account.used == 0);
	REQUIRE(count_descriptors() == descriptors);
	return 0;
}
