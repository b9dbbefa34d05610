/* SPDX-License-Identifier: MIT */
/* Fits names into the columns of a terminal. All texts are valid UTF-8. */
#pragma once

#include "base/buf.h"

size_t text_width(const char *s);
/* The length of the longest start of @s that fits @room columns. */
size_t text_fitting(const char *s, size_t room);

/*
 * Replaces each of the @n malloc'ed @cells, which may be NULL, by one that fits @room columns.
 * Cells that differ still do, as far as the room allows.
 */
void shorten_column(char **const *cells, size_t n, size_t room);
