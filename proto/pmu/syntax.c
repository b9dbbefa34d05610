/* SPDX-License-Identifier: MIT */
#include "pmu/syntax.h"

#include <ctype.h>
#include <linux/hw_breakpoint.h>

#include "base/units.h"

#define BLANKS " \t\n"
/* The first ten in the order of enum modifier. */
#define MODIFIERS "ukhIGHPSDepWbR"

#define malformed(err, text, what)                                                                \
	error_set(err, -EINVAL, REASON_INVALID,                                                   \
		  "event '%.200s': %s; write events like page-faults:u, cpu/mem-loads,ldlat=30/ " \
		  "or {cycles,instructions}:S",                                                   \
		  text, what)

static char *trim(char *s)
{
	size_t len;

	s += strspn(s, BLANKS);
	for (len = strlen(s); len && strchr(BLANKS, s[len - 1]);)
		s[--len] = '\0';
	return s;
}

/* The first of @stops outside quotes, or the end. */
static size_t span_unquoted(const char *s, const char *stops)
{
	bool quoted = false;
	size_t i;

	for (i = 0; s[i] && (quoted || !strchr(stops, s[i])); i++)
		quoted ^= s[i] == '\'';
	return i;
}

/* Where the slash that opens the terms is, or else where the event ends. */
static size_t span_head(const char *s)
{
	size_t i = strcspn(s, "/,{}");

	/* The slash before a breakpoint's length opens nothing. */
	if (startswith(s, "mem:") && s[i] == '/' && isdigit((unsigned char)s[i + 1]))
		i += 1 + strcspn(s + i + 1, "/,{}");
	return i;
}

static int parse_modifiers(struct request *request, const char *s, size_t len, struct error *err)
{
	for (size_t i = 0; i < len; i++) {
		const char *known = strchr(MODIFIERS, s[i]);

		if (!known)
			return request_invalid(request, err,
					       "'%.*s' is no list of modifiers; choose from u, k, "
					       "h, I, G, H, p, P, S, D and e",
					       (int)MIN(len, 32), s);
		if (s[i] == 'p')
			request->precise++;
		else if (known < strchr(MODIFIERS, 'p'))
			request->modifiers |= 1U << (known - MODIFIERS);
		else
			return request_unsupported(
				request, err, "dsd lacks perf's modifier %c; leave it out", s[i]);
	}
	if (request->precise > 3)
		return request_invalid(request, err, "the highest precision is ppp");
	return 0;
}

static int parse_rate(struct request *request, const char *key, const char *value,
		      struct error *err)
{
	uint64_t *slot = streq(key, "period") ? &request->period : &request->frequency;

	if (!value || parse_uint(value, key, slot, NULL) < 0 || !*slot || *slot > INT64_MAX)
		return request_invalid(request, err, "%s= takes a number from 1 to 2^63 - 1", key);
	if (request->period && request->frequency)
		return request_invalid(request, err, "give period= or freq=, not both");
	return 0;
}

static int parse_term(struct request *request, char *word, struct error *err)
{
	char *value = word, *key = trim(strsep(&value, "="));
	size_t len;

	value = value ? trim(value) : NULL;
	len = value ? strlen(value) : 0;
	if (len >= 2 && value[0] == '\'' && value[len - 1] == '\'') {
		value[len - 1] = '\0';
		value++;
	}
	if (!*key || (value && !*value))
		return malformed(err, request->text, "a term or its value is empty");

	if (streq(key, "period") || streq(key, "freq"))
		return parse_rate(request, key, value, err);
	if (streq(key, "name")) {
		request->name = value;
		return value ? 0 : request_invalid(request, err, "name needs a value: name=NAME");
	}
	if (streq(key, "call-graph")) {
		if (!value || (!streq(value, "fp") && !streq(value, "no")))
			return request_unsupported(request, err, "call-graph= takes fp or no");
		request->stack = streq(value, "fp") ? 1 : -1;
		return 0;
	}
	if (request->n_terms == EVENT_TERMS_MAX)
		return request_invalid(request, err, "an event takes at most %d terms",
				       EVENT_TERMS_MAX);
	request->terms[request->n_terms++] = (struct term){ key, value };
	return 0;
}

static int parse_terms(struct request *request, char *list, struct error *err)
{
	bool more = *list;
	int r = 0;

	while (more && !r) {
		size_t len = span_unquoted(list, ",");

		more = list[len];
		list[len] = '\0';
		r = parse_term(request, list, err);
		list += len + 1;
	}
	return r;
}

static uint32_t parse_access(const char *s)
{
	uint32_t type = 0;

	for (; *s; s++) {
		uint32_t bit = *s == 'r'   ? HW_BREAKPOINT_R
			       : *s == 'w' ? HW_BREAKPOINT_W
			       : *s == 'x' ? HW_BREAKPOINT_X
					   : 0;

		if (!bit || (type & bit))
			return 0;
		type |= bit;
	}
	return type;
}

