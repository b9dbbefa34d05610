/* SPDX-License-Identifier: MIT */
#include "spec/spec.h"

#include <ctype.h>
#include <limits.h>
#include <strings.h>

#include "base/cpuset.h"
#include "base/text.h"
#include "base/units.h"
#include "record/record.h"

#define DELAY_MIN (100 * NS_PER_US)
#define DELAY_MAX (3600 * NS_PER_S)
/* All but the segment registers and XMM: what a PEBS record holds. */
#define REGS_GENERAL UINT64_C(0xff03ff)

/* clang-format off */
const struct spec_option spec_options[SPEC_KEY_COUNT] = {
	[SPEC_EVENT] = { "event", { NULL }, 'e', "EVENT",
			 "What to sample, in perf's syntax (default: the best memory event)" },
	[SPEC_PERIOD] = { "period", { "count" }, 'c', "N", "Sample every N-th event" },
	[SPEC_FREQUENCY] = { "frequency", { "freq" }, 'F', "HZ",
			     "Let the kernel aim at HZ samples a second, or 'max'" },
	[SPEC_ALL_CPUS] = { "all-cpus", { "all" }, 'a', NULL, "Sample the whole system" },
	[SPEC_CPUS] = { "cpus", { "cpu" }, 'C', "LIST", "Sample on these CPUs, as in 0,2-5" },
	[SPEC_PID] = { "pid", { "pids" }, 'p', "PID,...", "Sample these running processes" },
	[SPEC_CGROUP] = { "cgroup", { NULL }, 'G', "PATH", "Sample a cgroup and those below it" },
	[SPEC_STACK] = { "stack", { "callchain" }, 'g', NULL,
			 "Capture call stacks: by DWARF for a command or -p, else by fp" },
	[SPEC_CALL_GRAPH] = { "call-graph", { NULL }, 0, "HOW",
			      "Capture them by fp, or by dwarf[,SIZE] from a copy of the stack" },
	[SPEC_LBR] = { "lbr", { "branch-any" }, 'b', NULL, "Capture the last branches" },
	[SPEC_REGS] = { "regs", { "intr-regs" }, 0, "LIST",
			"Capture registers, as in ax,sp,r8, or 'all'" },
	[SPEC_PHYS] = { "phys", { "phys-data" }, 0, NULL,
			"Capture physical addresses and page sizes" },
	[SPEC_PINNED] = { "pinned", { NULL }, 0, NULL,
			  "Keep the counters or stop with an error; never multiplex" },
	[SPEC_BUFFER] = { "buffer", { NULL }, 0, "SIZE", "Size of the ring of each CPU, as in 4M" },
	[SPEC_MAX_DELAY] = { "max-delay", { NULL }, 0, "TIME",
			     "Longest that a sample waits in a buffer, as in 10ms" },
	[SPEC_MAX_RATE] = { "max-rate", { NULL }, 0, "N",
			    "Steer the period to stay under N samples a second; 0 is no limit" },
	[SPEC_SOURCE] = { "source", { NULL }, 0, "NAME", "auto, kmod or perf" },
};
/* clang-format on */

const char *const spec_source_names[SOURCE_REPLAY + 1] = {
	[SOURCE_AUTO] = "auto",
	[SOURCE_KMOD] = "kmod",
	[SOURCE_PERF] = "perf",
	[SOURCE_REPLAY] = "replay",
};

enum value_type {
	VALUE_OTHER,
	VALUE_SWITCH,
	VALUE_NUMBER,
	VALUE_TEXT,
};

/* Where the options with a single value are kept. */
static const struct {
	enum value_type type;
	size_t offset;
} slots[SPEC_KEY_COUNT] = {
	[SPEC_PERIOD] = { VALUE_NUMBER, offsetof(struct spec, period) },
	[SPEC_FREQUENCY] = { VALUE_NUMBER, offsetof(struct spec, frequency) },
	[SPEC_ALL_CPUS] = { VALUE_SWITCH, offsetof(struct spec, all_cpus) },
	[SPEC_CPUS] = { VALUE_TEXT, offsetof(struct spec, cpus) },
	[SPEC_CGROUP] = { VALUE_TEXT, offsetof(struct spec, cgroup) },
	[SPEC_STACK] = { VALUE_SWITCH, offsetof(struct spec, stack) },
	[SPEC_CALL_GRAPH] = { VALUE_NUMBER, offsetof(struct spec, stack_dump) },
	[SPEC_LBR] = { VALUE_SWITCH, offsetof(struct spec, lbr) },
	[SPEC_REGS] = { VALUE_TEXT, offsetof(struct spec, regs) },
	[SPEC_PHYS] = { VALUE_SWITCH, offsetof(struct spec, phys) },
	[SPEC_PINNED] = { VALUE_SWITCH, offsetof(struct spec, pinned) },
	[SPEC_BUFFER] = { VALUE_NUMBER, offsetof(struct spec, buffer) },
	[SPEC_MAX_DELAY] = { VALUE_NUMBER, offsetof(struct spec, max_delay) },
	[SPEC_MAX_RATE] = { VALUE_NUMBER, offsetof(struct spec, max_rate) },
};

