// SPDX-License-Identifier: MIT
/*
 * Samples by process, thread, cgroup, unit or container. They are counted for each pair of a thread
 * and a cgroup, and an answer adds those up by what it is asked for.
 */
#include "analysis/tally.h"

/* A sample's cgroup, unit and container. Each may be NULL. */
struct home {
	struct text *given[3]; /* as samples have them; held, to compare pointers */
	const struct text *names[3]; /* the same, with one pointer for equal texts */
};

struct processes {
	struct tallies pairs; /* FACET_GROUP: struct known_thread, struct home */
	struct table homes; /* by the hash of `given` */
	struct home *recent;
	struct table leaders; /* the names of processes, by their space */
	struct text_pool texts;
};

const char *const group_names[GROUP_COUNT] = { "process", "thread", "cgroup", "unit", "container" };

static void processes_done(void *state)
{
	struct processes *processes = state;

	tallies_done(&processes->pairs);
	table_for_each(slot, &processes->homes)
		for (size_t i = 0; i < 3; i++)
			text_unref(((struct home *)slot->value)->given[i]);
	table_done_free(&processes->homes);
	table_done(&processes->leaders);
	text_pool_done(&processes->texts);
}

static const struct text *processes_text(struct processes *processes, const struct text *text)
{
	return text ? text_pool_get(&processes->texts, text->str, text->len) : NULL;
}

static struct home *processes_home(struct processes *processes, const struct sample *sample)
{
	const struct text *const given[3] = { sample->has & HAS(CGROUP) ? sample->cgroup : NULL,
					      sample->has & HAS(UNIT) ? sample->unit : NULL,
					      sample->has & HAS(CONTAINER) ? sample->container
									   : NULL };
	struct home *home = processes->recent;
	uint64_t key;

	if (home && !memcmp(home->given, given, sizeof(given)))
		return home;
	/* What collides takes the next free key. */
	for (key = hash_bytes(given, sizeof(given)); (home = table_get(&processes->homes, key));
	     key++)
		if (!memcmp(home->given, given, sizeof(given)))
			return processes->recent = home;

	home = malloc(sizeof(*home));
	for (size_t i = 0; i < 3; i++) {
		home->given[i] = text_ref(given[i]);
		home->names[i] = processes_text(processes, given[i]);
	}
	table_put(&processes->homes, key, home);
	return processes->recent = home;
}

static void processes_name(struct processes *processes, const struct known_thread *thread,
			   const struct text *comm)
{
	if (comm)
		table_put(&processes->leaders, thread->space,
			  (void *)processes_text(processes, comm));
}

static void processes_take(void *state, const struct hit *hit)
{
	struct processes *processes = state;
	struct tally *pair = tally_count(&processes->pairs, tally_event(&processes->pairs, hit),
					 FACET_GROUP, (uintptr_t)hit->thread,
					 (uintptr_t)processes_home(processes, hit->sample), hit);

	tally_time(pair, hit);
	if (pair->samples > 1 || !hit->process)
		return;
	/* A process has the name of its first thread, which may have no sample. */
	list_for_each(struct thread, thread, &hit->process->threads, in_process)
		if (thread->tid == hit->process->pid) {
			processes_name(processes, hit->thread, thread->comm);
			break;
		}
}

static const struct home *pair_home(const struct tally *pair)
{
	return (const void *)(uintptr_t)pair->key[1];
}

static const struct text *group_name(const struct tally *group)
{
	return (const void *)(uintptr_t)group->key[1];
}

/* Whether it is not known which row the pair belongs to. A cgroup need have no unit or container.
 */
static bool pair_is_unknown(const struct tally *pair, enum report_group by)
{
	const struct known_thread *thread = tally_key(pair);

	if (by >= GROUP_CGROUP)
		return !pair_home(pair)->names[0] && !pair_home(pair)->names[by - GROUP_CGROUP];
	return !thread->space;
}

/* The part of @parent that @pair belongs to. It remembers the first of its pairs. */
static struct tally *group_get(struct processes *processes, struct tallies *groups,
			       struct tally *parent, enum facet facet, const struct tally *pair,
			       enum report_group by)
{
	const struct known_thread *thread = tally_key(pair);
	const struct text *name;
	struct tally *group;
	uint64_t id;

	if (by >= GROUP_CGROUP) {
		id = pair_is_unknown(pair, by);
		name = pair_home(pair)->names[by - GROUP_CGROUP];
	} else {
		id = by == GROUP_THREAD ? (uintptr_t)thread : thread->space;
		name = by == GROUP_THREAD ? thread->comm : table_get(&processes->leaders, id);
	}
	group = tally_get(groups, parent, facet, id, (uintptr_t)name);
	if (!group->pair || pair->serial < group->pair->serial)
		group->pair = pair;
	return group;
}

static void group_to_json(const struct tally *group, enum report_group by, struct json_object *json)
{
	const struct known_thread *thread = tally_key(group->pair);
	const char *name = group_name(group) ? group_name(group)->str : NULL;

	if (pair_is_unknown(group->pair, by)) {
		json_set_bool(json, "unknown", true);
	} else if (by == GROUP_THREAD) {
		thread_to_json(thread, json);
	} else if (by == GROUP_PROCESS) {
		json_set_uint(json, "pid", thread->pid);
		json_set_string(json, "comm", name);
	} else {
		json_set_string(json, group_names[by], name);
	}
}

