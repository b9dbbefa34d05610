/* SPDX-License-Identifier: MIT */
/* Finds and caches the rule of each address, and applies the walk to samples. */
#include "symbols/unwind/unwind.h"

#include "symbols/internal.h"
#include "symbols/unwind/walk.h"

#define RULE_CACHE_BITS 14
#define ENTRY_CODE_BYTES 128 /* the loader's entry point has no rules */
#define SKID_FRAMES_MAX                                                          \
	4 /* the calls that may begin between a precise sample and its interrupt \
	   */
#define CONVINCING_FRAMES 4

struct unwinder {
	struct rule_source rules;
	struct symbols *symbols;
	const struct process *process; /* of the current sample */
	struct buf frames, other_frames;
	/* A process's version is never used again, so these entries need no invalidation. */
	struct {
		uint64_t version, address;
		const struct frame_rule *rule;
	} cache[1 << RULE_CACHE_BITS];
};

static const struct frame_rule no_code = { .kind = FRAME_NO_CODE };
static const struct frame_rule no_file = { .kind = FRAME_NO_FILE };
static const struct frame_rule compiled = { .kind = FRAME_BARE, .word = sizeof(uint64_t) };

static void read_rule(struct binary *binary, uint64_t address, struct frame_rule *rule)
{
	GElf_Ehdr header = { 0 };
	uint32_t size;

	gelf_getehdr(binary->file.elf, &header);
	rule->word = header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	rule->function = symtab_function(&binary->symtab, address);
	if (!arch_runs_elf(header.e_machine, rule->word)) {
		rule->kind = FRAME_NO_FILE;
	} else if (binary->go && go_frame_size(binary->go, address, &size) && rule->word == 8) {
		rule->kind = go_switches_stacks(binary->go, address) ? FRAME_UNUSABLE : FRAME_GO;
		rule->cfa = (struct frame_place){ (int32_t)size + rule->word, 0, BASE_SP };
		rule->keeps_frame = size;
	} else if (!frame_rule_read(rule, &binary->symtab.frames, address) &&
		   !frame_rule_read(rule, &binary->debug_frames, address)) {
		rule->kind = header.e_entry && address - header.e_entry < ENTRY_CODE_BYTES &&
					     strstr(binary->path->str, "/ld-")
				     ? FRAME_OUTERMOST
				     : FRAME_BARE;
	}
}

static const struct frame_rule *binary_rule(struct binary *binary, uint64_t address)
{
	struct frame_rule *rule = table_get(&binary->rules, address);

	if (rule)
		return rule;
	rule = store_alloc(binary->store, sizeof(*rule));
	if (!rule || table_put(&binary->rules, address, rule) < 0)
		return &no_file;
	read_rule(binary, address, rule);
	return rule;
}

static NOINLINE const struct frame_rule *look_up(struct unwinder *unwinder, uint64_t address)
{
	const struct process *process = unwinder->process;
	const struct mapping *mapping = process_find(process, address);
	struct binary *binary;
	uint64_t bias;

	if (!mapping || !mapping_is_code(mapping))
		return &no_code;
	binary = symbols_code_file(unwinder->symbols, process, mapping, &bias);
	if (binary)
		return binary_rule(binary, address - bias);
	return mapping_is_compiled(mapping) ? &compiled : &no_file;
}

static const struct frame_rule *find_rule(struct rule_source *source, uint64_t address)
{
	struct unwinder *unwinder = container_of(source, struct unwinder, rules);
	const uint64_t version = unwinder->process->version;
	__auto_type cached = &unwinder->cache[cache_slot(version, address, RULE_CACHE_BITS)];

	if (unlikely(cached->version != version || cached->address != address || !cached->rule)) {
		cached->version = version;
		cached->address = address;
		cached->rule = look_up(unwinder, address);
	}
	return cached->rule;
}

struct unwinder *unwinder_new(struct symbols *symbols, bool alone)
{
	struct unwinder *unwinder = calloc(1, sizeof(*unwinder));

	unwinder->rules.find = find_rule;
	unwinder->symbols = symbols;
	symbols->store.only_unwinds = alone;
	return unwinder;
}

