/* SPDX-License-Identifier: MIT */
/* A perf.data, a DS dump or a recording, as the seeds decide. A third come through a pipe. */
#include "file/reader.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/file.h"
#include "fuzz.h"

#define RECORDS_MAX 5000 /* a little zstd can hold millions */

static int descriptor_of(const uint8_t *data, size_t size)
{
	int ends[2];

	if (size % 3 == 0 && size <= 64 * KIB) {
		CHECK(pipe2(ends, O_NONBLOCK) == 0 && file_write_all(ends[1], data, size) == 0);
		close(ends[1]);
	} else {
		ends[0] = memfd_create("input", 0);
		CHECK(ends[0] >= 0 && pwrite(ends[0], data, size, 0) == (ssize_t)size);
	}
	return ends[0];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(reader_freep) struct reader *reader = NULL;
	CLEANUP(pipeline_done) struct pipeline pipeline;
	struct error err = { 0 };
	int r = reader_new(&reader, descriptor_of(data, size), "input", &err);

	pipeline_init(&pipeline, false);
	if (r >= 0) {
		pipeline.sink.put(&pipeline.sink,
				  &(struct record){ RECORD_HEADER, .json = reader->facts.header });
		do
			r = reader_step(reader, &pipeline.sink, &err);
		while (r > 0 && pipeline.records < RECORDS_MAX);
	}
	check_refusal(r, &err);
	return 0;
}
