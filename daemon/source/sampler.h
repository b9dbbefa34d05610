/* SPDX-License-Identifier: MIT */
/*
 * A sampler is one configuration of one source, open and running: its counters and its rings. It
 * never changes. A session is reprogrammed by moving to another sampler, so no record can be
 * decoded under a configuration that did not produce it. Sessions that ask for the same share one
 * sampler.
 *
 * A source fills in sampler_ops and embeds struct sampler. It knows nothing of targets or sessions:
 * it sends records to a sink, and asks what it must know through sampler_callbacks.
 */
#pragma once

#include "access/account.h"
#include "core/loop.h"
#include "pmu/plan.h"
#include "source/coverage.h"
#include "stream/tasks.h"

#define READER_EMPTY UINT64_MAX
/* With this many ring readers, the data of each leaves the cache between its turns. */
#define MANY_READERS 32

/* What is known of the machine, and of the daemon's rights on it. */
struct host {
	struct machine *machine; /* it is replaced now and then, so keep no pointer to it */
	bool may_monitor; /* CAP_PERFMON or CAP_SYS_ADMIN */
	bool may_lock; /* CAP_IPC_LOCK */
};

/* Whether the kernel refuses this daemon samples of kernel mode. */
static inline bool host_user_only(const struct host *host)
{
	return !host->may_monitor && host->machine->paranoid > 1;
}

/* Reads one ring in time order. A drain calls begin(), step() some times, and end(). */
struct ring_reader {
	const struct ring_reader_ops *ops;
	struct sink *sink; /* set by the sampler's user */
	const void *next; /* what it will read next, for prefetching; may stay NULL */
	int fd; /* readable when the ring wants draining; -1 if it has none */
};

struct task_ids {
	int32_t pid, tid; /* 0 or less if unknown */
};

struct ring_reader_ops {
	/* Both return the next record's CLOCK_MONOTONIC time, or READER_EMPTY. */
	uint64_t (*begin)(struct ring_reader *reader);
	/*
	 * Sends the next record to reader->sink: a sample or branch (no `gen`, `comm` or `dso`), a
	 * loss, a state or raw bytes. It may send none or several. For a sample without a time of
	 * its own, the reader must return the best time known, because the barrier goes by that.
	 */
	uint64_t (*step)(struct ring_reader *reader);
	/* Gives the space of the records that were stepped over back to the producer. */
	void (*end)(struct ring_reader *reader);
	/* Optional. Calls tasks_expect() for its next records, up to the time @until. */
	void (*look_ahead)(struct ring_reader *reader, uint64_t until);
	/* Optional. The task of the next record, if that needs its names: a sample, or a fork. */
	struct task_ids (*peek)(const struct ring_reader *reader);
};

/* What a source is asked to open. All of it but @host is borrowed for the call. */
struct sampler_request {
	const struct spec *spec;
	const struct machine *machine;
	const struct host *host;
	bool per_task; /* sample the tasks that it is attached to; otherwise whole CPUs */
	bool on_exec; /* start when the task calls exec */
	bool may_watch_cpus; /* the owner may have a CPU-wide source serve a per-task request */
	bool beside_batched; /* another session depends on batched PEBS */
	bool raw; /* also send the rings' content as RECORD_RAW: together, a DS dump */
	bool prompt; /* for a tracker: wake up for every record */
	bool remaps; /* for a tracker: also sample munmap() and mremap(), where that can be done */
	uint64_t spare_memory; /* for a tracker: what its rings may take to be larger than usual */
	const char *file; /* for replay */
	struct plan_stretch stretch; /* by --max-rate */
};

/* What a source may ask its user. Each takes sampler->sink. */
struct sampler_callbacks {
	/* Whether the command of an `on_exec` request had not called exec yet at @time. */
	bool (*before_exec)(struct sink *sink, uint64_t time);
	/* Whether any session takes its records yet. */
	bool (*has_subscriber)(struct sink *sink);
	/* Counts a sample as filtered, in place of sending it. */
	void (*withhold)(struct sink *sink);
};

struct sampler {
	/* Set by the source. */
	const char *source; /* for the header: perf, kmod, model, replay */
	struct plan *plan; /* owned; NULL for replay */
	struct cpuset cpus; /* where it samples */
	struct ring_reader **readers; /* owned by the source; fixed once it is open */
	size_t n_readers;
	struct cost cost; /* known after new(); a per-task source adds to it as it attaches */
	uint64_t thread_descriptors; /* ... so many for each thread */
	uint64_t missed_ns; /* time that its events were enabled and got no counter */
	bool starved; /* ... and of late they have had no turn at all */
	const char *missed_why; /* if not because they take turns */
	uint64_t flush_rest, check_rest; /* the least time to the next call that nobody asks for */
	struct error fault; /* set through sampler_fail() */
	enum sampler_health {
		SAMPLER_OK,
		SAMPLER_ERROR, /* cannot sample; its sessions stay in `error` until resumed */
		SAMPLER_BROKEN, /* an invariant broke; the state is dumped and its sessions end */
		SAMPLER_FINISHED, /* has nothing more to give */
	} health;