struct unwinder *unwinder_free(struct unwinder *unwinder)
{
	if (unwinder) {
		buf_done(&unwinder->frames);
		buf_done(&unwinder->other_frames);
	}
	free(unwinder);
	return NULL;
}

static uint64_t user_register(const struct sample *sample, int reg)
{
	const struct sample_regs *regs = &sample->user_regs;

	return regs->mask & BIT(reg) ? regs->at[__builtin_popcountll(regs->mask & (BIT(reg) - 1))]
				     : KERNEL_START;
}

static enum walk_end walk_from(struct stack_walk *walk, const struct sample *sample, uint64_t ip,
			       int64_t sp_change)
{
	walk->regs[BASE_BX] = user_register(sample, REG_BX);
	walk->regs[BASE_BP] = user_register(sample, REG_BP);
	walk->regs[BASE_SP] = walk->stack_start + (uint64_t)sp_change;
	return stack_walk(walk, ip);
}

static bool is_convincing(const struct stack_walk *walk, enum walk_end end)
{
	return end == WALK_WHOLE || (end == WALK_TOO_DEEP && walk->n >= CONVINCING_FRAMES);
}

/* Whether the second frame is a direct call of the first one's function. */
static bool caller_is_proved(struct unwinder *unwinder, const struct stack_walk *walk)
{
	const void *function = find_rule(walk->rules, walk->frames[0])->function;
	const uint64_t target =
		walk->n > 1
			? symbols_call_target(unwinder->symbols, unwinder->process, walk->frames[1])
			: 0;

	return function && target && find_rule(walk->rules, target)->function == function;
}

/* Drops the calls that began after the sample at @ip. False if its function is not on the stack. */
static bool rewind_to(struct stack_walk *walk, uint64_t ip)
{
	const void *function = find_rule(walk->rules, ip)->function;

	for (size_t i = 0; function && i < MIN(walk->n, SKID_FRAMES_MAX); i++) {
		if (find_rule(walk->rules, walk->frames[i] - !!i)->function != function)
			continue;
		walk->n -= i;
		memmove(walk->frames, walk->frames + i, walk->n * sizeof(*walk->frames));
		walk->frames[0] = ip;
		return true;
	}
	return false;
}

static bool walks_agree(const struct stack_walk *a, const struct stack_walk *b)
{
	return a->n == b->n && !memcmp(a->frames, b->frames, a->n * sizeof(*a->frames));
}

/*
 * A precise sample's stack is copied at the interrupt, some instructions later. Its sp and bp are
 * the interrupt's or, with newer kernels and CPUs, those just after the sampled instruction, and
 * the sample does not say which. So the walk is tried from both places. A walk with the wrong sp
 * usually leaves the code, but may also meet an outer return address. Therefore one counts only if
 * a direct call proves its caller, or if no other walk contradicts it.
 */
static enum walk_end walk_precise(struct unwinder *unwinder, struct stack_walk *walk,
				  const struct sample *sample, uint64_t *other_frames)
{
	static const int64_t sp_changes[] = { 0, 8, -8 };
	const bool moves = symbols_may_move_stack(unwinder->symbols, unwinder->process, sample->ip);
	struct stack_walk late = *walk;
	enum walk_end end, late_end;
	bool late_holds, late_fits, holds = false;

	late.frames = other_frames;
	late_end = walk_from(&late, sample, user_register(sample, REG_IP), 0);
	late_holds = is_convincing(&late, late_end);
	late_fits = late_holds && rewind_to(&late, sample->ip);
	if (!late_fits || !caller_is_proved(unwinder, &late)) {
		for (size_t i = 0; i < (moves ? ARRAY_SIZE(sp_changes) : 1); i++) {
			end = walk_from(walk, sample, sample->ip, sp_changes[i]);
			holds = is_convincing(walk, end);
			if (holds && (caller_is_proved(unwinder, walk) || (!moves && !late_holds)))
				return end;
		}
		if (!late_fits || moves || (holds && !walks_agree(walk, &late))) {
			walk->n = MIN(walk->n, 1);
			return WALK_STUCK;
		}
	}
	walk->n = late.n;
	memcpy(walk->frames, late.frames, late.n * sizeof(*late.frames));
	return late_end;
}

