/* SPDX-License-Identifier: MIT */
/* Intrusive circular lists. A node that is on no list points at itself. */
#pragma once

#include "base/util.h"

struct list {
	struct list *prev, *next;
};

static inline void list_init(struct list *node)
{
	node->prev = node->next = node;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Also takes a node that is zeroed or on no list. */
static inline void list_remove(struct list *node)
{
	if (node->next) {
		node->prev->next = node->next;
		node->next->prev = node->prev;
	}
	list_init(node);
}

#define list_first(head, type, member) \
	(list_empty(head) ? NULL : container_of((head)->next, type, member))

/* Declares @item. The body may remove @item, but no other node. */
#define list_for_each(type, item, head, member)                                      \
	for (type * item, *item##_next = list_first(head, type, member);             \
	     (item = item##_next) &&                                                 \
	     (item##_next = item->member.next == (head)                              \
				    ? NULL                                           \
				    : container_of(item->member.next, type, member), \
	     true);)
