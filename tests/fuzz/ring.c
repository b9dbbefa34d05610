/* SPDX-License-Identifier: MIT */
/*
 * A byte for the session, one for how near the ring's end the records begin, and then the content
 * of a perf ring. The same bytes fill the AUX area. The events have the ids 1, 2, ...
 */
#include "fuzz.h"
#include "source/perf/perf.h"

#define RING_SIZE (16 * KIB)
#define AUX_SIZE (4 * KIB)

static const struct {
	const char *event, *regs;
	unsigned int machine;
	bool stack, lbr, phys;
} sessions[] = {
	{ "page-faults", NULL, 4 },
	{ "{page-faults,cpu-clock}:S", NULL, 4, .stack = true },
	{ "mem-loads", "ax,sp,ip", 1, .stack = true, .lbr = true, .phys = true },
	{ "bts", NULL, 0 },
	{ "cycles/freq=1000/pp", NULL, 0, .lbr = true },
};

static struct sampler *samplers[ARRAY_SIZE(sessions)];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	for (size_t i = 0; i < ARRAY_SIZE(sessions); i++) {
		CLEANUP(spec_done)
		struct spec spec = {
			.stack = sessions[i].stack,
			.lbr = sessions[i].lbr,
			.phys = sessions[i].phys,
		};
		const struct sampler_request request = { &spec, fuzz_machine(sessions[i].machine),
							 .per_task = true };
		const struct plan_context context = { .per_task = true };
		struct perf_sampler *perf;
		struct plan *plan;
		struct error err;

		if (spec_set(&spec, SPEC_EVENT, sessions[i].event, &err) < 0 ||
		    (sessions[i].regs && spec_set(&spec, SPEC_REGS, sessions[i].regs, &err) < 0) ||
		    plan_new(&plan, &spec, request.machine, &context, &err) < 0 ||
		    perf_sampler_new(&samplers[i], plan, &request, RING_SIZE, &err) < 0)
			fuzz_fail("%s", err.message);
		perf = perf_of(samplers[i]);
		for (size_t j = 0; j < plan->n_events; j++)
			if (plan->events[j].attr.sample_type)
				table_put(&perf->shared.events, perf->shared.events.count + 1,
					  &perf->events[j]);
	}
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes bytes = { data, size };
	struct perf_sampler *perf =
		perf_of(samplers[bytes_take_one(&bytes) % ARRAY_SIZE(samplers)]);
	const uint64_t start = RING_SIZE - 8 * (uint64_t)bytes_take_one(&bytes);
	const size_t len = MIN(bytes.size - bytes.size % 8, RING_SIZE);
	CLEANUP(freep) struct perf_event_mmap_page *page = calloc(1, getpagesize() + RING_SIZE);
	CLEANUP(freep) char *aux = calloc(1, AUX_SIZE);
	CLEANUP(pipeline_done) struct pipeline pipeline;
	struct ring ring = { .reader.sink = &pipeline.sink, .tail = start, .released = start };
	const size_t before_end = MIN(len, RING_SIZE - start);

	pipeline_init(&pipeline, start & 8);
	perf->sampler.health = SAMPLER_OK;
	perf->sampler.sink = &pipeline.sink;
	ring_init(&ring, &perf->shared, page, RING_SIZE);
	memcpy((char *)ring.data + start, bytes.data, before_end);
	memcpy((char *)ring.data, bytes.data + before_end, len - before_end);
	page->data_tail = start;
	page->data_head = start + len;
	if (perf->shared.bts_name) {
		ring.aux = memcpy(aux, bytes.data, MIN(len, AUX_SIZE));
		ring.aux_size = AUX_SIZE;
	}

	for (uint64_t time = ring.reader.ops->begin(&ring.reader), next; time != READER_EMPTY;
	     time = next) {
		next = ring.reader.ops->step(&ring.reader);
		CHECK(next >= time);
	}
	ring.reader.ops->end(&ring.reader);
	ring_tell_throttled(&ring, true);
	CHECK(page->data_tail <= page->data_head);
	return 0;
}
