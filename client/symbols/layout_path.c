/* SPDX-License-Identifier: MIT */
/* From an offset in a type to a path such as "[3].hits", and back. */
#include <ctype.h>
#include <inttypes.h>
#include <sys/uio.h>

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

/* How far a path has been followed. */
struct path_cursor {
	const struct layout *layout;
	struct span span;
	const char *rest;
	char outer[256]; /* the variable's name and the path so far, for messages */
	pid_t pid;
};

/* Moves to what the pointer at the cursor points to. A smart pointer begins with a plain one. */
static int step_pointer(struct path_cursor *at, struct error *err)
{
	const struct layout *pointer =
		at->layout->element ? NULL : layout_pointer_at(at->layout, 0);
	const struct layout *target = pointer ? layout_target(pointer) : NULL;
	uint64_t address = 0;

	if (!pointer || at->layout->size > 2 * pointer->size || pointer->size > sizeof(address))
		return error_set(err, -EINVAL, REASON_INVALID, "%s is no pointer", at->outer);
	if (!target->size)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "what %s points to is not known; give the address", at->outer);
	if (!at->pid)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"%s points nowhere until the program has run; start it, and give -p PID",
			at->outer);
	if (process_vm_readv(at->pid, &(struct iovec){ &address, pointer->size }, 1,
			     &(struct iovec){ (void *)(uintptr_t)at->span.start, pointer->size }, 1,
			     0) < 0)
		return error_set(err, -errno, errno == EPERM ? REASON_DENIED : REASON_FAILED,
				 "cannot read %s in process %d: %m; %s", at->outer, at->pid,
				 errno == EPERM
					 ? "that takes the right to ptrace it, or give the address"
					 : "a pointer before it is not valid");
	if (!address)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is a null pointer in process %d; try again once it is set",
				 at->outer, at->pid);

	at->layout = target;
	at->span = (struct span){ address, address + target->size };
	return 0;
}

/* The name begins @skip characters into the rest of the path. */
static int step_member(struct path_cursor *at, size_t skip, struct error *err)
{
	size_t len = strcspn(at->rest + skip, ".[-");
	CLEANUP(freep) char *name = strndup(at->rest + skip, len);
	struct member_search search = { .suggestion.word = name };
	struct member member;
	const char *near;

	if (at->layout->kind == LAYOUT_POINTER)
		return error_set(err, -EINVAL, REASON_INVALID, "%s is a pointer; write %s->%s",
				 at->outer, at->outer, name);
	if (!member_named(at->layout, &search, 0, &member)) {
		near = search.suggestion.best;
		return error_set(err, -ENOENT, REASON_NOT_FOUND, "%s has no member '%s'%s%s%s",
				 at->outer, name, near ? "; did you mean '" : "", near ?: "",
				 near ? "'?" : "");
	}

	at->rest += skip + len;
	at->layout = member.layout;
	at->span = (struct span){ at->span.start + member.span.start,
				  at->span.start + member.span.end };
	return 0;
}

static int step_element(struct path_cursor *at, struct error *err)
{
	const struct layout *array = at->layout;
	const char *path = at->rest;
	uint64_t index;
	char *end;
	int r;

	index = strtoull(path + 1, &end, startswith(path, "[0x") ? 16 : 10);
	if (*path != '[' || !isdigit((unsigned char)path[1]) || *end != ']')
		return error_set(err, -EINVAL, REASON_INVALID,
				 "expected .MEMBER, ->MEMBER or [NUMBER] after %s, not '%s'",
				 at->outer, path);
	if (!array->element && array->kind != LAYOUT_POINTER)
		return error_set(err, -EINVAL, REASON_INVALID, "%s is not an array", at->outer);
	if (array->element && !array->is_open && index >= array->size / array->element->size)
		return error_set(err, -ERANGE, REASON_INVALID, "%s has only %" PRIu64 " elements",
				 at->outer, array->size / array->element->size);
	r = array->element ? 0 : step_pointer(at, err);
	if (r < 0)
		return r;

	at->rest = end + 1;
	at->layout = array->element ?: at->layout;
	if (index > (UINT64_MAX / 2 - at->span.start / 2) / at->layout->size)
		return error_set(err, -ERANGE, REASON_INVALID, "%s has no element %" PRIu64,
				 at->outer, index);
	at->span.start += index * at->layout->size;
	at->span.end = at->span.start + at->layout->size;
	return 0;
}

int layout_find(const struct layout *layout, const char *name, const char *path, pid_t pid,
		struct span *span, struct error *err)
{
	struct path_cursor at = { layout, *span, path, .pid = pid };

	while (*at.rest) {
		int r;

		snprintf(at.outer, sizeof(at.outer), "%s%.*s", name, (int)(at.rest - path), path);
		if (startswith(at.rest, "->"))
			r = step_pointer(&at, err) ?: step_member(&at, strlen("->"), err);
		else
			r = *at.rest == '.' ? step_member(&at, 1, err) : step_element(&at, err);
		if (r < 0)
			return r;
	}
	*span = at.span;
	return 0;
}