static void describe_process(struct answer *answer, const struct tally *part,
			     struct json_object *json)
{
	group_to_json(part, GROUP_PROCESS, json);
}

static void describe_cgroup(struct answer *answer, const struct tally *part,
			    struct json_object *json)
{
	for (size_t i = 0; i < 3; i++)
		if (pair_home(part->pair)->names[i])
			json_set_string(json, group_names[GROUP_CGROUP + i],
					pair_home(part->pair)->names[i]->str);
}

static void describe_row(struct answer *answer, const struct tally *row, struct json_object *json)
{
	/* The rows are made anew for each answer, but the pairs last. */
	json_object_set_userdata(json, (void *)row->pair, NULL);
	group_to_json(row, answer->query->by, json);
	tally_list_threads(answer, row, json);
	tally_list(answer, row, FACET_PROCESS, describe_process, json, "processes");
	tally_list(answer, row, FACET_CGROUP, describe_cgroup, json, "cgroups");
}

static void groups_add(struct processes *processes, struct tallies *groups, struct tally *event,
		       const struct tally *pair, enum report_group by)
{
	struct tally *row = group_get(processes, groups, event, FACET_GROUP, pair, by);
	const bool has_thread = !pair_is_unknown(pair, GROUP_THREAD);

	tally_merge(groups, row, pair);
	if (by == GROUP_PROCESS && has_thread)
		tally_add_sums(tally_get(groups, row, FACET_THREAD, pair->key[0], 0), pair);
	if (by >= GROUP_CGROUP && has_thread)
		tally_add_sums(
			group_get(processes, groups, row, FACET_PROCESS, pair, GROUP_PROCESS),
			pair);
	if (by != GROUP_CGROUP && !pair_is_unknown(pair, GROUP_CGROUP))
		tally_add_sums(group_get(processes, groups, row, FACET_CGROUP, pair, GROUP_CGROUP),
			       pair);
}

void buf_add_group(struct buf *out, struct json_object *row)
{
	const char *name = NULL;

	for (enum report_group by = GROUP_CGROUP; by < GROUP_COUNT; by++)
		name = name ?: json_get_string(row, group_names[by]);
	if (json_has(row, "pid") || json_has(row, "unknown"))
		name = json_get_string(row, "comm") ?: "[unknown]";
	buf_puts(out, name ?: "[none]");
}

static void processes_summarise(struct answer *answer, struct json_object *first, uint64_t unknown)
{
	const enum report_group by = answer->query->by;
	const char *key = json_has(first, "tid") ? "tid" : "pid";

	if (by >= GROUP_CGROUP && unknown == answer->samples) {
		buf_printf(&answer->summary, "These samples have no cgroups. %s",
			   answer->from_perf ? "That takes perf record --all-cgroups."
					     : "`dsctl doctor` says what dsd needs to tell them.");
		return;
	}
	if (unknown)
		limit_add(answer->limits, "partial",
			  "The %s of %" PRIu64 " of %" PRIu64 " samples is unknown.",
			  group_names[MIN(by, GROUP_CGROUP)], unknown, answer->samples);
	buf_add_group(&answer->summary, first);
	if (json_has(first, key))
		buf_printf(&answer->summary, " (%s %" PRIu64 ")", key, json_get_uint(first, key));
	buf_puts(&answer->summary, " has ");
	buf_add_share(&answer->summary, first);
	buf_puts(&answer->summary, ".");
}

static void processes_answer(void *state, struct answer *answer)
{
	CLEANUP(tallies_done) struct tallies groups = { 0 };
	const enum report_group by = answer->query->by;
	struct processes *processes = state;
	struct json_object *first;
	uint64_t unknown = 0;

	tally_for_each(event, &processes->pairs.root, FACET_EVENT)
		tally_for_each(pair, event, FACET_GROUP) {
			const struct known_thread *thread = tally_key(pair);

			if (thread->tid == thread->pid)
				processes_name(processes, thread, thread->comm);
		}
	tally_for_each(event, &processes->pairs.root, FACET_EVENT) {
		struct tally *whole =
			tally_get(&groups, &groups.root, FACET_EVENT, event->key[0], 0);

		tally_add_sums(whole, event);
		tally_for_each(pair, event, FACET_GROUP) {
			groups_add(processes, &groups, whole, pair, by);
			unknown += pair_is_unknown(pair, by) ? pair->samples : 0;
		}
	}

	json_set_string(answer->json, "by", group_names[by]);
	first = tallies_answer(
		&groups, answer,
		&(struct event_rows){ "processes", FACET_GROUP, FACET_EVENT, describe_row });
	if (first)
		processes_summarise(answer, first, unknown);
}

const struct analysis analysis_processes = {
	.size = sizeof(struct processes),
	.take = processes_take,
	.answer = processes_answer,
	.done = processes_done,
};
