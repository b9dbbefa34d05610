// SPDX-License-Identifier: MIT
/*
 * Samples by page and by region, and the working set over time. Time is cut into at most 64
 * windows, so that a page notes in one word when it was seen. When they run out, neighbours merge.
 */
#include "ui/units.h"
#include "analysis/tally.h"

#define PAGE_BYTES (4 * KIB) /* unless the sample says */
#define REGION_BYTES (2 * MIB)
#define WINDOWS 64
#define FIRST_WINDOW_NS (125 * NS_PER_US)

struct pages {
	struct tallies tallies; /* the root has regions and nodes, a region pages */
	uint64_t origin, window_ns; /* both 0 before the first sample with a time */
	uint64_t unsized; /* samples */
	bool sparse, faults;
};

static void pages_done(void *state)
{
	tallies_done(&((struct pages *)state)->tallies);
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
		pages->origin = time;
		pages->window_ns = FIRST_WINDOW_NS;
	}
	time -= MIN(time, pages->origin);
	for (; time / pages->window_ns >= WINDOWS; pages->window_ns *= 2)
		tally_for_each(region, &pages->tallies.root, FACET_REGION)
			tally_for_each(page, region, FACET_PAGE)
				page->page.windows = merge_neighbours(page->page.windows);
	return BIT(time / pages->window_ns);
}

static uint64_t page_size(const struct sample *sample)
{
	const uint64_t size = sample->has & HAS(PAGE_SIZE) ? sample->page_size : 0;

	return size >= PAGE_BYTES && size <= KIB * KIB * MIB && !(size & (size - 1)) ? size : 0;
}

static int pages_take(void *state, const struct hit *hit)
{
	struct pages *pages = state;
	struct tallies *tallies = &pages->tallies;
	const struct sample *sample = hit->sample;
	const uint64_t size = page_size(sample) ?: PAGE_BYTES;
	struct hit plain = *hit;
	struct tally *region, *page;
	const struct object *object;
	const struct code *code;
	struct place place;
	uint64_t window;

	if (!(sample->has & HAS(ADDR)))
		return 0;
	/* Events of any kind tell that a page is in use, so each sample counts once. */
	plain.weight = 1;
	plain.wait /= (double)hit->weight;
	window = sample->has & HAS(TIME) ? pages_window(pages, sample->time) : 0;
	place = hit_place(hit);
	code = hit_access(hit);

	region = tally_count(tallies, &tallies->root, FACET_REGION, place.space,
			     place.address & -MAX(size, REGION_BYTES), &plain);
	page = tally_count(tallies, region, FACET_PAGE, place.address & -size, size, &plain);
	object = symbols_sample_data(hit->symbols, hit->process, sample).object;
	if (!page->page.object) {
		page->page.object = object;
		page->page.address = sample->addr & -size;
	}
	/* Most pages have one object, so the first needs no tally of its own. */
	if (object != page->page.object)
		tally_count(tallies, page, FACET_OBJECT, (uintptr_t)object, 0, &plain);
	page->page.windows |= window;
	region->page.address = region->page.address ?: sample->addr & -MAX(size, REGION_BYTES);
	tally_site(tallies, page, FACET_SITE, code, &plain);
	tally_site(tallies, region, FACET_SITE, code, &plain);
	tally_thread(tallies, region, &plain);
	tally_count(tallies, region, FACET_OBJECT, (uintptr_t)object, 0, &plain);
	if (sample->has & HAS(NODE)) {
		tally_count(tallies, page, FACET_NODE, sample->node, 0, &plain);
		tally_count(tallies, region, FACET_NODE, sample->node, 0, &plain);
		tally_count(tallies, &tallies->root, FACET_NODE, sample->node, 0, &plain);
	}

	tally_add(&tallies->root, &plain);
	pages->unsized += !page_size(sample);
	pages->sparse |= hit->weight > 1;
	pages->faults = pages->faults || strstr(hit->event->name->str, "faults");
	return tallies_result(tallies);
}

static void describe_node(struct answer *answer, const struct tally *node, struct json_object *json)
{
	json_set_uint(json, "node", node->key[0]);
}

static void describe_object(struct answer *answer, const struct tally *part,
			    struct json_object *json)
{
	json_set_string(json, "object", ((const struct object *)tally_key(part))->name->str);
}

static const struct object *busiest_object(const struct tally *page)
{
	const struct tally *best = NULL;
	uint64_t of_first = page->samples;

	tally_for_each(other, page, FACET_OBJECT) {
		of_first -= other->samples;
		if (!best || other->samples >= best->samples)
			best = other;
	}
	return best && best->samples > of_first ? tally_key(best) : page->page.object;
}

static void describe_page(struct answer *answer, const struct tally *page, struct json_object *json)
{
	json_set_uint(json, "size", page->key[1]);
	json_set_string(json, "object", busiest_object(page)->name->str);
}

static void describe_region(struct answer *answer, const struct tally *region,
			    struct json_object *json)
{
	uint64_t size = REGION_BYTES, bytes = 0;

