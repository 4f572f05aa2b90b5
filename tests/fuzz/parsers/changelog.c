// The input is the records of a change log, without the batches' checksums. They are restored onto
// a small lower tree, all of which is then walked.
#include "fs/changelog/changelog.h"

#include "fs/goferfs/client.h"
#include "fs/overlay/changes.h"
#include "fs/tmpfs/tmpfs.h"
#include "tests/fuzz/parsers/input.h"

struct walk {
	struct dir_sink sink;
	struct text names;
};

static bool take_name(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	text_append(&container_of(sink, struct walk, sink)->names, name, strlen(name) + 1);
	return true;
}

// Each level takes at least two bytes of the input.
static void walk_all(struct cred *cred, struct dentry *dir, size_t levels_left)
{
	REQUIRE(levels_left > 0);
	struct walk walk = { { 0, take_name }, { .account = &kernel_account } };
	OWNED(file) file = NULL;
	REQUIRE(file_open_layer(&kernel_account, cred, dir->inode, O_RDONLY, &file) == 0);
	REQUIRE(file->ops->readdir(file, &walk.sink) == 0);
	for (size_t at = 0; at < walk.names.len; at += strlen(walk.names.data + at) + 1) {
		OWNED(dentry) child = NULL;
		struct attr attr;
		REQUIRE(dentry_lookup(dir, &(struct lookup){ walk.names.data + at, "", -1 },
				      &child) == 0);
		REQUIRE(inode_getattr(child->inode, false, &attr) == 0 && attr.size >= 0);
		if (S_ISDIR(attr.mode))
			walk_all(cred, child, levels_left - 1);
	}
	text_free(&walk.names);
}

static void fill_lower(struct inode *root)
{
	OWNED(inode) dir = NULL;
	OWNED(inode) inner = NULL;
	OWNED(inode) file = NULL;
	REQUIRE(root->ops->create(root, "d", &(struct new_inode){ S_IFDIR | 0755 }, &dir) == 0);
	REQUIRE(dir->ops->create(dir, "d", &(struct new_inode){ S_IFDIR | 0755 }, &inner) == 0);
	REQUIRE(dir->ops->create(dir, "f", &(struct new_inode){ S_IFREG | 0644 }, &file) == 0);
}

static void restore(struct account *account, struct gofer_client *gofer, struct cursor input)
{
	OWNED(cred) cred = cred_new(account, 0, 0, CAP_ALL);
	OWNED(disk) disk = disk_new(account, gofer, 0);
	OWNED(changelog) log = NEW(account, struct changelog);
	*log = (struct changelog){ .disk = disk_get(disk),
				   .restored.account = account,
				   .is_abandoned = true,
				   .pending.account = account,
				   .compact_at = INT64_MAX };
	ref_init(&log->ref);
	mutex_init(&log->lock, RANK_GOFER);
	IGNORE(record_table_add(&log->restored, input));
	log->last_id = log->restored.last_id + FIRST_FILE_ID;
	struct mount_request request = { account, cred, "", disk };
	OWNED(inode) lower = NULL;
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	REQUIRE(tmpfs_make(&request, &lower) == 0);
	fill_lower(lower);
	REQUIRE(overlay_make(&request, lower, &root) == 0);
	long result = overlay_restore(root, log, "/");
	changelog_abandon(log);
	REQUIRE(mount_new(root, "root", 0, &mount) == 0);
	if (result == 0)
		walk_all(cred, mount->root, input.left / 2 + 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	struct account account = { .limit = 64 << 20 };
	struct gofer_client *gofer = gofer_client_new(&kernel_account, HOSTFD_NONE);
	restore(&account, gofer, cursor_of(data, size));
	gofer_client_free(gofer);
	REQUIRE(account.used == 0);
	return 0;
}
