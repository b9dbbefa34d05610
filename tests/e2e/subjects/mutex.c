// SPDX-License-Identifier: MIT
/* Two threads that take turns to lock one mutex. `words` names its fields for breakpoints. */
#include <pthread.h>
#include <semaphore.h>

int words[16] __attribute__((aligned(64)));
static sem_t turns[2];

static void *take_turns(void *turn)
{
	for (int i = 0; i < 20; i++) {
		sem_wait(turn);
		pthread_mutex_lock((pthread_mutex_t *)words);
		pthread_mutex_unlock((pthread_mutex_t *)words);
		sem_post(&turns[turn == turns]);
	}
	return NULL;
}

int main(void)
{
	pthread_t other;

	sem_init(&turns[0], 0, 1);
	sem_init(&turns[1], 0, 0);
	if (pthread_create(&other, NULL, take_turns, &turns[1]))
		return 1;
	take_turns(&turns[0]);
	return pthread_join(other, NULL);
}
