/* SPDX-License-Identifier: MIT */
/* Opening a sampler as an input of a target, and closing it. Both are slow, and go in steps. */
#pragma once

#include "target/target.h"

/* Plans a sampler of @source. The request's spec must last until it is open. */
int input_new(struct input **ret, struct target *target, const struct sampler_ops *source,
	      const struct sampler_request *request, struct error *err);
/* Starts it. What it produces is dropped until it has a subscriber. */
int input_open_step(struct input *input, struct error *err);
/* Stops it for good. A drain up to some time, and merge_rest_step(), should follow. */
int input_stop_step(struct input *input);
/* Drops a reference. The last takes it out of its target, and onto the list @closing. */
struct input *input_release(struct input *input, struct list *closing);
/* Closes and frees the inputs on @closing. */
int inputs_close_step(struct list *closing);
