/* SPDX-License-Identifier: MIT */
/* A kernel address is recognised by its value, not by the mode: BTS, LBR and skid leak them into
 * user samples. */
#include "filter/view.h"

#include "base/json.h"

void view_scratch_done(struct view_scratch *scratch)
{
	buf_done(&scratch->stack);
	buf_done(&scratch->lbr);
}

static bool in_kernel_mode(const struct sample *sample)
{
	return (sample->has & HAS(MODE)) && sample->mode != MODE_USER;
}

static bool has_kernel_register(const struct sample_regs *regs, uint64_t kernel)
{
	const uint64_t *value = regs->at;

	for (uint64_t mask = regs->mask; mask; mask &= mask - 1, value++) {
		int reg = __builtin_ctzll(mask);

		if ((reg == REG_IP || reg == REG_SP) && *value >= kernel)
			return true;
	}
	return false;
}

static bool regs_show_kernel(const struct sample *sample, uint64_t kernel)
{
	return has_kernel_register(&sample->regs, kernel) || in_kernel_mode(sample) ||
	       ((sample->has & HAS(IP)) && sample->ip >= kernel);
}

/* The fields that are withheld whole. */
static inline uint64_t kernel_fields(const struct sample *sample, uint64_t kernel)
{
	uint64_t has = sample->has, hidden = 0;

	if ((has & HAS(IP)) && sample->ip >= kernel)
		hidden |= fields_with(OF_IP);
	if ((has & HAS(OFFSET)) && (in_kernel_mode(sample) || sample->offset >= KERNEL_START))
		hidden |= HAS(OFFSET);
	if ((has & HAS(ADDR)) && sample->addr >= kernel)
		hidden |= fields_with(OF_ADDR);
	if ((has & HAS(FROM)) && sample->from >= kernel)
		hidden |= HAS(FROM);
	if ((has & HAS(TO)) && sample->to >= kernel)
		hidden |= HAS(TO);
	if ((has & HAS(REGS)) && regs_show_kernel(sample, kernel))
		hidden |= HAS(REGS);
	if ((has & HAS(USER_REGS)) && has_kernel_register(&sample->user_regs, kernel))
		hidden |= fields_with(NEVER_KEPT);
	return hidden;
}

static void cut_stack(struct sample *sample, uint64_t kernel, struct buf *room)
{
	uint64_t *kept = (void *)buf_reserve(room, sample->stack.n * sizeof(*kept));
	size_t n = 0;

	for (size_t i = 0; kept && i < sample->stack.n; i++)
		if (sample->stack.at[i] < kernel)
			kept[n++] = sample->stack.at[i];

	sample->stack = (struct sample_stack){ n, kept };
	if (!n)
		sample->has &= ~HAS(STACK);
}

static void cut_lbr(struct sample *sample, uint64_t kernel, struct buf *room)
{
	struct lbr_entry *kept = (void *)buf_reserve(room, sample->lbr.n * sizeof(*kept));
	size_t n = 0;

	for (size_t i = 0; kept && i < sample->lbr.n; i++) {
		struct lbr_entry entry = sample->lbr.at[i];

		if (entry.from >= kernel)
			entry = (struct lbr_entry){ 0, entry.to, entry.flags | LBR_NO_FROM };
		if (entry.to >= kernel)
			entry = (struct lbr_entry){ entry.from, 0, entry.flags | LBR_NO_TO };
		if (!lbr_is_empty(&entry))
			kept[n++] = entry;
	}

	sample->lbr = (struct sample_lbr){ n, kept };
	if (!n)
		sample->has &= ~HAS(LBR);
}

const struct record *view_sample(const struct view *view, const struct record *record,
				 struct view_scratch *scratch)
{
	uint64_t kernel = view->kernel_start, hidden = ~view->allowed, arrays = 0;

	if (kernel) {
		hidden |= kernel_fields(&record->sample, kernel);
		arrays = HAS(STACK) | HAS(LBR);
	}

	if (record->sample.has & (hidden | arrays)) {
		struct sample *sample = &scratch->record.sample;

		scratch->record = *record;
		record = &scratch->record;
		sample->has &= ~hidden;
		if (sample->has & arrays & HAS(STACK))
			cut_stack(sample, kernel, &scratch->stack);
		if (sample->has & arrays & HAS(LBR))
			cut_lbr(sample, kernel, &scratch->lbr);
	}
	return !view->where || where_match(view->where, record) ? record : NULL;
}

bool view_allows(const struct view *view, const struct record *record)
{
	if (record->type == RECORD_RAW)
		return view->raw;
	if (record->type != RECORD_MAP || !view->kernel_start)
		return true;
	return record->map.pid != KERNEL_PID && record->map.end <= view->kernel_start &&
	       record->map.offset < KERNEL_START;
}

struct json_object *absent_fields_notice(uint64_t *told, uint64_t absent, bool may_begin)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const uint64_t fields = *told ?: absent;
	struct json_object *notice;

	if (*told == absent || (!*told && !may_begin))
		return NULL;
	*told = *told ? 0 : absent;
	for (int id = 0; id < FIELD_COUNT; id++)
		if (fields & BIT(id))
			buf_printf(&text, "%s'%s'",
				   text.len ? " or " : "No sample so far has the field ",
				   sample_fields[id].name);
	buf_puts(&text, ", which the filter reads; a comparison with an absent field is false.");
	notice = record_state_new("notice", *told != 0, 0, buf_string(&text));
	if (!*told)
		json_set_uint(notice, "duration_ns", 0); /* of unsampled time */
	return notice;
}
