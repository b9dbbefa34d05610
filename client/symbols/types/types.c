/* SPDX-License-Identifier: MIT */
#include "symbols/types/types.h"

#include "base/json.h"
#include "record/mem.h"
#include "symbols/types/instruction.h"
#include "symbols/types/walk.h"

/* Where a sample's ip is, seen from the instruction that made its access. */
enum ip_place {
	IP_AT,
	IP_AFTER,
	IP_ELSEWHERE,
};

static enum ip_place places[] = { IP_AT, IP_AFTER, IP_ELSEWHERE };

void sample_types_done(struct sample_types *types)
{
	type_catalog_done(&types->catalog);
	table_done(&types->events);
	text_unref(types->recent_event);
}

/* Of the events that are not precise, only faults and breakpoints have an address. */
void sample_types_configure(struct sample_types *types, struct json_object *config)
{
	struct json_object *events = json_get(config, "events", json_type_array);

	types->recent_event = text_unref(types->recent_event);
	json_for_each(event, events) {
		const char *name = json_get_string(event, "name") ?: "";
		bool is_breakpoint = json_has(event, "breakpoint") || startswith(name, "mem:");

		table_put(&types->events, hash_bytes(name, strlen(name)),
			  &places[is_breakpoint			    ? IP_AFTER
				  : json_get_uint(event, "precise") ? IP_ELSEWHERE
								    : IP_AT]);
	}
}

static ALWAYS_INLINE enum ip_place ip_place(struct sample_types *types, const struct sample *sample)
{
	/* Such a fault or breakpoint is for the instruction itself. */
	if (sample->addr - sample->ip < INSTRUCTION_BYTES_MAX)
		return IP_ELSEWHERE;
	if (sample->has & HAS(EXACT))
		return sample->exact ? IP_AT : IP_ELSEWHERE;
	if (!(sample->has & HAS(EVENT)))
		return IP_ELSEWHERE;
	if (sample->event != types->recent_event) {
		text_unref(types->recent_event);
		types->recent_event = text_ref(sample->event);
		types->recent_place = table_get(&types->events,
						hash_bytes(sample->event->str, sample->event->len));
	}
	return types->recent_place ? *(const enum ip_place *)types->recent_place : IP_ELSEWHERE;
}

bool sample_ip_made_access(struct sample_types *types, const struct sample *sample)
{
	return (sample->has & HAS(IP)) && ip_place(types, sample) == IP_AT;
}

/* Go has its own rules for calls, and a merged function has the DWARF of only one of its sources.
 */
static struct typed_function *function_at(struct binary *binary, uint64_t address)
{
	const struct symbol *symbol = symtab_function(&binary->symtab, address);
	struct typed_function *function;
	Dwarf_Die die;

	if (!debuginfo_frames(binary->info, address, &die, 1))
		return NULL;
	function = table_get(&binary->typed_functions, (uintptr_t)die.addr);
	if (function)
		return function;

	if (die_language(&die) != DW_LANG_Go &&
	    !(symbol && symtab_is_merged(&binary->symtab, symbol)))
		function = walk_function(binary, &die);
	function = function ?: calloc(1, sizeof(*function));
	table_put(&binary->typed_functions, (uintptr_t)die.addr, function);
	return function;
}

size_t code_access_size(const struct code *code)
{
	struct instruction instruction;

	/* The section may end before the longest instruction would. */
	for (size_t size = INSTRUCTION_BYTES_MAX; code->typed && size; size--) {
		const uint8_t *bytes = contents_at(&code->typed->contents, code->address, size);

		if (!bytes)
			continue;
		if (instruction_decode(&instruction, code->address, bytes, size) &&
		    instruction_accesses_memory(&instruction))
			return instruction.memory.size;
		break;
	}
	return 0;
}

/* A stub of the PLT and libc's string functions are assembly code, but what they read is known. */
static struct typed_instruction *by_purpose(const struct code *code)
{
	const struct text *name = code->function->name;
	const char *file = code->line ? strrchr(code->line->file->str, '.') : NULL;
	struct typed_instruction found = { { code->address, code->address + 1 },
					   .also_pushes = true };

	if (name && !code->line && name->len > 4 && streq(name->str + name->len - 4, "@plt"))
		found.type_name = "function *";
	else if (name && file && streq(file, ".S") && !strstr(name->str, "case") &&
		 (startswith(name->str, "__str") || startswith(name->str, "__stp")))
		found.type_name = "char";
	return found.type_name ? memcpy(store_alloc(code->typed->store, sizeof(found)), &found,
					sizeof(found))
			       : NULL;
}

