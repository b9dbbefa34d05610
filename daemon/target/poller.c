/* SPDX-License-Identifier: MIT */
#include "target/poller.h"

#include "target/target.h"

#define OVERDUE (12 * NS_PER_MS) /* more than the timer of a watched session */

void hub_done(struct hub *hub)
{
	hub->machine = machine_free(hub->machine);
	numa_done(&hub->numa);
}

int hub_survey(struct hub *hub, struct error *err)
{
	struct machine *machine;
	int r = machine_new(&machine, "", err);

	if (r < 0)
		return r;
	machine_free(hub->machine);
	hub->machine = machine;
	hub->surveyed = now_ns();
	return 0;
}

int hub_refresh(struct hub *hub, struct error *err)
{
	return now_ns() - hub->surveyed < SCOPE_TICK ? 0 : hub_survey(hub, err);
}

void hub_breathe(struct hub *hub)
{
	uint64_t now = now_ns();

	if (now - hub->work_began < SCOPE_BREATH)
		return;
	list_for_each(struct scope, scope, &hub->scopes, in_hub)
		scope_breathe(scope, now);
}

void hub_begin_work(struct hub *hub)
{
	uint64_t now = now_ns();

	list_for_each(struct scope, scope, &hub->scopes, in_hub)
		if (now - scope->drained >= OVERDUE)
			scope_breathe(scope, now);
	hub->work_began = now_ns();
}
