// SPDX-License-Identifier: MIT
/*
 * Samples by page and by region, and the working set over time. Time is cut into at most 64
 * windows, so that a page notes in one word when it was seen. When they run out, neighbours merge.
 */
#include "analysis/page_uses.h"
#include "analysis/tally.h"
#include "ui/units.h"

#define WINDOWS 64
#define FIRST_WINDOW_NS (125 * NS_PER_US)

struct pages {
	struct page_uses uses;
	struct tallies all; /* the root has the totals, and the NUMA nodes */
	uint64_t start_time, window_ns; /* both 0 before the first sample with a time */
	uint64_t unsized, dropped; /* samples */
	bool sparse;
};

/* A page or a region. */
struct area {
	const struct page_use *first, *end;
};

struct ranked_area {
	const struct page_use *first;
	double rank;
};

/* The areas that rank highest so far. */
struct best {
	struct ranked_area *at;
	size_t n, seen;
	bool cut; /* the first query->rows are sorted, and nothing that ranks below them is kept */
};

struct footprint {
	uint64_t pages, bytes, new_pages;
};

/* What one pass over all pages finds. */
struct survey {
	struct best regions, pages;
	struct footprint total, windows[WINDOWS];
};

static void pages_done(void *state)
{
	struct pages *pages = state;

	page_uses_done(&pages->uses);
	tallies_done(&pages->all);
}

static uint64_t merge_neighbours(uint64_t windows)
{
	uint64_t merged = 0;

	for (; windows; windows &= windows - 1)
		merged |= BIT(__builtin_ctzll(windows) / 2);
	return merged;
}

static uint64_t pages_window(struct pages *pages, uint64_t time)
{
	if (!pages->window_ns) {
		pages->start_time = time;
		pages->window_ns = FIRST_WINDOW_NS;
	}
	time -= MIN(time, pages->start_time);
	for (; time / pages->window_ns >= WINDOWS; pages->window_ns *= 2)
		for (size_t i = 0; i < pages->uses.n; i++)
			pages->uses.at[i].windows = merge_neighbours(pages->uses.at[i].windows);
	return BIT(time / pages->window_ns);
}

static uint64_t page_size(const struct sample *sample)
{
	const uint64_t size = sample->has & HAS(PAGE_SIZE) ? sample->page_size : 0;

	return size >= PAGE_BYTES && size <= KIB * KIB * MIB && !(size & (size - 1)) ? size : 0;
}

static void pages_take(void *state, const struct hit *hit)
{
	struct pages *pages = state;
	const struct sample *sample = hit->sample;
	const uint64_t size = page_size(sample) ?: PAGE_BYTES;
	const struct typed_access *access;
	const struct code *code;
	struct datum datum;
	struct page_use *use;
	struct origin origin;
	struct place place;
	uint64_t window;

	if (!(sample->has & HAS(ADDR)))
		return;
	window = sample->has & HAS(TIME) ? pages_window(pages, sample->time) : 0;
	place = hit_place(hit);
	code = hit_access(hit);
	datum = symbols_sample_data(hit->symbols, hit->process, sample);
	access = hit_type(hit, code, datum);
	origin = (struct origin){
		.space = place.space,
		.shift = sample->addr - place.address,
		.object = datum.object,
		.type = access ? access->type : NULL,
		.function = code->function,
		.line = code->line,
		.node = sample->has & HAS(NODE) ? sample->node : NO_NODE,
		.code = code,
	};
	use = page_uses_add(&pages->uses, &origin, place.address, size, hit);
	if (!use) {
		pages->dropped++;
		return;
	}
	use->windows |= window;
	if (hit->thread->space)
		page_uses_add(&pages->uses, &(struct origin){ place.space, .thread = hit->thread },
			      place.address, MAX(size, REGION_BYTES), hit);

	tally_add(&pages->all.root, hit);
	if (origin.node != NO_NODE)
		tally_count(&pages->all, &pages->all.root, FACET_NODE, origin.node, 0, hit);
	pages->unsized += !page_size(sample);
	pages->sparse |= hit->weight > 1;
}

