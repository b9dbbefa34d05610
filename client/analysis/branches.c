// SPDX-License-Identifier: MIT
/* Taken branches by their two ends, from last branch records and from BTS. */
#include "analysis/tally.h"

#define WITHHELD UINT64_MAX /* the key of an end that the reader may not see */

struct branches {
	struct tallies tallies; /* the root has the ends and the edges; an edge's wait is cycles */
	uint64_t records, stacks; /* that had branches; and of those, the samples */
	uint64_t mispredicted, traced; /* branches; the second are those from BTS */
	double judged_weight, mispredicted_weight;
};

/* An instruction of a file is one end in all processes, wherever they map it. */
static struct tally *branches_end(struct tallies *tallies, const struct hit *hit, uint64_t address,
				  bool withheld)
{
	const struct code *code =
		symbols_code(hit->symbols, hit->process, withheld ? WITHHELD : address);
	const struct mapping *mapping = withheld ? NULL : process_find(hit->process, address);
	uint64_t owner = address >> 63 ? 0 : hit->thread->space, offset = address;
	struct tally *end;

	if (withheld) {
		owner = offset = WITHHELD;
	} else if (mapping && mapping->what->has_offsets && code->function->dso && owner) {
		owner = (uintptr_t)code->function;
		offset = address - mapping->start + mapping->offset;
	}
	end = tally_get(tallies, &tallies->root, FACET_END, owner, offset);
	if (!end->code) {
		end->code = code;
		end->end.address = address;
		end->end.has_address = !withheld;
	}
	return end;
}

static void branches_add(struct branches *branches, const struct hit *hit,
			 const struct lbr_entry *entry)
{
	struct tallies *tallies = &branches->tallies;
	struct tally *from = branches_end(tallies, hit, entry->from, entry->flags & LBR_NO_FROM);
	struct tally *to = branches_end(tallies, hit, entry->to, entry->flags & LBR_NO_TO);
	struct tally *edge =
		tally_get(tallies, &tallies->root, FACET_EDGE, (uintptr_t)from, (uintptr_t)to);
	const double weight = hit->is_branch ? 1 : (double)hit->weight;
	const double judged = entry->flags & (LBR_MISPREDICTED | LBR_PREDICTED) ? weight : 0;
	const bool mispredicted = entry->flags & LBR_MISPREDICTED;

	tallies->root.samples++;
	tallies->root.weight += weight;
	branches->judged_weight += judged;
	edge->samples++;
	edge->weight += weight;
	edge->weight_variance += weight * weight;
	edge->edge.judged_weight += judged;
	if (lbr_cycles(entry)) {
		edge->wait += weight * (double)lbr_cycles(entry);
		edge->edge.timed_weight += weight;
	}
	if (mispredicted) {
		branches->mispredicted++;
		branches->mispredicted_weight += weight;
		edge->edge.mispredicted++;
		edge->edge.mispredicted_weight += weight;
	}
	if (hit->is_branch) {
		branches->traced++;
		edge->edge.traced++;
	}
}

static struct lbr_entry entry_of_branch(const struct sample *branch)
{
	struct lbr_entry entry = { 0 };

	if (branch->has & HAS(FROM))
		entry.from = branch->from;
	else
		entry.flags |= LBR_NO_FROM;
	if (branch->has & HAS(TO))
		entry.to = branch->to;
	else
		entry.flags |= LBR_NO_TO;
	if (branch->has & HAS(MISPREDICTED))
		entry.flags |= branch->mispredicted ? LBR_MISPREDICTED : LBR_PREDICTED;
	return entry;
}

static void branches_take(void *state, const struct hit *hit)
{
	struct branches *branches = state;
	const struct sample *sample = hit->sample;
	const uint64_t before = branches->tallies.root.samples;

	if (hit->is_branch) {
		const struct lbr_entry entry = entry_of_branch(sample);

		if (!lbr_is_empty(&entry))
			branches_add(branches, hit, &entry);
	} else if (sample->has & HAS(LBR)) {
		for (size_t i = 0; i < sample->lbr.n; i++)
			if (!lbr_is_empty(&sample->lbr.at[i]))
				branches_add(branches, hit, &sample->lbr.at[i]);
		branches->stacks++;
	}
	branches->records += branches->tallies.root.samples != before;
}

static void end_to_json(uint64_t key, struct json_object *edge, const char *name)
{
	const struct tally *end = (const void *)(uintptr_t)key;
	struct json_object *json = json_set(edge, name, json_object_new_object());

	code_to_json(end->code, json);
	if (!end->end.has_address)
		return;
	json_set_hex(json, "addr", end->end.address);
	if (tally_key(end) == end->code->function)
		json_set_hex(json, "offset", end->key[1]);
}

/*
 * Last branch records weigh the period of their sample. BTS has every branch, which no period can
 * be compared with, so where an input has both, each kind has the share of its number of branches.
 */
