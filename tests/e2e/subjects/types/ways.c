// SPDX-License-Identifier: MIT
/* Many ways of reaching a member in C. Each function that begins with way_ is one. */
#include <stdint.h>
#include <stdio.h>

#include "arena.h"

#define N 24
#define NEW(type, n) ((type *)arena_alloc((n) * sizeof(type), 16))
#define OUTER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct link {
	struct link *next, *prev;
};

struct customer {
	int id;
	short region;
	char name[10];
	long credit;
};

struct order {
	long id;
	double price;
	int quantity;
	unsigned int urgent : 1, : 7, state : 8;
	struct customer *customer;
	struct link links[3];
	struct order *next;
	long history[4];
};

typedef struct {
	float x, y, z;
} point;

struct tree {
	int key;
	struct tree *child[2];
	long hits;
};

struct bag {
	long count;
	long items[];
};

struct shape {
	int kind;
	int colour;
};

struct circle {
	struct shape shape;
	double radius;
};

struct box {
	struct shape shape;
	long width, height;
};

struct book {
	long size;
	struct order **buckets;
	struct order *(*pick)(struct book *book, long i);
	double *weights;
	union {
		struct order *best;
		long none;
	} cache;
};

struct grid {
	int width;
	int before[8], after[8];
	short cells[4][6];
};

struct header {
	long size;
};

struct book *the_book;
struct order *the_orders[N];
__thread struct book *own_book;
volatile long sink, n_elements = N;

WAY void opaque(void)
{
	__asm__ volatile("" ::
				 : "memory", "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10",
				   "r11");
}

WAY void way_parameter(struct order *order)
{
	order->price += order->quantity;
}

WAY double way_array(const struct order *orders, long n)
{
	double sum = 0;

	for (long i = 0; i < n; i++)
		sum += orders[i].price * orders[i].quantity;
	return sum;
}

WAY long way_array_backwards(const struct order *orders, long n)
{
	long sum = 0;

	while (n--)
		sum = sum * 3 + orders[n].id;
	return sum;
}

WAY float way_index(const point *points, int i)
{
	return points[i].y + points[i].z;
}

WAY long way_list(const struct order *order)
{
	long sum = 0;

	for (; order; order = order->next)
		sum += order->id;
	return sum;
}

WAY long way_chain(const struct book *book, long i)
{
	return book->buckets[i]->customer->credit;
}

WAY struct order *find(long i)
{
	opaque();
	return the_orders[i];
}

WAY long way_returned(long i)
{
	return find(i)->customer->id;
}

WAY struct order *pick(struct book *book, long i)
{
	return find(i);
}

WAY long way_returned_indirectly(struct book *book, long i)
{
	return book->pick(book, i)->quantity;
}

WAY long way_spill(const struct book *book, long i)
{
	const struct customer *customer = book->buckets[i]->customer;

	__asm__ volatile("" ::
				 : "memory", "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9",
				   "r10", "r11", "r12", "r13", "r14", "r15");
	return customer->credit + book->buckets[i]->next->id;
}

WAY long way_join(const struct order *a, const struct book *book, long i)
{
	if (i & 1)
		opaque();
	return (i & 2 ? a->next : book->buckets[i])->id;
}

WAY long way_inner_array(const struct order *order, int i)
{
	return order->history[i & 3] + (order->links[i % 3].prev != NULL) +
	       (order->links[2].next != NULL);
}

WAY long way_flexible_array(const struct bag *bag)
{
	long sum = bag->items[bag->count - 1];

	for (long i = 0; i < bag->count; i++)
		sum = sum * 3 + bag->items[i];
	return sum;
}

WAY long way_container_of(struct link *head)
{
	long sum = 0;

	for (struct link *at = head; at; at = at->next) {
		const struct order *order = OUTER(at, struct order, links[1]);

		sum += order->quantity;
	}
	return sum;
}

WAY void way_tree(struct tree *node, int key)
{
	while (node && node->key != key)
		node = node->child[node->key < key];
	if (node)
		node->hits++;
}

WAY long way_global(long i)
{
	return the_book->size + the_orders[i]->quantity;
}

WAY long way_thread_local(void)
{
	return own_book->size;
}

WAY long way_bit_field(struct order *order)
{
	order->urgent = 1;
	return order->state;
}

WAY long way_cast(const struct shape *shape)
{
	if (shape->kind) {
		const struct box *box = (const struct box *)shape;

		return box->width * box->height;
	} else {
		const struct circle *circle = (const struct circle *)shape;

		return (long)(circle->radius * circle->radius);
	}
}

WAY long way_void(void *context)
{
	struct customer *customer = context;

	return customer->region + customer->credit;
}

