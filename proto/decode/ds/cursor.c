// SPDX-License-Identifier: MIT
/*
 * The same code reads the driver's rings and files from anywhere, so it believes no length. A
 * record is decoded only under the PROGRAM frame of its own generation, and only if it names the
 * counter which that frame gave to its event.
 */
#include "decode/ds/cursor.h"

#include "base/json.h"
#include "decode/ds/refusal.h"
#include "decode/perf.h"

#define TICK_SHIFT 48

#define FRAME(cursor, type) ((const struct dsd_frame_##type *)(cursor)->frame)

static uint64_t cursor_fail(struct ds_cursor *cursor, const char *why)
{
	cursor->fault = why;
	cursor->frame = NULL;
	return DS_CURSOR_EMPTY;
}

static void cursor_set_clock(struct ds_cursor *cursor, const struct dsd_frame_clock *clock)
{
	struct dsd_frame_clock *own = &cursor->clock;
	unsigned __int128 rate = 0;

	*own = *clock;
	own->end_time = MAX(own->end_time, own->begin_time);
	if (own->end_tsc > own->begin_tsc)
		rate = ((unsigned __int128)(own->end_time - own->begin_time) << TICK_SHIFT) /
		       (own->end_tsc - own->begin_tsc);
	cursor->ns_per_tick = (uint64_t)MIN(rate, UINT64_MAX);
}

static inline uint64_t cursor_time_of(const struct ds_cursor *cursor, uint64_t tsc)
{
	const struct dsd_frame_clock *clock = &cursor->clock;
	unsigned __int128 scaled;

	if (unlikely(tsc >= clock->end_tsc))
		return clock->end_time;
	if (unlikely(tsc <= clock->begin_tsc))
		return clock->begin_time;
	scaled = (unsigned __int128)(tsc - clock->begin_tsc) * cursor->ns_per_tick;
	return clock->begin_time + (uint64_t)((scaled + BIT(TICK_SHIFT - 1)) >> TICK_SHIFT);
}

/* Records that two counters wrote almost at once may lie in either order. */
static inline uint64_t cursor_reach(struct ds_cursor *cursor, uint64_t time)
{
	time = MIN(time, DS_CURSOR_EMPTY - 1);
	return cursor->time = MAX(cursor->time, time);
}

static const char *cursor_program(struct ds_cursor *cursor, const struct dsd_frame_program *program)
{
	if ((program->frame.size - sizeof(*program)) / sizeof(program->events[0]) <
	    program->nr_events)
		return "a PROGRAM frame is shorter than its events";
	if (program->generation < cursor->generation)
		return "a generation is older than the one before";
	if (program->nr_events && !pebs_format_is_known(cursor->cpu->pebs_format))
		return "the PEBS format is unknown";

	cursor->generation = program->generation;
	cursor->blind = !ds_cpu_is_known(cursor->cpu);
	if (cursor->state != DSD_RING_OFFLINE)
		cursor->missed_ns += program->gap_ns;
	memset(cursor->counters, 0, sizeof(cursor->counters));
	memset(cursor->counter_names, 0, sizeof(cursor->counter_names));
	for (uint32_t i = 0; i < program->nr_events; i++) {
		const struct dsd_frame_event *event = &program->events[i];
		const struct ds_event *wanted;
		struct ds_counter *counter;

		if (event->index >= cursor->session->n_events || event->counter >= PEBS_COUNTERS)
			return "a PROGRAM frame names an event or a counter that does not exist";
		wanted = &cursor->session->events[event->index];
		counter = &cursor->counters[event->index];
		counter->bit = BIT(event->counter);
		counter->period = event->config.period;
		counter->layout = pebs_layout_of(cursor->cpu, event->config.config, event->counter,
						 wanted->fields, wanted->regs);
		counter->layout.counter_names = cursor->counter_names;
		cursor->counter_names[event->counter] = wanted->name;
	}
	return NULL;
}

static const char *cursor_check_records(struct ds_cursor *cursor,
					const struct dsd_frame_records *records)
{
	if (!cursor->clock.frame.size)
		return "records come before any CLOCK frame";
	if (cursor->state != DSD_RING_RUNNING || records->generation != cursor->generation)
		return "records are of another generation than the last PROGRAM frame";
	if (records->frame.type == DSD_FRAME_PEBS)
		return records->event < DSD_ABI_MAX_EVENTS && cursor->counters[records->event].bit
			       ? NULL
			       : "records are of an event that does not run on this CPU";
	if (!cursor->session->bts_name)
		return "a session without BTS has branches";
	if (records->frame.size - sizeof(*records) != (uint64_t)records->count * BTS_RECORD_SIZE)
		return "a BTS frame is not a whole number of records";
	return NULL;
}

