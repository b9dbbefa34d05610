/* SPDX-License-Identifier: MIT */
/*
 * A target is a set of tasks and all the samplers on them: every task of the machine, the tasks of
 * one session, or those of one file. It keeps a table of their threads and mappings, so that a
 * sample is named as things stood when it was taken.
 *
 * Each file includes only those before it:
 *
 *   target.c        the object                     merge.c    draining the rings in time order
 *   owner_check.c   whose processes may be seen    attach.c   getting events onto running tasks
 *   gap.c           names after lost task records  input.c    opening and closing a sampler
 *   task_tracker.c  keeping the task table true    poller.c   opening targets, and their timers
 */
#pragma once

#include "source/sampler.h"
#include "stream/merge.h"
#include "stream/tasks.h"
#include "target/maps_reader.h"
#include "target/numa.h"
#include "target/procfs.h"
#include "target/profilers.h"
#include "target/remaps.h"
#include "target/table_parts.h"
#include "target/table_quota.h"

#define TARGET_TICK (100 * NS_PER_MS)
#define INPUT_MARKS 256 /* further CPUs share them */

/* One session's place in a target, and at one of its inputs. */
struct listener {
	const struct listener_ops *ops;
	/* Called after a whole drain. @tick is set once every TARGET_TICK. */
	void (*tick)(struct listener *listener, bool tick);
	struct list in_target, in_input;
	uint64_t delay; /* how long a record may wait in a ring */
	uint64_t hold; /* no drain goes past this time; 0 for none */
};

/* Called during a drain, so they only pass records on. */
struct listener_ops {
	/* A named sample or branch of its input, which lies at @time in the merge. */
	void (*sample)(struct listener *listener, const struct process *process,
		       struct record *record, uint64_t time);
	/* A sample of its input that may have been the owner's, but cannot be shown to be. */
	void (*withhold)(struct listener *listener);
	/* Any other record, of its input or of the target. */
	void (*control)(struct listener *listener, struct record *record);
	void (*drained)(struct listener *listener);
};

/* A sampler as one of the inputs of a target's merge. Sessions may share it. */
struct input {
	struct sink sink;
	struct target *target;
	struct sampler *sampler;
	struct list in_target, subscribers;
	uint64_t time; /* of the record that is being stepped over */
	bool is_tracker;
	bool has_runs; /* one of its rings may get ahead of the others when the target is behind */
	bool open, shareable;
	unsigned int refs;
	struct sampler_request request; /* valid until it is open */
	uint64_t buffer; /* as asked for */
	struct event **wakeups;
	struct attach *attach; /* while it is being attached to tasks */
	uint64_t opened; /* when */
	bool unflushed; /* the present drain has yet to flush it */
	struct input_mark {
		uint64_t time, addr;
	} marks[INPUT_MARKS]; /* each CPU's last sample with an address, with subscribers or not */
};

/* Goes through the threads of one process in /proc, in steps. Zeroed is not under way. */
struct thread_scan {
	uint32_t pid;
	int folder;
	uint32_t live; /* a thread that has not exited, or 0 */
};

void thread_scan_done(struct thread_scan *scan);

/* What /proc has called a thread at @time. */
struct later_name {
	struct list in_gap;
	uint64_t time;
	uint32_t pid, tid;
	char comm[PROCFS_COMM_MAX];
};

struct hotplug_hints {
	uint64_t time, uevents;
	int64_t asleep; /* since the boot */
};

enum target_kind {
	TARGET_WIDE,
	TARGET_TASKS,
	TARGET_REPLAY,
};

struct target {
	struct poller *poller; /* only poller.c looks inside */
	const struct numa *numa;
	struct list inputs, listeners;
	unsigned int refs;
	enum target_kind kind;
	struct tasks *tasks;
	struct event *timer; /* starts the drain */
	struct job drain, upkeep;

	/* Kept by merge.c. */
	struct merge_item *heap;
	struct merge_reader *readers;
	size_t capacity; /* of both */
	uint64_t pass; /* counts the drains */
	uint64_t merged; /* every record from before this time has been passed on */
	uint64_t unfinished; /* the horizon of a drain that goes on in the next turn, or 0 */
	bool begun; /* ... and that has read the heads of the rings */
	bool in_runs; /* ... and has found itself far behind */
	bool waits; /* ... and has stopped for a read of /proc */
	uint64_t drained; /* when it last worked on one */
	uint64_t rest; /* the least time between two drains that nobody has asked for */

