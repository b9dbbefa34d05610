// SPDX-License-Identifier: MIT
/*
 * Contended cache lines, from loads that hit a line modified elsewhere (HitM) or from breakpoints.
 * This file collects the samples by line; contention.c gives each line its verdict.
 */
#include "analysis/sharing.h"

#include "analysis/cache_line.h"

#define BREAKPOINT_EXAMPLE "`dsctl report sharing -e mem:stats.rx:w -e mem:stats.tx:w -- COMMAND`"

/* A line with no sign of contention is forgotten once this many new lines have followed it. */
#define QUIET_LINES 65536
/* If 1% of loads are HitM, which earns a verdict, this many have none in under 1 run of 100. */
#define CLEARING_LOADS 500
#define SAMPLE_MORE "Run longer, or sample more often, as with -c 503."

/* Both tables are keyed by a hash, and what collides takes the next free key. */
struct sharing {
	struct table lines, touches;
	uint64_t n_lines, forgotten; /* lines, ever */
	uint64_t pruned_at; /* n_lines then */
	struct sampled sampled;
	struct amount hitm;
	uint64_t watched, watched_reads, unplaced_hitm; /* samples */
	uint64_t telling; /* samples that could show sharing */
	uint64_t watched_cpus; /* BIT(cpu % 64) of the watched writes; all bits if one is unknown */
	bool snooped; /* a load had a snoop result */
};

struct finding {
	const struct cache_line *line;
	double rank, writes;
};

struct findings {
	struct finding *at; /* the contended lines, worst first */
	size_t n;
	uint64_t stray, in_turn; /* HitM samples in lines that have no verdict for these reasons */
};

static void sharing_done(void *state)
{
	struct sharing *sharing = state;

	table_done_free(&sharing->lines);
	table_done_free(&sharing->touches);
}

static bool line_is_stale(const struct sharing *sharing, const struct cache_line *line)
{
	return !line->hitm.samples && !line->writer &&
	       sharing->n_lines - line->last_used >= QUIET_LINES;
}

static bool drop_stale_touch(uint64_t key, void *value, void *sharing)
{
	if (!line_is_stale(sharing, ((struct touch *)value)->line))
		return false;
	free(value);
	return true;
}

static bool drop_stale_line(uint64_t key, void *value, void *context)
{
	struct sharing *sharing = context;

	if (!line_is_stale(sharing, value))
		return false;
	sharing->forgotten++;
	free(value);
	return true;
}

static struct cache_line *sharing_line(struct sharing *sharing, const struct hit *hit)
{
	struct place place = hit_place(hit);
	struct cache_line *line;
	uint64_t key;

	place.address -= place.address % LINE_BYTES;
	for (key = hash_bytes(&place, sizeof(place)); (line = table_get(&sharing->lines, key));
	     key++)
		if (line->place.space == place.space && line->place.address == place.address)
			return line;

	line = malloc(sizeof(*line));
	*line = (struct cache_line){ place, hit->sample->addr & -(uint64_t)LINE_BYTES,
				     ++sharing->n_lines };
	table_put(&sharing->lines, key, line);
	return line;
}

static bool same_site(const struct code *a, const struct code *b)
{
	return a->function == b->function && a->line == b->line;
}

static struct touch *sharing_touch(struct sharing *sharing, struct cache_line *line,
				   const struct hit *hit)
{
	const uint32_t offset = hit->sample->addr % LINE_BYTES;
	const struct code *code = hit_access(hit);
	const uintptr_t parts[] = { (uintptr_t)line, offset, (uintptr_t)hit->thread,
				    (uintptr_t)code->function, (uintptr_t)code->line };
	struct touch *touch;
	uint64_t key;

	for (key = hash_bytes(parts, sizeof(parts)); (touch = table_get(&sharing->touches, key));
	     key++)
		if (touch->line == line && touch->offset == offset &&
		    touch->thread == hit->thread && same_site(touch->code, code))
			return touch;

	touch = malloc(sizeof(*touch));
	table_put(&sharing->touches, key, touch);
	*touch = (struct touch){
		.line = line,
		.thread = hit->thread,
		.code = code,
		.datum = symbols_sample_data(hit->symbols, hit->process, hit->sample),
		.first_time = UINT64_MAX,
		.offset = offset,
		.exact =
			!hit->event->watch && (hit->sample->has & HAS(EXACT)) && hit->sample->exact,
		.serial = line->touches ? line->touches->serial + 1 : 0,
		.next = line->touches,
	};
	touch->access = hit_type(hit, code, touch->datum);
	return line->touches = touch;
}