static inline uint64_t cursor_next_sample(struct ds_cursor *cursor)
{
	const struct ds_counter *counter = &cursor->counters[FRAME(cursor, records)->event];
	const unsigned int format = counter->layout.format;
	uint64_t tsc;

	cursor->record_size =
		pebs_record_size(format, cursor->record, (size_t)(cursor->end - cursor->record));
	if (unlikely(!cursor->record_size))
		return cursor_fail(cursor,
				   "a PEBS record's size does not fit its groups or its frame");
	if (unlikely(!pebs_record_is_of(format, cursor->record, counter->bit)))
		return cursor_fail(cursor, "a PEBS record is not of its event's counter");
	if (!pebs_record_tsc(format, cursor->record, &tsc))
		tsc = FRAME(cursor, records)->end_tsc;
	return cursor_reach(cursor, cursor_time_of(cursor, tsc));
}

static uint64_t cursor_enter_records(struct ds_cursor *cursor)
{
	const struct dsd_frame_records *records = FRAME(cursor, records);
	const bool pebs = records->frame.type == DSD_FRAME_PEBS;
	const char *fault;

	if (!(cursor->gives & (pebs ? DS_GIVE_SAMPLES : DS_GIVE_BRANCHES)) || !records->count)
		return DS_CURSOR_EMPTY;
	fault = cursor_check_records(cursor, records);
	if (fault)
		return cursor_fail(cursor, fault);
	cursor->record = (const char *)(records + 1);
	cursor->end = (const char *)records + records->frame.size;
	cursor->left = records->count;
	if (pebs && !cursor->blind)
		return cursor_next_sample(cursor);
	return cursor_reach(cursor, cursor_time_of(cursor, records->end_tsc));
}

/* Whether a state, or its end, is worth a record. */
static bool cursor_tells(const struct ds_cursor *cursor, enum dsd_ring_state state)
{
	return (cursor->gives & DS_GIVE_STATES) && state != DSD_RING_RUNNING &&
	       state != DSD_RING_STOPPED;
}

static uint64_t cursor_enter_state(struct ds_cursor *cursor, enum dsd_ring_state state,
				   uint64_t time)
{
	if (state != cursor->state &&
	    (cursor_tells(cursor, state) || cursor_tells(cursor, cursor->state)))
		return cursor_reach(cursor, time);
	cursor->state = state;
	return DS_CURSOR_EMPTY;
}

/* Takes in cursor->frame. Returns the time of what it has to give, if anything. */
static uint64_t cursor_enter(struct ds_cursor *cursor)
{
	static const size_t least[] = {
		[DSD_FRAME_PROGRAM] = sizeof(struct dsd_frame_program),
		[DSD_FRAME_CLOCK] = sizeof(struct dsd_frame_clock),
		[DSD_FRAME_PEBS] = sizeof(struct dsd_frame_records),
		[DSD_FRAME_BTS] = sizeof(struct dsd_frame_records),
		[DSD_FRAME_LOST] = sizeof(struct dsd_frame_lost),
		[DSD_FRAME_STATE] = sizeof(struct dsd_frame_state),
		[DSD_FRAME_UNSAMPLED] = sizeof(struct dsd_frame_unsampled),
	};
	const struct dsd_frame *frame = cursor->frame;
	const char *fault;

	if (frame->type < ARRAY_SIZE(least) && frame->size < least[frame->type])
		return cursor_fail(cursor, "a frame is too short for its type");

	switch (frame->type) {
	case DSD_FRAME_PROGRAM:
		fault = cursor_program(cursor, FRAME(cursor, program));
		if (fault)
			return cursor_fail(cursor, fault);
		return cursor_enter_state(cursor, DSD_RING_RUNNING, FRAME(cursor, program)->time);
	case DSD_FRAME_CLOCK:
		cursor_set_clock(cursor, FRAME(cursor, clock));
		return DS_CURSOR_EMPTY;
	case DSD_FRAME_PEBS:
	case DSD_FRAME_BTS:
		return cursor_enter_records(cursor);
	case DSD_FRAME_LOST:
		if (!(cursor->gives & DS_GIVE_LOSSES))
			return DS_CURSOR_EMPTY;
		return cursor_reach(cursor, FRAME(cursor, lost)->time);
	case DSD_FRAME_UNSAMPLED:
		cursor->missed_ns += FRAME(cursor, unsampled)->guest_ns;
		if (!(cursor->gives & DS_GIVE_LOSSES))
			return DS_CURSOR_EMPTY;
		return cursor_reach(cursor, FRAME(cursor, unsampled)->time);
	case DSD_FRAME_STATE:
		return cursor_enter_state(cursor, FRAME(cursor, state)->state,
					  FRAME(cursor, state)->time);
	default:
		return DS_CURSOR_EMPTY;
	}
}

