// SPDX-License-Identifier: MIT
/* Contended cache lines, from loads that hit a line modified elsewhere (HitM) or from breakpoints.
 */
#include "record/mem.h"
#include "analysis/analysis.h"
#include "analysis/contention.h"

#define BREAKPOINT_EXAMPLE "`dsctl report sharing -e mem:stats.rx:w -e mem:stats.tx:w -- COMMAND`"

/* A line with no sign of contention is forgotten once this many new lines have followed it. */
#define QUIET_LINES 65536

/* Both tables are keyed by a hash, and what collides takes the next free key. */
struct sharing {
	struct table lines, touches;
	uint64_t n_lines, forgotten; /* lines, ever */
	uint64_t pruned_at; /* n_lines then */
	uint64_t snooped, stores, watched; /* samples */
	uint64_t unplaced_hitm, watched_reads;
	uint64_t telling; /* samples that could show sharing */
};

struct finding {
	const struct cache_line *line;
	enum verdict verdict;
	struct traffic traffic;
	uint64_t rank;
};

/* Touches of one offset that have a thread, or a place in the code, in common. */
struct group {
	const struct touch *first;
	struct traffic traffic;
};

static void sharing_done(void *state)
{
	struct sharing *sharing = state;

	table_done_free(&sharing->lines);
	table_done_free(&sharing->touches);
}

static void *table_put_new(struct table *table, uint64_t key, size_t size)
{
	CLEANUP(freep) void *value = calloc(1, size);

	return value && table_put(table, key, value) >= 0 ? STEAL(value) : NULL;
}

static bool line_is_stale(const struct sharing *sharing, const struct cache_line *line)
{
	return !line->hitm && !line->writer && sharing->n_lines - line->last_used >= QUIET_LINES;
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

	line = table_put_new(&sharing->lines, key, sizeof(*line));
	if (line)
		*line = (struct cache_line){ place, hit->sample->addr & -(uint64_t)LINE_BYTES,
					     ++sharing->n_lines };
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

	touch = table_put_new(&sharing->touches, key, sizeof(*touch));
	if (!touch)
		return NULL;
	*touch = (struct touch){
		.line = line,
		.thread = hit->thread,
		.code = code,
		.datum = symbols_sample_data(hit->symbols, hit->process, hit->sample),
		.offset = offset,
		.serial = line->touches ? line->touches->serial + 1 : 0,
		.next = line->touches,
	};
	return line->touches = touch;
}

/* All zero if @hit tells nothing of sharing. */
static struct traffic sharing_classify(struct sharing *sharing, const struct hit *hit)
{
	struct mem_source mem;
	bool hitm, store;

	sharing->watched_reads += hit->event->watch == WATCH_ACCESSES;
	if (hit->event->watch == WATCH_WRITES)
		return (struct traffic){ .samples = 1, .writes = hit->weight };
	if (!(hit->sample->has & HAS(MEM)))
		return (struct traffic){ 0 };

	mem = mem_describe(hit->sample->mem);
	store = mem.op && streq(mem.op, "store");
	hitm = mem.snoop && streq(mem.snoop, "hitm");
	sharing->snooped += !store && (mem.snoop || mem.level);
	sharing->stores += store;
	return (struct traffic){ mem.op || hitm, !store, store || mem.locked > 0, hitm,
				 hitm && mem.remote };
}

static int sharing_take(void *state, const struct hit *hit)
{
	struct sharing *sharing = state;
	const struct traffic traffic = sharing_classify(sharing, hit);
	struct cache_line *line;
	struct touch *touch;

	if (!traffic.samples)
		return 0;
	sharing->telling++;
	if (!(hit->sample->has & HAS(ADDR))) {
		sharing->unplaced_hitm += traffic.hitm;
		return 0;
	}
	line = sharing_line(sharing, hit);
	touch = line ? sharing_touch(sharing, line, hit) : NULL;
	if (!touch)
		return -ENOMEM;

	traffic_add(&touch->traffic, &traffic);
	line->last_used = sharing->n_lines;
	line->hitm += traffic.hitm;
	line->sampled |= !hit->event->watch;
	if (hit->event->watch) {
		sharing->watched++;
		line->handoffs += line->writer && line->writer != hit->thread;
		line->writer = hit->thread;
	}
	if (sharing->n_lines - sharing->pruned_at >= QUIET_LINES) {
		table_prune(&sharing->touches, drop_stale_touch, sharing);
		table_prune(&sharing->lines, drop_stale_line, sharing);
		sharing->pruned_at = sharing->n_lines;
	}
	return 0;
}