/* All zero if @hit tells nothing of sharing. */
static struct traffic sharing_classify(struct sharing *sharing, const struct hit *hit)
{
	const struct amount one = { 1, (double)hit->weight }, none = { 0 };
	const struct data_source *source;

	sharing->watched_reads += hit->event->watch == WATCH_ACCESSES;
	/* A breakpoint counts every write, so its period is no estimate. */
	if (hit->event->watch == WATCH_WRITES)
		return (struct traffic){ .all = one, .writes = { hit->weight, one.weight } };
	source = hit_source(hit);
	if (!source || !(source->mem.op || source->hitm))
		return (struct traffic){ 0 };

	amount_add(source->store ? &sharing->sampled.stores : &sharing->sampled.loads, one);
	amount_add(&sharing->hitm, source->hitm ? one : none);
	sharing->snooped |= source->mem.snoop && !source->store;
	return (struct traffic){
		.all = one,
		.loads = source->store ? none : one,
		.writes = source->store || source->mem.locked > 0 ? one : none,
		.hitm = source->hitm ? one : none,
		.remote_hitm = source->hitm && source->mem.remote,
	};
}

static void touch_add(struct touch *touch, const struct traffic *traffic, const struct hit *hit)
{
	const bool has_time = hit->sample->has & HAS(TIME);

	traffic_add(&touch->traffic, traffic);
	touch->locked |= traffic->loads.samples && traffic->writes.samples;
	touch->first_time = has_time ? MIN(touch->first_time, hit->sample->time) : 0;
	touch->last_time = has_time ? MAX(touch->last_time, hit->sample->time) : UINT64_MAX;
}

static void sharing_take(void *state, const struct hit *hit)
{
	struct sharing *sharing = state;
	struct traffic traffic = sharing_classify(sharing, hit);
	struct cache_line *line;
	struct touch *touch;

	if (!traffic.all.samples)
		return;
	sharing->telling++;
	if (!(hit->sample->has & HAS(ADDR))) {
		sharing->unplaced_hitm += traffic.hitm.samples;
		return;
	}
	line = sharing_line(sharing, hit);
	touch = sharing_touch(sharing, line, hit);

	line->last_used = sharing->n_lines;
	amount_add(&line->hitm, traffic.hitm);
	line->sampled |= !hit->event->watch;
	if (hit->event->watch) {
		sharing->watched++;
		sharing->watched_cpus |=
			hit->sample->has & HAS(CPU) ? BIT(hit->sample->cpu % 64) : UINT64_MAX;
		traffic.handoffs = line->writer && threads_differ(line->writer, hit->thread);
		line->handoffs += traffic.handoffs;
		line->writer = hit->thread;
	}
	touch_add(touch, &traffic, hit);
	if (sharing->n_lines - sharing->pruned_at >= QUIET_LINES) {
		table_prune(&sharing->touches, drop_stale_touch, sharing);
		table_prune(&sharing->lines, drop_stale_line, sharing);
		sharing->pruned_at = sharing->n_lines;
	}
}

static int finding_compare(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank < b->rank ? 1 : -1;
	if (a->writes != b->writes)
		return a->writes < b->writes ? 1 : -1;
	return a->line->serial < b->line->serial ? -1 : 1;
}