static void cursor_leave(struct ds_cursor *cursor)
{
	cursor->tail += cursor->frame->size;
	cursor->frame = NULL;
}

uint64_t ds_cursor_peek(struct ds_cursor *cursor)
{
	if (cursor->frame)
		return cursor->time;

	while (!cursor->fault && cursor->tail != cursor->head) {
		const uint64_t offset = cursor->tail & cursor->mask,
			       len = cursor->head - cursor->tail;
		const struct dsd_frame *frame = (const void *)(cursor->data + offset);

		if (len < sizeof(*frame) || frame->size < sizeof(*frame) || frame->size % 8 ||
		    frame->size > len || frame->size - 1 > cursor->mask - offset)
			return cursor_fail(cursor, "a frame has an impossible size");
		cursor->frame = frame;
		if (cursor_enter(cursor) != DS_CURSOR_EMPTY)
			return cursor->time;
		if (!cursor->fault)
			cursor_leave(cursor);
	}
	return DS_CURSOR_EMPTY;
}

uint64_t ds_cursor_earliest(const struct ds_cursor *cursor)
{
	const uint32_t type = cursor->frame->type;

	if (type != DSD_FRAME_PEBS && type != DSD_FRAME_BTS)
		return 0;
	if (type == DSD_FRAME_PEBS &&
	    cursor->counters[FRAME(cursor, records)->event].layout.format >= 3)
		return cursor->time;
	return cursor_time_of(cursor, FRAME(cursor, records)->begin_tsc);
}

static void cursor_put_lost(const struct ds_cursor *cursor, enum stage stage, uint64_t count,
			    struct sink *sink)
{
	struct record record = { .type = RECORD_LOST };

	record.lost = (struct lost_record){
		.time = cursor->time,
		.cpu = (int)cursor->cpu->cpu,
		.stage = stage,
		.count = count,
	};
	sink->put(sink, &record);
}

static void cursor_put_state(const struct ds_cursor *cursor, enum condition condition, bool active,
			     uint64_t duration, const char *reason, struct sink *sink)
{
	const struct state_record state = { condition,
					    active,
					    .has_cpu = true,
					    .cpu = cursor->cpu->cpu,
					    .time = cursor->time,
					    .duration = duration,
					    .reason = reason };

	sink_put_json(sink, RECORD_STATE, state_to_json(&state));
}

static enum condition condition_of(enum dsd_ring_state state)
{
	return state == DSD_RING_OFFLINE     ? CONDITION_CPU_OFFLINE
	       : state == DSD_RING_SUSPENDED ? CONDITION_PAUSED
					     : CONDITION_ERROR;
}

static void cursor_change_state(struct ds_cursor *cursor, enum dsd_ring_state state, uint32_t code,
				struct sink *sink)
{
	struct error why = { .message = "the machine is asleep" };

	if (state == DSD_RING_HALTED)
		ds_refusal_explain(code, cursor->cpu, &why);
	/* Stopping the session brings no CPU back. */
	if (cursor_tells(cursor, cursor->state) && state != DSD_RING_STOPPED)
		cursor_put_state(cursor, condition_of(cursor->state), false,
				 cursor->time - cursor->state_since, NULL, sink);
	if (cursor_tells(cursor, state))
		cursor_put_state(cursor, condition_of(state), true, 0,
				 state == DSD_RING_OFFLINE ? NULL : why.message, sink);
	cursor->state = state;
	cursor->state_since = cursor->time;
}

static inline void cursor_label(const struct ds_cursor *cursor, const struct text *event,
				struct sample *sample)
{
	const struct dsd_frame_records *records = FRAME(cursor, records);