static void traffic_to_json(const struct traffic *traffic, const struct cache_line *line,
			    struct json_object *json)
{
	if (line->sampled) {
		json_set_uint(json, "hitm", traffic->hitm);
		json_set_uint(json, "remote_hitm", traffic->remote_hitm);
		json_set_uint(json, "loads", traffic->loads);
	}
	json_set_uint(json, "writes", traffic->writes);
}

static int group_by_thread(const void *left, const void *right)
{
	const struct touch *a = ((const struct group *)left)->first;
	const struct touch *b = ((const struct group *)right)->first;

	return (a->thread > b->thread) - (a->thread < b->thread);
}

static int group_by_code(const void *left, const void *right)
{
	const struct code *a = ((const struct group *)left)->first->code;
	const struct code *b = ((const struct group *)right)->first->code;

	if (a->function != b->function)
		return a->function > b->function ? 1 : -1;
	return (a->line > b->line) - (a->line < b->line);
}

static int group_by_traffic(const void *left, const void *right)
{
	const struct group *a = left, *b = right;

	if (a->traffic.samples != b->traffic.samples)
		return a->traffic.samples < b->traffic.samples ? 1 : -1;
	return a->first->serial < b->first->serial ? -1 : 1;
}

/* Fills @groups, busiest first, and returns their number. */
static size_t groups_gather(const struct cache_line *line, uint32_t offset, struct group *groups,
			    int (*compare)(const void *, const void *))
{
	size_t n = 0, kept = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		if (touch->offset == offset)
			groups[n++] = (struct group){ touch, touch->traffic };
	qsort(groups, n, sizeof(*groups), compare);
	for (size_t i = 0; i < n; i++) {
		if (!kept || compare(&groups[kept - 1], &groups[i])) {
			groups[kept++] = groups[i];
			continue;
		}
		traffic_add(&groups[kept - 1].traffic, &groups[i].traffic);
		if (groups[i].first->serial < groups[kept - 1].first->serial)
			groups[kept - 1].first = groups[i].first;
	}
	qsort(groups, kept, sizeof(*groups), group_by_traffic);
	return kept;
}

static void offset_to_json(struct answer *answer, const struct cache_line *line, uint32_t offset,
			   enum verdict verdict, struct group *groups, struct json_object *offsets)
{
	size_t n = groups_gather(line, offset, groups, group_by_thread);
	struct json_object *json, *list;
	struct traffic sum = { 0 };

	if (!n)
		return;
	json = json_append(offsets, json_object_new_object());
	json_set_uint(json, "offset", offset);
	json_set_string(json, "verdict", verdict_names[verdict]);
	datum_to_json(answer->symbols, groups->first->datum, json, "object");
	for (size_t i = 0; i < n; i++)
		traffic_add(&sum, &groups[i].traffic);
	traffic_to_json(&sum, line, json);

	list = json_set(json, "threads", json_object_new_array());
	for (size_t i = 0; i < n; i++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		thread_to_json(groups[i].first->thread, entry);
		traffic_to_json(&groups[i].traffic, line, entry);
	}
	n = groups_gather(line, offset, groups, group_by_code);
	list = json_set(json, "code", json_object_new_array());
	for (size_t i = 0; i < n; i++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		code_to_json(groups[i].first->code, entry);
		traffic_to_json(&groups[i].traffic, line, entry);
	}
}

static void finding_to_json(struct answer *answer, const struct finding *finding,
			    struct json_object *lines)
{
	const struct cache_line *line = finding->line;
	CLEANUP(freep) struct group *groups = calloc(line->touches->serial + 1, sizeof(*groups));
	struct json_object *json = answer_row(lines, line), *offsets;
	enum verdict verdicts[LINE_BYTES];

