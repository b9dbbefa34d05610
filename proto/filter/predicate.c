/* SPDX-License-Identifier: MIT */
/* Builds a test, and refuses one that asks for a value which its field can never have. */
#include "filter/predicate.h"

#include <ctype.h>
#include <strings.h>

#include "base/units.h"
#include "record/mem.h"

#define WORDS(names) VALUE_WORD, .words = (names), .n_words = ARRAY_SIZE(names)
#define NUMBER(low, high) VALUE_NUMBER, .min = (low), .max = (high)
#define MEMBER(id, name, which, ...)                                                    \
	{                                                                               \
		name,                                                                   \
		{                                                                       \
			.field = FIELD_##id, .part = PART_##which, .value = __VA_ARGS__ \
		}                                                                       \
	}
#define MEM_MEMBER(name, value) \
	MEMBER(MEM, #name, MEM, value, .offset = offsetof(struct mem_source, name))

/* Registers, TSX flags and counts have their names elsewhere. */
static const struct {
	const char *name;
	struct where_test test;
} members[] = {
	MEM_MEMBER(op, WORDS(mem_op_names)),
	MEM_MEMBER(level, WORDS(mem_level_names)),
	MEM_MEMBER(hit, VALUE_BOOL),
	MEM_MEMBER(remote, VALUE_BOOL),
	MEM_MEMBER(hops, WORDS(mem_hops_names)),
	MEM_MEMBER(region, WORDS(mem_region_names)),
	MEM_MEMBER(snoop, WORDS(mem_snoop_names)),
	MEM_MEMBER(tlb, WORDS(mem_tlb_names)),
	MEM_MEMBER(locked, VALUE_BOOL),
	MEM_MEMBER(blocked, WORDS(mem_blocked_names)),
	MEMBER(MEM, "raw", WHOLE, NUMBER(0, UINT64_MAX)),
	MEMBER(TSX, "code", TSX_CODE, NUMBER(1, UINT32_MAX)),
	MEMBER(TSX, "raw", WHOLE, NUMBER(0, UINT64_MAX)),
	MEMBER(LBR, "from", LBR_FROM, NUMBER(0, UINT64_MAX)),
	MEMBER(LBR, "to", LBR_TO, NUMBER(0, UINT64_MAX)),
	MEMBER(LBR, "mispredicted", LBR_MISPREDICTED, VALUE_BOOL),
	MEMBER(LBR, "cycles", LBR_CYCLES, NUMBER(1, UINT16_MAX)),
};

void where_test_done(struct where_test *test)
{
	text_unref(test->event);
	text_unref(test->text);
	free(test->glob);
}

static void list_words(struct buf *list, const char *const *words, size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (words[i])
			buf_printf(list, "%s%s", list->len ? ", " : "", words[i]);
}

static const char *list_members(struct buf *list, enum field_id field)
{
	if (field == FIELD_COUNTS)
		return "the names of the group's events";
	if (field == FIELD_REGS)
		list_words(list, reg_names, ARRAY_SIZE(reg_names));
	if (field == FIELD_TSX)
		list_words(list, tsx_flag_names, ARRAY_SIZE(tsx_flag_names));
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		if (members[i].test.field == field)
			list_words(list, &members[i].name, 1);
	return buf_string(list);
}

static bool find_bit(struct where_test *test, const char *const *names, size_t n, const char *name)
{
	for (test->bit = 0; test->bit < n; test->bit++)
		if (names[test->bit] && streq(names[test->bit], name))
			return true;
	return false;
}

static int aim_member(struct where_test *test, const char *name, struct error *err)
{
	CLEANUP(buf_done) struct buf list = { 0 };
	enum field_id field = test->field;

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		if (members[i].test.field == field && streq(members[i].name, name)) {
			*test = members[i].test;
			return 0;
		}
	}

	test->value = VALUE_NUMBER;
	if (field == FIELD_COUNTS) {
		test->part = PART_COUNT;
		test->event = text_new(name, strlen(name));
		return 0;
	}
	if (field == FIELD_REGS && find_bit(test, reg_names, ARRAY_SIZE(reg_names), name)) {
		test->part = PART_REG;
		if (test->bit >= REG_XMM0)
			test->max = ~(unsigned __int128)0;
		return 0;
	}
	if (field == FIELD_TSX &&
	    find_bit(test, tsx_flag_names, ARRAY_SIZE(tsx_flag_names), name)) {
		test->part = PART_TSX_FLAG;
		test->value = VALUE_BOOL;
		return 0;
	}
	return error_set(err, -EINVAL, REASON_INVALID, "%s has no member '%.64s'; it has %s",
			 sample_fields[field].name, name, list_members(&list, field));
}

static struct where_test whole_field(enum field_id field)
{
	switch (sample_fields[field].kind) {
	case KIND_UINT:
	case KIND_HEX:
	case KIND_STACK:
		return (struct where_test){ field, .value = NUMBER(0, UINT64_MAX) };
	case KIND_BOOL:
		return (struct where_test){ field, .value = VALUE_BOOL };
	case KIND_MODE:
		return (struct where_test){ field, .value = WORDS(mode_names) };
	case KIND_TEXT:
	case KIND_TEXTS:
		return (struct where_test){ field, .value = VALUE_TEXT };
	default:
		return (struct where_test){ field, .value = VALUE_OBJECT, .max = UINT64_MAX };
	}
}