WAY long way_switch(struct book *book, long i)
{
	struct order *order = book->buckets[i];

	switch (i % 7) {
	case 0:
		return order->customer->id;
	case 1:
		order->id++;
		/* fall through */
	case 2:
		return order->next->quantity;
	case 3:
		return book->size;
	case 4:
		return (long)order->price;
	case 5:
		return order->customer->name[3];
	}
	return 0;
}

WAY double way_scalars(const struct book *book)
{
	double sum = 0;

	for (long i = 0; i < book->size; i++)
		sum += book->weights[i];
	return sum;
}

WAY long way_characters(const struct customer *customer)
{
	long sum = 0;

	for (int i = 0; customer->name[i]; i++)
		sum += customer->name[i];
	return sum;
}

WAY long way_union(const struct book *book)
{
	return book->cache.best->id;
}

WAY void fetch(struct order **ret, long i)
{
	*ret = find(i);
}

WAY long way_out_parameter(long i)
{
	struct order *order = NULL;

	fetch(&order, i);
	return order->quantity;
}

WAY void way_atomic(struct tree *node)
{
	__atomic_fetch_add(&node->hits, 1, __ATOMIC_RELAXED);
}

WAY long way_neighbouring_arrays(const struct grid *grid, int i)
{
	return grid->after[i - 1] * 3 + grid->before[i] + grid->cells[i & 3][i % 6];
}

WAY long way_loop_in_arrays(const struct grid *grid)
{
	long sum = 0;

	for (int i = 1; i < grid->width; i++)
		sum = sum * grid->after[i - 1] + grid->before[i];
	return sum;
}

WAY void way_copy(struct order *to, const struct order *from)
{
	to->links[0] = from->links[2];
}

WAY long way_header(const struct customer *customer)
{
	const struct header *header = (const struct header *)customer - 1;

	return header->size + customer->id;
}

WAY long way_payload(const struct header *header)
{
	const struct customer *customer = (const void *)(header + 1);

	return header->size + customer->credit;
}

WAY long way_tagged_pointer(uintptr_t word)
{
	const struct order *order = (const void *)(word & ~(uintptr_t)7);

	return order->quantity;
}

WAY long way_two_cursors(const struct order *first, const struct order *last)
{
	long sum = 0;

	for (; first < last; first++, last--)
		sum += first->id * last->quantity + first[1].id;
	return sum;
}

/* The compiler may make one instruction of the two loads. */
WAY long either(const struct tree *node, const struct customer *customer, long which)
{
	if (which) {
		opaque();
		return node->key * 7L;
	}
	return customer->id * 7L;
}

/* One instruction reads a member of either type, so it has no right name. */
WAY long conflict(const struct order *order, const struct customer *customer, long which)
{
	long value;

	__asm__ volatile("mov %1, %0; test %3, %3; jz 1f; mov %2, %0; 1: mov (%0), %0"
			 : "=&r"(value)
			 : "r"(order), "r"(customer), "r"(which)
			 : "memory");
	return value;
}

WAY void advance(struct link **at)
{
	*at = (*at)->prev;
}

/* A function moves the pointer out of the struct that it began in. */
WAY long either_moved(struct order *order)
{
	struct link *at = &order->links[2];

	advance(&at);
	return (long)at->next;
}

static void log_order(struct order *order)
{
	LOG("struct order", order, id);
	LOG("struct order", order, price);
	LOG("struct order", order, quantity);
	arena_log(&order->quantity + 1, 1, "struct order", "urgent", 0);
	arena_log((char *)(&order->quantity + 1) + 1, 1, "struct order", "state", 0);
	LOG("struct order", order, customer);
	LOG("struct order", order, next);
	for (size_t i = 0; i < 3; i++) {
		LOG_AS("struct order", order->links[i].next, "links[#].next", i);
		LOG_AS("struct order", order->links[i].prev, "links[#].prev", i);
		LOG("struct link", &order->links[i], next);
		LOG("struct link", &order->links[i], prev);
	}
	for (size_t i = 0; i < 4; i++)
		LOG_AS("struct order", order->history[i], "history[#]", i);
}

static struct customer *customer_new(void)
{
	struct header *header = arena_alloc(sizeof(*header) + sizeof(struct customer), 16);
	struct customer *customer = (void *)(header + 1);

	LOG("struct header", header, size);
	*customer = (struct customer){ .name = "abc" };
	LOG("struct customer", customer, id);
	LOG("struct customer", customer, region);
	LOG("struct customer", customer, credit);
	for (size_t i = 0; i < sizeof(customer->name); i++)
		LOG_AS("struct customer", customer->name[i], "name[#]", i);
	return customer;
}

static struct grid *grid_new(void)
{
	struct grid *grid = NEW(struct grid, 1);