	if (!groups || contention_judge(line, verdicts) < 0) {
		answer->failed = true;
		return;
	}
	json_set_hex(json, "addr", line->addr);
	traffic_to_json(&finding->traffic, line, json);
	if (line->writer)
		json_set_uint(json, "handoffs", line->handoffs);
	json_set_string(json, "verdict", verdict_names[finding->verdict]);
	offsets = json_set(json, "offsets", json_object_new_array());
	for (uint32_t offset = 0; offset < LINE_BYTES; offset++)
		offset_to_json(answer, line, offset, verdicts[offset], groups, offsets);
}

static int finding_compare(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank < b->rank ? 1 : -1;
	if (a->traffic.writes != b->traffic.writes)
		return a->traffic.writes < b->traffic.writes ? 1 : -1;
	return a->line->serial < b->line->serial ? -1 : 1;
}

/* The contended lines, worst first. Returns their number, or -ENOMEM. */
static ssize_t sharing_find(const struct sharing *sharing, enum report_sort sort,
			    struct finding **findings)
{
	size_t n = 0;

	table_for_each(slot, &sharing->lines) {
		const struct cache_line *line = slot->value;
		struct finding finding = { line };
		enum verdict verdicts[LINE_BYTES];
		int verdict = line->hitm || line->handoffs ? contention_judge(line, verdicts) : 0;

		if (verdict == VERDICT_NONE)
			continue;
		if (verdict < 0 || array_grow(findings, n) < 0)
			return -ENOMEM;
		for (const struct touch *touch = line->touches; touch; touch = touch->next)
			traffic_add(&finding.traffic, &touch->traffic);
		finding.verdict = verdict;
		finding.rank = sort == SORT_SAMPLES ? finding.traffic.samples : line->hitm;
		(*findings)[n++] = finding;
	}
	if (n)
		qsort(*findings, n, sizeof(**findings), finding_compare);
	return (ssize_t)n;
}

static void add_object(struct buf *out, struct json_object *offset)
{
	const char *object = short_path(json_get_string(offset, "object"));

	if (strchr(object, '+') || object[0] != '[')
		buf_puts(out, object);
	else
		buf_printf(out, "offset %" PRIu64, json_get_uint(offset, "offset"));
}

/* Whether the busiest thread at @offset is that at @other too. */
static bool same_user(struct json_object *offset, struct json_object *other)
{
	return json_get_uint(json_first(offset, "threads"), "tid") ==
	       json_get_uint(json_first(other, "threads"), "tid");
}

/* The busiest offset of @line that has @verdict. Beside @first, one of another thread is best. */
static struct json_object *pick_offset(struct json_object *line, enum verdict verdict,
				       struct json_object *first)
{
	struct json_object *offsets = json_get(line, "offsets", json_type_array), *best = NULL;
	uint64_t best_rank = 0;

	for (size_t i = 0; i < json_length(offsets); i++) {
		struct json_object *offset = json_object_array_get_idx(offsets, i);
		uint64_t rank = json_get_uint(offset, "loads") + json_get_uint(offset, "writes");

		if (offset == first ||
		    !streq(json_get_string(offset, "verdict") ?: "", verdict_names[verdict]))
			continue;
		rank |= first && !same_user(offset, first) ? BIT(63) : 0;
		if (!best || rank > best_rank) {
			best = offset;
			best_rank = rank;
		}
	}
	return best;
}

/* Names up to two offsets of @line that have @verdict, the lower first. */
static void add_objects(struct buf *out, struct json_object *line, enum verdict verdict)
{
	struct json_object *a = pick_offset(line, verdict, NULL);
	struct json_object *b = a ? pick_offset(line, verdict, a) : NULL;
	const bool swap = b && json_get_uint(b, "offset") < json_get_uint(a, "offset");

	add_object(out, swap ? b : a);
	if (b) {
		buf_puts(out, " and ");
		add_object(out, swap ? a : b);
	}
}

