/* SPDX-License-Identifier: MIT */
#include "source/replay.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "file/reader.h"

#define READER_STEPS 4 /* in one turn, after which every watcher is written to */

struct replay {
	struct sampler sampler;
	struct ring_reader ring, *readers[1];
	struct reader *reader;
	struct sink sink;
	const char *outcome;
	bool allowed;
};

static struct replay *replay_of(const struct sampler *sampler)
{
	return container_of(sampler, struct replay, sampler);
}

struct json_object *replay_header(const struct sampler *sampler)
{
	return replay_of(sampler)->reader->facts.header;
}

uint64_t replay_kernel_start(const struct sampler *sampler)
{
	return replay_of(sampler)->reader->facts.kernel_start;
}

void replay_allow_step(struct sampler *sampler)
{
	replay_of(sampler)->allowed = true;
}

const char *replay_outcome(const struct sampler *sampler)
{
	return replay_of(sampler)->outcome;
}

static uint64_t replay_begin(struct ring_reader *ring)
{
	const struct replay *replay = container_of(ring, struct replay, ring);

	return replay->allowed && replay->sampler.health == SAMPLER_OK && !replay->sampler.stopped
		       ? 0
		       : READER_EMPTY;
}

/* The decoder's `stack_cut: false` only tells dsctl's unwinder to leave a file's stack alone. */
static void replay_put(struct sink *sink, struct record *record)
{
	struct sink *out = container_of(sink, struct replay, sink)->ring.sink;
	struct sample *sample = &record->sample;

	if (record_is_sample(record) && (sample->has & HAS(STACK_CUT)) && !sample->stack_cut)
		sample->has &= ~HAS(STACK_CUT);
	out->put(out, record);
}

static uint64_t replay_step(struct ring_reader *ring)
{
	struct replay *replay = container_of(ring, struct replay, ring);
	int r = 1;

	for (int i = 0; i < READER_STEPS && r > 0; i++)
		r = reader_step(replay->reader, &replay->sink, &replay->sampler.fault);
	replay->allowed = false;
	if (r <= 0) {
		replay->sampler.health = SAMPLER_FINISHED;
		replay->outcome = r == 0 ? "finished" : r == -ENODATA ? "truncated" : "error";
	}
	if (r == 0)
		replay->sampler.fault.message[0] = '\0';
	return READER_EMPTY;
}

static void replay_end(struct ring_reader *ring)
{
}

static const struct ring_reader_ops replay_reader_ops = { replay_begin, replay_step, replay_end };

static int replay_new(struct sampler **ret, const struct sampler_request *request,
		      struct error *err)
{
	struct replay *replay = calloc(1, sizeof(*replay));

	replay->ring = (struct ring_reader){ .ops = &replay_reader_ops, .fd = -1 };
	replay->sink.put = replay_put;
	replay->readers[0] = &replay->ring;
	replay->sampler.source = "replay";
	replay->sampler.readers = replay->readers;
	replay->sampler.n_readers = 1;
	*ret = &replay->sampler;
	return 0;
}

static int replay_open(struct sampler *sampler, const struct sampler_request *request,
		       struct error *err)
{
	CLEANUP(closep) int fd = open(request->file, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return error_set(err, -errno, errno == ENOENT ? REASON_NOT_FOUND : REASON_FAILED,
				 "cannot open %s: %s; the daemon's user must be able to read it",
				 request->file, strerror(errno));
	/* A pipe could keep the daemon waiting. */
	if (!S_ISREG(st.st_mode))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is no regular file; save the capture in one", request->file);
	return reader_new(&replay_of(sampler)->reader, STEAL_FD(fd), request->file, err);
}

static void replay_free(struct sampler *sampler)
{
	reader_free(replay_of(sampler)->reader);
	free(replay_of(sampler));
}

const struct sampler_ops replay_source = {
	.name = "replay",
	.new = replay_new,
	.open = replay_open,
	.free = replay_free,
};
