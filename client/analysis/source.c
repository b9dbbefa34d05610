// SPDX-License-Identifier: MIT
#include "analysis/source.h"

/* A level's first key is its static name or NULL, and its second these flags. */
#define LEVEL_MISSED BIT(0)
#define LEVEL_REMOTE BIT(1)
#define LEVEL_STORE BIT(2) /* ibs_op samples both, and only its loads have a latency */

struct flag_count {
	bool known;
	uint64_t samples;
	double weight;
};

bool source_is_known(const struct hit *hit)
{
	const struct data_source *source = hit_source(hit);

	return source && (source->mem.op || source->mem.level);
}

struct tally *tally_level(struct tallies *tallies, struct tally *parent, const struct hit *hit)
{
	const struct data_source *source = hit_source(hit);
	const struct mem_source *mem = &source->mem;
	const uint64_t flags = (mem->level && !mem->hit ? LEVEL_MISSED : 0) |
			       (mem->remote ? LEVEL_REMOTE : 0) | (source->store ? LEVEL_STORE : 0);
	struct tally *level =
		tally_count(tallies, parent, FACET_LEVEL, (uintptr_t)mem->level, flags, hit);

	tally_time(level, hit);
	return tally_count(tallies, level, FACET_SOURCE, source->raw, 0, hit);
}

static void flag_add(struct flag_count *count, bool known, bool set, const struct tally *source)
{
	count->known |= known;
	count->samples += set ? source->samples : 0;
	count->weight += set ? source->weight : 0;
}

static void flag_to_json(struct flag_count count, const struct tally *level,
			 struct json_object *json, const char *key, const char *share_key)
{
	if (!count.known)
		return;
	json_set_uint(json, key, count.samples);
	json_set_share(json, share_key, count.weight, level->weight);
}

void level_to_json(struct answer *answer, const struct tally *level, struct json_object *json)
{
	struct flag_count tlb = { 0 }, locked = { 0 }, remote = { 0 }, hitm = { 0 };
	const char *op = level->key[1] & LEVEL_STORE ? "store" : NULL;
	char name[64];

	tally_for_each(source, level, FACET_SOURCE) {
		const struct mem_source mem = mem_describe(source->key[0]);

		op = op ?: mem.op;
		flag_add(&tlb, mem.tlb, mem.tlb && streq(mem.tlb, "miss"), source);
		flag_add(&locked, mem.locked >= 0, mem.locked > 0, source);
		flag_add(&remote, mem.remote || (mem.level && mem.hit), mem.remote, source);
		flag_add(&hitm, mem.snoop, mem.snoop && streq(mem.snoop, "hitm"), source);
	}
	snprintf(name, sizeof(name), "%s%s%s", level->key[1] & LEVEL_REMOTE ? "remote " : "",
		 (const char *)tally_key(level) ?: "unknown",
		 level->key[1] & LEVEL_MISSED ? " miss" : "");
	json_set_string(json, "level", name);
	json_set_string(json, "op", op);
	flag_to_json(tlb, level, json, "tlb_misses", "tlb_miss_share");
	flag_to_json(locked, level, json, "locked", "locked_share");
	flag_to_json(remote, level, json, "remote", "remote_share");
	flag_to_json(hitm, level, json, "hitm", "hitm_share");
}
