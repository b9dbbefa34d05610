/* SPDX-License-Identifier: MIT */
/*
 * A tap is one configuration of one source, open and running: its counters and its rings. It never
 * changes. A session is reprogrammed by moving to another tap, so no record can be decoded under a
 * configuration that did not produce it. Sessions that ask for the same share one tap.
 *
 * A source fills in tap_ops and embeds struct tap; it knows nothing of sessions or barriers.
 */
#pragma once

#include "base/list.h"
#include "pmu/plan.h"
#include "record/record.h"

struct follow;
struct scope;
struct tap;

#define LANE_EMPTY UINT64_MAX
#define MANY_LANES 32 /* from here on, what a lane needs leaves the cache between its turns */
#define TAP_MARKS 256 /* further CPUs share them */

/* One ring, in time order. The scope merges all lanes: begin(), step() some times, end(). */
struct lane {
	const struct lane_ops *ops;
	struct sink *sink; /* set by the scope */
	const void *next; /* where its next record lies, for prefetching; may stay NULL */
	int fd; /* readable when the ring wants draining; -1 if it has none */
};

struct lane_ops {
	/* Both return the next record's CLOCK_MONOTONIC time, or LANE_EMPTY. */
	uint64_t (*begin)(struct lane *lane);
	/*
	 * Sends the next record to lane->sink: a sample or branch (no `gen`, `comm` or `dso`), a
	 * loss, a state or raw bytes. It may send none or several. A sample without a time of its
	 * own must give the best one known as the lane's, for the barrier goes by that.
	 */
	uint64_t (*step)(struct lane *lane);
	/* Gives the space of the records that were stepped over back to the producer. */
	void (*end)(struct lane *lane);
};

/* What a source is asked to open. All of it is borrowed for the call. */
struct tap_request {
	const struct spec *spec;
	const struct machine *machine;
	struct scope *scope;
	bool per_task; /* follow the scope's tasks; else watch CPUs */
	bool on_exec; /* start when the task calls exec */
	bool may_watch_cpus; /* the owner may have a CPU-wide source serve a per-task request */
	bool raw; /* also send the rings' content as RECORD_RAW: together, a DS dump */
	const char *file; /* for replay */
	struct plan_stretch stretch; /* by --max-rate */
};

/* What a tap holds, for the quotas. */
struct tap_cost {
	uint64_t descriptors, memory;
};

struct tap {
	const struct tap_ops *ops;
	const char *source; /* for the header: perf, kmod, model, replay */
	struct plan *plan; /* owned; NULL for replay */
	struct cpuset cpus; /* where it samples */
	struct lane **lanes; /* owned by the source; fixed once it is open */
	size_t n_lanes;
	struct tap_cost cost; /* known after new(); a per-task source adds to it as it opens */
	uint64_t missed_ns; /* time that its events were enabled and got no counter */
	uint64_t flushed; /* how many counters the last flush() had to visit */
	const char *missed_why; /* if not because they take turns */
	struct error fault; /* set through tap_fail() */
	enum tap_health {
		TAP_WELL,
		TAP_ERROR, /* cannot sample; its sessions stay in `error` until they are resumed */
		TAP_BROKEN, /* an invariant broke; the state is dumped and its sessions end */
		TAP_FINISHED, /* has nothing more to give */
	} health;

	/* The rest is the scope's. */
	struct scope *scope;
	struct sink sink; /* where flush(), stop() and check() send losses and states */
	struct list in_scope, subscribers;
	struct event **wakeups;
	struct follow *follow; /* which threads have its events, if it has ops->follow */
	uint64_t time; /* of the record that is being stepped over */
	uint64_t opened; /* when it began to */
	uint64_t checked; /* when, by a tick */
	struct tap_mark {
		uint64_t time, addr;
	} marks[TAP_MARKS]; /* the last sample with an address, by CPU, also without subscribers */
	struct tap_cost allowance; /* what it may cost while it opens */
	uint64_t buffer; /* as asked for */
	int cgroup_fd;
	bool per_task, shareable, stopped;
	bool has_runs; /* a lane may get ahead of the others when the scope is behind */
};

struct tap_ops {
	const char *name; /* as in --source */
	/* 0 if the source could work here, else why not and the remedy; -ENOENT if it is absent. */
	int (*probe)(struct error *err);
	/*
	 * Plans, touching no hardware, and sets source, plan, cpus and cost. It refuses, with
	 * REASON_UNSUPPORTED, a request that it cannot serve whole.
	 */
	int (*new)(struct tap **ret, const struct tap_request *request, struct error *err);
	/* Starts sampling everywhere, or fails; REASON_BUSY if others hold the hardware. */
	int (*open)(struct tap *tap, const struct tap_request *request, struct error *err);
	/*
	 * For a source that follows tasks by inheritance; else NULL. follow() opens on one thread,
	 * and gives -ESRCH if that is gone. unfollow() closes what the last follow() opened.
	 */
	int (*follow)(struct tap *tap, uint32_t tid, struct error *err);
	void (*unfollow)(struct tap *tap);
	/* Moves whatever the hardware holds into the rings. Called before every drain. */
	void (*flush)(struct tap *tap);
	/*
	 * Called up to ten times a second, and after the drain of a flush, a barrier or a stop.
	 * Sends the losses that no ring has told of, and updates missed_ns and health.
	 */
	void (*check)(struct tap *tap);
	/* Stops for good, and flushes. A last drain and check() follow. */
	void (*stop)(struct tap *tap);
	/* Appends an object for each live event to @events. Without @full, shows no address. */
	void (*dump)(const struct tap *tap, struct json_object *events, bool full);
	/* Releases the source's part and the object itself, whether it was opened or not. */
	void (*free)(struct tap *tap);
};

/* Latches the first fault. The tap's sessions learn of it when the current drain is over. */
#define tap_fail(tap, state, ...)                                                \
	do {                                                                     \
		if ((tap)->health == TAP_WELL) {                                 \
			(tap)->health = (state);                                 \
			error_format(&(tap)->fault, REASON_FAILED, __VA_ARGS__); \
		}                                                                \
	} while (0)

/* Adds a sentence to the plan's notices. */
PRINTF(2, 3) void tap_notice(struct tap *tap, const char *format, ...);
/* Whether more than one session takes its records. */
static inline bool tap_is_shared(const struct tap *tap)
{
	return tap->subscribers.next != tap->subscribers.prev;
}

/* Whether it holds counters or debug registers, of which there are only so many. */
bool tap_is_scarce(const struct tap *tap);

extern const struct tap_ops perf_source, replay_source;
/* The live sources, in the order in which `auto` tries them, then NULL. */
extern const struct tap_ops *const sources[];
