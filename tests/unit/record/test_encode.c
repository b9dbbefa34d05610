/* SPDX-License-Identifier: MIT */
/* The encoder against json-c, which builds each sample again in the plainest way. */
#include <inttypes.h>
#include <linux/perf_event.h>

#include "../seeded.h"
#include "base/json.h"
#include "random_record.h"
#include "record/encode.h"
#include "record/mem.h"

static struct json_object *hex(uint64_t high, uint64_t low)
{
	char text[40];

	if (high)
		snprintf(text, sizeof(text), "0x%" PRIx64 "%016" PRIx64, high, low);
	else
		snprintf(text, sizeof(text), "0x%" PRIx64, low);
	return json_string(text);
}

static void set_flag(struct json_object *json, const char *key, int flag)
{
	if (flag >= 0)
		json_set_bool(json, key, flag);
}

static struct json_object *plain_mem(uint64_t raw)
{
	struct json_object *json = json_object_new_object();
	struct mem_source mem = mem_describe(raw);

	json_set_string(json, "op", mem.op);
	json_set_string(json, "level", mem.level);
	json_set_string(json, "hops", mem.hops);
	json_set_string(json, "region", mem.region);
	json_set_string(json, "snoop", mem.snoop);
	json_set_string(json, "tlb", mem.tlb);
	json_set_string(json, "blocked", mem.blocked);
	set_flag(json, "hit", mem.hit);
	set_flag(json, "locked", mem.locked);
	set_flag(json, "remote", mem.remote ? 1 : -1);
	json_set_hex(json, "raw", raw);
	return json;
}

static struct json_object *plain_tsx(uint64_t raw)
{
	struct json_object *json = json_object_new_object();

	for (size_t bit = 0; bit < ARRAY_SIZE(tsx_flag_names); bit++)
		set_flag(json, tsx_flag_names[bit], raw & BIT(bit) ? 1 : -1);
	if (raw >> 32)
		json_set_uint(json, "code", raw >> 32);
	json_set_hex(json, "raw", raw);
	return json;
}

static struct json_object *plain_regs(struct sample_regs regs)
{
	struct json_object *json = json_object_new_object();

	for (int reg = 0; reg < 64; reg++) {
		if (!(regs.mask & BIT(reg)))
			continue;
		if (reg_names[reg])
			json_set(json, reg_names[reg],
				 hex(reg < REG_XMM0 ? 0 : regs.at[1], regs.at[0]));
		regs.at++;
	}
	return json;
}

static struct json_object *plain_counts(struct sample_counts counts)
{
	struct json_object *json = json_object_new_object();

	for (size_t i = 0; i < counts.n; i++) {
		CLEANUP(json_object_putp)
		struct json_object *key = json_string(counts.at[i].event->str);

		json_set_uint(json, json_object_get_string(key), counts.at[i].value);
	}
	return json;
}

static struct json_object *plain_lbr(struct sample_lbr lbr)
{
	struct json_object *list = json_object_new_array();

	for (const struct lbr_entry *entry = lbr.at; entry < lbr.at + lbr.n; entry++) {
		struct json_object *json;

		if (lbr_is_empty(entry))
			continue;
		json = json_append(list, json_object_new_object());
		if (!(entry->flags & LBR_NO_FROM))
			json_set_hex(json, "from", entry->from);
		if (!(entry->flags & LBR_NO_TO))
			json_set_hex(json, "to", entry->to);
		if (entry->flags & (LBR_MISPREDICTED | LBR_PREDICTED))
			json_set_bool(json, "mispredicted", entry->flags & LBR_MISPREDICTED);
		if (lbr_cycles(entry))
			json_set_uint(json, "cycles", lbr_cycles(entry));
	}
	return list;
}

#define PLAIN_LIST(list, element)                                    \
	({                                                           \
		struct json_object *array = json_object_new_array(); \
		for (size_t i = 0; i < (list).n; i++)                \
			json_append(array, element((list).at[i]));   \
		array;                                               \
	})
