// SPDX-License-Identifier: MIT
/*
 * A band keeps its first samples as points, and then a grid of fixed size. The grid's bins are
 * aligned powers of two, so when a sample falls outside, wider bins take the old sums exactly.
 */
#include "export/heat.h"

#include "base/json.h"

#define ROWS 64
#define COLUMNS 256
#define BANDS_SHOWN 10
#define BAND_FAINTEST 100 /* a band with less than this part of the busiest joins the rest */
#define CELLS ((size_t)ROWS * COLUMNS)
#define POINTS_MAX (CELLS * sizeof(double) / sizeof(struct point))

struct point {
	uint64_t place, time;
	double weight;
};

struct axis {
	uint64_t low, high;
	unsigned int shift;
};

struct band {
	const struct object *object;
	bool by_offset; /* a place is an offset into the object, not an address */
	size_t index;
	uint64_t samples;
	double weight;
	struct axis places, times;
	struct point *points; /* until there is a grid */
	double *grid;
};

static size_t axis_bin(const struct axis *axis, uint64_t value)
{
	return (value >> axis->shift) - (axis->low >> axis->shift);
}

static uint64_t axis_value(const struct axis *axis, size_t bin)
{
	return ((axis->low >> axis->shift) + bin) << axis->shift;
}

static struct axis axis_cover(struct axis axis, uint64_t value, size_t bins)
{
	axis.low = MIN(axis.low, value);
	axis.high = MAX(axis.high, value);
	while (axis_bin(&axis, axis.high) >= bins)
		axis.shift++;
	return axis;
}

static bool axis_same_bins(const struct axis *a, const struct axis *b)
{
	return a->shift == b->shift && axis_value(a, 0) == axis_value(b, 0);
}

static void grid_add(double *grid, const struct axis *places, const struct axis *times,
		     struct point point)
{
	grid[axis_bin(places, point.place) * COLUMNS + axis_bin(times, point.time)] += point.weight;
}

/* Adds @band to a grid whose axes cover it, in bins that are no narrower than its own. */
static void band_draw(const struct band *band, double *grid, const struct axis *places,
		      const struct axis *times)
{
	for (size_t i = 0; !band->grid && i < band->samples; i++)
		grid_add(grid, places, times, band->points[i]);
	for (size_t i = 0; band->grid && i < CELLS; i++)
		if (band->grid[i])
			grid_add(grid, places, times,
				 (struct point){ axis_value(&band->places, i / COLUMNS),
						 axis_value(&band->times, i % COLUMNS),
						 band->grid[i] });
}

static void band_redraw(struct band *band, struct axis places, struct axis times)
{
	double *grid = calloc(CELLS, sizeof(*grid));

	band_draw(band, grid, &places, &times);
	free(STEAL(band->points));
	free(band->grid);
	band->grid = grid;
	band->places = places;
	band->times = times;
}

static void band_add(struct band *band, struct point point)
{
	const struct axis places = axis_cover(band->places, point.place, ROWS);
	const struct axis times = axis_cover(band->times, point.time, COLUMNS);
	bool fits = band->grid ? axis_same_bins(&places, &band->places) &&
					 axis_same_bins(&times, &band->times)
			       : band->samples < POINTS_MAX;

	if (!fits)
		band_redraw(band, places, times);
	if (band->grid) {
		grid_add(band->grid, &places, &times, point);
	} else {
		array_grow(&band->points, band->samples);
		band->points[band->samples] = point;
	}

	band->places = places;
	band->times = times;
	band->samples++;
	band->weight += point.weight;
}

void heat_done(struct heat *heat)
{
	for (size_t i = 0; i < heat->n_bands; i++) {
		free(heat->bands[i]->points);
		free(heat->bands[i]->grid);
	}
	free(heat->bands);
	table_done_free(&heat->by_object);
}