static void findings_done(struct findings *findings)
{
	free(findings->at);
}

static void findings_add(struct findings *findings, const struct cache_line *line,
			 struct answer *answer)
{
	struct traffic sum = { 0 };

	array_grow(&findings->at, findings->n);
	for (const struct touch *touch = line->touches; touch; touch = touch->next) {
		const struct amount all = touch->traffic.all;

		traffic_add(&sum, &touch->traffic);
		unnamed_add_code(&answer->unnamed, touch->code->function, all.samples, all.weight);
		unnamed_add_data(&answer->unnamed, touch->datum.object, all.samples, all.weight);
	}
	findings->at[findings->n++] = (struct finding){
		line,
		answer->query->sort == SORT_SAMPLES ? (double)sum.all.samples : sum.hitm.weight,
		sum.writes.weight,
	};
}

static void sharing_find(const struct sharing *sharing, struct answer *answer,
			 struct findings *findings)
{
	table_for_each(slot, &sharing->lines) {
		const struct cache_line *line = slot->value;
		struct judgement judgement;

		/* A line just below the evidence for a verdict must not compare as one without
		 * HitM. */
		if (answer->query->for_diff && line->hitm.samples) {
			findings_add(findings, line, answer);
			continue;
		}
		if (!line->handoffs && hitm_is_stray(line, &sharing->sampled)) {
			findings->stray += line->hitm.samples;
			continue;
		}
		contention_judge(line, &sharing->sampled, &judgement);
		if (judgement.verdict == VERDICT_NONE)
			*(judgement.in_turn ? &findings->in_turn : &findings->stray) +=
				line->hitm.samples;
		else
			findings_add(findings, line, answer);
	}
	if (findings->n)
		qsort(findings->at, findings->n, sizeof(*findings->at), finding_compare);
}

/* One touch with a type tells where its object begins, and so what the line's other offsets are. */
static void add_rivalries(struct rivalries *rivalries, const struct touch *touch,
			  const struct judgement *judgement)
{
	const struct typed_access *access = touch->access;

	if (!access || !access->member || !access->type->layout || access->has_unknown_index)
		return;
	for (uint32_t other = 0; other < LINE_BYTES; other++) {
		if (!(judgement->offsets[touch->offset].rivals & BIT(other)) ||
		    (judgement->offsets[touch->offset].verdict != VERDICT_FALSE &&
		     judgement->offsets[other].verdict != VERDICT_FALSE))
			continue;
		array_grow(&rivalries->at, rivalries->n);
		rivalries->at[rivalries->n++] =
			(struct rivalry){ access->type, access->offset,
					  access->offset + other - touch->offset };
	}
}

void sharing_rivalries(const void *state, struct rivalries *ret)
{
	const struct sharing *sharing = state;

	table_for_each(slot, &sharing->lines) {
		const struct cache_line *line = slot->value;
		struct judgement judgement;
		uint64_t seen = 0;

		if (!line->handoffs && hitm_is_stray(line, &sharing->sampled))
			continue;
		contention_judge(line, &sharing->sampled, &judgement);
		for (const struct touch *touch = line->touches; touch; touch = touch->next) {
			if (!(seen & BIT(touch->offset)))
				add_rivalries(ret, touch, &judgement);
			seen |= touch->access ? BIT(touch->offset) : 0;
		}
	}
}

static void summarize_worst(const struct sharing *sharing, struct answer *answer, size_t n)
{
	struct json_object *line = json_first(answer->json, "lines");
	struct buf *out = &answer->summary;

	buf_printf(out, "%zu contended cache line%s. %s", n, plural(n),
		   n > 1 ? "In the first: " : "");
	if (!streq(json_get_string(line, "verdict") ?: "", verdict_names[VERDICT_UNKNOWN]))
		cache_line_advise(out, line);
	else if (sharing->sampled.stores.samples)
		buf_puts(out,
			 "Another core writes it, but its thread was not sampled there; sample "
			 "longer.");
	else
		buf_puts(out, "Another core writes it. Loads alone do not show where, so the "
			      "sharing may be true or false.");
}

