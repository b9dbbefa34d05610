// SPDX-License-Identifier: MIT
/*
 * pprof profiles. Concatenated protobuf messages are one message, so every string, location and
 * sample goes out as a Profile of its own when it is first needed, and nothing is built twice.
 *
 * An address is its file's own, as objdump shows it, in a mapping that spans everything: pprof
 * takes that as already relocated, and all processes that run a file share its locations.
 */
#include <inttypes.h>
#include <zlib.h>

#include "base/json.h"
#include "export/pprof.pb-c.h"
#include "export/export.h"
#include "symbols/elf_file.h"

struct pprof_mapping {
	const struct text *dso;
	bool with_lines;
};

struct pprof {
	struct export *export;
	struct stacks *stacks;
	z_stream gzip;
	struct buf packed, valid;

	/* Each leads to an id, or to an index plus 1. */
	struct table strings, functions, locations, mapping_ids;
	struct pprof_mapping *mappings;
};

static void pprof_done(struct pprof *pprof)
{
	deflateEnd(&pprof->gzip);
	buf_done(&pprof->packed);
	buf_done(&pprof->valid);
	table_done(&pprof->strings);
	table_done(&pprof->functions);
	table_done(&pprof->locations);
	table_done(&pprof->mapping_ids);
	free(pprof->mappings);
}

