/* SPDX-License-Identifier: MIT */
#include "symbols/breakpoint.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>

#include "base/file.h"
#include "base/units.h"
#include "decode/proc_text.h"
#include "preload/log.h"
#include "symbols/binary.h"

#define PREFIX "mem:"
#define TARGET_BYTES_MAX 1024
#define LABEL_BYTES_MAX 128
#define MAPS_BYTES_MAX (64 * MIB)

/* mem:NAME[PATH][+OFFSET][/LENGTH][:ACCESS], as in mem:table[3].hits+4/4:w */
struct breakpoint_request {
	char target[TARGET_BYTES_MAX]; /* all up to the length, for messages */
	char name[TARGET_BYTES_MAX], path[TARGET_BYTES_MAX]; /* see request_cut() */
	uint64_t offset;
	bool has_length, executes;
};

struct loaded {
	struct wanted wanted;
	struct mapping mapping;
	struct binary *binary;
	bool tried;
};

/* The files whose code a process maps: its program, and then its libraries by search_rank(). */
struct program {
	struct store store;
	pid_t pid;
	bool has_run; /* so its pointers are set */
	struct buf maps;
	struct loaded *files;
	size_t n_files;
};

/* Where the next named breakpoint's name begins in the event list @list, from @at on; or NULL. */
static const char *next_name(const char *list, const char *at)
{
	for (; (at = strstr(at, PREFIX)); at++) {
		const char *name = at + strlen(PREFIX);

		if ((at == list || strchr(",{ ", at[-1])) &&
		    (isalpha((unsigned char)*name) || *name == '_' || (*name & 0x80)))
			return name;
	}
	return NULL;
}

bool breakpoints_named(const struct spec *spec)
{
	for (size_t i = 0; i < spec->n_events; i++)
		if (next_name(spec->events[i], spec->events[i]))
			return true;
	return false;
}

/* A name may hold the :: of C++, and the slashes of a Go package, as in net/http.DefaultClient. */
static size_t target_length(const char *s)
{
	size_t len = strcspn(s, ":/,}");

	for (;; len += strcspn(s + len, ":/,}")) {
		if (startswith(s + len, "::"))
			len += 2;
		else if (s[len] == '/' && isalpha((unsigned char)s[len + 1]) &&
			 s[len + strcspn(s + len, ".:,}=")] == '.')
			len++;
		else
			return len;
	}
}

/* A name ends before an offset or an arrow. */
static size_t name_limit(const struct breakpoint_request *request)
{
	const char *target = request->target, *arrow = strstr(target, "->");

	return MIN(strcspn(target, "+"), arrow ? (size_t)(arrow - target) : SIZE_MAX);
}

/* Only the symbols tell where the name ends and the path begins, since Go's names have dots. */
static void request_cut(struct breakpoint_request *request, size_t name_len)
{
	const char *path = request->target + name_len;

	snprintf(request->name, TARGET_BYTES_MAX, "%.*s", (int)name_len, request->target);
	snprintf(request->path, TARGET_BYTES_MAX, "%.*s", (int)strcspn(path, "+"), path);
}

static int request_parse(struct breakpoint_request *request, const char *s, struct error *err)
{
	int len = (int)target_length(s);
	const char *rest = s + len, *plus;

	if (len >= TARGET_BYTES_MAX)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "a breakpoint's name is longer than %d bytes; give its address",
				 TARGET_BYTES_MAX - 1);

	*request = (struct breakpoint_request){ .has_length = *rest == '/' &&
							      isdigit((unsigned char)rest[1]) };
	snprintf(request->target, TARGET_BYTES_MAX, "%.*s", len, s);
	plus = strchr(request->target, '+');

	rest += request->has_length ? strcspn(rest, ":,}") : 0;
	request->executes = *rest == ':' && memchr(rest + 1, 'x', strspn(rest + 1, "rwx"));
	return plus ? parse_uint(plus + 1, "the offset of a breakpoint", &request->offset, err) : 0;
}

static void program_done(struct program *program)
{
	for (size_t i = 0; i < program->n_files; i++)
		binary_free(program->files[i].binary);
	free(program->files);
	buf_done(&program->maps);
	store_done(&program->store);
}

/*
 * The higher, the earlier. Libraries are mostly loaded from the top down, but libc may fill a gap
 * above one that replaces its malloc(). The loader has private copies of libc's functions.
 */
