// SPDX-License-Identifier: MIT
/* Taken branches by their two ends, from last branch records and from BTS. */
#include "analysis/tally.h"

#define WITHHELD UINT64_MAX /* the key of an end that the reader may not see */

struct branches {
	struct tallies tallies; /* the root has the ends and the edges; an edge's wait is cycles */
	uint64_t records, stacks; /* that had branches; and of those, the samples */
	uint64_t judged, mispredicted;
};

static void branches_done(void *state)
{
	tallies_done(&((struct branches *)state)->tallies);
}

/* One for all processes that map the file, wherever they do. */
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
	const bool judged = entry->flags & (LBR_MISPREDICTED | LBR_PREDICTED);
	const bool mispredicted = entry->flags & LBR_MISPREDICTED;

	tallies->root.samples++;
	branches->judged += judged;
	branches->mispredicted += mispredicted;
	edge->samples++;
	edge->weight++;
	edge->wait += (double)lbr_cycles(entry);
	edge->edge.timed += !!lbr_cycles(entry);
	edge->edge.judged += judged;
	edge->edge.mispredicted += mispredicted;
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

static int branches_take(void *state, const struct hit *hit)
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
	return tallies_result(&branches->tallies);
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

static void edge_to_json(const struct tally *edge, struct json_object *json)
{
	end_to_json(edge->key[0], json, "from");
	end_to_json(edge->key[1], json, "to");
	json_set_uint(json, "count", edge->samples);
	json_set_share(json, "share", edge->weight, (double)edge->parent->samples);
	if (edge->edge.judged)
		json_set_uint(json, "mispredicted", edge->edge.mispredicted);
	json_set_share(json, "mispredicted_share", (double)edge->edge.mispredicted,
		       (double)edge->edge.judged);
	json_set_share(json, "cycles", edge->wait, (double)edge->edge.timed);
}

static void branches_summarize(const struct branches *branches, struct buf *out)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	const struct tally *worst = NULL;

	buf_printf(out, "%" PRIu64 " taken branches on %zu edges.", branches->tallies.root.samples,
		   tally_parts(&branches->tallies.root, FACET_EDGE));
	if (!branches->judged)
		return;
	tally_for_each(edge, &branches->tallies.root, FACET_EDGE)
		if (!worst || edge->edge.mispredicted >= worst->edge.mispredicted)
			worst = edge;
	if (!worst || !branches->mispredicted) {
		buf_puts(out, " None was mispredicted.");
		return;
	}
	edge_to_json(worst, json);
	buf_printf(out, " %.1f%% were mispredicted, most often (%" PRIu64 " of %" PRIu64 ") at ",
		   100.0 * (double)branches->mispredicted / (double)branches->judged,
		   worst->edge.mispredicted, worst->edge.judged);
	buf_add_code(out, json_get(json, "from", json_type_object));
	buf_puts(out, ".");
}

static void branches_answer(void *state, struct answer *answer)
{
	CLEANUP(ranking_done) struct ranking ranking = { 0 };
	const struct branches *branches = state;
	struct json_object *edges;

	json_set_uint(answer->json, "branches", branches->tallies.root.samples);
	if (branches->judged)
		json_set_uint(answer->json, "mispredicted", branches->mispredicted);
	edges = json_set(answer->json, "edges", json_object_new_array());
	ranking_add(&ranking, answer, &branches->tallies.root, FACET_EDGE);
	if (!ranking.n) {
		buf_puts(&answer->summary,
			 "These samples have no branches: that takes -e cycles -b or -e bts, on a "
			 "CPU "
			 "that has them (`dsctl events` tells). On any machine, `dsctl report code "
			 "-e "
			 "cpu-clock -g -- COMMAND` shows hot code and its callers.");
		return;
	}

	ranking_sort(&ranking, answer, answer->query->sort);
	for (size_t i = 0, n = answer_rows(answer, ranking.n, 1); i < n; i++)
		edge_to_json(ranking.at[i].tally, answer_row(edges, ranking.at[i].tally));
	branches_summarize(branches, &answer->summary);
	answer_used(answer, branches->records, "branches");
	if (branches->stacks)
		limit_add(answer->limits, "method",
			  "Counts are of the last branches before each sample, not of all.");
	if (!branches->judged)
		limit_add(answer->limits, "method", "The CPU did not say which were mispredicted.");
}

const struct analysis analysis_branches = {
	.size = sizeof(struct branches),
	.names_code = true,
	.take = branches_take,
	.answer = branches_answer,
	.done = branches_done,
};
