/* SPDX-License-Identifier: MIT */
/* From an address or a sample to its instruction. */
#include "symbols/internal.h"
#include "symbols/kallsyms.h"

/* What a sample or a kernel stack says of its code. Texts are the store's own, or NULL. */
struct given {
	const struct text *dso, *name, *line;
	uint64_t inlined; /* a hash of the names */
};

static const struct code *placeholder(struct symbols *symbols, const struct text *dso)
{
	struct code *code = table_get(&symbols->placeholders, (uintptr_t)dso);
	struct function *function;

	if (code)
		return code;

	code = store_put(&symbols->store, &symbols->placeholders, (uintptr_t)dso, sizeof(*code));
	function = store_alloc(&symbols->store, sizeof(*function));
	*function = (struct function){ .label = symbols->unknown_function.label, .dso = dso };
	code->function = function;
	return code;
}

static const struct code *kernel_code(struct symbols *symbols, uint64_t address)
{
	const struct code *code =
		symbols->kallsyms ? kallsyms_code(symbols->kallsyms, address) : NULL;

	return code ?: placeholder(symbols, symbols->kernel_dso);
}

static bool may_be_jit(const char *path)
{
	return path_is_anonymous(path) || streq(path, "[heap]") || startswith(path, "/memfd:") ||
	       startswith(path, "/SYSV");
}

/* A compiler maps a memfd shared, so that it can write through a second mapping. */
static bool is_program_in_memory(const struct mapping *mapping)
{
	return mapping->what->id.build_id_len ||
	       (startswith(mapping->path->str, "/memfd:") &&
		(mapping->what->prot & (MAP_PROT_KNOWN | MAP_IS_SHARED)) == MAP_PROT_KNOWN);
}

bool mapping_is_compiled(const struct mapping *mapping)
{
	return may_be_jit(mapping->path->str) && !is_program_in_memory(mapping);
}

struct binary *symbols_code_file(struct symbols *symbols, const struct process *process,
				 const struct mapping *mapping, uint64_t *ret_bias)
{
	const struct text *path = mapping->path;
	struct binary *binary = NULL;

	if (may_be_jit(path->str) || path_length(path->str) < path->len)
		binary = symbols_copied_code(symbols, process, mapping, ret_bias);
	if (binary || mapping_is_compiled(mapping))
		return binary;
	binary = symbols_binary(symbols, process, mapping);
	return binary && binary_bias(binary, mapping, ret_bias) ? binary : NULL;
}

static const struct code *compiled_code(struct symbols *symbols, const struct process *process,
					uint64_t address)
{
	struct space *space = symbols_space(symbols, process);
	const struct region *region = space_region(space, address);

	if (!space->jit)
		space->jit = jit_new(&symbols->store, process->pid, NULL);
	return jit_code(space->jit, address, symbols->time,
			!region || region->serial != space->serial);
}

static const struct code *copied_code(struct symbols *symbols, const struct process *process,
				      const struct mapping *mapping, uint64_t address)
{
	uint64_t bias;
	struct binary *binary = symbols_copied_code(symbols, process, mapping, &bias);
	const struct segment *segment = binary ? binary_segment(binary, address - bias) : NULL;

	if (!segment || !segment->executable)
		return NULL;
	return binary_code(binary, address - bias - segment->span.start + segment->offset,
			   placeholder(symbols, binary->path)->function);
}

/* Clears *@lasting if the answer may change while the mappings do not. */
static const struct code *look_up(struct symbols *symbols, const struct process *process,
				  uint64_t address, bool *lasting)
{
	const struct mapping *mapping = process_find(process, address);
	struct image *image = mapping ? symbols_image(symbols, process, mapping) : NULL;
	const struct code *code = NULL, *fallback = &symbols->unknown_code;
	struct binary *binary;

	if (image) {
		image->placeholder = image->placeholder ?: placeholder(symbols, image->path);
		fallback = image->placeholder;
	}

	if (!image || may_be_jit(image->path->str))
		code = compiled_code(symbols, process, address);
	*lasting = !symbols->store.live;
	if (code || !image)
		return code ?: fallback;

	/* Huge pages may also come from a file, which is deleted at once. */
	if (may_be_jit(image->path->str) || path_length(image->path->str) < image->path->len)
		code = copied_code(symbols, process, mapping, address);
	if (!code && may_be_jit(image->path->str) && !is_program_in_memory(mapping))
		return fallback;
	*lasting = true;
	if (code)
		return code;

	binary = symbols_binary(symbols, process, mapping);
	if (binary)
		code = binary_code(binary, address - mapping->start + mapping->offset,
				   fallback->function);
	return code ?: fallback;
}

