/* SPDX-License-Identifier: MIT */
/*
 *	any  = all { ("or" | "||") all }
 *	all  = unit { ("and" | "&&") unit }
 *	unit = { "not" | "!" } ( "(" any ")" | field [ operator value ] )
 *
 * An expression becomes its tests, in the order of the text, each with the step to go to when it
 * fails and when it passes. Jumps only go forward, so a sample meets each test at most once.
 */
#include "filter/where.h"

#include <ctype.h>
#include <strings.h>

#include "filter/predicate.h"

#define BLANKS " \t\r\n"
#define OPERATOR_BYTES "=!<>~"

/* Placeholders for a jump out of the current group, until its end has been parsed. */
enum {
	EXIT_FALSE = WHERE_TESTS_MAX,
	EXIT_TRUE
};

struct where {
	uint64_t fields;
	unsigned int n_steps, n_globs;
	struct step {
		struct where_test test;
		unsigned int next[2];
	} * steps;
};

struct scanner {
	const char *at;
	const char *token; /* the start of what an error is about */
	struct where *where;
	struct buf name, member, value;
	struct error *err;
};

static void skip_blanks(struct scanner *s)
{
	s->token = s->at += strspn(s->at, BLANKS);
}

static bool is_name_byte(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

static bool take(struct scanner *s, const char *token)
{
	size_t len = strlen(token);

	skip_blanks(s);
	if (strncasecmp(s->at, token, len) != 0 ||
	    (is_name_byte(*token) && is_name_byte(s->at[len])))
		return false;
	s->at += len;
	return true;
}

static int expected(struct scanner *s, const char *what)
{
	int len;

	skip_blanks(s);
	len = (int)MIN(strcspn(s->at, BLANKS), 32);
	if (!len)
		return error_set(s->err, -EINVAL, REASON_INVALID,
				 "expected %s, but the filter ends", what);
	return error_set(s->err, -EINVAL, REASON_INVALID, "expected %s, not '%.*s'", what, len,
			 s->at);
}

/* Between double quotes, any other backslash stays, for a pattern to use. */
static int take_quoted(struct scanner *s, struct buf *out)
{
	static const char escapes[] = "\"\\nrt", meanings[] = "\"\\\n\r\t";
	char quote = *s->at++;

	for (; *s->at != quote; s->at++) {
		bool backslash = quote == '"' && s->at[0] == '\\' && s->at[1];
		const char *escape = backslash ? strchr(escapes, s->at[1]) : NULL;

		if (!*s->at)
			return error_set(s->err, -EINVAL, REASON_INVALID,
					 "this string never ends; close it with %c", quote);
		buf_add(out, escape ? &meanings[escape - escapes] : s->at, 1);
		s->at += escape != NULL;
	}
	s->at++;
	return 0;
}

/* A quoted string, or a bare one up to a blank, a parenthesis, & or |, or a byte of @stop. */
static int take_string(struct scanner *s, const char *stop, const char *what, struct buf *out)
{
	size_t len = MIN(strcspn(s->at, BLANKS "()&|\"'"), strcspn(s->at, stop));

	out->len = 0;
	if (*s->at == '"' || *s->at == '\'')
		return take_quoted(s, out);
	if (!len || strchr(OPERATOR_BYTES, *s->at))
		return expected(s, what);
	buf_add(out, s->at, len);
	s->at += len;
	return 0;
}

/* NAME, NAME.MEMBER, NAME."MEMBER" or NAME["MEMBER"]. Leaves the whole path in s->name. */
static int take_field(struct scanner *s, struct where_test *test)
{
	const char *start = s->at;
	bool bracket, has_member;
	int r = 0;

	s->at += *s->at == '.';
	if (!isalpha((unsigned char)*s->at))
		return expected(s, "a field, as in 'latency > 200'");
	for (s->name.len = 0; is_name_byte(*s->at); s->at++)
		buf_add(&s->name, s->at, 1);

	s->at += startswith(s->at, "[]") ? 2 : 0;
	bracket = startswith(s->at, "[\"") || startswith(s->at, "['");
	has_member = bracket || *s->at == '.';
	if (has_member) {
		s->at++;
		r = take_string(s, OPERATOR_BYTES, "the name of a member", &s->member);
	}
	if (r == 0 && bracket && !take(s, "]"))
		r = expected(s, "]");
	if (r < 0)
		return r;

	s->token = start;
	r = where_test_aim(test, buf_string(&s->name), has_member ? buf_string(&s->member) : NULL,
			   s->err);
	if (has_member)
		buf_printf(&s->name, ".%.64s", buf_string(&s->member));
	return r;
}

/* 0 if there is none. */
static unsigned int take_operator(struct scanner *s)
{
	static const struct {
		const char *token;
		unsigned int op;
	} operators[] = {
		{ "==", OP_EQUAL },
		{ "!=", OP_UNEQUAL },
		{ "<=", OP_LESS | OP_EQUAL },
		{ ">=", OP_GREATER | OP_EQUAL },
		{ "!~", OP_GLOB | OP_UNEQUAL },
		{ "=", OP_EQUAL },
		{ "<", OP_LESS },
		{ ">", OP_GREATER },
		{ "~", OP_GLOB | OP_EQUAL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
		if (take(s, operators[i].token))
			return operators[i].op;
	return 0;
}

/* Sends the jumps to @from, of the steps from @first on, to @to. */
static void redirect(struct where *where, unsigned int first, unsigned int from, unsigned int to)
{
	for (unsigned int i = first; i < where->n_steps; i++)
		for (int passed = 0; passed < 2; passed++)
			if (where->steps[i].next[passed] == from)
				where->steps[i].next[passed] = to;
}

static void negate(struct where *where, unsigned int first)
{
	const unsigned int aside = EXIT_TRUE + 1;

	redirect(where, first, EXIT_TRUE, aside);
	redirect(where, first, EXIT_FALSE, EXIT_TRUE);
	redirect(where, first, aside, EXIT_FALSE);
}

/* What follows the field of the last step. */
static int take_comparison(struct scanner *s, struct where_test *test)
{
	unsigned int op = take_operator(s);
	const char *path = buf_string(&s->name);
	int r;

	if (!op && test->value == VALUE_BOOL)
		return where_test_expect(test, path, OP_EQUAL, "true", s->err);
	if (!op)
		return 0;

	skip_blanks(s);
	r = take_string(s, "", "a value", &s->value);
	if (r < 0)
		return r;

	/* As in jq, a bare null stands for an absent field. */
	if (*s->token == 'n' && streq(buf_string(&s->value), "null") &&
	    (op == OP_EQUAL || op == OP_UNEQUAL)) {
		if (op == OP_EQUAL)
			negate(s->where, s->where->n_steps - 1);
		return 0;
	}

	r = where_test_expect(test, path, op, buf_string(&s->value), s->err);
	if (r == 0 && test->glob && ++s->where->n_globs > WHERE_GLOBS_MAX)
		return error_set(s->err, -E2BIG, REASON_INVALID,
				 "more than %d patterns; use == or fewer, wider ones",
				 WHERE_GLOBS_MAX);
	return r;
}

static int take_test(struct scanner *s)
{
	struct where *where = s->where;
	struct step *step;
	int r;

	if (where->n_steps == WHERE_TESTS_MAX)
		return error_set(s->err, -E2BIG, REASON_INVALID,
				 "more than %d comparisons; use ranges or patterns",
				 WHERE_TESTS_MAX);

	array_grow(&where->steps, where->n_steps);
	step = &where->steps[where->n_steps++];
	*step = (struct step){ .next = { EXIT_FALSE, EXIT_TRUE } };
	r = take_field(s, &step->test);
	if (r < 0)
		return r;
	if (step->test.part != PART_TYPE)
		where->fields |= BIT(step->test.field);
	return take_comparison(s, &step->test);
}

static int take_any(struct scanner *s, int depth);

/* @depth is that of the parentheses around it. */
static int take_unit(struct scanner *s, int depth)
{
	const unsigned int first = s->where->n_steps;
	bool negated = false;
	int r;

	while (take(s, "not") || take(s, "!"))
		negated = !negated;
	if (!take(s, "("))
		r = take_test(s);
	else if (depth == WHERE_DEPTH_MAX)
		r = error_set(s->err, -E2BIG, REASON_INVALID,
			      "more than %d levels of parentheses; flatten the filter",
			      WHERE_DEPTH_MAX);
	else if ((r = take_any(s, depth + 1)) == 0 && !take(s, ")"))
		r = expected(s, "'and', 'or' or ')'");
	if (negated)
		negate(s->where, first);
	return r;
}

static int take_any(struct scanner *s, int depth)
{
	struct where *where = s->where;
	unsigned int all = where->n_steps; /* the first step of the current run of `and` */
	int r;

	while ((r = take_unit(s, depth)) == 0) {
		if (take(s, "and") || take(s, "&&")) {
			redirect(where, all, EXIT_TRUE, where->n_steps);
		} else if (take(s, "or") || take(s, "||")) {
			redirect(where, all, EXIT_FALSE, where->n_steps);
			all = where->n_steps;
		} else {
			return !depth && *s->at ? expected(s, "'and', 'or' or the end") : 0;
		}
	}
	return r;
}

static void scanner_done(struct scanner *s)
{
	where_free(s->where);
	buf_done(&s->name);
	buf_done(&s->member);
	buf_done(&s->value);
}

int where_parse(struct where **ret, const char *text, struct error *err)
{
	CLEANUP(scanner_done) struct scanner s = { .at = text, .err = err };
	size_t column = 1;
	int r;

	if (strlen(text) > WHERE_LENGTH_MAX)
		return error_set(err, -E2BIG, REASON_INVALID,
				 "where: the filter is longer than %d bytes; shorten it",
				 WHERE_LENGTH_MAX);
	s.where = calloc(1, sizeof(*s.where));
	r = take_any(&s, 0);
	if (r == 0) {
		*ret = STEAL(s.where);
		return 0;
	}

	for (; text < s.token; text++)
		column += (*text & 0xc0) != 0x80;
	s.value.len = 0;
	buf_add_printable(&s.value, err ? err->message : "");
	return error_set(err, r, REASON_INVALID, "where: column %zu: %s", column,
			 buf_string(&s.value));
}

struct where *where_free(struct where *where)
{
	if (!where)
		return NULL;
	for (unsigned int i = 0; i < where->n_steps; i++)
		where_test_done(&where->steps[i].test);
	free(where->steps);
	free(where);
	return NULL;
}

uint64_t where_fields(const struct where *where)
{
	return where->fields;
}

bool where_match(const struct where *where, const struct record *record)
{
	unsigned int i = 0;

	while (i < where->n_steps)
		i = where->steps[i].next[where_test_match(&where->steps[i].test, record)];
	return i == EXIT_TRUE;
}
