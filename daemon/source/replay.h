/* SPDX-License-Identifier: MIT */
/* The replay source, beyond its tap_ops. Each drain reads one step of the file. */
#pragma once

#include "source/sampler.h"

/* The file's own header record; borrowed. */
struct json_object *replay_header(const struct tap *tap);
uint64_t replay_kernel_start(const struct tap *tap);
/* Lets the next drain read on. Without this a drain gives nothing. */
void replay_allow_step(struct tap *tap);
/* Once its health is TAP_FINISHED, the reason for the `end`. tap->fault may say more. */
const char *replay_outcome(const struct tap *tap);
