/* SPDX-License-Identifier: MIT */
/* The replay source: a file in place of the hardware. Each drain reads a piece of it. */
#pragma once

#include "source/sampler.h"

extern const struct sampler_ops replay_source;

/* The file's own header record; borrowed. */
struct json_object *replay_header(const struct sampler *sampler);
uint64_t replay_kernel_start(const struct sampler *sampler);
/* Lets the next drain read on. Without this a drain gives nothing. */
void replay_allow_step(struct sampler *sampler);
/* Once its health is SAMPLER_FINISHED, the reason for the `end`. sampler->fault may say more. */
const char *replay_outcome(const struct sampler *sampler);