int where_test_aim(struct where_test *test, const char *name, const char *member, struct error *err)
{
	int r = 0;

	if (streq(name, "type")) {
		*test = (struct where_test){ .part = PART_TYPE,
					     .value = VALUE_WORD,
					     .words = &record_type_names[RECORD_SAMPLE],
					     .n_words = RECORD_BRANCH - RECORD_SAMPLE + 1 };
	} else {
		int field = field_find(name, strlen(name), err);

		if (field < 0)
			return -EINVAL;
		*test = whole_field(field);
	}

	if (member && test->value != VALUE_OBJECT)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s has no members; leave out '.%.64s'", name, member);
	if (member)
		r = aim_member(test, member, err);
	test->op = OP_PRESENT;
	return r;
}

/* Decimal, or hex after 0x; up to 128 bits, for the XMM registers. */
static int read_number(const char *s, unsigned __int128 *ret)
{
	unsigned int base = s[0] == '0' && tolower((unsigned char)s[1]) == 'x' ? 16 : 10;

	s += base == 16 ? 2 : 0;
	if (!*s || s[strspn(s, base == 16 ? "0123456789abcdefABCDEF" : "0123456789")])
		return -EINVAL;

	for (*ret = 0; *s; s++) {
		int digit = *s <= '9' ? *s - '0' : tolower((unsigned char)*s) - 'a' + 10;

		if (__builtin_mul_overflow(*ret, base, ret) ||
		    __builtin_add_overflow(*ret, digit, ret))
			return -ERANGE;
	}
	return 0;
}

static int expect_number(struct where_test *test, const char *path, const char *value,
			 struct error *err)
{
	int r = read_number(value, &test->number);
	uint64_t size;

	if (r == -EINVAL && test->field == FIELD_PAGE_SIZE &&
	    !parse_size(value, path, &size, NULL)) {
		test->number = size;
		return 0;
	}
	if (r == -EINVAL)
		return error_set(
			err, r, REASON_INVALID,
			"%s is a whole number, and '%.64s' is not; write it like 200 or 0xc8", path,
			value);
	if (r < 0 || test->number > test->max)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%.64s is too large for %s, which has %d bits", value, path,
				 __builtin_popcountll((uint64_t)test->max) +
					 __builtin_popcountll((uint64_t)(test->max >> 64)));
	if (test->op == OP_EQUAL && test->number < test->min)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is never 0, but absent; write 'not %s'", path, path);
	return 0;
}

static int expect_bool(struct where_test *test, const char *path, const char *value,
		       struct error *err)
{
	bool truth;

	if (parse_bool(value, path, &truth, NULL) < 0)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is never '%.64s'; it is true or false", path, value);
	test->number = truth;
	return 0;
}

/* Works out now which words pass, so that no strings are compared for each sample. */
static int expect_word(struct where_test *test, const char *path, const char *value,
		       struct error *err)
{
	CLEANUP(freep) struct glob *glob = STEAL(test->glob);
	CLEANUP(buf_done) struct buf list = { 0 };

	for (size_t i = 0; i < test->n_words; i++)
		if (test->words[i] &&
		    (glob ? glob_match(glob, test->words[i]) : !strcasecmp(value, test->words[i])))
			test->number |= BIT(i);

	if (!test->number) {
		list_words(&list, test->words, test->n_words);
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is never '%.64s'%s; it is one of %s", path, value,
				 test->part == PART_TYPE ? " for a filter" : "", buf_string(&list));
	}
	if (!(test->op & OP_EQUAL))
		test->number = ~test->number;
	return 0;
}

static int check_operator(const struct where_test *test, const char *path, unsigned int op,
			  struct error *err)
{
	CLEANUP(buf_done) struct buf list = { 0 };
	bool ordered = !(op & OP_LESS) != !(op & OP_GREATER);

	if (test->value == VALUE_OBJECT)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s cannot be compared whole; write %s.MEMBER with one of %s",
				 path, path, list_members(&list, test->field));
	if ((op & OP_GLOB) && (test->value == VALUE_NUMBER || test->value == VALUE_BOOL))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "~ matches text, and %s is none; use == or !=", path);
	if (ordered && (test->value == VALUE_WORD || test->value == VALUE_BOOL))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "the values of %s have no order; use == or !=", path);
	return 0;
}

int where_test_expect(struct where_test *test, const char *path, unsigned int op, const char *value,
		      struct error *err)
{
	if (check_operator(test, path, op, err) < 0)
		return -EINVAL;

	test->op = op & ~OP_GLOB;
	if (op & OP_GLOB) {
		test->glob = malloc(sizeof(*test->glob));
		if (glob_compile(test->glob, value, err) < 0)
			return -EINVAL;
	}

	if (test->value == VALUE_NUMBER)
		return expect_number(test, path, value, err);
	if (test->value == VALUE_BOOL)
		return expect_bool(test, path, value, err);
	if (test->value == VALUE_WORD)
		return expect_word(test, path, value, err);
	test->text = text_new(value, strlen(value));
	return 0;
}