#define PLAIN_UINT json_object_new_uint64
#define PLAIN_HEX(value) hex(0, value)
#define PLAIN_BOOL(value) json_object_new_boolean((value) != 0)
#define PLAIN_MODE(mode) json_string(mode_names[mode])
#define PLAIN_MEM plain_mem
#define PLAIN_TSX plain_tsx
#define PLAIN_TEXT(text) json_string((text)->str)
#define PLAIN_TEXTS(texts) PLAIN_LIST(texts, PLAIN_TEXT)
#define PLAIN_REGS plain_regs
#define PLAIN_COUNTS plain_counts
#define PLAIN_STACK(stack) PLAIN_LIST(stack, PLAIN_HEX)
#define PLAIN_LBR plain_lbr
#define PLAIN_BYTES plain_bytes

/* Base64, a bit at a time. */
static struct json_object *plain_bytes(struct sample_bytes bytes)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	char text[128] = "";
	size_t n = 0;

	for (size_t first = 0; first < 8 * bytes.n; first += 6) {
		unsigned int digit = 0;

		for (size_t bit = first; bit < first + 6; bit++)
			digit = digit << 1 |
				(bit < 8 * bytes.n && (bytes.at[bit / 8] & 0x80 >> bit % 8));
		text[n++] = digits[digit];
	}
	while (n % 4)
		text[n++] = '=';
	return json_string(text);
}

