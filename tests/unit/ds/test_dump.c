// SPDX-License-Identifier: MIT
/* Frames, written from the ABI header, through a dump and the cursor to JSON lines. */
#include "cpus.h"
#include "base/file.h"
#include "decode/ds/dump.h"
#include "file/format.h"
#include "record/encode.h"

struct fixture {
	struct text_pool names;
	struct ds_session session;
	struct buf ring, file, lines;
	struct sink to_file, to_lines;
	struct encoder encoder;
	struct error err;
};

static void put_file(struct sink *sink, struct record *record)
{
	assert_int_equal(record->type, RECORD_RAW);
	assert_in_range(record->raw.len, 1, RAW_RECORD_MAX);
	buf_add(&container_of(sink, struct fixture, to_file)->file, record->raw.data,
		record->raw.len);
}

static void put_line(struct sink *sink, struct record *record)
{
	struct fixture *f = container_of(sink, struct fixture, to_lines);

	if (record_is_sample(record))
		encode_sample(&f->encoder, record, FIELDS_ALL & ~(HAS(MEM) | HAS(MODE)), &f->lines);
	else
		encode_control(record, &f->lines);
}

static int setup(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	f->session.events[0] =
		(struct ds_event){ text_pool_get(&f->names, "loads", 5), FIELDS_ALL };
	f->session.n_events = 1;
	f->session.bts_name = text_pool_get(&f->names, "bts", 3);
	f->to_file.put = put_file;
	f->to_lines.put = put_line;
	return 0;
}

static int teardown(void **state)
{
	struct fixture *f = *state;

	text_pool_done(&f->names);
	buf_done(&f->ring);
	buf_done(&f->file);
	buf_done(&f->lines);
	free(f);
	return 0;
}

