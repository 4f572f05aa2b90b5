// The memory of a name view: its blocks, and the tree of entries in them.
//
// Blocks are taken from the start upwards, so a short-lived process touches few pages. A freed one
// is wiped, and serves again for its size.
#include <unistd.h>

#include "fs/vfs/view_internal.h"

enum { SMALLEST_BLOCK = 16, CHARGED_AT_ONCE = 64 << 10, LEAST_LIMIT = 1 << 20, SHARE = 64 };
enum { FIRST_BUCKET_BITS = 2, BUCKET_BITS_MAX = 15 };

struct name_view *view_write_begin(struct name_view *view)
{
	mutex_lock(&views_lock);
	view->header->sequence++;
	return view;
}

void view_write_end(struct name_view **view)
{
	(*view)->header->sequence++;
	mutex_unlock(&views_lock);
}

static void *memory_at(const struct name_view *view, uint32_t offset)
{
	return (char *)view->header + offset;
}

// There are two sizes to each doubling.
static size_t size_of_class(unsigned class)
{
	return (size_t)(class % 2 ? 3 * SMALLEST_BLOCK / 2 : SMALLEST_BLOCK) << class / 2;
}

static unsigned class_of(size_t size)
{
	unsigned class = 0;
	while (size_of_class(class) < size)
		class ++;
	return class;
}

size_t view_limit(const struct name_view *view)
{
	size_t share = READ_ONCE(view->account->limit) / SHARE;
	return MIN(MAX(share, (size_t)LEAST_LIMIT), (size_t)VIEW_SIZE);
}

static bool grow(struct name_view *view, size_t size)
{
	size_t end = ALIGN_UP(view->used + size, CHARGED_AT_ONCE), more = end - view->charged;
	if (end > view_limit(view)) {
		view->is_full = true;
		return false;
	}
	// A stub's mere read gives the file a page, so it is no longer than it has to be.
	if (more && (account_room(view->account, USE_FILE_DATA) < LEAST_LIMIT || !view->file ||
		     ftruncate(view->file->fd.raw, (off_t)(end + VIEW_MARGIN)) < 0 ||
		     account_charge(view->account, more) < 0))
		return false;
	view->header->size = view->charged = (uint32_t)end;
	view->used += (uint32_t)size;
	return true;
}

// Zeroed. 0 if there is no room.
static uint32_t block_new(struct name_view *view, size_t size)
{
	if (size > VIEW_BLOCK_MAX)
		return 0;
	unsigned class = class_of(size);
	uint32_t at = view->free_blocks[class];
	if (!at)
		return grow(view, size_of_class(class))
			       ? view->used - (uint32_t)size_of_class(class)
			       : 0;
	// The link is not in the first word, where a stale reference would look for an id.
	uint32_t *words = memory_at(view, at);
	view->free_blocks[class] = words[1];
	words[1] = 0;
	return at;
}

static void block_free(struct name_view *view, uint32_t at, size_t size)
{
	if (!at)
		return;
	uint32_t *words = memset(memory_at(view, at), 0, size);
	words[1] = view->free_blocks[class_of(size)];
	view->free_blocks[class_of(size)] = at;
}

void part_clear(struct name_view *view, struct view_part *part)
{
	block_free(view, part->at, part->size);
	*part = (struct view_part){ 0 };
}

void part_set(struct name_view *view, struct view_part *part, const void *data, size_t size,
	      int64_t until)
{
	part_clear(view, part);
	uint32_t at = block_new(view, size);
	if (!at)
		return;
	memcpy(memory_at(view, at), data, size);
	*part = (struct view_part){ until, at, (uint32_t)size };
}

static uint32_t *chain_of(const struct shown *dir, struct view_name name)
{
	const struct view_header *header = dir->view->header;
	return (uint32_t *)view_bucket(header, dir->entry, view_hash(header, name));
}

static struct view_name name_of(const struct shown *shown)
{
	return view_name_of(shown->view->header, shown->entry);
}

static void chain_in(struct shown *shown)
{
	uint32_t *first = chain_of(shown->parent, name_of(shown));
	shown->entry->next = *first;
	*first = (uint32_t)shown_ref(shown);
}

static size_t buckets_size(unsigned bits)
{
	return sizeof(uint32_t) << bits;
}

