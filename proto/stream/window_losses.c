/* SPDX-License-Identifier: MIT */
#include "stream/window_losses.h"

#define ANY_CPU (CPUSET_MAX - 1)

static void window_losses_see(struct window_losses *losses, unsigned int cpu, enum window_side side)
{
	if (side == WINDOW_AFTER)
		cpuset_add(&losses->past, cpu);
	if (!cpuset_has(&losses->open, cpu))
		return;
	cpuset_remove(&losses->open, cpu);
	losses->n_open--;
	losses->reached |= side != WINDOW_BEFORE;
}

void window_losses_sample(struct window_losses *losses, const struct sample *sample,
			  enum window_side side)
{
	losses->lacks_cpus = !(sample->has & HAS(CPU));
	if (likely(!losses->n_open && side != WINDOW_AFTER))
		return;
	window_losses_see(losses, ANY_CPU, side);
	if (!losses->lacks_cpus)
		window_losses_see(losses, (unsigned int)MIN(sample->cpu, ANY_CPU), side);
	while (losses->lacks_cpus && losses->n_open)
		window_losses_see(losses, cpuset_next(&losses->open, 0), side);
}

void window_losses_drop(struct window_losses *losses, const struct lost_record *lost,
			enum window_side side)
{
	const unsigned int cpu = lost->cpu < 0 || losses->lacks_cpus
					 ? ANY_CPU
					 : MIN((unsigned int)lost->cpu, ANY_CPU);

	if (losses->reached || (side == WINDOW_AFTER ? cpuset_has(&losses->past, cpu) : lost->time))
		return;
	losses->stage = lost->stage;
	losses->reached = side == WINDOW_AFTER;
	losses->n_open += !cpuset_has(&losses->open, cpu);
	cpuset_add(&losses->open, cpu);
}

bool window_losses_end(const struct window_losses *losses, uint64_t gen, struct record *ret)
{
	*ret = (struct record){ RECORD_LOST,
				.lost = { .gen = gen, .cpu = -1, .stage = losses->stage } };
	return losses->reached || losses->n_open;
}
