#include "sentry/layer/stack.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "fs/index/union.h"

// A layer, or one of its directories that a symlink puts elsewhere.
struct layer {
	struct list_node node;
	struct index *index;
	unsigned level;
	uint32_t top;	       // its first directory
	const char *at, *name; // `at` has no first slash; both belong to the index
	bool has_warned;
};

// Where a walk through a layer has ended.
struct spot {
	enum stack_word word;
	const char *rest; // of the path; "" unless a name was missing or was no directory
	uint32_t number;
	struct index_node node;
	uint64_t entry_at;
};

void stack_free(struct stack *stack)
{
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		index_put(layer->index);
		mem_free(layer);
	}
}

static long add_layer(struct stack *stack, struct list_node *above, struct layer spec)
{
	struct layer *layer = NEW(spec.index->file->account, struct layer);
	if (!layer || !spec.at || !spec.name) {
		mem_free(layer);
		return -ENOMEM;
	}
	*layer = spec;
	index_get(layer->index);
	list_insert(&stack->layers, above, &layer->node);
	return 0;
}

long stack_push(struct stack *stack, struct index *index, const char *name)
{
	const struct layer *top = LIST_FIRST_ITEM(&stack->layers, struct layer, node);
	return add_layer(stack, stack->layers.first,
			 (struct layer){ .index = index,
					 top ? top->level + 1 : 1,
					 INDEX_ROOT,
					 "",
					 index_keep_text(index, name) });
}

// What is left of `path` after the names of `top`, or NULL.
static const char *path_after(const char *path, const char *top)
{
	path += *path == '/';
	top += *top == '/';
	size_t len = strlen(top);
	if (strncmp(path, top, len) != 0 || (len && path[len] && path[len] != '/'))
		return NULL;
	return path + len + (path[len] == '/');
}

static long walk(const struct layer *layer, const char *path, struct spot *spot)
{
	*spot = (struct spot){ STACK_SILENT, path_after(path, layer->at), layer->top };
	if (!spot->rest)
		return 0;
	TRY(index_read_node(layer->index, spot->number, &spot->node));
	bool is_emptied = false;
	while (*spot->rest && S_ISDIR(spot->node.mode)) {
		char name[ABI_NAME_MAX + 2];
		size_t len = strcspn(spot->rest, "/");
		snprintf(name, sizeof name, "%.*s", (int)len, spot->rest);
		struct index_node dir = spot->node;
		is_emptied |= dir.flags & INDEX_OPAQUE && spot->number != INDEX_ROOT;
		INDEX_LISTING(listing, layer->index, &dir);
		bool is_there = TRY(index_listing_find(&listing, name));
		if (!is_there || listing.entry.node == INDEX_WHITEOUT) {
			spot->word = is_there || is_emptied ? STACK_REMOVED : STACK_SILENT;
			return 0;
		}
		TRY(index_listing_node(&listing, spot->number, &spot->node));
		spot->number = listing.entry.node;
		spot->entry_at = listing.entry_at;
		spot->rest += len + (spot->rest[len] == '/');
	}
	spot->word = spot->node.flags & INDEX_IMPLIED ? STACK_IMPLIED : STACK_LISTED;
	return 0;
}

static bool has_file(const struct spot *spot)
{
	return spot->word == STACK_IMPLIED || spot->word == STACK_LISTED;
}

static bool has_directory(const struct spot *spot)
{
	return has_file(spot) && S_ISDIR(spot->node.mode);
}

long stack_word_on(struct stack *stack, const char *path)
{
	enum stack_word word = STACK_SILENT;
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		struct spot spot;
		TRY(walk(layer, path, &spot));
		if (spot.word == STACK_LISTED || (spot.word == STACK_REMOVED && !word))
			return spot.word;
		if (spot.word == STACK_REMOVED)
			break;
		word = spot.word ?: word;
	}
	return word;
}

long stack_follow_link(struct stack *stack, const char *name, const char *target)
{
	if (strchr(name + 1, '/') || *target == '.' || strstr(target, "/.") ||
	    TRY(stack_word_on(stack, name)) != STACK_IMPLIED)
		return 0;
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		struct spot spot;
		TRY(walk(layer, name, &spot));
		if (spot.word == STACK_REMOVED)
			break;
		if (layer->top != INDEX_ROOT || !has_directory(&spot))
			continue;
		TRY(index_leave_out(layer->index, spot.entry_at));
		TRY(add_layer(
			stack, layer->node.next,
			(struct layer){ .index = layer->index,
					layer->level,
					spot.number,
					index_keep_text(layer->index, target + strspn(target, "/")),
					layer->name }));
	}
	return 0;
}