#define SLOT(ctype, spec, key) (*(ctype *)(void *)((char *)(spec) + slots[key].offset))
#define invalid(err, ...) error_set(err, -EINVAL, REASON_INVALID, __VA_ARGS__)

static void spec_clear_events(struct spec *spec)
{
	while (spec->n_events)
		free(spec->events[--spec->n_events]);
	free(STEAL(spec->events));
}

void spec_done(struct spec *spec)
{
	spec_clear_events(spec);
	free(spec->cpus);
	free(spec->pids);
	free(spec->cgroup);
	free(spec->regs);
	*spec = (struct spec){ 0 };
}

static void spec_add_event(struct spec *spec, const char *event)
{
	array_grow(&spec->events, spec->n_events);
	spec->events[spec->n_events++] = strdup(event);
}

static void spec_add_pid(struct spec *spec, pid_t pid)
{
	array_grow(&spec->pids, spec->n_pids);
	spec->pids[spec->n_pids++] = pid;
}

static void spec_take(struct spec *spec, const struct spec *from, enum spec_key key)
{
	if (slots[key].type == VALUE_SWITCH) {
		SLOT(bool, spec, key) = SLOT(bool, from, key);
	} else if (slots[key].type == VALUE_NUMBER) {
		SLOT(uint64_t, spec, key) = SLOT(uint64_t, from, key);
	} else if (slots[key].type == VALUE_TEXT) {
		string_replace(&SLOT(char *, spec, key), SLOT(char *, from, key));
	} else if (key == SPEC_EVENT) {
		spec_clear_events(spec);
		for (size_t i = 0; i < from->n_events; i++)
			spec_add_event(spec, from->events[i]);
	} else if (key == SPEC_PID) {
		free(STEAL(spec->pids));
		spec->n_pids = 0;
		for (size_t i = 0; i < from->n_pids; i++)
			spec_add_pid(spec, from->pids[i]);
	} else {
		spec->source = from->source;
	}
}

void spec_copy(struct spec *ret, const struct spec *spec)
{
	*ret = (struct spec){ .given = spec->given };
	for (enum spec_key key = 0; key < SPEC_KEY_COUNT; key++)
		spec_take(ret, spec, key);
}

static bool key_matches(const char *typed, const char *name)
{
	while (*name && (*typed == '_' ? '-' : tolower((unsigned char)*typed)) == *name)
		typed++, name++;
	return !*typed && !*name;
}

int spec_key_find(const char *name)
{
	for (int key = 0; key < SPEC_KEY_COUNT; key++) {
		if (key_matches(name, spec_options[key].name))
			return key;
		for (const char *const *alias = spec_options[key].aliases; *alias; alias++)
			if (key_matches(name, *alias))
				return key;
	}
	return -ENOENT;
}

/* Takes ax as well as rax. */
static bool reg_matches(const char *typed, const char *name)
{
	if (!strcasecmp(typed, name))
		return true;
	if (strlen(name) > 3 || !isdigit((unsigned char)name[1]))
		return (tolower((unsigned char)*typed) == 'r' && !strcasecmp(typed + 1, name)) ||
		       (*name == 'r' && !strcasecmp(typed, name + 1));
	return false;
}

static uint64_t reg_mask(const char *name)
{
	if (!strcasecmp(name, "all"))
		return REGS_GENERAL;
	for (unsigned int i = 0; i < 64; i++)
		if (reg_names[i] && reg_matches(name, reg_names[i]))
			return i < REG_XMM0 ? BIT(i) : UINT64_C(3) << (i & ~1U);
	return 0;
}

