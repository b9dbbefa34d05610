// SPDX-License-Identifier: MIT
/*
 * The command line. getopt_long() is not used because it accepts abbreviations, which any new
 * option could break.
 */
#include <sys/stat.h>

#include "base/text.h"
#include "base/units.h"
#include "dsctl/verb.h"
#include "record/fields.h"

enum value_kind {
	VALUE_SWITCH,
	VALUE_HEAP,
	VALUE_TEXT,
	VALUE_FIELDS,
	VALUE_MOMENT,
	VALUE_DURATION
};

#define SHARED(takes, kind, member, ...)                            \
	{                                                           \
		takes, VALUE_##kind, offsetof(struct args, member), \
		{                                                   \
			__VA_ARGS__                                 \
		}                                                   \
	}

static const struct shared_option {
	uint64_t takes; /* 0: every verb does */
	enum value_kind kind;
	size_t offset;
	struct verb_option option;
} shared_options[] = {
	SHARED(TAKES_FIELDS, FIELDS, fields, "fields", 0, "LIST",
	       "Print only these fields of a sample; see `dsctl help fields`"),
	SHARED(TAKES_WHERE, TEXT, input.where, "where", 0, "EXPR",
	       "Keep only the samples that match, as in 'latency > 200 and cpu == 3'"),
	SHARED(TAKES_SYMBOLS, SWITCH, symbols, "symbols", 0, NULL,
	       "Add the names of functions, source lines and data"),
	SHARED(TAKES_COMMAND, HEAP, input.heap, "heap", 0, NULL,
	       "Name the sites that allocated the command's objects; --heap=no does not"),
	SHARED(TAKES_SYMFS, TEXT, input.symfs, "symfs", 0, "DIR",
	       "Also look for programs and debug files anywhere under DIR"),
	SHARED(TAKES_SESSION, TEXT, input.session, "session", 0, "NAME", "Read a running session"),
	SHARED(TAKES_LAST, DURATION, input.last, "last", 0, "T",
	       "Read the last T of the session's history, and exit"),
	SHARED(TAKES_WINDOW, MOMENT, input.since, "since", 0, "TIME",
	       "Read a history or a file from 03:10, '2026-03-01 03:10' or -5m on"),
	SHARED(TAKES_WINDOW, MOMENT, input.until, "until", 0, "TIME", "Read it only up to TIME"),
	SHARED(TAKES_DURATION, DURATION, input.duration, "duration", 0, "T",
	       "Stop after T, such as 500ms or 10s"),
	SHARED(TAKES_OUTPUT, TEXT, output, "output", 'o', "FILE",
	       "Write to FILE; compressed if its name ends in .zst"),
	SHARED(TAKES_FAIL_ON_LOSS, SWITCH, input.fail_on_loss, "fail-on-loss", 0, NULL,
	       "Exit 1 if any sample was or may have been lost"),
	SHARED(TAKES_JSON, SWITCH, json, "json", 0, NULL, "Print JSON, for programs"),
	SHARED(0, TEXT, input.socket, "socket", 0, "PATH",
	       "The daemon's socket (default: $DSD_SOCKET, else /run/dsd/dsd.sock)"),
	SHARED(0, SWITCH, help, "help", 'h', NULL, "Show this help"),
	SHARED(0, SWITCH, version, "version", 0, NULL, "Show the version"),
};

_Static_assert(VERB_OPTIONS_MAX + SPEC_KEY_COUNT + ARRAY_SIZE(shared_options) <= OPTION_USES_MAX,
	       "OPTION_USES_MAX is too small");

struct arg_parser {
	struct args *args;
	char **next;
	struct option_use uses[OPTION_USES_MAX];
	size_t n_uses;
};

size_t verb_list_options(const struct verb *verb, struct option_use ret[OPTION_USES_MAX])
{
	uint64_t takes = verb ? verb->takes : TAKES_JSON;
	size_t n = 0;

	for (size_t i = 0; verb && verb->options && verb->options[i].name; i++)
		ret[n++] = (struct option_use){ verb->options[i], NULL, OPTION_OWN, i };
	for (size_t i = 0; i < ARRAY_SIZE(shared_options); i++)
		if (!(shared_options[i].takes & ~takes))
			ret[n++] = (struct option_use){ shared_options[i].option, NULL,
							OPTION_SHARED, i };
	for (size_t i = 0; (takes & TAKES_SPEC) && i < SPEC_KEY_COUNT; i++) {
		const struct spec_option *o = &spec_options[i];

		ret[n++] = (struct option_use){
			{ o->name, o->letter, o->argument, o->help }, o->aliases, OPTION_SPEC, i
		};
	}
	return n;
}