static uint64_t search_rank(const struct loaded *file)
{
	const char *name = basename(file->wanted.path);

	return startswith(name, "ld-") ? 0 : startswith(name, "libc.so") ? 1 : file->mapping.start;
}

static int compare_highest_first(const void *left, const void *right)
{
	return (search_rank(left) < search_rank(right)) - (search_rank(left) > search_rank(right));
}

static int program_read(struct program *program, const char *symfs, struct error *err)
{
	char path[64], exe[PATH_MAX] = "", *rest, *line;
	const uint32_t tid = process_living_thread((uint32_t)program->pid);
	int r;

	snprintf(path, sizeof(path), "/proc/%u/maps", tid);
	r = file_read(AT_FDCWD, path, MAPS_BYTES_MAX, &program->maps);
	if (r == -ENOENT)
		return error_set(err, -ESRCH, REASON_NOT_FOUND, "there is no process %d",
				 program->pid);
	if (r < 0)
		return error_set(err, r, r == -EACCES ? REASON_DENIED : REASON_FAILED,
				 "cannot look up a breakpoint's name, since %s cannot be read: %s; "
				 "give its address",
				 path, strerror(-r));

	snprintf(path, sizeof(path), "/proc/%u/exe", tid);
	if (readlink(path, exe, sizeof(exe) - 1) < 0)
		exe[0] = '\0';
	program->store.live = true;
	program->store.symfs = strdup(symfs ?: "");

	for (rest = (char *)buf_string(&program->maps); *exe && (line = strsep(&rest, "\n"));) {
		const size_t n = program->n_files;
		struct map_record map = { 0 };

		if (!maps_parse_line(line, &map) || !(map.prot & MAP_EXEC) || map.path[0] != '/' ||
		    (n && streq(program->files[n - 1].wanted.path, map.path)) ||
		    streq(basename(map.path), HEAP_LIBRARY))
			continue;
		array_grow(&program->files, n);
		program->files[program->n_files++] = (struct loaded){
			{ map.path, map.id, (uint32_t)program->pid, { map.start, map.end } },
			{ map.start, map.end, map.offset },
		};
		if (streq(map.path, exe))
			SWAP(program->files[0], program->files[n]);
	}
	if (program->n_files)
		qsort(program->files + 1, program->n_files - 1, sizeof(*program->files),
		      compare_highest_first);
	return 0;
}

static struct binary *program_binary(struct program *program, struct loaded *loaded)
{
	struct elf_file file;

	if (!loaded->tried && locate_binary(&program->store, &loaded->wanted, true, &file))
		loaded->binary = binary_new(&program->store, &loaded->wanted, &file);
	loaded->tried = true;
	return loaded->binary;
}

/* A C++ name may end in tags, such as [abi:cxx11] if the function returns a string. */
static size_t length_without_tags(const struct text *name)
{
	size_t len = name->len;

	for (const char *tag; len && name->str[len - 1] == ']' &&
			      (tag = memrchr(name->str, '[', len)) && startswith(tag, "[abi:");)
		len = (size_t)(tag - name->str);
	return len;
}

/*
 * 2 if @symbol is called @name; 1 if it is so within some namespace, class or function, or in an
 * older version of its library; else 0.
 */
static int symbol_matches(struct store *store, const struct symbol *symbol, const char *name)
{
	const char *last = strrchr(name, ':') ? strrchr(name, ':') + 1 : name;
	const char *rest = startswith(symbol->name, name);
	const struct text *whole;
	size_t len = strlen(name), end;

	if (symbol->plt || !strstr(symbol->name, last))
		return 0;
	if (rest && (!*rest || startswith(rest, "@@")))
		return 2;
	/* No call enters the part that the compiler has moved away as cold. */
	if (strstr(symbol->name, ".cold"))
		return 0;
	if (rest && (is_compilers_suffix(rest) || *rest == '@'))
		return 1;

	whole = store_demangled(store, symbol->name);
	end = length_without_tags(whole);
	if (end < len || memcmp(whole->str + end - len, name, len) != 0)
		return 0;
	return end == len ? 2 : whole->str[end - len - 1] == ':';
}

