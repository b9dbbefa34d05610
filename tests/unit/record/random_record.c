/* SPDX-License-Identifier: MIT */
#include "random_record.h"

#include "../seeded.h"
#include "record/encode.h"
#include "record/parse.h"

#define LIST_MAX 12

static struct text_pool pool;

static const struct text *random_text(void)
{
	static const char *const pieces[] = {
		"a",	    "load",	"/usr/lib/x86_64-linux-gnu/",
		"\"",	    "\\",	"\n",
		"\x01",	    "}",	",",
		" ",	    "\xc3\xa9", "\xf0\x9f\x98\x80",
		"\xe2\x82", "\xff",	"\xc2\x9b",
	};
	char s[256] = "", *end = s;

	for (uint32_t n = random_below(3) * random_below(5); n; n--)
		end = stpcpy(end, pieces[random_below(ARRAY_SIZE(pieces))]);
	return text_pool_get(&pool, s, (size_t)(end - s));
}

static struct sample_texts random_texts(const struct text **texts)
{
	for (size_t i = 0; i < LIST_MAX; i++)
		texts[i] = random_text();
	return (struct sample_texts){ random_below(LIST_MAX), texts };
}

static const uint64_t *random_numbers(uint64_t *numbers, size_t n)
{
	for (size_t i = 0; i < n; i++)
		numbers[i] = random_number();
	return numbers;
}

static uint64_t random_reg_mask(void)
{
	uint64_t xmm = random_word() & UINT64_C(0x5555555500000000);

	return (random_word() & 0xffffff) | (random_below(4) ? 0 : xmm * 3);
}

static struct sample_counts random_counts(void)
{
	static const char *const names[] = { "cycles:pp", "cpu/event=0xd0/", "a\"\xff" };
	static struct count counts[ARRAY_SIZE(names)];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		counts[i] = (struct count){ text_pool_get(&pool, names[i], strlen(names[i])),
					    random_number() };
	return (struct sample_counts){ random_below(ARRAY_SIZE(names) + 1), counts };
}

static struct sample_lbr random_lbr(void)
{
	static struct lbr_entry entries[LIST_MAX];

	for (struct lbr_entry *entry = entries; entry < entries + LIST_MAX; entry++) {
		uint32_t withheld = random_below(8);

		entry->from = withheld == 0 || withheld == 2 ? 0 : random_number();
		entry->to = withheld == 1 || withheld == 2 ? 0 : random_number();
		entry->flags = random_below(3) | (random_number() & 0xffff) << LBR_CYCLES_SHIFT;
		entry->flags |= withheld == 0 ? LBR_NO_FROM : withheld == 1 ? LBR_NO_TO : 0;
	}
	return (struct sample_lbr){ random_below(LIST_MAX), entries };
}

#define RANDOM_UINT(id) random_number()
#define RANDOM_HEX(id) random_number()
#define RANDOM_BOOL(id) random_below(2)
#define RANDOM_MODE(id) (1 + random_below(MODE_COUNT - 1))
#define RANDOM_MEM(id) random_number()
#define RANDOM_TSX(id) random_number()
#define RANDOM_TEXT(id) random_text()
#define RANDOM_TEXTS(id) random_texts(texts[id])
#define RANDOM_REGS(id) ((struct sample_regs){ random_reg_mask(), random_numbers(numbers[id], 64) })
#define RANDOM_COUNTS(id) random_counts()
#define RANDOM_STACK(id) \
	((struct sample_stack){ random_below(LIST_MAX), random_numbers(numbers[id], LIST_MAX) })
#define RANDOM_LBR(id) random_lbr()
#define RANDOM_BYTES(id) \
	((struct sample_bytes){ random_below(64), (const void *)random_numbers(numbers[id], 8) })

struct record *random_sample(void)
{
	static const struct text *texts[FIELD_COUNT][LIST_MAX];
	static uint64_t numbers[FIELD_COUNT][64];
	static struct record record;

