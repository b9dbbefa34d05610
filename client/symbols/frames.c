/* SPDX-License-Identifier: MIT */
/*
 * `frame` records: the names of the code on a recording's stacks. Each is written once, before the
 * first sample that needs it, and holds for that offset of that file in every process.
 */
#include "base/json.h"
#include "symbols/internal.h"

/* Kernel code belongs to no process, and compiled code to one. */
static uint64_t frame_key(struct symbols *symbols, const struct process *process, uint64_t address)
{
	const struct mapping *mapping = process_find(process, address);
	uint64_t words[3] = { address };

	if (mapping && !mapping_is_compiled(mapping)) {
		words[0] = address - mapping->start + mapping->offset;
		words[1] = (uintptr_t)symbols_image(symbols, process, mapping);
	} else if (process && !is_kernel_address(address)) {
		words[2] = process->serial;
	}
	return hash_bytes(words, sizeof(words));
}

const struct code *frames_find(struct symbols *symbols, const struct process *process,
			       uint64_t address)
{
	return symbols->frames_read.count
		       ? table_get(&symbols->frames_read, frame_key(symbols, process, address))
		       : NULL;
}

static const struct text *read_text(struct store *store, struct json_object *json, const char *key)
{
	const char *text = json_get_string(json, key);

	return text ? store_text(store, text) : NULL;
}

static uint64_t read_hex(struct json_object *json, const char *key)
{
	return strtoull(json_get_string(json, key) ?: "", NULL, 16);
}

static const struct function *read_function(struct symbols *symbols, struct json_object *json)
{
	struct store *store = &symbols->store;
	const struct text *name = read_text(store, json, "sym");
	const struct function read = {
		name,
		name ?: read_text(store, json, "label") ?: symbols->unknown_function.label,
		read_text(store, json, "dso"),
		read_hex(json, "start"),
		json_get_uint(json, "size"),
	};
	const uint64_t key = hash_bytes(&read, sizeof(read));
	struct function *function = table_get(&symbols->frame_functions, key);

	if (name && !read.size)
		return store_function(store, read.dso, name);
	if (function)
		return function;
	return memcpy(store_put(store, &symbols->frame_functions, key, sizeof(read)), &read,
		      sizeof(read));
}

static void read_inlined(struct store *store, struct json_object *list, struct code *code)
{
	const size_t n = json_length(list);
	CLEANUP(freep) struct inlined_frame *frames = n ? calloc(n, sizeof(*frames)) : NULL;

	for (size_t i = 0; frames && i < n; i++) {
		struct json_object *entry = json_object_array_get_idx(list, i);

		frames[i].function =
			store_function(store, code->function->dso, read_text(store, entry, "sym"));
		frames[i].called_at = store_line_of(store, read_text(store, entry, "called_at"));
	}
	if (frames)
		store_inlined(store, code, frames, n);
}

void frames_observe(struct symbols *symbols, const struct tasks *tasks, struct json_object *json)
{
	const struct process *process = tasks_process(tasks, (uint32_t)json_get_uint(json, "pid"));
	const uint64_t address = read_hex(json, "address");
	struct store *store = &symbols->store;
	struct code *code = store_alloc(store, sizeof(*code));
	const uint64_t key = frame_key(symbols, process, address);

	code->function = read_function(symbols, json);
	code->line = store_line_of(store, read_text(store, json, "line"));
	code->address = read_hex(json, "file_address");
	read_inlined(store, json_get(json, "inlined", json_type_array), code);
	/* Compiled code may be given another name later. */
	if (table_get(&symbols->frames_read, key))
		memset(symbols->code_cache, 0, sizeof(symbols->code_cache));
	symbols_forget_kernel_code(symbols, address);
	table_put(&symbols->frames_read, key, code);
}

static struct json_object *frame_to_json(const struct process *process, uint64_t address,
					 const struct code *code)
{
	struct json_object *json = record_json_new(RECORD_FRAME), *list = NULL;
	const struct function *function = code->function;

	if (process && !is_kernel_address(address))
		json_set_uint(json, "pid", process->pid);
	json_set_hex(json, "address", address);
	json_set_string(json, "dso", function->dso ? function->dso->str : NULL);
	if (code->address)
		json_set_hex(json, "file_address", code->address);
	json_set_string(json, function->name ? "sym" : "label", function->label->str);
	if (function->size) {
		json_set_hex(json, "start", function->start);
		json_set_uint(json, "size", function->size);
	}
	json_set_string(json, "line", code->line ? code->line->text->str : NULL);
	for (size_t i = 0; i < code->n_inlined; i++) {
		const struct inlined_frame *frame = &code->inlined[i];
		struct json_object *entry;

		list = list ?: json_set(json, "inlined", json_object_new_array());
		entry = json_append(list, json_object_new_object());
		json_set_string(entry, "sym", frame->function->label->str);
		json_set_string(entry, "called_at",
				frame->called_at ? frame->called_at->text->str : NULL);
	}
	return json;
}

static void describe_frame(struct symbols *symbols, const struct process *process, uint64_t address,
			   struct sink *sink)
{
	const struct code *code = symbols_code(symbols, process, address);
	uint64_t key;

	if (code->function->label == symbols->unknown_function.label)
		return;
	key = frame_key(symbols, process, address);
	if (table_get(&symbols->frames_written, key) == code)
		return;
	table_put(&symbols->frames_written, key, (void *)code);
	if (!table_get(&symbols->frames_read, key))
		sink_put_json(sink, RECORD_FRAME, frame_to_json(process, address, code));
}

void symbols_describe_stack(struct symbols *symbols, const struct process *process,
			    const struct sample *sample, struct sink *sink)
{
	const uint64_t *stack = sample->stack.at;

	/* The kernel's part and the user's each begin with an instruction, not a return address. */
	for (size_t i = 0; i < sample->stack.n; i++)
		describe_frame(symbols, process,
			       stack[i] - (i && is_kernel_address(stack[i]) ==
							is_kernel_address(stack[i - 1])),
			       sink);
}
