/* SPDX-License-Identifier: MIT */
/* Goes into the code generator. An access costs one store to the CPU's state, and no call. */

static void hooks_report_access(TCGv address, bool store)
{
	size_t field = store ? offsetof(CPUX86State, hooks_accesses.store)
			     : offsetof(CPUX86State, hooks_accesses.load);

	if (hooks_unreported & (1U << store))
		tcg_gen_st_i64(address, cpu_env, field);
	hooks_unreported &= ~(1U << store);
}
