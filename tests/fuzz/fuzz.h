/* SPDX-License-Identifier: MIT */
/* What the fuzz targets share. Besides crashes and leaks, they check what must always hold. */
#pragma once

#include "pmu/machine.h"
#include "spec/spec.h"
#include "record/parse.h"
#include "stream/stream.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

__attribute__((noreturn)) PRINTF(1, 2) void fuzz_fail(const char *format, ...);

#define CHECK(condition) \
	((condition) ? (void)0 : fuzz_fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

/* The part of an input that has not been used. */
struct bytes {
	const uint8_t *data;
	size_t size;
};

/* Past the end of the input, these give zeroes. */
void bytes_take(struct bytes *bytes, void *to, size_t size);
uint8_t bytes_take_one(struct bytes *bytes);
/* Up to the next newline, as a new string; NULL at the end. */
char *bytes_take_line(struct bytes *bytes);
/* The rest in an aligned block of its own, so that ASan sees a read past it. */
void *bytes_copy(const struct bytes *bytes);

/* One of the described machines, for any @number. All are read in the first call. */
struct machine *fuzz_machine(unsigned int number);

/* A failure must come with a message. @err is zeroed before the call that gave @code. */
void check_refusal(int code, const struct error *err);
/* @text is whole lines of JSON, in valid UTF-8. */
void check_json_lines(const char *text, size_t len);
/* @spec comes back from its JSON as it was. */
void check_spec(const struct spec *spec);

/* The stages that follow every decoder. Each line that comes out must be a record that we read. */
struct pipeline {
	struct sink sink;
	struct tasks *tasks;
	struct parser *parser;
	struct stream stream;
	uint64_t records;
};

/* With @restricted, the view is an ordinary user's. */
void pipeline_init(struct pipeline *pipeline, bool restricted);
void pipeline_done(struct pipeline *pipeline);
