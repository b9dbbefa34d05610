// SPDX-License-Identifier: MIT
/*
 * Two threads that take turns to write two counters, WRITES times each.
 *
 * usage: contenders neighbours|same|padded
 */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

#define WRITES 200

volatile struct {
	long rx, tx;
	long padding[6];
	long apart;
} stats __attribute__((aligned(64)));

static sem_t turns[2];
static volatile long *targets[2] = { &stats.rx, &stats.rx };

static void *contend(void *turn)
{
	const long self = (sem_t *)turn - turns;

	for (long i = 0; i < WRITES; i++) {
		sem_wait(&turns[self]);
		*targets[self] = i; /* the contended write */
		sem_post(&turns[!self]);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];

	if (argc == 2 && !strcmp(argv[1], "neighbours"))
		targets[1] = &stats.tx;
	else if (argc == 2 && !strcmp(argv[1], "padded"))
		targets[1] = &stats.apart;
	else if (argc != 2 || strcmp(argv[1], "same") != 0)
		errx(2, "usage: contenders neighbours|same|padded");

	/* A third thread that only sets the fields up must not change the verdict. */
	stats.rx = stats.tx = stats.apart = -1;
	sem_init(&turns[0], 0, 1);
	sem_init(&turns[1], 0, 0);
	for (int i = 0; i < 2; i++)
		if (pthread_create(&threads[i], NULL, contend, &turns[i]))
			errx(1, "cannot start a thread");
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
