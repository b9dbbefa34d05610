// SPDX-License-Identifier: MIT
#include "input/heap/clock.h"

#include <fcntl.h>

#include "arch/arch.h"
#include "base/file.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define READING_EVERY (50 * NS_PER_MS)
#define TRIES 8

static const struct clock_reading *reading(const struct log_clock *clock, size_t age)
{
	return &clock->readings[(clock->n - 1 - age) % CLOCK_READINGS];
}

/* Of several tries, keeps the one that took least time. */
static void add_reading(struct log_clock *clock)
{
	struct clock_reading *kept = &clock->readings[clock->n++ % CLOCK_READINGS];
	uint64_t best = UINT64_MAX;

	for (int i = 0; i < TRIES; i++) {
		const uint64_t before = arch_read_tsc(), ns = now_ns();
		const uint64_t took = arch_read_tsc() - before;

		if (took < best)
			*kept = (struct clock_reading){ ns, before + took / 2 };
		best = MIN(best, took);
	}
}

void log_clock_init(struct log_clock *clock)
{
	CLEANUP(buf_done) struct buf source = { 0 };

	clock->use_tsc = file_read(AT_FDCWD, CLOCK_SOURCE, KIB, &source) >= 0 &&
			 streq(buf_string(&source), "tsc\n");
	if (clock->use_tsc)
		add_reading(clock);
}

struct clock_reading log_clock_read(struct log_clock *clock)
{
	const uint64_t ns = now_ns();

	if (!clock->use_tsc)
		return (struct clock_reading){ ns, ns };
	/* The newest reading moves on until it is far enough from the one before. */
	if (clock->n > 1 && reading(clock, 0)->ns - reading(clock, 1)->ns < READING_EVERY)
		clock->n--;
	add_reading(clock);
	return *reading(clock, 0);
}

uint64_t log_clock_at(const struct log_clock *clock, uint64_t ns)
{
	const struct clock_reading *earlier, *later;
	size_t age = 1;

	if (clock->n < 2)
		return ns;
	while (age + 1 < MIN(clock->n, CLOCK_READINGS) && reading(clock, age)->ns > ns)
		age++;
	earlier = reading(clock, age);
	later = reading(clock, age - 1);
	return earlier->ticks + (uint64_t)(int64_t)((double)(int64_t)(ns - earlier->ns) *
						    (double)(later->ticks - earlier->ticks) /
						    (double)MAX(later->ns - earlier->ns, 1));
}
