/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/util.h"

/*
 * The program defines this, and it must not allocate. It is called when malloc(), calloc() or
 * realloc() fails, and the caller gets NULL only if it returns.
 */
void allocation_failed(size_t bytes);