int spec_parse_regs(const char *list, uint64_t *ret, struct error *err)
{
	CLEANUP(freep) char *copy = strdup(list);
	uint64_t mask = 0;
	char *rest;

	for (char *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
		/* A 64-bit kernel has no values for ds, es, fs and gs. */
		uint64_t bits = reg_mask(name) & ~UINT64_C(0xf000);

		if (!bits)
			return invalid(err,
				       "regs: cannot capture '%.32s'; choose from ax, bx, cx, dx, "
				       "si, di, bp, sp, ip, flags, cs, ss, r8 to r15, xmm0 to "
				       "xmm15, or all",
				       name);
		mask |= bits;
	}
	if (!mask)
		return invalid(err, "regs: the list is empty; write it like ax,sp,r8, or all");
	*ret = mask;
	return 0;
}

static int spec_set_event(struct spec *spec, const char *value, struct error *err)
{
	if (!value[strspn(value, " \t")])
		return invalid(err, "event: the name is empty; `dsctl events` lists the choices");
	if (spec->n_events >= SPEC_EVENTS_MAX)
		return invalid(err, "event: a session takes at most %d events", SPEC_EVENTS_MAX);
	spec_add_event(spec, value);
	return 0;
}

static int spec_set_pid(struct spec *spec, const char *word, struct error *err)
{
	uint64_t pid;

	if (parse_uint(word, "pid", &pid, NULL) < 0 || !pid || pid > INT_MAX)
		return invalid(err, "pid: '%.32s' is not a process id; write it like 812,977",
			       word);
	for (size_t i = 0; i < spec->n_pids; i++)
		if (spec->pids[i] == (pid_t)pid)
			return 0;
	if (spec->n_pids >= SPEC_PIDS_MAX)
		return invalid(err, "pid: a session takes at most %d processes; try a cgroup",
			       SPEC_PIDS_MAX);
	spec_add_pid(spec, (pid_t)pid);
	return 0;
}

static int spec_set_pids(struct spec *spec, const char *value, struct error *err)
{
	CLEANUP(freep) char *copy = strdup(value);
	char *rest, *word = strtok_r(copy, ", \t\n", &rest);
	int r;
	do
		r = spec_set_pid(spec, word ?: "", err);
	while (!r && (word = strtok_r(NULL, ", \t\n", &rest)));
	return r;
}

static int parse_number(enum spec_key key, const char *value, uint64_t *ret, struct error *err)
{
	const char *name = spec_options[key].name;
	uint64_t number;
	int r;

	if (key == SPEC_FREQUENCY && !strcasecmp(value, "max")) {
		*ret = SPEC_FREQUENCY_MAX;
		return 0;
	}
	if (key == SPEC_BUFFER)
		r = parse_size(value, name, &number, err);
	else if (key == SPEC_MAX_DELAY)
		r = parse_duration(value, name, &number, err);
	else
		r = parse_uint(value, name, &number, err);
	if (r < 0)
		return r;

	if (key == SPEC_MAX_DELAY && (number < DELAY_MIN || number > DELAY_MAX))
		return invalid(err, "%s: '%s' is out of range; choose from %s to %s", name, value,
			       format_duration(DELAY_MIN).s, format_duration(DELAY_MAX).s);
	if (!number && key != SPEC_MAX_RATE)
		return invalid(err, "%s: must be more than 0; leave it out for the default", name);
	if (number > INT64_MAX)
		return invalid(err, "%s: '%s' is too large", name, value);
	*ret = number;
	return 0;
}

static int parse_switch(enum spec_key key, const char *value, bool *ret, struct error *err)
{
	if (key == SPEC_STACK && value && (startswith(value, "dwarf") || streq(value, "lbr")))
		return error_set(
			err, -EOPNOTSUPP, REASON_UNSUPPORTED,
			"stack: it is yes or no; call-graph chooses between frame pointers "
			"and dwarf");
	if (!value || (key == SPEC_STACK && streq(value, "fp")))
		value = "yes";
	return parse_bool(value, spec_options[key].name, ret, err);
}

/* It also switches stacks on or off, and takes yes and no as `stack` does. */
static int spec_set_call_graph(struct spec *spec, const char *value, struct error *err)
{
	const char *size = startswith(value, "dwarf,");
	uint64_t bytes = streq(value, "dwarf") ? SPEC_STACK_DUMP_DEFAULT : 0;
	bool on = true;

	if (size && parse_size(size, "call-graph", &bytes, err) < 0)
		return -EINVAL;
	if (size && (!bytes || bytes > 64 * KIB))
		return invalid(err,
			       "call-graph: the size '%.32s' is out of range; choose up to 64K",
			       size);
	if (!bytes && !streq(value, "fp") && parse_bool(value, "call-graph", &on, NULL) < 0)
		return invalid(err, "call-graph: there is no '%.32s'; choose fp or dwarf[,SIZE]",
			       value);
	spec->stack_dump = MIN((bytes + 7) / 8 * 8, SPEC_STACK_DUMP_MAX);
	spec->stack = on;
	spec->given |= BIT(SPEC_STACK);
	return 0;
}

