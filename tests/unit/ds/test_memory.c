// SPDX-License-Identifier: MIT
/* Data sources: the tables in words, and against what Linux wrote on real machines. */
#include <linux/perf_event.h>
#include <sys/wait.h>

#include "cpus.h"
#include "record/mem.h"

#define ADDRESS (HAS(ADDR) | HAS(MEM))
#define LATENCY (ADDRESS | HAS(LATENCY))
#define SPLIT (LATENCY | HAS(INSTR_LATENCY))

static uint64_t source(const struct dsd_cpu_info *cpu, uint64_t config, uint64_t word)
{
	struct ds_memory memory = ds_memory_of(cpu, config);

	assert_true(memory.fields & HAS(MEM));
	return ds_memory_source(&memory, word);
}

/* Like "remote RAM/hit": the level, then the snoop unless there was none. */
static void assert_codes(const struct dsd_cpu_info *cpu, uint64_t config, unsigned int first,
			 unsigned int last, const char *expected)
{
	CLEANUP(buf_done) struct buf text = {};

	for (unsigned int code = first; code <= last; code++) {
		struct mem_source mem = mem_describe(source(cpu, config, code));

		buf_printf(&text, "%s%s%s%s", code == first ? "" : ", ", mem.hit ? "" : "not ",
			   mem.remote ? "remote " : "", mem.level ?: "?");
		if (mem.snoop && !streq(mem.snoop, "none"))
			buf_printf(&text, "/%s", mem.snoop);
	}
	assert_string_equal(buf_string(&text), expected);
}

static void test_codes(void **state)
{
	const char *old =
		"remote cache/hit, remote cache/hitm, RAM/hit, remote RAM/hit, RAM, remote RAM";
	const char *client =
		"L3/miss, L3/hit, L3/hitm, L4/hit, remote L4/hit, RAM/hit, remote RAM, "
		"remote cache/forward, remote cache/hitm";
	const char *server = "L3/miss, L3/hit, L3/hitm, PMEM/hit, remote PMEM/hit, RAM/hit, "
			     "remote RAM, remote cache/forward, remote cache/hitm";
	const char *crestmont = "L3/miss, L3/hit, L3/forward, L3/hitm, remote cache/hitm, RAM, "
				"remote RAM, remote RAM/forward, remote RAM/hitm, IO, uncached, ?";

	assert_codes(HASWELL, 0x01cd, 0, 7, "not L3, L1, LFB, L2, L3, L3/miss, L3/hit, L3/hitm");
	assert_codes(HASWELL, 0x01cd, 8, 13, old);
	assert_codes(HASWELL, 0x01cd, 14, 15, "IO, uncached");
	assert_codes(NEHALEM, 0x100b, 5, 7, "L3/hit, L3/hitm, L3/hitm");
	assert_codes(WESTMERE, 0x100b, 8, 13, old);
	assert_codes(COFFEE_LAKE, 0x01cd, 5, 13, client);
	assert_codes(ALDER_LAKE_P, 0x01cd, 5, 13, client);
	assert_codes(SKYLAKE_SP, 0x01cd, 5, 13, server);
	assert_codes(ICE_LAKE, 0x01cd, 5, 13, server);
	assert_codes(SAPPHIRE_RAPIDS, 0x02cd, 5, 13, server);
	assert_codes(GRANITE_RAPIDS, 0x01cd, 5, 13, server);
	assert_codes(ALDER_LAKE_E, 0x05d0, 5, 13,
		     "L3/hit, L3/hitm, L3/hitm, L3/forward, remote cache/hitm, RAM/hit, "
		     "remote RAM/hit, RAM, remote RAM");
	assert_codes(SIERRA_FOREST, 0x05d0, 5, 16, crestmont);
	assert_codes(LUNAR_LAKE_E, 0x06d0, 5, 16, crestmont);
	assert_codes(LUNAR_LAKE_P, 0x01cd, 0, 18,
		     "not L3, L1, L1, LFB, ?, L2, L2-MHB, ?, L3, ?, ?, ?, L3/forward, L3/hitm, ?, "
		     "not L3/hitm, MSC, RAM, ?");
	assert_codes(LUNAR_LAKE_P, 0x01cd, 0xff, 0xff, "?");
	assert_codes(CLEARWATER_FOREST, 0x05d0, 5, 16, crestmont);
	assert_codes(DIAMOND_RAPIDS, 0x01cd, 2, 10, "L1, LFB, L2, ?, ?, L2/hit, L2/hitm, L2, L2");
	assert_codes(NOVA_LAKE_E, 0x05d0, 1, 7, "L1, LFB, L2, L2/hit, L2/hitm, uncached, ?");
	assert_codes(DIAMOND_RAPIDS, 0x01cd, 0x102, 0x108,
		     "L3, L3/hit, L3/hit, L3/hit, L3/hit, IO, RAM");
	assert_codes(NOVA_LAKE_E, 0x05d0, 0x122, 0x123, "L3/hitm, L3/hitm");
	assert_codes(DIAMOND_RAPIDS, 0x02cd, 0x142, 0x143, "L3/miss, L3/forward");
	assert_codes(DIAMOND_RAPIDS, 0x01cd, 0x11f, 0x11f, "remote RAM");
}

