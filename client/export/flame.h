/* SPDX-License-Identifier: MIT */
#pragma once

#include "export/stacks.h"

/*
 * The stacks as a tree of event, thread and functions: {"names": [...], "nodes": [...]}. A node is
 * [parent, name, estimate, latency], with indices for the first two, and follows its parent; an
 * event has the parent -1. "samples" has each node's number of them. "hidden" counts the nodes that
 * were too thin to keep.
 */
struct json_object *flame_to_json(struct stacks *stacks);