#define ADD_FRAME(f, kind, type, extra, ...)                                             \
	buf_add(&(f)->ring,                                                              \
		&(struct dsd_frame_##kind){                                              \
			{ DSD_FRAME_##type, sizeof(struct dsd_frame_##kind) + (extra) }, \
			__VA_ARGS__ },                                                   \
		sizeof(struct dsd_frame_##kind))

static void add_program(struct fixture *f, uint32_t generation, uint64_t time, uint32_t period)
{
	struct dsd_frame_event event = { 0, 0, { .config = 0x01cd, .period = period } };

	ADD_FRAME(f, program, PROGRAM, sizeof(event), .generation = generation, .time = time,
		  .gap_ns = 5, .nr_events = 1);
	buf_add(&f->ring, &event, sizeof(event));
}

/* Three ticks to the nanosecond. */
static void add_clock(struct fixture *f, uint64_t begin, uint64_t end)
{
	ADD_FRAME(f, clock, CLOCK, 0, 3 * begin + 7, begin, 3 * end + 7, end);
}

static void add_sample(struct fixture *f, uint32_t generation, int pid, uint64_t time)
{
	const uint64_t record[] = {
		0x0040000000000001, 0x401000, 0x1, 3 * time + 7, 0x5000, 1, 40, 0
	};

	ADD_FRAME(f, records, PEBS, sizeof(record), generation, 1, pid, pid);
	buf_add(&f->ring, record, sizeof(record));
}

static void add_branches(struct fixture *f, uint32_t generation, uint32_t count)
{
	ADD_FRAME(f, records, BTS, 24 * count, generation, count, 7, 8, .end_tsc = 3 * 1900 + 7);
	for (uint64_t i = 0; i < count; i++)
		buf_add(&f->ring, (uint64_t[]){ 0x1000 + i, 0x2000, i % 2 ? 0 : 0x10 }, 24);
}

static void begin_part(struct fixture *f, struct ds_dump_writer *writer,
		       const struct dsd_cpu_info *cpu)
{
	CLEANUP(json_object_putp) struct json_object *description = json_object_new_object();

	json_set_string(description, "source", "model");
	ds_dump_begin(writer, description, &f->session, &f->to_file);
	ds_dump_put(writer, DS_TAG_CPU, 1, cpu, sizeof(*cpu), &f->to_file);
}

static void put_ring(struct fixture *f, struct ds_dump_writer *writer)
{
	ds_dump_put(writer, DS_TAG_RING, 1, f->ring.data, f->ring.len, &f->to_file);
	f->ring.len = 0;
}

static void end_part(struct fixture *f, struct ds_dump_writer *writer, uint64_t written)
{
	struct dsd_ring_header totals = { .written = written };

	put_ring(f, writer);
	ds_dump_put(writer, DS_TAG_TOTALS, 1, &totals, sizeof(totals), &f->to_file);
	ds_dump_put(writer, DS_TAG_END, 0, NULL, 0, &f->to_file);
	ds_dump_writer_done(writer);
}

static int read_all(struct fixture *f)
{
	CLEANUP(byte_reader_done) struct byte_reader in = { .fd = -1 };
	const int fd = file_open_temporary("/tmp");
	struct format_facts facts = { 0 };
	void *dump;
	int r;

	f->lines.len = 0;
	assert_int_equal(file_write_all(fd, f->file.data, f->file.len), 0);
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	assert_int_equal(byte_reader_init(&in, fd, "x.ds", (struct byte_waiter){ 0 }, NULL), 0);
	r = format_dump.open(&dump, &in, &facts, &f->err);
	if (r < 0)
		return r;
	assert_non_null(json_get_string(facts.header, "source"));
	json_object_put(facts.header);
	while ((r = format_dump.step(dump, &f->to_lines, &f->err)) > 0)
		continue;
	format_dump.free(dump);
	return r;
}

static int dump_and_read(struct fixture *f, const struct dsd_cpu_info *cpu, uint64_t written)
{
	struct ds_dump_writer writer = {};

	f->file.len = 0;
	begin_part(f, &writer, cpu);
	end_part(f, &writer, written);
	return read_all(f);
}

#define CONFIG(gen) "{\"type\":\"config\",\"gen\":" #gen ",\"source\":\"model\",\"events\":[]}\n"
#define SAMPLE(gen, time, task, period)                                                 \
	"{\"type\":\"sample\",\"gen\":" #gen ",\"event\":\"loads\",\"time\":" #time     \
	",\"cpu\":1," task "\"ip\":\"0x401000\",\"exact\":true,\"period\":" #period "," \
	"\"addr\":\"0x5000\",\"latency\":40}\n"
#define TASK(id) "\"pid\":" #id ",\"tid\":" #id ","
#define BRANCH "{\"type\":\"branch\",\"gen\":1,\"event\":\"bts\",\"cpu\":1,\"pid\":7,\"tid\":8,"

static void add_every_frame(struct fixture *f)
{
	add_program(f, 4, 1000, 1037);
	add_clock(f, 1000, 2000);
	add_sample(f, 4, 7, 900);
	add_sample(f, 4, 0, 1500);
	buf_add(&f->ring, (uint32_t[]){ DSD_FRAME_PAD, 16, 0xdead, 0xdead, 99, 8 }, 24);
	add_sample(f, 4, DSD_PID_UNKNOWN, 1499);
	add_branches(f, 4, 2);
	ADD_FRAME(f, lost, LOST, 0, 4, 0, 2000, .lost_ring = 5, .lost_hardware = 2, .possible = 3);
	ADD_FRAME(f, state, STATE, 0, DSD_RING_OFFLINE, 0, 2100);
	add_program(f, 6, 2500, 1037);
	add_clock(f, 2500, 3000);
	add_sample(f, 6, 7, 3100);
	ADD_FRAME(f, state, STATE, 0, DSD_RING_STOPPED, 0, 3000);
}

static void test_every_frame(void **state)
{
	struct fixture *f = *state;

	add_every_frame(f);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 6), 0);
	/* clang-format off */
	assert_string_equal(buf_string(&f->lines),
		CONFIG(1)
		SAMPLE(1, 1000, TASK(7), 1037)
		SAMPLE(1, 1500, TASK(0), 1037)
		SAMPLE(1, 1500, "", 1037)
		BRANCH "\"from\":\"0x1000\",\"to\":\"0x2000\",\"mispredicted\":false}\n"
		BRANCH "\"from\":\"0x1001\",\"to\":\"0x2000\",\"mispredicted\":true}\n"
		"{\"type\":\"lost\",\"gen\":1,\"time\":2000,\"cpu\":1,\"stage\":\"hardware\",\"count\":2}\n"
		"{\"type\":\"lost\",\"gen\":1,\"time\":2000,\"cpu\":1,\"stage\":\"hardware\",\"possible\":true}\n"
		"{\"type\":\"lost\",\"gen\":1,\"time\":2000,\"cpu\":1,\"stage\":\"kernel\",\"count\":5}\n"
		"{\"type\":\"state\",\"time\":2100,\"state\":\"cpu-offline\",\"active\":true,\"cpu\":1}\n"
		"{\"type\":\"state\",\"time\":2500,\"state\":\"cpu-offline\",\"active\":false,\"cpu\":1,\"duration_ns\":400}\n"
		SAMPLE(1, 3000, TASK(7), 1037));
	/* clang-format on */
}

static void test_time_without_sampling_is_told(void **state)
{
	struct fixture *f = *state;

	add_program(f, 1, 1000, 100);
	ADD_FRAME(f, unsampled, UNSAMPLED, 0, .time = 2000, .throttled_ns = 300);
	ADD_FRAME(f, unsampled, UNSAMPLED, 0, .time = 3000, .guest_ns = 400);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 0), 0);
	/* clang-format off */
	assert_string_equal(buf_string(&f->lines),
		CONFIG(1)
		"{\"type\":\"state\",\"time\":2000,\"state\":\"throttled\",\"active\":false,"
		"\"reason\":\"the records took over half of the CPU's time\",\"cpu\":1,\"duration_ns\":300}\n"
		"{\"type\":\"state\",\"time\":3000,\"state\":\"multiplexed\",\"active\":false,"
		"\"reason\":\"the CPU ran a virtual machine\",\"cpu\":1,\"duration_ns\":400}\n");
	/* clang-format on */
}