	grid->width = 8;
	LOG("struct grid", grid, width);
	for (size_t i = 0; i < 8; i++) {
		LOG_AS("struct grid", grid->before[i], "before[#]", i);
		LOG_AS("struct grid", grid->after[i], "after[#]", i);
	}
	for (size_t i = 0; i < 24; i++)
		LOG_AS("struct grid", grid->cells[i / 6][i % 6], "cells[*][#]", i % 6);
	return grid;
}

static struct tree *tree_new(int low, int high)
{
	struct tree *node = low < high ? NEW(struct tree, 1) : NULL;
	int key = (low + high) / 2;

	if (!node)
		return NULL;
	*node = (struct tree){ key, { tree_new(low, key), tree_new(key + 1, high) } };
	LOG("struct tree", node, key);
	LOG("struct tree", node, hits);
	LOG_AS("struct tree", node->child[0], "child[#]", 0);
	LOG_AS("struct tree", node->child[1], "child[#]", 1);
	return node;
}

static struct book *book_new(void)
{
	struct book *book = NEW(struct book, 1);

	*book = (struct book){ N, NEW(struct order *, N), pick, NEW(double, N), { the_orders[0] } };
	LOG("struct book", book, size);
	LOG("struct book", book, buckets);
	LOG("struct book", book, pick);
	LOG("struct book", book, weights);
	LOG("struct book", book, cache);
	for (size_t i = 0; i < N; i++) {
		book->buckets[i] = the_orders[i];
		LOG_AS("struct order \\*", book->buckets[i], "", 0);
		LOG_AS("double", book->weights[i], "", 0);
	}
	return book;
}

static void shapes_new(struct shape **shapes)
{
	struct circle *circle = NEW(struct circle, 1);
	struct box *box = NEW(struct box, 1);

	box->shape.kind = 1;
	LOG("struct circle", circle, shape.kind);
	LOG("struct circle", circle, radius);
	LOG("struct box", box, shape.kind);
	LOG("struct box", box, width);
	LOG("struct box", box, height);
	shapes[0] = &circle->shape;
	shapes[1] = &box->shape;
	LOG("struct shape", shapes[0], kind);
	LOG("struct shape", shapes[1], kind);
}

int main(void)
{
	struct order *orders = NEW(struct order, N + 1);
	struct bag *bag = arena_alloc(sizeof(*bag) + N * sizeof(long), 16);
	struct customer *customer = customer_new();
	struct tree *tree = tree_new(0, N);
	point *points = NEW(point, N);
	struct grid *grid = grid_new();
	struct link *lone = NEW(struct link, 1);
	struct shape *shapes[2];
	long n = n_elements;

	bag->count = N;
	LOG("struct bag", bag, count);
	log_order(&orders[N]);
	for (size_t i = 0; i < N; i++) {
		orders[i].customer = customer;
		orders[i].next = &orders[i + 1];
		orders[i].links[1].next = &orders[i + 1].links[1];
		log_order(the_orders[i] = &orders[i]);
		LOG_AS("struct bag", bag->items[i], "items[#]", i);
		LOG("point", &points[i], y);
		LOG("point", &points[i], z);
	}
	orders[1].links[2].prev = lone;
	LOG("struct link", lone, next);
	own_book = the_book = book_new();
	shapes_new(shapes);

	arena_trace(1);
	sink = (long)way_array(orders, n) + way_array_backwards(orders, n) + way_list(orders) +
	       way_flexible_array(bag) + way_container_of(&orders->links[1]) +
	       (long)way_scalars(the_book);
	sink = either_moved(&orders[1]) + way_loop_in_arrays(grid) +
	       way_two_cursors(orders, orders + n);
	for (int i = 0; i < n; i++) {
		way_copy(&orders[N], &orders[i]);
		sink = way_neighbouring_arrays(grid, 1 + i % 7) + way_header(customer) +
		       way_payload((struct header *)customer - 1) +
		       way_tagged_pointer((uintptr_t)orders | 1) + either(tree, customer, i & 1);
		way_parameter(&orders[i]);
		way_atomic(tree);
		if (i % 3 == 0)
			way_tree(tree, i);
		sink = (long)way_index(points, i) + way_chain(the_book, i) + way_returned(i) +
		       way_returned_indirectly(the_book, i) + way_spill(the_book, i) +
		       way_join(orders, the_book, i) + way_inner_array(orders, i) + way_global(i) +
		       way_bit_field(orders) + way_cast(shapes[i & 1]) + way_void(customer) +
		       way_switch(the_book, i) + way_characters(customer) + way_union(the_book) +
		       way_out_parameter(i) + way_thread_local() +
		       conflict(orders, customer, i & 1);
	}
	arena_trace(0);
	return 0;
}
