// Trust: the guest chose the tree, so directories wait in a list and nothing recurses.
#include "sentry/layer/hard_links.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "fs/vfs/file.h"

// The launcher gives up on a Sentry that writes nothing for 30 seconds.
#define SEARCH_PATIENCE (20 * SECOND)

struct saved_name {
	struct hash_node hash_node;
	struct saved_name *next;
	char path[];
};

struct linked_file {
	struct tree_node node;
	struct inode *inode;
	uint32_t missing;
	struct saved_name *first;
};

void hard_links_free(struct hard_links *links)
{
	TREE_FOR_EACH(file, &links->files, struct linked_file, node) {
		while (file->first) {
			SCRATCH struct saved_name *name = file->first;
			file->first = name->next;
			hash_remove(&links->names, &name->hash_node);
		}
		tree_remove(&links->files, &file->node);
		inode_put(file->inode);
		mem_free(file);
	}
	links->missing = 0;
}

static struct linked_file *file_of(const struct hard_links *links, const struct inode *inode)
{
	for (struct tree_node *node = tree_at_least(&links->files, inode->attr.ino);
	     node && node->key == inode->attr.ino; node = tree_next(node))
		if (container_of(node, struct linked_file, node)->inode == inode)
			return container_of(node, struct linked_file, node);
	return NULL;
}

const char *hard_links_first(const struct hard_links *links, const struct inode *inode)
{
	const struct linked_file *file = file_of(links, inode);
	return file && file->first ? file->first->path : NULL;
}

static bool is_saved(const struct hard_links *links, const char *path)
{
	HASH_FOR_EACH(name, &links->names, hash_bytes(path, strlen(path), 0), struct saved_name,
		      hash_node)
		if (strcmp(name->path, path) == 0)
			return true;
	return false;
}

long hard_links_expect(struct hard_links *links, struct inode *inode)
{
	if (file_of(links, inode))
		return 0;
	struct linked_file *file = NEW(&kernel_account, struct linked_file);
	if (!file)
		return -ENOMEM;
	*file = (struct linked_file){ .inode = inode_get(inode), READ_ONCE(inode->attr.nlink) };
	tree_insert(&links->files, &file->node, inode->attr.ino);
	links->missing += file->missing;
	return 0;
}

long hard_links_add(struct hard_links *links, struct inode *inode, const char *path)
{
	if (!inode_is_dir(inode) && READ_ONCE(inode->attr.nlink) > 1)
		TRY(hard_links_expect(links, inode));
	struct linked_file *file = file_of(links, inode);
	if (!file)
		return 0;
	size_t len = strlen(path);
	struct saved_name *name = NEW_FLEX(&kernel_account, struct saved_name, path, len + 1);
	if (!name)
		return -ENOMEM;
	memcpy(name->path, path, len);
	hash_insert(&links->names, &name->hash_node, hash_bytes(path, len, 0));
	struct saved_name **slot = file->first ? &file->first->next : &file->first;
	name->next = *slot;
	*slot = name;
	links->missing -= file->missing > 0;
	file->missing -= file->missing > 0;
	return 0;
}

struct waiting {
	struct list_node node;
	struct dentry *dir;
	char path[];
};

struct search {
	struct dir_sink sink;
	struct hard_links *links;
	struct list waiting;
	struct text names; // those of one directory that are worth a lookup, each with a NUL
};

static long add_waiting(struct search *search, struct dentry *dir, const char *path)
{
	struct waiting *waiting = NEW_FLEX(&kernel_account, struct waiting, path, strlen(path) + 1);
	if (!waiting)
		return -ENOMEM;
	waiting->dir = dentry_get(dir);
	memcpy(waiting->path, path, strlen(path));
	list_append(&search->waiting, &waiting->node);
	return 0;
}

static void drop_waiting(struct search *search, struct waiting *waiting)
{
	list_remove(&search->waiting, &waiting->node);
	dentry_put(waiting->dir);
	mem_free(waiting);
}

static void search_end(struct search *search)
{
	LIST_FOR_EACH(waiting, &search->waiting, struct waiting, node)
		drop_waiting(search, waiting);
	text_free(&search->names);
}

static bool take_name(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	struct search *search = container_of(sink, struct search, sink);
	if (!type || type == S_IFDIR || tree_find(&search->links->files, ino))
		text_append(&search->names, name, strlen(name) + 1);
	return true;
}

static bool is_mount_point(const struct dentry *dentry)
{
	GUARD(&dcache_lock);
	return !list_is_empty(&dentry->mounts);
}

// What cannot be read holds no name that the guest could have used.
static long search_directory(struct search *search, const struct waiting *at, struct cred *cred,
			     struct link_finder *finder)
{
	OWNED(file) listing = NULL;
	search->sink.pos = 0;
	search->names.len = 0;
	if (file_open_layer(&kernel_account, cred, at->dir->inode, O_RDONLY | O_DIRECTORY,
			    &listing) == 0)
		IGNORE(listing->ops->readdir(listing, &search->sink));
	for (size_t i = 0; i < search->names.len; i += strlen(search->names.data + i) + 1) {
		const char *name = search->names.data + i;
		char path[ABI_PATH_MAX];
		OWNED(dentry) found = NULL;
		if (snprintf(path, sizeof path, "%s/%s", at->path, name) >= (int)sizeof path ||
		    dentry_lookup(at->dir, &(struct lookup){ name, "", -1 }, &found) < 0 ||
		    is_mount_point(found))
			continue;
		if (inode_is_dir(found->inode))
			TRY(add_waiting(search, found, path));
		else if (file_of(search->links, found->inode) && !is_saved(search->links, path))
			TRY(finder->found(finder, path, found->inode));
	}
	return search->names.failed ? -ENOMEM : 0;
}

long hard_links_find(struct hard_links *links, struct dentry *top, const char *path,
		     struct cred *cred, struct link_finder *finder)
{
	CLEANUP(search_end)
	struct search search = { { 0, take_name }, links, .names = { &kernel_account } };
	if (inode_is_dir(top->inode))
		TRY(add_waiting(&search, top, path));
	for (int64_t deadline = deadline_after(SEARCH_PATIENCE);
	     links->missing && !list_is_empty(&search.waiting);) {
		struct waiting *next = LIST_FIRST_ITEM(&search.waiting, struct waiting, node);
		TRY(clock_now() < deadline ? search_directory(&search, next, cred, finder)
					   : -ETIMEDOUT);
		drop_waiting(&search, next);
	}
	return 0;
}