	tally_for_each(page, region, FACET_PAGE) {
		size = MAX(size, page->key[1]);
		bytes += page->key[1];
	}
	json_set_uint(json, "size", size);
	json_set_uint(json, "pages", tally_parts(region, FACET_PAGE));
	json_set_uint(json, "bytes", MIN(bytes, size));
	tally_list(answer, region, FACET_OBJECT, describe_object, json, "objects");
	tally_list_threads(answer, region, json);
}

static void pages_list(const struct pages *pages, struct answer *answer, struct ranking *ranking,
		       const char *key)
{
	struct json_object *list = json_set(answer->json, key, json_object_new_array());
	const enum report_sort sort = answer->query->sort;

	ranking_sort(ranking, answer, sort == SORT_COST ? SORT_SAMPLES : sort);
	for (size_t i = 0, n = answer_rows(answer, ranking->n, 1); ranking->at && i < n; i++) {
		const struct tally *tally = ranking->at[i].tally;
		struct json_object *row = answer_row(list, tally);

		json_set_hex(row, "addr", tally->page.address);
		tally_to_json(answer, tally, &pages->tallies.root, row);
		(tally->facet == FACET_PAGE ? describe_page : describe_region)(answer, tally, row);
		tally_list_sites(answer, tally, FACET_SITE, row, "code");
		tally_list(answer, tally, FACET_NODE, describe_node, row, "nodes");
	}
}

struct footprint {
	uint64_t pages, bytes, new_pages;
};

static void footprint_to_json(struct footprint footprint, struct json_object *json)
{
	json_set_uint(json, "pages", footprint.pages);
	json_set_uint(json, "bytes", footprint.bytes);
}

static void pages_working_set(const struct pages *pages, const struct ranking *all,
			      struct answer *answer)
{
	struct json_object *json = json_set(answer->json, "working_set", json_object_new_object());
	struct footprint windows[WINDOWS] = { 0 }, total = { .pages = all->n };
	struct json_object *list;
	uint64_t used = 0, peak = 0;

	for (size_t i = 0; i < all->n; i++) {
		const struct tally *page = all->at[i].tally;

		total.bytes += page->key[1];
		used |= page->page.windows;
		for (uint64_t bits = page->page.windows; bits; bits &= bits - 1) {
			struct footprint *window = &windows[__builtin_ctzll(bits)];

			window->pages++;
			window->bytes += page->key[1];
			window->new_pages += bits == page->page.windows;
			peak = MAX(peak, window->bytes);
		}
	}
	footprint_to_json(total, json);
	buf_printf(&answer->summary, "%" PRIu64 " page%s (%s) had samples", total.pages,
		   plural(total.pages), round_size(total.bytes).s);
	if (used) {
		json_set_uint(json, "window_ns", pages->window_ns);
		json_set_uint(json, "peak_bytes", peak);
		buf_printf(&answer->summary, ", and at most %s within %s", round_size(peak).s,
			   round_duration(pages->window_ns).s);
	}
	buf_puts(&answer->summary, ".");

	list = json_set(json, "windows", json_object_new_array());
	for (size_t i = 0; i < WINDOWS && used >> i; i++) {
		struct json_object *window = json_append(list, json_object_new_object());

		json_set_uint(window, "time", pages->origin + i * pages->window_ns);
		footprint_to_json(windows[i], window);
		json_set_uint(window, "new_pages", windows[i].new_pages);
	}
}

static void pages_add_limits(const struct pages *pages, struct answer *answer)
{
	const bool placed = tally_parts(&pages->tallies.root, FACET_NODE);

	answer_used(answer, pages->tallies.root.samples, "data address");
	if (pages->faults)
		limit_add(answer->limits, "method",
			  "A page fault shows when a page is first used, not how often.");
	if (pages->sparse)
		limit_add(answer->limits, "method",
			  "The working set is a lower bound: pages without a sample are missing.");
	if (pages->unsized)
		limit_add(answer->limits, "method",
			  "Pages are taken to be 4K%s; --phys (root) tells.",
			  placed ? "" : ", on an unknown NUMA node");
}

static void pages_answer(void *state, struct answer *answer)
{
	CLEANUP(ranking_done) struct ranking regions = { 0 };
	CLEANUP(ranking_done) struct ranking all = { 0 };
	const struct pages *pages = state;

	ranking_add(&regions, answer, &pages->tallies.root, FACET_REGION);
	tally_for_each(region, &pages->tallies.root, FACET_REGION)
		ranking_add(&all, answer, region, FACET_PAGE);
	pages_list(pages, answer, &regions, "regions");
	pages_list(pages, answer, &all, "pages");
	if (!all.n) {
		buf_puts(&answer->summary, NO_ADDRESSES);
		return;
	}
	pages_working_set(pages, &all, answer);
	tally_list(answer, &pages->tallies.root, FACET_NODE, describe_node, answer->json, "nodes");
	pages_add_limits(pages, answer);
}

const struct analysis analysis_pages = {
	.size = sizeof(struct pages),
	.names_code = true,
	.take = pages_take,
	.answer = pages_answer,
	.done = pages_done,
};