/* Finds the one best match in @binary. Returns 1, or 0 if there is none. */
static int find_symbol(struct binary *binary, const struct breakpoint_request *request,
		       uint64_t bias, bool locals, struct symbol **ret, struct error *err)
{
	const struct symbol_list *list =
		request->executes ? &binary->symtab.functions : &binary->symtab.globals;
	struct symbol *best = NULL, *rival = NULL;
	int best_match = 0;

	for (size_t i = 0; i < list->n; i++) {
		int match = symbol_matches(binary->store, &list->at[i], request->name);

		if (!locals && list->at[i].binding == STB_LOCAL)
			continue;
		if (match > best_match) {
			best_match = match;
			best = &list->at[i];
			rival = NULL;
		} else if (best && match == best_match &&
			   list->at[i].span.start != best->span.start) {
			rival = &list->at[i];
		}
	}
	if (rival)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"%s has more than one '%s', such as %s at 0x%" PRIx64
			" and %s at 0x%" PRIx64 "; qualify the name or give the address",
			binary->path->str, request->name,
			store_demangled(binary->store, best->name)->str, best->span.start + bias,
			store_demangled(binary->store, rival->name)->str, rival->span.start + bias);
	if (best && best->indirect)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"%s in %s only picks the version that suits the CPU; name that one, "
			"as `dsctl record --symbols` shows it",
			request->name, binary->path->str);
	*ret = best;
	return !!best;
}

/* The same, for the longest start of the target that is a name. It leaves @request cut there. */
static int find_longest(struct binary *binary, struct breakpoint_request *request, uint64_t bias,
			bool locals, struct symbol **ret, struct error *err)
{
	int r = 0;

	for (size_t len = name_limit(request); len && r == 0; len--) {
		if (!strchr(".[+-", request->target[len]))
			continue;
		request_cut(request, len);
		r = find_symbol(binary, request, bias, locals, ret, err);
	}
	return r;
}

/* Narrows @span, which is all of @symbol, to the part that @request names. */
static int find_part(struct binary *binary, struct symbol *symbol, pid_t pid,
		     const struct breakpoint_request *request, struct span *span, struct error *err)
{
	const struct global *global;
	int r;

	if (!*request->path)
		return 0;
	if (request->executes)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s is a function, and has no members", request->name);
	global = binary_global(binary, symbol);
	if (!global->layout)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"cannot find %s, since %s has no DWARF for %s; build it with -g, or "
			"write mem:%s+OFFSET/LENGTH",
			request->target, binary->path->str, request->name, request->name);

	r = layout_find(global->layout, request->name, request->path, pid, span, err);
	return r == -ENOENT ? error_set(err, -EINVAL, REASON_INVALID, "%s", err->message) : r;
}

static int not_found(const struct program *program, struct breakpoint_request *request,
		     struct error *err)
{
	const struct binary *exe = program->n_files ? program->files[0].binary : NULL;
	struct suggestion near = { .word = request->name };
	const char *kind = request->executes ? "function" : "global variable";
	const struct symbol_list *list;
	const bool is_go = exe && elf_file_section(&exe->file, ".go.buildinfo", NULL);

	request_cut(request,
		    MIN(name_limit(request), strcspn(request->target, is_go ? "[" : ".[")));
	if (!exe)
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "cannot look up '%s', since the program of process %d cannot be "
				 "read; give the address",
				 request->name, program->pid);

	list = request->executes ? &exe->symtab.functions : &exe->symtab.globals;
	for (size_t i = 0; i < list->n; i++)
		suggestion_offer(&near, list->at[i].name);
	if (near.best && !streq(near.best, request->name))
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "neither %s nor its libraries have a %s '%s'; did you mean '%s'?",
				 exe->path->str, kind, request->name, near.best);
	return error_set(
		err, -ENOENT, REASON_NOT_FOUND, "neither %s nor its libraries have a %s '%s'; %s",
		exe->path->str, kind, request->name,
		exe->symtab.complete
			? "functions take :x, and variables :w or :rw"
			: "it is stripped, so install its debug symbols; if it only starts "
			  "the real program, put it before dsctl, or use -p");
}

/*
 * Where in the process the part that @request names lies, before its offset. A name that any
 * library exports wins over a local one, such as the loader's private strlen().
 */
static int program_find(struct program *program, struct breakpoint_request *request,
			struct span *ret, struct error *err)
{
	for (size_t turn = 0; turn < 2 * program->n_files; turn++) {
		size_t i = turn % program->n_files;
		struct binary *binary = program_binary(program, &program->files[i]);
		struct symbol *symbol;
		uint64_t bias;
		int r;

		if (!binary || !binary_bias(binary, &program->files[i].mapping, &bias))
			continue;
		r = find_longest(binary, request, bias, !i || turn != i, &symbol, err);
		if (r < 0)
			return r;
		if (r == 0)
			continue;
		*ret = (struct span){ symbol->span.start + bias, symbol->span.end + bias };
		return find_part(binary, symbol, program->has_run ? program->pid : 0, request, ret,
				 err);
	}
	return not_found(program, request, err);
}

