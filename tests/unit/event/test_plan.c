/* SPDX-License-Identifier: MIT */
#include "planning.h"

#define LOADS "4:1cd:3/10007 pp addr src weight"
#define NO_PEBS "[pmu cpu]\ncaps/max_precise = 0\n[proc]\ncpuinfo += flags\t: hypervisor"
#define MODEL(number) "[proc]\ncpuinfo += model\t: " #number "\n"

#define plan_has(request, member)                                            \
	({                                                                   \
		CLEANUP(plan_freep) struct plan *plan_ = must_plan(request); \
		plan_->member;                                               \
	})

static void a_machine_is_read_from_its_tree(void **state)
{
	struct machine *none = NULL;
	struct error err;

	use_machine("alder-lake", "[sys/devices/system/cpu]\nonline = 0-10");
	assert_string_equal(machine->vendor, "GenuineIntel");
	assert_string_equal(machine->cpu_name, "12th Gen Intel(R) Core(TM) i5-1235U");
	assert_int_equal(machine->model, 154);
	assert_int_equal(machine->stepping, 4);
	assert_int_equal(machine->paranoid, 3);
	assert_int_equal(cpuset_count(&machine->present), 12);
	assert_int_equal(cpuset_count(&machine->online), 11);
	assert_int_equal(machine_new(&none, "/nonexistent", &err), -ENOENT);
	assert_contains(err.message, "mount sysfs");
}

static void the_default_is_the_best_memory_event(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("", LOADS " batched");
	expect_notice("", "dsd samples mem-loads");
	use_machine("skylake", MODEL(92) "[pmu cpu]\nremove events/mem-loads");
	expect_plan("", "4:81d0/100003 pp addr batched");
	use_machine("skylake", NO_PEBS);
	expect_plan("", "1:2/1 addr");
	use_machine("zen4", NULL);
	expect_plan("", "9:0/262576 addr src weight");
	expect_plan("--lbr", "0:0/1000003 lbr");
	context.user_only = true;
	expect_plan("", "1:2/1 u addr");
	use_machine("guest", NULL);
	expect_notice("", "dsd samples page-faults");
	expect_refusal("--lbr", REASON_UNSUPPORTED, "no hardware PMU");
}

static void a_named_event_is_never_swapped(void **state)
{
	use_machine("guest", NULL);
	expect_refusal("mem-loads", REASON_UNSUPPORTED,
		       "no hardware PMU (the hypervisor passes none on). These work here: "
		       "page-faults, cpu-clock, mem:ADDR/LEN:w");
	expect_refusal("page-faults,cycles", REASON_UNSUPPORTED, "'cycles': it needs a counter");
	expect_refusal("cpu/event=0xd0/", REASON_UNSUPPORTED, "no hardware PMU");
	expect_refusal("mem_load_retired.l3_miss:pp", REASON_UNSUPPORTED, "no hardware PMU");
	expect_refusal("bts", REASON_UNSUPPORTED, "no hardware PMU");
	expect_refusal("ibs_op//", REASON_UNSUPPORTED, "AMD's IBS");
	use_machine("skylake", NO_PEBS);
	expect_refusal("mem-stores", REASON_UNSUPPORTED, "passes no PEBS");
	expect_refusal("cycles:pp", REASON_UNSUPPORTED, "These work here: cycles, page-faults");
	expect_plan("cycles:P", "0:0/1000003");
	use_machine("zen4", NULL);
	expect_refusal("mem-loads", REASON_UNSUPPORTED,
		       "only on Intel CPUs. These work here: ibs_op");
	/* Meteor Lake, which Linux 6.1 does not know. */
	use_machine("skylake", MODEL(170) "[pmu cpu]\nremove events/mem-loads");
	expect_refusal("mem-loads", REASON_UNSUPPORTED, "newer than the kernel");
	expect_refusal("mem_load_retired.l3_miss", REASON_INVALID, "give its code");
}

