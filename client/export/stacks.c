// SPDX-License-Identifier: MIT
#include "export/stacks.h"

#include <limits.h>

#define NUMBER_BYTES_MAX 10

void stacks_close(struct stacks *stacks)
{
	free(STEAL(stacks->slots));
	table_done(&stacks->code_parts);
	table_done(&stacks->label_parts);
}

void stacks_done(struct stacks *stacks)
{
	stacks_close(stacks);
	table_done(&stacks->known_events);
	text_pool_done(&stacks->texts);
	identities_done(&stacks->identities);
	buf_done(&stacks->frames);
	buf_done(&stacks->key);
	buf_done(&stacks->all);
	free(stacks->parts);
	free(stacks->events);
}

static void stacks_note_event(struct stacks *stacks, const struct text *event)
{
	if (table_get(&stacks->known_events, (uintptr_t)event))
		return;
	array_grow(&stacks->events, stacks->n_events);
	stacks->events[stacks->n_events++] = event;
	table_put(&stacks->known_events, (uintptr_t)event, stacks);
}

/* Returns its number plus 1. */
static size_t stacks_add_part(struct stacks *stacks, struct table *table, uint64_t key,
			      struct stack_part part)
{
	array_grow(&stacks->parts, stacks->n_parts);
	stacks->parts[stacks->n_parts++] = part;
	table_put(table, key, (void *)stacks->n_parts);
	return stacks->n_parts;
}

static size_t stacks_number_labels(struct stacks *stacks, const struct stack_labels *labels)
{
	uint64_t key = hash_bytes(labels, sizeof(*labels));
	size_t known;

	for (; (known = (uintptr_t)table_get(&stacks->label_parts, key)); key++)
		if (!memcmp(&stacks->parts[known - 1].labels, labels, sizeof(*labels)))
			return known - 1;
	stacks_note_event(stacks, labels->event);
	known = stacks_add_part(stacks, &stacks->label_parts, key,
				(struct stack_part){ .labels = *labels });
	return known - 1;
}

static size_t stacks_number_code(struct stacks *stacks, const struct code *code)
{
	size_t known = (uintptr_t)table_get(&stacks->code_parts, (uintptr_t)code);

	if (unlikely(!known))
		known = stacks_add_part(stacks, &stacks->code_parts, (uintptr_t)code,
					(struct stack_part){ code });
	return known - 1;
}

static uint8_t *put_part(uint8_t *to, size_t number)
{
	for (; number >= 0x80; number >>= 7)
		*to++ = (uint8_t)(number | 0x80);
	*to++ = (uint8_t)number;
	return to;
}

static struct stack *stacks_at(const struct stacks *stacks, size_t slot)
{
	return (void *)(stacks->all.data + slot - 1);
}

/* The slot of the stack that has these parts, or the empty one where it belongs. */
static size_t *stacks_find(const struct stacks *stacks, const uint8_t *parts, size_t len)
{
	size_t i = hash_bytes(parts, len) * UINT64_C(0x9e3779b97f4a7c15) >> 24;

	for (;; i++) {
		size_t *slot = &stacks->slots[i & stacks->mask];

		if (!*slot || (stacks_at(stacks, *slot)->len == len &&
			       !memcmp(stacks_at(stacks, *slot)->parts, parts, len)))
			return slot;
	}
}

static void stacks_grow(struct stacks *stacks)
{
	free(stacks->slots);
	stacks->mask = (2 * stacks->mask + 1) | 255;
	stacks->slots = calloc(stacks->mask + 1, sizeof(*stacks->slots));
	stacks_for_each(stack, stacks)
		*stacks_find(stacks, stack->parts, stack->len) =
			(size_t)((const char *)stack - stacks->all.data) + 1;
}

static struct stack *stacks_get(struct stacks *stacks, const struct stack_labels *labels,
				const struct code *const *frames, size_t depth)
{
	uint8_t *parts = (void *)buf_reserve(&stacks->key, (1 + depth) * NUMBER_BYTES_MAX);
	uint8_t *end = put_part(parts, stacks_number_labels(stacks, labels));
	struct stack *stack;
	size_t *slot, len;

	while (depth--)
		end = put_part(end, stacks_number_code(stacks, frames[depth]));
	len = (size_t)(end - parts);
	if (stacks->n >= stacks->mask / 3 * 2)
		stacks_grow(stacks);
	slot = stacks_find(stacks, parts, len);
	if (*slot)
		return stacks_at(stacks, *slot);

	stack = (void *)buf_reserve(&stacks->all, stack_size(len));
	*stack = (struct stack){ .len = (uint32_t)len };
	memcpy(stack->parts, parts, len);
	*slot = stacks->all.len + 1;
	stacks->all.len += stack_size(len);
	stacks->n++;
	return stack;
}

