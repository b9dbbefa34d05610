/* SPDX-License-Identifier: MIT */
#pragma once

#include "record/record.h"

/* Each is valid until the next call. Texts hold quotes, control characters and broken UTF-8. */
struct record *random_sample(void);
/* A task, map, lost or raw record. */
struct record *random_control(void);
/* @record as its line, without the newline. */
const char *encoded(const struct record *record);
/* The record of a line in which ' stands for ". It must parse. */
struct record *parsed(const char *line);
/* @text with " for '. */
const char *quoted(const char *text);