/* A recording's own names come first. But only the file knows types, so it counts if it agrees. */
static const struct code *look_up_recorded(struct symbols *symbols, const struct process *process,
					   uint64_t address, bool *lasting)
{
	const struct code *recorded = frames_find(symbols, process, address), *own;

	if (recorded && !symbols->store.wants_types)
		return recorded;
	own = look_up(symbols, process, address, lasting);
	return recorded && !(own->typed && own->function->label == recorded->function->label)
		       ? recorded
		       : own;
}

static inline bool cached_code_is(const struct cached_code *cached, uint64_t version,
				  uint64_t address)
{
	return cached->version == version && cached->address == address;
}

/* An entry that loses its slot in the cache moves to the one beside it. */
static NOINLINE const struct code *find_code(struct symbols *symbols, const struct process *process,
					     uint64_t version, uint64_t address)
{
	const size_t slot = cache_slot(version, address, CODE_CACHE_BITS);
	struct cached_code *cache = symbols->code_cache;
	const struct code *code = &symbols->unknown_code;
	bool lasting = true;

	if (is_kernel_address(address))
		code = frames_find(symbols, NULL, address) ?: kernel_code(symbols, address);
	else if (process)
		code = look_up_recorded(symbols, process, address, &lasting);
	if (lasting) {
		if (cache[slot].code)
			cache[slot ^ 1] = cache[slot];
		cache[slot] = (struct cached_code){ version, address, code };
	}
	return code;
}

void symbols_forget_kernel_code(struct symbols *symbols, uint64_t address)
{
	const size_t slot = cache_slot(NO_VERSION, address, CODE_CACHE_BITS);

	if (is_kernel_address(address))
		symbols->code_cache[slot] = symbols->code_cache[slot ^ 1] =
			(struct cached_code){ 0 };
}

/* This has no branch for the kernel, whose samples come in no pattern. */
static inline uint64_t code_version(const struct process *process, uint64_t address)
{
	return (process ? process->version : NO_VERSION) | -(uint64_t)is_kernel_address(address);
}

/* NULL if it is in neither of its two slots. */
static ALWAYS_INLINE const struct code *cached_code(const struct symbols *symbols, uint64_t version,
						    uint64_t address)
{
	const size_t slot = cache_slot(version, address, CODE_CACHE_BITS);
	const struct cached_code *cache = symbols->code_cache;

	if (likely(cached_code_is(&cache[slot], version, address)))
		return cache[slot].code;
	return cached_code_is(&cache[slot ^ 1], version, address) ? cache[slot ^ 1].code : NULL;
}

const struct code *symbols_code(struct symbols *symbols, const struct process *process,
				uint64_t address)
{
	const uint64_t version = code_version(process, address);

	return cached_code(symbols, version, address)
		       ?: find_code(symbols, process, version, address);
}

static const struct text *own_text(struct symbols *symbols, const struct text *text)
{
	return text_pool_get(&symbols->store.texts, text->str, text->len);
}

static void add_given_frames(struct symbols *symbols, struct code *code, struct sample_texts names)
{
	struct inlined_frame *frames = store_alloc(&symbols->store, names.n * sizeof(*frames));

	for (size_t i = 0; i < names.n; i++)
		frames[i].function = store_function(&symbols->store, code->function->dso,
						    own_text(symbols, names.at[i]));
	code->inlined = frames;
	code->n_inlined = names.n;
}

static const struct code *given_code(struct symbols *symbols, struct given given,
				     struct sample_texts inlined)
{
	struct code *code;
	uint64_t key;

	for (size_t i = 0; i < inlined.n; i++)
		given.inlined =
			given.inlined * 31 + hash_bytes(inlined.at[i]->str, inlined.at[i]->len);
	key = hash_bytes(&given, sizeof(given));
	code = table_get(&symbols->given, key);
	if (code)
		return code;

	code = store_put(&symbols->store, &symbols->given, key, sizeof(*code));
	code->function = store_function(&symbols->store, given.dso, given.name);
	code->line = store_line_of(&symbols->store, given.line);
	if (inlined.n)
		add_given_frames(symbols, code, inlined);
	return code;
}

static bool text_equal(const struct text *a, const struct text *b)
{
	return a && a->len == b->len && !memcmp(a->str, b->str, a->len);
}

