/* SPDX-License-Identifier: MIT */
/* Plans as text, so that a test is a request and what must come of it. */
#pragma once

#include "../seeded.h"
#include "pmu/plan.h"
#include "tree.h"

/* The machine and the context of the calls below. */
extern struct machine *machine;
extern struct plan_context context;

/* Also resets the context. */
void use_machine(const char *name, const char *changes);
int planning_teardown(void **state);

/* @request is words between spaces: --option=value, --switch, or an event list. */
int try_plan(const char *request, struct plan **ret, struct error *err);
struct plan *must_plan(const char *request);

/*
 * Each event is TYPE:CONFIG[:CONFIG1[:CONFIG2]] in hex, then what applies of: /PERIOD or /FREQhz,
 * p for each level of precision, rings if some are left out, pinned, exclusive, sample fields,
 * batched, in=LEADER, @CPUS if not all. Events are joined by " | ".
 */
void expect_plan(const char *request, const char *text);
void expect_notice(const char *request, const char *part);
void expect_refusal(const char *request, enum reason reason, const char *part);
