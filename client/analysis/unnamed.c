// SPDX-License-Identifier: MIT
#include "analysis/unnamed.h"

#include "analysis/analysis.h"

#define REASONS_TOLD 3

struct cause {
	const struct text *file; /* or NULL */
	const char
		*why; /* follows a number; NULL if only a problem of the file would be a reason */
	const struct symbols_problem *problem;
	uint64_t samples;
	double weight;
	bool all_missing; /* of the kernel's names, or of those of generated code */
};

/* The causes that read alike. */
struct cause_group {
	const struct cause *largest;
	uint64_t samples, n_files;
};

void unnamed_done(struct unnamed *unnamed)
{
	table_done_free(&unnamed->code.causes);
	table_done_free(&unnamed->data.causes);
}

static void unnamed_add(struct table *causes, struct cause part)
{
	const uintptr_t key = part.file ? (uintptr_t)part.file : (uintptr_t)part.why;
	struct cause *cause = table_ensure(causes, key, sizeof(*cause));

	cause->file = part.file;
	cause->why = part.why;
	cause->samples += part.samples;
	cause->weight += part.weight;
}

static bool is_kernel(const struct text *dso)
{
	return dso && streq(dso->str, "[kernel]");
}

static bool is_jit(const struct text *dso)
{
	return dso && startswith(dso->str, "[anon");
}

static const char *why_code(const struct text *dso)
{
	if (!dso)
		return "outside every known mapping";
	if (is_jit(dso))
		return "in generated code that no /tmp/perf-PID.map names";
	return dso->str[0] == '/' ? "where the file has no symbol" : "in code that has no symbols";
}

void unnamed_add_code(struct unnamed *unnamed, const struct function *function, uint64_t samples,
		      double weight)
{
	unnamed->code.samples += samples;
	unnamed->code.weight += weight;
	unnamed->names_kernel |= function->name && is_kernel(function->dso);
	unnamed->names_jit |= function->name && is_jit(function->dso);
	if (!function->name)
		unnamed_add(&unnamed->code.causes,
			    (struct cause){ function->dso, why_code(function->dso), NULL, samples,
					    weight });
}

void unnamed_add_data(struct unnamed *unnamed, const struct object *object, uint64_t samples,
		      double weight)
{
	struct cause cause = { .why = object->why, .samples = samples, .weight = weight };

	unnamed->data.samples += samples;
	unnamed->data.weight += weight;
	if (!cause.why && object->kind == OBJECT_UNKNOWN)
		cause.why = "outside every known mapping";
	else if (!cause.why && (object->kind == OBJECT_BSS || object->kind == OBJECT_FILE))
		cause.file = object->dso;
	if (cause.why || cause.file)
		unnamed_add(&unnamed->data.causes, cause);
}

static int cause_compare(const void *left, const void *right)
{
	const struct cause *a = left, *b = right;

	if (a->weight != b->weight)
		return a->weight < b->weight ? 1 : -1;
	return strcmp(a->file ? a->file->str : a->why, b->file ? b->file->str : b->why);
}

/* Fills @causes with those that have a reason, largest first, and returns their number. */
static size_t causes_explain(const struct unnamed *unnamed, const struct unnamed_count *count,
			     struct symbols *symbols, struct cause *causes)
{
	size_t n = 0, n_problems;
	const struct symbols_problem *problems = symbols_problems(symbols, &n_problems);

	table_for_each(slot, &count->causes) {
		struct cause cause = *(struct cause *)slot->value;

		/* An unchecked file does give its names. */
		for (size_t i = 0; cause.file && !cause.problem && i < n_problems; i++)
			if (streq(problems[i].path->str, cause.file->str) &&
			    !streq(problems[i].kind, "unchecked"))
				cause.problem = &problems[i];
		if (count == &unnamed->code && unnamed->lacks_ips && !unnamed->noun)
			cause.why = "without the field ip";
		/* The daemon names kernel code in samples, but not at the ends of branches. */
		if (is_kernel(cause.file) && !unnamed->names_kernel)
			cause.why =
				streq(unnamed->noun ?: "", "branches")
					? "in code whose branches are named only for root"
					: "in code that is named only for root and the group dsd";
		cause.all_missing = (is_kernel(cause.file) && !unnamed->names_kernel) ||
				    (is_jit(cause.file) && !unnamed->names_jit);
		if (unnamed->several_events)
			cause.weight = (double)cause.samples;
		if (cause.problem || cause.why)
			causes[n++] = cause;
	}
	qsort(causes, n, sizeof(*causes), cause_compare);
	return n;
}

static const char *cause_reason(const struct cause *cause)
{
	static const char *const by_kind[][2] = {
		{ "stripped", "in stripped files" },
		{ "missing", "in files whose symbols are missing" },
		{ "changed", "in files that have changed" },
		{ "denied", "in files that you may not read" },
	};

	if (!cause->problem)
		return cause->why;
	for (size_t i = 0; i < ARRAY_SIZE(by_kind); i++)
		if (streq(cause->problem->kind, by_kind[i][0]))
			return by_kind[i][1];
	return "in files that cannot be read";
}

