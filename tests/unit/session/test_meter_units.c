/* SPDX-License-Identifier: MIT */
/* The expiry of a meter's units, which takes too long for a test of the whole daemon. */
#include "../seeded.h"
#include "delivery/meter.h"

#define DB "/system.slice/db.service"

static struct list meters;
static struct meter *meter;

/* Only DB exists. */
bool __wrap_cgroup_is_missing(const char *name);
bool __wrap_cgroup_is_missing(const char *name)
{
	return !streq(name, DB);
}

static int begin(void **state)
{
	list_init(&meters);
	meter = meter_get(&meters, NULL, "m");
	return 0;
}

static int end(void **state)
{
	meters_done(&meters);
	return 0;
}

static void count_text(const struct text *path, uint64_t period)
{
	const struct record record = { RECORD_SAMPLE, .sample = { .has = HAS(CGROUP) | HAS(PERIOD),
								  .cgroup = path,
								  .period = period } };

	meter_sample(meter, &record, &(struct spec){ .source = SOURCE_REPLAY });
}

static void count(const char *path, uint64_t period)
{
	CLEANUP(text_unrefp) struct text *text = text_new(path, strlen(path));

	count_text(text, period);
}

static void count_transient(unsigned int first, unsigned int n)
{
	for (unsigned int i = first; i < first + n; i++) {
		CLEANUP(freep) char *path = strdup_printf("/system.slice/run-u%u.service", i);

		count(path, 1);
	}
}

/* 0 if it has no series. It also checks the sum of all. */
static uint64_t events_of(const char *name)
{
	uint64_t found = 0, sum = meter->units.expired[0];

	list_for_each(struct meter_unit, unit, &meter->units.all, in_units) {
		sum += unit->events[0];
		found += streq(unit->unit, name) ? unit->events[0] : 0;
	}
	assert_int_equal(sum, meter->events[0].amount.weighted);
	return found;
}

static void a_unit_expires_once_it_is_gone_and_quiet(void **state)
{
	const uint64_t now = now_ns();

	count(DB "/worker", 1);
	count("/system.slice/gone.service", 10);
	count("/system.slice/timer.service", 100);
	count("/user.slice/user-1.slice/session-1.scope", 1000);
	meter_units_expire(&meter->units, now);
	meter_units_expire(&meter->units, now + METER_UNIT_LINGER - 1);
	assert_int_equal(events_of("gone.service"), 10);

	count("/system.slice/timer.service", 100);
	meter_units_expire(&meter->units, now + METER_UNIT_LINGER);
	assert_int_equal(events_of("gone.service"), 0);
	assert_int_equal(events_of("timer.service"), 200);

	meter_units_expire(&meter->units, now + 100 * METER_UNIT_LINGER);
	assert_int_equal(meter->units.expired[0], 210);
	assert_int_equal(events_of("db.service"), 1);
	assert_int_equal(events_of("user.slice"), 1000);
	assert_int_equal(events_of("other"), 0);

	count("/system.slice/gone.service", 5);
	assert_int_equal(events_of("gone.service"), 5);
}

static void a_service_that_found_no_room_gets_the_place_of_an_expired_one(void **state)
{
	CLEANUP(text_unrefp) struct text *db = text_new(DB, strlen(DB));
	const uint64_t now = now_ns();

	count_transient(0, METER_UNITS_MAX);
	count_text(db, 10);
	meter_units_expire(&meter->units, now);
	meter_units_expire(&meter->units, now + 10 * METER_UNIT_LINGER);
	count_text(db, 100);
	assert_int_equal(events_of("other"), 10);
	assert_int_equal(events_of("db.service"), 100);
}

static void what_it_holds_does_not_grow_with_the_cgroups(void **state)
{
	count_transient(0, 10000);
	assert_int_equal(meter->units.n_named, METER_UNITS_MAX);
	assert_in_range(meter->units.by_cgroup.count, 1, METER_CGROUPS_MAX);
	assert_int_equal(events_of("other"), 10000 - METER_UNITS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_unit_expires_once_it_is_gone_and_quiet, begin,
						end),
		cmocka_unit_test_setup_teardown(
			a_service_that_found_no_room_gets_the_place_of_an_expired_one, begin, end),
		cmocka_unit_test_setup_teardown(what_it_holds_does_not_grow_with_the_cgroups, begin,
						end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
