/* SPDX-License-Identifier: MIT */
/* Runs one test on a sample. It sees what the encoder would print; a list passes by any element. */
#include "record/mem.h"
#include "filter/predicate.h"

static bool match_number(const struct where_test *test, unsigned __int128 value)
{
	if (value == test->number)
		return test->op & OP_EQUAL;
	return test->op & (value < test->number ? OP_LESS : OP_GREATER);
}

/* A negative @flag is absent. */
static bool match_flag(const struct where_test *test, int flag)
{
	return flag >= 0 && match_number(test, flag > 0);
}

static bool match_word(const struct where_test *test, const char *word)
{
	for (size_t i = 0; word && i < test->n_words; i++)
		if (test->words[i] == word)
			return test->op == OP_PRESENT || (test->number & BIT(i));
	return false;
}

/* As printed, so that a name with invalid UTF-8 equals what the reader saw of it. */
static bool same_text(const struct text *a, const struct text *b)
{
	return a->json_len == b->json_len && !memcmp(a->json, b->json, a->json_len);
}

static bool match_text(const struct where_test *test, const struct text *text)
{
	if (test->op == OP_PRESENT)
		return true;
	if (test->glob ? glob_match(test->glob, text->str) : same_text(test->text, text))
		return test->op & OP_EQUAL;
	if (test->op == OP_EQUAL || test->op == OP_UNEQUAL)
		return test->op == OP_UNEQUAL;
	return test->op & (strcmp(text->str, test->text->str) < 0 ? OP_LESS : OP_GREATER);
}

static bool match_mem(const struct where_test *test, uint64_t raw)
{
	const struct mem_source mem = mem_describe(raw);
	const void *member = (const char *)&mem + test->offset;

	if (test->part == PART_WHOLE)
		return match_number(test, raw);
	return test->value == VALUE_WORD ? match_word(test, *(const char *const *)member)
					 : match_flag(test, *(const int *)member);
}

static bool match_tsx(const struct where_test *test, uint64_t raw)
{
	if (test->part == PART_TSX_FLAG)
		return match_number(test, raw >> test->bit & 1);
	if (test->part == PART_TSX_CODE)
		return raw >> 32 && match_number(test, raw >> 32);
	return match_number(test, raw);
}

static bool match_reg(const struct where_test *test, const struct sample_regs *regs)
{
	bool wide = test->bit >= REG_XMM0;
	uint64_t bits = (wide ? UINT64_C(3) : 1) << test->bit;
	const uint64_t *at;

	if ((regs->mask & bits) != bits)
		return false;
	at = regs->at + __builtin_popcountll(regs->mask & (BIT(test->bit) - 1));
	return match_number(test, wide ? (unsigned __int128)at[1] << 64 | at[0] : at[0]);
}

static bool match_branch(const struct where_test *test, const struct lbr_entry *entry)
{
	if (lbr_is_empty(entry))
		return false;
	if (test->part == PART_LBR_FROM)
		return !(entry->flags & LBR_NO_FROM) && match_number(test, entry->from);
	if (test->part == PART_LBR_TO)
		return !(entry->flags & LBR_NO_TO) && match_number(test, entry->to);
	if (test->part == PART_LBR_CYCLES)
		return lbr_cycles(entry) && match_number(test, lbr_cycles(entry));
	return (entry->flags & (LBR_MISPREDICTED | LBR_PREDICTED)) &&
	       match_number(test, entry->flags & LBR_MISPREDICTED);
}

static bool match_count(const struct where_test *test, const struct count *count)
{
	return same_text(count->event, test->event) && match_number(test, count->value);
}

#define ANY(type, member, condition)                         \
	({                                                   \
		const struct type *list = (member);          \
		bool any = false;                            \
		for (size_t i = 0; i < list->n && !any; i++) \
			any = (condition);                   \
		any;                                         \
	})

bool where_test_match(const struct where_test *test, const struct record *record)
{
	const void *member = sample_member(&record->sample, test->field);
	const uint64_t *number = member;

	if (test->part == PART_TYPE)
		return match_word(test, record_type_names[record->type]);
	if (!(record->sample.has & BIT(test->field)))
		return false;
	if (test->part == PART_WHOLE && test->op == OP_PRESENT)
		return true;

	switch (sample_fields[test->field].kind) {
	case KIND_BOOL:
		return match_number(test, *number != 0);
	case KIND_MODE:
		return match_word(test, mode_names[*number]);
	case KIND_MEM:
		return match_mem(test, *number);
	case KIND_TSX:
		return match_tsx(test, *number);
	case KIND_TEXT:
		return match_text(test, *(const struct text *const *)member);
	case KIND_TEXTS:
		return ANY(sample_texts, member, match_text(test, list->at[i]));
	case KIND_REGS:
		return match_reg(test, member);
	case KIND_COUNTS:
		return ANY(sample_counts, member, match_count(test, &list->at[i]));
	case KIND_STACK:
		return ANY(sample_stack, member, match_number(test, list->at[i]));
	case KIND_LBR:
		return ANY(sample_lbr, member, match_branch(test, &list->at[i]));
	default:
		return match_number(test, *number);
	}
}
