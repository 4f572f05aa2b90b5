// The input is a FUSE daemon's replies, while a fixed series of calls goes over its filesystem.
// Each reply starts out as one that suits its request, and is then damaged.
#include "fs/fuse/fuse.h"

#include <linux/fuse.h>
#include <pthread.h>

#include "fs/vfs/device.h"
#include "fs/vfs/path.h"
#include "tests/fuzz/parsers/input.h"

static struct cred *cred;
static struct file *device;

static struct file *file_of(int fd)
{
	return file_get(device);
}

static const struct cred *identify(const void *pid_ns, pid_t *pid)
{
	*pid = 1;
	return cred;
}

static void *no_pid_ns(void)
{
	return NULL;
}

static void put_nothing(void *pid_ns)
{
}

static struct {
	struct fuse_in_header header;
	char body[1 << 18];
} request;

static struct {
	struct fuse_out_header header;
	union {
		struct fuse_init_out init;
		struct fuse_entry_out entry;
		struct fuse_attr_out attr;
		uint64_t words[64];
	};
} reply;

// Gives its length. The first letter of a name says what kind of file it is.
static size_t suitable_reply(void)
{
	uint32_t opcode = request.header.opcode;
	uint64_t id = opcode == FUSE_LOOKUP   ? (uint8_t)request.body[0]
		      : opcode == FUSE_CREATE ? 'f'
					      : request.header.nodeid;
	struct fuse_attr attr = { id, 5,
				  .mode = 0777 | (id == 'f'   ? S_IFREG
						  : id == 'l' ? S_IFLNK
							      : S_IFDIR),
				  1 };
	switch (opcode) {
	case FUSE_INIT:
		reply.init = (struct fuse_init_out){ 7, 31 };
		return sizeof reply.init;
	case FUSE_LOOKUP:
	case FUSE_CREATE:
	case FUSE_MKDIR:
		reply.entry = (struct fuse_entry_out){ id == 'n' ? 0 : id, .attr = attr };
		return sizeof reply.entry +
		       (opcode == FUSE_CREATE ? sizeof(struct fuse_open_out) : 0);
	case FUSE_GETATTR:
	case FUSE_SETATTR:
		reply.attr = (struct fuse_attr_out){ .attr = attr };
		return sizeof reply.attr;
	case FUSE_OPEN:
	case FUSE_OPENDIR:
		return sizeof(struct fuse_open_out);
	case FUSE_READDIR:
		memcpy(reply.words, (uint64_t[]){ 2, 1, 1, 'f', 3, 2, 1, 'd' },
		       8 * sizeof(uint64_t));
		return ((struct fuse_read_in *)request.body)->offset ? 0 : 8 * sizeof(uint64_t);
	case FUSE_STATFS:
		return sizeof(struct fuse_statfs_out);
	case FUSE_WRITE:
	case FUSE_READ:
	case FUSE_READLINK:
	case FUSE_LISTXATTR:
		reply.words[0] = 'f';
		return opcode == FUSE_WRITE ? sizeof(struct fuse_write_out) : 2;
	default:
		return 0;
	}
}

static void send_reply(size_t len)
{
	struct iobuf buf = iobuf_of(&reply, sizeof reply.header + len);
	IGNORE(device->ops->write(device, &buf));
}

static void *serve(void *argument)
{
	struct cursor *input = argument;
	for (;;) {
		struct iobuf buf = iobuf_of(&request, sizeof request);
		if (file_read(device, &(struct file_io){ .buf = &buf }) < 0)
			return NULL;
		memset(&reply, 0, sizeof reply);
		size_t len = (suitable_reply() + TAKE(input, uint8_t)) % sizeof reply.words;
		reply.header = (struct fuse_out_header){ (uint32_t)(sizeof reply.header + len), 0,
							 request.header.unique };
		take_damage(input, &reply, reply.header.len);
		send_reply(len);
		// In case the damage has left the request waiting.
		reply.header = (struct fuse_out_header){ sizeof reply.header, -EIO,
							 request.header.unique };
		send_reply(0);
	}
}

static bool take_name(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	REQUIRE(*name && !strchr(name, '/') && strlen(name) <= ABI_NAME_MAX);
	return true;
}

static void use(const struct pathname *name, int flags)
{
	char bytes[ABI_PATH_MAX] = "";
	struct attr attr;
	OWNED(file) file = NULL;
	if (path_open(name, flags | O_NONBLOCK, 0644, &file) < 0)
		return;
	REQUIRE(file_getattr(file, &attr) < 0 || attr.size >= 0);
	struct iobuf in = iobuf_of(bytes, 100), out = iobuf_of(bytes, 'f');
	IGNORE(file_readdir(file, &(struct dir_sink){ .take = take_name }));
	REQUIRE(file_pread(file, &in, 0) <= 100 && file_pwrite(file, &out, 0) <= 'f');
	long len = inode_listxattr(file->inode, bytes, sizeof bytes);
	REQUIRE(len <= 0 || !bytes[len - 1]);
	IGNORE(path_setattr(&file->path, cred, &(struct attr_change){ ATTR_MODE, 0600 }));
	IGNORE(path_statfs(&file->path, &(struct statfs){ 0 }));
}

static void use_all(struct account *account, struct inode *root)
{
	OWNED(mount) mount = NULL;
	REQUIRE(mount_new(root, "fuse", 0, &mount) == 0);
	struct path top = mount_root(mount);
	OWNED(fs_context) fs = fs_context_new(account, &top);
#define NAMED(path) (&(struct pathname){ account, cred, fs, .text = (path) })
	use(NAMED("d/d"), O_RDONLY);
	use(NAMED("d/l"), O_RDWR | O_APPEND);
	use(NAMED("n"), O_RDWR | O_CREAT);
	IGNORE(path_create(NAMED("d/n"), S_IFDIR, 0, NULL, NULL));
	IGNORE(path_rename(NAMED("d/d"), NAMED("e"), 0));
	IGNORE(path_unlink(NAMED("f")));
	IGNORE(path_rmdir(NAMED("d")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct fuse_tasks tasks = { file_of, identify, no_pid_ns, put_nothing };
	log_set_sink(inspect_log);
	fuse_device_register();
	struct account account = { .limit = 64 << 20 };
	struct cursor input = cursor_of(data, size);
	cred = cred_new(&account, 0, 0, CAP_ALL);
	REQUIRE(file_new_anonymous(&(struct anonymous_file){ &account, cred, .flags = O_RDWR,
							     .name = "fuse", .mode = S_IFCHR },
				   &device) == 0);
	device->inode->attr.rdev = makedev(10, 229);
	REQUIRE(char_device_open(device) == 0);
	struct inode *root;
	struct mount_request mounting = { &account, cred,
					  "fd=0,rootmode=40000,user_id=0,group_id=0" };
	REQUIRE(fuse_make(&mounting, &tasks, &root) == 0);
	pthread_t daemon;
	REQUIRE(pthread_create(&daemon, NULL, serve, &input) == 0);
	use_all(&account, root);
	inode_put(root);
	pthread_join(daemon, NULL);
	file_put(device);
	cred_put(cred);
	REQUIRE(account.used == 0);
	return 0;
}