static void test_time_is_exact_over_a_long_interval(void **state)
{
	struct fixture *f = *state;

	add_program(f, 1, 0, 2);
	add_clock(f, 1000000000000000, 1003600000000000);
	add_sample(f, 1, 7, 1003599999999999);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 1), 0);
	assert_string_equal(buf_string(&f->lines),
			    CONFIG(1) SAMPLE(1, 1003599999999999, TASK(7), 2));
}

static void test_what_old_cpus_do_not_say_is_absent(void **state)
{
	struct fixture *f = *state;
	const uint64_t record[144 / 8] = { 0x202, 0x401001 };

	add_program(f, 1, 1000, 100);
	add_clock(f, 1000, 2000);
	ADD_FRAME(f, records, PEBS, sizeof(record), 1, 1, 7, 7);
	buf_add(&f->ring, record, sizeof(record));
	add_branches(f, 1, 1);
	assert_int_equal(dump_and_read(f, CORE2, 2), 0);
	assert_string_equal(
		buf_string(&f->lines),
		CONFIG(1) "{\"type\":\"sample\",\"gen\":1,\"event\":\"loads\",\"cpu\":1,"
			  "\"pid\":7,\"tid\":7,\"ip\":\"0x401001\",\"exact\":false,"
			  "\"period\":100}\n" BRANCH "\"from\":\"0x1000\",\"to\":\"0x2000\"}\n");
}

static void test_a_later_part_waits_for_the_barrier(void **state)
{
	struct fixture *f = *state;
	struct ds_dump_writer old = { .part = 1 }, new = { .part = 2 };

	begin_part(f, &old, ICE_LAKE);
	begin_part(f, &new, ICE_LAKE);
	add_program(f, 2, 1000, 50);
	add_clock(f, 1000, 2000);
	add_sample(f, 2, 7, 1600);
	end_part(f, &new, 1);
	add_program(f, 1, 900, 10);
	add_clock(f, 900, 2000);
	add_sample(f, 1, 7, 1500);
	ds_dump_put(&old, "FUTURE  ", 0, "12345678", 8, &f->to_file);
	end_part(f, &old, 1);

	assert_int_equal(read_all(f), 0);
	assert_string_equal(buf_string(&f->lines), CONFIG(1) SAMPLE(1, 1500, TASK(7), 10) CONFIG(2)
							   SAMPLE(2, 1600, TASK(7), 50));
}

static void test_a_frame_spans_sections(void **state)
{
	struct fixture *f = *state;

	add_program(f, 1, 1000, 10);
	add_clock(f, 1000, 2000);
	add_branches(f, 1, 30000);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 30000), 0);
	assert_non_null(strstr(buf_string(&f->lines), "\"from\":\"0x852f\""));
}

static void assert_refused(struct fixture *f, uint64_t written, const char *words)
{
	assert_int_equal(dump_and_read(f, ICE_LAKE, written), -EBADMSG);
	if (!strstr(f->err.message, words))
		fail_msg("%s", f->err.message);
	assert_non_null(strstr(buf_string(&f->lines), SAMPLE(1, 1100, TASK(7), 10)));
	assert_null(strstr(buf_string(&f->lines), "1200"));
}

