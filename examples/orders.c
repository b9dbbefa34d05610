// SPDX-License-Identifier: MIT
/*
 * orders [MESSAGES]
 *
 * The program of `./dev demo` and of the tutorial. It has two problems, which -DFIXED mends. Each
 * order carries a large note that is seldom used, so every price lies on a page of its own. And
 * two threads count their messages in one cache line.
 */
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define ORDERS 20000
#define BATCHES 20

#ifndef FIXED
struct order {
	long id;
	double price;
	char note[4000];
};

struct stats {
	long received;
	long sent;
};
#else
struct order {
	long id;
	double price;
	char *note;
};

struct stats {
	_Alignas(64) long received;
	_Alignas(64) long sent;
};
#endif

volatile struct stats stats __attribute__((aligned(64)));

static pthread_barrier_t batch;
static long messages = 2000;

__attribute__((noinline)) static struct order *open_book(void)
{
	struct order *book = calloc(ORDERS, sizeof(*book));

	if (!book)
		err(1, "cannot allocate the orders");
	return book;
}

__attribute__((noinline)) static void set_prices(struct order *book)
{
	for (int i = 0; i < ORDERS; i++)
		book[i].price = i % 100;
}

__attribute__((noinline)) static double sum_prices(const struct order *book)
{
	double sum = 0;

	for (int i = 0; i < ORDERS; i++)
		sum += book[i].price;
	return sum;
}

/* The threads wait for each other after each batch, so they overlap even on one CPU. */
static void *receiver(void *unused)
{
	for (int i = 0; i < BATCHES; i++) {
		pthread_barrier_wait(&batch);
		for (long n = 0; n < messages / BATCHES; n++)
			stats.received++;
	}
	return unused;
}

static void sender(void)
{
	for (int i = 0; i < BATCHES; i++) {
		pthread_barrier_wait(&batch);
		for (long n = 0; n < messages / BATCHES; n++)
			stats.sent++;
	}
}

int main(int argc, char **argv)
{
	struct order *book;
	pthread_t thread;

	if (argc > 1)
		messages = strtol(argv[1], NULL, 10);
	/* Without huge pages, the page faults are the same on every machine. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);

	book = open_book();
	set_prices(book);
	if (sum_prices(book) != ORDERS * 49.5)
		errx(1, "the prices are wrong");
	free(book);

	pthread_barrier_init(&batch, NULL, 2);
	if (pthread_create(&thread, NULL, receiver, NULL))
		errx(1, "cannot start a thread");
	sender();
	return pthread_join(thread, NULL);
}
