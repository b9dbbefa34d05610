// SPDX-License-Identifier: MIT
#include "record/mem.h"
#include "analysis/source.h"

/* A level's first key is its static name or NULL, and its second these flags. */
#define LEVEL_MISSED BIT(0)
#define LEVEL_REMOTE BIT(1)
#define LEVEL_STORE BIT(2) /* one event of AMD's has both, and only loads have a latency */

struct flag_count {
	bool known;
	uint64_t samples;
};

bool source_is_known(const struct sample *sample)
{
	struct mem_source mem;

	if (!(sample->has & HAS(MEM)))
		return false;
	mem = mem_describe(sample->mem);
	return mem.op || mem.level;
}

void tally_level(struct tallies *tallies, struct tally *parent, const struct hit *hit)
{
	const struct mem_source mem = mem_describe(hit->sample->mem);
	const uint64_t flags = (mem.level && !mem.hit ? LEVEL_MISSED : 0) |
			       (mem.remote ? LEVEL_REMOTE : 0) |
			       (mem.op && streq(mem.op, "store") ? LEVEL_STORE : 0);
	struct tally *level =
		tally_count(tallies, parent, FACET_LEVEL, (uintptr_t)mem.level, flags, hit);

	tally_time(tallies, level, hit);
	tally_get(tallies, level, FACET_SOURCE, hit->sample->mem, 0)->samples++;
}

static void flag_add(struct flag_count *count, bool known, bool set, const struct tally *source)
{
	count->known |= known;
	count->samples += set ? source->samples : 0;
}

static void flag_to_json(struct flag_count count, struct json_object *json, const char *key)
{
	if (count.known)
		json_set_uint(json, key, count.samples);
}

void level_to_json(struct answer *answer, const struct tally *level, struct json_object *json)
{
	struct flag_count tlb = { 0 }, locked = { 0 }, remote = { 0 }, hitm = { 0 };
	const char *op = NULL;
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
	flag_to_json(tlb, json, "tlb_misses");
	flag_to_json(locked, json, "locked");
	flag_to_json(remote, json, "remote");
	flag_to_json(hitm, json, "hitm");
}