	/* Set by its user, after new(). */
	const struct sampler_ops *ops;
	const struct sampler_callbacks *callbacks;
	struct sink *sink; /* where flush(), stop() and check() send losses and states */
	struct tasks *tasks; /* as of the record that is being read */
	struct coverage *coverage; /* if it is attached thread by thread, and new threads inherit */
	struct cost allowance; /* what it may cost as it attaches */
	uint64_t horizon; /* the present drain takes the records from before this time */
	bool expects; /* step() is to call tasks_expect() for the next record */
	bool resumes; /* that drain has begun in an earlier turn, and needs no newer records */
	uint64_t checking, checked; /* when the check under way (or 0) and the last one began */
	int cgroup_fd;
	bool per_task, stopped;
};

/*
 * An operation whose work grows with CPUs or threads does a part of it while job_has_time(),
 * returns STEP_MORE, and is called again. So may open(), attach_thread(), flush(), check() and
 * stop().
 */
struct sampler_ops {
	const char *name; /* as in --source */
	/* 0 if the source could work here, else why not and the remedy; -ENOENT if it is absent. */
	int (*probe)(struct error *err);
	/*
	 * Plans, touching no hardware, and sets source, plan, cpus and cost. It refuses, with
	 * REASON_UNSUPPORTED, a request that it cannot serve whole.
	 */
	int (*new)(struct sampler **ret, const struct sampler_request *request, struct error *err);
	/* Starts sampling, or fails; with REASON_BUSY if others hold the hardware. */
	int (*open)(struct sampler *sampler, const struct sampler_request *request,
		    struct error *err);
	/*
	 * For a per-task request, after open(). A source has attach_thread() and detach_thread(),
	 * or attach_process(). Attaching gives -ESRCH if the task is gone. detach_thread() closes
	 * what the last attach_thread() opened.
	 */
	int (*attach_thread)(struct sampler *sampler, uint32_t tid, struct error *err);
	void (*detach_thread)(struct sampler *sampler);
	int (*attach_process)(struct sampler *sampler, uint32_t pid, struct error *err);
	/*
	 * Optional. Process @pid reads the samples, so a system-wide trace is to leave its branches
	 * out. It may be named again. The source does this for the daemon by itself.
	 */
	void (*ignore)(struct sampler *sampler, uint32_t pid);
	/* Optional. Moves whatever the hardware holds into the rings. Called before every drain. */
	int (*flush)(struct sampler *sampler);
	/*
	 * Optional. Called up to ten times a second, and after the drain of a flush, a barrier or a
	 * stop. Sends the losses that no ring has reported, and updates missed_ns and health.
	 */
	int (*check)(struct sampler *sampler);
	/* Optional. Stops for good, and flushes. A last drain and check() follow. */
	int (*stop)(struct sampler *sampler);
	/*
	 * Optional. Appends an object for each live event of the numbered @part, which has a few
	 * dozen. Returns whether another part follows. Without @full, shows no address.
	 */
	bool (*dump)(const struct sampler *sampler, size_t part, struct json_object *events,
		     bool full);
	/* Optional. Closes one of many descriptors ahead of free(); false once none is left. */
	bool (*close_one)(struct sampler *sampler);
	/* Releases the source's part and the object itself, whether it was opened or not. */
	void (*free)(struct sampler *sampler);
};

/* Keeps the first fault. The sampler's sessions learn of it when the current drain is over. */
#define sampler_fail(sampler, state, ...)                                            \
	do {                                                                         \
		if ((sampler)->health == SAMPLER_OK) {                               \
			(sampler)->health = (state);                                 \
			error_format(&(sampler)->fault, REASON_FAILED, __VA_ARGS__); \
		}                                                                    \
	} while (0)

/* Has it checked, by a check that has begun no earlier than @since. */
int sampler_check_step(struct sampler *sampler, uint64_t since);

#define NOTICE_READERS_IGNORED                                                                \
	"the branches of dsd and of the clients that watch this session are left out, since " \
	"tracing them would only make more of them"

/* Adds a sentence to the plan's notices. */
#define sampler_notice(sampler, ...) plan_notice((sampler)->plan, __VA_ARGS__)
/* Whether it holds counters or debug registers, of which there are only so many. */
bool sampler_is_scarce(const struct sampler *sampler);
