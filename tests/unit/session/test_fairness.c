/* SPDX-License-Identifier: MIT */
/* How the loop, the views' time and the descriptors are shared between users. */
#include "script.h"

#define VIEW_TIME (50 * NS_PER_US)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
bool __real_where_match(const struct where *where, const struct record *record);
bool __wrap_where_match(const struct where *where, const struct record *record);

bool __wrap_where_match(const struct where *where, const struct record *record)
{
	script.now += VIEW_TIME;
	return __real_where_match(where, record);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

struct chore {
	struct job job;
	unsigned int *slices;
};

static void chore_run(struct job *job)
{
	script.now += JOB_SLICE;
	++*container_of(job, struct chore, job)->slices;
	job_continue(job, STEP_MORE);
}

static void start_chores(struct chore *chores, size_t n, struct job_queue *queue,
			 unsigned int *slices)
{
	for (struct chore *chore = chores; chore < chores + n; chore++) {
		job_init(&chore->job, chore_run);
		chore->job.queue = queue;
		chore->slices = slices;
		job_start(&chore->job);
	}
}

static void a_user_with_200_jobs_gets_no_more_time_than_one_with_one(void **state)
{
	struct client *client = client_new(LEVEL_USER, 7);
	unsigned int many = 0, one = 0, common = 0, before;
	struct job_queue queues[2];
	struct chore chores[202];

	job_queue_init(&queues[0]);
	job_queue_init(&queues[1]);
	start_chores(chores, 200, &queues[0], &many);
	script_run(100 * NS_PER_MS);

	many = 0;
	start_chores(chores + 200, 1, &queues[1], &one);
	start_chores(chores + 201, 1, NULL, &common);
	while (many + one + common < 600)
		script_run(1);
	assert_in_range(many, 97, 103);
	assert_in_range(one, 97, 103);

	before = many + one + common;
	client_call(client, "status", "");
	assert_in_range(many + one + common - before, 0, 3);

	for (size_t i = 0; i < ARRAY_SIZE(chores); i++)
		job_done(&chores[i].job);
	job_queue_done(&queues[0]);
	job_queue_done(&queues[1]);
}

/* Samples for a second, evenly. */
static void sample_a_second(unsigned int rate)
{
	for (uint64_t i = 0; i < rate; i++)
		script_sample(1, i * NS_PER_S / rate);
	script_run(NS_PER_S);
}

static struct json_object *end_of(struct client *client)
{
	struct json_object *json;

	while (!json_has(json = client_read(client), "delivered"))
		continue;
	return json;
}

static uint64_t lost_by(struct client *client)
{
	return json_get_uint(json_get(end_of(client), "lost", json_type_object), "client");
}

/* Root and a member watch with three filters each, which take 50 us for a sample. */
static void watch_and_sample(struct client *views[static 6], unsigned int rate)
{
	struct client *root = client_new(LEVEL_ROOT, 0);
	char params[64];

	client_call(root, "start", CYCLES);
	for (unsigned int i = 0; i < 6; i++) {
		snprintf(params, sizeof(params), "'name':'0/s','where':'addr > %u'", 1 + i);
		views[i] = client_watch(i < 3 ? LEVEL_ROOT : LEVEL_GROUP, i < 3 ? 0 : 7, params);
	}
	sample_a_second(rate);
	client_call(root, "stop", "'name':'s'");
}

static void views_within_the_quota_lose_nothing(void **state)
{
	struct client *views[6];

	watch_and_sample(views, 1000);
	for (size_t i = 0; i < 6; i++)
		assert_int_equal(json_get_uint(end_of(views[i]), "filtered"), 1000);
}

/* The member's two further views have 50 ms, and 24 to begin with: 740 samples. */
static void past_the_quota_only_that_users_further_views_lose_samples(void **state)
{
	struct client *views[6];

	script.config->limits.max_view_time = 50 * NS_PER_MS;
	watch_and_sample(views, 1000);
	for (size_t i = 0; i < 4; i++)
		assert_int_equal(json_get_uint(end_of(views[i]), "filtered"), 1000);
	assert_in_range(lost_by(views[4]), 180, 400);
	assert_in_range(lost_by(views[5]), 180, 400);
}

static void the_packaged_limits_serve_1000_threads_on_256_cpus(void **state)
{
	/* Two counters and the task records, for each thread and for the rings. */
	const struct cost need = { UINT64_C(1001) * 256 * 3 };
	struct accounts *all = &script.sessions.accounts;
	struct account *account = account_get(all, &(struct peer){ .uid = 7 });
	const struct cost none = { 0 };
	struct error err;

	all->max_descriptors = 1048576;
	assert_int_equal(account_check_cost(need, account_allowance(account, none, none), &err), 0);
	assert_string_equal(account_allowance(account, none, none).descriptor_limit,
			    "max-descriptors");
	assert_true(account_allowance(account, none, need).descriptors >= 131072);

	all->max_descriptors = 524288;
	assert_true(account_check_cost(need, account_allowance(account, none, none), &err) < 0);
	assert_non_null(strstr(err.message, "LimitNOFILE"));
	account_unref(account);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, script_begin, script_end)
	const struct CMUnitTest tests[] = {
		TEST(a_user_with_200_jobs_gets_no_more_time_than_one_with_one),
		TEST(views_within_the_quota_lose_nothing),
		TEST(past_the_quota_only_that_users_further_views_lose_samples),
		TEST(the_packaged_limits_serve_1000_threads_on_256_cpus),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