const struct code *const *stack_frames(struct stacks *stacks, const struct stack *stack,
				       size_t *ret_depth)
{
	const struct code **frames =
		(void *)buf_reserve(&stacks->frames, stack->len * sizeof(*frames));
	const uint8_t *at = stack->parts;
	size_t first = stack->len;

	stack_next_part(&at);
	while (at < stack->parts + stack->len)
		frames[--first] = stacks->parts[stack_next_part(&at)].code;
	*ret_depth = stack->len - first;
	return frames + first;
}

static void stacks_label(struct stacks *stacks, struct symbols *symbols,
			 const struct process *process, const struct sample *sample,
			 struct stack_labels *labels)
{
	const struct text *event = stacks->hit.event->name;
	const struct data_source *source = stacks->by_data ? hit_source(&stacks->hit) : NULL;

	labels->event =
		(sample->has & HAS(EVENT)) || !streq(event->str, "[unknown]") ? event : NULL;
	if (sample->has & HAS(COMM))
		labels->comm = text_pool_get(&stacks->texts, sample->comm->str, sample->comm->len);
	if (stacks->by_data && (sample->has & HAS(CGROUP)))
		labels->cgroup =
			text_pool_get(&stacks->texts, sample->cgroup->str, sample->cgroup->len);
	if (source && source->mem.level) {
		labels->level = source->mem.level;
		labels->remote = source->mem.remote;
		labels->missed = !source->mem.hit;
	}
	if (stacks->by_data && (sample->has & (HAS(ADDR) | HAS(OBJECT)))) {
		labels->object = symbols_sample_data(symbols, process, sample).object;
		labels->access = symbols_sample_access(symbols, process, sample);
	}
}

/* A data breakpoint traps after the access. Puts the access itself at the head of @frames. */
static const struct code *const *stacks_step_back(struct stacks *stacks, struct hit *hit,
						  const struct code *const *frames, size_t depth)
{
	const struct code **copy = (void *)buf_reserve(&stacks->frames, depth * sizeof(*frames));

	memcpy(copy, frames, depth * sizeof(*frames));
	copy[0] = hit_code(hit);
	return copy;
}

void stacks_add(struct stacks *stacks, struct symbols *symbols, const struct process *process,
		const struct record *record)
{
	const struct sample *sample = &record->sample;
	double weights[WEIGHT_COUNT] = { [WEIGHT_SAMPLES] = 1 };
	struct hit *hit = &stacks->hit;
	const struct code *source, *const *frames = &source;
	struct stack_labels labels = { 0 };
	struct stack *stack;
	size_t depth = 1;

	*hit = (struct hit){ sample, process, .symbols = symbols,
			     .is_branch = record->type == RECORD_BRANCH };
	identities_weigh(&stacks->identities, hit);
	stacks_label(stacks, symbols, process, sample, &labels);

	if (sample->has & HAS(FROM))
		source = symbols_code(symbols, process, sample->from);
	else
		frames = symbols_sample_stack(symbols, process, sample, &depth);
	if (hit->event->watch && !hit->is_branch)
		frames = stacks_step_back(stacks, hit, frames, depth);
	stack = stacks_get(stacks, &labels, frames, depth);

	weights[WEIGHT_PERIOD] = (double)hit->weight;
	weights[WEIGHT_LATENCY] = hit->wait;
	for (enum weight i = 0; i < WEIGHT_COUNT; i++) {
		stack->weights[i] += weights[i];
		stacks->totals[i] += weights[i];
	}
}

const struct text *stacks_name(struct stacks *stacks, const struct function *function)
{
	char name[NAME_MAX + 3];

	if (function->name || !function->dso || !streq(function->label->str, "[unknown]"))
		return function->label;
	if (function->dso->str[0] == '[')
		return function->dso;
	snprintf(name, sizeof(name), "[%.*s]", NAME_MAX, basename(function->dso->str));
	return text_pool_get(&stacks->texts, name, strlen(name));
}
