/* SPDX-License-Identifier: MIT */
/* Base64 with padding, as in RFC 4648. Stack dumps pass through it, so it works a word at a time.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

#define BASE64_LENGTH(len) (((len) + 2) / 3 * 4)

/* Writes BASE64_LENGTH(@len) characters, and returns their end. */
char *base64_encode(char *to, const void *data, size_t len);
/* Decodes in place. Returns the length, or -1. */
ssize_t base64_decode(char *text, size_t len);
