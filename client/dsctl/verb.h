/* SPDX-License-Identifier: MIT */
/* The verbs of dsctl. Each is a row of VERBS and a `struct verb`; both drive parsing and help. */
#pragma once

#include "input/input.h"
#include "ui/diag.h"

/* X(name) stands for `const struct verb verb_name`, in the order of help. */
/* clang-format off */
#define VERBS(X) \
	X(record) \
	X(start) \
	X(watch) \
	X(set) \
	X(flush) \
	X(pause) \
	X(resume) \
	X(stop) \
	X(status) \
	X(dump) \
	X(events) \
	X(doctor) \
	X(decode) \
	X(selftest) \
	X(report) \
	X(diff) \
	X(top) \
	X(export) \
	X(help)
/* clang-format on */

/* The shared options that a verb takes. Every verb takes --socket and --help. */
#define TAKES_SPEC BIT(0)
#define TAKES_FIELDS BIT(1)
#define TAKES_WHERE BIT(2)
#define TAKES_SYMBOLS BIT(3)
#define TAKES_DURATION BIT(4)
#define TAKES_LAST BIT(5)
#define TAKES_SESSION BIT(6)
#define TAKES_OUTPUT BIT(7)
#define TAKES_JSON BIT(8)
#define TAKES_FAIL_ON_LOSS BIT(9)
#define TAKES_COMMAND BIT(10) /* after `--`, or from the first operand too many */
#define TAKES_SYMFS BIT(11)
#define TAKES_WINDOW BIT(12)
#define TAKES_VIEW (TAKES_FIELDS | TAKES_WHERE | TAKES_SYMBOLS | TAKES_SYMFS)
/* What args_choose_input() reads. */
#define TAKES_INPUT                                                                               \
	(TAKES_SPEC | TAKES_WHERE | TAKES_DURATION | TAKES_LAST | TAKES_SESSION | TAKES_COMMAND | \
	 TAKES_WINDOW)

#define VERB_OPTIONS_MAX 16
#define VERB_OPERANDS_MAX 4

struct verb_option {
	const char *name; /* the long form; NULL ends a list */
	char letter; /* or 0 */
	const char *argument; /* its name in help; NULL for a switch */
	const char *help;
};

/* A parsed command line. What was not given is 0 or NULL. The strings are argv's. */
struct args {
	const struct verb *verb;
	struct input_options input; /* the shared options that are the input's; without a file */
	const char *fields; /* fields_parse() accepts it */
	const char *output;
	bool symbols, json, help, version;
	const char *own[VERB_OPTIONS_MAX]; /* by index in verb->options; "" for a switch */
	const char *operands[VERB_OPERANDS_MAX];
	size_t n_operands;
};

struct verb {
	const char *name;
	const char *usage; /* what follows the name: "FILE [VIEW]" */
	const char *summary; /* one short line */
	const char *details; /* more for `help VERB`, in whole lines; or NULL */
	uint64_t takes;
	const struct verb_option *options; /* its own, or NULL */
	size_t min_operands, max_operands;
	/*
	 * Returns the exit status, or -errno with @err set, which main() prints. That exits 1, but
	 * 2 after error_usage(), and quietly 0 for -EPIPE. main() also checks stdio's stdout.
	 */
	int (*run)(const struct args *args, struct error *err);
};

#define X(name) extern const struct verb verb_##name;
VERBS(X)
#undef X

/* Ends with NULL. */
extern const struct verb *const verbs[];

/* A usage error, with the nearest name, if there is no such verb. */
int verb_find(const char *name, const struct verb **ret, struct error *err);
/* Prints how to use @verb, or dsctl as a whole for NULL. */
void verb_print_help(const struct verb *verb);

/* One option of a command line, whichever table it is from. */
struct option_use {
	struct verb_option option;
	const char *const *aliases; /* ends with NULL; or NULL */
	enum {
		OPTION_OWN,
		OPTION_SHARED,
		OPTION_SPEC
	} table;
	size_t index;
};

#define OPTION_USES_MAX (VERB_OPTIONS_MAX + SPEC_KEY_COUNT + 24)

/* Lists the options of @verb, or those that stand before a verb for NULL. Returns how many. */
size_t verb_list_options(const struct verb *verb, struct option_use ret[OPTION_USES_MAX]);

/* Fills a zeroed @args, whose SPEC the caller frees. The verb may be NULL. Gives usage errors. */
int args_parse(struct args *args, char **argv, struct error *err);

/*
 * args->input for a verb with TAKES_INPUT, whose command line must name one input. With none, it is
 * stdin unless that is a terminal. @file may be NULL. Errors are usage errors.
 */
int args_choose_input(const struct args *args, const char *file, struct input_options *ret,
		      struct error *err);
/* Refuses an output that is the input @file, which may be NULL. */
int args_check_output(const struct args *args, const char *file, struct error *err);