static int area_compare(const void *left, const void *right)
{
	const struct ranked_area *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank < b->rank ? 1 : -1;
	return a->first < b->first ? -1 : 1;
}

static void best_sort(struct best *best, size_t rows)
{
	if (best->n)
		qsort(best->at, best->n, sizeof(*best->at), area_compare);
	best->n = MIN(best->n, rows ?: best->n);
}

static void best_offer(struct best *best, struct answer *answer, struct ranked_area area)
{
	const size_t rows = answer->query->rows;

	best->seen++;
	if (best->cut && area_compare(&area, &best->at[rows - 1]) > 0)
		return;
	array_grow(&best->at, best->n);
	best->at[best->n++] = area;
	if (rows && best->n / 2 >= rows) {
		best_sort(best, rows);
		best->cut = true;
	}
}

static void survey_done(struct survey *survey)
{
	free(survey->regions.at);
	free(survey->pages.at);
}

/* As the process of the first sample has it. */
static uint64_t use_address(const struct page_uses *uses, const struct page_use *use)
{
	return ((use->range & -PAGE_BYTES) + use_origin(uses, use)->shift) & -use_size(use);
}

/* Returns the page's weight. */
static double survey_page(struct survey *survey, const struct page_uses *uses, struct area page,
			  struct answer *answer)
{
	uint64_t windows = 0;
	double weight = 0;

	for (const struct page_use *use = page.first; use < page.end; use++) {
		const struct origin *origin = use_origin(uses, use);

		weight += use->weight;
		windows |= use->windows;
		unnamed_add_code(&answer->unnamed, origin->function, use->samples, use->weight);
		unnamed_add_data(&answer->unnamed, origin->object, use->samples, use->weight);
	}
	survey->total.pages++;
	survey->total.bytes += use_size(page.first);
	for (uint64_t bits = windows; bits; bits &= bits - 1) {
		struct footprint *window = &survey->windows[__builtin_ctzll(bits)];

		window->pages++;
		window->bytes += use_size(page.first);
		window->new_pages += bits == windows;
	}
	return weight;
}

static struct ranked_area area_rank(const struct page_uses *uses, struct area area, double weight,
				    const struct answer *answer)
{
	const bool by_address = answer->query->sort == SORT_NAME;

	return (struct ranked_area){ area.first,
				     by_address ? -(double)use_address(uses, area.first) : weight };
}

static void survey_region(struct survey *survey, const struct page_uses *uses, struct area region,
			  struct answer *answer)
{
	struct area page = { region.first };
	double weight = 0;

	for (; page.first < region.end && !use_origin(uses, page.first)->thread;
	     page.first = page.end) {
		double own;

		page.end = page_uses_page_end(uses, page.first);
		own = survey_page(survey, uses, page, answer);
		best_offer(&survey->pages, answer, area_rank(uses, page, own, answer));
		weight += own;
	}
	best_offer(&survey->regions, answer, area_rank(uses, region, weight, answer));
}

static struct tally *tally_add_use(struct tally *tally, const struct page_use *use)
{
	tally->samples += use->samples;
	tally->weight += use->weight;
	tally->wait += use->wait;
	return tally;
}

/* Splits the samples of @area under the root of @parts, in every way. */
static void area_tally(const struct page_uses *uses, struct area area, struct tallies *parts)
{
	struct tally *root = &parts->root, *site;

	for (const struct page_use *use = area.first; use < area.end; use++) {
		const struct origin *origin = use_origin(uses, use);

		if (origin->thread) {
			tally_add_use(
				tally_get(parts, root, FACET_THREAD, (uintptr_t)origin->thread, 0),
				use);
			continue;
		}
		tally_add_use(root, use);
		tally_add_use(tally_get(parts, root, FACET_OBJECT, (uintptr_t)origin->object, 0),
			      use);
		site = tally_get(parts, root, FACET_SITE, (uintptr_t)origin->function,
				 (uintptr_t)origin->line);
		tally_add_use(site, use)->code = origin->code;
		if (origin->type)
			tally_add_use(
				tally_get(parts, root, FACET_TYPE, (uintptr_t)origin->type, 0),
				use);
		if (origin->node != NO_NODE)
			tally_add_use(tally_get(parts, root, FACET_NODE, origin->node, 0), use);
	}
}