static void summarize_worst(struct answer *answer, enum verdict verdict, size_t n)
{
	struct json_object *line = json_first(answer->json, "lines");
	struct buf *out = &answer->summary;

	buf_printf(out, "%zu contended cache line%s. %s", n, plural(n),
		   n > 1 ? "In the first: " : "");
	if (verdict == VERDICT_UNKNOWN)
		buf_puts(out,
			 "Another core writes it, but its thread was not sampled there; sample "
			 "longer, and with -e mem-loads -e mem-stores.");
	if (verdict == VERDICT_TRUE || verdict == VERDICT_BOTH) {
		buf_puts(out, "True sharing of ");
		add_objects(out, line, VERDICT_TRUE);
		buf_puts(out,
			 ": threads use the same data, so padding will not help; give each its "
			 "own copy, or write less often.");
	}
	if (verdict == VERDICT_FALSE || verdict == VERDICT_BOTH) {
		buf_puts(out, verdict == VERDICT_BOTH ? " False sharing of " : "False sharing of ");
		add_objects(out, line, VERDICT_FALSE);
		buf_puts(out, ": threads use different data in one line; move it 64 bytes apart.");
	}
}

static void summarize_none(const struct sharing *sharing, struct buf *out)
{
	if (sharing->watched)
		buf_printf(out,
			   "No contention: of the %zu watched cache line%s, none is written again "
			   "and again by two threads.",
			   sharing->lines.count, plural(sharing->lines.count));
	else if (sharing->snooped)
		buf_printf(out,
			   "No contention%s: none of %" PRIu64 " loads%s hit a line that another "
			   "core had modified (HitM).",
			   sharing->unplaced_hitm ? " that can be placed" : "", sharing->snooped,
			   sharing->unplaced_hitm ? " with an address" : "");
	else
		buf_puts(out,
			 "These samples cannot show sharing. That takes -e mem-loads -e "
			 "mem-stores on a CPU with PEBS or, on any machine, up to four write "
			 "breakpoints on the data that you suspect, as in " BREAKPOINT_EXAMPLE ".");
}

static void sharing_add_limits(const struct sharing *sharing, struct answer *answer, bool found)
{
	if (sharing->telling)
		answer_used(answer, sharing->telling + sharing->watched_reads,
			    "data source or watched write");
	if (sharing->watched)
		limit_add(answer->limits, "method",
			  "Breakpoints see only writes to the watched bytes, and not what they "
			  "cost.");
	if (sharing->watched_reads)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " hits of breakpoints that also see reads are left out; end "
			  "each with :w.",
			  sharing->watched_reads);
	if (found && sharing->snooped && !sharing->stores && !sharing->watched)
		limit_add(answer->limits, "method",
			  "No stores were sampled, so any thread that loads may be the writer; add "
			  "-e mem-stores.");
	if (found && sharing->forgotten)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " idle lines without HitM were forgotten, so a line may lack "
			  "loads and writes from long before its first HitM.",
			  sharing->forgotten);
	if (sharing->unplaced_hitm)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " HitM samples have no address, and are left out.",
			  sharing->unplaced_hitm);
}

static void sharing_answer(void *state, struct answer *answer)
{
	struct json_object *lines = json_set(answer->json, "lines", json_object_new_array());
	CLEANUP(freep) struct finding *findings = NULL;
	const ssize_t n = sharing_find(state, answer->query->sort, &findings);

	if (n < 0) {
		answer->failed = true;
		return;
	}
	for (size_t i = 0, shown = answer_rows(answer, (size_t)n, 1); findings && i < shown; i++)
		finding_to_json(answer, &findings[i], lines);
	if (findings)
		summarize_worst(answer, findings->verdict, (size_t)n);
	else
		summarize_none(state, &answer->summary);
	sharing_add_limits(state, answer, n);
	answer->names_code = n;
}

const struct analysis analysis_sharing = {
	.size = sizeof(struct sharing),
	.names_code = true,
	.take = sharing_take,
	.answer = sharing_answer,
	.done = sharing_done,
};
