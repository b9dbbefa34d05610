/* SPDX-License-Identifier: MIT */
/* Turns the samples of munmap() and mremap() into map records. */
#pragma once

#include "stream/tasks.h"

/* Zeroed is empty. */
struct remaps {
	struct sink sink; /* set by its user */
	struct table calls; /* those of mremap() that have not returned, by tid */
};

void remaps_done(struct remaps *remaps);
/* Takes a sample of one of the events in remap_events.h, and sends what it changed. */
void remaps_take_sample(struct remaps *remaps, const struct tasks *tasks,
			const struct sample *sample);
/* Takes every task and map record, also those that it has sent. */
void remaps_observe(struct remaps *remaps, const struct record *record);