/* AMD's IBS gives a snoop result only for HitM. Linux gives none on Zen 3, where it is unreliable.
 */
static bool cpu_tells_only_hitm(struct json_object *cpu)
{
	const uint64_t family = json_get_uint(cpu, "family"), model = json_get_uint(cpu, "model");
	const bool zen3 = family == 0x19 && (model <= 0xf || (model >= 0x20 && model <= 0x5f));

	return streq(json_get_string(cpu, "vendor") ?: "", "AuthenticAMD") && family && !zen3;
}

static bool sharing_sees_hitm(const struct sharing *sharing, const struct answer *answer)
{
	return sharing->snooped ||
	       (sharing->sampled.loads.samples && cpu_tells_only_hitm(answer->cpu));
}

/* The busiest writer of @line, if it wrote more than once while another thread used the line. */
static const struct touch *writer_beside_another(const struct cache_line *line)
{
	const struct touch *writer = line->touches;

	for (const struct touch *touch = writer; touch; touch = touch->next)
		if (touch->traffic.writes.samples > writer->traffic.writes.samples)
			writer = touch;
	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		if (writer->traffic.writes.samples > 1 &&
		    threads_differ(touch->thread, writer->thread) &&
		    touch->first_time <= writer->last_time &&
		    writer->first_time <= touch->last_time)
			return writer;
	return NULL;
}

/* A lack of HitM clears a program only with enough loads, and stores never show HitM. */
static void summarize_without_hitm(const struct sharing *sharing, struct buf *out)
{
	const uint64_t loads = sharing->sampled.loads.samples;
	const struct touch *suspect = NULL;

	table_for_each(slot, &sharing->lines) {
		const struct touch *writer = writer_beside_another(slot->value);

		if (writer &&
		    (!suspect || writer->traffic.writes.samples > suspect->traffic.writes.samples))
			suspect = writer;
	}
	buf_printf(out,
		   "No %s: none of %" PRIu64
		   " loads hit a line that another core had modified (HitM)",
		   suspect || loads < CLEARING_LOADS ? "verdict" : "contention", loads);
	if (suspect)
		buf_printf(out,
			   ", but one thread wrote %s while another used its line, 0x%" PRIx64
			   ". That is contention if they ran on different cores. %s",
			   suspect->datum.object->name->str, suspect->line->addr,
			   loads < CLEARING_LOADS ? SAMPLE_MORE : "Stores do not show HitM.");
	else
		buf_puts(out,
			 loads < CLEARING_LOADS ? ", but so few can miss it. " SAMPLE_MORE : ".");
}

static void summarize_none(const struct sharing *sharing, const struct findings *findings,
			   struct answer *answer)
{
	const uint64_t loads = sharing->sampled.loads.samples;
	struct buf *out = &answer->summary;

	if (sharing->watched)
		buf_printf(
			out,
			"No contention: of the %zu watched cache line%s, none goes back and forth "
			"between threads.",
			sharing->lines.count, plural(sharing->lines.count));
	else if (!loads && answer->from_perf)
		buf_puts(out,
			 "These samples cannot show sharing. That takes perf mem record or perf "
			 "c2c record.");
	else if (!loads)
		buf_puts(out,
			 "These samples cannot show sharing. That takes -e mem-loads -e "
			 "mem-stores on a CPU with PEBS or, on any machine, up to four write "
			 "breakpoints on the data that you suspect, as in " BREAKPOINT_EXAMPLE ".");
	else if (sharing->hitm.samples)
		buf_printf(out,
			   "No verdict: %" PRIu64 " of %" PRIu64
			   " loads hit a line that another core "
			   "had modified (HitM), but %s",
			   sharing->hitm.samples, loads,
			   findings->in_turn ? "no two threads used such a line at the same time."
			   : findings->stray ? "too few in any one line. " SAMPLE_MORE
					     : "they have no address.");
	else if (sharing_sees_hitm(sharing, answer))
		summarize_without_hitm(sharing, out);
	else
		buf_puts(out,
			 "These samples cannot show sharing: they do not say whether another "
			 "core had modified a line (HitM), as on AMD's Zen 3. Up to four write "
			 "breakpoints work on any machine, as in " BREAKPOINT_EXAMPLE ".");
}