static double edge_share(const struct branches *branches, const struct tally *edge)
{
	const struct tally *all = &branches->tallies.root;
	const double traced = (double)edge->edge.traced, all_traced = (double)branches->traced;
	double sampled = 0;

	if (all->weight > all_traced)
		sampled = (edge->weight - traced) * ((double)all->samples - all_traced) /
			  (all->weight - all_traced);
	return (traced + sampled) / (double)all->samples;
}

static const struct code *edge_source(const struct tally *edge)
{
	return ((const struct tally *)tally_key(edge))->code;
}

static void edge_to_json(const struct branches *branches, const struct tally *edge,
			 const struct answer *answer, struct json_object *json)
{
	end_to_json(edge->key[0], json, "from");
	end_to_json(edge->key[1], json, "to");
	json_set_uint(json, "count", edge->samples);
	answer_estimate(answer, json, "estimate", edge->weight);
	/* The branches of one sample are not independent; at worst they are all the same. */
	if (answer->query->for_diff)
		json_set(json, "estimate_variance",
			 json_object_new_double(edge->weight_variance *
						(double)branches->tallies.root.samples /
						(double)branches->records));
	json_set_share(json, "share", edge_share(branches, edge), 1);
	if (edge->edge.judged_weight > 0)
		json_set_uint(json, "mispredicted", edge->edge.mispredicted);
	json_set_share(json, "mispredicted_share", edge->edge.mispredicted_weight,
		       edge->edge.judged_weight);
	json_set_share(json, "cycles", edge->wait, edge->edge.timed_weight);
}

static void branches_summarize(const struct branches *branches, struct buf *out)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	const struct tally *worst = NULL;

	buf_printf(out, "%" PRIu64 " taken branches on %zu edges.", branches->tallies.root.samples,
		   tally_parts(&branches->tallies.root, FACET_EDGE));
	if (!(branches->judged_weight > 0))
		return;
	tally_for_each(edge, &branches->tallies.root, FACET_EDGE)
		if (!worst || edge->edge.mispredicted_weight >= worst->edge.mispredicted_weight)
			worst = edge;
	if (!worst || !branches->mispredicted) {
		buf_puts(out, " None was mispredicted.");
		return;
	}
	code_to_json(edge_source(worst), json);
	buf_printf(out, " %.1f%% were mispredicted, most of all (%.1f%% of them) at ",
		   100 * branches->mispredicted_weight / branches->judged_weight,
		   100 * worst->edge.mispredicted_weight / branches->mispredicted_weight);
	buf_add_code(out, json);
	buf_puts(out, ".");
}

static void branches_rank(const struct branches *branches, struct ranking *ranking,
			  struct answer *answer)
{
	answer->unnamed.noun = "branches";
	for (size_t i = 0; i < ranking->n; i++) {
		const struct tally *edge = ranking->at[i].tally;

		ranking->at[i].value = edge_share(branches, edge);
		unnamed_add_code(&answer->unnamed, edge_source(edge)->function, edge->samples,
				 ranking->at[i].value);
	}
	if (answer->query->sort == SORT_COST)
		ranking_sort_by_value(ranking);
	else
		ranking_sort(ranking, answer->query->sort);
}

static void branches_answer(void *state, struct answer *answer)
{
	CLEANUP(ranking_done) struct ranking ranking = { 0 };
	const struct branches *branches = state;
	struct json_object *edges;

	json_set_uint(answer->json, "branches", branches->tallies.root.samples);
	answer_estimate(answer, answer->json, "estimate", branches->tallies.root.weight);
	if (branches->judged_weight > 0)
		json_set_uint(answer->json, "mispredicted", branches->mispredicted);
	edges = json_set(answer->json, "edges", json_object_new_array());
	ranking_add(&ranking, &branches->tallies.root, FACET_EDGE);
	if (!ranking.n) {
		buf_puts(&answer->summary,
			 answer->from_perf
				 ? "These samples have no branches, which take perf record -b."
				 : "These samples have no branches: that takes -e cycles -b or -e "
				   "bts, on a CPU that has them (`dsctl events` tells). On any "
				   "machine, `dsctl report code -e cpu-clock -g -- COMMAND` shows "
				   "hot code and its callers.");
		return;
	}

	branches_rank(branches, &ranking, answer);
	for (size_t i = 0, n = answer_rows(answer, ranking.n, 1); i < n; i++)
		edge_to_json(branches, ranking.at[i].tally, answer,
			     answer_row(edges, ranking.at[i].tally));
	branches_summarize(branches, &answer->summary);
	answer_used(answer, branches->records, "branches");
	if (branches->stacks)
		limit_add(answer->limits, "method",
			  "Counts are of the last branches before each sample, not of all.");
	if (!(branches->judged_weight > 0))
		limit_add(answer->limits, "method", "The CPU did not say which were mispredicted.");
}

const struct analysis analysis_branches = {
	.size = sizeof(struct branches),
	.names_code = true,
	.take = branches_take,
	.answer = branches_answer,
};
