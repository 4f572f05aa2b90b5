// Intrusive doubly linked lists. A zeroed head is empty and a zeroed node is unlinked.
#pragma once

#include "base/compiler.h"

struct list_node {
	struct list_node *next, *prev;
	bool linked;
};

struct list {
	struct list_node *first, *last;
};

static inline bool list_is_empty(const struct list *list)
{
	return !list->first;
}

// Links `node` before `next`, or at the end if that is NULL.
static inline void list_insert(struct list *list, struct list_node *next, struct list_node *node)
{
	CHECK(!node->linked);
	*node = (struct list_node){ next, next ? next->prev : list->last, true };
	*(node->prev ? &node->prev->next : &list->first) = node;
	*(next ? &next->prev : &list->last) = node;
}

static inline void list_append(struct list *list, struct list_node *node)
{
	list_insert(list, NULL, node);
}

static inline void list_prepend(struct list *list, struct list_node *node)
{
	list_insert(list, list->first, node);
}

// Does nothing to a node that is not linked.
static inline void list_remove(struct list *list, struct list_node *node)
{
	if (!node->linked)
		return;
	*(node->prev ? &node->prev->next : &list->first) = node->next;
	*(node->next ? &node->next->prev : &list->last) = node->prev;
	*node = (struct list_node){ 0 };
}

static inline void *item_at(const void *member, size_t offset)
{
	return member ? (char *)member - offset : NULL;
}

// container_of that keeps NULL.
#define ITEM_OF(node, T, member) ((T *)item_at(node, offsetof(T, member)))
#define LIST_FIRST_ITEM(list, T, member) ITEM_OF((list)->first, T, member)

// Declares `T *item`. The body may remove or free that item, but no other.
#define LIST_FOR_EACH(item, list, T, member)                                      \
	for (T *item = LIST_FIRST_ITEM(list, T, member), *item##_next;            \
	     item && (item##_next = ITEM_OF(item->member.next, T, member), true); \
	     item = item##_next)