static void skylake_has_pebs(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("cpu/mem-loads,ldlat=30/P", "4:1cd:1e/10007 ppp addr src weight batched");
	expect_plan("mem-loads/ldlat=64/u", "4:1cd:40/10007 pp u addr src weight batched");
	expect_plan("r1cd", LOADS " batched");
	expect_plan("mem-stores", "4:82d0/100003 pp addr src batched");
	expect_plan("cpu/event=0xd0,umask=0x81/pp", "4:81d0/100003 pp addr batched");
	expect_plan("branches:pp,branch-misses:p,branches",
		    "4:4c4/100003 pp batched | 4:4c5/100003 p batched | 0:4/100003");
	expect_plan("r81d0", "4:81d0/100003");
	expect_plan("cycles:pp,instructions:ppp",
		    "0:0/1000003 pp batched | 0:1/1000003 ppp batched");
	expect_plan("cycles/cmask=2,inv/", "4:280003c/100003");
	expect_plan("LLC-load-misses,dTLB-stores", "3:10002/100003 | 3:103/100003");
	expect_refusal("mem-loads/ldlat=2/", REASON_INVALID, "3 to 65535");
	expect_refusal("mem-loads/ldlat=0/", REASON_INVALID, "3 to 65535");
	expect_refusal("mem-loads/ldlat=65536/", REASON_INVALID, "does not fit");
	assert_int_equal(plan_has("cycles:P", events->min_precise), 0);
	assert_int_equal(plan_has("cycles:pp", events->min_precise), 2);
	assert_int_equal(plan_has("mem-loads:P", events->min_precise), 1);
}

static void vendor_names_come_from_our_table_then_libpfm4(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("MEM_LOAD_RETIRED.L3_MISS:pp", "4:20d1/100003 pp addr batched");
	expect_plan("mem_trans_retired.load_latency_gt_128",
		    "4:1cd:80/10007 pp addr src weight batched");
	expect_plan("mem_load_l3_hit_retired.xsnp_hitm:pp", "4:4d2/100003 pp addr batched");
	expect_plan("skl::UOPS_ISSUED:ANY:c=2:u=1", "4:200010e/100003 u");
	expect_plan("cpu/frontend_retired.dsb_miss,period=7/pp", "4:1c6:11/7 pp batched");
	expect_refusal("icl::UOPS_ISSUED:ANY", REASON_INVALID, "table is skl::");
	expect_refusal("uops_issued.nothing", REASON_INVALID, "libpfm4 knows the event");
	expect_refusal("mem_load_retired.l3_mis", REASON_INVALID, "mem_load_retired.l3_miss?");
	use_machine("sapphire-rapids", NULL);
	expect_plan("MEM_TRANS_RETIRED:STORE_SAMPLE",
		    "4:2cd/100003 pp addr src weight tsx batched");
	expect_plan("MEM_TRANS_RETIRED:STORE_SAMPLE:c=0",
		    "4:2cd/100003 pp addr src weight tsx batched");
	expect_plan("UOPS_RETIRED:MS", "4:4c2:8/100003");
	use_machine("alder-lake", NULL);
	expect_plan("mem_load_l3_hit_retired.xsnp_fwd:pp", "4:4d2/100003 pp addr batched @0-3");
	expect_notice("mem_load_l3_hit_retired.xsnp_fwd", "as on Sapphire Rapids");
	use_machine("zen4", NULL);
	expect_plan("RETIRED_BRANCH_INSTRUCTIONS", "4:c2/100003");
	expect_plan("cpu/event=0x18e,umask=0x1f/", "4:100001f8e/100003");
}

static void only_named_events_are_for_everyone(void **state)
{
	static const char *const raw[] = {
		"r81d0",	 "cpu/r81d0/",	       "cpu/event=0xd0/",
		"cpu/config=1/", "cycles/any/",	       "mem-loads/umask=2/",
		"bts",		 "software/config=2/", "uops_issued.any:t=1",
		"{cycles,r1}"
	};

	use_machine("skylake", NULL);
	for (size_t i = 0; i < ARRAY_SIZE(raw); i++)
		assert_true(plan_has(raw[i], raw));
	assert_false(plan_has("cpu/mem-loads,ldlat=30/,uops_issued.any,mem:0x1000/8:w", raw));
	expect_refusal("uprobe/config1=0x1000/", REASON_UNSUPPORTED, "no tracepoints or probes");
	expect_refusal("tracepoint/config=1/", REASON_UNSUPPORTED, "no tracepoints or probes");
	expect_refusal("breakpoint/config1=8/", REASON_UNSUPPORTED, "mem:ADDR");
	expect_refusal("intel_pt//", REASON_UNSUPPORTED, "Intel PT");
	expect_refusal("power/energy-pkg/", REASON_UNSUPPORTED, "cannot sample");
}