static int spec_set_text(struct spec *spec, enum spec_key key, const char *value, struct error *err)
{
	CLEANUP(buf_done) struct buf list = { 0 };
	struct cpuset cpus;
	uint64_t mask;
	int r = 0;

	if (key == SPEC_REGS && (!strcasecmp(value, "no") || !strcasecmp(value, "none"))) {
		value = NULL;
	} else if (key == SPEC_REGS) {
		r = spec_parse_regs(value, &mask, err);
	} else if (key == SPEC_CPUS) {
		r = cpuset_parse(value, &cpus, err);
		if (r < 0)
			return r;
		/* One spelling for each set, so that equal requests compare equal. */
		cpuset_format(&cpus, &list);
		value = buf_string(&list);
	}
	if (r < 0)
		return r;
	if (value && !*value)
		return invalid(err, "%s: the value is empty; give one, or leave the option out",
			       spec_options[key].name);
	string_replace(&SLOT(char *, spec, key), value);
	return 0;
}

static int spec_set_source(struct spec *spec, const char *value, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(spec_source_names); i++) {
		if (!strcasecmp(value, spec_source_names[i])) {
			spec->source = (enum spec_source)i;
			return 0;
		}
	}
	return invalid(err, "source: there is no '%.32s'; choose auto, kmod or perf", value);
}

int spec_set(struct spec *spec, enum spec_key key, const char *value, struct error *err)
{
	size_t max = key == SPEC_PID || key == SPEC_CPUS ? 16 * SPEC_TEXT_MAX : SPEC_TEXT_MAX;
	int r;

	if (value && strlen(value) > max)
		return invalid(err, "%s: the value is longer than %zu bytes",
			       spec_options[key].name, max);
	/* It would turn into another value on its way to the daemon, or to the state file. */
	if (value && !utf8_is_valid(value, strlen(value)))
		return invalid(err, "%s: the value is not UTF-8; check the encoding",
			       spec_options[key].name);

	if (slots[key].type == VALUE_SWITCH)
		r = parse_switch(key, value, &SLOT(bool, spec, key), err);
	else if (!value)
		r = invalid(err, "%s: needs a value", spec_options[key].name);
	else if (key == SPEC_CALL_GRAPH)
		r = spec_set_call_graph(spec, value, err);
	else if (slots[key].type == VALUE_NUMBER)
		r = parse_number(key, value, &SLOT(uint64_t, spec, key), err);
	else if (slots[key].type == VALUE_TEXT)
		r = spec_set_text(spec, key, value, err);
	else if (key == SPEC_EVENT)
		r = spec_set_event(spec, value, err);
	else if (key == SPEC_PID)
		r = spec_set_pids(spec, value, err);
	else
		r = spec_set_source(spec, value, err);
	if (r < 0)
		return r;

	spec->given |= BIT(key);
	return 0;
}

/* Appends a JSON value as it would be typed. */
static int value_add(struct buf *out, enum spec_key key, struct json_object *value,
		     struct error *err)
{
	const struct spec_option *option = &spec_options[key];
	enum json_type type = json_object_get_type(value);
	const char *text = type == json_type_string ? json_object_get_string(value) : NULL;

	if (text && strlen(text) != (size_t)json_object_get_string_len(value))
		return invalid(err, "%s: the value holds a NUL character", option->name);

	if (type == json_type_double && key == SPEC_MAX_DELAY)
		buf_printf(out, "%.9f", json_object_get_double(value));
	else if (type == json_type_double && !option->argument)
		return invalid(err, "%s: give true or false", option->name);
	else if (type == json_type_double)
		buf_printf(out, "%.17g", json_object_get_double(value));
	else if (text)
		buf_puts(out, text);
	else if (type == json_type_int ||
		 (type == json_type_boolean && (!option->argument || key == SPEC_CALL_GRAPH)))
		buf_add_json_value(out, value);
	else
		return invalid(err, "%s: a JSON %s does not fit; give %s", option->name,
			       json_type_to_name(type),
			       option->argument ? "a string or a number" : "true or false");
	return 0;
}

int spec_set_json(struct spec *spec, enum spec_key key, struct json_object *value,
		  struct error *err)
{
	bool list = json_object_is_type(value, json_type_array) &&
		    (key == SPEC_EVENT || key == SPEC_PID || key == SPEC_CPUS || key == SPEC_REGS);
	CLEANUP(buf_done) struct buf text = { 0 };
	size_t n = list ? json_length(value) : 1;
	int r = 0;

