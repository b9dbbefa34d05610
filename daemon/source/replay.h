/* SPDX-License-Identifier: MIT */
/* The replay source: a file in place of the hardware. Each drain reads a piece of it. */
#pragma once

#include "file/reader.h"
#include "source/sampler.h"

extern const struct sampler_ops replay_source;

struct replay {
	struct sampler sampler;
	struct ring_reader ring, *readers[1];
	struct reader *reader;
	struct sink sink;
	const char *outcome; /* at SAMPLER_FINISHED, the reason for the `end` */
	bool allowed; /* its user sets this for each drain that is to read on */
};

static inline struct replay *replay_of(const struct sampler *sampler)
{
	return container_of(sampler, struct replay, sampler);
}