static size_t kernel_frames(const struct sample *sample)
{
	size_t n = 0;

	while (n < sample->stack.n && is_kernel_address(sample->stack.at[n]))
		n++;
	return n;
}

static void set_stack(struct sample *sample, const uint64_t *frames, size_t n, bool cut)
{
	sample->stack = (struct sample_stack){ n, frames };
	sample->stack_cut = true;
	sample->has &= ~(HAS(STACK) | HAS(STACK_CUT));
	sample->has |= (n ? HAS(STACK) : 0) | (cut ? HAS(STACK_CUT) : 0);
}

void unwinder_unwind(struct unwinder *unwinder, const struct process *process,
		     struct sample *sample)
{
	const uint64_t needs = HAS(STACK) | HAS(USER_REGS) | HAS(USER_STACK);
	const uint64_t precise = HAS(EXACT) | HAS(IP) | HAS(MODE), had = sample->has;
	struct stack_walk walk = { &unwinder->rules };
	uint64_t *frames, *other_frames;
	size_t n_kernel, size;
	enum walk_end end;

	sample->has &= ~(HAS(USER_REGS) | HAS(USER_STACK));
	if ((had & needs) != needs || !process)
		return;
	n_kernel = kernel_frames(sample);
	size = (n_kernel + walk_room(sample->user_stack)) * sizeof(*frames);
	frames = (void *)buf_reserve(&unwinder->frames, size);
	other_frames = (void *)buf_reserve(&unwinder->other_frames, size);

	unwinder->process = process;
	for (size_t i = 0; i < n_kernel; i++)
		frames[i] = sample->stack.at[i];
	walk.frames = frames + n_kernel;
	walk.stack = sample->user_stack;
	walk.stack_start = user_register(sample, REG_SP);
	if ((had & precise) == precise && sample->mode == MODE_USER)
		end = walk_precise(unwinder, &walk, sample, other_frames);
	else
		end = walk_from(&walk, sample, user_register(sample, REG_IP), 0);
	/* Without a known mapping, a sample in user mode still has its own instruction. */
	if (n_kernel + walk.n)
		set_stack(sample, frames, n_kernel + walk.n, end != WALK_WHOLE);
}

bool unwinder_is_whole(struct unwinder *unwinder, const struct process *process,
		       const struct sample *sample)
{
	const size_t n = sample->stack.n;

	unwinder->process = process;
	return process && n &&
	       find_rule(&unwinder->rules, sample->stack.at[n - 1] - (n > 1))->kind ==
		       FRAME_OUTERMOST;
}

void unwinder_check_chain(struct unwinder *unwinder, const struct process *process,
			  struct sample *sample, bool lenient)
{
	const struct sample_stack stack = sample->stack;
	const size_t first = kernel_frames(sample);

	unwinder->process = process;
	if (first == stack.n || (lenient && !process))
		return;
	for (size_t i = first; i < stack.n; i++) {
		const struct frame_rule *rule =
			process ? find_rule(&unwinder->rules, stack.at[i] - (i > first)) : &no_code;
		const bool is_last = i + 1 == stack.n;

		if (lenient && (rule == &no_file || rule->kind == FRAME_NO_FILE ||
				(rule == &no_code && i == first)))
			return;
		if (rule->kind == FRAME_NO_CODE) {
			set_stack(sample, stack.at, MAX(i, 1), true);
			return;
		}
		/* A goroutine's first function returns to one that has no frame. */
		if (rule->kind == FRAME_OUTERMOST ||
		    (rule->kind == FRAME_GO && is_last && i > first && !rule->keeps_frame)) {
			set_stack(sample, stack.at, i + 1, false);
			return;
		}
		if (is_last || !(rule->keeps_frame || rule == &compiled)) {
			set_stack(sample, stack.at, i + 1, true);
			return;
		}
	}
}
