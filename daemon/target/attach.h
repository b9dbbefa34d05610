/* SPDX-License-Identifier: MIT */
/* Gets the events of a per-task sampler onto every task of a running target, stopping none. */
#pragma once

#include "target/target.h"

/*
 * Opens on every live task that lacks the events. It is done when new tasks are sure to inherit
 * them. Call it again if the input's coverage turns out to be behind.
 */
int attach_step(struct input *input, struct error *err);
void attach_done(struct input *input);