static void describe_node(struct answer *answer, const struct tally *node, struct json_object *json)
{
	json_set_uint(json, "node", node->key[0]);
}

static void describe_object(struct answer *answer, const struct tally *part,
			    struct json_object *json)
{
	object_to_json(tally_key(part), json);
}

static void describe_type(struct answer *answer, const struct tally *part, struct json_object *json)
{
	json_set_string(json, "data_type", ((const struct data_type *)tally_key(part))->name->str);
}

static void describe_page(struct answer *answer, struct area page, const struct tally *parts,
			  struct json_object *json)
{
	const struct tally *busiest = NULL;

	tally_for_each(object, parts, FACET_OBJECT)
		if (!busiest || object->weight >= busiest->weight)
			busiest = object;
	json_set_uint(json, "size", use_size(page.first));
	if (busiest)
		describe_object(answer, busiest, json);
}

static void describe_region(struct answer *answer, const struct page_uses *uses, struct area region,
			    const struct tally *parts, struct json_object *json)
{
	uint64_t size = REGION_BYTES, bytes = 0, pages = 0;

	for (const struct page_use *page = region.first;
	     page < region.end && !use_origin(uses, page)->thread;
	     page = page_uses_page_end(uses, page)) {
		size = MAX(size, use_size(page));
		bytes += use_size(page);
		pages++;
	}
	json_set_uint(json, "size", size);
	json_set_uint(json, "pages", pages);
	json_set_uint(json, "bytes", MIN(bytes, size));
	tally_list(answer, parts, FACET_OBJECT, describe_object, json, "objects");
	tally_list_threads(answer, parts, json);
}

static void area_to_json(const struct pages *pages, const struct page_use *first, bool is_region,
			 struct answer *answer, struct json_object *list)
{
	CLEANUP(tallies_done) struct tallies parts = { 0 };
	const struct area area = { first, is_region ? page_uses_region_end(&pages->uses, first)
						    : page_uses_page_end(&pages->uses, first) };
	const uint64_t mask = is_region ? -REGION_BYTES : UINT64_MAX;
	const uint64_t key[] = { use_origin(&pages->uses, area.first)->space,
				 area.first->range & mask };
	/* The uses move when they are sorted, so a hash stands for the row. */
	struct json_object *row = answer_row(list, (void *)(hash_bytes(key, sizeof(key)) | 1));

	area_tally(&pages->uses, area, &parts);
	json_set_hex(row, "addr", use_address(&pages->uses, area.first) & mask);
	tally_to_json(answer, &parts.root, &pages->all.root, row);
	if (is_region)
		describe_region(answer, &pages->uses, area, &parts.root, row);
	else
		describe_page(answer, area, &parts.root, row);
	tally_list(answer, &parts.root, FACET_TYPE, describe_type, row, "types");
	tally_list_sites(answer, &parts.root, FACET_SITE, row, "code");
	tally_list(answer, &parts.root, FACET_NODE, describe_node, row, "nodes");
}

static void stream_flush(struct answer *answer, struct buf *text)
{
	fwrite(text->data, 1, text->len, answer->query->stream);
	text->len = 0;
}

/* A row takes kilobytes as a JSON object, so with a stream only one exists at a time. */
static void pages_list(const struct pages *pages, struct best *best, bool of_regions,
		       struct answer *answer)
{
	CLEANUP(json_object_putp) struct json_object *list = json_object_new_array();
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *key = of_regions ? "regions" : "pages";

	best_sort(best, answer_rows(answer, best->seen, 1));
	buf_printf(&text, "\"%s\":[", key);
	for (size_t i = 0; i < best->n; i++) {
		area_to_json(pages, best->at[i].first, of_regions, answer, list);
		if (!answer->query->stream)
			continue;
		buf_puts(&text, i ? "," : "");
		buf_add_json_value(&text, json_object_array_get_idx(list, 0));
		json_object_array_del_idx(list, 0, 1);
		stream_flush(answer, &text);
	}
	buf_puts(&text, "],");
	if (answer->query->stream)
		stream_flush(answer, &text);
	else
		json_set(answer->json, key, STEAL(list));
}