	/* As without -e, an empty list of events asks for the default. */
	if (!n && key != SPEC_EVENT)
		return invalid(err, "%s: the list is empty", spec_options[key].name);

	for (size_t i = 0; i < n && !r; i++) {
		r = value_add(&text, key, list ? json_object_array_get_idx(value, i) : value, err);
		if (!r && key != SPEC_EVENT && i + 1 < n) {
			buf_puts(&text, ",");
		} else if (!r) {
			r = text.failed ? error_oom(err)
					: spec_set(spec, key, buf_string(&text), err);
			text.len = 0;
		}
	}
	return r;
}

static struct json_object *spec_value_json(const struct spec *spec, enum spec_key key)
{
	struct json_object *list;
	char dwarf[32];

	if (key == SPEC_CALL_GRAPH) {
		snprintf(dwarf, sizeof(dwarf), "dwarf,%u", (unsigned int)spec->stack_dump);
		return json_string(!spec->stack ? "no" : spec->stack_dump ? dwarf : "fp");
	}
	if (key == SPEC_SOURCE)
		return json_string(spec_source_names[spec->source]);
	if (key == SPEC_MAX_DELAY)
		return json_string(format_duration(spec->max_delay).s);
	if (key == SPEC_FREQUENCY && spec->frequency == SPEC_FREQUENCY_MAX)
		return json_string("max");
	if (slots[key].type == VALUE_SWITCH)
		return json_object_new_boolean(SLOT(bool, spec, key));
	if (slots[key].type == VALUE_NUMBER)
		return json_object_new_uint64(SLOT(uint64_t, spec, key));
	if (slots[key].type == VALUE_TEXT)
		return json_string(SLOT(char *, spec, key) ?: key == SPEC_REGS ? "none" : "");

	list = json_object_new_array();
	for (size_t i = 0; key == SPEC_EVENT && i < spec->n_events; i++)
		json_append(list, json_string(spec->events[i]));
	for (size_t i = 0; key == SPEC_PID && i < spec->n_pids; i++)
		json_append(list, json_object_new_int(spec->pids[i]));
	return list;
}

void spec_to_json(const struct spec *spec, struct json_object *object)
{
	for (enum spec_key key = 0; key < SPEC_KEY_COUNT; key++) {
		char name[16];

		if (!(spec->given & BIT(key)))
			continue;
		snprintf(name, sizeof(name), "%s", spec_options[key].name);
		for (char *dash = name; (dash = strchr(dash, '-'));)
			*dash = '_';
		json_set(object, name, spec_value_json(spec, key));
	}
}

int spec_check(const struct spec *spec, struct error *err)
{
	if (spec->period && spec->frequency)
		return invalid(err, "a period (-c) and a frequency (-F) contradict each other; "
				    "give one of them");
	if (spec->max_rate && spec->frequency)
		return invalid(err, "--max-rate steers the period, and with a frequency (-F) the "
				    "kernel does; give one of them");
	if (spec->n_pids && (spec->all_cpus || spec->cgroup))
		return invalid(err, "processes (-p) and %s are different targets; give one of them",
			       spec->cgroup ? "a cgroup (-G)" : "the whole system (-a)");
	return 0;
}

static void spec_unset(struct spec *spec, enum spec_key key)
{
	spec_take(spec, &(const struct spec){ 0 }, key);
	spec->given &= ~BIT(key);
}

void spec_update(struct spec *spec, const struct spec *change)
{
	if (change->period)
		spec_unset(spec, SPEC_FREQUENCY);
	if (change->frequency)
		spec_unset(spec, SPEC_PERIOD);
	if (change->all_cpus)
		spec_unset(spec, SPEC_CPUS);
	if (change->cpus)
		spec_unset(spec, SPEC_ALL_CPUS);

	for (enum spec_key key = 0; key < SPEC_KEY_COUNT; key++)
		if (change->given & BIT(key))
			spec_take(spec, change, key);
	spec->given |= change->given;
}

bool spec_equal(const struct spec *a, const struct spec *b)
{
	bool equal = a->stack_dump == b->stack_dump; /* which JSON shows only with `stack` */

	for (enum spec_key key = 0; equal && key < SPEC_KEY_COUNT; key++) {
		CLEANUP(json_object_putp) struct json_object *one = spec_value_json(a, key);
		CLEANUP(json_object_putp) struct json_object *other = spec_value_json(b, key);

		equal = json_object_equal(one, other);
	}
	return equal;
}