	/* Whoever reads an absent member gets poison. */
	text_pool_sweep(&pool);
	memset(&record, 0xa5, sizeof(record));
	record.type = random_below(4) ? RECORD_SAMPLE : RECORD_BRANCH;
	record.sample.has = (random_below(8) ? random_word() : UINT64_MAX) & FIELDS_ALL;
#define X(id, name, kind, flags, help)   \
	if (record.sample.has & HAS(id)) \
		record.sample.name = RANDOM_##kind(FIELD_##id);
	SAMPLE_FIELDS(X)
#undef X
	return &record;
}

static void random_task(struct task_record *task)
{
	task->change = random_below(TASK_CHANGE_COUNT);
	task->time = random_number();
	task->pid = (uint32_t)random_number();
	task->tid = (uint32_t)random_number();
	task->ppid = task->change == TASK_FORK ? (uint32_t)random_number() : 0;
	task->ptid = task->change == TASK_FORK ? (uint32_t)random_number() : 0;
	task->comm = random_below(4) ? random_text()->str : NULL;
	task->cgroup = random_below(4) ? random_text()->str : "";
}

static void random_map(struct map_record *map)
{
	map->time = random_number();
	map->pid = random_below(4) ? (uint32_t)random_number() : KERNEL_PID;
	map->prot = random_below(4) ? MAP_PROT_KNOWN | random_below(16) : 0;
	map->start = random_number();
	map->end = random_number();
	map->offset = random_number();
	map->path = random_text()->str;
	map->id.inode = random_number();
	map->id.mtime = random_number();
	map->id.major = map->id.inode ? (uint32_t)random_number() : 0;
	map->id.minor = map->id.inode ? (uint32_t)random_number() : 0;
	map->id.build_id_len = (uint8_t)random_below(BUILD_ID_MAX + 1);
	for (size_t i = 0; i < map->id.build_id_len; i++)
		map->id.build_id[i] = (uint8_t)random_word();
}

struct record *random_control(void)
{
	static const enum record_type types[] = { RECORD_TASK, RECORD_MAP, RECORD_LOST,
						  RECORD_RAW };
	static struct record record;
	static uint64_t data[8];

	memset(&record, 0, sizeof(record));
	record.type = types[random_below(ARRAY_SIZE(types))];
	if (record.type == RECORD_TASK) {
		random_task(&record.task);
	} else if (record.type == RECORD_MAP) {
		random_map(&record.map);
	} else if (record.type == RECORD_LOST) {
		record.lost.gen = random_number();
		record.lost.time = random_number();
		record.lost.cpu = (int)random_below(5) - 1;
		record.lost.stage = random_below(STAGE_COUNT);
		record.lost.count = random_number();
	} else {
		record.raw.data = random_numbers(data, ARRAY_SIZE(data));
		record.raw.len = random_below(sizeof(data));
	}
	return &record;
}

const char *encoded(const struct record *record)
{
	static struct encoder encoder;
	static struct buf out;

	/* A fresh buffer is only as large as the encoder asked for, so ASan sees any excess. */
	buf_done(&out);
	if (record_is_sample(record))
		encode_sample(&encoder, record, FIELDS_ALL, &out);
	else
		encode_control(record, &out);
	assert_ptr_equal(memchr(out.data, '\n', out.len), out.data + out.len - 1);
	out.len--;
	return buf_string(&out);
}

const char *quoted(const char *text)
{
	static struct buf out;

	out.len = 0;
	for (; *text; text++)
		buf_add(&out, *text == '\'' ? "\"" : text, 1);
	return buf_string(&out);
}

struct record *parsed(const char *line)
{
	static struct parser *parser;
	static struct record record;
	struct error err = { .message = "skipped" };

	if (!parser)
		assert_int_equal(parser_new(&parser), 0);
	if (parser_parse(parser, quoted(line), strlen(line), &record, &err) != 1)
		fail_msg("%s: %s", line, err.message);
	return &record;
}
