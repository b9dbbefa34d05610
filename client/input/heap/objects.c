// SPDX-License-Identifier: MIT
/*
 * Objects are kept in buckets by their first address. There are several levels of buckets, each 16
 * times as wide as the last, and an object goes to the first that is at least as wide as itself. So
 * a bucket holds few objects, and an address lies in one of its own bucket or the one
 * before.
 */
#include "input/heap/objects.h"

#define FIRST_WIDTH_BITS 8
#define LEVEL_BITS 4
#define BUCKET_OBJECTS_MAX 1024
#define SPARE_BUCKETS 4096

struct object_bucket {
	uint32_t refs;
	uint16_t n, room;
	struct allocation at[];
};

static unsigned int width_bits(unsigned int level)
{
	return FIRST_WIDTH_BITS + level * LEVEL_BITS;
}

static uint64_t bucket_key(unsigned int level, uint64_t address)
{
	return address >> width_bits(level) << 4 | level;
}

static void bucket_unref(struct object_bucket *bucket)
{
	if (bucket && !--bucket->refs)
		free(bucket);
}

void heap_objects_done(struct heap_objects *objects)
{
	table_for_each(slot, &objects->buckets)
		bucket_unref(slot->value);
	table_done(&objects->buckets);
	*objects = (struct heap_objects){ 0 };
}

void heap_objects_fork(struct heap_objects *to, const struct heap_objects *from)
{
	const size_t bytes = (from->buckets.mask + 1) * sizeof(*from->buckets.slots);

	if (!from->n)
		return;
	*to = *from;
	to->buckets.slots = memcpy(malloc(bytes), from->buckets.slots, bytes);
	table_for_each(slot, &to->buckets)
		((struct object_bucket *)slot->value)->refs++;
}

/* Replaces @old, which may be NULL, with a copy that is not shared and has room for one more. */
static NOINLINE struct object_bucket *bucket_renew(struct heap_objects *objects, uint64_t key,
						   struct object_bucket *old)
{
	const uint16_t n = old ? old->n : 0, room = n + n / 2 + 2;
	struct object_bucket *bucket = malloc(sizeof(*bucket) + room * sizeof(*bucket->at));

	table_put(&objects->buckets, key, bucket);
	*bucket = (struct object_bucket){ 1, n, room };
	if (old)
		memcpy(bucket->at, old->at, n * sizeof(*bucket->at));
	objects->n_empty += !old;
	bucket_unref(old);
	return bucket;
}

/* The place of the object that begins at @address, or bucket->n. */
static size_t bucket_search(const struct object_bucket *bucket, uint64_t address)
{
	size_t place = bucket->n;

	/* Leaving early would cost a mispredicted branch. */
	for (size_t i = 0; i < bucket->n; i++)
		place = bucket->at[i].address == address ? i : place;
	return place;
}

void heap_objects_add(struct heap_objects *objects, const struct allocation *object)
{
	struct object_bucket *bucket;
	unsigned int level = 0;
	uint64_t key;
	size_t place;

	while (object->size > BIT(width_bits(level)))
		level++;
	key = bucket_key(level, object->address);
	bucket = table_get(&objects->buckets, key);
	/* Only objects that overlap, whose frees were not seen, can be so many. */
	if (bucket && bucket->n >= BUCKET_OBJECTS_MAX)
		return;
	if (!bucket || bucket->refs > 1 || bucket->n == bucket->room)
		bucket = bucket_renew(objects, key, bucket);

	objects->levels |= 1u << level;
	objects->n_empty -= !bucket->n;
	place = bucket_search(bucket, object->address);
	bucket->at[place] = *object;
	objects->n += place == bucket->n;
	bucket->n += place == bucket->n;
}

static bool drop_if_empty(uint64_t key, void *value, void *context)
{
	if (((struct object_bucket *)value)->n)
		return false;
	bucket_unref(value);
	return true;
}

int heap_objects_remove(struct heap_objects *objects, uint64_t address, struct allocation *ret)
{
	for (unsigned int levels = objects->levels; levels; levels &= levels - 1) {
		const uint64_t key = bucket_key((unsigned int)__builtin_ctz(levels), address);
		struct object_bucket *bucket = table_get(&objects->buckets, key);
		const size_t place = bucket ? bucket_search(bucket, address) : 0;

		if (!bucket || place == bucket->n)
			continue;
		if (bucket->refs > 1)
			bucket = bucket_renew(objects, key, bucket);
		*ret = bucket->at[place];
		bucket->at[place] = bucket->at[--bucket->n];
		objects->n--;
		objects->n_empty += !bucket->n;
		if (unlikely(objects->n_empty > SPARE_BUCKETS + objects->buckets.mask / 4)) {
			table_prune(&objects->buckets, drop_if_empty, NULL);
			objects->n_empty = 0;
		}
		return 1;
	}
	return 0;
}

/* Objects overlap only if a free was not seen, and then the youngest is the right one. */
const struct allocation *heap_objects_find(const struct heap_objects *objects, uint64_t address)
{
	const struct allocation *found = NULL;

	for (unsigned int levels = objects->levels; levels; levels &= levels - 1) {
		const unsigned int level = (unsigned int)__builtin_ctz(levels);

		for (uint64_t back = 0; back < 2; back++) {
			const struct object_bucket *bucket =
				table_get(&objects->buckets,
					  bucket_key(level, address - (back << width_bits(level))));

			for (size_t i = 0; bucket && i < bucket->n; i++)
				if (address - bucket->at[i].address < bucket->at[i].size &&
				    (!found || bucket->at[i].born > found->born))
					found = &bucket->at[i];
		}
	}
	return found;
}

void heap_objects_visit(const struct heap_objects *objects,
			void (*visit)(const struct allocation *object))
{
	table_for_each(slot, &objects->buckets) {
		const struct object_bucket *bucket = slot->value;

		for (size_t i = 0; i < bucket->n; i++)
			visit(&bucket->at[i]);
	}
}
