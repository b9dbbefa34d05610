/* SPDX-License-Identifier: MIT */
#include "delivery/meter.h"

/* Twice the sessions that a config may have. Past it, the meters of earlier configs are freed. */
#define METERS_MAX 512
#define OTHER_EVENT "other"

static size_t name_index(const char *const *names, const char *name)
{
	size_t i = 0;

	/* Entry 0 is NULL in each of these tables. */
	while (names[i] != name)
		i++;
	return i;
}

static size_t place_index(const struct mem_source *mem)
{
	return (name_index(mem_level_names, mem->level) * 3 + (size_t)(mem->hit + 1)) * 2 +
	       mem->remote;
}

struct memory_place meter_place(size_t index)
{
	return (struct memory_place){ mem_level_names[index / 6], (int)(index / 2 % 3) - 1,
				      index % 2 };
}

static void amount_add(struct amount *amount, uint64_t samples, uint64_t period)
{
	amount->samples += samples;
	amount->weighted += samples * period;
}

/*
 * Metrics are public, while an event's name may come from `dsctl set` or from a file, and may hold
 * an address. So a label is the config file's own text, or else a word from this list.
 */
static const char *event_label(const struct spec *spec, const char *name)
{
	static const char *const words[] = {
		"mem-loads",  "mem-stores", "page-faults",   "minor-faults", "major-faults",
		"cpu-clock",  "task-clock", "branch-misses", "branches",     "instructions",
		"ref-cycles", "cycles",	    "cache-misses",  "ibs_op",	     "bts",
	};

	if (startswith(name, "mem:"))
		return "breakpoint";
	for (size_t i = 0; *name && i < spec->n_events; i++)
		if (strstr(spec->events[i], name) && strlen(name) < METER_LABEL_SIZE)
			return name;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strstr(name, words[i]))
			return words[i];
	return OTHER_EVENT;
}

/* Returns an index of meter->events. The last is kept for OTHER_EVENT. */
static size_t meter_find_event(struct meter *meter, const char *label)
{
	for (size_t i = 0; i < meter->n_events; i++)
		if (streq(meter->events[i].label, label))
			return i;
	if (meter->n_events >= METER_EVENTS - 1 && !streq(label, OTHER_EVENT))
		return meter_find_event(meter, OTHER_EVENT);

	snprintf(meter->events[meter->n_events].label, METER_LABEL_SIZE, "%s", label);
	return meter->n_events++;
}

static NOINLINE size_t meter_learn_name(struct meter *meter, const struct text *text,
					const struct spec *configured)
{
	struct meter_name *name = &meter->names[meter->next_name++ % METER_EVENTS];

	text_unref(name->text);
	name->text = text_ref(text);
	name->event = meter_find_event(meter, event_label(configured, text->str));
	return name->event;
}

static size_t meter_event(struct meter *meter, const struct record *record,
			  const struct spec *configured)
{
	if (unlikely(!(record->sample.has & HAS(EVENT))))
		return meter_find_event(meter, record->type == RECORD_BRANCH ? "bts" : OTHER_EVENT);

	for (size_t i = 1; i <= METER_EVENTS; i++) {
		const struct meter_name *name =
			&meter->names[(meter->next_name - i) % METER_EVENTS];

		if (name->text == record->sample.event)
			return name->event;
	}
	return meter_learn_name(meter, record->sample.event, configured);
}

static NOINLINE void meter_learn_word(struct meter *meter, struct meter_word *word, uint64_t raw)
{
	const struct mem_source mem = mem_describe(raw);

	*word = (struct meter_word){
		.raw = raw,
		.op = (uint8_t)name_index(mem_op_names, mem.op),
		.place = (uint8_t)place_index(&mem),
		.valid = true,
		.says_something = mem.op || mem.level,
		.is_load = mem.op && streq(mem.op, "load"),
		.is_l1_load = mem.op && streq(mem.op, "load") && mem.level &&
			      streq(mem.level, "L1") && mem.hit > 0,
		.hitm = mem.snoop && streq(mem.snoop, "hitm"),
		.remote = mem.remote,
		.tlb_miss = mem.tlb && streq(mem.tlb, "miss"),
	};
	meter->knows_remote |= word->says_something && (mem.level || mem.remote);
	meter->knows_snoop |= word->says_something && mem.snoop;
	meter->knows_tlb[word->op] |= word->says_something && mem.tlb;
}