static void samples_equal_those_of_json_c(void **state)
{
	static struct encoder encoder;

	for (int round = 0; round < 4000; round++) {
		const struct record *record = random_sample();
		CLEANUP(json_object_putp) struct json_object *plain = record_json_new(record->type);
		CLEANUP(json_object_putp) struct json_object *ours = NULL;
		CLEANUP(buf_done) struct buf out = { 0 };
		uint64_t fields = round % 2 ? FIELDS_ALL : random_word();

#define X(id, name, kind, flags, help)             \
	if (record->sample.has & fields & HAS(id)) \
		json_set(plain, #name, PLAIN_##kind(record->sample.name));
		SAMPLE_FIELDS(X)
#undef X
		encode_sample(&encoder, record, fields, &out);
		if (json_parse(out.data, out.len, &ours, NULL) < 0 ||
		    !json_object_equal(ours, plain))
			fail_msg("%s is not\n%s", buf_string(&out),
				 json_object_to_json_string(plain));
	}
}

static void numbers_equal_those_of_printf(void **state)
{
	struct record record = { RECORD_SAMPLE, .sample.has = HAS(TIME) | HAS(IP) };
	char line[128];

	for (uint64_t i = 0; i < 100000; i++) {
		record.sample.time = record.sample.ip = i < 20000 ? i : random_number();
		snprintf(line, sizeof(line),
			 "{\"type\":\"sample\",\"time\":%" PRIu64 ",\"ip\":\"0x%" PRIx64 "\"}",
			 record.sample.time, record.sample.ip);
		assert_string_equal(encoded(&record), line);
	}
}

static void vector_and_plain_hex_digits_are_equal(void **state)
{
	for (int round = 0; round < 20000; round++) {
		const uint64_t value = random_number();
		char chosen[DIGITS_ROOM], plain[DIGITS_ROOM];

		put_hex_digits(chosen, value, 16);
		hex_digits_plain(plain, value);
		assert_memory_equal(chosen, plain, 16);
	}
}

static void expect(struct record record, const char *line)
{
	assert_string_equal(encoded(&record), quoted(line));
}

static void other_records_are_as_documented(void **state)
{
	expect((struct record){ RECORD_TASK, .task = { TASK_FORK, 5, 7, 8, 1, 2, "a\n\xe2" } },
	       "{'type':'task','change':'fork','time':5,'pid':7,'tid':8,'ppid':1,'ptid':2,'comm':'"
	       "a\\u000a\xef\xbf\xbd'}");
	expect(
		(struct record){
			RECORD_MAP,
			.map = { 0, 7, 21, 16, 32, 0, "/a", { 9, 5, 8, 1, 2, { 1, 0xab } } } },
		"{'type':'map','pid':7,'start':'0x10','end':'0x20','offset':'0x0','prot':'r-xp','"
		"path':'/a','build_id':'01ab','device':'8:1','inode':'9','mtime':'5'}");
	expect((struct record){ RECORD_MAP, .map = { 0, KERNEL_PID, 0, 1, 2, 3, "k" } },
	       "{'type':'map','start':'0x1','end':'0x2','offset':'0x3','path':'k'}");
	expect((struct record){ RECORD_LOST, .lost = { 1, 0, -1, STAGE_HARDWARE, 0 } },
	       "{'type':'lost','gen':1,'stage':'hardware','possible':true}");
	expect((struct record){ RECORD_RAW, .raw = { "foob\xff", 5 } },
	       "{'type':'raw','data':'Zm9vYv8='}");
}

static void expect_mem(uint64_t raw, const char *members)
{
	struct record record = { RECORD_SAMPLE, .sample = { HAS(MEM), .mem = raw } };
	char line[256];

	snprintf(line, sizeof(line), "{'type':'sample','mem':{%s'raw':'0x%" PRIx64 "'}}", members,
		 raw);
	expect(record, line);
}

#define S PERF_MEM_S

static void data_sources_follow_the_kernels_header(void **state)
{
	expect_mem(0, "");
	expect_mem(S(OP, NA) | S(LVL, NA) | S(LVLNUM, NA) | S(SNOOP, NA) | S(LOCK, NA) | S(TLB, NA),
		   "");
	expect_mem(
		S(OP, LOAD) | S(LVL, HIT) | S(LVLNUM, L3) | S(SNOOP, HITM) | S(TLB, HIT),
		"'op':'load','level':'L3','hit':true,'snoop':'hitm','tlb':'hit','locked':false,");
	expect_mem(S(OP, STORE) | S(LVL, MISS) | S(LVL, L1) | S(LOCK, LOCKED) | S(TLB, MISS),
		   "'op':'store','level':'L1','hit':false,'tlb':'miss','locked':true,");
	expect_mem(S(LVL, REM_RAM1) | S(LVLNUM, L3), "'level':'RAM','remote':true,");
	expect_mem(S(LVL, LFB) | S(BLK, ADDR), "'level':'LFB','blocked':'address',");
	expect_mem(S(LVLNUM, ANY_CACHE) | S(REMOTE, REMOTE) | S(HOPS, 1) | S(SNOOPX, FWD),
		   "'level':'cache','remote':true,'hops':'node','snoop':'forward',");
	/* Zen 4's neighbouring core complex; then Diamond Rapids, which our header may not know. */
	expect_mem(S(LVL, REM_CCE1) | S(LVLNUM, ANY_CACHE) | S(REMOTE, REMOTE) | S(HOPS, 0),
		   "'level':'cache','hops':'core',");
	expect_mem(UINT64_C(7) << 33, "'level':'L0',");
	expect_mem(S(LVLNUM, RAM) | UINT64_C(9) << 46, "'level':'RAM','region':'memory1',");
	expect_mem(S(LVLNUM, RAM) | UINT64_C(7) << 46, "'level':'IO','region':'mmio',");
}

static void lists_of_fields_are_checked(void **state)
{
	struct error err;
	uint64_t fields;

	assert_int_equal(fields_parse("type, addr,pid,", &fields, &err), 0);
	assert_int_equal(fields, HAS(ADDR) | HAS(PID));
	assert_true(fields_parse("pid,adr", &fields, &err) < 0);
	assert_contains(err.message, "did you mean 'addr'");
	assert_true(fields_parse(" ,", &fields, &err) < 0);
	assert_contains(err.message, "empty");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(samples_equal_those_of_json_c),
		cmocka_unit_test(numbers_equal_those_of_printf),
		cmocka_unit_test(vector_and_plain_hex_digits_are_equal),
		cmocka_unit_test(other_records_are_as_documented),
		cmocka_unit_test(data_sources_follow_the_kernels_header),
		cmocka_unit_test(lists_of_fields_are_checked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