/* Fills @reasons, in the order of their largest causes, and returns their number. */
static size_t reasons_gather(const struct cause *causes, size_t n, struct cause_group *reasons)
{
	size_t n_reasons = 0;

	for (const struct cause *cause = causes; cause < causes + n; cause++) {
		struct cause_group *reason = reasons;

		while (reason < reasons + n_reasons &&
		       !streq(cause_reason(reason->largest), cause_reason(cause)))
			reason++;
		if (reason == reasons + n_reasons)
			reasons[n_reasons++] = (struct cause_group){ cause };
		reason->samples += cause->samples;
		reason->n_files += !!cause->file;
	}
	return n_reasons;
}

/* Appends "12 in stripped files (libz.so.1 and 2 more)". */
static void add_reason(struct buf *out, const struct cause_group *reason)
{
	const struct cause *cause = reason->largest;

	buf_printf(out, "%" PRIu64 " %s", reason->samples, cause_reason(cause));
	if (reason->n_files > 1)
		buf_printf(out, " (%s and %" PRIu64 " more)", short_path(cause->file->str),
			   reason->n_files - 1);
	else if (cause->file)
		buf_printf(out, " (%s)", short_path(cause->file->str));
}

static void causes_to_json(const struct cause *causes, size_t n, struct json_object *limit)
{
	struct json_object *list = json_set(limit, "causes", json_object_new_array());

	for (const struct cause *cause = causes; cause < causes + n; cause++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		json_set_uint(entry, "samples", cause->samples);
		json_set_string(entry, "path", cause->file ? cause->file->str : NULL);
		json_set_string(entry, "kind",
				cause->problem	     ? cause->problem->kind
				: cause->all_missing ? "missing"
						     : NULL);
		json_set_string(entry, "why", cause->problem ? cause->problem->why : cause->why);
	}
}

/* Returns the problem of the file that leaves most without a name, or NULL. */
static const struct symbols_problem *count_to_limit(struct unnamed *unnamed,
						    const struct unnamed_count *count,
						    struct symbols *symbols,
						    struct json_object *list)
{
	CLEANUP(freep) struct cause *causes = calloc(count->causes.count + 1, sizeof(*causes));
	CLEANUP(freep)
	struct cause_group *reasons = calloc(count->causes.count + 1, sizeof(*reasons));
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *what = count == &unnamed->code ? "code" : "data";
	const size_t n = causes_explain(unnamed, count, symbols, causes);
	const double whole = unnamed->several_events ? (double)count->samples : count->weight;
	struct cause all = { 0 };
	struct json_object *limit;
	size_t n_reasons;

	if (!n)
		return NULL;
	for (size_t i = 0; i < n; i++) {
		all.samples += causes[i].samples;
		all.weight += causes[i].weight;
		all.problem = all.problem ?: causes[i].problem;
	}
	n_reasons = reasons_gather(causes, n, reasons);
	for (size_t i = 0; i < MIN(n_reasons, REASONS_TOLD); i++) {
		buf_puts(&text, i ? ", " : "");
		add_reason(&text, &reasons[i]);
	}

	limit = limit_add(list, "unnamed",
			  "The %s of %" PRIu64 " of %" PRIu64 " %s (%.3g%%) has no name: %s%s.",
			  what, all.samples, count->samples, unnamed->noun ?: "samples",
			  100 * all.weight / whole, buf_string(&text),
			  n_reasons > REASONS_TOLD ? ", and others" : "");
	json_set_string(limit, "what", what);
	json_set_uint(limit, "samples", all.samples);
	json_set_share(limit, "share", all.weight, whole);
	causes_to_json(causes, n, limit);
	return all.problem;
}

/* Most of a distribution's files are stripped, so any other problem is the one to name. */
static const struct symbols_problem *first_problem(const struct symbols_problem *problems, size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (!streq(problems[i].kind, "stripped"))
			return &problems[i];
	return problems;
}

void unnamed_to_limits(struct unnamed *unnamed, struct symbols *symbols, struct json_object *list)
{
	const struct symbols_problem *code = count_to_limit(unnamed, &unnamed->code, symbols, list);
	const struct symbols_problem *data = count_to_limit(unnamed, &unnamed->data, symbols, list);
	size_t n;
	const struct symbols_problem *problems = symbols_problems(symbols, &n), *worst;
	char more[64] = "";

	if (!n)
		return;
	worst = code ?: data ?: first_problem(problems, n);
	if (n > 1)
		snprintf(more, sizeof(more), " %zu more file%s in doubt or without names.", n - 1,
			 n > 2 ? "s are" : " is");
	limit_add(list, "symbols", "Symbols of %s: %s.%s", worst->path->str, worst->why, more);
}