static void sharing_add_limits(const struct sharing *sharing, const struct findings *findings,
			       struct answer *answer)
{
	const uint64_t loads = sharing->sampled.loads.samples;

	if (sharing->telling)
		answer_used(answer, sharing->telling + sharing->watched_reads,
			    "data source or watched write");
	if (sharing->watched)
		limit_add(answer->limits, "method",
			  "Breakpoints see only writes to the watched bytes, and not what they "
			  "cost.");
	if (findings->n && __builtin_popcountll(sharing->watched_cpus) == 1)
		limit_add(
			answer->limits, "method",
			"All watched writes ran on one CPU; the threads contend only on several.");
	if (sharing->watched_reads)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " hits of breakpoints that also see reads are left out; end "
			  "each with :w.",
			  sharing->watched_reads);
	if (loads && !sharing_sees_hitm(sharing, answer))
		limit_add(answer->limits, "method",
			  "None of the %" PRIu64
			  " loads has a snoop result, so HitM cannot be seen.",
			  loads);
	if (findings->n && loads && !sharing->sampled.stores.samples && !sharing->watched)
		limit_add(answer->limits, "method",
			  "No stores were sampled, so an offset that several threads load has no "
			  "verdict; %s.",
			  answer->from_perf ? "perf mem record samples both" : "add -e mem-stores");
	if (findings->n && findings->stray)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " of %" PRIu64 " HitM samples are in lines with too few for a "
			  "verdict.",
			  findings->stray, sharing->hitm.samples);
	if (findings->n && findings->in_turn)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " of %" PRIu64
			  " HitM samples are in lines that no two threads "
			  "used at the same time.",
			  findings->in_turn, sharing->hitm.samples);
	if (findings->n && sharing->forgotten)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " idle lines without HitM were forgotten, so a line may lack "
			  "loads and writes from long before its first HitM.",
			  sharing->forgotten);
	if (sharing->unplaced_hitm)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " of %" PRIu64 " HitM samples are left out for lack of an "
			  "address; only root sees the kernel's.",
			  sharing->unplaced_hitm, sharing->hitm.samples);
}

static void sharing_answer(void *state, struct answer *answer)
{
	struct json_object *lines = json_set(answer->json, "lines", json_object_new_array());
	CLEANUP(findings_done) struct findings findings = { 0 };
	const struct sharing *sharing = state;

	answer->unnamed.noun = "samples in these lines";
	sharing_find(sharing, answer, &findings);
	for (size_t i = 0, n = answer_rows(answer, findings.n, 1); findings.at && i < n; i++) {
		const struct cache_line *line = findings.at[i].line;
		struct judgement judgement;

		contention_judge(line, &sharing->sampled, &judgement);
		cache_line_to_json(answer, line, &judgement, sharing->hitm.weight,
				   answer_row(lines, line));
	}
	if (findings.n)
		summarize_worst(sharing, answer, findings.n);
	else
		summarize_none(sharing, &findings, answer);
	sharing_add_limits(sharing, &findings, answer);
	if (answer->query->for_diff)
		json_set_bool(answer->json, "answered",
			      sharing->watched || sharing_sees_hitm(sharing, answer));
	answer->names_code = findings.n;
}

const struct analysis analysis_sharing = {
	.size = sizeof(struct sharing),
	.names_code = true,
	.names_types = true,
	.take = sharing_take,
	.answer = sharing_answer,
	.done = sharing_done,
};
