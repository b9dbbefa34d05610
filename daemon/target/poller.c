/* SPDX-License-Identifier: MIT */
#include "target/poller.h"

#include "target/target.h"

#define OVERDUE (12 * NS_PER_MS) /* more than the timer of a watched session */

void poller_done(struct poller *poller)
{
	poller->machine = machine_free(poller->machine);
	numa_done(&poller->numa);
}

int poller_survey(struct poller *poller, struct error *err)
{
	struct machine *machine;
	int r = machine_new(&machine, "", err);

	if (r < 0)
		return r;
	machine_free(poller->machine);
	poller->machine = machine;
	poller->surveyed = now_ns();
	return 0;
}

int poller_refresh(struct poller *poller, struct error *err)
{
	return now_ns() - poller->surveyed < TARGET_TICK ? 0 : poller_survey(poller, err);
}

void poller_yield(struct poller *poller)
{
	uint64_t now = now_ns();

	if (now - poller->work_began < TARGET_SLICE)
		return;
	list_for_each(struct target, target, &poller->targets, in_poller)
		target_yield(target, now);
}

void poller_begin_work(struct poller *poller)
{
	uint64_t now = now_ns();

	list_for_each(struct target, target, &poller->targets, in_poller)
		if (now - target->drained >= OVERDUE)
			target_yield(target, now);
	poller->work_began = now_ns();
}