	/* Kept by poller.c. */
	struct input *tracker; /* the side-band events; NULL for a replay */
	struct input *next_tracker, *old_tracker; /* while the tracker is opened or replaced */
	struct list closing; /* trackers that were replaced */
	const pid_t *pids; /* that are still to be added */
	size_t n_pids;
	uint64_t scan_until, replaced, ticked;
	bool ready;

	/* Kept by task_tracker.c. */
	struct task_tracker {
		enum tracker_work {
			TRACKER_IDLE,
			TRACKER_LISTS, /* the machine's processes into the queue */
			TRACKER_READS,
			TRACKER_SWEEPS, /* the table, for threads whose exit record was lost */
		} work;
		int proc; /* while it lists */
		struct table_cursor swept;
		struct id_list queue; /* processes to read from /proc */
		bool refresh; /* also those that are known already */
		struct thread_scan reading; /* of the last in the queue */
		struct id_list unlisted; /* processes whose threads an attach waits for */
		struct thread_scan listing; /* of the last of those */
		bool stale; /* side-band records were lost since /proc was last read */
		bool lossy; /* ... or ever */
		bool incomplete; /* ... or something was left for the next read */
		bool prompt; /* as in struct target_start */
		bool on_exec; /* the first process is held before its exec */
		uint64_t exec_time; /* of the first exec; 0 before it */
		uint64_t reread, told, forked; /* when */
		struct table execing; /* processes that have mapped nothing since their exec */
		bool wants_remaps; /* its trackers are to sample munmap() and mremap() */
		uint64_t spare_memory; /* for their rings */
		struct remaps remaps;
	} tracking;
	struct maps_reader maps;
	struct table_quota quota;

	/* Kept by gap.c. */
	struct gap {
		uint64_t until; /* records may have been lost up to this time; 0 if it is closed */
		uint64_t reached; /* by the merge */
		struct list names; /* that hold from a later time on, in that order */
	} gap;

	/* Kept by cgroup_tracker.c. */
	struct cgroup_tracker {
		uint64_t due; /* when the log's next move or birth happens */
		enum cgroup_method {
			CGROUPS_UNKNOWN, /* also for a replay, whose file says what is known */
			CGROUPS_BY_LOG,
			CGROUPS_BY_SAMPLES,
		} method;
		bool is_open;
		bool in_gap; /* the log lacks entries of this time, so no cgroup is known */
		bool forgets; /* the table may still have cgroups that are unknown */
		struct table_cursor forgotten;
		struct cgroup_log *log;
		uint64_t position; /* of the log's first entry that has not been applied */
		uint64_t scanned; /* from there to here, the log has only exits */
		struct text *left; /* the cgroup that the last move was from; or NULL */
		uint64_t left_pid, left_time;
		struct table asked; /* what was looked for in this drain */
	} cgroups;

	/* Kept by owner_check.c. */
	struct owner_check {
		bool on; /* only the owner's own processes may be seen */
		struct peer owner;
		struct table verdicts; /* by pid */
		struct table_cursor cursor; /* in those, for processes that are gone */
		uint64_t recent_pid, recent_pass;
		uint64_t detach_pass; /* the last drain in which a process was detached */
		bool detached; /* some process has been detached */
		bool lost_target; /* ... and it was the last that lived */
	} owner_check;

	struct profilers profilers; /* for TARGET_WIDE */

	/* Kept by hotplug.c, for TARGET_WIDE. */
	struct hotplug {
		int online_fd;
		struct hotplug_hints hints;
		struct cpuset online;
		struct cpuset down; /* offline now, or for a moment since @probed */
		struct cpuset cut_off; /* as of @probed */
		struct table folders; /* CPU to an inode in sysfs */
		uint64_t probed, down_since;
		uint64_t epoch; /* grows when events must be opened anew */
	} hotplug;
};

/* Without inputs. The caller gives it its two jobs. */
struct target *target_new(enum target_kind kind);
/* It must have no input left. */
void target_free(struct target *target);

/* An event's callback. One drain serves all the rings that woke in this turn. */
void target_wake(int fd, short what, void *target);
/* Has the event loop drain the target and call its listeners, in this turn or the next. */
void target_kick(struct target *target);
/* Learns from a task or map record, and tells every listener of it, or of any other record. */
void target_announce(struct target *target, struct record *record);
/* How many of the threads that it knows of are alive. */
size_t target_threads(const struct target *target);
/* About how many bytes its tables take. */
size_t target_memory(const struct target *target);

/* Whether more than one session takes its records. */
static inline bool input_is_shared(const struct input *input)
{
	return input->subscribers.next != input->subscribers.prev;
}
