/* SPDX-License-Identifier: MIT */
#include "delivery/meter_units.h"

#include "delivery/unit_labels.h"
#include "target/cgroup.h"

#define SWEEP_INTERVAL (10 * NS_PER_S) /* while there is no room for a unit */

/* The name of a real unit has a dot. */
static const char *const shared_names[UNIT_SHARED_COUNT] = { USER_SLICE, "none", "unknown",
							     "other" };

static void meter_unit_free(struct meter_unit *unit)
{
	list_remove(&unit->in_units);
	free(unit->unit);
	free(unit->container);
	free(unit->cgroup);
	free(unit);
}

static void meter_units_clear_cache(struct meter_units *units)
{
	table_for_each(slot, &units->by_cgroup)
		text_unref((struct text *)(uintptr_t)slot->key);
	table_done(&units->by_cgroup);
}

void meter_units_done(struct meter_units *units)
{
	meter_units_clear_cache(units);
	list_for_each(struct meter_unit, unit, &units->all, in_units)
		meter_unit_free(unit);
}

void meter_units_expire(struct meter_units *units, uint64_t now)
{
	units->swept = now;
	list_for_each(struct meter_unit, unit, &units->all, in_units) {
		if (!unit->cgroup || (!unit->sampled && now < unit->alive + METER_UNIT_LINGER))
			continue;
		if (unit->sampled || !cgroup_is_missing(unit->cgroup)) {
			unit->sampled = false;
			unit->alive = now;
			continue;
		}

		for (size_t i = 0; i < METER_EVENTS; i++)
			units->expired[i] += unit->events[i];
		meter_unit_free(unit);
		units->n_named--;
		/* This also gives the cgroups that count as `other` a chance of the free place. */
		meter_units_clear_cache(units);
	}
}

static struct meter_unit *meter_units_add(struct meter_units *units, const char *name,
					  const char *container)
{
	struct meter_unit *unit = calloc(1, sizeof(*unit));

	unit->unit = strdup(name);
	unit->container = *container ? strdup(container) : NULL;
	list_append(&units->all, &unit->in_units);
	return unit;
}

static struct meter_unit *meter_units_shared(struct meter_units *units, enum shared_unit which)
{
	if (!units->shared[which])
		units->shared[which] = meter_units_add(units, shared_names[which], "");
	return units->shared[which];
}

static struct meter_unit *meter_units_named(struct meter_units *units, struct unit_labels *labels)
{
	const char *name = labels->unit.len ? buf_string(&labels->unit) : shared_names[UNIT_NONE];
	const char *container = buf_string(&labels->container);
	struct meter_unit *found = NULL;

	list_for_each(struct meter_unit, unit, &units->all, in_units)
		if (streq(unit->unit, name) && streq(unit->container ?: "", container))
			found = unit;
	if (!found && units->n_named == METER_UNITS_MAX && now_ns() > units->swept + SWEEP_INTERVAL)
		meter_units_expire(units, now_ns());
	if (!found && units->n_named == METER_UNITS_MAX)
		return meter_units_shared(units, UNIT_OTHER);

	if (!found) {
		found = meter_units_add(units, name, container);
		units->n_named++;
	}
	string_replace(&found->cgroup, buf_string(&labels->cgroup));
	return found;
}

static NOINLINE struct meter_unit *meter_units_learn(struct meter_units *units,
						     const struct text *path, bool replayed)
{
	CLEANUP(unit_labels_done) struct unit_labels labels;
	struct meter_unit *unit;

	unit_labels_find(&labels, replayed ? NULL : cgroup_root(), path->str);
	unit = labels.cgroup.len ? meter_units_named(units, &labels)
				 : meter_units_shared(units, UNIT_NONE);
	if (units->by_cgroup.count >= METER_CGROUPS_MAX)
		meter_units_clear_cache(units);
	if (table_put(&units->by_cgroup, (uintptr_t)path, unit) == 0)
		text_ref(path);
	return unit;
}

struct meter_unit *meter_units_find(struct meter_units *units, const struct sample *sample,
				    bool replayed)
{
	struct meter_unit *unit;

	if (!(sample->has & HAS(CGROUP)))
		return meter_units_shared(units, UNIT_UNKNOWN);
	/* These stay out of the cache, so that users cannot fill it. */
	if (cgroup_is_users(sample->cgroup->str))
		return meter_units_shared(units, UNIT_USERS);

	unit = table_get(&units->by_cgroup, (uintptr_t)sample->cgroup)
		       ?: meter_units_learn(units, sample->cgroup, replayed);
	unit->sampled = true;
	return unit;
}
