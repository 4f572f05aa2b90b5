// The input is an archive for --layer, whose checksums are put right. It is applied to an overlay,
// and must leave alone the tmpfs that is mounted in it.
#include "sentry/layer/layer.h"

#include <unistd.h>

#include "fs/overlay/overlay.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/file.h"
#include "tests/fuzz/parsers/input.h"

enum { BLOCK = 512, CHECKSUM_AT = 148, CHECKSUM_SIZE = 8 };

#define NAME(path) \
	(&(struct pathname){ context->account, context->cred, context->fs, .text = (path) })

static struct host_file *archive_of(struct cursor input)
{
	SCRATCH uint8_t *bytes = copy_of(input);
	for (uint8_t *block = bytes; block + BLOCK <= bytes + input.left; block += BLOCK) {
		if (!block[CHECKSUM_AT])
			continue;
		memset(block + CHECKSUM_AT, ' ', CHECKSUM_SIZE);
		unsigned sum = 0;
		for (int i = 0; i < BLOCK; i++)
			sum += block[i];
		(void)snprintf((char *)block + CHECKSUM_AT, CHECKSUM_SIZE, "%06o", sum);
	}
	hostfd file;
	REQUIRE(host_memfd("archive", 0, &file) == 0);
	REQUIRE(write(file.raw, bytes, input.left) == (ssize_t)input.left);
	return host_file_new(&kernel_account, file);
}

static void read_some(const struct pathname *name)
{
	OWNED(file) file = NULL;
	char bytes[64];
	struct iobuf buf = iobuf_of(bytes, sizeof bytes);
	if (path_open(name, O_RDONLY | O_NONBLOCK, 0, &file) == 0)
		IGNORE(file_pread(file, &buf, 1));
}

static void apply_beside_volume(const struct pathname *context, struct cursor input)
{
	OWNED(inode) root = NULL;
	OWNED(mount) volume = NULL;
	OWNED_PATH(point);
	OWNED_PATH(canary);
	REQUIRE(tmpfs_make(&(struct mount_request){ context->account, context->cred, "" }, &root) ==
		0);
	REQUIRE(path_create(NAME("a"), S_IFDIR | 0755, 0, NULL, NULL) == 0);
	REQUIRE(path_create(NAME("a/v"), S_IFDIR | 0755, 0, NULL, &point) == 0);
	REQUIRE(mount_new(root, "volume", 0, &volume) == 0 && mount_attach(volume, &point) == 0);
	REQUIRE(path_create(NAME("a/v/c"), S_IFREG | 0644, 0, NULL, &canary) == 0);
	const struct attr before[] = { root->attr, path_inode(&canary)->attr };

	OWNED(host_file) archive = archive_of(input);
	IGNORE(layer_apply(context, archive, "archive"));
	read_some(NAME("d/f"));
	REQUIRE(!memcmp(&before[0].ctime, &root->attr.ctime, sizeof before->ctime));
	REQUIRE(!memcmp(&before[1].ctime, &path_inode(&canary)->attr.ctime, sizeof before->ctime));
	struct attr found;
	REQUIRE(path_stat(NAME("a/v/c"), 0, &found, NULL) == 0 && found.ino == before[1].ino);
	REQUIRE(found.mode == before[1].mode && found.nlink == 1 &&
		root->attr.mode == before[0].mode);
}

static void mount_and_apply(struct account *account, struct cursor input)
{
	OWNED(cred) cred = cred_new(account, 0, 0, CAP_ALL);
	struct mount_request request = { account, cred, "" };
	OWNED(inode) lower = NULL;
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	REQUIRE(tmpfs_make(&request, &lower) == 0 && overlay_make(&request, lower, &root) == 0);
	REQUIRE(mount_new(root, "root", 0, &mount) == 0);
	OWNED(mount_ns) ns = mount_ns_new(account, mount, user_ns_first());
	struct path top = mount_root(mount);
	OWNED(fs_context) fs = fs_context_new(account, &top);
	apply_beside_volume(&(struct pathname){ account, cred, fs }, input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	struct account account = { .limit = 64 << 20 };
	mount_and_apply(&account, cursor_of(data, size));
	REQUIRE(account.used == 0);
	return 0;
}