void heat_add(struct heat *heat, const struct hit *hit, struct datum datum)
{
	const struct sample *sample = hit->sample;
	struct point point;
	struct band *band;
	uint64_t key;

	if (~sample->has & (HAS(ADDR) | HAS(TIME)))
		return;
	point = (struct point){ datum.has_offset ? datum.offset : sample->addr, sample->time,
				(double)hit->weight };
	key = (uintptr_t)datum.object | datum.has_offset;

	band = table_ensure(&heat->by_object, key, sizeof(*band));
	if (!band->samples) {
		*band = (struct band){
			.object = datum.object,
			.by_offset = datum.has_offset,
			.index = heat->n_bands,
			.places = { point.place, point.place, 3 },
			.times = { point.time, point.time },
		};
		array_grow(&heat->bands, heat->n_bands);
		heat->bands[heat->n_bands++] = band;
	}
	band_add(band, point);
}

static int compare_bands(const void *left, const void *right)
{
	const struct band *a = *(struct band *const *)left, *b = *(struct band *const *)right;

	if (a->weight != b->weight)
		return a->weight > b->weight ? -1 : 1;
	return a->index < b->index ? -1 : 1;
}

/* A row is a list of columns and their weights, in turn. */
static struct json_object *row_to_json(const double *row)
{
	struct json_object *json = json_object_new_array();

	for (int column = 0; column < COLUMNS; column++) {
		if (!row[column])
			continue;
		json_append(json, json_object_new_int(column));
		append_weight(json, row[column]);
	}
	return json;
}

static void band_to_json(const struct band *band, struct json_object *json)
{
	struct json_object *rows = json_set(json, "rows", json_object_new_array());

	json_set_string(json, "name", band->object->name->str);
	if (band->object->pid)
		json_set_uint(json, "pid", band->object->pid);
	json_set_uint(json, "estimate", weight_to_uint(band->weight));
	json_set_bool(json, "by_offset", band->by_offset);
	json_set_hex(json, "start", axis_value(&band->places, 0));
	json_set_hex(json, "row_bytes", BIT(band->places.shift));
	for (size_t row = 0; row <= axis_bin(&band->places, band->places.high); row++)
		json_append(rows, row_to_json(band->grid + row * COLUMNS));
}

/* The bands from @first on, as one row. */
static void rest_to_json(const struct heat *heat, size_t first, const struct axis *times,
			 struct json_object *json)
{
	const struct axis halves = { 0, UINT64_MAX, 63 };
	double grid[2 * COLUMNS] = { 0 };
	double weight = 0;

	for (size_t i = first; i < heat->n_bands; i++) {
		band_draw(heat->bands[i], grid, &halves, times);
		weight += heat->bands[i]->weight;
	}
	for (size_t column = 0; column < COLUMNS; column++)
		grid[column] += grid[COLUMNS + column];
	json_set_uint(json, "objects", heat->n_bands - first);
	json_set_uint(json, "estimate", weight_to_uint(weight));
	json_append(json_set(json, "rows", json_object_new_array()), row_to_json(grid));
}

struct json_object *heat_to_json(struct heat *heat)
{
	struct json_object *json = json_object_new_object();
	struct json_object *bands = json_set(json, "bands", json_object_new_array());
	size_t shown = MIN(heat->n_bands, BANDS_SHOWN);
	struct axis times;

	if (!shown)
		return json;

	times = heat->bands[0]->times;
	for (size_t i = 0; i < heat->n_bands; i++) {
		times = axis_cover(times, heat->bands[i]->times.low, COLUMNS);
		times = axis_cover(times, heat->bands[i]->times.high, COLUMNS);
	}
	json_set_uint(json, "columns", axis_bin(&times, times.high) + 1);
	json_set_uint(json, "column_ns", BIT(times.shift));

	qsort(heat->bands, heat->n_bands, sizeof(*heat->bands), compare_bands);
	while (heat->bands[shown - 1]->weight < heat->bands[0]->weight / BAND_FAINTEST)
		shown--;
	for (size_t i = 0; i < shown; i++) {
		band_redraw(heat->bands[i], heat->bands[i]->places, times);
		band_to_json(heat->bands[i], json_append(bands, json_object_new_object()));
	}
	if (shown < heat->n_bands)
		rest_to_json(heat, shown, &times, json_append(bands, json_object_new_object()));
	return json;
}