static void sapphire_rapids_gets_its_companion(void **state)
{
	use_machine("sapphire-rapids", NULL);
	expect_plan("mem-loads", "4:8203 | " LOADS " tsx batched in=0");
	expect_plan("mem-loads:P --pinned", "4:8203 pinned | " LOADS " tsx batched in=0");
	expect_plan("{cpu/mem-loads-aux/,cpu/mem-loads/}:P", "4:8203 | " LOADS " tsx batched in=0");
	expect_plan("{mem-loads,cycles}:Su",
		    "4:8203 u | 4:1cd:3/10007 pp u addr src weight tsx counts in=0 | 0:0 u in=0");
	expect_plan("mem-stores", "4:2cd/100003 pp addr src weight tsx batched");
	expect_notice("mem-loads", "second counter");
	expect_refusal("mem-loads:ppp", REASON_UNSUPPORTED, "at most the precision pp.");
	/* Granite Rapids lists the event, and does not need it. */
	use_machine("sapphire-rapids", MODEL(173));
	expect_plan("mem-loads", LOADS " tsx batched");
}

static void hybrid_cpus_get_an_event_for_each_core_type(void **state)
{
	use_machine("alder-lake", NULL);
	expect_plan("mem-loads", "4:8203 @0-3 | " LOADS " batched in=0 @0-3 | "
				 "a:5d0:3/10007 pp addr src weight batched @4-11");
	expect_plan("mem-stores --cpus=5", "a:6d0/100003 pp addr src weight batched @5");
	expect_plan("cycles,page-faults", "0:400000000/1000003 @0-3 | 0:a00000000/1000003 @4-11 | "
					  "1:2/1 addr");
	expect_plan("cpu/event=0xc4/", "4:c4/100003 @0-3 | a:c4/100003 @4-11");
	expect_plan("{cpu_atom/cycles/,branches}",
		    "0:a00000000/1000003 @4-11 | 0:a00000004/100003 in=0 @4-11");
	expect_plan("{cpu-clock,instructions}:S",
		    "1:0/250000 counts @0-3 | 0:400000001 in=0 @0-3 | "
		    "1:0/250000 counts @4-11 | 0:a00000001 in=2 @4-11");
	expect_plan("mem_load_retired.l3_miss:pp", "4:20d1/100003 pp addr batched @0-3");
	expect_notice("mem_load_retired.l3_miss:pp", "CPUs of cpu_atom are left out");
	assert_int_equal(plan_has("mem_load_retired.l3_miss:pp --cpus=0-3", n_notices), 0);
	expect_refusal("{cpu_core/cycles/,cpu_atom/cycles/}", REASON_INVALID, "span core types");
	expect_refusal("cpu_atom/cycles/ --cpus=0", REASON_INVALID, "none of the chosen CPUs");
	expect_refusal("cycles --cpus=12", REASON_INVALID, "no CPU 12; this machine has 0-11");
	use_machine("skylake", NULL);
	expect_refusal("cpu_core/cycles/", REASON_UNSUPPORTED, "write cpu/.../");
}

static void pebs_is_batched_whenever_the_kernel_can(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("mem-loads --regs=all", LOADS " regs=ff03ff batched");
	expect_plan("mem-loads,cycles --max-rate=100000", LOADS " batched | 0:0/1000003");
	expect_plan("mem-loads --stack", LOADS " stack");
	expect_plan("mem-loads --lbr", LOADS " lbr");
	expect_plan("mem-loads --phys", LOADS " phys page");
	expect_plan("mem-loads --regs=cs", LOADS " regs=400");
	expect_plan("mem-loads:S", LOADS " counts");
	expect_plan("mem-loads --frequency=99", "4:1cd:3/99hz pp addr src weight");
	expect_plan("mem-loads,cycles/freq=9/pp", LOADS " | 0:0/9hz pp");
	expect_notice("mem-loads --stack", "not batched: call stacks");
	expect_refusal("mem-loads --regs=xmm0", REASON_UNSUPPORTED, "Ice Lake");
	context.no_perf_clock = true;
	expect_plan("mem-loads", LOADS);
	use_machine("skylake", MODEL(69));
	expect_notice("mem-loads", "records have no time");
	use_machine("alder-lake", NULL);
	expect_plan("cpu_core/cycles/pp --lbr", "0:400000000/1000003 pp lbr batched @0-3");
	expect_plan("cpu_core/cycles/pp --regs=xmm1", "0:400000000/1000003 pp regs=c00000000 @0-3");
	expect_plan("cpu_core/cycles/pp,cpu_atom/cycles,call-graph=fp/pp",
		    "0:400000000/1000003 pp batched @0-3 | 0:a00000000/1000003 pp stack @4-11");
}