struct link_sink {
	struct dir_sink sink;
	struct text names;
};

static bool take_link(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	if (type == S_IFLNK)
		text_printf(&container_of(sink, struct link_sink, sink)->names, "/%s%c", name, 0);
	return true;
}

static void link_sink_free(struct link_sink *links)
{
	text_free(&links->names);
}

long stack_follow_links(struct stack *stack, struct inode *root)
{
	OWNED(file) listing = NULL;
	if (list_is_empty(&stack->layers))
		return 0;
	CLEANUP(link_sink_free)
	struct link_sink links = { { 0, take_link }, { root->fs->account } };
	TRY(file_open_layer(root->fs->account, stack->cred, root, O_RDONLY | O_DIRECTORY,
			    &listing));
	TRY(listing->ops->readdir(listing, &links.sink));
	for (size_t at = 0; at < links.names.len; at += strlen(links.names.data + at) + 1) {
		const char *name = links.names.data + at;
		if (TRY(stack_word_on(stack, name)) != STACK_IMPLIED)
			continue;
		OWNED(inode) link = NULL;
		char target[ABI_PATH_MAX];
		{
			GUARD(&root->lock);
			TRY(root->ops->lookup(root, &(struct lookup){ name + 1, "", -1 }, &link));
		}
		TRY(inode_readlink(link, target));
		TRY(stack_follow_link(stack, name, target));
	}
	return links.names.failed ? -ENOMEM : 0;
}

static void warn(struct layer *layer, const char *path, size_t len)
{
	if (!layer->has_warned)
		log_warning(
			"%s: left out %.*s: a layer cannot change /tmp, /dev, or a --ro, --rw or "
			"--tmpfs path, nor stand in the way of a path that is shown",
			layer->name, (int)len, path);
	layer->has_warned = true;
}

long stack_make_way(struct stack *stack, const char *destination, bool is_directory)
{
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		struct spot spot;
		TRY(walk(layer, destination, &spot));
		if (!has_file(&spot) || !spot.entry_at ||
		    (!*spot.rest &&
		     (spot.node.mode & S_IFMT) == (is_directory ? S_IFDIR : S_IFREG)))
			continue;
		TRY(index_leave_out(layer->index, spot.entry_at));
		warn(layer, destination, (size_t)(spot.rest - destination) - (*spot.rest != 0));
	}
	return 0;
}

struct union_layers {
	size_t count;
	struct union_layer *items;
};

static void union_layers_free(struct union_layers *found)
{
	while (found->count)
		inode_put(found->items[--found->count].dir);
	mem_free(found->items);
}

long stack_cover(struct stack *stack, const char *destination, struct inode *base,
		 struct inode **out)
{
	CLEANUP(union_layers_free) struct union_layers found = { 0 };
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		struct spot spot;
		TRY(walk(layer, destination, &spot));
		const char *below = spot.rest ? "" : path_after(layer->at, destination);
		if (spot.word == STACK_REMOVED)
			break;
		if (spot.rest ? !has_file(&spot) : !below || !inode_is_dir(base))
			continue;
		struct union_layer *items = mem_resize(base->fs->account, found.items,
						       (found.count + 1) * sizeof *items);
		if (!items)
			return -ENOMEM;
		found.items = items;
		items += found.count;
		*items = (struct union_layer){ NULL, below, layer->name };
		TRY(indexfs_make(layer->index, spot.number, base->attr.dev, layer->level,
				 &items->dir));
		found.count++;
		if (inode_type(items->dir) != inode_type(base))
			return -EIO;
	}
	if (found.count && inode_is_dir(base))
		return union_make(stack->cred, found.items, found.count, base, out);
	*out = inode_get(found.count ? found.items[0].dir : base);
	return 0;
}

long stack_warn_of(struct stack *stack, const char *directory,
		   bool (*is_spared)(const void *context, const char *path), const void *context)
{
	LIST_FOR_EACH(layer, &stack->layers, struct layer, node) {
		struct spot spot;
		TRY(walk(layer, directory, &spot));
		if (has_file(&spot) && !has_directory(&spot))
			warn(layer, directory, strlen(directory));
		INDEX_LISTING(listing, layer->index, &spot.node);
		for (off_t at = 0; has_directory(&spot) && !layer->has_warned &&
				   TRY(index_listing_read(&listing, at));
		     at++) {
			char path[ABI_PATH_MAX + ABI_NAME_MAX + 1];
			snprintf(path, sizeof path, "%s/%s", directory[1] ? directory : "",
				 listing.name);
			if (!is_spared(context, path))
				warn(layer, path, strlen(path));
		}
	}
	return 0;
}