/* Where the file agrees, its answer is the richer, and is the one that callers in stacks get. */
static bool agrees(const struct code *code, const struct sample *sample)
{
	return text_equal(code->function->name, sample->sym) &&
	       (!(sample->has & HAS(LINE)) ||
		(code->line && text_equal(code->line->text, sample->line)));
}

static uint64_t sample_mode(const struct sample *sample)
{
	if (sample->has & HAS(MODE))
		return sample->mode;
	return (sample->has & HAS(IP)) && is_kernel_address(sample->ip) ? MODE_KERNEL : MODE_USER;
}

static const struct code *own_code(struct symbols *symbols, const struct process *process,
				   const struct sample *sample)
{
	uint64_t mode = sample_mode(sample);
	const struct code *code = &symbols->unknown_code;

	if (mode > MODE_USER)
		return code;
	if (sample->has & HAS(IP))
		code = symbols_code(symbols, process, sample->ip);
	if (likely(code != &symbols->unknown_code))
		return code;
	if (mode == MODE_KERNEL)
		return placeholder(symbols, symbols->kernel_dso);
	return sample->has & HAS(DSO) ? placeholder(symbols, own_text(symbols, sample->dso)) : code;
}

/* A perf.data tells where the kernel was. A recording has the daemon's names, or none. */
static void check_kernel_names(struct symbols *symbols, const struct sample *sample)
{
	symbols->kernel_seen = true;
	if (!symbols->store.live && !symbols->kallsyms && (sample->has & HAS(IP)) &&
	    !(sample->has & HAS(SYM)))
		store_problem(&symbols->store, "[kernel]", "missing",
			      "the input has none; record with --symbols, as root or in the group "
			      "dsd");
}

static NOINLINE const struct code *
any_sample_code(struct symbols *symbols, const struct process *process, const struct sample *sample)
{
	const struct code *code = own_code(symbols, process, sample);
	struct given given;

	if (unlikely(!symbols->kernel_seen && code->function->dso == symbols->kernel_dso))
		check_kernel_names(symbols, sample);
	if (!(sample->has & HAS(SYM)) || agrees(code, sample))
		return code;

	given = (struct given){
		.dso = code->function->dso,
		.name = own_text(symbols, sample->sym),
		.line = sample->has & HAS(LINE) ? own_text(symbols, sample->line) : NULL,
	};
	return given_code(symbols, given,
			  sample->has & HAS(INLINED) ? sample->inlined
						     : (struct sample_texts){ 0 });
}

static ALWAYS_INLINE const struct code *
sample_code(struct symbols *symbols, const struct process *process, const struct sample *sample)
{
	if (likely((sample->has & (HAS(MODE) | HAS(IP) | HAS(SYM))) == (HAS(MODE) | HAS(IP)) &&
		   sample->mode <= MODE_USER)) {
		const struct code *code =
			cached_code(symbols, code_version(process, sample->ip), sample->ip);

		if (likely(code && code != &symbols->unknown_code &&
			   (symbols->kernel_seen || code->function->dso != symbols->kernel_dso)))
			return code;
	}
	return any_sample_code(symbols, process, sample);
}

const struct code *symbols_sample_code(struct symbols *symbols, const struct process *process,
				       const struct sample *sample)
{
	return sample_code(symbols, process, sample);
}

bool is_in_system_header(const struct source_line *line)
{
	const char *file = line->file->str;

	return startswith(file, "/usr/include/") || startswith(file, "/rustc/") ||
	       strstr(file, "/include/c++/") ||
	       (startswith(file, "/usr/lib/") && strstr(file, "/include/"));
}

const struct code *symbols_by_offset(struct symbols *symbols, const struct code *code,
				     uint64_t offset)
{
	const struct text *dso = code->function->dso;
	struct code *exact;
	uint64_t key;

	if (code->function->label != symbols->unknown_function.label || code->line || !dso ||
	    dso->str[0] != '/')
		return code;
	key = hash_pair((uintptr_t)code->function, offset);
	exact = table_get(&symbols->given, key);
	if (exact)
		return exact;
	exact = store_put(&symbols->store, &symbols->given, key, sizeof(*exact));
	*exact = (struct code){ code->function, .offset = offset };
	return exact;
}

static const struct code *leave_headers(struct store *store, const struct code *code)
{
	struct code outer = *code;

	while (outer.n_inlined && outer.line && is_in_system_header(outer.line)) {
		outer.line = outer.inlined++->called_at;
		outer.n_inlined--;
	}
	if (outer.n_inlined == code->n_inlined || !outer.line || is_in_system_header(outer.line))
		return code;
	return memcpy(store_alloc(store, sizeof(outer)), &outer, sizeof(outer));
}