static void a_small_budget_is_batched_only_for_the_sake_of_others(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("mem-loads --max-rate=2000", LOADS);
	assert_true(plan_has("mem-loads --max-rate=2000", batching_optional));
	assert_false(plan_has("mem-loads --max-rate=2000 --stack", batching_optional));
	context.beside_batched = true;
	expect_plan("mem-loads --max-rate=2000", LOADS " batched");
	context = (struct plan_context){ .per_task = true };
	expect_plan("mem-loads --max-rate=2000", LOADS " batched");
}

static void what_a_trial_has_found_overrules_sysfs(void **state)
{
	use_machine("sapphire-rapids", "[proc]\ncpuinfo += flags\t: hypervisor");
	machine->flags |= MACHINE_NO_LOAD_LATENCY;
	expect_refusal("mem-loads", REASON_UNSUPPORTED, "passes no load latency on");
	expect_plan("", "4:81d0/100003 pp addr batched");
	machine->flags |= MACHINE_BASIC_PEBS;
	expect_plan("", "1:2/1 addr");
	expect_refusal("mem-stores", REASON_UNSUPPORTED, "only an instruction and a time");
	expect_refusal("cycles:pp", REASON_UNSUPPORTED, "takes only memory events");
	expect_plan("cycles:P,inst_retired.prec_dist:pp", "0:0/1000003 | 4:100/1000003 pp");
	expect_refusal("r81d0:pp --regs=ax", REASON_UNSUPPORTED, "leave out --regs");
	expect_plan("mem_inst_retired.all_loads:pp", "4:81d0/100003 pp");
	expect_notice("mem_inst_retired.all_loads:pp", "no data addresses");
	use_machine("zen4", NULL);
	machine->flags |= MACHINE_NO_IBS;
	expect_plan("", "1:2/1 addr");
}

static void arrow_lake_has_a_third_type_of_core(void **state)
{
	use_machine("alder-lake", MODEL(197) "[pmu cpu_atom]\ncpus = 4-9\n"
					     "[pmu cpu_lowpower]\ntype = 13\ncpus = 10-11\n"
					     "include intel-core.part\n"
					     "events/mem-loads = event=0xd0,umask=0x5,ldlat=3");
	expect_plan("", LOADS " batched @0-3 | a:5d0:3/10007 pp addr src weight batched @4-9 | "
			      "d:5d0:3/10007 pp addr src weight batched @10-11");
	expect_plan("cpu_lowpower/cycles/", "0:d00000000/1000003 @10-11");
	use_machine("alder-lake", NULL);
	expect_refusal("cpu_lowpower/cycles/", REASON_UNSUPPORTED, "no PMU cpu_lowpower");
}

static void zen_3_has_last_branches_with_one_event(void **state)
{
	use_machine("zen4", MODEL(1) "[pmu cpu]\nevents/branch-brs = event=0xc4");
	expect_plan("--lbr", "4:c4/100003 lbr");
	expect_plan("branch-brs --lbr --period=2", "4:c4/17 lbr");
	expect_refusal("cycles --lbr", REASON_UNSUPPORTED, "branch-brs");
	expect_refusal("branch-brs --lbr --frequency=99", REASON_UNSUPPORTED, "fixed period");
}

static bool conflict(const char *a, const char *b)
{
	CLEANUP(plan_freep) struct plan *x = must_plan(a), *y = must_plan(b);
	const struct plan_needs first = plan_needs(x), second = plan_needs(y);

	assert_ptr_equal(plan_needs_conflict(&first, &second),
			 plan_needs_conflict(&second, &first));
	return plan_needs_conflict(&first, &second);
}

