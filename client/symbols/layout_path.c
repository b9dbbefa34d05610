/* SPDX-License-Identifier: MIT */
/* From an offset in a type to a path such as "[3].hits", and back. */
#include <ctype.h>
#include <inttypes.h>

#include "record/digits.h"
#include "symbols/layout.h"

#define SEARCH_STEPS_MAX MIB

char *layout_path(const struct layout *layout, uint64_t *offset, char *to)
{
	const char *limit = to + LAYOUT_PATH_ROOM - MEMBER_NAME_MAX - 2;
	uint64_t within = *offset;

	for (int depth = 0; depth < LAYOUT_DEPTH_MAX && to < limit; depth++) {
		const struct member *member;

		if (layout->element) {
			layout = layout->element;
			*to++ = '[';
			to = put_uint(to, within / layout->size);
			*to++ = ']';
			*offset = within %= layout->size;
			continue;
		}

		member = layout_member_at(layout, within);
		if (!member)
			break;
		layout = member->layout;
		within -= member->span.start;
		if (member->name) {
			*to++ = '.';
			to = mempcpy(to, member->name->str, member->name->len);
			*offset = within;
		}
	}
	return to;
}

struct member_search {
	struct suggestion suggestion;
	size_t steps;
};

/* Looks into bases and anonymous members too, and counts the span from the start of @layout. */
static bool member_named(const struct layout *layout, struct member_search *search, int depth,
			 struct member *ret)
{
	for (size_t i = 0; i < layout->n_members; i++) {
		*ret = layout->members[i];
		if (depth == LAYOUT_DEPTH_MAX || search->steps++ > SEARCH_STEPS_MAX)
			return false;
		if (ret->name && streq(ret->name->str, search->suggestion.word))
			return true;
		if (ret->name)
			suggestion_offer(&search->suggestion, ret->name->str);
	}

	for (size_t i = 0; i < layout->n_members; i++) {
		const struct member *outer = &layout->members[i];

		if (!outer->name && member_named(outer->layout, search, depth + 1, ret)) {
			ret->span.start += outer->span.start;
			ret->span.end += outer->span.start;
			return true;
		}
	}
	return false;
}

/* Both steps read one part of *@path, and give that part of @layout. */
static int step_member(const struct layout *layout, const char *outer, const char **path,
		       struct member *ret, struct error *err)
{
	size_t len = strcspn(*path + 1, ".[");
	CLEANUP(freep) char *name = strndup(*path + 1, len);
	struct member_search search = { .suggestion.word = name };
	const char *near;

	if (!name)
		return error_oom(err);
	*path += 1 + len;
	if (member_named(layout, &search, 0, ret))
		return 0;

	near = search.suggestion.best;
	return error_set(err, -ENOENT, REASON_NOT_FOUND, "%s has no member '%s'%s%s%s", outer, name,
			 near ? "; did you mean '" : "", near ?: "", near ? "'?" : "");
}

static int step_element(const struct layout *layout, const char *outer, const char **path,
			struct member *ret, struct error *err)
{
	const struct layout *element = layout->element;
	uint64_t index;
	char *end;

	index = strtoull(*path + 1, &end, startswith(*path, "[0x") ? 16 : 10);
	if (**path != '[' || !isdigit((unsigned char)(*path)[1]) || *end != ']')
		return error_set(err, -EINVAL, REASON_INVALID,
				 "expected .MEMBER or [NUMBER] after %s, not '%s'", outer, *path);
	if (!element)
		return error_set(err, -EINVAL, REASON_INVALID, "%s is not an array", outer);
	if (index >= layout->size / element->size)
		return error_set(err, -ERANGE, REASON_INVALID, "%s has only %" PRIu64 " elements",
				 outer, layout->size / element->size);

	*path = end + 1;
	*ret = (struct member){ { index * element->size, (index + 1) * element->size },
				.layout = element };
	return 0;
}

int layout_find(const struct layout *layout, const char *name, const char *path, struct span *ret,
		struct error *err)
{
	struct span span = { 0, layout->size };

	for (const char *rest = path; *rest;) {
		struct member part;
		char outer[256];
		int r;

		snprintf(outer, sizeof(outer), "%s%.*s", name, (int)(rest - path), path);
		r = (*rest == '.' ? step_member : step_element)(layout, outer, &rest, &part, err);
		if (r < 0)
			return r;
		span = (struct span){ span.start + part.span.start, span.start + part.span.end };
		layout = part.layout;
	}
	*ret = span;
	return 0;
}