	sample->has = HAS(EVENT) | HAS(CPU) | (records->pid >= 0 ? HAS(PID) : 0) |
		      (records->tid >= 0 ? HAS(TID) : 0);
	sample->event = event;
	sample->cpu = cursor->cpu->cpu;
	sample->pid = (uint32_t)records->pid;
	sample->tid = (uint32_t)records->tid;
}

/* These two return whether the frame has more. */
static inline bool cursor_put_sample(struct ds_cursor *cursor, struct sink *sink)
{
	const uint32_t event = FRAME(cursor, records)->event;
	const struct ds_counter *counter = &cursor->counters[event];
	struct record record;

	/* It came online and left again before anyone could ask for its record format. */
	if (unlikely(cursor->blind)) {
		cursor->records += cursor->left;
		cursor_put_lost(cursor, STAGE_KERNEL, cursor->left, sink);
		cursor->record = cursor->end;
		return false;
	}

	record.type = RECORD_SAMPLE;
	cursor_label(cursor, cursor->session->events[event].name, &record.sample);
	record.sample.has |= HAS(PERIOD) | (counter->layout.format >= 3 ? HAS(TIME) : 0);
	record.sample.period = counter->period;
	record.sample.time = cursor->time;
	pebs_decode(&counter->layout, cursor->record, cursor->scratch, &record.sample);
	cursor->record += cursor->record_size;
	cursor->records++;
	sink->put(sink, &record);
	return --cursor->left;
}

static inline bool cursor_put_branch(struct ds_cursor *cursor, struct sink *sink)
{
	struct record record;

	record.type = RECORD_BRANCH;
	cursor_label(cursor, cursor->session->bts_name, &record.sample);
	cursor->records++;
	if (likely(bts_decode(cursor->record, &record.sample))) {
		/* Core 2 and the E-cores never set the flag that says "predicted". */
		if (cursor->cpu->core <= DSD_ABI_CORE_CORE2 || ds_core_is_atom(cursor->cpu->core))
			record.sample.has &= ~HAS(MISPREDICTED);
		sink->put(sink, &record);
	} else {
		cursor_put_lost(cursor, STAGE_HARDWARE, 1, sink);
	}
	cursor->record += BTS_RECORD_SIZE;
	return --cursor->left;
}

static void cursor_put_news(struct ds_cursor *cursor, struct sink *sink)
{
	if (cursor->frame->type == DSD_FRAME_PROGRAM) {
		cursor_change_state(cursor, DSD_RING_RUNNING, 0, sink);
	} else if (cursor->frame->type == DSD_FRAME_STATE) {
		cursor_change_state(cursor, FRAME(cursor, state)->state,
				    FRAME(cursor, state)->reason, sink);
	} else if (cursor->frame->type == DSD_FRAME_UNSAMPLED) {
		const struct dsd_frame_unsampled *unsampled = FRAME(cursor, unsampled);

		/* The driver sums many short spells, which are told as one that has ended. */
		if (unsampled->throttled_ns)
			cursor_put_state(cursor, CONDITION_THROTTLED, false,
					 unsampled->throttled_ns,
					 "the records took over half of the CPU's time", sink);
		/* A live session tells this from missed_ns. */
		if (unsampled->guest_ns && (cursor->gives & DS_GIVE_STATES))
			cursor_put_state(cursor, CONDITION_MULTIPLEXED, false, unsampled->guest_ns,
					 "the CPU ran a virtual machine", sink);
	} else {
		const struct dsd_frame_lost *lost = FRAME(cursor, lost);

		if (lost->lost_hardware)
			cursor_put_lost(cursor, STAGE_HARDWARE, lost->lost_hardware, sink);
		if (lost->possible)
			cursor_put_lost(cursor, STAGE_HARDWARE, 0, sink);
		if (lost->lost_ring)
			cursor_put_lost(cursor, STAGE_KERNEL, lost->lost_ring, sink);
	}
}

uint64_t ds_cursor_step(struct ds_cursor *cursor, struct sink *sink)
{
	switch (cursor->frame->type) {
	case DSD_FRAME_PEBS:
		if (likely(cursor_put_sample(cursor, sink)))
			return cursor_next_sample(cursor);
		if (cursor->record != cursor->end)
			return cursor_fail(cursor, "a PEBS frame is longer than its records");
		break;
	case DSD_FRAME_BTS:
		if (likely(cursor_put_branch(cursor, sink)))
			return cursor->time;
		break;
	default:
		cursor_put_news(cursor, sink);
	}
	cursor_leave(cursor);
	return ds_cursor_peek(cursor);
}