/* The instruction at @code or just before it; or NULL if its type is unknown. */
static struct typed_instruction *instruction_at(const struct code *code, enum ip_place place)
{
	const uint64_t address = code->address - (place == IP_AFTER), key = 2 * address + place;
	struct binary *binary = code->typed;
	void *found = table_get(&binary->typed_instructions, key);
	struct typed_instruction *at;
	struct typed_function *function;

	if (found)
		return found != binary ? found : NULL;

	at = place == IP_AT ? by_purpose(code) : NULL;
	if (!at && (function = function_at(binary, address)))
		at = spans_find(function->instructions, function->n, sizeof(*at), address);
	if (at && (place == IP_AFTER ? at->span.end : at->span.start) != code->address)
		at = NULL;
	table_put(&binary->typed_instructions, key, at ?: (void *)binary);
	return at;
}

static NOINLINE const struct typed_access *name_instruction(struct type_catalog *catalog,
							    const struct typed_instruction *at)
{
	struct type_route route;

	if (at->type_name)
		return type_catalog_given(catalog, at->type_name, NULL);
	if (!route_find(&at->address, at->size, &route))
		return NULL;
	for (size_t i = 0; at->is_repeated && i < route.n; i++)
		if (route.steps[i].layout->kind == LAYOUT_RECORD)
			route.n = i + 1;
	return type_catalog_access(catalog, &route);
}

static bool may_be_a_push(const struct typed_instruction *at, const struct sample *sample,
			  const struct datum *datum)
{
	return at->also_pushes && (datum->object->kind == OBJECT_STACK ||
				   (at->size && (sample->has & HAS(MEM)) &&
				    streq(mem_describe(sample->mem).op ?: "", "store")));
}

static const struct typed_access *by_instruction(struct sample_types *types,
						 const struct sample *sample,
						 const struct code *code, const struct datum *datum)
{
	const enum ip_place place =
		code->typed && (sample->has & HAS(ADDR)) ? ip_place(types, sample) : IP_ELSEWHERE;
	struct typed_instruction *at = NULL;

	if (place == IP_AT && !code->instruction)
		((struct code *)code)->instruction = instruction_at(code, place);
	if (place != IP_ELSEWHERE)
		at = place == IP_AT ? code->instruction : instruction_at(code, place);
	if (!at || may_be_a_push(at, sample, datum))
		return NULL;
	at->access = at->access ?: name_instruction(&types->catalog, at);
	/* A breakpoint's address may be that of any member that a wide access covers. */
	return at->access && (place == IP_AT || at->size <= at->access->size) ? at->access : NULL;
}

/* All elements of an array have one type, and so one entry in the cache. */
static NOINLINE const struct global_type *by_address(struct sample_types *types,
						     const struct layout *layout, uint64_t offset)
{
	struct global_type *known;
	struct type_route route;

	for (; layout->element; layout = layout->element)
		offset = layout->element->size > 1 ? offset % layout->element->size : 0;
	known = &types->globals[((uintptr_t)layout + offset) * UINT64_C(0x9e3779b97f4a7c15) >>
				(64 - GLOBAL_CACHE_BITS)];
	if (known->layout == layout && known->offset == offset)
		return known;

	*known = (struct global_type){ layout, offset };
	if (route_find(&(struct typed_address){ layout, (int64_t)offset, .is_single = true }, 1,
		       &route)) {
		known->access = type_catalog_access(&types->catalog, &route);
		known->is_final = !route.is_storage && route_has_record(&route);
	}
	return known;
}

const struct typed_access *sample_types_find(struct sample_types *types,
					     const struct sample *sample, const struct code *code,
					     const struct datum *datum)
{
	const struct layout *layout = datum->has_offset ? object_layout(datum->object) : NULL;
	const struct global_type *global = layout ? by_address(types, layout, datum->offset) : NULL;
	const struct typed_access *access =
		global && global->is_final ? NULL : by_instruction(types, sample, code, datum);

	if (global && global->access && (!access || !access->member))
		access = global->access;
	if (!access && (sample->has & HAS(DATA_TYPE)))
		access = type_catalog_given(&types->catalog, sample->data_type->str,
					    sample->has & HAS(MEMBER) ? sample->member->str : NULL);
	return access;
}