const struct code *symbols_outside_headers(struct symbols *symbols, const struct code *code)
{
	const struct code *outer;

	if (!code->n_inlined)
		return code;
	outer = table_get(&symbols->outside_headers, (uintptr_t)code);
	if (outer)
		return outer;
	outer = leave_headers(&symbols->store, code);
	table_put(&symbols->outside_headers, (uintptr_t)code, (void *)outer);
	return outer;
}

static const struct code *kernel_frame(struct symbols *symbols, const struct text *name)
{
	struct given given = { symbols->kernel_dso, own_text(symbols, name) };

	return given_code(symbols, given, (struct sample_texts){ 0 });
}

const struct code *const *symbols_sample_stack(struct symbols *symbols,
					       const struct process *process,
					       const struct sample *sample, size_t *ret_n)
{
	size_t n_names = sample->has & HAS(KERNEL_STACK) ? sample->kernel_stack.n : 0;
	size_t n_addresses = sample->has & HAS(STACK) ? sample->stack.n : 0, n = 1, i = 0;
	const struct code **frames =
		(void *)buf_reserve(&symbols->stack, (1 + n_names + n_addresses) * sizeof(*frames));
	const uint64_t *addresses = n_addresses ? sample->stack.at : NULL;
	uint64_t mode = sample_mode(sample);

	*ret_n = 1;
	frames[0] = symbols_sample_code(symbols, process, sample);
	if (mode > MODE_USER)
		return frames;

	/*
	 * Each list begins with the interrupted instruction, for which the sample's own stands. But
	 * `kernel_stack` leaves out what has no name.
	 */
	for (size_t k = !!(sample->has & HAS(SYM)); mode == MODE_KERNEL && k < n_names; k++)
		frames[n++] = kernel_frame(symbols, sample->kernel_stack.at[k]);
	for (; i < n_addresses && is_kernel_address(addresses[i]); i++)
		if (mode == MODE_KERNEL && !n_names && i)
			frames[n++] = symbols_caller(symbols, process, addresses[i]);

	/* Where user code entered the kernel is no return address. */
	if (i < n_addresses && (mode == MODE_KERNEL || !(sample->has & HAS(IP)))) {
		n -= mode == MODE_USER;
		frames[n++] = symbols_code(symbols, process, addresses[i]);
	}
	for (i++; i < n_addresses; i++)
		frames[n++] = addresses[i] ? symbols_caller(symbols, process, addresses[i])
					   : &symbols->unknown_code;

	*ret_n = n;
	return frames;
}

static void fill_inlined(struct symbols *symbols, const struct code *code, struct sample *sample)
{
	const struct text **names =
		(void *)buf_reserve(&symbols->inlined, code->n_inlined * sizeof(*names));

	for (size_t i = 0; i < code->n_inlined; i++)
		names[i] = code->inlined[i].function->name;
	sample->inlined = (struct sample_texts){ code->n_inlined, names };
	sample->has |= HAS(INLINED);
}

const struct typed_access *symbols_sample_access(struct symbols *symbols,
						 const struct process *process,
						 const struct sample *sample)
{
	const struct code *code = symbols_sample_code(symbols, process, sample);
	struct datum datum = symbols_sample_data(symbols, process, sample);

	return sample_may_have_type(sample, code, datum)
		       ? sample_types_find(&symbols->types, sample, code, &datum)
		       : NULL;
}

void symbols_fill(struct symbols *symbols, const struct process *process, struct sample *sample,
		  uint64_t fields)
{
	const uint64_t of_types = HAS(DATA_TYPE) | HAS(MEMBER);
	uint64_t wanted =
		fields & ~sample->has & ~(sample->has & HAS(ADDR) ? 0 : HAS(OBJECT) | of_types);
	const struct code *code = NULL;

	if (wanted & (HAS(SYM) | HAS(LINE) | HAS(INLINED) | of_types)) {
		code = sample_code(symbols, process, sample);
		fill_text(sample, wanted & HAS(SYM), &sample->sym, code->function->name);
		fill_text(sample, wanted & HAS(LINE), &sample->line,
			  code->line ? code->line->text : NULL);
		if ((wanted & HAS(INLINED)) && code->n_inlined)
			fill_inlined(symbols, code, sample);
	}
	if (wanted & (HAS(OBJECT) | of_types))
		symbols_fill_data(symbols, process, sample, code, wanted);
}
