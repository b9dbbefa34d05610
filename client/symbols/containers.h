/* SPDX-License-Identifier: MIT */
/* The root folders of this machine's containers and images, for a file whose process is gone. */
#pragma once

#include <glob.h>

#include "symbols/store.h"

/* Those that the user can list. They are looked for once, and last as long as @store. */
const glob_t *container_roots(struct store *store);