static int add_address(struct buf *out, const struct breakpoint_request *request, struct span span,
		       struct error *err)
{
	uint64_t address = span.start + request->offset, size = span.end - address;

	if (request->offset >= span.end - span.start)
		return error_set(err, -ERANGE, REASON_INVALID,
				 "%s lies past the end of %s%s, which has %" PRIu64 " bytes",
				 request->target, request->name, request->path,
				 span.end - span.start);

	buf_printf(out, "0x%" PRIx64, address);
	if (request->has_length || request->executes)
		return 0;
	if (size > 8 || (size & (size - 1)) || address % size)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s has %" PRIu64 " bytes at 0x%" PRIx64 ", and a breakpoint "
				 "covers 1, 2, 4 or 8 aligned bytes; name a member or an element, "
				 "or add a length, as in mem:%s/1",
				 request->target, size, address, request->target);
	buf_printf(out, "/%" PRIu64, size);
	return 0;
}

/* Copies the length and the access at @rest, and calls the event @typed. Returns what follows. */
static const char *add_label(struct buf *out, const char *typed, const char *rest, bool has_length)
{
	size_t len = has_length + strcspn(rest + has_length, "/,} ");
	int typed_len = (int)(rest + len - typed);

	buf_add(out, rest, len);
	rest += len;
	if (typed_len > LABEL_BYTES_MAX || memchr(typed, '\'', (size_t)typed_len))
		return rest;

	/* Of two name= terms the later counts, which is the user's own. */
	buf_printf(out, "/name='%.*s'", typed_len, typed);
	if (*rest != '/')
		buf_puts(out, "/");
	else if (*++rest != '/')
		buf_puts(out, ",");
	return rest;
}

static int resolve_list(struct program *program, const char *list, struct buf *out,
			struct error *err)
{
	const char *at = list, *name;

	while ((name = next_name(list, at))) {
		struct breakpoint_request request;
		struct span span = { 0 };
		int r;

		buf_add(out, at, (size_t)(name - at));
		r = request_parse(&request, name, err)
			    ?: program_find(program, &request, &span, err)
			    ?: add_address(out, &request, span, err);
		if (r < 0)
			return r;
		at = add_label(out, name - strlen(PREFIX), name + strlen(request.target),
			       request.has_length);
	}
	buf_add(out, at, strlen(at) + 1);
	return 0;
}

/* Appends each event list of @spec, resolved, with its NUL. */
static int resolve_in(pid_t pid, const struct spec *spec, const struct breakpoint_scope *scope,
		      struct buf *out, struct error *err)
{
	CLEANUP(program_done) struct program program = { .pid = pid, .has_run = !scope->at_start };
	int r = program_read(&program, scope->symfs, err);

	if (scope->program_only)
		program.n_files = MIN(program.n_files, 1);
	for (size_t i = 0; r == 0 && i < spec->n_events; i++)
		r = resolve_list(&program, spec->events[i], out, err);
	return r;
}

int breakpoints_resolve(struct spec *spec, const struct breakpoint_scope *scope, struct error *err)
{
	const pid_t *pids = scope->pids;
	CLEANUP(buf_done) struct buf first = { 0 }, other = { 0 };
	const char *list;
	int r;

	if (!scope->n_pids)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "a breakpoint's name needs a process to be looked up in; give -p "
				 "PID or `-- COMMAND`, or its address");

	r = resolve_in(pids[0], spec, scope, &first, err);
	for (size_t i = 1; r == 0 && i < scope->n_pids; i++) {
		other.len = 0;
		r = resolve_in(pids[i], spec, scope, &other, err);
		if (r == 0 && (first.len != other.len ||
			       memcmp(buf_string(&first), buf_string(&other), first.len) != 0))
			return error_set(
				err, -EINVAL, REASON_INVALID,
				"processes %d and %d have the named breakpoints at different "
				"addresses; sample each in a session of its own",
				pids[0], pids[i]);
	}
	if (r < 0)
		return r;

	list = buf_string(&first);
	for (size_t i = 0; i < spec->n_events; i++, list += strlen(list) + 1) {
		free(spec->events[i]);
		spec->events[i] = strdup(list);
	}
	return 0;
}