// The guest can choose names that collide, so a long chain takes no more.
static bool make_way(struct shown *dir, struct view_name name)
{
	struct view_entry *entry = dir->entry;
	if (!entry->buckets ||
	    (dir->child_count >> entry->bucket_bits && entry->bucket_bits < BUCKET_BITS_MAX)) {
		unsigned bits = entry->buckets ? entry->bucket_bits + 1U : FIRST_BUCKET_BITS;
		uint32_t buckets = block_new(dir->view, buckets_size(bits));
		if (!buckets)
			return false;
		block_free(dir->view, entry->buckets, buckets_size(entry->bucket_bits));
		entry->buckets = buckets;
		entry->bucket_bits = bits & BUCKET_BITS_MAX;
		LIST_FOR_EACH(child, &dir->children, struct shown, sibling_node)
			chain_in(child);
	}
	int length = 0;
	for (uint32_t at = *chain_of(dir, name); at; length++)
		at = ((struct view_entry *)memory_at(dir->view, at))->next;
	return length < VIEW_CHAIN_MAX;
}

static void shown_unlink(struct view_link *link)
{
	if (link->inode)
		list_remove(&MOVE(link->inode)->shown, &link->node);
}

void shown_link(struct shown *shown, struct view_link *link, struct inode *inode)
{
	*link = (struct view_link){ .inode = inode, .shown = shown };
	list_append(&inode->shown, &link->node);
}

static uint64_t hash_of_id(uint32_t id)
{
	return id * UINT64_C(0x9e3779b97f4a7c15);
}

struct shown *shown_add(struct name_view *view, struct shown *dir, struct view_name name,
			const struct path *path)
{
	if (!view->file || (dir && (dir->depth == VIEW_DEPTH_MAX || !make_way(dir, name))))
		return NULL;
	SCRATCH struct shown *shown = NEW(view->account, struct shown);
	uint32_t at = shown ? block_new(view, sizeof(struct view_entry) + name.len) : 0;
	if (!at)
		return NULL;
	view->last_id = view->last_id + 1 ?: 1;
	struct view_entry *entry = memory_at(view, at);
	*entry = (struct view_entry){ .id = view->last_id,
				      .parent = dir ? (uint32_t)shown_ref(dir) : 0,
				      .name = at + (uint32_t)sizeof *entry,
				      .name_len = (uint8_t)name.len };
	memcpy(entry + 1, name.text, name.len);
	*shown = (struct shown){ view, entry, .parent = dir };
	hash_insert(&view->by_id, &shown->hash_node, hash_of_id(entry->id));
	if (path_inode(path)) {
		shown->path = *path;
		shown_link(shown, &shown->own, path_inode(path));
	}
	if (!dir) {
		view->top = shown;
		view->header->root = at;
		return MOVE(shown);
	}
	shown->depth = dir->depth + 1;
	dir->child_count++;
	list_append(&dir->children, &shown->sibling_node);
	chain_in(shown);
	return MOVE(shown);
}

static void remove_leaf(struct shown *shown)
{
	struct name_view *view = shown->view;
	struct view_entry *entry = shown->entry;
	uint32_t at = (uint32_t)shown_ref(shown);
	if (shown->parent) {
		uint32_t *link = chain_of(shown->parent, name_of(shown));
		while (*link != at)
			link = &((struct view_entry *)memory_at(view, *link))->next;
		*link = entry->next;
		shown->parent->child_count--;
		list_remove(&shown->parent->children, &shown->sibling_node);
	} else {
		view->top = NULL;
		view->header->root = 0;
	}
	shown_close(shown, true);
	shown_unlink(&shown->own);
	shown_unlink(&shown->host);
	hash_remove(&view->by_id, &shown->hash_node);
	part_clear(view, &entry->status);
	part_clear(view, &entry->data);
	block_free(view, entry->buckets, buckets_size(entry->bucket_bits));
	block_free(view, at, sizeof *entry + entry->name_len);
	mem_free(shown);
}

void shown_remove(struct shown *top)
{
	for (struct shown *at = top, *end = top->parent; at != end;) {
		struct shown *child = LIST_FIRST_ITEM(&at->children, struct shown, sibling_node);
		struct shown *next = child ?: at->parent;
		if (!child)
			remove_leaf(at);
		at = next;
	}
}

struct shown *shown_of(const struct name_view *view, view_ref ref)
{
	HASH_FOR_EACH(shown, &view->by_id, hash_of_id(ref >> 32), struct shown, hash_node)
		if (shown_ref(shown) == ref)
			return shown;
	return NULL;
}

struct shown *shown_child(const struct shown *dir, struct view_name name)
{
	const struct view_header *header = dir->view->header;
	const struct view_entry *entry = view_find(header, dir->entry, name);
	return entry ? shown_of(dir->view, view_ref_of(header, entry)) : NULL;
}

struct shown *shown_at(const struct name_view *view, const struct path *path)
{
	LIST_FOR_EACH(link, &path_inode(path)->shown, struct view_link, node)
		if (link->shown->view == view && path_equal(&link->shown->path, path))
			return link->shown;
	return NULL;
}