/* ADDR[/LEN][:ACCESS], with perf's defaults. */
static int parse_breakpoint(struct request *request, char *access, struct error *err)
{
	char *len = strsep(&access, ":"), *addr = strsep(&len, "/");

	if (parse_uint(addr, "address", &request->bp_addr, NULL) < 0)
		return request_invalid(
			request, err,
			"'%s' is no address; write a breakpoint like mem:0x404040/8:w", addr);
	request->bp_type = access ? parse_access(access) : HW_BREAKPOINT_RW;
	if (!request->bp_type)
		return request_invalid(request, err, "'%s' is no access; choose w, rw or x",
				       access);
	request->bp_len = request->bp_type == HW_BREAKPOINT_X ? sizeof(long) : 4;
	if (len && parse_uint(len, "length", &request->bp_len, NULL) < 0)
		return request_invalid(request, err, "'%s' is no length; choose 1, 2, 4 or 8", len);
	return 0;
}

/* Takes modifiers off the end of @head. Other colons belong to a breakpoint or a vendor's name. */
static int parse_suffixes(struct request *request, char *head, struct error *err)
{
	const char *start = startswith(head, "mem:") ?: head;
	int r = 0;

	for (char *colon; !r && (colon = strrchr(start, ':'));) {
		size_t len = strlen(colon + 1);

		if (strspn(colon + 1, MODIFIERS) != len)
			break;
		r = parse_modifiers(request, colon + 1, len, err);
		*colon = '\0';
	}
	return r;
}

static int parse_request(struct request *request, struct error *err)
{
	char *head = strcpy(request->words, request->text); /* NOLINT: they have one size */
	char *terms = head + span_head(head), *end;
	int r;

	request->slashed = *terms;
	if (request->slashed) {
		*terms++ = '\0';
		end = terms + span_unquoted(terms, "/");
		*end++ = '\0';
		end += *end == ':';
		r = parse_terms(request, terms, err)
			    ?: parse_modifiers(request, end, strlen(end), err);
		if (r < 0)
			return r;
	}
	r = parse_suffixes(request, head, err);
	if (r < 0)
		return r;
	if (!*head)
		return malformed(err, request->text, "a name is missing");
	request->head = head;
	return startswith(head, "mem:") ? parse_breakpoint(request, head + strlen("mem:"), err) : 0;
}

/* Reads one event at *@at, within @text. */
static int take_event(struct request_list *list, const char *text, const char **at,
		      struct error *err)
{
	const char *s = *at + strspn(*at, BLANKS);
	size_t len = span_head(s);
	struct request *request;

	if (s[len] == '/') {
		len += 1 + span_unquoted(s + len + 1, "/");
		if (!s[len])
			return malformed(err, text, "a closing / or quote is missing");
		len += strcspn(s + len, ",{}");
	}
	*at = s + len;
	if (**at == '{')
		return malformed(err, text, "a group cannot start here");
	while (len && strchr(BLANKS, s[len - 1]))
		len--;
	if (!len)
		return malformed(err, text, "a name is missing");
	if (len > EVENT_TEXT_MAX)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "event '%.40s...': it is longer than %d bytes; shorten it", s,
				 EVENT_TEXT_MAX);
	if (list->n == PLAN_EVENTS_MAX)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "event: a session takes at most %d events; start several",
				 PLAN_EVENTS_MAX);
	request = &list->requests[list->n++];
	*request = (struct request){ 0 };
	memcpy(request->text, s, len);
	return parse_request(request, err);
}

/* Reads from the { at *@at to the end of the group's modifiers. */
static int take_group(struct request_list *list, const char *text, const char **at,
		      struct error *err)
{
	size_t first = list->n, len = 0;
	int r;

	do {
		++*at;
		r = take_event(list, text, at, err);
		if (r < 0)
			return r;
	} while (**at == ',');
	if (**at != '}')
		return malformed(err, text, "a closing } is missing");
	if (*++*at == ':')
		len = strcspn(++*at, ",{}" BLANKS);

	for (size_t i = first; i < list->n && !r; i++) {
		list->requests[i].follows = i > first;
		r = parse_modifiers(&list->requests[i], *at, len, err);
	}
	*at += len;
	return r;
}

int request_list_parse(struct request_list *list, const char *text, struct error *err)
{
	for (const char *at = text;; at++) {
		size_t label;
		int r;

		at += strspn(at, BLANKS);
		/* perf lets a label precede a group, and shows it in no sample. */
		label = strcspn(at, "/,{}:" BLANKS);
		if (at[label] == '{') {
			at += label;
			r = take_group(list, text, &at, err);
		} else {
			r = take_event(list, text, &at, err);
		}
		at += strspn(at, BLANKS);
		if (r < 0 || !*at)
			return r;
		if (*at != ',')
			return malformed(err, text, "a comma is missing, or a brace is left over");
	}
}
