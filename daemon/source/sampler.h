/* SPDX-License-Identifier: MIT */
/*
 * A sampler is one configuration of one source, open and running: its counters and its rings. It
 * never changes. A session is reprogrammed by moving to another sampler, so no record can be
 * decoded under a configuration that did not produce it. Sessions that ask for the same share one
 * sampler.
 *
 * A source fills in sampler_ops and embeds struct sampler; it knows nothing of sessions or
 * barriers.
 */
#pragma once

#include "base/list.h"
#include "pmu/plan.h"
#include "record/record.h"

struct attachment;
struct target;
struct sampler;

#define READER_EMPTY UINT64_MAX
#define MANY_READERS \
	32 /* from here on, what a ring reader needs leaves the cache between its turns */
#define SAMPLER_MARKS 256 /* further CPUs share them */

/* One ring, in time order. The target merges all ring readers: begin(), step() some times, end().
 */
struct ring_reader {
	const struct ring_reader_ops *ops;
	struct sink *sink; /* set by the target */
	const void *next; /* where its next record lies, for prefetching; may stay NULL */
	int fd; /* readable when the ring wants draining; -1 if it has none */
};

struct ring_reader_ops {
	/* Both return the next record's CLOCK_MONOTONIC time, or READER_EMPTY. */
	uint64_t (*begin)(struct ring_reader *reader);
	/*
	 * Sends the next record to ring reader->sink: a sample or branch (no `gen`, `comm` or
	 * `dso`), a loss, a state or raw bytes. It may send none or several. A sample without a
	 * time of its own must give the best one known as the ring reader's, for the barrier goes
	 * by that.
	 */
	uint64_t (*step)(struct ring_reader *reader);
	/* Gives the space of the records that were stepped over back to the producer. */
	void (*end)(struct ring_reader *reader);
};

/* What a source is asked to open. All of it is borrowed for the call. */
struct sampler_request {
	const struct spec *spec;
	const struct machine *machine;
	struct target *target;
	bool per_task; /* follow the target's tasks; else watch CPUs */
	bool on_exec; /* start when the task calls exec */
	bool may_watch_cpus; /* the owner may have a CPU-wide source serve a per-task request */
	bool raw; /* also send the rings' content as RECORD_RAW: together, a DS dump */
	const char *file; /* for replay */
	struct plan_stretch stretch; /* by --max-rate */
};

/* What a sampler holds, for the quotas. */
struct sampler_cost {
	uint64_t descriptors, memory;
};

struct sampler {
	const struct sampler_ops *ops;
	const char *source; /* for the header: perf, kmod, model, replay */
	struct plan *plan; /* owned; NULL for replay */
	struct cpuset cpus; /* where it samples */
	struct ring_reader **readers; /* owned by the source; fixed once it is open */
	size_t n_readers;
	struct sampler_cost cost; /* known after new(); a per-task source adds to it as it opens */
	uint64_t missed_ns; /* time that its events were enabled and got no counter */
	uint64_t flushed; /* how many counters the last flush() had to visit */
	const char *missed_why; /* if not because they take turns */
	struct error fault; /* set through sampler_fail() */
	enum sampler_health {
		SAMPLER_OK,
		SAMPLER_ERROR, /* cannot sample; its sessions stay in `error` until they are resumed
				*/
		SAMPLER_BROKEN, /* an invariant broke; the state is dumped and its sessions end */
		SAMPLER_FINISHED, /* has nothing more to give */
	} health;

	/* The rest is the target's. */
	struct target *target;
	struct sink sink; /* where flush(), stop() and check() send losses and states */
	struct list in_target, subscribers;
	struct event **wakeups;
	struct attachment *follow; /* which threads have its events, if it has ops->follow */
	uint64_t time; /* of the record that is being stepped over */
	uint64_t opened; /* when it began to */
	uint64_t checked; /* when, by a tick */
	struct sampler_mark {
		uint64_t time, addr;
	} marks[SAMPLER_MARKS]; /* the last sample with an address, by CPU, also without subscribers
				 */
	struct sampler_cost allowance; /* what it may cost while it opens */
	uint64_t buffer; /* as asked for */
	int cgroup_fd;
	bool per_task, shareable, stopped;
	bool has_runs; /* a ring reader may get ahead of the others when the target is behind */
};

struct sampler_ops {
	const char *name; /* as in --source */
	/* 0 if the source could work here, else why not and the remedy; -ENOENT if it is absent. */
	int (*probe)(struct error *err);
	/*
	 * Plans, touching no hardware, and sets source, plan, cpus and cost. It refuses, with
	 * REASON_UNSUPPORTED, a request that it cannot serve whole.
	 */
	int (*new)(struct sampler **ret, const struct sampler_request *request, struct error *err);
	/* Starts sampling everywhere, or fails; REASON_BUSY if others hold the hardware. */
	int (*open)(struct sampler *sampler, const struct sampler_request *request,
		    struct error *err);
	/*
	 * For a source that follows tasks by inheritance; else NULL. follow() opens on one thread,
	 * and gives -ESRCH if that is gone. unfollow() closes what the last follow() opened.
	 */
	int (*follow)(struct sampler *sampler, uint32_t tid, struct error *err);
	void (*unfollow)(struct sampler *sampler);
	/*
	 * Process @pid reads the samples, so a system-wide trace is to leave its branches out. It
	 * may be named again. The source does this for the daemon by itself. May be NULL.
	 */
	void (*ignore)(struct sampler *sampler, uint32_t pid);
	/* Moves whatever the hardware holds into the rings. Called before every drain. */
	void (*flush)(struct sampler *sampler);
	/*
	 * Called up to ten times a second, and after the drain of a flush, a barrier or a stop.
	 * Sends the losses that no ring has told of, and updates missed_ns and health.
	 */
	void (*check)(struct sampler *sampler);
	/* Stops for good, and flushes. A last drain and check() follow. */
	void (*stop)(struct sampler *sampler);
	/* Appends an object for each live event to @events. Without @full, shows no address. */
	void (*dump)(const struct sampler *sampler, struct json_object *events, bool full);
	/* Releases the source's part and the object itself, whether it was opened or not. */
	void (*free)(struct sampler *sampler);
};

/* Latches the first fault. The sampler's sessions learn of it when the current drain is over. */
#define sampler_fail(sampler, state, ...)                                            \
	do {                                                                         \
		if ((sampler)->health == SAMPLER_OK) {                               \
			(sampler)->health = (state);                                 \
			error_format(&(sampler)->fault, REASON_FAILED, __VA_ARGS__); \
		}                                                                    \
	} while (0)

#define NOTICE_READERS_IGNORED                                                                \
	"the branches of dsd and of the clients that watch this session are left out, since " \
	"tracing them would only make more of them"

/* Adds a sentence to the plan's notices. */
PRINTF(2, 3) void sampler_notice(struct sampler *sampler, const char *format, ...);
/* Whether more than one session takes its records. */
static inline bool sampler_is_shared(const struct sampler *sampler)
{
	return sampler->subscribers.next != sampler->subscribers.prev;
}

/* Whether it holds counters or debug registers, of which there are only so many. */
bool sampler_is_scarce(const struct sampler *sampler);

extern const struct sampler_ops perf_source, replay_source;
/* The live sources, in the order in which `auto` tries them, then NULL. */
extern const struct sampler_ops *const sources[];
