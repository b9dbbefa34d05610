/* SPDX-License-Identifier: MIT */
#include "source/replay.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "file/reader.h"

#define READER_STEPS 4 /* in one turn, after which every watcher is written to */

struct replay {
	struct tap tap;
	struct lane lane, *lanes[1];
	struct reader *reader;
	const char *outcome;
	bool allowed;
};

static struct replay *replay_of(const struct tap *tap)
{
	return container_of(tap, struct replay, tap);
}

struct json_object *replay_header(const struct tap *tap)
{
	return reader_header(replay_of(tap)->reader);
}

uint64_t replay_kernel_start(const struct tap *tap)
{
	return reader_kernel_start(replay_of(tap)->reader);
}

void replay_allow_step(struct tap *tap)
{
	replay_of(tap)->allowed = true;
}

const char *replay_outcome(const struct tap *tap)
{
	return replay_of(tap)->outcome;
}

static uint64_t replay_begin(struct lane *lane)
{
	const struct replay *replay = container_of(lane, struct replay, lane);

	return replay->allowed && replay->tap.health == TAP_WELL && !replay->tap.stopped
		       ? 0
		       : LANE_EMPTY;
}

static uint64_t replay_step(struct lane *lane)
{
	struct replay *replay = container_of(lane, struct replay, lane);
	int r = 1;

	for (int i = 0; i < READER_STEPS && r > 0; i++)
		r = reader_step(replay->reader, lane->sink, &replay->tap.fault);
	replay->allowed = false;
	if (r <= 0) {
		replay->tap.health = TAP_FINISHED;
		replay->outcome = r == 0 ? "finished" : r == -ENODATA ? "truncated" : "error";
	}
	if (r == 0)
		replay->tap.fault.message[0] = '\0';
	return LANE_EMPTY;
}

static void replay_end(struct lane *lane)
{
}

static const struct lane_ops replay_lane_ops = { replay_begin, replay_step, replay_end };

static int replay_new(struct tap **ret, const struct tap_request *request, struct error *err)
{
	struct replay *replay = calloc(1, sizeof(*replay));

	if (!replay)
		return error_oom(err);

	replay->lane = (struct lane){ .ops = &replay_lane_ops, .fd = -1 };
	replay->lanes[0] = &replay->lane;
	replay->tap.source = "replay";
	replay->tap.lanes = replay->lanes;
	replay->tap.n_lanes = 1;
	*ret = &replay->tap;
	return 0;
}

static int replay_open(struct tap *tap, const struct tap_request *request, struct error *err)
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
	return reader_new(&replay_of(tap)->reader, STEAL_FD(fd), request->file, err);
}

/* A file has no hardware to flush, check, stop or dump. */
static void replay_idle(struct tap *tap)
{
}

static void replay_dump(const struct tap *tap, struct json_object *events, bool full)
{
}

static void replay_free(struct tap *tap)
{
	reader_free(replay_of(tap)->reader);
	free(replay_of(tap));
}

const struct tap_ops replay_source = {
	.name = "replay",
	.new = replay_new,
	.open = replay_open,
	.flush = replay_idle,
	.check = replay_idle,
	.stop = replay_idle,
	.dump = replay_dump,
	.free = replay_free,
};
