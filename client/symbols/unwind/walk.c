/* SPDX-License-Identifier: MIT */
#include "symbols/unwind/walk.h"

/* No frame is at this address, so whatever is computed from it fails. */
#define VALUE_UNKNOWN KERNEL_START
#define PREFETCH_BYTES (2 * KIB)
#define CACHE_LINE_BYTES 64

enum step {
	STEP_STUCK = WALK_STUCK,
	STEP_TOO_DEEP = WALK_TOO_DEEP,
	STEP_WHOLE = WALK_WHOLE,
	STEP_TAKEN,
};

static inline enum step read_word(const struct stack_walk *walk, uint64_t address, size_t word,
				  uint64_t *ret)
{
	const uint64_t at = address - walk->stack_start;
	uint32_t narrow;

	if (unlikely(at > walk->stack.n || walk->stack.n - at < word))
		return at < 64 * MIB ? STEP_TOO_DEEP : STEP_STUCK;
	if (likely(word == sizeof(*ret))) {
		memcpy(ret, walk->stack.at + at, sizeof(*ret));
	} else {
		memcpy(&narrow, walk->stack.at + at, sizeof(narrow));
		*ret = narrow;
	}
	return STEP_TAKEN;
}

static inline uint64_t place_address(const struct stack_walk *walk, struct frame_place place)
{
	return walk->regs[place.base] + (uint64_t)(int64_t)place.offset;
}

static inline enum step read_place(const struct stack_walk *walk, struct frame_place place,
				   size_t word, uint64_t *ret)
{
	enum step step = STEP_TAKEN;

	*ret = place_address(walk, place);
	if (place.loads)
		step = read_word(walk, *ret, word, ret);
	*ret += (uint64_t)(int64_t)place.addend;
	return step;
}

/* In an epilogue, compilers leave the rule of a register that has been popped as it was. */
static inline uint64_t callers_register(const struct stack_walk *walk,
					const struct frame_rule *rule, enum frame_base reg)
{
	const struct frame_place place = rule->saved[reg];
	uint64_t value;

	if (place.base > BASE_CFA)
		return place.base == BASE_UNCHANGED ? walk->regs[reg] : VALUE_UNKNOWN;
	if (place.loads && place_address(walk, place) < walk->regs[BASE_SP])
		return walk->regs[reg];
	return read_place(walk, place, rule->word, &value) == STEP_TAKEN ? value : VALUE_UNKNOWN;
}

static inline enum step step_by_rule(struct stack_walk *walk, const struct frame_rule *rule,
				     uint64_t *ip)
{
	enum step step = read_place(walk, rule->cfa, rule->word, &walk->regs[BASE_CFA]);
	uint64_t bx;

	if (step == STEP_TAKEN)
		step = read_place(walk, rule->ip, rule->word, ip);
	if (step != STEP_TAKEN)
		return step;
	if (walk->regs[BASE_CFA] <= walk->regs[BASE_SP])
		return STEP_STUCK;
	bx = callers_register(walk, rule, BASE_BX);
	walk->regs[BASE_BP] = callers_register(walk, rule, BASE_BP);
	walk->regs[BASE_BX] = bx;
	walk->regs[BASE_SP] = walk->regs[BASE_CFA];
	return STEP_TAKEN;
}

static enum step step_by_frame_pointer(struct stack_walk *walk, uint8_t word, uint64_t *ip)
{
	const struct frame_rule rule = {
		.cfa = { 2 * word, 0, BASE_BP },
		.ip = { -word, 0, BASE_CFA, true },
		.saved = { { .base = BASE_UNKNOWN }, { -2 * word, 0, BASE_CFA, true } },
		.word = word,
	};

	if (walk->regs[BASE_BP] < walk->regs[BASE_SP] || walk->regs[BASE_BP] % word)
		return STEP_STUCK;
	return step_by_rule(walk, &rule, ip);
}

/*
 * If code without a rule has no frame, then bp is a caller's, and following it would skip that
 * caller. Its return address would then lie below bp: on top of the stack, or anywhere and in a
 * function that keeps a frame. Code that saves bp without setting it, as a JVM's does, leaves the
 * value of bp just below its return address.
 */
static bool may_be_frameless(const struct stack_walk *walk, uint8_t word, bool interrupted)
{
	const uint64_t sp = walk->regs[BASE_SP];
	uint64_t value, below = 0;

	for (uint64_t at = sp;
	     at < walk->regs[BASE_BP] && read_word(walk, at, word, &value) == STEP_TAKEN;
	     at += word) {
		const struct frame_rule *rule = walk->rules->find(walk->rules, value - 1);
		const bool may_return =
			(interrupted && at <= sp + word) || below == walk->regs[BASE_BP];

		if (rule->keeps_frame || (may_return && rule->kind != FRAME_NO_CODE))
			return true;
		below = value;
	}
	return false;
}

/* Go's frame pointers also lead from one stack to another, which the size of a frame does not. */
static enum step step_in_go(struct stack_walk *walk, const struct frame_rule *rule,
			    bool interrupted, uint64_t *ip)
{
	const uint64_t own_frame = place_address(walk, rule->cfa) - 2 * (uint64_t)rule->word;
	struct frame_rule by_size = *rule;

	if (!interrupted && !walk->regs[BASE_BP])
		return STEP_WHOLE;
	if (rule->keeps_frame && (!interrupted || walk->regs[BASE_BP] == own_frame))
		return step_by_frame_pointer(walk, rule->word, ip);
	by_size.ip = (struct frame_place){ -rule->word, 0, BASE_CFA, true };
	by_size.saved[BASE_BX].base = BASE_UNKNOWN;
	by_size.saved[BASE_BP].base = BASE_UNCHANGED;
	return step_by_rule(walk, &by_size, ip);
}

static inline enum step step_up(struct stack_walk *walk, const struct frame_rule *rule,
				bool interrupted, uint64_t *ip)
{
	if (likely(rule->kind == FRAME_CALL) || rule->kind == FRAME_SIGNAL)
		return step_by_rule(walk, rule, ip);
	if (rule->kind == FRAME_GO)
		return step_in_go(walk, rule, interrupted, ip);
	if (rule->kind == FRAME_BARE && !may_be_frameless(walk, rule->word, interrupted))
		return step_by_frame_pointer(walk, rule->word, ip);
	return rule->kind == FRAME_OUTERMOST ? STEP_WHOLE : STEP_STUCK;
}

enum walk_end stack_walk(struct stack_walk *walk, uint64_t ip)
{
	const size_t room = walk_room(walk->stack);
	bool interrupted = true;

	/* The copy has left the cache by now, and each step would wait for its own line. */
	for (size_t at = 0; at < MIN(walk->stack.n, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
		__builtin_prefetch(walk->stack.at + at);
	for (walk->n = 0; walk->n < room;) {
		const struct frame_rule *rule = walk->rules->find(walk->rules, ip - !interrupted);
		enum step step;

		if (rule->kind == FRAME_NO_CODE)
			break;
		/* No call precedes an interrupted instruction, or the code that ends a handler. */
		walk->frames[walk->n] =
			ip + (walk->n && (interrupted || rule->kind == FRAME_SIGNAL));
		walk->n++;
		step = step_up(walk, rule, interrupted, &ip);
		if (step != STEP_TAKEN)
			return (enum walk_end)step;
		interrupted = rule->kind == FRAME_SIGNAL;
	}
	return WALK_STUCK;
}
