// SPDX-License-Identifier: MIT
/*
 * The commands of the harness. Each reply is a JSON object, with "error" if the command failed.
 *
 *	set [profile=NAME] [SETTING=NUMBER]...	replies with the settings as they were
 *	counts
 *	reset
 *	msr CPU NUMBER [VALUE]
 */
#include "pmu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define INITIAL(name, initial) .name = (initial),
struct settings settings = { SETTINGS(INITIAL) };

#define ROW(name, initial) { #name, &settings.name },
static const struct {
	const char *name;
	int64_t *value;
} rows[] = { SETTINGS(ROW) };

static bool parse_number(const char *text, uint64_t *ret)
{
	char *end;

	*ret = strtoull(text, &end, 0);
	return *text && !*end;
}

static bool set_number(const char *name, const char *text)
{
	for (size_t i = 0; i < LENGTH(rows); i++)
		if (strcmp(rows[i].name, name) == 0)
			return parse_number(text, (uint64_t *)rows[i].value);
	return false;
}

/* Another profile resets the registers, which a driver that is using them will not expect. */
static const char *set_words(char *words, const struct profile **chosen)
{
	for (char *word; (word = strsep(&words, " "));) {
		const char *name = strsep(&word, "=");

		if (!*name)
			continue;
		if (word && strcmp(name, "profile") == 0) {
			*chosen = profile_find(word);
			if (!*chosen)
				return "there is no such profile";
		} else if (!word || !set_number(name, word)) {
			return "there is no such setting, or its value is no number";
		}
	}
	return *chosen ? NULL : "no profile was named";
}

/* Returns what is wrong, and then changes nothing; or NULL. */
const char *control_set(char *words)
{
	const struct profile *before = profile, *chosen = profile;
	struct settings old = settings;
	const char *error = set_words(words, &chosen);

	if (error) {
		settings = old;
		return error;
	}
	profile = chosen;
	for (unsigned int id = 0; id < machine.cpus; id++) {
		if (profile != before)
			power_on(&cpus[id]);
		else if (settings.firmware_fixed != old.firmware_fixed)
			cpus[id].pmu.fixed_ctrl = settings.firmware_fixed;
		counters_update(&cpus[id]);
	}
	return NULL;
}

static const char *command_set(char *words, FILE *reply)
{
	const struct profile *before = profile;
	struct settings old = settings;
	const char *error = control_set(words);

	if (error)
		return error;
	fprintf(reply, "{\"profile\":\"%s\"", before->name);
#define PRINT(name, initial) fprintf(reply, ",\"" #name "\":%" PRId64, old.name);
	SETTINGS(PRINT)
	fprintf(reply, "}");
	return NULL;
}

static const char *command_msr(char *words, FILE *reply)
{
	uint64_t numbers[3];
	size_t count = 0;

	for (char *word; (word = strsep(&words, " "));)
		if (count == LENGTH(numbers) || !parse_number(word, &numbers[count++]))
			return "msr takes two or three numbers";
	if (count < 2 || numbers[0] >= machine.cpus)
		return "msr needs a CPU that exists, and a register";
	if (cpu_msr(&cpus[numbers[0]], numbers[1], &numbers[2], count == 3) != MSR_DONE)
		return "the PMU has no such register, or it refuses the value";
	cpus[numbers[0]].tally.msr_accesses--;
	fprintf(reply, "{\"value\":%" PRIu64 "}", numbers[2]);
	return NULL;
}

void control_command(char *text, FILE *reply)
{
	const char *verb = strsep(&text, " "), *error = NULL;

	if (strcmp(verb, "set") == 0) {
		error = command_set(text, reply);
	} else if (strcmp(verb, "msr") == 0) {
		error = command_msr(text, reply);
	} else if (strcmp(verb, "counts") == 0) {
		tally_print(reply);
	} else if (strcmp(verb, "reset") == 0) {
		tally_reset();
		fprintf(reply, "{}");
	} else {
		error = "there is no such command";
	}
	if (error)
		fprintf(reply, "{\"error\":\"%s\"}", error);
}