static void footprint_to_json(struct footprint footprint, struct json_object *json)
{
	json_set_uint(json, "pages", footprint.pages);
	json_set_uint(json, "bytes", footprint.bytes);
}

static void pages_working_set(const struct pages *pages, const struct survey *survey,
			      struct answer *answer)
{
	struct json_object *json = json_set(answer->json, "working_set", json_object_new_object());
	struct json_object *list;
	uint64_t used = 0, peak = 0;

	for (size_t i = 0; i < WINDOWS; i++) {
		used = survey->windows[i].pages ? i + 1 : used;
		peak = MAX(peak, survey->windows[i].bytes);
	}
	footprint_to_json(survey->total, json);
	buf_printf(&answer->summary, "%" PRIu64 " page%s (%s) had samples", survey->total.pages,
		   plural(survey->total.pages), round_size(survey->total.bytes).s);
	if (used) {
		json_set_uint(json, "window_ns", pages->window_ns);
		json_set_uint(json, "peak_bytes", peak);
		buf_printf(&answer->summary, ", and at most %s within %s", round_size(peak).s,
			   round_duration(pages->window_ns).s);
	}
	buf_puts(&answer->summary, ".");

	list = json_set(json, "windows", json_object_new_array());
	for (size_t i = 0; i < used; i++) {
		struct json_object *window = json_append(list, json_object_new_object());

		json_set_uint(window, "time", pages->start_time + i * pages->window_ns);
		footprint_to_json(survey->windows[i], window);
		json_set_uint(window, "new_pages", survey->windows[i].new_pages);
	}
}

static void pages_add_limits(const struct pages *pages, struct answer *answer)
{
	bool faults = false, can_be_sized = false;

	for (const struct known_event *each = answer->identities->events; each; each = each->next) {
		if (!each->samples || !(each->fields & HAS(ADDR)))
			continue;
		faults |= strstr(each->name->str, "faults") != NULL;
		can_be_sized |= !startswith(each->name->str, "page-faults") &&
				!startswith(each->name->str, "faults");
	}
	answer_used(answer, pages->all.root.samples + pages->dropped, "data address");
	if (pages->dropped)
		limit_add(answer->limits, "partial",
			  "%" PRIu64
			  " samples are left out: the report is full; filter with --where.",
			  pages->dropped);
	if (faults)
		limit_add(answer->limits, "method",
			  "A page fault shows when a page is first used, not how often.");
	if (pages->sparse)
		limit_add(answer->limits, "method",
			  "The working set is a lower bound: pages without a sample are missing.");
	if (pages->unsized)
		limit_add(answer->limits, "method", "Pages are taken to be 4K%s%s.",
			  pages->all.root.first ? "" : ", on an unknown NUMA node",
			  !can_be_sized	      ? ": page-faults are sampled before the page is there"
			  : answer->from_perf ? "; perf record --data-page-size tells"
					      : "; --phys (root) tells");
}

static void pages_answer(void *state, struct answer *answer)
{
	CLEANUP(survey_done) struct survey survey = { 0 };
	struct pages *pages = state;
	struct page_uses *uses = &pages->uses;

	page_uses_sort(uses);
	for (struct area region = { uses->at }; uses->n && region.first < uses->at + uses->n;
	     region.first = region.end) {
		region.end = page_uses_region_end(uses, region.first);
		survey_region(&survey, uses, region, answer);
	}
	pages_list(pages, &survey.regions, true, answer);
	pages_list(pages, &survey.pages, false, answer);
	if (!uses->n) {
		buf_puts(&answer->summary, answer_no_addresses(answer));
		return;
	}
	pages_working_set(pages, &survey, answer);
	tally_list(answer, &pages->all.root, FACET_NODE, describe_node, answer->json, "nodes");
	pages_add_limits(pages, answer);
}

const struct analysis analysis_pages = {
	.size = sizeof(struct pages),
	.names_code = true,
	.names_types = true,
	.take = pages_take,
	.answer = pages_answer,
	.done = pages_done,
};