static int set_heap(struct args *args, const char *value, struct error *err)
{
	if (!streq(value, "yes") && !streq(value, "no"))
		return error_usage(err, "--heap: '%s' is not yes or no", value);
	args->input.heap = streq(value, "yes") ? HEAP_YES : HEAP_NO;
	return 0;
}

static int set_shared(struct args *args, const struct shared_option *shared, const char *value,
		      struct error *err)
{
	void *member = (char *)args + shared->offset;
	uint64_t fields;
	char what[64];

	if (shared->kind == VALUE_SWITCH) {
		*(bool *)member = true;
		return 0;
	}
	snprintf(what, sizeof(what), "--%s", shared->option.name);
	if (!*value)
		return error_usage(err, "%s is empty; it needs %s", what, shared->option.argument);
	if (shared->kind == VALUE_DURATION) {
		if (parse_duration(value, what, member, err) < 0)
			return -EUSAGE;
		return *(uint64_t *)member ? 0 : error_usage(err, "%s must be more than 0", what);
	}
	if (shared->kind == VALUE_MOMENT)
		return moment_parse(value, what, member, err) < 0 ? -EUSAGE : 0;
	if (shared->kind == VALUE_FIELDS && fields_parse(value, &fields, err) < 0)
		return -EUSAGE;
	if (shared->takes & (TAKES_FIELDS | TAKES_WHERE) && *(const char **)member)
		return error_usage(err, "%s is given twice; join both into one", what);
	*(const char **)member = value;
	return 0;
}

/* @value is what was attached to the option's own word, or NULL. */
static int take_option(struct arg_parser *p, const struct option_use *use, const char *value,
		       struct error *err)
{
	const struct verb_option *option = &use->option;

	if (option->argument && !value) {
		if (!*p->next || streq(*p->next, "--"))
			return error_usage(err, "--%s needs a value: %s", option->name,
					   option->argument);
		value = *p->next++;
	}
	if (use->table == OPTION_SPEC)
		return spec_set(&p->args->input.spec, use->index, value ?: "yes", err) < 0 ? -EUSAGE
											   : 0;
	if (use->table == OPTION_SHARED && shared_options[use->index].kind == VALUE_HEAP)
		return set_heap(p->args, value ?: "yes", err);
	if (!option->argument && value)
		return error_usage(err, "--%s takes no value", option->name);
	if (use->table == OPTION_SHARED)
		return set_shared(p->args, &shared_options[use->index], value ?: "", err);
	p->args->own[use->index] = value ?: "";
	return 0;
}

static int refuse_option(const struct arg_parser *p, const char *dashes, const char *name,
			 struct error *err)
{
	struct suggestion near = { .word = name };
	const struct verb *verb = p->args->verb;

	for (size_t i = 0; name[0] && name[1] && i < p->n_uses; i++)
		suggestion_offer(&near, p->uses[i].option.name);
	/* --help and --version are suggested only for a near miss; the messages below are more use.
	 */
	if (near.best &&
	    (near.distance < 2 || !(streq(near.best, "help") || streq(near.best, "version"))))
		return error_usage(err, "unknown option %s%s; did you mean --%s?", dashes, name,
				   near.best);
	if (!verb)
		return error_usage(err, "unknown option %s%s before the verb; see `dsctl help`",
				   dashes, name);
	return error_usage(err, "%s has no option %s%s; see `dsctl help %s`", verb->name, dashes,
			   name, verb->name);
}

static bool option_is_called(const struct option_use *use, const char *name)
{
	for (const char *const *alias = use->aliases; alias && *alias; alias++)
		if (streq(*alias, name))
			return true;
	return streq(use->option.name, name);
}

static int take_long(struct arg_parser *p, const char *word, struct error *err)
{
	const char *end = strchrnul(word, '=');
	char name[64];

	snprintf(name, sizeof(name), "%.*s", (int)(end - word), word);
	for (size_t i = 0; i < p->n_uses; i++)
		if (option_is_called(&p->uses[i], name))
			return take_option(p, &p->uses[i], *end ? end + 1 : NULL, err);
	return refuse_option(p, "--", name, err);
}

static int take_letters(struct arg_parser *p, const char *word, struct error *err)
{
	const struct option_use *use = p->uses;
	int r;

	while (use < p->uses + p->n_uses && use->option.letter != *word)
		use++;
	if (use == p->uses + p->n_uses)
		return refuse_option(p, "-", (char[]){ *word, 0 }, err);
	if (use->option.argument || !word[1])
		return take_option(p, use, word[1] ? word + 1 : NULL, err);
	r = take_option(p, use, NULL, err);
	return r < 0 ? r : take_letters(p, word + 1, err);
}