static uint64_t *add_two_samples(struct fixture *f, uint32_t generation)
{
	add_program(f, 1, 1000, 10);
	add_clock(f, 1000, 2000);
	add_sample(f, 1, 7, 1100);
	add_sample(f, generation, 7, 1200);
	return (uint64_t *)(f->ring.data + f->ring.len - 64);
}

/* Rule 2. */
static void test_no_record_is_read_under_another_configuration(void **state)
{
	struct fixture *f = *state;

	add_two_samples(f, 2);
	assert_refused(f, 2, "another generation");
	add_two_samples(f, 1)[2] = 0x4;
	assert_refused(f, 2, "not of its event's counter");
	add_two_samples(f, 1)[0] = 0x0040000000000003;
	assert_refused(f, 2, "size does not fit");
	add_two_samples(f, 1);
	f->ring.len -= 64 + sizeof(struct dsd_frame_records);
	assert_refused(f, 2, "the driver wrote another number");
}

static void test_a_ring_wraps(void **state)
{
	struct fixture *f = *state;
	static struct pebs_scratch scratch;
	uint64_t data[512 / 8];
	struct ds_cursor cursor = { &f->session,     ICE_LAKE,	   &scratch,
				    DS_GIVE_SAMPLES, (char *)data, sizeof(data) - 1 };

	add_program(f, 1, 1000, 10);
	add_clock(f, 1000, 2000);
	add_branches(f, 1, 1);
	add_sample(f, 1, 7, 1100);
	buf_add(&f->ring, &(struct dsd_frame){ DSD_FRAME_PAD, 512 - (uint32_t)f->ring.len }, 8);
	memcpy(data, f->ring.data, f->ring.len);
	cursor.head = 512;
	assert_int_equal(ds_cursor_peek(&cursor), 1100);
	assert_int_equal(ds_cursor_step(&cursor, &f->to_lines), DS_CURSOR_EMPTY);
	assert_int_equal(cursor.tail, 512);

	f->ring.len = 0;
	add_sample(f, 1, 7, 1200);
	memcpy(data, f->ring.data, f->ring.len);
	cursor.head += f->ring.len;
	assert_int_equal(ds_cursor_peek(&cursor), 1200);
	assert_int_equal(ds_cursor_step(&cursor, &f->to_lines), DS_CURSOR_EMPTY);
	assert_int_equal(cursor.records, 2);
	assert_int_equal(cursor.missed_ns, 5);
	assert_null(cursor.fault);
}

static void test_a_newer_format_is_named(void **state)
{
	struct fixture *f = *state;

	assert_int_equal(dump_and_read(f, ICE_LAKE, 0), 0);
	((char *)memmem(f->file.data, f->file.len, "\"format\":1", 10))[9] = '2';
	assert_int_equal(read_all(f), -EPROTONOSUPPORT);
	assert_non_null(strstr(f->err.message, "format 2"));
}

static void test_every_cut_is_noticed(void **state)
{
	struct fixture *f = *state;
	CLEANUP(freep) char *whole = NULL;

	add_every_frame(f);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 6), 0);
	whole = strdup(buf_string(&f->lines));
	while (f->file.len--) {
		assert_int_equal(read_all(f), -ENODATA);
		assert_memory_equal(buf_string(&f->lines), whole, f->lines.len);
	}
}

static void test_damage_gives_an_error_or_records(void **state)
{
	struct fixture *f = *state;
	size_t refused = 0;

	add_every_frame(f);
	assert_int_equal(dump_and_read(f, ICE_LAKE, 6), 0);
	for (size_t bit = 0; bit < f->file.len * 8; bit++) {
		f->file.data[bit / 8] ^= (char)BIT(bit % 8);
		f->err.message[0] = '\0';
		if (read_all(f) < 0) {
			assert_non_null(strstr(f->err.message, "x.ds"));
			refused++;
		}
		f->file.data[bit / 8] ^= (char)BIT(bit % 8);
	}
	assert_true(refused > 2000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_every_frame),
		TEST(test_time_without_sampling_is_told),
		TEST(test_time_is_exact_over_a_long_interval),
		TEST(test_what_old_cpus_do_not_say_is_absent),
		TEST(test_a_later_part_waits_for_the_barrier),
		TEST(test_a_frame_spans_sections),
		TEST(test_no_record_is_read_under_another_configuration),
		TEST(test_a_ring_wraps),
		TEST(test_a_newer_format_is_named),
		TEST(test_every_cut_is_noticed),
		TEST(test_damage_gives_an_error_or_records),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
