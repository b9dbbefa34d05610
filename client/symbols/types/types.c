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
}

/* Of the events that are not precise, only faults and breakpoints have an address. */
void sample_types_configure(struct sample_types *types, struct json_object *config)
{
	struct json_object *events = json_get(config, "events", json_type_array);

	for (size_t i = 0; i < json_length(events); i++) {
		struct json_object *event = json_object_array_get_idx(events, i);
		const char *name = json_get_string(event, "name") ?: "";
		bool is_breakpoint = json_has(event, "breakpoint") || startswith(name, "mem:");

		table_put(&types->events, hash_bytes(name, strlen(name)),
			  &places[is_breakpoint			    ? IP_AFTER
				  : json_get_uint(event, "precise") ? IP_ELSEWHERE
								    : IP_AT]);
	}
}

static enum ip_place ip_place(const struct sample_types *types, const struct sample *sample)
{
	const enum ip_place *known;

	/* Such a fault or breakpoint is for the instruction itself. */
	if (sample->addr - sample->ip < INSTRUCTION_BYTES_MAX)
		return IP_ELSEWHERE;
	if (sample->has & HAS(EXACT))
		return sample->exact ? IP_AT : IP_ELSEWHERE;
	if (!(sample->has & HAS(EVENT)))
		return IP_ELSEWHERE;
	known = table_get(&types->events, hash_bytes(sample->event->str, sample->event->len));
	return known ? *known : IP_ELSEWHERE;
}

bool sample_ip_made_access(const struct sample_types *types, const struct sample *sample)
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

	if (!debuginfo_function(binary->info, address, &die))
		return NULL;
	function = table_get(&binary->typed_functions, (uintptr_t)die.addr);
	if (function)
		return function;

	if (die_language(&die) != DW_LANG_Go &&
	    !(symbol && symtab_is_merged(&binary->symtab, symbol)))
		function = walk_function(binary, &die);
	function = function ?: calloc(1, sizeof(*function));
	if (function && table_put(&binary->typed_functions, (uintptr_t)die.addr, function) < 0)
		free(STEAL(function));
	return function;
}

/* The instruction that holds the byte at @address; or NULL if its type is unknown. */
static struct typed_instruction *instruction_at(struct binary *binary, uint64_t address)
{
	void *found = table_get(&binary->typed_instructions, address);
	struct typed_function *function;

	if (!found) {
		function = function_at(binary, address);
		found = function ? spans_find(function->instructions, function->n,
					      sizeof(*function->instructions), address)
				 : NULL;
		found = found ?: binary;
		table_put(&binary->typed_instructions, address, found);
	}
	return found != binary ? found : NULL;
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

static bool may_be_a_push(const struct sample *sample, struct datum datum)
{
	return datum.object->kind == OBJECT_STACK ||
	       ((sample->has & HAS(MEM)) && streq(mem_describe(sample->mem).op ?: "", "store"));
}

/* A stub of the PLT and libc's string functions are assembly code, but what they read is known. */
static const struct typed_access *by_purpose(struct sample_types *types, const struct code *code,
					     struct datum datum)
{
	const struct text *name = code->function->name;
	const char *file = code->line ? strrchr(code->line->file->str, '.') : NULL;

	if (datum.object->kind == OBJECT_STACK)
		return NULL;
	if (!code->line && name->len > 4 && streq(name->str + name->len - 4, "@plt"))
		return type_catalog_given(&types->catalog, "function *", NULL);
	if (file && streq(file, ".S") && datum.object->dso != code->function->dso &&
	    (startswith(name->str, "__str") || startswith(name->str, "__stp")))
		return type_catalog_given(&types->catalog, "char", NULL);
	return NULL;
}

static const struct typed_access *by_instruction(struct sample_types *types,
						 const struct sample *sample,
						 const struct code *code, struct datum datum)
{
	enum ip_place place = code->typed ? ip_place(types, sample) : IP_ELSEWHERE;
	struct typed_instruction *at;
	const struct typed_access *known;
	struct type_route route;

	if (place == IP_ELSEWHERE)
		return NULL;
	if (place == IP_AT && code->function->name && (known = by_purpose(types, code, datum)))
		return known;
	at = instruction_at(code->typed, code->address - (place == IP_AFTER));
	if (!at || (place == IP_AFTER ? at->span.end : at->span.start) != code->address ||
	    (at->also_pushes && may_be_a_push(sample, datum)))
		return NULL;

	if (!at->access && at->type_name)
		at->access = type_catalog_given(&types->catalog, at->type_name, NULL);
	if (!at->access && !at->type_name && route_find(&at->address, at->size, &route)) {
		for (size_t i = 0; at->is_repeated && i < route.n; i++)
			if (route.steps[i].layout->kind == LAYOUT_RECORD)
				route.n = i + 1;
		at->access = type_catalog_access(&types->catalog, &route);
	}
	/* A breakpoint's address may be that of any member that a wide access covers. */
	return at->access && (place == IP_AT || at->size <= at->access->size) ? at->access : NULL;
}

/* A global's address tells more than any instruction, unless the global is only storage. */
const struct typed_access *sample_types_find(struct sample_types *types,
					     const struct sample *sample, const struct code *code,
					     struct datum datum)
{
	const struct layout *layout = datum.has_offset ? object_layout(datum.object) : NULL;
	const struct typed_address address = { layout, (int64_t)datum.offset, .is_single = true };
	const struct typed_access *access = NULL;
	struct type_route route;
	bool in_global = layout && route_find(&address, 1, &route);

	if ((!in_global || route.is_storage || !route_has_record(&route)) &&
	    (sample->has & HAS(ADDR)))
		access = by_instruction(types, sample, code, datum);
	if (in_global && (!access || !access->member))
		access = type_catalog_access(&types->catalog, &route);
	if (!access && (sample->has & HAS(DATA_TYPE)))
		access = type_catalog_given(&types->catalog, sample->data_type->str,
					    sample->has & HAS(MEMBER) ? sample->member->str : NULL);
	return access;
}