static void some_plans_cannot_run_side_by_side(void **state)
{
	use_machine("alder-lake", NULL);
	assert_false(conflict("mem-loads", "mem-loads/period=7/u,mem-stores,cycles"));
	assert_true(conflict("mem-loads", "mem-loads/ldlat=30/"));
	assert_true(conflict("mem-loads", "mem-loads,mem-loads/ldlat=30/"));
	assert_true(conflict("mem-loads", "cycles:e"));
	assert_true(conflict("mem-loads", "r81d0,r82d0,r01d1,r08d1"));
	assert_false(conflict("page-faults", "cycles:e"));
	{
		CLEANUP(plan_freep)
		struct plan *loads = must_plan("mem-loads"), *bts = must_plan("bts");
		struct plan_needs module = plan_needs(loads), trace = plan_needs(bts);

		assert_null(plan_needs_conflict(&module, &trace));
		module.direct = true;
		assert_non_null(plan_needs_conflict(&module, &trace));
	}
	use_machine("zen4", NULL);
	assert_true(conflict("ibs_op", "cycles:p"));
	assert_false(conflict("ibs_op", "ibs_fetch//,cycles"));
}

static void periods_fit_the_hardware(void **state)
{
	use_machine("sapphire-rapids", NULL);
	expect_plan("page-faults,cpu-clock,branches:u --period=1",
		    "1:2/1 addr | 1:0/10000 | 0:4/2 u");
	expect_notice("cpu-clock --period=1", "is 10000, not 1");
	expect_plan("cycles:ppp --period=3", "0:0/128 ppp tsx batched");
	expect_plan("cycles:pp --period=99999999999", "0:0/2147483647 pp tsx batched");
	expect_plan("cycles/period=5/,instructions --frequency=max", "0:0/5 | 0:1/100000hz");
	expect_notice("cycles --frequency=200000", "100000 Hz, not 200000");
	assert_true(plan_has("cycles/period=5/", events->own_period));
	assert_false(plan_has("cycles --period=5", events->own_period));
	expect_refusal("cycles/freq=5/ --max-rate=9", REASON_INVALID, "steers the period");
	expect_refusal("cycles/period=5/ --max-rate=9", REASON_INVALID, "steers the period");
	use_machine("skylake", MODEL(61));
	expect_plan("inst_retired.prec_dist:pp --period=1000", "4:1c0/960 pp");
	use_machine("skylake", MODEL(69));
	expect_plan("cycles,cycles:ppp --period=2", "0:0/32 | 0:0/128 ppp");
}

static void groups_mean_what_they_mean_to_perf(void **state)
{
	use_machine("skylake", NULL);
	expect_plan("{cycles,branches}:u,cs", "0:0/1000003 u | 0:4/100003 u in=0 | 1:3/1");
	expect_plan("{cycles,instructions,msr/tsc/}:Spp",
		    "0:0/1000003 pp counts | 0:1 in=0 | b:0 in=0");
	expect_plan("{cycles:S,branches/period=9/}", "0:0/1000003 counts | 0:4/9 in=0");
	expect_plan("cs,{cycles,branches}:De",
		    "1:3/1 | 0:0/1000003 pinned exclusive | 0:4/100003 in=1");
	expect_refusal("{cycles,branches:D}", REASON_INVALID, "whole group");
	expect_refusal("{cycles,mem-loads}:S", REASON_INVALID, "put it first");
	assert_true(plan_has("cycles --pinned", exclusive));
	assert_false(plan_has("cycles,mem-stores", exclusive));
	assert_true(plan_has("cycles:ppp", exclusive) && plan_has("r1,r2,r3", exclusive));
	assert_false(plan_has("page-faults --pinned", exclusive));
}

static void bts_takes_the_route_that_is_there(void **state)
{
	use_machine("sapphire-rapids", NULL);
	expect_plan("bts --period=100", "9:0/1");
	expect_plan("intel_bts//u", "9:0/1 u");
	assert_int_equal(plan_has("bts", events->output), OUTPUT_BTS_AUX);
	assert_true(plan_has("bts", bts) && plan_has("bts", exclusive));
	expect_refusal("bts,cycles --lbr", REASON_UNSUPPORTED, "together");
	expect_refusal("{bts,cycles}", REASON_INVALID, "group");
	expect_refusal("bts,bts:u", REASON_INVALID, "once");
	expect_refusal("bts:pp", REASON_INVALID, "every branch");
	expect_refusal("bts --stack", REASON_UNSUPPORTED, "leave -g out");
	use_machine("skylake", NULL);
	expect_plan("bts", "0:4/1 u addr");
	expect_notice("bts", "older route");
	assert_int_equal(plan_has("bts", events->output), OUTPUT_BTS_SAMPLES);
	expect_refusal("bts:k", REASON_UNSUPPORTED, "only user code");
	expect_refusal("intel_bts//", REASON_UNSUPPORTED, "under KPTI");
	use_machine("skylake", MODEL(69));
	expect_refusal("bts", REASON_UNSUPPORTED, "turns off under KPTI");
	use_machine("alder-lake", "[pmu intel_bts]\nremove type");
	expect_plan("bts", "0:400000004/1 u addr @0-3 | 0:a00000004/1 u addr @4-11");
	use_machine("zen4", NULL);
	expect_refusal("bts", REASON_UNSUPPORTED, "no BTS");
}

