// SPDX-License-Identifier: MIT
#include "export/stacks.h"

#include <limits.h>

#include "record/mem.h"

void stacks_done(struct stacks *stacks)
{
	table_done_free(&stacks->by_hash);
	table_done(&stacks->known_events);
	table_done(&stacks->levels);
	text_pool_done(&stacks->texts);
	identities_done(&stacks->identities);
	buf_done(&stacks->frames);
	free(stacks->all);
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

static struct stack *stacks_get(struct stacks *stacks, const struct stack_labels *labels,
				const struct code *const *frames, size_t depth)
{
	const size_t size = depth * sizeof(*frames);
	uint64_t key = hash_bytes(labels, sizeof(*labels)) + hash_bytes(frames, size);
	struct stack *stack;

	for (; (stack = table_get(&stacks->by_hash, key)); key++)
		if (stack->depth == depth && !memcmp(&stack->labels, labels, sizeof(*labels)) &&
		    !memcmp(stack->frames, frames, size))
			return stack;

	stacks_note_event(stacks, labels->event);
	array_grow(&stacks->all, stacks->n);
	stack = malloc(sizeof(*stack) + size);
	table_put(&stacks->by_hash, key, stack);
	*stack = (struct stack){ .depth = depth, .labels = *labels };
	memcpy(stack->frames, frames, size);
	return stacks->all[stacks->n++] = stack;
}

/* The level as the reports name it, so that "L1 miss" and "remote RAM" are levels of their own. */
static const char *stacks_level(struct stacks *stacks, uint64_t raw)
{
	const struct text *name = table_get(&stacks->levels, raw);

	if (!name) {
		const struct mem_source mem = mem_describe(raw);
		char text[64] = "";

		if (mem.level)
			snprintf(text, sizeof(text), "%s%s%s", mem.remote ? "remote " : "",
				 mem.level, mem.hit ? "" : " miss");
		name = text_pool_get(&stacks->texts, text, strlen(text));
		table_put(&stacks->levels, raw, (void *)name);
	}
	return name->len ? name->str : NULL;
}

static void stacks_label(struct stacks *stacks, struct symbols *symbols,
			 const struct process *process, const struct sample *sample,
			 struct stack_labels *labels)
{
	const struct text *event = stacks->hit.event->name;

	labels->event =
		(sample->has & HAS(EVENT)) || !streq(event->str, "[unknown]") ? event : NULL;
	if (sample->has & HAS(COMM))
		labels->comm = text_pool_get(&stacks->texts, sample->comm->str, sample->comm->len);
	if (stacks->by_data && (sample->has & HAS(MEM)))
		labels->level = stacks_level(stacks, sample->mem);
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

	if (record->type == RECORD_CONFIG)
		identities_take(&stacks->identities, record);
	if (!record_is_sample(record))
		return;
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