static size_t latency_bucket(uint64_t cycles)
{
	if (cycles <= latency_bound(0))
		return 0;
	return MIN((size_t)(62 - __builtin_clzll(cycles - 1)), LATENCY_BUCKETS);
}

static void meter_access(struct meter *meter, struct meter_unit *unit, const struct sample *sample,
			 uint64_t period)
{
	struct meter_word *word = &meter->words[(sample->mem * UINT64_C(0x9e3779b97f4a7c15) >> 58) %
						METER_MEMORY_WORDS];

	if (unlikely(word->raw != sample->mem || !word->valid))
		meter_learn_word(meter, word, sample->mem);
	if (!word->says_something)
		return;

	amount_add(&meter->accesses[word->op][word->place], 1, period);
	amount_add(&meter->hitm[word->remote], word->hitm, period);
	amount_add(&meter->tlb_misses[word->op], word->tlb_miss, period);
	unit->has_accesses = true;
	unit->accesses += period;
	unit->remote += word->remote * period;
	unit->hitm += word->hitm * period;
	meter->times_misses_only |= word->is_l1_load && !(sample->has & HAS(LATENCY));
	if (word->is_load && (sample->has & HAS(LATENCY))) {
		struct latencies *latencies = &meter->latencies[word->place];
		const size_t bucket = latency_bucket(sample->latency);

		amount_add(&latencies->buckets[bucket], 1, period);
		amount_add(&latencies->cycles, sample->latency, period);
		unit->has_latency = true;
		unit->latencies[bucket] += period;
		unit->cycles += sample->latency * period;
	}
}

static void meter_lbr(struct meter *meter, const struct sample_lbr *lbr, uint64_t period)
{
	uint64_t judged = 0, mispredicted = 0;

	for (const struct lbr_entry *entry = lbr->at; entry < lbr->at + lbr->n; entry++) {
		if (lbr_is_empty(entry))
			continue;
		judged += !!(entry->flags & (LBR_MISPREDICTED | LBR_PREDICTED));
		mispredicted += !!(entry->flags & LBR_MISPREDICTED);
	}
	amount_add(&meter->branches, judged, period);
	amount_add(&meter->mispredicts, mispredicted, period);
}

void meter_sample(struct meter *meter, const struct record *record, const struct spec *configured)
{
	const struct sample *sample = &record->sample;
	/* BTS records every branch, so each stands for itself. */
	const uint64_t period =
		sample->has & HAS(PERIOD) ? sample->period : record->type == RECORD_BRANCH;
	const size_t event = meter_event(meter, record, configured);
	struct meter_unit *unit =
		meter_units_find(&meter->units, sample, configured->source == SOURCE_REPLAY);

	meter->unweighted += !period;
	amount_add(&meter->events[event].amount, 1, period);
	unit->has_events |= BIT(event);
	unit->events[event] += period;
	if (sample->has & HAS(MEM))
		meter_access(meter, unit, sample, period);
	if (sample->has & HAS(LBR))
		meter_lbr(meter, &sample->lbr, period);
	if (sample->has & HAS(MISPREDICTED)) {
		amount_add(&meter->branches, 1, period);
		amount_add(&meter->mispredicts, !!sample->mispredicted, period);
	}
}

static void meter_free(struct meter *meter)
{
	for (size_t i = 0; i < METER_EVENTS; i++)
		text_unref(meter->names[i].text);
	meter_units_done(&meter->units);
	list_remove(&meter->in_meters);
	free(meter);
}

void meters_done(struct list *meters)
{
	list_for_each(struct meter, meter, meters, in_meters)
		meter_free(meter);
}

struct meter *meter_get(struct list *meters, const struct config *config, const char *name)
{
	static uint64_t last_id;
	struct meter *added, *stale = NULL;
	size_t count = 0;

	list_for_each(struct meter, meter, meters, in_meters) {
		if (streq(meter->name, name))
			return meter;
		if (!stale && !meter->state && !config_session(config, meter->name))
			stale = meter;
		count++;
	}

	added = calloc(1, sizeof(*added));
	added->id = ++last_id;
	list_init(&added->units.all);
	snprintf(added->name, sizeof(added->name), "%s", name);
	list_append(meters, &added->in_meters);
	if (count >= METERS_MAX && stale)
		meter_free(stale);
	return added;
}