static void ibs_has_its_own_rules(void **state)
{
	use_machine("zen4", NULL);
	expect_plan("ibs_op/cnt_ctl,l3missonly=1/ --period=1000", "9:90000/992 addr src weight");
	expect_plan("ibs_fetch// --period=1", "8:0/16");
	expect_plan("cycles:pp,r0c1:p", "9:0/262576 pp | 9:80000/262576 p");
	expect_notice("cycles:p", "through IBS");
	assert_false(plan_has("ibs_op", events->attr.exclude_guest));
	assert_false(plan_has("ibs_op/cnt_ctl=1/", raw));
	assert_true(plan_has("ibs_op --regs=ax", events->attr.sample_regs_intr == 0x81));
	expect_refusal("ibs_op//u", REASON_UNSUPPORTED, "cannot tell user from kernel");
	expect_refusal("ibs_op --lbr", REASON_UNSUPPORTED, "-b needs");
	expect_refusal("instructions:pp", REASON_UNSUPPORTED, "only cycles and r0c1");
	expect_refusal("{ibs_op//,cycles}", REASON_UNSUPPORTED, "group");
	context.per_task = true;
	expect_plan("ibs_op", "9:0/262576 addr src weight");
	use_machine("zen4", "[pmu ibs_op]\nformat/swfilt = config2:0");
	expect_plan("ibs_op:u", "9:0:0:1/262576 u addr src weight");
	use_machine("zen4", NULL);
	machine->flags |= MACHINE_NO_TASK_IBS;
	context.per_task = true;
	expect_refusal("ibs_op", REASON_UNSUPPORTED, "cannot follow a process");
	expect_plan("", "1:2/1 addr");
}

static void software_events_and_breakpoints_work_anywhere(void **state)
{
	use_machine("guest", NULL);
	expect_plan("faults:k,task-clock:pp", "1:2/1 k addr | 1:1/250000");
	expect_notice("task-clock:pp", "changes nothing");
	expect_plan("page-faults,cpu-clock --phys --stack --regs=ax,sp",
		    "1:2/1 addr phys page stack regs=81 | 1:0/250000 stack regs=81");
	expect_notice("page-faults,cpu-clock --phys", "--phys does not apply to cpu-clock");
	expect_refusal("cpu-clock --phys", REASON_UNSUPPORTED, "data addresses");
	expect_refusal("cpu-clock --lbr", REASON_UNSUPPORTED, "-b needs");
	expect_plan("mem:0x1000/8:w,mem:4100,mem:0x1001:x:u",
		    "5:0:1000:8/1 addr | 5:0:1004:4/1 addr | 5:0:1001:8/1 u");
	expect_refusal("mem:0x1004/8:w", REASON_INVALID, "aligned");
	expect_refusal("mem:0x1000/3:w", REASON_INVALID, "1, 2, 4 or 8");
	expect_refusal("mem:0x1000:r", REASON_UNSUPPORTED, "use rw");
	expect_refusal("mem:0x1000:wx", REASON_INVALID, "mem:ADDR:x");
	expect_refusal("mem:8,mem:16,mem:24,mem:32,mem:40", REASON_INVALID, "4 breakpoint");
	assert_false(plan_has("mem:0x7fffffffeff8/8:w", kernel_breakpoint));
	assert_true(plan_has("mem:0x7ffffffff000/8:w", kernel_breakpoint));
	assert_true(plan_has("cs,mem:0xfffffffffffffff8/8:w:u", kernel_breakpoint));
}