static int take_operand(struct arg_parser *p, const char *word, struct error *err)
{
	struct args *args = p->args;
	const struct verb *verb = args->verb;
	int r;

	if (!verb) {
		r = verb_find(word, &args->verb, err);
		p->n_uses = verb_list_options(args->verb, p->uses);
		return r;
	}
	if (args->n_operands < verb->max_operands)
		args->operands[args->n_operands++] = word;
	else if (verb->takes & TAKES_COMMAND)
		args->input.command = p->next - 1;
	else
		return error_usage(err, "unexpected argument '%s'; usage: dsctl %s %s", word,
				   verb->name, verb->usage);
	return 0;
}

static int args_check(const struct args *args, struct error *err)
{
	const struct input_options *input = &args->input;
	const struct verb *verb = args->verb;

	if (!verb || args->help || args->version)
		return 0;
	if (args->n_operands < verb->min_operands)
		return error_usage(err, "an argument is missing; usage: dsctl %s %s", verb->name,
				   verb->usage);
	if (input->command && !*input->command)
		return error_usage(err, "no command follows `--`");
	if (args->json && !(verb->takes & TAKES_JSON))
		return error_usage(err, "%s has no option --json", verb->name);
	if (input->last && input->duration)
		return error_usage(err,
				   "--last reads the past and --duration the future; give one");
	if (input->last && (input->since.kind || input->until.kind))
		return error_usage(
			err,
			"--last T is short for --since -T; give --last, or --since and --until");
	if ((input->since.kind || input->until.kind) &&
	    (input->duration || input->command || input->spec.given))
		return error_usage(
			err,
			"--since and --until select from a history or a file, so %s cannot apply",
			input->duration ? "--duration" : "a SPEC or a command");
	return spec_check(&input->spec, err) < 0 ? -EUSAGE : 0;
}

int args_parse(struct args *args, char **argv, struct error *err)
{
	struct arg_parser p = { .args = args, .next = argv[0] ? argv + 1 : argv };
	bool options_ended = false;
	int r = 0;

	args->input.command_io = COMMAND_IO_STDERR;
	p.n_uses = verb_list_options(NULL, p.uses);
	while (r >= 0 && *p.next && !args->input.command) {
		const char *word = *p.next++;

		if (options_ended || word[0] != '-' || !word[1])
			r = take_operand(&p, word, err);
		else if (word[1] != '-')
			r = take_letters(&p, word + 1, err);
		else if (word[2])
			r = take_long(&p, word + 2, err);
		else if (args->verb && (args->verb->takes & TAKES_COMMAND))
			args->input.command = p.next;
		else
			options_ended = true;
	}
	return r < 0 ? r : args_check(args, err);
}

static int stat_or_fstat(const char *path, int standard_fd, struct stat *ret)
{
	return path && !streq(path, "-") ? stat(path, ret) : fstat(standard_fd, ret);
}

int args_check_output(const struct args *args, const char *file, struct error *err)
{
	struct stat from, to;

	if (file && !stat_or_fstat(file, STDIN_FILENO, &from) && S_ISREG(from.st_mode) &&
	    !stat_or_fstat(args->output, STDOUT_FILENO, &to) && from.st_dev == to.st_dev &&
	    from.st_ino == to.st_ino)
		return error_usage(err, "the output would replace the input %s; name another file",
				   streq(file, "-") ? "stdin" : file);
	return 0;
}

int args_choose_input(const struct args *args, const char *file, struct input_options *ret,
		      struct error *err)
{
	const struct input_options *input = &args->input;
	bool records = input->command || input->spec.given;

	if (file && (records || input->session))
		return error_usage(err,
				   "'%s' is read as a file, so %s cannot apply; give one of them",
				   file, input->session ? "--session" : "a SPEC or a command");
	if (input->session && records)
		return error_usage(err, "--session reads what is running, so a SPEC or a command "
					"cannot apply; `dsctl set` changes a session");
	if (input->last && !input->session)
		return error_usage(err, "--last needs --session NAME");
	if (!file && !records && !input->session) {
		if (isatty(STDIN_FILENO))
			return error_usage(err, "nothing to read; give a FILE, --session NAME or "
						"`-- COMMAND`");
		file = "-";
	}
	if (file && input->duration)
		return error_usage(err, "--duration is for live input; in a file, select with "
					"--since and --until");
	*ret = *input;
	ret->file = file;
	return args_check_output(args, file, err);
}