static void test_flags(void **state)
{
	const struct {
		const struct dsd_cpu_info *cpu;
		uint64_t config;
		int tlb_miss, locked, data, address; /* bit numbers; 0 for none */
	} cases[] = {
		{ NEHALEM, 0x100b },
		{ WESTMERE, 0x100b, 4, 5 },
		{ IVY_BRIDGE, 0x02cd, 4, 5 },
		{ HASWELL, 0x82d0 },
		{ ICE_LAKE, 0x01cd, 4, 5 },
		{ SAPPHIRE_RAPIDS, 0x01cd, 4, 5, 6, 7 },
		{ SAPPHIRE_RAPIDS, 0x02cd, 4, 5 },
		{ ALDER_LAKE_P, 0x01cd, 4, 5, 6, 7 },
		{ ALDER_LAKE_E, 0x05d0, 5, 4, 6 },
		{ SIERRA_FOREST, 0x05d0, 6, 5, 7 },
		{ LUNAR_LAKE_P, 0x01cd, 10, 11, 12, 13 },
		{ CLEARWATER_FOREST, 0x05d0, 6, 5, 7 },
		{ DIAMOND_RAPIDS, 0x01cd, 11, 12, 13, 14 },
		{ NOVA_LAKE_E, 0x05d0, 11, 12, 13, 14 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (int bit = 1; bit < 64; bit++) {
			struct mem_source mem =
				mem_describe(source(cases[i].cpu, cases[i].config, BIT(bit)));
			const char *tlb = bit == cases[i].tlb_miss ? "miss" : "hit";

			assert_string_equal(mem.tlb ?: "", cases[i].tlb_miss ? tlb : "");
			assert_int_equal(mem.locked, cases[i].locked ? bit == cases[i].locked : -1);
			assert_string_equal(mem.blocked ?: "", bit == cases[i].data	 ? "data"
							       : bit == cases[i].address ? "address"
											 : "");
		}
	}
}

static void test_whole_words(void **state)
{
	assert_int_equal(source(SKYLAKE_SP, 0x01cd, 0x01), 0x10268100142);
	assert_int_equal(source(DIAMOND_RAPIDS, 0x01cd, 0x001), 0x10e68100042); /* L0 */
	assert_int_equal(source(DIAMOND_RAPIDS, 0x01cd, 0x109), 0x2411a68101042); /* region 1 */
	assert_int_equal(source(NEHALEM, 0x100b, 0x31), 0x205100142);
	assert_int_equal(source(SAPPHIRE_RAPIDS, 0x02cd, 0x01), 0x10268100144);
	assert_int_equal(source(SKYLAKE_SP, 0x82d0, 0x01), 0x1e05080144);
	assert_int_equal(source(SKYLAKE_SP, 0x82d0, 0x00), 0x1e05080184);
	assert_int_equal(source(IVY_BRIDGE, 0x02cd, 0x01), 0x48080144);
	assert_int_equal(source(SKYLAKE_SP, 0x81d0, 0x5151515151515151), 0x1e05080022);
	assert_int_equal(source(ALDER_LAKE_E, 0x82d0, 0x5151515151515151), 0x1e05080024);
}

/* Rule 3: what an event does not define is left out, whatever the record holds. */
static void test_fields_follow_from_the_event(void **state)
{
	const struct {
		const struct dsd_cpu_info *cpu;
		uint64_t config, fields;
	} cases[] = {
		{ CORE2, 0x00c0, 0 },
		{ NEHALEM, 0x100b, LATENCY },
		{ NEHALEM, 0x010b, 0 },
		{ NEHALEM, 0x01cd, 0 },
		{ IVY_BRIDGE, 0x81d0, 0 },
		{ IVY_BRIDGE, 0x02cd, ADDRESS },
		{ HASWELL, 0x81d0, ADDRESS },
		{ HASWELL, 0x20d1, ADDRESS },
		{ HASWELL, 0x02cd, 0 },
		{ SKYLAKE_SP, 0x04d4, 0 },
		{ SKYLAKE_SP, 0x108000c0, 0 },
		{ ICE_LAKE, 0x04d4, ADDRESS },
		{ ICE_LAKE, 0x83d0, HAS(ADDR) },
		{ ICE_LAKE, 0x01cd, LATENCY },
		{ SAPPHIRE_RAPIDS, 0x02cd, SPLIT },
		{ SAPPHIRE_RAPIDS, 0x003c, 0 },
		{ ALDER_LAKE_E, 0x06d0, SPLIT },
		{ ALDER_LAKE_E, 0x01cd, 0 },
		{ CPU(UNKNOWN, 0xdd, 6, 0), 0x01cd, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(ds_memory_of(cases[i].cpu, cases[i].config).fields,
				 cases[i].fields);
}

static bool can_produce(const struct dsd_cpu_info *cpu, uint64_t real, bool before_5_12)
{
	const bool store = real & PERF_MEM_OP_STORE;
	/* Kernels of that age had no "blocked" field, and gave no level number to a store. */
	const uint64_t unset = !before_5_12 ? 0
			       : store	    ? PERF_MEM_S(LVLNUM, NA)
					    : PERF_MEM_S(BLK, NA);

	for (uint64_t word = 0; word < 0x40; word++)
		if ((source(cpu, store ? 0x82d0 : 0x01cd, word) & ~unset) == real)
			return true;
	return false;
}

/* The last column of the capture's table, which perf printed, is data_src. */
static size_t check_capture(const char *name, const struct dsd_cpu_info *cpu, bool before_5_12)
{
	char path[4096], line[512];
	int ends[2], status;
	size_t n = 0;
	FILE *table;
	pid_t gzip;

	snprintf(path, sizeof(path), "%s/../shared/captures/expected/%s.tsv.gz",
		 getenv("DSD_SOURCE") ?: ".", name);
	if (access(path, R_OK)) {
		print_message("the real captures are not in ../shared\n");
		skip();
	}
	assert_return_code(pipe(ends), errno);
	gzip = fork();
	if (!gzip) {
		dup2(ends[1], STDOUT_FILENO);
		execlp("gzip", "gzip", "-dc", path, NULL);
		_exit(127);
	}
	close(ends[1]);
	table = fdopen(ends[0], "r");
	assert_non_null(fgets(line, sizeof(line), table));
	assert_non_null(strstr(line, "\tdata_src\n"));
	for (; fgets(line, sizeof(line), table); n++)
		if (!can_produce(cpu, strtoull(strrchr(line, '\t'), NULL, 16), before_5_12))
			fail_msg("%s: no hardware word gives %s", name, line);
	fclose(table);
	assert_int_equal(waitpid(gzip, &status, 0), gzip);
	assert_int_equal(status, 0);
	return n;
}

static void test_real_captures(void **state)
{
	assert_int_equal(check_capture("mem-coffeelake-perf5.4-weight", COFFEE_LAKE, true), 698);
	assert_int_equal(check_capture("mem-skylakesp-weight-struct", SKYLAKE_SP, false), 14);
	assert_false(can_produce(SKYLAKE_SP, 0x10268100442, false)); /* L2 by flag, L1 by number */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_codes),
		cmocka_unit_test(test_flags),
		cmocka_unit_test(test_whole_words),
		cmocka_unit_test(test_fields_follow_from_the_event),
		cmocka_unit_test(test_real_captures),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
