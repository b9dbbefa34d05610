// SPDX-License-Identifier: MIT
#include "export/latencies.h"

#include "export/export.h"

#define BINS 128 /* enough for 32 bits */

struct histogram {
	const char *level;
	bool remote, missed, store;
	uint64_t samples;
	double weight, wait, bins[BINS];
};

static size_t bin_of(uint32_t cycles)
{
	unsigned int shift = 29 - (unsigned int)__builtin_clz(cycles | 4);

	return 4 * shift + (cycles >> shift);
}

static uint64_t bin_start(size_t bin)
{
	return bin < 8 ? bin : (4 + bin % 4) << (bin / 4 - 1);
}

void latencies_done(struct latencies *latencies)
{
	free(latencies->all);
}

void latencies_add(struct latencies *latencies, const struct hit *hit)
{
	const struct sample *sample = hit->sample;
	const struct data_source *source;
	struct histogram *histogram;
	struct mem_source mem;
	uint32_t cycles;
	bool store;
	size_t i;

	if (!(sample->has & HAS(LATENCY)))
		return;
	source = hit_source(hit);
	mem = source ? source->mem : mem_describe(0);
	store = source && source->store;

	for (i = 0; i < latencies->n; i++) {
		histogram = &latencies->all[i];
		if (histogram->level == mem.level && histogram->remote == mem.remote &&
		    histogram->missed == !mem.hit && histogram->store == store)
			break;
	}
	if (i == latencies->n) {
		array_grow(&latencies->all, i);
		latencies->all[latencies->n++] =
			(struct histogram){ mem.level, mem.remote, !mem.hit, store };
	}

	cycles = (uint32_t)MIN(sample->latency, UINT32_MAX);
	histogram = &latencies->all[i];
	histogram->samples++;
	histogram->weight += (double)hit->weight;
	histogram->wait += (double)hit->weight * cycles;
	histogram->bins[bin_of(cycles)] += (double)hit->weight;
}

static uint64_t histogram_mean(const struct histogram *histogram)
{
	return weight_to_uint(histogram->wait / histogram->weight);
}

static int compare_means(const void *a, const void *b)
{
	return (histogram_mean(a) > histogram_mean(b)) - (histogram_mean(a) < histogram_mean(b));
}

static void histogram_to_json(const struct histogram *histogram, struct json_object *json)
{
	struct json_object *bins = json_set(json, "bins", json_object_new_array());
	char level[64];

	snprintf(level, sizeof(level), "%s%s%s%s", histogram->store ? "store, " : "",
		 histogram->remote ? "remote " : "", histogram->level ?: "unknown level",
		 histogram->missed ? " miss" : "");
	json_set_string(json, "level", level);
	json_set_uint(json, "samples", histogram->samples);
	json_set_uint(json, "mean", histogram_mean(histogram));

	for (size_t i = 0; i < BINS; i++) {
		struct json_object *bin;

		if (!histogram->bins[i])
			continue;
		bin = json_append(bins, json_object_new_array());
		json_append(bin, json_object_new_uint64(bin_start(i)));
		json_append(bin, json_object_new_uint64(bin_start(i + 1)));
		append_weight(bin, histogram->bins[i]);
	}
}

struct json_object *latencies_to_json(struct latencies *latencies)
{
	struct json_object *json = json_object_new_array();

	if (latencies->n)
		qsort(latencies->all, latencies->n, sizeof(*latencies->all), compare_means);
	for (size_t i = 0; i < latencies->n; i++)
		histogram_to_json(&latencies->all[i], json_append(json, json_object_new_object()));
	return json;
}
