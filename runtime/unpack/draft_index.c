// Writing a draft's names and nodes. Nodes are numbered breadth first, so that those of one
// directory lie together.
#include <stdlib.h>
#include <sys/stat.h>

#include "runtime/unpack/draft.h"

static int by_name(const void *a, const void *b)
{
	return strcmp((*(struct draft_name *const *)a)->text,
		      (*(struct draft_name *const *)b)->text);
}

static uint32_t number_of(struct draft_node *file, struct draft_node **last)
{
	if (!file->number) {
		file->number = (*last)->number + 1;
		*last = (*last)->next = file;
	}
	return file->number;
}

static long write_directory(struct output *output, struct draft_node *dir, struct draft_node **last)
{
	size_t count = 0;
	LIST_FOR_EACH(name, &dir->names, struct draft_name, node)
		count++;
	SCRATCH struct draft_name **names = NEW_ARRAY(&kernel_account, struct draft_name *, count);
	if (!names)
		return -ENOMEM;
	LIST_FOR_EACH(name, &dir->names, struct draft_name, node)
		names[dir->stored.size++] = name;
	qsort(names, count, sizeof(struct draft_name *), by_name);

	dir->stored.contents_at = output_end(output);
	uint64_t name_at = dir->stored.contents_at + count * sizeof(struct index_entry);
	for (size_t i = 0; i < count; i++) {
		struct draft_node *file = names[i]->file;
		struct index_entry entry = { name_at, file ? number_of(file, last) : INDEX_WHITEOUT,
					     file ? file->stored.mode & S_IFMT : 0,
					     (uint16_t)strlen(names[i]->text) };
		if (entry.type == S_IFDIR) {
			file->stored.parent = dir->number;
			file->stored.position = (uint32_t)i;
			dir->subdirectories++;
		}
		name_at += entry.name_len;
		TRY(output_append(output, &entry, sizeof entry));
	}
	for (size_t i = 0; i < count; i++)
		TRY(output_append(output, names[i]->text, strlen(names[i]->text)));
	return 0;
}

long draft_write_index(struct draft *draft)
{
	struct draft_node *last = draft->root;
	last->number = INDEX_ROOT;
	for (struct draft_node *node = draft->root; node; node = node->next)
		if (S_ISDIR(node->stored.mode))
			TRY(write_directory(&draft->output, node, &last));
	uint64_t nodes_at = output_end(&draft->output);
	for (const struct draft_node *node = draft->root; node; node = node->next) {
		struct index_node stored = node->stored;
		if (S_ISDIR(stored.mode))
			stored.nlink = 2 + node->subdirectories;
		TRY(output_append(&draft->output, &stored, sizeof stored));
	}
	return output_finish(&draft->output, nodes_at);
}
