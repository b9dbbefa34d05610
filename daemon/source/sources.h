/* SPDX-License-Identifier: MIT */
#pragma once

#include "source/sampler.h"

/* The live sources, in the order in which `auto` tries them, then NULL. */
extern const struct sampler_ops *const sources[];