static void a_daemon_without_rights_samples_user_code(void **state)
{
	use_machine("sapphire-rapids", NULL);
	context.user_only = true;
	expect_plan("page-faults,bts", "1:2/1 u addr | 0:4/1 u addr");
	expect_notice("page-faults", "only user code");
	expect_notice("cs", "only in the kernel");
	assert_true(plan_has("page-faults --stack", events->attr.exclude_callchain_kernel));
	expect_refusal("cycles:k", REASON_DENIED, "may not sample the kernel");
	expect_refusal("page-faults --phys", REASON_DENIED, "--phys");
}

static void use_model(unsigned int model, const char *atom_list)
{
	struct cpuset cpus, atoms;

	machine = machine_free(machine);
	context = (struct plan_context){ 0 };
	assert_int_equal(cpuset_parse("0-3", &cpus, NULL), 0);
	assert_int_equal(cpuset_parse(atom_list, &atoms, NULL), 0);
	machine = machine_new_intel(6, model, &cpus, &atoms);
}

static void a_cpu_model_alone_gives_event_selects(void **state)
{
	use_model(0x1a, "");
	expect_plan("mem-loads", "4:100b:3/10007 pp addr src weight batched");
	expect_refusal("mem-stores", REASON_UNSUPPORTED, "lacks it");
	use_model(0x5e, "");
	expect_plan("cycles,instructions",
		    "4:108000c0/1000003 pp batched | 4:1c0/1000003 pp batched");
	expect_plan("cpu/mem-loads,ldlat=30/u", "4:1cd:1e/10007 pp u addr src weight batched");
	expect_refusal("cache-misses", REASON_UNSUPPORTED, "no form that PEBS takes");
	assert_int_equal(plan_has("bts", events->output), OUTPUT_BTS_AUX);
	use_model(0x97, "2-3");
	expect_plan("", "4:8203 @0-1 | " LOADS " batched in=0 @0-1 | "
			"4:5d0:3/10007 pp addr src weight batched @2-3");
	expect_plan("cycles:pp", "4:3c/1000003 pp batched @0-1 | 4:3c/1000003 pp batched @2-3");
}

static bool same_plan(const char *a, const char *b)
{
	CLEANUP(plan_freep) struct plan *x = must_plan(a), *y = must_plan(b);

	return plan_equal(x, y);
}

static void plans_are_equal_by_what_they_open(void **state)
{
	use_machine("skylake", NULL);
	assert_true(same_plan("", "mem-loads --period=10007 --buffer=1M"));
	assert_true(same_plan("cs,cycles", "cs cycles --cpus=0-7"));
	assert_false(same_plan("faults", "page-faults"));
	assert_false(same_plan("cs", "cs --period=2"));
	assert_false(same_plan("cs", "cs --cpus=1"));
	assert_false(same_plan("cs,cycles", "{cs,cycles}"));
	assert_false(same_plan("cs", "cs,cycles"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_machine_is_read_from_its_tree),
		cmocka_unit_test(the_default_is_the_best_memory_event),
		cmocka_unit_test(a_named_event_is_never_swapped),
		cmocka_unit_test(skylake_has_pebs),
		cmocka_unit_test(vendor_names_come_from_our_table_then_libpfm4),
		cmocka_unit_test(only_named_events_are_for_everyone),
		cmocka_unit_test(sapphire_rapids_gets_its_companion),
		cmocka_unit_test(hybrid_cpus_get_an_event_for_each_core_type),
		cmocka_unit_test(pebs_is_batched_whenever_the_kernel_can),
		cmocka_unit_test(a_small_budget_is_batched_only_for_the_sake_of_others),
		cmocka_unit_test(what_a_trial_has_found_overrules_sysfs),
		cmocka_unit_test(arrow_lake_has_a_third_type_of_core),
		cmocka_unit_test(zen_3_has_last_branches_with_one_event),
		cmocka_unit_test(some_plans_cannot_run_side_by_side),
		cmocka_unit_test(periods_fit_the_hardware),
		cmocka_unit_test(groups_mean_what_they_mean_to_perf),
		cmocka_unit_test(bts_takes_the_route_that_is_there),
		cmocka_unit_test(ibs_has_its_own_rules),
		cmocka_unit_test(software_events_and_breakpoints_work_anywhere),
		cmocka_unit_test(a_daemon_without_rights_samples_user_code),
		cmocka_unit_test(a_cpu_model_alone_gives_event_selects),
		cmocka_unit_test(plans_are_equal_by_what_they_open),
	};

	return cmocka_run_group_tests(tests, NULL, planning_teardown);
}
