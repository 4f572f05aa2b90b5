#include "fs/index/index.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "fs/disk/disk.h"

// So that no sum of an offset and a size overflows.
#define OFFSET_MAX (UINT64_C(1) << 60)

struct kept_text {
	struct list_node node;
	char text[];
};

static long read_some(const struct index *index, uint64_t at, void *out, size_t len)
{
	struct iobuf buf = iobuf_of(out, len);
	return index->file->ops->pread(index->file, &buf, (off_t)at);
}

static long read_all(const struct index *index, uint64_t at, void *out, size_t len)
{
	return at <= OFFSET_MAX && (size_t)TRY(read_some(index, at, out, len)) == len ? 0 : -EIO;
}

long index_read(struct index_window *window, uint64_t at, void *out, size_t len)
{
	enum { STEP = sizeof window->bytes / 2 };
	if (len > STEP || at > OFFSET_MAX)
		return read_all(window->index, at, out, len);
	if (at < window->at || at + len > window->at + window->len) {
		window->len = 0;
		window->at = ALIGN_DOWN(at, STEP);
		window->len = (size_t)TRY(
			read_some(window->index, window->at, window->bytes, sizeof window->bytes));
	}
	if (at + len > window->at + window->len)
		return -EIO;
	memcpy(out, window->bytes + (at - window->at), len);
	return 0;
}

static bool has_fitting_size(const struct index_node *node)
{
	switch (node->mode & ~ALLPERMS) {
	case S_IFREG:
		return node->size >= 0 && (node->host_file || node->size <= INT32_MAX);
	case S_IFDIR:
		return node->size >= 0 && node->size <= INDEX_NAMES_MAX;
	case S_IFLNK:
		return node->size > 0 && node->size < ABI_PATH_MAX;
	case S_IFCHR:
	case S_IFBLK:
	case S_IFIFO:
		return node->size == 0;
	default:
		return false;
	}
}

long index_read_node(const struct index *index, uint32_t number, struct index_node *out)
{
	if (number < INDEX_ROOT || number > index->header.node_count)
		return -EIO;
	uint64_t at = index->header.nodes_at + (number - INDEX_ROOT) * sizeof *out;
	TRY(read_all(index, at, out, sizeof *out));
	bool is_sound = has_fitting_size(out) && out->uid != ID_NONE && out->gid != ID_NONE &&
			out->nlink && out->nlink <= INDEX_NAMES_MAX + 2 && out->blocks >= 0 &&
			out->mtime_nanoseconds < SECOND && out->contents_at <= OFFSET_MAX &&
			out->xattrs_at <= OFFSET_MAX;
	return is_sound ? 0 : -EIO;
}

long index_listing_read(struct index_listing *listing, off_t position)
{
	if (position >= listing->dir->size)
		return 0;
	struct index_entry *entry = &listing->entry;
	char *name = listing->name;
	listing->position = (uint32_t)position;
	listing->entry_at = listing->dir->contents_at + position * sizeof *entry;
	listing->is_left_out = tree_find(&listing->entries.index->left_out, listing->entry_at);
	TRY(index_read(&listing->entries, listing->entry_at, entry, sizeof *entry));
	if (!entry->name_len || entry->name_len > ABI_NAME_MAX)
		return -EIO;
	TRY(index_read(&listing->names, entry->name_at, name, entry->name_len));
	name[entry->name_len] = '\0';
	if (strcspn(name, "/") != entry->name_len || !strcmp(name, ".") || !strcmp(name, ".."))
		return -EIO;
	return 1;
}

long index_listing_find(struct index_listing *listing, const char *name)
{
	for (off_t low = 0, high = listing->dir->size; low < high;) {
		off_t middle = low + (high - low) / 2;
		TRY(index_listing_read(listing, middle));
		int order = strcmp(name, listing->name);
		if (order == 0)
			return !listing->is_left_out;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return 0;
}

// A directory with two names, or inside itself, would have the VFS lock it twice.
long index_listing_node(const struct index_listing *listing, uint32_t dir_number,
			struct index_node *out)
{
	TRY(index_read_node(listing->entries.index, listing->entry.node, out));
	bool is_its_place = listing->entry.node != INDEX_ROOT && out->parent == dir_number &&
			    out->position == listing->position;
	return S_ISDIR(out->mode) && !is_its_place ? -EIO : 0;
}

long index_leave_out(struct index *index, uint64_t entry_at)
{
	struct tree_node *node = NEW(index->file->account, struct tree_node);
	if (!node)
		return -ENOMEM;
	tree_insert(&index->left_out, node, entry_at);
	return 0;
}

const char *index_keep_text(struct index *index, const char *text)
{
	size_t size = strlen(text) + 1;
	struct kept_text *kept = NEW_FLEX(index->file->account, struct kept_text, text, size);
	if (!kept)
		return NULL;
	list_append(&index->texts, &kept->node);
	return memcpy(kept->text, text, size);
}

static long open_in(struct account *account, struct cred *cred, struct mount *directory,
		    const char *name, struct file **out)
{
	OWNED(dentry) found = NULL;
	TRY(dentry_lookup(directory->root, &(struct lookup){ name, "", O_RDONLY }, &found));
	if (inode_type(found->inode) != S_IFREG)
		return -EIO;
	return file_open_layer(account, cred, found->inode, O_RDONLY, out);
}

long index_open_host_file(const struct index *index, const struct index_node *node,
			  struct file **out)
{
	if (!index->directory)
		return -EIO;
	char name[16];
	snprintf(name, sizeof name, "%u", node->host_file);
	OWNED(file) file = NULL;
	long result =
		open_in(index->file->account, index->file->cred, index->directory, name, &file);
	TRY(result == -ENOENT || result == -ESTALE ? -EIO : result);
	struct attr attr;
	TRY(inode_getattr(file->inode, true, &attr));
	if (attr.size != node->size)
		return -EIO;
	*out = MOVE(file);
	return 0;
}

void index_put(struct index *index)
{
	if (!ref_put(&index->ref))
		return;
	disk_putp(&index->disk);
	for (struct tree_node *node; (node = index->left_out.root);) {
		tree_remove(&index->left_out, node);
		mem_free(node);
	}
	LIST_FOR_EACH(kept, &index->texts, struct kept_text, node)
		mem_free(kept);
	file_put(index->file);
	mount_putp(&index->directory);
	mem_free(index);
}

long index_of_file(struct file *file, struct index **out)
{
	OWNED(index) index = NEW(file->account, struct index);
	if (!index)
		return -ENOMEM;
	ref_init(&index->ref);
	index->file = file_get(file);
	struct index_header *header = &index->header;
	struct index_node root;
	if (TRY(read_some(index, 0, header, sizeof *header)) != sizeof *header ||
	    memcmp(header->magic, INDEX_MAGIC, sizeof header->magic) != 0 ||
	    header->version != INDEX_VERSION || header->nodes_at > OFFSET_MAX ||
	    index_read_node(index, INDEX_ROOT, &root) < 0 || !S_ISDIR(root.mode))
		return -EBADMSG;
	*out = MOVE(index);
	return 0;
}

long index_open(struct account *account, struct cred *cred, struct inode *directory,
		struct index **out)
{
	OWNED(mount) mount = NULL;
	OWNED(file) file = NULL;
	TRY(mount_new(directory, "unpacked", MS_RDONLY, &mount));
	TRY(open_in(account, cred, mount, INDEX_NAME, &file));
	TRY(index_of_file(file, out));
	(*out)->directory = MOVE(mount);
	return 0;
}