#define MESSAGE(type, name, ...) \
	((Pprof__##type){ PROTOBUF_C_MESSAGE_INIT(&pprof__##name##__descriptor), __VA_ARGS__ })
#define PUT(pprof, ...) pprof_put(pprof, &MESSAGE(Profile, profile, __VA_ARGS__))
#define PUT_ONE(pprof, list, type, message) \
	PUT(pprof, .n_##list = 1, .list = (Pprof__##type *[]){ message })

static void pprof_put(struct pprof *pprof, const Pprof__Profile *part)
{
	char *to = buf_reserve(&pprof->packed, pprof__profile__get_packed_size(part));

	buf_commit(&pprof->packed, to + pprof__profile__pack(part, (uint8_t *)to));
}

static int pprof_compress(struct pprof *pprof, int how, struct error *err)
{
	const size_t room = 64 * KIB;
	struct buf *out = &pprof->export->out;
	z_stream *gzip = &pprof->gzip;

	gzip->next_in = (Bytef *)pprof->packed.data;
	gzip->avail_in = (uInt)pprof->packed.len;
	do {
		gzip->next_out = (Bytef *)buf_reserve(out, room);
		gzip->avail_out = room;
		deflate(gzip, how);
		buf_commit(out, (char *)gzip->next_out);
	} while (!gzip->avail_out);
	pprof->packed.len = 0;
	return export_drain(pprof->export, err);
}

/* Numbers keys from 1. Returns whether @key is new. */
static bool pprof_number(struct table *table, uint64_t key, uint64_t *ret)
{
	*ret = (uintptr_t)table_get(table, key);
	if (*ret)
		return false;
	*ret = table->count + 1;
	table_put(table, key, (void *)(uintptr_t)*ret);
	return true;
}

static int64_t pprof_string(struct pprof *pprof, const char *s)
{
	const struct text *text = text_pool_get(&pprof->stacks->texts, s, strlen(s));
	uint64_t id;

	if (pprof_number(&pprof->strings, (uintptr_t)text, &id)) {
		pprof->valid.len = 0;
		buf_add_utf8(&pprof->valid, s, strlen(s));
		PUT(pprof, .n_strings = 1,
		    .strings = (char *[]){ (char *)buf_string(&pprof->valid) });
	}
	return (int64_t)id - 1;
}

static uint64_t pprof_function(struct pprof *pprof, const struct function *function,
			       const struct source_line *line)
{
	int64_t name = pprof_string(pprof, stacks_name(pprof->stacks, function)->str);
	int64_t file = pprof_string(pprof, line ? line->file->str : "");
	uint64_t id;

	if (pprof_number(&pprof->functions, (uint64_t)name << 32 | (uint64_t)file, &id))
		PUT_ONE(pprof, functions, Function,
			&MESSAGE(Function, function, .id = id, .name = name, .file = file));
	return id;
}

/* Mappings go out last, when it is known what their locations have. */
static uint64_t pprof_mapping(struct pprof *pprof, const struct code *code)
{
	const struct text *dso = code->function->dso;
	uint64_t id;

	if (!dso)
		return 0;
	array_grow(&pprof->mappings, pprof->mapping_ids.count);
	if (pprof_number(&pprof->mapping_ids, (uintptr_t)dso, &id))
		pprof->mappings[id - 1] = (struct pprof_mapping){ dso };
	pprof->mappings[id - 1].with_lines |= code->line != NULL;
	return id;
}

static uint64_t pprof_location(struct pprof *pprof, const struct code *code)
{
	CLEANUP(freep) Pprof__Line *lines = NULL, **list = NULL;
	const size_t n = code->n_inlined + 1;
	uint64_t id, mapping;

	if (!pprof_number(&pprof->locations, (uintptr_t)code, &id))
		return id;

	lines = calloc(n, sizeof(*lines));
	list = calloc(n, sizeof(*list));

	for (size_t level = 0; level < n; level++) {
		const struct source_line *line = code_line(code, level);

		lines[level] = MESSAGE(
			Line, line, .number = line ? line->number : 0,
			.function = pprof_function(pprof, code_function(code, level), line));
		list[n - 1 - level] = &lines[level];
	}
	mapping = pprof_mapping(pprof, code);
	PUT_ONE(pprof, locations, Location,
		&MESSAGE(Location, location, .id = id, .mapping = mapping, .address = code->address,
			 .n_lines = n, .lines = list));
	return id;
}

/* The values are in the order of pprof_put_kinds(). */
static void pprof_put_stack(struct pprof *pprof, const struct stack *stack)
{
	const struct stack_labels *known = stack_labels(pprof->stacks, stack);
	const struct typed_access *access = known->access;
	const struct stacks *stacks = pprof->stacks;
	struct cgroup_parts cgroup;
	char level[64];
	const char *const texts[][2] = {
		{ "event", known->event ? known->event->str : NULL },
		{ "thread", known->comm ? known->comm->str : NULL },
		{ "cgroup", known->cgroup ? known->cgroup->str : NULL },
		{ "unit", cgroup.unit },
		{ "container", cgroup.container },
		{ "level", level },
		{ "object", known->object ? known->object->name->str : NULL },
		{ "site", known->object && known->object->kind == OBJECT_ALLOCATION
				  ? known->object->name->str
				  : NULL },
		{ "data_type", access ? access->type->name->str : NULL },
		{ "member", access && access->member ? access->member->str : NULL },
	};
	Pprof__Label labels[ARRAY_SIZE(texts)], *list[ARRAY_SIZE(texts)];
	size_t n_labels = 0, n_values = 0, depth;
	const struct code *const *frames = stack_frames(pprof->stacks, stack, &depth);
	CLEANUP(freep) uint64_t *ids = calloc(depth, sizeof(*ids));
	CLEANUP(freep) uint64_t *values = calloc(2 + stacks->n_events, sizeof(*values));

	cgroup_parts_find(known->cgroup ? known->cgroup->str : "/", &cgroup);
	/* As the reports name it, so that "L1 miss" and "remote RAM" are levels of their own. */
	snprintf(level, sizeof(level), "%s%s%s", known->remote ? "remote " : "", known->level ?: "",
		 known->missed ? " miss" : "");
	for (size_t i = 0; i < depth; i++)
		ids[i] = pprof_location(pprof, frames[i]);

	values[n_values++] = weight_to_uint(stack->weights[WEIGHT_SAMPLES]);
	if (stacks->totals[WEIGHT_LATENCY])
		values[n_values++] = weight_to_uint(stack->weights[WEIGHT_LATENCY]);
	for (size_t i = 0; i < stacks->n_events; i++, n_values++)
		if (stacks->events[i] == known->event)
			values[n_values] = weight_to_uint(stack->weights[WEIGHT_PERIOD]);

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		if (!texts[i][1] || !*texts[i][1])
			continue;
		labels[i] = MESSAGE(Label, label, .key = pprof_string(pprof, texts[i][0]));
		labels[i].text = pprof_string(pprof, texts[i][1]);
		list[n_labels++] = &labels[i];
	}

	PUT_ONE(pprof, samples, Sample,
		&MESSAGE(Sample, sample, .n_locations = depth, .locations = ids,
			 .n_values = n_values, .values = (int64_t *)values, .n_labels = n_labels,
			 .labels = list));
}

static Pprof__Kind pprof_put_kind(struct pprof *pprof, const char *name, const char *unit)
{
	Pprof__Kind kind = MESSAGE(Kind, kind, .name = pprof_string(pprof, name));

	kind.unit = pprof_string(pprof, unit);
	PUT_ONE(pprof, kinds, Kind, &kind);
	return kind;
}

static const struct text *busiest_event(const struct stacks *stacks)
{
	const struct known_event *busiest = stacks->identities.events;

	for (const struct known_event *each = busiest; each; each = each->next)
		busiest = each->samples > busiest->samples ? each : busiest;
	return busiest ? busiest->name : NULL;
}

/*
 * Events have different units, so each has a value of its own: the sum of its periods. That of the
 * event with most samples is the default.
 */
static void pprof_put_kinds(struct pprof *pprof)
{
	const struct stacks *stacks = pprof->stacks;
	const struct text *busiest = busiest_event(stacks);
	Pprof__Kind samples = pprof_put_kind(pprof, "samples", "count"), chosen = samples;
	const bool single = stacks->n_events == 1;
	const uint64_t period = single ? weight_to_uint(stacks->totals[WEIGHT_PERIOD] /
							stacks->totals[WEIGHT_SAMPLES])
				       : 1;

	if (stacks->totals[WEIGHT_LATENCY])
		pprof_put_kind(pprof, "latency", "cycles");
	for (size_t i = 0; i < stacks->n_events; i++) {
		const struct text *event = stacks->events[i];
		const char *name = event ? event->str : "events";
		bool clock = startswith(name, "cpu-clock") || startswith(name, "task-clock");
		Pprof__Kind kind = pprof_put_kind(pprof, name, clock ? "nanoseconds" : "count");

		if (event == busiest || (!event && streq(busiest->str, "[unknown]")))
			chosen = kind;
	}
	PUT(pprof, .period_kind = single ? &chosen : &samples, .has_period = true,
	    .period = (int64_t)period, .has_default_kind = true, .default_kind = chosen.name);
}

static void pprof_put_mapping(struct pprof *pprof, size_t index)
{
	const struct pprof_mapping *mapping = &pprof->mappings[index];
	const struct file_id *id = build_ids_find(&pprof->export->build_ids, mapping->dso->str);
	int64_t path = pprof_string(pprof, mapping->dso->str);
	int64_t build_id = pprof_string(pprof, id ? build_id_format(id).s : "");

	PUT_ONE(pprof, mappings, Mapping,
		&MESSAGE(Mapping, mapping, .id = index + 1, .limit = UINT64_MAX, .path = path,
			 .build_id = build_id, .with_functions = true,
			 .with_files = mapping->with_lines, .with_lines = mapping->with_lines,
			 .with_inlining = mapping->with_lines));
}

/* pprof takes the first mapping for the program. */
static void pprof_put_mappings(struct pprof *pprof)
{
	for (int libraries = 0; libraries < 2; libraries++) {
		for (size_t i = 0; i < pprof->mapping_ids.count; i++) {
			const char *path = pprof->mappings[i].dso->str;

			if ((*path != '/' || strstr(basename(path), ".so")) == libraries)
				pprof_put_mapping(pprof, i);
		}
	}
}

static void pprof_put_facts(struct pprof *pprof)
{
	const struct export *export = pprof->export;
	const struct balance balance =
		export->end ? balance_from_json(export->end) : export->losses;
	char comment[256], filtered[48] = "";

	PUT(pprof, .has_time_ns = export->last_time && export->clock.known,
	    .time_ns = (int64_t)wall_clock_at(&export->clock, export->first_time),
	    .has_duration_ns = export->last_time != 0,
	    .duration_ns = (int64_t)(export->last_time - export->first_time));
	/* Only the end tells how many were filtered, and the profiles of a series get none. */
	if (export->end)
		snprintf(filtered, sizeof(filtered), "%" PRIu64 " filtered, ", balance.filtered);
	snprintf(comment, sizeof(comment),
		 "dsd: source %s; %" PRIu64 " samples, %s%s%" PRIu64 " lost",
		 json_get_string(export->header, "source") ?: "unknown", export->samples, filtered,
		 balance.inexact ? "at least " : "", balance_lost(&balance));
	PUT(pprof, .n_comments = 1, .comments = (int64_t[]){ pprof_string(pprof, comment) });
}

static int pprof_write(struct export *export, struct error *err)
{
	const int gzip_window = 16 + MAX_WBITS;
	CLEANUP(pprof_done) struct pprof state = { export, &export->stacks };
	struct pprof *pprof = &state;
	int r;

	if (deflateInit2(&pprof->gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, gzip_window, 8,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return error_oom(err);
	pprof_string(pprof, "");
	pprof_put_kinds(pprof);
	stacks_for_each(stack, pprof->stacks) {
		pprof_put_stack(pprof, stack);
		if (pprof->packed.len >= 64 * KIB &&
		    (r = pprof_compress(pprof, Z_NO_FLUSH, err)) < 0)
			return r;
	}
	pprof_put_mappings(pprof);
	pprof_put_facts(pprof);
	return pprof_compress(pprof, Z_FINISH, err);
}

const struct export_format export_pprof = {
	.name = "pprof",
	.binary = true,
	.by_data = true,
	.write = pprof_write,
};
