/* SPDX-License-Identifier: MIT */
/* Feeds made-up records to every kind of report, and reads the answers by JSON pointer. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "analysis/report.h"

#include <cmocka.h>

#define PID 100
#define DATA UINT64_C(0x10000000) /* the process has anonymous memory from here on */

/* Data source words, as Linux writes them. */
#define LOAD_L1 UINT64_C(0x268100142)
#define LOAD_RAM UINT64_C(0x1a68401042)
#define LOAD_HITM UINT64_C(0x668800842)
#define LOCKED_HITM (LOAD_HITM | BIT(25))
#define STORE UINT64_C(0x268080144)
#define IBS_L1 UINT64_C(0x200080142)
#define IBS_L3 UINT64_C(0x600080842)

/* A sample. What is 0 or NULL is absent, except that the event and the pid have defaults. */
struct access {
	uint32_t tid;
	uint64_t addr, mem, latency, period;
	const char *event, *sym;
	uint64_t from; /* of its one last branch */
	bool mispredicted;
};

struct fixture {
	struct symbols *symbols;
	struct tasks *tasks;
	struct parser *parser;
	struct report *report;
	struct text_pool texts;
	struct report_query query;
	struct json_object *answer;
	uint64_t time; /* each sample adds a microsecond */
};

/* Gathers only the reports in @kinds, where fixture_setup() gathers all. */
int fixture_start(struct fixture **ret, uint64_t kinds);
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, fixture_setup, fixture_teardown)

/* A record in JSON, with ' for ". */
PRINTF(2, 3) void put_json(struct fixture *f, const char *format, ...);
void put_samples(struct fixture *f, size_t n, struct access access);
#define PUT(f, n, ...) put_samples(f, n, (struct access){ __VA_ARGS__ })

void ask(struct fixture *f, enum report_kind kind);
/* The value at @pointer in the answer, as JSON has it but without quotes; or "absent". */
const char *at(struct fixture *f, const char *pointer);
/* The texts of the limits of @kind, or of all for NULL. Valid until the next call. */
const char *limits_of(struct fixture *f, const char *kind);

#define assert_at(f, pointer, value) assert_string_equal(at(f, pointer), value)
#define assert_says(text, words) assert_string_equal(strstr(text, words) ? words : text, words)
#define assert_silent(text, words) assert_string_equal(strstr(text, words) ? text : "", "")
