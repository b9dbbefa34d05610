/* SPDX-License-Identifier: MIT */
#include "pmu/terms.h"

#include "base/units.h"

/* Which config word @s starts with, or -1. */
static int config_word(const char *s, size_t len)
{
	static const char *const words[] = { "config", "config1", "config2" };

	for (int i = 0; i < (int)ARRAY_SIZE(words); i++)
		if (strlen(words[i]) == len && !strncmp(s, words[i], len))
			return i;
	return -1;
}

/* Spreads @value over the bits that @format names, as in "config:0-7,32-35". */
static int format_apply(const char *format, uint64_t value, struct resolved *event)
{
	size_t len = strcspn(format, ":");
	int word = config_word(format, len);
	struct cpuset bits; /* sysfs lists them as it lists CPUs */

	if (word < 0 || !format[len] || cpuset_parse(format + len + 1, &bits, NULL) < 0 ||
	    cpuset_next(&bits, 64) < CPUSET_MAX)
		return -EOPNOTSUPP;
	cpuset_for_each(bit, &bits) {
		event->config[word] = (event->config[word] & ~BIT(bit)) | (value & 1) << bit;
		value >>= 1;
	}
	return value ? -ERANGE : 0;
}

int unknown_term(const struct request *request, const struct pmu *pmu, const char *key,
		 struct error *err)
{
	CLEANUP(buf_done) struct buf known = { 0 };

	for (size_t i = 0; pmu && i < pmu->formats.n; i++)
		buf_printf(&known, "%s, ", pmu->formats.entries[i].name);
	return request_invalid(
		request, err, "there is no term '%s'; it takes %sname, period, freq and call-graph",
		key, buf_string(&known));
}

int term_apply(const struct request *request, const struct term *term, struct resolved *event,
	       struct error *err)
{
	const char *format = event->pmu ? pmu_list_find(&event->pmu->formats, term->key) : NULL;
	int word = event->pmu ? config_word(term->key, strlen(term->key)) : -1;
	uint64_t value = 1;
	int r;

	if (!format && word < 0)
		return unknown_term(request, event->pmu, term->key, err);
	if (term->value && parse_uint(term->value, term->key, &value, NULL) < 0)
		return request_invalid(request, err, "%s= takes a number, not '%s'", term->key,
				       term->value);
	if (!format) {
		event->config[word] = value;
		return 0;
	}
	r = format_apply(format, value, event);
	if (r == -ERANGE)
		return request_invalid(request, err, "%s=%s does not fit its bits (%s)", term->key,
				       term->value, format);
	if (r < 0)
		return request_unsupported(request, err, "dsd cannot set the term '%s' (%s)",
					   term->key, format);
	return 0;
}

int alias_apply(const struct request *request, const char *alias, struct resolved *event,
		struct error *err)
{
	char copy[512], *rest = copy;
	int r = 0;

	snprintf(copy, sizeof(copy), "%s", alias);
	for (char *value; !r && (value = strsep(&rest, ","));) {
		const char *key = strsep(&value, "=");

		if (!streq(key, "period"))
			r = term_apply(request, &(struct term){ key, value }, event, err);
	}
	return r;
}
